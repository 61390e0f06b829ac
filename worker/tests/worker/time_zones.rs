//! A datasource's `timezone`, and runs whose date would depend on the session's zone.

use serde_json::{Value, json};
use testkit::Database;

use crate::fixture::{Fixture, assert_contains_all, build_sql_message, with_fields};
use crate::sync::{SyncRunner, build_sync_message};

test_on_servers!(
    [postgres, mariadb, mysql, clickhouse, hive, oracle]
    named_zone_applies_to_every_run,
    ambiguous_date_fails_before_any_effect_until_the_zone_is_set,
);

/// The instant 2027-01-05 02:30 in Shanghai, when the date in UTC is still 4 January.
const EARLY_MORNING: &str = "2027-01-04T18:30:00Z";

fn build_dated_insert(id: &str, scheduled_for: &str) -> Value {
    let fields = json!({"scheduled_for": scheduled_for, "timezone": "Asia/Shanghai"});
    with_fields(build_sql_message(id, "insert into hits values (1)"), fields)
}

async fn named_zone_applies_to_every_run(mut fixture: Fixture) {
    fixture.add_settings("timezone = 'Asia/Shanghai'\nmax_connections = 1");
    let (query, expected) = match fixture.database.dialect() {
        "postgres" => ("select to_timestamp(86400)::timestamp", "1970-01-02 08:00:00"),
        "clickhouse" => ("select toString(toDateTime(86400))", "1970-01-02 08:00:00"),
        "oracle" => ("select sessiontimezone from dual", "Asia/Shanghai"),
        _ => ("select from_unixtime(86400)", "1970-01-02 08:00:00"),
    };
    // The second run gets the session after its reset.
    for _ in 0..2 {
        assert_eq!(fixture.query_value(query).await, expected);
    }
    fixture.run_message(build_dated_insert("write", EARLY_MORNING)).await.unwrap();
    assert_eq!(fixture.database.count_rows("hits"), 1);
}

async fn ambiguous_date_fails_before_any_effect_until_the_zone_is_set(mut fixture: Fixture) {
    let message = build_dated_insert("early", EARLY_MORNING);
    let error = fixture.run_message(message.clone()).await.unwrap_err();
    assert_contains_all(&error, &["02:30:00", "Asia/Shanghai", "2027-01-04", "[datasources.db]", "`timezone = "]);
    assert_eq!(fixture.database.count_rows("hits"), 0);
    fixture.run_message(build_dated_insert("noon", "2027-01-05T04:00:00Z")).await.unwrap();
    fixture.add_settings("timezone = 'server'");
    fixture.run_message(message).await.unwrap();
    assert_eq!(fixture.database.count_rows("hits"), 2);
}

#[tokio::test]
async fn sqlite_is_exempt() {
    let fixture = Fixture::new(Database::sqlite());
    fixture.run_message(build_dated_insert("early", EARLY_MORNING)).await.unwrap();
    assert_eq!(fixture.database.count_rows("hits"), 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn group_commit_does_not_bypass_the_date_check() {
    let fixture = Fixture::new(Database::postgres());
    fixture.run_sql("insert into hits values (1)").await.unwrap();
    let get_time = |index: usize| if index % 10 == 5 { EARLY_MORNING } else { "2027-01-05T04:00:00Z" };
    fixture.publish((0..50).map(|index| build_dated_insert(&format!("r{index}"), get_time(index)))).await;
    fixture.drain().await;
    assert_eq!((fixture.database.count_rows("hits"), fixture.list_dead_letters().await.len()), (46, 5));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn session_zone_with_daylight_saving_is_compared_at_the_scheduled_time() {
    let mut fixture = Fixture::new(Database::postgres());
    fixture.reconfigure(&format!("{}?options=-c%20TimeZone%3DEurope/London", fixture.database.url()), "");
    let build_message = |id: &str, time: &str| with_fields(build_dated_insert(id, time), json!({"timezone": "UTC"}));
    fixture.run_message(build_message("winter", "2027-01-05T23:30:00Z")).await.unwrap();
    let error = fixture.run_message(build_message("summer", "2026-07-05T23:30:00Z")).await.unwrap_err();
    assert_contains_all(&error, &["UTC", "Europe/London", "2026-07-06"]);
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn mysql_without_zone_tables_rejects_a_zone_with_daylight_saving() {
    let mut fixture = Fixture::new(Database::mariadb());
    fixture.add_settings("timezone = 'Europe/Berlin'");
    assert_contains_all(&fixture.run_sql("select 1").await.unwrap_err(), &["Europe/Berlin", "mysql_tzinfo_to_sql"]);
}

/// Each setting is appended to its datasource's table.
fn create_runner(
    (source, source_setting): (&Database, &str),
    (target, target_setting): (&Database, &str),
) -> SyncRunner {
    let settings = format!("{source_setting}\n[datasources.target]\nurl = {:?}\n{target_setting}", target.url());
    SyncRunner::new(&[("source", source.url())], &settings)
}

/// Builds the message of a task in Shanghai that does not set `into.timezone`.
fn build_shanghai_sync(sql: &str, into: Value) -> Value {
    let into = with_fields(json!({"table": "t", "mode": "replace", "timezone": "Asia/Shanghai"}), into);
    with_fields(build_sync_message(sql, into), json!({"into_timezone_is_default": true}))
}

#[tokio::test]
#[ignore = "needs MariaDB and PostgreSQL"]
async fn source_zone_decides_which_instant_a_datetime_is() {
    let (source, target) = (Database::mariadb(), Database::postgres());
    target.execute("create table t (at timestamptz)");
    let query = "select timestamp '2027-01-04 17:00:00' as at";
    let error = create_runner((&source, ""), (&target, "")).run_message(&build_shanghai_sync(query, json!({}))).await;
    assert_contains_all(&error.unwrap_err(), &["`at`", "UTC", "Asia/Shanghai", "[datasources.source]", "`timezone`"]);
    assert_eq!(target.count_rows("t"), 0);

    let explicit = build_sync_message(query, json!({"table": "t", "mode": "replace", "timezone": "Asia/Tokyo"}));
    for (setting, message, expected) in [
        ("timezone = 'UTC'", build_shanghai_sync(query, json!({})), "17:00"),
        ("timezone = 'Asia/Kolkata'", build_shanghai_sync(query, json!({})), "11:30"),
        ("timezone = 'server'", build_shanghai_sync(query, json!({})), "17:00"),
        ("", build_shanghai_sync(&format!("set time_zone = '+08:00'; {query}"), json!({})), "09:00"),
        ("timezone = 'UTC'", explicit, "08:00"),
    ] {
        create_runner((&source, setting), (&target, "")).run_message(&message).await.unwrap();
        assert_eq!(target.count_rows(&format!("t where at = '2027-01-04 {expected}+00'")), 1, "{setting}");
    }
}

#[tokio::test]
#[ignore = "needs MariaDB and PostgreSQL"]
async fn target_zone_applies_to_its_datetimes_and_to_the_replace_filter() {
    let (source, target) = (Database::postgres(), Database::mariadb());
    target
        .execute("create table t (local_time datetime, at timestamp null); insert into t values ('2000-01-01', null)");
    let query = "select at as local_time, at from (select timestamptz '2027-01-04 17:00+00' as at) q";
    let message = build_shanghai_sync(query, json!({"where": "hour(from_unixtime(86400)) = 9"}));
    create_runner((&source, ""), (&target, "timezone = 'Asia/Tokyo'")).run_message(&message).await.unwrap();
    let expected = [Some("2027-01-05 02:00:00".to_owned()), Some("2027-01-04 17:00:00".to_owned())];
    assert_eq!(target.query_rows("select local_time, at from t"), [expected]);
}
