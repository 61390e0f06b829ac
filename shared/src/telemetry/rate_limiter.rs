//! Rate limiting of repeated log messages, so that an outage does not flood the log.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const MIN_LOG_INTERVAL: Duration = Duration::from_secs(30);
const MAX_KEYS: usize = 1024;

/// Allows one message per key every 30 seconds.
#[derive(Default)]
pub struct LogRateLimiter(Mutex<HashMap<String, KeyState>>);

struct KeyState {
    logged_at: Instant,
    suppressed_count: u64,
}

impl LogRateLimiter {
    /// If a message for `key` may be logged now, returns the number of messages suppressed since the previous one.
    pub fn try_acquire(&self, key: &str) -> Option<u64> {
        self.try_acquire_at(key, Instant::now())
    }

    fn try_acquire_at(&self, key: &str, now: Instant) -> Option<u64> {
        let mut states = self.0.lock();
        if let Some(state) = states.get_mut(key)
            && now - state.logged_at < MIN_LOG_INTERVAL
        {
            state.suppressed_count += 1;
            return None;
        }
        if states.len() >= MAX_KEYS {
            states.clear();
        }
        let previous = states.insert(key.to_owned(), KeyState { logged_at: now, suppressed_count: 0 });
        Some(previous.map_or(0, |state| state.suppressed_count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_are_suppressed_per_key_and_counted() {
        let (limiter, start) = (LogRateLimiter::default(), Instant::now());
        assert_eq!(limiter.try_acquire_at("broker", start), Some(0));
        assert_eq!(limiter.try_acquire_at("broker", start), None);
        assert_eq!(limiter.try_acquire_at("broker", start + MIN_LOG_INTERVAL / 2), None);
        assert_eq!(limiter.try_acquire_at("store", start), Some(0));
        assert_eq!(limiter.try_acquire_at("broker", start + MIN_LOG_INTERVAL), Some(2));
    }
}
