//! Escaping and pinned clocks against ClickHouse's engine, Spark and an emulator of Oracle.

use shared::sql::Dialect::{self, *};
use sqlstamp_producer::template::Param;
use testkit::Database;

use super::fixture::{Fixture, generate_special_text};

/// Each of `forms` must evaluate to `<x>` for any text `x`. Each query checks many values, because these servers
/// have a high latency per query.
fn assert_round_trips(database: &Database, dialect: Dialect, forms: &[&str], from_clause: &str) {
    let mut rng = fastrand::Rng::with_seed(5);
    for _ in 0..6 {
        let values = Vec::from_iter((0..25).map(|_| generate_special_text(&mut rng)));
        let list_cases = || values.iter().flat_map(|value| forms.iter().map(move |form| (value, form)));
        let format_column = |(index, (value, form)): (usize, (&String, &&str))| {
            format!("{} as c{index}", Fixture::for_dialect(dialect).with_param(Param::new_text(value)).render(form))
        };
        let columns = Vec::from_iter(list_cases().enumerate().map(format_column));
        let sql = format!("select {}{from_clause}", columns.join(", "));
        assert!(dialect != Hive || !sql.contains("${"), "Hive's own clients would substitute in: {sql}");
        let row = database.query_rows(&sql).remove(0);
        for ((actual, (value, _)), column) in row.into_iter().zip(list_cases()).zip(columns) {
            assert_eq!(actual, Some(format!("<{value}>")), "{column}");
        }
    }
    assert_eq!(
        database.query_value(
            &Fixture::for_dialect(dialect).with_argument("-5").render(&format!("select 1-${{x}}{from_clause}"))
        ),
        "6"
    );
}

#[test]
#[ignore = "needs ClickHouse"]
fn special_characters_round_trip_through_clickhouse() {
    let forms = ["concat('<', ${x}, '>')", "'<${x}>'", "$q$<${x}>$q$"];
    assert_round_trips(&Database::clickhouse(), Clickhouse, &forms, "");
    assert_round_trips(&Database::clickhouse18(), Clickhouse, &forms[..2], "");
}

#[test]
#[ignore = "needs Spark"]
fn special_characters_round_trip_through_hive() {
    assert_round_trips(&Database::hive(), Hive, &["concat('<', ${x}, '>')", "'<${x}>'", "\"<${x}>\""], "");
}

#[test]
#[ignore = "needs the Oracle emulator"]
fn special_characters_round_trip_through_oracle() {
    assert_round_trips(&Database::oracle(), Oracle, &["'<' || ${x} || '>'", "'<${x}>'"], " from dual");
}

/// Pins `clock` to 2020-09-01 02:05:07.25 in Shanghai.
fn render_pinned(dialect: Dialect, clock: &str) -> String {
    Fixture { scheduled_for: "2020-08-31T18:05:07.25Z".parse().unwrap(), ..Fixture::for_dialect(dialect) }.render(clock)
}

#[test]
#[ignore = "needs ClickHouse"]
fn clickhouse_clocks_keep_value_and_type() {
    let database = Database::clickhouse();
    for (clock, in_utc, in_shanghai) in [
        ("now()", "2020-08-31 18:05:07", "2020-09-01 02:05:07"),
        ("nowInBlock()", "2020-08-31 18:05:07", "2020-09-01 02:05:07"),
        ("current_timestamp()", "2020-08-31 18:05:07", "2020-09-01 02:05:07"),
        ("now('Europe/Berlin')", "2020-08-31 20:05:07", "2020-08-31 20:05:07"),
        ("now64()", "2020-08-31 18:05:07.250", "2020-09-01 02:05:07.250"),
        ("now64(6)", "2020-08-31 18:05:07.250000", "2020-09-01 02:05:07.250000"),
        ("now64(1, 'UTC')", "2020-08-31 18:05:07.2", "2020-08-31 18:05:07.2"),
        ("today()", "2020-08-31", "2020-09-01"),
        ("curdate()", "2020-08-31", "2020-09-01"),
        ("current_date", "2020-08-31", "2020-09-01"),
        ("yesterday()", "2020-08-30", "2020-08-31"),
        ("UTCTimestamp()", "2020-08-31 18:05:07", "2020-08-31 18:05:07"),
    ] {
        let pinned = render_pinned(Clickhouse, clock);
        for (zone, expected) in [("UTC", in_utc), ("Asia/Shanghai", in_shanghai)] {
            let select_list = format!("toString({pinned}), toTypeName({pinned}), toTypeName({clock})");
            let row =
                database.query_rows(&format!("select {select_list} settings session_timezone = '{zone}'")).remove(0);
            assert_eq!((row[0].as_deref(), &row[1]), (Some(expected), &row[2]), "{clock} in {zone}");
        }
    }
}

#[test]
#[ignore = "needs Spark"]
fn hive_clocks_keep_value_and_type() {
    let database = Database::hive();
    for (clock, in_utc, in_shanghai) in [
        ("current_timestamp", "2020-08-31 18:05:07.25", "2020-09-01 02:05:07.25"),
        ("now()", "2020-08-31 18:05:07.25", "2020-09-01 02:05:07.25"),
        ("localtimestamp()", "2020-08-31 18:05:07.25", "2020-09-01 02:05:07.25"),
        ("current_date", "2020-08-31", "2020-09-01"),
        ("curdate()", "2020-08-31", "2020-09-01"),
        ("unix_timestamp()", "1598897107", "1598897107"),
    ] {
        let pinned = render_pinned(Hive, clock);
        for (zone, expected) in [("UTC", in_utc), ("Asia/Shanghai", in_shanghai)] {
            let select = format!("select string({pinned}), typeof({pinned}), typeof({clock})");
            let row = database.query_rows(&format!("set time zone '{zone}';\n{select}")).remove(0);
            assert_eq!((row[0].as_deref(), &row[1]), (Some(expected), &row[2]), "{clock} in {zone}");
        }
    }
}

/// The emulator's arithmetic with other zones is not Oracle's.
#[test]
#[ignore = "needs the Oracle emulator"]
fn oracle_clocks_keep_value_and_type_in_utc() {
    let database = Database::oracle();
    database.execute("alter session set time_zone = '+00:00'");
    for clock in ["sysdate", "current_date", "systimestamp", "current_timestamp", "localtimestamp"] {
        let pinned = render_pinned(Oracle, clock);
        let value = database.query_value(&format!("select to_char({pinned}, 'YYYY-MM-DD HH24:MI:SS') from dual"));
        assert_eq!(value, "2020-08-31 18:05:07", "{clock}");
        // The emulator's `current_date` has no time of day, so `sysdate` is the reference type.
        let original = clock.replace("current_date", "sysdate");
        database.execute(&format!("create table of_{clock} as select {pinned} a, {original} b from dual"));
        let types = format!("select distinct data_type from user_tab_columns where table_name = upper('of_{clock}')");
        assert_eq!(database.query_rows(&types).len(), 1, "{clock}: {:?}", database.query_rows(&types));
    }
}
