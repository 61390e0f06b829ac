//! Test servers and temporary projects for sqlstamp's tests. Every call blocks, panics on failure, and works in both
//! `#[test]` and `#[tokio::test]`.

mod database;
mod fuzzer;
mod http_server;
mod process;
mod project;
mod proxy;
mod server;
mod session;
mod wait;
mod warehouses;

pub use database::Database;
pub use fuzzer::fuzz;
pub use http_server::{MockHttpServer, RecordedRequest};
pub use process::{Child, Output};
pub use project::Project;
pub use proxy::Proxy;
pub use server::{Server, ca_path, conda_prefix, find_free_port, get_server_address, get_server_url, python_path};
pub use session::{Rows, Session};
pub use wait::{DEFAULT_TIMEOUT, wait_until, wait_until_async};

/// Returns `prefix` with a random suffix, valid as the name of a database, table, queue or project.
pub fn unique_name(prefix: &str) -> String {
    format!("{prefix}_{:010x}", fastrand::Rng::new().u64(..1 << 40))
}

/// Returns the root directory of the repository.
pub fn repository_root() -> &'static std::path::Path {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the crate is in the workspace")
}
