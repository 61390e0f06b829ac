//! Decides, task by task and parents first, which logical runs a repair creates a run for. It only reads the store.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use itertools::Itertools;
use jiff::Timestamp;

use super::RUNS_PER_BATCH;
use super::downstream::{add_child_demands, find_lineage_edges};
use super::missing_parents::MissingParents;
use super::payload_changes::find_changed_payloads;
use super::plan::{
    Action, Demand, Demands, LineageEdges, PlannedRun, RepairOptions, RepairPlan, RepeatMode, TaskPlan,
    validate_fire_time_count,
};
use super::task_selection::sort_with_ancestors;
use crate::config::Definitions;
use crate::context::Context;
use crate::engine::RunIndex;
use crate::engine::effective_run::find_effective_run;
use crate::engine::message_builder::build_message;
use crate::error::{Error, Result};
use crate::lineage::{ProjectLineage, depends_on_past, has_dependents, list_parent_dependencies};
use crate::model::{ConcurrencyGroup, DependencyPolicy, Run, RunOrigin, RunState, Task, TimeRange, increment_time};
use crate::queries::stale_runs::forecast_stale_runs;
use crate::store::Transaction;

type TaskDemands = BTreeMap<Timestamp, Demand>;

struct Planner<'a> {
    context: &'a Context,
    definitions: &'a Definitions,
    options: &'a RepairOptions,
    store: Transaction,
    now: Timestamp,
    plans: Vec<TaskPlan>,
    plan_indexes: HashMap<&'a str, usize>,
}

/// Plans the runs for `demands` and, if `options` says so, for their dependents. Fails before anything is stored if
/// parameters conflict with those of a stored run, or if a task's template cannot be rendered.
pub async fn plan_repair(
    context: &Context,
    options: &RepairOptions,
    mut demands: Demands,
    now: Timestamp,
) -> Result<RepairPlan> {
    let definitions = context.definitions();
    let roots: Vec<&str> = options.downstream_roots.iter().map(String::as_str).collect();
    let lineage = if roots.is_empty() { None } else { Some(context.lineage_cache().get(&definitions).await?) };
    let mut keys =
        lineage.as_ref().map_or(Vec::new(), |lineage| lineage.sort_downstream_tasks(&definitions, &roots, &[]));
    let downstream_keys: HashSet<&str> = keys.iter().copied().collect();
    for key in demands.keys() {
        keys.push(&definitions.require_task(key)?.key);
    }
    let store = context.store().begin_read().await?;
    let (plans, plan_indexes) = (Vec::new(), HashMap::new());
    let mut planner = Planner { context, definitions: &definitions, options, store, now, plans, plan_indexes };
    for key in sort_with_ancestors(&definitions, keys) {
        let lineage = lineage.as_deref().filter(|_| downstream_keys.contains(key));
        if (lineage.is_some() || demands.contains_key(key)) && !options.excluded_tasks.contains(key) {
            planner.plan_task(definitions.require_task(key)?, demands.remove(key).unwrap_or_default(), lineage).await?;
        }
    }
    let Planner { mut store, plans, .. } = planner;
    let is_linked = |plan: &&TaskPlan| !plan.task.parents.is_empty() || has_dependents(&definitions, &plan.task.key);
    let new_times =
        plans.iter().filter(is_linked).map(|plan| (plan.task.key.clone(), plan.collect_times(|run| run.will_run)));
    let stale_forecast = forecast_stale_runs(&mut store, &definitions, &new_times.collect()).await?;
    Ok(RepairPlan { tasks: plans, stale_forecast })
}

impl<'a> Planner<'a> {
    /// `lineage` is set if the task is downstream of the roots, or is one of them.
    async fn plan_task(
        &mut self,
        task: &'a Arc<Task>,
        mut demands: TaskDemands,
        lineage: Option<&ProjectLineage>,
    ) -> Result<()> {
        let takes_params = !demands.is_empty() || task.follows_parents();
        let mut params = self.options.params.clone();
        params.retain(|name, _| takes_params && task.accepted_params.contains(name));
        let mut plan = TaskPlan {
            task: task.clone(),
            params: task.coerce_params(&params)?,
            runs: Vec::new(),
            blocked_runs: None,
            omitted_runs: None,
            lineage_edges: HashMap::new(),
        };
        if let Some(lineage) = lineage {
            self.add_downstream_demands(task, &mut demands).await?;
            plan.lineage_edges = self.add_lineage_demands(task, lineage, &mut demands).await?;
        }
        validate_fire_time_count(demands.len() + self.plans.iter().map(|plan| plan.runs.len()).sum::<usize>())?;
        plan.runs = self.plan_runs(&plan, &demands).await?;
        self.omit_runs_without_parents(task, &mut plan, &demands).await?;
        if lineage.is_some() && task.dependencies.is_restatable && depends_on_past(task) {
            self.plan_later_runs(&mut plan, &demands).await?;
        }
        let waits_for_all = |run: &PlannedRun| run.will_run && run.policy == DependencyPolicy::All;
        plan.blocked_runs = self.find_missing_parents(task, &plan, waits_for_all, true).await?.summarize();
        if !plan.runs.is_empty() {
            self.plan_indexes.insert(&task.key, self.plans.len());
            self.plans.push(plan);
        }
        Ok(())
    }

    async fn add_downstream_demands(&mut self, task: &'a Task, demands: &mut TaskDemands) -> Result<()> {
        let fill_until = (self.options.is_backfill && task.is_enabled).then_some(self.now);
        for dependency in list_parent_dependencies(self.definitions, task) {
            if let Some(&index) = self.plan_indexes.get(dependency.parent.key.as_str()) {
                add_child_demands(&mut self.store, dependency, &self.plans[index], fill_until, demands).await?;
            }
        }
        Ok(())
    }

    /// Adds the runs that have read a table which a planned task other than a parent writes, and returns their edges.
    async fn add_lineage_demands(
        &mut self,
        task: &Task,
        lineage: &ProjectLineage,
        demands: &mut TaskDemands,
    ) -> Result<HashMap<Timestamp, LineageEdges>> {
        let writers = lineage.graph.get_read_tables(&task.key).flat_map(|table| lineage.graph.get_writers(table));
        let writer_indexes: BTreeSet<usize> =
            writers.filter_map(|writer| self.plan_indexes.get(&**writer).copied()).collect();
        let mut edges: HashMap<Timestamp, LineageEdges> = HashMap::new();
        for index in writer_indexes {
            let writer_plan = &mut self.plans[index];
            let writer = writer_plan.task.clone();
            if task.parents.contains(&writer.key) || !task.dependencies.is_restatable {
                continue;
            }
            let writer_times = writer_plan.collect_times(PlannedRun::changes_data);
            for (writer_time, time) in find_lineage_edges(&mut self.store, &writer, task, &writer_times).await? {
                let demand = demands.entry(time).or_default();
                (demand.is_downstream, demand.has_changed_input) = (true, true);
                edges.entry(time).or_default().depends_on.insert((writer.key.clone(), writer_time));
                writer_plan.lineage_edges.entry(writer_time).or_default().dependents.insert((task.key.clone(), time));
            }
        }
        Ok(edges)
    }

    /// Plans the stored runs after the first changed one again, since each is computed from the one before.
    async fn plan_later_runs(&mut self, plan: &mut TaskPlan, demands: &TaskDemands) -> Result<()> {
        let Some(first_changed) = plan.runs.iter().find(|run| run.changes_data()) else { return Ok(()) };
        let range = TimeRange { first: increment_time(first_changed.scheduled_for), last: Timestamp::MAX };
        let to_demand = |time| {
            let demand = demands.get(&time).copied().unwrap_or_default();
            (time, Demand { is_downstream: true, has_changed_input: true, ..demand })
        };
        let later_demands: TaskDemands =
            self.store.list_times_in_ranges(&plan.task.key, &[range]).await?.into_iter().map(to_demand).collect();
        let later_runs = self.plan_runs(plan, &later_demands).await?;
        plan.runs.retain(|run| !later_demands.contains_key(&run.scheduled_for));
        plan.runs.extend(later_runs);
        plan.runs.sort_by_key(|run| run.scheduled_for);
        Ok(())
    }

    /// Removes the first runs of downstream times whose window is incomplete, such as those at the ends of the range.
    async fn omit_runs_without_parents(
        &mut self,
        task: &'a Task,
        plan: &mut TaskPlan,
        demands: &TaskDemands,
    ) -> Result<()> {
        let is_optional = |run: &PlannedRun| {
            let demand = demands[&run.scheduled_for];
            run.will_run
                && run.policy == DependencyPolicy::All
                && demand.is_downstream
                && !demand.is_named
                && run.existing_state.is_none()
        };
        let missing = self.find_missing_parents(task, plan, is_optional, false).await?;
        plan.runs.retain(|run| !missing.contains(run.scheduled_for));
        plan.omitted_runs = missing.summarize();
        Ok(())
    }

    async fn find_missing_parents(
        &mut self,
        task: &'a Task,
        plan: &TaskPlan,
        filter: impl Fn(&PlannedRun) -> bool,
        includes_past: bool,
    ) -> Result<MissingParents<'a>> {
        let (mut missing, dependencies) = (MissingParents::default(), list_parent_dependencies(self.definitions, task));
        let times = plan.collect_times(|run| !dependencies.is_empty() && filter(run));
        for dependency in dependencies.into_iter().filter(|_| !times.is_empty()) {
            let parent_plan = match self.plan_indexes.get(dependency.parent.key.as_str()) {
                _ if dependency.is_on_past() && includes_past => Some(plan),
                _ if dependency.is_on_past() => continue,
                Some(&index) => Some(&self.plans[index]),
                // The engine creates the runs of a task that follows a planned one.
                None if includes_past && dependency.parent.follows_parents() && !self.plans.is_empty() => continue,
                None => None,
            };
            let planned_times = parent_plan.map(|plan| plan.collect_times(|run| run.will_run)).unwrap_or_default();
            missing
                .add_dependency(&mut self.store, dependency, &times, &planned_times, !includes_past, self.now)
                .await?;
        }
        Ok(missing)
    }

    /// Compares `demands` with the stored runs.
    async fn plan_runs(&mut self, plan: &TaskPlan, demands: &TaskDemands) -> Result<Vec<PlannedRun>> {
        let (task, times) = (&*plan.task, demands.keys().copied().collect_vec());
        let (mut planned_runs, mut is_template_verified) = (Vec::with_capacity(times.len()), false);
        for times in times.chunks(RUNS_PER_BATCH) {
            let index = self.load_runs(task, times, demands).await?;
            let mut changed_times = BTreeSet::new();
            if self.options.repeat_mode == RepeatMode::Changed && task.watermark().is_none() {
                let runs = times.iter().filter_map(|time| find_effective_run(index.get(&task.key, *time)));
                let successes = runs.filter(|run| run.state == RunState::Succeeded).collect_vec();
                changed_times =
                    find_changed_payloads(&mut self.store, task, &successes, &plan.params, self.now).await?;
            }
            for &time in times {
                let (demand, runs) = (demands[&time], index.get(&task.key, time));
                let effective = find_effective_run(runs);
                let action = self.choose_action(task, demand, effective, changed_times.contains(&time))?;
                let identity = plan.resolve_action(action, time, runs)?;
                planned_runs.push(PlannedRun {
                    scheduled_for: time,
                    existing_state: effective.map(|run| run.state),
                    will_run: identity.is_some(),
                    action,
                    policy: self.choose_policy(demand, runs),
                });
                // A downstream task that follows its parents may need parameters that it inherits later.
                let inherits_params = task.follows_parents() && !demand.is_named && demand.requested_run.is_none();
                if let Some(identity) = identity.filter(|_| !is_template_verified && !inherits_params) {
                    let mut run = identity.into_run(RunOrigin::Backfill, ConcurrencyGroup::Repair, self.now);
                    build_message(self.context, task, &mut run, self.now)?;
                    is_template_verified = true;
                }
            }
        }
        Ok(planned_runs)
    }

    async fn load_runs(&mut self, task: &Task, times: &[Timestamp], demands: &TaskDemands) -> Result<RunIndex> {
        // A backfill's range is contiguous and often empty, so one scan is cheaper than a lookup for each time.
        if times.iter().all(|time| demands[time].is_named) {
            let range = TimeRange { first: times[0], last: times[times.len() - 1] };
            return Ok(self.store.list_runs_in_ranges(&[(&task.key, range)]).await?.into_iter().flatten().collect());
        }
        RunIndex::load(&mut self.store, times.iter().map(|time| (task.key.as_str(), *time)).collect()).await
    }

    fn choose_action(&self, task: &Task, demand: Demand, effective: Option<&Run>, is_changed: bool) -> Result<Action> {
        let RepairOptions { repeat_mode, is_backfill, .. } = *self.options;
        if let Some(sequence_number) = demand.requested_run {
            return Ok(Action::Rerun(sequence_number));
        }
        // A downstream run has unchanged inputs if the repair reaches it only through `restate = false`.
        let is_reached = demand.is_named || demand.has_changed_input || !demand.is_downstream;
        let repeats_all = repeat_mode == RepeatMode::All && is_reached;
        let fill = if repeats_all { Action::Repeat } else { Action::Repair };
        let is_protected = !task.dependencies.is_restatable && !demand.is_named;
        let Some(run) = effective else {
            // History may have pruned the run of a task that must not be repeated.
            let may_repeat = is_protected && repeat_mode != RepeatMode::None && demand.is_downstream;
            let fill = if is_protected { Action::Repair } else { fill };
            return Ok(if demand.needs_success && !may_repeat { fill } else { Action::Keep });
        };
        let is_selected = match run.state {
            _ if is_protected && (demand.is_downstream || run.state == RunState::Succeeded) => false,
            state if state.is_active() && demand.is_downstream && !is_backfill => {
                let id = &run.id;
                return Err(Error::Conflict(format!(
                    "the run {id} is downstream and still {state}; wait for it, or cancel it"
                )));
            }
            state if !state.is_terminal() && demand.has_changed_input && run.awaits_first_release() => {
                return Ok(Action::Join);
            }
            state if !state.is_terminal() => false,
            RunState::Succeeded if demand.is_named && repeat_mode == RepeatMode::All => return Ok(Action::Repeat),
            RunState::Succeeded => {
                let is_requested = repeats_all || is_changed || (demand.is_downstream && run.is_stale());
                demand.has_changed_input || (demand.needs_success && is_requested)
            }
            _ if demand.is_named => return Ok(fill),
            RunState::Dead => true,
            state => demand.needs_success || (state == RunState::Skipped && run.has_dependencies),
        };
        Ok(match is_selected {
            true => Action::Rerun(run.sequence_number),
            // This creates no run, but reports a conflict of parameters.
            false if demand.is_named && repeat_mode == RepeatMode::None => Action::Repair,
            false => Action::Keep,
        })
    }

    fn choose_policy(&self, demand: Demand, stored_runs: &[Run]) -> DependencyPolicy {
        let was_released =
            |run: &Run| run.state == RunState::Succeeded || (run.state == RunState::Dead && !demand.is_named);
        if self.options.ignores_dependencies {
            DependencyPolicy::OtherTasks
        } else if demand.requested_run.is_some() {
            DependencyPolicy::SameRepair
        } else if stored_runs.iter().any(was_released) {
            DependencyPolicy::Existing
        } else {
            DependencyPolicy::All
        }
    }
}
