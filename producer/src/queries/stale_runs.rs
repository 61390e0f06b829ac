//! Predicts which succeeded runs become stale when other runs succeed.

use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::Timestamp;
use shared::text::truncate;

use super::dead_letters::{DeadLetterFilter, for_each_dead_run};
use crate::config::Definitions;
use crate::context::Context;
use crate::engine::dependent_runs::{TimesByTask, load_dependent_runs};
use crate::engine::effective_run::find_effective_run;
use crate::error::Result;
use crate::lineage::has_dependents;
use crate::model::{Run, RunState};
use crate::store::{Transaction, WILDCARD};

const TIMES_PER_QUERY: usize = 5000;
const MAX_TASK_LIST_BYTES: usize = 300;

/// By task, the number of successes that depend directly on some runs and that nothing is going to repeat.
#[derive(Debug, Default)]
pub struct StaleForecast(pub BTreeMap<String, usize>);

impl StaleForecast {
    /// Returns `None` if no run becomes stale.
    pub fn describe(&self) -> Option<String> {
        let counts = self.0.iter().map(|(task, count)| format!("{count} of `{task}`")).join(", ");
        (!self.0.is_empty()).then(|| {
            format!(
                "succeeded runs depend on this work ({}); they and their dependents are stale once it has succeeded: \
                 repair them with `sqlstamp rerun --stale`",
                truncate(&counts, MAX_TASK_LIST_BYTES)
            )
        })
    }
}

/// Returns the successes that become stale when `runs` succeed, or became so when they did.
pub async fn forecast_for_runs<'a>(
    context: &Context,
    runs: impl IntoIterator<Item = &'a Run>,
) -> Result<StaleForecast> {
    // A run for the present moment comes before its dependents, and needs no query.
    let runs = runs.into_iter().filter(|run| !run.is_ad_hoc());
    let run_keys = runs.map(|run| (run.task.as_str(), run.scheduled_for)).collect();
    forecast_for_run_keys(context, run_keys).await
}

/// Returns the successes that become stale when the dead runs of `task`, or of all tasks, succeed.
pub(crate) async fn forecast_for_dead_runs(context: &Context, task: Option<&str>) -> Result<StaleForecast> {
    let (definitions, mut run_keys) = (context.definitions(), Vec::new());
    let dead_counts = context.store().begin_read().await?.count_dead_runs_by_task(WILDCARD).await?;
    for (key, _) in &dead_counts {
        if task.is_none_or(|task| task == key) && has_dependents(&definitions, key) {
            let filter = DeadLetterFilter { task: Some(key.clone()), error_group: None };
            for_each_dead_run(context, &filter, |run| run_keys.push((key.as_str(), run.scheduled_for))).await?;
        }
    }
    forecast_for_run_keys(context, run_keys).await
}

/// Returns the successes that become stale when each task succeeds at its scheduled time.
pub(crate) async fn forecast_for_run_keys(
    context: &Context,
    run_keys: Vec<(&str, Timestamp)>,
) -> Result<StaleForecast> {
    let (definitions, mut times) = (context.definitions(), TimesByTask::new());
    for (key, time) in run_keys {
        times.entry(key.to_owned()).or_default().insert(time);
    }
    if !times.keys().any(|key| has_dependents(&definitions, key)) {
        return Ok(StaleForecast::default());
    }
    forecast_stale_runs(&mut context.store().begin_read().await?, &definitions, &times).await
}

/// Counts the successes that depend on `changed_times` and are not among them.
pub(crate) async fn forecast_stale_runs(
    store: &mut Transaction,
    definitions: &Definitions,
    changed_times: &TimesByTask,
) -> Result<StaleForecast> {
    let mut stale_times = TimesByTask::new();
    for (key, parent_times) in changed_times {
        let times: Vec<Timestamp> = parent_times.iter().copied().collect();
        for times in times.chunks(TIMES_PER_QUERY) {
            let times = TimesByTask::from([(key.clone(), times.iter().copied().collect())]);
            for dependent in load_dependent_runs(store, definitions, &times, |dependency| {
                dependency.child.dependencies.is_restatable
            })
            .await?
            {
                let (dependency, child) = (dependent.dependency, &dependent.dependency.child.key);
                for run in dependent.iter_logical_runs().filter_map(find_effective_run) {
                    if run.state == RunState::Succeeded
                        && !changed_times.get(child).is_some_and(|times| times.contains(&run.scheduled_for))
                        && dependency.compute_window(run.scheduled_for).contains_any(parent_times)
                    {
                        stale_times.entry(child.clone()).or_default().insert(run.scheduled_for);
                    }
                }
            }
        }
    }
    Ok(StaleForecast(stale_times.into_iter().map(|(task, times)| (task, times.len())).collect()))
}
