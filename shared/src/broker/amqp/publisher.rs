//! Publishing to RabbitMQ with publisher confirms.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::future::try_join_all;
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::codec::encode_properties;
use super::connection::ReconnectingConnection;
use super::error::await_reply;
use super::topology::{QueueAddress, Topology};
use crate::broker::batch::split_into_batches;
use crate::broker::error::to_broker_error;
use crate::broker::limits::BATCH_BYTES;
use crate::broker::message::OutgoingMessage;
use crate::error::{Error, Result};

const MAX_CHANNELS: usize = 16;
/// The number of messages that are written to the connection at a time.
const MAX_BATCH_SIZE: usize = 512;
/// The routing keys of a message must fit one frame.
const MAX_ROUTING_KEYS: usize = 128;

pub struct Publisher {
    /// Not shared with consumers: during a resource alarm, the server stops reading from a connection that publishes.
    connection: ReconnectingConnection,
    topology: Arc<Topology>,
    /// Each call uses a channel exclusively, because lapin may attach a returned message to any confirm of the channel.
    idle_channels: Mutex<Vec<Channel>>,
    channel_permits: Semaphore,
}

impl Publisher {
    pub fn new(connection: ReconnectingConnection, topology: Arc<Topology>) -> Self {
        Self { connection, topology, idle_channels: Mutex::default(), channel_permits: Semaphore::new(MAX_CHANNELS) }
    }

    /// Publishes `messages`, each paired with the `redelivery_count` that it starts with.
    pub async fn publish(&self, mut messages: Vec<(&OutgoingMessage, u32)>) -> Result<()> {
        if messages.is_empty() {
            return Ok(());
        }
        let addresses: HashSet<QueueAddress> = messages.iter().map(|(message, _)| get_address(message)).collect();
        for address in &addresses {
            self.topology.ensure_declared(&QueueAddress::new(&address.queue)).await?;
            self.topology.ensure_declared(address).await?;
        }
        let _permit = self.channel_permits.acquire().await.map_err(to_broker_error)?;
        let channel = self.acquire_channel().await?;
        let mut missing_queues = self.send_and_confirm(&channel, &messages).await?;
        if !missing_queues.is_empty() {
            // These queues were deleted after this process declared them.
            let is_missing =
                |address: &QueueAddress| missing_queues.contains(&address.format_name(&self.topology.project));
            for address in &addresses {
                if is_missing(address) {
                    self.topology.inspect_queue(address).await?;
                }
            }
            messages.retain(|(message, _)| is_missing(&get_address(message)));
            missing_queues = self.send_and_confirm(&channel, &messages).await?;
        }
        if let Some(queue) = missing_queues.iter().next() {
            return Err(Error::Broker(format!("RabbitMQ has no queue {queue}, although it was just declared")));
        }
        self.idle_channels.lock().push(channel);
        Ok(())
    }

    /// Publishes the body of each of `messages` to those of `queue_names` that exist.
    pub async fn broadcast(&self, queue_names: &[String], messages: &[OutgoingMessage]) -> Result<()> {
        let _permit = self.channel_permits.acquire().await.map_err(to_broker_error)?;
        let (channel, mut confirms) = (self.acquire_channel().await?, Vec::new());
        for names in queue_names.chunks(MAX_ROUTING_KEYS) {
            let routing_keys: Vec<_> = names.iter().map(|name| AMQPValue::LongString(name.as_str().into())).collect();
            let mut headers = FieldTable::default();
            headers.insert("BCC".into(), AMQPValue::FieldArray(routing_keys.into()));
            for message in messages {
                let properties = BasicProperties::default().with_headers(headers.clone());
                let write = channel.basic_publish("".into(), "".into(), Default::default(), &message.body, properties);
                confirms.push(await_reply(write).await?);
            }
        }
        if !await_reply(try_join_all(confirms)).await?.iter().all(|confirmation| confirmation.is_ack()) {
            return Err(build_rejection_error());
        }
        self.idle_channels.lock().push(channel);
        Ok(())
    }

    /// Returns the names of the queues whose messages the server returned as unroutable.
    async fn send_and_confirm(
        &self,
        channel: &Channel,
        messages: &[(&OutgoingMessage, u32)],
    ) -> Result<HashSet<String>> {
        let options = BasicPublishOptions { mandatory: true, ..Default::default() };
        let mut confirm_batches = Vec::new();
        for batch in split_into_batches(messages, MAX_BATCH_SIZE, BATCH_BYTES, |(message, _)| message.body.len()) {
            let writes = batch.iter().map(|(message, redelivery_count)| {
                let routing_key = get_address(message).format_name(&self.topology.project);
                let properties = encode_properties(message, *redelivery_count);
                channel.basic_publish("".into(), routing_key.into(), options, &message.body, properties)
            });
            confirm_batches.push(await_reply(try_join_all(writes)).await?);
        }
        let mut missing_queues = HashSet::new();
        for confirms in confirm_batches {
            let all_accepted = await_reply(async {
                let mut all_accepted = true;
                for confirm in confirms {
                    let confirmation = confirm.await?;
                    all_accepted &= confirmation.is_ack();
                    missing_queues.extend(confirmation.take_message().map(|returned| returned.routing_key.to_string()));
                }
                Ok(all_accepted)
            });
            if !all_accepted.await? {
                return Err(build_rejection_error());
            }
        }
        Ok(missing_queues)
    }

    pub async fn check_unblocked(&self) -> Result<()> {
        if self.connection.get_or_connect().await?.status().blocked() {
            return Err(Error::Broker("RabbitMQ blocks publishing: it has raised a memory or disk alarm".into()));
        }
        Ok(())
    }

    async fn acquire_channel(&self) -> Result<Channel> {
        self.check_unblocked().await?;
        let idle_channel =
            std::iter::from_fn(|| self.idle_channels.lock().pop()).find(|channel| channel.status().connected());
        if let Some(channel) = idle_channel {
            return Ok(channel);
        }
        let channel = self.connection.create_channel().await?;
        await_reply(channel.confirm_select(ConfirmSelectOptions::default())).await?;
        Ok(channel)
    }
}

fn build_rejection_error() -> Error {
    Error::Broker("RabbitMQ rejected a message: its queue is full, or has lost its quorum".into())
}

fn get_address(message: &OutgoingMessage) -> QueueAddress {
    QueueAddress::for_delay(&message.queue, message.delay)
}
