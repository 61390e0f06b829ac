use sqlstamp_testkit::Project;

#[test]
fn a_command_sees_the_directory_the_environment_and_its_input() {
    let project = Project::new("sh", "{\"from\": \"settings\"}\n");
    project.env("CODE", "3");
    let script = "cat sqlstamp.toml -; echo $AWS_ENDPOINT_URL >&2; exit $CODE";
    let output = project.run_with_input(&["-c", script], "{\"from\": \"input\"}\n").assert_exit_code(3);
    assert_eq!(output.parse_json_lines().iter().map(|line| &line["from"]).collect::<Vec<_>>(), ["settings", "input"]);
    assert!(output.stderr.starts_with("http://127.0.0.1:"), "{}", output.stderr);
}

#[test]
fn a_child_can_be_terminated() {
    let project = Project::empty("sh");
    let mut child = project.spawn(&["-c", "trap 'exit 7' TERM; echo ready >&2; while :; do sleep 0.1; done"]);
    child.wait_for_log("ready");
    assert_eq!(child.terminate().code, 7);
}
