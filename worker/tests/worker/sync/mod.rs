//! The conformance suite for sync: every source and every target runs the same cases.

/// Generates a test for each `async fn(SyncFixture)` and each `source -> target` pair of databases.
macro_rules! test_on_pairs {
    ([] $($case:ident),+) => {};
    ([$name:ident: $source:ident -> $target:ident $(, $($others:tt)+)?] $($case:ident),+) => {
        mod $name {
            $(#[tokio::test]
            #[ignore = "needs a database server"]
            async fn $case() {
                let (source, target) = (testkit::Database::$source(), testkit::Database::$target());
                super::$case(crate::sync::SyncFixture::new(source, target)).await;
            })+
        }
        test_on_pairs!([$($($others)+)?] $($case),+);
    };
}

mod database_specific;
mod redis;
mod shared_receipts;
mod sources;
mod targets;
mod values;
mod warehouses;

use std::sync::Arc;

use serde_json::{Value, json};
use shared::config::Settings;
use shared::protocol::headers::Headers;
use shared::protocol::message::Message;
use shared::protocol::report::RunResult;
use sqlstamp_worker::{Executor, RunContext};
use testkit::Database;
use tokio_util::sync::CancellationToken;

use crate::fixture::with_fields;

/// Two scratch databases, configured as the datasources `source` and `target`.
pub struct SyncFixture {
    pub source: Database,
    pub target: Database,
    pub runner: SyncRunner,
}

impl SyncFixture {
    pub fn new(source: Database, target: Database) -> Self {
        let runner = SyncRunner::new(&[("source", source.url()), ("target", target.url())], "");
        Self { source, target, runner }
    }

    /// Runs the message that [`build_sync_message`] builds from `sql` and `into`.
    pub async fn run_sync(&self, sql: &str, into: Value) -> Result<RunResult, String> {
        self.runner.run_message(&build_sync_message(sql, into)).await
    }
}

/// Runs messages without a broker, and returns errors as text.
pub struct SyncRunner {
    pub executor: Arc<Executor>,
}

impl SyncRunner {
    /// `urls` are pairs of datasource name and URL. `extra_settings` is appended to each datasource's table.
    pub fn new(urls: &[(&str, &str)], extra_settings: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("sqlstamp.toml");
        let entries = urls.iter().map(|(name, url)| format!("[datasources.{name}]\nurl = {url:?}\n{extra_settings}\n"));
        std::fs::write(&path, String::from_iter(entries)).unwrap();
        Self { executor: Executor::new(&Settings::load(&path).unwrap()) }
    }

    pub async fn run_message(&self, message: &Value) -> Result<RunResult, String> {
        self.run_attempt(&build_run_context(message, 0)).await
    }

    pub async fn redrive(&self, message: &Value) -> Result<RunResult, String> {
        self.run_attempt(&build_run_context(message, 1)).await
    }

    pub async fn run_attempt(&self, run: &RunContext) -> Result<RunResult, String> {
        self.executor.run_attempt(run, CancellationToken::new()).await.map_err(|error| error.to_string())
    }
}

pub fn build_run_context(message: &Value, redrive_count: u32) -> RunContext {
    RunContext::new(
        Message::decode(message.to_string().as_bytes()).unwrap(),
        Headers { redrive_count, ..Headers::default() },
    )
}

/// Builds a sync with a unique id from `source` into the table `copy` of `target`. `into` overrides the defaults.
pub fn build_sync_message(sql: &str, into: Value) -> Value {
    let into = with_fields(json!({"datasource": "target", "table": "copy"}), into);
    let id = testkit::unique_name("run");
    json!({"id": id, "task": "t", "kind": "sync", "datasource": "source", "sql": sql, "into": into})
}

/// Sets the `scheduled_for` of `message` to `day` of January 2020.
pub fn with_scheduled_day(day: u8, message: Value) -> Value {
    with_fields(message, json!({"scheduled_for": format!("2020-01-{day:02}T00:00:00Z")}))
}

/// Builds a query whose column `n` has the values 1 to 10^`digits`, in no particular order.
pub fn build_number_query(digits: u32) -> String {
    let digit_rows = Vec::from_iter((0..10).map(|digit| format!("select {digit} as d"))).join(" union all ");
    let sum = String::from_iter((0..digits).map(|position| format!(" + d{position}.d * {}", 10u32.pow(position))));
    let tables = Vec::from_iter((0..digits).map(|position| format!("({digit_rows}) d{position}"))).join(" cross join ");
    format!("select 1{sum} as n from {tables}")
}

/// Runs `sql`, and formats its rows on one line, as in `1 a, 2 NULL`.
pub fn query_as_text(database: &Database, sql: &str) -> String {
    let format_row = |row: Vec<Option<String>>| {
        Vec::from_iter(row.into_iter().map(|value| value.unwrap_or("NULL".into()))).join(" ")
    };
    Vec::from_iter(database.query_rows(sql).into_iter().map(format_row)).join(", ")
}
