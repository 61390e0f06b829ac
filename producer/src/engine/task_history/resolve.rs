//! Computes each task's history from its stored history and its definition.

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};

use crate::config::Definitions;
use crate::error::Result;
use crate::model::{
    FireTimeSource, RunOrigin, ScheduleCursor, Task, TaskHistory, Timeline, find_switch_time, overlay_run_times,
    truncate_to_microseconds,
};
use crate::store::Transaction;

/// How many of a task's latest scheduled times are searched for runs of a cron that was never recorded.
const MAX_EXAMINED_TIMES: usize = 2500;
/// A task that is added this soon after another was removed may be that task under a new key.
const MAX_RENAME_DURATION: SignedDuration = SignedDuration::from_hours(24);
/// How long after it was added a task gets the advice to set `renamed_from`.
const RENAME_HINT_DURATION: SignedDuration = SignedDuration::from_hours(7 * 24);
const MAX_RENAME_CANDIDATES: usize = 5;

/// Which side determines the present schedule of a task if the two differ.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Authority {
    Definitions,
    Store,
}

#[derive(Default)]
pub struct ResolvedHistories {
    /// The histories that differ from the stored ones.
    pub changed_histories: Vec<(String, TaskHistory)>,
    /// The new cursors of the tasks whose schedule was replaced, including its past.
    pub restarted_cursors: Vec<(String, ScheduleCursor)>,
    /// The tasks that differ from those in the definitions once they have their history.
    pub changed_tasks: Vec<Task>,
}

pub async fn resolve_histories(
    store: &mut Transaction,
    definitions: &Definitions,
    authority: Authority,
    now: Timestamp,
) -> Result<ResolvedHistories> {
    let now = truncate_to_microseconds(now);
    let stored_histories = store.list_task_histories().await?;
    let is_unsettled = |task: &&Arc<Task>| match stored_histories.get(&task.key) {
        Some(stored) => !task.schedule.is_empty() && !is_current(stored, task),
        None => true,
    };
    let unsettled_keys = definitions.tasks().filter(is_unsettled).map(|task| task.key.as_str()).collect();
    let keys_with_runs = store.find_tasks_that_had_runs(unsettled_keys).await?;

    let mut resolved = ResolvedHistories::default();
    let recently_removed = mark_removed_tasks(definitions, &stored_histories, &mut resolved, now);
    let mut timelines: HashMap<&str, Timeline> = HashMap::new();
    for task in definitions.iter_parents_first() {
        let (stored, has_runs) = (stored_histories.get(&task.key), keys_with_runs.contains(&task.key));
        let mut history = match stored {
            Some(stored) => TaskHistory { removed_at: None, ..stored.clone() },
            None if has_runs => TaskHistory::default(),
            None => {
                TaskHistory { added_at: Some(now), rename_candidates: recently_removed.clone(), ..Default::default() }
            }
        };
        let is_hint_current = history.added_at.is_some_and(|time| now.duration_since(time) < RENAME_HINT_DURATION);
        let is_still_removed = |key: &String| stored_histories.contains_key(key) && definitions.is_removed(key);
        history.rename_candidates.retain(|key| is_hint_current && is_still_removed(key));

        let defined_timeline = build_defined_timeline(task, &timelines);
        let has_schedule = !defined_timeline.is_empty();
        let keeps_stored = authority == Authority::Store && !history.timeline.is_empty();
        if has_schedule && !keeps_stored {
            let cursor = update_timeline(store, task, &defined_timeline, has_runs, &mut history, now).await?;
            resolved.restarted_cursors.extend(cursor.map(|cursor| (task.key.clone(), cursor)));
        }
        let timeline = if has_schedule { history.timeline.clone() } else { defined_timeline };
        resolved.changed_tasks.extend(attach_history(task, &timeline, &history));
        timelines.insert(&task.key, timeline);
        if stored != Some(&history) {
            resolved.changed_histories.push((task.key.clone(), history));
        }
    }
    Ok(resolved)
}

fn is_current(history: &TaskHistory, task: &Task) -> bool {
    history.covers_stored_runs && history.schedule_source == task.encode_schedule_source()
}

/// Sets `removed_at` of the tasks that are no longer defined, and returns the keys of some recently removed ones.
fn mark_removed_tasks(
    definitions: &Definitions,
    histories: &HashMap<String, TaskHistory>,
    resolved: &mut ResolvedHistories,
    now: Timestamp,
) -> Vec<String> {
    let mut recent_keys = Vec::new();
    for (key, history) in histories.iter().filter(|(key, _)| definitions.is_removed(key)) {
        if history.removed_at.is_none() {
            resolved.changed_histories.push((key.clone(), TaskHistory { removed_at: Some(now), ..history.clone() }));
        }
        if history.removed_at.is_none_or(|time| now.duration_since(time) < MAX_RENAME_DURATION) {
            recent_keys.push(key);
        }
    }
    recent_keys.into_iter().sorted().take(MAX_RENAME_CANDIDATES).cloned().collect()
}

/// Returns the timeline that `task` would have if its `cron`, or else its `after`, had never changed.
fn build_defined_timeline(task: &Task, parent_timelines: &HashMap<&str, Timeline>) -> Timeline {
    match &task.cron {
        Some(cron) => Timeline::from_source(FireTimeSource::Cron(cron.clone())),
        None => {
            Timeline::intersect(&task.iter_followed_parents().map(|key| &parent_timelines[key.as_str()]).collect_vec())
        }
    }
}

/// Makes `history` end with `defined_timeline`, which is not empty. If that replaces its past too, returns a cursor that
/// starts from `now`.
async fn update_timeline(
    store: &mut Transaction,
    task: &Task,
    defined_timeline: &Timeline,
    has_runs: bool,
    history: &mut TaskHistory,
    now: Timestamp,
) -> Result<Option<ScheduleCursor>> {
    let (was_current, source, mut restarted_cursor) = (is_current(history, task), task.encode_schedule_source(), None);
    if history.schedule_source != source && !history.timeline.is_empty() {
        let cursor = store.get_schedule_cursors(vec![&task.key]).await?.remove(&task.key).unwrap_or_default();
        let has_missed_times = cursor.find_first_unprocessed_time(&history.timeline).is_some_and(|time| time <= now);
        let change_time = cursor.fired_until.unwrap_or(now).max(now);
        history.changed_at = match task.cron {
            // A schedule that has never fired, such as a first draft, has no past.
            _ if !has_runs && !has_missed_times => {
                restarted_cursor = Some(cursor.restart_at(change_time));
                None
            }
            Some(_) => Some(find_switch_time(&history.timeline, defined_timeline, change_time)),
            None => Some(change_time),
        };
    }
    history.timeline = match history.changed_at {
        Some(changed_at) => history.timeline.splice(changed_at, defined_timeline),
        None => defined_timeline.clone(),
    };
    if !was_current && has_runs && task.cron.is_some() {
        add_unrecorded_times(store, task, history, now).await?;
    }
    (history.schedule_source, history.covers_stored_runs) = (source, true);
    Ok(restarted_cursor)
}

/// Adds the times of the scheduled and backfilled runs that `history.timeline` lacks, because their cron was replaced
/// under version 0.1.0, or before any scheduler loaded it.
async fn add_unrecorded_times(
    store: &mut Transaction,
    task: &Task,
    history: &mut TaskHistory,
    now: Timestamp,
) -> Result<()> {
    let run_times = store.list_latest_scheduled_times(&task.key, now, MAX_EXAMINED_TIMES).await?;
    let other_times = run_times.iter().filter(|time| !history.timeline.is_fire_time(**time));
    let runs = store.find_runs_at(other_times.map(|time| (task.key.as_str(), *time)).collect()).await?;
    let runs = runs.iter().sorted_by_key(|run| (run.scheduled_for, run.sequence_number));
    let first_runs = runs.dedup_by(|a, b| a.scheduled_for == b.scheduled_for);
    let scheduled_runs = first_runs.filter(|run| matches!(run.origin, RunOrigin::Schedule | RunOrigin::Backfill));
    let foreign_times = scheduled_runs.map(|run| run.scheduled_for).collect_vec();
    if let Some((timeline, end)) = overlay_run_times(&history.timeline, &foreign_times, &run_times, &task.time_zone) {
        (history.timeline, history.changed_at) = (timeline, history.changed_at.max(Some(end)));
    }
    Ok(())
}

/// Returns a copy of `task` with its history, or `None` if it has that already.
fn attach_history(task: &Task, timeline: &Timeline, history: &TaskHistory) -> Option<Task> {
    let TaskHistory { former_keys, rename_candidates, .. } = history;
    if (&task.schedule.timeline, &task.former_keys, &task.rename_candidates)
        == (timeline, former_keys, rename_candidates)
    {
        return None;
    }
    let mut task =
        Task { former_keys: former_keys.clone(), rename_candidates: rename_candidates.clone(), ..task.clone() };
    task.schedule.timeline = timeline.clone();
    Some(task)
}
