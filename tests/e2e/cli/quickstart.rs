//! The first commands that a new user runs.

use std::os::unix::fs::PermissionsExt;

use testkit::{Child, Project, wait_until};

use crate::support::{BINARY, create_project};

#[test]
fn init_and_up_need_no_environment_and_no_zone_files() {
    let project = Project::empty(BINARY);
    let spawn_without_environment =
        |args| Child::spawn(project.build_command(args).env_clear().env("TZDIR", "/nowhere"), b"");
    assert!(spawn_without_environment(&["check"]).wait().assert_exit_code(2).stderr.contains("sqlstamp init"));
    spawn_without_environment(&["init"]).wait().assert_success();
    let settings = std::fs::read_to_string(project.path().join("sqlstamp.toml")).unwrap();
    project.write_file("sqlstamp.toml", settings.replace("\"UTC\"", "\"Asia/Shanghai\""));
    spawn_without_environment(&["up", "--listen", "127.0.0.1:0"]).wait_for_log("succeeded: ticks=1");
}

#[test]
fn a_state_directory_that_cannot_be_created_fails_the_command() {
    let project = create_project("");
    project.write_file(".sqlstamp", "");
    for args in [&["up", "--until-idle"][..], &["scheduler"], &["worker"]] {
        assert!(project.run(args).assert_exit_code(1).stderr.contains(".sqlstamp"));
    }
}

#[test]
fn the_state_directory_is_private_to_its_owner() {
    let project = create_project("");
    project.run(&["runs"]).assert_success();
    assert_eq!(project.path().join(".sqlstamp").metadata().unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn every_line_ending_prints_the_same_aligned_result() {
    let project =
        create_project("[datasources.d]\nurl = 'sqlite:d.db'\n[tasks.t]\ndatasource = 'd'\nsql_file = 't.sql'");
    let sql = "select 0; -- first\nselect 'longer' as a, '' as b union all select 'x', 'y';\n";
    for ending in ["\n", "\r\n", "\r"] {
        project.write_file("t.sql", sql.replace('\n', ending));
        assert_eq!(project.run(&["run", "t"]).assert_success().stdout, "a       b\nlonger\nx       y\n");
    }
}

#[test]
fn a_quoted_number_is_rejected_with_the_expected_type() {
    let project = create_project("[datasources.d]\nurl = 'sqlite:d.db'\nmax_connections = '2'");
    assert!(project.run(&["check"]).assert_exit_code(2).stderr.contains("expected a whole number from 1"));
}

#[test]
fn a_new_project_shows_results_and_stops_cleanly() {
    let project = Project::empty(BINARY);
    project.run(&["init"]).assert_success();
    project.run(&["check", "--connect"]).assert_success();
    let mut up = project.spawn(&["up"]);
    wait_until("a run", || {
        !project.run(&["runs", "--state", "succeeded", "--json"]).assert_success().parse_json_lines().is_empty()
    });
    let log = up.terminate().assert_success().stderr;
    assert!(log.contains("ticks"), "{log}");
    let result = project.run(&["run", "recent_ticks", "--json"]).assert_success().parse_json_lines().remove(0);
    assert!(result["state"] == "succeeded" && result["rows"][0][0] != "0", "{result}");
}

#[test]
fn completions_and_man_pages_cover_the_commands() {
    let project = Project::empty(BINARY);
    assert!(project.run(&["completions", "bash"]).assert_success().stdout.contains("--until-idle"));
    project.run(&["manual", "man"]).assert_success();
    assert!(std::fs::read_to_string(project.path().join("man/sqlstamp-dlq-redrive.1")).unwrap().contains("task"));
}
