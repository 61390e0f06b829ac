//! Name resolution in queries, with and without a catalog.

use sqlstamp_lineage::Catalog;
use sqlstamp_lineage::Dialect::{Clickhouse, Hive, Mysql, Oracle, Postgres, Sqlite};

use crate::harness::{ALL_DIALECTS, analyze_with_schema, assert_cases, assert_cases_with_schema};

#[test]
fn standard_sql_has_the_same_edges_in_every_dialect() {
    let cases = "insert into o (a, b) select x + y, 1 from s where z > 0 => o.a<s.x,s.y

        INSERT INTO O SELECT S.X FROM Dw.S => o.x<dw.s.x

        create table 汇总 as select 单价 * 数量 as 总额 from 订单 => 汇总.总额<订单.单价,订单.数量

        create view v (a) as with data as (select x from s) select x from data => v.a<s.x

        create table c as ((select x from a) union all (select y from b)) => c.x<a.x,b.y

        insert into o (with c as (select x from s) select x from c) => o.x<s.x

        insert into o ((select key, value from s)) => o.key<s.key o.value<s.value

        update o set a = (select max(s.x) from s where s.k = o.k) => o.a<s.x

        merge into o using s on (o.k = s.k) when matched then update set a = s.x
        when not matched then insert (k, a) values (k, x) => o.a<s.x o.k<s.k

        select x from a union all select y from b intersect select z from c => t.x<a.x,b.y,c.z

        select x from a except select y from b => t.x<a.x

        select sum(x) over (partition by p order by o) as w, count(*) as n from s => t.w<s.x,s.p,s.o

        select case when exists (select 1 from b where b.k = a.k) then a.x end as e from a => t.e<a.x

        select a.x in (select y from b) as e from a => t.e<a.x,b.y

        select a.x + 1, a.k, b.k from a join b on a.k = b.k => t._c0<a.x t.k<a.k t._c2<b.k

        select k from a join b using (k) => t.k<a.k

        select k from a right join b using (k) => t.k<b.k

        select k from a full join b using (k) => t.k<a.k,b.k

        with s as (select x + y as x from s) select x from s => t.x<s.x,s.y

        select j.x from (a j join b on j.k = b.k) join c on c.k = j.k => t.x<a.x";
    ALL_DIALECTS.into_iter().for_each(|dialect| assert_cases(dialect, cases));
}

#[test]
fn keywords_of_other_dialects_are_valid_identifiers() {
    let cases = "select a sort, b member, trim, interval, s.prior, format.top from s, u format, v start where cube = 1 group by rollup
        => t.sort<s.a?,u.a?,v.a? t.member<s.b?,u.b?,v.b? t.trim<s.trim?,u.trim?,v.trim? t.interval<s.interval?,u.interval?,v.interval?
        t.prior<s.prior t.top<u.top";
    [Postgres, Mysql, Sqlite, Hive, Oracle].into_iter().for_each(|dialect| assert_cases(dialect, cases));
    assert_cases(
        Clickhouse,
        "select a, view, offset, settings from s => t.a<s.a t.view<s.view t.offset<s.offset t.settings<s.settings",
    );
}

#[test]
fn sources_that_require_a_schema_are_marked_ambiguous() {
    assert_cases(
        Postgres,
        "select x from a, b => t.x<a.x?,b.x?

        select x + a.x as x from a, b => t.x<a.x,b.x?

        with c as (select y as x from a) select x from c, b => t.x<a.y

        with c as (select * from a, b) select x from c => t.x<a.x?,b.x?

        select * from a, b => t.*<a.*,b.*

        select k, a.*, v from a => t.k<a.k t.v<a.v t.*<a.*

        insert into o (p, q, r) select k, a.*, v from a => o.p<a.k o.q<a.*? o.r<a.v

        with c (p, q) as (select * from a) select q from c => t.q<a.*?

        select x from (select * from a union all select * from b) u => t.x<a.x,b.x?

        select x from a union all select * from b => t.x<a.x,b.*?

        select src from (select *, p as src from a union all select *, q from b) u => t.src<a.p,b.q

        create table c as select * from a; select x from c => c.*<a.* t.x<a.x",
    );
}

#[test]
fn schema_resolves_wildcards_and_unqualified_columns() {
    let schema = "create table public.a (k int primary key, x numeric(10, 2) check (x > 0), constraint u unique (x));
                  create table b (k int, y text); create table o (p int, q int, r int);
                  alter table only b add constraint pk primary key (k);
                  create view v as select x as w from a; create table copy (like b including all)";
    assert_cases_with_schema(
        Postgres,
        schema,
        "select x, y from a, b => t.x<a.x t.y<b.y

        insert into o select * from a join b using (k) => o.p<a.k o.q<a.x o.r<b.y

        insert into o select * from b natural join a => o.p<b.k o.q<b.y o.r<a.x

        insert into o select y from b => o.p<b.y

        select * from v, copy => t.w<v.w t.k<copy.k t.y<copy.y

        select (select max(x) from b) as m from a => t.m<a.x

        select z from a, unlisted => t.z<unlisted.z

        select a.added from a, b => t.added<a.added

        select to_jsonb(unlisted) as j from unlisted where 1 between symmetric 2 and 0 => t.j<unlisted.*

        select to_jsonb(r) as j from b r => t.j<b.k,b.y",
    );
    let lineage = analyze_with_schema(Postgres, schema, "select x,\n  nope from a, b");
    assert_eq!(lineage.root_edges.len(), 1);
    assert_eq!(
        lineage.diagnostics[0].to_string(),
        "statement 1, line 2, column 3: no table in scope has the column `nope`"
    );
    let lineage = analyze_with_schema(Postgres, schema, "select * from a union select * from o");
    assert_eq!(lineage.diagnostics[0].message, "the operands of UNION have 2 and 3 columns");
    let lineage = analyze_with_schema(Mysql, "create table o (p int)", "insert into o select x, y from a");
    assert_eq!(
        (lineage.root_edges.len(), &*lineage.diagnostics[0].message),
        (0, "wrong number of values for `o`: expected 1, found 2")
    );
}

#[test]
fn schema_is_loaded_from_the_ddl_of_every_dialect() {
    let definitions = [
        (
            Mysql,
            "CREATE TABLE `s` (`a` int unsigned NOT NULL, b enum('x','y') COMMENT 'b, c', KEY `i` (`a`)) ENGINE=InnoDB",
        ),
        (
            Hive,
            "create external table s (a map<string,array<int>>) partitioned by (b string) row format serde 'c' with serdeproperties ('k' = 'v') location '/x'",
        ),
        (
            Clickhouse,
            "create table s on cluster c (a Enum8('x' = 1), m Date materialized today(), b String codec(ZSTD), index i a type minmax granularity 1) engine = Log",
        ),
        (
            Oracle,
            "CREATE TABLE \"S\" (\"A\" NUMBER(*,0) NOT NULL ENABLE, B VARCHAR2(9 CHAR)) PCTFREE 10 TABLESPACE \"X\"\n/\n",
        ),
        (Sqlite, "create table if not exists [s] (a, 'b' text, primary key (a)) without rowid"),
        (
            Postgres,
            "\\restrict k\ncreate table p (a int, b int);\ncreate table s partition of p for values in (1);\ncopy p from stdin;\n1\tit's\n\\.\n",
        ),
    ];
    for (dialect, schema) in definitions {
        assert_cases_with_schema(dialect, schema, "insert into o (p, q) select * from s => o.p<s.a o.q<s.b");
    }
}

#[test]
fn catalog_normalizes_added_names_and_rejects_ambiguous_lookups() {
    let mut catalog = Catalog::default();
    catalog.add_table(Oracle, "DW.S", ["A", "Mixed"]);
    catalog.add_table(Postgres, "one.u", ["a"]);
    catalog.add_table(Postgres, "two.u", ["b"]);
    assert_eq!(catalog.get_columns("s").unwrap(), ["a".into(), "Mixed".into()]);
    assert_eq!((catalog.get_columns("ods.s"), catalog.get_columns("u")), (None, None));
}

#[test]
fn recursive_ctes_include_the_sources_of_every_operand() {
    assert_cases(
        Postgres,
        "with recursive r as (select * from a union all select b.* from r, b) select x from r => t.x<a.x,b.x?

        with recursive p as (select x from q), q as (select y as x from a) select x from p => t.x<a.y

        with recursive r (x) as (select y from a union all select b.z from r, b)
        search depth first by x set o cycle x set seen using path select x from r => t.x<a.y,b.z

        create recursive view v (n) as select x from a union all select v.n + b.y from v, b => v.n<a.x,b.y

        with r as (select x from a union all select y from r) select x from r => t.x<a.x,r.y",
    );
    for dialect in [Oracle, Sqlite] {
        assert_cases(
            dialect,
            "with r (x) as (select y from a union all select x + z from r, b) select x from r => t.x<a.y,b.z",
        );
    }
}

#[test]
fn unresolved_macros_are_analyzed_as_names_or_literals() {
    let cases = "insert into o_{@date-1} (a, b) select x + ${n}, $[yyyyMMdd-1] from ${db}.s_$[yyyyMM] where d = {@date}
        => o_{@date-1}.a<${db}.s_$[yyyyMM].x

        select x, '${p}' as p, {@now} as at, {@hour}000 as ms from !{Table} where k in (${ks}) and j = 'it''s ${x}' => t.x<!{Table}.x

        select date ${d} as d, sum(x) over (rows ${n} preceding) as w from s where k = \"'\"${k}\"'\" fetch first ${n} rows only => t.w<s.x

        select amount_${m} as a, !{raw} as b from s -- ${unclosed
        => t.a<s.amount_${m} t.b<s.!{raw}?";
    ALL_DIALECTS.into_iter().for_each(|dialect| assert_cases(dialect, cases));
}
