//! Starts, suspends and continues the schedule cursors according to a scheduler's definitions.

use std::collections::HashMap;

use jiff::Timestamp;

use crate::config::Definitions;
use crate::error::Result;
use crate::model::{GapCause, ScheduleCursor, Suspension, Task};
use crate::store::Transaction;

/// Updates the stored cursors to match `definitions`.
pub async fn update_cursors(store: &mut Transaction, definitions: &Definitions, now: Timestamp) -> Result<()> {
    let mut stored_cursors: HashMap<String, ScheduleCursor> = store.list_schedule_cursors().await?;
    for task in definitions.tasks() {
        stored_cursors.entry(task.key.clone()).or_default();
    }
    let mut changed_cursors = Vec::new();
    for (key, stored) in stored_cursors {
        let mut cursor = stored.clone();
        match definitions.get(&key) {
            Some(task) if task.is_enabled && !task.schedule.is_empty() => continue_cursor(&mut cursor, task, now),
            Some(task) => {
                let is_follower = task.follows_parents() && !task.schedule.is_empty();
                if cursor.fired_until.is_some() || is_follower {
                    suspend_cursor(store, &key, &mut cursor, GapCause::Disabled, now).await?;
                }
                // An on-demand task has no fire times to lose while it is absent.
                cursor
                    .suspension
                    .take_if(|suspension| task.schedule.is_empty() && suspension.cause != GapCause::Disabled);
            }
            None if definitions.is_removed(&key) => {
                suspend_cursor(store, &key, &mut cursor, GapCause::Removed, now).await?;
            }
            // A broken task with a cron keeps its cursor, so that its children wait until it has caught up.
            None if cursor.fired_until.is_some() => {}
            None => suspend_cursor(store, &key, &mut cursor, GapCause::Unavailable, now).await?,
        }
        if cursor != stored {
            changed_cursors.push((key, cursor));
        }
    }
    if !changed_cursors.is_empty() {
        store.set_schedule_cursors(&changed_cursors).await?;
        store.increment_schedule_version().await?;
    }
    Ok(())
}

/// Ends the suspension of a task that has fire times. A task that has never been fired starts from `now`.
fn continue_cursor(cursor: &mut ScheduleCursor, task: &Task, now: Timestamp) {
    let position = cursor.get_position();
    match cursor.suspension.take() {
        Some(Suspension { after, cause }) => cursor.add_gap(after, now, cause),
        None if task.cron.is_none() => cursor.add_gap(position.unwrap_or(now), now, GapCause::Unavailable),
        None => {}
    }
    cursor.fired_until = task.cron.is_some().then_some(position.unwrap_or(now));
    cursor.remove_empty_gaps(&task.schedule.timeline);
}

/// A task that follows its parents has no `fired_until`, so it is suspended after its latest run, if it has one.
async fn suspend_cursor(
    store: &mut Transaction,
    key: &str,
    cursor: &mut ScheduleCursor,
    cause: GapCause,
    now: Timestamp,
) -> Result<()> {
    if cursor.suspension.is_none() {
        let after = match cursor.fired_until.take() {
            Some(fired_until) => Some(fired_until),
            None => store.list_latest_scheduled_times(key, now, 1).await?.pop(),
        };
        cursor.suspension = after.map(|after| Suspension { after, cause });
    }
    Ok(())
}
