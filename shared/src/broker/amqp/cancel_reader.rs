//! Reading cancel requests from RabbitMQ. A reader browses the durable queue once, and then receives a copy of each new
//! request in an exclusive queue, its inbox.
//!
//! Inboxes have numbered names, and a request is addressed to all of them through the default exchange. A fanout
//! exchange would need permissions that nothing else needs.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use lapin::options::BasicGetOptions;
use lapin::{Channel, Connection};

use super::browser::{AmqpBrowser, wait_for_no_consumer};
use super::client::AmqpClient;
use super::error::await_reply;
use super::exclusive_queue::{ExclusiveQueue, declare_exclusive_queue};
use super::topology::QueueAddress;
use crate::broker::message::OutgoingMessage;
use crate::broker::queue::Queue;
use crate::broker::traits::{CancelReader, Consumer};
use crate::error::Result;

const INBOX_COUNT: usize = 512;
const DEPTH_CHECK_INTERVAL: Duration = Duration::from_millis(200);
/// The time in which readers find a request by the depth of the durable queue alone.
const DEPTH_DETECTION_TIME: Duration = Duration::from_secs(1);

fn format_inbox_name(client: &AmqpClient, index: usize) -> String {
    format!("{}.inbox.{}", Queue::CancelRequests.format_name(&client.topology.project), index % INBOX_COUNT)
}

/// Copies `messages` to every inbox. They must already be in the durable queue, for a reader that starts meanwhile.
pub async fn publish_to_inboxes(client: &AmqpClient, messages: &[OutgoingMessage]) {
    let inbox_names: Vec<_> = (0..INBOX_COUNT).map(|index| format_inbox_name(client, index)).collect();
    if let Err(error) = client.publisher.broadcast(&inbox_names, messages).await {
        tracing::warn!("cannot notify workers of the cancel request; waiting for them to poll: {error}");
        tokio::time::sleep(DEPTH_DETECTION_TIME).await;
    }
}

struct Inbox {
    /// Dropping the connection deletes the queue. It is not shared, so that no delivery of a run delays a read.
    _connection: Connection,
    channel: Channel,
    name: String,
}

impl Inbox {
    /// Returns `None` if the account may not declare queues, or every name is in use.
    async fn open(client: &AmqpClient) -> Result<Option<Self>> {
        let connection = client.options.connect("cancellation").await?;
        let first_index = RandomState::new().hash_one(()) as usize % INBOX_COUNT;
        for name in (first_index..first_index + INBOX_COUNT).map(|index| format_inbox_name(client, index)) {
            match declare_exclusive_queue(&connection, &name).await? {
                ExclusiveQueue::Declared(channel) => return Ok(Some(Self { _connection: connection, channel, name })),
                ExclusiveQueue::InUse => {}
                ExclusiveQueue::AccessRefused => break,
            }
        }
        Ok(None)
    }

    /// Removes and returns the messages that were in the inbox when the call began.
    async fn take_messages(&self) -> Result<Vec<Bytes>> {
        let (mut bodies, mut remaining_count) = (Vec::new(), u32::MAX);
        while remaining_count > 0
            && let Some(message) =
                await_reply(self.channel.basic_get(self.name.as_str().into(), BasicGetOptions { no_ack: true })).await?
        {
            remaining_count = message.message_count.min(remaining_count - 1);
            bodies.push(message.delivery.data.into());
        }
        Ok(bodies)
    }
}

pub struct AmqpCancelReader {
    client: AmqpClient,
    inbox: Option<Inbox>,
    /// When the depth of the durable queue was last compared with `expected_depth`; `None` before the first read.
    depth_checked_at: Option<Instant>,
    /// `None` after the inbox had a message.
    expected_depth: Option<u64>,
    has_unexpected_message: bool,
}

impl AmqpCancelReader {
    pub fn new(client: AmqpClient) -> Self {
        Self { client, inbox: None, depth_checked_at: None, expected_depth: None, has_unexpected_message: false }
    }

    async fn read_all_messages(&mut self) -> Result<Vec<Bytes>> {
        let mut bodies = Vec::new();
        let info = self.client.topology.inspect_queue(&QueueAddress::new(&Queue::CancelRequests)).await?;
        if info.ready_count > 0 || info.consumer_count > 0 {
            let browser = AmqpBrowser::start(self.client.clone(), &Queue::CancelRequests).await?;
            while let page = browser.receive(Duration::ZERO).await?
                && !page.is_empty()
            {
                bodies.extend(page.into_iter().map(|delivery| delivery.body));
            }
            browser.close().await?;
        }
        self.depth_checked_at = Some(Instant::now());
        (self.expected_depth, self.has_unexpected_message) = (Some(bodies.len() as u64), false);
        Ok(bodies)
    }

    /// Returns true if the durable queue has a message that did not reach the inbox, as from version 0.1.0. It takes
    /// two calls, because a message reaches the inbox shortly after the durable queue.
    async fn has_missed_message(&mut self) -> Result<bool> {
        let info = self.client.topology.inspect_queue(&QueueAddress::new(&Queue::CancelRequests)).await?;
        self.depth_checked_at = Some(Instant::now());
        if self.expected_depth.is_some_and(|expected_depth| info.ready_count > expected_depth) {
            return Ok(std::mem::replace(&mut self.has_unexpected_message, true));
        }
        // The count omits the messages that a consumer has.
        if info.consumer_count == 0 {
            (self.expected_depth, self.has_unexpected_message) = (Some(info.ready_count), false);
        }
        Ok(false)
    }
}

#[async_trait]
impl CancelReader for AmqpCancelReader {
    async fn read_new_messages(&mut self) -> Result<Vec<Bytes>> {
        let Some(depth_checked_at) = self.depth_checked_at else {
            self.inbox = Inbox::open(&self.client).await?;
            return self.read_all_messages().await;
        };
        let Some(inbox) = &self.inbox else {
            let info = wait_for_no_consumer(&self.client.topology, &QueueAddress::new(&Queue::CancelRequests)).await?;
            let is_unchanged = info.consumer_count == 0 && self.expected_depth == Some(info.ready_count);
            return if is_unchanged { Ok(Vec::new()) } else { self.read_all_messages().await };
        };
        let bodies = inbox.take_messages().await?;
        if !bodies.is_empty() {
            self.expected_depth = None;
        } else if depth_checked_at.elapsed() >= DEPTH_CHECK_INTERVAL && self.has_missed_message().await? {
            return self.read_all_messages().await;
        }
        Ok(bodies)
    }
}
