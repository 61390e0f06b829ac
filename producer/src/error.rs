//! The producer's error type.

use std::fmt::Display;

use shared::error::ValidationError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The variant determines the exit code and the HTTP status. A scheduler loop retries after every variant except
/// `Validation`. The message includes the whole cause chain.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The input or the configuration is invalid.
    #[error(transparent)]
    Validation(#[from] ValidationError),
    /// The request names a task, run or backfill that does not exist.
    #[error("{0}")]
    NotFound(String),
    /// The request conflicts with the stored state.
    #[error("{0}")]
    Conflict(String),
    /// The store, the broker or an alert receiver failed or timed out. `kind` is set for store errors.
    #[error("{message}")]
    Unavailable { message: String, kind: Option<StoreErrorKind> },
    /// Stored data is corrupt, or an invariant is violated.
    #[error("{0}")]
    Internal(String),
}

/// The class of a store error, derived from the driver's error code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StoreErrorKind {
    /// The database aborted the transaction to resolve a deadlock or a serialization conflict.
    Deadlock,
    UniqueViolation,
    Other,
}

impl Error {
    pub fn validation(message: impl Display) -> Self {
        Self::Validation(ValidationError::new(message))
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::Unavailable { message: message.to_string(), kind: None }
    }

    pub fn internal(message: impl Display) -> Self {
        Self::Internal(message.to_string())
    }

    pub(crate) fn store_failure(kind: StoreErrorKind, message: impl Display) -> Self {
        Self::Unavailable { message: message.to_string(), kind: Some(kind) }
    }

    /// Prefixes the message with `context` and keeps the variant.
    pub fn with_context(mut self, context: impl Display) -> Self {
        let (Self::Validation(ValidationError(message))
        | Self::NotFound(message)
        | Self::Conflict(message)
        | Self::Unavailable { message, .. }
        | Self::Internal(message)) = &mut self;
        *message = format!("{context}: {message}");
        self
    }

    /// True if the caller must change the request: exit code 2 on the command line, a 4xx status over HTTP.
    pub fn is_client_error(&self) -> bool {
        matches!(self, Self::Validation(_) | Self::NotFound(_) | Self::Conflict(_))
    }

    pub fn store_error_kind(&self) -> Option<StoreErrorKind> {
        if let Self::Unavailable { kind, .. } = self { *kind } else { None }
    }
}

impl From<shared::Error> for Error {
    fn from(error: shared::Error) -> Self {
        match error {
            shared::Error::Validation(error) => Self::Validation(error),
            other => Self::unavailable(other),
        }
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::internal(error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn context_prefixes_the_message_and_keeps_the_classification() {
        let error = Error::store_failure(StoreErrorKind::Deadlock, "deadlock detected").with_context("cannot commit");
        assert_eq!(error.to_string(), "cannot commit: deadlock detected");
        assert_eq!(error.store_error_kind(), Some(StoreErrorKind::Deadlock));
        assert!(!error.is_client_error());
        assert_eq!(Error::validation("invalid").with_context("`store`"), Error::validation("`store`: invalid"));
    }
}
