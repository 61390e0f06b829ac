//! The contract of every sync source.

use serde_json::json;
use shared::protocol::watermark::WatermarkType;

use super::{SyncFixture, SyncRunner, build_number_query, build_sync_message, query_as_text};
use crate::fixture::{assert_contains_all, with_fields};

test_on_pairs!(
    [postgres: postgres -> mariadb, mariadb: mariadb -> postgres, mysql: mysql -> sqlite, sqlite: sqlite -> sqlite,
     pgbouncer: pgbouncer -> sqlite]
    a_source_query_cannot_write,
    an_error_after_many_rows_fails_the_run,
    a_timeout_stops_both_servers,
    the_watermark_is_the_maximum_of_its_columns,
    future_values_and_outliers_do_not_advance_the_watermark,
    concurrent_syncs_do_not_deadlock_with_one_connection
);

async fn a_source_query_cannot_write(fixture: SyncFixture) {
    fixture.source.execute("create table t (n int); insert into t values (1)");
    for sql in ["delete from t returning n", "delete from t; select * from t"] {
        assert_contains_all(&fixture.run_sync(sql, json!({})).await.unwrap_err(), &["must be read-only"]);
    }
    assert_contains_all(
        &fixture.run_sync("select * from missing", json!({})).await.unwrap_err(),
        &["reading from `source`"],
    );
    fixture.run_sync("-- it's first\nselect n, ':a ?' as s from t; -- last", json!({})).await.unwrap();
    assert_eq!(query_as_text(&fixture.target, "select * from copy"), "1 :a ?");
    assert!(fixture.source.try_query_rows("select * from sqlstamp_receipts").is_err());
}

async fn an_error_after_many_rows_fails_the_run(fixture: SyncFixture) {
    fixture.source.execute(&format!("create table t as select * from ({}) q order by n", build_number_query(5)));
    fixture.target.execute("create table copy (n bigint)");
    let overflow = "select abs(-9223372036854775807 - case when n = 90000 then 1 else 0 end) as n from t";
    assert_contains_all(&fixture.run_sync(overflow, json!({})).await.unwrap_err(), &["reading from `source`"]);
    assert_eq!(fixture.target.count_rows("copy"), 0);
}

async fn a_timeout_stops_both_servers(fixture: SyncFixture) {
    let (long_running_query, running) = match fixture.source.dialect() {
        "postgres" => (
            "select 1 as n from pg_sleep(600)",
            "pg_stat_activity where wait_event = 'PgSleep' and datname = current_database()",
        ),
        "mysql" => {
            ("select sleep(600) as n", "information_schema.processlist where state = 'User sleep' and db = database()")
        }
        _ => ("with recursive c(n) as (select 1 union all select n + 1 from c) select n from c", "(select 1 where 0)"),
    };
    fixture.run_sync("select 1 as n", json!({})).await.unwrap();
    let message =
        with_fields(build_sync_message(long_running_query, json!({"mode": "replace"})), json!({"timeout": "1s"}));
    assert_contains_all(&fixture.runner.run_message(&message).await.unwrap_err(), &["timed out"]);
    assert_eq!(fixture.source.count_rows(running), 0);
    fixture.target.execute("update copy set n = n + 1");
    assert_eq!(query_as_text(&fixture.target, "select * from copy"), "2");
}

async fn the_watermark_is_the_maximum_of_its_columns(fixture: SyncFixture) {
    let time = if fixture.source.dialect() == "mysql" { "datetime(6)" } else { "timestamp" };
    fixture.source.execute(&format!(
        "create table t (id int, created {time}, updated {time}); insert into t values \
         (9, '2020-01-03 00:00:00', null), (10, '2020-01-01 00:00:00', '2020-01-03 00:00:00.5'), \
         (-11, '2207-01-01 00:00:00', '9999-12-31 00:00:00')"
    ));
    let get_watermark = async |sql: &str, columns: &[&str]| {
        let message =
            with_fields(build_sync_message(sql, json!({"exclude": ["updated"]})), json!({"watermark": columns}));
        fixture
            .runner
            .run_message(&message)
            .await
            .map(|result| result.watermark.map(|watermark| (watermark.value_type, watermark.value)))
    };
    let expected_type = if fixture.source.dialect() == "sqlite" { WatermarkType::Text } else { WatermarkType::Time };
    let times = get_watermark("select * from t", &["Created", "updated"]).await;
    assert_eq!(times, Ok(Some((expected_type, "2020-01-03 00:00:00.5".into()))));
    assert_eq!(get_watermark("select * from t", &["id"]).await, Ok(Some((WatermarkType::Number, "10".into()))));
    assert_eq!(get_watermark("select * from t where id = 9", &["updated"]).await, Ok(None));
    assert_contains_all(&get_watermark("select * from t", &["id", "created"]).await.unwrap_err(), &["one type"]);
    assert_contains_all(
        &get_watermark("select * from t", &["changed"]).await.unwrap_err(),
        &["watermark.columns", "`changed`"],
    );
}

async fn future_values_and_outliers_do_not_advance_the_watermark(fixture: SyncFixture) {
    let now = shared::clock::now();
    let format_relative_time =
        |minutes: i64| (now + jiff::SignedDuration::from_mins(minutes)).strftime("%F %T").to_string();
    let dialect = fixture.source.dialect();
    let (time, set_western_zone) = match dialect {
        "postgres" => ("timestamp", "set timezone = 'Etc/GMT+8';"),
        "mysql" => ("datetime", "set time_zone = '-08:00';"),
        _ => ("text", ""),
    };
    let rows = [-600, -1, 60].map(|minutes| format!("('{}')", format_relative_time(minutes))).join(", ");
    fixture.source.execute(&format!("create table t (v {time}); insert into t values {rows}"));
    let get_watermark = async |sql: &str, into| {
        let into = with_fields(json!({"table": testkit::unique_name("copy")}), into);
        let message = with_fields(build_sync_message(sql, into), json!({"watermark": ["v"]}));
        fixture.runner.run_message(&message).await.unwrap().watermark.unwrap().value
    };
    for (zone, minutes) in [("UTC", -1), ("Asia/Shanghai", -1), ("America/Los_Angeles", -600)] {
        let set_utc = if dialect == "mysql" { "set time_zone = '+00:00';" } else { "" };
        assert_eq!(
            get_watermark(&format!("{set_utc} select v from t"), json!({"timezone": zone})).await,
            format_relative_time(minutes)
        );
    }
    if !set_western_zone.is_empty() {
        assert_eq!(
            get_watermark(&format!("{set_western_zone} select v from t"), json!({})).await,
            format_relative_time(-600)
        );
    }
    if dialect == "postgres" {
        let instants = format!("{set_western_zone} select v at time zone 'UTC' as v from t");
        assert_eq!(get_watermark(&instants, json!({})).await, format!("{}+00:00", format_relative_time(-1)));
    }

    let (second, values_after_gap) = (now.as_second(), Vec::from_iter([7].into_iter().chain(1_000_000..=1_000_100)));
    for (values, key, expected) in [
        (&[1, 2, 900, 1500][..], "v", 1500),
        (&[1, 2, 3, 5_000_000, 999_999_999], "v", 3),
        (&values_after_gap, "v", 1_000_100),
        (&[second - 60, second + 3600], "v", second + 3600),
        (&[0, second - 60, second + 3600, 9_999_999_999, (second - 1) * 1000], "k", second - 60),
        (&[second * 1000, (second + 3600) * 1000], "k", second * 1000),
    ] {
        let rows = Vec::from_iter(values.iter().map(|value| format!("select {value} as k, {value} as v")));
        assert_eq!(get_watermark(&rows.join(" union all "), json!({"key": [key]})).await, expected.to_string());
    }
}

async fn concurrent_syncs_do_not_deadlock_with_one_connection(fixture: SyncFixture) {
    // The rows exceed SQLite's page cache.
    let rows = format!("select n, '{}' as filler from ({}) q", "x".repeat(300), build_number_query(4));
    for database in [&fixture.source, &fixture.target] {
        database.execute(&format!("create table t as {rows}"));
    }
    let runner =
        SyncRunner::new(&[("source", fixture.source.url()), ("target", fixture.target.url())], "max_connections = 1");
    let copy_table = async |from: &str, to: &str, table: &str| {
        let message =
            build_sync_message("select * from t", json!({"datasource": to, "table": table, "mode": "replace"}));
        runner.run_message(&with_fields(message, json!({"datasource": from}))).await.unwrap().rows_affected
    };
    let (forward, reverse) = (copy_table("source", "target", "t"), copy_table("target", "source", "t"));
    let counts =
        tokio::join!(forward, reverse, copy_table("source", "source", "t"), copy_table("target", "target", "copy"));
    assert_eq!(counts, (10_000, 10_000, 10_000, 10_000));
    assert_eq!((fixture.source.count_rows("t"), fixture.target.count_rows("t")), (10_000, 10_000));
}
