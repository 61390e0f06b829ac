//! Messages, headers and reports from a newer version are kept, and cost no other work.

use serde_json::{Value, json};
use testkit::{Database, Project};

use crate::support::{QUEUE_PATH, create_project, enqueue, open_sqlite, query_sqlite};

fn create_target() -> (Database, Project) {
    let database = Database::sqlite();
    database.execute("create table t (n int)");
    let project = create_project(&format!("datasources.db.url = '{}'", database.url()));
    (database, project)
}

fn build_message(id: &str, fields: Value) -> Value {
    let mut message = json!({"id": id, "task": "t", "datasource": "db", "sql": "insert into t values (1)"});
    message.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    message
}

#[test]
fn a_message_that_requires_a_missing_feature_is_a_dead_letter_that_names_it() {
    let (database, project) = create_target();
    let unsupported = [
        build_message("a", json!({"v": 2, "requires": ["time_travel"], "destination": 1985})),
        build_message("b", json!({"v": 2, "requires": ["time_travel"], "kind": "journey", "sql": {}})),
    ];
    enqueue(&project, unsupported.iter().cloned().chain([build_message("c", json!({"v": 2, "requires": []}))]));
    for redrive_count in 0..2 {
        project.run(&["up", "--until-idle"]).assert_success();
        assert_eq!(database.count_rows("t"), 1);
        for message in &unsupported {
            let id = message["id"].as_str().unwrap();
            let letter = project.run(&["dlq", "show", id, "--json"]).assert_success().parse_json_lines().remove(0);
            assert!(letter["error"].as_str().unwrap().contains("time_travel"), "{letter}");
            assert_eq!((&letter["body"], &letter["redrives"]), (&json!(message.to_string()), &json!(redrive_count)));
            assert_eq!(project.run(&["show", id, "--json"]).assert_success().parse_json_lines()[0]["state"], "dead");
        }
        project.run(&["dlq", "redrive", "--task", "t"]).assert_success();
    }
}

#[test]
fn an_unknown_header_survives_retries_the_dead_letter_queue_and_a_redrive() {
    let (_database, project) = create_target();
    let retry = json!({"attempts": 3, "initial": "1ms", "permanent": true});
    enqueue(&project, [build_message("a", json!({"sql": "invalid", "retry": retry}))]);
    open_sqlite(&project, QUEUE_PATH).execute(r#"update messages set headers = '[["sqlstamp-future", "茶"]]'"#);
    project.run(&["worker", "--until-idle"]).assert_success();
    project.run(&["dlq", "redrive", "--all"]).assert_success();
    let headers = query_sqlite(&project, QUEUE_PATH, "select headers from messages where queue = 'sqlstamp-work'");
    assert!(headers.contains(r#"["sqlstamp-future","茶"]"#) && headers.contains("sqlstamp-round"), "{headers}");
}

#[test]
fn an_unknown_report_is_stored_and_the_rest_of_its_batch_is_recorded() {
    let (_database, project) = create_target();
    enqueue(&project, [build_message("a", json!({}))]);
    project.run(&["worker", "--until-idle"]).assert_success();
    open_sqlite(&project, QUEUE_PATH).execute(
        r#"update messages
           set body = cast(replace(cast(body as text), '"reports":[', '"reports":[{"id":"b","event":"teleported"},') as blob)"#,
    );
    project.run(&["up", "--until-idle"]).assert_success();
    assert_eq!(project.run(&["show", "a", "--json"]).assert_success().parse_json_lines()[0]["state"], "succeeded");
    let select = "select cast(body as text) from sqlstamp_undecoded_reports";
    assert!(query_sqlite(&project, crate::support::STORE_PATH, select).contains("teleported"));
}
