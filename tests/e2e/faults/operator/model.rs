//! The test's own record of what the operator asked for, which bounds the effects of each logical run.

use std::collections::{BTreeMap, HashSet};

use super::command::{Command, DeadLetterSelector};
use super::history::{Run, filter_runs, has_succeeded};
use super::target::{Effect, LogicalRun};

/// A run that the operator created to repeat a success.
#[derive(Debug)]
pub struct Repeat {
    pub run_id: String,
    /// Whether a success of this run must add an effect. If not, it may have replaced an earlier repeat that failed.
    pub must_add_effect: bool,
}

#[derive(Debug, Default)]
pub struct Expectation {
    pub repeats: Vec<Repeat>,
    pub marked_run_ids: HashSet<String>,
    /// Whether a run was marked while there was certainly no effect. The operator's manual fix is then the one effect.
    pub is_fixed_manually: bool,
    /// The runs that were cancelled while they had no effect and no worker was running.
    pub cancelled_run_ids: HashSet<String>,
    /// Whether a backfill with an explicit `--parallel` included the logical run.
    pub may_overlap: bool,
}

/// What the test knows while no worker is running.
struct WorkerDowntime {
    /// The runs that existed before it. No other run can have started.
    earlier_run_ids: HashSet<String>,
    logical_runs_with_effects: HashSet<LogicalRun>,
}

/// A command and what the test observed around it.
pub struct Observation<'a> {
    pub command: &'a Command,
    /// False if the command returned an error, in which case it may or may not have been applied.
    pub is_accepted: bool,
    pub runs_before: &'a [Run],
    pub runs_after: &'a [Run],
}

#[derive(Default)]
pub struct Model {
    /// Has an entry for each logical run that an accepted command named.
    pub expectations: BTreeMap<LogicalRun, Expectation>,
    downtime: Option<WorkerDowntime>,
    /// The cancelled runs that never reached a worker. They have no dead letter, so only a redrive by id revives them.
    unstarted_run_ids: HashSet<String>,
}

impl Model {
    pub fn record_workers_stopped(&mut self, runs: &[Run], effects: &[Effect]) {
        self.downtime.get_or_insert_with(|| WorkerDowntime {
            earlier_run_ids: runs.iter().map(|run| run.id.clone()).collect(),
            logical_runs_with_effects: effects.iter().map(|effect| effect.logical_run).collect(),
        });
    }

    pub fn record_workers_started(&mut self) {
        self.downtime = None;
    }

    pub fn record_command(&mut self, observation: &Observation) {
        let &Observation { command, is_accepted, runs_before, runs_after } = observation;
        match command {
            Command::Trigger { task, instant } if is_accepted => _ = self.get_expectation((*task, *instant)),
            Command::Backfill { task, instants, is_repeat, parallel } => {
                for logical_run in instants.clone().map(|instant| (*task, instant)) {
                    if is_accepted || find_new_run(observation, logical_run).is_some() {
                        self.get_expectation(logical_run).may_overlap |= parallel.is_some();
                    }
                    if *is_repeat {
                        self.record_repeat(observation, logical_run, |_| true);
                    }
                }
            }
            Command::Rerun(original) => {
                self.record_repeat(observation, original.logical_run, |run| run.id == original.id)
            }
            Command::Cancel(run) if is_accepted => self.record_cancellation(run),
            Command::CancelBackfill(number) => {
                let was_cancelled =
                    |run: &Run| runs_before.iter().any(|before| before.id == run.id && before.state == "cancelled");
                runs_after
                    .iter()
                    .filter(|run| run.backfill == Some(*number) && run.state == "cancelled" && !was_cancelled(run))
                    .for_each(|run| self.record_cancellation(run));
            }
            Command::Mark(run) if has_succeeded(runs_after, &run.id) && !has_succeeded(runs_before, &run.id) => {
                let has_no_effect = self.is_known_without_effect(run.logical_run);
                let expectation = self.get_expectation(run.logical_run);
                expectation.marked_run_ids.insert(run.id.clone());
                expectation.is_fixed_manually |= is_accepted && has_no_effect;
            }
            Command::Redrive(selector) => self.lift_cancellations(selector),
            _ => {}
        }
    }

    /// Records the command's new run as a repeat, if an earlier run that satisfies `is_original` has succeeded.
    fn record_repeat(
        &mut self,
        observation: &Observation,
        logical_run: LogicalRun,
        is_original: impl Fn(&Run) -> bool,
    ) {
        let Some(new_run) = find_new_run(observation, logical_run) else { return };
        let has_success = |runs| {
            filter_runs(runs, logical_run).any(|run| run.id != new_run.id && is_original(run) && run.has_succeeded())
        };
        // The original may have succeeded while the command ran.
        if has_success(observation.runs_after) {
            let repeats = &mut self.get_expectation(logical_run).repeats;
            let must_add_effect = has_success(observation.runs_before)
                && repeats.iter().all(|repeat| has_succeeded(observation.runs_before, &repeat.run_id));
            repeats.push(Repeat { run_id: new_run.id.clone(), must_add_effect });
        }
    }

    /// Ignores a cancellation that races with a worker, since either result is then correct.
    fn record_cancellation(&mut self, run: &Run) {
        let is_unstarted = self.downtime.as_ref().is_some_and(|downtime| !downtime.earlier_run_ids.contains(&run.id));
        if is_unstarted {
            self.unstarted_run_ids.insert(run.id.clone());
        }
        if is_unstarted || self.is_known_without_effect(run.logical_run) {
            self.get_expectation(run.logical_run).cancelled_run_ids.insert(run.id.clone());
        }
    }

    fn lift_cancellations(&mut self, selector: &DeadLetterSelector) {
        let is_by_id = matches!(selector, DeadLetterSelector::Id(_));
        for ((task, _), expectation) in &mut self.expectations {
            expectation
                .cancelled_run_ids
                .retain(|id| !selector.matches(*task, id) || (!is_by_id && self.unstarted_run_ids.contains(id)));
        }
    }

    fn is_known_without_effect(&self, logical_run: LogicalRun) -> bool {
        self.downtime.as_ref().is_some_and(|downtime| !downtime.logical_runs_with_effects.contains(&logical_run))
    }

    fn get_expectation(&mut self, logical_run: LogicalRun) -> &mut Expectation {
        self.expectations.entry(logical_run).or_default()
    }
}

fn find_new_run<'a>(observation: &Observation<'a>, logical_run: LogicalRun) -> Option<&'a Run> {
    filter_runs(observation.runs_after, logical_run)
        .find(|run| observation.runs_before.iter().all(|before| before.id != run.id))
}
