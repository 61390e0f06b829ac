//! Creates the runs for due fire times.
//!
//! The in-memory queue only determines when to check a task. What has fired is decided by the cursors in the store,
//! which commit together with the runs, so each fire time gets one run however many schedulers there are.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use shared::failpoint::fail_point;

use super::cron_cursors::update_cursors;
use crate::config::Definitions;
use crate::context::Context;
use crate::engine::RunTransaction;
use crate::engine::message_builder::prepare_run;
use crate::engine::run_identity::{Resolution, RunIdentity, RunIntent, resolve_run};
use crate::engine::task_history::{adopt_task_history, record_task_history};
use crate::error::Result;
use crate::limits::MAX_BATCH_BYTES;
use crate::model::{
    ConcurrencyGroup, DueFireTimes, FireAction, MAX_CURSOR_LEAD, Run, RunOrigin, ScheduleCursor, Task,
    truncate_to_microseconds,
};
use crate::store::Transaction;
use crate::template::Params;

/// The relay publishes one batch while the next is stored.
const MAX_RUNS_PER_TRANSACTION: usize = 2500;
/// Keeps a task with many missed fire times from starving the others.
const MAX_RUNS_PER_TASK: usize = 500;

pub struct CronScheduler {
    definitions: Arc<Definitions>,
    started_at: Timestamp,
    /// The store's schedule version from which `definitions` and `queue` derive.
    schedule_version: i64,
    /// The next fire time and the key of each task, earliest first.
    queue: BTreeSet<(Timestamp, String)>,
    /// The latest `fired_until` that this scheduler has read or written.
    latest_cursor_time: Timestamp,
}

impl CronScheduler {
    /// Records the schedules of the current definitions, and updates the cursors to match. `started_at` is when this
    /// process's scheduler started.
    pub async fn load_schedules(context: &Context, started_at: Timestamp, now: Timestamp) -> Result<Self> {
        record_task_history(context, None, now).await?;
        let mut store = context.store().begin_write().await?;
        update_cursors(&mut store, &context.definitions(), truncate_to_microseconds(now)).await?;
        store.commit().await?;
        Self::read_schedules(context, started_at, now).await
    }

    /// Builds the queue from the schedules and cursors in the store.
    async fn read_schedules(context: &Context, started_at: Timestamp, now: Timestamp) -> Result<Self> {
        // The version is read first, so that a concurrent change makes it outdated.
        let schedule_version = context.store().begin_read().await?.get_schedule_version().await?;
        adopt_task_history(context, now).await?;
        let (definitions, mut queue, mut latest_cursor_time) = (context.definitions(), BTreeSet::new(), Timestamp::MIN);
        for (key, cursor) in context.store().begin_read().await?.list_schedule_cursors().await? {
            let Some(task) = definitions.get(&key).filter(|task| task.is_enabled) else { continue };
            latest_cursor_time = latest_cursor_time.max(cursor.fired_until.unwrap_or(Timestamp::MIN));
            queue.extend(find_next_check_time(task, &cursor, now).map(|time| (time, key)));
        }
        Ok(Self { definitions, started_at, schedule_version, queue, latest_cursor_time })
    }

    /// Reads the schedules and cursors again if a command or another scheduler has changed them, and then returns true.
    pub async fn refresh_schedules(&mut self, context: &Context, now: Timestamp) -> Result<bool> {
        let has_changed = context.store().begin_read().await?.get_schedule_version().await? != self.schedule_version;
        if has_changed {
            *self = Self::read_schedules(context, self.started_at, now).await?;
        }
        Ok(has_changed)
    }

    pub fn next_fire_time(&self) -> Option<Timestamp> {
        self.queue.first().map(|(time, _)| *time)
    }

    pub(super) fn has_cursor_ahead_of(&self, now: Timestamp) -> bool {
        self.latest_cursor_time > now + MAX_CURSOR_LEAD
    }

    /// Stores one batch of the runs that are due at `now`, and returns how many it created.
    pub async fn fire_due_tasks(&mut self, context: &Context, now: Timestamp) -> Result<usize> {
        let due_entries: Vec<(Timestamp, String)> =
            self.queue.iter().take_while(|(time, _)| *time <= now).take(MAX_RUNS_PER_TRANSACTION).cloned().collect();
        if due_entries.is_empty() {
            return Ok(0);
        }
        let mut transaction = RunTransaction::begin(context, now).await?;
        if transaction.store.get_schedule_version().await? != self.schedule_version {
            drop(transaction);
            return self.refresh_schedules(context, now).await.map(|_| 0);
        }
        let due_keys = due_entries.iter().map(|(_, key)| key.as_str()).collect();
        let mut stored_cursors = transaction.store.get_schedule_cursors(due_keys).await?;
        let (mut batch, mut changed_cursors, mut queue_updates) = (RunBatch::default(), Vec::new(), Vec::new());
        for (due_at, key) in due_entries {
            if batch.is_full() {
                break;
            }
            let task = self.definitions.get(&key).expect("the queue is built from these definitions");
            let stored = stored_cursors.remove(&key).unwrap_or_default();
            let mut cursor = stored.clone();
            let max_count = if cursor.is_paused { 0 } else { MAX_RUNS_PER_TASK };
            for (fire_time, action) in DueFireTimes::new(task, &mut cursor, self.started_at, now).take(max_count) {
                batch.push(build_run(context, &mut transaction.store, task, fire_time, action, now).await?);
                if batch.body_bytes > MAX_BATCH_BYTES {
                    break;
                }
            }
            self.latest_cursor_time = self.latest_cursor_time.max(cursor.fired_until.unwrap_or(Timestamp::MIN));
            queue_updates.push(((due_at, key.clone()), find_next_check_time(task, &cursor, now)));
            changed_cursors.extend((cursor != stored).then_some((key, cursor)));
        }
        transaction.store.set_schedule_cursors(&changed_cursors).await?;
        let created_count = transaction.insert_missing_runs(batch.runs).await?;
        fail_point("fire.before_commit");
        transaction.commit().await?;
        fail_point("fire.after_commit");
        for (entry, next_time) in queue_updates {
            self.queue.remove(&entry);
            self.queue.extend(next_time.map(|time| (time, entry.1)));
        }
        Ok(created_count)
    }
}

/// A task that is still due is queued at `now`, behind the due tasks that the current batch has not reached.
fn find_next_check_time(task: &Task, cursor: &ScheduleCursor, now: Timestamp) -> Option<Timestamp> {
    let time = cursor.find_first_unprocessed_time(&task.schedule.timeline)?;
    if cursor.is_paused { task.schedule.find_next_fire_time(now) } else { Some(time.max(now)) }
}

async fn build_run(
    context: &Context,
    store: &mut Transaction,
    task: &Task,
    fire_time: Timestamp,
    action: FireAction,
    now: Timestamp,
) -> Result<Run> {
    let mut identity = RunIdentity::new_first(task, fire_time, Params::new());
    if action == FireAction::Repeat {
        let early_runs = store.find_runs_at(vec![(&task.key, fire_time)]).await?;
        // A run that is in progress stays the only one, since the transaction does not insert a second first run.
        if let Ok(Resolution::New(repeat)) =
            resolve_run(task, fire_time, &early_runs, RunIntent::Repeat, &Params::new())
        {
            identity = repeat;
        }
    }
    let origin = if task.follows_parents() { RunOrigin::Parents } else { RunOrigin::Schedule };
    let mut run = identity.into_run(origin, ConcurrencyGroup::Scheduled, now);
    match action {
        FireAction::Run | FireAction::Repeat => prepare_run(context, task, &mut run, now),
        FireAction::Skip(reason) => run.mark_skipped(reason, now),
    }
    Ok(run)
}

/// The runs of one transaction.
#[derive(Default)]
struct RunBatch {
    runs: Vec<Run>,
    body_bytes: usize,
}

impl RunBatch {
    fn push(&mut self, run: Run) {
        self.body_bytes += run.body_size;
        self.runs.push(run);
    }

    fn is_full(&self) -> bool {
        self.runs.len() >= MAX_RUNS_PER_TRANSACTION || self.body_bytes > MAX_BATCH_BYTES
    }
}
