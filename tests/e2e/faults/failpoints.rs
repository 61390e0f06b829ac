//! A crash between every pair of durable steps.

use std::collections::BTreeSet;

use fastrand::Rng;
use testkit::{Database, get_server_url, wait_until};

use super::fixture::{
    Fixture, RunRange, TASK, Urls, assert_crashes, build_batchable_sql, build_message, build_stepwise_sql,
    build_unbatchable_sql, create_seeded_rng, format_instant, format_sqs_url,
};
use crate::support::{list_dead_letters, spawn_with_failpoint};

/// More than the worker's initial prefetch, so it acknowledges at least two batches.
const RUN_COUNT: i64 = 12;

type Scenario = fn(&Fixture, &str, &mut Rng);

const FAILPOINTS: &[(&str, Scenario)] = &[
    ("worker.before_commit", crash_around_commit),
    ("worker.after_commit", crash_around_commit),
    ("worker.before_report", crash_in_acknowledger),
    ("worker.after_report", crash_in_acknowledger),
    ("worker.after_ack", crash_in_acknowledger),
    ("worker.after_claim", crash_in_stepwise_script),
    ("worker.between_statements", crash_in_stepwise_script),
    ("worker.before_finish", crash_in_stepwise_script),
    ("relay.after_claim", crash_in_scheduler),
    ("relay.after_publish", crash_in_scheduler),
    ("relay.after_mark", crash_in_scheduler),
    ("recorder.before_commit", crash_in_scheduler),
    ("recorder.after_commit", crash_in_scheduler),
    ("recorder.after_ack", crash_in_scheduler),
    ("fire.before_commit", crash_at_fire_time),
    ("fire.after_commit", crash_at_fire_time),
    ("trigger.before_commit", crash_in_trigger),
    ("trigger.after_commit", crash_in_trigger),
    ("backfill.after_commit", crash_in_backfill),
    ("redrive.before_publish", crash_in_redrive),
    ("redrive.after_publish", crash_in_redrive),
    ("redrive.after_ack", crash_in_redrive),
    ("purge.after_report", crash_in_purge),
    ("purge.after_ack", crash_in_purge),
];

/// Covered by `tests/e2e/sync/tasks.rs`.
const SYNC_FAILPOINT: &str = "sync.mid_copy";

fn run_until_crash(fixture: &Fixture, failpoint: &str, args: &[&str]) {
    assert_crashes(spawn_with_failpoint(&fixture.project, failpoint, args), failpoint);
}

/// Group commits and single-run transactions have separate commit paths.
fn crash_around_commit(fixture: &Fixture, failpoint: &str, rng: &mut Rng) {
    for build_sql in [build_batchable_sql, build_unbatchable_sql] {
        let runs = fixture.enqueue(RUN_COUNT, build_sql);
        run_until_crash(fixture, &format!("{failpoint}:{}", rng.u8(1..=2)), &["worker"]);
        fixture.check_invariants(&runs).assert_exactly_once();
    }
}

/// One run fails, so that a dead letter is published and acknowledged too.
fn crash_in_acknowledger(fixture: &Fixture, failpoint: &str, rng: &mut Rng) {
    let failing_run = fixture.get_all_runs().end + rng.i64(0..4);
    let runs = fixture.enqueue(RUN_COUNT, |run| {
        if run == failing_run { "delete from absent".into() } else { build_batchable_sql(run) }
    });
    run_until_crash(fixture, &format!("{failpoint}:{}", rng.u8(1..=2)), &["worker"]);
    let errors_by_run = fixture.check_invariants(&runs).assert_consistent();
    assert!(errors_by_run.len() == 1 && errors_by_run[&failing_run].contains("absent"), "{errors_by_run:?}");
}

fn crash_in_stepwise_script(fixture: &Fixture, failpoint: &str, _: &mut Rng) {
    let runs = fixture.enqueue(1, build_stepwise_sql);
    run_until_crash(fixture, failpoint, &["worker"]);
    let error =
        fixture.check_invariants(&runs).assert_consistent().remove(&runs.start).expect("the run is a dead letter");
    assert!(error.contains("stopped part-way"), "{error}");
    assert_eq!(
        fixture.target.count_rows(&format!("hits where run = {}", runs.start)),
        u64::from(error.contains("took effect"))
    );
}

/// The report consumer releases most of the backfill's runs, and the outbox relay publishes them.
fn crash_in_scheduler(fixture: &Fixture, failpoint: &str, rng: &mut Rng) {
    let runs = fixture.allocate_runs(RUN_COUNT);
    fixture.backfill(&runs, 4, "").wait().assert_success();
    run_until_crash(fixture, &format!("{failpoint}:{}", rng.u8(1..=2)), &["up"]);
    fixture.check_invariants(&runs).assert_exactly_once();
}

/// Crashes at the second fire time, and checks that no fire time up to the last is missing.
fn crash_at_fire_time(fixture: &Fixture, failpoint: &str, _: &mut Rng) {
    let paused_until = jiff::Timestamp::now().as_second();
    let get_fired_runs = || {
        let instants: Vec<i64> = fixture.get_run_states().into_keys().filter(|run| *run > paused_until).collect();
        instants.first().zip(instants.last()).map_or(0..0, |(first, last)| *first..last + 1)
    };
    fixture.project.run(&["resume", TASK]).assert_success();
    run_until_crash(fixture, &format!("{failpoint}:2"), &["scheduler"]);
    let (crashed_at, mut scheduler) = (jiff::Timestamp::now().as_second(), fixture.project.spawn(&["scheduler"]));
    wait_until("two more fire times", || get_fired_runs().end > crashed_at + 1);
    scheduler.kill();
    fixture.check_invariants(&get_fired_runs()).assert_exactly_once();
    fixture.project.run(&["pause", TASK]).assert_success();
}

fn crash_in_trigger(fixture: &Fixture, failpoint: &str, _: &mut Rng) {
    let runs = fixture.allocate_runs(1);
    let trigger_args = ["trigger", TASK, "--at", &format_instant(runs.start)];
    run_until_crash(fixture, failpoint, &trigger_args);
    if failpoint.ends_with("before_commit") {
        assert!(!fixture.get_run_states().contains_key(&runs.start));
        fixture.project.run(&trigger_args).assert_success();
    }
    fixture.check_invariants(&runs).assert_exactly_once();
}

fn crash_in_backfill(fixture: &Fixture, failpoint: &str, _: &mut Rng) {
    let runs = fixture.allocate_runs(RUN_COUNT);
    assert_crashes(fixture.backfill(&runs, 8, failpoint), failpoint);
    fixture.check_invariants(&runs).assert_exactly_once();
}

/// Creates three dead letters and then the table that they lack. Returns the runs and the `dlq` arguments for `action`.
fn create_redrivable_dead_letters(fixture: &Fixture, action: &str) -> (RunRange, Vec<String>) {
    let source = format!("source_{}", fixture.get_all_runs().end);
    let runs = fixture.allocate_runs(3);
    fixture.publish(runs.clone().map(|run| {
        let mut message = build_message(run, &format!("insert into hits select {run} from {source}"));
        message["task"] = source.as_str().into();
        message
    }));
    assert_eq!(fixture.check_invariants(&runs).assert_consistent().len(), 3);
    fixture.target.execute(&format!("create table {source} (n int); insert into {source} values (1)"));
    (runs, ["dlq", action, "--task", &source].map(String::from).into())
}

fn crash_in_redrive(fixture: &Fixture, failpoint: &str, _: &mut Rng) {
    let (runs, redrive_args) = create_redrivable_dead_letters(fixture, "redrive");
    let redrive_args = Vec::from_iter(redrive_args.iter().map(String::as_str));
    run_until_crash(fixture, failpoint, &redrive_args);
    wait_until("every dead letter to be redriven", || {
        fixture.project.run(&redrive_args).assert_success();
        fixture.check_invariants(&runs).assert_consistent().is_empty()
    });
}

fn crash_in_purge(fixture: &Fixture, failpoint: &str, _: &mut Rng) {
    let (runs, purge_args) = create_redrivable_dead_letters(fixture, "purge");
    let (purge_args, row_count) = (Vec::from_iter(purge_args.iter().map(String::as_str)), fixture.count_rows());
    run_until_crash(fixture, failpoint, &purge_args);
    wait_until("the purged state in history", || {
        fixture.project.run(&purge_args).assert_success();
        fixture.drain(&runs).range(runs.clone()).all(|(_, state)| state == "purged")
    });
    assert!(list_dead_letters(&fixture.project).iter().all(|letter| letter["task"] != purge_args[3]));
    assert_eq!(fixture.count_rows(), row_count);
}

/// Crashes at each failpoint whose name starts with one of `prefixes`.
fn crash_at_each_failpoint(fixture: &Fixture, prefixes: &[&str]) {
    let mut rng = create_seeded_rng();
    for (failpoint, scenario) in
        FAILPOINTS.iter().filter(|(name, _)| prefixes.iter().any(|prefix| name.starts_with(prefix)))
    {
        println!("{failpoint}");
        scenario(fixture, failpoint, &mut rng);
    }
}

#[test]
fn no_crash_loses_or_duplicates_a_run_on_the_embedded_queue_and_sqlite() {
    crash_at_each_failpoint(&Fixture::embedded(Database::sqlite()), &[""]);
}

#[test]
#[ignore = "needs RabbitMQ and PostgreSQL"]
fn no_crash_loses_or_duplicates_a_run_on_rabbitmq_and_postgres() {
    let store = Database::postgres();
    let urls = Urls { broker: Some(get_server_url("rabbitmq4")), store: Some(store.url().into()), target: None };
    crash_at_each_failpoint(&Fixture::new(Database::postgres(), urls), &[""]);
}

#[test]
#[ignore = "needs MySQL"]
fn no_worker_crash_loses_or_duplicates_a_run_on_mysql() {
    crash_at_each_failpoint(&Fixture::embedded(Database::mysql()), &["worker."]);
}

#[test]
#[ignore = "needs moto and MariaDB"]
fn redelivery_after_a_crash_duplicates_no_run_on_sqs_and_mariadb() {
    let prefixes = ["worker.before_report", "relay.after_publish", "recorder.after_commit"];
    crash_at_each_failpoint(
        &Fixture::with_broker(format_sqs_url(&get_server_url("moto")), Database::mariadb()),
        &prefixes,
    );
}

#[test]
fn without_receipts_the_invariant_check_finds_duplicates() {
    let fixture = Fixture::embedded(Database::sqlite());
    let runs = fixture.enqueue(RUN_COUNT, build_batchable_sql);
    run_until_crash(&fixture, "worker.after_commit,no_receipts", &["worker"]);
    let committed_count = fixture.count_rows();
    let report = fixture.check_invariants(&runs);
    assert!(
        committed_count > 0 && report.duplicated.len() as i64 == committed_count,
        "{committed_count} runs were committed: {report:?}"
    );
}

#[test]
fn every_failpoint_in_the_source_has_a_scenario() {
    let mut failpoints_in_source = BTreeSet::new();
    for pattern in ["src/**/*.rs", "*/src/**/*.rs"] {
        for file in glob::glob(testkit::repository_root().join(pattern).to_str().unwrap()).unwrap() {
            let source = std::fs::read_to_string(file.unwrap()).unwrap();
            for call in source.lines().filter(|line| line.contains("fail_point(") && !line.contains("fn fail_point")) {
                assert!(call.contains('"'), "a failpoint's name must be a literal in its call: {call}");
                failpoints_in_source.extend(call.split('"').skip(1).step_by(2).map(String::from));
            }
        }
    }
    assert!(failpoints_in_source.remove(SYNC_FAILPOINT));
    assert_eq!(failpoints_in_source, FAILPOINTS.iter().map(|(name, _)| name.to_string()).collect());
}
