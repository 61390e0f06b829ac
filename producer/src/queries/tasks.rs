//! The status of tasks: their definitions joined with their cursors and runs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use jiff::Timestamp;
use shared::error::ValidationError;
use shared::protocol::identity::is_valid_name;

use super::pagination::{MAX_PAGE_SIZE, to_page_cursor};
use super::runs::is_unreleased;
use crate::context::Context;
use crate::error::Result;
use crate::lineage::describe_dependencies;
use crate::model::{Run, StateCounts, Task};

/// A task has the first of these states that applies.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum TaskState {
    /// The definition has errors.
    Broken,
    /// The task is known only from its runs.
    Undefined,
    Disabled,
    Paused,
    Enabled,
}

impl TaskState {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[derive(Debug, Default)]
pub struct TaskStatus {
    pub key: String,
    /// For a broken task, a scheduler may still have the last valid definition.
    pub task: Option<Arc<Task>>,
    pub errors: Vec<ValidationError>,
    pub is_paused: bool,
    /// The next time that will fire. `None` while the task is paused or disabled.
    pub next_fire_time: Option<Timestamp>,
    /// The schedule cursor: a scheduler has fired the task's cron up to this time.
    pub last_fire_time: Option<Timestamp>,
    /// Set if the cursor is ahead of the clock, so that the fire times up to this one will not fire.
    pub cursor_ahead_until: Option<Timestamp>,
    pub counts: StateCounts,
    pub stale_count: i64,
    /// Set by [`add_dependency_descriptions`].
    pub dependency_descriptions: Vec<String>,
    /// In descending order of scheduled time.
    pub recent_runs: Vec<Run>,
}

impl TaskStatus {
    pub fn state(&self) -> TaskState {
        match &self.task {
            _ if !self.errors.is_empty() => TaskState::Broken,
            None => TaskState::Undefined,
            Some(task) if !task.is_enabled => TaskState::Disabled,
            Some(_) if self.is_paused => TaskState::Paused,
            Some(_) => TaskState::Enabled,
        }
    }

    /// Iterates over the times that will fire, from `next_fire_time`.
    pub fn iter_next_fire_times(&self) -> impl Iterator<Item = Timestamp> {
        std::iter::successors(self.next_fire_time, |time| self.task.as_ref()?.schedule.find_next_fire_time(*time))
    }

    /// The number of runs that cannot be released because the task is no longer defined.
    pub fn orphaned_run_count(&self) -> i64 {
        if self.state() == TaskState::Undefined { self.counts.sum_where(is_unreleased) } else { 0 }
    }
}

/// Lists, by key, the tasks that are defined, broken or have runs; with `keys`, only those among them. Each has its
/// `recent_run_count` latest runs.
pub async fn list_tasks(
    context: &Context,
    keys: Option<&[&str]>,
    recent_run_count: usize,
    now: Timestamp,
) -> Result<Vec<TaskStatus>> {
    let definitions = context.definitions();
    let is_configured = |key: &&str| definitions.get(key).is_some() || definitions.invalid_tasks.contains_key(*key);
    let configured_keys: Vec<&str> = match keys {
        Some(keys) => keys.iter().copied().filter(is_configured).collect(),
        None => definitions
            .tasks()
            .map(|task| &task.key)
            .chain(definitions.invalid_tasks.keys())
            .map(|key| &**key)
            .collect(),
    };
    let mut counts_by_task: BTreeMap<String, StateCounts> =
        configured_keys.into_iter().map(|key| (key.into(), StateCounts::default())).collect();

    let keys: Option<Vec<&str>> = keys.map(|keys| keys.iter().copied().filter(|key| is_valid_name(key)).collect());
    let mut store = context.store().begin_read().await?;
    for ((key, _), group_counts) in store.get_run_counts(keys.as_deref()).await? {
        *counts_by_task.entry(key).or_default() += group_counts;
    }
    let mut cursors = match keys {
        Some(keys) => store.get_schedule_cursors(keys).await?,
        None => store.list_schedule_cursors().await?,
    };
    let mut stale_counts = store.count_stale_runs().await?;
    let keys_with_runs = counts_by_task.iter().filter(|(_, counts)| counts.total() > 0).map(|(key, _)| key.as_str());
    let mut runs = store.list_recent_runs(keys_with_runs.collect(), recent_run_count.min(MAX_PAGE_SIZE)).await?;
    runs.sort_by_key(|run| Reverse(to_page_cursor(run)));
    let mut runs_by_task = runs.into_iter().into_group_map_by(|run| run.task.clone());

    let build_status = |(key, counts): (String, StateCounts)| {
        let (task, cursor) = (definitions.get(&key).cloned(), cursors.remove(&key).unwrap_or_default());
        let firing_task = task.as_ref().filter(|task| task.is_enabled && !cursor.is_paused);
        TaskStatus {
            next_fire_time: firing_task
                .and_then(|task| task.schedule.find_next_fire_time(cursor.fired_until.unwrap_or(now).max(now))),
            cursor_ahead_until: firing_task.and_then(|task| cursor.find_lead(&task.schedule.timeline, now)),
            errors: definitions.invalid_tasks.get(&key).cloned().unwrap_or_default(),
            recent_runs: runs_by_task.remove(&key).unwrap_or_default(),
            stale_count: stale_counts.remove(&key).unwrap_or_default(),
            dependency_descriptions: Vec::new(),
            is_paused: cursor.is_paused,
            last_fire_time: cursor.fired_until,
            key,
            task,
            counts,
        }
    };
    Ok(counts_by_task.into_iter().map(build_status).collect())
}

/// Says what each task waits for. It may parse the tasks' SQL, which views that only count runs do not need.
pub fn add_dependency_descriptions<'a>(context: &Context, statuses: impl Iterator<Item = &'a mut TaskStatus>) {
    let (tasks, descriptions): (Vec<_>, Vec<_>) =
        statuses.filter_map(|status| Some((status.task.clone()?, &mut status.dependency_descriptions))).unzip();
    let computed = describe_dependencies(&context.definitions(), tasks.iter().map(Arc::as_ref));
    descriptions.into_iter().zip(computed).for_each(|(field, value)| *field = value);
}

/// Returns the first `limit` keys after `after`, among the tasks that [`list_tasks`] lists.
pub async fn list_task_keys(context: &Context, after: &str, limit: usize) -> Result<BTreeSet<String>> {
    // PostgreSQL rejects NUL. No key contains one, so truncating `after` there selects the same keys.
    let (definitions, after) = (context.definitions(), after.split('\0').next().unwrap_or_default());
    let mut keys = BTreeSet::from_iter(context.store().begin_read().await?.list_tasks_with_runs(after, limit).await?);
    let defined_keys = definitions.tasks().map(|task| &task.key).skip_while(|key| key.as_str() <= after).take(limit);
    keys.extend(defined_keys.chain(definitions.invalid_tasks.keys().filter(|key| key.as_str() > after)).cloned());
    Ok(keys.into_iter().take(limit).collect())
}
