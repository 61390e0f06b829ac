//! Chooses the random steps of a sequence.

use std::time::Duration;

use fastrand::Rng;

use super::command::{Command, DeadLetterSelector, Interface};
use super::deployment::Fault;
use super::history::Run;
use super::target::{TargetState, Task};

/// A command addresses one of this many consecutive instants, so that commands meet on the same ones.
pub const INSTANT_WINDOW: i64 = 4;

const WORKER_FAILPOINTS: [&str; 5] = [
    "worker.before_commit",
    "worker.after_commit",
    "worker.after_commit:2",
    "worker.before_report",
    "worker.after_report",
];
const SCHEDULER_FAILPOINTS: [&str; 4] =
    ["relay.after_publish", "recorder.before_commit:2", "recorder.after_commit", "redrive.after_publish"];

pub enum Step {
    Command(Command, Interface),
    SetTargetState(Task, TargetState),
    Fault(Fault),
    /// Lets the processes work.
    Sleep(Duration),
}

/// The state of the sequence that the choice of a step depends on.
pub struct Generator<'a> {
    pub rng: Rng,
    /// The first instant of the current window.
    pub first_instant: i64,
    /// The sequence's runs, the last stored first. They may be out of date, as an operator's screen is.
    pub runs: &'a [Run],
    pub has_workers: bool,
    pub has_scheduler: bool,
    pub has_api: bool,
    pub is_target_disconnected: bool,
}

impl Generator<'_> {
    pub fn choose_step(mut self) -> Step {
        if let Some(recovery) = self.choose_recovery() {
            return Step::Fault(recovery);
        }
        match self.rng.u8(..100) {
            0..16 => Step::Fault(self.choose_fault()),
            16..24 => Step::Sleep(Duration::from_millis(self.rng.u64(20..300))),
            24..34 => {
                use TargetState::{PermanentError, TransientError, Working};
                let state = self.choose([Working, Working, Working, PermanentError, PermanentError, TransientError]);
                Step::SetTargetState(self.choose(Task::ALL), state)
            }
            _ => {
                let command = self.choose_command();
                let interface = self.choose_interface(&command);
                Step::Command(command, interface)
            }
        }
    }

    /// Ends an outage after about eight steps.
    fn choose_recovery(&mut self) -> Option<Fault> {
        match self.rng.u8(..8) {
            0 if !self.has_scheduler => Some(Fault::RestartScheduler { failpoint: "" }),
            1 if !self.has_workers => Some(Fault::RestartWorkers { failpoint: "" }),
            2 if self.is_target_disconnected => Some(Fault::RestoreConnections),
            _ => None,
        }
    }

    fn choose_fault(&mut self) -> Fault {
        match self.rng.u8(..100) {
            0..16 => Fault::KillScheduler,
            16..22 => Fault::RestartScheduler { failpoint: self.choose(SCHEDULER_FAILPOINTS) },
            22..28 => Fault::DropStoreCommitReply,
            28..35 => Fault::DropConnections,
            35..65 => Fault::StopWorkers { is_graceful: self.rng.u8(..3) == 0 },
            65..73 => Fault::DropTargetCommitReply,
            73..81 => Fault::DropTargetCommitReplyAndDisconnect,
            81..85 => Fault::DisconnectTarget,
            _ => Fault::RestartWorkers { failpoint: self.choose(WORKER_FAILPOINTS) },
        }
    }

    /// Returns a trigger if history has no run for the chosen kind of command.
    fn choose_command(&mut self) -> Command {
        let (task, instant) = (self.choose(Task::ALL), self.first_instant + self.rng.i64(0..INSTANT_WINDOW));
        let command = match self.rng.u8(..100) {
            0..8 => None,
            8..28 => Some(Command::Backfill {
                task,
                instants: (instant - self.rng.i64(0..INSTANT_WINDOW))..=instant,
                is_repeat: self.rng.u8(..5) == 0,
                // Overlapping refreshes would double their table.
                parallel: (task == Task::Pay && self.rng.u8(..6) == 0).then_some(3),
            }),
            28..40 => self.choose_run(Run::has_failed).map(Command::Rerun),
            40..44 => self.choose_run(Run::has_succeeded).map(Command::Rerun),
            44..55 => self.choose_run(|run| !run.is_terminal()).map(Command::Cancel),
            55..59 => self.choose_run(is_dead).map(Command::Cancel),
            59..62 => {
                self.choose_run(|run| run.state == "ready").and_then(|run| run.backfill).map(Command::CancelBackfill)
            }
            62..82 => Some(Command::Redrive(self.choose_selector(task))),
            82..87 => Some(Command::Purge(self.choose_selector(task))),
            87..95 => self.choose_run(|run| is_dead(run) || run.state == "cancelled").map(Command::Mark),
            95..98 => Some(Command::Resume(task)),
            _ => Some(Command::Pause(task)),
        };
        command.unwrap_or(Command::Trigger { task, instant })
    }

    fn choose_interface(&mut self, command: &Command) -> Interface {
        match (command, self.rng.u8(..100)) {
            (Command::Redrive(_), 0..30) | (Command::Purge(_), 0..15) => Interface::BrokerOnlyCli,
            (Command::Redrive(_), 30..38) => Interface::CrashingCli("redrive.after_publish"),
            (Command::Purge(_), 30..38) => Interface::CrashingCli("purge.after_report"),
            (Command::Trigger { .. } | Command::Rerun(_), 30..34) => Interface::CrashingCli("trigger.after_commit"),
            (Command::Backfill { .. }, 30..34) => Interface::CrashingCli("backfill.after_commit"),
            (_, 0..30 | 50..) if self.has_api => Interface::Api,
            _ => Interface::Cli,
        }
    }

    fn choose_selector(&mut self, task: Task) -> DeadLetterSelector {
        match self.rng.u8(..3) {
            0 => self.choose_run(is_dead).map_or(DeadLetterSelector::All, |run| DeadLetterSelector::Id(run.id)),
            1 => DeadLetterSelector::Task(task),
            _ => DeadLetterSelector::All,
        }
    }

    /// Chooses a recent run. One choice in ten ignores `is_preferred`, so that each command meets every state.
    fn choose_run(&mut self, is_preferred: fn(&Run) -> bool) -> Option<Run> {
        let accepts_any = self.rng.u8(..10) == 0;
        // A paused task has a skipped run for each fire time, which would crowd out the others.
        let is_candidate = |run: &&Run| accepts_any || (is_preferred(run) && run.state != "skipped");
        self.rng.choice(Vec::from_iter(self.runs.iter().filter(is_candidate).take(8))).cloned()
    }

    fn choose<T, const N: usize>(&mut self, options: [T; N]) -> T {
        self.rng.choice(options).unwrap()
    }
}

fn is_dead(run: &Run) -> bool {
    run.state == "dead"
}
