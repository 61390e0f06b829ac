//! The loop that raises an alert for each missed `deadline`.
//!
//! It iterates over fire times, not over runs, so that it also detects a run that was never created.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use shared::config::ConfigDuration;
use tokio_util::sync::CancellationToken;

use super::clock::now;
use super::retry_backoff::RetryBackoff;
use super::state::SchedulerState;
use super::wait::{POLL_INTERVAL, sleep_until_shutdown, wait_for_report_backlog};
use crate::config::Definitions;
use crate::context::Context;
use crate::engine::task_history::ensure_task_history;
use crate::engine::{RunIndex, RunTransaction};
use crate::error::Result;
use crate::model::{
    Alert, AlertKind, AuditAction, DeadlineCursor, MAX_RECORDED_SKIPS, Run, RunState, Task, deterministic_run_id,
    saturating_add_duration,
};
use crate::store::Transaction;

const DEADLINE_POLL_INTERVAL: Duration = Duration::from_millis(500);
const MAX_TASKS_PER_TRANSACTION: usize = 200;
const MAX_FIRE_TIMES_PER_TASK: usize = 200;
/// The cron loop starts a new task at about the same time. This margin keeps a fire time just before that start from
/// being reported as missed.
const NEW_SCHEDULE_MARGIN: Duration = Duration::from_secs(1);
/// The interval between checks of a deadline that only another scheduler's definitions have.
const RECHECK_INTERVAL: Duration = Duration::from_secs(60);
/// How many of a task's latest audit entries are searched for a resume.
const AUDIT_SEARCH_LIMIT: usize = 20;

pub(super) async fn run_deadline_monitor_loop(state: Arc<SchedulerState>, shutdown: CancellationToken) -> Result<()> {
    let context = &state.context;
    wait_for_report_backlog(context, &shutdown).await?;
    let (mut backoff, mut applied_definitions) = (RetryBackoff::new("check deadlines", &shutdown), None);
    while !shutdown.is_cancelled() {
        let definitions = context.definitions();
        if !applied_definitions.as_ref().is_some_and(|applied| Arc::ptr_eq(applied, &definitions)) {
            let result = update_deadline_cursors(context, now()).await;
            applied_definitions = backoff.handle_result(result).await?.map(|()| definitions);
            continue;
        }
        let may_have_more = !definitions.channels.alerts.is_empty()
            && backoff.handle_result(check_deadlines(context, now()).await).await? > Some(0);
        sleep_until_shutdown(if may_have_more { POLL_INTERVAL } else { DEADLINE_POLL_INTERVAL }, &shutdown).await;
    }
    Ok(())
}

/// Updates the deadline cursors to match the definitions. A deadline that is new, or whose schedule was replaced
/// without history, applies from `now`.
pub async fn update_deadline_cursors(context: &Context, now: Timestamp) -> Result<()> {
    ensure_task_history(context, now).await?;
    let mut store = context.store().begin_write().await?;
    let definitions = context.definitions();
    let mut stored_cursors: HashMap<String, DeadlineCursor> =
        store.list_due_deadline_cursors(Timestamp::MAX, usize::MAX).await?.into_iter().collect();
    let mut cursors = Vec::new();
    for task in definitions.tasks().filter(|task| task.is_enabled && !definitions.channels.alerts.is_empty()) {
        let Some(ConfigDuration(deadline)) = task.deadline else { continue };
        let schedule = encode_effective_schedule(task, &definitions);
        let has_history = task.schedule.timeline.periods().len() > 1;
        let checked_until = match stored_cursors.remove(&task.key) {
            Some(stored) if stored.schedule == schedule || has_history => stored.checked_until,
            _ if schedule.is_empty() => now - deadline,
            _ => now + NEW_SCHEDULE_MARGIN,
        };
        cursors.push((task.key.clone(), DeadlineCursor { schedule, checked_until, due_at: now }));
    }
    // A broken task keeps its cursor, so that its next deadline raises an alert.
    let obsolete_keys = stored_cursors.keys().map(String::as_str).filter(|key| !is_broken(&definitions, key));
    store.delete_deadline_cursors(obsolete_keys.collect()).await?;
    store.set_deadline_cursors(&cursors).await?;
    store.commit().await
}

/// Checks one batch of the tasks whose next deadline has passed, and returns their count.
pub async fn check_deadlines(context: &Context, now: Timestamp) -> Result<usize> {
    if context.store().begin_read().await?.list_due_deadline_cursors(now, 1).await?.is_empty() {
        return Ok(0);
    }
    let mut transaction = RunTransaction::begin(context, now).await?;
    let definitions = transaction.definitions.clone();
    let mut cursors = transaction.store.list_due_deadline_cursors(now, MAX_TASKS_PER_TRANSACTION).await?;
    let mut checks = Vec::new();
    for (key, cursor) in &mut cursors {
        match definitions.get(key).and_then(|task| Some((&**task, task.deadline?))) {
            Some((task, deadline)) => {
                let times = advance_cursor(&mut transaction.store, task, deadline.0, cursor, now).await?;
                checks.extend(times.into_iter().map(|scheduled_for| (task, deadline, scheduled_for)));
            }
            None if is_broken(&definitions, key) => {
                if !cursor.schedule.is_empty() {
                    let detail = "it is broken, and does not run";
                    transaction.open_alert(Alert::for_task(AlertKind::Deadline, key, detail, now));
                }
                cursor.due_at = Timestamp::MAX;
            }
            None => cursor.due_at = now + RECHECK_INTERVAL,
        }
    }
    let run_keys = checks.iter().map(|(task, _, scheduled_for)| (task.key.as_str(), *scheduled_for)).collect();
    let index = RunIndex::load(&mut transaction.store, run_keys).await?;
    for (task, deadline, scheduled_for) in checks {
        let runs = index.get(&task.key, scheduled_for);
        alert_if_missed(&mut transaction, &task.key, deadline, scheduled_for, runs).await?;
    }
    transaction.store.set_deadline_cursors(&cursors).await?;
    transaction.commit().await?;
    Ok(cursors.len())
}

/// Returns true if the task `key` has no usable definition, but has not been removed.
fn is_broken(definitions: &Definitions, key: &str) -> bool {
    definitions.get(key).is_none() && !definitions.is_removed(key)
}

/// Returns the stored form of the crons that determine the fire times of `task`; empty if it has no schedule.
fn encode_effective_schedule(task: &Task, definitions: &Definitions) -> String {
    let crons = task.schedule.task_keys().filter_map(|key| definitions.get(key)?.cron.as_ref());
    crons.map(|cron| format!("{} {};", cron.source_text, cron.time_zone.iana_name().unwrap_or_default())).collect()
}

/// Moves `cursor` past the next scheduled times whose deadline has passed, and returns them. They are the fire times of
/// `task` or, if it has no schedule, the times of its runs.
async fn advance_cursor(
    store: &mut Transaction,
    task: &Task,
    deadline: Duration,
    cursor: &mut DeadlineCursor,
    now: Timestamp,
) -> Result<BTreeSet<Timestamp>> {
    let cutoff = now - deadline;
    let (times, next_time): (BTreeSet<Timestamp>, _);
    if task.schedule.is_empty() {
        times =
            store.list_scheduled_times_between(&task.key, cursor.checked_until, cutoff).await?.into_iter().collect();
        cursor.checked_until = cursor.checked_until.max(cutoff);
        let next_run_time = store.find_first_scheduled_time_after(&task.key, cursor.checked_until).await?;
        next_time = Some(next_run_time.map_or(now, |time| time.min(now)));
    } else {
        // The older fire times of a long outage may have no runs, and would add nothing to the alerts for the rest.
        if let Some(time) = task.schedule.find_nth_latest(MAX_RECORDED_SKIPS + 1, cursor.checked_until, cutoff) {
            cursor.checked_until = time;
        }
        let fire_times = task.schedule.iter_after(cursor.checked_until).take_while(|time| *time <= cutoff);
        times = fire_times.take(MAX_FIRE_TIMES_PER_TASK).collect();
        cursor.checked_until = times.last().copied().unwrap_or(cursor.checked_until);
        next_time = task.schedule.find_next_fire_time(cursor.checked_until);
    }
    cursor.due_at = next_time.map_or(Timestamp::MAX, |time| saturating_add_duration(time, deadline));
    Ok(times)
}

/// Raises an alert unless one of `runs`, which are those of `task` at `scheduled_for`, succeeded within `deadline`.
async fn alert_if_missed(
    transaction: &mut RunTransaction<'_>,
    task: &str,
    deadline: ConfigDuration,
    scheduled_for: Timestamp,
    runs: &[Run],
) -> Result<()> {
    let (due_at, now) = (saturating_add_duration(scheduled_for, deadline.0), transaction.now);
    let has_only_skipped_runs = runs.iter().all(|run| run.state == RunState::Skipped);
    if has_only_skipped_runs && was_paused(&mut transaction.store, task, scheduled_for).await? {
        return Ok(());
    }
    let format_detail = |outcome: &str| format!("it was due within {deadline}, and {outcome}");
    if let Some(success) = runs.iter().filter(|run| run.state == RunState::Succeeded).min_by_key(|run| run.ended_at) {
        if let Some(ended_at) = success.ended_at.filter(|ended_at| *ended_at > due_at) {
            let detail = format_detail(&format!("succeeded only at {ended_at:.0}"));
            // The run has already succeeded, so no recovery will follow.
            transaction.send_notification(Alert::for_run(AlertKind::Deadline, success, &detail, now));
        }
    } else if let Some(run) = runs.iter().max_by_key(|run| run.sequence_number) {
        let summary = run.to_summary();
        let reason = summary.reason.or(summary.error).map(|reason| format!(": {reason}")).unwrap_or_default();
        let detail = format_detail(&format!("is {}{reason}", run.state));
        transaction.open_alert(Alert::for_run(AlertKind::Deadline, run, &detail, now));
    } else {
        transaction.open_alert(Alert {
            run_id: Some(deterministic_run_id(task, scheduled_for)),
            scheduled_for: Some(scheduled_for),
            ..Alert::for_task(AlertKind::Deadline, task, &format_detail("the run was never created"), now)
        });
    }
    Ok(())
}

/// Returns true if `task` is paused now, or was resumed at or after `scheduled_for`.
async fn was_paused(store: &mut Transaction, task: &str, scheduled_for: Timestamp) -> Result<bool> {
    let entries = store.list_audit_entries(Some(task), AUDIT_SEARCH_LIMIT).await?;
    let is_paused = store.get_schedule_cursors(vec![task]).await?.values().any(|cursor| cursor.is_paused);
    Ok(is_paused || entries.iter().any(|entry| entry.action == AuditAction::Resume && entry.at >= scheduled_for))
}
