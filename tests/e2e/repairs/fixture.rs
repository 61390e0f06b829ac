//! A project whose daily task `pay` writes to a table without a key, and fails until the table `rates` exists.

use serde_json::Value;
use testkit::{Child, Database, Project, Proxy, get_server_url, unique_name, wait_until};

use crate::support::{create_project, list_dead_letters, show_run, wait_for_listen_url};

/// The first run of `pay`.
pub const FIRST_RUN_ID: &str = "pay@2020-01-01T00:00:00Z";

/// The ways in which a worker commits a write with its receipt.
#[derive(Clone, Copy)]
pub enum WriteKind {
    Transaction,
    Sync,
    /// A script with a COMMIT in the middle, which runs statement by statement.
    Stepwise,
}

impl WriteKind {
    /// The cron has a year, so it never fires.
    pub fn format_pay_task(self) -> String {
        let body = match self {
            Self::Transaction => "sql = 'insert into paid select {@date} from rates'",
            Self::Sync => {
                "kind = 'sync'\nsql = 'select {@date} as day from rates'\ninto = { datasource = 'db', table = 'paid' }"
            }
            Self::Stepwise => {
                "sql = 'begin; insert into paid select {@date} from rates; commit; delete from paid where day < 0'"
            }
        };
        format!("[tasks.pay]\ncron = '0 0 0 * * ? 2020'\ndatasource = 'db'\n{body}\n")
    }
}

/// Defines three tests for each function of a [`WriteKind`]. The attributes apply to all three.
macro_rules! test_each_write_kind {
    ($($(#[$attribute:meta])* $test:ident),* $(,)?) => {$(
        mod $test {
            use crate::repairs::fixture::WriteKind;

            #[test]
            $(#[$attribute])*
            fn for_a_transaction() {
                super::$test(WriteKind::Transaction);
            }

            #[test]
            $(#[$attribute])*
            fn for_a_sync() {
                super::$test(WriteKind::Sync);
            }

            #[test]
            $(#[$attribute])*
            fn for_a_stepwise_script() {
                super::$test(WriteKind::Stepwise);
            }
        }
    )*};
}
pub(super) use test_each_write_kind;

pub struct Fixture {
    pub project: Project,
    pub target: Database,
}

impl Fixture {
    pub fn on_sqlite(kind: WriteKind) -> Self {
        Self::new(Database::sqlite(), &kind.format_pay_task())
    }

    /// `settings` may start with top-level keys, and refers to `target` as the datasource `db`.
    pub fn new(target: Database, settings: &str) -> Self {
        if target.dialect() == "sqlite" {
            // Without WAL, the test's reads would block the worker's writes.
            target.execute("pragma journal_mode = wal");
        }
        target.execute("create table paid (day bigint)");
        let name = unique_name("repairs");
        let project =
            create_project(&format!("name = '{name}'\n{settings}\n[datasources.db]\nurl = '{}'", target.url()));
        Self { project, target }
    }

    pub fn read_settings(&self) -> String {
        std::fs::read_to_string(self.project.path().join("sqlstamp.toml")).unwrap()
    }

    /// Writes `proxied.toml`, in which the target is behind the returned proxy.
    pub fn create_proxied_settings(&self) -> Proxy {
        let proxy = Proxy::start(self.target.url());
        // The proxy can match `COMMIT` only on a connection without TLS.
        let proxied_url = format!("{}?sslmode=disable", proxy.url());
        self.project.write_file("proxied.toml", self.read_settings().replace(self.target.url(), &proxied_url));
        proxy
    }

    /// Runs the binary with `--json` and the space-separated `arguments`, and asserts that it succeeds.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> Vec<Value> {
        self.project.run(&Vec::from_iter(arguments.split(' ').chain(["--json"]))).assert_success().parse_json_lines()
    }

    /// Runs a command that must fail, and returns its stderr.
    #[track_caller]
    pub fn run_and_fail(&self, arguments: &str) -> String {
        let output = self.project.run(&Vec::from_iter(arguments.split(' ')));
        assert!(matches!(output.code, 1 | 2), "{output:?}");
        output.stderr
    }

    /// Runs a command that prints one run, and returns the run's id.
    #[track_caller]
    pub fn submit_run(&self, arguments: &str) -> String {
        self.run(arguments)[0]["id"].as_str().unwrap().into()
    }

    /// Redrives all dead letters while the store is unavailable, so that history can prevent nothing.
    pub fn redrive_without_store(&self) {
        let unavailable_store = Proxy::start(&get_server_url("postgres"));
        unavailable_store.reject_connections();
        let settings = format!("store = '{}'\n{}", unavailable_store.url(), self.read_settings());
        self.project.write_file("broker_only.toml", settings);
        self.run("dlq redrive --all -c broker_only.toml");
    }

    /// Starts `scheduler` or `up`, and returns it with the base URL of its API.
    pub fn start_server(&self, command: &str) -> (Child, String) {
        let mut process = self.project.spawn(&[command, "--listen", "127.0.0.1:0"]);
        let url = format!("{}/api/v1", wait_for_listen_url(&mut process));
        (process, url)
    }

    pub fn run_until_idle(&self) {
        self.project.run(&["up", "--until-idle"]).assert_success();
    }

    /// Leaves a dead run of `pay` for each of the first `day_count` days of January 2020, and then fixes the cause.
    pub fn create_dead_runs(&self, day_count: usize) {
        self.backfill_days(day_count);
        self.run_until_idle();
        assert_eq!(list_dead_letters(&self.project).len(), day_count);
        self.create_rates_table();
    }

    pub fn create_rates_table(&self) {
        self.target.execute("create table rates (rate int); insert into rates values (1)");
    }

    /// Backfills the first `day_count` days of January 2020, and returns the command's summary.
    pub fn backfill_days(&self, day_count: usize) -> Value {
        self.run(&format!("backfill pay --from 2020-01-01 --to 2020-01-{day_count:02}")).remove(0)
    }

    /// Returns the day of the month of each row of `paid`, in ascending order.
    pub fn list_paid_days(&self) -> Vec<usize> {
        let rows = self.target.query_rows("select day % 100 from paid order by day");
        rows.into_iter().flatten().map(|day| day.unwrap().parse().unwrap()).collect()
    }

    /// Asserts that each of the first `day_count` days has one row and a succeeded run, and that no failure remains.
    #[track_caller]
    pub fn assert_paid_once(&self, day_count: usize) {
        assert_eq!(self.list_paid_days(), Vec::from_iter(1..=day_count));
        let runs = self.run("runs --task pay --limit 1000");
        for day in 1..=day_count {
            let instant = format!("2020-01-{day:02}T00:00:00Z");
            let is_success = |run: &Value| run["scheduled_for"] == instant && run["state"] == "succeeded";
            assert!(runs.iter().any(is_success), "no success at {instant}: {runs:#?}");
        }
        let is_resolved = |run: &Value| ["succeeded", "purged", "cancelled"].iter().any(|state| run["state"] == *state);
        assert!(runs.iter().all(is_resolved), "{runs:#?}");
        assert_eq!(list_dead_letters(&self.project), [] as [Value; 0]);
    }

    pub fn get_state(&self, run_id: &str) -> String {
        show_run(&self.project, run_id)["state"].as_str().unwrap().into()
    }

    pub fn wait_for_state(&self, run_id: &str, state: &str) {
        wait_until(&format!("{run_id} to be {state}"), || self.get_state(run_id) == state);
    }
}
