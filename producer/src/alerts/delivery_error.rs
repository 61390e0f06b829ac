//! The error of a failed attempt to deliver an alert or event.

use std::fmt::Display;
use std::time::Duration;

use shared::config::secret::redact;
use shared::error::ValidationError;
use shared::text::truncate;

use crate::limits::MAX_ALERT_DETAIL_BYTES;

#[derive(Debug)]
pub struct DeliveryError {
    /// One redacted line, safe to log and store.
    pub message: String,
    /// The minimum delay before the next attempt, as the receiver requested.
    pub retry_after: Duration,
    /// True if the receiver rejects this particular content, so that a retry would fail too.
    pub is_content_rejected: bool,
}

impl DeliveryError {
    pub fn new(message: impl Display) -> Self {
        let message = truncate(&redact(&message.to_string()).replace(char::is_control, " "), MAX_ALERT_DETAIL_BYTES);
        Self { message, retry_after: Duration::ZERO, is_content_rejected: false }
    }
}

impl From<ValidationError> for DeliveryError {
    fn from(error: ValidationError) -> Self {
        Self::new(error)
    }
}
