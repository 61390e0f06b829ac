//! The [`Broker`] implementation for RabbitMQ.

use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use backon::{ConstantBuilder, Retryable};

use super::browser::AmqpBrowser;
use super::cancel_reader::{AmqpCancelReader, publish_to_inboxes};
use super::channel::ConsumerChannel;
use super::client::AmqpClient;
use super::connection::ConnectOptions;
use super::consumer::AmqpConsumer;
use super::topology::{DELAY_LEVELS, QueueAddress};
use crate::broker::limits::{BrokerLimits, DEFAULT_MAX_BODY_BYTES};
use crate::broker::message::OutgoingMessage;
use crate::broker::queue::{Queue, QueueDepth};
use crate::broker::traits::{Broker, CancelReader, Consumer};
use crate::error::{Error, Result, ValidationError};

pub struct AmqpBroker {
    client: AmqpClient,
}

impl AmqpBroker {
    /// Certificate paths in `url` are relative to `base_directory`.
    pub fn new(project: &str, url: &str, base_directory: &Path) -> Result<Self, ValidationError> {
        Ok(Self { client: AmqpClient::new(project, ConnectOptions::parse(url, base_directory)?) })
    }

    async fn start_consumer(&self, queue: &Queue, prefetch: usize) -> Result<AmqpConsumer> {
        let AmqpClient { consumer_connection, topology, publisher, .. } = &self.client;
        topology.inspect_queue(&QueueAddress::new(queue)).await?;
        let channel = consumer_connection.create_channel().await?;
        let channel = ConsumerChannel::new(channel, queue.format_name(&topology.project));
        let consumer = AmqpConsumer::start(channel, publisher.clone(), queue.clone());
        consumer.set_prefetch(prefetch).await?;
        Ok(consumer)
    }
}

#[async_trait]
impl Broker for AmqpBroker {
    fn system_name(&self) -> &'static str {
        "rabbitmq"
    }

    fn limits(&self) -> BrokerLimits {
        BrokerLimits {
            max_body_bytes: DEFAULT_MAX_BODY_BYTES,
            max_lease_duration: None,
            max_delay: None,
            poll_interval: Duration::from_millis(250),
            max_cancel_staleness: Duration::from_millis(250),
        }
    }

    async fn publish(&self, messages: &[OutgoingMessage]) -> Result<()> {
        let publish = || self.client.publisher.publish(messages.iter().map(|message| (message, 0)).collect());
        publish.retry(build_queue_startup_backoff()).when(is_queue_startup_error).await
    }

    async fn consume(&self, queue: &Queue, prefetch: usize) -> Result<Box<dyn Consumer>> {
        // Declares the delay queues long before their first message: a server that is killed within a second of a
        // declaration may lose that queue's messages.
        self.get_depth(queue).await?;
        let start_consumer = || self.start_consumer(queue, prefetch);
        Ok(Box::new(start_consumer.retry(build_queue_startup_backoff()).when(is_queue_startup_error).await?))
    }

    async fn browse(&self, queue: &Queue) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(AmqpBrowser::start(self.client.clone(), queue).await?))
    }

    async fn get_depth(&self, queue: &Queue) -> Result<QueueDepth> {
        let mut depth = QueueDepth::default();
        // Reads the delay queues first, so that a message which becomes due between two reads is still counted.
        if matches!(queue, Queue::Work(_)) {
            for level in DELAY_LEVELS {
                let address = QueueAddress { queue: queue.clone(), delay_level: Some(level) };
                depth.delayed += self.client.topology.inspect_queue(&address).await?.ready_count;
            }
        }
        depth.ready = self.client.topology.inspect_queue(&QueueAddress::new(queue)).await?.ready_count;
        Ok(depth)
    }

    async fn check_writable(&self) -> Result<()> {
        self.client.publisher.check_unblocked().await
    }

    async fn publish_cancel_requests(&self, messages: &[OutgoingMessage]) -> Result<()> {
        self.publish(messages).await?;
        publish_to_inboxes(&self.client, messages).await;
        Ok(())
    }

    fn create_cancel_reader(&self) -> Box<dyn CancelReader> {
        Box::new(AmqpCancelReader::new(self.client.clone()))
    }
}

fn build_queue_startup_backoff() -> ConstantBuilder {
    ConstantBuilder::new().with_delay(Duration::from_millis(200)).with_max_times(3)
}

/// When two clients declare a queue at the same time, RabbitMQ 3.10 replies to one before the queue has started.
/// If that client uses the queue immediately, the server closes its connection with `INTERNAL_ERROR`.
fn is_queue_startup_error(error: &Error) -> bool {
    error.to_string().contains("INTERNAL_ERROR")
}
