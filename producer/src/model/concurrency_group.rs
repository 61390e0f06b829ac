//! The groups in which a task's runs are counted and released.

/// Each task has its own groups. A group releases its ready runs in order of scheduled time. In addition to a group's
/// own limit, runs with equal parameters share the task's `max_active` across groups.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum ConcurrencyGroup {
    /// Triggers and external runs. The group has no limit of its own.
    #[default]
    OnDemand,
    /// Reruns and redrives. The group has no limit of its own.
    Repair,
    /// Limited by the task's `max_active`, and by a pause.
    Scheduled,
    /// Limited by the `--parallel` of the backfill with this number.
    Backfill(i64),
}

impl ConcurrencyGroup {
    /// The value of the store's `line` column.
    pub(crate) fn to_number(self) -> i64 {
        match self {
            Self::Repair => -2,
            Self::OnDemand => -1,
            Self::Scheduled => 0,
            Self::Backfill(number) => number,
        }
    }

    pub(crate) fn from_number(number: i64) -> Self {
        match number {
            ..-1 => Self::Repair,
            -1 => Self::OnDemand,
            0 => Self::Scheduled,
            1.. => Self::Backfill(number),
        }
    }

    /// True if the group's runs get a free slot before those of backfills, reruns and redrives.
    pub(crate) fn is_live(self) -> bool {
        matches!(self, Self::OnDemand | Self::Scheduled)
    }

    pub(crate) fn has_own_limit(self) -> bool {
        matches!(self, Self::Scheduled | Self::Backfill(_))
    }

    pub fn backfill_number(self) -> Option<i64> {
        if let Self::Backfill(number) = self { Some(number) } else { None }
    }
}
