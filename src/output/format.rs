//! Formats times and durations, and removes terminal control characters from untrusted text.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use shared::config::ConfigDuration;

/// Longer durations are rounded down to whole seconds.
const MAX_PRECISE_DURATION_MS: u64 = 10_000;

/// Formats `time` as RFC 3339 with the offset of `time_zone`, in whole seconds.
pub fn format_local_time(time: Timestamp, time_zone: &TimeZone) -> String {
    format!("{:.0}", time.display_with_offset(time_zone.to_offset(time)))
}

/// Formats `time` as RFC 3339 in UTC, in whole seconds.
pub fn format_utc_time(time: Timestamp) -> String {
    format!("{time:.0}")
}

pub fn format_duration(milliseconds: u64) -> String {
    let duration = if milliseconds < MAX_PRECISE_DURATION_MS {
        Duration::from_millis(milliseconds)
    } else {
        Duration::from_secs(milliseconds / 1000)
    };
    ConfigDuration(duration).to_string()
}

/// Formats `value`, or returns `-` if it is `None`.
pub fn format_optional(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// Replaces every control character with a space, so that `text` is one line without escape sequences.
pub fn sanitize_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Converts CRLF to LF, and replaces every control character except LF and tab with a space.
pub fn sanitize_text(text: &str) -> String {
    text.replace("\r\n", "\n").replace(|character: char| character.is_control() && !"\n\t".contains(character), " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn local_time_has_an_offset_and_no_fraction() {
        let time = "2020-08-31T09:05:00.75Z".parse().unwrap();
        assert_eq!(format_local_time(time, &TimeZone::get("Asia/Shanghai").unwrap()), "2020-08-31T17:05:00+08:00");
    }

    #[test]
    fn long_durations_lose_their_milliseconds() {
        assert_eq!(format_duration(250), "250ms");
        assert_eq!(format_duration(45_678), "45s");
    }

    #[test]
    fn escape_sequences_are_removed() {
        assert_eq!(sanitize_line("a\x1b[2J\tb\n"), "a [2J b ");
        assert_eq!(sanitize_text("a\x1b[2J\tb\r\nc\r"), "a [2J\tb\nc ");
    }
}
