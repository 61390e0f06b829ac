//! Behaviour common to ClickHouse, Hive and Oracle.

use serde_json::json;
use testkit::Proxy;

use crate::fixture::{Fixture, assert_contains_all, build_create_table, build_sql_message, with_fields};

test_on_servers!([clickhouse, clickhouse18, hive, oracle]
    a_read_returns_text_values_and_writes_no_receipt,
    a_duplicate_delivery_has_no_effect,
    an_error_names_its_statement_and_is_retryable_if_nothing_was_applied,
    a_partially_applied_script_is_dead_lettered_until_redriven,
    a_connection_failure_is_retried,
);

fn build_select(fixture: &Fixture, select_list: &str) -> String {
    format!("select {select_list}{}", if fixture.database.dialect() == "oracle" { " from dual" } else { "" })
}

async fn a_read_returns_text_values_and_writes_no_receipt(fixture: Fixture) {
    let sql = build_select(&fixture, "'a;b\t茶🍵 ${hiveconf:x} ${system:user.name}' as t, null as u, -12 as v");
    let result = fixture.run_sql(&format!("{};\r\n{sql}; -- done", build_select(&fixture, "1"))).await.unwrap();
    let result_set = result.result_set.unwrap();
    assert_eq!(
        result_set.rows,
        [[Some("a;b\t茶🍵 ${hiveconf:x} ${system:user.name}".into()), None, Some("-12".into())]]
    );
    assert_eq!((result.rows_affected, result_set.columns.join(",").to_lowercase()), (0, "t,u,v".into()));
    let empty = fixture.run_sql("select n from hits").await.unwrap().result_set.unwrap();
    assert_eq!((empty.columns.len(), empty.total_row_count), (1, 0));
    fixture.executor.check_datasource("db", true).await.unwrap();
    assert!(fixture.database.try_query_rows("select * from sqlstamp_receipts").is_err());
}

async fn a_duplicate_delivery_has_no_effect(fixture: Fixture) {
    let run = build_sql_message("茶'\\", "insert into hits values (1); select count(*) from hits");
    let (first, duplicate) = tokio::join!(fixture.run_message(run.clone()), fixture.run_message(run.clone()));
    // On Hive, a duplicate delivery cannot distinguish a slow statement from an interrupted one, and so may fail.
    for error in [&first, &duplicate].into_iter().filter_map(|result| result.as_ref().err()) {
        assert_eq!(fixture.database.dialect(), "hive", "{error}");
        assert_contains_all(error, &["an earlier delivery began it"]);
    }
    let (first, redelivered) = (first.or(duplicate).unwrap(), fixture.run_message(run).await.unwrap());
    assert_eq!(redelivered.rows_affected, first.rows_affected);
    if fixture.database.dialect() != "hive" {
        assert_eq!(redelivered.result_set.unwrap().rows, [[Some("1".to_owned())]]);
    }
    assert_contains_all(
        &fixture.run_message(build_sql_message("茶'\\", "insert into hits values (2)")).await.unwrap_err(),
        &["other SQL"],
    );
    assert_eq!(fixture.database.count_rows("hits"), 1);
    fixture.executor.check_datasource("db", true).await.unwrap();
}

async fn an_error_names_its_statement_and_is_retryable_if_nothing_was_applied(fixture: Fixture) {
    let run = build_sql_message("r", &format!("{}; insert into later values (1)", build_select(&fixture, "1")));
    let error = fixture.run_message(run.clone()).await.unwrap_err();
    assert_contains_all(&error.to_lowercase(), &["statement 2 of 2", "later"]);
    assert!(!error.contains("part-way"), "{error}");
    fixture.database.execute(&build_create_table(&fixture.database, "later"));
    fixture.run_message(run).await.unwrap();
    assert_eq!(fixture.database.count_rows("later"), 1);
}

async fn a_partially_applied_script_is_dead_lettered_until_redriven(fixture: Fixture) {
    let sql = "truncate table hits; insert into hits select n from later";
    let run = with_fields(build_sql_message("r", sql), json!({"retry": {"initial": "10ms", "permanent": true}}));
    fixture.publish([run.clone(), run.clone()]).await;
    fixture.drain().await;
    let dead_letters = fixture.list_dead_letters().await;
    assert_eq!(dead_letters.iter().map(|(attempts, _)| *attempts).collect::<Vec<_>>(), [1, 1]);
    assert_contains_all(&dead_letters[0].1, &["stopped part-way", "statement 1 took effect", "statement 2 of 2"]);
    assert_contains_all(&dead_letters[1].1, &["statement 1 took effect", "an earlier delivery"]);
    let idempotent_run = with_fields(build_sql_message("i", sql), json!({"idempotent": true}));
    assert!(!fixture.run_message(idempotent_run.clone()).await.unwrap_err().contains("part-way"));

    fixture.database.execute(&build_create_table(&fixture.database, "later"));
    fixture.database.execute("insert into later values (2)");
    fixture.run_message(idempotent_run).await.unwrap();
    assert_eq!(fixture.database.query_value("select sum(n) from hits"), "2");
    for total in ["2", "12"] {
        fixture.database.execute("insert into hits values (10)");
        fixture.redrive(&run).await;
        fixture.drain().await;
        assert_eq!(
            (fixture.database.query_value("select sum(n) from hits"), fixture.list_dead_letters().await.len()),
            (total.into(), 2)
        );
    }
}

async fn a_connection_failure_is_retried(mut fixture: Fixture) {
    let proxy = Proxy::start(fixture.database.url());
    fixture.reconfigure(proxy.url(), "");
    proxy.reject_connections();
    let run = with_fields(
        build_sql_message("r", "truncate table hits"),
        json!({"retry": {"attempts": 2, "initial": "10ms"}}),
    );
    fixture.publish([run.clone()]).await;
    fixture.drain().await;
    let [(2, error)] = &fixture.list_dead_letters().await[..] else {
        panic!("expected one dead letter with 2 attempts")
    };
    assert_contains_all(error, &["cannot connect"]);
    assert!(!error.contains("test-Pw"), "{error}");
    proxy.resume();
    fixture.run_message(run).await.unwrap();
}

/// The Hive test server accepts any password.
#[tokio::test]
#[ignore = "needs ClickHouse and the Oracle emulator"]
async fn a_wrong_password_is_not_retried_and_not_in_the_error() {
    for (server, code) in [("clickhouse", "Code: 516"), ("clickhouse18", "Code: 193"), ("oracle", "ORA-01017")] {
        let mut fixture = Fixture::new(testkit::Database::sqlite());
        fixture.reconfigure(&testkit::get_server_url(server).replace("test-Pw-7f3a", "wrong-password"), "");
        fixture.publish([build_sql_message("r", "select 1")]).await;
        fixture.drain().await;
        let [(1, error)] = &fixture.list_dead_letters().await[..] else {
            panic!("expected one dead letter with 1 attempt")
        };
        assert!(error.contains(code) && !error.contains("wrong-password"), "{error}");
    }
}
