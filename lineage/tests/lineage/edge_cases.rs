//! Syntax that sqlparser does not support, names that depend on the server, and the location of errors.

use sqlstamp_lineage::Dialect::{Clickhouse, Hive, Mysql, Postgres, Sqlite};

use crate::harness::{ALL_DIALECTS, analyze_sql, assert_cases, assert_cases_with_schema, assert_edges};

#[test]
fn parenthesized_query_may_follow_a_column_list_or_partition() {
    assert_cases(Hive, "insert overwrite table o partition (dt='1') (select a.uid from v a) => o.uid<v.uid");
    for dialect in ALL_DIALECTS {
        assert_cases(
            dialect,
            "insert into o (uid) (select id from v) => o.uid<v.id

            insert into o (uid) (with c as (select id from v) select id from c) => o.uid<v.id

            insert into o (uid) ((select id from v) union all (select id from w)) => o.uid<v.id,w.id",
        );
    }
}

#[test]
fn hive_names_a_cast_after_its_column() {
    assert_cases(Hive, "select pid from (select cast(pid as bigint) from logs) s => t.pid<logs.pid");
}

#[test]
fn earlier_alias_is_a_candidate_unless_the_column_is_known() {
    let sql = "select price*qty as gross, gross*0.9 as net from items => t.gross<items.price,items.qty";
    assert_cases(Hive, &format!("{sql} t.net<items.price?,items.qty?,items.gross?"));
    let schema = "create table items (price int, qty int)";
    assert_cases_with_schema(Hive, schema, &format!("{sql} t.net<items.price,items.qty"));
    assert_cases_with_schema(Hive, &schema.replace(')', ", gross int)"), &format!("{sql} t.net<items.gross"));
    assert_cases(Hive, "select nvl(i.a, b) as a, a + 1 as c from i => t.a<i.a,i.b t.c<i.a");
}

#[test]
fn wildcard_may_exclude_qualified_names_or_expand_an_expression() {
    let schema = "create table a (id int, addr int); create table b (id int, n int)";
    for dialect in [Hive, Clickhouse] {
        assert_cases_with_schema(
            dialect,
            schema,
            "select * except (addr.zip) from a => t.id<a.id t.addr<a.addr

            select * except (addr, b.id) from a join b on a.id = b.id => t.id<a.id t.n<b.n

            select x.* except (x.id) from a x => t.addr<a.addr",
        );
    }
    assert_cases_with_schema(
        Postgres,
        schema,
        "select id, (f(addr)).* from a => t.id<a.id t.*<a.addr

        select y from (select (f(addr)).* from a) d => t.y<a.addr

        select (x).* from a x => t.id<a.id t.addr<a.addr",
    );
}

#[test]
fn joins_may_be_nested() {
    for dialect in [Mysql, Postgres] {
        assert_cases(
            dialect,
            "select a.x, c.y from a left join b join c on b.k = c.k on a.k = b.k => t.x<a.x t.y<c.y

            select k from a right join b join c using (k) using (k) => t.k<b.k",
        );
    }
    assert_cases(
        Mysql,
        "select a.x, d.y from a left join (b, (c, d)) on (a.k, a.j) = (b.k, c.j) => t.x<a.x t.y<d.y

        select b.x, d.y from a, ((select x from s) b, c use index (i, j)) join d => t.x<s.x t.y<d.y

        update a join (b, c) on a.k = b.k set a.x = c.y => a.x<c.y

        select id, tag from s lateral view explode_split(tags, ',') v as tag => t.id<s.id t.tag<s.tags",
    );
}

#[test]
fn comments_and_client_syntax_are_read_as_the_worker_reads_them() {
    assert_cases(Clickhouse, "select a, // it's; b,\n'//' as c, d from s // end => t.a<s.a t.d<s.d");
    assert_cases(
        Mysql,
        "delimiter #\ninsert into o select a from s# insert into o select b from s# => o.a<s.a o.b<s.b",
    );
    assert_cases(Mysql, "/*!50001 CREATE */ /*!50001 VIEW v AS select a from s */; => v.a<s.a");
    assert_cases(Postgres, "\\timing\ncopy s from stdin;\nit's\n\\.\n\\echo it's\nselect a from u => t.a<u.a");
    assert_cases(Sqlite, ".mode csv\nselect a from s => t.a<s.a");
    let lineage = analyze_sql(Postgres, "\\i other.sql\nselect a from s");
    assert_edges(&lineage.root_edges, "t.a<s.a", "the statement after the command");
    assert_eq!(lineage.diagnostics[0].message, "cannot trace the client command `\\i`");
}

#[test]
fn syntax_error_in_a_subquery_is_reported_at_its_own_location() {
    for template in [
        "select a from (SUBQUERY) d",
        "select a from (select a from (SUBQUERY) d join u on 1 = 1) e",
        "with c as (select a from u, (SUBQUERY) d) select a from c",
        "insert into o select a from u where a in (select a from (SUBQUERY) d)",
    ] {
        for dialect in ALL_DIALECTS {
            let sql = template.replace("SUBQUERY", "select a, b from s -- note\n  where a = 1 and and b = 2");
            let diagnostic = &analyze_sql(dialect, &sql).diagnostics[0];
            assert!(diagnostic.line == 2 && diagnostic.column >= 19, "{dialect:?}: {sql}: {diagnostic}");
        }
    }
}

#[test]
fn unclosed_subquery_is_reported_at_the_end_of_the_statement() {
    let diagnostic = &analyze_sql(Postgres, "select a from (select a from s\nwhere a = 1").diagnostics[0];
    assert_eq!(diagnostic.to_string(), "statement 1, line 2, column 12: Expected: ), found: EOF");
}
