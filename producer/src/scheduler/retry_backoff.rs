//! Retries a loop's steps with exponential backoff while the broker or the store is unavailable.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff};
use shared::backoff::build_reconnect_backoff;
use shared::config::secret::redact;
use shared::telemetry::LogRateLimiter;
use tokio_util::sync::CancellationToken;

use super::wait::sleep_until_shutdown;
use crate::error::{Error, Result};

pub struct RetryBackoff<'a> {
    /// The verb phrase that follows "cannot" in the log.
    operation: &'static str,
    shutdown: &'a CancellationToken,
    /// `None` while the steps succeed.
    delays: Option<ExponentialBackoff>,
    log_limiter: LogRateLimiter,
}

impl<'a> RetryBackoff<'a> {
    pub fn new(operation: &'static str, shutdown: &'a CancellationToken) -> Self {
        Self { operation, shutdown, delays: None, log_limiter: LogRateLimiter::default() }
    }

    /// Returns the value of a successful step. After a failed step, it logs the error, sleeps, and returns `None`.
    /// A validation error, such as a store of a newer version, is returned instead, because no retry can fix it.
    pub async fn handle_result<Value>(&mut self, result: Result<Value>) -> Result<Option<Value>> {
        match result {
            Ok(value) => {
                if self.delays.take().is_some() && self.log_limiter.try_acquire("recovery").is_some() {
                    tracing::info!("can {} again", self.operation);
                }
                Ok(Some(value))
            }
            Err(error @ Error::Validation(_)) => Err(error),
            Err(error) => {
                if self.log_limiter.try_acquire("failure").is_some() {
                    tracing::warn!("cannot {}, and will keep trying: {}", self.operation, redact(&error.to_string()));
                }
                sleep_until_shutdown(self.next_delay(), self.shutdown).await;
                Ok(None)
            }
        }
    }

    fn next_delay(&mut self) -> Duration {
        self.delays.get_or_insert_with(|| build_reconnect_backoff().build()).next().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    #[tokio::test]
    async fn only_validation_errors_end_the_loop() {
        let shutdown = CancellationToken::new();
        shutdown.cancel();
        let mut backoff = RetryBackoff::new("test", &shutdown);
        assert_matches!(backoff.handle_result(Ok(1)).await, Ok(Some(1)));
        for error in [Error::unavailable("outage"), Error::internal("corrupt row")] {
            assert_matches!(backoff.handle_result::<()>(Err(error)).await, Ok(None));
        }
        assert_matches!(backoff.handle_result::<()>(Err(Error::validation("newer store"))).await, Err(_));
    }

    #[tokio::test]
    async fn delay_grows_to_a_limit_and_resets_after_a_success() {
        let shutdown = CancellationToken::new();
        let mut backoff = RetryBackoff::new("test", &shutdown);
        let delays: Vec<Duration> = (0..20).map(|_| backoff.next_delay()).collect();
        assert!(delays[0] <= Duration::from_millis(200), "{delays:?}");
        assert!((Duration::from_secs(2)..=Duration::from_secs(5)).contains(&delays[19]), "{delays:?}");
        backoff.handle_result(Ok(())).await.unwrap();
        assert!(backoff.next_delay() <= Duration::from_millis(200));
    }
}
