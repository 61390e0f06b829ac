//! Connection failures and shutdowns at the points where they could lose or duplicate a write.

use serde_json::json;
use testkit::{Database, Proxy, wait_until};

use super::fixture::{
    Fixture, Urls, build_batchable_sql, build_message, build_stepwise_sql, build_unbatchable_sql, disable_tls,
    lock_hits_table, wait_for_blocked_run,
};

fn create_proxied_fixture(target: Database) -> (Fixture, Proxy) {
    let proxy = Proxy::start(target.url());
    let urls = Urls { target: Some(disable_tls(proxy.url())), ..Urls::default() };
    (Fixture::new(target, urls), proxy)
}

/// The runs have one attempt, so the worker must resolve the in-doubt commit from the receipt.
fn a_lost_reply_to_commit_consumes_no_attempt(target: Database) {
    let (fixture, proxy) = create_proxied_fixture(target);
    fixture.check_invariants(&fixture.enqueue(1, build_batchable_sql)).assert_exactly_once();
    for (build_sql, count) in [(build_unbatchable_sql as fn(i64) -> String, 1), (build_batchable_sql, 8)] {
        let (runs, dropped_reply_count) = (fixture.allocate_runs(count), proxy.dropped_reply_count());
        fixture.publish(runs.clone().map(|run| {
            let mut message = build_message(run, &build_sql(run));
            message["retry"] = json!({"attempts": 1});
            message
        }));
        proxy.drop_reply_to("COMMIT");
        fixture.check_invariants(&runs).assert_exactly_once();
        assert_eq!(proxy.dropped_reply_count(), dropped_reply_count + 1);
    }
}

/// The worker is killed behind a stalled connection, so the server keeps its session and its locks.
fn an_orphaned_session_does_not_block_the_retry(target: Database) {
    let (fixture, proxy) = create_proxied_fixture(target);
    let settings = std::fs::read_to_string(fixture.project.path().join("sqlstamp.toml")).unwrap();
    fixture.project.write_file("proxied.toml", &settings);
    fixture.project.write_file("sqlstamp.toml", settings.replace(proxy.url(), fixture.target.url()));
    let runs = fixture.allocate_runs(2);
    let last_run = runs.start + 1;
    let idempotent_sql =
        format!("begin; delete from hits where run = {last_run}; {}; commit; select 1", build_batchable_sql(last_run));
    let scripts = [build_unbatchable_sql(runs.start), idempotent_sql];
    fixture.publish(runs.clone().zip(scripts).map(|(run, sql)| {
        let mut message = build_message(run, &sql);
        (message["timeout"], message["idempotent"]) = ("5s".into(), true.into());
        message
    }));
    let lock_holder = lock_hits_table(&fixture.target);
    let mut worker = fixture.project.spawn(&["worker", "-c", "proxied.toml"]);
    wait_for_blocked_run(&fixture.target);
    wait_until("both runs", || worker.read_stderr().matches("running").count() >= 2);
    proxy.stall();
    worker.kill();
    drop(lock_holder);
    fixture.check_invariants(&runs).assert_exactly_once();
}

/// The first statement is blocked, either inside the script's transaction or in autocommit mode.
fn a_stepwise_script_that_is_stopped_before_any_effect_runs_later(target: Database) {
    let fixture = Fixture::embedded(target);
    for build_sql in
        [build_stepwise_sql, |run| format!("{}; commit; delete from hits where run < 0", build_batchable_sql(run))]
    {
        let runs = fixture.enqueue(1, build_sql);
        let lock_holder = lock_hits_table(&fixture.target);
        let mut worker = fixture.project.spawn(&["worker", "--grace", "1ms"]);
        wait_for_blocked_run(&fixture.target);
        worker.terminate().assert_success();
        drop(lock_holder);
        fixture.check_invariants(&runs).assert_exactly_once();
        assert_eq!(fixture.show_external_run(runs.start)["attempts"], 1);
    }
}

macro_rules! on_each_server {
    ($($test:ident),*) => {$(
        mod $test {
            #[test]
            #[ignore = "needs PostgreSQL"]
            fn on_postgres() {
                super::$test(testkit::Database::postgres());
            }

            #[test]
            #[ignore = "needs MariaDB and MySQL"]
            fn on_mariadb_and_mysql() {
                super::$test(testkit::Database::mariadb());
                super::$test(testkit::Database::mysql());
            }
        }
    )*};
}

on_each_server!(
    a_lost_reply_to_commit_consumes_no_attempt,
    an_orphaned_session_does_not_block_the_retry,
    a_stepwise_script_that_is_stopped_before_any_effect_runs_later
);
