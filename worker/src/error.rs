//! The crate's public error, and `RunError`: the error of a failed attempt, classified for the retry decision.

use std::fmt::Display;
use std::time::Duration;

use shared::config::secret::redact;
use shared::error::ValidationError;
use shared::text::truncate;

const MAX_MESSAGE_BYTES: usize = 4096;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The settings are invalid for this entry point.
    #[error(transparent)]
    Validation(#[from] ValidationError),
    /// An attempt or another operation on a datasource failed.
    #[error(transparent)]
    Run(#[from] RunError),
    /// A request to Lambda's runtime API failed. The text includes the whole cause chain.
    #[error("Lambda's runtime API: {0}")]
    LambdaRuntime(String),
}

/// Decides whether a failed attempt is retried, dead-lettered or requeued.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorClass {
    /// A later attempt may succeed.
    Transient,
    /// Needs an operator. It is retried only if the task sets `retry.permanent`.
    Permanent,
    /// Another attempt could repeat an effect, so the run is never retried.
    PartiallyApplied,
    /// The worker is shutting down. The attempt does not count towards the retry limit.
    Released,
    /// Other runs with the same concurrency key are at its limit. The run has not started, so this is no attempt.
    Blocked,
    /// The run was cancelled on request.
    Cancelled,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct RunError {
    pub class: ErrorClass,
    message: String,
    /// The minimum delay before a retry, as requested by the remote server.
    pub retry_after: Duration,
    /// The server refused a write as a standby does, so another server may have become the primary.
    pub is_server_read_only: bool,
}

impl RunError {
    /// Redacts secrets in `message`, truncates it and escapes NUL, because it is written to logs, headers and reports.
    pub fn new(class: ErrorClass, message: impl Display) -> Self {
        Self {
            class,
            message: truncate(&redact(&message.to_string()), MAX_MESSAGE_BYTES).replace('\0', "\\0"),
            retry_after: Duration::ZERO,
            is_server_read_only: false,
        }
    }

    pub fn transient(message: impl Display) -> Self {
        Self::new(ErrorClass::Transient, message)
    }

    pub fn permanent(message: impl Display) -> Self {
        Self::new(ErrorClass::Permanent, message)
    }

    /// Prefixes the message with `context` and a colon.
    pub fn with_context(self, context: impl Display) -> Self {
        Self { message: Self::new(self.class, format_args!("{context}: {}", self.message)).message, ..self }
    }

    pub fn with_retry_after(self, retry_after: Duration) -> Self {
        Self { retry_after, ..self }
    }
}

impl From<ValidationError> for RunError {
    fn from(error: ValidationError) -> Self {
        Self::permanent(error)
    }
}

impl From<tokio::task::JoinError> for RunError {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::permanent(format_args!("internal error in sqlstamp: {error}"))
    }
}

/// Formats `error` followed by each source error that its message does not already contain.
pub fn format_error_chain(error: &dyn std::error::Error) -> String {
    let mut message = error.to_string();
    for source in std::iter::successors(error.source(), |error| error.source()).map(ToString::to_string) {
        if !message.contains(&source) {
            message = format!("{message}: {source}");
        }
    }
    message
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn context_keeps_the_class_and_retry_delay() {
        let delay = Duration::from_secs(3);
        let error = RunError::transient("HTTP 429").with_retry_after(delay).with_context("datasource `api`");
        assert_eq!(error.to_string(), "datasource `api`: HTTP 429");
        assert_eq!((error.class, error.retry_after), (ErrorClass::Transient, delay));
    }

    #[test]
    fn message_is_truncated_and_has_no_nul() {
        assert_eq!(RunError::permanent("a\0b").to_string(), r"a\0b");
        assert!(RunError::permanent("x".repeat(3 * MAX_MESSAGE_BYTES)).to_string().len() < MAX_MESSAGE_BYTES + 100);
    }

    #[test]
    fn error_chain_includes_each_source_once() {
        #[derive(Debug, thiserror::Error)]
        #[error("{0}")]
        struct Wrapper(&'static str, #[source] std::io::Error);

        let format = |message| format_error_chain(&Wrapper(message, std::io::Error::other("reset")));
        assert_eq!(format("cannot read"), "cannot read: reset");
        assert_eq!(format("connection reset"), "connection reset");
    }
}
