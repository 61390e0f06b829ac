//! `sqlstamp mark`: a run that the operator has fixed manually counts as succeeded, and never executes.

use serde_json::json;
use testkit::Database;

use super::fixture::{FIRST_RUN_ID, Fixture, WriteKind};
use crate::support::{list_dead_letters, send_api_request};

const NOTE: &str = "inserted-manually";

fn format_mark_command(run_id: &str) -> String {
    format!("mark {run_id} --succeeded --note {NOTE}")
}

#[test]
fn a_mark_purges_the_dead_letter_releases_children_and_is_audited() {
    let child = "[tasks.report]\nafter = ['pay']\ndatasource = 'db'\nsql = 'select count(*) from paid'";
    let fixture = Fixture::new(Database::sqlite(), &format!("{}{child}", WriteKind::Transaction.format_pay_task()));
    fixture.create_dead_runs(3);
    fixture.run(&format_mark_command(FIRST_RUN_ID));
    assert_eq!((fixture.get_state(FIRST_RUN_ID), list_dead_letters(&fixture.project).len()), ("succeeded".into(), 2));

    let (_up, url) = fixture.start_server("up");
    let second_run_id = "pay@2020-01-02T00:00:00Z";
    let (status, run) =
        send_api_request(|client| client.post(format!("{url}/runs/{second_run_id}/mark")).json(&json!({"note": NOTE})));
    assert_eq!((status, &run["state"]), (200, &json!("succeeded")), "{run}");
    for (run_id, child_id) in [FIRST_RUN_ID, second_run_id].map(|id| (id, id.replace("pay", "report"))) {
        fixture.wait_for_state(&child_id, "succeeded");
        let entries = send_api_request(|client| client.get(format!("{url}/changes?subject={run_id}"))).1;
        assert!(entries["changes"][0]["action"] == "mark" && entries.to_string().contains(NOTE), "{entries}");
    }
    assert_eq!(fixture.get_state("report@2020-01-03T00:00:00Z"), "waiting");
    assert_eq!((fixture.list_paid_days(), list_dead_letters(&fixture.project).len()), (vec![], 1));
}

#[test]
fn no_repair_executes_a_marked_run() {
    let fixture = Fixture::on_sqlite(WriteKind::Transaction);
    fixture.create_dead_runs(3);
    let cancelled_run_id = "pay@2020-01-02T00:00:00Z";
    fixture.run(&format!("cancel {cancelled_run_id}"));
    fixture.run(&format_mark_command(&format!("{FIRST_RUN_ID} {cancelled_run_id}")));
    fixture.run_and_fail(&format!("dlq redrive {FIRST_RUN_ID}"));
    fixture.run("dlq redrive --all");
    fixture.run("trigger pay --at 2020-01-01");
    fixture.backfill_days(3);
    fixture.run_until_idle();
    assert_eq!(fixture.list_paid_days(), [3]);

    fixture.run(&format!("rerun {FIRST_RUN_ID}"));
    fixture.run_until_idle();
    assert_eq!(fixture.list_paid_days(), [1, 3]);
}

#[test]
fn a_run_that_may_still_execute_cannot_be_marked() {
    let fixture = Fixture::on_sqlite(WriteKind::Transaction);
    fixture.create_dead_runs(1);
    let rerun_id = fixture.submit_run(&format!("rerun {FIRST_RUN_ID}"));
    for run_id in [FIRST_RUN_ID, &rerun_id] {
        let error = fixture.run_and_fail(&format_mark_command(run_id));
        assert!(error.contains(&rerun_id), "{error}");
    }
    assert_eq!([fixture.get_state(FIRST_RUN_ID), fixture.get_state(&rerun_id)], ["dead", "queued"]);
}

#[test]
fn a_mark_with_an_unknown_id_or_without_a_note_changes_nothing() {
    let fixture = Fixture::on_sqlite(WriteKind::Transaction);
    fixture.create_dead_runs(1);
    assert!(fixture.run_and_fail(&format_mark_command(&format!("{FIRST_RUN_ID} absent"))).contains("absent"));
    assert!(fixture.run_and_fail(&format!("mark {FIRST_RUN_ID} --succeeded")).contains("--note"));
    assert_eq!((fixture.get_state(FIRST_RUN_ID), list_dead_letters(&fixture.project).len()), ("dead".into(), 1));
}
