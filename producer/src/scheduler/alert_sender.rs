//! The loop that sends each channel's alert outbox.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use shared::clock::now;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::retry_backoff::RetryBackoff;
use super::state::SchedulerState;
use super::wait::sleep_until_shutdown;
use crate::alerts::{DispatchMode, dispatch_channel};
use crate::context::Context;
use crate::error::Result;

const ALERT_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Each channel is dispatched in its own task, so a receiver that hangs delays no other channel.
pub async fn run_alert_sender_loop(state: Arc<SchedulerState>, shutdown: CancellationToken) -> Result<()> {
    let mut backoff = RetryBackoff::new("send alerts", &shutdown);
    let (mut dispatches, mut busy_channels) = (JoinSet::new(), HashSet::new());
    while !shutdown.is_cancelled() {
        for channel in list_channels(&state.context) {
            if busy_channels.insert(channel.clone()) {
                let context = state.context.clone();
                dispatches.spawn(async move {
                    (dispatch_channel(&context, &channel, DispatchMode::WhenDue, now()).await, channel)
                });
            }
        }
        sleep_until_shutdown(ALERT_POLL_INTERVAL, &shutdown).await;
        while let Some(dispatch) = dispatches.try_join_next() {
            let (result, channel) = dispatch?;
            busy_channels.remove(&channel);
            backoff.handle_result(result).await?;
        }
    }
    dispatches.join_all().await;
    join_all(list_channels(&state.context).into_iter().map(|channel| flush_channel(&state.context, channel))).await;
    Ok(())
}

/// Sends until the outbox of `channel` is empty or an attempt fails. The rest stays for the next scheduler.
async fn flush_channel(context: &Context, channel: String) {
    while dispatch_channel(context, &channel, DispatchMode::Flush, now()).await.unwrap_or(false) {}
}

fn list_channels(context: &Context) -> Vec<String> {
    context.definitions().channels.names().map(str::to_owned).collect()
}
