//! The facts about a finished attempt that logs, metrics, spans and reports need.

use std::time::Duration;

use jiff::Timestamp;

#[derive(Debug, Clone, Copy)]
pub struct AttemptSummary {
    pub started_at: Timestamp,
    pub duration: Duration,
    /// True if a `running` log line has already recorded the run's SQL.
    pub is_start_logged: bool,
    /// The number of runs that shared the commit, including this one.
    pub group_size: usize,
}
