//! `enqueue`.

use std::io::Write;
use std::process::Stdio;

use serde_json::json;
use testkit::{Project, wait_until};

use crate::support::{BINARY, QUEUE_PATH, create_project};

fn format_message(id: usize) -> String {
    format!(r#"{{ "id":"m{id}", "task":"茶", "datasource":"nowhere", "sql":"select {id}", "extra":1.50 }}"#)
}

/// Returns the message bodies in `queue`, in order.
fn read_queue(project: &Project, queue: &str) -> Vec<String> {
    let path = project.path().join(QUEUE_PATH);
    let read_bodies = || {
        let connection = rusqlite::Connection::open_with_flags(&path, rusqlite::OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        let mut select = connection.prepare("select cast(body as text) from messages where queue = ? order by id")?;
        select.query_map([queue], |row| row.get(0))?.collect::<Result<Vec<String>, _>>()
    };
    read_bodies().unwrap_or_default()
}

#[test]
fn lines_are_published_unchanged_and_in_order() {
    let project = create_project("");
    let lines: Vec<String> = (0..5000).map(format_message).collect();
    project.write_file("runs.jsonl", format!("\u{feff}{}\r\n\r\n \t\n{}", lines[..4999].join("\r\n"), lines[4999]));
    assert_eq!(
        project.run(&["enqueue", "runs.jsonl", "--json"]).assert_success().parse_json_lines(),
        [json!({"published": 5000})]
    );
    assert!(read_queue(&project, "sqlstamp-work") == lines);

    assert_eq!(
        project.run_with_input(&["enqueue", "--queue", "heavy"], format_message(1)).assert_success().stdout,
        "1 published\n"
    );
    assert_eq!(read_queue(&project, "sqlstamp-work-heavy"), [format_message(1)]);
    assert_eq!(project.run_with_input(&["enqueue", "-"], "").assert_success().stdout, "0 published\n");
}

#[test]
fn a_file_with_an_invalid_line_publishes_nothing() {
    let project = create_project("");
    let oversized_line = format_message(0).replace("select", &"x".repeat(16 << 20));
    let invalid_lines: [(&[u8], &str); 5] = [
        (b"{\"id\": ", "at column"),
        (br#"{"id":"a","task":"t","sql":"select 1"}"#, "`datasource`"),
        (br#"{"v":2}"#, "version 2"),
        (b"\xff\xfe{\0", "save the file as UTF-8"),
        (oversized_line.as_bytes(), "limit is 16777216 bytes"),
    ];
    for (invalid_line, expected_error) in invalid_lines {
        project.write_file(
            "runs.jsonl",
            [format_message(0).as_bytes(), b"\n\n", invalid_line, b"\n", format_message(1).as_bytes()].concat(),
        );
        let error = project.run(&["enqueue", "runs.jsonl"]).assert_exit_code(2).stderr;
        assert!(
            error.contains("nothing was published: runs.jsonl, line 3") && error.contains(expected_error),
            "{error}"
        );
    }
    assert!(project.run(&["enqueue", "absent.jsonl"]).assert_exit_code(2).stderr.contains("absent.jsonl"));
    assert!(read_queue(&project, "sqlstamp-work").is_empty());
}

#[test]
fn a_pipe_is_published_as_it_arrives() {
    let project = create_project("");
    let mut child = project.build_command(&["enqueue"]).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut pipe = child.stdin.take().unwrap();
    let second_line = format_message(1);
    pipe.write_all(format!("{}\n{}", format_message(0), &second_line[..5]).as_bytes()).unwrap();
    wait_until("the first line", || read_queue(&project, "sqlstamp-work") == [format_message(0)]);
    pipe.write_all(format!("{}\nnonsense\n{}\n", &second_line[5..], format_message(2)).as_bytes()).unwrap();

    let output = child.wait_with_output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(error.contains("2 published: standard input, line 3") && output.status.code() == Some(2), "{error}");
    assert_eq!(read_queue(&project, "sqlstamp-work"), [format_message(0), second_line]);
}

#[test]
fn concurrent_processes_share_a_new_queue() {
    let project = create_project("");
    project.write_file("runs.jsonl", (0..50).map(format_message).collect::<Vec<_>>().join("\n"));
    let children: Vec<_> = (0..8).map(|_| project.spawn(&["enqueue", "runs.jsonl"])).collect();
    children.into_iter().for_each(|mut child| drop(child.wait().assert_success()));
    assert_eq!(read_queue(&project, "sqlstamp-work").len(), 400);
}

#[test]
fn a_full_disk_is_an_error_and_loses_nothing() {
    let project = create_project("");
    project.run_with_input(&["enqueue"], format_message(0)).assert_success();
    project.write_file("runs.jsonl", format_message(1).replace("select", &"x".repeat(2 << 20)));
    // Writes past 512 blocks fail, as on a full disk.
    let mut command = project.build_program_command("sh");
    command.args(["-c", r#"trap '' XFSZ; ulimit -f 512; exec "$0" enqueue runs.jsonl"#, BINARY]);
    let error = testkit::Child::spawn(&mut command, b"").wait().assert_exit_code(1).stderr;
    assert!(error.contains("0 published") && error.contains("queue.db") && error.contains("disk"), "{error}");
    project.run_with_input(&["enqueue"], format_message(2)).assert_success();
    assert_eq!(read_queue(&project, "sqlstamp-work"), [format_message(0), format_message(2)]);
}
