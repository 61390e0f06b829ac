//! Messages that are invalid, cannot be dead-lettered, or crash their worker. None may block other messages.

use std::process::Command;

use serde_json::{Value, json};
use testkit::{Database, get_server_url, wait_until};

use super::fixture::{
    Fixture, assert_crashes, build_batchable_sql, build_message, build_unbatchable_sql, create_seeded_rng,
    format_sqs_url, lock_hits_table, wait_for_blocked_run,
};
use crate::support::{list_dead_letters, spawn_with_failpoint};

fn check_invalid_messages_are_dead_lettered(fixture: &Fixture, max_message_bytes: usize) {
    let (mut rng, valid_runs) = (create_seeded_rng(), fixture.enqueue(4, build_batchable_sql));
    let failing_runs = fixture.allocate_runs(5);
    let invalid_fields = [
        ("expires_at", json!("2020-01-01T00:00:00Z"), "expired"),
        ("v", json!(2), "version 2"),
        ("timeout", json!("999999999999999999h"), "cannot be decoded"),
        ("datasource", json!("elsewhere"), "elsewhere"),
        ("padding", json!("x".repeat(max_message_bytes)), "limit"),
    ];
    let build_case = |(run, (field, value, expected_error)): (i64, (&str, Value, &'static str))| {
        let mut message = build_message(run, &build_batchable_sql(run));
        message[field] = value;
        (message.to_string().into_bytes(), expected_error)
    };
    let mut cases = Vec::from_iter(failing_runs.clone().zip(invalid_fields).map(build_case));
    let random_bytes = std::iter::repeat_with(|| rng.u8(b' '..)).take(200);
    let malformed_bodies = [b"[1]".into(), br#"{"id":"#.into(), br#"{"sql":"#.repeat(5000), random_bytes.collect()];
    cases.extend(malformed_bodies.map(|body| (body, "cannot be decoded")));
    rng.shuffle(&mut cases);
    fixture.publish_unchecked(&Vec::from_iter(cases.iter().map(|(body, _)| body.clone())));

    fixture.check_invariants(&fixture.enqueue(4, build_unbatchable_sql)).assert_exactly_once();
    fixture.check_invariants(&valid_runs).assert_exactly_once();
    assert_eq!(fixture.count_rows(), 8);
    let letters = list_dead_letters(&fixture.project);
    for (body, expected_error) in cases {
        let text = String::from_utf8_lossy(&body);
        let error = letters.iter().find(|letter| letter["body"] == *text).map(|letter| letter["error"].to_string());
        assert!(error.as_ref().is_some_and(|error| error.contains(expected_error)), "{expected_error}: {error:?}");
    }
    for run in failing_runs {
        assert_eq!(fixture.show_external_run(run)["state"], "dead");
    }
}

#[test]
fn invalid_messages_are_dead_lettered_on_the_embedded_queue() {
    check_invalid_messages_are_dead_lettered(&Fixture::embedded(Database::sqlite()), 16 << 20);
}

/// RabbitMQ 4 itself rejects a message over sqlstamp's size limit, so this test uses RabbitMQ 3.
#[test]
#[ignore = "needs RabbitMQ 3"]
fn invalid_messages_are_dead_lettered_on_rabbitmq() {
    check_invalid_messages_are_dead_lettered(
        &Fixture::with_broker(get_server_url("rabbitmq3"), Database::sqlite()),
        16 << 20,
    );
}

#[test]
#[ignore = "needs moto"]
fn invalid_messages_are_dead_lettered_on_sqs() {
    check_invalid_messages_are_dead_lettered(
        &Fixture::with_broker(format_sqs_url(&get_server_url("moto")), Database::sqlite()),
        1023 << 10,
    );
}

/// The broker rejects more dead letters than the worker has slots.
fn check_rejected_dead_letters_block_no_run(fixture: &Fixture, accept_dead_letters: impl FnOnce()) {
    let mut worker = fixture.project.spawn(&["worker", "--concurrency", "2"]);
    // RabbitMQ's `max-length` is a soft limit: it accepts messages that are in flight when the queue fills.
    let enqueue_failing = |count| fixture.enqueue(count, |_| "delete from absent".into());
    wait_until("a rejected dead letter", || {
        enqueue_failing(1);
        worker.read_stderr().contains("cannot republish a message")
    });
    enqueue_failing(6);
    let failing_runs = fixture.get_all_runs();
    fixture.enqueue(20, build_unbatchable_sql);
    wait_until("the runs that were enqueued after them", || fixture.count_rows() == 20);
    accept_dead_letters();
    wait_until("the dead letters", || {
        let letters = list_dead_letters(&fixture.project);
        failing_runs.clone().all(|run| letters.iter().any(|letter| letter["id"] == format!("external-{run}")))
    });
    worker.terminate().assert_success();
    assert!(fixture.check_invariants(&fixture.get_all_runs()).assert_consistent().into_keys().eq(failing_runs));
}

#[test]
fn rejected_dead_letters_block_no_run_on_the_embedded_queue() {
    let fixture = Fixture::embedded(Database::sqlite());
    fixture.project.run(&["worker", "--until-idle"]).assert_success();
    let execute_sql = |sql| fixture.open_queue_file().execute_batch(sql).unwrap();
    execute_sql(
        "create trigger reject_insert before insert on messages when new.queue like '%-dead'
         begin select raise(fail, 'no'); end",
    );
    check_rejected_dead_letters_block_no_run(&fixture, || execute_sql("drop trigger reject_insert"));
}

#[test]
#[ignore = "needs RabbitMQ 4"]
fn a_full_dead_letter_queue_blocks_no_run_on_rabbitmq() {
    let fixture = Fixture::with_broker(get_server_url("rabbitmq4"), Database::sqlite());
    let run_rabbitmqctl = |args: &[&str]| {
        assert!(
            Command::new(testkit::get_server_address("rabbitmq4", "CTL")).args(args).output().unwrap().status.success()
        );
    };
    let (queue_pattern, policy) =
        (format!("^{}-dead$", fixture.name), r#"{"max-length": 1, "overflow": "reject-publish"}"#);
    run_rabbitmqctl(&["set_policy", &fixture.name, &queue_pattern, policy]);
    check_rejected_dead_letters_block_no_run(&fixture, || run_rabbitmqctl(&["clear_policy", &fixture.name]));
}

/// Kills every worker that starts the poison message, while it also holds other deliveries.
fn check_poison_message_is_isolated(fixture: &Fixture) {
    let poison_run = fixture.enqueue(1, |run| format!("insert into hits select {run} from pg_sleep(3600)")).start;
    // Slow enough to be in flight when the worker is killed.
    fixture.enqueue(5, |run| format!("insert into hits select {run} from pg_sleep(0.4)"));
    let poison_sessions = "pg_stat_activity where datname = current_database() and wait_event = 'PgSleep' \
                    and query like '%(3600)%'";
    let mut kill_count = 0;
    loop {
        let mut worker = fixture.project.spawn(&["worker"]);
        wait_until("the poison message to start or be dead-lettered", || {
            fixture.target.count_rows(poison_sessions) > 0 || worker.read_stderr().contains("workers died while")
        });
        if fixture.target.count_rows(poison_sessions) == 0 {
            worker.terminate().assert_success();
            break;
        }
        worker.kill();
        kill_count += 1;
        assert!(kill_count <= 12, "three kills should quarantine the message, and three more dead-letter it");
        wait_until("the poison query to end", || {
            fixture.target.query_rows(&format!("select pg_terminate_backend(pid) from {poison_sessions}")).is_empty()
        });
    }
    let errors_by_run = fixture.check_invariants(&fixture.get_all_runs()).assert_consistent();
    assert!(errors_by_run.len() == 1 && errors_by_run[&poison_run].contains("workers died"), "{errors_by_run:?}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn only_the_poison_message_is_dead_lettered_on_the_embedded_queue() {
    check_poison_message_is_isolated(&Fixture::embedded(Database::postgres()));
}

#[test]
#[ignore = "needs RabbitMQ 3 and PostgreSQL"]
fn only_the_poison_message_is_dead_lettered_on_rabbitmq() {
    check_poison_message_is_isolated(&Fixture::with_broker(get_server_url("rabbitmq3"), Database::postgres()));
}

#[test]
#[ignore = "needs moto and PostgreSQL"]
fn only_the_poison_message_is_dead_lettered_on_sqs() {
    check_poison_message_is_isolated(&Fixture::with_broker(
        format_sqs_url(&get_server_url("moto")),
        Database::postgres(),
    ));
}

#[test]
fn a_poison_message_that_has_committed_succeeds() {
    let fixture = Fixture::embedded(Database::sqlite());
    let runs = fixture.enqueue(1, build_unbatchable_sql);
    assert_crashes(spawn_with_failpoint(&fixture.project, "worker.after_commit", &["worker"]), "worker.after_commit");
    let updated_count = fixture.open_queue_file().execute(
        "update messages set queue = queue || '-suspects', holder = 0, redeliveries = 3 where queue like '%-work'",
        (),
    );
    assert_eq!(updated_count, Ok(1));
    fixture.check_invariants(&runs).assert_exactly_once();
}

/// RabbitMQ 3.10 redelivers a long run after each consumer timeout, although its worker is alive. The second duplicate
/// has the resulting crash count, and the server's lock timeout is shorter than the run.
#[test]
#[ignore = "needs PostgreSQL"]
fn duplicates_of_a_running_run_wait_for_it_regardless_of_their_crash_count() {
    let fixture = Fixture::embedded(Database::postgres());
    fixture.target.execute(&format!("alter database {} set lock_timeout = '200ms'", fixture.target.name()));
    let runs = fixture.allocate_runs(1);
    let mut long_running_message =
        build_message(runs.start, &format!("set lock_timeout = 0; {}", build_batchable_sql(runs.start)));
    long_running_message["retry"] = json!({"attempts": 1});
    fixture.publish([long_running_message.clone()]);
    let (lock_holder, spawn_worker) =
        (lock_hits_table(&fixture.target), || fixture.project.spawn(&["worker", "--concurrency", "1"]));
    let mut workers = vec![spawn_worker()];
    wait_for_blocked_run(&fixture.target);
    for headers in ["[]", r#"[["sqlstamp-crashes", "3"]]"#] {
        let insert_sql = "insert into messages (queue, due, headers, body) values (?, 0, ?, ?)";
        fixture
            .open_queue_file()
            .execute(
                insert_sql,
                (format!("{}-work", fixture.name), headers, long_running_message.to_string().into_bytes()),
            )
            .unwrap();
        workers.push(spawn_worker());
    }
    let lock_wait_query = "select query_start from pg_stat_activity \
                 where datname = current_database() and wait_event = 'transactionid'";
    let mut lock_waits = std::collections::HashSet::new();
    wait_until("the duplicates to exceed the lock timeout", || {
        lock_waits.extend(fixture.target.query_rows(lock_wait_query));
        lock_waits.len() >= 10
    });
    drop(lock_holder);
    fixture.check_invariants(&runs).assert_exactly_once();
    assert_eq!(fixture.show_external_run(runs.start)["attempts"], 1);
}
