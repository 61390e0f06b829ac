//! Executes a script that cannot be one transaction, one statement at a time under a [`Claim`].

use std::pin::pin;
use std::sync::OnceLock;
use std::time::Duration;

use futures_util::future::join;
use shared::failpoint::fail_point;
use shared::protocol::report::RunResult;
use shared::sql::{Script, Statement, StatementClass};

use super::statement::{accumulate_result, add_statement_context};
use super::table_behavior::writes_non_transactional_table;
use crate::cancellation::Cancellation;
use crate::driver::{ConcurrencyLock, DbErrorKind};
use crate::error::RunError;
use crate::pool::{Datasource, PooledSession};
use crate::receipt::claim::Claim;
use crate::receipt::concurrency_lock::acquire_for_session;
use crate::receipt::{AttemptError, ClaimOutcome, Receipt};
use crate::run_context::{Completion, RunContext};

/// Keywords that read the status of the previous statement, so no receipt update may run directly before them.
const PREVIOUS_STATUS_KEYWORDS: [&str; 6] =
    ["row_count", "found_rows", "changes", "warnings", "warning_count", "diagnostics"];
/// Time for an interrupted statement to return an error. After it, the session is aborted and the effect is in doubt.
const INTERRUPT_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn execute_stepwise(
    datasource: &Datasource,
    script: &Script<'_>,
    run: &RunContext,
    receipt: &Receipt<'_>,
    locks: &[ConcurrencyLock],
    cancellation: &Cancellation,
) -> Result<Completion, AttemptError> {
    let mut session = datasource.acquire_session(cancellation).await?;
    let mut claim = Claim::new(run, receipt, cancellation);
    let interrupter = session.create_interrupter();
    let cancellation_error = OnceLock::new();
    let outcome = {
        let mut execution = pin!(claim_and_execute(&mut session, script, locks, &mut claim, &cancellation_error));
        match (cancellation.run_until_cancelled(&mut execution).await, interrupter) {
            // Keep polling `execution`, because only the statement's own error proves that it had no effect.
            (Err(error), Some(interrupt)) => {
                cancellation_error.get_or_init(|| error.clone());
                match tokio::time::timeout(INTERRUPT_TIMEOUT, join(interrupt, execution)).await {
                    Ok(((), Ok(completion))) => Ok(Ok(completion)),
                    _ => Err(error),
                }
            }
            (outcome, _) => outcome,
        }
    };
    match session.finish(outcome).await {
        Ok(Err(AttemptError::Failed(error))) | Err(error) => Err(claim.resolve_failure(datasource, error).await.into()),
        Ok(outcome) => outcome,
    }
}

async fn claim_and_execute(
    session: &mut PooledSession<'_>,
    script: &Script<'_>,
    locks: &[ConcurrencyLock],
    claim: &mut Claim<'_>,
    cancellation_error: &OnceLock<RunError>,
) -> Result<Completion, AttemptError> {
    acquire_for_session(session, locks).await?;
    if let ClaimOutcome::AlreadyCompleted(completion) = claim.acquire(session).await? {
        return Ok(*completion);
    }
    match execute_statements(session, script, claim, cancellation_error).await {
        Ok(result) => Ok(claim.record_completion(session, result).await),
        Err(error) => {
            claim.roll_back(session).await;
            Err(error.into())
        }
    }
}

/// Executes every statement, and keeps `claim.progress` accurate at each await point.
async fn execute_statements(
    session: &mut PooledSession<'_>,
    script: &Script<'_>,
    claim: &mut Claim<'_>,
    cancellation_error: &OnceLock<RunError>,
) -> Result<RunResult, RunError> {
    let ensure_not_cancelled = || cancellation_error.get().cloned().map_or(Ok(()), Err);
    let (driver, has_transactions) = (session.driver(), session.dialect().has_transactions());
    let has_non_transactional_writes = writes_non_transactional_table(session, script).await?;
    let mut result = RunResult::default();
    let (mut is_in_transaction, mut has_uncommitted_changes) = (false, false);
    // The number of a procedure call that may have committed, although a transaction is open after it.
    let mut in_doubt_call = None;
    for (index, &(ref statement, class)) in script.statements.iter().enumerate() {
        ensure_not_cancelled()?;
        let progress = &mut claim.progress;
        let may_modify = may_modify_data(class, has_transactions);
        let is_undone_by_rollback = is_in_transaction
            && matches!(class, StatementClass::Read | StatementClass::Write)
            && !has_non_transactional_writes;
        progress.in_doubt_statement =
            (may_modify && !is_undone_by_rollback).then_some(statement.number).or(in_doubt_call);
        let reply = session.run_statement(statement, class).await.map_err(|error| {
            // MySQL and Oracle commit an open transaction before DDL, even if the DDL then fails.
            let commits_earlier_changes = has_uncommitted_changes && class == StatementClass::NonTransactional;
            let is_definite_error = error.kind != DbErrorKind::ConnectionLost && !error.may_be_partially_applied;
            if is_definite_error
                && is_atomic(statement, class, has_non_transactional_writes)
                && !commits_earlier_changes
            {
                progress.in_doubt_statement = in_doubt_call;
            }
            add_statement_context(error, statement, script)
        })?;
        // MySQL reports success for some interrupted statements that did not finish their work.
        ensure_not_cancelled()?;
        accumulate_result(&mut result, driver, statement, class, reply);

        has_uncommitted_changes |= may_modify && class != StatementClass::Commit;
        has_uncommitted_changes &= class != StatementClass::Rollback;
        is_in_transaction = match class {
            StatementClass::Begin => true,
            StatementClass::Session | StatementClass::TransactionSetup => is_in_transaction,
            _ => session.is_in_transaction().await?,
        };
        if driver.capabilities().calls_may_commit && class == StatementClass::Call {
            in_doubt_call = Some(statement.number);
        } else if !is_in_transaction && has_uncommitted_changes {
            in_doubt_call = None;
        }
        progress.in_doubt_statement = in_doubt_call;
        if !is_in_transaction || has_non_transactional_writes {
            progress.completed_count = statement.number;
            progress.has_effect |= std::mem::take(&mut has_uncommitted_changes);
        }
        if may_modify
            && !is_in_transaction
            && let Some((next_statement, _)) = script.statements.get(index + 1)
            && !next_statement.contains_any(&PREVIOUS_STATUS_KEYWORDS)
        {
            claim.record_progress(session, statement.number).await;
            fail_point("worker.between_statements");
        }
    }
    if is_in_transaction && driver.capabilities().commits_at_script_end {
        claim.progress.in_doubt_statement = Some(script.statements.len());
        session.commit().await?;
    } else if is_in_transaction && has_uncommitted_changes {
        return Err(RunError::permanent(
            "the script ends inside its own transaction, which was rolled back; add COMMIT",
        ));
    } else if is_in_transaction {
        session.rollback().await;
    }
    Ok(result)
}

fn may_modify_data(class: StatementClass, has_transactions: bool) -> bool {
    match class {
        StatementClass::Session
        | StatementClass::TransactionSetup
        | StatementClass::Begin
        | StatementClass::Rollback => false,
        // In a transactional database, a query can call a function that writes.
        StatementClass::Read => has_transactions,
        _ => true,
    }
}

/// Returns true if an error from the server implies that `statement` modified nothing.
fn is_atomic(statement: &Statement, class: StatementClass, has_non_transactional_writes: bool) -> bool {
    match class {
        StatementClass::Call => false,
        // SQLite's `OR FAIL` keeps the rows that were written before the error.
        StatementClass::Write => !has_non_transactional_writes && !statement.contains_any(&["fail"]),
        // A failed concurrent index build leaves an invalid index, and MariaDB drops those listed tables that exist.
        StatementClass::NonTransactional => {
            let is_drop = statement.code_tokens().next().is_some_and(|verb| verb.is("drop"));
            let drops_several_objects = is_drop && statement.contains_any(&[","]);
            !statement.contains_any(&["concurrently"]) && !drops_several_objects
        }
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use shared::sql::split_statements;

    use super::*;

    #[test]
    fn only_statements_that_fail_without_effect_are_atomic() {
        for (dialect, sql, expected) in [
            ("postgres", "insert into t values (1)", true),
            ("postgres", "create index concurrently i on t (n)", false),
            ("postgres", "call refresh()", false),
            ("mysql", "drop table a", true),
            ("mysql", "drop table a, b", false),
            ("sqlite", "insert or fail into t values (1)", false),
        ] {
            let statement = split_statements(sql, dialect.parse().unwrap())[0];
            assert_eq!(is_atomic(&statement, statement.classify(), false), expected, "{sql}");
        }
    }
}
