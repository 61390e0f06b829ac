//! A backfill: the runs of one or more tasks over a range of fire times.

use jiff::Timestamp;
use serde::Serialize;

use super::run_state::RunState;
use super::state_counts::StateCounts;

#[derive(Debug, Clone, Serialize)]
pub struct Backfill {
    pub number: i64,
    pub task: String,
    /// The further tasks that the backfill has planned runs for, parents first.
    pub other_tasks: Vec<String>,
    /// The first fire time of `task`.
    pub from: Timestamp,
    /// The last fire time.
    pub to: Timestamp,
    /// Maximum number of active runs of each task.
    pub parallel: i64,
    pub created_at: Timestamp,
    /// Counts the runs of `task` and `other_tasks`, not those of tasks that only follow them.
    pub runs: StateCounts,
}

impl Backfill {
    pub fn iter_tasks(&self) -> impl Iterator<Item = &str> {
        [&self.task].into_iter().chain(&self.other_tasks).map(String::as_str)
    }

    /// False if every run has ended, or if some are dead and all the others wait.
    pub fn can_progress(&self) -> bool {
        let has_dead_runs = self.runs[RunState::Dead] > 0;
        self.runs.sum_where(|state| !state.is_terminal()) > if has_dead_runs { self.runs[RunState::Waiting] } else { 0 }
    }
}
