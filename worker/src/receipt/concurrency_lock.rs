//! Takes the lock of a run's concurrency key in its datasource. It never waits, so a blocked run holds no connection.

use shared::sql::{Statement, StatementClass};

use super::receipt::{compute_idle_timeout_seconds, compute_lock_key};
use crate::driver::{ConcurrencyLock, DbError, TransactionMode};
use crate::error::{ErrorClass, RunError};
use crate::pool::PooledSession;
use crate::rate_limited_log::warn_rate_limited;
use crate::run_context::RunContext;

/// A higher limit is lowered to this one, because some databases need one term of SQL for each slot.
const MAX_SLOT_COUNT: u32 = 256;

/// Returns `None` if `run` has no concurrency key.
pub fn build_concurrency_lock(run: &RunContext, project: &str) -> Option<ConcurrencyLock> {
    let concurrency = run.concurrency()?;
    // Halved, so that the last slot cannot overflow.
    let first_slot = compute_lock_key(project, &format!("\0{}", concurrency.key)) / 2;
    Some(ConcurrencyLock {
        slots: first_slot..first_slot + i64::from(concurrency.limit.min(MAX_SLOT_COUNT)),
        idle_timeout_seconds: compute_idle_timeout_seconds(&run.message),
    })
}

/// How a transaction begins.
#[derive(Clone, Copy)]
pub struct TransactionOptions<'a> {
    pub mode: TransactionMode,
    /// The script's statements that configure the transaction.
    pub setup: &'a [(Statement<'a>, StatementClass)],
    pub locks: &'a [ConcurrencyLock],
}

impl<'a> TransactionOptions<'a> {
    pub fn read_write(locks: &'a [ConcurrencyLock]) -> Self {
        Self { mode: TransactionMode::ReadWrite, setup: &[], locks }
    }
}

/// Begins a transaction that holds `options.locks`. Fails with [`ErrorClass::Blocked`] if one of them has no free slot.
pub async fn begin_transaction(
    session: &mut PooledSession<'_>,
    options: TransactionOptions<'_>,
) -> Result<(), RunError> {
    try_begin_transaction(session, options).await?.then_some(()).ok_or_else(blocked_error)
}

/// Like [`begin_transaction`], and returns false if the run is blocked.
pub(super) async fn try_begin_transaction(
    session: &mut PooledSession<'_>,
    TransactionOptions { mode, setup, locks }: TransactionOptions<'_>,
) -> Result<bool, DbError> {
    if locks.is_empty() {
        return session.begin(mode, setup).await.map(|()| true);
    }
    let result = session.begin_with_locks(mode, setup, locks).await;
    if !matches!(result, Ok(true)) {
        session.rollback().await;
    }
    if result.as_ref().is_err_and(|error| !error.is_transient()) {
        // If this fails too, the cause is `setup` and not the lock.
        session.begin(mode, setup).await?;
    }
    result.or_else(ignore_unsupported_lock)
}

/// Acquires `locks` until the session is reset, for work that is not one transaction.
pub async fn acquire_for_session(session: &mut PooledSession<'_>, locks: &[ConcurrencyLock]) -> Result<(), RunError> {
    let is_acquired = locks.is_empty() || session.try_acquire_locks(locks).await.or_else(ignore_unsupported_lock)?;
    is_acquired.then_some(()).ok_or_else(blocked_error)
}

pub(super) fn blocked_error() -> RunError {
    RunError::new(ErrorClass::Blocked, "other runs with the same concurrency key are running")
}

/// A server that only implements the protocol of a supported database may have no locks. Its runs proceed without.
fn ignore_unsupported_lock(error: DbError) -> Result<bool, DbError> {
    if error.is_transient() {
        return Err(error);
    }
    warn_rate_limited("cannot lock a concurrency key, so its runs may overlap across workers", &RunError::from(error));
    Ok(true)
}
