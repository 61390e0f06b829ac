//! Caches the broker's queue depths, so that a slow or unavailable broker does not delay pages.

use std::sync::Arc;
use std::time::Duration;

use shared::broker::{Queue, read_queue_depths};
use shared::config::secret::redact;
use tokio::sync::{Mutex, watch};

/// How long the request that starts a refresh waits for it. A healthy broker responds within this time.
const REFRESH_WAIT_TIMEOUT: Duration = Duration::from_millis(150);
const BROKER_TIMEOUT: Duration = Duration::from_secs(5);
const MIN_REFRESH_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, Default)]
pub struct QueueTotals {
    /// Messages in all work queues that no worker has received yet.
    pub ready_count: u64,
    pub dead_letter_count: u64,
}

/// The result of the latest refresh. Both fields are `None` until the first one completes.
#[derive(Debug, Clone, Default)]
pub struct BrokerStatus {
    pub totals: Option<QueueTotals>,
    /// The broker's error, with secrets redacted.
    pub error: Option<String>,
}

#[derive(Default)]
pub struct QueueDepthCache {
    status: watch::Sender<BrokerStatus>,
    /// Held from the start of a refresh until the next one is due.
    refresh_lock: Arc<Mutex<()>>,
}

impl QueueDepthCache {
    /// Returns the cached status, and starts a background refresh if one is due.
    pub async fn get_status(&self, producer: &producer::Context) -> BrokerStatus {
        if let Ok(guard) = self.refresh_lock.clone().try_lock_owned() {
            let (sender, mut receiver, producer) = (self.status.clone(), self.status.subscribe(), producer.clone());
            tokio::spawn(async move {
                sender.send_replace(match read_totals(&producer).await {
                    Ok(totals) => BrokerStatus { totals: Some(totals), error: None },
                    Err(error) => BrokerStatus { totals: None, error: Some(redact(&error.to_string()).into_owned()) },
                });
                let poll_interval = producer.broker().map(|broker| broker.limits().poll_interval).unwrap_or_default();
                tokio::time::sleep(poll_interval.max(MIN_REFRESH_INTERVAL)).await;
                drop(guard);
            });
            if self.status.borrow().error.is_none() {
                tokio::time::timeout(REFRESH_WAIT_TIMEOUT, receiver.changed()).await.ok();
            }
        }
        self.status.borrow().clone()
    }
}

async fn read_totals(producer: &producer::Context) -> producer::Result<QueueTotals> {
    let work_queues = producer.definitions().queue_names().into_iter().map(Queue::Work);
    let queues: Vec<Queue> = std::iter::once(Queue::DeadLetter).chain(work_queues).collect();
    let mut totals = QueueTotals::default();
    for (queue, depth) in read_queue_depths(&**producer.broker()?, queues, BROKER_TIMEOUT).await {
        if queue == Queue::DeadLetter {
            totals.dead_letter_count = depth?.total();
        } else {
            totals.ready_count += depth?.ready;
        }
    }
    Ok(totals)
}
