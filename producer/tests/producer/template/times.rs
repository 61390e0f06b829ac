//! Time macros, in both syntaxes.

use jiff::tz::TimeZone;
use shared::sql::Dialect::*;
use sqlstamp_producer::template::Syntax;

use super::fixture::Fixture;

fn define_macro(fixture: &mut Fixture, name: &str, unit: &str, format: &str) -> Result<(), String> {
    let definition =
        toml::from_str(&format!("unit = '{unit}'\nformat = '{format}'")).map_err(|error| error.to_string())?;
    fixture.macros.define(name, definition).map_err(|error| error.to_string())
}

#[test]
fn custom_macros_count_from_the_start_of_their_unit() {
    let mut fixture = Fixture::new(Syntax::Text);
    for unit in ["minute", "hour", "day", "week", "month", "quarter", "year"] {
        define_macro(&mut fixture, unit, unit, "%F %T").unwrap();
    }
    fixture.assert_renders("{@minute-6} {@HOUR+1}", "2020-09-01 01:59:00 2020-09-01 03:00:00");
    fixture
        .assert_renders("{@day-1} {@week} {@month-9}", "2020-08-31 00:00:00 2020-08-31 00:00:00 2019-12-01 00:00:00");
    fixture.assert_renders("{@quarter+2} {@year-1}", "2021-01-01 00:00:00 2019-01-01 00:00:00");

    define_macro(&mut fixture, "Midnight", "day", "%s").unwrap();
    (fixture.time_zone, fixture.scheduled_for) =
        (TimeZone::get("America/Santiago").unwrap(), "2025-09-07T12:00:00Z".parse().unwrap());
    fixture.assert_renders("{@midnight} {@day}", "1757217600 2025-09-07 01:00:00");
}

#[test]
fn invalid_macro_definitions_are_rejected() {
    let mut fixture = Fixture::new(Syntax::Text);
    for (name, unit, format, expected_error) in [
        ("DATE", "day", "%F", "already a macro"),
        ("now", "day", "%F", "already a macro"),
        ("a-b", "day", "%F", "not a valid macro name"),
        ("a", "fortnight", "%F", "unknown variant"),
        ("a", "day", "yyyyMMdd", "no strftime field"),
        ("a", "day", "%J", "invalid format"),
    ] {
        assert!(
            define_macro(&mut fixture, name, unit, format).unwrap_err().contains(expected_error),
            "{expected_error}"
        );
    }
}

#[test]
fn java_patterns_keep_their_fields_and_quotes() {
    let fixture = Fixture::for_dialect(Postgres);
    fixture.assert_renders("'$[yyyy-MM-dd'T'HH:mm:ss.SSSXXX]'", "'2020-09-01T02:05:07.000+08:00'");
    fixture.assert_renders(
        "'$[M/d/yy h a, EEE MMM, EEEE MMMM, DDD Q Z]'",
        "'9/1/20 2 AM, Tue Sep, Tuesday September, 245 3 +0800'",
    );
    fixture.assert_renders("'$[HH 'o''clock']' -- '", "'02 o''clock' -- '");
    fixture.assert_renders("$[yyyy-MM-01] $[yyyyMMdd+1*(9-2)] $[year_week(yyyyMMdd,7)]", "2020-08 20200908 202036");
    Fixture::for_dialect(Sqlite).assert_renders("select $[yyyyMMdd], [t_{@date}]", "select 20200901, [t_20200901]");
}

#[test]
fn text_that_resembles_a_placeholder_is_unchanged() {
    for text in [
        r#"select '$[1]', '$[10].a', '$[last-1]', '$[0 to 2]', '$[#-1]', '$["day"]', '$[''yyyy'']', '$[address]'"#,
        "select '$[' || d || ']', concat('$[', s, '].m[0]'), $[0]",
        r#"select $${a}$$, $$[1,2]$$, $j${"a":1}$j$, '^a${2}', '{@a,@b}', 'hey!{'"#,
    ] {
        Fixture::for_dialect(Postgres).assert_renders(text, text);
    }
    Fixture::for_dialect(Hive)
        .assert_renders("select ${hivevar:a}, '${hiveconf:b}'", "select ${hivevar:a}, '${hiveconf:b}'");
    Fixture::for_dialect(Postgres).assert_renders("select $${@date}$$", "select $$20200901$$");
}

#[test]
fn invalid_time_expressions_are_rejected_in_strings_too() {
    let fixture = Fixture::for_dialect(Mysql);
    for (text, expected_error) in [
        ("'$[YYYY-MM-dd]'", "write `yyyy`"),
        ("'$[yyyy-MM-ddTHH]'", "`T` is not a date pattern field"),
        ("'$[yyyyMMdd-1/0]'", "cannot evaluate"),
        ("'$[yyyyMMdd-1.5]'", "cannot evaluate"),
        ("'$[yyyyMMdd+99999999]'", "outside the years"),
        ("'$[add_month(yyyyMMdd,1)]'", "did you mean `add_months`"),
        ("'$[month_begin(yyyyMMdd)]'", "takes a pattern and a number"),
        ("'$[timestamp(yyyyMMdd)]'", "yyyyMMddHHmmss"),
        ("'$[year_week(yyyyMMdd,8)]'", "from 1 (Monday) to 7"),
        ("'$[yyyyMMdd'", "`]` is missing"),
        ("$[foo]", "must contain a date pattern"),
        ("'{@date*2}'", "{@name+N}"),
        ("'{@date'", "{@name+N}"),
        ("{@now-1}", "no unit"),
        ("{@date_timestamp-99999999999999999999}", "outside the years"),
    ] {
        fixture.assert_rejects(text, expected_error);
    }
}

#[test]
fn instants_in_strings_keep_their_offset() {
    let text = "select '{@window_start}', 'until {@window_end}'";
    Fixture::for_dialect(Postgres)
        .assert_renders(text, "select '2020-09-01T01:05:07+08:00', 'until 2020-09-01T02:05:07+08:00'");
    Fixture::for_dialect(Mysql)
        .assert_renders(text, "select FROM_UNIXTIME(1598893507), 'until 2020-09-01T02:05:07+08:00'");
    Fixture::for_dialect(Mysql).assert_rejects("select 'at {@live_now}'", "outside strings");
}
