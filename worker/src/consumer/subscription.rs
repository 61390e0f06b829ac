//! Keeps a broker consumer open on one queue, reconnects it after errors, and forwards its deliveries.

use std::sync::Arc;
use std::time::Duration;

use backon::BackoffBuilder;
use shared::backoff::build_reconnect_backoff;
use shared::broker::{Broker, Consumer, Delivery, Queue};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::rate_limited_log::warn_rate_limited;

const RECEIVE_TIMEOUT: Duration = Duration::from_secs(20);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// One broker consumer, from when it is opened until it fails or is closed.
pub struct ConsumerHandle {
    pub consumer: Box<dyn Consumer>,
    /// Cancelled when the consumer fails. The broker has then requeued all of its unacknowledged deliveries.
    pub disconnected: CancellationToken,
}

/// An unacknowledged delivery, with the consumer through which it must be acknowledged.
pub struct InFlightDelivery {
    pub delivery: Delivery,
    pub handle: Arc<ConsumerHandle>,
}

impl InFlightDelivery {
    /// True if the broker has requeued the message, so that this delivery can no longer be acknowledged.
    pub fn is_revoked(&self) -> bool {
        self.handle.disconnected.is_cancelled()
    }

    pub fn is_same_message(&self, other: &Self) -> bool {
        self.delivery.body == other.delivery.body && self.delivery.headers == other.delivery.headers
    }
}

pub struct DeliveryBatch {
    pub handle: Arc<ConsumerHandle>,
    pub deliveries: Vec<Delivery>,
}

pub struct Subscription {
    batches: mpsc::UnboundedReceiver<DeliveryBatch>,
    prefetch: watch::Sender<usize>,
    current_handle: watch::Receiver<Option<Arc<ConsumerHandle>>>,
    task: AbortOnDropHandle<()>,
}

impl Subscription {
    pub fn open(broker: Arc<dyn Broker>, queue: Queue, initial_prefetch: usize) -> Self {
        let (batch_sender, batches) = mpsc::unbounded_channel();
        let (prefetch, prefetch_receiver) = watch::channel(initial_prefetch);
        let (handle_sender, current_handle) = watch::channel(None);
        let task = tokio::spawn(run_reconnect_loop(broker, queue, prefetch_receiver, handle_sender, batch_sender));
        Self { batches, prefetch, current_handle, task: AbortOnDropHandle::new(task) }
    }

    pub async fn receive_batch(&mut self) -> Option<DeliveryBatch> {
        self.batches.recv().await
    }

    pub fn is_connected(&self) -> bool {
        self.current_handle.borrow().is_some()
    }

    /// Sends a request to the broker only if `prefetch` differs from the current value.
    pub fn set_prefetch(&self, prefetch: usize) {
        self.prefetch.send_if_modified(|current| std::mem::replace(current, prefetch) != prefetch);
    }

    pub async fn close(self) {
        self.task.abort();
        let handle = self.current_handle.borrow().clone();
        if let Some(handle) = handle
            && let Err(error) = handle.consumer.close().await
        {
            warn_rate_limited("cannot close the consumer; some messages may be redelivered", &error);
        }
    }
}

async fn run_reconnect_loop(
    broker: Arc<dyn Broker>,
    queue: Queue,
    mut prefetch: watch::Receiver<usize>,
    current_handle: watch::Sender<Option<Arc<ConsumerHandle>>>,
    batches: mpsc::UnboundedSender<DeliveryBatch>,
) {
    let mut delays = build_reconnect_backoff().build();
    loop {
        let initial_prefetch = *prefetch.borrow_and_update();
        match broker.consume(&queue, initial_prefetch).await {
            Ok(consumer) => {
                delays = build_reconnect_backoff().build();
                let handle = Arc::new(ConsumerHandle { consumer, disconnected: CancellationToken::new() });
                current_handle.send_replace(Some(handle.clone()));
                let result = tokio::select! {
                    result = forward_deliveries(&handle, &batches) => result,
                    result = apply_prefetch_changes(&handle, &mut prefetch) => result,
                    () = handle.disconnected.cancelled() => Ok(()),
                };
                handle.disconnected.cancel();
                current_handle.send_replace(None);
                if let Err(error) = result {
                    warn_rate_limited("lost the connection to the broker; reconnecting", &error);
                }
                // Running attempts still reference `handle`, so dropping it would not requeue its deliveries.
                let _ = tokio::time::timeout(CLOSE_TIMEOUT, handle.consumer.close()).await;
            }
            Err(error) => warn_rate_limited("cannot reach the broker; retrying", &error),
        }
        tokio::time::sleep(delays.next().unwrap_or_default()).await;
    }
}

async fn forward_deliveries(
    handle: &Arc<ConsumerHandle>,
    batches: &mpsc::UnboundedSender<DeliveryBatch>,
) -> shared::Result<()> {
    loop {
        let deliveries = handle.consumer.receive(RECEIVE_TIMEOUT).await?;
        if !deliveries.is_empty() && batches.send(DeliveryBatch { handle: handle.clone(), deliveries }).is_err() {
            return Ok(());
        }
    }
}

async fn apply_prefetch_changes(handle: &ConsumerHandle, prefetch: &mut watch::Receiver<usize>) -> shared::Result<()> {
    while prefetch.changed().await.is_ok() {
        let new_prefetch = *prefetch.borrow_and_update();
        handle.consumer.set_prefetch(new_prefetch).await?;
    }
    Ok(())
}
