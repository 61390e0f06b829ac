//! The operator's commands, as command-line arguments and as API requests.

use std::ops::RangeInclusive;

use serde_json::{Value, json};

use super::history::Run;
use super::target::Task;
use crate::faults::fixture::format_instant;

const MARK_NOTE: &str = "fixed";

#[derive(Debug, Clone)]
pub enum Command {
    Trigger { task: Task, instant: i64 },
    Backfill { task: Task, instants: RangeInclusive<i64>, is_repeat: bool, parallel: Option<u32> },
    CancelBackfill(i64),
    Rerun(Run),
    Cancel(Run),
    Mark(Run),
    Redrive(DeadLetterSelector),
    Purge(DeadLetterSelector),
    Pause(Task),
    Resume(Task),
}

#[derive(Debug, Clone)]
pub enum DeadLetterSelector {
    All,
    Task(Task),
    Id(String),
}

impl DeadLetterSelector {
    pub fn matches(&self, task: Task, run_id: &str) -> bool {
        match self {
            Self::All => true,
            Self::Task(selected_task) => *selected_task == task,
            Self::Id(selected_id) => selected_id == run_id,
        }
    }

    fn format_arguments(&self) -> String {
        match self {
            Self::All => "--all".into(),
            Self::Task(task) => format!("--task {}", task.key()),
            Self::Id(id) => id.clone(),
        }
    }

    fn to_json(&self) -> Value {
        match self {
            Self::All => json!({"all": true}),
            Self::Task(task) => json!({"task": task.key()}),
            Self::Id(id) => json!({"ids": [id]}),
        }
    }
}

/// How a command reaches sqlstamp.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Interface {
    Api,
    Cli,
    /// The command line, whose process crashes at this failpoint.
    CrashingCli(&'static str),
    /// The command line, with settings whose store is unavailable.
    BrokerOnlyCli,
}

impl Command {
    pub fn get_name(&self) -> &'static str {
        match self {
            Self::Trigger { .. } => "trigger",
            Self::Backfill { .. } => "backfill",
            Self::Rerun(_) => "rerun",
            Self::Cancel(_) | Self::CancelBackfill(_) => "cancel",
            Self::Mark(_) => "mark",
            Self::Redrive(_) => "redrive",
            Self::Purge(_) => "purge",
            Self::Pause(_) | Self::Resume(_) => "pause",
        }
    }

    /// Returns the arguments, separated by spaces.
    pub fn format_arguments(&self) -> String {
        match self {
            Self::Trigger { task, instant } => format!("trigger {} --at {}", task.key(), format_instant(*instant)),
            Self::Backfill { task, instants, is_repeat, parallel } => format!(
                "backfill {} --from {} --to {}{}{}",
                task.key(),
                format_instant(*instants.start()),
                format_instant(*instants.end()),
                if *is_repeat { " --rerun" } else { "" },
                parallel.map(|count| format!(" --parallel {count}")).unwrap_or_default(),
            ),
            Self::CancelBackfill(number) => format!("cancel --backfill {number}"),
            Self::Rerun(run) => format!("rerun {}", run.id),
            Self::Cancel(run) => format!("cancel {}", run.id),
            Self::Mark(run) => format!("mark {} --succeeded --note {MARK_NOTE}", run.id),
            Self::Redrive(selector) => format!("dlq redrive {}", selector.format_arguments()),
            Self::Purge(selector) => format!("dlq purge {}", selector.format_arguments()),
            Self::Pause(task) => format!("pause {}", task.key()),
            Self::Resume(task) => format!("resume {}", task.key()),
        }
    }

    /// Returns the path and the body of the POST request.
    pub fn to_request(&self) -> (String, Value) {
        match self {
            Self::Trigger { task, instant } => {
                (format!("/tasks/{}/runs", task.key()), json!({"at": format_instant(*instant)}))
            }
            Self::Backfill { task, instants, is_repeat, parallel } => {
                let [from, to] = [*instants.start(), *instants.end()].map(format_instant);
                let body = json!({"from": from, "to": to, "rerun": is_repeat, "parallel": parallel});
                (format!("/tasks/{}/backfills", task.key()), body)
            }
            Self::CancelBackfill(number) => (format!("/backfills/{number}/cancel"), json!({})),
            Self::Rerun(run) => (format!("/runs/{}/rerun", run.id), json!({})),
            Self::Cancel(run) => (format!("/runs/{}/cancel", run.id), json!({})),
            Self::Mark(run) => (format!("/runs/{}/mark", run.id), json!({"state": "succeeded", "note": MARK_NOTE})),
            Self::Redrive(selector) => ("/dead-letters/redrive".into(), selector.to_json()),
            Self::Purge(selector) => ("/dead-letters/purge".into(), selector.to_json()),
            Self::Pause(task) => (format!("/tasks/{}/pause", task.key()), json!({})),
            Self::Resume(task) => (format!("/tasks/{}/resume", task.key()), json!({})),
        }
    }

    /// Returns whether the command changed anything, given its successful `response` and the runs before it.
    pub fn has_changed_state(&self, response: &Value, runs_before: &[Run]) -> bool {
        let is_positive = |field: &str| response[field].as_u64() > Some(0);
        match self {
            Self::Trigger { .. } => runs_before.iter().all(|run| response["id"] != run.id),
            Self::Backfill { .. } => is_positive("created"),
            Self::CancelBackfill(_) => is_positive("cancelled"),
            Self::Rerun(_) => true,
            Self::Cancel(run) => run.state != "cancelled",
            Self::Mark(run) => !run.has_succeeded(),
            Self::Redrive(_) | Self::Purge(_) => ["done", "redriven", "purged"].into_iter().any(is_positive),
            Self::Pause(_) | Self::Resume(_) => response["changed"] == true,
        }
    }
}
