//! The loop that deletes alerts and OpenLineage events that stay undelivered, such as those of a removed channel.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::clock::now;
use super::retry_backoff::RetryBackoff;
use super::state::SchedulerState;
use super::wait::sleep_until_shutdown;
use crate::context::Context;
use crate::error::Result;

const PRUNE_INTERVAL: Duration = Duration::from_hours(1);
const RETENTION_DAYS: u64 = 7;

pub async fn run_alert_pruner_loop(state: Arc<SchedulerState>, shutdown: CancellationToken) -> Result<()> {
    let mut backoff = RetryBackoff::new("prune undelivered alerts", &shutdown);
    while !shutdown.is_cancelled() {
        let Some(count) = backoff.handle_result(prune_alerts(&state.context, now()).await).await? else { continue };
        if count > 0 {
            tracing::warn!("deleted {count} alerts and events that were not delivered within {RETENTION_DAYS} days");
        }
        sleep_until_shutdown(PRUNE_INTERVAL, &shutdown).await;
    }
    Ok(())
}

async fn prune_alerts(context: &Context, now: Timestamp) -> Result<usize> {
    let mut store = context.store().begin_write().await?;
    let deleted_count = store.prune_outbox_alerts(now - Duration::from_hours(24 * RETENTION_DAYS)).await?;
    store.commit().await?;
    Ok(deleted_count)
}
