//! Syntax and semantics that are specific to one dialect.

use sqlstamp_lineage::Dialect::{Clickhouse, Hive, Mysql, Oracle, Postgres, Sqlite};

use crate::harness::{analyze_sql, assert_cases, assert_cases_with_schema};

#[test]
fn postgres_syntax_produces_the_expected_edges() {
    assert_cases(
        Postgres,
        r#"select "A", a, b::int, lower(c) from "S" => t.A<S.A t.a<S.a t.b<S.b t.lower<S.c

        insert into o as old (k, n) select id, v from s on conflict (k) do update set m = old.n + excluded.n
        => o.k<s.id o.n<s.v o.m<o.n,s.v

        with moved as (delete from a where old returning k, v) insert into b (k, v) select * from moved => b.k<a.k b.v<a.v

        with new as (insert into a (k) select id from s returning k) insert into b select k from new => a.k<s.id b.k<s.id

        update o set (a, b) = (select x, y from s), (c, d) = row(f.p, 1), e.part = f.q from f => o.a<s.x o.b<s.y o.c<f.p o.e<f.q

        select x into temp c from s => c.x<s.x

        create materialized view v with (fillfactor = 70) as select x from s with no data => v.x<s.x

        select u.p, u.q, u.n from s, unnest(s.a, s.b) with ordinality u (p, q, n) => t.p<s.a t.q<s.b

        select tag, e.value ->> 'k' as k from s, unnest(tags) tag, jsonb_array_elements(s.doc) e => t.tag<s.tags t.k<s.doc

        select l.m from s, lateral (select s.x + 1 as m) l => t.m<s.x

        select count(*) filter (where f) as n, percentile_cont(0.5) within group (order by x) as p, string_agg(y, ',' order by z) as l
        from s => t.n<s.f t.p<s.x t.l<s.y,s.z

        select (s.address).city, s.tags[i] as tag, make_interval(days => d) as span, current_date as today, $$;$$ as semi from s
        => t.city<s.address t.tag<s.tags,s.i t.span<s.d

        select v.b from s, lateral (values (1, s.x), (2, s.y)) v (a, b) => t.b<s.x,s.y

        insert into o (k) select x from s for update of s, u on conflict (lower(k)) do update set l[1] = concat_ws(',', variadic excluded.k)
        => o.k<s.x o.l<s.x

        merge into o using s on o.k = s.k when not matched by source then update set a = b => o.a<o.b

        create table c as table s => c.*<s.*"#,
    );
}

#[test]
fn mysql_syntax_produces_the_expected_edges() {
    assert_cases(
        Mysql,
        r#"replace into o (a) select "x" from s; insert ignore into o (b) select 'it\'s;' = y from s => o.b<s.y

        insert into o (k, n) select id, v from s on duplicate key update m = m + values(n), z = s.w
        => o.k<s.id o.n<s.v o.m<o.m,s.v o.z<s.w

        insert into o (k) select id from (select id, sum(v) as total from s) d on duplicate key update n = total => o.k<s.id o.n<s.v

        insert into o set a = (select max(x) from s), b = default => o.a<s.x

        insert into o partition (p0) (a) select cast(top as char(9) character set utf8) from s => o.a<s.top

        update ignore a, b set a.x = b.y, b.z = a.w where a.k = b.k => a.x<b.y b.z<a.w

        update a join (select k, sum(v) as total from s group by k) d using (k) set x = total => a.x<s.v

        update a join b on a.k = b.k set x = b.y => a.x<b.y? b.x<b.y?

        create table c (id int auto_increment primary key, x int) engine = InnoDB select y as x from s => c.x<s.y

        create algorithm = merge definer = `u`@`%` sql security definer view v as select x from s with check option => v.x<s.x

        select timestampdiff(day, a, b) as d, c + interval n day as e, x div 2 as h, y mod 3 as m, @v as v
        from s force index (i) lock in share mode => t.d<s.a,s.b t.e<s.c,s.n t.h<s.x t.m<s.y

        select j.v from s, json_table(s.doc, '$[*]' columns (v int path '$.v')) j => t.v<s.doc

        select group_concat(distinct a order by b separator ';') as l from s partition (p0) group by c with rollup => t.l<s.a,s.b"#,
    );
}

#[test]
fn sqlite_syntax_produces_the_expected_edges() {
    assert_cases(
        Sqlite,
        "insert or replace into [my o] (a) select 1; insert or ignore into o (a) select `x` from s => o.a<s.x

        insert into o (k) select x from s where true on conflict (k) do update set n = excluded.k => o.k<s.x o.n<s.x

        update o set a = s.x from s where s.k = o.k => o.a<s.x

        select value as v, name from s, json_each(s.doc) => t.v<s.doc t.name<s.name

        create trigger g after insert on s begin update o set a = b; insert into p select c from q; end; select x from s => t.x<s.x",
    );
}

#[test]
fn hive_syntax_produces_the_expected_edges() {
    assert_cases(
        Hive,
        r#"from s insert overwrite table a select x where k > 0 insert into table b partition (d = '1') select sum(y) as y group by k
        => a.x<s.x b.y<s.y

        with c as (select p as x, l from s) from c insert into a select x insert into b select e lateral view explode(l) v as e
        => a.x<s.p b.e<s.l

        from (select p as x from s) d join u on d.x = u.k insert overwrite table a select d.x, u.y => a.x<s.p a.y<u.y

        from s insert into s select y as x insert into b select x => s.x<s.y b.x<s.x

        insert overwrite table o partition (y = '1', d) if not exists select x, substr(at, 1, 8) from s => o.x<s.x o.d<s.at

        insert into o partition (d) (a) select x, y from s => o.a<s.x o.d<s.y

        select concat('it\'s;', "text", x) as c, info.city, m['k'] as v, a div 2 as h from s => t.c<s.x t.city<s.info t.v<s.m t.h<s.a

        select e.f, u.y from s lateral view explode(s.l) v as e join u on u.k = s.k => t.f<s.l t.y<u.y

        select x from a l tablesample (10 percent) left semi join b on l.k = b.k => t.x<a.x

        select cast(a as struct<k:int,v:array<string>>) as c, 1L + 2Y + 1.5BD + b as n from s limit 1 union all select struct(*), 1 from u
        => t.c<s.a,u.* t.n<s.b

        select explode(m) as (k, v) from s => t.k<s.m t.v<s.m

        select transform(a, b) using 'python f.py' as (x string, y int) from s => t.x<s.a,s.b t.y<s.a,s.b

        select k, v from s lateral view stack(2, 'a', a, 'b', b) u as k, v => t.v<s.a,s.b

        select filter(l, e -> e > low) as f, d + interval '1 day' as n, grouping__id as g from s group by a, b grouping sets ((a), (b))
        => t.f<s.l,s.low t.n<s.d

        use dw; set mapred.job.name=a b; create table if not exists c stored as orc tblproperties ('a' = 'b') as select x from ods.s cluster by x
        => dw.c.x<ods.s.x

        insert overwrite local directory '/x' row format delimited fields terminated by ',' select x from s =>"#,
    );
    assert_cases_with_schema(
        Hive,
        "create table o (a int, b int) partitioned by (y string, d string); create table s (x int, z int)",
        "insert overwrite table o partition (y = '1', d) select x, 1, z from s where z > date '2020-01-01' + 14 days => o.a<s.x o.d<s.z

        select x + 1 as n, n * 2 as m from s => t.n<s.x t.m<s.x",
    );
}

#[test]
fn clickhouse_syntax_produces_the_expected_edges() {
    assert_cases(
        Clickhouse,
        "select b * 2 as c, a + 1 as b, sum(x) as x from s final => t.c<s.a t.b<s.a t.x<s.x

        with a + b as total, (select max(m) from u) as top, c as (select 1) select total / top as share from s => t.share<s.a,s.b,u.m

        select x, n, l from s left array join arrayMap(e -> e + k, xs) as x, arrayEnumerate(ys) as n, l where x > 0
        => t.x<s.xs,s.k t.n<s.ys t.l<s.l

        select g.id, u.y from s array join goals as g any left join u using k => t.id<s.goals t.y<u.y

        select a > 0 ? b : c as v, p.1 as first, {day:Date} as d from s as x final sample 0.1 prewhere z limit 1 by a settings max_threads = 1
        => t.v<s.a,s.b,s.c t.first<s.p

        select * except (b) replace (a + c as a) from (select a, b, c from s) => t.a<s.a,s.c t.c<s.c

        create materialized view mv on cluster c to db.o (n UInt64, k String) as select key as k, count(v) as n from s group by k
        => db.o.k<s.key db.o.n<s.v

        alter table o on cluster c update a = b + 1 where k = 1 => o.a<o.b

        insert into o select x from s3('https://example.com/f', 'key', 'secret') => o.x<s3().x

        select a.x, b.y from a global any left join b on a.k = b.k asof left join c on a.k = c.k and a.at >= c.at => t.x<a.x t.y<b.y

        select (a + b as n) * 2 as d, n as e from view(select a, b from {db:Identifier}.s) array join [1, 2] as i order by d limit 1 union all select x, 1 from u
        => t.d<{db}.s.a,{db}.s.b,u.x t.e<{db}.s.a,{db}.s.b

        insert into o settings async_insert = 1 select start, end, from s limit 5 by start limit 10 => o.start<s.start o.end<s.end

        with final as (select x from s) select x from final format JSON => t.x<s.x",
    );
}

#[test]
fn oracle_syntax_produces_the_expected_edges() {
    assert_cases(
        Oracle,
        r#"insert all when k > 0 then into a (p) values (x) into b (q, r) values (x, seq.nextval) else into c select x, y k from s
        => a.p<s.x b.q<s.x c.x<s.x c.k<s.y

        insert /*+ append */ into o x (a, b, c) select "X", sysdate, rownum from s@far log errors reject limit unlimited => o.a<s@far.x

        select max(a) keep (dense_rank last order by b) as m, listagg(c, ',') within group (order by d) as l from s => t.m<s.a,s.b t.l<s.c,s.d

        select level as l, connect_by_root name as top, sys_connect_by_path(name, '/') as path from s
        start with up is null connect by prior id = up order siblings by name => t.top<s.name t.path<s.name

        select a.x, q'[it's]' as c from a, b where a.k = b.k(+) minus select y, z from c => t.x<a.x

        update o set (a, b) = (select x, y from s where s.k = o.k) returning a into :v => o.a<s.x o.b<s.y

        begin insert into a (p) select x from s; delete b where k = 1; commit; end;
        /
        select y from s => a.p<s.x t.y<s.y

        select * from (select k, m, v from s) pivot (sum(v) as total for m in (1 as jan, 2 as feb))
        => t.k<s.k t.jan_total<s.m,s.v t.feb_total<s.m,s.v

        select (a - b) day(9) to second as d, nth_value(c, 2) from last over (order by e) as n, j.v
        from s partition (p1) sample (10) x, json_table(x.doc format json, '$' null on error columns (v number path '$.v')) j where k ^= 1
        => t.d<s.a,s.b t.n<s.c,s.e t.v<s.doc

        select k, m, v from s unpivot (v for m in (jan as 1, feb as 'F')) => t.k<s.k t.v<s.jan,s.feb

        select to_number(x.a default 0 on conversion error) as n, c.column_value as e from s as of scn 5 x, table(x.l) c => t.n<s.a t.e<s.l

        merge into o using s on (o.k = s.k) when matched then update set o.a = s.x where s.x > 0 delete where s.gone = 1 => o.a<s.x"#,
    );
}

#[test]
fn common_warehouse_idioms_produce_the_expected_edges() {
    for (dialect, cases) in [
        (Clickhouse, r"// it's a comment
        select extract(url, 'id=(\\d+)') z, dictGetString(db.d, 'n', id) n from s => t.z<s.url t.n<s.id

        create materialized view v refresh every 1 hour append to o as select a from s => o.a<s.a"),
        (Hive, "select row_number() over (distribute by b sort by c) n from s version as of 3 => t.n<s.b,s.c

        insert overwrite table o partition (dt) select dt, to_date(paid) from s => o._c0<s.dt o.dt<s.paid"),
        (Mysql, "--it's a comment
        select a + interval '1:30' hour_minute x, if(!b, 1, 0) y from s group by a desc => t.x<s.a t.y<s.b

        insert into o (id, total) select id, amt from s on duplicate key update total = total + amt
        => o.id<s.id o.total<s.amt,o.total"),
        (Postgres, "with revenue as (select * from s) select sum(revenue) total from revenue => t.total<s.revenue

        select sum(revenue) total from s revenue => t.total<s.revenue?,s.*?

        insert into o (a) values (1), (-2), ((select b from s)), (null) => o.a<s.b

        insert into public.o select a from s; insert into z select a from o => public.o.a<s.a z.a<s.a

        create table o as select sum(a) over (rows 2 preceding exclude current row) x from s distributed by (x) => o.x<s.a"),
        (Oracle, "select listagg(a, ',' on overflow truncate) x, dbms_random.value y from s => t.x<s.a"),
        (Sqlite, "with c as (select a from s) replace into o select a from c => o.a<s.a"),
    ] {
        assert_cases(dialect, cases);
    }
    assert_eq!(analyze_sql(Postgres, "select * from crosstab('select 1') c (a int)").diagnostics.len(), 1);
}
