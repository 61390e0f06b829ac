//! Helpers that tests of several features use.

use std::sync::LazyLock;

use reqwest::{Client, RequestBuilder};
use serde_json::Value;
use testkit::{Child, Database, Project, Session};
use tokio::runtime::{Builder, Runtime};

/// The binary under test.
pub const BINARY: &str = env!("CARGO_BIN_EXE_sqlstamp");

/// The path of the embedded store, relative to a project's directory.
pub const STORE_PATH: &str = ".sqlstamp/store.db";

/// The path of the embedded queue, relative to a project's directory.
pub const QUEUE_PATH: &str = ".sqlstamp/queue.db";

/// What `scheduler` and `up` log before the console's URL.
pub const LISTENING_LOG_PREFIX: &str = "the console is listening at ";

/// A SQLite query that runs until it is interrupted.
pub const INFINITE_QUERY: &str =
    "with recursive n(i) as (select 1 union all select i + 1 from n) select count(*) from n";

/// Runs the mock servers and HTTP requests of synchronous tests.
pub static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());

/// Creates a temporary directory with `settings` as its `sqlstamp.toml`.
pub fn create_project(settings: &str) -> Project {
    Project::new(BINARY, settings)
}

/// Returns settings with `database` as the datasource `db`.
pub fn format_settings(top_level_settings: &str, database: &Database, tasks: &str) -> String {
    format!("{top_level_settings}\n[datasources.db]\nurl = '{}'\n{tasks}", database.url())
}

/// Starts a command that crashes when it reaches `failpoint`. An empty `failpoint` selects none.
pub fn spawn_with_failpoint(project: &Project, failpoint: &str, args: &[&str]) -> Child {
    Child::spawn(project.build_command(args).env("SQLSTAMP_FAILPOINT", failpoint), b"")
}

/// Returns the output of `show RUN_ID --json`.
#[track_caller]
pub fn show_run(project: &Project, run_id: &str) -> Value {
    project.run(&["show", run_id, "--json"]).assert_success().parse_json_lines().remove(0)
}

/// Returns the output of `dlq list --json`.
#[track_caller]
pub fn list_dead_letters(project: &Project) -> Vec<Value> {
    project.run(&["dlq", "list", "--json"]).assert_success().parse_json_lines()
}

/// Counts the sessions of the PostgreSQL `database` that are in `pg_sleep`.
pub fn count_sleeping_queries(database: &Database) -> u64 {
    database.count_rows("pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'")
}

/// Connects to the SQLite database `file` in the project's directory.
pub fn open_sqlite(project: &Project, file: &str) -> Session {
    Session::connect(&format!("sqlite://{}", project.path().join(file).display()))
}

/// Returns the first value that `sql` selects from the project's SQLite database `file`.
pub fn query_sqlite(project: &Project, file: &str, sql: &str) -> String {
    open_sqlite(project, file).query_rows(sql).remove(0).remove(0).unwrap_or_default()
}

/// Publishes `messages` with `sqlstamp enqueue`.
pub fn enqueue(project: &Project, messages: impl IntoIterator<Item = Value>) {
    let lines: String = messages.into_iter().map(|message| format!("{message}\n")).collect();
    project.run_with_input(&["enqueue"], lines).assert_success();
}

/// Waits until `process` serves the console, and returns its URL.
pub fn wait_for_listen_url(process: &mut Child) -> String {
    process.wait_for_log(LISTENING_LOG_PREFIX);
    let log = process.read_stderr();
    let rest = log.split_once(LISTENING_LOG_PREFIX).unwrap().1;
    rest.split(|c: char| c.is_whitespace() || c == '"').next().unwrap().to_owned()
}

/// Sends a request from a synchronous test, and returns the status and the JSON body.
pub fn send_api_request(build_request: impl FnOnce(Client) -> RequestBuilder) -> (u16, Value) {
    RUNTIME.block_on(async {
        let client = Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let response = build_request(client).send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap())
    })
}
