//! The scheduler and the commands on runs, with a real worker and the real clock.

use serde_json::{Value, json};
use testkit::{Database, Project, Proxy, unique_name, wait_until};

use crate::support::{count_sleeping_queries, create_project, format_settings, list_dead_letters, show_run};

const EVERY_SECOND: &str = "cron = '* * * * * ?'";
const INSERT_TIMESTAMP: &str = "sql = 'insert into hits values ({@date_timestamp})'";

fn create_hits_table(database: Database) -> Database {
    database.execute("create table hits (at bigint)");
    database
}

fn format_task(key: &str, settings: &str) -> String {
    format!("[tasks.{key}]\ndatasource = 'db'\n{settings}\n")
}

fn list_runs(project: &Project, filter: &[&str]) -> Vec<Value> {
    project.run(&[&["runs", "--json", "--limit", "100000"], filter].concat()).assert_success().parse_json_lines()
}

fn get_state(project: &Project, id: &str) -> Value {
    show_run(project, id)["state"].clone()
}

/// Asserts that every second from the first to the last has exactly one row.
fn assert_no_gap_or_duplicate(database: &Database) {
    let counts = &database.query_rows("select count(*), count(distinct at), max(at) - min(at) + 1 from hits")[0];
    assert!(counts[0] == counts[1] && counts[1] == counts[2], "{counts:?}");
}

#[test]
fn trigger_waits_for_the_result_and_show_prints_it() {
    let database = create_hits_table(Database::sqlite());
    let tasks = format_task("good", "sql = \"select ${n} as n, null as gap, '茶' as tea\"")
        + &format_task("bad", "sql = 'selec 1'");
    let project = create_project(&format_settings("timezone = 'Asia/Shanghai'", &database, &tasks));
    let _up = project.spawn(&["up"]);
    let result = project.run(&["trigger", "good", "--at", "2020-08-31 17:05", "--param", "n=5", "--wait", "--json"]);
    let result = result.assert_success().parse_json_lines().remove(0);
    assert_eq!((&result["id"], &result["rows"]), (&json!("good@2020-08-31T09:05:00Z"), &json!([["5", null, "茶"]])));
    let output = project.run(&["show", "good@2020-08-31T09:05:00Z"]).assert_success().stdout;
    assert!(
        output.contains("2020-08-31T17:05:00+08:00") && output.contains("select 5 as n") && output.contains("NULL")
    );
    project.run(&["trigger", "good", "--at", "2020-08-31 17:05", "--param", "n=6"]).assert_exit_code(2);
    project.run(&["show", "absent"]).assert_exit_code(2);

    assert!(project.run(&["trigger", "bad", "--wait"]).assert_exit_code(1).stderr.contains("syntax error"));
    let dead_run = list_runs(&project, &["--state", "dead"]).remove(0);
    assert_eq!((&dead_run["task"], &dead_run["attempts"]), (&json!("bad"), &json!(1)));
    project.write_file("sqlstamp.toml", format_settings("", &database, &tasks.replace("selec 1", "select 1")));
    let rerun = project
        .run(&["rerun", dead_run["id"].as_str().unwrap(), "--wait", "--json"])
        .assert_success()
        .parse_json_lines()
        .remove(0);
    assert_eq!((&rerun["scheduled_for"], &rerun["rerun_of"]), (&dead_run["scheduled_for"], &dead_run["id"]));
}

#[test]
fn trigger_publishes_without_a_scheduler_and_warns_that_reports_are_not_recorded() {
    let database = create_hits_table(Database::sqlite());
    let project = create_project(&format_settings("", &database, &format_task("t", INSERT_TIMESTAMP)));
    let mut waiting_trigger = project.spawn(&["trigger", "t", "--wait"]);
    waiting_trigger.wait_for_log("no scheduler is recording");
    project.run(&["worker", "--until-idle"]).assert_success();
    assert_eq!(database.count_rows("hits"), 1);
    assert!(waiting_trigger.wait().assert_exit_code(1).stderr.contains("stopped waiting"));
}

#[test]
fn a_backfill_also_runs_dependent_tasks() {
    let database = create_hits_table(Database::sqlite());
    let tasks = format_task("t", &format!("cron = '0 * * * *'\n{INSERT_TIMESTAMP}"))
        + &format_task("next", "after = 't'\ndelay = '1s'\nsql = 'select 1'");
    let project = create_project(&format_settings("timezone = 'Europe/Berlin'", &database, &tasks));
    let backfill_args =
        ["backfill", "t", "--from", "2026-10-25", "--to", "2026-10-25 23:00", "--parallel", "3", "--json"];
    assert_eq!(
        project.run(&[&backfill_args[..], &["--dry-run"]].concat()).assert_success().parse_json_lines().len(),
        25
    );
    assert_eq!(list_runs(&project, &[]).len(), 0);
    assert_eq!(project.run(&backfill_args).assert_success().parse_json_lines()[0]["created"], 25);
    project.run(&["up", "--until-idle"]).assert_success();
    assert_eq!((database.count_rows("hits"), list_runs(&project, &["--state", "succeeded"]).len()), (25, 50));
    assert_eq!(project.run(&backfill_args).assert_success().parse_json_lines()[0]["left_alone"], 25);
    let _up = project.spawn(&["up"]);
    let rerun_output = project.run(&[&backfill_args[..], &["--rerun", "--wait"]].concat()).assert_success();
    assert_eq!(rerun_output.parse_json_lines()[0]["runs"]["succeeded"], 25);
}

#[test]
fn edited_definitions_are_reloaded_and_a_paused_task_does_not_fire() {
    let database = create_hits_table(Database::sqlite());
    let project = create_project(&format_settings("include = ['tasks/*.toml']", &database, ""));
    project.write_file("tasks/a.toml", format_task("a", &format!("{EVERY_SECOND}\nsql_file = 'a.sql'")));
    project.write_file("tasks/a.sql", "insert into hits values (1)");
    let mut up = project.spawn(&["up"]);
    wait_until("the first definition runs", || database.count_rows("hits") > 0);
    project.write_file("tasks/a.sql", "insert into hits values (2)");
    wait_until("the edited SQL runs", || database.count_rows("hits where at = 2") > 0);

    project.write_file("tasks/a.toml", "[tasks.a\n");
    project
        .write_file("tasks/b.toml", format_task("b", &format!("{EVERY_SECOND}\nsql = 'insert into hits values (3)'")));
    up.wait_for_log("a.toml:1:");
    let initial_row_count = database.count_rows("hits where at = 2");
    wait_until("runs of both tasks", || {
        database.count_rows("hits where at = 2") > initial_row_count + 1 && database.count_rows("hits where at = 3") > 0
    });

    project.run(&["pause", "b"]).assert_success();
    assert_eq!(project.run(&["tasks", "--json"]).assert_success().parse_json_lines()[0]["state"], "paused");
    let (run_count, initial_row_count) =
        (list_runs(&project, &["--task", "b"]).len(), database.count_rows("hits where at = 2"));
    wait_until("two more fire times", || database.count_rows("hits where at = 2") > initial_row_count + 1);
    assert_eq!(list_runs(&project, &["--task", "b"]).len(), run_count);
    project.run(&["resume", "b"]).assert_success();
    wait_until("a run after the resume", || {
        list_runs(&project, &["--task", "b", "--state", "succeeded"]).len() > run_count
    });
    up.terminate().assert_success();
}

#[test]
fn a_dead_letter_that_the_broker_has_lost_is_redriven_from_the_store() {
    let database = Database::sqlite();
    let project = create_project(&format_settings("", &database, &format_task("t", INSERT_TIMESTAMP)));
    let ids =
        ["2020-01-01", "2020-01-02"].map(|day| project.run(&["trigger", "t", "--at", day]).assert_success().stdout);
    let [lost_id, purged_id] = [ids[0].trim(), ids[1].trim()];
    project.run(&["up", "--until-idle"]).assert_success();
    project.run(&["dlq", "purge", purged_id]).assert_success();
    project.run(&["dlq", "redrive", purged_id]).assert_exit_code(1);
    project.run(&["up", "--until-idle"]).assert_success();
    assert!(project.run(&["dlq", "redrive", purged_id]).assert_exit_code(1).stderr.contains("purged, not dead"));

    let state_files = std::fs::read_dir(project.path().join(".sqlstamp")).unwrap().map(Result::unwrap);
    for file in state_files.filter(|file| file.file_name().to_string_lossy().starts_with("queue.db")) {
        std::fs::remove_file(file.path()).unwrap();
    }
    assert_eq!(list_dead_letters(&project).len(), 0);
    let database = create_hits_table(database);
    project.run(&["dlq", "redrive", lost_id]).assert_success();
    project.run(&["up", "--until-idle"]).assert_success();
    assert_eq!(
        (get_state(&project, lost_id), database.query_value("select at from hits")),
        (json!("succeeded"), "1577836800".into())
    );
}

#[test]
fn a_scheduler_with_no_valid_task_does_not_start() {
    let project = create_project("[tasks.t]\nsql = 'select 1'");
    assert!(project.run(&["scheduler"]).assert_exit_code(2).stderr.contains("needs a `datasource`"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn cancel_stops_a_running_query() {
    let database = create_hits_table(Database::postgres());
    let project = create_project(&format_settings(
        "",
        &database,
        &format_task("t", "sql = 'insert into hits select 1 from pg_sleep(600)'"),
    ));
    let _up = project.spawn(&["up"]);
    let id = project.run(&["trigger", "t"]).assert_success().stdout;
    wait_until("the running state", || {
        get_state(&project, id.trim()) == "running" && count_sleeping_queries(&database) == 1
    });
    project.run(&["cancel", id.trim()]).assert_success();
    wait_until("the cancelled state", || get_state(&project, id.trim()) == "cancelled");
    assert_eq!((count_sleeping_queries(&database), database.count_rows("hits")), (0, 0));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn either_of_two_schedulers_can_be_killed() {
    let (database, store) = (create_hits_table(Database::sqlite()), Database::postgres());
    let tasks = format_task("t", &format!("{EVERY_SECOND}\n{INSERT_TIMESTAMP}"));
    let project = create_project(&format_settings(&format!("store = '{}'", store.url()), &database, &tasks));
    let mut schedulers = [project.spawn(&["scheduler"]), project.spawn(&["scheduler"])];
    let _worker = project.spawn(&["worker"]);
    for (index, row_count) in [(0, 2), (1, 4)] {
        wait_until("runs succeed", || database.count_rows("hits") >= row_count);
        schedulers[index].kill();
        let initial_row_count = database.count_rows("hits");
        wait_until("runs from the remaining scheduler", || database.count_rows("hits") > initial_row_count + 1);
        schedulers[index] = project.spawn(&["scheduler"]);
    }
    assert_no_gap_or_duplicate(&database);
}

#[test]
#[ignore = "needs PostgreSQL and RabbitMQ"]
fn the_scheduler_survives_store_and_broker_outages() {
    let (database, store_database) = (create_hits_table(Database::sqlite()), Database::postgres());
    let (store, broker) = (Proxy::start(store_database.url()), Proxy::start(&testkit::get_server_url("rabbitmq4")));
    let top_level_settings = format!(
        "name = '{}'\nstore = '{}?sslmode=disable'\nbroker = '{}'",
        unique_name("outage"),
        store.url(),
        broker.url()
    );
    let tasks =
        format_task("t", &format!("{EVERY_SECOND}\n{INSERT_TIMESTAMP}")) + &format_task("manual", "sql = 'select 1'");
    let project = create_project(&format_settings(&top_level_settings, &database, &tasks));
    broker.reject_connections();
    let trigger_output = project.run(&["trigger", "manual"]).assert_success();
    assert!(trigger_output.stderr.contains("the run is stored"), "{}", trigger_output.stderr);
    store.reject_connections();
    let mut up = project.spawn(&["up"]);
    up.wait_for_log("cannot fire schedules");
    store.resume();
    up.wait_for_log("the scheduler has started");
    broker.resume();
    wait_until("the stored run is published", || get_state(&project, trigger_output.stdout.trim()) == "succeeded");
    for proxy in [&store, &broker] {
        proxy.drop_connections();
        let initial_row_count = database.count_rows("hits");
        wait_until("runs after the reconnection", || database.count_rows("hits") > initial_row_count + 2);
    }
    assert_no_gap_or_duplicate(&database);
    assert!(!up.terminate().assert_success().stderr.contains("test-Pw"));
}
