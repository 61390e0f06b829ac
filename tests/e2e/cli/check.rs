//! `init`, `check` and `render TASK`.

use serde_json::json;
use testkit::Project;

use crate::support::{BINARY, create_project};

const DATASOURCE: &str = "[datasources.db]\nurl = \"${env:NOT_SET}\"\ntype = \"postgres\"\n";

#[test]
fn init_writes_a_valid_project_once() {
    let project = Project::empty(BINARY);
    project.run(&["init", "demo"]).assert_success();
    let reports = project.run(&["-c", "demo/sqlstamp.toml", "check", "--json"]).assert_success().parse_json_lines();
    assert_eq!(reports[1], json!({"task": "tick", "datasource": "demo", "guarantee": "once"}));
    project.write_file("demo/sqlstamp.toml", "# mine");
    assert!(project.run(&["init", "demo"]).assert_exit_code(2).stderr.contains("already exists"));
    assert_eq!(std::fs::read_to_string(project.path().join("demo/sqlstamp.toml")).unwrap(), "# mine");
}

#[test]
fn check_prints_guarantees_without_reading_secrets_or_creating_state() {
    let project = create_project(&format!(
        r#"broker = "${{env:NOT_SET}}"
        store = "${{env:NOT_SET}}"
        {DATASOURCE}
        [tasks]
        a = {{ datasource = "db", sql = "select ${{given_by_trigger}}" }}
        b = {{ datasource = "db", sql = "insert into t values (1)" }}
        c = {{ datasource = "db", sql = "vacuum t" }}
        d = {{ datasource = "db", sql = "vacuum t", idempotent = true }}"#
    ));
    let reports = project.run(&["check", "--json"]).assert_success().parse_json_lines();
    let guarantees: Vec<_> = reports.iter().map(|task| task["guarantee"].as_str().unwrap()).collect();
    assert_eq!(guarantees, ["read-only", "once", "never repeated silently", "at least once"]);
    assert!(!project.path().join(".sqlstamp").exists());
}

#[test]
fn check_lists_every_error_with_its_location() {
    let project = create_project(&format!(
        r#"timzone = "UTC"
include = ["tasks/*.toml", "absent.toml"]
{DATASOURCE}
[tasks.typos]
datasource = "db"
sql = "select\n  {{@dat}}"
corn = "5 * * * *"
retry = {{ atempts = 3 }}
max_active = 0
[tasks]
bad_refs = {{ datasource = "bd", sql = "select 1", cron = "61 * * * *" }}
no_param = {{ datasource = "db", sql = "select ${{x}}", cron = "@daily" }}
cycle_a = {{ datasource = "db", sql = "select 1", after = ["cycle_b"] }}
cycle_b = {{ datasource = "db", sql = "select 1", after = ["cycle_a"] }}
orphan = {{ datasource = "db", sql = "select 1", after = ["fien"] }}
fine = {{ datasource = "db", sql = "select 1" }}
twice = {{ datasource = "db", sql = "select 1" }}
yearly = {{ datasource = "db", sql = "select 1", cron = "@yearly", after = "fine" }}
"#
    ));
    let included_settings = "[tasks]\ntwice = { datasource = 'db', sql = 'select 2' }\n\
                    from_file = { datasource = 'db', sql_file = 'q.sql' }";
    project.write_file("tasks/more.toml", included_settings).write_file("tasks/q.sql", "select\n {@nope}");
    let output = project.run(&["check"]).assert_exit_code(2);
    for expected in [
        "sqlstamp.toml:1:1: unknown key `timzone`; did you mean `timezone`?",
        "sqlstamp.toml:2:1: cannot include `absent.toml`",
        "sqlstamp.toml:9:1: in `sql`, line 2, column 3: unknown macro",
        "sqlstamp.toml:10:1: unknown key `corn`; did you mean `cron`?",
        "sqlstamp.toml:11:11: unknown key `atempts`; did you mean `attempts`?",
        "sqlstamp.toml:12:1: expected a number from 1",
        "unknown datasource `bd`",
        "invalid cron expression `61 * * * *`",
        "sqlstamp.toml:15:33: in `sql`, line 1, column 8",
        "cycle: cycle_a after cycle_b after cycle_a",
        "task `orphan`",
        "tasks/more.toml:2:1: task `twice` is already defined",
        "tasks/q.sql:2:2: unknown macro",
        "`history.keep` is only 90d",
    ] {
        assert!(output.stderr.contains(expected), "no `{expected}` in:\n{}", output.stderr);
    }
    assert!(output.stdout.contains("fine"));
}

#[test]
fn a_value_of_the_wrong_type_is_not_echoed() {
    for setting in [
        "datasources.api = { url = 'http://127.0.0.1', headers = 'Authorization: Bearer 73519, expected' }",
        "datasources.api = 'token-73519'",
        "console.operators = 'token-73519'",
        "console.readers.ann = 735190000",
        "alerts.ops = { type = 'dingtalk', url = 'http://127.0.0.1', secret = 73519.5 }",
    ] {
        let errors = create_project(setting).run(&["check"]).assert_exit_code(2).stderr;
        assert!(errors.contains("invalid type") && !errors.contains("73519"), "{errors}");
    }
}

#[test]
fn syntax_from_other_tools_gets_a_hint() {
    let project = create_project(
        r#"include = "taks/*.toml"
        datasources.java.url = "jdbc:postgresql://127.0.0.1/db"
        datasources.python.url = "mysql+pymysql://127.0.0.1/db"
        tasks.east = { datasource = "java", sql = "select 1", timezone = "GMT+8" }
        tasks.vague = { datasource = "java", sql = "select 1", timezone = "CST" }
        [tasks.dw.orders]
        datasource = "java""#,
    );
    let errors = project.run(&["check"]).assert_exit_code(2).stderr;
    for expected in [
        "there is no directory taks/",
        "leave out `jdbc:`",
        "leave out `+pymysql`",
        "the settings of datasource `java` are invalid",
        "a fixed UTC+8 is `Etc/GMT-8`",
        "an abbreviation",
        r#"[tasks."dw.orders"]"#,
    ] {
        assert!(errors.contains(expected), "no `{expected}` in:\n{errors}");
    }
    assert!(!errors.contains("did you mean") && !errors.contains("unknown datasource"), "{errors}");
}

#[test]
fn check_warns_about_tasks_that_would_never_run() {
    let schedules = [
        ("a", ""),
        ("b", ", cron = '@daily'"),
        ("of_a", ", after = 'a'"),
        ("diamond", ", after = ['a', 'of_a']"),
        ("mixed", ", after = ['b', 'of_a']"),
    ];
    let tasks =
        schedules.map(|(key, schedule)| format!("{key} = {{ datasource = 'db', sql = 'select 1'{schedule} }}\n"));
    let project = create_project(&format!("include = '*.tml'\n{DATASOURCE}[tasks]\n{}", tasks.concat()));
    let warnings = project.run(&["check"]).assert_success().stderr;
    assert!(warnings.contains("finds no file for `*.tml`") && !warnings.contains("diamond"), "{warnings}");
    assert!(warnings.contains("task `mixed`") && warnings.contains("`b` and `a` share one only if"), "{warnings}");
}

#[test]
fn project_parameters_are_defaults_for_every_task() {
    let project = create_project(&format!(
        r#"params = {{ region = "eu", day = "{{@date-1}}", n = 1, unused = 0 }}
        {DATASOURCE}
        [tasks]
        t = {{ datasource = "db", sql = "select ${{region}}, '${{day}}', ${{n}}", params = {{ n = 2 }} }}"#
    ));
    let render = |extra_args: &[&str]| project.run(&[&["render", "t", "--at", "2020-08-31"], extra_args].concat());
    assert_eq!(render(&[]).assert_success().stdout, "select 'eu', '20200830', 2\n");
    assert_eq!(render(&["--param", "region=us"]).assert_success().stdout, "select 'us', '20200830', 2\n");
    render(&["--param", "unused=1"]).assert_exit_code(2);
}

#[test]
fn check_rejects_sql_over_the_broker_size_limit() {
    let sql = format!("select '{}'", "${big}".repeat(100));
    let large_value = "x".repeat(200_000);
    let task = format!("[tasks.t]\ndatasource = 'db'\nsql = \"{sql}\"\nparams = {{ big = '{large_value}' }}");
    assert!(
        create_project(&format!("{DATASOURCE}{task}")).run(&["check"]).assert_exit_code(2).stderr.contains("limit")
    );
}

#[test]
fn render_resolves_a_task_in_its_time_zone() {
    let project = create_project(&format!(
        r#"timezone = "Asia/Shanghai"
        include = ["任务/*.toml"]
        {DATASOURCE}
        [tasks.broken]
        sql = "select 1""#
    ));
    let tasks = "[macros.month]\r\nunit = 'month'\r\nformat = '%Y%m'\r\n[tasks.'小时']\r\ncron = '5 * * * *'\r\n\
                 datasource = 'db'\r\nsql_file = 'q.sql'\r\nparams = { n = 1, day = '{@date-1}' }\r\n";
    let sql = "\u{feff}select {@date_hour_timestamp-1}, {@month-1}, ${n}, '${day}', '{@window_start}'";
    project.write_file("任务/a.toml", format!("\u{feff}{tasks}")).write_file("任务/q.sql", sql);
    let rendered =
        project.run(&["render", "小时", "--at", "2020-08-31 17:05", "--param", "n=7"]).assert_success().stdout;
    assert!(rendered.starts_with("select 1598860800, 202007, 7, '20200830', '2020-08-31T16:05:00"), "{rendered}");
    assert!(
        project
            .run(&["render", "小时", "--param", "dya=1"])
            .assert_exit_code(2)
            .stderr
            .contains("`dya` is not a parameter")
    );
    assert!(project.run(&["render", "broken"]).assert_exit_code(2).stderr.contains("needs a `datasource`"));
    assert!(project.run(&["render", "brokn"]).assert_exit_code(2).stderr.contains("did you mean `broken`?"));
}
