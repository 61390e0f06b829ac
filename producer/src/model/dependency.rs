//! Dependency windows: which runs of a parent a run of its child depends on, and the inverse.
//!
//! Waiting, staleness, repair and validation all derive from [`Dependency::compute_window`].

use std::collections::BTreeSet;
use std::fmt;

use jiff::{SignedDuration, Timestamp, ToSpan};
use shared::config::ConfigDuration;

use super::calendar_unit::CalendarUnit;
use super::dependency_config::NamedWindow;
use super::instant::saturating_add_duration;
use super::task::{MisfirePolicy, Task};
use super::time_range::{TimeRange, decrement_time, increment_time};

const MAX_SEARCHED_FIRE_TIMES: usize = 5000;
const SECONDS_PER_DAY: u64 = 86_400;
/// An upper bound on the difference between a number of calendar days and as many times 24 hours.
const MAX_OFFSET_CHANGE: SignedDuration = SignedDuration::from_hours(26);

/// The dependency of `child` on `parent`. They are the same task for `depends_on_past`.
#[derive(Debug, Clone, Copy)]
pub struct Dependency<'a> {
    pub parent: &'a Task,
    pub child: &'a Task,
    rule: WindowRule,
    /// True if `child` has no cron and gets its scheduled times from `parent`.
    pub is_followed: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum WindowRule {
    SameTime,
    PreviousRun,
    Default,
    Named(NamedWindow),
}

impl Task {
    /// The parents that give a task without a cron its scheduled times: those without a window, or else all.
    pub fn iter_followed_parents(&self) -> impl Iterator<Item = &String> + Clone {
        self.parents.iter().filter(|parent| self.is_following(parent))
    }

    /// `parent` must be one of `self.parents`.
    fn is_following(&self, parent: &str) -> bool {
        let windows = &self.dependencies.windows;
        self.cron.is_none() && (!windows.contains_key(parent) || windows.len() == self.parents.len())
    }
}

impl<'a> Dependency<'a> {
    /// The dependency that the `after` of `child` declares.
    pub fn from_after(parent: &'a Task, child: &'a Task) -> Self {
        let is_followed = child.is_following(&parent.key);
        let rule = match child.dependencies.windows.get(&parent.key) {
            Some(window) => WindowRule::Named(*window),
            None if is_followed => WindowRule::SameTime,
            None => WindowRule::Default,
        };
        Self { parent, child, rule, is_followed }
    }

    /// The dependency of each run of `task` on its previous fire time.
    pub fn from_past(task: &'a Task) -> Self {
        Self { parent: task, child: task, rule: WindowRule::PreviousRun, is_followed: false }
    }

    /// The undeclared dependency of a task on the writer of a table that it reads. Both must have a schedule.
    pub fn from_lineage(writer: &'a Task, reader: &'a Task) -> Self {
        Self { parent: writer, child: reader, rule: WindowRule::Default, is_followed: false }
    }

    /// True if the child computes a whole period, as opposed to a trailing duration that may start short.
    pub fn covers_period(&self) -> bool {
        matches!(self.rule, WindowRule::Default | WindowRule::Named(NamedWindow::Previous(_)))
    }

    pub fn is_on_past(&self) -> bool {
        self.rule == WindowRule::PreviousRun
    }

    /// True if the dependency is on the past of a task whose `misfire` policy says that missed times are not needed.
    pub fn accepts_missed_runs(&self) -> bool {
        self.is_on_past() && self.child.misfire != MisfirePolicy::All
    }

    /// Returns the scheduled times of the parent's runs that the child's run at `time` depends on.
    pub fn compute_window(&self, time: Timestamp) -> TimeRange {
        let window = match self.rule {
            WindowRule::SameTime => TimeRange::from_instant(time),
            WindowRule::PreviousRun => match self.child.schedule.find_previous_fire_time(time) {
                Some(first) => TimeRange { first, last: decrement_time(time) },
                None => TimeRange::EMPTY,
            },
            WindowRule::Named(NamedWindow::Latest) if !self.parent.schedule.is_empty() => {
                TimeRange { first: self.find_latest_parent_time(time), last: time }
            }
            WindowRule::Default | WindowRule::Named(NamedWindow::Latest) => self.compute_default_window(time),
            WindowRule::Named(NamedWindow::Previous(unit)) => self.compute_period_window(unit, time),
            WindowRule::Named(NamedWindow::Trailing(duration)) => {
                let start = self.subtract_duration(time, duration).unwrap_or(Timestamp::MIN);
                TimeRange { first: increment_time(start), last: time }
            }
        };
        match self.is_followed {
            true => TimeRange { first: window.first.min(time), last: window.last.max(time) },
            false => window,
        }
    }

    /// Iterates over the times in `range` at which the child's run at `time` requires a run of the parent.
    pub fn iter_required_times(&self, time: Timestamp, range: TimeRange) -> impl Iterator<Item = Timestamp> {
        let own_time = (self.is_followed && range.contains(time)).then_some(time);
        let fire_times = (self.rule != WindowRule::SameTime).then(|| self.parent.schedule.iter_within(range));
        itertools::merge(fire_times.into_iter().flatten().filter(move |other| Some(*other) != own_time), own_time)
    }

    /// True if the parent has no run at `parent_time` only because it was new at the child's `time`: that
    /// time is before `first_run_time`, and the parent's last fire time before its first run is before `time`.
    pub fn predates_parent(&self, time: Timestamp, parent_time: Timestamp, first_run_time: Option<Timestamp>) -> bool {
        let first_run_time = first_run_time.filter(|first_run_time| parent_time < *first_run_time);
        first_run_time.is_some_and(|first_run_time| {
            !(self.is_followed && parent_time == time)
                && self.parent.schedule.find_previous_fire_time(first_run_time) < Some(time)
        })
    }

    /// The inverse of [`Self::compute_window`]: returns disjoint ranges that contain every time of the child whose
    /// window contains one of `parent_times`. They are wider than that by a few intervals, so callers filter by window.
    pub fn find_dependent_ranges(&self, parent_times: &BTreeSet<Timestamp>) -> Vec<TimeRange> {
        TimeRange::merge(parent_times.iter().map(|time| self.find_dependent_range(*time)))
    }

    /// Returns the child's first fire time whose window contains `parent_time`.
    pub fn find_first_dependent_time(&self, parent_time: Timestamp) -> Option<Timestamp> {
        let range = self.find_dependent_range(parent_time);
        let mut times = self.child.schedule.iter_within(range).take(MAX_SEARCHED_FIRE_TIMES);
        times.find(|time| self.compute_window(*time).contains(parent_time))
    }

    fn find_dependent_range(&self, parent_time: Timestamp) -> TimeRange {
        let (parent, child) = (self.parent, self.child);
        let find_next_child_time = |time| child.schedule.find_next_fire_time(time).unwrap_or(Timestamp::MAX);
        let skip_two_periods = |unit: CalendarUnit| {
            unit.find_period_end(unit.find_period_end(parent_time, &child.time_zone), &child.time_zone)
        };
        let last = match self.rule {
            WindowRule::SameTime => return TimeRange::from_instant(parent_time),
            WindowRule::PreviousRun => {
                return TimeRange { first: increment_time(parent_time), last: find_next_child_time(parent_time) };
            }
            WindowRule::Default | WindowRule::Named(NamedWindow::Latest) => {
                let unit =
                    child.schedule.find_longest_interval_since(parent_time).and_then(CalendarUnit::from_interval);
                let next_parent_time = match parent.schedule.is_empty() {
                    true => parent_time,
                    false => parent.schedule.find_next_fire_time(parent_time).unwrap_or(Timestamp::MAX),
                };
                find_next_child_time(unit.map_or(parent_time, skip_two_periods)).max(next_parent_time)
            }
            WindowRule::Named(NamedWindow::Previous(unit)) => skip_two_periods(unit),
            WindowRule::Named(NamedWindow::Trailing(duration)) => {
                let margin =
                    if count_whole_days(duration).is_some() { MAX_OFFSET_CHANGE } else { SignedDuration::ZERO };
                saturating_add_duration(parent_time, duration.0 + margin.unsigned_abs())
            }
        };
        // The parent's run closes the periods that end after the data of its previous run.
        let previous_time = parent.schedule.find_previous_fire_time(parent_time).unwrap_or(parent_time);
        let first = (self.find_parent_unit(previous_time))
            .map_or(previous_time, |unit| unit.find_period_start(previous_time, &parent.time_zone));
        TimeRange { first, last }
    }

    fn compute_default_window(&self, time: Timestamp) -> TimeRange {
        let previous_time = self.child.schedule.find_previous_fire_time(time);
        let first = previous_time.map_or(time, increment_time).min(self.find_latest_parent_time(time));
        let Some(unit) = self.find_aggregated_unit(time) else { return TimeRange { first, last: time } };
        // After a trigger or an edit of the cron, the previous fire time can be in the same period as `time`.
        let time_zone = &self.child.time_zone;
        let period_time = unit.find_previous_period_start(time, time_zone).min(previous_time.unwrap_or(time));
        // A child that omits periods, such as a quarterly one, also reads the period just before its own.
        let closing_time = self
            .find_closing_time(unit.find_period_start(time, time_zone))
            .filter(|closing_time| *closing_time < unit.find_period_end(time, time_zone))
            .or_else(|| self.find_closing_time(unit.find_period_end(period_time, time_zone)));
        // A parent that rests, as over a weekend, must not delay the child past its own next fire time.
        let next_time = self.child.schedule.find_next_fire_time(time).unwrap_or(Timestamp::MAX);
        TimeRange {
            first: first.min(unit.find_period_start(period_time, time_zone)),
            last: closing_time.filter(|closing_time| *closing_time < next_time).map_or(time, |last| last.max(time)),
        }
    }

    /// Returns the parent's runs whose data overlaps the period of `unit` before the one that contains `time`.
    fn compute_period_window(&self, unit: CalendarUnit, time: Timestamp) -> TimeRange {
        let start = unit.find_previous_period_start(time, &self.child.time_zone);
        let end = unit.find_period_start(time, &self.child.time_zone);
        let last = self.find_closing_time(end).unwrap_or(end);
        let first = match self.find_parent_unit(start) {
            Some(parent_unit) => parent_unit.find_period_end(start, &self.parent.time_zone),
            None => increment_time(start),
        };
        TimeRange { first: first.min(last), last }
    }

    /// Returns the child's calendar unit at `time`, if the parent fires more often than the child.
    fn find_aggregated_unit(&self, time: Timestamp) -> Option<CalendarUnit> {
        let child_interval = self.child.schedule.find_interval_at(time)?;
        let unit = CalendarUnit::from_interval(child_interval)?;
        // The parent's cron may have changed within the window.
        let sample_times = [unit.find_previous_period_start(time, &self.child.time_zone), time];
        let parent_interval =
            sample_times.iter().filter_map(|time| self.parent.schedule.find_interval_at(*time)).min()?;
        // The margin makes all monthly schedules equally frequent.
        (parent_interval < child_interval - child_interval / 6).then_some(unit)
    }

    /// Returns the unit of the calendar periods that the parent's runs compute at `time`: a run computes up to the
    /// start of its period. `None` means that it computes up to its scheduled time.
    fn find_parent_unit(&self, time: Timestamp) -> Option<CalendarUnit> {
        let unit = CalendarUnit::from_interval(self.parent.schedule.find_interval_at(time)?)?;
        (!self.parent.uses_window()).then_some(unit)
    }

    /// Returns the parent's first fire time whose run computes up to `end` or beyond.
    fn find_closing_time(&self, end: Timestamp) -> Option<Timestamp> {
        let earliest = (self.find_parent_unit(end))
            .map_or(end, |unit| unit.find_period_end(decrement_time(end), &self.parent.time_zone));
        self.parent.schedule.find_next_fire_time(decrement_time(earliest))
    }

    /// Returns the parent's latest fire time at or before `time`, or else `time`.
    fn find_latest_parent_time(&self, time: Timestamp) -> Timestamp {
        self.parent.schedule.find_previous_fire_time(increment_time(time)).unwrap_or(time)
    }

    /// Whole days are calendar days, so that seven of them contain seven daily runs across daylight saving.
    fn subtract_duration(&self, time: Timestamp, duration: ConfigDuration) -> Result<Timestamp, jiff::Error> {
        match count_whole_days(duration) {
            Some(day_count) => {
                Ok(time.to_zoned_datetime(self.child.time_zone.clone()).checked_sub(day_count.days())?.timestamp())
            }
            None => time.checked_sub(duration.0),
        }
    }
}

fn count_whole_days(ConfigDuration(duration): ConfigDuration) -> Option<i64> {
    let is_whole = duration.subsec_nanos() == 0 && duration.as_secs().is_multiple_of(SECONDS_PER_DAY);
    is_whole.then_some((duration.as_secs() / SECONDS_PER_DAY) as i64)
}

/// Describes the window under the present crons, as the object of "waits for".
impl fmt::Display for Dependency<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parent = &self.parent.key;
        let aggregated_unit = self.find_aggregated_unit(Timestamp::MAX);
        let [parent_interval, child_interval] =
            [self.parent, self.child].map(|task| task.schedule.find_interval_at(Timestamp::MAX));
        match (self.rule, aggregated_unit) {
            (WindowRule::SameTime, _) => write!(formatter, "the run of `{parent}` at the same time"),
            (WindowRule::PreviousRun, _) => {
                let origin =
                    if self.child.dependencies.depends_on_past.is_none() { ", inferred from its SQL" } else { "" };
                write!(formatter, "its own previous run (depends_on_past{origin})")
            }
            (WindowRule::Named(NamedWindow::Previous(unit)), _) => {
                write!(formatter, "the runs of `{parent}` that compute the previous {unit}")
            }
            (WindowRule::Named(NamedWindow::Trailing(duration)), _) => {
                write!(formatter, "the runs of `{parent}` in the last {duration}")
            }
            (WindowRule::Default, Some(unit)) => write!(
                formatter,
                "every run of `{parent}` since the start of the {unit} of its previous fire time, including the run \
                 that closes that {unit}"
            ),
            (rule, _)
                if self.parent.schedule.is_empty()
                    || (rule == WindowRule::Default && parent_interval < child_interval) =>
            {
                write!(formatter, "every run of `{parent}` since its previous fire time")
            }
            _ => write!(formatter, "the latest run of `{parent}` at or before its own time"),
        }
    }
}
