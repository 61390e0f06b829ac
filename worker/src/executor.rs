//! Executes one attempt of a run against the datasources, independently of any broker.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use itertools::Itertools;
use jiff::Timestamp;
use shared::config::{DatasourceType, Settings};
use shared::protocol::message::Message;
use shared::protocol::report::{IN_DOUBT_NOTE, RunResult};
use tokio_util::sync::CancellationToken;

use crate::cancellation::Cancellation;
use crate::error::{Error, ErrorClass, RunError};
use crate::pool::{Datasource, Datasources};
use crate::rate_limited_log::warn_rate_limited;
use crate::receipt::crash_recovery::RECOVERY_TIMEOUT;
use crate::receipt::wait_list::{WaitList, compute_poll_delay};
use crate::receipt::{get_receipt_key, provisioning, pruning, reconciliation};
use crate::reloader::DatasourceReloader;
use crate::run_context::{Completion, RunContext};
use crate::schema::{self, TableColumns};
use crate::tasks;
use crate::time_zone::{verify_run_date, verify_session_dates};

const CHECK_TIMEOUT: Duration = Duration::from_secs(30);
const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(2);
/// Bounds the time for which one unresponsive datasource delays the maintenance of the others.
const MAINTENANCE_TIMEOUT: Duration = Duration::from_secs(600);

/// A run that history records as having made its effect.
pub struct SucceededRun {
    pub message: Message,
    /// From the run's report. sqlstamp 0.1.0 did not report it.
    pub committed_at: Option<Timestamp>,
}

/// Owns the connection pools of a project's datasources.
pub struct Executor {
    reloader: DatasourceReloader,
}

impl Executor {
    /// Opens no connection; each datasource is connected on first use.
    pub fn new(settings: &Settings) -> Arc<Self> {
        Arc::new(Self { reloader: DatasourceReloader::new(settings) })
    }

    pub(crate) fn datasources(&self) -> Arc<Datasources> {
        self.reloader.get_loaded()
    }

    pub(crate) fn reload_datasources(&self) -> Arc<Datasources> {
        self.reloader.reload_if_changed()
    }

    /// Executes one attempt of `run`. For a run that may not start, only looks up its receipt.
    pub(crate) async fn execute(&self, run: &RunContext, cancellation: &Cancellation) -> Result<Completion, RunError> {
        let datasources = self.reload_datasources();
        let result = match run.rejection() {
            Some(error) => self.resolve_doubt(run, error.clone()).await,
            None if run.is_poison_message() => self.check_poison_receipt(run, cancellation).await,
            None => match self.execute_task(run, cancellation).await {
                // An error that reports partial effects already says what is known.
                Err(error) if matches!(error.class, ErrorClass::Blocked | ErrorClass::PartiallyApplied) => Err(error),
                Err(error) => self.resolve_doubt(run, error).await,
                result => result,
            },
        };
        if result.as_ref().is_err_and(|error| error.is_server_read_only) {
            datasources.get(run.message.target_datasource())?.retire_sessions();
        }
        result.inspect(|_| run.clear_doubt())
    }

    async fn execute_task(&self, run: &RunContext, cancellation: &Cancellation) -> Result<Completion, RunError> {
        verify_run_date(&run.message, &self.datasources(), cancellation).await?;
        tasks::execute(run, &self.datasources(), cancellation).await
    }

    /// Returns `error`, unless `run` is in doubt and its receipt shows that it has taken effect.
    async fn resolve_doubt(&self, run: &RunContext, error: RunError) -> Result<Completion, RunError> {
        if !run.is_in_doubt() {
            return Err(error);
        }
        let cancellation = Cancellation::with_timeout(RECOVERY_TIMEOUT);
        let completion = match tasks::recover_completion(run, &self.datasources(), &cancellation).await {
            Ok(completion) => completion,
            Err(partial_effects) if partial_effects.class == ErrorClass::PartiallyApplied => {
                // A run that may start is retried, and then either restarts the work or reports the same.
                return Err(if run.may_start() { error } else { partial_effects.with_context(error) });
            }
            Err(_) => return Err(error.with_context(IN_DOUBT_NOTE)),
        };
        run.clear_doubt();
        match completion {
            Some(completion) if completion.committed_by.is_none() => {
                Ok(Completion { is_duplicate: !run.is_commit_sent(), ..completion })
            }
            Some(completion) if error.class != ErrorClass::Cancelled => Ok(completion),
            _ => Err(error),
        }
    }

    /// Fails a poison message without starting its work, unless its receipt shows that it took effect. The crash count
    /// alone is not proof: a broker also redelivers the messages of live workers, and a worker may die after its commit.
    async fn check_poison_receipt(
        &self,
        run: &RunContext,
        cancellation: &Cancellation,
    ) -> Result<Completion, RunError> {
        let reason = format!("{} workers died while running only this message", run.headers.crashes);
        match tasks::recover_completion(run, &self.datasources(), cancellation).await {
            Ok(Some(completion)) => Ok(completion),
            Ok(None) => {
                run.clear_doubt();
                Err(RunError::new(ErrorClass::PartiallyApplied, reason))
            }
            Err(error) if error.class == ErrorClass::PartiallyApplied => Err(error.with_context(reason)),
            Err(mut error) => {
                if error.class == ErrorClass::Permanent {
                    error.class = ErrorClass::PartiallyApplied;
                }
                Err(error.with_context(IN_DOUBT_NOTE).with_context(reason))
            }
        }
    }

    /// Executes one attempt of `run` without a queue, after waiting for its concurrency key. Cancelling `cancel` cancels
    /// the query on the server. The effect may be that of another run: see [`Completion::find_conflict`].
    pub async fn run_to_completion(&self, run: &RunContext, cancel: CancellationToken) -> Result<Completion, Error> {
        let mut blocked_count = 0;
        loop {
            let cancellation = Cancellation::new(run.message.timeout.0, CancellationToken::new(), cancel.clone());
            match self.execute(run, &cancellation).await {
                Err(error) if error.class == ErrorClass::Blocked => blocked_count += 1,
                result => return Ok(result?),
            }
            let delay = compute_poll_delay(blocked_count);
            Cancellation::new(2 * delay, CancellationToken::new(), cancel.clone())
                .run_until_cancelled(tokio::time::sleep(delay))
                .await?;
        }
    }

    /// Like [`Self::run_to_completion`], and fails if `run` lost its receipt to other work.
    pub async fn run_attempt(&self, run: &RunContext, cancel: CancellationToken) -> Result<RunResult, Error> {
        let completion = self.run_to_completion(run, cancel).await?;
        completion.find_conflict().map_or(Ok(completion.result), |error| Err(error.into()))
    }

    /// Returns the indexes of the `runs` that left a receipt in the datasource `name`, and have none there now. It skips
    /// expired messages, whose receipts may have been pruned, and it writes and creates nothing.
    pub async fn find_missing_receipts(&self, name: &str, runs: &[SucceededRun]) -> Result<Vec<usize>, Error> {
        let datasources = self.datasources();
        let (datasource, now) = (datasources.get(name)?, shared::clock::now());
        let should_have_receipt = |SucceededRun { message, committed_at }: &SucceededRun| {
            message.target_datasource() == name
                && message.expires_at.is_none_or(|expires_at| expires_at > now)
                && (committed_at.is_some() || tasks::always_writes_receipt(message, &self.datasources()))
        };
        // Otherwise a URL that cannot be resolved would make every script count as read-only.
        datasource.get_type()?;
        let indexes = runs.iter().positions(should_have_receipt).collect_vec();
        let keys = indexes.iter().map(|&index| get_receipt_key(&runs[index].message)).collect_vec();
        let is_completed = reconciliation::check_receipts(datasource, &keys).await?;
        Ok(indexes
            .into_iter()
            .zip(is_completed)
            .filter(|(_, is_completed)| !is_completed)
            .map(|(index, _)| index)
            .collect())
    }

    /// Opens the wait list of the concurrency key of `run`.
    pub(crate) fn open_wait_list(&self, run: &RunContext) -> Arc<WaitList> {
        let has_storage = tasks::always_writes_receipt(&run.message, &self.datasources());
        let datasources = self.datasources();
        let datasource = datasources.get(run.message.target_datasource()).ok().filter(|_| has_storage);
        WaitList::open(datasource.cloned(), run.concurrency().map_or("", |concurrency| &concurrency.key))
    }

    /// Connects to the datasource `name` without modifying it. With `needs_write_access`, also verifies that the
    /// account could store receipts there.
    pub async fn check_datasource(&self, name: &str, needs_write_access: bool) -> Result<(), Error> {
        let datasources = self.datasources();
        let datasource = datasources.get(name)?;
        let cancellation = Cancellation::with_timeout(CHECK_TIMEOUT);
        match datasource.get_type()? {
            DatasourceType::Sql(_) => provisioning::check_database(datasource, needs_write_access, &cancellation).await,
            DatasourceType::Redis => {
                cancellation.run_until_cancelled(tasks::sync::check_redis(datasource, needs_write_access)).await?
            }
            DatasourceType::Http => cancellation.run_until_cancelled(tasks::http::check_connection(datasource)).await?,
            DatasourceType::Kafka => {
                cancellation.run_until_cancelled(tasks::kafka::check_connection(datasource)).await?
            }
        }?;
        Ok(())
    }

    /// Fails as a run of `message` would at one of `instants`, if its SQL reads a date that is not the task's.
    pub async fn check_session_dates(&self, message: &Message, instants: &[Timestamp]) -> Result<(), Error> {
        Ok(verify_session_dates(message, instants, &self.datasources(), &Cancellation::with_timeout(CHECK_TIMEOUT))
            .await?)
    }

    /// Returns the columns that `SELECT *` yields for `table`, a name that lineage has normalized.
    pub async fn describe_columns(&self, datasource_name: &str, table: &str) -> Result<TableColumns, Error> {
        Ok(schema::fetch_column_names(self.datasources().get(datasource_name)?, table).await?)
    }

    /// Closes idle connections and prunes expired receipts periodically. Never returns.
    pub(crate) async fn run_maintenance_loop(&self) {
        loop {
            tokio::time::sleep(MAINTENANCE_INTERVAL).await;
            self.run_maintenance(MAINTENANCE_TIMEOUT).await;
        }
    }

    /// Runs one iteration of [`Self::run_maintenance_loop`], and cancels its queries after `timeout`.
    pub(crate) async fn run_maintenance(&self, timeout: Duration) {
        join_all(self.datasources().iter().map(|datasource| maintain_datasource(datasource, timeout))).await;
    }
}

async fn maintain_datasource(datasource: &Datasource, timeout: Duration) {
    datasource.close_expired_sessions();
    if let Err(error) = pruning::prune_if_due(datasource, timeout).await {
        warn_rate_limited("cannot prune expired receipts", &error);
    }
}
