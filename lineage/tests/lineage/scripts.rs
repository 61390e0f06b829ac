//! Scripts with several statements.

use sqlstamp_lineage::Dialect::{Clickhouse, Hive, Mysql, Oracle, Postgres};

use crate::harness::{analyze_sql, assert_cases, assert_edges};

#[test]
fn later_statements_read_earlier_writes() {
    assert_cases(
        Mysql,
        "insert into m (a) select x from s; update m set b = a; select b from m => m.a<s.x m.b<s.x t.b<s.x,m.b

        insert into m (a) select x from s; truncate m; insert into m (a) select y from s; select a from m => m.a<s.x,s.y t.a<s.y

        create table m as select x, 1 as one from s; insert into o (p, q) select * from m => m.x<s.x o.p<s.x

        create table s (a int, b int); insert into s values (1, 2); select * from s => t.a<s.a t.b<s.b

        create table m (a int, b int); insert into m select y, x from s => m.a<s.y m.b<s.x

        create table m (a int); alter table m add column b int; insert into m select x, y from s => m.x<s.x m.y<s.y

        create table fresh as select x from s; rename table live to old, fresh to live => fresh.x<s.x old.*<live.* live.x<s.x",
    );
}

#[test]
fn direct_edges_stop_at_permanent_tables_only() {
    let sql = "create table stage as select x from s; create temp table m as select x from stage; insert into o select x from m";
    let lineage = analyze_sql(Postgres, sql);
    assert_edges(&lineage.root_edges, "stage.x<s.x m.x<s.x o.x<s.x", sql);
    assert_edges(&lineage.direct_edges, "stage.x<s.x o.x<stage.x", sql);
}

#[test]
fn read_and_written_tables_are_reported() {
    let cases = [
        (
            Postgres,
            "insert into o select 1 from a join b on b.k in (select k from c) where exists (select from d) order by (select 1 from e)",
            "a b c d e",
            "o",
        ),
        (
            Postgres,
            "with c as (select 1 from a) delete from o using c, b; truncate only p, q; copy r from '/f'; copy s to stdout",
            "a b s",
            "o p q r",
        ),
        (
            Postgres,
            "create temp table m as select x from a; update o set x = 1 from m; refresh materialized view v",
            "a",
            "o v",
        ),
        (
            Mysql,
            "delete x from a x join b on x.k = b.k; set @n = (select 1 from c); load data infile 'f' into table d",
            "a b c",
            "a d",
        ),
        (
            Hive,
            "alter table o drop if exists partition (d = '1'); truncate table p partition (d = '1', h = '2')",
            "",
            "o p",
        ),
        (Clickhouse, "alter table o delete where k in db.a; alter table p replace partition 1 from b", "b db.a", "o p"),
        (
            Oracle,
            "merge into o using (select 1 k from dual) s on (o.k = s.k) when matched then update set a = 1",
            "",
            "o",
        ),
    ];
    for (dialect, sql, expected_reads, expected_writes) in cases {
        let lineage = analyze_sql(dialect, sql);
        assert_eq!(lineage.diagnostics, [], "{sql}");
        let join_names = |tables: std::collections::BTreeSet<_>| Vec::from_iter(tables).join(" ");
        assert_eq!(
            (&*join_names(lineage.read_tables), &*join_names(lineage.written_tables)),
            (expected_reads, expected_writes),
            "{sql}"
        );
    }
}

#[test]
fn invalid_statement_is_reported_with_its_location_and_skipped() {
    let sql = "\u{feff}insert into a select x from s;\r\ninsert into b select ${p}, y frm s;\r\n  call p();\r\ninsert into c select z from s;\r\nselect 'open";
    let lineage = analyze_sql(Mysql, sql);
    assert_edges(&lineage.root_edges, "a.x<s.x c.z<s.z", sql);
    let locations: Vec<_> = lineage
        .diagnostics
        .iter()
        .map(|diagnostic| (diagnostic.statement_number, diagnostic.line, diagnostic.column))
        .collect();
    assert_eq!(locations, [(2, 2, 34), (3, 3, 3), (5, 5, 8)]);
}

#[test]
fn routine_body_produces_no_edges() {
    let body = "begin if 1 then insert into a select x from s; end if; update a set b = case when c then d end; end";
    assert_cases(Mysql, &format!("create procedure p() {body}; select y from s => t.y<s.y"));
    assert_cases(
        Mysql,
        &format!("DELIMITER $$\ncreate procedure p() {body}$$\nDELIMITER ;\nselect y from s => t.y<s.y"),
    );
    assert_cases(Oracle, &format!("create or replace procedure p is n number; {body};\n/\nselect y from s => t.y<s.y"));
    let lineage = analyze_sql(Oracle, &format!("declare x number; {body}; select y from s"));
    assert_edges(&lineage.root_edges, "t.y<s.y", "a variable must not be resolved as a column");
    assert_eq!(lineage.diagnostics[0].message, "cannot trace the SQL that DECLARE executes");
}
