//! Creates the receipt table on first use, and checks that an account has the privileges that receipts need.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::table::ReceiptTable;
use super::verification::verify_receipt_table;
use crate::cancellation::Cancellation;
use crate::driver::{DbError, DbErrorKind};
use crate::error::RunError;
use crate::pool::{Datasource, PooledSession};
use crate::rate_limited_log::warn_rate_limited;

/// Returns the receipt table for a run that is about to write. The first call creates the table if necessary, and
/// verifies it. No transaction may be open in `session`.
pub async fn prepare_receipt_table(session: &mut PooledSession<'_>) -> Result<Arc<ReceiptTable>, RunError> {
    let mut may_create = true;
    loop {
        let table = ReceiptTable::resolve(session).await?;
        if table.is_verified.load(Ordering::Relaxed) {
            return Ok(table);
        }
        match Box::pin(verify_receipt_table(session, &table)).await {
            Ok(()) => {
                table.is_verified.store(true, Ordering::Relaxed);
                return Ok(table);
            }
            Err(error) if std::mem::take(&mut may_create) => ensure_receipt_table(session, error).await?,
            Err(error) => return Err(RunError::from(error).with_context("cannot write the run's receipt")),
        }
    }
}

/// Handles the `error` of a statement on the receipt table, by creating the table if it is missing. Returns `Ok` if
/// the statement can be retried. No transaction may be open in `session`.
pub async fn ensure_receipt_table(session: &mut PooledSession<'_>, error: DbError) -> Result<(), RunError> {
    if !matches!(error.kind, DbErrorKind::MissingTable | DbErrorKind::PermissionDenied) {
        return Err(RunError::from(error).with_context("cannot write the run's receipt"));
    }
    // The table may have been created in another schema since its name was cached.
    ReceiptTable::clear_cache(session.datasource);
    let table = ReceiptTable::resolve(session).await?;
    let is_missing =
        probe_privileges(session, &table).await.is_err_and(|error| error.kind == DbErrorKind::MissingTable);
    // Concurrent `CREATE TABLE` statements of several workers can fail each other, so only the probe decides.
    let create_result = session.execute(&table.driver.build_receipt_table_ddl(&table.name)).await;
    match probe_privileges(session, &table).await {
        Ok(()) => {
            if is_missing && create_result.is_ok() {
                let advice =
                    "if it was dropped, earlier runs can take effect again, and `sqlstamp reconcile` lists them";
                let details = format_args!("{} in datasource `{}`; {advice}", table.name, session.datasource.name);
                warn_rate_limited("created the receipt table", &details);
            }
            Ok(())
        }
        Err(probe_error) => {
            // A probe that fails transiently leaves open whether the table exists.
            let create_error = create_result.err().filter(|_| !probe_error.is_transient());
            Err(add_grant_hint(session, &table, create_error.unwrap_or(probe_error)).await)
        }
    }
}

/// Connects to `datasource`. With `needs_write_access`, also verifies that the receipt table is usable or could be
/// created. Modifies nothing.
pub async fn check_database(
    datasource: &Datasource,
    needs_write_access: bool,
    cancellation: &Cancellation,
) -> Result<(), RunError> {
    let mut session = datasource.acquire_session(cancellation).await?;
    let check = async { if needs_write_access { check_permissions(&mut session).await } else { Ok(()) } };
    let outcome = cancellation.run_until_cancelled(check).await;
    session.finish(outcome).await?.map_err(|error| datasource.add_error_context(error))
}

async fn check_permissions(session: &mut PooledSession<'_>) -> Result<(), RunError> {
    let table = ReceiptTable::resolve(session).await?;
    let check_result = match probe_privileges(session, &table).await {
        Err(error) if error.kind == DbErrorKind::MissingTable => {
            table.driver.check_create_privilege(&mut **session, &table.name).await
        }
        Ok(()) => return Ok(verify_receipt_table(session, &table).await?),
        probe_error => probe_error,
    };
    match check_result {
        Ok(()) => Ok(()),
        Err(error) => Err(add_grant_hint(session, &table, error).await),
    }
}

/// Executes statements that modify nothing but need the same privileges as writing a receipt.
async fn probe_privileges(session: &mut PooledSession<'_>, table: &ReceiptTable) -> Result<(), DbError> {
    for statement in table.driver.build_receipt_probes(&table.name) {
        session.execute(&statement).await?;
    }
    Ok(())
}

/// Extends a permanent `error` with the `CREATE TABLE` and `GRANT` statements that an administrator must run.
async fn add_grant_hint(session: &mut PooledSession<'_>, table: &ReceiptTable, error: DbError) -> RunError {
    if !error.is_transient()
        && let Some(grant) = table.driver.build_receipt_grant(&mut **session, &table.name).await
    {
        let create_table = table.driver.build_receipt_table_ddl(&table.name);
        return RunError::permanent(format_args!(
            "cannot store receipts: {error}. Have an administrator run: {create_table}; {grant};"
        ));
    }
    RunError::from(error).with_context(format_args!("cannot store receipts in {}", table.name))
}
