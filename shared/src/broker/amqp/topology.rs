//! Declaration of queues at RabbitMQ, including the delay queues that implement delayed delivery.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use lapin::Channel;
use lapin::options::QueueDeclareOptions;
use lapin::protocol::AMQPSoftError::{ACCESSREFUSED, NOTFOUND, PRECONDITIONFAILED};
use lapin::types::{AMQPValue, FieldTable};

use super::connection::ReconnectingConnection;
use super::error::{AmqpError, await_reply};
use crate::broker::error::add_context;
use crate::broker::limits::MAX_REPORT_QUEUE_BYTES;
use crate::broker::queue::Queue;
use crate::error::Result;

/// The delay queue of level N takes delays of up to 2^N seconds. A message expires only at the head of its queue, so
/// only delays of similar length can share one.
pub const DELAY_LEVELS: RangeInclusive<u32> = 0..=10;
/// A message with a longer delay passes through the delay queues several times.
pub const MAX_DELAY_PER_HOP: Duration = Duration::from_secs(1 << *DELAY_LEVELS.end());
const CONSUMER_TIMEOUT_MILLIS: i64 = 30 * 86_400_000;

/// Returns the queue or consumer argument that overrides the server's `consumer_timeout`, from RabbitMQ 3.12.
pub fn build_consumer_timeout_arguments() -> FieldTable {
    let mut arguments = FieldTable::default();
    arguments.insert("x-consumer-timeout".into(), AMQPValue::LongLongInt(CONSUMER_TIMEOUT_MILLIS));
    arguments
}

/// A queue, or one of the delay queues that dead-letter into it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct QueueAddress {
    pub queue: Queue,
    pub delay_level: Option<u32>,
}

impl QueueAddress {
    pub fn new(queue: &Queue) -> Self {
        Self { queue: queue.clone(), delay_level: None }
    }

    /// Returns the address to which a message for `queue` with `delay` is published.
    pub fn for_delay(queue: &Queue, delay: Duration) -> Self {
        let covers_delay = |level: &u32| delay.min(MAX_DELAY_PER_HOP) <= Duration::from_secs(1 << level);
        Self { queue: queue.clone(), delay_level: { DELAY_LEVELS }.find(covers_delay).filter(|_| !delay.is_zero()) }
    }

    pub fn format_name(&self, project: &str) -> String {
        match self.delay_level {
            // Cannot collide with another queue, because a `QueueName` contains no dot.
            Some(level) => format!("{}.delay.{}s", self.queue.format_name(project), 1 << level),
            None => self.queue.format_name(project),
        }
    }

    fn build_arguments(&self, project: &str) -> FieldTable {
        let to_value = |text: &str| AMQPValue::LongString(text.into());
        let mut arguments;
        if self.delay_level.is_some() {
            arguments = FieldTable::default();
            arguments.insert("x-dead-letter-exchange".into(), to_value(""));
            arguments.insert("x-dead-letter-routing-key".into(), to_value(&self.queue.format_name(project)));
            arguments.insert("x-dead-letter-strategy".into(), to_value("at-least-once"));
            arguments.insert("x-overflow".into(), to_value("reject-publish"));
        } else {
            arguments = build_consumer_timeout_arguments();
            // RabbitMQ 4 defaults to 20 deliveries. Its value for no limit, -1, makes 3.10 drop a message at once.
            arguments.insert("x-delivery-limit".into(), AMQPValue::LongInt(i32::MAX));
            if self.queue == Queue::Reports {
                arguments.insert("x-max-length-bytes".into(), AMQPValue::LongLongInt(MAX_REPORT_QUEUE_BYTES as i64));
            }
        }
        arguments.insert("x-queue-type".into(), to_value("quorum"));
        arguments
    }
}

#[derive(Clone, Copy)]
pub struct QueueInfo {
    pub ready_count: u64,
    /// Includes a cancelled consumer that still has deliveries, so 0 means that every message is ready.
    pub consumer_count: u32,
    /// True if another client declared the queue, with other arguments.
    is_externally_declared: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum DeclareMode {
    /// Creates the queue if it is missing, and fails if it has other arguments.
    Active,
    /// Fails if the queue is missing.
    Passive,
}

pub struct Topology {
    pub project: String,
    connection: Arc<ReconnectingConnection>,
    channel: tokio::sync::Mutex<Option<Channel>>,
    /// `is_externally_declared` of each queue that has been inspected.
    known_queues: parking_lot::Mutex<HashMap<QueueAddress, bool>>,
}

impl Topology {
    pub fn new(project: &str, connection: Arc<ReconnectingConnection>) -> Self {
        Self { project: project.to_owned(), connection, channel: Default::default(), known_queues: Default::default() }
    }

    /// Declares the queue, unless this process has already inspected it.
    pub async fn ensure_declared(&self, address: &QueueAddress) -> Result<()> {
        let is_known = self.known_queues.lock().contains_key(address);
        if is_known { Ok(()) } else { self.inspect_queue(address).await.map(drop) }
    }

    /// Queries the server for the queue's state, and declares the queue if it is missing.
    pub async fn inspect_queue(&self, address: &QueueAddress) -> Result<QueueInfo> {
        let result = self.declare_with_fallback(address).await;
        let info = result
            .map_err(|error| add_context(format_args!("the queue {}", address.format_name(&self.project)), error))?;
        self.known_queues.lock().insert(address.clone(), info.is_externally_declared);
        Ok(info)
    }

    async fn declare_with_fallback(&self, address: &QueueAddress) -> Result<QueueInfo, AmqpError> {
        if self.known_queues.lock().get(address) == Some(&true) {
            match self.declare_queue(address, DeclareMode::Passive).await {
                Err(error) if error.as_channel_error() == Some(&NOTFOUND) => {}
                result => return result,
            }
        }
        match self.declare_queue(address, DeclareMode::Active).await {
            // The queue exists with other arguments, or the account has no `configure` permission.
            Err(error) if matches!(error.as_channel_error(), Some(PRECONDITIONFAILED | ACCESSREFUSED)) => {
                self.declare_queue(address, DeclareMode::Passive).await.map_err(|_| error)
            }
            result => result,
        }
    }

    async fn declare_queue(&self, address: &QueueAddress, mode: DeclareMode) -> Result<QueueInfo, AmqpError> {
        let mut cached_channel = self.channel.lock().await;
        // The channel is cached again only after success, because a rejection closes it.
        let channel = match cached_channel.take().filter(|channel| channel.status().connected()) {
            Some(channel) => channel,
            None => self.connection.create_channel().await.map_err(AmqpError::NoChannel)?,
        };
        let passive = mode == DeclareMode::Passive;
        let options = QueueDeclareOptions { durable: true, passive, ..Default::default() };
        let name = address.format_name(&self.project).into();
        let queue = await_reply(channel.queue_declare(name, options, address.build_arguments(&self.project))).await?;
        *cached_channel = Some(channel);
        Ok(QueueInfo {
            ready_count: queue.message_count().into(),
            consumer_count: queue.consumer_count(),
            is_externally_declared: passive,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delay_selects_the_shortest_delay_queue_that_covers_it() {
        for (delay_millis, expected) in [
            (0, "shop-work"),
            (1, "shop-work.delay.1s"),
            (1000, "shop-work.delay.1s"),
            (1001, "shop-work.delay.2s"),
            (86_400_000, "shop-work.delay.1024s"),
        ] {
            let address =
                QueueAddress::for_delay(&Queue::Work(Default::default()), Duration::from_millis(delay_millis));
            assert_eq!(address.format_name("shop"), expected);
        }
    }
}
