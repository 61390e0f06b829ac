//! Runs that have committed although their worker could not report it.

use testkit::{Database, get_server_url, unique_name, wait_until};

use super::fixture::{FIRST_RUN_ID, Fixture, WriteKind, test_each_write_kind};
use crate::support::{QUEUE_PATH, list_dead_letters, open_sqlite, show_run, spawn_with_failpoint};

const QUICK_RETRY: &str = "retry = { attempts = 3, initial = '10ms', max = '10ms' }";

fn create_postgres_fixture(kind: WriteKind) -> Fixture {
    let fixture =
        Fixture::new(Database::postgres_with_fast_login(), &format!("{}{QUICK_RETRY}", kind.format_pay_task()));
    fixture.create_rates_table();
    fixture
}

fn crash_worker(fixture: &Fixture, failpoint: &str) {
    spawn_with_failpoint(&fixture.project, failpoint, &["worker"]).wait().assert_exit_code(137);
}

/// Asserts that the dead letter and history admit the possible commit, and that a backfill then adds nothing.
fn check_unknown_outcome_is_resolved_by_a_backfill(fixture: &Fixture) {
    fixture.run_until_idle();
    assert_eq!(fixture.list_paid_days(), [1]);
    for error in [&list_dead_letters(&fixture.project)[0]["error"], &show_run(&fixture.project, FIRST_RUN_ID)["error"]]
    {
        assert!(error.as_str().unwrap().contains("may have committed"), "{error}");
    }
    fixture.backfill_days(1);
    fixture.run_until_idle();
    fixture.assert_paid_once(1);
}

/// The run blocks in a trigger, so that the lost reply is that of its own COMMIT.
fn check_lost_commit_reply(kind: WriteKind) {
    let fixture = create_postgres_fixture(kind);
    let proxy = fixture.create_proxied_settings();
    fixture.target.execute(
        "create function wait_for_lock() returns trigger language plpgsql
         as 'begin perform pg_advisory_xact_lock(1); return null; end';
         create trigger blocker after insert on paid execute function wait_for_lock()",
    );
    let mut lock_holder = fixture.target.session();
    lock_holder.execute("select pg_advisory_lock(1)");
    fixture.backfill_days(1);
    let mut worker = fixture.project.spawn(&["worker", "--until-idle", "-c", "proxied.toml"]);
    let blocked_sessions = "pg_stat_activity where datname = current_database() and wait_event = 'advisory'";
    wait_until("the run to block", || fixture.target.count_rows(blocked_sessions) > 0);
    // The worker must not be able to read the receipt through another open connection.
    fixture.target.execute(
        "select pg_terminate_backend(pid) from pg_stat_activity
         where datname = current_database() and state = 'idle' and query not like '%pg_advisory_lock(1)%'",
    );
    proxy.reject_new_connections();
    proxy.drop_reply_to("COMMIT");
    drop(lock_holder);
    worker.wait().assert_success();
    assert_eq!(proxy.dropped_reply_count(), 1);
    check_unknown_outcome_is_resolved_by_a_backfill(&fixture);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_lost_commit_reply_is_remembered_through_an_outage() {
    check_lost_commit_reply(WriteKind::Transaction);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_lost_commit_reply_of_a_sync_is_remembered_through_an_outage() {
    check_lost_commit_reply(WriteKind::Sync);
}

fn a_crash_after_the_commit_is_remembered_through_an_outage(kind: WriteKind) {
    let fixture = create_postgres_fixture(kind);
    let proxy = fixture.create_proxied_settings();
    fixture.backfill_days(1);
    crash_worker(&fixture, "worker.before_report");
    proxy.reject_connections();
    fixture.run("worker --until-idle -c proxied.toml");
    check_unknown_outcome_is_resolved_by_a_backfill(&fixture);
}

fn a_run_that_is_cancelled_after_an_unreported_commit_succeeds(kind: WriteKind) {
    let fixture = Fixture::on_sqlite(kind);
    fixture.create_rates_table();
    fixture.backfill_days(1);
    crash_worker(&fixture, "worker.before_report");
    assert_eq!(fixture.list_paid_days(), [1]);
    fixture.run(&format!("cancel {FIRST_RUN_ID}"));
    fixture.run_until_idle();
    fixture.assert_paid_once(1);
}

test_each_write_kind!(
    #[ignore = "needs PostgreSQL"]
    a_crash_after_the_commit_is_remembered_through_an_outage,
    a_run_that_is_cancelled_after_an_unreported_commit_succeeds,
);

/// The worker crashes after the commit, and the message then counts as one that has killed three workers alone.
fn check_committed_poison_message_succeeds(target_url: &str, task_body: &str) {
    let settings = format!("[datasources.other]\nurl = '{target_url}'\n[tasks.pay]\n{task_body}");
    let fixture = Fixture::new(Database::sqlite(), &settings);
    fixture.run("trigger pay --at 2020-01-01");
    crash_worker(&fixture, "worker.after_commit");
    let moved_messages = open_sqlite(&fixture.project, QUEUE_PATH).query_rows(
        "update messages set queue = queue || '-suspects', holder = 0, redeliveries = 3 where queue like '%-work'
         returning id",
    );
    assert_eq!(moved_messages.len(), 1);
    fixture.run_until_idle();
    assert_eq!((fixture.get_state(FIRST_RUN_ID), list_dead_letters(&fixture.project)), ("succeeded".into(), vec![]));
}

#[test]
#[ignore = "needs Oracle"]
fn a_poison_message_that_has_committed_succeeds_on_oracle() {
    let oracle = Database::oracle();
    oracle.execute("create table paid (n number(10))");
    check_committed_poison_message_succeeds(oracle.url(), "datasource = 'other'\nsql = 'insert into paid values (1)'");
    assert_eq!(oracle.count_rows("paid"), 1);
}

#[test]
#[ignore = "needs Redis"]
fn a_poison_message_that_has_committed_succeeds_on_redis() {
    let (url, hash_key) = (get_server_url("redis"), unique_name("paid"));
    let target = format!("into = {{ datasource = 'other', table = '{hash_key}' }}");
    check_committed_poison_message_succeeds(
        &url,
        &format!("kind = 'sync'\ndatasource = 'db'\nsql = 'select 1 as n'\n{target}"),
    );
    let mut connection = redis::Client::open(url).unwrap().get_connection().unwrap();
    let mut run_command = |command| redis::cmd(command).arg(&hash_key).query::<u64>(&mut connection).unwrap();
    assert_eq!([run_command("HLEN"), run_command("DEL")], [1, 1]);
}
