//! Sends a test message to an alert channel.

use jiff::Timestamp;
use shared::error::format_suggestion;

use crate::alerts::{Digest, send_digest};
use crate::config::Definitions;
use crate::error::{Error, Result};

/// Sends a test message to `channel` directly, without the store or the alert outbox.
pub async fn send_test_alert(definitions: &Definitions, channel: &str, now: Timestamp) -> Result<()> {
    let channels = &definitions.channels.alerts;
    let Some(config) = channels.get(channel) else {
        let suggestion = format_suggestion(channel, channels.keys().map(String::as_str));
        return Err(Error::validation(format!("unknown channel `{channel}`{suggestion}")));
    };
    let Some(transport) = &config.transport else {
        return Err(Error::validation(format!("the channel `{channel}` is broken; see `sqlstamp check`")));
    };
    let digest = Digest::for_test_message(&definitions.settings.name);
    let result = send_digest(transport, &digest, &definitions.settings.directory, now).await;
    result.map_err(|error| Error::unavailable(format!("cannot send to `{channel}`: {}", error.message)))
}
