//! Finds the times of a task that depend on the planned runs of another, through `after` or through a table.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::MAX_FIRE_TIMES;
use super::plan::{Demand, PlannedRun, TaskPlan};
use crate::error::Result;
use crate::model::{Dependency, RunState, Task, TimeRange, decrement_time};
use crate::store::Transaction;

/// Adds to `demands` the child's times whose window contains a time of `parent_plan`. With `fill_until`, those are also
/// its fire times up to then that have no run.
pub(super) async fn add_child_demands(
    store: &mut Transaction,
    dependency: Dependency<'_>,
    parent_plan: &TaskPlan,
    fill_until: Option<Timestamp>,
    demands: &mut BTreeMap<Timestamp, Demand>,
) -> Result<()> {
    let changed_times = parent_plan.collect_times(PlannedRun::changes_data);
    // The parent's earlier successes count too, so that the same command completes an interrupted backfill.
    let has_succeeded = |run: &PlannedRun| fill_until.is_some() && run.existing_state == Some(RunState::Succeeded);
    let parent_times = parent_plan.collect_times(|run| run.changes_data() || has_succeeded(run));
    for (time, window) in find_dependent_times(store, dependency, &parent_times, fill_until).await? {
        let demand = demands.entry(time).or_default();
        demand.is_downstream = true;
        demand.needs_success |= fill_until.is_some();
        demand.has_changed_input |= window.contains_any(&changed_times);
    }
    Ok(())
}

/// Returns each pair of a time in `writer_times` and a stored time of `reader` that has read the table that it wrote.
pub(super) async fn find_lineage_edges(
    store: &mut Transaction,
    writer: &Task,
    reader: &Task,
    writer_times: &BTreeSet<Timestamp>,
) -> Result<Vec<(Timestamp, Timestamp)>> {
    let mut edges = Vec::new();
    if !writer.schedule.is_empty() && !reader.schedule.is_empty() {
        let dependency = Dependency::from_lineage(writer, reader);
        for (time, window) in find_dependent_times(store, dependency, writer_times, None).await? {
            edges.extend(window.select_from(writer_times).map(|writer_time| (writer_time, time)));
        }
        return Ok(edges);
    }
    // Without fire times there is no window. The output is read until the writer's next run, and at least once.
    for &first in writer_times {
        let next_write_time = find_next_run_time(store, writer, first).await?.unwrap_or(Timestamp::MAX);
        let first_read_time = find_next_run_time(store, reader, decrement_time(first)).await?.unwrap_or(first);
        let range = TimeRange { first, last: first_read_time.max(decrement_time(next_write_time)) };
        edges.extend(store.list_times_in_ranges(&reader.key, &[range]).await?.into_iter().map(|time| (first, time)));
    }
    Ok(edges)
}

/// Returns the child's stored times, and its fire times up to `fill_until`, that depend on one of `parent_times`.
async fn find_dependent_times(
    store: &mut Transaction,
    dependency: Dependency<'_>,
    parent_times: &BTreeSet<Timestamp>,
    fill_until: Option<Timestamp>,
) -> Result<Vec<(Timestamp, TimeRange)>> {
    let (child, ranges) = (dependency.child, dependency.find_dependent_ranges(parent_times));
    let mut times = BTreeSet::from_iter(store.list_times_in_ranges(&child.key, &ranges).await?);
    if let Some(fill_until) = fill_until {
        let fire_times = ranges.iter().flat_map(|range| child.schedule.iter_within(*range));
        // The ranges are wider than the result, whose size the planner limits.
        times.extend(fire_times.take_while(|time| *time <= fill_until).take(4 * MAX_FIRE_TIMES));
    }
    let windows = times.into_iter().map(|time| (time, dependency.compute_window(time)));
    Ok(windows.filter(|(_, window)| window.contains_any(parent_times)).collect())
}

/// Returns the first fire time of `task` after `after` or, if it has no schedule, the time of its next stored run.
async fn find_next_run_time(store: &mut Transaction, task: &Task, after: Timestamp) -> Result<Option<Timestamp>> {
    match task.schedule.is_empty() {
        true => store.find_first_scheduled_time_after(&task.key, after).await,
        false => Ok(task.schedule.find_next_fire_time(after)),
    }
}
