//! A consumer of a RabbitMQ queue: a background task that owns the channel, and a handle that sends it commands.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use backon::Retryable;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::channel::ConsumerChannel;
use super::codec::PublishRequest;
use super::publisher::Publisher;
use crate::backoff::build_reconnect_backoff;
use crate::broker::buffer::DeliveryBuffer;
use crate::broker::error::{build_consumer_closed_error, to_broker_error};
use crate::broker::message::Delivery;
use crate::broker::queue::Queue;
use crate::broker::traits::Consumer;
use crate::error::Result;

/// If more acknowledgements than this follow an unacknowledged delivery, they wait up to [`ACK_LINGER`] for it, so that
/// one frame can cover them all.
const MAX_IMMEDIATE_INDIVIDUAL_ACKS: usize = 16;
const ACK_LINGER: Duration = Duration::from_millis(20);
/// How long `close` waits for each pending republish.
const REPUBLISH_TIMEOUT: Duration = Duration::from_secs(5);

/// Signals that a command has succeeded. On failure it is dropped, and the error is in the [`DeliveryBuffer`].
type Reply = oneshot::Sender<()>;

enum Command {
    Ack(Vec<u64>),
    SetPrefetch(usize, Reply),
    Close(Reply),
}

pub struct AmqpConsumer {
    commands: mpsc::UnboundedSender<Command>,
    buffer: DeliveryBuffer,
}

impl AmqpConsumer {
    /// Starts the background task, with a prefetch of 0.
    pub fn start(channel: ConsumerChannel, publisher: Arc<Publisher>, queue: Queue) -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        let buffer = DeliveryBuffer::new(0);
        let task = ConsumerTask {
            channel,
            publisher,
            queue,
            buffer: buffer.clone(),
            commands: receiver,
            pending_reply: None,
            republishes: JoinSet::new(),
        };
        tokio::spawn(task.run());
        Self { commands: sender, buffer }
    }

    async fn execute_command(&self, build_command: impl FnOnce(Reply) -> Command) -> Result<()> {
        let (sender, receiver) = oneshot::channel();
        let _ = self.commands.send(build_command(sender));
        receiver.await.or_else(|_| self.buffer.ensure_open())
    }
}

#[async_trait]
impl Consumer for AmqpConsumer {
    async fn receive(&self, timeout: Duration) -> Result<Vec<Delivery>> {
        self.buffer.take(timeout).await
    }

    async fn set_prefetch(&self, prefetch: usize) -> Result<()> {
        self.execute_command(|reply| Command::SetPrefetch(prefetch.min(u16::MAX.into()), reply)).await
    }

    async fn ack(&self, deliveries: Vec<Delivery>) -> Result<()> {
        let _ = self.commands.send(Command::Ack(deliveries.iter().map(|delivery| delivery.tag).collect()));
        self.buffer.ensure_open()
    }

    async fn close(&self) -> Result<()> {
        self.execute_command(Command::Close).await
    }
}

struct ConsumerTask {
    channel: ConsumerChannel,
    publisher: Arc<Publisher>,
    queue: Queue,
    buffer: DeliveryBuffer,
    commands: mpsc::UnboundedReceiver<Command>,
    pending_reply: Option<Reply>,
    /// Each task returns the tags of the deliveries whose copies it has published.
    republishes: JoinSet<Vec<u64>>,
}

impl ConsumerTask {
    /// Closes the buffer before any [`Reply`] is dropped, so that a caller whose command failed finds the error there.
    async fn run(mut self) {
        match self.process_until_closed().await {
            Ok(()) => {
                self.buffer.close(build_consumer_closed_error());
                self.send_pending_reply();
            }
            Err(error) => self.buffer.close(error),
        }
    }

    async fn process_until_closed(&mut self) -> Result<()> {
        let (mut prefetch, mut ack_deadline) = (0, None);
        loop {
            let ack_timer = async { sleep_until(ack_deadline.unwrap_or_else(Instant::now)).await };
            tokio::select! {
                biased;
                command = self.commands.recv() => match command {
                    Some(Command::Ack(tags)) => self.channel.acks.add_tags(tags),
                    Some(Command::SetPrefetch(requested, reply)) => {
                        prefetch = requested;
                        self.pending_reply = Some(reply);
                    }
                    Some(Command::Close(reply)) => break self.pending_reply = Some(reply),
                    None => break,
                },
                Some(tags) = self.republishes.join_next() => self.channel.acks.add_tags(tags.map_err(to_broker_error)?),
                () = ack_timer, if ack_deadline.is_some() => {}
                result = self.channel.wait_for_deliveries() => result?,
            }
            // A lower prefetch must apply before acknowledgements free capacity under the previous one.
            if self.pending_reply.is_some() {
                self.channel.apply_prefetch(prefetch).await?;
            }
            if self.channel.acks.pending_count() > 0 {
                self.channel.send_contiguous_acks().await?;
                let is_overdue = *ack_deadline.get_or_insert_with(|| Instant::now() + ACK_LINGER) <= Instant::now();
                if is_overdue || self.channel.acks.pending_count() <= MAX_IMMEDIATE_INDIVIDUAL_ACKS {
                    self.channel.send_all_acks().await?;
                    ack_deadline = None;
                }
                self.channel.apply_prefetch(prefetch).await?;
            }
            self.dispatch_received();
            self.send_pending_reply();
        }
        while let Ok(Some(tags)) = timeout(REPUBLISH_TIMEOUT, self.republishes.join_next()).await {
            self.channel.acks.add_tags(tags.map_err(to_broker_error)?);
        }
        self.channel.flush_acks().await?;
        self.channel.close().await
    }

    fn send_pending_reply(&mut self) {
        if let Some(reply) = self.pending_reply.take() {
            let _ = reply.send(());
        }
    }

    /// Moves received messages to the buffer. A message that is not due yet, or may be near a delivery limit, is
    /// republished instead.
    fn dispatch_received(&mut self) {
        let (mut deliveries, mut replaced_tags, mut copies) = (Vec::new(), Vec::new(), Vec::<PublishRequest>::new());
        for message in self.channel.take_received() {
            if message.remaining_delay.is_zero() && !message.is_near_delivery_limit {
                deliveries.push(message.delivery);
            } else {
                replaced_tags.push(message.delivery.tag);
                copies.push(message.to_publish_request(&self.queue));
            }
        }
        if !deliveries.is_empty() {
            self.buffer.push(deliveries);
        }
        if !copies.is_empty() {
            let publisher = self.publisher.clone();
            // Retries without limit, because requeueing the originals would bring them closer to the delivery limit.
            self.republishes.spawn(async move {
                let publish = || publisher.publish(copies.iter().map(|(copy, count)| (copy, *count)).collect());
                publish.retry(build_reconnect_backoff()).await.map_or(Vec::new(), |()| replaced_tags)
            });
        }
    }
}
