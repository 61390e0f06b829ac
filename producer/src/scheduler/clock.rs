//! The clock of the loops whose steps cannot be undone, such as firing and pruning. It follows a forward jump of the
//! system clock only once the jump has lasted, and goes on by the monotonic clock until then.

use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use shared::config::ConfigDuration;

/// A larger forward step of the system clock is a jump.
const MAX_FORWARD_STEP: SignedDuration = SignedDuration::from_secs(5);
const JUMP_CONFIRMATION_DELAY: Duration = Duration::from_secs(30);

static JUMP_FILTER: Mutex<JumpFilter> = Mutex::new(JumpFilter::new());

pub fn now() -> Timestamp {
    let mut filter = JUMP_FILTER.lock();
    filter.filter_time(shared::clock::now(), Instant::now())
}

struct JumpFilter {
    /// The last accepted system time, and when it was read.
    accepted: Option<(Timestamp, Instant)>,
    /// When the unconfirmed jump was first seen.
    jump_seen_at: Option<Instant>,
}

impl JumpFilter {
    const fn new() -> Self {
        Self { accepted: None, jump_seen_at: None }
    }

    fn filter_time(&mut self, system_time: Timestamp, instant: Instant) -> Timestamp {
        let expected_time = self.accepted.map_or(system_time, |(time, read_at)| time + (instant - read_at));
        let step = system_time.duration_since(expected_time);
        if step > MAX_FORWARD_STEP {
            let seen_at = *self.jump_seen_at.get_or_insert_with(|| {
                let [step, delay] =
                    [Duration::from_secs(step.as_secs().unsigned_abs()), JUMP_CONFIRMATION_DELAY].map(ConfigDuration);
                tracing::warn!("the clock jumped forward by {step}; schedules follow it if it stays there for {delay}");
                instant
            });
            if instant - seen_at < JUMP_CONFIRMATION_DELAY {
                return expected_time;
            }
        }
        *self = Self { accepted: Some((system_time, instant)), jump_seen_at: None };
        system_time
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each reading is the monotonic and the system time in seconds. Returns the filtered times.
    fn filter_readings(readings: &[(u64, i64)]) -> Vec<i64> {
        let (mut filter, start) = (JumpFilter::new(), Instant::now());
        let filter_reading = |&(elapsed, second): &(u64, i64)| {
            let instant = start + Duration::from_secs(elapsed);
            filter.filter_time(Timestamp::from_second(second).unwrap(), instant).as_second()
        };
        readings.iter().map(filter_reading).collect()
    }

    #[test]
    fn short_lived_jump_is_ignored_each_time() {
        assert_eq!(filter_readings(&[(0, 100), (1, 7301), (6, 7306), (7, 107), (40, 7340)]), [100, 101, 106, 107, 140]);
    }

    #[test]
    fn lasting_jump_is_followed_after_the_delay() {
        assert_eq!(filter_readings(&[(0, 100), (1, 7301), (30, 7330), (31, 7331)]), [100, 101, 130, 7331]);
    }

    #[test]
    fn stall_small_step_and_backward_step_are_followed_at_once() {
        assert_eq!(filter_readings(&[(0, 100), (600, 700), (601, 706), (602, 50)]), [100, 700, 706, 50]);
    }
}
