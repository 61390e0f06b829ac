//! Version 1's messages of each kind, and an embedded queue with a run, a report and a dead letter.

use shared::protocol::message::Message;
use testkit::Project;

use super::fixtures::{read_fixture, restore_sqlite};
use crate::support::{QUEUE_PATH, STORE_PATH, create_project, open_sqlite, query_sqlite};

pub fn restore_project() -> Project {
    let project = create_project(&read_fixture("basic/sqlstamp.toml"));
    for (file, dump) in [(QUEUE_PATH, "queue.sql"), (STORE_PATH, "store.sql"), ("data.db", "data.sql")] {
        restore_sqlite(&project, file, &format!("basic/{dump}"));
    }
    project
}

fn show_run(project: &Project, id: &str) -> serde_json::Value {
    project.run(&["show", id, "--json"]).assert_success().parse_json_lines().remove(0)
}

#[test]
fn a_message_of_each_kind_is_decoded_without_loss() {
    let messages = read_fixture("basic/messages.jsonl");
    assert_eq!(messages.lines().count(), 4);
    for line in messages.lines() {
        assert_eq!(Message::decode(line.as_bytes()).unwrap().encode(), line);
    }
}

#[test]
fn history_pauses_and_watermarks_are_kept() {
    let project = restore_project();
    assert_eq!(project.run(&["runs", "--json"]).assert_success().parse_json_lines().len(), 6);
    let first = show_run(&project, "note@2025-01-01T00:00:00Z");
    assert_eq!((&first["rows"], &first["attempts"]), (&serde_json::json!([["1"]]), &1.into()));
    assert_eq!(project.run(&["resume", "nightly"]).assert_success().stdout.matches("was not paused").count(), 0);
    project.run(&["trigger", "copy", "--at", "2025-01-02"]).assert_success();
    assert_eq!(show_run(&project, "copy@2025-01-02T00:00:00Z")["sql"], "select day from notes where day >= 20250100");
}

#[test]
fn queued_runs_reports_dead_letters_and_receipts_still_work() {
    let project = restore_project();
    let letter = project.run(&["dlq", "list", "--json"]).assert_success().parse_json_lines().remove(0);
    assert_eq!((&letter["attempts"], &letter["redrives"]), (&1.into(), &1.into()));
    assert!(letter["error"].as_str().unwrap().contains("no such table: later") && letter["dead_at"].is_string());

    open_sqlite(&project, "data.db").execute("create table later (day integer)");
    project.run(&["dlq", "redrive", "--all"]).assert_success();
    let succeeded_run = show_run(&project, "note@2025-01-01T00:00:00Z");
    project.run_with_input(&["enqueue"], succeeded_run["body"].as_str().unwrap()).assert_success();
    project.run(&["up", "--until-idle"]).assert_success();

    assert_eq!(project.run(&["runs", "--state", "succeeded", "--json"]).assert_success().parse_json_lines().len(), 6);
    assert!(project.run(&["dlq", "list", "--json"]).assert_success().parse_json_lines().is_empty());
    assert_eq!(show_run(&project, "note@2025-01-02T00:00:00Z")["steps"][0]["worker"], "host:1");
    let list_days = |table| query_sqlite(&project, "data.db", &format!("select group_concat(day) from {table}"));
    assert_eq!([list_days("notes"), list_days("later")], ["20250101,20250102,20250103", "20250101"]);
}
