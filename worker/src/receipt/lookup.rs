//! Reads the result in a receipt without claiming it, from either kind of storage.

use super::append_log::ReceiptLog;
use super::attempt_error::AttemptError;
use super::provisioning::ensure_receipt_table;
use super::receipt::Receipt;
use super::table::ReceiptTable;
use crate::driver::ReceiptStorage;
use crate::pool::PooledSession;
use crate::run_context::Completion;

/// Returns the completion that is stored under `receipt`, or `None` if the receipt is absent or not completed. Creates a
/// missing receipt table, so no transaction may be open in `session`.
pub async fn find_completion(
    session: &mut PooledSession<'_>,
    receipt: &Receipt<'_>,
) -> Result<Option<Completion>, AttemptError> {
    let table = ReceiptTable::resolve(session).await?;
    let state = match table.driver.receipt_storage() {
        ReceiptStorage::Table(_) => table.read_state(session, receipt).await,
        ReceiptStorage::Log(store) => {
            let snapshot = ReceiptLog::new(store, &table, receipt).read_snapshot(session).await;
            snapshot.map(|snapshot| snapshot.compute_state(receipt))
        }
    };
    match state {
        Ok(state) => Ok(state.into_completion()?),
        Err(error) => {
            ensure_receipt_table(session, error).await?;
            Err(AttemptError::Restart)
        }
    }
}
