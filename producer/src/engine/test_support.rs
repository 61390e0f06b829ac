//! Builders of runs and timestamps for unit tests.

use jiff::Timestamp;

use crate::model::{ConcurrencyGroup, Run, RunOrigin, RunState};

/// Returns the timestamp `seconds` after the Unix epoch.
pub fn at_second(seconds: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + jiff::SignedDuration::from_secs(seconds)
}

/// Builds a scheduled run of `task` at second 0, with the id `{task}#{sequence_number}`.
pub fn build_run(task: &str, sequence_number: i64, state: RunState) -> Run {
    let (id, now) = (format!("{task}#{sequence_number}"), at_second(0));
    Run { sequence_number, state, ..Run::new(id, task, now, RunOrigin::Schedule, ConcurrencyGroup::Scheduled, now) }
}
