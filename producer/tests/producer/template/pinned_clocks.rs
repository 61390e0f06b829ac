//! Compares pinned SQL with the original on real servers, at a frozen clock.

use jiff::Timestamp;
use shared::sql::Dialect;
use sqlstamp_producer::template::ClockMode;
use testkit::{Database, Session};

use super::fixture::{Fixture, parse_cases};

fn query_joined_row(session: &mut Session, sql: &str) -> String {
    let rows = session.query_rows(sql);
    rows.iter().flatten().map(|value| value.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join("|")
}

fn build_pinned_fixture(scheduled_for: Timestamp, dialect: Dialect) -> Fixture {
    Fixture { scheduled_for, clock_mode: ClockMode::Pinned, ..Fixture::for_dialect(dialect) }
}

/// Substitutes each of `clocks` for `#` in each of `uses`. Both are `;`-separated lists.
fn build_expressions(clocks: &str, uses: &str) -> Vec<String> {
    clocks.split(';').flat_map(|clock| uses.split(';').map(|text| text.trim().replace('#', clock.trim()))).collect()
}

fn assert_cases_match(session: &mut Session, dialect: Dialect) {
    for case in parse_cases(include_str!("../cases/clock.jsonl")).filter(|case| case["dialect"] == dialect.name()) {
        let sql = Fixture::from_case(&case).render(case["template"].as_str().unwrap());
        assert_eq!(query_joined_row(session, &sql), case["row"], "{sql}");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn pinned_clocks_match_the_originals_on_postgres() {
    let database = Database::postgres();
    let session = &mut database.session();
    session.execute("set timezone = 'Asia/Shanghai'");
    assert_cases_match(session, Dialect::Postgres);

    let mut expressions = build_expressions(
        "now(); pg_catalog.now ( ); \"now\"(); transaction_timestamp(); CURRENT_TIMESTAMP; current_timestamp(0); \
         current_timestamp(3); localtimestamp; localtimestamp(2); current_date; 'now'::timestamptz; ' NOW '::date; \
         'now'::timestamp(1); timestamp 'today'; timestamp(0) with time zone 'now'; cast('Tomorrow' as timestamptz); \
         date('yesterday'); date'today'; 'yesterday 10:30'::timestamp; 'now'::text::date; ('now')::date; $$now$$::date",
        "#; #::date; cast(# as text); (#); # - interval '1 day'; date_trunc('hour', #); extract(epoch from #); \
         # at time zone 'UTC'; age(#); age(# - interval '40 days'); # between date 'yesterday' and date 'tomorrow'",
    );
    expressions.extend(build_expressions(
        "current_time; current_time(1); localtime; localtime(0); time 'now'; 'now'::timetz",
        "#; #::text",
    ));
    expressions.extend(build_expressions(
        "date '2001-02-03'; timestamptz '2001-02-03 04:05Z'; timestamp '2001-02-03'",
        "age(#)",
    ));
    for setting in ["timezone = 'Pacific/Kiritimati'", "timezone = 'Etc/GMT+12'", "datestyle = 'SQL, DMY'"] {
        // A transaction reads the clock once.
        session.execute(&format!("set {setting}; begin"));
        let micros = query_joined_row(session, "select (extract(epoch from now()) * 1e6)::bigint").parse().unwrap();
        let fixture = build_pinned_fixture(Timestamp::from_microsecond(micros).unwrap(), Dialect::Postgres);
        for expression in &expressions {
            let sql = format!("select *, pg_typeof(a) from (select {expression}) t (a)");
            assert!(Fixture::for_dialect(Dialect::Postgres).render(&sql).contains("2020-08-31 18:05:07"), "{sql}");
            assert_eq!(query_joined_row(session, &fixture.render(&sql)), query_joined_row(session, &sql), "{sql}");
        }
        let unaliased_sql =
            "select to_json(t) from (select now(), current_date::text, (localtime), cast(current_time as text)) t";
        assert_eq!(query_joined_row(session, &fixture.render(unaliased_sql)), query_joined_row(session, unaliased_sql));
        session.execute("commit");
    }

    let fixture = Fixture::for_dialect(Dialect::Postgres);
    session.execute("reset datestyle; set timezone = 'Asia/Kathmandu'");
    let sql = "select timeofday(), clock_timestamp() = {@now}, statement_timestamp() - '{@window_start}', * from now()";
    assert_eq!(
        query_joined_row(session, &fixture.render(sql)),
        "Mon Aug 31 23:50:07.000000 2020 +0545|t|01:00:00|2020-08-31 23:50:07+05:45"
    );
    let sql = "create table t (a date, b timestamptz default now(), c timestamptz);
        do $$ begin insert into t (a, c) values (current_date - 1, {@live_now}); end $$;
        select a, b = c and b > '2021-01-01' from t";
    assert_eq!(query_joined_row(session, &fixture.render(sql)), "2020-08-30|t");
}

fn assert_mysql_clocks_match(database: &Database) {
    let session = &mut database.session();
    session.execute("set time_zone = '+08:00'");
    assert_cases_match(session, Dialect::Mysql);

    let clocks = "now(); NOW(3); now(6); current_timestamp; current_timestamp(); current_timestamp(1); localtime; \
        localtimestamp(); curdate(); current_date; current_date(); curtime(); current_time; curtime(4); utc_date; \
        utc_date(); utc_time; utc_time(2); utc_timestamp; utc_timestamp(5); unix_timestamp()";
    let uses = "#; # + 0; -#; # / 7; concat(#); # - interval 1 second; hour(#); coalesce(null, #)";
    let sql = format!("select {}", build_expressions(clocks, uses).join(", "));
    let mut rng = fastrand::Rng::with_seed(2);
    for zone in ["+13:00", "-09:30", "+00:00", "+05:45"].repeat(5) {
        // Fractions that a double represents exactly, which is how the server reads this setting.
        let scheduled_for = Timestamp::new(rng.i64(1_000_000_000..2_000_000_000), rng.i32(0..64) * 15_625_000).unwrap();
        session.execute(&format!("set time_zone = '{zone}', timestamp = {}", scheduled_for.strftime("%s.%6f")));
        let original = session.query_rows(&sql).remove(0);
        session.execute("set timestamp = default");
        let pinned = session.query_rows(&build_pinned_fixture(scheduled_for, Dialect::Mysql).render(&sql)).remove(0);
        for ((expression, original), pinned) in build_expressions(clocks, uses).iter().zip(original).zip(pinned) {
            assert_eq!(pinned, original, "{expression} at {scheduled_for} in {zone}");
        }
    }

    let fixture = build_pinned_fixture(Fixture::for_dialect(Dialect::Mysql).scheduled_for, Dialect::Mysql);
    let columns =
        format!("{}, sysdate(), date(now()), now() - interval 1 day", build_expressions(clocks, "#").join(", "));
    session.execute(&format!("create table original as select {columns}"));
    session.execute(&fixture.render(&format!("create table pinned as select {columns}")));
    let mut describe_table = |table: &str| {
        let sql = "select column_name, data_type, datetime_precision from information_schema.columns";
        session.query_rows(&format!(
            "{sql} where table_schema = database() and table_name = '{table}' order by ordinal_position"
        ))
    };
    for (pinned, original) in describe_table("pinned").into_iter().zip(describe_table("original")) {
        assert_eq!(pinned, original);
    }
    let sql = "select sysdate(), unix_timestamp({@window_start}), '{@now}' < {@live_now} order by unix_timestamp()";
    assert_eq!(query_joined_row(session, &fixture.render(sql)), "2020-08-31 23:50:07|1598893507|1");
}

#[test]
#[ignore = "needs MariaDB"]
fn pinned_clocks_match_the_originals_on_mariadb() {
    assert_mysql_clocks_match(&Database::mariadb());
}

#[test]
#[ignore = "needs MySQL"]
fn pinned_clocks_match_the_originals_on_mysql() {
    assert_mysql_clocks_match(&Database::mysql());
}

#[test]
fn pinned_clocks_match_the_originals_on_sqlite() {
    let database = Database::sqlite();
    let session = &mut database.session();
    assert_cases_match(session, Dialect::Sqlite);

    let mut expressions = build_expressions(
        "'now'; 'NOW'; \"now\"; 'subsec'; 'now', 'utc'; 'now', 'localtime'; 'now', 'start of month', '-1 day'; \
         'now', 'subsec'; 'now', 'auto'; coalesce(null, 'now'); case when 1 then ('now') end; iif(0, 1, ifnull(null, 'now'))",
        "date(#); time(#); datetime(#); julianday(#); unixepoch(#); strftime('%s %f', #)",
    );
    expressions.extend(build_expressions(
        "date(); time( ); datetime(); julianday(); unixepoch(); strftime('%Y %f'); current_date; CURRENT_TIME; \
         current_timestamp; timediff('now', '2001-02-03'); timediff('2001-02-03', 'now')",
        "#; quote(#); # + 0",
    ));
    for expression in expressions {
        // One step of a statement reads the clock once.
        let original = query_joined_row(session, &format!("select strftime('%FT%H:%M:%fZ'), {expression}"));
        let (scheduled_for, original) = original.split_once('|').unwrap();
        let sql = format!("select {expression}");
        assert!(Fixture::for_dialect(Dialect::Sqlite).render(&sql).contains("2020-08-31 18:05:07"), "{sql}");
        assert_eq!(
            query_joined_row(
                session,
                &build_pinned_fixture(scheduled_for.parse().unwrap(), Dialect::Sqlite).render(&sql)
            ),
            original,
            "{sql}"
        );
    }
    let sql = "select \"date('now')\", {@window_start} from (select date('now'))";
    assert_eq!(
        query_joined_row(session, &Fixture::for_dialect(Dialect::Sqlite).render(sql)),
        "2020-08-31|2020-08-31 17:05:07"
    );
}
