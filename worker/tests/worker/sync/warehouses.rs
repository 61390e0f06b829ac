//! ClickHouse, Hive and Oracle as sources and targets.

use serde_json::json;
use testkit::Database;

use super::targets::run_upserts_out_of_order;
use super::values::{COLUMN_DEFINITIONS, generate_row};
use super::{SyncFixture, SyncRunner, build_number_query, build_sync_message, query_as_text, with_scheduled_day};
use crate::fixture::{assert_contains_all, build_create_table, with_fields};

test_on_pairs!(
    [clickhouse: postgres -> clickhouse, hive: postgres -> hive, oracle: postgres -> oracle]
    a_run_takes_effect_once,
    a_failed_copy_leaves_the_target_unchanged,
    a_value_that_the_target_would_alter_is_rejected,
    a_source_error_fails_the_run,
    a_future_date_does_not_advance_the_watermark
);

mod replacing {
    use super::replace_swaps_the_rows_unless_superseded;

    test_on_pairs!(
        [clickhouse: postgres -> clickhouse, oracle: postgres -> oracle]
        replace_swaps_the_rows_unless_superseded
    );
}

mod round_trips {
    use super::generated_rows_survive_a_round_trip;

    test_on_pairs!(
        [clickhouse_clickhouse: clickhouse -> clickhouse, clickhouse_hive: clickhouse -> hive,
         clickhouse_oracle: clickhouse -> oracle, hive_clickhouse: hive -> clickhouse, hive_oracle: hive -> oracle,
         oracle_clickhouse: oracle -> clickhouse, oracle_hive: oracle -> hive, oracle_oracle: oracle -> oracle,
         mariadb_clickhouse: mariadb -> clickhouse, mariadb_hive: mariadb -> hive, mariadb_oracle: mariadb -> oracle,
         sqlite_clickhouse: sqlite -> clickhouse, sqlite_oracle: sqlite -> oracle, hive_sqlite: hive -> sqlite,
         hive_mariadb: hive -> mariadb, oracle_mariadb: oracle -> mariadb, oracle_sqlite: oracle -> sqlite,
         clickhouse_sqlite: clickhouse -> sqlite, clickhouse_mariadb: clickhouse -> mariadb,
         hive_hive: hive -> hive, sqlite_hive: sqlite -> hive]
        generated_rows_survive_a_round_trip
    );
}

async fn a_future_date_does_not_advance_the_watermark(fixture: SyncFixture) {
    fixture.run_sync("select date '2020-01-02' as v union all select date '2099-01-01'", json!({})).await.unwrap();
    let reverse = build_sync_message("select v from copy", json!({"datasource": "source"}));
    let result = fixture
        .runner
        .run_message(&with_fields(reverse, json!({"datasource": "target", "watermark": ["v"]})))
        .await
        .unwrap();
    assert_contains_all(&result.watermark.unwrap().value, &["2020-01-02"]);
}

async fn generated_rows_survive_a_round_trip(fixture: SyncFixture) {
    let (reference, mut random) = (Database::postgres(), fastrand::Rng::with_seed(6));
    let rows = Vec::from_iter((0..150).map(|id| generate_row(id, &mut random))).join(",");
    reference.execute(&format!("create table sent ({COLUMN_DEFINITIONS}); insert into sent values {rows}"));
    if [&fixture.source, &fixture.target].iter().any(|database| database.dialect() == "oracle") {
        reference
            .execute("update sent set words = nullif(words, ''), short = nullif(short, ''), raw = nullif(raw, '')");
    }
    if fixture.source.dialect() == "clickhouse" {
        // ClickHouse has one type for text and bytes, which becomes a text column in the next database.
        reference.execute("alter table sent drop raw");
    }
    // The emulator drops a column whose name Oracle reserves.
    let _ = reference.try_query_rows("alter table sent rename raw to octets");
    reference.execute("create table returned (like sent)");
    let runner = SyncRunner::new(
        &[("reference", reference.url()), ("source", fixture.source.url()), ("target", fixture.target.url())],
        "",
    );
    for (from, table, to, into) in [
        ("reference", "sent", "source", "one"),
        ("source", "one", "target", "two"),
        ("target", "two", "reference", "returned"),
    ] {
        let message = build_sync_message(&format!("select * from {table}"), json!({"datasource": to, "table": into}));
        assert_eq!(
            runner.run_message(&with_fields(message, json!({"datasource": from}))).await.unwrap().rows_affected,
            150
        );
    }
    let differences = "(table sent except table returned) union all (table returned except table sent) order by 1";
    assert_eq!(query_as_text(&reference, &format!("{differences} limit 2")), "");
}

async fn a_run_takes_effect_once(fixture: SyncFixture) {
    let message = with_fields(build_sync_message(&build_number_query(3), json!({})), json!({"watermark": ["n"]}));
    let first = fixture.runner.run_message(&message).await.unwrap();
    assert_eq!((first.rows_affected, &*first.watermark.as_ref().unwrap().value), (1000, "1000"));
    assert_eq!(fixture.runner.run_message(&message).await.unwrap(), first);
    // The same rows under another run id are not a duplicate.
    fixture.run_sync(&build_number_query(3), json!({})).await.unwrap();
    assert_eq!(query_as_text(&fixture.target, "select count(*) a, count(distinct n) b from copy"), "2000 1000");
}

async fn a_failed_copy_leaves_the_target_unchanged(fixture: SyncFixture) {
    fixture.target.execute(&build_create_table(&fixture.target, "copy"));
    let message = build_sync_message("select 100 / (12000 - n) as n from generate_series(1, 12000) n", json!({}));
    let error = fixture.runner.run_message(&message).await.unwrap_err();
    assert!(error.contains("division by zero") && !error.contains("part-way"), "{error}");
    assert_eq!(fixture.target.count_rows("copy"), 0);
    if fixture.target.dialect() != "oracle" {
        assert!(!query_as_text(&fixture.target, "show tables").contains("stage"));
        fixture.target.execute(&build_create_table(&fixture.target, "sqlstamp_stage_1_left"));
        fixture.run_sync("select 1 as n", json!({})).await.unwrap();
        assert!(!query_as_text(&fixture.target, "show tables").contains("stage"));
    }
}

async fn a_value_that_the_target_would_alter_is_rejected(fixture: SyncFixture) {
    let (table, invalid_values): (_, &[_]) = match fixture.target.dialect() {
        "clickhouse" => (
            "(n Int8, d Date, s Nullable(String)) engine = MergeTree order by n",
            &[("n", "300"), ("n", "null::int"), ("d", "date '1969-12-31'")],
        ),
        "hive" => (
            "(n tinyint, s string) partitioned by (d date) stored as textfile",
            &[("n", "300"), ("s", r"E'a\nb'"), ("d", "date '1500-01-01'")],
        ),
        _ => ("(n number(2), d date, s varchar2(5))", &[("n", "300"), ("n", "1.5"), ("s", "''"), ("s", "'abcdef'")]),
    };
    fixture.target.execute(&format!("create table copy {table}"));
    for (column, value) in invalid_values {
        let error = fixture.run_sync(&format!("select {value} as {column}"), json!({})).await.unwrap_err();
        assert_contains_all(&error.to_lowercase(), &[&format!("row 1, column `{column}`")]);
    }
    fixture.run_sync("select date '2020-01-02' as d, 'a,b' as \"S\", 7 as n", json!({})).await.unwrap();
    assert_eq!(query_as_text(&fixture.target, "select n, s from copy where d = date '2020-01-02'"), "7 a,b");
}

async fn a_source_error_fails_the_run(fixture: SyncFixture) {
    let sql = match fixture.target.dialect() {
        "clickhouse" => "select throwIf(number = 90000) as n from numbers(100000)",
        "hive" => "select if(id < 9, id, raise_error('no')) as n from range(10)",
        _ => "select 1 / 0 as n from dual",
    };
    let reverse_sync =
        with_fields(build_sync_message(sql, json!({"datasource": "source"})), json!({"datasource": "target"}));
    assert_contains_all(&fixture.runner.run_message(&reverse_sync).await.unwrap_err(), &["reading from `target`"]);
}

async fn replace_swaps_the_rows_unless_superseded(fixture: SyncFixture) {
    let replace = |day: u8| {
        with_scheduled_day(day, build_sync_message(&format!("select {day} as n"), json!({"mode": "replace"})))
    };
    for day in [1, 3] {
        fixture.runner.run_message(&replace(day)).await.unwrap();
    }
    fixture.runner.redrive(&replace(2)).await.unwrap();
    assert_eq!(query_as_text(&fixture.target, "select * from copy"), "3");
}

#[tokio::test]
#[ignore = "needs PostgreSQL and the Oracle emulator"]
async fn oracle_upserts_keep_the_last_and_the_newer_row() {
    let fixture = SyncFixture::new(Database::postgres(), Database::oracle());
    fixture
        .run_sync("select n % 2 as id, n from generate_series(1, 9) n", json!({"table": "last_wins", "key": ["id"]}))
        .await
        .unwrap();
    assert_eq!(query_as_text(&fixture.target, "select * from last_wins order by 1"), "0 8, 1 9");
    run_upserts_out_of_order(&fixture.runner, "copy").await;
    assert_eq!(query_as_text(&fixture.target, "select * from copy order by 1"), "1 3, 2 2, 3 2");
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn clickhouse_specific_types_are_preserved() {
    let fixture = SyncFixture::new(Database::clickhouse(), Database::clickhouse());
    let sql = r"select ['it''s', 'a\tb\\'] as a, map('k', 1) as m, toIPv4('1.2.3.4') as ip, unhex('ff00') as s,
        toUInt64(-1) as u, nan as f, toDateTime64('2020-01-01 08:00:00.5', 3, 'Asia/Shanghai') as t";
    fixture.run_sync(sql, json!({})).await.unwrap();
    let as_text = |rows: &str| format!("select hex(toString(tuple(*))) from {rows}");
    assert_eq!(fixture.target.query_value(&as_text("copy")), fixture.source.query_value(&as_text(&format!("({sql})"))));
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn an_error_that_follows_rows_under_status_200_fails_the_run() {
    let fixture = SyncFixture::new(Database::clickhouse18(), Database::sqlite());
    // The output exceeds the 1 MB that the server buffers before it sends the status.
    let sql = format!(
        "select '{}' as s, throwIf(number = 5000) as n from numbers(9000) settings max_block_size = 100",
        "x".repeat(999)
    );
    assert_contains_all(&fixture.run_sync(&sql, json!({})).await.unwrap_err(), &["reading from `source`", "Code: 395"]);
}

#[tokio::test]
#[ignore = "needs ClickHouse and PostgreSQL"]
async fn clickhouse_preserves_local_times_and_numbers_in_arrays() {
    let fixture = SyncFixture::new(Database::postgres(), Database::clickhouse());
    let into = json!({"table": "times", "timezone": "Asia/Shanghai"});
    fixture.run_sync("select timestamp '2020-03-08 02:30' as t", into).await.unwrap();
    assert_eq!(fixture.target.query_value("select toString(t) from times"), "2020-03-08 02:30:00.000000");

    fixture.target.execute("create table copy (a Array(UInt8), d Array(Nullable(Decimal(5, 1)))) engine = Memory");
    for (column, value) in [("a", "[1,300]"), ("a", "[-1]"), ("d", "[1.29]")] {
        let error = fixture.run_sync(&format!("select '{value}' as {column}"), json!({})).await.unwrap_err();
        assert_contains_all(&error, &[&format!("column `{column}`")]);
    }
    fixture.run_sync("select '[1, 255]' as a, '[1.20,NULL]' as d", json!({})).await.unwrap();
    assert_eq!(fixture.target.query_value("select toString((a, d)) from copy"), "([1,255],[1.2,NULL])");
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn clickhouse_replace_is_rejected_if_a_materialized_view_would_miss_it() {
    let fixture = SyncFixture::new(Database::sqlite(), Database::clickhouse());
    fixture.target.execute(&build_create_table(&fixture.target, "copy"));
    fixture.target.execute("create materialized view totals engine = MergeTree order by tuple() as select n from copy");
    fixture.run_sync("select 1 as n", json!({})).await.unwrap();
    let error = fixture.run_sync("select 2 as n", json!({"mode": "replace"})).await.unwrap_err();
    assert_contains_all(&error, &["materialized views (totals)"]);
    assert_eq!(query_as_text(&fixture.target, "select n from copy union all select n from totals"), "1, 1");
}

#[tokio::test]
#[ignore = "needs Hive and PostgreSQL"]
async fn spark_rejects_a_time_that_its_session_zone_skips() {
    let (source, target) = (Database::postgres(), Database::hive());
    let runner = SyncRunner::new(&[("source", source.url()), ("target", target.url())], "timezone = 'Europe/Berlin'");
    let sql = "select timestamp '2027-10-31 02:30' as t union all select timestamp '2027-03-28 02:30'";
    let error = runner.run_message(&build_sync_message(sql, json!({}))).await.unwrap_err();
    assert_contains_all(&error, &["row 2, column `t`", "does not exist", "Europe/Berlin"]);
}
