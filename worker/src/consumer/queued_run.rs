//! A run that the worker has received and not yet finalized.

use std::sync::Arc;
use std::time::Instant;

use crate::run_context::RunContext;
use crate::tasks::sql::BatchableWrite;

/// A decoded run. `D` is its unacknowledged delivery, which the dispatcher does not inspect.
pub struct QueuedRun<D> {
    pub run: Arc<RunContext>,
    pub in_flight: D,
    /// `Some` while the run may join a group.
    pub batchable_write: Option<Arc<BatchableWrite>>,
    pub waiting_since: Instant,
    /// `Some` while the run counts towards the limit of a concurrency key, or waits for it.
    pub membership: Option<GroupMembership>,
}

#[derive(Debug, Clone, Copy)]
pub struct GroupMembership {
    pub group_id: u64,
    pub rank: Rank,
}

/// Orders the runs of one concurrency key. Both fields are Unix times in microseconds, and `arrival` is unique.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub position: i64,
    pub arrival: i64,
}

impl<D> QueuedRun<D> {
    pub fn new(run: RunContext, in_flight: D, now: Instant) -> Self {
        Self { run: Arc::new(run), in_flight, batchable_write: None, waiting_since: now, membership: None }
    }
}
