//! How often a schedule fires. It is a property of the cron, so neither daylight saving nor an edit distorts it.

use jiff::{SignedDuration, Timestamp};

use super::schedule::EffectiveSchedule;
use super::time_range::{TimeRange, decrement_time};

impl EffectiveSchedule {
    /// Returns the shortest interval between fire times at `time`. The intersection of several crons fires at most as
    /// often as the least frequent one.
    pub(super) fn find_interval_at(&self, time: Timestamp) -> Option<SignedDuration> {
        self.iter_crons_at(time).filter_map(|(schedule, _)| schedule.get_shortest_interval()).max()
    }

    /// Returns the largest value of [`Self::find_interval_at`] from `time` on.
    pub(super) fn find_longest_interval_since(&self, time: Timestamp) -> Option<SignedDuration> {
        self.iter_crons_since(time).filter_map(|(schedule, _)| schedule.get_shortest_interval()).max()
    }

    pub fn iter_within(&self, range: TimeRange) -> impl Iterator<Item = Timestamp> {
        self.iter_after(decrement_time(range.first)).take_while(move |time| *time <= range.last)
    }
}
