//! Divides an invocation's time between executing runs and settling their records.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

const MAX_INVOCATION_DURATION: Duration = Duration::from_secs(900);
const MIN_MARGIN: Duration = Duration::from_secs(1);
const MAX_MARGIN: Duration = Duration::from_secs(15);

#[derive(Debug, Clone, Copy)]
pub struct Deadline {
    started_at: Instant,
    /// The time that is available for executing runs.
    pub execution_budget: Duration,
    /// The time that is reserved for cancelling queries and settling records: about a fifth of the invocation.
    margin: Duration,
}

impl Deadline {
    /// `deadline_millis` is the runtime API's deadline, as Unix time in milliseconds.
    pub fn new(deadline_millis: u64, now: Timestamp) -> Self {
        let deadline = Duration::from_millis(deadline_millis);
        let since_epoch = Duration::from_millis(now.as_millisecond().unsigned_abs());
        // The cargo-lambda emulator sends a duration instead of a Unix time.
        let remaining =
            if deadline <= MAX_INVOCATION_DURATION { deadline } else { deadline.saturating_sub(since_epoch) };
        let remaining = remaining.min(MAX_INVOCATION_DURATION);
        let margin = (remaining / 5).clamp(MIN_MARGIN, MAX_MARGIN).min(remaining / 2);
        Self { started_at: Instant::now(), execution_budget: remaining - margin, margin }
    }

    /// A run that is still waiting for a connection at this time is released to another invocation.
    pub fn start_deadline(&self) -> Instant {
        self.started_at + self.execution_budget / 2
    }

    /// Running queries are cancelled at this time.
    pub fn execution_deadline(&self) -> Instant {
        self.started_at + self.execution_budget
    }

    /// The function responds at this time, even if some records are not settled.
    pub fn response_deadline(&self) -> Instant {
        self.execution_deadline() + self.margin.mul_f64(0.8)
    }

    pub fn time_until_response(&self) -> Duration {
        self.response_deadline().saturating_duration_since(Instant::now())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW_MILLIS: u64 = 1_800_000_000_000;

    fn compute_budget_millis(deadline_millis: u64) -> u128 {
        Deadline::new(deadline_millis, Timestamp::from_millisecond(NOW_MILLIS as i64).unwrap())
            .execution_budget
            .as_millis()
    }

    #[test]
    fn margin_is_a_fifth_of_the_invocation_within_bounds() {
        for (remaining_millis, expected) in [(1000, 500), (3000, 2000), (20_000, 16_000), (900_000, 885_000)] {
            assert_eq!(compute_budget_millis(NOW_MILLIS + remaining_millis), expected);
        }
    }

    #[test]
    fn past_deadline_leaves_no_budget() {
        assert_eq!(compute_budget_millis(NOW_MILLIS - 1), 0);
    }

    #[test]
    fn small_value_is_interpreted_as_a_duration() {
        assert_eq!(compute_budget_millis(20_000), 16_000);
    }
}
