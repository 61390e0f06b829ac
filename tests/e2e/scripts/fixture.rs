//! A project with one script file, and the databases' own command-line programs.

use std::process::Command;

use reqwest::Url;
use serde_json::Value;
use testkit::{Database, Output, Project};

use crate::support::{create_project, format_settings};

/// Creates a project whose task `t` runs `script` on `database`. `task_settings` are more keys of that task.
pub fn create_script_project(database: &Database, task_settings: &str, script: impl AsRef<[u8]>) -> Project {
    let task = format!("[tasks.t]\ndatasource = 'db'\nsql_file = 'script.sql'\n{task_settings}");
    let project = create_project(&format_settings("", database, &task));
    project.write_file("script.sql", script);
    project
}

pub fn run_script(database: &Database, task_settings: &str, script: impl AsRef<[u8]>) -> Output {
    create_script_project(database, task_settings, script).run(&["run", "t"])
}

/// Returns the message of the task `t`.
pub fn render_message(project: &Project) -> Value {
    project.run(&["render", "t", "--json"]).assert_success().parse_json_lines().remove(0)
}

/// Returns the output of the dump program for `database`, called with `options`.
pub fn dump_database(database: &Database, options: &[&str]) -> Vec<u8> {
    let url = Url::parse(database.url()).unwrap();
    let (program, arguments) = match database.dialect() {
        "postgres" => ("pg_dump", vec![url.to_string()]),
        "sqlite" => ("sqlite3", vec![url.path().to_owned(), ".dump".to_owned()]),
        _ => {
            let arguments = format!(
                "--no-defaults --host={} --port={} --user={} --password={} --routines {}",
                url.host_str().unwrap(),
                url.port().unwrap(),
                url.username(),
                url.password().unwrap(),
                database.name()
            );
            ("mariadb-dump", arguments.split(' ').map(str::to_owned).collect())
        }
    };
    let output = Command::new(program).args(arguments).args(options).output().expect(program);
    assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

#[track_caller]
pub fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "expected `{expected}` in: {text}");
}
