//! What history shows after a repair, and what a repair concludes from history.

use serde_json::Value;
use testkit::{Database, wait_until};

use super::fixture::{FIRST_RUN_ID, Fixture, WriteKind};
use crate::support::{list_dead_letters, send_api_request};

fn get_json(url: String) -> Value {
    let (status, body) = send_api_request(|client| client.get(url));
    assert_eq!(status, 200, "{body}");
    body
}

#[test]
fn a_cancelled_backfill_leaves_the_unrepaired_runs_dead() {
    let fixture = Fixture::on_sqlite(WriteKind::Transaction);
    fixture.create_dead_runs(30);
    let number = fixture.backfill_days(30)["backfill"].take();
    assert_eq!(list_dead_letters(&fixture.project).len(), 30);
    fixture.run(&format!("cancel --backfill {number}"));
    fixture.run_until_idle();

    assert_eq!(fixture.list_paid_days(), [1]);
    assert_eq!((fixture.run("runs --state dead").len(), list_dead_letters(&fixture.project).len()), (29, 29));
    let (_scheduler, url) = fixture.start_server("scheduler");
    let task = get_json(format!("{url}/tasks/pay"));
    assert!(task["runs"]["dead"] == 29 && !task["concerns"].as_array().unwrap().is_empty(), "{task}");
}

#[test]
fn a_replacement_that_dies_leaves_only_its_own_dead_letter() {
    let fixture = Fixture::on_sqlite(WriteKind::Transaction);
    fixture.backfill_days(1);
    fixture.run_until_idle();
    let rerun_id = fixture.submit_run(&format!("rerun {FIRST_RUN_ID}"));
    assert_eq!(fixture.get_state(FIRST_RUN_ID), "dead");
    fixture.run_until_idle();
    assert_eq!([fixture.get_state(FIRST_RUN_ID), fixture.get_state(&rerun_id)], ["purged", "dead"]);
    assert_eq!(Vec::from_iter(list_dead_letters(&fixture.project).iter().map(|letter| &letter["id"])), [&*rerun_id]);
}

#[test]
fn a_pruned_success_is_repeated_only_by_backfill_rerun() {
    let settings = format!("history.keep = '2s'\n{}", WriteKind::Transaction.format_pay_task());
    let fixture = Fixture::new(Database::sqlite(), &settings);
    fixture.create_rates_table();
    let _up = fixture.start_server("up");
    for (option, expected_days) in [("", &[1][..]), ("", &[1]), (" --rerun", &[1, 1])] {
        let summary = fixture.run(&format!("backfill pay --from 2020-01-01 --to 2020-01-01{option}")).remove(0);
        assert_eq!(summary["created"], 1);
        wait_until("the run to end and be pruned", || fixture.run("runs").is_empty());
        assert_eq!(fixture.list_paid_days(), expected_days);
    }
}

#[test]
fn a_backfill_with_other_parameters_is_rejected() {
    let task = "[tasks.pay]\ncron = '0 0 0 * * ? 2020'\ndatasource = 'db'\nparams = { tenant = 1 }\n\
                sql = 'insert into paid values (${tenant})'";
    let fixture = Fixture::new(Database::sqlite(), task);
    fixture.run("backfill pay --from 2020-01-02 --to 2020-01-03 --param tenant=1");
    fixture.run_until_idle();
    let error = fixture.run_and_fail("backfill pay --from 2020-01-01 --to 2020-01-04 --param tenant=2");
    assert!(error.contains("tenant") && error.contains("pay@2020-01-02T00:00:00Z"), "{error}");
    assert_eq!(fixture.run("runs").len(), 2);
}

#[test]
fn a_redrive_or_purge_on_the_command_line_is_recorded_at_once_with_the_user() {
    let fixture = Fixture::on_sqlite(WriteKind::Transaction);
    let user = testkit::Child::spawn(std::process::Command::new("id").arg("-un"), b"").wait().assert_success().stdout;
    fixture.project.env("USER", user.trim()).env("LOGNAME", user.trim());
    fixture.create_dead_runs(2);
    fixture.run(&format!("dlq redrive {FIRST_RUN_ID}"));
    fixture.run("dlq purge --all");
    assert_ne!(fixture.get_state(FIRST_RUN_ID), "dead");
    assert_eq!(fixture.get_state("pay@2020-01-02T00:00:00Z"), "purged");

    let (_scheduler, url) = fixture.start_server("scheduler");
    let entries = get_json(format!("{url}/changes"))["changes"].take();
    for action in ["backfill", "redrive", "purge"] {
        let entry = entries.as_array().unwrap().iter().find(|entry| entry["action"] == action);
        assert!(entry.is_some_and(|entry| entry["actor"].as_str().unwrap().contains(user.trim())), "{entries}");
    }
}

/// The dead rerun is the effective run for the child, for the task's health and for a backfill.
#[test]
fn a_success_with_a_dead_rerun_counts_as_dead_everywhere() {
    let child = "[tasks.report]\ncron = '0 0 6 * * ? 2020'\nafter = ['pay']\ndatasource = 'db'\nsql = 'select 1'";
    let fixture = Fixture::new(Database::sqlite(), &format!("{}{child}", WriteKind::Transaction.format_pay_task()));
    fixture.create_rates_table();
    fixture.backfill_days(1);
    fixture.run_until_idle();
    fixture.target.execute("drop table rates");
    fixture.run(&format!("rerun {FIRST_RUN_ID}"));
    fixture.run_until_idle();
    fixture.run("backfill report --from 2020-01-01 --to 2020-01-01");
    fixture.run_until_idle();

    let report_id = "report@2020-01-01T06:00:00Z";
    assert_eq!(fixture.get_state(report_id), "waiting");
    assert_eq!(fixture.run("backfill pay --from 2020-01-01 --to 2020-01-01 --dry-run")[0]["existing"], "dead");
    fixture.create_rates_table();
    assert_eq!(fixture.backfill_days(1)["created"], 1);
    fixture.run("dlq redrive --all");
    fixture.run_until_idle();
    assert_eq!((fixture.list_paid_days(), fixture.get_state(report_id)), (vec![1, 1], "succeeded".into()));
}

/// History still says `dead` or `cancelled`, while the redriven messages are in the work queue.
#[test]
#[ignore = "needs PostgreSQL"]
fn a_cancellation_stops_a_redrive_that_history_has_not_recorded() {
    let fixture = Fixture::on_sqlite(WriteKind::Transaction);
    fixture.create_dead_runs(3);
    let second_run_id = "pay@2020-01-02T00:00:00Z";
    fixture.run(&format!("cancel {second_run_id}"));
    fixture.redrive_without_store();
    fixture.run(&format!("cancel {FIRST_RUN_ID} {second_run_id}"));
    fixture.run_until_idle();
    assert_eq!(fixture.list_paid_days(), [3]);
    assert_eq!([fixture.get_state(FIRST_RUN_ID), fixture.get_state(second_run_id)], ["cancelled"; 2]);
}
