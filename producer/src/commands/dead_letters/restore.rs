//! Redrives dead runs with the store's copy of their messages, when the broker has lost the dead letters.

use jiff::Timestamp;
use shared::broker::Queue;

use crate::commands::submit::{SubmittedRuns, submit_runs};
use crate::context::Context;
use crate::engine::RunTransaction;
use crate::error::{Error, Result};
use crate::model::{AuditAction, RunOrigin, RunState};
use crate::queries::health::is_scheduler_running;

/// Publishes the stored messages of the dead runs `ids` again, under the same ids. It does not look for their dead
/// letters; `apply_action` does, and calls this for those that are missing.
pub async fn redrive_from_store(context: &Context, ids: &[String], now: Timestamp) -> Result<SubmittedRuns> {
    // An unrecorded report may show that a dead letter is missing because it has just been redriven or purged.
    if !is_scheduler_running(context, now).await? && context.broker()?.get_depth(&Queue::Reports).await?.total() > 0 {
        return Err(Error::Conflict("history is out of date; start a scheduler to record the queued reports".into()));
    }
    let mut transaction = RunTransaction::begin_with_claim(context, now).await?;
    let mut runs = transaction.store.require_runs(ids).await?;
    let has_scheduler = transaction.has_scheduler().await?;
    for run in &mut runs {
        if run.state != RunState::Dead {
            return Err(Error::Conflict(format!("the run {} is {}, not dead", run.id, run.state)));
        }
        if !run.has_body() {
            return Err(Error::Conflict(format!("the store has no message for {}; rerun it instead", run.id)));
        }
        run.mark_redriven(run.events.redrive_count().saturating_add(1), now);
        // Only a scheduler releases a ready run, and only if its task is defined.
        if !has_scheduler || run.origin == RunOrigin::External || transaction.definitions.get(&run.task).is_none() {
            run.enqueue(now);
        }
    }
    submit_runs(transaction, AuditAction::Redrive, runs, Vec::new()).await
}
