//! Dependency windows, stale runs and repairs, checked by the rows that the tasks write.
//!
//! Every cron is limited to the year 2025, so only backfills create runs.

use itertools::Itertools;
use serde_json::json;
use testkit::{Output, Project};

use crate::support::{RUNTIME, create_project, open_sqlite, query_sqlite, send_api_request, wait_for_listen_url};

const SETTINGS: &str = r#"
datasources.db.url = 'sqlite:data.db'

[tasks.hourly]
cron = '0 5 * * * ? 2025'
datasource = 'db'
sql = """
delete from hours where hour = '$[yyyy-MM-dd HH-1/24]';
insert into hours select '$[yyyy-MM-dd HH-1/24]', 1 + count(*) from late where hour = '$[yyyy-MM-dd HH-1/24]'"""

[tasks.daily]
cron = '0 30 2 * * ? 2025'
after = ['hourly']
datasource = 'db'
sql = """
delete from days where day = '$[yyyy-MM-dd-1]';
insert into days select '$[yyyy-MM-dd-1]', sum(n) from hours where substr(hour, 1, 10) = '$[yyyy-MM-dd-1]'"""

[tasks.total]
after = ['daily']
datasource = 'db'
sql = """
delete from totals where day = '$[yyyy-MM-dd-1]';
insert into totals select d.day, d.n + coalesce((select t.n from totals t where t.day = '$[yyyy-MM-dd-2]'), 0)
from days d where d.day = '$[yyyy-MM-dd-1]'"""

[tasks.pairs]
after = [{ task = 'daily', window = '2d' }]
datasource = 'db'
sql = """
delete from pairs where day = '$[yyyy-MM-dd-1]';
insert into pairs select '$[yyyy-MM-dd-1]', sum(n) from days where day between '$[yyyy-MM-dd-2]' and '$[yyyy-MM-dd-1]'"""

[tasks.notice]
after = ['total']
restate = false
datasource = 'db'
sql = "insert into notices values ('$[yyyy-MM-dd-1]', 1)"
"#;

/// Creates the tables. `hours` rejects each hour that is in `broken`.
fn create_warehouse() -> Project {
    let project = create_project(SETTINGS);
    project.write_file("data.db", "");
    let tables = ["days", "totals", "pairs", "notices"].map(|table| format!("create table {table} (day, n);")).concat();
    open_sqlite(&project, "data.db").execute(&format!(
        "{tables} create table hours (hour, n); create table late (hour); create table broken (hour);
        create trigger reject before insert on hours when new.hour in (select hour from broken)
        begin select raise(abort, 'broken hour'); end"
    ));
    project
}

/// Runs the space-separated `command`, and then all the runs that can proceed.
fn run_and_drain(project: &Project, command: &str) -> Output {
    let output = project.run(&command.split(' ').collect_vec()).assert_success();
    project.run(&["up", "--until-idle"]).assert_success();
    output
}

/// Loads 1 to 3 January.
fn load_warehouse(project: &Project) {
    run_and_drain(
        project,
        "backfill hourly --from 2025-01-01T01:05 --to 2025-01-04T02:05 --parallel 50 --except daily",
    );
    run_and_drain(project, "backfill daily --from 2025-01-02 --to 2025-01-04");
}

fn read_column(project: &Project, table: &str) -> String {
    query_sqlite(project, "data.db", &format!("select group_concat(n, ' ') from (select n from {table} order by day)"))
}

fn list_stale_runs(project: &Project) -> String {
    let runs = project.run(&["runs", "--stale", "--json"]).assert_success().parse_json_lines();
    assert!(runs.iter().all(|run| run["stale"] == true), "{runs:?}");
    runs.iter().map(|run| run["id"].as_str().unwrap().split('T').next().unwrap()).sorted().join(" ")
}

#[test]
fn a_dead_hour_holds_its_report_and_the_running_total_until_it_is_redriven() {
    let project = create_warehouse();
    open_sqlite(&project, "data.db").execute("insert into broken values ('2025-01-02 00')");
    load_warehouse(&project);
    // The window of 2 January 02:30 contains that hour too, and the total of 3 January waits for those before it.
    assert_eq!([read_column(&project, "days"), read_column(&project, "totals")], ["24", ""]);
    open_sqlite(&project, "data.db").execute("delete from broken");
    run_and_drain(&project, "dlq redrive --all");
    assert_eq!([read_column(&project, "days"), read_column(&project, "totals")], ["24 24 24", "24 48 72"]);
    assert_eq!(list_stale_runs(&project), "");
}

#[test]
fn late_rows_are_repaired_downstream_without_repeating_a_notice() {
    let project = create_warehouse();
    load_warehouse(&project);
    let read_results = || ["days", "totals", "pairs", "notices"].map(|table| read_column(&project, table));
    let add_late_row = |hour| open_sqlite(&project, "data.db").execute(&format!("insert into late values ('{hour}')"));

    add_late_row("2025-01-02 00");
    run_and_drain(&project, "rerun --downstream hourly@2025-01-02T01:05:00Z");
    assert_eq!(read_results(), ["24 25 24", "24 49 73", "24 49 49", "1 1 1"]);

    add_late_row("2025-01-01 09");
    let dry_run = project.run(
        &"backfill hourly --from 2025-01-01T10:05 --to 2025-01-01T10:05 --rerun --downstream --dry-run"
            .split(' ')
            .collect_vec(),
    );
    assert!(dry_run.stderr.starts_with("7 of ") && dry_run.stdout.starts_with("TASK"), "{}", dry_run.stderr);
    run_and_drain(&project, "backfill hourly --from 2025-01-01T10:05 --to 2025-01-01T10:05 --rerun --downstream");
    assert_eq!(read_results(), ["25 25 24", "25 50 74", "25 50 49", "1 1 1"]);
    assert_eq!(list_stale_runs(&project), "");
}

#[test]
fn a_repeated_parent_leaves_stale_runs_that_one_command_repairs() {
    let project = create_warehouse();
    load_warehouse(&project);
    open_sqlite(&project, "data.db").execute("insert into late values ('2025-01-03 09')");
    let output = run_and_drain(&project, "rerun hourly@2025-01-03T10:05:00Z");
    assert!(output.stderr.contains("1 of `daily`") && output.stderr.contains("rerun --stale"), "{}", output.stderr);
    assert_eq!(list_stale_runs(&project), "daily@2025-01-04 pairs@2025-01-04 total@2025-01-04");
    let tasks = project.run(&["tasks"]).assert_success().stdout;
    assert!(tasks.contains("3 succeeded (1 stale)"), "{tasks}");
    run_and_drain(&project, "rerun --stale --task daily");
    assert_eq!(list_stale_runs(&project), "pairs@2025-01-04 total@2025-01-04");

    let mut scheduler = project.spawn(&["scheduler", "--listen", "127.0.0.1:0"]);
    let url = format!("{}/api/v1", wait_for_listen_url(&mut scheduler));
    let (_, page) = send_api_request(|client| client.get(format!("{url}/runs?stale=true&task=total")));
    assert_eq!((page["runs"].as_array().unwrap().len(), &page["runs"][0]["stale"]), (1, &json!(true)));
    let read_page = |path| {
        let url = url.replace("/api/v1", path);
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        RUNTIME.block_on(async { client.get(url).send().await.unwrap().text().await.unwrap() })
    };
    assert!(read_page("/").contains("1 stale run") && read_page("/runs?stale=yes").contains("badge stale"));
    assert!(read_page("/tasks/total?until=2025-01-04T12:00:00Z").contains("<rect class=\"stale\""));
    let (status, created) = send_api_request(|client| client.post(format!("{url}/stale-runs/rerun")).json(&json!({})));
    assert_eq!((status, &created["created"]), (201, &json!(2)));
    let request =
        json!({"from": "2025-01-02", "to": "2025-01-02", "rerun": true, "downstream": true, "except": ["total"]});
    let (_, preview) =
        send_api_request(|client| client.post(format!("{url}/tasks/daily/backfills/preview")).json(&request));
    assert_eq!((&preview["will_run"], &preview["slots"][2]["task"]), (&json!(3), &json!("pairs")));
    scheduler.terminate().assert_success();
    project.run(&["up", "--until-idle"]).assert_success();
    assert_eq!([read_column(&project, "totals"), list_stale_runs(&project)], ["24 48 73", ""]);
}

#[test]
fn redriving_or_marking_a_failed_repeat_says_what_becomes_stale() {
    for command in ["dlq redrive --all", "dlq redrive ID", "mark ID --succeeded --note fixed"] {
        let project = create_warehouse();
        load_warehouse(&project);
        open_sqlite(&project, "data.db").execute("insert into broken values ('2025-01-03 09')");
        let id = run_and_drain(&project, "rerun hourly@2025-01-03T10:05:00Z").stdout;
        assert_eq!(list_stale_runs(&project), "");
        open_sqlite(&project, "data.db").execute("delete from broken");
        let output = run_and_drain(&project, &command.replace("ID", id.trim()));
        assert!(output.stderr.contains("rerun --stale"), "{command}: {}", output.stderr);
        assert_eq!(list_stale_runs(&project), "daily@2025-01-04 pairs@2025-01-04 total@2025-01-04");
    }
}

#[test]
fn check_and_tasks_say_what_each_task_waits_for() {
    let project = create_warehouse();
    for command in ["check", "tasks"] {
        let output = project.run(&[command]).assert_success().stdout;
        for expected in [
            "`daily` waits for every run of `hourly` since the start of the day of its previous fire time",
            "`total` waits for the run of `daily` at the same time.",
            "`total` waits for its own previous run (depends_on_past, inferred from its SQL).",
            "`pairs` waits for the runs of `daily` in the last 2d.",
        ] {
            assert!(output.contains(expected), "{output}");
        }
        let total = project.run(&[command, "--json"]).assert_success().parse_json_lines().pop().unwrap();
        assert_eq!((&total["depends_on_past"], total["waits_for"].as_array().unwrap().len()), (&json!(true), 2));
    }
}
