//! `render --sql` and `cron`, which need no settings file.

use serde_json::json;
use testkit::Project;

use crate::support::BINARY;

#[test]
fn render_prints_the_resolved_sql() {
    let project = Project::empty(BINARY);
    let flags =
        ["--dialect=mysql", "--at=2020-08-31 17:05", "--timezone=Asia/Shanghai", "--cron=5 * * * *", "--param=x=it's"];
    let render = |sql: &str| {
        project.run_with_input(&[&["render", "--sql", sql], &flags[..]].concat(), b"\xef\xbb\xbfdo {@date}")
    };
    let resolved = render("-- hourly\ndo {@date_hour_timestamp-1}, {@window_start}, ${x}").assert_success();
    assert_eq!(resolved.stdout, "-- hourly\ndo 1598860800, FROM_UNIXTIME(1598861100), 'it''s'\n");
    assert_eq!(render("-").assert_success().stdout, "do 20200831\n");
    let rejected = render("do ${a},\n${b}").assert_exit_code(2);
    assert!(rejected.stderr.contains("line 1, column 4") && rejected.stderr.contains("line 2, column 1"));
}

#[test]
fn cron_prints_the_next_fire_times() {
    let project = Project::empty(BINARY);
    let args = ["cron", "30 2 * * *", "--timezone=Europe/Berlin", "--after=2027-03-28", "--count=1"];
    assert_eq!(project.run(&args).assert_success().stdout, "2027-03-28T03:00:00+02:00  Sun\n");
    assert_eq!(
        project.run(&[&args[..], &["--json"]].concat()).assert_success().parse_json_lines(),
        [json!({"at": "2027-03-28T01:00:00Z"})]
    );
    assert!(project.run(&["cron", "0 0 24 * * ?"]).assert_exit_code(2).stderr.contains("the hour field"));
    assert!(
        project.run(&["cron", "@daily", "--timezone=Mars"]).assert_exit_code(2).stderr.contains("unknown time zone")
    );
}
