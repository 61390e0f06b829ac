//! Processes that a test runs.

use std::io::{Seek, Write};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use tempfile::NamedTempFile;

use crate::wait::{DEFAULT_TIMEOUT, poll};

/// The exit code and output of a finished process.
#[derive(Debug)]
pub struct Output {
    /// The exit code, or -1 if a signal terminated the process.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    command: String,
}

impl Output {
    #[track_caller]
    pub fn assert_success(self) -> Self {
        self.assert_exit_code(0)
    }

    #[track_caller]
    pub fn assert_exit_code(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}\nstdout:\n{}\nstderr:\n{}", self.command, self.stdout, self.stderr);
        self
    }

    /// Parses each line of stdout as JSON.
    #[track_caller]
    pub fn parse_json_lines(&self) -> Vec<serde_json::Value> {
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}, in the line: {line}"));
        self.stdout.lines().map(parse).collect()
    }
}

/// A running process. Dropping it kills the process and, if the test is failing, prints the end of its stderr.
pub struct Child {
    process: std::process::Child,
    command: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Child {
    /// Starts `command` with `input` as stdin. Its streams are files, so it never blocks on a full pipe.
    #[track_caller]
    pub fn spawn(command: &mut Command, input: &[u8]) -> Self {
        let [mut stdin, stdout, stderr] = std::array::from_fn(|_| NamedTempFile::new().expect("a temporary file"));
        stdin.write_all(input).and_then(|()| stdin.rewind()).expect("the input is written");
        let description = format!("{:?} {:?}", command.get_program(), command.get_args().collect::<Vec<_>>());
        let process = command
            .stdin(stdin.into_file())
            .stdout(stdout.reopen().expect("a file for stdout"))
            .stderr(stderr.reopen().expect("a file for stderr"))
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {description}: {error}"));
        Self { process, command: description, stdout, stderr }
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.poll_exit_status().is_none()
    }

    pub fn read_stderr(&self) -> String {
        read_lossy(&self.stderr)
    }

    pub fn read_stdout(&self) -> String {
        read_lossy(&self.stdout)
    }

    /// Waits until stderr contains `text`.
    #[track_caller]
    pub fn wait_for_log(&mut self, text: &str) {
        poll(DEFAULT_TIMEOUT, || !self.is_running() || self.read_stderr().contains(text));
        assert!(self.read_stderr().contains(text), "{} never logged: {text}", self.command);
    }

    /// Sends a signal by name, such as `STOP`, and does not wait.
    #[track_caller]
    pub fn send_signal(&mut self, name: &str) {
        assert!(self.is_running(), "{} ended before SIG{name}", self.command);
        let sent = Command::new("kill").args(["-s", name, &self.id().to_string()]).status();
        assert!(sent.expect("kill runs").success(), "cannot send SIG{name}");
    }

    /// Sends SIGTERM and waits for the process to exit.
    #[track_caller]
    pub fn terminate(&mut self) -> Output {
        self.send_signal("TERM");
        self.wait()
    }

    /// Sends SIGKILL and waits for the process to exit.
    pub fn kill(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).expect("the child process can be killed");
    }

    /// Waits up to [`DEFAULT_TIMEOUT`] for the process to exit.
    #[track_caller]
    pub fn wait(&mut self) -> Output {
        self.wait_with_timeout(DEFAULT_TIMEOUT)
    }

    #[track_caller]
    pub fn wait_with_timeout(&mut self, timeout: Duration) -> Output {
        poll(timeout, || !self.is_running());
        let Some(status) = self.poll_exit_status() else { panic!("{} did not exit within {timeout:?}", self.command) };
        let code = status.code().unwrap_or(-1);
        Output { code, stdout: self.read_stdout(), stderr: self.read_stderr(), command: self.command.clone() }
    }

    fn poll_exit_status(&mut self) -> Option<ExitStatus> {
        self.process.try_wait().expect("the process is our child")
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.read_stderr();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- end of the log of {}\n{}", self.command, lines[lines.len().saturating_sub(40)..].join("\n"));
        }
    }
}

fn read_lossy(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&std::fs::read(file).expect("the process's output")).into_owned()
}
