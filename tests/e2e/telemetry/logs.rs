//! Log formats, escaping and redaction.

use serde_json::json;
use testkit::Database;

use super::{INSERT_TASK, TRACE_ID, create_traced_project, format_traceparent, parse_json_log};
use crate::support::{create_project, enqueue};

#[test]
fn json_lines_contain_the_run_and_trace_ids_without_a_collector() {
    let database = Database::sqlite();
    let project = create_traced_project(&database, INSERT_TASK);
    project.env("TRACEPARENT", format_traceparent()).env("SQLSTAMP_LOG_FORMAT", "json");
    project.run(&["trigger", "add", "--at", "2020-08-31T09:05:00Z"]).assert_success();
    let lines = parse_json_log(&project.run(&["worker", "--until-idle"]).assert_success().stderr);

    let line = lines.iter().find(|line| line["message"] == "succeeded").unwrap();
    assert_eq!((&line["run"], &line["trace_id"]), (&json!("add@2020-08-31T09:05:00Z"), &json!(TRACE_ID)));
    assert_eq!((&line["level"], &line["attempt"], &line["rows"]), (&json!("INFO"), &json!(1), &json!(1)));
    line["timestamp"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
}

#[test]
fn a_trace_id_survives_a_dead_letter_and_redrive_without_a_collector() {
    let database = Database::sqlite();
    let project =
        create_traced_project(&database, "[tasks.add]\ndatasource = 'db'\nsql = 'insert into later values (1)'");
    testkit::Child::spawn(project.build_command(&["trigger", "add"]).env("TRACEPARENT", format_traceparent()), b"")
        .wait()
        .assert_success();
    project.run(&["worker", "--until-idle"]).assert_success();
    database.execute("create table later (n int)");
    project.run(&["dlq", "redrive", "--all"]).assert_success();
    let log = project.run(&["worker", "--until-idle"]).assert_success().stderr;
    assert!(log.lines().any(|line| line.contains("succeeded") && line.contains(TRACE_ID)), "{log}");
}

#[test]
fn user_input_cannot_inject_log_lines_or_terminal_escapes() {
    let text = "\r\n2020-01-01T00:00:00Z ERROR forged\" run=\"x \u{1b}[2J \u{9b}2J \u{2028} \u{202e} \\ 茶";
    // Once in the SQL, and once in the server's error.
    let sql = format!("select * from '{text}'");
    for format in ["text", "json"] {
        let database = Database::sqlite();
        let project = create_traced_project(&database, "");
        enqueue(&project, [json!({"id": "a\" b=\"c", "task": "t", "datasource": "db", "sql": sql})]);
        let log = project.run(&["worker", "--until-idle", "--log-format", format]).assert_success().stderr;

        let needs_escaping = |c: char| (c.is_control() && c != '\n') || c == '\u{2028}' || c == '\u{202e}';
        assert!(!log.contains(needs_escaping) && !log.contains("\n2020") && !log.contains(" run=\"x"), "{log}");
        assert!(log.contains('茶'), "{log}");
        if format == "json" {
            let lines = parse_json_log(&log);
            assert!(lines.iter().any(|line| line["sql"] == sql && line["run"] == "a\" b=\"c"), "{log}");
        }
    }
}

#[test]
fn passwords_are_masked_in_every_field() {
    let closed_port = testkit::find_free_port();
    let project =
        create_project(&format!("[datasources.db]\nurl = 'postgres://u:s3cret-word@127.0.0.1:{closed_port}/d'"));
    let sql = "select 's3cret-word', 'mysql://other:hunter2@host/d'";
    enqueue(
        &project,
        [json!({"id": "s3cret-word", "task": "t", "datasource": "db", "sql": sql, "retry": {"attempts": 1}})],
    );
    let log = project.run(&["worker", "--until-idle"]).assert_success().stderr;
    let dead_letter_line = log.lines().find(|line| line.contains("dead letter")).unwrap();
    assert!(
        dead_letter_line.contains(r#"run="***""#) && !dead_letter_line.contains("s3cret") && !log.contains("hunter2"),
        "{log}"
    );
}

#[test]
fn every_log_line_of_a_burst_is_flushed_before_exit() {
    let database = Database::sqlite();
    let project = create_traced_project(&database, "");
    let build_message =
        |n| json!({"id": format!("run-{n}"), "task": "t", "datasource": "db", "sql": "insert into t values (1)"});
    enqueue(&project, (0..3000).map(build_message));
    let lines = parse_json_log(&project.run(&["worker", "--until-idle", "--log-format=json"]).assert_success().stderr);
    assert_eq!(lines.iter().filter(|line| line["message"] == "succeeded").count(), 3000);
}

#[test]
fn a_fatal_error_is_logged_as_json_and_an_unknown_format_is_rejected() {
    let project = create_project("nme = 'x'");
    let lines = parse_json_log(&project.run(&["worker", "--log-format", "JSON"]).assert_exit_code(2).stderr);
    assert!(lines[0]["level"] == "ERROR" && lines[0]["message"].as_str().unwrap().contains("nme"), "{lines:?}");
    assert!(project.run(&["worker", "--log-format", "xml"]).assert_exit_code(2).stderr.contains("`text` and `json`"));
}
