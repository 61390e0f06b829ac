//! The time unit of a calendar's cells, and the row and column arithmetic for each unit.

use itertools::Itertools;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use producer::model::EffectiveSchedule;

/// The number of fire times or runs whose spacing selects the scale.
pub const SCALE_SAMPLE_SIZE: usize = 12;

/// The duration of one cell. A row spans the next larger unit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Scale {
    Second,
    Minute,
    Hour,
    Day,
}

impl Scale {
    /// Selects the scale from the latest fire times before `now`. Returns `None` if there are none.
    pub fn from_schedule(schedule: &EffectiveSchedule, now: Timestamp) -> Option<Self> {
        let fire_times = schedule.iter_before(now).take(SCALE_SAMPLE_SIZE).collect_vec();
        (!fire_times.is_empty()).then(|| Self::from_median_interval(&fire_times))
    }

    /// Selects the scale of an on-demand task from the scheduled times of its runs, newest first. On-demand runs come
    /// in bursts, so the scale is never finer than an hour.
    pub fn from_run_times(run_times: &[Timestamp], now: Timestamp) -> Self {
        let has_recent_run = run_times.first().is_some_and(|latest| now.duration_since(*latest).as_hours() < 24);
        if has_recent_run && Self::from_median_interval(run_times) != Self::Day { Self::Hour } else { Self::Day }
    }

    fn from_median_interval(times: &[Timestamp]) -> Self {
        let intervals = times.array_windows().map(|[first, second]| second.duration_since(*first).as_secs().abs());
        let interval_seconds = intervals.sorted_unstable().collect_vec();
        match interval_seconds.get(interval_seconds.len() / 2) {
            Some(..30) => Self::Second,
            Some(30..600) => Self::Minute,
            Some(600..43_200) => Self::Hour,
            _ => Self::Day,
        }
    }

    pub fn column_count(self) -> usize {
        match self {
            Self::Second | Self::Minute => 60,
            Self::Hour => 24,
            Self::Day => 31,
        }
    }

    pub fn row_count(self) -> usize {
        if self == Self::Hour { 10 } else { 6 }
    }

    pub fn find_column_index(self, time: Timestamp, time_zone: &TimeZone) -> usize {
        let local_time = time_zone.to_datetime(time);
        let index = match self {
            Self::Second => local_time.second(),
            Self::Minute => local_time.minute(),
            Self::Hour => local_time.hour(),
            Self::Day => local_time.day() - 1,
        };
        index as usize
    }

    /// Returns the start of the row that contains `time`.
    pub fn find_row_start(self, time: Timestamp, time_zone: &TimeZone) -> Result<Timestamp, jiff::Error> {
        let local_time = time_zone.to_datetime(time);
        let since_minute = SignedDuration::new(local_time.second().into(), local_time.subsec_nanosecond());
        let start = match self {
            Self::Second => time.checked_sub(since_minute)?,
            Self::Minute => time.checked_sub(since_minute + SignedDuration::from_mins(local_time.minute().into()))?,
            Self::Hour => time_zone.to_timestamp(local_time.date().at(0, 0, 0, 0))?,
            Self::Day => time_zone.to_timestamp(local_time.date().first_of_month().at(0, 0, 0, 0))?,
        };
        Ok(start.min(time))
    }

    pub fn find_next_row_start(self, row_start: Timestamp, time_zone: &TimeZone) -> Result<Timestamp, jiff::Error> {
        let cell_seconds = match self {
            Self::Second => 1,
            Self::Minute => 60,
            Self::Hour => 3600,
            Self::Day => 86_400,
        };
        // Days and months vary in length, but 1.5 nominal rows after `row_start` is always in the next row.
        let offset = SignedDuration::from_secs(cell_seconds * self.column_count() as i64 * 3 / 2);
        self.find_row_start(row_start.checked_add(offset)?, time_zone)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

    fn generate_times(interval_seconds: i64) -> Vec<Timestamp> {
        (0..5).map(|index| NOW - SignedDuration::from_secs(index * interval_seconds)).collect()
    }

    #[test]
    fn scale_follows_the_median_interval() {
        let scales = [29, 30, 600, 43_200].map(|seconds| Scale::from_median_interval(&generate_times(seconds)));
        assert_eq!(scales, [Scale::Second, Scale::Minute, Scale::Hour, Scale::Day]);
    }

    #[test]
    fn on_demand_task_uses_hours_only_while_it_has_recent_runs() {
        assert_eq!(Scale::from_run_times(&generate_times(1), NOW), Scale::Hour);
        assert_eq!(Scale::from_run_times(&generate_times(1), NOW + SignedDuration::from_hours(24)), Scale::Day);
        assert_eq!(Scale::from_run_times(&[], NOW), Scale::Day);
    }

    #[test]
    fn rows_follow_local_days_and_months_of_any_length() {
        let time_zone = TimeZone::get("Europe/Berlin").unwrap();
        for (scale, row_start, expected) in [
            (Scale::Hour, "2027-10-31T00:00:00+02:00", "2027-11-01T00:00:00+01:00"),
            (Scale::Day, "2027-02-01T00:00:00+01:00", "2027-03-01T00:00:00+01:00"),
        ] {
            let actual = scale.find_next_row_start(row_start.parse().unwrap(), &time_zone).unwrap();
            assert_eq!(actual, expected.parse().unwrap());
        }
    }
}
