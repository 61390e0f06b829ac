//! The files in `infra/` and `.github/`, as far as they can be checked without Docker, a cluster or AWS.

mod containers;
mod iam;
mod minimal_container;
mod terraform;

use std::process::Command;

use testkit::{Child, Output};

fn get_tool_path(name: &str) -> std::path::PathBuf {
    testkit::conda_prefix("deployment").join("bin").join(name)
}

/// Runs a command in the root of the repository.
fn run_in_repository(command: &mut Command, input: &str) -> Output {
    Child::spawn(command.current_dir(testkit::repository_root()), input.as_bytes()).wait()
}

#[test]
#[ignore = "needs actionlint"]
fn the_workflows_pass_actionlint() {
    let workflows = std::fs::read_dir(testkit::repository_root().join(".github/workflows")).unwrap();
    run_in_repository(Command::new(get_tool_path("actionlint")).args(workflows.map(|file| file.unwrap().path())), "")
        .assert_success();
}
