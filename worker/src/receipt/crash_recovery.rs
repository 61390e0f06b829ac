//! Consults the receipt when it is unknown whether a run took effect: after worker crashes or an unanswered `COMMIT`.

use std::time::Duration;

use super::append_log::ReceiptLog;
use super::claim::unfinished_work_error;
use super::concurrency_lock::TransactionOptions;
use super::receipt::Receipt;
use super::state::ReceiptState;
use super::table::ReceiptTable;
use super::transaction::{InsertOutcome, insert_receipt};
use crate::driver::{DbErrorKind, ReceiptStorage};
use crate::error::RunError;
use crate::pool::PooledSession;
use crate::run_context::Completion;

/// Timeout for recovery after a failed attempt, whose own timeout may already have expired.
pub const RECOVERY_TIMEOUT: Duration = Duration::from_secs(10);

/// Waits for any delivery that is still executing, and returns the completion that `receipt` then records, if any.
/// Fails with `ErrorClass::PartiallyApplied` if this run has started the work and not finished it. Creates nothing.
pub async fn wait_for_completion(
    session: &mut PooledSession<'_>,
    receipt: &Receipt<'_>,
) -> Result<Option<Completion>, RunError> {
    let table = ReceiptTable::resolve(session).await?;
    let state = match table.driver.receipt_storage() {
        ReceiptStorage::Table(_) => {
            wait_for_transaction(session, &table, receipt).await?;
            match table.read_state(session, receipt).await {
                Ok(ReceiptState::Started(_)) => {
                    table.lock_receipt(session, receipt).await?;
                    table.read_state(session, receipt).await
                }
                state => state,
            }
        }
        ReceiptStorage::Log(store) => {
            table.lock_receipt(session, receipt).await?;
            let snapshot = ReceiptLog::new(store, &table, receipt).wait_until_idle(session).await;
            snapshot.map(|snapshot| snapshot.compute_state(receipt))
        }
    };
    match state {
        Ok(ReceiptState::Started(started))
            if receipt.is_written_by_this_run(&started.metadata) && !receipt.may_restart(&started) =>
        {
            if let ReceiptStorage::Log(store) = table.driver.receipt_storage() {
                ReceiptLog::new(store, &table, receipt).append_stop(session, &started).await?;
            }
            Err(unfinished_work_error(receipt, &started))
        }
        Ok(state) => Ok(state.into_completion().unwrap_or_default()),
        Err(error) if error.kind == DbErrorKind::MissingTable => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Inserts `receipt` and rolls back, which blocks until any open transaction with the same key has ended.
async fn wait_for_transaction(
    session: &mut PooledSession<'_>,
    table: &ReceiptTable,
    receipt: &Receipt<'_>,
) -> Result<(), RunError> {
    let insert_outcome = insert_receipt(session, table, receipt, TransactionOptions::read_write(&[])).await;
    session.rollback().await;
    match insert_outcome {
        // After any other error, no transaction of this account can have the key either.
        Ok(InsertOutcome::Rejected(error)) | Err(error)
            if error.is_transient() && error.kind != DbErrorKind::ReadOnly =>
        {
            Err(error.into())
        }
        _ => Ok(()),
    }
}
