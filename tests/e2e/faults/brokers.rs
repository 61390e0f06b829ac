//! Runs under the brokers' limits and outages.

use std::process::Command;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use testkit::{Child, Database, Server, get_server_url, wait_until};

use super::fixture::{
    Fixture, TASK, build_batchable_sql, build_message, build_unbatchable_sql, format_sqs_url, lock_hits_table,
    wait_for_blocked_run,
};
use crate::support::{BINARY, create_project};

#[test]
#[ignore = "needs PostgreSQL"]
fn a_full_disk_delays_runs_on_the_embedded_queue_and_store_and_loses_none() {
    let fixture = Fixture::embedded(Database::postgres());
    let lock_holder = lock_hits_table(&fixture.target);
    fixture.backfill(&fixture.allocate_runs(100), 4, "").wait().assert_success();
    let mut shell = fixture.project.build_program_command("sh");
    let mut up = Child::spawn(shell.args(["-c", r#"trap '' XFSZ; exec "$0" up"#, BINARY]), b"");
    wait_for_blocked_run(&fixture.target);
    fixture.enqueue(1000, build_batchable_sql);

    // Writes past this offset in any file fail, and the queue's WAL is already longer.
    let pid = up.id().to_string();
    let set_file_size_limit =
        |size: &str| assert!(Command::new("prlimit").args(["--pid", &pid, size]).status().unwrap().success());
    set_file_size_limit("--fsize=65536:");
    drop(lock_holder);
    up.wait_for_log("disk");
    assert!(fixture.count_rows() < 1100);
    set_file_size_limit("--fsize=unlimited:");
    wait_until("the same process to finish the work", || fixture.count_rows() >= 1100);
    up.terminate().assert_success();
    fixture.check_invariants(&fixture.get_all_runs()).assert_exactly_once();
}

#[test]
#[ignore = "needs RabbitMQ 3"]
fn runs_that_fire_during_a_broker_restart_are_published_later() {
    let server = Server::start("rabbitmq3");
    let fixture = Fixture::with_broker(server.url(), Database::sqlite());
    fixture.project.run(&["resume", TASK]).assert_success();
    let mut up = fixture.project.spawn(&["up"]);
    wait_until("the queues to be older than a second", || fixture.count_rows() >= 3);
    server.stop();
    let initial_run_count = fixture.get_run_states().len();
    wait_until("fire times without a broker", || fixture.get_run_states().len() >= initial_run_count + 2);
    server.start_again();
    wait_until("the same process to catch up", || fixture.count_rows() >= initial_run_count as i64 + 2);
    up.terminate().assert_success();
    let fired_runs = Vec::from_iter(fixture.get_run_states().into_keys());
    fixture.check_invariants(&(fired_runs[0]..fired_runs[fired_runs.len() - 1] + 1)).assert_exactly_once();
}

#[test]
#[ignore = "needs moto and PostgreSQL"]
fn a_run_longer_than_the_visibility_timeout_is_written_once_in_one_attempt() {
    let fixture = Fixture::with_broker(format_sqs_url(&get_server_url("moto")), Database::postgres());
    let runs = fixture.enqueue(1, |run| format!("insert into hits select {run} from pg_sleep(9)"));
    let _second_worker = fixture.project.spawn(&["worker"]);
    fixture.check_invariants(&runs).assert_exactly_once();
    assert_eq!(fixture.show_external_run(runs.start)["attempts"], 1);
}

/// SQS delays a message for at most 15 minutes. The second message simulates the first one after that delay.
#[test]
#[ignore = "needs moto"]
fn a_backoff_of_forty_minutes_on_sqs_is_not_shortened() {
    let fixture = Fixture::with_broker(format_sqs_url(&get_server_url("moto")), Database::sqlite());
    let runs = fixture.allocate_runs(2);
    let mut failing_message = build_message(runs.start, "delete from absent");
    failing_message["retry"] = json!({"initial": "40m", "max": "40m", "permanent": true});
    fixture.publish([failing_message]);
    let start = Timestamp::now();
    let due_attribute =
        json!({"sqlstamp-due": {"DataType": "String", "StringValue": start + Duration::from_secs(25 * 60)}});
    let send_script =
        format!("sqs.send_message(QueueUrl=url, MessageBody=bodies[0].decode(), MessageAttributes={due_attribute})");
    fixture.run_sqs_script(
        &send_script,
        build_message(runs.start + 1, &build_unbatchable_sql(runs.start + 1)).to_string().as_bytes(),
    );

    let _up = fixture.project.spawn(&["up"]);
    wait_until("the failure", || fixture.get_run_states().get(&runs.start).is_some_and(|state| state == "retrying"));
    let count_delayed_script = "name = 'ApproximateNumberOfMessagesDelayed'\n\
                   print(sqs.get_queue_attributes(QueueUrl=url, AttributeNames=[name])['Attributes'][name])";
    wait_until("both to be delayed", || fixture.run_sqs_script(count_delayed_script, b"").trim() == "2");
    let next_at: Timestamp =
        fixture.show_external_run(runs.start)["steps"][0]["next_at"].as_str().unwrap().parse().unwrap();
    assert!(next_at >= start + Duration::from_secs(40 * 60) && fixture.count_rows() == 0);
}

#[test]
fn sql_over_the_broker_size_limit_is_rejected_before_it_is_stored() {
    let project = create_project(
        "broker = 'sqs://'\n[datasources.db]\nurl = 'sqlite:a.db'\n[tasks.t]\ndatasource = 'db'\nsql_file = 'large.sql'",
    );
    project.write_file("large.sql", format!("select '{}'", "x".repeat(1 << 20)));
    let error = project.run(&["trigger", "t"]).assert_exit_code(2).stderr;
    assert!(error.contains("the message is 1048") && error.contains("limit is 1047552 bytes"), "{error}");
    assert_eq!(project.run(&["runs", "--json"]).assert_success().stdout, "");
}
