//! Exactly-once commit for databases with transactions: the rows are loaded in the receipt's transaction.

use async_trait::async_trait;
use shared::protocol::report::RunResult;

use super::commit_strategy::{CommitStrategy, CompletedLoad};
use super::job::SyncJob;
use super::last_write::LastWrite;
use crate::data::LoadSpec;
use crate::driver::{ConcurrencyLock, DbError, DbErrorKind, Sink};
use crate::error::RunError;
use crate::pool::PooledSession;
use crate::receipt::concurrency_lock::{TransactionOptions, acquire_for_session};
use crate::receipt::crash_recovery::wait_for_completion;
use crate::receipt::lookup::find_completion;
use crate::receipt::provisioning::ensure_receipt_table;
use crate::receipt::table::ReceiptTable;
use crate::receipt::transaction::{begin_with_receipt, commit_with_receipt};
use crate::receipt::{AttemptError, ClaimOutcome, Receipt};
use crate::run_context::Completion;

pub struct TransactionalCommit<'a> {
    session: PooledSession<'a>,
    is_commit_sent: bool,
}

impl<'a> TransactionalCommit<'a> {
    pub fn new(session: PooledSession<'a>) -> Self {
        Self { session, is_commit_sent: false }
    }

    /// Fails if a copied row does not match `into.where`, because the next `replace` would not delete that row.
    async fn verify_rows_match_filter(
        &mut self,
        job: &SyncJob<'_>,
        spec: &LoadSpec,
        copied_count: u64,
    ) -> Result<(), RunError> {
        let select = format!("SELECT count(*) {}", spec.format_replace_scope(&spec.table));
        let matching_count = self.session.query_value(&select).await?.unwrap_or_default();
        if matching_count == copied_count.to_string() {
            return Ok(());
        }
        Err(job.add_target_context(RunError::permanent(format_args!(
            "only {matching_count} of the {copied_count} rows match `into.where`; a rerun would duplicate the others"
        ))))
    }

    async fn write_marker(&mut self, last_write: &LastWrite) -> Result<(), DbError> {
        let table = ReceiptTable::resolve(&mut self.session).await?;
        if !last_write.is_stored {
            self.session.execute(&table.build_insert([(&last_write.marker, 0)])).await?;
        }
        self.session.execute(&table.build_update_completed(&last_write.marker, &last_write.build_marker_result())).await
    }
}

#[async_trait]
impl CommitStrategy for TransactionalCommit<'_> {
    fn get_sink(&mut self) -> Result<&mut dyn Sink, DbError> {
        self.session.require_sink()
    }

    fn supports_concurrent_appends(&self) -> bool {
        self.session.driver().capabilities().supports_concurrent_appends
    }

    async fn acquire_concurrency_locks(&mut self, locks: &[ConcurrencyLock]) -> Result<(), RunError> {
        acquire_for_session(&mut self.session, locks).await
    }

    async fn lock_table(&mut self, table: &str) -> Result<(), RunError> {
        // The project is empty, so that all projects that write `table` share the lock.
        let lock_key = Receipt::new_marker("", table).compute_lock_key();
        match self.session.acquire_lock(lock_key).await {
            // On Oracle, a lock is a row in the receipt table.
            Err(error) if matches!(error.kind, DbErrorKind::MissingTable | DbErrorKind::PermissionDenied) => {
                ensure_receipt_table(&mut self.session, error).await?;
                Ok(self.session.acquire_lock(lock_key).await?)
            }
            result => Ok(result?),
        }
    }

    async fn has_matching_rows(&mut self, table: &str, condition: &str) -> Result<bool, DbError> {
        let row_count = self.session.query_value(&format!("SELECT count(*) FROM {table} WHERE {condition}")).await?;
        Ok(row_count.as_deref() != Some("0"))
    }

    async fn find_receipt(&mut self, receipt: &Receipt<'_>) -> Result<Option<Completion>, AttemptError> {
        find_completion(&mut self.session, receipt).await
    }

    async fn wait_for_receipt(&mut self, receipt: &Receipt<'_>) -> Result<Option<Completion>, RunError> {
        wait_for_completion(&mut self.session, receipt).await
    }

    async fn begin(&mut self, receipt: &Receipt<'_>, locks: &[ConcurrencyLock]) -> Result<ClaimOutcome, AttemptError> {
        begin_with_receipt(&mut self.session, receipt, TransactionOptions::read_write(locks)).await
    }

    async fn commit(&mut self, job: &SyncJob<'_>, load: CompletedLoad<'_>) -> Result<Completion, AttemptError> {
        let CompletedLoad { spec, result, last_write } = load;
        if spec.filter.is_some() && !spec.is_new_table {
            self.verify_rows_match_filter(job, spec, result.rows_affected).await?;
        }
        if let Some(last_write) = last_write {
            self.write_marker(last_write).await?;
        }
        let completion = self.commit_receipt(&job.receipt, result).await?;
        self.get_sink()?.publish_rows(spec).await.map_err(|error| job.add_target_context(error))?;
        Ok(completion)
    }

    async fn commit_receipt(&mut self, receipt: &Receipt<'_>, result: RunResult) -> Result<Completion, AttemptError> {
        commit_with_receipt(&mut self.session, receipt, result, &mut self.is_commit_sent).await
    }

    async fn release(self: Box<Self>) {
        self.session.release().await;
    }

    async fn abort(self: Box<Self>) {
        self.session.abort().await;
    }

    async fn abort_with_error(self: Box<Self>, error: RunError) -> AttemptError {
        self.session.abort().await;
        if self.is_commit_sent { AttemptError::CommitInDoubt(error) } else { AttemptError::Failed(error) }
    }
}
