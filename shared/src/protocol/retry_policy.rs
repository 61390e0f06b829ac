//! A run's retry policy: the attempt limit, and the exponential backoff between attempts.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use serde::{Deserialize, Serialize};

use crate::config::ConfigDuration;

/// Any initial delay reaches the maximum delay within this many doublings.
const MAX_DOUBLINGS: u32 = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, rename = "Retry")]
pub struct RetryPolicy {
    /// The maximum number of attempts, including the first.
    #[serde(rename = "attempts")]
    #[schemars(range(min = 1, max = u32::MAX))]
    pub max_attempts: u32,
    /// The delay after the first failure. It doubles after each further failure.
    #[serde(rename = "initial")]
    pub initial_delay: ConfigDuration,
    /// The maximum delay.
    #[serde(rename = "max")]
    pub max_delay: ConfigDuration,
    /// Also retry permanent errors, such as a missing table.
    #[serde(rename = "permanent", skip_serializing_if = "std::ops::Not::not")]
    pub retries_permanent_errors: bool,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self {
            max_attempts: 10,
            initial_delay: ConfigDuration::from_secs(2),
            max_delay: ConfigDuration::from_secs(600),
            retries_permanent_errors: false,
        }
    }
}

impl RetryPolicy {
    /// Returns the delay after `failed_attempts`, or `None` if no attempt remains.
    ///
    /// `jitter`, in `0..1`, adds up to 25%. At `max_delay` it subtracts up to 25% instead, so that runs which failed
    /// together still retry at different times.
    pub fn compute_delay(&self, failed_attempts: u32, jitter: f64) -> Option<Duration> {
        if failed_attempts >= self.max_attempts {
            return None;
        }
        let (initial, max) = (self.initial_delay.0, self.max_delay.0);
        let backoff = ExponentialBuilder::new().with_min_delay(initial).with_max_delay(max).without_max_times();
        let base = backoff.build().nth(failed_attempts.saturating_sub(1).min(MAX_DOUBLINGS) as usize)?;
        let upper_bound = base.mul_f64(1.25).min(max);
        let lower_bound = if base < max { base } else { max.mul_f64(0.75).max(initial.min(max)) };
        Some(lower_bound + (upper_bound - lower_bound).mul_f64(jitter))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compute_range(policy: RetryPolicy, failed_attempts: u32) -> [u64; 2] {
        [0.0, 1.0].map(|jitter| policy.compute_delay(failed_attempts, jitter).unwrap().as_secs())
    }

    #[test]
    fn the_delay_doubles_and_jitter_never_exceeds_the_maximum() {
        let policy = RetryPolicy { max_attempts: u32::MAX, ..RetryPolicy::default() };
        assert_eq!(compute_range(policy, 2), [4, 5]);
        assert_eq!(compute_range(policy, 3), [8, 10]);
        assert_eq!(compute_range(policy, u32::MAX - 1), [450, 600]);
    }

    #[test]
    fn there_is_no_delay_after_the_last_attempt() {
        assert_eq!(RetryPolicy::default().compute_delay(10, 0.0), None);
    }
}
