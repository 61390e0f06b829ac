//! The interface that every broker implements.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use super::limits::{BrokerLimits, validate_size};
use super::message::{Delivery, OutgoingMessage};
use super::queue::{Queue, QueueDepth};
use super::selector::DeadLetterSelector;
use crate::error::{Result, ValidationError};

/// A set of durable queues. Every method that uses a queue declares the queue if it is missing.
#[async_trait]
pub trait Broker: Send + Sync {
    /// Returns the value of OpenTelemetry's `messaging.system` attribute.
    fn system_name(&self) -> &'static str;

    fn limits(&self) -> BrokerLimits;

    /// Checks that the broker can carry `body`. The error names the size and the limit.
    fn validate_body(&self, body: &[u8]) -> Result<(), ValidationError> {
        validate_size(body.len(), self.limits().max_body_bytes)
    }

    /// Returns once the broker has confirmed that all `messages` are durable. After an error, any subset of them may
    /// have been published. Calls may be concurrent.
    async fn publish(&self, messages: &[OutgoingMessage]) -> Result<()>;

    /// Starts a consumer that has at most `prefetch` unacknowledged deliveries.
    async fn consume(&self, queue: &Queue, prefetch: usize) -> Result<Box<dyn Consumer>>;

    /// Starts a consumer that delivers each message currently in `queue` once, and no message that arrives later.
    /// Its `receive` ignores `timeout`, and returns an empty batch only at the end.
    async fn browse(&self, queue: &Queue) -> Result<Box<dyn Consumer>>;

    /// Browses the dead-letter queue. A broker with an index may omit the messages that `selector` does not match.
    async fn browse_dead_letters(&self, _selector: &DeadLetterSelector) -> Result<Box<dyn Consumer>> {
        self.browse(&Queue::DeadLetter).await
    }

    async fn get_depth(&self, queue: &Queue) -> Result<QueueDepth>;

    /// Fails, or does not return, if the broker is known to accept no publish. Publishes nothing.
    async fn check_writable(&self) -> Result<()> {
        Ok(())
    }

    /// Publishes `messages` to [`Queue::CancelRequests`], so that the next call of every [`CancelReader`] returns them.
    async fn publish_cancel_requests(&self, messages: &[OutgoingMessage]) -> Result<()> {
        self.publish(messages).await
    }

    /// Does no I/O.
    fn create_cancel_reader(&self) -> Box<dyn CancelReader>;
}

/// Reads [`Queue::CancelRequests`] and removes nothing. Any number of readers can run at once, and none misses a message.
#[async_trait]
pub trait CancelReader: Send {
    /// Returns the bodies that were in the queue when the call began, and that no earlier call returned. It may also
    /// return a body again. After an error, or if the future is dropped, the caller must create a new reader.
    async fn read_new_messages(&mut self) -> Result<Vec<Bytes>>;
}

/// A subscription to one queue.
///
/// Any error ends the consumer: its unacknowledged messages are requeued, and the caller must start a new consumer.
/// `ack` and `set_prefetch` may be called while a `receive` is pending.
#[async_trait]
pub trait Consumer: Send + Sync {
    /// Returns the available deliveries as soon as there is one, or an empty batch after `timeout`. Cancellation-safe.
    async fn receive(&self, timeout: Duration) -> Result<Vec<Delivery>>;

    /// Sets the maximum number of unacknowledged deliveries; 0 pauses delivery. Deliveries that are already in transit
    /// are still received.
    async fn set_prefetch(&self, prefetch: usize) -> Result<()>;

    async fn ack(&self, deliveries: Vec<Delivery>) -> Result<()>;

    /// Flushes pending acknowledgements, and immediately requeues every other delivery.
    async fn close(&self) -> Result<()>;
}
