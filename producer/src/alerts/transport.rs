//! Sends a digest through a channel's transport, with a timeout.

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use shared::config::ConfigDuration;

use super::delivery_error::DeliveryError;
use super::digest::Digest;
use super::email::send_email;
use super::webhook::send_webhook;
use crate::config::ChannelTransport;

const SEND_TIMEOUT: Duration = Duration::from_secs(10);

/// Sends `digest` once. Secrets in `transport` are resolved relative to `directory`.
pub async fn send_digest(
    transport: &ChannelTransport,
    digest: &Digest,
    directory: &Path,
    now: Timestamp,
) -> Result<(), DeliveryError> {
    match transport {
        ChannelTransport::Email(config) => with_send_timeout(send_email(config, digest, directory)).await,
        ChannelTransport::Webhook(config) => with_send_timeout(send_webhook(config, digest, directory, now)).await,
    }
}

pub(super) async fn with_send_timeout(
    send: impl Future<Output = Result<(), DeliveryError>>,
) -> Result<(), DeliveryError> {
    let build_error = || DeliveryError::new(format!("no response within {}", ConfigDuration(SEND_TIMEOUT)));
    tokio::time::timeout(SEND_TIMEOUT, send).await.unwrap_or_else(|_| Err(build_error()))
}
