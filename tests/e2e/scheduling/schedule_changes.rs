//! Edits, pauses, renames and clock jumps, with a real scheduler and worker.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use testkit::{Child, Database, MockHttpServer, Project, wait_until};

use crate::support::{
    create_project, format_settings, list_dead_letters, open_sqlite, query_sqlite, send_api_request,
    wait_for_listen_url,
};

const STORE: &str = ".sqlstamp/store.db";

fn create_database() -> Database {
    let database = Database::sqlite();
    database.execute("create table windows (opened text, closed text)");
    database
}

/// Formats a task that appends its window to the table `windows`.
fn format_task(key: &str, cron: &str, settings: &str) -> String {
    let sql = "insert into windows values ({@window_start}, {@window_end})";
    format!("[tasks.{key}]\ndatasource = 'db'\ncron = '{cron}'\nsql = '{sql}'\n{settings}\n")
}

fn run_json(project: &Project, command_line: &str) -> Vec<Value> {
    project.run(&command_line.split(' ').chain(["--json"]).collect::<Vec<_>>()).assert_success().parse_json_lines()
}

/// Waits until a window that ends after the present has been written.
fn wait_for_next_window(database: &Database) {
    let condition = format!("windows where unixepoch(closed) > {}", Timestamp::now().as_second());
    wait_until("the next window is written", || database.count_rows(&condition) > 0);
}

fn wait_for_next_second() {
    let second = Timestamp::now().as_second();
    wait_until("the next second", || Timestamp::now().as_second() > second);
}

#[track_caller]
fn assert_windows_tile(database: &Database) {
    let windows = database.query_rows("select opened, closed from windows order by closed");
    assert!(windows.array_windows().all(|[earlier, later]| earlier[1] == later[0]), "{windows:?}");
}

#[test]
fn windows_meet_across_an_edit_a_pause_and_a_missing_file() {
    let database = create_database();
    let project = create_project(&format_settings("include = ['tasks/*.toml']", &database, ""));
    project.write_file("tasks/t.toml", format_task("t", "*/3 * * * * ?", ""));
    let mut up = project.spawn(&["up"]);
    wait_for_next_window(&database);
    let edited_task = format_task("t", "* * * * * ?", "");
    project.write_file("tasks/t.toml", &edited_task);
    up.wait_for_log("reloaded the definitions: 1 tasks");
    wait_for_next_window(&database);

    project.run(&["pause", "t"]).assert_success();
    wait_for_next_second();
    assert!(project.run(&["resume", "t"]).assert_success().stderr.contains("follow its `misfire`"));
    wait_for_next_window(&database);

    std::fs::remove_file(project.path().join("tasks/t.toml")).unwrap();
    up.wait_for_log("reloaded the definitions: 0 tasks");
    wait_for_next_second();
    project.write_file("tasks/t.toml", &edited_task);
    wait_for_next_window(&database);
    assert_windows_tile(&database);
}

#[test]
fn commands_use_the_fire_time_of_a_date_before_and_after_a_change_of_cron() {
    let database = create_database();
    let format_project = |cron| format_settings("timezone = 'Asia/Shanghai'", &database, &format_task("t", cron, ""));
    let project = create_project(&format_project("0 6 * * *"));
    assert_eq!(run_json(&project, "trigger t --at 2020-01-05")[0]["id"], "t@2020-01-04T22:00:00Z");
    assert_eq!(run_json(&project, "backfill t --from 2020-01-04 --to 2020-01-06")[0]["created"], 2);
    project.run(&["up", "--until-idle"]).assert_success();

    project.write_file("sqlstamp.toml", format_project("30 6 * * *"));
    assert_eq!(run_json(&project, "render t --at 2020-01-07")[0]["scheduled_for"], "2020-01-06T22:00:00Z");
    run_json(&project, "run t --at 2020-01-07");
    assert_eq!(run_json(&project, "backfill t --from 2020-01-03 --to 2020-01-06")[0]["created"], 1);
    project.run(&["up", "--until-idle"]).assert_success();
    assert_eq!(database.count_rows("windows"), 5);
    assert_windows_tile(&database);

    let error = project.run(&["trigger", "t", "--at", "2020-01-05 12:00"]).assert_exit_code(2).stderr;
    assert!(error.contains("2020-01-05T06:00:00+08:00 and 2020-01-06T06:00:00+08:00"), "{error}");
    project.run(&["trigger", "t", "--force"]).assert_success();
}

#[test]
fn api_forces_a_trigger_and_skips_the_windows_of_a_pause() {
    let database = create_database();
    let project = create_project(&format_settings("", &database, &format_task("t", "* * * * * ?", "")));
    let mut scheduler = project.spawn(&["scheduler", "--listen", "127.0.0.1:0"]);
    let url = wait_for_listen_url(&mut scheduler);
    scheduler.wait_for_log("the scheduler has started");
    let post = |action: &str, body: Value| {
        send_api_request(|client| {
            client.post(format!("{}/api/v1/tasks/t/{action}", url.trim_end_matches('/'))).json(&body)
        })
    };
    let (status, error) = post("runs", json!({"at": "2020-01-05T00:00:00.5Z"}));
    assert!(status == 422 && error.to_string().contains("nearest fire times"), "{status} {error}");
    assert_eq!(post("runs", json!({"at": "2020-01-05T00:00:00.5Z", "force": true})).0, 201);
    assert_eq!(post("rewind", json!({})).1["changed"], false);
    post("pause", json!({}));
    wait_for_next_second();
    assert_eq!(post("resume", json!({"skip_missed": true})).1["changed"], true);
    wait_until("a skipped run", || !run_json(&project, "runs --state skipped").is_empty());
}

#[test]
fn renamed_task_keeps_its_receipts_and_dead_letters() {
    let database = create_database();
    database.execute("create trigger reject before insert on windows when new.closed like '2020-01-03%' begin select raise(abort, 'no'); end");
    let format_project =
        |key, settings| format_settings("history.keep = '1s'", &database, &format_task(key, "0 6 * * *", settings));
    let project = create_project(&format_project("old", ""));
    run_json(&project, "backfill old --from 2020-01-01 --to 2020-01-03");
    let mut up = project.spawn(&["up"]);
    wait_until("only the dead run is left in history", || {
        run_json(&project, "runs").iter().map(|run| &run["state"]).eq([&json!("dead")])
    });
    up.terminate().assert_success();

    project.write_file("sqlstamp.toml", format_project("new", ""));
    assert!(project.run(&["tasks"]).assert_success().stderr.contains("set `renamed_from = \"old\"`"));
    project.write_file("sqlstamp.toml", format_project("new", "renamed_from = 'olde'"));
    assert!(project.run(&["check"]).assert_success().stderr.contains("did you mean `old`?"));
    project.write_file("sqlstamp.toml", format_project("new", "renamed_from = 'old'"));
    assert_eq!(run_json(&project, "dlq list --task new").len(), 1);
    database.execute("drop trigger reject");
    assert_eq!(run_json(&project, "dlq redrive --task new")[0]["redriven"], 1);
    run_json(&project, "backfill new --from 2020-01-01 --to 2020-01-04");
    project.run(&["up", "--until-idle"]).assert_success();
    assert_eq!((database.count_rows("windows"), list_dead_letters(&project).len()), (4, 0));
    assert_windows_tile(&database);
}

/// Starts `up` with a system clock that is offset by the content of the file `clock_offset`, which may change.
fn spawn_with_clock_offset(project: &Project, offset: &str) -> Child {
    let mut print_library = project.build_program_command("faketime");
    let library = Child::spawn(print_library.args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]), b"")
        .wait()
        .assert_success()
        .stdout;
    set_clock_offset(project, offset);
    let mut command = project.build_command(&["up"]);
    command.env("LD_PRELOAD", library.trim()).env("FAKETIME_TIMESTAMP_FILE", project.path().join("clock_offset"));
    Child::spawn(command.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1"), b"")
}

fn set_clock_offset(project: &Project, offset: &str) {
    project.write_file("clock_offset.new", offset);
    std::fs::rename(project.path().join("clock_offset.new"), project.path().join("clock_offset")).unwrap();
}

fn wait_for_alert(receiver: &MockHttpServer, cause: &str) -> Value {
    let mut alerts = Vec::new();
    wait_until("the alert is sent", || {
        let bodies = receiver.take_requests().into_iter().map(|request| request.body);
        alerts.extend(
            bodies.flat_map(|body| body["alerts"].as_array().unwrap().clone()).filter(|alert| alert["cause"] == cause),
        );
        !alerts.is_empty()
    });
    alerts.remove(0)
}

#[test]
fn short_forward_jump_of_the_clock_fires_nothing_early() {
    let database = create_database();
    let project = create_project(&format_settings("", &database, &format_task("t", "* * * * * ?", "")));
    let mut up = spawn_with_clock_offset(&project, "+0");
    wait_for_next_window(&database);
    set_clock_offset(&project, "+2h");
    up.wait_for_log("the clock jumped forward by");
    wait_for_next_second();
    set_clock_offset(&project, "+0");
    wait_for_next_window(&database);
    let latest_time: Timestamp =
        run_json(&project, "runs --task t")[0]["scheduled_for"].as_str().unwrap().parse().unwrap();
    assert!(latest_time <= Timestamp::now(), "{latest_time}");
    assert_windows_tile(&database);
}

#[test]
fn cursor_ahead_of_the_clock_is_alerted_and_can_be_rewound() {
    let (database, receiver) = (create_database(), MockHttpServer::start());
    let tasks = format_task("t", "* * * * * ?", &format!("[alerts.ops]\nurl = '{}'", receiver.url()));
    let project = create_project(&format_settings("", &database, &tasks));
    let mut scheduler = spawn_with_clock_offset(&project, "+2h");
    scheduler.wait_for_log("the scheduler has started");
    scheduler.terminate().assert_success();

    let _up = project.spawn(&["up"]);
    assert!(wait_for_alert(&receiver, "clock")["detail"].as_str().unwrap().contains("sqlstamp rewind t"));
    let next_time: Timestamp = run_json(&project, "tasks")[0]["next"].as_str().unwrap().parse().unwrap();
    assert!(next_time > Timestamp::now() + Duration::from_hours(1), "{next_time}");
    assert_eq!(run_json(&project, "rewind --all")[0]["changed"], true);
    wait_until("a run at the right time", || database.count_rows("windows where unixepoch(closed) <= unixepoch()") > 0);
}

#[test]
fn scheduler_starts_by_alerting_broken_tasks_and_pruning_old_alerts() {
    let (database, receiver) = (create_database(), MockHttpServer::start());
    let tasks = format_task("valid", "0 6 * * *", "")
        + &format_task("t", "often", &format!("[alerts.ops]\nurl = '{}'", receiver.url()));
    let project = create_project(&format_settings("name = 'shop'", &database, &tasks));
    project.run(&["pause", "valid"]).assert_success();
    open_sqlite(&project, STORE)
        .execute("insert into sqlstamp_alerts values ('shop', 'removed', 0, 0, 'dead', 't', '{}')");
    let _scheduler = project.spawn(&["scheduler"]);
    let alert = wait_for_alert(&receiver, "broken");
    assert!(alert["task"] == "t" && alert["detail"].as_str().unwrap().contains("invalid cron expression"), "{alert}");
    let sql = "select count(*) from sqlstamp_alerts where channel = 'removed'";
    wait_until("the old alert is pruned", || query_sqlite(&project, STORE, sql) == "0");
}
