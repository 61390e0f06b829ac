//! The servers of `infra/servers.sh`: those that all tests share, and private ones.

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};

use tempfile::TempDir;

#[track_caller]
fn require_env(name: &str) -> String {
    let Ok(value) = std::env::var(name) else {
        panic!(
            "{name} is not set, so this test has no server. Run it through infra/test.sh, \
             or start the servers with `infra/servers.sh start DIR && . DIR/env`"
        )
    };
    value
}

fn format_variable_name(server: &str, key: &str) -> String {
    format!("SQLSTAMP_TEST_{}_{key}", server.to_uppercase())
}

/// Returns the URL of the shared server that `infra/servers/<server>.sh` defines.
#[track_caller]
pub fn get_server_url(server: &str) -> String {
    get_server_address(server, "URL")
}

/// Another address that a shared server exports, such as `TLS_URL`.
#[track_caller]
pub fn get_server_address(server: &str, key: &str) -> String {
    require_env(&format_variable_name(server, key))
}

/// The CA certificate of the shared servers.
#[track_caller]
pub fn ca_path() -> PathBuf {
    require_env("SQLSTAMP_TEST_CA").into()
}

/// The interpreter that has the packages of `infra/requirements.txt`.
#[track_caller]
pub fn python_path() -> PathBuf {
    require_env("SQLSTAMP_TEST_PYTHON").into()
}

/// Where `ensure_conda_packages NAME ...` in `infra/servers/` installed its packages.
#[track_caller]
pub fn conda_prefix(name: &str) -> PathBuf {
    PathBuf::from(require_env("SQLSTAMP_TEST_CACHE")).join("conda").join(name)
}

/// Returns a free loopback port that this process has not returned before.
pub fn find_free_port() -> u16 {
    // The range is above the test servers' ports and below the kernel's ephemeral ports.
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(fastrand::Rng::new().u16(20_000..31_000)));
    std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed))
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .expect("a free port")
}

/// A server that belongs to one test, which may stop it. It keeps its port and data until it is dropped.
pub struct Server {
    name: String,
    directory: TempDir,
}

impl Server {
    /// Starts the server of `infra/servers/<name>.sh` and waits until it is ready.
    #[track_caller]
    pub fn start(name: &str) -> Self {
        // Inside the shared servers' directory, so that infra/test.sh can stop a server that an interrupted test left.
        let directory =
            TempDir::with_prefix_in("private-", require_env("SQLSTAMP_TEST_DIR")).expect("a directory for the server");
        let server = Self { name: name.to_owned(), directory };
        server.start_again();
        server
    }

    pub fn url(&self) -> String {
        self.get_address("URL")
    }

    /// Another address that the server exports, such as `TLS_URL` or RabbitMQ's `CTL`.
    pub fn get_address(&self, key: &str) -> String {
        let env = std::fs::read_to_string(self.directory.path().join("env")).expect("the server's addresses");
        let start = format!("export {}=", format_variable_name(&self.name, key));
        let value = env.lines().find_map(|line| line.strip_prefix(&start));
        value.unwrap_or_else(|| panic!("{} exports no {key}", self.name)).trim_matches('\'').to_owned()
    }

    /// This server's CA certificate.
    pub fn ca_path(&self) -> PathBuf {
        self.directory.path().join("tls/ca.pem")
    }

    /// A clean shutdown.
    pub fn stop(&self) {
        self.run_action("stop");
    }

    /// `kill -9` of all its processes.
    pub fn kill(&self) {
        self.run_action("kill");
    }

    pub fn start_again(&self) {
        self.run_action("start");
    }

    pub fn restart(&self) {
        self.run_action("restart");
    }

    fn run_action(&self, action: &str) {
        let script = crate::repository_root().join("infra/servers.sh");
        let output = Command::new(script).arg(action).arg(self.directory.path()).arg(&self.name).output();
        let output = output.expect("infra/servers.sh runs");
        assert!(output.status.success() || std::thread::panicking(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
