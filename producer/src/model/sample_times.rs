//! Scheduled times that stand for all of a task's future runs in a check.

use itertools::{Itertools, iproduct};
use jiff::{SignedDuration, Timestamp};

use super::task::Task;

const NEXT_FIRE_TIME_COUNT: usize = 32;
const SEASON: SignedDuration = SignedDuration::from_hours(91 * 24);
const STEP: SignedDuration = SignedDuration::from_mins(30);

impl Task {
    /// Returns the next fire times, and the first one after each half hour of a day in each of the next four seasons. A
    /// task without a schedule may run at any time, so those half hours themselves are returned.
    pub fn sample_run_times(&self, now: Timestamp) -> Vec<Timestamp> {
        let start = Timestamp::from_second(now.as_second() - now.as_second() % STEP.as_secs()).unwrap_or(now);
        let half_hours = iproduct!(0..4, 1..=48).map(|(season, step)| start + SEASON * season + STEP * step);
        let find_run_time =
            |time| if self.schedule.is_empty() { Some(time) } else { self.schedule.find_next_fire_time(time) };
        self.schedule
            .iter_after(now)
            .take(NEXT_FIRE_TIME_COUNT)
            .chain(half_hours.filter_map(find_run_time))
            .unique()
            .collect()
    }
}
