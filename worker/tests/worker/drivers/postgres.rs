//! Behaviour specific to PostgreSQL.

use serde_json::json;
use testkit::Proxy;

use crate::fixture::{Fixture, assert_contains_all, build_sql_message, with_fields};

test_on_servers!([postgres]
    each_run_starts_with_the_account_default_session_state,
    non_transactional_statements_run_outside_a_transaction,
    a_read_that_writes_gets_a_receipt,
    a_query_that_ignores_cancellation_is_terminated,
    a_lost_commit_response_is_resolved_from_the_receipt,
    a_missing_create_privilege_reports_the_ddl_and_grant,
    group_commit_applies_only_where_it_is_unobservable,
    errors_do_not_contain_the_password
);

async fn each_run_starts_with_the_account_default_session_state(fixture: Fixture) {
    fixture.database.execute(&format!("alter database {} set timezone = 'Asia/Shanghai'", fixture.database.name()));
    fixture
        .run_sql("create schema other; set search_path = other; set timezone = 'UTC'; set role pg_monitor; select 1")
        .await
        .unwrap();
    assert_eq!(fixture.query_value("select timestamptz '2027-01-04 17:00Z'::date").await, "2027-01-05");
    assert_eq!(fixture.query_value("select count(*) from hits").await, "0");
    let isolation = "set transaction isolation level serializable; delete from hits; show transaction_isolation";
    assert_eq!(fixture.query_value(isolation).await, "serializable");
    assert_contains_all(&fixture.run_sql("copy hits from stdin").await.unwrap_err(), &["STDIN"]);
}

async fn non_transactional_statements_run_outside_a_transaction(fixture: Fixture) {
    assert_eq!(fixture.query_value("SET lock_timeout='5s'; VACUUM hits; show lock_timeout").await, "5s");
    fixture.run_sql("create index concurrently on hits (n)").await.unwrap();
    fixture.database.execute("create procedure p() language plpgsql as $$ begin insert into hits values (1); commit; insert into later values (1); end $$");
    let call = build_sql_message("call", "call p()");
    assert_contains_all(&fixture.run_message(call.clone()).await.unwrap_err(), &["stopped part-way", "42P01"]);
    fixture.database.execute("create table later (n int)");
    assert_contains_all(&fixture.run_message(call.clone()).await.unwrap_err(), &["an earlier delivery"]);
    assert_eq!(fixture.database.count_rows("hits"), 1);
    fixture.run_message(with_fields(call, json!({"idempotent": true}))).await.unwrap();
    assert_eq!(fixture.database.count_rows("later"), 1);
}

async fn a_read_that_writes_gets_a_receipt(fixture: Fixture) {
    fixture
        .database
        .execute("create function bump() returns bigint language sql as 'insert into hits values (7) returning n'");
    for _ in 0..2 {
        let result = fixture.run_message(build_sql_message("r", "select bump()")).await.unwrap();
        assert_eq!(result.result_set.unwrap().rows, [[Some("7".to_owned())]]);
    }
    assert_eq!(fixture.database.count_rows("hits"), 1);
}

async fn a_query_that_ignores_cancellation_is_terminated(fixture: Fixture) {
    let uncancellable =
        "do $$ begin loop begin perform pg_sleep(600); exception when query_canceled then null; end; end loop; end $$";
    for sql in ["select pg_sleep(600)", uncancellable] {
        fixture.run_message(with_fields(build_sql_message("r", sql), json!({"timeout": "1s"}))).await.unwrap_err();
        assert_eq!(
            fixture
                .database
                .count_rows("pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'"),
            0
        );
    }
}

async fn a_lost_commit_response_is_resolved_from_the_receipt(mut fixture: Fixture) {
    let proxy = Proxy::start(&format!("{}?sslmode=disable", fixture.database.url()));
    fixture.reconfigure(proxy.url(), "");
    proxy.drop_reply_to("COMMIT");
    assert_eq!(fixture.run_sql("insert into hits values (1), (2)").await.unwrap().rows_affected, 2);
    assert_eq!((proxy.dropped_reply_count(), fixture.database.count_rows("hits")), (1, 2));
}

async fn a_missing_create_privilege_reports_the_ddl_and_grant(mut fixture: Fixture) {
    let role = testkit::unique_name("role");
    fixture.database.execute(&format!("create role \"{role}\" login password 'p'; grant all on hits to \"{role}\""));
    let mut url = url::Url::parse(fixture.database.url()).unwrap();
    url.set_username(&role).and(url.set_password(Some("p"))).unwrap();
    fixture.reconfigure(url.as_str(), "");
    assert_eq!(fixture.query_value("select count(*) from hits").await, "0");
    fixture.executor.check_datasource("db", false).await.unwrap();
    assert_contains_all(
        &fixture.executor.check_datasource("db", true).await.unwrap_err().to_string(),
        &["CREATE TABLE", "GRANT"],
    );
    let error = fixture.run_sql("insert into hits values (1)").await.unwrap_err();
    fixture.database.execute(error.split_once("run: ").unwrap().1);
    fixture.executor.check_datasource("db", true).await.unwrap();
    fixture.run_sql("insert into hits values (1)").await.unwrap();
}

async fn group_commit_applies_only_where_it_is_unobservable(fixture: Fixture) {
    fixture
        .database
        .execute("create table keyed (n int unique deferrable initially deferred); create table seen (n bigint)");
    fixture.database.execute("create table stamped (n int, at timestamptz default now())");
    let build_backlog = |table: &'static str, value: &'static str| {
        (0..200).map(move |n| {
            build_sql_message(&format!("{table}{n}"), &format!("insert into {table} values ({n} + {value})"))
        })
    };
    for (table, value) in [("hits", "0"), ("keyed", "0"), ("seen", "txid_current()"), ("stamped", "0")] {
        fixture.publish(build_backlog(table, value)).await;
        fixture.drain().await;
    }
    let count_transactions = |table| {
        fixture.database.query_value(&format!("select count(distinct xmin::text) from {table}")).parse::<u32>().unwrap()
    };
    assert!(count_transactions("hits") < 200);
    assert_eq!(
        (fixture.database.count_rows("hits"), count_transactions("keyed"), count_transactions("seen")),
        (200, 200, 200)
    );
    assert_eq!(count_transactions("stamped"), 200);
}

async fn errors_do_not_contain_the_password(mut fixture: Fixture) {
    let port = url::Url::parse(fixture.database.url()).unwrap().port().unwrap();
    for address in
        [format!("127.0.0.1:{port}/a"), format!("127.0.0.1:{}/a", testkit::find_free_port()), "127.0.0.1:x/a".into()]
    {
        fixture.reconfigure(&format!("postgres://nobody:hunter2@{address}"), "");
        let error = fixture.run_sql("select 1").await.unwrap_err();
        assert!(error.contains("cannot connect") && !error.contains("hunter2"), "{error}");
    }
}
