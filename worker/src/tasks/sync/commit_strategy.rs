//! The interface through which a sync locks its target, and commits the rows together with the receipt.

use async_trait::async_trait;
use shared::protocol::report::RunResult;

use super::job::SyncJob;
use super::last_write::LastWrite;
use crate::data::LoadSpec;
use crate::driver::{ConcurrencyLock, DbError, Sink};
use crate::error::RunError;
use crate::receipt::{AttemptError, ClaimOutcome, Receipt};
use crate::run_context::Completion;

/// A connection to the target, with the protocol that makes a run take effect once in that kind of datasource.
#[async_trait]
pub trait CommitStrategy: Send {
    fn get_sink(&mut self) -> Result<&mut dyn Sink, DbError>;

    /// Returns true if runs that append to an existing table need no table lock.
    fn supports_concurrent_appends(&self) -> bool;

    /// Holds `locks` until the connection is released, or fails without waiting.
    async fn acquire_concurrency_locks(&mut self, locks: &[ConcurrencyLock]) -> Result<(), RunError>;

    /// Waits until no other sync writes `table`.
    async fn lock_table(&mut self, table: &str) -> Result<(), RunError>;

    /// Returns true if a row of `table` satisfies `condition`. Only targets that support `into.where` implement it.
    async fn has_matching_rows(&mut self, _table: &str, _condition: &str) -> Result<bool, DbError> {
        Ok(false)
    }

    /// Returns the completion that is stored under `receipt`, if that is completed.
    async fn find_receipt(&mut self, receipt: &Receipt<'_>) -> Result<Option<Completion>, AttemptError>;

    /// Like [`Self::find_receipt`], after any delivery that is committing has finished. Creates nothing.
    async fn wait_for_receipt(&mut self, receipt: &Receipt<'_>) -> Result<Option<Completion>, RunError>;

    /// Starts the unit of work that [`Self::commit`] completes, unless a concurrent delivery has completed `receipt`.
    /// It holds `locks` until it ends.
    async fn begin(&mut self, receipt: &Receipt<'_>, locks: &[ConcurrencyLock]) -> Result<ClaimOutcome, AttemptError>;

    /// Makes the rows, the receipt and the last-write marker durable, and makes the rows visible to readers.
    async fn commit(&mut self, job: &SyncJob<'_>, load: CompletedLoad<'_>) -> Result<Completion, AttemptError>;

    /// Completes `receipt` with `result` and no rows. Follows [`Self::begin`].
    async fn commit_receipt(&mut self, receipt: &Receipt<'_>, result: RunResult) -> Result<Completion, AttemptError>;

    /// Releases the connection, on which no statement is running.
    async fn release(self: Box<Self>);

    /// Releases the connection, and stops any statement that is still running on the server.
    async fn abort(self: Box<Self>);

    /// Aborts after `error`, and classifies it by how far the commit had progressed.
    async fn abort_with_error(self: Box<Self>, error: RunError) -> AttemptError;
}

/// Rows that the sink has received, and that are not committed yet.
pub struct CompletedLoad<'a> {
    pub spec: &'a LoadSpec,
    pub result: RunResult,
    /// The marker to update; `None` if run order does not apply, or this run is superseded.
    pub last_write: Option<&'a LastWrite>,
}
