//! Statement splitting and script guarantees in each dialect.

use sqlstamp_shared::sql::Dialect::{self, *};
use sqlstamp_shared::sql::{Guarantee, Lexer, Script, declare_utf8, split_statements, uses_client_syntax};

fn split_to_texts(sql: &str, dialect: Dialect) -> Vec<&str> {
    split_statements(sql, dialect).iter().map(|statement| statement.text).collect()
}

#[test]
fn semicolons_split_only_where_the_client_would() {
    for (dialect, statement) in [
        (Postgres, "SELECT 'a;b', E'\\';', \"c;\" /* ; /* ; */ ; */ + 1"),
        (Postgres, "/*+ SeqScan(t) */ select * from t"),
        (Postgres, "do $x$ begin perform $$;$$; end $x$"),
        (Postgres, "create function f() returns int begin atomic select case when true then 1 end; select 2; end"),
        (Postgres, "create rule r as on insert to t do (delete from a; delete from b)"),
        (Postgres, "select '\\'"),
        (Mysql, "select 'it\\'s;', \"a;\", `b;` # ;\n, 1--1"),
        (
            Mysql,
            "create definer = `a`@`b` procedure p() begin if 1 then select 1; end if; begin select new.end; end; end",
        ),
        (
            Mysql,
            "create procedure p() l: begin repeat set @a = 1; until @a end repeat; case 1 when 1 then do 1; end case; end l",
        ),
        (Mysql, "begin not atomic declare a int; select case a when 1 then 2 end; end"),
        (Mysql, "create trigger t before insert on a for each row set new.b = 1"),
        (
            Sqlite,
            "create trigger t after insert on a begin update b set [c;] = case 1 when 1 then 2 end; delete from d; end",
        ),
        (Sqlite, "begin"),
        (Clickhouse, "select 1 // it's;\n + 1"),
        (Clickhouse, r"insert into t format TSV a\tb"),
        (Hive, "add jar hdfs:///libs/*.jar"),
        (Oracle, "select q'[it's;]' from dual"),
    ] {
        assert_eq!(
            split_to_texts(&format!("-- first;\n{statement};\r\n;SELECT 2 -- last"), dialect),
            [statement, "SELECT 2"]
        );
    }
}

#[test]
fn delimiter_lines_and_slashes_end_bodies() {
    let mysql = "DELIMITER $$\r\ncreate procedure p() begin select '$$'; end$$\r\ndelimiter ;\r\ncall p(); select 1";
    assert_eq!(split_to_texts(mysql, Mysql), ["create procedure p() begin select '$$'; end", "call p()", "select 1"]);
    let oracle = "begin a := 4\n/ 2; end;\r\n/\r\nselect 1 from dual;";
    assert_eq!(split_to_texts(oracle, Oracle), ["begin a := 4\n/ 2; end;", "select 1 from dual"]);
}

#[test]
fn mysql_client_commands_and_comments_are_removed() {
    let script =
        "-----\r\n--it's 日报\nuse db\ndo 1--1;\n--load\nuse `b`;\ndelimiter //\n--a\ndo 2//\n--b\nuse c//do 3";
    assert_eq!(split_to_texts(script, Mysql), ["use db", "do 1--1", "use `b`", "do 2", "use c", "do 3"]);
}

/// Each expected list is what `mariadb --verbose` 10.11 sends for the script.
#[test]
fn a_delimiter_is_parsed_and_found_as_in_the_mysql_client() {
    for (script, expected) in [
        ("delimiter #\nselect 1# select 2#\nselect 3 -- a # b\n#\n", &["select 1", "select 2", "select 3"][..]),
        ("delimiter '//'\nselect 1// select '//' //\n", &["select 1", "select '//'"]),
        ("delimiter \"a b\"\nselect 1 a b select 2 a b\n", &["select 1", "select 2"]),
        ("delimiter `--`\nselect 1-- select 2--\n", &["select 1", "select 2"]),
        ("delimiter $$ ignored\nselect 1; select 2$$\n", &["select 1; select 2"]),
        ("delimiter go\nselect 1 GO select 2 go", &["select 1 GO select 2"]),
        ("select 1,\ndelimiter from t;", &["select 1,\ndelimiter from t"]),
    ] {
        assert_eq!(split_to_texts(script, Mysql), expected, "{script}");
    }
}

#[test]
fn strings_are_lexed_in_the_mode_that_earlier_statements_have_set() {
    const ESCAPED: &str = r"select 'a\';b'";
    const UNESCAPED: &str = r"select 'a\'";
    let disable = "set standard_conforming_strings = off";
    for (dialect, setup, query) in [
        (Postgres, disable.to_owned(), ESCAPED),
        (Postgres, "SET SESSION standard_conforming_strings TO 'false'".into(), ESCAPED),
        (Postgres, "select pg_catalog.set_config('standard_conforming_strings', 'off', false)".into(), ESCAPED),
        (Postgres, format!("{disable}; reset all"), UNESCAPED),
        (Postgres, format!("{disable}; set standard_conforming_strings to default"), UNESCAPED),
        (Postgres, format!("begin; {disable}; commit"), ESCAPED),
        (Postgres, format!("begin; {disable}; rollback"), UNESCAPED),
        (Postgres, "begin; set local standard_conforming_strings = off; commit".into(), UNESCAPED),
        (Mysql, "/*!50003 SET sql_mode = 'NO_BACKSLASH_ESCAPES' */".into(), UNESCAPED),
        (Mysql, "set @a = 1, @@session.sql_mode = concat(@@sql_mode, ',no_backslash_escapes')".into(), UNESCAPED),
        (Mysql, "set sql_mode = 'NO_BACKSLASH_ESCAPES'; set sql_mode = @saved".into(), ESCAPED),
        (Mysql, "set global sql_mode = 'NO_BACKSLASH_ESCAPES'; set @sql_mode = 'NO_BACKSLASH_ESCAPES'".into(), ESCAPED),
    ] {
        let script = format!("{setup};\n{query}; select 2");
        assert!(split_to_texts(&script, dialect).ends_with(&[query, "select 2"]), "{script}");
    }
}

#[test]
fn copy_rows_are_data_and_harmless_commands_are_skipped() {
    let rows = " it's; /* $$\r\n\\\\.\r\n\\N\r\n";
    let script = format!(
        "\\restrict k\r\n\\set ON_ERROR_STOP on\r\nCOPY t (a) FROM stdin; -- rows\r\n{rows}\\.\r\n\
         \\echo 'it''s \\\\' \\timing \\\\ copy e from STDIN csv;\n\\.\nselect 1\n\\unrestrict k"
    );
    let script = Script::new(&script, Postgres);
    let statements: Vec<_> =
        script.statements.iter().map(|(statement, _)| (statement.text, statement.copy_data)).collect();
    assert_eq!(
        statements,
        [("COPY t (a) FROM stdin", Some(rows)), ("copy e from STDIN csv", Some("")), ("select 1", None)]
    );
    assert_eq!((script.validate(), script.guarantee()), (Ok(()), Guarantee::ExactlyOnce));
    assert_eq!(split_to_texts(".headers on\n.bail on\nselect\n.5;\n.print it's", Sqlite), ["select\n.5"]);
}

#[test]
fn text_that_needs_the_client_is_rejected_with_its_line() {
    for (dialect, text, expected) in [
        (Postgres, r"\c other", r"`\c`"),
        (Postgres, r"\copy t from 'a.csv'", r"`\copy`"),
        (Postgres, r"select 1 as n \gset", r"`\gset`"),
        (Postgres, r"\set ON_ERROR_STOP off", r"`\set`"),
        (Postgres, r"\set day 1", r"`\set`"),
        (Postgres, r"\echo `date`", r"`\echo`"),
        (Postgres, r"\echo a \i b.sql", r"`\i`"),
        (Postgres, "select 1 \\echo a\n, 2", "inside a statement"),
        (Postgres, "copy t from stdin;\n1\n2", "needs its rows"),
        (Postgres, "copy t from stdin; select 1;\n1\n\\.", "needs its rows"),
        (Postgres, "copy (select 1) to stdout", "STDOUT"),
        (Postgres, "CREATE TABLE public.sqlstamp_receipts (name text)", "without that table"),
        (Mysql, "CREATE TABLE `sqlstamp_receipts` (name text)", "without that table"),
        (Mysql, r"select \N\G", r"`\G`"),
        (Mysql, "source other.sql", "not SQL"),
        (Mysql, "delimiter\nselect 1", "DELIMITER needs"),
        (Mysql, "load data local infile 'a' into table t", "LOAD DATA LOCAL"),
        (Sqlite, ".import a.csv t", "`.import`"),
        (Clickhouse, "insert into t from infile 'a.csv'", "INFILE"),
        (Clickhouse, r"select 1\G", r"`\G`"),
        (Hive, "!connect a", "not SQL"),
        (Oracle, "set define off", "not SQL"),
    ] {
        let error = Script::new(&format!("delete from t;\n{text}"), dialect).validate().expect_err(text).0;
        assert!(error.starts_with("line 2: ") && error.contains(expected), "{text}: {error}");
    }
}

#[test]
fn only_scripts_that_version_0_1_0_would_split_wrongly_use_client_syntax() {
    for (dialect, sql, expected) in [
        (Postgres, "\\timing\nselect 1", true),
        (Postgres, "copy t from stdin;\n\\.", true),
        (Postgres, r"set standard_conforming_strings = off; select 'a\';b'", true),
        (Postgres, r"set standard_conforming_strings = on; select 'a\'", false),
        (Mysql, "delimiter #\nselect 1# select 2#", true),
        (Mysql, "delimiter '//'\nselect 1//", true),
        (Mysql, "delimiter $$\nselect 1$$\ndelimiter ;", false),
    ] {
        assert_eq!(uses_client_syntax(sql, dialect), expected, "{sql}");
    }
}

#[test]
fn encoding_declarations_are_replaced_by_utf8() {
    for (dialect, sql, expected) in [
        (Postgres, "SET client_encoding = 'GBK'; select 'GBK'", "SET client_encoding = 'UTF8'; select 'GBK'"),
        (Postgres, "set names 'SJIS'", "set names 'UTF8'"),
        (Mysql, "/*!40101 SET NAMES gbk */;", "/*!40101 SET NAMES utf8mb4 */;"),
        (
            Mysql,
            "set names 'gbk' collate gbk_bin; set character set gbk",
            "set names utf8mb4; set character set utf8mb4",
        ),
        (Mysql, "set character_set_client = @saved", "set character_set_client = @saved"),
    ] {
        assert_eq!(declare_utf8(sql, dialect), expected);
    }
}

#[test]
fn the_guarantee_follows_from_the_statement_classes() {
    use Guarantee::*;
    for (dialect, sql, expected) in [
        (Postgres, "set search_path = a; with t as (select 1) select replace('a', 'b', 'c') from t", ReadOnly),
        (Postgres, "with gone as (delete from t returning *) select * from gone", ExactlyOnce),
        (Postgres, "select 1 into t", ExactlyOnce),
        (Postgres, "truncate t; create table u (a int)", ExactlyOnce),
        (Postgres, "begin isolation level serializable; insert into t values (1); commit", ExactlyOnce),
        (Postgres, "insert into t values (1); commit; insert into t values (2)", AtMostOnce),
        (Postgres, "begin; insert into t values (1)", AtMostOnce),
        (Postgres, "SET lock_timeout='5s'; VACUUM t", AtMostOnce),
        (Postgres, "create unique index concurrently i on t (a)", AtMostOnce),
        (Postgres, "refresh materialized view concurrently v", ExactlyOnce),
        (Mysql, "truncate t; insert into t select 1", AtMostOnce),
        (Mysql, "/*!40000 ALTER TABLE t DISABLE KEYS */", AtMostOnce),
        (Mysql, "create temporary table t (a int); replace into u select * from t", ExactlyOnce),
        (Mysql, "select insert('a', 1, 1, 'b') into @a; select @a", ReadOnly),
        (Mysql, "delete from t; isnert into t values (1)", ExactlyOnce),
        (Oracle, "delete from t; isnert into t values (1)", ExactlyOnce),
        (Mysql, "select 1 into outfile '/tmp/a'", AtMostOnce),
        (Sqlite, "pragma foreign_keys = on; delete from t", ExactlyOnce),
        (Sqlite, "vacuum", AtMostOnce),
        (Clickhouse, "insert into t values (1)", AtMostOnce),
        (Clickhouse, "set max_threads = 1; create temporary table t (a Int8); exists t", ReadOnly),
        (Hive, "add jar a.jar; from t select a", ReadOnly),
        (Hive, "from t insert overwrite table u select a", AtMostOnce),
        (Oracle, "lock table t in exclusive mode; delete from t; commit", ExactlyOnce),
        (Oracle, "delete from t; commit; delete from u", AtMostOnce),
        (Oracle, "begin refresh_all; end;", AtMostOnce),
        (Oracle, "truncate table t", AtMostOnce),
        (Oracle, "alter session force parallel dml; delete from t", AtMostOnce),
    ] {
        assert_eq!(Script::new(sql, dialect).guarantee(), expected, "{sql}");
    }
}

#[test]
fn oracle_enables_parallel_dml_before_the_transaction() {
    let script = Script::new("alter session enable parallel dml; insert into t select * from s; commit", Oracle);
    assert_eq!((script.setup().len(), script.guarantee()), (1, Guarantee::ExactlyOnce));
}

#[test]
fn lexing_random_text_is_lossless() {
    let fragments = [
        "'",
        "\"",
        "`",
        "\\",
        "$",
        "$$",
        "/*",
        "*/",
        "/*!",
        "--",
        " ",
        "\n",
        ";",
        "茶",
        "e",
        "q",
        "[",
        "]",
        "1",
        "#",
        "/",
        "begin ",
        "end ",
        "create ",
        "trigger ",
        "delimiter ",
        "commit ",
        "copy t from stdin;",
        "\\.",
        "\\echo ",
        "set standard_conforming_strings=off;",
        "insert ",
        ".",
        "(",
    ];
    let mut rng = fastrand::Rng::with_seed(7);
    for _ in 0..5000 {
        let sql: String = (0..rng.usize(..16)).map(|_| fragments[rng.usize(..fragments.len())]).collect();
        for dialect in Dialect::ALL {
            assert_eq!(Lexer::new(&sql, dialect).map(|token| token.text).collect::<String>(), sql);
            let script = Script::new(&sql, dialect);
            script.guarantee();
            script.find_errors().for_each(drop);
            for (statement, _) in &script.statements {
                assert!(sql[statement.start..].starts_with(statement.text));
                statement.find_written_tables();
            }
        }
    }
}
