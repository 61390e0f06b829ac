//! Executes a script as one transaction: read-only, or together with its receipt.

use shared::protocol::report::RunResult;
use shared::sql::{Guarantee, Script, StatementClass};

use super::statement::{accumulate_result, add_statement_context};
use super::table_behavior::writes_non_transactional_table;
use crate::cancellation::Cancellation;
use crate::driver::{ConcurrencyLock, DbErrorKind, TransactionMode};
use crate::error::{ErrorClass, RunError};
use crate::pool::{Datasource, PooledSession};
use crate::receipt::concurrency_lock::{TransactionOptions, begin_transaction};
use crate::receipt::transaction::{begin_with_receipt, commit_with_receipt, needs_receipt_update};
use crate::receipt::{AttemptError, ClaimOutcome, Receipt};
use crate::run_context::Completion;

pub async fn execute_read_only(
    datasource: &Datasource,
    script: &Script<'_>,
    locks: &[ConcurrencyLock],
    cancellation: &Cancellation,
) -> Result<Completion, AttemptError> {
    let mut session = datasource.acquire_session(cancellation).await?;
    let transaction = async {
        let options = TransactionOptions { mode: TransactionMode::ReadOnly, setup: script.setup(), locks };
        begin_transaction(&mut session, options).await?;
        let result = execute_body(&mut session, script, TransactionMode::ReadOnly).await?;
        session.commit().await?;
        Ok(Completion::new(result))
    };
    let outcome = match cancellation.run_until_cancelled(transaction).await {
        Ok(Err(error)) => cancellation.run_until_cancelled(roll_back(&mut session, error)).await.map(Err),
        outcome => outcome,
    };
    session.finish(outcome).await?
}

pub async fn execute_write(
    datasource: &Datasource,
    script: &Script<'_>,
    receipt: &Receipt<'_>,
    locks: &[ConcurrencyLock],
    cancellation: &Cancellation,
) -> Result<Completion, AttemptError> {
    let mut session = datasource.acquire_session(cancellation).await?;
    let mut is_commit_sent = false;
    let transaction = run_write_transaction(&mut session, script, receipt, locks, &mut is_commit_sent);
    let outcome = cancellation.run_until_cancelled(transaction).await;
    match session.finish(outcome).await {
        Err(cancellation_error) if is_commit_sent => Err(AttemptError::CommitInDoubt(cancellation_error)),
        outcome => outcome?,
    }
}

async fn run_write_transaction(
    session: &mut PooledSession<'_>,
    script: &Script<'_>,
    receipt: &Receipt<'_>,
    locks: &[ConcurrencyLock],
    is_commit_sent: &mut bool,
) -> Result<Completion, AttemptError> {
    if writes_non_transactional_table(session, script).await? {
        return Err(AttemptError::NeedsGuarantee(Guarantee::AtMostOnce));
    }
    let has_call = script.contains(StatementClass::Call);
    let mode = if has_call { TransactionMode::GuardedWrite } else { TransactionMode::ReadWrite };
    let options = TransactionOptions { mode, setup: script.setup(), locks };
    if let ClaimOutcome::AlreadyCompleted(completion) = begin_with_receipt(session, receipt, options).await? {
        return Ok(*completion);
    }
    let execute_and_commit = async {
        let result = execute_body(session, script, mode).await?;
        // The script may have switched to a role that cannot update the receipt.
        if needs_receipt_update(&result) && (has_call || script.contains(StatementClass::Session)) {
            session.restore_session_state().await?;
        }
        commit_with_receipt(session, receipt, result, is_commit_sent).await
    };
    match execute_and_commit.await {
        Ok(completion) => Ok(completion),
        Err(error) => Err(roll_back(session, error).await),
    }
}

async fn execute_body(
    session: &mut PooledSession<'_>,
    script: &Script<'_>,
    mode: TransactionMode,
) -> Result<RunResult, AttemptError> {
    let mut result = RunResult::default();
    for (statement, class) in script.body() {
        let reply = session.run_statement(statement, *class).await.map_err(|error| match error.kind {
            DbErrorKind::ReadOnly if mode == TransactionMode::ReadOnly => {
                AttemptError::NeedsGuarantee(Guarantee::ExactlyOnce)
            }
            DbErrorKind::NonTransactional => AttemptError::NeedsGuarantee(Guarantee::AtMostOnce),
            _ => add_statement_context(error, statement, script).into(),
        })?;
        accumulate_result(&mut result, session.driver(), statement, *class, reply);
    }
    Ok(result)
}

/// Rolls back and returns `error`, or a `PartiallyApplied` error if the server could not undo every change.
async fn roll_back(session: &mut PooledSession<'_>, error: AttemptError) -> AttemptError {
    if session.rollback().await {
        return error;
    }
    let cause = match error {
        AttemptError::Failed(error) | AttemptError::CommitInDoubt(error) => error.to_string(),
        AttemptError::NeedsGuarantee(_) | AttemptError::Restart => "the script cannot run as one transaction".into(),
    };
    let effects = "changes to a table without transactions took effect, and a redrive applies them again";
    RunError::new(ErrorClass::PartiallyApplied, format_args!("stopped part-way: {effects}: {cause}")).into()
}
