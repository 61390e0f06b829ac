//! What a run keeps of the backfill or rerun that created it.

use std::collections::BTreeSet;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct RepairScope {
    /// Every run of the repair has this sequence number or a higher one.
    pub first_sequence_number: i64,
    pub policy: DependencyPolicy,
    /// The tasks without a cron for which this run, and the runs that it causes, create no run.
    pub excluded_tasks: BTreeSet<String>,
}

/// Which runs in its dependency windows a run waits for. The later variants wait for fewer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum DependencyPolicy {
    #[default]
    All,
    /// Ignores the times that have no run, or only runs that were abandoned before the repair. The run repeats one that
    /// did without them, or whose parents have been pruned.
    Existing,
    /// Only the runs that were created since the repair began.
    SameRepair,
    /// As `SameRepair`, without the earlier runs of its own task.
    OtherTasks,
}
