//! Delays that exceed the broker's own maximum. The message carries its due time in a header, and a consumer that
//! receives it early republishes it with the remaining delay.

use std::time::Duration;

use jiff::Timestamp;

use crate::clock;

/// The earliest time at which the message may be delivered, in RFC 3339.
pub const DUE_HEADER: &str = "sqlstamp-due";

/// Returns the value of [`DUE_HEADER`] for a message that is published now with `delay`.
pub fn format_due_time(delay: Duration) -> String {
    clock::now().checked_add(delay).unwrap_or(Timestamp::MAX).to_string()
}

/// Returns the time until `due_time`, or zero if `due_time` is in the past or malformed.
pub fn parse_remaining_delay(due_time: &str) -> Duration {
    let remaining = due_time.parse().map(|due_time| clock::now().duration_until(due_time));
    remaining.ok().and_then(|remaining| remaining.try_into().ok()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_future_due_time_yields_the_remaining_delay() {
        let remaining = parse_remaining_delay(&format_due_time(Duration::from_secs(3600)));
        assert!((3500..=3600).contains(&remaining.as_secs()), "{remaining:?}");
    }

    #[test]
    fn a_past_or_malformed_due_time_yields_no_delay() {
        assert_eq!(parse_remaining_delay("2020-01-01T00:00:00Z"), Duration::ZERO);
        assert_eq!(parse_remaining_delay("tomorrow"), Duration::ZERO);
    }
}
