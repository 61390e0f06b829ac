//! Settles records with SQS: publishes their reports and forwarded copies before any record is deleted.

use std::time::Duration;

use backon::{BackoffBuilder, Retryable};
use futures_util::future::join_all;
use shared::backoff::build_reconnect_backoff;
use shared::broker::Broker;
use shared::broker::sqs::SqsBroker;
use shared::protocol::report::Report;
use tokio::sync::mpsc;

use super::record::Record;
use super::record_action::{RecordAction, RecordOutcome};
use crate::delivery::{PendingPublishes, PublishBatch};
use crate::rate_limited_log::warn_rate_limited;

/// Few, because the function is billed while it waits, and SQS redelivers unsettled records anyway.
const MAX_PUBLISH_RETRIES: usize = 3;
const REDELIVERY_DELAY_AFTER_PUBLISH_ERROR: Duration = Duration::from_secs(30);

pub struct Settlement {
    publishes: PendingPublishes,
    /// The index of the record in its batch, and its action; `None` for a progress report.
    record: Option<(usize, RecordAction)>,
}

impl Settlement {
    pub fn from_outcome(record_index: usize, RecordOutcome { publishes, action }: RecordOutcome) -> Self {
        Self { publishes, record: Some((record_index, action)) }
    }

    pub fn from_progress_report(report: Report) -> Self {
        Self { publishes: PendingPublishes::from_report(report), record: None }
    }
}

/// Settles batches of `settlements` until the channel closes. Sets `is_deletable[index]` for each record that Lambda
/// may delete, so that the result is valid even if this future is dropped.
pub async fn settle_records(
    broker: &SqsBroker,
    records: &[Record],
    mut settlements: mpsc::UnboundedReceiver<Settlement>,
    is_deletable: &mut [bool],
) {
    let (mut batch, mut unsettled_count) = (Vec::new(), records.len());
    while settlements.recv_many(&mut batch, records.len().max(1)).await > 0 {
        let is_published = try_publish(broker, &batch).await;
        let (mut visibility_updates, mut finished_records) = (Vec::new(), Vec::new());
        for (index, action) in batch.drain(..).filter_map(|settlement| settlement.record) {
            unsettled_count -= 1;
            let record = &records[index];
            match action {
                RecordAction::Redeliver(delay) => {
                    visibility_updates.push(set_visibility_timeout(broker, record, delay))
                }
                RecordAction::Delete if !is_published => {
                    visibility_updates.push(set_visibility_timeout(
                        broker,
                        record,
                        REDELIVERY_DELAY_AFTER_PUBLISH_ERROR,
                    ));
                }
                RecordAction::Delete => {
                    is_deletable[index] = true;
                    finished_records.push(record);
                }
            }
        }
        join_all(visibility_updates).await;
        // Lambda deletes records only if the function responds, and a record that is still running could crash it.
        if unsettled_count > 0 {
            delete_records(broker, &finished_records).await;
        }
    }
}

/// Returns true if SQS has confirmed every publish of `batch`.
async fn try_publish(broker: &SqsBroker, batch: &[Settlement]) -> bool {
    let publishes = PublishBatch::new(batch.iter().map(|settlement| &settlement.publishes));
    let delays = build_reconnect_backoff().build().take(MAX_PUBLISH_RETRIES);
    let result = (|| broker.publish(publishes.messages())).retry(delays).await;
    result
        .inspect_err(|error| warn_rate_limited("cannot publish to SQS; the records will be redelivered", error))
        .is_ok()
}

pub async fn set_visibility_timeout(broker: &SqsBroker, record: &Record, timeout: Duration) {
    if let Err(error) = broker.set_visibility_timeout(&record.source_queue, &record.receipt_handle, timeout).await {
        warn_rate_limited("cannot set a message's visibility timeout; the queue's default applies", &error);
    }
}

async fn delete_records(broker: &SqsBroker, records: &[&Record]) {
    for chunk in records.chunk_by(|left, right| left.source_queue == right.source_queue) {
        let receipt_handles: Vec<String> = chunk.iter().map(|record| record.receipt_handle.clone()).collect();
        if let Err(error) = broker.delete_messages(&chunk[0].source_queue, &receipt_handles).await {
            warn_rate_limited("cannot delete finished messages before the end of the invocation", &error);
        }
    }
}
