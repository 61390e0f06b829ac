//! An inclusive range of scheduled times.

use std::collections::BTreeSet;

use itertools::Itertools;
use jiff::Timestamp;

use super::instant::TIMESTAMP_RESOLUTION;

/// Empty if `first` is after `last`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TimeRange {
    pub first: Timestamp,
    pub last: Timestamp,
}

impl TimeRange {
    pub const EMPTY: Self = Self { first: Timestamp::MAX, last: Timestamp::MIN };

    pub fn from_instant(time: Timestamp) -> Self {
        Self { first: time, last: time }
    }

    pub fn is_empty(self) -> bool {
        self.first > self.last
    }

    pub fn is_instant(self) -> bool {
        self.first == self.last
    }

    pub fn contains(self, time: Timestamp) -> bool {
        (self.first..=self.last).contains(&time)
    }

    /// Iterates over those of `times` that the range contains.
    pub fn select_from(self, times: &BTreeSet<Timestamp>) -> impl Iterator<Item = Timestamp> {
        times.range(self.first..).copied().take_while(move |time| *time <= self.last)
    }

    pub fn contains_any(self, times: &BTreeSet<Timestamp>) -> bool {
        self.select_from(times).next().is_some()
    }

    /// Returns disjoint ranges, in ascending order, that contain the same times as `ranges`.
    pub fn merge(ranges: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let merge_adjacent = |earlier: Self, later: Self| match later.first <= increment_time(earlier.last) {
            true => Ok(Self { last: earlier.last.max(later.last), ..earlier }),
            false => Err((earlier, later)),
        };
        ranges.into_iter().filter(|range| !range.is_empty()).sorted().coalesce(merge_adjacent).collect()
    }
}

/// Returns the next time that the store can represent, or `time` if there is none.
pub fn increment_time(time: Timestamp) -> Timestamp {
    time.checked_add(TIMESTAMP_RESOLUTION).unwrap_or(time)
}

/// Returns the previous time that the store can represent, or `time` if there is none.
pub fn decrement_time(time: Timestamp) -> Timestamp {
    time.checked_sub(TIMESTAMP_RESOLUTION).unwrap_or(time)
}
