//! Converts matching local times to instants, with the daylight saving time rules of Debian's cron.
//!
//! A job at a fixed time runs once: at the end of a gap that skips its time, and only in the first occurrence of a
//! repeated hour. A job with a wildcard minute or hour runs whenever the local time matches.

use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::expression::Expression;

/// Fire times are whole seconds.
pub(super) const RESOLUTION: SignedDuration = SignedDuration::from_secs(1);
/// Debian's cron treats a larger offset change as a clock correction, and applies no special rules to it.
const MAX_DST_SHIFT: SignedDuration = SignedDuration::from_hours(3);

/// The interval between two consecutive UTC offset transitions of a time zone.
struct OffsetInterval {
    offset: Offset,
    start: Timestamp,
    /// The earliest local time that fires in this interval. It is in the previous offset for a fixed-time job.
    earliest_local_time: DateTime,
}

impl OffsetInterval {
    /// Returns the interval that contains `instant`.
    fn from_instant(instant: Timestamp, time_zone: &TimeZone, expression: &Expression) -> Option<Self> {
        let offset = time_zone.to_offset(instant);
        let Some(transition) = time_zone.preceding(instant.checked_add(RESOLUTION).ok()?).next() else {
            return Some(Self { offset, start: Timestamp::MIN, earliest_local_time: DateTime::MIN });
        };
        let start = transition.timestamp();
        let previous_offset = time_zone.to_offset(start.checked_sub(RESOLUTION).ok()?);
        let applies_dst_rules =
            expression.is_fixed_time && offset.duration_since(previous_offset).abs() <= MAX_DST_SHIFT;
        Some(Self {
            offset,
            start,
            earliest_local_time: if applies_dst_rules { previous_offset } else { offset }.to_datetime(start),
        })
    }

    /// A `local` time in the preceding gap maps to the start of the interval.
    fn to_instant(&self, local: DateTime) -> Option<Timestamp> {
        Some(self.offset.to_timestamp(local).ok()?.max(self.start))
    }
}

/// Returns the first fire time at or after `from`.
pub(super) fn find_first_fire_time(
    expression: &Expression,
    mut from: Timestamp,
    time_zone: &TimeZone,
) -> Option<Timestamp> {
    loop {
        let interval = OffsetInterval::from_instant(from, time_zone, expression)?;
        let local = if from == interval.start { DateTime::MIN } else { interval.offset.to_datetime(from) };
        let fire_time = expression
            .find_first_match(local.max(interval.earliest_local_time))
            .and_then(|local| interval.to_instant(local));
        // Even if no later local time matches, a backward transition may repeat an earlier match.
        let search_end = fire_time.or_else(|| from.checked_add(MAX_DST_SHIFT).ok())?;
        match time_zone.following(from).next() {
            Some(transition) if transition.timestamp() <= search_end => from = transition.timestamp(),
            _ => return fire_time,
        }
    }
}

/// Returns the last fire time at or before `until`.
pub(super) fn find_last_fire_time(
    expression: &Expression,
    mut until: Timestamp,
    time_zone: &TimeZone,
) -> Option<Timestamp> {
    loop {
        let interval = OffsetInterval::from_instant(until, time_zone, expression)?;
        match expression.find_last_match(interval.offset.to_datetime(until)) {
            Some(local) if local >= interval.earliest_local_time => return interval.to_instant(local),
            None if until.duration_since(interval.start) > MAX_DST_SHIFT => return None,
            _ => until = interval.start.checked_sub(RESOLUTION).ok()?,
        }
    }
}
