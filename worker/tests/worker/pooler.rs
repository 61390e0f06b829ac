//! Runs behind PgBouncer, with other clients in the same pool.

use futures_util::future::join_all;
use serde_json::json;
use testkit::{Database, Session};

use crate::fixture::{Fixture, assert_contains_all, build_sql_message, with_fields};

/// Returns the value of `sql` in each of several backends, which open transactions keep apart.
fn query_each_backend(database: &Database, sql: &str) -> Vec<String> {
    let mut sessions: Vec<Session> = (0..10).map(|_| database.session()).collect();
    let query = |session: &mut Session| session.query_rows(&format!("begin; {sql}"))[0][0].clone().unwrap();
    let values = sessions.iter_mut().map(query).collect();
    sessions.iter_mut().for_each(|session| session.execute("rollback"));
    values
}

#[tokio::test]
#[ignore = "needs PgBouncer"]
async fn session_state_reaches_neither_other_runs_nor_other_clients() {
    let fixture = Fixture::new(Database::pgbouncer());
    fixture.database.execute("create schema other; create table other.hits (n bigint)");
    let leaking_sql = "set search_path = other; set shop.tenant = 'north'; create temp table scratch (n int); \
        prepare plan as select 1; select pg_advisory_lock_shared(7); insert into hits values (1)";
    let failing_sql = format!("{leaking_sql}; select 1 / 0");
    let scripts = [leaking_sql, "insert into hits values (2)", &failing_sql, "set search_path = other; select 1"];
    let results = join_all(scripts.iter().cycle().take(40).map(|sql| fixture.run_sql(sql))).await;
    assert_eq!(results.iter().filter(|result| result.is_err()).count(), 10, "{results:?}");
    assert_eq!(fixture.database.query_value("select sum(n) from other.hits"), "10");
    assert_eq!(fixture.database.query_value("select sum(n) from public.hits"), "20");

    let describe_session = "select concat(current_setting('search_path'), current_setting('shop.tenant', true), \
        to_regclass('scratch'), (select max(name) from pg_prepared_statements), \
        (select max(objid) from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()))";
    assert_eq!(query_each_backend(&fixture.database, describe_session), ["\"$user\", public"; 10]);
}

#[tokio::test]
#[ignore = "needs PgBouncer"]
async fn another_clients_settings_are_ignored_and_kept() {
    let mut fixture = Fixture::new(Database::pgbouncer());
    fixture.add_settings("timezone = 'Asia/Shanghai'");
    fixture.database.execute("create schema other; create table other.hits (n bigint)");
    query_each_backend(&fixture.database, "select 1");
    let mut other_client = fixture.database.session();
    for _ in 0..30 {
        other_client.execute("set search_path = other");
    }
    fixture.run_sql("insert into hits values (1)").await.unwrap();
    assert_eq!(fixture.query_value("show timezone").await, "Asia/Shanghai");
    assert_eq!(fixture.database.count_rows("public.hits"), 1);
    assert_eq!(fixture.database.count_rows("public.sqlstamp_receipts"), 1);
    let describe_session = "select current_setting('search_path') || ' ' || current_setting('timezone')";
    assert_eq!(query_each_backend(&fixture.database, describe_session), ["other UTC"; 10]);
}

#[tokio::test]
#[ignore = "needs PgBouncer"]
async fn timeout_terminates_only_the_runs_own_backend() {
    let fixture = Fixture::new(Database::pgbouncer());
    fixture.run_sql("insert into hits values (1)").await.unwrap();
    // These take every backend that the run's connection has had so far.
    let mut other_clients: Vec<Session> = (0..8).map(|_| fixture.database.session()).collect();
    other_clients.iter_mut().for_each(|session| session.execute("begin; select 1"));
    let sql = "do $$ begin loop begin perform pg_sleep(600); exception when query_canceled then end; end loop; end $$";
    let message = with_fields(build_sql_message("catches-cancel", sql), json!({"timeout": "2s"}));
    assert_contains_all(&fixture.run_message(message).await.unwrap_err(), &["timed out"]);
    other_clients.iter_mut().for_each(|session| session.execute("commit"));
    let sleeping = "pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'";
    assert_eq!(fixture.database.count_rows(sleeping), 0);
}

#[tokio::test]
#[ignore = "needs PgBouncer"]
async fn script_that_needs_a_session_is_refused_unless_the_pool_is_in_session_mode() {
    let mut fixture = Fixture::new(Database::pgbouncer());
    let error = fixture.run_sql("insert into hits values (1); vacuum hits").await.unwrap_err();
    assert_contains_all(&error, &["pooler in transaction mode", "session mode"]);
    assert_eq!(fixture.database.count_rows("hits"), 0);

    let url = fixture.database.url().replace(fixture.database.name(), "session_mode");
    fixture.reconfigure(&url, "");
    let sql = "create temp table scratch as select 7 as n; vacuum scratch; select n from scratch";
    assert_eq!(fixture.query_value(sql).await, "7");
}
