//! Marks runs as succeeded, after an operator has done their work by hand.

use std::collections::HashSet;

use jiff::Timestamp;
use shared::broker::Queue;
use shared::broker::cancel::{self, CancelRequest};

use super::dead_letters::execute_pending_purges;
use super::rerun::load_originals;
use crate::context::Context;
use crate::engine::RunTransaction;
use crate::engine::dead_letter_lock::lock_dead_letters;
use crate::error::{Error, Result};
use crate::model::{AuditAction, Run, RunState};
use crate::queries::runs::resolve_run_ids;

const MAX_NOTE_BYTES: usize = 1000;

/// Marks all of `ids` or none, purges the dead letters that share their receipts, and releases their children. Returns
/// the runs in the order of `ids`. A run that is already marked is unchanged.
pub async fn mark_runs_succeeded(context: &Context, ids: &[String], note: &str, now: Timestamp) -> Result<Vec<Run>> {
    let note = note.trim();
    if !(1..=MAX_NOTE_BYTES).contains(&note.len()) || note.contains('\0') {
        return Err(Error::validation(format!("`note` must be 1 to {MAX_NOTE_BYTES} bytes of text, with no NUL")));
    }
    let ids = &resolve_run_ids(context, ids).await?;
    // The lock keeps a redrive from publishing a dead letter between the mark and the purge.
    let lock = lock_dead_letters(context).await?;
    context
        .broker()?
        .get_depth(&Queue::DeadLetter)
        .await
        .map_err(|error| Error::from(error).with_context("nothing is marked, since the broker cannot be reached"))?;

    let mut transaction = RunTransaction::begin(context, now).await?;
    let (mut runs, index) = load_originals(&mut transaction, ids).await?;
    runs.retain(|run| !run.is_marked);
    for run in &mut runs {
        validate_mark(run, index.get(&run.task, run.scheduled_for))?;
        run.mark_succeeded(context.actor(), note, now);
    }
    transaction.save_runs(&mut runs).await?;
    let subjects: Vec<&str> = runs.iter().map(|run| run.id.as_str()).collect();
    transaction
        .store
        .insert_noted_audit_entries(context.actor(), AuditAction::Mark, &subjects, Some(note), now)
        .await?;
    let marked_runs = transaction.store.require_runs(ids).await?;
    transaction.commit().await?;

    // No receipt stops a copy that is still in a queue, or that a redrive without the store has just published.
    let keys: HashSet<&str> = marked_runs.iter().map(Run::receipt_key).collect();
    let sharing_runs = marked_runs.iter().flat_map(|run| index.get(&run.task, run.scheduled_for));
    let requests: Vec<CancelRequest> = sharing_runs
        .filter(|run| keys.contains(run.receipt_key()) && run.queued_at.is_some())
        // A run that has committed the receipt must remain replayable.
        .filter(|run| run.is_marked || run.state != RunState::Succeeded)
        .map(|run| CancelRequest::new(&run.id, u32::MAX, run.work_queue(), now))
        .collect();
    let withdraw_messages = async {
        execute_pending_purges(context, &lock).await?;
        Ok::<_, Error>(cancel::publish_requests(&**context.broker()?, &requests).await?)
    };
    withdraw_messages.await.map_err(|error| {
        error.with_context("the runs are marked, but the broker still has their messages; repeat the command")
    })?;
    Ok(marked_runs)
}

/// Fails if `run` has succeeded, or if it or a run that shares its receipt could still apply the work.
fn validate_mark(run: &Run, stored_runs: &[Run]) -> Result<()> {
    let Run { id, state, .. } = run;
    let is_blocking =
        |other: &&Run| other.id != *id && other.receipt_key() == run.receipt_key() && !other.state.is_terminal();
    Err(Error::Conflict(match stored_runs.iter().find(is_blocking) {
        _ if *state == RunState::Succeeded => format!("the run {id} has already succeeded"),
        _ if state.is_active() => format!("the run {id} is still {state}; wait for it, or cancel it first"),
        Some(other) => {
            format!("{} does the work of {id}, and is {}; wait for it, or cancel it first", other.id, other.state)
        }
        None => return Ok(()),
    }))
}
