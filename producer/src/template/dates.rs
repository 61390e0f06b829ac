//! Date arithmetic that both macro syntaxes use.

use jiff::civil::Date;
use jiff::{Span, ZonedDateTime};

/// Returns the Monday of the week that contains `date`.
pub(super) fn find_week_start(date: Date) -> Option<Date> {
    date.checked_sub(Span::new().days(date.weekday().to_monday_zero_offset())).ok()
}

/// Fails if `time` is before the year 1, or is `None` because computing it overflowed.
pub(super) fn check_year_range(time: Option<ZonedDateTime>) -> Result<ZonedDateTime, String> {
    time.filter(|time| time.year() >= 1).ok_or_else(|| "this time is outside the years 1 to 9999".into())
}
