//! Receipts in an append-only log, on the databases without transactions: ClickHouse and Hive.

use serde_json::{Value, json};
use shared::protocol::report::Event;
use testkit::Proxy;

use crate::fixture::{Fixture, assert_contains_all, build_sql_message, with_fields};

test_on_servers!([clickhouse, clickhouse18, hive]
    session_state_lasts_for_one_script,
    statement_with_a_lost_reply_is_not_retried,
    claim_with_a_lost_reply_is_withdrawn,
    insert_that_fails_midway_is_reported_as_in_doubt,
    expired_entries_are_pruned,
);

fn build_retrying_insert() -> Value {
    with_fields(build_sql_message("r", "insert into hits values (7)"), json!({"retry": {"initial": "10ms"}}))
}

async fn session_state_lasts_for_one_script(fixture: Fixture) {
    let (other_database, current_database_query) = match fixture.database.dialect() {
        "hive" => ("default", "select current_database()"),
        _ => ("system", "select currentDatabase()"),
    };
    let message =
        build_sql_message("r", &format!("insert into hits values (1); use {other_database}; {current_database_query}"));
    let result = fixture.run_message(message.clone()).await.unwrap();
    assert_eq!(result.result_set.unwrap().rows, [[Some(other_database.to_owned())]]);
    assert_eq!(fixture.query_value(current_database_query).await, fixture.database.name());
    fixture.run_message(message).await.unwrap();
    assert_eq!(fixture.database.count_rows("hits"), 1);
}

async fn statement_with_a_lost_reply_is_not_retried(mut fixture: Fixture) {
    let proxy = Proxy::start(fixture.database.url());
    fixture.reconfigure(proxy.url(), "");
    proxy.drop_reply_to("values (7)");
    fixture.publish([build_retrying_insert()]).await;
    fixture.drain().await;
    let [(1, error)] = &fixture.list_dead_letters().await[..] else {
        panic!("expected one dead letter with one attempt")
    };
    assert_contains_all(error, &["stopped part-way", "statement 1 may have taken effect"]);
}

async fn claim_with_a_lost_reply_is_withdrawn(mut fixture: Fixture) {
    fixture.run_sql("truncate table hits").await.unwrap();
    let proxy = Proxy::start(fixture.database.url());
    fixture.reconfigure(proxy.url(), "");
    proxy.drop_reply_to("-steps-0");
    fixture.publish([build_retrying_insert()]).await;
    fixture.drain().await;
    assert_eq!(proxy.dropped_reply_count(), 1);
    assert_eq!(fixture.list_dead_letters().await, []);
    assert_eq!(fixture.database.count_rows("hits"), 1);
}

async fn insert_that_fails_midway_is_reported_as_in_doubt(fixture: Fixture) {
    let sql = match fixture.database.dialect() {
        "hive" => "insert into hits select if(id < 5, id, raise_error('no')) from range(9)",
        _ => "insert into hits select throwIf(number = 5) from numbers(9)",
    };
    assert_contains_all(&fixture.run_sql(sql).await.unwrap_err(), &["statement 1 may have taken effect"]);
}

async fn expired_entries_are_pruned(fixture: Fixture) {
    let count_entries = || match fixture.database.dialect() {
        "hive" => fixture.database.query_rows("show partitions sqlstamp_receipts").len() as u64,
        _ => fixture.database.count_rows("sqlstamp_receipts"),
    };
    let expired_message =
        with_fields(build_sql_message("old", "truncate table hits"), json!({"expires_at": "2020-01-01T00:00:00Z"}));
    fixture.run_message(expired_message).await.unwrap();
    fixture.publish([build_sql_message("new", "truncate table hits")]).await;
    let worker = fixture.start_worker(1).await;
    fixture.wait_for_report("new", |event| matches!(event, Event::Succeeded { .. })).await;
    testkit::wait_until_async("pruning", async || count_entries() == 2).await;
    worker.stop().await;
}
