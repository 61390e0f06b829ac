//! Detects tasks that are failing, late or backed up.

use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;

use super::tasks::{TaskStatus, list_tasks};
use crate::context::Context;
use crate::error::Result;
use crate::model::{ConcurrencyGroup, Run, RunState, saturating_add_duration};

/// A delay shorter than this is not an issue.
const GRACE_PERIOD: Duration = Duration::from_secs(60);

/// In descending order of severity.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum HealthIssueKind {
    /// The task's definition has an error.
    Broken,
    /// The task has dead runs.
    Dead,
    /// A run has failed and will be retried.
    Retrying,
    /// A scheduled run has not ended by the task's deadline or, without one, a minute after the next fire time.
    Late,
    /// A fire time passed more than a minute ago, and no scheduler has fired it.
    Unfired,
    /// A run has waited in the queue, or for a concurrency slot, for more than a minute.
    BackedUp,
    /// The task has succeeded runs whose inputs have changed since.
    Stale,
}

#[derive(Debug, Clone)]
pub struct HealthIssue {
    pub kind: HealthIssueKind,
    /// The oldest run with this issue.
    pub run_id: Option<String>,
    pub since: Option<Timestamp>,
}

#[derive(Debug)]
pub struct TaskHealth {
    pub status: TaskStatus,
    /// At most one of each kind, the most severe first.
    pub issues: Vec<HealthIssue>,
}

/// Returns the result of [`list_tasks`] with each task's issues.
pub async fn list_task_health(
    context: &Context,
    keys: Option<&[&str]>,
    recent_run_count: usize,
    now: Timestamp,
) -> Result<Vec<TaskHealth>> {
    let statuses = list_tasks(context, keys, recent_run_count, now).await?;
    let has_unfinished_runs = |status: &&TaskStatus| status.counts.sum_where(|state| !state.is_terminal()) > 0;
    let unfinished_keys = statuses.iter().filter(has_unfinished_runs).map(|status| status.key.as_str()).collect();
    let unfinished_runs = context.store().begin_read().await?.list_oldest_unfinished_runs(unfinished_keys).await?;
    let runs_by_task = unfinished_runs.into_iter().into_group_map_by(|run| run.task.clone());
    let build_health = |status: TaskStatus| {
        let issues = find_issues(&status, runs_by_task.get(&status.key).map_or(&[], Vec::as_slice), now);
        TaskHealth { status, issues }
    };
    Ok(statuses.into_iter().map(build_health).collect())
}

/// Returns the health of one task, with its latest run. Fails if neither the definitions nor history have `key`.
pub async fn get_task_health(context: &Context, key: &str, now: Timestamp) -> Result<TaskHealth> {
    let health = list_task_health(context, Some(&[key]), 1, now).await?.pop();
    health.ok_or_else(|| context.definitions().build_unknown_task_error(key))
}

fn find_issues(status: &TaskStatus, unfinished_runs: &[Run], now: Timestamp) -> Vec<HealthIssue> {
    let mut issues = Vec::new();
    let mut add_issue = |kind, run: Option<&Run>, since: Option<Timestamp>, grace_period| {
        if since.is_none_or(|since| saturating_add_duration(since, grace_period) < now) {
            issues.push(HealthIssue { kind, run_id: run.map(|run| run.id.clone()), since });
        }
    };
    if !status.errors.is_empty() {
        add_issue(HealthIssueKind::Broken, None, None, Duration::ZERO);
    }
    if status.counts[RunState::Dead] > 0 {
        add_issue(HealthIssueKind::Dead, None, None, Duration::ZERO);
    }
    if status.stale_count > 0 {
        add_issue(HealthIssueKind::Stale, None, None, Duration::ZERO);
    }
    let firing_task = status.task.as_ref().filter(|task| task.is_enabled && !status.is_paused);
    let cron_task = firing_task.filter(|task| task.cron.is_some());
    if let Some(fire_time) = cron_task.and_then(|task| task.schedule.find_next_fire_time(status.last_fire_time?)) {
        add_issue(HealthIssueKind::Unfired, None, Some(fire_time), GRACE_PERIOD);
    }
    for run in unfinished_runs {
        let scheduling_task = firing_task.filter(|_| run.concurrency_group == ConcurrencyGroup::Scheduled);
        match run.state {
            RunState::Retrying => add_issue(HealthIssueKind::Retrying, Some(run), None, Duration::ZERO),
            RunState::Queued => {
                add_issue(HealthIssueKind::BackedUp, Some(run), run.queued_at.or(Some(run.created_at)), GRACE_PERIOD);
            }
            RunState::Ready if scheduling_task.is_some() || status.orphaned_run_count() > 0 => {
                add_issue(HealthIssueKind::BackedUp, Some(run), Some(run.created_at), GRACE_PERIOD);
            }
            _ => {}
        }
        let Some(task) = scheduling_task else { continue };
        if let Some(deadline) = task.deadline {
            let due_at = saturating_add_duration(run.scheduled_for, deadline.0);
            add_issue(HealthIssueKind::Late, Some(run), Some(due_at), Duration::ZERO);
        } else if let Some(next_fire_time) = task.schedule.find_next_fire_time(run.scheduled_for) {
            let due_at = saturating_add_duration(next_fire_time, task.delay);
            add_issue(HealthIssueKind::Late, Some(run), Some(due_at), GRACE_PERIOD);
        }
    }
    issues.sort_by_key(|issue| (issue.kind, issue.since));
    issues.dedup_by_key(|issue| issue.kind);
    issues
}
