//! ClickHouse and Hive through the binary: the partition example, and workers that are killed during a statement.

use serde_json::json;
use testkit::{Database, Project};

use crate::support::{create_project, list_dead_letters};

#[test]
#[ignore = "needs ClickHouse"]
fn the_example_drops_and_reloads_a_daily_partition() {
    let database = Database::clickhouse();
    let project = create_project(include_str!("../../../examples/clickhouse-partition/sqlstamp.toml"));
    project.env("CLICKHOUSE_URL", database.url());
    project.run(&["run", "create_tables"]).assert_success();
    database.execute("insert into visits values ('2020-08-30', 'a'), ('2020-08-30', 'b'), ('2020-08-31', 'a')");
    project.run(&["run", "reload_day", "--at", "2020-09-01 02:30"]).assert_success();
    // The second run reloads the same rows that it drops.
    for _ in 0..2 {
        let output = project.run(&["run", "reload_day", "--param", "day=2020-08-30", "--json"]).assert_success();
        assert_eq!(output.parse_json_lines()[0]["rows"], json!([["2020-08-30", "2"]]));
    }
    assert_eq!(
        (database.count_rows("daily_visits"), database.count_rows("daily_visits where day = '2020-08-31'")),
        (3, 1)
    );
}

/// Kills a worker when `is_running` returns true, then drains the queue with another. Returns the project and the
/// dead letters' errors.
fn kill_worker_during_statement(
    database: &Database,
    sql: &str,
    idempotent: bool,
    is_running: impl Fn() -> bool,
) -> (Project, Vec<String>) {
    let project = create_project(&format!("datasources.db.url = '{}'", database.url()));
    let message = json!({"id": "r", "task": "t", "datasource": "db", "sql": sql, "idempotent": idempotent});
    project.run_with_input(&["enqueue"], message.to_string().as_bytes()).assert_success();
    let mut worker = project.spawn(&["worker"]);
    testkit::wait_until("the statement", is_running);
    worker.kill();
    project.run(&["worker", "--until-idle"]);
    let errors = list_dead_letters(&project).iter().map(|letter| letter["error"].to_string()).collect();
    (project, errors)
}

#[test]
#[ignore = "needs ClickHouse"]
fn on_clickhouse_the_next_worker_waits_for_the_orphaned_query_and_dead_letters_the_run() {
    for idempotent in [false, true] {
        let database = Database::clickhouse18();
        database.execute("create table hits (n UInt64) engine = MergeTree order by n");
        let table = format!("{}.hits", database.name());
        let sql = format!(
            "truncate table hits; insert into {table} select sum(sleep(1)) from numbers(5) settings max_block_size = 1"
        );
        let is_running =
            || database.count_rows(&format!("system.processes where query like 'insert into {table}%'")) == 1;
        let (project, errors) = kill_worker_during_statement(&database, &sql, idempotent, is_running);
        assert_eq!((database.count_rows("hits"), errors.len()), (1, usize::from(!idempotent)));
        if !idempotent {
            assert!(errors[0].contains("statement 1 took effect, and statements from 2 on may have"), "{errors:?}");
            database.execute("insert into hits values (9)");
            project.run(&["dlq", "redrive", "--all"]).assert_success();
            project.run(&["worker", "--until-idle"]).assert_success();
            assert_eq!((database.count_rows("hits"), database.count_rows("hits where n = 9")), (1, 0));
        }
    }
}

#[test]
#[ignore = "needs Spark"]
fn on_hive_the_next_worker_dead_letters_a_partially_applied_run() {
    let database = Database::hive();
    database.execute("create table hits (n string) stored as orc");
    let format_property_call =
        |call: &str| format!("reflect('java.lang.System', '{call}Property', '{}'", database.name());
    let slow_expression =
        format!("concat({}, 'on'), reflect('java.lang.Thread', 'sleep', 600000L))", format_property_call("set"));
    let sql = format!("insert into hits values ('first'); insert into hits select {slow_expression} from range(1)");
    let (_, errors) = kill_worker_during_statement(&database, &sql, false, || {
        database.query_value(&format!("select {})", format_property_call("get"))) == "on"
    });
    assert!(errors.len() == 1 && errors[0].contains("statement 1 took effect"), "{errors:?}");
    assert_eq!(database.count_rows("hits"), 1);
}
