//! Propagates state transitions along dependencies: marks stale runs, creates the runs of tasks that follow their
//! parents, and checks the waiting runs again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::dependency_check::DependencyChecker;
use super::dependent_runs::{DependentRuns, TimesByTask, load_dependent_runs};
use super::message_builder::prepare_run;
use super::run_identity::RunIdentity;
use super::run_index::RunIndex;
use super::staleness::{Success, mark_dependents, resolve_successes};
use crate::config::Definitions;
use crate::context::Context;
use crate::error::Result;
use crate::lineage::has_dependents;
use crate::model::{ConcurrencyGroup, Dependency, DependencyPolicy, RepairScope, Run, RunOrigin, RunState, Task};
use crate::store::Transaction;
use crate::template::Params;

/// Bounds the number of parent runs that are in memory together.
const RUNS_PER_CHECK: usize = 1000;

/// The state changes of runs whose tasks have dependents.
#[derive(Default)]
struct Transitions {
    times: TimesByTask,
    /// The times at which a run has ended without success.
    failure_times: TimesByTask,
    /// The runs that are new or have succeeded, so that the tasks that follow them need a run at the same time.
    causes: BTreeMap<String, BTreeMap<Timestamp, Cause>>,
    successes: Vec<Success>,
}

/// What a run passes on to the runs that it causes.
struct Cause {
    concurrency_group: ConcurrencyGroup,
    ignores_max_active: bool,
    repair: Option<Arc<RepairScope>>,
}

/// The dependency work that a transaction must do before it commits.
#[derive(Default)]
pub(super) struct DependencyTracker {
    transitions: Transitions,
    /// The tasks and scheduled times whose unreleased runs must be evaluated.
    pending_checks: BTreeSet<(String, Timestamp)>,
    /// The tasks for which this transaction creates no dependent runs, because its caller is going to.
    pub deferred_tasks: BTreeSet<String>,
}

impl DependencyTracker {
    pub fn has_transitions(&self) -> bool {
        !self.transitions.times.is_empty() || !self.transitions.successes.is_empty()
    }

    pub fn has_pending_checks(&self) -> bool {
        !self.pending_checks.is_empty()
    }

    pub fn request_check(&mut self, run: &Run) {
        self.pending_checks.insert((run.task.clone(), run.scheduled_for));
    }

    /// Records the change of `run` from `run.stored_state` to `run.state`.
    pub fn record_transition(&mut self, definitions: &Definitions, run: &Run) {
        let (is_new, has_succeeded) = (run.stored_state.is_none(), run.state == RunState::Succeeded);
        if is_new && run.state == RunState::Waiting {
            self.request_check(run);
        }
        let affects_dependents = run.stored_state.is_none_or(RunState::is_terminal) || run.state.is_terminal();
        if !affects_dependents {
            return;
        }
        self.pending_checks.extend(run.dependents.iter().cloned());
        let (task, transitions) = (definitions.get(&run.task), &mut self.transitions);
        let has_dependents = has_dependents(definitions, &run.task);
        if has_succeeded {
            let has_parents = task.is_some_and(|task| !task.parents.is_empty());
            transitions.successes.extend(Success::new(run, has_dependents || has_parents));
        }
        if !has_dependents {
            return;
        }
        transitions.times.entry(run.task.clone()).or_default().insert(run.scheduled_for);
        if run.state.is_terminal() && !has_succeeded {
            transitions.failure_times.entry(run.task.clone()).or_default().insert(run.scheduled_for);
        }
        if is_new || has_succeeded {
            let &Run { concurrency_group, ignores_max_active, .. } = run;
            let cause = Cause { concurrency_group, ignores_max_active, repair: run.repair.clone() };
            transitions.causes.entry(run.task.clone()).or_default().insert(run.scheduled_for, cause);
        }
    }

    /// Consumes the recorded transitions: marks the runs that they make stale, and requests a check of each affected
    /// child. Returns unsaved runs for the children whose followed parents all have a run at the scheduled time.
    pub async fn create_dependent_runs(
        &mut self,
        context: &Context,
        store: &mut Transaction,
        definitions: &Definitions,
        now: Timestamp,
    ) -> Result<Vec<Run>> {
        let mut transitions = std::mem::take(&mut self.transitions);
        let changed_times = resolve_successes(store, definitions, std::mem::take(&mut transitions.successes)).await?;
        let dependents = load_dependent_runs(store, definitions, &transitions.times, |_| true).await?;
        mark_dependents(store, definitions, &dependents, &changed_times).await?;

        let mut candidates = BTreeMap::new();
        for dependent in &dependents {
            let Dependency { parent, child, is_followed, .. } = dependent.dependency;
            self.pending_checks
                .extend(transitions.iter_affected_times(dependent).map(|time| (child.key.clone(), time)));
            if is_followed && child.is_enabled && !self.deferred_tasks.contains(&child.key) {
                let stored_times: BTreeSet<_> =
                    dependent.iter_logical_runs().map(|runs| runs[0].scheduled_for).collect();
                for (time, cause) in transitions.causes.get(&parent.key).into_iter().flatten() {
                    let is_excluded =
                        cause.repair.as_ref().is_some_and(|repair| repair.excluded_tasks.contains(&child.key));
                    if !is_excluded && !stored_times.contains(time) {
                        candidates.insert((child.key.as_str(), *time), (child, cause));
                    }
                }
            }
        }
        build_dependent_runs(context, store, candidates, now).await
    }

    /// Consumes the pending checks, and returns the runs that they changed, unsaved.
    pub async fn run_checks(
        &mut self,
        store: &mut Transaction,
        definitions: &Definitions,
        now: Timestamp,
    ) -> Result<Vec<Run>> {
        let (checks, mut changed) = (Vec::from_iter(std::mem::take(&mut self.pending_checks)), Vec::new());
        for checks in checks.chunks(RUNS_PER_CHECK) {
            let index = RunIndex::load(store, checks.iter().map(|(key, time)| (key.as_str(), *time)).collect()).await?;
            let runs = checks.iter().flat_map(|(key, time)| select_runs_to_check(index.get(key, *time))).collect();
            changed.extend(DependencyChecker::new(store, definitions, now).check_runs(runs).await?);
        }
        Ok(changed)
    }
}

impl Transitions {
    /// Iterates over the scheduled times of `dependent` whose status the transitions of its parent may change.
    fn iter_affected_times(&self, dependent: &DependentRuns<'_>) -> impl Iterator<Item = Timestamp> {
        let dependency = dependent.dependency;
        let (times, failure_times) =
            (&self.times[&dependency.parent.key], self.failure_times.get(&dependency.parent.key));
        let is_affected = move |run: &Run| {
            let window_contains = |times| dependency.compute_window(run.scheduled_for).contains_any(times);
            // A run has one blocker at a time, so a window of n runs is not read n times.
            match (run.state, run.blocked_at) {
                (RunState::Waiting, None) => true,
                (RunState::Waiting, Some(time)) => times.contains(&time) || failure_times.is_some_and(window_contains),
                (RunState::Skipped, Some(time)) => times.contains(&time),
                _ => window_contains(times),
            }
        };
        let affected =
            dependent.iter_logical_runs().filter(move |runs| select_runs_to_check(runs).into_iter().any(is_affected));
        affected.map(|runs| runs[0].scheduled_for)
    }
}

/// Builds a run for each of `candidates` whose followed parents all have a run at its time.
async fn build_dependent_runs(
    context: &Context,
    store: &mut Transaction,
    candidates: BTreeMap<(&str, Timestamp), (&Task, &Cause)>,
    now: Timestamp,
) -> Result<Vec<Run>> {
    let mut parent_keys = BTreeSet::new();
    for ((_, time), (child, _)) in candidates.iter().filter(|(_, (child, _))| child.parents.len() > 1) {
        parent_keys.extend(child.iter_followed_parents().map(|parent| (parent.as_str(), *time)));
    }
    let index = RunIndex::load(store, parent_keys).await?;
    let child_keys: BTreeSet<&str> = candidates.keys().map(|(key, _)| *key).collect();
    let cursors = store.get_schedule_cursors(child_keys.into_iter().collect()).await?;
    let mut runs = Vec::new();
    for ((key, time), (child, cause)) in candidates {
        if child.parents.len() > 1 && child.iter_followed_parents().any(|parent| index.get(parent, time).is_empty()) {
            continue;
        }
        let identity = RunIdentity::new_first(child, time, Params::new());
        let mut run = identity.into_run(RunOrigin::Parents, cause.concurrency_group, now);
        run.ignores_max_active = cause.ignores_max_active;
        run.repair = (cause.repair.as_deref().filter(|repair| !repair.excluded_tasks.is_empty()))
            .map(|repair| Arc::new(RepairScope { policy: DependencyPolicy::All, ..repair.clone() }));
        if cursors.get(key).is_some_and(|cursor| cursor.is_paused) {
            // The cron loop creates this run after the resume, according to `misfire`.
            if cause.concurrency_group == ConcurrencyGroup::Scheduled && child.uses_window() {
                continue;
            }
            run.mark_skipped("its task was paused: backfill or rerun it".into(), now);
        } else {
            prepare_run(context, child, &mut run, now);
        }
        runs.push(run);
    }
    Ok(runs)
}

/// Selects the unreleased runs with dependencies among `runs` of one task and scheduled time. A ready run waits again
/// if a parent is being repeated. A run that was skipped because of its parents is selected too, so that it resumes
/// when they are repaired, unless another run has replaced it.
fn select_runs_to_check(runs: &[Run]) -> Vec<&Run> {
    let resumable = runs
        .iter()
        .max_by_key(|run| run.sequence_number)
        .filter(|latest| latest.state == RunState::Skipped && runs.iter().all(|run| run.state.is_abandoned()));
    runs.iter().filter(|run| run.awaits_first_release()).chain(resumable).filter(|run| run.has_dependencies).collect()
}

#[cfg(test)]
mod tests {
    use RunState::{Cancelled, Queued, Ready, Skipped, Succeeded, Waiting};

    use super::*;
    use crate::engine::test_support::build_run;

    fn select_sequence_numbers(states: &[RunState]) -> Vec<i64> {
        let build_child = |(state, number)| Run { has_dependencies: true, ..build_run("child", number, state) };
        let runs: Vec<Run> = states.iter().copied().zip(0..).map(build_child).collect();
        select_runs_to_check(&runs).iter().map(|run| run.sequence_number).collect()
    }

    #[test]
    fn unreleased_runs_are_always_checked() {
        assert_eq!(select_sequence_numbers(&[Waiting, Succeeded, Ready, Queued]), [0, 2]);
    }

    #[test]
    fn skipped_run_is_checked_unless_another_run_replaced_it() {
        assert_eq!(select_sequence_numbers(&[Cancelled, Skipped]), [1]);
        assert!(select_sequence_numbers(&[Skipped, Cancelled]).is_empty());
        assert!(select_sequence_numbers(&[Succeeded, Skipped]).is_empty());
    }

    #[test]
    fn run_skipped_for_a_misfire_is_not_checked() {
        assert!(select_runs_to_check(&[build_run("child", 0, Skipped)]).is_empty());
    }
}
