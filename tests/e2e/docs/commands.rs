//! The README's commands and the manual's transcripts, run as they are written.

use std::path::Path;

use testkit::{Child, Project, wait_until};

use super::{Page, assert_no_failures};
use crate::support::BINARY;

/// Starts `line` in a shell, where both `sqlstamp` and `cargo run --` run the binary under test.
fn spawn_shell(project: &Project, line: &str) -> Child {
    let directory = Path::new(BINARY).parent().unwrap().display();
    let script = format!("PATH='{directory}':$PATH; exec {}", line.replace("cargo run --", "sqlstamp"));
    Child::spawn(project.build_program_command("sh").args(["-c", &script]), b"")
}

fn copy_example(project: &Project, example: &str, target_path: &str) {
    let settings = testkit::repository_root().join("examples").join(example).join("sqlstamp.toml");
    project.write_file(target_path, std::fs::read(settings).unwrap());
}

fn strip_digits(text: &str) -> String {
    text.replace(|c: char| c.is_ascii_digit(), "")
}

#[test]
fn readme_commands_print_the_documented_output() {
    let readme = Page::read(&testkit::repository_root().join("README.md"));
    let commands: Vec<&str> = readme.filter_blocks(&["sh"]).next().unwrap().lines().collect();
    let [quickstart_command, test_command] = commands[..] else { panic!("{commands:?}") };
    let ci_script = std::fs::read_to_string(testkit::repository_root().join(".ci/run")).unwrap();
    assert!(
        ci_script.lines().any(|line| Some(line) == test_command.split_whitespace().next()),
        "CI does not run {test_command}"
    );

    let (cloned_project, new_project) = (Project::empty(BINARY), Project::empty(BINARY));
    copy_example(&cloned_project, "quickstart", "examples/quickstart/sqlstamp.toml");
    let mut inline_commands = readme.prose.split('`').filter(|code| code.starts_with("sqlstamp "));
    spawn_shell(&new_project, inline_commands.next().unwrap()).wait().assert_success();
    let expected = strip_digits(readme.filter_blocks(&["text"]).next().unwrap());
    for mut up in
        [spawn_shell(&cloned_project, quickstart_command), spawn_shell(&new_project, inline_commands.next().unwrap())]
    {
        wait_until("the README's output", || {
            expected.lines().all(|line| strip_digits(&up.read_stderr()).contains(line))
        });
        up.send_signal("INT");
        up.wait().assert_success();
    }
}

#[test]
fn every_transcript_matches_the_output_of_its_commands() {
    let (mut failures, mut checked_line_count) = (Vec::new(), 0);
    for page in Page::read_all() {
        let project = Project::empty(BINARY);
        copy_example(
            &project,
            if page.path.ends_with("lineage.md") { "lineage" } else { "quickstart" },
            "sqlstamp.toml",
        );
        let format_message =
            |id| format!("{{\"id\": \"{id}\", \"task\": \"t\", \"datasource\": \"demo\", \"sql\": \"select 1\"}}\n");
        project.write_file("runs.jsonl", format_message(1) + &format_message(2));
        let transcripts = format!("\n{}", page.filter_blocks(&["console"]).collect::<String>().replace("\\\n", " "));
        for (line, expected) in transcripts.split("\n$ ").filter_map(|step| step.split_once('\n')) {
            if let Some(file) = line.strip_prefix("cat ") {
                project.write_file(file, expected);
            } else if !line.is_empty() {
                let output = spawn_shell(&project, line).wait().assert_success();
                let is_expected = [&output.stdout, &(output.stderr + &output.stdout)]
                    .iter()
                    .any(|text| text.trim() == expected.trim());
                failures.extend((!is_expected).then(|| format!("{}: {line}\n{}", page.path.display(), output.stdout)));
                checked_line_count += expected.lines().count();
            }
        }
    }
    assert_no_failures(&failures, checked_line_count);
}
