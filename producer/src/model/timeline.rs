//! Fire times over the life of a task: a sequence of periods, each with the crons of its time.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::instant::TIMESTAMP_RESOLUTION;
use crate::cron::Schedule;

/// Search steps per source after which the sources of a period are assumed to have no common fire time.
const MAX_SEARCH_STEPS: usize = 2000;

/// The `cron` setting of a task.
#[derive(Debug)]
pub struct TaskCron {
    pub(crate) task: String,
    /// The expressions from the settings, joined by ` | `.
    pub source_text: String,
    pub schedule: Schedule,
    pub time_zone: TimeZone,
}

impl TaskCron {
    /// Returns the stored form: the expressions, a space and the name of the time zone.
    pub(crate) fn encode(&self) -> String {
        format!("{} {}", self.source_text.split_whitespace().join(" "), self.time_zone.iana_name().unwrap_or_default())
    }
}

#[derive(Debug, Clone)]
pub(crate) enum FireTimeSource {
    Cron(Arc<TaskCron>),
    /// The ascending times of stored runs whose cron is unknown.
    Listed(Arc<[Timestamp]>),
}

impl FireTimeSource {
    fn to_sort_key(&self) -> (&str, Option<&str>, &[Timestamp]) {
        match self {
            Self::Cron(cron) => (&cron.source_text, cron.time_zone.iana_name(), &[]),
            Self::Listed(times) => ("", None, times),
        }
    }

    fn find_next_fire_time(&self, time: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Cron(cron) => cron.schedule.find_next_fire_time(time, &cron.time_zone),
            Self::Listed(times) => times.get(times.partition_point(|listed| *listed <= time)).copied(),
        }
    }

    fn find_previous_fire_time(&self, time: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Cron(cron) => cron.schedule.find_previous_fire_time(time, &cron.time_zone),
            Self::Listed(times) => times[..times.partition_point(|listed| *listed < time)].last().copied(),
        }
    }
}

impl PartialEq for FireTimeSource {
    fn eq(&self, other: &Self) -> bool {
        self.to_sort_key() == other.to_sort_key()
    }
}

/// Covers the times after the previous period, up to and including `until`. It fires when all of `sources` do.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Period {
    pub until: Timestamp,
    pub sources: Vec<FireTimeSource>,
}

impl Period {
    pub fn iter_crons(&self) -> impl Iterator<Item = &TaskCron> {
        self.sources.iter().filter_map(|source| match source {
            FireTimeSource::Cron(cron) => Some(&**cron),
            FireTimeSource::Listed(_) => None,
        })
    }

    /// Leapfrog search: each source in rotation seeks its nearest fire time from the candidate, until all return the
    /// candidate. `seek` excludes its argument, so the candidate is first moved back by `direction`.
    fn find_common_time(
        &self,
        start: Timestamp,
        direction: SignedDuration,
        seek: impl Fn(&FireTimeSource, Timestamp) -> Option<Timestamp>,
    ) -> Option<Timestamp> {
        let source_count = self.sources.len();
        let mut sources = self.sources.iter().cycle().take(MAX_SEARCH_STEPS * source_count);
        let (mut candidate, mut match_count) = (seek(sources.next()?, start)?, 1);
        while match_count < source_count {
            let fire_time = seek(sources.next()?, candidate.checked_sub(direction).ok()?)?;
            (candidate, match_count) = (fire_time, if fire_time == candidate { match_count + 1 } else { 1 });
        }
        Some(candidate)
    }
}

/// Periods in ascending order. The first has no start, and the last ends at `Timestamp::MAX`. A timeline without
/// periods never fires.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Timeline(Arc<[Period]>);

impl Timeline {
    /// Merges adjacent periods that have the same sources.
    pub fn from_periods(periods: impl IntoIterator<Item = Period>) -> Self {
        let merge_equal = |earlier: Period, later: Period| match earlier.sources == later.sources {
            true => Ok(later),
            false => Err((earlier, later)),
        };
        Self(periods.into_iter().coalesce(merge_equal).collect())
    }

    pub fn from_source(source: FireTimeSource) -> Self {
        Self([Period { until: Timestamp::MAX, sources: vec![source] }].into())
    }

    /// Returns the times that all of `timelines` have. The result is empty if any of them is.
    pub fn intersect(timelines: &[&Self]) -> Self {
        match timelines {
            _ if timelines.iter().any(|timeline| timeline.is_empty()) => return Self::default(),
            [only] => return Self::clone(only),
            _ => {}
        }
        let ends: BTreeSet<Timestamp> =
            timelines.iter().flat_map(|timeline| timeline.periods()).map(|period| period.until).collect();
        Self::from_periods(ends.into_iter().map(|until| {
            let sources = timelines.iter().flat_map(|timeline| &timeline.0[timeline.find_period_index(until)].sources);
            // Thousands of parents usually share a few crons.
            let sources = sources.sorted_by(|a, b| a.to_sort_key().cmp(&b.to_sort_key())).dedup();
            Period { until, sources: sources.cloned().collect() }
        }))
    }

    /// Returns the fire times of `self` up to and including `time`, and those of `later` after it. Neither may be empty.
    pub fn splice(&self, time: Timestamp, later: &Self) -> Self {
        let earlier = self.0[..=self.find_period_index(time)].iter();
        let earlier = earlier.map(|period| Period { until: period.until.min(time), ..period.clone() });
        Self::from_periods(earlier.chain(later.0.iter().filter(|period| period.until > time).cloned()))
    }

    pub fn periods(&self) -> &[Period] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Iterates over the periods from the one that contains `time`.
    pub fn iter_periods_since(&self, time: Timestamp) -> impl Iterator<Item = &Period> {
        self.0[self.find_period_index(time)..].iter()
    }

    /// Iterates over the crons that apply at `time`. If only listed times apply, it takes those of the next period.
    pub fn iter_crons_at(&self, time: Timestamp) -> impl Iterator<Item = &TaskCron> {
        let period = self.iter_periods_since(time).find(|period| period.iter_crons().next().is_some());
        period.into_iter().flat_map(Period::iter_crons)
    }

    pub fn is_fire_time(&self, time: Timestamp) -> bool {
        self.find_next_fire_time(time - TIMESTAMP_RESOLUTION) == Some(time)
    }

    pub fn find_next_fire_time(&self, time: Timestamp) -> Option<Timestamp> {
        let mut start = time;
        self.iter_periods_since(time).find_map(|period| {
            let fire_time = period.find_common_time(start, TIMESTAMP_RESOLUTION, FireTimeSource::find_next_fire_time);
            start = period.until;
            fire_time.filter(|fire_time| *fire_time <= period.until)
        })
    }

    pub fn find_previous_fire_time(&self, time: Timestamp) -> Option<Timestamp> {
        (0..self.0.len().min(self.find_period_index(time) + 1)).rev().find_map(|index| {
            let period = &self.0[index];
            let end = if period.until < time { period.until + TIMESTAMP_RESOLUTION } else { time };
            let fire_time =
                period.find_common_time(end, -TIMESTAMP_RESOLUTION, FireTimeSource::find_previous_fire_time);
            fire_time.filter(|fire_time| index == 0 || *fire_time > self.0[index - 1].until)
        })
    }

    fn find_period_index(&self, time: Timestamp) -> usize {
        self.0.partition_point(|period| period.until < time)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn build_timeline(expression: &str, zone_name: &str) -> Timeline {
        Timeline::from_source(FireTimeSource::Cron(Arc::new(TaskCron {
            task: String::new(),
            source_text: expression.into(),
            schedule: Schedule::parse(&[expression]).unwrap(),
            time_zone: TimeZone::get(zone_name).unwrap(),
        })))
    }

    /// Parses `DD HH:MM` in February 2027, in UTC. The 1st is a Monday.
    pub fn parse_time(text: &str) -> Timestamp {
        format!("2027-02-{text}Z").parse().unwrap()
    }

    /// Asserts that `expected` are consecutive fire times, searching in both directions.
    #[track_caller]
    pub fn assert_fire_times(timeline: &Timeline, expected: &[&str]) {
        for (earlier, later) in expected.iter().map(|text| parse_time(text)).tuple_windows() {
            assert_eq!(timeline.find_next_fire_time(earlier), Some(later));
            assert_eq!(timeline.find_previous_fire_time(later), Some(earlier));
        }
    }

    #[test]
    fn intersection_fires_at_the_common_times() {
        let parents = [&build_timeline("0 */2 * * *", "UTC"), &build_timeline("0 */3 * * *", "UTC")];
        assert_fire_times(&Timeline::intersect(&parents), &["01 18:00", "02 00:00", "02 06:00"]);
        let parents = [&build_timeline("0 8 * * *", "Asia/Shanghai"), &build_timeline("0 0 * * *", "UTC")];
        assert_fire_times(&Timeline::intersect(&parents), &["01 00:00", "02 00:00"]);
    }

    #[test]
    fn intersection_of_disjoint_or_empty_timelines_never_fires() {
        let hourly = build_timeline("0 * * * *", "UTC");
        for other in [build_timeline("30 * * * *", "UTC"), Timeline::default()] {
            let timeline = Timeline::intersect(&[&hourly, &other]);
            assert_eq!(timeline.find_next_fire_time(Timestamp::UNIX_EPOCH), None);
            assert_eq!(timeline.find_previous_fire_time(Timestamp::UNIX_EPOCH), None);
        }
    }

    #[test]
    fn fire_time_at_a_splice_belongs_to_the_earlier_period() {
        let (hourly, half_past) = (build_timeline("0 * * * *", "UTC"), build_timeline("30 * * * *", "UTC"));
        let expected = ["01 01:00", "01 02:00", "01 02:30", "01 03:30"];
        assert_fire_times(&hourly.splice(parse_time("01 02:00"), &half_past), &expected);
        assert_fire_times(&hourly.splice(parse_time("01 02:30"), &half_past), &["01 02:00", "01 03:30"]);
        assert_eq!(hourly.splice(parse_time("01 02:00"), &hourly), hourly);
    }

    #[test]
    fn intersection_follows_the_changes_of_each_timeline() {
        let build_change =
            |old, time, new| build_timeline(old, "UTC").splice(parse_time(time), &build_timeline(new, "UTC"));
        let first = build_change("0 * * * *", "01 02:10", "0 */2 * * *");
        let second = build_change("0 * * * *", "01 06:10", "0 */3 * * *");
        let expected = ["01 01:00", "01 02:00", "01 04:00", "01 06:00", "01 12:00"];
        assert_fire_times(&Timeline::intersect(&[&first, &second, &first]), &expected);
    }
}
