//! Joins the timelines on both sides of a change of `cron` or `timezone`, so that no day is doubled or left out.

use itertools::Itertools;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::calendar_unit::CalendarUnit::{self, Day, Hour, Month, Week};
use super::instant::TIMESTAMP_RESOLUTION;
use super::timeline::{FireTimeSource, Timeline};

/// Returns the local start of the period of `unit` that contains `time`, which is comparable across time zones.
fn find_local_start(unit: CalendarUnit, time: Timestamp, time_zone: &TimeZone) -> DateTime {
    time_zone.to_datetime(unit.find_period_start(time, time_zone))
}

/// The fire times of a timeline that are nearest to a change, each with the local start of its calendar period.
struct Neighbors {
    /// The largest unit in which the timeline fires only once.
    unit: CalendarUnit,
    previous_period: DateTime,
    next_period: DateTime,
    next_time: Timestamp,
}

impl Neighbors {
    fn find(timeline: &Timeline, now: Timestamp) -> Option<Self> {
        let previous_time = timeline.find_previous_fire_time(now + TIMESTAMP_RESOLUTION)?;
        let next_time = timeline.find_next_fire_time(now)?;
        let time_zone = &timeline.iter_crons_at(next_time).next()?.time_zone;
        let is_alone_in_period = |unit: &CalendarUnit| {
            let times = [Some(previous_time), Some(next_time), timeline.find_next_fire_time(next_time)];
            times.into_iter().flatten().map(|time| unit.find_period_start(time, time_zone)).all_unique()
        };
        let unit = [Month, Week, Day, Hour].into_iter().find(is_alone_in_period)?;
        let [previous_period, next_period] =
            [previous_time, next_time].map(|time| find_local_start(unit, time, time_zone));
        Some(Self { unit, previous_period, next_period, next_time })
    }
}

/// Returns the time after which `new` replaces `old`, for a change at `now`.
///
/// That is `now`, unless both fire once an hour, day, week or month, and the current one would get two fire times or
/// none. Then `old` stays in effect for that period.
pub(crate) fn find_switch_time(old: &Timeline, new: &Timeline, now: Timestamp) -> Timestamp {
    match Neighbors::find(old, now).zip(Neighbors::find(new, now)) {
        Some((old, new)) if old.unit == new.unit && old.previous_period == new.next_period => new.next_time,
        Some((old, new)) if old.unit == new.unit && old.next_period == new.previous_period => old.next_time,
        _ => now,
    }
}

/// Replaces the fire times of `timeline` by the times of stored runs, wherever those show that another cron applied.
/// Returns the result and the end of the last replaced interval, or `None` if `foreign_times` is empty.
///
/// `foreign_times` are the scheduled runs' times that `timeline` lacks, and `run_times` are the times of all runs. Both
/// are in ascending order. Where the runs stop for longer than usual, `timeline` still applies.
pub(crate) fn overlay_run_times(
    timeline: &Timeline,
    foreign_times: &[Timestamp],
    run_times: &[Timestamp],
    time_zone: &TimeZone,
) -> Option<(Timeline, Timestamp)> {
    let interval = estimate_interval(timeline, foreign_times)?;
    let unit = CalendarUnit::from_interval(interval);
    let find_bounds = |time: Timestamp| match unit {
        Some(unit) => [unit.find_period_start(time, time_zone), unit.find_period_end(time, time_zone)]
            .map(|bound| bound - TIMESTAMP_RESOLUTION),
        None => [time - TIMESTAMP_RESOLUTION, time],
    };
    let (mut result, mut end) = (timeline.clone(), Timestamp::MIN);
    for chunk in foreign_times.chunk_by(|earlier, later| later.duration_since(*earlier) <= interval * 3 / 2) {
        let (after, until) = (find_bounds(chunk[0])[0], find_bounds(chunk[chunk.len() - 1])[1]);
        let is_scheduled = |time: &Timestamp| foreign_times.binary_search(time).is_ok() || timeline.is_fire_time(*time);
        let times = run_times.iter().copied().filter(|time| after < *time && *time <= until).filter(is_scheduled);
        let listed = Timeline::from_source(FireTimeSource::Listed(times.collect()));
        (result, end) = (result.splice(after, &listed).splice(until, timeline), until);
    }
    Some((result, end))
}

/// Returns the median interval of `times`. Fewer than three say nothing about it, so that of `timeline` is used.
fn estimate_interval(timeline: &Timeline, times: &[Timestamp]) -> Option<SignedDuration> {
    let mut intervals = times.array_windows().map(|[earlier, later]| later.duration_since(*earlier)).collect_vec();
    if times.len() < 3 {
        let time = *times.first()?;
        let neighbors = timeline.find_previous_fire_time(time).zip(timeline.find_next_fire_time(time));
        intervals.push(neighbors.map_or(SignedDuration::ZERO, |(previous, next)| next.duration_since(previous)));
    }
    intervals.sort_unstable();
    Some(intervals[(intervals.len() - 1) / 2])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::timeline::tests::{assert_fire_times, build_timeline, parse_time};

    fn apply_change(old: &Timeline, now: &str, new: &Timeline) -> Timeline {
        old.splice(find_switch_time(old, new, parse_time(now)), new)
    }

    #[test]
    fn calendar_period_of_a_change_has_exactly_one_fire_time() {
        for (old, now, new, expected) in [
            ("0 6 * * *", "10 05:00", "30 6 * * *", ["09 06:00", "10 06:30", "11 06:30"]),
            ("0 6 * * *", "10 06:00", "30 6 * * *", ["09 06:00", "10 06:00", "11 06:30"]),
            ("0 6 * * *", "10 06:10", "0 23 * * *", ["09 06:00", "10 06:00", "11 23:00"]),
            ("0 6 * * *", "10 07:00", "30 6 * * *", ["09 06:00", "10 06:00", "11 06:30"]),
            ("30 6 * * *", "10 06:10", "0 6 * * *", ["09 06:30", "10 06:30", "11 06:00"]),
            ("0 6 * * 1-5", "12 06:10", "30 6 * * 1-5", ["11 06:00", "12 06:00", "15 06:30"]),
            ("0 6 * * *", "14 06:10", "30 6 * * *", ["13 06:00", "14 06:00", "15 06:30"]),
            ("5 * * * *", "10 06:10", "35 * * * *", ["10 05:05", "10 06:05", "10 07:35"]),
            ("0 6 * * MON", "09 12:00", "0 6 * * WED", ["01 06:00", "08 06:00", "17 06:00"]),
        ] {
            assert_fire_times(&apply_change(&build_timeline(old, "UTC"), now, &build_timeline(new, "UTC")), &expected);
        }
    }

    #[test]
    fn change_of_frequency_applies_at_once() {
        for (old, new, expected) in [
            ("0 * * * *", "30 6 * * *", ["10 06:00", "10 06:30", "11 06:30"]),
            ("0 6 * * *", "30 * * * *", ["10 06:00", "10 06:30", "10 07:30"]),
            ("*/10 * * * *", "*/2 * * * *", ["10 06:10", "10 06:16", "10 06:18"]),
        ] {
            let timeline = apply_change(&build_timeline(old, "UTC"), "10 06:15", &build_timeline(new, "UTC"));
            assert_fire_times(&timeline, &expected);
        }
    }

    #[test]
    fn change_of_time_zone_gives_each_local_date_one_fire_time() {
        let (utc, new_york) = (build_timeline("0 2 * * *", "UTC"), build_timeline("0 2 * * *", "America/New_York"));
        assert_fire_times(&apply_change(&utc, "10 03:00", &new_york), &["10 02:00", "11 07:00"]);
        assert_fire_times(&apply_change(&new_york, "10 03:00", &utc), &["09 07:00", "10 07:00", "11 02:00"]);
    }

    #[test]
    fn stored_runs_replace_the_fire_times_of_their_days() {
        let present = build_timeline("0 23 * * *", "UTC");
        let foreign_times = ["03 06:00", "04 06:00", "05 06:00", "08 06:00"].map(parse_time);
        let run_times = [&foreign_times[..], &["08 12:34", "09 23:00"].map(parse_time)].concat();
        let (timeline, end) = overlay_run_times(&present, &foreign_times, &run_times, &TimeZone::UTC).unwrap();
        let expected = ["02 23:00", "03 06:00", "04 06:00", "05 06:00", "06 23:00", "07 23:00", "08 06:00", "09 23:00"];
        assert_fire_times(&timeline, &expected);
        assert_eq!(end + TIMESTAMP_RESOLUTION, parse_time("09 00:00"));
        assert!(overlay_run_times(&present, &[], &run_times, &TimeZone::UTC).is_none());
    }

    #[test]
    fn two_distant_runs_replace_only_their_own_days() {
        let (present, times) = (build_timeline("30 6 * * *", "UTC"), ["03 06:00", "20 06:00"].map(parse_time));
        let (timeline, _) = overlay_run_times(&present, &times, &times, &TimeZone::UTC).unwrap();
        assert_fire_times(&timeline, &["02 06:30", "03 06:00", "04 06:30", "05 06:30"]);
    }
}
