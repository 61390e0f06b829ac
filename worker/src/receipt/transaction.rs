//! The exactly-once protocol: insert the receipt first, do the work in the same transaction, and commit once.

use std::time::Duration;

use shared::failpoint::fail_point;
use shared::protocol::report::RunResult;
use shared::sql::Guarantee;

use super::attempt_error::AttemptError;
use super::claim::unfinished_work_error;
use super::concurrency_lock::{TransactionOptions, begin_transaction, blocked_error, try_begin_transaction};
use super::provisioning::{ensure_receipt_table, prepare_receipt_table};
use super::receipt::Receipt;
use super::state::{ClaimOutcome, ReceiptState, hash_mismatch_error};
use super::table::{ESTIMATED_ROWS_AFFECTED, ReceiptTable};
use crate::driver::{DbError, DbErrorKind, ResultLimit};
use crate::error::RunError;
use crate::pool::PooledSession;
use crate::run_context::Completion;

const LOCK_RETRY_DELAY: Duration = Duration::from_millis(100);

pub(super) enum InsertOutcome {
    /// The transaction is open, and contains the receipt.
    Inserted,
    /// The server rejected the `INSERT` with this error, and the transaction was rolled back.
    Rejected(DbError),
    /// A concurrency lock has no free slot, and no transaction is open.
    Blocked,
}

/// Begins a transaction by inserting `receipt`, so that a concurrent delivery blocks on its key and never starts the
/// work. The transaction stays open only for [`ClaimOutcome::Acquired`].
pub async fn begin_with_receipt(
    session: &mut PooledSession<'_>,
    receipt: &Receipt<'_>,
    options: TransactionOptions<'_>,
) -> Result<ClaimOutcome, AttemptError> {
    let table = prepare_receipt_table(session).await?;
    match insert_receipt(session, &table, receipt, options).await? {
        InsertOutcome::Inserted => Ok(ClaimOutcome::Acquired),
        InsertOutcome::Blocked => Err(blocked_error().into()),
        InsertOutcome::Rejected(error) if error.kind == DbErrorKind::DuplicateKey => {
            match table.read_state(session, receipt).await? {
                ReceiptState::Completed(completion) => Ok(ClaimOutcome::AlreadyCompleted(completion.into())),
                ReceiptState::Started(started) if receipt.is_same_work(started.work_hash, &started.metadata) => {
                    Err(AttemptError::NeedsGuarantee(Guarantee::AtMostOnce))
                }
                ReceiptState::Started(_) => begin_over_claim(session, &table, receipt, options).await,
                ReceiptState::Absent => Err(AttemptError::Restart),
                ReceiptState::HashMismatch => Err(hash_mismatch_error().into()),
            }
        }
        InsertOutcome::Rejected(error) => {
            ensure_receipt_table(session, error).await?;
            Err(AttemptError::Restart)
        }
    }
}

/// Begins a transaction that completes a receipt which another run has started, with work that was not one transaction.
async fn begin_over_claim(
    session: &mut PooledSession<'_>,
    table: &ReceiptTable,
    receipt: &Receipt<'_>,
    options: TransactionOptions<'_>,
) -> Result<ClaimOutcome, AttemptError> {
    table.lock_receipt(session, receipt).await?;
    let ReceiptState::Started(started) = table.read_state(session, receipt).await? else {
        return Err(AttemptError::Restart);
    };
    if !receipt.may_restart(&started) {
        return Err(unfinished_work_error(receipt, &started).into());
    }
    begin_transaction(session, options).await?;
    // The claim's owner may withdraw it without the lock.
    let reply = session.query(&table.build_complete_claim(receipt, started.token), ResultLimit::Unlimited).await;
    if reply.as_ref().is_ok_and(|reply| reply.affected_row_counts == [1]) {
        return Ok(ClaimOutcome::Acquired);
    }
    session.rollback().await;
    Err(reply.map_or_else(AttemptError::from, |_| AttemptError::Restart))
}

/// Begins a transaction and inserts `receipt`. Retries after a lock timeout, because waiting for a concurrent delivery
/// must not fail the attempt, however short the server's timeout is.
pub(super) async fn insert_receipt(
    session: &mut PooledSession<'_>,
    table: &ReceiptTable,
    receipt: &Receipt<'_>,
    options: TransactionOptions<'_>,
) -> Result<InsertOutcome, DbError> {
    loop {
        if !try_begin_transaction(session, options).await? {
            return Ok(InsertOutcome::Blocked);
        }
        let insert = table.build_insert([(receipt, ESTIMATED_ROWS_AFFECTED)]);
        let Err(error) = session.execute(&insert).await else { return Ok(InsertOutcome::Inserted) };
        session.rollback().await;
        if error.kind != DbErrorKind::LockTimeout {
            return Ok(InsertOutcome::Rejected(error));
        }
        tokio::time::sleep(LOCK_RETRY_DELAY).await;
    }
}

/// Returns true if [`commit_with_receipt`] must update the receipt to store `result`.
pub fn needs_receipt_update(result: &RunResult) -> bool {
    *result != RunResult::from_rows_affected(ESTIMATED_ROWS_AFFECTED)
}

/// Stores `result` in the receipt, and commits the transaction that [`begin_with_receipt`] began. Sets `is_commit_sent`
/// first, so that a caller that cancels this future knows that the commit is in doubt.
pub async fn commit_with_receipt(
    session: &mut PooledSession<'_>,
    receipt: &Receipt<'_>,
    result: RunResult,
    is_commit_sent: &mut bool,
) -> Result<Completion, AttemptError> {
    if needs_receipt_update(&result) {
        let table = ReceiptTable::resolve(session).await?;
        session.execute(&table.build_update_completed(receipt, &result)).await?;
    }
    let completion = Completion::from_commit(result);
    fail_point("worker.before_commit");
    *is_commit_sent = true;
    session.commit().await.map_err(|error| match error.kind {
        DbErrorKind::ConnectionLost => AttemptError::CommitInDoubt(RunError::from(error).with_context("COMMIT")),
        DbErrorKind::NonTransactional => AttemptError::NeedsGuarantee(Guarantee::AtMostOnce),
        _ => RunError::from(error).with_context("COMMIT").into(),
    })?;
    fail_point("worker.after_commit");
    Ok(completion)
}
