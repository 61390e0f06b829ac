//! Evaluates `{@name+N}`: truncates the scheduled time to the macro's unit, adds N units, and formats the result.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, Timestamp, ZonedDateTime};
use serde::Deserialize;
use shared::error::ValidationError;

use super::dates::{check_year_range, find_week_start};

/// A `[macros.NAME]` table.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MacroDefinition {
    pub(super) unit: Unit,
    /// A strftime format, in which `%s` is the Unix time in seconds.
    pub(super) format: String,
}

impl MacroDefinition {
    pub(super) fn validate(&self) -> Result<(), ValidationError> {
        if !self.format.contains('%') {
            return Err(ValidationError(format!(
                "the format `{}` has no strftime field, such as %Y or %s",
                self.format
            )));
        }
        let sample_time = Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC);
        self.render(&sample_time, 0)
            .map_err(|error| ValidationError(format!("invalid format `{}`: {error}", self.format)))?;
        Ok(())
    }

    pub(super) fn render(&self, scheduled_time: &ZonedDateTime, offset: i64) -> Result<String, String> {
        let time = check_year_range(self.unit.truncate_and_add(scheduled_time, offset))?;
        jiff::fmt::strtime::format(&self.format, &time).map_err(|error| error.to_string())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Unit {
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
}

impl Unit {
    /// Returns the start of the unit that is `offset` units after the one containing `time`, or `None` on overflow.
    fn truncate_and_add(self, time: &ZonedDateTime, offset: i64) -> Option<ZonedDateTime> {
        // Units shorter than a day count elapsed time, so the two occurrences of a repeated DST hour stay distinct.
        let add_elapsed_units = |unit_seconds: i64| {
            let shifted = time.checked_add(SignedDuration::from_secs(offset.checked_mul(unit_seconds)?)).ok()?;
            let seconds_into_unit = (i64::from(shifted.minute()) * 60 + i64::from(shifted.second())) % unit_seconds;
            shifted.checked_sub(SignedDuration::new(seconds_into_unit, shifted.subsec_nanosecond())).ok()
        };
        let add_calendar_units = |unit_start: Date, unit_span: Span| {
            let date = unit_start.checked_add(unit_span.checked_mul(offset).ok()?).ok()?;
            date.to_zoned_datetime(time.time_zone().clone()).ok()
        };
        let date = time.date();
        match self {
            Self::Second => add_elapsed_units(1),
            Self::Minute => add_elapsed_units(60),
            Self::Hour => add_elapsed_units(3600),
            Self::Day => add_calendar_units(date, Span::new().days(1)),
            Self::Week => add_calendar_units(find_week_start(date)?, Span::new().weeks(1)),
            Self::Month => add_calendar_units(date.first_of_month(), Span::new().months(1)),
            Self::Quarter => {
                let quarter_start = Date::new(date.year(), (date.month() - 1) / 3 * 3 + 1, 1).ok()?;
                add_calendar_units(quarter_start, Span::new().months(3))
            }
            Self::Year => add_calendar_units(date.first_of_year(), Span::new().years(1)),
        }
    }
}
