//! The validation of sync tasks, incremental runs, and worker crashes during a copy.

use serde_json::json;
use testkit::Database;

use crate::support::{create_project, query_sqlite, show_run, spawn_with_failpoint};

const SOURCE_QUERY: &str =
    "with recursive c(n) as (select 1 union all select n + 1 from c where n < 30000) select n from c";

#[test]
fn check_rejects_settings_that_would_duplicate_or_lose_rows() {
    let create_sync_project = |task_settings: &str| {
        let datasources = "datasources = { db.url = 'mysql://h/db', hive.url = 'hive://h', api.url = 'http://h' }";
        create_project(&format!("{datasources}\n[tasks.copy]\nkind = 'sync'\ndatasource = 'db'\n{task_settings}"))
    };
    let (full_sync, incremental_sync) = ("sql = 'select 1'", "sql = 'select * from t where at >= {@watermark}'");
    let with_watermark =
        format!("{incremental_sync}\nwatermark = {{ columns = ['at'], start = '2020-01-01 08:00:00+08:00' }}");
    for (task_settings, into, expected_error) in [
        (&*with_watermark, "datasource = 'db', table = 't'", "would duplicate them"),
        (&with_watermark, "datasource = 'db', table = 't', mode = 'replace'", "would drop the others"),
        (incremental_sync, "datasource = 'db', table = 't', key = 'id'", "needs `watermark"),
        (&with_watermark.replace("{@watermark}", "1"), "datasource = 'db', table = 't', key = 'id'", "does not use"),
        (
            &with_watermark.replace("00' }", "00', lookback = 5 }"),
            "datasource = 'db', table = 't', key = 'id'",
            "a duration",
        ),
        (full_sync, "datasource = 'db', table = 't', mode = 'upsert'", "needs `into.key`"),
        (full_sync, "datasource = 'hive', table = 't', key = 'id'", "does not support the mode upsert"),
        (full_sync, "datasource = 'api', table = 't'", "cannot be a sync target"),
        (full_sync, "datasource = 'db', table = 'a.b.c'", "schema.table"),
        (full_sync, "datasource = 'db', table = 't', keys = ['id']", "`key`"),
        (full_sync, "datasource = 'db', table = 't', where = 'a = 1'", "needs the mode replace"),
        (full_sync, "datasource = 'db', table = 't_{@dat}'", "unknown macro"),
        ("sql = 'delete from t'", "datasource = 'db', table = 't'", "must be read-only"),
    ] {
        let stderr = create_sync_project(&format!("{task_settings}\ninto = {{ {into} }}"))
            .run(&["check"])
            .assert_exit_code(2)
            .stderr;
        assert!(stderr.contains(expected_error) && stderr.contains("sqlstamp.toml:"), "{stderr}");
    }
    let valid_project =
        create_sync_project(&format!("{with_watermark}\ninto = {{ datasource = 'db', table = 't', key = 'id' }}"));
    assert_eq!(valid_project.run(&["check", "--json"]).assert_success().parse_json_lines()[0]["guarantee"], "once");
    assert!(
        valid_project
            .run(&["render", "copy"])
            .assert_success()
            .stdout
            .to_lowercase()
            .contains("from_unixtime(1577836800")
    );
}

#[test]
#[ignore = "needs PostgreSQL and MariaDB"]
fn an_incremental_sync_copies_tied_and_late_rows_but_no_stale_rows() {
    for (source, timestamp_type) in [(Database::postgres(), "timestamptz"), (Database::mariadb(), "timestamp(6) null")]
    {
        let target = Database::sqlite();
        let project = create_project(&format!(
            "datasources = {{ shop.url = '{}', copy.url = '{}' }}\n[tasks.copy]\nkind = 'sync'\ndatasource = 'shop'\n\
             sql = 'select * from orders where created >= {{@watermark}} or updated >= {{@watermark}}'\n\
             watermark = {{ columns = ['created', 'updated'], start = '2020-01-01 00:00:00', lookback = '5m' }}\n\
             into = {{ datasource = 'copy', table = 'orders', key = ['id'] }}",
            source.url(),
            target.url()
        ));
        let run_sync = |at: &str| {
            let id = project
                .run(&["trigger", "copy", "--at", at, "--json"])
                .assert_success()
                .parse_json_lines()
                .remove(0)["id"]
                .clone();
            project.run(&["up", "--until-idle"]).assert_success();
            let run = show_run(&project, id.as_str().unwrap());
            (run["state"].clone(), run["rows_affected"].as_u64())
        };
        source.execute(&format!(
            "create table orders (id int, total int, created {timestamp_type}, updated {timestamp_type})"
        ));
        let tied_rows = Vec::from_iter((1..=6000).map(|id| format!("({id}, 1, '2021-01-01 10:00:00', null)")));
        source.execute(&format!(
            "insert into orders values {}, (0, 1, '2021-01-01 12:00:00', null)",
            tied_rows.join(",")
        ));
        assert_eq!(run_sync("2021-01-02"), (json!("succeeded"), Some(6001)));

        source.execute("insert into orders values (-1, 1, '2021-01-01 11:58:00', null)");
        source.execute("update orders set total = 2, updated = '2021-01-02 09:00:00' where id = 5");
        target.execute("alter table orders rename total to renamed");
        assert_eq!(run_sync("2021-01-03").0, "dead");

        target.execute("alter table orders rename renamed to total");
        source.execute("update orders set total = 3, updated = '2021-01-03 09:00:00' where id = 5");
        assert_eq!(run_sync("2021-01-04"), (json!("succeeded"), Some(3)));
        project.run(&["dlq", "redrive", "--all"]).assert_success();
        assert_eq!(run_sync("2021-01-05"), (json!("succeeded"), Some(1)));
        assert_eq!(target.query_value("select count(*) || ' ' || sum(total) from orders"), "6002 6004");

        target.execute("drop table orders");
        assert_eq!(run_sync("2021-01-06").0, "dead");
        assert!(project.run(&["dlq", "list", "--json"]).assert_success().stdout.contains("`watermark.start`"));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_id_that_commits_after_greater_ids_is_copied() {
    let (source, target) = (Database::postgres(), Database::sqlite());
    let project = create_project(&format!(
        "datasources = {{ shop.url = '{}', copy.url = '{}' }}\n[tasks.copy]\nkind = 'sync'\ndatasource = 'shop'\n\
         sql = 'select * from orders where id >= {{@watermark}}'\nwatermark = {{ columns = ['id'], start = 0 }}\n\
         into = {{ datasource = 'copy', table = 'orders', key = ['id'] }}",
        source.url(),
        target.url()
    ));
    let sync_and_count = || {
        project.run(&["trigger", "copy"]).assert_success();
        project.run(&["up", "--until-idle"]).assert_success();
        target.count_rows("orders")
    };
    source.execute("create table orders (id serial, n int)");
    let mut slow_session = source.session();
    slow_session.execute("begin; insert into orders (n) values (0)");
    source.execute("insert into orders (n) select generate_series(1, 1000)");
    assert_eq!([sync_and_count(), sync_and_count()], [1000, 1000]);
    slow_session.execute("commit");
    assert_eq!(sync_and_count(), 1001);
}

/// Crashes a worker at each failpoint, one run each. `count_rows` returns the number of rows visible in the target.
fn check_rows_are_copied_once_across_crashes(target: &str, table: &str, count_rows: impl Fn() -> u64) {
    let project = create_project(&format!(
        "name = '{}'\ndatasources = {{ source.url = 'sqlite:source.db', target.url = '{target}' }}\n\
         [tasks.copy]\nkind = 'sync'\ndatasource = 'source'\nsql = '{SOURCE_QUERY}'\n\
         into = {{ datasource = 'target', table = '{table}' }}",
        testkit::unique_name("sync")
    ));
    // The first run creates the table; the last one appends to an existing table.
    for (completed_count, failpoint) in (0..).zip(["worker.after_commit", "sync.mid_copy:2", "worker.after_commit"]) {
        project.run(&["trigger", "copy"]).assert_success();
        spawn_with_failpoint(&project, failpoint, &["worker"]).wait().assert_exit_code(137);
        assert!(
            [completed_count, completed_count + 1].map(|runs| runs * 30_000).contains(&count_rows()),
            "{failpoint}: {}",
            count_rows()
        );
        project.run(&["up", "--until-idle"]).assert_success();
        assert_eq!(count_rows(), (completed_count + 1) * 30_000, "{failpoint}");
    }
    assert_eq!(project.run(&["runs", "--state", "succeeded", "--json"]).assert_success().parse_json_lines().len(), 3);
}

#[test]
#[ignore = "needs PostgreSQL and MariaDB"]
fn a_killed_worker_leaves_each_row_once_in_a_table() {
    for target in [Database::postgres(), Database::mariadb(), Database::sqlite()] {
        let count_rows =
            || target.try_query_rows("select 1 from copy limit 1").map_or(0, |_| target.count_rows("copy"));
        check_rows_are_copied_once_across_crashes(target.url(), "copy", count_rows);
    }
}

#[test]
#[ignore = "needs Redis"]
fn a_killed_worker_leaves_each_row_once_in_a_hash() {
    let (url, hash_key) = (testkit::get_server_url("redis"), testkit::unique_name("hash"));
    let run_redis_command = |command| {
        let mut connection = redis::Client::open(&*url).unwrap().get_connection().unwrap();
        redis::cmd(command).arg(&hash_key).query::<u64>(&mut connection).unwrap()
    };
    check_rows_are_copied_once_across_crashes(&url, &hash_key, || run_redis_command("HLEN"));
    run_redis_command("DEL");
}

#[test]
fn the_target_table_and_filter_are_rendered_like_the_sql() {
    let project = create_project(
        r#"datasources = { from.url = "sqlite:from.db", to.url = "sqlite:to.db" }
        [tasks.copy]
        kind = "sync"
        datasource = "from"
        params = { shop = "north" }
        sql = "select {@date} as day, ${shop} as shop"
        into = { datasource = "to", table = "log_$[yyyyMM]", mode = "replace", where = "day = {@date} and shop = ${shop}" }"#,
    );
    for (day, shop) in [("2020-08-30", "shop=it's"), ("2020-08-31", "shop=north"), ("2020-08-30", "shop=it's")] {
        project.run(&["run", "copy", "--at", day, "--param", shop]).assert_success();
    }
    let rows = query_sqlite(&project, "to.db", "select group_concat(day || shop order by day) from log_202008");
    assert_eq!(rows, "20200830it's,20200831north");
}
