//! At-most-once commit for databases without transactions: the rows are staged, then published under a claim.

use async_trait::async_trait;
use shared::failpoint::fail_point;
use shared::protocol::report::RunResult;
use shared::protocol::sync_target::WriteMode;

use super::commit_strategy::{CommitStrategy, CompletedLoad};
use super::job::SyncJob;
use crate::cancellation::Cancellation;
use crate::driver::{ConcurrencyLock, DbError, DbErrorKind, ReceiptLogStore, Sink};
use crate::error::RunError;
use crate::pool::PooledSession;
use crate::receipt::append_log::overwrite_marker;
use crate::receipt::claim::Claim;
use crate::receipt::concurrency_lock::acquire_for_session;
use crate::receipt::crash_recovery::wait_for_completion;
use crate::receipt::lookup::find_completion;
use crate::receipt::{AttemptError, ClaimOutcome, Receipt};
use crate::run_context::Completion;

pub struct StagedCommit<'a> {
    session: PooledSession<'a>,
    log_store: &'static dyn ReceiptLogStore,
    claim: Claim<'a>,
}

impl<'a> StagedCommit<'a> {
    pub fn new(
        job: &SyncJob<'a>,
        session: PooledSession<'a>,
        log_store: &'static dyn ReceiptLogStore,
        cancellation: &Cancellation,
    ) -> Self {
        let mut claim = Claim::new(job.run, &job.receipt, cancellation);
        claim.is_idempotent |= job.payload.target.effective_mode() == WriteMode::Replace;
        Self { session, log_store, claim }
    }
}

#[async_trait]
impl CommitStrategy for StagedCommit<'_> {
    fn get_sink(&mut self) -> Result<&mut dyn Sink, DbError> {
        self.session.require_sink()
    }

    /// False, so that every run recovers the table, which drops the staging tables of killed runs.
    fn supports_concurrent_appends(&self) -> bool {
        false
    }

    async fn acquire_concurrency_locks(&mut self, locks: &[ConcurrencyLock]) -> Result<(), RunError> {
        acquire_for_session(&mut self.session, locks).await
    }

    /// Needs no lock, because each attempt has its own staging table.
    async fn lock_table(&mut self, _table: &str) -> Result<(), RunError> {
        Ok(())
    }

    async fn find_receipt(&mut self, receipt: &Receipt<'_>) -> Result<Option<Completion>, AttemptError> {
        find_completion(&mut self.session, receipt).await
    }

    async fn wait_for_receipt(&mut self, receipt: &Receipt<'_>) -> Result<Option<Completion>, RunError> {
        wait_for_completion(&mut self.session, receipt).await
    }

    /// Defers the claim to [`Self::commit`], so that an interrupted copy is an ordinary retry.
    async fn begin(
        &mut self,
        _receipt: &Receipt<'_>,
        _locks: &[ConcurrencyLock],
    ) -> Result<ClaimOutcome, AttemptError> {
        Ok(ClaimOutcome::Acquired)
    }

    async fn commit(&mut self, job: &SyncJob<'_>, load: CompletedLoad<'_>) -> Result<Completion, AttemptError> {
        let CompletedLoad { spec, result, last_write } = load;
        let Self { session, log_store, claim } = self;
        if let ClaimOutcome::AlreadyCompleted(completion) = claim.acquire(session).await? {
            return Ok(*completion);
        }
        let sink = session.require_sink()?;
        claim.progress.in_doubt_statement = Some(1);
        if let Err(error) = sink.publish_rows(spec).await {
            if error.kind != DbErrorKind::ConnectionLost && !error.may_be_partially_applied {
                claim.progress.in_doubt_statement = None;
            }
            claim.roll_back(session).await;
            let error = RunError::from(error).with_context("the statement that publishes the staged rows");
            return Err(job.add_target_context(error).into());
        }
        fail_point("worker.after_commit");
        if let Some(last_write) = last_write {
            overwrite_marker(session, *log_store, &last_write.marker, last_write.build_marker_result()).await?;
        }
        Ok(claim.record_completion(session, result).await)
    }

    async fn commit_receipt(&mut self, _receipt: &Receipt<'_>, result: RunResult) -> Result<Completion, AttemptError> {
        Ok(match self.claim.acquire(&mut self.session).await? {
            ClaimOutcome::Acquired => self.claim.record_completion(&mut self.session, result).await,
            ClaimOutcome::AlreadyCompleted(completion) => *completion,
        })
    }

    async fn release(self: Box<Self>) {
        self.session.release().await;
    }

    async fn abort(self: Box<Self>) {
        self.session.abort().await;
    }

    async fn abort_with_error(self: Box<Self>, error: RunError) -> AttemptError {
        let datasource = self.session.datasource;
        self.session.abort().await;
        self.claim.resolve_failure(datasource, error).await.into()
    }
}
