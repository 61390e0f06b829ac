//! Exactly-once commit for Redis: one Lua script sets the receipt's key and commits the staged rows.

use async_trait::async_trait;
use shared::failpoint::fail_point;
use shared::protocol::report::RunResult;
use tokio::sync::SemaphorePermit;

use super::commit_strategy::{CommitStrategy, CompletedLoad};
use super::job::SyncJob;
use crate::driver::{ConcurrencyLock, DbError, DbErrorKind, Sink};
use crate::drivers::redis::{CommitRecord, RedisSink};
use crate::error::RunError;
use crate::pool::Datasource;
use crate::receipt::{AttemptError, ClaimOutcome, Receipt};
use crate::run_context::Completion;

/// Connects to `datasource`. With `needs_write_access`, also verifies that the account may run scripts that write.
pub async fn check_redis(datasource: &Datasource, needs_write_access: bool) -> Result<(), RunError> {
    let mut sink = datasource.connect_redis().await?;
    if needs_write_access {
        sink.check_permissions().await.map_err(|error| datasource.add_error_context(error))?;
    }
    Ok(())
}

fn compute_ttl_seconds(receipt: &Receipt) -> i64 {
    (receipt.expires_at().unwrap_or(0) - shared::clock::now().as_second()).max(1)
}

pub struct RedisCommit<'a> {
    sink: RedisSink,
    /// True once the commit script is sent, unless the server has answered it with an error.
    may_have_committed: bool,
    _connection_permit: SemaphorePermit<'a>,
}

impl<'a> RedisCommit<'a> {
    pub async fn connect(datasource: &Datasource, permit: SemaphorePermit<'a>) -> Result<Self, RunError> {
        Ok(Self { sink: datasource.connect_redis().await?, may_have_committed: false, _connection_permit: permit })
    }

    fn build_receipt_key(&self, receipt: &Receipt) -> String {
        self.sink.build_key(if receipt.is_marker() { "last" } else { "receipt" }, receipt.id())
    }

    /// Returns the key and the value that store `result` under `receipt`.
    fn encode_receipt(&self, receipt: &Receipt, result: RunResult) -> (String, String) {
        (self.build_receipt_key(receipt), receipt.encode_for_redis(result))
    }
}

#[async_trait]
impl CommitStrategy for RedisCommit<'_> {
    fn get_sink(&mut self) -> Result<&mut dyn Sink, DbError> {
        Ok(&mut self.sink)
    }

    fn supports_concurrent_appends(&self) -> bool {
        false
    }

    /// The lock of the hash already keeps the runs of a task apart.
    async fn acquire_concurrency_locks(&mut self, _locks: &[ConcurrencyLock]) -> Result<(), RunError> {
        Ok(())
    }

    async fn lock_table(&mut self, hash_key: &str) -> Result<(), RunError> {
        Ok(self.sink.acquire_lock(hash_key).await?)
    }

    async fn find_receipt(&mut self, receipt: &Receipt<'_>) -> Result<Option<Completion>, AttemptError> {
        Ok(self.wait_for_receipt(receipt).await?)
    }

    /// The caller holds the lock of the hash, so no other delivery can commit.
    async fn wait_for_receipt(&mut self, receipt: &Receipt<'_>) -> Result<Option<Completion>, RunError> {
        let key = self.build_receipt_key(receipt);
        let Some(json) = self.sink.get_value(&key).await? else { return Ok(None) };
        receipt
            .decode_from_redis(&json)
            .map_err(|error| RunError::permanent(error).with_context(key))?
            .into_completion()
    }

    async fn begin(&mut self, receipt: &Receipt<'_>, _locks: &[ConcurrencyLock]) -> Result<ClaimOutcome, AttemptError> {
        let completion = self.find_receipt(receipt).await?;
        Ok(completion.map_or(ClaimOutcome::Acquired, |completion| ClaimOutcome::AlreadyCompleted(completion.into())))
    }

    async fn commit(&mut self, job: &SyncJob<'_>, load: CompletedLoad<'_>) -> Result<Completion, AttemptError> {
        let CompletedLoad { spec, result, last_write } = load;
        let (receipt_key, receipt) = self.encode_receipt(&job.receipt, result.clone());
        let ttl_seconds = compute_ttl_seconds(&job.receipt);
        let completion = Completion::from_commit(result);
        let last_write =
            last_write.map(|last_write| self.encode_receipt(&last_write.marker, last_write.build_marker_result()));
        fail_point("worker.before_commit");
        self.may_have_committed = true;
        if let Err(error) =
            self.sink.commit(spec, &CommitRecord { receipt_key, receipt, ttl_seconds, last_write }).await
        {
            self.may_have_committed = error.kind == DbErrorKind::ConnectionLost;
            return Err(job.add_target_context(error).into());
        }
        fail_point("worker.after_commit");
        self.sink.publish_rows(spec).await.map_err(|error| job.add_target_context(error))?;
        Ok(completion)
    }

    async fn commit_receipt(&mut self, receipt: &Receipt<'_>, result: RunResult) -> Result<Completion, AttemptError> {
        let (key, value) = self.encode_receipt(receipt, result.clone());
        self.sink.set_value(&key, &value, compute_ttl_seconds(receipt)).await?;
        Ok(Completion::from_commit(result))
    }

    async fn release(self: Box<Self>) {
        self.sink.release().await;
    }

    async fn abort(self: Box<Self>) {
        self.sink.release().await;
    }

    async fn abort_with_error(self: Box<Self>, error: RunError) -> AttemptError {
        self.sink.release().await;
        if self.may_have_committed { AttemptError::CommitInDoubt(error) } else { AttemptError::Failed(error) }
    }
}
