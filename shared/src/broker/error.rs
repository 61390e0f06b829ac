//! Conversion of client libraries' errors to [`Error::Broker`].

use std::fmt::Display;

use crate::error::{Error, format_error_chain};

/// Converts `error`, keeping the text of its whole source chain.
pub fn to_broker_error(error: impl std::error::Error) -> Error {
    Error::Broker(format_error_chain(&error))
}

/// Returns an error with the text `context: cause`.
pub fn add_context(context: impl Display, cause: impl Display) -> Error {
    Error::Broker(format!("{context}: {cause}"))
}

pub fn build_consumer_closed_error() -> Error {
    Error::Broker("the consumer is closed".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, thiserror::Error)]
    #[error("dispatch failure")]
    struct DispatchError(#[source] std::io::Error);

    #[test]
    fn the_text_includes_every_source() {
        let error = to_broker_error(DispatchError(std::io::Error::other("connection refused")));
        assert_eq!(error.to_string(), "dispatch failure: connection refused");
    }
}
