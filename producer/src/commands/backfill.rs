//! Creates a run for each fire time in a range, of one task or of a chain of them.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use jiff::Timestamp;
use shared::failpoint::fail_point;

pub use super::repair::MAX_FIRE_TIMES;
use super::repair::{
    Demand, Demands, RepairOptions, RepairPlan, RepairWriter, RepeatMode, add_upstream_demands, plan_repair,
    select_tasks_by_glob,
};
use crate::context::Context;
use crate::engine::RunTransaction;
use crate::engine::outbox::relay_batch;
use crate::error::{Error, Result};
use crate::model::{
    AuditAction, Backfill, ConcurrencyGroup, Run, StateCounts, Task, TimeRange, parse_instant,
    truncate_to_microseconds, validate_params,
};
use crate::queries::health::is_scheduler_running;
use crate::template::Params;

/// Lets a scheduler in another process take the store's write lock between two transactions.
const BATCH_DELAY: Duration = Duration::from_millis(3);

#[derive(Debug, Clone, Default)]
pub struct BackfillRequest {
    pub task: String,
    /// Further tasks to run over the same range.
    pub other_tasks: Vec<String>,
    /// The inclusive start as raw input. A local time is in each task's zone, and a date means that day's fire time if
    /// there is exactly one.
    pub from: String,
    /// The inclusive end, in the same form as `from`.
    pub to: String,
    /// The maximum number of active runs of each task. By default the runs share their task's `max_active`.
    pub parallel: Option<NonZeroU32>,
    /// Also run the fire times that have succeeded.
    pub rerun: bool,
    /// Also run the fire times that have succeeded with another payload than today's.
    pub changed: bool,
    /// Also run what depends on these runs.
    pub downstream: bool,
    /// Also run what these runs depend on.
    pub upstream: bool,
    /// Glob patterns of the tasks to leave out.
    pub except: Vec<String>,
    /// Wait only for the runs of other tasks in this backfill.
    pub ignore_dependencies: bool,
    pub params: Params,
}

/// A validated request and its fire times.
#[derive(Debug)]
pub struct BackfillPlan {
    pub request: BackfillRequest,
    /// The first requested task that has a fire time in the range.
    pub task: Arc<Task>,
    /// Those of `task`, in ascending order. Never empty.
    pub fire_times: Vec<Timestamp>,
    /// Set if the range reaches from the past into the future: this and later fire times are left to the schedule.
    pub first_future_fire_time: Option<Timestamp>,
    options: RepairOptions,
    demands: Demands,
}

#[derive(Debug, Default)]
pub struct BackfillResult {
    /// `None` if every fire time was skipped, in which case no backfill is stored.
    pub number: Option<i64>,
    pub created_count: usize,
    /// The number of created runs of each task that has any.
    pub created_counts: BTreeMap<String, usize>,
    /// Fire times whose run is in progress or has succeeded.
    pub skipped_count: usize,
    /// See [`RepairPlan::list_warnings`].
    pub warnings: Vec<String>,
    /// Only a scheduler releases the runs beyond the first `parallel`. False if `number` is `None`.
    pub is_scheduler_running: bool,
    /// Set if no scheduler is running and publishing the first runs failed. They stay in the outbox.
    pub publish_error: Option<String>,
}

/// Validates `request` and computes its fire times. It does no I/O, but a long range keeps the thread busy.
pub fn plan_backfill(context: &Context, request: BackfillRequest, now: Timestamp) -> Result<BackfillPlan> {
    let definitions = context.definitions();
    let keys = [&request.task].into_iter().chain(&request.other_tasks).unique();
    let mut tasks: Vec<&Arc<Task>> = keys.map(|key| definitions.require_task(key)).try_collect()?;
    validate_params(&tasks.iter().map(|task| &***task).collect_vec(), &request.params)?;
    let excluded_tasks = select_tasks_by_glob(&definitions, &request.except)?;
    tasks.retain(|task| !excluded_tasks.contains(&task.key));
    let options = RepairOptions {
        is_backfill: true,
        repeat_mode: choose_repeat_mode(&request, &tasks)?,
        downstream_roots: tasks.iter().filter(|_| request.downstream).map(|task| task.key.clone()).collect(),
        excluded_tasks,
        ignores_dependencies: request.ignore_dependencies,
        params: request.params.clone(),
    };

    let (mut demands, mut first_future_fire_time) = (Demands::new(), None);
    let demand = Demand { is_named: true, needs_success: true, ..Demand::default() };
    let mut empty_range_error = None;
    for task in &tasks {
        let (range, future_time) = resolve_range(task, &request, now)?;
        first_future_fire_time = first_future_fire_time.into_iter().chain(future_time).min();
        let times: BTreeMap<_, _> =
            task.schedule.iter_within(range).take(MAX_FIRE_TIMES + 1).map(|time| (time, demand)).collect();
        if times.is_empty() {
            empty_range_error.get_or_insert_with(|| build_empty_range_error(task, range));
        } else if demands.values().map(BTreeMap::len).sum::<usize>() + times.len() > MAX_FIRE_TIMES {
            return Err(build_task_error(task, format!("the range contains more than {MAX_FIRE_TIMES} fire times")));
        } else {
            demands.insert(task.key.clone(), times);
        }
    }
    let Some(task) = tasks.into_iter().find(|task| demands.contains_key(&task.key)).cloned() else {
        return Err(empty_range_error.unwrap_or_else(|| Error::validation("`except` matches every requested task")));
    };
    let fire_times = demands[&task.key].keys().copied().collect();
    if request.upstream {
        add_upstream_demands(&definitions, &mut demands, &options.excluded_tasks, now)?;
    }
    Ok(BackfillPlan { request, task, fire_times, first_future_fire_time, options, demands })
}

/// Returns what [`create_backfill`] would do for each task and fire time.
pub async fn preview_backfill(context: &Context, plan: &BackfillPlan, now: Timestamp) -> Result<RepairPlan> {
    plan_repair(context, &plan.options, plan.demands.clone(), now).await
}

/// Stores the runs of `plan` in batches. If no scheduler is running, it also publishes the released runs. If it is
/// interrupted, the same request creates the remaining runs.
pub async fn create_backfill(context: &Context, plan: &BackfillPlan, now: Timestamp) -> Result<BackfillResult> {
    let started = Instant::now();
    let current_time = || now + started.elapsed();
    let repair = preview_backfill(context, plan, now).await?;
    let mut result = BackfillResult { warnings: repair.list_warnings(), ..BackfillResult::default() };
    let mut writer = RepairWriter::new(&context.definitions(), &repair, &plan.options);
    while !writer.is_finished() {
        let mut transaction = RunTransaction::begin(context, current_time()).await?;
        let runs = writer.build_batch(&mut transaction).await?;
        save_batch(&mut transaction, plan, &repair, runs, &mut result).await?;
        transaction.commit().await?;
        fail_point("backfill.after_commit");
        tokio::time::sleep(BATCH_DELAY).await;
    }
    result.skipped_count = repair.iter_runs().count() - result.created_count;
    if result.number.is_some() {
        result.is_scheduler_running = is_scheduler_running(context, current_time()).await?;
        if !result.is_scheduler_running {
            let drain_outbox = async {
                while relay_batch(context, current_time()).await? > 0 {}
                Ok::<_, Error>(())
            };
            result.publish_error = drain_outbox.await.err().map(|error| error.to_string());
        }
    }
    Ok(result)
}

/// Saves `runs`, and moves the new ones into the backfill, which it stores with the first of them.
async fn save_batch(
    transaction: &mut RunTransaction<'_>,
    plan: &BackfillPlan,
    repair: &RepairPlan,
    runs: Vec<Run>,
    result: &mut BackfillResult,
) -> Result<()> {
    let (mut new_runs, mut stored_runs): (Vec<_>, Vec<_>) =
        runs.into_iter().partition(|run| run.stored_state.is_none());
    transaction.save_runs(&mut stored_runs).await?;
    let number = match result.number {
        _ if new_runs.is_empty() => return Ok(()),
        Some(number) => number,
        None => {
            let backfill = build_backfill(plan, repair, transaction.now);
            transaction.record_audit_entries(AuditAction::Backfill, &backfill.iter_tasks().collect_vec()).await?;
            *result.number.insert(transaction.store.insert_backfill(&backfill).await?)
        }
    };
    for run in &mut new_runs {
        run.concurrency_group = ConcurrencyGroup::Backfill(number);
        run.ignores_max_active = plan.request.parallel.is_some();
    }
    for (task, count) in new_runs.iter().counts_by(|run| &run.task) {
        *result.created_counts.entry(task.clone()).or_default() += count;
    }
    result.created_count += transaction.insert_missing_runs(new_runs).await?;
    Ok(())
}

/// Builds the record to insert. The store assigns its `number`.
fn build_backfill(plan: &BackfillPlan, repair: &RepairPlan, now: Timestamp) -> Backfill {
    let tasks_with_runs = repair.tasks.iter().filter(|task_plan| task_plan.runs.iter().any(|run| run.will_run));
    let tasks = tasks_with_runs.map(|task_plan| &task_plan.task).collect_vec();
    let max_active = tasks.iter().map(|task| task.max_active).max().unwrap_or(plan.task.max_active);
    Backfill {
        number: 0,
        task: plan.task.key.clone(),
        other_tasks: tasks.iter().map(|task| task.key.clone()).filter(|key| *key != plan.task.key).collect(),
        from: plan.fire_times[0],
        to: plan.fire_times[plan.fire_times.len() - 1],
        parallel: plan.request.parallel.unwrap_or(max_active).get().into(),
        created_at: now,
        runs: StateCounts::default(),
    }
}

fn choose_repeat_mode(request: &BackfillRequest, tasks: &[&Arc<Task>]) -> Result<RepeatMode> {
    match (request.rerun, request.changed) {
        (true, true) => Err(Error::validation("`rerun` and `changed` exclude each other")),
        (true, false) => Ok(RepeatMode::All),
        (false, false) => Ok(RepeatMode::None),
        (false, true) => tasks.iter().find(|task| task.watermark().is_some()).map_or(Ok(RepeatMode::Changed), |task| {
            Err(build_task_error(
                task,
                "its SQL contains a watermark, so `changed` cannot compare it; use `rerun`".into(),
            ))
        }),
    }
}

/// Returns the requested range of `task`, cut at `now` if it reaches into the future, and the first time cut off.
fn resolve_range(task: &Task, request: &BackfillRequest, now: Timestamp) -> Result<(TimeRange, Option<Timestamp>)> {
    // The start of the day selects the same fire times as its only one, and keeps today from being wholly ahead.
    let first = truncate_to_microseconds(parse_instant(&request.from, &task.time_zone)?);
    let last = task.resolve_instant(Some(&request.to), now)?;
    if task.schedule.is_empty() {
        return Err(build_task_error(task, "it has no schedule to backfill; use `trigger --at`".into()));
    }
    if first > last {
        let (first, last) = (format_local_time(task, first), format_local_time(task, last));
        return Err(build_task_error(task, format!("the range ends at {last}, before it starts at {first}")));
    }
    // A run for a future fire time would compute an incomplete window, and the schedule would then skip that time.
    let future_time = task.schedule.find_next_fire_time(now).filter(|next| first <= now && *next <= last);
    Ok((TimeRange { first, last: if future_time.is_some() { now } else { last } }, future_time))
}

fn build_empty_range_error(task: &Task, range: TimeRange) -> Error {
    let (first, last) = (format_local_time(task, range.first), format_local_time(task, range.last));
    let next_time = task.schedule.find_next_fire_time(range.last);
    let hint = next_time.map(|time| format!("; the next is {}", format_local_time(task, time))).unwrap_or_default();
    build_task_error(task, format!("it has no fire time from {first} to {last}{hint}"))
}

fn build_task_error(task: &Task, reason: String) -> Error {
    Error::validation(format!("task `{}`: {reason}", task.key))
}

fn format_local_time(task: &Task, time: Timestamp) -> String {
    time.display_with_offset(task.time_zone.to_offset(time)).to_string()
}
