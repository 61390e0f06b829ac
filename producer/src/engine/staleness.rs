//! Marks the runs whose inputs have changed since they began.
//!
//! The order of the store's transactions decides, because the clocks of workers may disagree: a run counts as begun
//! once it has been released. So a run that was only queued when its parent succeeded is stale too.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;

use super::dependent_runs::{DependentRuns, TimesByTask, load_dependent_runs};
use super::run_index::RunIndex;
use crate::config::Definitions;
use crate::error::Result;
use crate::lineage::{depends_on_past, list_parent_dependencies};
use crate::model::{Dependency, Run, RunState};
use crate::store::Transaction;

/// A run that has succeeded in the current transaction.
pub(super) struct Success {
    task: String,
    scheduled_for: Timestamp,
    sequence_number: i64,
    /// The receipt key, if the logical run may have other runs.
    repeated_receipt_key: Option<String>,
    /// True if an earlier delivery, possibly of another run, had committed the work.
    is_duplicate: bool,
    /// True if the store has a value of `outdated_round` for the run.
    was_outdated: bool,
    is_stale: bool,
}

impl Success {
    /// Returns `None` if `run` can neither be stale nor change whether another run is.
    pub fn new(run: &Run, has_dependency: bool) -> Option<Self> {
        let event = run.events.effective_event()?;
        let is_repeated = run.has_unique_id() && !run.is_ad_hoc();
        // An attempt after a later redrive has read the new inputs, and so has an operator who marks a run.
        let began_before = |round| event.attempt > 0 && (event.is_duplicate || event.redrive_count <= round);
        (has_dependency || is_repeated || run.outdated_round.is_some()).then(|| Self {
            task: run.task.clone(),
            scheduled_for: run.scheduled_for,
            sequence_number: run.sequence_number,
            repeated_receipt_key: is_repeated.then(|| run.receipt_key().to_owned()),
            is_duplicate: event.is_duplicate,
            was_outdated: run.outdated_round.is_some(),
            is_stale: run.outdated_round.is_some_and(began_before),
        })
    }
}

/// Decides whether each of `successes` is stale, and clears the stale runs that they supersede. Returns the logical
/// runs whose data has changed.
pub(super) async fn resolve_successes(
    store: &mut Transaction,
    definitions: &Definitions,
    mut successes: Vec<Success>,
) -> Result<TimesByTask> {
    let changed_times = supersede_earlier_runs(store, &mut successes).await?;
    let (mut windows, mut success_indexes) = (Vec::new(), Vec::new());
    for (index, success) in successes.iter_mut().enumerate() {
        let Some(task) = definitions.get(&success.task).filter(|task| task.dependencies.is_restatable) else {
            success.is_stale = false;
            continue;
        };
        for dependency in list_parent_dependencies(definitions, task) {
            windows.push((dependency.parent.key.as_str(), dependency.compute_window(success.scheduled_for)));
            success_indexes.push(index);
        }
    }
    // A value left from before a redrive must not count as a stale parent in the query below.
    let cleared = successes.iter().filter(|success| success.was_outdated && !success.is_stale);
    store.set_outdated_rounds(cleared.map(|success| (success.sequence_number, None)).collect()).await?;
    for window_index in store.find_ranges_with_stale_runs(&windows).await? {
        successes[success_indexes[window_index]].is_stale = true;
    }
    let stale = successes.iter().filter(|success| success.is_stale);
    store.set_outdated_rounds(stale.map(|success| (success.sequence_number, Some(0))).collect()).await?;
    Ok(changed_times)
}

/// Clears the runs that became stale before their task had `restate = false`, since no repair would repeat them.
pub(super) async fn clear_unrestated_runs(store: &mut Transaction, definitions: &Definitions) -> Result<()> {
    for key in store.count_stale_runs().await?.into_keys() {
        if definitions.get(&key).is_some_and(|task| !task.dependencies.is_restatable) {
            store.clear_outdated_rounds(&key).await?;
        }
    }
    Ok(())
}

/// Clears the other successes of each logical run in `successes`, and returns the logical runs whose data has changed.
async fn supersede_earlier_runs(store: &mut Transaction, successes: &mut [Success]) -> Result<TimesByTask> {
    let repeats = successes.iter().filter(|success| success.repeated_receipt_key.is_some());
    let index = RunIndex::load(store, repeats.map(|success| (&*success.task, success.scheduled_for)).collect()).await?;
    let new_numbers: HashSet<i64> = successes.iter().map(|success| success.sequence_number).collect();
    let (mut changed_times, mut cleared) = (TimesByTask::new(), Vec::new());
    for success in successes {
        let mut has_changed_data = true;
        let runs = index.get(&success.task, success.scheduled_for).iter();
        for other in runs.filter(|run| run.sequence_number != success.sequence_number) {
            let is_earlier_success =
                other.state == RunState::Succeeded && !new_numbers.contains(&other.sequence_number);
            // The work is that of the run that committed the shared receipt.
            if success.is_duplicate && success.repeated_receipt_key.as_deref() == Some(other.receipt_key()) {
                success.is_stale |= other.outdated_round.is_some();
                has_changed_data &= !is_earlier_success;
            }
            if is_earlier_success && other.is_stale() {
                cleared.push((other.sequence_number, None));
            }
        }
        if has_changed_data {
            changed_times.entry(success.task.clone()).or_default().insert(success.scheduled_for);
        }
    }
    store.set_outdated_rounds(cleared).await?;
    Ok(changed_times)
}

/// Marks the released runs among `dependents` that depend on `changed_times`, and then the dependents of each success
/// that became stale. It stops at runs that are stale already, so each run is marked once.
pub(super) async fn mark_dependents(
    store: &mut Transaction,
    definitions: &Definitions,
    dependents: &[DependentRuns<'_>],
    changed_times: &TimesByTask,
) -> Result<()> {
    // `mark_direct_dependents` follows `depends_on_past` to the end in one step.
    let is_between_tasks =
        |dependency: &Dependency| !dependency.is_on_past() && dependency.child.dependencies.is_restatable;
    let mut stale_times = mark_direct_dependents(store, definitions, dependents, changed_times).await?;
    while !stale_times.is_empty() {
        let dependents = load_dependent_runs(store, definitions, &stale_times, is_between_tasks).await?;
        stale_times = mark_direct_dependents(store, definitions, &dependents, &stale_times).await?;
    }
    Ok(())
}

/// Returns the logical runs whose success became stale.
async fn mark_direct_dependents(
    store: &mut Transaction,
    definitions: &Definitions,
    dependents: &[DependentRuns<'_>],
    changed_times: &TimesByTask,
) -> Result<TimesByTask> {
    let (mut rounds, mut stale_times) = (BTreeMap::new(), TimesByTask::new());
    // For each task, the earliest time after which all of its runs are stale if it depends on its past.
    let mut earliest_times = BTreeMap::<&str, Timestamp>::new();
    for dependent in dependents.iter().filter(|dependent| dependent.dependency.child.dependencies.is_restatable) {
        let Dependency { parent, child, .. } = dependent.dependency;
        let Some(parent_times) = changed_times.get(&parent.key) else { continue };
        for runs in dependent.iter_logical_runs() {
            let (time, unmarked_runs) = (runs[0].scheduled_for, select_unmarked_runs(runs));
            let is_missed = dependent.dependency.is_on_past() && runs.iter().all(Run::was_missed);
            if (unmarked_runs.is_empty() && !is_missed)
                || !dependent.dependency.compute_window(time).contains_any(parent_times)
            {
                continue;
            }
            let has_success = unmarked_runs.iter().any(|run| run.state == RunState::Succeeded);
            if has_success {
                stale_times.entry(child.key.clone()).or_default().insert(time);
            }
            if has_success || is_missed {
                earliest_times.entry(&child.key).and_modify(|earliest| *earliest = time.min(*earliest)).or_insert(time);
            }
            rounds.extend(unmarked_runs.iter().map(|run| (run.sequence_number, Some(run.events.redrive_count()))));
        }
    }
    store.set_outdated_rounds(rounds.into_iter().collect()).await?;
    for (key, time) in earliest_times {
        if definitions.get(key).is_some_and(|task| depends_on_past(task)) {
            stale_times.entry(key.to_owned()).or_default().extend(store.mark_later_runs_stale(key, time).await?);
        }
    }
    Ok(stale_times)
}

/// Selects, among the runs of one logical run, the newest success and each released run that may still succeed, unless
/// they are marked already. A dead or cancelled run may have committed without a report.
fn select_unmarked_runs(runs: &[Run]) -> Vec<&Run> {
    let newest_success = runs.iter().rfind(|run| run.state == RunState::Succeeded).filter(|run| !run.is_stale());
    let released_runs = runs.iter().filter(|run| {
        let was_released = run.state.is_active() || !run.events.as_slice().is_empty();
        was_released && run.state != RunState::Succeeded && run.outdated_round != Some(run.events.redrive_count())
    });
    released_runs.chain(newest_success).collect()
}
