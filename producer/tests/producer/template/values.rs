//! A parameter is escaped so that it cannot become SQL code, or it is rejected.

use serde_json::json;
use shared::sql::Dialect::{self, *};
use sqlstamp_producer::template::Param;
use testkit::Database;

use super::fixture::{Fixture, generate_special_text};

#[test]
fn only_a_canonical_decimal_is_a_number() {
    for number in ["0", "-7", "0.5", "-12.25", "123456789012345678901234567890"] {
        Fixture::for_dialect(Postgres).with_argument(number).assert_renders("${x}", number);
    }
    for text in ["", "007", "+1", "-0", "1.", ".5", "1.10", "1e5", "1 ", "NaN", "true", "１"] {
        Fixture::for_dialect(Postgres).with_argument(text).assert_renders("${x}", &format!("'{text}'"));
    }
    assert_eq!(Param::parse_assignment("a=b=c"), Ok(("a".into(), Param::new_text("b=c"))));
    assert!(Param::parse_assignment("a").is_err() && Param::parse_assignment("=1").is_err());
    assert!(Param::from_json(&json!({"a": 1})).is_err() && Param::from_json(&json!([[1]])).is_err());
}

#[test]
fn a_minus_sign_does_not_merge_with_the_preceding_operator() {
    let fixture = Fixture::for_dialect(Postgres).with_argument("-5");
    fixture.assert_renders(
        "1-${x}, a=${x}, a!=${x}, 7%${x}, ${x}::text, 1-!{x}",
        "1- -5, a=-5, a!= -5, 7% -5, (-5)::text, 1- -5",
    );
}

#[test]
fn substituted_text_cannot_become_a_string_prefix() {
    for text in ["t{@date}$$${x}$$", "t{@date}1$$${x}$$", "t{@date}E'${x}'", "!{x}'${x}'"] {
        Fixture::for_dialect(Postgres).with_argument("E").assert_rejects(text, "put a space before it");
    }
}

#[test]
fn a_literal_cannot_be_adjacent_to_another_token() {
    for text in
        ["t_${x}", "E${x}", "${x}e1", "1${x}", "${x}${x}", "'a'${x}", "${x}'a'", "${x}.t", "1.${x}", "{@date}${x}"]
    {
        Fixture::for_dialect(Postgres).with_argument("1").assert_rejects(text, "write !{name}");
    }
    Fixture::for_dialect(Mysql).with_argument("1").assert_rejects("/*!${x} */", "write !{name}");
    Fixture::for_dialect(Postgres)
        .with_argument("1")
        .assert_renders("t_!{x}_${system.biz.date}, 0..${x}", "t_1_20200831, 0..1");
}

#[test]
fn lists_booleans_and_watermarks_are_literals() {
    let fixture = Fixture::for_dialect(Postgres).with_default(r#"[1, "it's", true, 2020-01-02]"#);
    fixture.assert_renders("in (${x})", "in (1,'it''s',true,'2020-01-02')");
    fixture.assert_renders("in ('${x}')", "in ('1','it''s','true','2020-01-02')");
    fixture.assert_rejects("'a${x}'", "a list cannot be part of a string");
    Fixture::for_dialect(Postgres).with_default("[]").assert_rejects("in (${x})", "the list is empty");
    Fixture::for_dialect(Oracle).with_default("true").assert_renders("${x}", "1");
    let with_watermark = |watermark| Fixture { watermark: Some(watermark), ..Fixture::for_dialect(Mysql) };
    with_watermark(Param::new_text("7'")).assert_renders("a >= {@watermark}", "a >= '7'''");
    with_watermark(Param::from_text("7")).assert_renders("a >= {@watermark}", "a >= 7");
    Fixture::for_dialect(Mysql).assert_rejects("{@watermark}", "only in a sync task");
}

#[test]
fn only_a_default_may_contain_raw_sql_or_macros() {
    let text = r#""$[yyyy-MM-dd-1] ${system.biz.curdate} {@date} ${y} now()""#;
    Fixture::for_dialect(Mysql).with_default(text).assert_renders("${x}", "'2020-08-31 20200901 20200901 ${y} now()'");
    Fixture::for_dialect(Mysql)
        .with_default(r#""a = 'b' or d = {@date}""#)
        .assert_renders("where '!{x}'", "where a = 'b' or d = 20200901");
    Fixture::for_dialect(Mysql).with_default(r#""a = 'b""#).assert_rejects("!{x} and c = ${x}", "ends inside a string");
    Fixture::for_dialect(Mysql)
        .with_argument("订单.t_1")
        .assert_renders("\"'!{x}'\", `!{x}`, 'a_!{x}'", "订单.t_1, `订单.t_1`, 'a_订单.t_1'");
    for value in ["a b", "a'", "a--", "", "a..b", "{@date}", "1 or 1"] {
        Fixture::for_dialect(Mysql).with_argument(value).assert_rejects("!{x}", "only names and numbers");
    }
}

#[test]
fn each_kind_of_quote_has_its_own_escapes() {
    for (dialect, value, text, expected) in [
        (Postgres, r"a\'", r"${x}, 'C:\${x}', E'\n${x}'", r"E'a\\''', E'C:\\a\\''', E'\na\\'''"),
        (Postgres, "a\"$$", "\"${x}\", $$${x}$$", "\"a\"\"$$\", $v$a\"$$$v$"),
        (Postgres, "$$", "do $$ begin perform ${x}; end $$", "do $v$ begin perform '$$'; end $v$"),
        (Mysql, "a\\", "${x}, `${x}`", r"concat('a', left('\\', 1), ''), `a\`"),
        (Mysql, "7", "\"'\"${x}\"'\", 'it\\'s', ${x}, 'it\\'s'", r"'7', 'it\'s', 7, 'it\'s'"),
        (Clickhouse, r"\'", "${x}", r"'\\'''"),
        (Hive, "${env:A}'\n$", "${x}", r"'$\173env:A}\'\n\044'"),
        (Hive, "{env:A}", "'$${x}'", r"'$\173env:A}'"),
        (Oracle, "a]'", "q'[it's ${x}]', q'{${x}}'", "'it''s a]''', q'{a]'}'"),
    ] {
        Fixture::for_dialect(dialect).with_argument(value).assert_renders(text, expected);
    }
}

#[test]
fn a_value_that_cannot_be_escaped_is_rejected() {
    for (dialect, value, text, expected_error) in [
        (Postgres, "a\0", "${x}", "NUL"),
        (Postgres, "'", r"E'\${x}'", "would escape the value's first character"),
        (Postgres, "a", "U&'${x}'", "U&"),
        (Postgres, "\\", "E'a'\n'${x}'", "adjoins another string"),
        (Postgres, "a", "select '${x}", "never closed"),
        (Postgres, "'", "do 'begin perform ''${x}''; end'", "run as code"),
        (Postgres, "1 or true", "do $$ begin execute 'select 1 where a = ${x}'; end $$", "run as code"),
        (Postgres, "\"", "do $$ print(\"${x}\") $$ language plpython3u", "run as code"),
        (Postgres, "1 or true", "do $$ declare q text := 'select ' || ${x}; begin execute q; end $$", "run as code"),
        (Mysql, "'", r"'\${x}'", "would escape the value's first character"),
        (Mysql, "\\", "_latin1 '${x}'", "has a prefix"),
        (Mysql, "*/ 1", "/*!99999 ${x} */", "could end the"),
        (Mysql, "a", r"select replace(a, '\', ''), ${x}, replace(b, '\', '')", "NO_BACKSLASH_ESCAPES"),
        (Mysql, "'", "set @s = 'select ''${x}'''; prepare s from @s", "run as code"),
        (Sqlite, "]", "[${x}]", "quoted name"),
        (Oracle, "\"", "\"${x}\"", "quoted name"),
        (Hive, "${env:A}", "`${x}`", "quoted name"),
        (Hive, "'", "r'${x}'", "has a prefix"),
    ] {
        Fixture::for_dialect(dialect).with_argument(value).assert_rejects(text, expected_error);
    }
}

/// Each of `queries` must return `<x>` for any text `x`, in each of the session's `modes`.
fn assert_round_trips(database: &Database, dialect: Dialect, modes: &[&str], queries: &[&str]) {
    let (mut rng, mut session) = (fastrand::Rng::with_seed(3), database.session());
    for mode in modes {
        session.execute(mode);
        for _ in 0..150 {
            let value = generate_special_text(&mut rng);
            let fixture = Fixture::for_dialect(dialect).with_param(Param::new_text(&value));
            for query in queries {
                let sql = fixture.render(query);
                assert_eq!(session.query_rows(&sql), [[Some(format!("<{value}>"))]], "after `{mode}`: {sql}");
            }
        }
        assert_eq!(
            session.query_rows(&Fixture::for_dialect(dialect).with_argument("-5").render("select 1-${x}")),
            [[Some("6".to_owned())]]
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn special_characters_round_trip_through_postgres() {
    let modes = ["set standard_conforming_strings = on", "set standard_conforming_strings = off"];
    let queries = [
        "select '<' || ${x} || '>'",
        "select '<' || $$${x}$$ || '>'",
        "select '<${x}>'",
        "select text '<${x}>'",
        r"select E'\x3c${x}>'",
        "select $q$<${x}>$q$",
        "select json_object_keys(to_json(t)) from (select 1 as \"<${x}>\") t",
        "do $$ begin perform set_config('a.b', '<' || ${x} || '>', false); end $$; show a.b",
        "do $$ begin perform set_config('a.b', $q$<${x}>$q$, false); end $$; show a.b",
        "do $$ begin execute $q$ set a.b = '<${x}>' $q$; end $$; show a.b",
        "do $$ begin execute format('set a.b = %L', ${x}); end $$; select '<' || current_setting('a.b') || '>'",
        "create or replace function pg_temp.f() returns text as $$ select '<${x}>' $$ language sql; select pg_temp.f()",
    ];
    assert_round_trips(&Database::postgres(), Postgres, &modes, &queries);
}

#[test]
#[ignore = "needs MariaDB and MySQL"]
fn special_characters_round_trip_through_mysql() {
    let modes = ["set sql_mode = ''", "set sql_mode = 'NO_BACKSLASH_ESCAPES'"];
    let queries = [
        "select concat('<', ${x}, '>')",
        "select '<${x}>'",
        "select \"<${x}>\"",
        "select concat('<', \"'\"${x}\"'\", '>')",
    ];
    for database in [Database::mariadb(), Database::mysql()] {
        assert_round_trips(&database, Mysql, &modes, &queries);
    }
}

#[test]
fn special_characters_round_trip_through_sqlite() {
    let queries =
        ["select '<' || ${x} || '>'", "select '<${x}>'", "select `<${x}>` from (select '<${x}>' as \"<${x}>\")"];
    assert_round_trips(&Database::sqlite(), Sqlite, &["pragma query_only = on"], &queries);
}

#[test]
fn a_time_cannot_open_a_quote_around_the_values_after_it() {
    Fixture::for_dialect(Dialect::Mysql)
        .with_argument("` canary ")
        .assert_rejects("select $[yy`MMdd], ${x}", "opens a quote");
}
