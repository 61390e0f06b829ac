//! Calendar periods and fire times in Unix seconds, computed without the code under test.

use fastrand::Rng;
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{Timestamp, ToSpan};

pub const HOUR: i64 = 3600;
pub const DAY: i64 = 24 * HOUR;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unit {
    Hour,
    Day,
    Week,
    Month,
}

pub fn to_timestamp(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap()
}

impl Unit {
    pub const ALL: [Self; 4] = [Self::Hour, Self::Day, Self::Week, Self::Month];

    pub fn name(self) -> &'static str {
        ["hour", "day", "week", "month"][self as usize]
    }

    /// Returns the start of the period that is `offset` periods after the one that contains `time`.
    pub fn find_start(self, time: i64, offset: i64, zone: &TimeZone) -> i64 {
        let local = zone.to_datetime(to_timestamp(time));
        let date = match self {
            Self::Hour => return time - i64::from(local.minute()) * 60 - i64::from(local.second()) + offset * HOUR,
            Self::Day => local.date() + offset.days(),
            Self::Week => local.date() + (7 * offset - i64::from(local.weekday().to_monday_zero_offset())).days(),
            Self::Month => local.date().first_of_month() + offset.months(),
        };
        zone.to_timestamp(date.at(0, 0, 0, 0)).unwrap().as_second()
    }
}

/// A schedule that fires once in each period of `unit`.
#[derive(Debug, Clone, Copy)]
pub struct Cron {
    pub unit: Unit,
    /// The number of days after the start of the week or month.
    day_offset: i8,
    hour: i8,
    minute: i8,
}

impl Cron {
    /// Prefers the hours in which daylight saving begins or ends.
    pub fn generate(unit: Unit, rng: &mut Rng) -> Self {
        let minute = if rng.u8(..4) == 0 { 0 } else { rng.i8(0..60) };
        let hour = if rng.bool() { rng.choice([0, 0, 1, 2, 2, 23]).unwrap() } else { rng.i8(0..24) };
        let day_offset = match unit {
            Unit::Week => rng.choice([0, 0, 1, 4, 6]).unwrap(),
            Unit::Month => rng.choice([0, 0, 0, 1, 4]).unwrap(),
            Unit::Hour | Unit::Day => 0,
        };
        Self { unit, day_offset, hour, minute }
    }

    pub fn format_expression(self) -> String {
        let Self { unit, day_offset, hour, minute } = self;
        match unit {
            Unit::Hour => format!("{minute} * * * *"),
            Unit::Day => format!("{minute} {hour} * * *"),
            Unit::Week => format!("{minute} {hour} * * {}", day_offset + 1),
            Unit::Month => format!("{minute} {hour} {} * *", day_offset + 1),
        }
    }

    /// Returns the fire time in the period that contains `time`. A skipped local time fires when the gap ends, and a
    /// repeated one in its first pass.
    pub fn find_fire_time(self, time: i64, zone: &TimeZone) -> i64 {
        let start = self.unit.find_start(time, 0, zone);
        if self.unit == Unit::Hour {
            return start + i64::from(self.minute) * 60;
        }
        let date = zone.to_datetime(to_timestamp(start)).date() + self.day_offset.days();
        let local = zone.to_ambiguous_timestamp(date.at(self.hour, self.minute, 0, 0));
        let earlier = local.earlier().unwrap();
        match local.offset() {
            AmbiguousOffset::Gap { .. } => zone.following(earlier).next().unwrap().timestamp().as_second(),
            _ => earlier.as_second(),
        }
    }

    /// Lists the fire times from two periods before `start` to two periods after `end`.
    pub fn list_fire_times(self, start: i64, end: i64, zone: &TimeZone) -> Vec<i64> {
        let last_start = self.unit.find_start(end, 2, zone);
        let starts = (-2..).map(|offset| self.unit.find_start(start, offset, zone));
        starts.take_while(|start| *start <= last_start).map(|start| self.find_fire_time(start, zone)).collect()
    }
}
