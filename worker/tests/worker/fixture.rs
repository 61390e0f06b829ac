//! The test fixture: a temporary project with the embedded broker, and a test database as the datasource `db`.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use shared::broker::cancel::{CancelRequest, publish_requests};
use shared::broker::{self, Broker, Delivery, OutgoingMessage, Queue, QueueName};
use shared::config::Settings;
use shared::protocol::headers::Headers;
use shared::protocol::message::Message;
use shared::protocol::report::{Event, Report, RunResult, decode_batch};
use sqlstamp_worker::{ConsumerOptions, Executor, RunContext, Worker};
use tempfile::TempDir;
use testkit::Database;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

const DRAIN_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Fixture {
    pub database: Database,
    pub settings: Settings,
    pub executor: Arc<Executor>,
    directory: TempDir,
}

/// A worker in a background task.
pub struct RunningWorker {
    shutdown: CancellationToken,
    task: JoinHandle<()>,
}

impl RunningWorker {
    pub async fn stop(self) {
        self.shutdown.cancel();
        self.task.await.unwrap();
    }
}

/// Returns a message for the task `t` on the datasource `db`.
pub fn build_sql_message(id: &str, sql: &str) -> Value {
    json!({"id": id, "task": "t", "datasource": "db", "sql": sql})
}

/// Adds the entries of the object `fields` to `message`, replacing existing ones.
pub fn with_fields(mut message: Value, fields: Value) -> Value {
    message.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    message
}

/// Returns the replacement `ID~generation` of `original`. A higher `generation` is newer.
pub fn build_replacement(generation: u8, original: &Value) -> Value {
    let receipt_id = original["id"].as_str().unwrap();
    let fields = json!({
        "v": 2,
        "requires": ["receipt_id"],
        "id": format!("{receipt_id}~{generation}"),
        "receipt_id": receipt_id,
        "replaced_at": format!("2027-01-01T00:00:{generation:02}Z"),
    });
    with_fields(original.clone(), fields)
}

/// Gives `message` the concurrency key `k` with `limit`.
pub fn with_concurrency(limit: u32, message: Value) -> Value {
    with_fields(message, json!({"concurrency": {"key": "k", "limit": limit}}))
}

/// Returns the `CREATE TABLE` statement for a table with the integer column `n` and no unique key.
pub fn build_create_table(database: &Database, name: &str) -> String {
    match database.dialect() {
        "clickhouse" => format!("create table {name} (n Int64) engine = MergeTree order by n"),
        "hive" => format!("create table {name} (n bigint) stored as orc"),
        "oracle" => format!("create table {name} (n number(19))"),
        _ => format!("create table {name} (n bigint)"),
    }
}

#[track_caller]
pub fn assert_contains_all(text: &str, expected_parts: &[&str]) {
    assert!(expected_parts.iter().all(|part| text.contains(part)), "expected {expected_parts:?} in: {text}");
}

fn write_settings(directory: &TempDir, url: &str, extra_settings: &str) -> Settings {
    let path = directory.path().join("sqlstamp.toml");
    std::fs::write(&path, format!("[datasources.db]\nurl = {url:?}\n{extra_settings}")).unwrap();
    Settings::load(&path).unwrap()
}

fn build_work_message(body: String, headers: Headers) -> OutgoingMessage {
    OutgoingMessage::new(Queue::Work(QueueName::default()), body.into(), headers)
}

impl Fixture {
    /// Creates the table `hits (n)` in `database`. It has no unique key, so a repeated effect is visible.
    pub fn new(database: Database) -> Self {
        database.execute(&build_create_table(&database, "hits"));
        let directory = tempfile::tempdir().unwrap();
        let settings = write_settings(&directory, database.url(), "");
        Self { database, executor: Executor::new(&settings), settings, directory }
    }

    /// Sets the URL of `db` to `url`. `extra_settings` is TOML that follows that key.
    pub fn reconfigure(&mut self, url: &str, extra_settings: &str) {
        self.settings = write_settings(&self.directory, url, extra_settings);
        self.executor = Executor::new(&self.settings);
    }

    pub fn add_settings(&mut self, extra_settings: &str) {
        let url = self.database.url().to_owned();
        self.reconfigure(&url, extra_settings);
    }

    /// Executes one attempt of `message` without a queue.
    pub async fn run_message(&self, message: Value) -> Result<RunResult, String> {
        let run = RunContext::new(Message::decode(message.to_string().as_bytes()).unwrap(), Headers::default());
        self.executor.run_attempt(&run, CancellationToken::new()).await.map_err(|error| error.to_string())
    }

    /// Executes one attempt of `sql` under a new run id.
    pub async fn run_sql(&self, sql: &str) -> Result<RunResult, String> {
        self.run_message(build_sql_message(&testkit::unique_name("run"), sql)).await
    }

    /// Executes `sql` as a run, and returns the first cell of its result set.
    pub async fn query_value(&self, sql: &str) -> String {
        self.run_sql(sql).await.unwrap().result_set.unwrap().rows[0][0].clone().unwrap_or("NULL".into())
    }

    /// A query that runs for at least ten minutes unless it is cancelled.
    pub fn get_long_running_query(&self) -> &'static str {
        match self.database.dialect() {
            "postgres" => "select pg_sleep(600)",
            "mysql" => "select sleep(600)",
            "clickhouse" => "select sum(sleep(0.1)) from numbers(6000) settings max_block_size = 1",
            "hive" => "select reflect('java.lang.Thread', 'sleep', 600000L) from range(1)",
            "oracle" => "select count(*) from pg_sleep(600)",
            _ => "with recursive c(n) as (select 1 union all select n + 1 from c) select count(*) from c",
        }
    }

    pub fn open_broker(&self) -> Arc<dyn Broker> {
        broker::open(&self.settings).unwrap()
    }

    pub async fn publish(&self, messages: impl IntoIterator<Item = Value>) {
        let messages = messages.into_iter().map(|json| build_work_message(json.to_string(), Headers::default()));
        self.open_broker().publish(&messages.collect::<Vec<_>>()).await.unwrap();
    }

    pub async fn publish_with_headers(&self, body: &str, headers: Headers) {
        self.open_broker().publish(&[build_work_message(body.to_owned(), headers)]).await.unwrap();
    }

    /// Publishes `message` with the headers of its first redrive.
    pub async fn redrive(&self, message: &Value) {
        self.publish_with_headers(&message.to_string(), Headers::default().to_redrive_headers()).await;
    }

    pub async fn cancel_run(&self, run_id: &str) {
        let request = CancelRequest::new(run_id, 0, QueueName::default(), shared::clock::now());
        publish_requests(&*self.open_broker(), &[request]).await.unwrap();
    }

    pub fn start_worker_on(&self, queue_name: QueueName, concurrency: usize) -> RunningWorker {
        self.spawn_worker(queue_name, concurrency, false)
    }

    pub async fn start_worker(&self, concurrency: usize) -> RunningWorker {
        self.start_worker_on(QueueName::default(), concurrency)
    }

    /// Runs a worker until nothing is queued, delayed or running.
    pub async fn drain(&self) {
        let worker = self.spawn_worker(QueueName::default(), 8, true);
        tokio::time::timeout(DRAIN_TIMEOUT, worker.task).await.expect("the worker did not become idle").unwrap();
    }

    fn spawn_worker(&self, queue_name: QueueName, concurrency: usize, until_idle: bool) -> RunningWorker {
        let grace_period = Duration::from_millis(100);
        let options = ConsumerOptions { queue_name, concurrency, until_idle, grace_period };
        let worker = Worker::new(&self.settings, self.open_broker(), options);
        let shutdown = CancellationToken::new();
        let task_shutdown = shutdown.clone();
        let task = tokio::spawn(async move { worker.run(&task_shutdown, &CancellationToken::new()).await });
        RunningWorker { shutdown, task }
    }

    /// Returns the messages in `queue` without removing them.
    pub async fn list_messages(&self, queue: Queue) -> Vec<Delivery> {
        let browser = self.open_broker().browse(&queue).await.unwrap();
        let mut deliveries = Vec::new();
        loop {
            let batch = browser.receive(Duration::ZERO).await.unwrap();
            if batch.is_empty() {
                return deliveries;
            }
            deliveries.extend(batch);
        }
    }

    pub async fn list_reports(&self) -> Vec<Report> {
        let mut reports = Vec::new();
        for delivery in self.list_messages(Queue::Reports).await {
            let batch = decode_batch(&delivery.body).unwrap();
            assert!(batch.unreadable.is_empty(), "the worker published an unreadable report");
            reports.extend(batch.reports);
        }
        reports
    }

    pub async fn wait_for_report(&self, run_id: &str, is_expected: impl Fn(&Event) -> bool) {
        let has_report =
            async || self.list_reports().await.iter().any(|report| report.id == run_id && is_expected(&report.event));
        testkit::wait_until_async(&format!("a report for the run {run_id}"), has_report).await;
    }

    /// Returns the attempt count and the error of each dead letter.
    pub async fn list_dead_letters(&self) -> Vec<(u32, String)> {
        let letters = self.list_messages(Queue::DeadLetter).await;
        letters.into_iter().map(|letter| (letter.headers.attempts, letter.headers.error.unwrap())).collect()
    }
}
