//! Messages as they are published to a broker and delivered by it.

use std::time::Duration;

use bytes::Bytes;

use super::queue::Queue;
use crate::protocol::headers::Headers;
use crate::protocol::report::{self, Report};

#[derive(Debug, Clone)]
pub struct OutgoingMessage {
    pub queue: Queue,
    pub body: Bytes,
    pub headers: Headers,
    /// The minimum time before the message is delivered. Only [`Queue::Work`] supports a delay.
    pub delay: Duration,
}

impl OutgoingMessage {
    pub fn new(queue: Queue, body: Bytes, headers: Headers) -> Self {
        Self { queue, body, headers, delay: Duration::ZERO }
    }

    /// Encodes `reports` in batches, as messages for [`Queue::Reports`].
    pub fn from_reports<'a>(reports: impl IntoIterator<Item = &'a Report>) -> Vec<Self> {
        let bodies = report::encode_batch(reports);
        bodies.into_iter().map(|body| Self::new(Queue::Reports, body, Headers::default())).collect()
    }
}

/// A received message. Unless it is acknowledged, it is redelivered once its consumer is closed, dropped or killed.
#[derive(Debug)]
pub struct Delivery {
    pub body: Bytes,
    pub headers: Headers,
    /// The number of earlier deliveries of this message that were not acknowledged.
    pub redelivery_count: u32,
    /// Identifies the delivery within the consumer that received it.
    pub(super) tag: u64,
}

impl Delivery {
    /// Returns a message with the same body and headers, to be published to `queue` with `delay`.
    pub(super) fn to_outgoing(&self, queue: &Queue, delay: Duration) -> OutgoingMessage {
        OutgoingMessage { queue: queue.clone(), body: self.body.clone(), headers: self.headers.clone(), delay }
    }
}
