//! Commits requested runs and publishes them at once, without waiting for a relay.

use shared::failpoint::fail_point;

use crate::engine::RunTransaction;
use crate::engine::outbox::publish_claimed_entries;
use crate::error::Result;
use crate::limits::OUTBOX_CLAIM_DURATION;
use crate::model::{AuditAction, Run};

#[derive(Debug)]
pub struct SubmittedRuns {
    pub runs: Vec<SubmittedRun>,
    /// Set if publishing failed. The runs are stored, and a scheduler will publish them.
    pub publish_error: Option<String>,
}

#[derive(Debug)]
pub struct SubmittedRun {
    pub run: Run,
    /// False if the store already had the run.
    pub is_new: bool,
}

/// Saves `runs` with an audit entry each, commits, and publishes the released runs. Those of `existing_runs` that are
/// still in the outbox are published too. `transaction` must come from [`RunTransaction::begin_with_claim`].
///
/// The result lists `runs`, then `existing_runs`.
pub(super) async fn submit_runs(
    mut transaction: RunTransaction<'_>,
    action: AuditAction,
    mut runs: Vec<Run>,
    existing_runs: Vec<Run>,
) -> Result<SubmittedRuns> {
    let (context, now) = (transaction.context(), transaction.now);
    let claimed_until = now + OUTBOX_CLAIM_DURATION;
    let is_new: Vec<bool> = runs.iter().map(|run| run.stored_state.is_none()).collect();
    transaction.save_runs(&mut runs).await?;
    transaction.record_audit_entries(action, &runs.iter().map(|run| run.id.as_str()).collect::<Vec<_>>()).await?;
    let unpublished = transaction.store.find_outbox_entries(&existing_runs).await?;
    let mut entries: Vec<i64> = unpublished.into_iter().map(|(sequence_number, _)| sequence_number).collect();
    transaction.store.claim_outbox_entries(&entries, claimed_until).await?;
    fail_point("trigger.before_commit");
    entries.extend(transaction.commit().await?);
    fail_point("trigger.after_commit");
    let publish_result = publish_claimed_entries(context, entries, claimed_until, now).await;

    let saved = runs.into_iter().zip(is_new).map(|(run, is_new)| SubmittedRun { run, is_new });
    let existing = existing_runs.into_iter().map(|run| SubmittedRun { run, is_new: false });
    let publish_error = publish_result.err().map(|error| error.to_string());
    Ok(SubmittedRuns { runs: saved.chain(existing).collect(), publish_error })
}
