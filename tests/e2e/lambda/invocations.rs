//! Batches, retries, timeouts, crashes and cancellation in a Lambda invocation.

use std::assert_matches;
use std::time::Duration;

use serde_json::{Value, json};
use testkit::{Database, wait_until};

use super::fixture::{Batch, Fixture, MAX_LAMBDA_TIMEOUT};
use super::runtime::MockLambdaRuntime;
use crate::support::{INFINITE_QUERY, count_sleeping_queries, create_project, enqueue, list_dead_letters};

const INSERT: &str = "insert into t values (1)";

/// Creates two datasources: `db` is `database`, with the table `t`, and `unreachable` refuses connections.
fn create_fixture(database: &Database, extra_settings: &str) -> Fixture {
    database.execute("create table t (n int)");
    let unreachable_url = format!("postgres://nobody@127.0.0.1:{}/none", testkit::find_free_port());
    Fixture::new(&format!(
        "datasources.unreachable.url = '{unreachable_url}'\n[datasources.db]\nurl = '{}'\n{extra_settings}",
        database.url()
    ))
}

fn build_message(id: &str, sql: &str) -> Value {
    json!({"id": id, "task": "t", "datasource": "db", "sql": sql, "retry": {"attempts": 2, "initial": "1ms"}})
}

fn build_failing_message(id: &str, retry: Value) -> Value {
    json!({"id": id, "task": "t", "datasource": "unreachable", "sql": "select 1", "retry": retry})
}

fn list_errors(fixture: &Fixture) -> Vec<String> {
    let mut errors: Vec<_> = list_dead_letters(&fixture.project)
        .iter()
        .map(|letter| format!("{} {}", letter["id"], letter["error"]))
        .collect();
    errors.sort();
    errors
}

#[test]
#[ignore = "needs moto"]
fn only_the_retry_in_a_mixed_batch_is_a_batch_item_failure_and_all_calls_match_the_policy() {
    let database = Database::sqlite();
    let fixture = create_fixture(&database, "");
    let retried_message = build_failing_message("c", json!({"initial": "40m", "max": "2h"}));
    enqueue(
        &fixture.project,
        [build_message("a", INSERT), build_message("a", INSERT), build_message("b", "nonsense"), retried_message],
    );
    fixture.send_message("work", "茶, and no JSON", &[]);
    let mut runtime = MockLambdaRuntime::start(&fixture.project);

    assert_eq!(fixture.invoke(&mut runtime, &fixture.receive_batch("work", 5), MAX_LAMBDA_TIMEOUT), [3]);
    assert_eq!((database.count_rows("t"), fixture.get_queue_depth("work")), (1, 1));
    assert_matches!(runtime.list_visibility_timeouts()[..], [2400..=3000]);
    let errors = list_errors(&fixture);
    assert!(errors.len() == 2 && errors[0].contains("syntax") && errors[1].contains("not a JSON object"), "{errors:?}");

    // Terraform creates the queues, so the function's policy omits `CreateQueue`.
    let policy = std::fs::read_to_string(testkit::repository_root().join("infra/terraform/policies.tf")).unwrap();
    for (action, _) in runtime.list_sqs_calls().iter().filter(|(action, _)| action != "CreateQueue") {
        assert!(policy.contains(&format!("\"sqs:{}\"", action.trim_end_matches("Batch"))), "{action}");
    }
}

#[test]
#[ignore = "needs moto"]
fn deliveries_count_as_attempts_and_the_dead_letter_keeps_its_queue() {
    let fixture = create_fixture(&Database::sqlite(), "");
    let body = build_failing_message("a", json!({"attempts": 3, "initial": "1h", "max": "20h"})).to_string();
    fixture.project.run_with_input(&["enqueue", "--queue", "heavy"], &body).assert_success();
    let mut runtime = MockLambdaRuntime::start(&fixture.project);
    for _ in 0..2 {
        let batch = fixture.receive_batch("work-heavy", 1);
        assert_eq!(fixture.invoke(&mut runtime, &batch, MAX_LAMBDA_TIMEOUT), [0]);
        fixture.make_visible(&batch);
    }
    assert_matches!(runtime.list_visibility_timeouts()[..], [3600..=4500, 7200..=9000]);
    assert!(fixture.invoke(&mut runtime, &fixture.receive_batch("work-heavy", 1), MAX_LAMBDA_TIMEOUT).is_empty());

    let [letter] = &list_dead_letters(&fixture.project)[..] else { panic!("expected exactly one dead letter") };
    assert_eq!((&letter["attempts"], &letter["queue"], &letter["body"]), (&json!(3), &json!("heavy"), &json!(body)));
    assert!(letter["error"].as_str().unwrap().contains("cannot connect"), "{letter}");
}

#[test]
#[ignore = "needs moto"]
fn dead_letters_keep_unknown_attributes_and_name_unsupported_features() {
    let database = Database::sqlite();
    let fixture = create_fixture(&database, "");
    let mut unsupported_message = build_message("b", INSERT);
    (unsupported_message["v"], unsupported_message["requires"]) = (json!(2), json!(["unknown_feature"]));
    // Message `a` is dead-lettered after an attempt, and message `b` while it is decoded.
    let bodies = [build_message("a", "nonsense"), unsupported_message].map(|message| message.to_string());
    // Declares the queues.
    fixture.project.run(&["worker", "--until-idle"]).assert_success();
    for body in &bodies {
        fixture.send_message("work", body, &[("X-Tenant", "north")]);
    }
    let mut runtime = MockLambdaRuntime::start(&fixture.project);

    assert!(fixture.invoke(&mut runtime, &fixture.receive_batch("work", 2), MAX_LAMBDA_TIMEOUT).is_empty());
    assert_eq!((database.count_rows("t"), fixture.get_queue_depth("work")), (0, 0));
    let event = fixture.receive_batch("dead", 2).to_event();
    for (body, expected_error) in bodies.iter().zip(["syntax error", "does not support: `unknown_feature`"]) {
        let record = event["Records"].as_array().unwrap().iter().find(|record| record["body"] == *body).unwrap();
        let get_attribute = |name: &str| record["messageAttributes"][name]["stringValue"].as_str();
        assert_eq!(get_attribute("X-Tenant"), Some("north"), "{record}");
        assert!(get_attribute("sqlstamp-error").unwrap().contains(expected_error), "{record}");
    }
}

#[test]
#[ignore = "needs moto"]
fn delays_beyond_sqs_limits_are_honoured_and_consume_no_attempt() {
    let database = Database::sqlite();
    let fixture = create_fixture(&database, "");
    enqueue(&fixture.project, [build_failing_message("a", json!({"initial": "20h", "max": "20h"}))]);
    for (id, minutes) in [("b", 60), ("c", 5)] {
        let due = (jiff::Timestamp::now() + Duration::from_secs(60 * minutes)).to_string();
        fixture.send_message("work", &build_message(id, INSERT).to_string(), &[("sqlstamp-due", &due)]);
    }
    let mut runtime = MockLambdaRuntime::start(&fixture.project);

    assert_eq!(fixture.invoke(&mut runtime, &fixture.receive_batch("work", 3), MAX_LAMBDA_TIMEOUT), [1]);
    assert_matches!(runtime.list_visibility_timeouts()[..], [3000..=3300]);
    assert_eq!((database.count_rows("t"), fixture.get_queue_depth("work")), (0, 3));
}

#[test]
#[ignore = "needs moto and PostgreSQL"]
fn records_run_concurrently_within_max_connections_and_connections_are_reused() {
    let database = Database::postgres();
    let fixture = create_fixture(&database, "max_connections = 2");
    let mut runtime = MockLambdaRuntime::start(&fixture.project);
    let sql = "select pg_advisory_xact_lock_shared(1); insert into t values (pg_backend_pid())";
    for id_prefix in ["a", "b"] {
        let mut lock_holder = database.session();
        lock_holder.execute("select pg_advisory_lock(1)");
        enqueue(&fixture.project, (0..5).map(|n| build_message(&format!("{id_prefix}{n}"), sql)));
        let batch = fixture.receive_batch("work", 5);
        runtime.start_invocation(batch.to_event(), MAX_LAMBDA_TIMEOUT);
        let lock_waiters = "pg_stat_activity where datname = current_database() and wait_event = 'advisory'";
        wait_until("two concurrent runs", || database.count_rows(lock_waiters) == 2);
        lock_holder.execute("select pg_advisory_unlock(1)");
        assert!(fixture.finish_invocation(&mut runtime, &batch).is_empty());
    }
    assert_eq!(database.query_value("select count(*) || ' on ' || count(distinct n) from t"), "10 on 2");
}

#[test]
#[ignore = "needs moto and PostgreSQL"]
fn a_run_longer_than_the_function_timeout_is_cancelled_and_dead_lettered() {
    let database = Database::postgres();
    let fixture = create_fixture(&database, "max_connections = 1");
    enqueue(&fixture.project, [build_message("a", "select pg_sleep(600)"), build_message("b", INSERT)]);
    let mut runtime = MockLambdaRuntime::start(&fixture.project);
    let timeout = Duration::from_secs(20);

    // The second record never gets a connection.
    assert_eq!(fixture.invoke(&mut runtime, &fixture.receive_batch("work", 2), timeout), [0, 1]);
    assert_eq!(count_sleeping_queries(&database), 0);
    assert_eq!(fixture.invoke(&mut runtime, &fixture.receive_batch("work", 2), timeout), [1]);
    // The second record has reached its delivery limit without having run.
    assert!(fixture.invoke(&mut runtime, &fixture.receive_batch("work", 1), MAX_LAMBDA_TIMEOUT).is_empty());
    assert!(fixture.invoke(&mut runtime, &fixture.receive_batch("work-suspects", 1), MAX_LAMBDA_TIMEOUT).is_empty());

    let errors = list_errors(&fixture);
    assert!(errors.len() == 1 && errors[0].contains("the Lambda function's timeout"), "{errors:?}");
    assert_eq!((database.count_rows("t"), fixture.get_queue_depth("work")), (1, 0));
}

#[test]
#[ignore = "needs moto"]
fn only_the_poison_message_of_a_batch_is_dead_lettered() {
    let (database, other_database) = (Database::sqlite(), Database::sqlite());
    let fixture = create_fixture(
        &database,
        &format!("max_connections = 1\n[datasources.other]\nurl = '{}'", other_database.url()),
    );
    let short_message = json!({"id": "d", "task": "t", "datasource": "other", "sql": "select 1"});
    enqueue(
        &fixture.project,
        [build_message("a", INFINITE_QUERY), build_message("b", INSERT), build_message("c", INSERT), short_message],
    );
    // Kills the function whenever it runs `a`, as running out of memory would.
    let invoke_and_kill = |batch: &Batch| {
        let mut runtime = MockLambdaRuntime::start(&fixture.project);
        runtime.start_invocation(batch.to_event(), MAX_LAMBDA_TIMEOUT);
        runtime.process.wait_for_log("running run=\"a\"");
        wait_until("the completed record to be deleted", || fixture.get_queue_depth("work") <= 3);
        runtime.process.kill();
        fixture.make_visible(batch);
        runtime.list_visibility_timeouts()
    };
    assert!(invoke_and_kill(&fixture.receive_batch("work", 4)).is_empty());
    let staggered_timeouts = std::collections::BTreeSet::from_iter(invoke_and_kill(&fixture.receive_batch("work", 3)));
    assert!(
        staggered_timeouts.len() == 3 && staggered_timeouts.iter().all(|seconds| (880..960).contains(seconds)),
        "{staggered_timeouts:?}"
    );

    let mut runtime = MockLambdaRuntime::start(&fixture.project);
    assert!(fixture.invoke(&mut runtime, &fixture.receive_batch("work", 3), MAX_LAMBDA_TIMEOUT).is_empty());
    while fixture.get_queue_depth("work-suspects") > 0 {
        let batch = fixture.receive_batch("work-suspects", 1);
        let record = &batch.to_event()["Records"][0];
        if record["body"].as_str().unwrap().contains(INFINITE_QUERY)
            && record["attributes"]["ApproximateReceiveCount"] != "4"
        {
            invoke_and_kill(&batch);
        } else {
            assert!(fixture.invoke(&mut runtime, &batch, MAX_LAMBDA_TIMEOUT).is_empty());
        }
    }
    assert_eq!(list_errors(&fixture), [r#""a" "3 workers died while running only this message""#]);
    assert_eq!(database.count_rows("t"), 2);
}

#[test]
#[ignore = "needs moto"]
fn a_crash_between_the_commit_and_the_report_repeats_nothing() {
    let database = Database::sqlite();
    let fixture = create_fixture(&database, "");
    enqueue(&fixture.project, [build_message("a", INSERT)]);
    let batch = fixture.receive_batch("work", 1);
    let mut crashing_runtime =
        MockLambdaRuntime::start(fixture.project.env("SQLSTAMP_FAILPOINT", "worker.after_commit"));
    crashing_runtime.start_invocation(batch.to_event(), MAX_LAMBDA_TIMEOUT);
    crashing_runtime.process.wait().assert_exit_code(137);
    fixture.make_visible(&batch);

    let mut runtime = MockLambdaRuntime::start(fixture.project.env("SQLSTAMP_FAILPOINT", ""));
    assert!(fixture.invoke(&mut runtime, &fixture.receive_batch("work", 1), MAX_LAMBDA_TIMEOUT).is_empty());
    assert_eq!((database.count_rows("t"), fixture.get_queue_depth("reports")), (1, 1));
}

#[test]
#[ignore = "needs moto"]
fn cancel_stops_a_run_that_is_queued_or_running() {
    let database = Database::sqlite();
    let tasks = format!(
        "[tasks.a]\ndatasource = 'db'\nsql = '{INSERT}'\n[tasks.b]\ndatasource = 'db'\nsql = '{INFINITE_QUERY}'"
    );
    let fixture = create_fixture(&database, &tasks);
    fixture.project.run(&["trigger", "a", "b", "--at", "2020-01-01"]).assert_success();
    fixture.project.run(&["cancel", "a@2020-01-01T00:00:00Z"]).assert_success();
    let (mut runtime, batch) = (MockLambdaRuntime::start(&fixture.project), fixture.receive_batch("work", 2));
    runtime.start_invocation(batch.to_event(), MAX_LAMBDA_TIMEOUT);
    runtime.process.wait_for_log("running");
    fixture.project.run(&["cancel", "b@2020-01-01T00:00:00Z"]).assert_success();

    assert!(fixture.finish_invocation(&mut runtime, &batch).is_empty());
    assert_eq!((runtime.process.read_stderr().matches("INFO cancelled").count(), database.count_rows("t")), (2, 0));
}

#[test]
fn events_and_brokers_other_than_sqs_are_rejected() {
    let project = create_project("broker = 'sqs://'");
    assert!(project.run(&["lambda"]).assert_exit_code(2).stderr.contains("inside AWS Lambda"));
    let mut runtime = MockLambdaRuntime::start(&project);
    for event in [json!({"source": "aws.events"}), json!({"Records": [{"eventSource": "aws:s3"}]})] {
        runtime.start_invocation(event, MAX_LAMBDA_TIMEOUT);
        assert_eq!(runtime.wait_for_response().0, "error");
    }
    let embedded_queue_project = create_project("");
    assert!(
        MockLambdaRuntime::start(&embedded_queue_project).process.wait().assert_exit_code(2).stderr.contains("sqs://")
    );
}

#[test]
#[ignore = "needs moto"]
fn records_with_one_concurrency_key_run_in_order_of_position_and_an_original_loses_to_its_replacement() {
    let database = Database::sqlite();
    let fixture = create_fixture(&database, "");
    // Creates the queue.
    enqueue(&fixture.project, [build_message("e", "select 1")]);
    for (id, position, receipt_id) in [("a", 3, None), ("b", 2, None), ("c", 1, Some("a")), ("d", 0, None)] {
        let mut message = build_message(id, &format!("insert into t select count(*) + 10 * {position} from t"));
        message["receipt_id"] = json!(receipt_id);
        let position = position.to_string();
        let attributes = [("sqlstamp-concurrency", "1:k"), ("sqlstamp-position", &position)];
        fixture.send_message("work", &message.to_string(), &attributes);
    }
    let mut runtime = MockLambdaRuntime::start(&fixture.project);
    assert!(fixture.invoke(&mut runtime, &fixture.receive_batch("work", 5), MAX_LAMBDA_TIMEOUT).is_empty());
    assert_eq!(database.query_value("select group_concat(n) from t"), "0,11,22");
    assert_eq!((list_errors(&fixture).len(), fixture.get_queue_depth("work")), (0, 0));
}

#[test]
#[ignore = "needs moto"]
fn a_record_that_waits_for_its_concurrency_key_is_postponed_without_spending_an_attempt() {
    let database = Database::sqlite();
    let fixture = create_fixture(&database, "");
    for (id, sql) in [("a", INFINITE_QUERY), ("b", INSERT)] {
        let mut message = build_message(id, sql);
        message["retry"] = json!({"attempts": 1});
        message["concurrency"] = json!({"key": "k", "limit": 1});
        enqueue(&fixture.project, [message]);
    }
    let mut runtime = MockLambdaRuntime::start(&fixture.project);
    assert!(fixture.invoke(&mut runtime, &fixture.receive_batch("work", 2), Duration::from_secs(8)).is_empty());
    assert_eq!((database.count_rows("t"), list_errors(&fixture).len()), (0, 1));
    assert!(fixture.invoke(&mut runtime, &fixture.receive_batch("work", 1), MAX_LAMBDA_TIMEOUT).is_empty());
    assert_eq!(database.count_rows("t"), 1);
}
