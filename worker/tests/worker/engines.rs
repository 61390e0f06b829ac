//! Servers that implement the protocol of PostgreSQL or MySQL but behave differently, and conflicts between sessions.
//! A proxy imitates the documented behaviour of the engines that are not installed.

use serde_json::json;
use testkit::{Database, Proxy};

use crate::fixture::{Fixture, assert_contains_all, build_sql_message, with_fields};

const RECEIPT_COLUMNS: &str = "name varchar(99), run_id varchar(99), work_hash varchar(99), expires_at bigint, \
    rows_affected bigint, result text, round integer, steps integer";

test_on_every_database!(receipt_table_without_its_key_refuses_writes);

async fn assert_writes_are_refused(fixture: &Fixture, expected: &str) {
    assert_contains_all(&fixture.run_sql("insert into hits values (1)").await.unwrap_err(), &[expected]);
    let error = fixture.executor.check_datasource("db", true).await.unwrap_err();
    assert_contains_all(&error.to_string(), &[expected]);
    assert_eq!(fixture.query_value("select count(*) from hits").await, "0");
    assert_eq!(fixture.database.count_rows("sqlstamp_receipts"), 0);
}

fn connect_through_proxy(fixture: &mut Fixture) -> Proxy {
    let proxy = Proxy::start(fixture.database.url());
    fixture.reconfigure(&format!("{}?sslmode=disable", proxy.url()), "");
    proxy
}

async fn receipt_table_without_its_key_refuses_writes(fixture: Fixture) {
    fixture.database.execute(&format!("create table sqlstamp_receipts ({RECEIPT_COLUMNS})"));
    assert_writes_are_refused(&fixture, "primary key").await;
    fixture.database.execute("create unique index by_run on sqlstamp_receipts (name, run_id)");
    fixture.run_sql("insert into hits values (1)").await.unwrap();
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn receipt_table_without_transactions_refuses_writes() {
    let fixture = Fixture::new(Database::mariadb());
    let table = format!("sqlstamp_receipts ({RECEIPT_COLUMNS}, primary key (name, run_id))");
    fixture.database.execute(&format!("create table {table} engine = MyISAM"));
    assert_writes_are_refused(&fixture, "transactional storage engine").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn server_that_commits_before_ddl_refuses_writes() {
    let mut fixture = Fixture::new(Database::postgres());
    let proxy = connect_through_proxy(&mut fixture);
    proxy.rewrite_requests("DROP TABLE IF EXISTS", "COMMIT; --");
    assert_writes_are_refused(&fixture, "commits before DDL").await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn server_without_read_only_transactions_rolls_a_read_back() {
    let mut fixture = Fixture::new(Database::mariadb());
    fixture.database.execute("create procedure refuse() signal sqlstate '42000' set mysql_errno = 1235");
    fixture.database.execute("create function hit() returns int begin insert into hits values (1); return 7; end");
    let proxy = connect_through_proxy(&mut fixture);
    proxy.rewrite_requests("START TRANSACTION READ ONLY", "CALL refuse()");
    assert_eq!(fixture.query_value("select hit()").await, "7");
    fixture.run_sql("insert into hits values (2)").await.unwrap();
    assert_eq!(fixture.database.query_value("select sum(n) from hits"), "2");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn concurrent_catalog_changes_are_retried() {
    let scripts = ["grant select on hits to public", "create table if not exists created (n int)"];
    let scripts = scripts.map(|sql| format!("{sql}; select pg_sleep(0.2)"));
    assert_conflicts_are_retried(&Fixture::new(Database::postgres()), &scripts).await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn snapshot_conflicts_are_retried() {
    let fixture = Fixture::new(Database::mariadb());
    fixture.database.execute("insert into hits values (0)");
    let sql = "set innodb_snapshot_isolation = on; select n, sleep(0.2) from hits; update hits set n = n + 1";
    assert_conflicts_are_retried(&fixture, &[sql.to_owned()]).await;
    assert_eq!(fixture.database.query_value("select n from hits"), "6");
}

/// Runs six of `scripts` at once.
async fn assert_conflicts_are_retried(fixture: &Fixture, scripts: &[String]) {
    let build_message = |(index, sql): (usize, &String)| {
        let message = build_sql_message(&index.to_string(), sql);
        with_fields(message, json!({"retry": {"attempts": 20, "initial": "10ms", "max": "50ms"}}))
    };
    fixture.publish(scripts.iter().cycle().take(6).enumerate().map(build_message)).await;
    fixture.drain().await;
    let reports = fixture.list_reports().await;
    let count_events = |name: &str| reports.iter().filter(|report| json!(report.event).get(name).is_some()).count();
    assert_eq!((count_events("succeeded"), count_events("dead")), (6, 0), "{reports:?}");
    assert!(count_events("retrying") > 0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn created_table_can_be_replaced_under_a_publication() {
    let fixture = Fixture::new(Database::postgres());
    fixture.database.execute("create publication everything for all tables");
    for id in ["first", "second"] {
        let sync = json!({"kind": "sync", "into": {"datasource": "db", "table": "copy", "mode": "replace"}});
        fixture.run_message(with_fields(build_sql_message(id, "select 1 as n"), sync)).await.unwrap();
    }
    assert_eq!(fixture.database.count_rows("copy"), 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn server_that_can_commit_without_its_ddl_refuses_writes() {
    let mut fixture = Fixture::new(Database::postgres());
    let proxy = connect_through_proxy(&mut fixture);
    // This setting of PostgreSQL is off by default, and its name has the same length.
    proxy.rewrite_requests("strict_ddl_atomicity", "lo_compat_privileges");
    assert_writes_are_refused(&fixture, "`strict_ddl_atomicity`").await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn server_that_cannot_parse_read_only_reads_without_a_transaction() {
    let mut fixture = Fixture::new(Database::mariadb());
    let proxy = connect_through_proxy(&mut fixture);
    proxy.rewrite_requests("START TRANSACTION READ ONLY", "START TRANSACTION INVALID");
    assert_eq!(fixture.query_value("select @@in_transaction").await, "0");
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn write_conflict_and_unknown_completion_are_retried() {
    for (database, sql) in [
        (Database::mariadb(), "signal sqlstate 'HY000' set mysql_errno = 9007"),
        (Database::postgres(), "do $$ begin raise sqlstate '40003'; end $$"),
    ] {
        let fixture = Fixture::new(database);
        let retry = json!({"retry": {"attempts": 2, "initial": "10ms"}});
        fixture.publish([with_fields(build_sql_message("r", sql), retry)]).await;
        fixture.drain().await;
        let dead_letters = fixture.list_dead_letters().await;
        assert!(matches!(dead_letters[..], [(2, _)]), "{dead_letters:?}");
    }
}
