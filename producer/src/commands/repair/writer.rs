//! Builds the runs of a plan, one transaction's worth at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::RUNS_PER_BATCH;
use super::plan::{Action, PlannedRun, RepairOptions, RepairPlan, TaskPlan};
use super::task_selection::find_followers;
use crate::config::Definitions;
use crate::engine::effective_run::find_effective_run;
use crate::engine::message_builder::{build_message, prepare_run};
use crate::engine::{RunIndex, RunTransaction};
use crate::error::Result;
use crate::limits::MAX_BATCH_BYTES;
use crate::model::{ConcurrencyGroup, DependencyPolicy, RepairScope, Run, RunOrigin, RunState};

pub struct RepairWriter<'a> {
    /// The entries that need a write, in the order of the plan.
    entries: Vec<(&'a TaskPlan, &'a PlannedRun)>,
    written_count: usize,
    origin: RunOrigin,
    planned_tasks: BTreeSet<String>,
    /// The followers that `--except` matches.
    excluded_followers: BTreeSet<String>,
    /// The followers that have `restate = false`.
    protected_followers: BTreeSet<String>,
    first_sequence_number: Option<i64>,
    /// By policy, and by whether the run repeats a success.
    scopes: BTreeMap<(DependencyPolicy, bool), Option<Arc<RepairScope>>>,
}

impl<'a> RepairWriter<'a> {
    pub fn new(definitions: &Definitions, plan: &'a RepairPlan, options: &RepairOptions) -> Self {
        let needs_write = |(plan, run): &(&TaskPlan, &PlannedRun)| {
            run.is_in_repair() || (run.changes_data() && plan.lineage_edges.contains_key(&run.scheduled_for))
        };
        let followers = find_followers(definitions, plan.tasks.iter().map(|plan| plan.task.key.as_str()));
        let select_followers = |filter: &dyn Fn(&str) -> bool| {
            followers.iter().filter(|key| filter(key)).map(|key| (*key).to_owned()).collect()
        };
        Self {
            entries: plan.iter_runs().filter(needs_write).collect(),
            written_count: 0,
            origin: if options.is_backfill { RunOrigin::Backfill } else { RunOrigin::Rerun },
            planned_tasks: plan.tasks.iter().map(|plan| plan.task.key.clone()).collect(),
            excluded_followers: select_followers(&|key| options.excluded_tasks.contains(key)),
            protected_followers: select_followers(&|key| {
                definitions.get(key).is_some_and(|task| !task.dependencies.is_restatable)
            }),
            first_sequence_number: None,
            scopes: BTreeMap::new(),
        }
    }

    pub fn is_finished(&self) -> bool {
        self.written_count == self.entries.len()
    }

    /// Returns the next runs for `transaction` to save: new ones, in the group `Repair`, and stored ones that join the
    /// repair. A logical run that has changed since it was planned is left alone.
    pub async fn build_batch(&mut self, transaction: &mut RunTransaction<'_>) -> Result<Vec<Run>> {
        let first_sequence_number = match self.first_sequence_number {
            Some(number) => number,
            None => *self.first_sequence_number.insert(transaction.store.get_next_sequence_number().await?),
        };
        transaction.defer_dependent_runs(self.planned_tasks.clone());
        let entries: Vec<_> = self.entries[self.written_count..].iter().copied().take(RUNS_PER_BATCH).collect();
        let run_keys = entries.iter().map(|(plan, run)| (plan.task.key.as_str(), run.scheduled_for)).collect();
        let index = RunIndex::load(&mut transaction.store, run_keys).await?;
        let (mut runs, mut batch_bytes) = (Vec::new(), 0);
        for (plan, planned) in entries {
            if batch_bytes > MAX_BATCH_BYTES {
                break;
            }
            self.written_count += 1;
            let stored_runs = index.get(&plan.task.key, planned.scheduled_for);
            let effective = find_effective_run(stored_runs);
            let is_as_planned = planned.will_run
                && effective.map(|run| run.state) == planned.existing_state
                && stored_runs.iter().all(|run| run.sequence_number < first_sequence_number);
            let action = if is_as_planned { planned.action } else { Action::Keep };
            let edges = plan.lineage_edges.get(&planned.scheduled_for);
            let mut run = match (plan.resolve_action(action, planned.scheduled_for, stored_runs)?, effective) {
                (Some(identity), _) => {
                    let mut run = identity.into_run(self.origin, ConcurrencyGroup::Repair, transaction.now);
                    let is_repeat = action == Action::Repeat || planned.existing_state == Some(RunState::Succeeded);
                    run.repair = self.get_scope(first_sequence_number, planned.policy, is_repeat);
                    run.dependents = effective
                        .filter(|run| run.state != RunState::Succeeded)
                        .map(|run| run.dependents.clone())
                        .unwrap_or_default();
                    prepare_planned_run(transaction, plan, &mut run);
                    batch_bytes += run.body_size;
                    run
                }
                (None, Some(run)) if edges.is_some() || planned.action == Action::Join => run.clone(),
                (None, _) => continue,
            };
            if let Some(edges) = edges {
                run.dependents.extend(edges.dependents.iter().cloned());
                if !edges.depends_on.is_empty() && run.awaits_first_release() {
                    run.depends_on.extend(edges.depends_on.iter().cloned());
                    run.ignores_parents |= !run.has_dependencies;
                    run.mark_waiting();
                    transaction.request_dependency_check(&run);
                }
            }
            runs.push(run);
        }
        Ok(runs)
    }

    /// Returns `None` if the run needs no scope, as in a plain backfill.
    fn get_scope(
        &mut self,
        first_sequence_number: i64,
        policy: DependencyPolicy,
        is_repeat: bool,
    ) -> Option<Arc<RepairScope>> {
        let build_scope = || {
            let protected_followers = self.protected_followers.iter().filter(|_| is_repeat);
            let excluded_tasks: BTreeSet<String> =
                self.excluded_followers.iter().chain(protected_followers).cloned().collect();
            (policy != DependencyPolicy::All || !excluded_tasks.is_empty())
                .then(|| Arc::new(RepairScope { first_sequence_number, policy, excluded_tasks }))
        };
        self.scopes.entry((policy, is_repeat)).or_insert_with(build_scope).clone()
    }
}

/// Also renders a run that waits, because the scheduler may release it before it has loaded the edit that the repair
/// is to apply. If that fails, the run is rendered on release, when it has inherited its parameters.
fn prepare_planned_run(transaction: &RunTransaction<'_>, plan: &TaskPlan, run: &mut Run) {
    prepare_run(transaction.context(), &plan.task, run, transaction.now);
    if run.state == RunState::Waiting {
        build_message(transaction.context(), &plan.task, run, transaction.now).ok();
    }
}
