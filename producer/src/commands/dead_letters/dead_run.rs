//! A dead run as the dead-letter commands hold it in memory.

use jiff::Timestamp;

use crate::model::Run;

pub const RUNS_PER_TRANSACTION: usize = 1000;

/// The fields of a dead run that these commands need. It is smaller than a `Run`, since there may be very many.
pub struct DeadRun {
    pub id: String,
    pub task: String,
    pub scheduled_for: Timestamp,
    pub redrive_count: u32,
    pub has_body: bool,
}

impl From<Run> for DeadRun {
    fn from(run: Run) -> Self {
        Self {
            redrive_count: run.events.redrive_count(),
            has_body: run.has_body(),
            scheduled_for: run.scheduled_for,
            id: run.id,
            task: run.task,
        }
    }
}
