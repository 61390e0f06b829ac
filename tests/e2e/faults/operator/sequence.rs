//! Executes one random sequence, lets the system become idle, and checks the invariants.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Instant;

use fastrand::Rng;
use itertools::Itertools;
use jiff::Timestamp;
use testkit::{DEFAULT_TIMEOUT, wait_until};

use super::command::{Command, DeadLetterSelector, Interface};
use super::deployment::{Deployment, Fault};
use super::generator::{Generator, INSTANT_WINDOW, Step};
use super::history::{Run, filter_runs};
use super::invariants::{Violation, ViolationKind, find_violations};
use super::model::{Model, Observation};
use super::target::{TargetState, Task};
use crate::faults::fixture::format_instant;

/// The window of instants advances by one after this many actions.
const ACTIONS_PER_INSTANT: usize = 6;
const FIRST_INSTANT: i64 = 1_600_000_020;
const INSTANTS_PER_SEQUENCE: i64 = 60;
/// The runs that a listing requests beyond those already known.
const LISTING_MARGIN: usize = 20;

/// Counters by name, which show what the sequences exercised.
#[derive(Debug, Default)]
pub struct Statistics(pub BTreeMap<String, usize>);

impl Statistics {
    pub fn add(&mut self, name: &str, count: usize) {
        *self.0.entry(name.into()).or_default() += count;
    }

    pub fn get(&self, name: &str) -> usize {
        self.0.get(name).copied().unwrap_or(0)
    }
}

pub struct Sequence<'a> {
    deployment: &'a mut Deployment,
    statistics: &'a mut Statistics,
    seed: u64,
    first_instant: i64,
    started_at: Timestamp,
    model: Model,
    /// The latest listing of the runs that this sequence created, the last stored first.
    runs: Vec<Run>,
    log: Vec<String>,
}

impl<'a> Sequence<'a> {
    /// Each `index` of one deployment has instants of its own, so sequences are independent.
    pub fn new(deployment: &'a mut Deployment, statistics: &'a mut Statistics, seed: u64, index: usize) -> Self {
        Self {
            deployment,
            statistics,
            seed,
            first_instant: FIRST_INSTANT + index as i64 * INSTANTS_PER_SEQUENCE + INSTANT_WINDOW,
            started_at: Timestamp::now(),
            model: Model::default(),
            runs: Vec::new(),
            log: Vec::new(),
        }
    }

    /// Returns the violations. If there are any, or on a panic, it prints the seed and the steps.
    pub fn run(mut self, total_action_count: usize) -> Vec<Violation> {
        // Each combination of broker and store gets another sequence from one seed.
        let mut rng = Rng::with_seed(self.seed ^ (self.deployment.combination_index << 32));
        self.start(&mut rng);
        let mut action_count = 0;
        while action_count < total_action_count {
            self.statistics.add("failpoint crashes", self.deployment.restart_crashed_processes());
            let generator = Generator {
                // A fork for each step keeps the later steps' random numbers independent of timing.
                rng: rng.fork(),
                first_instant: self.first_instant + (action_count / ACTIONS_PER_INSTANT) as i64,
                runs: &self.runs,
                has_workers: self.deployment.has_workers(),
                has_scheduler: self.deployment.has_scheduler(),
                has_api: self.deployment.find_api_url().is_some(),
                is_target_disconnected: self.deployment.is_target_disconnected(),
            };
            action_count += usize::from(self.execute_step(generator.choose_step()));
        }
        self.inject_fault(Fault::RestoreConnections);
        self.inject_fault(Fault::KillScheduler);
        self.inject_fault(Fault::StopWorkers { is_graceful: true });
        // A pause holds back a task's scheduled runs.
        self.deployment.run_cli("resume pay refresh", "").unwrap();
        let mut violations = self.check_when_idle();
        let repair_violations = self.repair_and_check(total_action_count);
        if violations.is_empty() {
            violations = repair_violations;
        }
        self.finish();
        if !violations.is_empty() {
            self.print_log();
        }
        violations
    }

    /// Most sequences start with dead letters to work on.
    fn start(&mut self, rng: &mut Rng) {
        self.deployment.run_cli("pause pay refresh", "").unwrap();
        self.inject_fault(Fault::RestartScheduler { failpoint: "" });
        self.inject_fault(Fault::RestartWorkers { failpoint: "" });
        for task in Task::ALL.into_iter().filter(|_| rng.u8(..4) > 0) {
            self.set_target_state(task, TargetState::PermanentError);
            let instants = self.first_instant..=self.first_instant + INSTANT_WINDOW - 1;
            self.backfill_instants(task, instants);
        }
        wait_until("the first runs to end", || {
            self.refresh_runs();
            self.runs.iter().all(|run| run.backfill.is_none() || run.is_terminal())
        });
    }

    /// Returns whether `step` is an action of the operator.
    fn execute_step(&mut self, step: Step) -> bool {
        let (name, has_changed_state) = match step {
            Step::Command(command, interface) => {
                self.statistics.add(if interface == Interface::Api { "API commands" } else { "CLI commands" }, 1);
                self.statistics.add("commands without a scheduler", usize::from(!self.deployment.has_scheduler()));
                (command.get_name(), self.execute_command(&command, interface))
            }
            Step::SetTargetState(task, state) => ("target", self.set_target_state(task, state)),
            Step::Fault(fault) => {
                self.statistics.add("faults", 1);
                self.inject_fault(fault);
                return false;
            }
            Step::Sleep(duration) => {
                std::thread::sleep(duration);
                return false;
            }
        };
        self.statistics.add("actions", 1);
        self.statistics.add("effective actions", usize::from(has_changed_state));
        self.statistics.add(&format!("effective: {name}"), usize::from(has_changed_state));
        true
    }

    /// Returns whether the command changed anything.
    fn execute_command(&mut self, command: &Command, interface: Interface) -> bool {
        let response = self.deployment.execute_command(command, interface);
        let runs_before = self.runs.clone();
        let has_changed_state =
            response.as_ref().is_ok_and(|response| command.has_changed_state(response, &runs_before));
        let summary = match &response {
            Ok(response) if response["id"].is_string() => format!("{} {}", response["id"], response["state"]),
            Ok(response) => response.to_string(),
            Err(error) => format!("error: {error}"),
        };
        self.append_log(format!("{} [{interface:?}] -> {summary}", command.format_arguments()));
        // The model identifies the runs that a command created or ended by comparing listings.
        if !matches!(command, Command::Redrive(_) | Command::Purge(_) | Command::Pause(_)) {
            self.refresh_runs();
        }
        let (is_accepted, runs_before, runs_after) = (response.is_ok(), &runs_before, &self.runs);
        self.model.record_command(&Observation { command, is_accepted, runs_before, runs_after });
        has_changed_state
    }

    fn backfill_instants(&mut self, task: Task, instants: RangeInclusive<i64>) {
        self.execute_command(&Command::Backfill { task, instants, is_repeat: false, parallel: None }, Interface::Cli);
    }

    fn set_target_state(&mut self, task: Task, state: TargetState) -> bool {
        self.append_log(format!("target of {}: {state:?}", task.key()));
        self.deployment.target.set_state(task, state)
    }

    fn inject_fault(&mut self, fault: Fault) {
        self.append_log(format!("{fault:?}"));
        self.deployment.inject_fault(fault);
        match fault {
            Fault::StopWorkers { .. } => {
                self.refresh_runs();
                self.model.record_workers_stopped(&self.runs, &self.deployment.target.list_effects());
            }
            Fault::RestartWorkers { .. } => self.model.record_workers_started(),
            _ => {}
        }
    }

    fn refresh_runs(&mut self) {
        let mut limit = self.runs.len() + LISTING_MARGIN;
        wait_until("a complete listing of the runs", || {
            let Ok(mut runs) = self.deployment.list_runs(limit) else { return false };
            runs.retain(|run| run.created_at >= self.started_at);
            let is_complete = runs.len() < limit;
            (self.runs, limit) = (runs, limit * 2);
            is_complete
        });
    }

    /// Several iterations may be needed, because a broker's depth omits the messages that a killed process held.
    fn check_when_idle(&mut self) -> Vec<Violation> {
        self.append_log("up --until-idle".into());
        self.model.record_workers_started();
        let started = Instant::now();
        loop {
            self.deployment.run_until_idle();
            self.refresh_runs();
            if self.runs.iter().all(Run::is_terminal) || started.elapsed() > DEFAULT_TIMEOUT / 2 {
                break;
            }
        }
        let violations = find_violations(&self.model, &self.runs, &self.deployment.target.list_effects());
        violations.iter().for_each(|violation| self.log_violation(violation));
        violations
    }

    /// Repairs every instant in the two usual ways at once, which must resolve each failure and unknown outcome.
    fn repair_and_check(&mut self, action_count: usize) -> Vec<Violation> {
        let unknown_count = self.runs.iter().filter(|run| run.has_unknown_outcome()).count();
        self.statistics.add("unknown outcomes", unknown_count);
        let last_instant = self.first_instant + (action_count / ACTIONS_PER_INSTANT) as i64 + INSTANT_WINDOW - 1;
        let instants = self.first_instant..=last_instant;
        for task in Task::ALL {
            self.set_target_state(task, TargetState::Working);
            self.backfill_instants(task, instants.clone());
        }
        self.execute_command(&Command::Redrive(DeadLetterSelector::All), Interface::Cli);
        let mut violations = self.check_when_idle();
        for logical_run in Task::ALL.into_iter().cartesian_product(instants) {
            if !filter_runs(&self.runs, logical_run).any(Run::has_succeeded) {
                let violation = Violation { kind: ViolationKind::FailedRepair, logical_run };
                self.log_violation(&violation);
                violations.push(violation);
            }
        }
        violations
    }

    fn finish(&mut self) {
        self.statistics.add("runs", self.runs.len());
        self.statistics.add("effects", self.deployment.target.list_effects().len());
        for expectation in self.model.expectations.values() {
            self.statistics.add("repeats", expectation.repeats.len());
            self.statistics.add("cancellations before start", expectation.cancelled_run_ids.len());
        }
        self.deployment.target.delete_effects();
    }

    fn log_violation(&mut self, &Violation { kind, logical_run }: &Violation) {
        let (task, instant) = logical_run;
        let mut lines = vec![format!("VIOLATION {kind:?}: {}@{}", task.key(), format_instant(instant))];
        lines.extend(self.model.expectations.get(&logical_run).map(|expectation| format!("{expectation:?}")));
        for effect in self.deployment.target.list_effects().iter().filter(|effect| effect.logical_run == logical_run) {
            let [start, end] =
                [effect.started_at, effect.ended_at].map(|time| Timestamp::from_microsecond(time).unwrap());
            lines.push(format!("effect from {start} to {end}"));
        }
        for run in filter_runs(&self.runs, logical_run) {
            let detail = self.deployment.run_cli(&format!("show {}", run.id), "").unwrap().remove(0);
            lines.push(format!("{} is {}: {} {}", run.id, run.state, detail["reason"], detail["steps"]));
        }
        self.append_log(lines.join("\n    "));
    }

    fn append_log(&mut self, line: String) {
        self.log.push(format!("{} {line}", Timestamp::now().strftime("%T%.3f")));
    }

    fn print_log(&self) {
        println!("--- SQLSTAMP_FAULT_SEED={}\n{}", self.seed, self.log.join("\n"));
    }
}

impl Drop for Sequence<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.print_log();
        }
    }
}
