//! The console's error type and its mapping to HTTP status codes.

use std::fmt::Display;
use std::io;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use shared::config::secret::redact;
use shared::error::ValidationError;
use shared::text::truncate;

const MAX_DETAIL_BYTES: usize = 8 << 10;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error from starting the server or handling a request. `Display` includes the whole cause chain.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Invalid settings, or a request value that is well-formed but invalid.
    #[error(transparent)]
    Validation(#[from] ValidationError),
    #[error(transparent)]
    Producer(#[from] producer::Error),
    /// An error in the HTTP layer, such as a malformed body or a missing token.
    #[error("{detail}")]
    Http { status: StatusCode, detail: String },
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: String, cause: io::Error },
    #[error("the HTTP server failed: {0}")]
    Serve(io::Error),
    #[error("cannot render the page: {0}")]
    Render(askama::Error),
}

impl Error {
    pub(crate) fn http(status: StatusCode, detail: impl Display) -> Self {
        Self::Http { status, detail: detail.to_string() }
    }

    pub(crate) fn bad_request(detail: impl Display) -> Self {
        Self::http(StatusCode::BAD_REQUEST, detail)
    }

    /// Returns true if the caller's input or settings caused the error.
    pub fn is_client_error(&self) -> bool {
        self.to_status_code().is_client_error()
    }

    fn to_status_code(&self) -> StatusCode {
        match self {
            Self::Validation(_) => StatusCode::UNPROCESSABLE_ENTITY,
            Self::Producer(error) => match error {
                producer::Error::Validation(_) => StatusCode::UNPROCESSABLE_ENTITY,
                producer::Error::NotFound(_) => StatusCode::NOT_FOUND,
                producer::Error::Conflict(_) => StatusCode::CONFLICT,
                producer::Error::Unavailable { .. } => StatusCode::SERVICE_UNAVAILABLE,
                producer::Error::Internal(_) => StatusCode::INTERNAL_SERVER_ERROR,
            },
            Self::Http { status, .. } => *status,
            Self::Listen { .. } | Self::Serve(_) | Self::Render(_) => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }

    /// Returns the text for the client, with secrets redacted and at most `MAX_DETAIL_BYTES` long.
    fn to_detail(&self) -> String {
        truncate(&redact(&self.to_string()), MAX_DETAIL_BYTES)
    }
}

impl From<askama::Error> for Error {
    fn from(error: askama::Error) -> Self {
        Self::Render(error)
    }
}

/// A response extension with the text of an [`Error`]. The outermost middleware renders it as JSON or as a page.
#[derive(Clone)]
pub struct ErrorDetail(pub String);

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let mut response = self.to_status_code().into_response();
        response.extensions_mut().insert(ErrorDetail(self.to_detail()));
        response
    }
}

/// Splits `result` into its value and the text of a client error, which a page shows beside its form.
/// A server error is returned as `Err`.
pub fn split_form_error<T>(result: Result<T, impl Into<Error>>) -> Result<(Option<T>, Option<String>)> {
    match result.map_err(Into::into) {
        Ok(value) => Ok((Some(value), None)),
        Err(error) if error.is_client_error() => Ok((None, Some(error.to_detail()))),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn producer_errors_map_to_status_codes_by_variant() {
        for (error, expected) in [
            (producer::Error::validation("invalid"), 422),
            (producer::Error::NotFound("missing".into()), 404),
            (producer::Error::Conflict("duplicate".into()), 409),
            (producer::Error::unavailable("connection refused"), 503),
            (producer::Error::internal("corrupt row"), 500),
        ] {
            assert_eq!(Error::from(error).into_response().status(), expected);
        }
    }

    #[test]
    fn detail_is_redacted_and_truncated() {
        let error = Error::bad_request(format!("postgres://ann:hunter2secret@db/shop {}", "x".repeat(20_000)));
        let detail = error.to_detail();
        assert!(!detail.contains("hunter2secret"), "{detail}");
        assert!(detail.len() <= MAX_DETAIL_BYTES);
    }

    #[test]
    fn only_client_errors_become_form_errors() {
        let split = |error| split_form_error(Err::<(), producer::Error>(error));
        assert_eq!(split(producer::Error::validation("invalid")).unwrap(), (None, Some("invalid".into())));
        assert!(split(producer::Error::unavailable("connection refused")).is_err());
    }
}
