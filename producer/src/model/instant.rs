//! Parsing of user-supplied times, and timestamp arithmetic.

use std::time::Duration;

use jiff::civil::Time;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};
use shared::error::ValidationError;
use shared::text::truncate;

/// The smallest difference between two stored timestamps.
pub const TIMESTAMP_RESOLUTION: SignedDuration = SignedDuration::from_micros(1);

/// Reduces `time` to the precision of the store.
pub fn truncate_to_microseconds(time: Timestamp) -> Timestamp {
    Timestamp::from_microsecond(time.as_microsecond()).unwrap_or(time)
}

pub fn saturating_add_duration(time: Timestamp, duration: Duration) -> Timestamp {
    time.checked_add(duration).unwrap_or(Timestamp::MAX)
}

/// Parses RFC 3339, or a local time or date in `time_zone`. A date means the start of that day. A local time that a
/// daylight saving transition skips or repeats is an error.
pub fn parse_instant(text: &str, time_zone: &TimeZone) -> Result<Timestamp, ValidationError> {
    let text = text.trim();
    let build_error = |reason: String| ValidationError(format!("`{}` {reason}", truncate(text, 80)));
    let build_syntax_error = |error: jiff::Error| {
        let cause = truncate(&error.to_string(), 200);
        build_error(format!("is not a time such as 2020-08-31T17:05:00+08:00, 2020-08-31 17:05 or 2020-08-31: {cause}"))
    };
    let pieces = Pieces::parse(text).map_err(build_syntax_error)?;
    if !(1..=9998).contains(&pieces.date().year()) {
        return Err(build_error("is outside the years 1 to 9998".into()));
    }
    let local_time = pieces.date().to_datetime(pieces.time().unwrap_or(Time::MIN));
    if let Some(offset) = pieces.to_numeric_offset() {
        return offset.to_timestamp(local_time).map_err(build_syntax_error);
    }
    let time_zone = pieces.to_time_zone().map_err(build_syntax_error)?.unwrap_or_else(|| time_zone.clone());
    let zone_name = time_zone.iana_name().unwrap_or("this time zone");
    let format_with_offset = |offset: Offset| match offset.to_timestamp(local_time) {
        Ok(instant) => instant.display_with_offset(offset).to_string(),
        Err(_) => local_time.to_string(),
    };
    match (time_zone.to_ambiguous_timestamp(local_time).offset(), pieces.time()) {
        (AmbiguousOffset::Gap { before, after }, Some(_)) => Err(build_error(format!(
            "does not exist in {zone_name}, where the clocks went forward; write {} or {}",
            format_with_offset(after),
            format_with_offset(before)
        ))),
        (AmbiguousOffset::Fold { before, after }, Some(_)) => Err(build_error(format!(
            "happens twice in {zone_name}, where the clocks went back; write {} or {}",
            format_with_offset(before),
            format_with_offset(after)
        ))),
        _ => time_zone.to_timestamp(local_time).map_err(build_syntax_error),
    }
}

/// Parses the inclusive end of a range like [`parse_instant`], except that a date means the last instant of that day.
pub fn parse_range_end(text: &str, time_zone: &TimeZone) -> Result<Timestamp, ValidationError> {
    let instant = parse_instant(text, time_zone)?;
    let date = Pieces::parse(text.trim()).ok().filter(|pieces| pieces.time().is_none()).map(|pieces| pieces.date());
    let next_day_start =
        date.and_then(|date| time_zone.to_timestamp(date.tomorrow().ok()?.to_datetime(Time::MIN)).ok());
    Ok(next_day_start.map_or(instant, |start| start - TIMESTAMP_RESOLUTION))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_in_zone(text: &str, zone_name: &str) -> Result<String, String> {
        let instant = parse_instant(text, &TimeZone::get(zone_name).unwrap());
        instant.map(|instant| instant.to_string()).map_err(|error| error.0)
    }

    #[test]
    fn local_times_use_the_time_zone_unless_the_text_has_its_own() {
        for (text, expected) in [
            (" 2020-08-31 17:05 ", "2020-08-31T09:05:00Z"),
            ("2020-08-31T17:05:00", "2020-08-31T09:05:00Z"),
            ("2020-08-31t09:05:00z", "2020-08-31T09:05:00Z"),
            ("2020-08-31 11:05:00+02:00", "2020-08-31T09:05:00Z"),
            ("2020-08-31", "2020-08-30T16:00:00Z"),
            ("2020-08-31T17:05:00-01:00", "2020-08-31T18:05:00Z"),
            ("2020-08-31T17:05[Europe/Berlin]", "2020-08-31T15:05:00Z"),
        ] {
            assert_eq!(parse_in_zone(text, "Asia/Shanghai").unwrap(), expected);
        }
    }

    #[test]
    fn skipped_and_repeated_local_times_are_rejected_with_both_offsets() {
        let error = parse_in_zone("2020-03-29 02:30", "Europe/Berlin").unwrap_err();
        assert!(error.contains("does not exist in Europe/Berlin"), "{error}");
        assert!(error.ends_with("write 2020-03-29T02:30:00+02:00 or 2020-03-29T02:30:00+01:00"), "{error}");
        let error = parse_in_zone("2020-10-25 02:30", "Europe/Berlin").unwrap_err();
        assert!(error.ends_with("write 2020-10-25T02:30:00+02:00 or 2020-10-25T02:30:00+01:00"), "{error}");
    }

    #[test]
    fn date_without_a_midnight_means_the_first_instant_of_the_day() {
        assert_eq!(parse_in_zone("2025-09-07", "America/Santiago").unwrap(), "2025-09-07T04:00:00Z");
    }

    #[test]
    fn malformed_and_out_of_range_times_are_rejected() {
        for text in ["", "yesterday", "2027-02-30", "31/08/2020", "1598864400"] {
            assert!(parse_in_zone(text, "UTC").unwrap_err().contains("is not a time such as"), "{text}");
        }
        assert!(parse_in_zone("9999-01-01", "UTC").unwrap_err().contains("outside the years"));
    }

    #[test]
    fn arithmetic_truncates_and_saturates() {
        let time: Timestamp = "2020-01-01T00:00:00.123456789Z".parse().unwrap();
        assert_eq!(truncate_to_microseconds(time).subsec_nanosecond(), 123_456_000);
        assert_eq!(saturating_add_duration(time, Duration::MAX), Timestamp::MAX);
    }
}
