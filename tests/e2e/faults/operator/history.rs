//! The runs that sqlstamp reports. The test selects its arguments from them, and compares them with the effects.

use jiff::Timestamp;
use serde_json::Value;

use super::target::{LogicalRun, Task};

#[derive(Debug, Clone)]
pub struct Run {
    pub id: String,
    pub logical_run: LogicalRun,
    pub state: String,
    pub backfill: Option<i64>,
    pub created_at: Timestamp,
    pub error: Option<String>,
}

impl Run {
    /// Parses an object of `runs --json` or `GET /runs`.
    pub fn from_json(run: &Value) -> Self {
        let get_text = |field: &str| run[field].as_str().unwrap_or_else(|| panic!("no `{field}` in {run}"));
        let parse_time = |field| get_text(field).parse::<Timestamp>().unwrap();
        Self {
            id: get_text("id").into(),
            logical_run: (Task::from_key(get_text("task")), parse_time("scheduled_for").as_second()),
            state: get_text("state").into(),
            backfill: run["backfill"].as_i64(),
            created_at: parse_time("created_at"),
            error: run["error"].as_str().map(String::from),
        }
    }

    pub fn has_succeeded(&self) -> bool {
        self.state == "succeeded"
    }

    pub fn has_failed(&self) -> bool {
        ["dead", "cancelled", "purged", "skipped"].contains(&&*self.state)
    }

    pub fn is_terminal(&self) -> bool {
        self.has_succeeded() || self.has_failed()
    }

    /// Whether the run's error says that the worker could not learn the outcome of a COMMIT.
    pub fn has_unknown_outcome(&self) -> bool {
        self.error.as_ref().is_some_and(|error| error.contains("may have committed"))
    }
}

pub fn filter_runs(runs: &[Run], logical_run: LogicalRun) -> impl Iterator<Item = &Run> + Clone {
    runs.iter().filter(move |run| run.logical_run == logical_run)
}

pub fn has_succeeded(runs: &[Run], run_id: &str) -> bool {
    runs.iter().any(|run| run.id == run_id && run.has_succeeded())
}
