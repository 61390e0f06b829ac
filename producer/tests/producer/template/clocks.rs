//! Which clock functions are pinned, which stay live and which are rejected.

use shared::sql::Dialect::{self, *};
use sqlstamp_producer::template::ClockMode;

use super::fixture::Fixture;

/// In each of `texts`, the words `pinned` and `live` stand for a `current_timestamp` that must be pinned or unchanged.
#[track_caller]
fn assert_pins(dialect: Dialect, texts: &[&str]) {
    let fixture = Fixture::for_dialect(dialect);
    let pinned_sql = fixture.render("current_timestamp");
    for text in texts {
        let text = text.replace("live", "current_timestamp");
        fixture.assert_renders(&text.replace("pinned", "current_timestamp"), &text.replace("pinned", &pinned_sql));
    }
}

#[test]
fn only_clocks_in_stored_definitions_stay_live() {
    assert_pins(
        Postgres,
        &[
            "create table t (a date default live, check (a < live)); delete from t where a < pinned",
            "create temp table t as with c as (select 1) select * from u where a < pinned",
            "create table p partition of t for values from (pinned) to (maxvalue)",
            "alter table t alter a type date using least(a, pinned), alter a set default live",
            "create materialized view v as select live; refresh materialized view v; select 1 where a < pinned",
            "create function f() returns table (a date) as $$ select 1; select live $$ language sql; call p(pinned)",
            "create procedure p() begin atomic select 1; insert into t values (live); end; call p(pinned)",
            "create policy p on t using (a < live); create rule r as on insert to t do (select 1; select live)",
            "do $$ declare a date := pinned; begin if a < pinned then create view v as select live; end if; \
             execute $q$ delete from t where a < pinned $q$; execute 'create view w as select live'; end $$",
            "select $$live$$, 'live' /* live */",
            "select *, 'live' from crosstab($$select a, b, c from t where d < pinned$$) c (a int), f('live')",
            "create or replace temp view v as select * from t where a < pinned; create view temp as select live",
            "create function pg_temp.f(a date) returns boolean as $$ select a < pinned $$ language sql",
        ],
    );
    assert_pins(
        Mysql,
        &[
            "create table t (a datetime default live on update live) select * from u where a < pinned",
            "alter table t modify a datetime default live on update live",
            "create definer = a@b trigger g before insert on t for each row begin set new.a = live; set new.b = live; end; do pinned",
            "delimiter $$\ncreate procedure p() begin select 1; select live; end$$\ndo pinned$$",
            "create event e on schedule at live do delete from t where a < live; /*!50001 do pinned */",
        ],
    );
    assert_pins(
        Sqlite,
        &[
            "create trigger g after insert on t begin select 1; update t set a = live; end; delete from t where a < pinned",
            "create view temp.v as select * from t where a < pinned",
        ],
    );
    assert_pins(
        Clickhouse,
        &[
            "alter table query on cluster c delete where a < pinned; alter table t modify ttl a delete where a < live",
            "create table t (a DateTime default live) engine = Log as select * from u where a < pinned",
            "create materialized view v to t as select live",
        ],
    );
    assert_pins(
        Oracle,
        &["create procedure p as begin null; x := live; end;\n/\nbegin delete from t where a < pinned; end;"],
    );
}

#[test]
fn names_that_resemble_clock_functions_are_unchanged() {
    for (dialect, text) in [
        (
            Postgres,
            "select app.now(), 1 as current_date, t.current_time, now, sysdate, today(), age(a, b), age(c.relfrozenxid)",
        ),
        (
            Postgres,
            "select 'now', 'today'::text, 'nowhere'::date from t where label = 'today' or a <> text 'now' or j ->> 'now' = ''",
        ),
        (Postgres, "insert into age (a) values ('now'::text)"),
        (Postgres, "insert into s.t (at, label) values (f(1, 2), 'today'), (null, 'now')"),
        (Postgres, "insert into t (n, \"Day_Name\") select count(*), 'today' as x from u"),
        (Postgres, "update t set status = 'now' where 'today' = t.kind and j ->> 'a' = 'now' and lower(a) != 'now'"),
        (Postgres, "select coalesce(note, 'now'), case when a then 'today' end from t where mode not in ('a', 'now')"),
        (Clickhouse, "with 1 as today select a from t where a > today and t.now - 1 > `now`"),
        (
            Mysql,
            "select @current_date, `current_date`, db.now(), unix_timestamp(a), curdate, \"now()\", timestamp from t # now()",
        ),
        (
            Sqlite,
            "select 'now', date(a), strftime('now', a), date(replace(a, 'now', '')), time, :current_date, [current_time]",
        ),
        (Clickhouse, "select today, t.now(), toDate('now')"),
        (Hive, "select unix_timestamp(a, 'yyyy'), `current_date`"),
        (Oracle, "select :sysdate, t.sysdate, \"SYSDATE\", q'[sysdate]', now() from t"),
    ] {
        Fixture::for_dialect(dialect).assert_renders(text, text);
    }
}

#[test]
fn storing_an_unmodified_clock_needs_an_explicit_clock_mode() {
    for (dialect, text) in [
        (Postgres, "update t set a = 1, b[1] = (now()) from u"),
        (Postgres, "update t set (a, b) = row(1, current_date)"),
        (Postgres, "update t set a = (select now())"),
        (Postgres, "insert into t (a, b) values (1, null), (2, 'now'::timestamp) returning a"),
        (Postgres, "with c as (select 1) insert into t select distinct on (a) now() at, a from c"),
        (Postgres, "insert into t with c as (select 1) select null union all (select current_timestamp(3) as a)"),
        (Postgres, "insert into t values (1) on conflict (a) do update set b = pg_catalog.now() where t.a > 0"),
        (Postgres, "merge into t using u on t.a = u.a when not matched then insert (a) values (now())"),
        (
            Postgres,
            "merge into t using u on true when matched then update set a = now() when not matched then do nothing",
        ),
        (Postgres, "do $$ begin if true then update t set a = now(); end if; end $$"),
        (Postgres, "create table t as select now() as a"),
        (Mysql, "insert into t values (1) on duplicate key update a = values(a), b = now()"),
        (Mysql, "replace t set a = unix_timestamp()"),
        (Mysql, "insert ignore into t value (curdate())"),
        (Mysql, "update t join u on t.a = u.a set t.b = utc_timestamp order by a"),
        (Mysql, "load data infile 'f' into table t character set utf8 fields terminated by ',' (a) set b = now()"),
        (Sqlite, "insert or replace into t values (datetime('now', 'localtime'))"),
        (Sqlite, "update t set a = strftime('%s', 'now')"),
        (Sqlite, "insert into t select date()"),
        (Clickhouse, "alter table t update a = now('UTC') where 1"),
        (Hive, "from u insert overwrite table t partition (d = 1) select a, current_date"),
        (Oracle, "insert all into t values (1) into u values (sysdate) select 1 from dual"),
        (
            Oracle,
            "insert all when a > 0 then into t values (1) when a < 0 then into u values (sysdate) select a from v",
        ),
    ] {
        let mut fixture = Fixture::for_dialect(dialect);
        fixture.assert_rejects(text, "write {@now} for the scheduled time or {@live_now} for the time of execution");
        fixture.clock_mode = ClockMode::Pinned;
        assert_ne!(fixture.render(text), text);
        fixture.clock_mode = ClockMode::Live;
        fixture.assert_renders(text, text);
    }
}

#[test]
fn a_clock_in_a_comparison_or_expression_is_pinned() {
    assert_pins(
        Postgres,
        &[
            "update t set a = pinned - interval '1 day', b = f(1, pinned), c = (pinned) + d, e = a = pinned where f = pinned",
            "update t set a = case when b = pinned then 1 end returning a, pinned",
            "insert into t select a, pinned at time zone 'utc' from u where b in (c, pinned) group by a, pinned",
            "insert into t values (1) on conflict (a) do update set a = 1 where b = pinned",
            "select * from (values (pinned)) v for update",
        ],
    );
    assert_pins(Mysql, &["set @a = pinned", "do insert('a', 1, 1, pinned), replace('a', 'b', pinned)"]);
    Fixture::for_dialect(Mysql).assert_renders(
        "update t set a = {@now}, b = {@live_now}",
        "update t set a = FROM_UNIXTIME(1598897107), b = now()",
    );
}

#[test]
fn a_clock_that_cannot_be_pinned_is_rejected() {
    for (dialect, text) in [
        (Postgres, "select * from t where a >= 'today'"),
        (Postgres, "select * from t where a between '2020-01-01' and 'now'"),
        (Postgres, "select * from t where day = 'today'"),
        (Postgres, "select * from t where 'Yesterday' <> t.due"),
        (Postgres, "select * from t where date(at) in ('today', '2020-01-01')"),
        (Postgres, "select 'now' - at from t"),
        (Postgres, "select coalesce(ended, 'now') from t"),
        (Postgres, "update t set seen = 'now'"),
        (Postgres, "insert into t values (1, 'now')"),
        (Postgres, "insert into t (label, at) values ('a', null), ('b', 'now')"),
        (Postgres, "insert into t (label, at) select f(a, b), 'today' from u"),
        (Clickhouse, "select * from t where at > now - interval 1 hour"),
        (Clickhouse, "select * from t where day = TODAY"),
        (Postgres, "select '[yesterday,today)'::daterange"),
        (Postgres, "do 'begin perform now(); end'"),
        (Postgres, "do $$ begin execute 'delete from ' || t || ' where a < now()'; end $$"),
        (Postgres, "do $$ begin execute format($q$ delete from %I where a < current_date $q$, t); end $$"),
        (Postgres, "select dblink_exec('c', 'delete from t where a < current_date - 7')"),
        (Postgres, "do $$ begin w := ' where a < now()'; q := 'delete from t' || w; execute q; end $$"),
        (Postgres, "do $$ begin select 'delete from t where a < now()' into q; execute q; end $$"),
        (Postgres, "do $$ begin for r in select 'select now()' q loop execute r.q; end loop; end $$"),
        (Mysql, "set @w = ' where a < now()'; set @s = concat('delete from t', @w); prepare s from @s"),
        (Mysql, "select concat('select now()', '') into @s; prepare s from @s"),
        (Oracle, "begin open c for 'select sysdate from dual'; end;"),
        (Hive, "select * from t where a > date 'yesterday'"),
        (Mysql, "prepare s from 'select now()'"),
        (Mysql, "set @s = concat('delete from ', @t, ' where a < curdate()'); prepare s from @s; execute s"),
        (Mysql, "select @@session.timestamp"),
        (Mysql, "select now(${x})"),
        (Oracle, "begin execute immediate 'delete from t where a < sysdate'; end;"),
    ] {
        let mut fixture = Fixture::for_dialect(dialect).with_argument("3");
        fixture.assert_rejects(text, "or set clock = \"live\"");
        fixture.clock_mode = ClockMode::Live;
        fixture.assert_renders(text, &text.replace("${x}", "3"));
    }
    Fixture::for_dialect(Postgres).with_argument("Today").assert_rejects("select ${x}::date", "would read the clock");
    Fixture::for_dialect(Postgres)
        .with_argument("today")
        .assert_rejects("select 1 from t where day = ${x}", "would read the clock");
    Fixture::for_dialect(Postgres)
        .with_argument("now")
        .assert_renders("insert into t values (${x})", "insert into t values ('now')");
    Fixture::for_dialect(Postgres).with_argument("now").assert_renders("select ${x} = 'now'", "select 'now' = 'now'");
    Fixture::for_dialect(Sqlite).with_argument("now").assert_rejects("select date('${x}')", "would read the clock");
    Fixture::for_dialect(Postgres)
        .with_argument("today")
        .assert_renders("select ${x}, {@live_now}", "select 'today', now()");
    Fixture::for_dialect(Postgres).with_argument("current_date").assert_rejects("select !{x}", "cannot be pinned");
}

#[test]
fn clocks_in_a_raw_default_are_pinned() {
    Fixture::for_dialect(Mysql)
        .with_default("'a < now()'")
        .assert_renders("do !{x}", "do a < FROM_UNIXTIME(1598897107)");
    Fixture::for_dialect(Mysql)
        .with_default("'now()'")
        .assert_rejects("update t set a = !{x}", "in the default of `x`");
}

#[test]
fn clickhouse_hive_and_oracle_have_their_own_replacements() {
    for (dialect, text, expected) in [
        (Clickhouse, "now('UTC'), yesterday()", "toDateTime(1598897107, 'UTC'), (toDate(toDateTime(1598897107)) - 1)"),
        (Clickhouse, "now64(6, 'UTC')", "toDateTime64(toDecimal128('1598897107.000000000', 9), 6, 'UTC')"),
        (
            Hive,
            "current_date(), unix_timestamp()",
            "CAST(from_unixtime(1598897107, 'yyyy-MM-dd') AS DATE), CAST(1598897107 AS BIGINT)",
        ),
        (
            Oracle,
            "localtimestamp(3)",
            "CAST(TIMESTAMP '2020-08-31 18:05:07 +00:00' AT TIME ZONE SESSIONTIMEZONE AS TIMESTAMP(3))",
        ),
        (
            Oracle,
            "SYSDATE-1",
            "CAST(TIMESTAMP '2020-08-31 18:05:07 +00:00' AT TIME ZONE TO_CHAR(SYSTIMESTAMP, 'TZH:TZM') AS DATE)-1",
        ),
    ] {
        Fixture::for_dialect(dialect).assert_renders(text, expected);
    }
}

#[test]
fn a_value_is_escaped_in_sql_that_a_function_executes() {
    let fixture = Fixture::for_dialect(Postgres).with_argument("z' or '1'='1");
    fixture.assert_renders(
        "select crosstab($$select '${x}'$$), ${x}",
        "select crosstab($$select 'z'' or ''1''=''1'$$), 'z'' or ''1''=''1'",
    );
    for text in
        ["select dblink('c', 'select ''${x}'' as a')", "do $$ begin w := '${x}'; execute 'select ' || w; end $$"]
    {
        assert!(fixture.try_render(text).is_err(), "{text}");
    }
    fixture.render("do $$ begin v := ${x}; execute 'select $1, ' || quote_literal(v) using v; end $$");
}

#[test]
fn placeholders_and_clocks_are_found_after_comments_and_client_commands() {
    let fixture = Fixture::for_dialect(Clickhouse).with_argument("a");
    fixture
        .assert_renders("select 1 // it's ${x}\n, ${x}, now()", "select 1 // it's ${x}\n, 'a', toDateTime(1598897107)");
    fixture.assert_renders("select\u{a0}now()\u{3000}, 1\u{a0}", "select\u{a0}toDateTime(1598897107)\u{3000}, 1\u{a0}");
    let hive = "dfs -rm /t/*;\nset hivevar:day=$[yyyy-MM-dd];\nselect {@date}";
    Fixture::for_dialect(Hive).assert_renders(hive, "dfs -rm /t/*;\nset hivevar:day=2020-09-01;\nselect 20200901");
}
