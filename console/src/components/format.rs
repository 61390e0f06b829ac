//! Formats times, durations and counts as plain text.

use std::fmt::Display;

use itertools::Itertools;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use producer::model::{RunOrigin, StateCounts, parse_instant};
use shared::text::truncate;

const MAX_FIRST_LINE_BYTES: usize = 240;

pub fn get_time_zone_name(time_zone: &TimeZone) -> &str {
    time_zone.iana_name().unwrap_or("UTC")
}

/// Formats `time` in `time_zone` with the `strftime` pattern `pattern`.
pub fn format_local_time(time: Timestamp, time_zone: &TimeZone, pattern: &str) -> String {
    time_zone.to_datetime(time).strftime(pattern).to_string()
}

/// Returns the abbreviation of `time_zone` at `time`, such as `CEST`, or `UTC+04` if it has none.
pub fn format_time_zone_abbreviation(time: Timestamp, time_zone: &TimeZone) -> String {
    match time_zone.to_offset_info(time).abbreviation() {
        offset if offset.starts_with(['+', '-']) => format!("UTC{offset}"),
        abbreviation => abbreviation.to_owned(),
    }
}

/// Formats `time` as in `2020-08-31 17:05:00 CST`.
pub fn format_timestamp(time: Timestamp, time_zone: &TimeZone) -> String {
    format!("{} {}", format_local_time(time, time_zone, "%F %T"), format_time_zone_abbreviation(time, time_zone))
}

/// Formats `time` for a form field: as a local time if that parses back to `time`, and otherwise as RFC 3339.
pub fn format_time_input(time: Timestamp, time_zone: &TimeZone) -> String {
    let local_time = format_local_time(time, time_zone, "%F %T");
    match parse_instant(&local_time, time_zone) {
        Ok(parsed) if parsed == time => local_time,
        _ => time.display_with_offset(time_zone.to_offset(time)).to_string(),
    }
}

pub fn format_duration(milliseconds: u64) -> String {
    let seconds = milliseconds / 1000;
    match seconds {
        0 => format!("{milliseconds} ms"),
        1..10 => format!("{:.1} s", milliseconds as f64 / 1000.0),
        10..120 => format!("{seconds} s"),
        120..7200 => format!("{} min", seconds / 60),
        7200..172_800 => format!("{} h", seconds / 3600),
        _ => format!("{} days", seconds / 86_400),
    }
}

/// Formats the absolute difference between two times, with at most second precision.
pub fn format_time_difference(first: Timestamp, second: Timestamp) -> String {
    match first.duration_since(second).as_secs().unsigned_abs() {
        seconds @ ..10 => format!("{seconds} s"),
        seconds => format_duration(seconds * 1000),
    }
}

/// Formats `time` as in `in 5 min` or `5 min ago`.
pub fn format_relative_time(time: Timestamp, now: Timestamp) -> String {
    let difference = format_time_difference(time, now);
    if time > now { format!("in {difference}") } else { format!("{difference} ago") }
}

/// Formats an integer with thousands separators.
pub fn format_integer(integer: impl Display) -> String {
    let mut text = integer.to_string();
    let first_digit_index = usize::from(text.starts_with('-'));
    for index in (first_digit_index + 1..text.len().saturating_sub(2)).rev().step_by(3) {
        text.insert(index, ',');
    }
    text
}

/// Formats `count` and `noun` as in `1 run` or `2,000 runs`.
pub fn pluralize(count: impl Display, noun: &str) -> String {
    let count = format_integer(count);
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// Formats the nonzero counts as in `3 succeeded, 1 dead`.
pub fn format_state_counts(counts: StateCounts) -> String {
    counts.iter_nonzero().map(|(state, count)| format!("{} {state}", format_integer(count))).join(", ")
}

pub fn format_origin(origin: RunOrigin) -> &'static str {
    if origin == RunOrigin::External { "external publisher" } else { origin.as_str() }
}

/// Returns the first non-blank line of `text`, truncated to `MAX_FIRST_LINE_BYTES`.
pub fn extract_first_line(text: &str) -> String {
    truncate(text.trim_start().lines().next().unwrap_or_default(), MAX_FIRST_LINE_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_time(text: &str) -> Timestamp {
        text.parse().unwrap()
    }

    #[test]
    fn integers_get_thousands_separators() {
        let formatted = [0, 999, 1000, -999, -123_456, 1_234_567].map(format_integer);
        assert_eq!(formatted, ["0", "999", "1,000", "-999", "-123,456", "1,234,567"]);
    }

    #[test]
    fn only_a_count_of_one_is_singular() {
        assert_eq!([0, 1, 1001].map(|count| pluralize(count, "run")), ["0 runs", "1 run", "1,001 runs"]);
    }

    #[test]
    fn duration_unit_grows_with_the_duration() {
        let formatted = [999, 1500, 119_999, 120_000, 7_200_000, 172_800_000].map(format_duration);
        assert_eq!(formatted, ["999 ms", "1.5 s", "119 s", "2 min", "2 h", "2 days"]);
    }

    #[test]
    fn relative_time_distinguishes_past_from_future() {
        let now = parse_time("2020-08-31T12:00:00Z");
        assert_eq!(format_relative_time(parse_time("2020-08-31T12:05:00Z"), now), "in 5 min");
        assert_eq!(format_relative_time(parse_time("2020-08-31T11:59:57Z"), now), "3 s ago");
    }

    #[test]
    fn time_zone_without_an_abbreviation_shows_its_offset() {
        let format = |name| format_timestamp(parse_time("2020-08-31T09:05:00Z"), &TimeZone::get(name).unwrap());
        assert_eq!(format("Asia/Shanghai"), "2020-08-31 17:05:00 CST");
        assert_eq!(format("Asia/Dubai"), "2020-08-31 13:05:00 UTC+04");
    }

    #[test]
    fn time_input_has_an_offset_only_if_the_local_time_would_not_round_trip() {
        let format = |text| format_time_input(parse_time(text), &TimeZone::get("Europe/Berlin").unwrap());
        assert_eq!(format("2027-10-30T01:00:00Z"), "2027-10-30 03:00:00");
        assert_eq!(format("2027-10-31T01:00:00Z"), "2027-10-31T02:00:00+01:00");
        assert_eq!(format("2027-10-30T01:00:00.5Z"), "2027-10-30T03:00:00.5+02:00");
    }
}
