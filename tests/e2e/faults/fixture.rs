//! A project with its broker, target database and store, and the runs that the fault tests submit.

use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, Ordering};

use jiff::Timestamp;
use serde_json::{Value, json};
use testkit::{Child, Database, Project, Session, unique_name, wait_until};

use crate::support::{create_project, spawn_with_failpoint};

/// A run is identified by its scheduled time in epoch seconds, which is also the value that it inserts.
pub type RunRange = Range<i64>;

/// The project's only task. It is paused, so only backfills and triggers create its runs.
pub const TASK: &str = "stamp";
const FIRST_RUN: i64 = 1_600_000_000;

pub static SEED: LazyLock<u64> = LazyLock::new(|| match std::env::var("SQLSTAMP_FAULT_SEED") {
    Ok(seed) => seed.parse().expect("SQLSTAMP_FAULT_SEED is a number"),
    Err(_) => fastrand::u64(..),
});

pub fn create_seeded_rng() -> fastrand::Rng {
    println!("SQLSTAMP_FAULT_SEED={}", *SEED);
    fastrand::Rng::with_seed(*SEED)
}

/// Whether `SQLSTAMP_FAULTS` selects the long form of the random tests.
pub fn is_long_form() -> bool {
    match std::env::var("SQLSTAMP_FAULTS").as_deref() {
        Ok("long") => true,
        Ok("short") | Err(_) => false,
        Ok(other) => panic!("SQLSTAMP_FAULTS is `short` or `long`, not `{other}`"),
    }
}

/// Returns the `broker` URL for moto at `endpoint`, with a short visibility timeout for quick redelivery.
pub fn format_sqs_url(endpoint: &str) -> String {
    format!("sqs://?endpoint={}&visibility=3s", endpoint.trim_end_matches('/'))
}

/// The proxy can match `COMMIT` only on a connection without TLS.
pub fn disable_tls(url: &str) -> String {
    format!("{url}?sslmode=disable")
}

pub fn format_instant(run: i64) -> String {
    Timestamp::from_second(run).unwrap().to_string()
}

/// An INSERT that is eligible for group commit.
pub fn build_batchable_sql(run: i64) -> String {
    format!("insert into hits values ({run})")
}

/// A script that returns a row, so it always gets its own transaction.
pub fn build_unbatchable_sql(run: i64) -> String {
    format!("{}; select {run}", build_batchable_sql(run))
}

/// A script with a COMMIT in the middle, which runs statement by statement.
pub fn build_stepwise_sql(run: i64) -> String {
    format!("begin; {}; commit; delete from hits where run < 0", build_batchable_sql(run))
}

/// Builds an external publisher's message, with enough attempts to survive any injected outage.
pub fn build_message(run: i64, sql: &str) -> Value {
    json!({
        "id": format!("external-{run}"), "task": "external", "scheduled_for": format_instant(run), "datasource": "db",
        "sql": sql, "retry": {"attempts": 1000, "initial": "100ms", "max": "1s"},
    })
}

/// A project's URLs. `None` selects the embedded broker or store, or the target's direct URL.
#[derive(Default)]
pub struct Urls {
    pub broker: Option<String>,
    pub store: Option<String>,
    pub target: Option<String>,
}

pub struct Fixture {
    pub name: String,
    pub broker: Option<String>,
    pub project: Project,
    pub target: Database,
    next_run: AtomicI64,
}

impl Fixture {
    pub fn embedded(target: Database) -> Self {
        Self::new(target, Urls::default())
    }

    pub fn with_broker(broker: String, target: Database) -> Self {
        Self::new(target, Urls { broker: Some(broker), ..Urls::default() })
    }

    pub fn new(target: Database, urls: Urls) -> Self {
        if target.dialect() == "sqlite" {
            // Without WAL, the test's reads would block the worker's writes.
            target.execute("pragma journal_mode = wal");
        }
        target.execute("create table hits (run bigint)");
        let name = unique_name("faults");
        let format_setting =
            |key, url: &Option<String>| url.as_ref().map_or(String::new(), |url| format!("{key} = '{url}'"));
        let project = create_project(&format!(
            "name = '{name}'\n{}\n{}\n[datasources.db]\nurl = '{}'\n\
             [tasks.{TASK}]\ncron = '* * * * * ?'\ndatasource = 'db'\nmax_active = 4\n\
             sql = 'insert into hits values ({{@date_timestamp}})'\n\
             retry = {{ attempts = 1000, initial = '100ms', max = '1s' }}",
            format_setting("broker", &urls.broker),
            format_setting("store", &urls.store),
            urls.target.as_deref().unwrap_or(target.url()),
        ));
        project.run(&["pause", TASK]).assert_success();
        Self { name, broker: urls.broker, project, target, next_run: FIRST_RUN.into() }
    }

    pub fn allocate_runs(&self, count: i64) -> RunRange {
        let first_run = self.next_run.fetch_add(count, Ordering::Relaxed);
        first_run..first_run + count
    }

    pub fn get_all_runs(&self) -> RunRange {
        FIRST_RUN..self.next_run.load(Ordering::Relaxed)
    }

    /// Repeats the command until it succeeds, as a publisher does after an error.
    pub fn publish(&self, messages: impl IntoIterator<Item = Value>) {
        let lines: String = messages.into_iter().map(|message| format!("{message}\n")).collect();
        wait_until("enqueue to succeed", || self.project.run_with_input(&["enqueue"], &lines).code == 0);
    }

    pub fn enqueue(&self, count: i64, build_sql: impl Fn(i64) -> String) -> RunRange {
        let runs = self.allocate_runs(count);
        self.publish(runs.clone().map(|run| build_message(run, &build_sql(run))));
        runs
    }

    /// Starts a backfill, whose runs go through the store, the outbox relay and the report consumer.
    pub fn backfill(&self, runs: &RunRange, parallel: u32, failpoint: &str) -> Child {
        let (from, to, parallel) = (format_instant(runs.start), format_instant(runs.end - 1), parallel.to_string());
        spawn_with_failpoint(
            &self.project,
            failpoint,
            &["backfill", TASK, "--from", &from, "--to", &to, "--parallel", &parallel],
        )
    }

    pub fn count_rows(&self) -> i64 {
        self.target.count_rows("hits") as i64
    }
}

/// Blocks writes to `hits` until the returned session ends.
pub fn lock_hits_table(target: &Database) -> Session {
    let mut lock_holder = target.session();
    lock_holder.execute(if target.dialect() == "postgres" {
        "begin; lock table hits in share mode"
    } else {
        "lock tables hits read"
    });
    lock_holder
}

pub fn wait_for_blocked_run(target: &Database) {
    let blocked_sessions = match target.dialect() {
        "postgres" => "pg_stat_activity where datname = current_database() and wait_event = 'relation'",
        _ => "information_schema.processlist where db = database() and state like 'Waiting for table%'",
    };
    wait_until("a run to block on the table lock", || target.count_rows(blocked_sessions) > 0);
}

/// Asserts that `process` crashes at `failpoint`.
#[track_caller]
pub fn assert_crashes(mut process: Child, failpoint: &str) {
    let name = failpoint.split([':', ',']).next().unwrap();
    let log = process.wait().assert_exit_code(137).stderr;
    assert!(log.contains(&format!("failpoint {name}")), "{failpoint} did not fire:\n{log}");
}
