//! The steps of a sync attempt: lock the target, check the receipt, query the source, copy the rows, commit.

use shared::config::DatasourceType;
use shared::protocol::payload::SyncPayload;
use shared::protocol::report::RunResult;
use shared::protocol::sync_target::WriteMode;
use tokio::sync::SemaphorePermit;

use super::commit_strategy::{CommitStrategy, CompletedLoad};
use super::copy::copy_rows;
use super::job::SyncJob;
use super::last_write::LastWrite;
use super::plan::{CopyPlan, TargetTable};
use super::redis_commit::RedisCommit;
use super::source_encoding::apply_source_encoding;
use super::staged_commit::StagedCommit;
use super::time_zones::{SourceZone, resolve_target_zone};
use super::transactional_commit::TransactionalCommit;
use super::watermark::SourceClock;
use crate::cancellation::Cancellation;
use crate::driver::{BatchReader, ConcurrencyLock, DbError, ReceiptStorage, TransactionMode};
use crate::error::{ErrorClass, RunError};
use crate::pool::{Datasource, Datasources, PooledSession};
use crate::receipt::crash_recovery::RECOVERY_TIMEOUT;
use crate::receipt::{AttemptError, ClaimOutcome, MAX_ITERATIONS, iteration_limit_error};
use crate::run_context::{Completion, RunContext};

/// What an iteration must clean up. It is kept outside the future that a timeout drops.
#[derive(Default)]
struct CleanupState<'a> {
    source_session: Option<PooledSession<'a>>,
    may_have_staged_rows: bool,
}

pub async fn execute_sync(
    payload: &SyncPayload,
    run: &RunContext,
    datasources: &Datasources,
    cancellation: &Cancellation,
) -> Result<Completion, RunError> {
    let mut job = SyncJob::new(payload, run, datasources, shared::clock::now())?;
    job.target_time_zone = resolve_target_zone(&job, cancellation).await?;
    for _ in 0..MAX_ITERATIONS {
        match run_iteration(&job, cancellation).await {
            Ok(completion) => return Ok(completion),
            Err(AttemptError::Failed(error)) => return Err(error),
            Err(AttemptError::CommitInDoubt(error)) => {
                run.mark_commit_in_doubt();
                return Err(error);
            }
            Err(AttemptError::Restart | AttemptError::NeedsGuarantee(_)) => {}
        }
    }
    Err(iteration_limit_error(&run.message.id))
}

/// Connects to the target, runs [`sync_table`], and releases both connections whatever the outcome.
async fn run_iteration(job: &SyncJob<'_>, cancellation: &Cancellation) -> Result<Completion, AttemptError> {
    let reserve_permits = Datasource::reserve_pair(job.source_datasource, job.target_datasource);
    let (source_permit, target_permit) = cancellation.run_until_cancelled(reserve_permits).await?;
    let mut strategy = cancellation.run_until_cancelled(open_strategy(job, target_permit, cancellation)).await??;
    let mut cleanup = CleanupState::default();
    let sync = sync_table(job, &mut *strategy, &mut cleanup, source_permit, cancellation);
    let outcome = cancellation.run_until_cancelled(sync).await.unwrap_or_else(|error| Err(error.into()));

    // Either server may still be executing a statement when the other fails.
    let is_source_exhausted = matches!(outcome, Ok(Completion { is_duplicate: false, .. }));
    let release_source = async {
        match cleanup.source_session {
            Some(session) if is_source_exhausted => session.release().await,
            Some(session) => session.abort().await,
            None => {}
        }
    };
    let release_target = async {
        match outcome {
            Err(AttemptError::Failed(error)) if error.class != ErrorClass::Blocked => {
                Err(strategy.abort_with_error(error).await)
            }
            outcome => {
                strategy.release().await;
                outcome
            }
        }
    };
    let (outcome, ()) = tokio::join!(release_target, release_source);
    if cleanup.may_have_staged_rows && matches!(outcome, Err(AttemptError::Failed(_))) {
        recover_after_failure(job).await;
    }
    outcome
}

async fn open_strategy<'a>(
    job: &SyncJob<'a>,
    permit: SemaphorePermit<'a>,
    cancellation: &Cancellation,
) -> Result<Box<dyn CommitStrategy + 'a>, RunError> {
    let datasource = job.target_datasource;
    if datasource.get_type()? == DatasourceType::Redis {
        return Ok(Box::new(RedisCommit::connect(datasource, permit).await?));
    }
    let session = datasource.acquire_session_with_permit(permit, cancellation).await?;
    Ok(match session.driver().receipt_storage() {
        ReceiptStorage::Table(_) => Box::new(TransactionalCommit::new(session)),
        ReceiptStorage::Log(store) => Box::new(StagedCommit::new(job, session, store, cancellation)),
    })
}

/// Queries the source only after the table lock is acquired, so that a run that commits later has also read later.
async fn sync_table<'a>(
    job: &SyncJob<'a>,
    strategy: &mut dyn CommitStrategy,
    cleanup: &mut CleanupState<'a>,
    source_permit: SemaphorePermit<'a>,
    cancellation: &Cancellation,
) -> Result<Completion, AttemptError> {
    let to_target_error = |error: DbError| job.add_target_context(error);
    let locks = job.concurrency_lock.as_slice();
    let (table, is_locked) = lock_and_describe(job, strategy, locks).await?;
    if let Some(completion) = strategy.find_receipt(&job.receipt).await? {
        return Ok(completion);
    }
    // A concurrent append holds its lock in its transaction, which must then begin before the source is read.
    let begins_early = !is_locked && !locks.is_empty();
    if begins_early && let ClaimOutcome::AlreadyCompleted(completion) = strategy.begin(&job.receipt, locks).await? {
        return Ok(*completion);
    }
    require_incremental_table(job, strategy, &table).await.map_err(to_target_error)?;
    let last_write = read_last_write(job, strategy, &table).await?;
    let is_superseded = last_write.as_ref().is_some_and(LastWrite::is_superseded);
    if let Some(last_write) = &last_write
        && let Some(result) =
            check_superseded_replace(job, strategy, &table, last_write).await.map_err(to_target_error)?
    {
        return match strategy.begin(&job.receipt, &[]).await? {
            ClaimOutcome::Acquired => strategy.commit_receipt(&job.receipt, result).await,
            ClaimOutcome::AlreadyCompleted(completion) => Ok(*completion),
        };
    }

    let source = job.source_datasource.acquire_session_with_permit(source_permit, cancellation).await?;
    let source = cleanup.source_session.insert(source);
    let (mut reader, source_clock, source_zone) =
        start_query(job, source).await.map_err(|error| job.add_source_context(error))?;
    let mut plan = CopyPlan::new(job, &mut *reader, strategy.get_sink()?, table, is_superseded, source_zone)?;
    cleanup.may_have_staged_rows = plan.load.is_new_table || !strategy.supports_concurrent_appends();
    plan.converter.capabilities = strategy.get_sink()?.prepare_load(&plan.load).await.map_err(to_target_error)?;
    if !begins_early && let ClaimOutcome::AlreadyCompleted(completion) = strategy.begin(&job.receipt, &[]).await? {
        return Ok(*completion);
    }
    let result = copy_rows(job, &plan, source_clock, reader, strategy.get_sink()?).await?;
    source.rollback().await;
    let last_write = last_write.as_ref().filter(|_| !is_superseded);
    strategy.commit(job, CompletedLoad { spec: &plan.load, result, last_write }).await
}

/// Acquires `locks`, locks the target table and recovers it from interrupted runs, unless this run can append to it
/// concurrently. Also returns whether it did so.
async fn lock_and_describe(
    job: &SyncJob<'_>,
    strategy: &mut dyn CommitStrategy,
    locks: &[ConcurrencyLock],
) -> Result<(TargetTable, bool), RunError> {
    let lock_and_describe = async {
        let name = strategy.get_sink()?.resolve_table_name(&job.payload.target.table).await?;
        if job.payload.target.effective_mode() == WriteMode::Append
            && strategy.supports_concurrent_appends()
            && let Some(columns) = strategy.get_sink()?.describe_table(&name).await?
        {
            return Ok((TargetTable { name, columns: Some(columns) }, false));
        }
        strategy.acquire_concurrency_locks(locks).await?;
        strategy.lock_table(&name).await?;
        let sink = strategy.get_sink()?;
        sink.recover_table(&name).await?;
        let columns = sink.describe_table(&name).await?;
        Ok((TargetTable { name, columns }, true))
    };
    lock_and_describe.await.map_err(|error: RunError| job.add_target_context(error))
}

/// Fails if an incremental sync's table is missing, since a new table would lack the rows below the watermark.
async fn require_incremental_table(
    job: &SyncJob<'_>,
    strategy: &mut dyn CommitStrategy,
    table: &TargetTable,
) -> Result<(), DbError> {
    if job.payload.target.is_incremental
        && table.columns.is_none()
        && !strategy.get_sink()?.table_exists(&table.name).await?
    {
        return Err(DbError::permanent(
            "the table no longer exists, and the watermark excludes the rows that it contained; \
             to copy all rows again, change `watermark.start`",
        ));
    }
    Ok(())
}

async fn read_last_write(
    job: &SyncJob<'_>,
    strategy: &mut dyn CommitStrategy,
    table: &TargetTable,
) -> Result<Option<LastWrite>, AttemptError> {
    let Some(last_write) = LastWrite::new(job, &table.name) else { return Ok(None) };
    let stored_result = strategy.find_receipt(&last_write.marker).await?.map(|completion| completion.result);
    Ok(Some(last_write.with_stored_result(stored_result)))
}

/// Returns the final result of a `replace` that a newer run has made redundant, and `None` if the run must proceed.
/// Fails if the two runs have different filters that match common rows.
async fn check_superseded_replace(
    job: &SyncJob<'_>,
    strategy: &mut dyn CommitStrategy,
    table: &TargetTable,
    last_write: &LastWrite,
) -> Result<Option<RunResult>, DbError> {
    if !last_write.is_superseded() || job.payload.target.effective_mode() != WriteMode::Replace {
        return Ok(None);
    }
    let Some(overlap_condition) = last_write.build_overlap_condition() else {
        return Ok(Some(last_write.build_superseded_result()));
    };
    if table.columns.is_some() && strategy.has_matching_rows(&table.name, &overlap_condition).await? {
        return Err(DbError::permanent(
            "a run for a later time has since replaced rows that also match this run's `into.where`; \
             to overwrite them, use `sqlstamp rerun`",
        ));
    }
    Ok(None)
}

/// Starts the query in a read-only transaction. For a sync with a watermark, also reads the source's clock.
async fn start_query<'session>(
    job: &SyncJob<'_>,
    source: &'session mut PooledSession<'_>,
) -> Result<(Box<dyn BatchReader + 'session>, Option<SourceClock>, SourceZone), DbError> {
    let ((query, _), session_statements) =
        job.script.body().split_last().expect("SyncJob::new validates that the script ends in a query");
    source.begin(TransactionMode::ReadOnly, job.script.setup()).await?;
    for (statement, class) in session_statements {
        source.run_statement(statement, *class).await?;
    }
    let has_watermark = !job.payload.watermark_columns.is_empty();
    let source_clock = if has_watermark { Some(SourceClock::read(source).await?) } else { None };
    let source_zone = SourceZone::resolve(job, source).await?;
    let reader = source.require_source()?.open_reader(query).await?;
    Ok((apply_source_encoding(reader, &job.payload.target)?, source_clock, source_zone))
}

/// Reconnects to the target, to publish or drop the rows that a failed iteration has staged. Ignores errors, because
/// the next run on the table does the same.
async fn recover_after_failure(job: &SyncJob<'_>) {
    let cancellation = Cancellation::with_timeout(RECOVERY_TIMEOUT);
    if let Ok(mut strategy) = reopen_strategy(job, &cancellation).await {
        let _ = cancellation.run_until_cancelled(lock_and_describe(job, &mut *strategy, &[])).await;
        strategy.abort().await;
    }
}

/// Returns the completion that the receipt of `run` records. First publishes any rows that were committed with it.
pub async fn recover_sync(
    payload: &SyncPayload,
    run: &RunContext,
    datasources: &Datasources,
    cancellation: &Cancellation,
) -> Result<Option<Completion>, RunError> {
    let job = SyncJob::new(payload, run, datasources, shared::clock::now())?;
    let mut strategy = reopen_strategy(&job, cancellation).await?;
    let recover = async {
        lock_and_describe(&job, &mut *strategy, &[]).await?;
        strategy.wait_for_receipt(&job.receipt).await
    };
    let outcome = cancellation.run_until_cancelled(recover).await;
    strategy.abort().await;
    outcome?
}

async fn reopen_strategy<'a>(
    job: &SyncJob<'a>,
    cancellation: &Cancellation,
) -> Result<Box<dyn CommitStrategy + 'a>, RunError> {
    let open = async { open_strategy(job, job.target_datasource.reserve_connections(1).await, cancellation).await };
    cancellation.run_until_cancelled(open).await?
}
