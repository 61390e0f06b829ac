//! Browsing a RabbitMQ queue. Every message that is read stays unacknowledged until `close`, so it is read only once.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use backon::{ConstantBuilder, Retryable};
use lapin::Connection;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::channel::{ConsumerChannel, REPLY_SUCCESS};
use super::client::AmqpClient;
use super::codec::ReceivedMessage;
use super::connection::ConnectOptions;
use super::error::await_reply;
use super::exclusive_queue::{ExclusiveQueue, declare_exclusive_queue};
use super::topology::{QueueAddress, QueueInfo, Topology};
use crate::broker::error::{build_consumer_closed_error, to_broker_error};
use crate::broker::limits::BATCH_BYTES;
use crate::broker::message::Delivery;
use crate::broker::queue::Queue;
use crate::broker::traits::Consumer;
use crate::error::{Error, Result};

const INITIAL_PAGE_SIZE: usize = 16;
const MAX_PAGE_SIZE: usize = 1024;
/// The server scans a channel's unacknowledged deliveries for each ack, so a new channel starts at this count.
const MAX_DELIVERIES_PER_CHANNEL: usize = 2048;
/// A `Delivery::tag` has the AMQP delivery tag in this many low bits, and the index of its channel in the high bits.
const DELIVERY_TAG_BITS: u32 = 48;
/// How long to wait for messages that were counted at the start, and that another consumer may have received since.
const FETCH_IDLE_TIMEOUT: Duration = Duration::from_secs(1);
/// How long `close` waits for unacknowledged messages to be requeued.
const REQUEUE_TIMEOUT: Duration = Duration::from_secs(1);
const REQUEUE_POLL_INTERVAL: Duration = Duration::from_millis(5);
/// How long to wait for the server to requeue the messages of a browser that has crashed.
const CONSUMER_EXIT_TIMEOUT: Duration = Duration::from_secs(5);
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Opens a connection that has the exclusive right to browse `queue_name`, because concurrent browsers would each miss
/// the other's messages. The lock is an exclusive queue, which the server deletes when the connection closes.
async fn connect_with_browse_lock(options: &ConnectOptions, queue_name: &str) -> Result<Connection> {
    let connection = options.connect("browsing").await?;
    let deadline = Instant::now() + LOCK_TIMEOUT;
    while Instant::now() < deadline {
        match declare_exclusive_queue(&connection, &format!("{queue_name}.lock")).await? {
            ExclusiveQueue::InUse => sleep(LOCK_POLL_INTERVAL).await,
            // An account without the `configure` permission browses without the lock.
            ExclusiveQueue::Declared(_) | ExclusiveQueue::AccessRefused => return Ok(connection),
        }
    }
    Err(Error::Broker(format!(
        "another process has been reading {queue_name} for {LOCK_TIMEOUT:?}; try again when it is done"
    )))
}

/// Returns the state of the queue once it has no consumer, or after [`CONSUMER_EXIT_TIMEOUT`].
pub async fn wait_for_no_consumer(topology: &Topology, address: &QueueAddress) -> Result<QueueInfo> {
    let deadline = Instant::now() + CONSUMER_EXIT_TIMEOUT;
    loop {
        let info = topology.inspect_queue(address).await?;
        if info.consumer_count == 0 || Instant::now() >= deadline {
            return Ok(info);
        }
        sleep(LOCK_POLL_INTERVAL.mul_f64(0.2)).await;
    }
}

pub struct AmqpBrowser(Arc<Mutex<BrowserState>>);

struct BrowserState {
    client: AmqpClient,
    connection: Arc<Connection>,
    /// True if `connection` has the browse lock, and is closed with the browser.
    is_exclusive: bool,
    address: QueueAddress,
    channels: Vec<ConsumerChannel>,
    remaining_count: usize,
    page_size: usize,
    page: Vec<ReceivedMessage>,
}

impl AmqpBrowser {
    pub async fn start(client: AmqpClient, queue: &Queue) -> Result<Self> {
        let address = QueueAddress::new(queue);
        let is_exclusive = matches!(queue, Queue::DeadLetter | Queue::CancelRequests);
        let (connection, info) = if is_exclusive {
            let connection =
                connect_with_browse_lock(&client.options, &queue.format_name(&client.topology.project)).await?;
            (Arc::new(connection), wait_for_no_consumer(&client.topology, &address).await?)
        } else {
            (client.consumer_connection.get_or_connect().await?, client.topology.inspect_queue(&address).await?)
        };
        let mut state = BrowserState {
            client,
            connection,
            is_exclusive,
            address,
            channels: Vec::new(),
            remaining_count: info.ready_count as usize,
            page_size: INITIAL_PAGE_SIZE,
            page: Vec::new(),
        };
        if info.consumer_count > 0 {
            state.check_incomplete_read()?;
        }
        state.fetch_page().await?;
        // Requeued messages are redelivered first, in rotation, so a later message has at most one more delivery.
        if state.page.iter().any(|message| message.is_near_delivery_limit) {
            state.republish_queue().await?;
        }
        Ok(Self(Arc::new(Mutex::new(state))))
    }
}

impl BrowserState {
    /// Called if another consumer has some of the messages. A worker must not act on a part of the cancel requests.
    fn check_incomplete_read(&self) -> Result<()> {
        if self.address.queue == Queue::CancelRequests {
            let queue_name = self.address.format_name(&self.client.topology.project);
            return Err(Error::Broker(format!("another consumer has unacknowledged messages of {queue_name}")));
        }
        Ok(())
    }

    /// Replaces every message with a copy, in order, which resets the counts that a delivery limit applies to. It
    /// precedes the browse, so that it also protects the messages from a process that is killed while it reads them.
    async fn republish_queue(&mut self) -> Result<()> {
        while !self.page.is_empty() {
            let copies: Vec<_> =
                self.page.iter().map(|message| message.to_publish_request(&self.address.queue)).collect();
            // A full queue rejects a channel until it is much shorter, and the retry has a new channel.
            let publish = || self.client.publisher.publish(copies.iter().map(|(copy, count)| (copy, *count)).collect());
            if let Err(error) = publish.retry(ConstantBuilder::new().with_delay(Duration::ZERO).with_max_times(1)).await
            {
                // Browsing must still work, because it is the way to purge a queue that is full.
                tracing::warn!("cannot republish messages to keep them below a delivery limit: {error}");
                break;
            }
            let tags = self.page.drain(..).map(|message| message.delivery.tag).collect();
            self.ack(tags).await?;
            self.fetch_page().await?;
        }
        self.remaining_count = self.client.topology.inspect_queue(&self.address).await?.ready_count as usize;
        Ok(())
    }

    async fn fetch_page(&mut self) -> Result<()> {
        if self.remaining_count == 0 || !self.page.is_empty() {
            return Ok(());
        }
        let queue_name = self.address.format_name(&self.client.topology.project);
        if self.channels.last().is_none_or(|channel| channel.unacknowledged_count() >= MAX_DELIVERIES_PER_CHANNEL) {
            let channel = await_reply(self.connection.create_channel()).await?;
            self.channels.push(ConsumerChannel::new(channel, queue_name.clone()));
        }
        let channel_index = self.channels.len() - 1;
        let channel = &mut self.channels[channel_index];
        channel.fetch_deliveries(self.remaining_count.min(self.page_size), FETCH_IDLE_TIMEOUT).await?;
        for mut message in channel.take_received() {
            message.delivery.tag |= (channel_index as u64) << DELIVERY_TAG_BITS;
            self.page.push(message);
        }
        if self.page.is_empty() && channel.get_ready_count().await? > 0 {
            return Err(Error::Broker(format!("RabbitMQ reports ready messages in {queue_name}, but delivers none")));
        }
        if self.page.is_empty() {
            self.check_incomplete_read()?;
        }
        self.remaining_count =
            if self.page.is_empty() { 0 } else { self.remaining_count.saturating_sub(self.page.len()) };
        let page_bytes: usize = self.page.iter().map(|message| message.delivery.body.len()).sum();
        self.page_size = (BATCH_BYTES * self.page.len() / page_bytes.max(1)).clamp(1, MAX_PAGE_SIZE);
        Ok(())
    }

    async fn ack(&mut self, tags: Vec<u64>) -> Result<()> {
        for tag in tags {
            let channel =
                self.channels.get_mut((tag >> DELIVERY_TAG_BITS) as usize).ok_or_else(build_consumer_closed_error)?;
            channel.acks.add_tags([tag & ((1 << DELIVERY_TAG_BITS) - 1)]);
        }
        for channel in self.channels.iter_mut().filter(|channel| channel.acks.pending_count() > 0) {
            channel.send_all_acks().await?;
        }
        Ok(())
    }

    async fn close(&mut self) -> Result<()> {
        self.remaining_count = 0;
        // A flush can receive a message, so none is requeued before the last flush; else one could be requeued many times.
        for channel in &mut self.channels {
            channel.flush_acks().await?;
        }
        if let Some(first_channel) = self.channels.first() {
            let unacknowledged_count: usize = self.channels.iter().map(ConsumerChannel::unacknowledged_count).sum();
            let expected_count = u64::from(first_channel.get_ready_count().await?) + unacknowledged_count as u64;
            for channel in self.channels.drain(..) {
                channel.close().await?;
            }
            // The server requeues asynchronously after a channel closes, and the next browser must count every message.
            let deadline = Instant::now() + REQUEUE_TIMEOUT;
            while self.client.topology.inspect_queue(&self.address).await?.ready_count < expected_count
                && Instant::now() < deadline
            {
                sleep(REQUEUE_POLL_INTERVAL).await;
            }
        }
        if self.is_exclusive {
            await_reply(self.connection.close(REPLY_SUCCESS, "".into())).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Consumer for AmqpBrowser {
    async fn receive(&self, _timeout: Duration) -> Result<Vec<Delivery>> {
        let mut state = self.0.clone().lock_owned().await;
        // Runs in a task, so that the page is completed and kept if this future is dropped.
        let fetch = tokio::spawn(async move { state.fetch_page().await.map(|()| state) });
        let mut state = fetch.await.map_err(to_broker_error)??;
        Ok(state.page.drain(..).map(|message| message.delivery).collect())
    }

    async fn set_prefetch(&self, _prefetch: usize) -> Result<()> {
        Ok(())
    }

    async fn ack(&self, deliveries: Vec<Delivery>) -> Result<()> {
        self.0.lock().await.ack(deliveries.iter().map(|delivery| delivery.tag).collect()).await
    }

    async fn close(&self) -> Result<()> {
        self.0.lock().await.close().await
    }
}
