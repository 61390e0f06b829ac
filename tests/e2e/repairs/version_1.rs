//! Dead letters that 0.1.0 left behind. Their messages have no `receipt_id`, and their receipt key is their id.

use serde_json::json;
use testkit::Project;

use super::fixture::{Fixture, WriteKind};
use crate::compatibility::basic::restore_project;
use crate::support::{enqueue, list_dead_letters, open_sqlite, query_sqlite, show_run};

const DEAD_RUN_ID: &str = "early@2025-01-01T00:00:00Z";

/// Repairs the recorded dead run with `command`, and then delivers its message again.
fn check_recorded_dead_run_takes_effect_once(command: &[&str]) -> Project {
    let project = restore_project();
    let body = list_dead_letters(&project).remove(0)["body"].take();
    open_sqlite(&project, "data.db").execute("create table later (day integer)");
    project.run(command).assert_success();
    project.run(&["worker", "--until-idle"]).assert_success();
    project.run(&["dlq", "redrive", "--all"]).assert_success();
    project.run_with_input(&["enqueue"], body.as_str().unwrap()).assert_success();
    project.run(&["up", "--until-idle"]).assert_success();
    assert!(list_dead_letters(&project).is_empty());
    assert_eq!(query_sqlite(&project, "data.db", "select group_concat(day) from later"), "20250101");
    project
}

#[test]
fn a_rerun_shares_the_receipt_of_a_recorded_dead_run() {
    let project = check_recorded_dead_run_takes_effect_once(&["rerun", DEAD_RUN_ID]);
    assert_eq!(show_run(&project, DEAD_RUN_ID)["state"], "purged");
    assert_eq!(show_run(&project, "follower@2025-01-01T00:00:00Z")["state"], "succeeded");
}

#[test]
fn the_run_command_shares_the_receipt_of_a_recorded_dead_run() {
    check_recorded_dead_run_takes_effect_once(&["run", "early", "--at", "2025-01-01"]);
}

#[test]
fn a_recorded_dead_run_can_be_marked() {
    let project = restore_project();
    open_sqlite(&project, "data.db").execute("create table later (day integer)");
    project.run(&["mark", DEAD_RUN_ID, "--succeeded", "--note", "fixed"]).assert_success();
    project.run(&["up", "--until-idle"]).assert_success();
    assert!(list_dead_letters(&project).is_empty());
    assert_eq!(show_run(&project, "follower@2025-01-01T00:00:00Z")["rows"], json!([["0"]]));
}

/// The second message is a rerun as 0.1.0 created it, whose receipt key is its own id and not that of its instant.
#[test]
fn a_backfill_shares_the_receipt_of_a_version_1_run_or_rerun() {
    let fixture = Fixture::on_sqlite(WriteKind::Transaction);
    let messages = [(1, ""), (2, "~5f0c29d1be47")].map(|(day, suffix)| {
        let instant = format!("2020-01-0{day}T00:00:00Z");
        json!({
            "v": 1, "id": format!("pay@{instant}{suffix}"), "task": "pay", "kind": "sql", "scheduled_for": instant,
            "datasource": "db", "sql": format!("insert into paid select 2020010{day} from rates"),
        })
    });
    enqueue(&fixture.project, messages.clone());
    fixture.run_until_idle();
    fixture.create_rates_table();
    assert_eq!(fixture.backfill_days(2)["created"], 2);
    enqueue(&fixture.project, messages);
    fixture.run("dlq redrive --all");
    fixture.run_until_idle();
    fixture.assert_paid_once(2);
}
