//! A temporary project directory, and commands that run in it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use tempfile::TempDir;

use crate::{Child, Output};

/// The shared moto server or, without one, a local socket that closes every connection, so that no test reaches AWS.
static AWS_ENDPOINT: LazyLock<String> = LazyLock::new(|| {
    std::env::var("SQLSTAMP_TEST_MOTO_URL").unwrap_or_else(|_| {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a loopback port");
        let address = listener.local_addr().expect("a bound socket");
        std::thread::spawn(move || listener.incoming().for_each(drop));
        format!("http://{address}")
    })
});

/// A temporary directory that contains `sqlstamp.toml`.
pub struct Project {
    binary: PathBuf,
    directory: TempDir,
    env: Mutex<BTreeMap<OsString, OsString>>,
}

impl Project {
    pub fn new(binary: impl Into<PathBuf>, settings: &str) -> Self {
        let project = Self::empty(binary);
        project.write_file("sqlstamp.toml", settings);
        project
    }

    /// Creates a project directory without a settings file.
    pub fn empty(binary: impl Into<PathBuf>) -> Self {
        Self {
            binary: binary.into(),
            directory: TempDir::new().expect("a directory for the project"),
            env: Mutex::default(),
        }
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// Writes `file`, creating its parent directories.
    pub fn write_file(&self, file: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path().join(file);
        std::fs::create_dir_all(path.parent().expect("a file has a directory")).expect("the file's directory");
        std::fs::write(path, content).expect("the file is written");
        self
    }

    /// Sets an environment variable for every later command.
    pub fn env(&self, name: &str, value: impl AsRef<OsStr>) -> &Self {
        self.env.lock().expect("no panic holds this lock").insert(name.into(), value.as_ref().to_owned());
        self
    }

    /// Runs the binary and waits for it to exit.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Output {
        self.spawn(args).wait()
    }

    #[track_caller]
    pub fn run_with_input(&self, args: &[&str], input: impl AsRef<[u8]>) -> Output {
        Child::spawn(&mut self.build_command(args), input.as_ref()).wait()
    }

    /// Starts the binary in the background.
    #[track_caller]
    pub fn spawn(&self, args: &[&str]) -> Child {
        Child::spawn(&mut self.build_command(args), b"")
    }

    /// Builds the binary's command, for the caller to adjust and pass to [`Child::spawn`].
    pub fn build_command(&self, args: &[&str]) -> Command {
        let mut command = self.build_program_command(&self.binary);
        command.args(args);
        command
    }

    /// Builds a command for `program` in the project's directory and environment.
    pub fn build_program_command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        // Keeps the developer's settings and credentials out of the test.
        for (name, _) in std::env::vars_os() {
            let has_prefix = |prefix: &&str| name.as_encoded_bytes().starts_with(prefix.as_bytes());
            if ["SQLSTAMP_", "OTEL_", "AWS_", "PG", "RUST_LOG"].iter().any(has_prefix) {
                command.env_remove(name);
            }
        }
        command
            .current_dir(self.path())
            .envs([
                ("AWS_ACCESS_KEY_ID", "test"),
                ("AWS_SECRET_ACCESS_KEY", "test"),
                ("AWS_REGION", "us-east-1"),
                ("AWS_DEFAULT_REGION", "us-east-1"),
                ("AWS_CONFIG_FILE", "/dev/null"),
                ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
                ("AWS_EC2_METADATA_DISABLED", "true"),
                ("AWS_ENDPOINT_URL", &AWS_ENDPOINT),
            ])
            .envs(&*self.env.lock().expect("no panic holds this lock"));
        command
    }
}
