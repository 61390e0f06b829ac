//! Calendar periods in a time zone: hours, days, ISO weeks and months.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ToSpan};

use super::instant::TIMESTAMP_RESOLUTION;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum CalendarUnit {
    Hour,
    Day,
    /// Starts on Monday.
    Week,
    Month,
}

impl CalendarUnit {
    /// Returns the largest unit whose periods contain at most one fire time of a schedule with the shortest interval
    /// `interval`. A monthly schedule that follows working days can have an interval of less than 28 days.
    pub(super) fn from_interval(interval: SignedDuration) -> Option<Self> {
        let min_hours = [(Self::Month, 25 * 24), (Self::Week, 7 * 24), (Self::Day, 24), (Self::Hour, 1)];
        min_hours.into_iter().find(|(_, hours)| interval.as_hours() >= *hours).map(|(unit, _)| unit)
    }

    /// Returns the start of the period that contains `time`, or `time` at the limits of [`Timestamp`].
    pub(super) fn find_period_start(self, time: Timestamp, time_zone: &TimeZone) -> Timestamp {
        self.find_boundary(time, time_zone, 0).unwrap_or(time)
    }

    /// Returns the exclusive end of the period that contains `time`, or `time` at the limits of [`Timestamp`].
    pub(super) fn find_period_end(self, time: Timestamp, time_zone: &TimeZone) -> Timestamp {
        self.find_boundary(time, time_zone, 1).unwrap_or(time)
    }

    /// Returns the start of the period before the one that contains `time`.
    pub(super) fn find_previous_period_start(self, time: Timestamp, time_zone: &TimeZone) -> Timestamp {
        let start = self.find_period_start(time, time_zone);
        self.find_period_start(start.checked_sub(TIMESTAMP_RESOLUTION).unwrap_or(start), time_zone)
    }

    /// Returns the start of the period that is `offset` periods after the one that contains `time`.
    fn find_boundary(self, time: Timestamp, time_zone: &TimeZone, offset: i64) -> Result<Timestamp, jiff::Error> {
        let local_time = time_zone.to_datetime(time);
        let date: Date = match self {
            // Absolute arithmetic keeps the two occurrences of a repeated local hour apart.
            Self::Hour => {
                let seconds = i64::from(local_time.minute()) * 60 + i64::from(local_time.second());
                let elapsed = SignedDuration::new(seconds, local_time.subsec_nanosecond());
                return time.checked_add(SignedDuration::from_hours(offset) - elapsed);
            }
            Self::Day => local_time.date().checked_add(offset.days())?,
            Self::Week => {
                let days_since_monday = i64::from(local_time.weekday().to_monday_zero_offset());
                local_time.date().checked_add((offset * 7 - days_since_monday).days())?
            }
            Self::Month => local_time.date().first_of_month().checked_add(offset.months())?,
        };
        time_zone.to_timestamp(date.into())
    }
}

#[cfg(test)]
mod tests {
    use CalendarUnit::{Day, Hour, Month, Week};

    use super::*;

    #[test]
    fn periods_follow_the_time_zone() {
        for (unit, zone_name, time, start, end) in [
            (Hour, "Asia/Kolkata", "2027-01-04T10:00Z", "2027-01-04T09:30Z", "2027-01-04T10:30Z"),
            (Hour, "Europe/Berlin", "2027-10-31T01:20Z", "2027-10-31T01:00Z", "2027-10-31T02:00Z"),
            (Day, "Europe/Berlin", "2027-03-28T12:00Z", "2027-03-27T23:00Z", "2027-03-28T22:00Z"),
            (Day, "America/Santiago", "2025-09-07T12:00Z", "2025-09-07T04:00Z", "2025-09-08T03:00Z"),
            (Week, "UTC", "2027-01-03T23:59Z", "2026-12-28T00:00Z", "2027-01-04T00:00Z"),
            (Month, "Asia/Shanghai", "2027-01-31T16:00Z", "2027-01-31T16:00Z", "2027-02-28T16:00Z"),
        ] {
            let (time_zone, time) = (TimeZone::get(zone_name).unwrap(), time.parse().unwrap());
            let actual = [unit.find_period_start(time, &time_zone), unit.find_period_end(time, &time_zone)];
            assert_eq!(actual, [start, end].map(|text| text.parse::<Timestamp>().unwrap()), "{unit} at {time}");
        }
    }
}
