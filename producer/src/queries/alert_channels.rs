//! The delivery status of alert channels.

use jiff::Timestamp;

use crate::context::Context;
use crate::error::Result;

#[derive(Debug)]
pub struct ChannelStatus {
    pub channel: String,
    /// The number of alerts or OpenLineage events in the channel's outbox.
    pub pending_count: i64,
    pub last_sent_at: Option<Timestamp>,
    /// Set if the last attempt to send failed.
    pub error: Option<String>,
}

pub async fn list_channel_statuses(context: &Context) -> Result<Vec<ChannelStatus>> {
    let channels: Vec<String> = context.definitions().channels.names().map(str::to_owned).collect();
    let mut store = context.store().begin_read().await?;
    let mut statuses = Vec::new();
    for channel in channels {
        let state = store.get_channel_state(&channel).await?;
        let pending_count = store.count_outbox_alerts(&channel).await?;
        statuses.push(ChannelStatus {
            channel,
            pending_count,
            last_sent_at: state.last_sent_at,
            error: state.last_error,
        });
    }
    Ok(statuses)
}
