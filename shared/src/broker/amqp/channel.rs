//! One consuming AMQP channel: its subscriptions and its unacknowledged deliveries.
//!
//! A quorum queue has no channel-wide prefetch, only a prefetch per subscription that is fixed at `basic.consume`. An
//! adjustable prefetch therefore uses several subscriptions: it is the sum of their prefetches and of the
//! unacknowledged deliveries of cancelled subscriptions.

use std::collections::{HashMap, VecDeque};
use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{FutureExt, StreamExt};
use lapin::Channel;
use lapin::options::{BasicAckOptions, QueueDeclareOptions};
use tokio::time::{Instant, timeout};

use super::acks::AckTracker;
use super::codec::ReceivedMessage;
use super::error::{AmqpError, await_reply};
use super::topology::build_consumer_timeout_arguments;
use crate::error::{Error, Result};

/// A larger prefetch is refilled in steps of a sixteenth, so that not every acknowledgement starts a subscription.
const MAX_EXACT_PREFETCH: usize = 256;
/// The number of recent ack frames that indicates a backlog. The server's channel buffers acknowledgements while 32 of
/// its commands wait for the queue's Raft commit.
const ACK_BACKLOG_FRAME_COUNT: usize = 24;
/// The assumed maximum time for which a command waits for the Raft commit.
const MAX_COMMIT_LATENCY: Duration = Duration::from_secs(2);
/// How long cancelling a subscription waits for deliveries that are known to be in transit.
const IN_TRANSIT_TIMEOUT: Duration = Duration::from_secs(2);
const CANCEL_POLL_INTERVAL: Duration = Duration::from_millis(20);
pub const REPLY_SUCCESS: u16 = 200;

struct Subscription {
    id: u64,
    stream: lapin::Consumer,
    prefetch: usize,
    unacknowledged_count: usize,
}

pub struct ConsumerChannel {
    channel: Channel,
    queue_name: String,
    subscriptions: Vec<Subscription>,
    last_subscription_id: u64,
    /// The subscription id for each delivery tag that the server counts as unacknowledged.
    unacknowledged: HashMap<u64, u64>,
    received: Vec<ReceivedMessage>,
    pub acks: AckTracker,
    /// The send times of the last [`ACK_BACKLOG_FRAME_COUNT`] ack frames.
    ack_frame_times: VecDeque<Instant>,
}

impl ConsumerChannel {
    pub fn new(channel: Channel, queue_name: String) -> Self {
        Self {
            channel,
            queue_name,
            subscriptions: Vec::new(),
            last_subscription_id: 0,
            unacknowledged: HashMap::new(),
            received: Vec::new(),
            acks: AckTracker::default(),
            ack_frame_times: VecDeque::new(),
        }
    }

    pub fn unacknowledged_count(&self) -> usize {
        self.unacknowledged.len()
    }

    pub fn take_received(&mut self) -> Vec<ReceivedMessage> {
        std::mem::take(&mut self.received)
    }

    /// Waits for at least one delivery, and buffers all available deliveries for [`Self::take_received`].
    pub async fn wait_for_deliveries(&mut self) -> Result<()> {
        poll_fn(|context| {
            let initial_count = self.received.len();
            for subscription in &mut self.subscriptions {
                while let Poll::Ready(item) = subscription.stream.poll_next_unpin(context) {
                    let item = item.ok_or_else(|| build_subscription_cancelled_error(&self.queue_name))?;
                    let message = ReceivedMessage::decode(item.map_err(AmqpError::Client)?);
                    subscription.unacknowledged_count += 1;
                    self.unacknowledged.insert(message.delivery.tag, subscription.id);
                    self.received.push(message);
                }
            }
            if self.received.len() > initial_count { Poll::Ready(Ok(())) } else { Poll::Pending }
        })
        .await
    }

    /// Cancels and starts subscriptions so that the channel's effective prefetch approaches `prefetch`.
    pub async fn apply_prefetch(&mut self, prefetch: usize) -> Result<()> {
        while !self.subscriptions.is_empty() && self.effective_prefetch() > prefetch {
            self.cancel_newest_subscription(Duration::ZERO).await?;
        }
        let shortfall = prefetch.saturating_sub(self.effective_prefetch());
        let min_increment = if prefetch > MAX_EXACT_PREFETCH { prefetch / 16 } else { 1 };
        if shortfall >= min_increment { self.subscribe(shortfall).await } else { Ok(()) }
    }

    /// Buffers `count` deliveries, or fewer if the queue stays empty for `idle_timeout`.
    pub async fn fetch_deliveries(&mut self, count: usize, idle_timeout: Duration) -> Result<()> {
        self.subscribe(count).await?;
        self.cancel_newest_subscription(idle_timeout).await
    }

    /// Returns the maximum number of unacknowledged deliveries that the server currently allows on this channel.
    fn effective_prefetch(&self) -> usize {
        let get_credit =
            |subscription: &Subscription| subscription.prefetch.saturating_sub(subscription.unacknowledged_count);
        self.unacknowledged.len() + self.subscriptions.iter().map(get_credit).sum::<usize>()
    }

    async fn subscribe(&mut self, prefetch: usize) -> Result<()> {
        let prefetch = u16::try_from(prefetch).unwrap_or(u16::MAX);
        await_reply(self.channel.basic_qos(prefetch, Default::default())).await?;
        self.last_subscription_id += 1;
        let id = self.last_subscription_id;
        let (queue_name, consumer_tag) = (self.queue_name.as_str().into(), id.to_string().into());
        let arguments = build_consumer_timeout_arguments();
        let stream =
            await_reply(self.channel.basic_consume(queue_name, consumer_tag, Default::default(), arguments)).await?;
        self.subscriptions.push(Subscription { id, stream, prefetch: prefetch.into(), unacknowledged_count: 0 });
        Ok(())
    }

    /// Waits until the newest subscription is full or the queue has been empty for `idle_timeout`, then cancels it.
    /// Without the wait, the server would requeue the deliveries in transit and count them as redelivered.
    async fn cancel_newest_subscription(&mut self, idle_timeout: Duration) -> Result<()> {
        let mut last_delivery_at = Instant::now();
        self.wait_for_deliveries().now_or_never().transpose()?;
        while self.subscriptions.last().is_some_and(|newest| newest.unacknowledged_count < newest.prefetch) {
            let is_queue_empty = self.get_ready_count().await? == 0;
            let max_idle_time = if is_queue_empty { idle_timeout } else { IN_TRANSIT_TIMEOUT.max(idle_timeout) };
            match timeout(max_idle_time.min(CANCEL_POLL_INTERVAL), self.wait_for_deliveries()).await {
                Ok(result) => last_delivery_at = result.map(|()| Instant::now())?,
                Err(_) if last_delivery_at.elapsed() >= max_idle_time => break,
                Err(_) => {}
            }
            // Otherwise a low, steady message rate would keep the loop running.
            if max_idle_time.is_zero() {
                break;
            }
        }
        let Some(mut newest) = self.subscriptions.pop() else { return Ok(()) };
        await_reply(self.channel.basic_cancel(newest.stream.tag(), Default::default())).await?;
        while let Some(message) = await_reply(newest.stream.next().map(Option::transpose)).await? {
            self.unacknowledged.insert(message.delivery_tag, newest.id);
            self.received.push(ReceivedMessage::decode(message));
        }
        Ok(())
    }

    /// Sends the pending acknowledgements that one `multiple` frame covers.
    pub async fn send_contiguous_acks(&mut self) -> Result<()> {
        let contiguous_tags = self.acks.take_contiguous();
        self.send_ack_frames(contiguous_tags, Vec::new()).await
    }

    pub async fn send_all_acks(&mut self) -> Result<()> {
        let (contiguous_tags, individual_tags) = (self.acks.take_contiguous(), self.acks.take_remaining());
        self.send_ack_frames(contiguous_tags, individual_tags).await
    }

    async fn send_ack_frames(&mut self, contiguous_tags: Vec<u64>, individual_tags: Vec<u64>) -> Result<()> {
        for tag in contiguous_tags.iter().chain(&individual_tags) {
            let id = self.unacknowledged.remove(tag);
            if let Some(subscription) = self.subscriptions.iter_mut().find(|subscription| Some(subscription.id) == id) {
                subscription.unacknowledged_count -= 1;
            }
        }
        let multiple_frame = contiguous_tags.last().map(|tag| (*tag, true));
        let frames = multiple_frame.into_iter().chain(individual_tags.into_iter().map(|tag| (tag, false)));
        let sends: Vec<_> =
            frames.map(|(tag, multiple)| self.channel.basic_ack(tag, BasicAckOptions { multiple })).collect();
        self.ack_frame_times.extend(std::iter::repeat_n(Instant::now(), sends.len().min(ACK_BACKLOG_FRAME_COUNT)));
        self.ack_frame_times.drain(..self.ack_frame_times.len().saturating_sub(ACK_BACKLOG_FRAME_COUNT));
        await_reply(try_join_all(sends)).await?;
        Ok(())
    }

    pub async fn get_ready_count(&self) -> Result<u32> {
        let options = QueueDeclareOptions { passive: true, ..Default::default() };
        let declare = self.channel.queue_declare(self.queue_name.as_str().into(), options, Default::default());
        Ok(await_reply(declare).await?.message_count())
    }

    /// Stops deliveries and flushes acknowledgements. `basic.ack` has no reply, and the server discards those that have
    /// not reached the queue when the channel closes, so synchronous calls serve as barriers.
    pub async fn flush_acks(&mut self) -> Result<()> {
        self.apply_prefetch(0).await?;
        self.send_all_acks().await?;
        let has_ack_backlog = self.ack_frame_times.len() == ACK_BACKLOG_FRAME_COUNT
            && self.ack_frame_times[0].elapsed() < MAX_COMMIT_LATENCY;
        for _ in 0..2 {
            // The queue replies after it has received the commands that the channel has forwarded.
            self.get_ready_count().await?;
            // The queue replies to `basic.get` only after a commit. A message that it returns is later redelivered.
            if has_ack_backlog {
                await_reply(self.channel.basic_get(self.queue_name.as_str().into(), Default::default())).await?;
            }
        }
        Ok(())
    }

    /// Requeues the unacknowledged deliveries. Must follow [`Self::flush_acks`].
    pub async fn close(&self) -> Result<()> {
        Ok(await_reply(self.channel.close(REPLY_SUCCESS, "".into())).await?)
    }
}

fn build_subscription_cancelled_error(queue_name: &str) -> Error {
    Error::Broker(format!(
        "RabbitMQ stopped delivering {queue_name}: the queue was deleted, or a run exceeded its consumer_timeout"
    ))
}
