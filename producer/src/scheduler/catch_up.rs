//! Brings history up to date for a command that depends on it, if no scheduler is running to do so.

use std::time::Duration;

use shared::broker::Queue;
use shared::clock::now;
use shared::config::Settings;

use super::undecoded_reports::{ReportBatch, StorageQuota, save_undecoded_reports};
use crate::context::Context;
use crate::engine::reports::record_reports;
use crate::error::Result;
use crate::store::Store;

/// In messages, each of which may hold hundreds of reports.
const PREFETCH_COUNT: usize = 64;
const RECEIVE_TIMEOUT: Duration = Duration::from_secs(1);

/// Records the reports that are queued now, unless a scheduler is running. The runs that this releases stay in the
/// outbox.
pub async fn record_queued_reports(context: &Context) -> Result<()> {
    let store = context.store();
    if store.is_scheduler_connected(&mut store.begin_read().await?, now()).await? {
        return Ok(());
    }
    let broker = context.broker()?;
    let mut remaining_count = broker.get_depth(&Queue::Reports).await?.total() as usize;
    if remaining_count == 0 {
        return Ok(());
    }
    let (consumer, mut quota) = (broker.consume(&Queue::Reports, PREFETCH_COUNT).await?, StorageQuota::default());
    while remaining_count > 0 {
        let (deliveries, mut batch) = (consumer.receive(RECEIVE_TIMEOUT).await?, ReportBatch::default());
        remaining_count = if deliveries.is_empty() { 0 } else { remaining_count.saturating_sub(deliveries.len()) };
        deliveries.iter().for_each(|delivery| batch.add_message(&delivery.body));
        batch.undecoded.retain(|report| quota.try_reserve(report.bytes.len(), now()));
        save_undecoded_reports(context, &batch.undecoded, now()).await?;
        record_reports(context, &batch.reports, now()).await?;
        consumer.ack(deliveries).await?;
    }
    Ok(consumer.close().await?)
}

/// Returns true if the broker may have the dead letter of a run whose replacement has ended. It creates no store.
pub async fn may_have_replaced_dead_letters(settings: &Settings) -> Result<bool> {
    let store = Store::open(settings)?;
    if !store.exists() {
        return Ok(false);
    }
    let mut transaction = store.begin_read().await?;
    Ok(transaction.has_pending_purges().await? || transaction.has_active_replacement().await?)
}
