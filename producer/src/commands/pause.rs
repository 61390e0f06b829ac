//! Pauses and resumes tasks' schedules.

use jiff::Timestamp;

use crate::context::Context;
use crate::engine::RunTransaction;
use crate::error::Result;
use crate::model::{AuditAction, ConcurrencyGroup, GapCause, ScheduleCursor, truncate_to_microseconds};

/// Stops the schedule of `task`, and holds back its unreleased scheduled runs. Returns false if it was already paused.
pub async fn pause_task(context: &Context, task: &str, now: Timestamp) -> Result<bool> {
    let (mut transaction, mut cursor) = load_cursor(context, task, now).await?;
    if cursor.is_paused {
        return Ok(false);
    }
    // A task that follows its parents has no position, and misses every run that it does not have yet.
    let latest_run_time = match transaction.definitions.get(task).is_some_and(|task| task.follows_parents()) {
        true => transaction.store.list_latest_scheduled_times(task, now, 1).await?.pop(),
        false => None,
    };
    (cursor.is_paused, cursor.paused_after) = (true, Some(latest_run_time.unwrap_or(now)));
    commit_cursor(transaction, task, cursor, AuditAction::Pause).await
}

/// Continues the schedule of `task`. A scheduler then records the fire times in the pause as skipped or, if the task
/// uses `{@window_start}`, applies its `misfire` policy to them. Returns false if the task was not paused.
pub async fn resume_task(context: &Context, task: &str, now: Timestamp) -> Result<bool> {
    end_pause(context, task, GapCause::Paused, now).await
}

/// Like [`resume_task`], but skips the fire times in the pause for any task.
pub async fn resume_task_skipping_missed(context: &Context, task: &str, now: Timestamp) -> Result<bool> {
    end_pause(context, task, GapCause::PausedAndSkipped, now).await
}

async fn end_pause(context: &Context, task: &str, cause: GapCause, now: Timestamp) -> Result<bool> {
    let (mut transaction, mut cursor) = load_cursor(context, task, now).await?;
    if !cursor.is_paused {
        return Ok(false);
    }
    let follows_parents = transaction.definitions.get(task).is_some_and(|task| task.follows_parents());
    // A cron that no scheduler has loaded has missed nothing. Version 0.1.0 stored no `paused_after`.
    let (position, paused_after) = (cursor.get_position(), cursor.paused_after.take());
    if let Some(after) = position.max(paused_after).filter(|_| position.is_some() || follows_parents) {
        cursor.add_gap(after, truncate_to_microseconds(now), cause);
    }
    cursor.is_paused = false;
    transaction.store.increment_schedule_version().await?;
    commit_cursor(transaction, task, cursor, AuditAction::Resume).await
}

async fn load_cursor<'a>(
    context: &'a Context,
    task: &str,
    now: Timestamp,
) -> Result<(RunTransaction<'a>, ScheduleCursor)> {
    let definitions = context.definitions();
    // A broken task is accepted, because a scheduler may still be running its last valid definition.
    if !definitions.invalid_tasks.contains_key(task) {
        definitions.require_task(task)?;
    }
    let mut transaction = RunTransaction::begin(context, now).await?;
    let cursor = transaction.store.get_schedule_cursors(vec![task]).await?.remove(task).unwrap_or_default();
    Ok((transaction, cursor))
}

async fn commit_cursor(
    mut transaction: RunTransaction<'_>,
    task: &str,
    cursor: ScheduleCursor,
    action: AuditAction,
) -> Result<bool> {
    transaction.store.set_schedule_cursors(&[(task.to_owned(), cursor)]).await?;
    // On a resume, this makes the commit release the runs that were held back.
    transaction.load_groups([(task, ConcurrencyGroup::Scheduled)].into()).await?;
    transaction.record_audit_entries(action, &[task]).await?;
    transaction.commit().await?;
    Ok(true)
}
