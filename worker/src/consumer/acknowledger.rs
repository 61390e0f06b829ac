//! Settles deliveries in batches: publishes their reports and forwarded copies, waits for the broker's confirmation,
//! and only then acknowledges them. A crash in between causes a redelivery, and never loses a message.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use backon::Retryable;
use shared::backoff::build_reconnect_backoff;
use shared::broker::{Broker, Delivery, OutgoingMessage};
use shared::failpoint::fail_point;
use shared::protocol::report::Report;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::subscription::{ConsumerHandle, InFlightDelivery};
use crate::delivery::{PendingPublishes, PublishBatch};
use crate::rate_limited_log::warn_rate_limited;

const MAX_BATCH_SIZE: usize = 512;
const PUBLISH_RETRY_DELAY: Duration = Duration::from_secs(2);
/// Rejected messages beyond this count use up the worker's prefetch, and eventually stop it from receiving.
const MAX_REJECTED_MESSAGES: usize = 4096;
/// The same limit as [`MAX_REJECTED_MESSAGES`], on the total size of the bodies.
const MAX_REJECTED_BYTES: usize = 64 << 20;

struct Settlement {
    /// `None` for a progress report, which acknowledges nothing.
    in_flight: Option<InFlightDelivery>,
    publishes: PendingPublishes,
}

impl Settlement {
    fn forward_size(&self) -> usize {
        self.publishes.forward.as_ref().map_or(0, |forward| forward.body.len())
    }

    /// True if the broker has requeued the delivery, so that publishing the forwarded copy would duplicate it.
    fn would_duplicate_message(&self) -> bool {
        self.publishes.forward.is_some() && self.in_flight.as_ref().is_some_and(InFlightDelivery::is_revoked)
    }
}

#[derive(Default)]
struct Backlog {
    /// Settlements whose first publish has not finished.
    pending_count: AtomicUsize,
    /// Settlements whose forwarded copy is in the publish retry queue.
    rejected_count: AtomicUsize,
    rejected_bytes: AtomicUsize,
}

/// A handle to the background task that settles deliveries.
pub struct Acknowledger {
    sender: mpsc::UnboundedSender<Settlement>,
    backlog: Arc<Backlog>,
    task: AbortOnDropHandle<()>,
}

impl Acknowledger {
    pub fn start(broker: Arc<dyn Broker>) -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        let (retry_sender, retry_receiver) = mpsc::unbounded_channel();
        let backlog = Arc::new(Backlog::default());
        let task_backlog = backlog.clone();
        let task = tokio::spawn(async move {
            tokio::join!(
                settle_batches(&*broker, receiver, retry_sender, &task_backlog),
                retry_publishes(&*broker, retry_receiver, &task_backlog),
            );
        });
        Self { sender, backlog, task: AbortOnDropHandle::new(task) }
    }

    /// Publishes `publishes`, and then acknowledges `in_flight`.
    pub fn settle_delivery(&self, in_flight: InFlightDelivery, publishes: PendingPublishes) {
        self.enqueue_settlement(Settlement { in_flight: Some(in_flight), publishes });
    }

    pub fn publish_report(&self, report: Report) {
        self.enqueue_settlement(Settlement { in_flight: None, publishes: PendingPublishes::from_report(report) });
    }

    /// True if nothing is pending, apart from publishes that the broker has rejected.
    pub fn is_idle(&self) -> bool {
        self.backlog.pending_count.load(Ordering::Acquire) == 0
    }

    pub fn has_rejected_publishes(&self) -> bool {
        self.backlog.rejected_count.load(Ordering::Relaxed) > 0
    }

    /// Returns the prefetch to add, so that deliveries with a rejected publish do not displace runnable ones.
    pub fn compute_extra_prefetch(&self) -> usize {
        let count = self.backlog.rejected_count.load(Ordering::Relaxed);
        let bytes = self.backlog.rejected_bytes.load(Ordering::Relaxed);
        count.min(MAX_REJECTED_MESSAGES).min(count.saturating_mul(MAX_REJECTED_BYTES) / bytes.max(1))
    }

    /// Waits for the pending settlements. A delivery whose publish is still rejected stays unacknowledged, and returns
    /// to its queue when the consumer closes.
    pub async fn flush(self) {
        drop(self.sender);
        let _ = self.task.await;
    }

    fn enqueue_settlement(&self, settlement: Settlement) {
        self.backlog.pending_count.fetch_add(1, Ordering::Relaxed);
        let _ = self.sender.send(settlement);
    }
}

async fn settle_batches(
    broker: &dyn Broker,
    mut settlements: mpsc::UnboundedReceiver<Settlement>,
    publish_retry_queue: mpsc::UnboundedSender<Settlement>,
    backlog: &Backlog,
) {
    let mut batch = Vec::new();
    while let received_count @ 1.. = settlements.recv_many(&mut batch, MAX_BATCH_SIZE).await {
        batch.retain(|settlement| !settlement.would_duplicate_message());
        let publishes = PublishBatch::new(batch.iter().map(|settlement| &settlement.publishes));
        if publish_messages(broker, publishes.messages()).await.is_err() {
            // Once the reports are confirmed the broker is available, and the cause may be one forwarded copy that it
            // always rejects. Each copy is therefore retried separately.
            let log_error = |error: &shared::Error, _| warn_rate_limited("cannot publish reports; retrying", error);
            let publish_reports = || publish_messages(broker, publishes.report_messages());
            let _ = publish_reports.retry(build_reconnect_backoff()).notify(log_error).await;
            for settlement in batch.extract_if(.., |settlement| settlement.publishes.forward.is_some()) {
                backlog.rejected_count.fetch_add(1, Ordering::Relaxed);
                backlog.rejected_bytes.fetch_add(settlement.forward_size(), Ordering::Relaxed);
                let _ = publish_retry_queue.send(settlement);
            }
        }
        acknowledge_deliveries(&mut batch).await;
        backlog.pending_count.fetch_sub(received_count, Ordering::Release);
    }
}

/// Publishes each forwarded copy of a failed batch separately: immediately, and then every [`PUBLISH_RETRY_DELAY`].
/// Its delivery stays unacknowledged until the publish succeeds.
async fn retry_publishes(broker: &dyn Broker, mut rejected: mpsc::UnboundedReceiver<Settlement>, backlog: &Backlog) {
    let mut delayed: VecDeque<(Instant, Settlement)> = VecDeque::new();
    loop {
        let next_retry_at = delayed.front().map(|(retry_at, _)| *retry_at);
        let settlement = tokio::select! {
            biased;
            settlement = rejected.recv() => settlement,
            () = sleep_until(next_retry_at.unwrap_or_else(Instant::now)), if next_retry_at.is_some() => {
                delayed.pop_front().map(|(_, settlement)| settlement)
            }
        };
        let Some(settlement) = settlement else { return };
        let forward_size = settlement.forward_size();
        if !settlement.would_duplicate_message() {
            if let Err(error) = publish_messages(broker, settlement.publishes.forward.as_slice()).await {
                warn_rate_limited("cannot republish a message; keeping it unacknowledged and retrying", &error);
                delayed.push_back((Instant::now() + PUBLISH_RETRY_DELAY, settlement));
                continue;
            }
            acknowledge_deliveries(&mut vec![settlement]).await;
        }
        backlog.rejected_count.fetch_sub(1, Ordering::Relaxed);
        backlog.rejected_bytes.fetch_sub(forward_size, Ordering::Relaxed);
    }
}

async fn publish_messages(broker: &dyn Broker, messages: &[OutgoingMessage]) -> shared::Result<()> {
    if !messages.is_empty() {
        fail_point("worker.before_report");
        broker.publish(messages).await?;
        fail_point("worker.after_report");
    }
    Ok(())
}

/// Drains `batch`, and acknowledges its deliveries with one request per consumer.
async fn acknowledge_deliveries(batch: &mut Vec<Settlement>) {
    let mut by_consumer: Vec<(Arc<ConsumerHandle>, Vec<Delivery>)> = Vec::new();
    for InFlightDelivery { delivery, handle } in batch.drain(..).filter_map(|settlement| settlement.in_flight) {
        match by_consumer.iter_mut().find(|(existing, _)| Arc::ptr_eq(existing, &handle)) {
            Some((_, deliveries)) => deliveries.push(delivery),
            None => by_consumer.push((handle, vec![delivery])),
        }
    }
    for (handle, deliveries) in by_consumer.into_iter().filter(|(handle, _)| !handle.disconnected.is_cancelled()) {
        if let Err(error) = handle.consumer.ack(deliveries).await {
            warn_rate_limited("cannot acknowledge messages; they will be redelivered", &error);
            handle.disconnected.cancel();
        }
    }
    fail_point("worker.after_ack");
}
