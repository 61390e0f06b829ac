//! The input and the output of the repair planner.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use shared::protocol::message::Message;

use super::MAX_FIRE_TIMES;
use crate::engine::run_identity::{Resolution, RunIdentity, RunIntent, resolve_run};
use crate::error::{Error, Result};
use crate::model::{DependencyPolicy, Run, RunState, Task, deterministic_run_id};
use crate::queries::stale_runs::StaleForecast;
use crate::template::Params;

/// Which successes a backfill repeats although their inputs are unchanged.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum RepeatMode {
    #[default]
    None,
    /// Those whose payload would be different today.
    Changed,
    All,
}

#[derive(Debug, Clone, Default)]
pub struct RepairOptions {
    /// True if the times without a run, or with an abandoned one, get a run. Otherwise the repair is a rerun.
    pub is_backfill: bool,
    pub repeat_mode: RepeatMode,
    /// The tasks whose dependents are repaired too.
    pub downstream_roots: Vec<String>,
    pub excluded_tasks: BTreeSet<String>,
    pub ignores_dependencies: bool,
    pub params: Params,
}

/// Why a repair considers a logical run.
#[derive(Debug, Clone, Copy, Default)]
pub struct Demand {
    /// The command names the task, and its range contains the time.
    pub is_named: bool,
    /// The sequence number of the run whose id the command names.
    pub requested_run: Option<i64>,
    /// The time should have a successful run.
    pub needs_success: bool,
    /// The run depends on one that the repair considers.
    pub is_downstream: bool,
    /// A run that it depends on is being repeated, or has been.
    pub has_changed_input: bool,
}

/// By task key and scheduled time.
pub type Demands = BTreeMap<String, BTreeMap<Timestamp, Demand>>;

/// Fails if `count` exceeds [`MAX_FIRE_TIMES`].
pub(super) fn validate_fire_time_count(count: usize) -> Result<()> {
    match count {
        0..=MAX_FIRE_TIMES => Ok(()),
        _ => Err(Error::validation(format!("the tasks have more than {MAX_FIRE_TIMES} runs to consider in all"))),
    }
}

#[derive(Debug, Default)]
pub struct RepairPlan {
    /// Parents first.
    pub tasks: Vec<TaskPlan>,
    /// The successes that the plan makes stale and does not repeat.
    pub stale_forecast: StaleForecast,
}

#[derive(Debug)]
pub struct TaskPlan {
    pub task: Arc<Task>,
    /// In ascending order of scheduled time.
    pub runs: Vec<PlannedRun>,
    /// The planned runs that will wait, because a parent has no run in their window.
    pub blocked_runs: Option<MissingParent>,
    /// The downstream times that get no run, for the same reason.
    pub omitted_runs: Option<MissingParent>,
    pub(super) params: Params,
    pub(super) lineage_edges: HashMap<Timestamp, LineageEdges>,
}

#[derive(Debug, Clone, Copy)]
pub struct PlannedRun {
    pub scheduled_for: Timestamp,
    /// The state of the effective run at this time.
    pub existing_state: Option<RunState>,
    pub will_run: bool,
    pub(super) action: Action,
    pub(super) policy: DependencyPolicy,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Keep,
    /// The existing run has not been released, and waits for the repair.
    Join,
    Repair,
    Repeat,
    /// Replaces or repeats the run with this sequence number.
    Rerun(i64),
}

/// The dependencies of a logical run on the writers of the tables that it reads, and of the readers on it.
#[derive(Debug, Default)]
pub(super) struct LineageEdges {
    pub depends_on: BTreeSet<(String, Timestamp)>,
    pub dependents: BTreeSet<(String, Timestamp)>,
}

/// A number of runs that lack a parent's run, and the first run that is missing.
#[derive(Debug, Clone)]
pub struct MissingParent {
    pub run_count: usize,
    pub parent: String,
    pub parent_time: Timestamp,
}

impl fmt::Display for MissingParent {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "`{}` has no run for {}", self.parent, self.parent_time)
    }
}

impl RepairPlan {
    pub fn iter_runs(&self) -> impl Iterator<Item = (&TaskPlan, &PlannedRun)> {
        self.tasks.iter().flat_map(|plan| plan.runs.iter().map(move |run| (plan, run)))
    }

    /// Describes the runs that will wait for missing parents or are left out, and those that will be stale.
    pub fn list_warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for TaskPlan { task, blocked_runs, omitted_runs, .. } in &self.tasks {
            warnings.extend(task.format_rename_hint());
            for (missing, outcome) in [(blocked_runs, "will wait"), (omitted_runs, "will not be created")] {
                warnings.extend(missing.as_ref().map(|missing| {
                    let option = if missing.parent == task.key { "an earlier `--from`" } else { "`--upstream`" };
                    format!(
                        "{} of the runs of `{}` {outcome}, because {missing}: backfill that too, or backfill `{}` with \
                         {option} or `--ignore-dependencies`",
                        missing.run_count, task.key, task.key
                    )
                }));
            }
        }
        warnings.extend(self.stale_forecast.describe());
        warnings
    }
}

impl TaskPlan {
    /// Renders the message that a new run at `scheduled_for` would have, given only the request's parameters.
    pub fn preview_message(&self, scheduled_for: Timestamp, now: Timestamp) -> Result<Message> {
        let id = deterministic_run_id(&self.task.key, scheduled_for);
        Ok(self.task.render_message(id, scheduled_for, &self.params, now)?)
    }

    pub(super) fn collect_times(&self, filter: impl Fn(&PlannedRun) -> bool) -> BTreeSet<Timestamp> {
        self.runs.iter().filter(|run| filter(run)).map(|run| run.scheduled_for).collect()
    }

    /// Returns the identity of the run that `action` creates at `time`, where the store has `stored_runs`.
    pub(super) fn resolve_action(
        &self,
        action: Action,
        time: Timestamp,
        stored_runs: &[Run],
    ) -> Result<Option<RunIdentity>> {
        let intent = match action {
            Action::Keep | Action::Join => None,
            Action::Repair => Some(RunIntent::Repair),
            Action::Repeat => Some(RunIntent::Repeat),
            Action::Rerun(number) => stored_runs.iter().find(|run| run.sequence_number == number).map(RunIntent::Rerun),
        };
        let Some(intent) = intent else { return Ok(None) };
        Ok(match resolve_run(&self.task, time, stored_runs, intent, &self.params)? {
            Resolution::New(identity) => Some(identity),
            Resolution::Existing(_) => None,
        })
    }
}

impl PlannedRun {
    /// True if the run is new, or an existing one that waits for the repair.
    pub fn is_in_repair(&self) -> bool {
        self.will_run || self.action == Action::Join
    }

    /// True if the new run has the id `TASK@TIME`.
    pub fn is_first_run(&self) -> bool {
        self.action == Action::Repair && self.existing_state.is_none()
    }

    /// True if a success at this time is still to come, so that the runs which depend on it need repeating.
    pub(super) fn changes_data(&self) -> bool {
        self.will_run || self.existing_state.is_some_and(|state| !state.is_terminal())
    }
}
