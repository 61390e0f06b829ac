//! Detection of SQL that reads the date from the clock in the session's time zone.

use shared::sql::Dialect::{self, Clickhouse, Hive, Mysql, Oracle, Postgres, Sqlite};
use sqlstamp_producer::template::{ClockMode, Macros, Params, Syntax, Template};

fn reads_session_date(dialect: Dialect, clock_mode: ClockMode, sql: &str) -> bool {
    let params: Params = toml::from_str("recent = 'day > current_date - 7'\nzone = 'UTC'").unwrap();
    Template::parse(sql, Syntax::Sql(dialect), clock_mode, &Macros::default()).unwrap().reads_session_date(&params)
}

#[test]
fn date_of_the_clock_is_detected_whether_pinned_or_live() {
    for (dialect, sql) in [
        (Postgres, "select current_date"),
        (Postgres, "select now()::date"),
        (Postgres, "select now()::timestamp::date"),
        (Postgres, "select ((now() - interval '1 day'))::DATE"),
        (Postgres, "select cast(current_timestamp(0) as date)"),
        (Postgres, "select date_trunc('month', (now()))"),
        (Postgres, "select extract(dow from now())"),
        (Postgres, "select to_char(now(), 'YYYY-MM-DD')"),
        (Postgres, "select date 'yesterday'"),
        (Postgres, "select 'now'::date"),
        (Postgres, "select age(born) from t"),
        (Postgres, "select {@now}::date"),
        (Postgres, "select 1 from t where !{recent}"),
        (Postgres, "update t set timezone = 'UTC' where day < current_date"),
        (Postgres, "do $$ begin delete from t where day < current_date; end $$"),
        (Mysql, "select curdate()"),
        (Mysql, "select date(date_sub(now(), interval 1 day))"),
        (Mysql, "select date_format('{@now}', '%Y%m%d')"),
        (Clickhouse, "select yesterday()"),
        (Clickhouse, "select toYYYYMMDD(now() - 60)"),
        (Clickhouse, "select toStartOfInterval(now(), interval 1 day)"),
        (Hive, "select from_unixtime(unix_timestamp() - 86400, 'yyyyMMdd')"),
        (Oracle, "select trunc(current_timestamp) from dual"),
    ] {
        for clock_mode in [ClockMode::Pinned, ClockMode::Live] {
            assert!(reads_session_date(dialect, clock_mode, sql), "{sql}");
        }
    }
}

#[test]
fn instants_explicit_zones_and_stored_definitions_are_not_dates_of_the_session() {
    for (dialect, sql) in [
        (Postgres, "select 'current_date', at::date from t where at > now() - interval '1 day' -- current_date"),
        (Postgres, "select date_trunc('hour', now()), extract(epoch from now())"),
        (Postgres, "select (now() at time zone 'Asia/Shanghai')::date, timezone(${zone}, now())::date"),
        (Postgres, "select date_trunc('day', now(), 'Asia/Shanghai')"),
        (Postgres, "select (select max(at) from t where at < now())::date"),
        (Postgres, "select '{@now}'::date, '$[yyyy-MM-dd]'::date"),
        (Postgres, "set time zone 'Asia/Shanghai'; select current_date"),
        (Postgres, "create view v as select current_date"),
        (Postgres, "create function f() returns date as $$ select current_date $$ language sql"),
        (Mysql, "select utc_date(), date(utc_timestamp()), date(convert_tz(now(), @@time_zone, '+08:00'))"),
        (Mysql, "set time_zone = '+08:00'; select curdate()"),
        (Clickhouse, "select toDate(now('Asia/Shanghai')), toDate(now(), 'UTC')"),
        (Clickhouse, "select today() settings session_timezone = 'UTC'"),
        (Oracle, "select trunc(sysdate) from dual"),
        (Sqlite, "select current_date, date('now')"),
    ] {
        for clock_mode in [ClockMode::Pinned, ClockMode::Live] {
            assert!(!reads_session_date(dialect, clock_mode, sql), "{sql}");
        }
    }
}

#[test]
fn date_of_the_clock_is_detected_in_verbatim_sql() {
    let rows = "(1, 'a'), ".repeat(10_000);
    for (sql, expected) in [
        ("select '${unset}'; select now()::date".to_owned(), true),
        ("do $$ begin delete from t where day < current_date; end $$".to_owned(), true),
        (format!("insert into t values {rows} (2, CURRENT_DATE)"), true),
        (format!("insert into t values {rows} (2, date 'today')"), true),
        (format!("insert into t values {rows} (2, 'current_date')"), false),
        ("set time zone 'Asia/Shanghai'; select current_date".to_owned(), false),
        ("create table t (day date default current_date); select '{@date}'::date".to_owned(), false),
    ] {
        let template = Template::parse(&sql, Syntax::Verbatim(Postgres), ClockMode::Unset, &Macros::default()).unwrap();
        assert_eq!(
            template.reads_session_date(&Params::default()),
            expected,
            "{}",
            &sql[sql.len().saturating_sub(80)..]
        );
    }
}
