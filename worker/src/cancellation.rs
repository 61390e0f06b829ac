//! Ends an attempt early on its timeout, on worker shutdown or on a cancel request.

use std::time::Duration;

use shared::config::ConfigDuration;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::error::{ErrorClass, RunError};

#[derive(Debug, Clone)]
pub struct Cancellation {
    timeout: Duration,
    deadline: Instant,
    shutdown_token: CancellationToken,
    cancel_token: CancellationToken,
}

impl Cancellation {
    /// Starts `timeout` immediately.
    pub fn new(timeout: Duration, shutdown_token: CancellationToken, cancel_token: CancellationToken) -> Self {
        Self { timeout, deadline: Instant::now() + timeout, shutdown_token, cancel_token }
    }

    /// Creates a cancellation that only `timeout` triggers.
    pub fn with_timeout(timeout: Duration) -> Self {
        Self::new(timeout, CancellationToken::new(), CancellationToken::new())
    }

    pub fn deadline(&self) -> std::time::Instant {
        self.deadline.into_std()
    }

    /// Awaits `future`, or drops it if the attempt is cancelled first. Dropping a future does not stop its query on
    /// the server, so after an error the caller must abort the session.
    pub async fn run_until_cancelled<T>(&self, future: impl Future<Output = T>) -> Result<T, RunError> {
        tokio::select! {
            biased;
            output = future => Ok(output),
            () = self.cancel_token.cancelled() => Err(RunError::new(ErrorClass::Cancelled, "cancelled")),
            () = self.shutdown_token.cancelled() => Err(RunError::new(ErrorClass::Released, "the worker was stopped")),
            () = tokio::time::sleep_until(self.deadline) => {
                Err(RunError::transient(format_args!("timed out after {}", ConfigDuration(self.timeout))))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    #[tokio::test]
    async fn timeout_is_a_transient_error() {
        let result = Cancellation::with_timeout(Duration::from_millis(1)).run_until_cancelled(pending::<()>()).await;
        assert_eq!(result, Err(RunError::transient("timed out after 1ms")));
    }

    #[tokio::test]
    async fn completion_takes_priority_over_cancel_and_cancel_over_shutdown() {
        let (shutdown_token, cancel_token) = (CancellationToken::new(), CancellationToken::new());
        let cancellation = Cancellation::new(Duration::from_secs(60), shutdown_token.clone(), cancel_token.clone());
        let get_class = async || cancellation.run_until_cancelled(pending::<()>()).await.unwrap_err().class;
        shutdown_token.cancel();
        assert_eq!(get_class().await, ErrorClass::Released);
        cancel_token.cancel();
        assert_eq!(get_class().await, ErrorClass::Cancelled);
        assert_eq!(cancellation.run_until_cancelled(async { 7 }).await, Ok(7));
    }
}
