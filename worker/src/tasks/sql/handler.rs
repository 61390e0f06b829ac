//! Selects a script's execution strategy, and switches to another when the server shows that the script needs it.

use shared::sql::{Guarantee, Script};

use super::{stepwise, transaction};
use crate::cancellation::Cancellation;
use crate::error::RunError;
use crate::pool::Datasources;
use crate::receipt::concurrency_lock::build_concurrency_lock;
use crate::receipt::crash_recovery::wait_for_completion;
use crate::receipt::{AttemptError, MAX_ITERATIONS, Receipt, iteration_limit_error};
use crate::run_context::{Completion, RunContext};

/// Executes `sql` as a read-only transaction, as one transaction with its receipt, or statement by statement under a
/// claim.
pub async fn execute_script(
    sql: &str,
    run: &RunContext,
    datasources: &Datasources,
    cancellation: &Cancellation,
) -> Result<Completion, RunError> {
    let datasource = datasources.get(&run.message.datasource)?;
    let script = Script::new(sql, datasource.dialect()?);
    script.validate().map_err(RunError::permanent)?;
    if script.statements.is_empty() {
        return Err(RunError::permanent("`sql` contains no statement"));
    }
    let receipt = Receipt::new(run, &datasource.settings.name, shared::clock::now());
    let lock = build_concurrency_lock(run, &datasource.settings.name);
    let locks = lock.as_slice();
    let mut guarantee = script.guarantee();
    for _ in 0..MAX_ITERATIONS {
        let outcome = match guarantee {
            Guarantee::ReadOnly => transaction::execute_read_only(datasource, &script, locks, cancellation).await,
            Guarantee::ExactlyOnce => {
                transaction::execute_write(datasource, &script, &receipt, locks, cancellation).await
            }
            Guarantee::AtMostOnce | Guarantee::AtLeastOnce => {
                stepwise::execute_stepwise(datasource, &script, run, &receipt, locks, cancellation).await
            }
        };
        match outcome {
            Ok(completion) => return Ok(completion),
            Err(AttemptError::Restart) => {}
            Err(AttemptError::NeedsGuarantee(required)) => guarantee = required,
            Err(AttemptError::Failed(error)) => return Err(error),
            Err(AttemptError::CommitInDoubt(error)) => {
                run.mark_commit_in_doubt();
                return Err(error);
            }
        }
    }
    Err(iteration_limit_error(&run.message.id))
}

/// Returns the completion that the receipt of `run` records, without executing the script.
pub async fn recover_script(
    run: &RunContext,
    datasources: &Datasources,
    cancellation: &Cancellation,
) -> Result<Option<Completion>, RunError> {
    let datasource = datasources.get(&run.message.datasource)?;
    let receipt = Receipt::new(run, &datasource.settings.name, shared::clock::now());
    let mut session = datasource.acquire_session(cancellation).await?;
    let outcome = cancellation.run_until_cancelled(wait_for_completion(&mut session, &receipt)).await;
    session.finish(outcome).await?
}
