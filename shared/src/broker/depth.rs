//! Reading the depths of several queues, for `/metrics` and the console.

use std::time::Duration;

use futures_util::future::join_all;

use super::queue::{Queue, QueueDepth};
use super::traits::Broker;
use crate::error::{Error, Result};

/// Reads the depths of `queues` concurrently, and returns them in the same order. The result for a queue is an error
/// if the broker fails, or does not respond within `timeout`.
pub async fn read_queue_depths(
    broker: &dyn Broker,
    queues: impl IntoIterator<Item = Queue>,
    timeout: Duration,
) -> Vec<(Queue, Result<QueueDepth>)> {
    let mut reads = Vec::new();
    for queue in queues {
        reads.push(async move {
            let depth = tokio::time::timeout(timeout, broker.get_depth(&queue)).await;
            (queue, depth.unwrap_or_else(|_| Err(Error::Broker(format!("no response within {timeout:?}")))))
        });
    }
    join_all(reads).await
}
