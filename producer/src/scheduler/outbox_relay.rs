//! The loop that publishes the outbox.

use std::sync::Arc;

use shared::clock::now;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::retry_backoff::RetryBackoff;
use super::state::SchedulerState;
use super::wait::POLL_INTERVAL;
use crate::engine::outbox::relay_batch;
use crate::error::Result;

pub async fn run_relay_loop(state: Arc<SchedulerState>, shutdown: CancellationToken) -> Result<()> {
    let mut backoff = RetryBackoff::new("publish", &shutdown);
    while !shutdown.is_cancelled() {
        match relay_batch(&state.context, now()).await {
            // An empty outbox does not reset the backoff: entries that failed are only hidden until their retry.
            Ok(0) => _ = timeout(POLL_INTERVAL, state.context.outbox_signal().notified()).await,
            result => {
                state.mark_activity();
                backoff.handle_result(result).await?;
            }
        }
    }
    Ok(())
}
