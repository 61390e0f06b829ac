//! A consumer of the embedded queue. A background task claims messages, up to the prefetch.

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::liveness::ConsumerLock;
use super::queue::SqliteQueue;
use super::table;
use crate::broker::buffer::DeliveryBuffer;
use crate::broker::error::{add_context, build_consumer_closed_error};
use crate::broker::message::Delivery;
use crate::broker::traits::Consumer;
use crate::error::{Error, Result};

/// How often a consumer with free capacity requeues the messages of consumers that no longer exist.
const RECOVERY_INTERVAL: Duration = Duration::from_millis(500);

pub struct SqliteConsumer {
    queue: SqliteQueue,
    consumer_id: i64,
    buffer: DeliveryBuffer,
    _claim_task: AbortOnDropHandle<()>,
}

impl SqliteConsumer {
    pub async fn start(queue: SqliteQueue, prefetch: usize) -> Result<Self> {
        queue.recover_orphaned_messages().await?;
        let lock = queue.registry.register_consumer();
        let lock = lock.map_err(|error| add_context("cannot register with the embedded queue", error))?;
        let (consumer_id, buffer) = (lock.consumer_id, DeliveryBuffer::new(prefetch));
        let claim_task = tokio::spawn({
            let (queue, buffer) = (queue.clone(), buffer.clone());
            async move {
                tokio::select! {
                    biased;
                    () = buffer.wait_until_closed() => {}
                    Err(error) = run_claim_loop(&queue, &lock, &buffer) => buffer.close(error),
                }
            }
        });
        Ok(Self { queue, consumer_id, buffer, _claim_task: AbortOnDropHandle::new(claim_task) })
    }
}

async fn run_claim_loop(queue: &SqliteQueue, lock: &ConsumerLock, buffer: &DeliveryBuffer) -> Result<()> {
    let mut next_recovery_at = Instant::now() + RECOVERY_INTERVAL;
    loop {
        buffer.wait_for_capacity().await;
        if !lock.file_exists() {
            return Err(Error::Broker("the embedded queue's directory was deleted".into()));
        }
        if Instant::now() >= next_recovery_at {
            queue.recover_orphaned_messages().await?;
            next_recovery_at = Instant::now() + RECOVERY_INTERVAL;
        }
        // Reads first, so that an idle consumer never takes the write lock.
        match queue.read(table::get_time_until_due).await? {
            Some(Duration::ZERO) => buffer.push(claim_batch(queue, lock.consumer_id, buffer.clone()).await?),
            time_until_due => {
                let timeout = time_until_due.unwrap_or(RECOVERY_INTERVAL).min(RECOVERY_INTERVAL);
                let _ = tokio::time::timeout(timeout, lock.wait_for_notification()).await;
            }
        }
    }
}

async fn claim_batch(queue: &SqliteQueue, consumer_id: i64, buffer: DeliveryBuffer) -> Result<Vec<Delivery>> {
    let transaction = queue.write(move |connection, queue_name| {
        // The prefetch may have been reduced, or the consumer closed, during the wait for the write lock.
        let capacity = buffer.ensure_open().map_or(0, |()| buffer.available_capacity());
        table::claim_messages(connection, queue_name, consumer_id, capacity)
    });
    transaction.await
}

#[async_trait]
impl Consumer for SqliteConsumer {
    async fn receive(&self, timeout: Duration) -> Result<Vec<Delivery>> {
        self.buffer.take(timeout).await
    }

    async fn set_prefetch(&self, prefetch: usize) -> Result<()> {
        self.buffer.set_prefetch(prefetch)
    }

    async fn ack(&self, deliveries: Vec<Delivery>) -> Result<()> {
        self.buffer.ensure_open()?;
        let result = self.queue.delete_messages(self.consumer_id, &deliveries).await;
        result.inspect_err(|error| self.buffer.close(error.clone()))?;
        self.buffer.record_acks(deliveries.len());
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        self.buffer.close(build_consumer_closed_error());
        self.queue.release_messages(self.consumer_id).await
    }
}
