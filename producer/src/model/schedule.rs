//! The effective schedule of a task: the fire times of its own crons, past and present, or those that its parents share.

use std::sync::Arc;

use itertools::Itertools;
use jiff::Timestamp;
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;
use shared::error::ValidationError;

use super::instant::{TIMESTAMP_RESOLUTION, parse_instant};
use super::timeline::{FireTimeSource, Period, TaskCron, Timeline};
use crate::cron::Schedule;

/// An empty schedule never fires.
#[derive(Debug, Clone, Default)]
pub struct EffectiveSchedule {
    /// The present crons, sorted by task.
    crons: Vec<Arc<TaskCron>>,
    /// Has only the present crons until the task's history is loaded from the store.
    pub(crate) timeline: Timeline,
}

impl EffectiveSchedule {
    pub(crate) fn new(cron: Option<Arc<TaskCron>>) -> Self {
        let timeline = cron.clone().map(FireTimeSource::Cron).map(Timeline::from_source).unwrap_or_default();
        Self { crons: Vec::from_iter(cron), timeline }
    }

    /// Intersects the schedules of `parents`. The result is empty if any parent runs only on demand.
    pub(crate) fn from_parents<'a>(parents: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let timeline = Timeline::intersect(&parents.clone().map(|parent| &parent.timeline).collect_vec());
        if timeline.is_empty() {
            return Self::default();
        }
        let crons = parents.flat_map(|parent| &parent.crons).sorted_by(|a, b| a.task.cmp(&b.task));
        Self { crons: crons.dedup_by(|a, b| a.task == b.task).cloned().collect(), timeline }
    }

    pub fn is_empty(&self) -> bool {
        self.crons.is_empty()
    }

    /// Keys of the tasks that define the present crons.
    pub fn task_keys(&self) -> impl Iterator<Item = &str> {
        self.crons.iter().map(|cron| cron.task.as_str())
    }

    /// Iterates over the distinct crons that apply at `time`.
    pub fn iter_crons_at(&self, time: Timestamp) -> impl Iterator<Item = (&Schedule, &TimeZone)> {
        self.timeline.iter_crons_at(time).map(|cron| (&cron.schedule, &cron.time_zone))
    }

    /// Iterates over the crons that apply at `time` or later.
    pub fn iter_crons_since(&self, time: Timestamp) -> impl Iterator<Item = (&Schedule, &TimeZone)> {
        self.timeline
            .iter_periods_since(time)
            .flat_map(Period::iter_crons)
            .map(|cron| (&cron.schedule, &cron.time_zone))
    }

    pub fn is_fire_time(&self, time: Timestamp) -> bool {
        self.timeline.is_fire_time(time)
    }

    pub fn find_next_fire_time(&self, time: Timestamp) -> Option<Timestamp> {
        self.timeline.find_next_fire_time(time)
    }

    pub fn find_previous_fire_time(&self, time: Timestamp) -> Option<Timestamp> {
        self.timeline.find_previous_fire_time(time)
    }

    pub fn iter_after(&self, time: Timestamp) -> impl Iterator<Item = Timestamp> {
        let mut previous = Some(time);
        std::iter::from_fn(move || {
            previous = self.find_next_fire_time(previous?);
            previous
        })
    }

    /// Iterates over the fire times before `time`, newest first.
    pub fn iter_before(&self, time: Timestamp) -> impl Iterator<Item = Timestamp> {
        std::iter::successors(self.find_previous_fire_time(time), |time| self.find_previous_fire_time(*time))
    }

    /// Returns the `count`th latest fire time in the interval (`after`, `until`], if the interval has as many.
    pub(crate) fn find_nth_latest(&self, count: usize, after: Timestamp, until: Timestamp) -> Option<Timestamp> {
        self.iter_before(until + TIMESTAMP_RESOLUTION).take_while(|time| *time > after).nth(count - 1)
    }
}

/// Parses `text` as [`parse_instant`] does, except that a date alone means that day's fire time if there is just one.
pub fn parse_scheduled_time(
    text: &str,
    time_zone: &TimeZone,
    find_next_fire_time: impl Fn(Timestamp) -> Option<Timestamp>,
) -> Result<Timestamp, ValidationError> {
    let instant = parse_instant(text, time_zone)?;
    let Some(pieces) = Pieces::parse(text.trim()).ok().filter(|pieces| pieces.time().is_none()) else {
        return Ok(instant);
    };
    let time_zone = pieces.to_time_zone().ok().flatten().unwrap_or_else(|| time_zone.clone());
    let fire_times =
        std::iter::successors(find_next_fire_time(instant - TIMESTAMP_RESOLUTION), |time| find_next_fire_time(*time));
    let fire_times = fire_times.take_while(|time| time_zone.to_datetime(*time).date() == pieces.date());
    Ok(fire_times.exactly_one().unwrap_or(instant))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_schedule(task: &str, expression: &str) -> EffectiveSchedule {
        EffectiveSchedule::new(Some(Arc::new(TaskCron {
            task: task.into(),
            source_text: expression.into(),
            schedule: Schedule::parse(&[expression]).unwrap(),
            time_zone: TimeZone::get("Asia/Shanghai").unwrap(),
        })))
    }

    #[test]
    fn on_demand_parent_empties_the_schedule() {
        let parents = [build_schedule("a", "0 * * * *"), EffectiveSchedule::default()];
        assert!(EffectiveSchedule::from_parents(parents.iter()).is_empty());
    }

    #[test]
    fn shared_ancestor_is_listed_once() {
        let (first, second) = (build_schedule("a", "0 * * * *"), build_schedule("b", "0 * * * *"));
        let schedule = EffectiveSchedule::from_parents([&second, &first, &second].into_iter());
        assert_eq!(schedule.task_keys().collect_vec(), ["a", "b"]);
        assert_eq!(schedule.timeline.periods()[0].sources.len(), 1);
    }

    #[test]
    fn date_alone_means_the_only_fire_time_of_that_local_day() {
        for (expression, text, expected) in [
            ("0 6 * * *", "2027-01-05", "2027-01-05T06:00+08:00"),
            ("0 0 * * *", " 2027-01-05 ", "2027-01-05T00:00+08:00"),
            ("0 6 * * *", "2027-01-05 00:00", "2027-01-05T00:00+08:00"),
            ("0 6,18 * * *", "2027-01-05", "2027-01-05T00:00+08:00"),
            ("0 6 * * MON", "2027-01-05", "2027-01-05T00:00+08:00"),
        ] {
            let (schedule, time_zone) = (build_schedule("a", expression), TimeZone::get("Asia/Shanghai").unwrap());
            let actual = parse_scheduled_time(text, &time_zone, |time| schedule.find_next_fire_time(time));
            assert_eq!(actual.unwrap(), expected.parse().unwrap(), "{expression}, {text}");
        }
    }
}
