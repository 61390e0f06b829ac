//! Typed parameters, the filters of `runs`, and run ids with an offset, in the CLI, the API and the console.

use serde_json::{Value, json};
use testkit::{Database, Project};

use crate::support::{create_project, enqueue, format_settings, send_api_request, show_run, wait_for_listen_url};

const SETTINGS: &str = r#"
timezone = "Asia/Shanghai"
datasources.db.url = "sqlite:data.db"
params = { rate = 1.0, since = { type = "date", default = "{@date-1}" } }

[tasks.report]
datasource = "db"
sql = "select ${min_total}, ${zip}, ${rate}, ${is_final}, ${since}, ${zips}"
params = { min_total = 10, zip = "00000", is_final = false, zips = { type = "list", items = "text", default = [1] } }

[tasks.child]
datasource = "db"
after = "report"
sql = "select ${top}"
params.top = { type = "number", default = 3 }

[tasks.broken]
datasource = "db"
sql = "select * from missing"
"#;

fn run_json(project: &Project, args: &[&str]) -> Vec<Value> {
    project.run(&[args, &["--json"]].concat()).assert_success().parse_json_lines()
}

fn render_report(project: &Project, assignments: &[&str]) -> testkit::Output {
    let params = assignments.iter().flat_map(|assignment| ["--param", assignment]);
    project.run(&Vec::from_iter(["render", "report", "--at", "2027-01-05 06:00"].into_iter().chain(params)))
}

#[test]
fn a_value_takes_the_type_of_its_parameter() {
    let project = create_project(SETTINGS);
    let render = |assignments| render_report(&project, assignments).assert_success().stdout;
    assert_eq!(render(&[]), "select 10, '00000', 1.0, false, '2027-01-04', '1'\n");
    let assignments =
        ["min_total=99.50", "zip=10115", "rate=2", "is_final=TRUE", "since=20270101", "zips=00501, 10115"];
    assert_eq!(render(&assignments), "select 99.5, '10115', 2.0, true, '2027-01-01', '00501','10115'\n");
    assert!(render(&["min_total=100 "]).starts_with("select 100, "));
}

#[test]
fn a_value_that_does_not_fit_is_rejected_with_the_name_of_its_parameter() {
    let project = create_project(SETTINGS);
    for (assignment, expected) in [
        ("min_total=abc", "`min_total`: expected a number, found `abc`"),
        ("min_total=", "`min_total`: expected a number"),
        ("is_final=2", "`is_final`: expected `true` or `false`"),
        ("since=2027-02-30", "`since`: expected a date"),
        ("since=2027-01-05T06:00", "`since`: expected a date"),
        ("top=many", "`top`: expected a number"),
    ] {
        let error = project.run(&["trigger", "report", "--param", assignment]).assert_exit_code(2).stderr;
        assert!(error.contains(expected), "{error}");
    }
    assert_eq!(run_json(&project, &["runs"]).len(), 0);
}

#[test]
fn equal_values_identify_the_same_run_in_the_cli_and_the_api() {
    let project = create_project(SETTINGS);
    let trigger =
        ["trigger", "report", "--at", "2027-01-05 06:00", "--param", "min_total=99.50", "--param", "zip=10115"];
    project.run(&trigger).assert_success();
    let mut scheduler = project.spawn(&["scheduler", "--listen", "127.0.0.1:0"]);
    let url = format!("{}/api/v1/tasks/report/runs", wait_for_listen_url(&mut scheduler));
    let post = |params: Value| {
        send_api_request(|client| client.post(&url).json(&json!({"at": "2027-01-05 06:00", "params": params})))
    };
    for params in [json!({"min_total": 99.5, "zip": "10115"}), json!({"min_total": "9.95e1", "zip": 10115, "rate": 1})]
    {
        let (status, run) = post(params);
        assert_eq!((status, &run["params"]), (200, &json!({"min_total": 99.5, "zip": "10115"})), "{run}");
    }
    assert_eq!(post(json!({"min_total": 99.5})).0, 409);
    let (status, problem) = post(json!({"min_total": [1]}));
    assert!(
        (400..500).contains(&status) && problem.to_string().contains("`min_total`: expected a number"),
        "{problem}"
    );
    assert!(project.run(&["runs"]).assert_success().stdout.contains(r#"min_total=99.5 zip="10115""#));
}

#[test]
fn an_invalid_declaration_is_reported_at_its_location() {
    let project = create_project(
        r#"datasources.db.url = "sqlite:data.db"
        [params]
        a = { type = "integer" }
        b = { type = "number", default = "abc" }
        c = { type = "text", items = "text" }
        d = "${env:SQLSTAMP_UNSET_VARIABLE}"
        [tasks.t]
        datasource = "db"
        sql = "select ${day}"
        params.day = { type = "date", default = "$[yyyy-MM]" }"#,
    );
    let errors = project.run(&["check"]).assert_exit_code(2).stderr;
    for expected in [
        ":3:9: the parameter `a`: unknown variant `integer`",
        ":4:9: the parameter `b`: `default`: expected a number",
        ":5:9: the parameter `c`: `items` requires",
        ":6:9: the parameter `d`: the environment variable SQLSTAMP_UNSET_VARIABLE is not set",
        "in the default of `day`: expected a date",
    ] {
        assert!(errors.contains(expected), "{expected}\n{errors}");
    }
}

#[test]
fn a_default_may_come_from_the_environment_and_is_not_a_template() {
    let project = create_project(
        r#"datasources.db.url = "sqlite:data.db"
        params = { note = "${env:NOTE}", suffix = "${env:COUNT}_{@date}", count = { type = "number", default = "${env:COUNT}" } }
        tasks.report = { datasource = "db", sql = "select ${note}, ${count} from t_!{suffix}" }"#,
    );
    project.env("NOTE", "it's {@date}").env("COUNT", "07");
    assert_eq!(render_report(&project, &[]).assert_success().stdout, "select 'it''s {@date}', 7 from t_07_20270105\n");
}

#[test]
fn runs_are_filtered_by_scheduled_time_with_or_without_a_task() {
    let project = create_project(&SETTINGS.replace("after = \"report\"", ""));
    for (task, time) in [
        ("report", "04 23:59"),
        ("broken", "05 00:00"),
        ("report", "05 23:59"),
        ("broken", "05 06:00"),
        ("report", "06 00:00"),
    ] {
        project.run(&["trigger", task, "--at", &format!("2027-01-{time}")]).assert_success();
    }
    let list_ids = |args: &[&str]| {
        Vec::from_iter(run_json(&project, &[&["runs"], args].concat()).iter().map(|run| run["id"].clone()))
    };
    let day = ["report@2027-01-05T15:59:00Z", "broken@2027-01-04T22:00:00Z", "broken@2027-01-04T16:00:00Z"];
    assert_eq!(list_ids(&["--from", "2027-01-05", "--to", "2027-01-05"]), day);
    assert_eq!(list_ids(&["--to", "2027-01-05", "--limit", "2"]), day[..2]);
    assert_eq!(list_ids(&["--task", "broken", "--from", "2027-01-05 00:01"]), day[1..2]);
    assert_eq!(list_ids(&["--state", "dead", "--from", "2027-01-05"]).len(), 0);
    project.run(&["runs", "--from", "2027-01-06", "--to", "2027-01-05"]).assert_exit_code(2);

    let mut scheduler = project.spawn(&["scheduler", "--listen", "127.0.0.1:0"]);
    let url = format!("{}/api/v1/runs?from=2027-01-05&to=2027-01-05&limit=2", wait_for_listen_url(&mut scheduler));
    let (_, first_page) = send_api_request(|client| client.get(&url));
    let (_, second_page) =
        send_api_request(|client| client.get(format!("{url}&after={}", first_page["next"].as_str().unwrap())));
    assert_eq!((&second_page["runs"][0]["id"], &second_page["next"]), (&json!(day[2]), &Value::Null));
}

#[test]
fn a_run_id_may_be_written_with_any_offset() {
    let project = create_project(SETTINGS);
    let (id, stored_id) = ("broken@2027-01-05T06:00:00+08:00", "broken@2027-01-04T22:00:00Z");
    let drain = || project.run(&["up", "--until-idle"]).assert_success();
    project.run(&["trigger", "broken", "--at", "2027-01-05 06:00"]).assert_success();
    drain();
    assert_eq!(show_run(&project, id)["id"], stored_id);
    assert_eq!(run_json(&project, &["dlq", "show", id])[0]["id"], stored_id);
    assert_eq!(run_json(&project, &["dlq", "redrive", id])[0]["redriven"], 1);
    drain();
    assert_eq!(run_json(&project, &["rerun", id, "--downstream", "--dry-run"]).len(), 1);
    let rerun_id = run_json(&project, &["rerun", id])[0]["id"].as_str().unwrap().replace(stored_id, id);

    let mut scheduler = project.spawn(&["scheduler", "--listen", "127.0.0.1:0"]);
    let url = format!("{}/api/v1", wait_for_listen_url(&mut scheduler));
    assert_eq!(send_api_request(|client| client.get(format!("{url}/runs/{id}"))).1["id"], stored_id);
    assert_eq!(send_api_request(|client| client.post(format!("{url}/runs/{rerun_id}/cancel"))).1["state"], "cancelled");
    assert_eq!(run_json(&project, &["mark", id, "--succeeded", "--note", "fixed"])[0]["id"], stored_id);
}

#[test]
fn an_external_id_with_an_offset_keeps_its_spelling() {
    let project = create_project(SETTINGS);
    let id = "report@2027-01-05T06:00:00+08:00";
    project.run(&["trigger", "report", "--at", "2027-01-05 06:00"]).assert_success();
    enqueue(&project, [json!({"id": id, "task": "external", "datasource": "db", "sql": "select 1"})]);
    project.run(&["up", "--until-idle"]).assert_success();
    assert_eq!(show_run(&project, id)["task"], "external");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_ambiguous_date_is_found_by_check_and_redriven_once_the_zone_is_set() {
    let database = Database::postgres();
    let tasks = r#"
        [tasks]
        early = { datasource = "db", cron = "30 2 * * *", enabled = false, sql = "select current_date, '$[yyyy-MM-dd]'" }
        noon = { datasource = "db", cron = "0 12 * * *", enabled = false, sql = "select current_date" }"#;
    let project = create_project(&format_settings("timezone = 'Asia/Shanghai'", &database, tasks));
    let errors = project.run(&["check", "--connect"]).assert_exit_code(1).stderr;
    assert!(
        ["`early`", "Asia/Shanghai", "UTC", "[datasources.db]"].iter().all(|part| errors.contains(part)),
        "{errors}"
    );
    assert!(!errors.contains("`noon`"), "{errors}");

    let id = "early@2027-01-04T18:30:00Z";
    project.run(&["trigger", "early", "--at", "2027-01-05 02:30"]).assert_success();
    project.run(&["up", "--until-idle"]).assert_success();
    assert_eq!(show_run(&project, id)["state"], "dead");

    let with_zone = format!("timezone = 'Asia/Shanghai'{tasks}");
    project.write_file("sqlstamp.toml", format_settings("timezone = 'Asia/Shanghai'", &database, &with_zone));
    project.run(&["check", "--connect"]).assert_success();
    project.run(&["dlq", "redrive", "--all"]).assert_success();
    project.run(&["up", "--until-idle"]).assert_success();
    assert_eq!(show_run(&project, id)["rows"], json!([["2027-01-05", "2027-01-05"]]));
}
