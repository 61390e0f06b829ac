//! Consuming and browsing an SQS queue. A background task polls and renews leases, and releases them when it stops.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::future::{BoxFuture, Shared, join_all};
use futures_util::{FutureExt, TryFutureExt};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::cancel_reader::send_deletion_marker;
use super::client::{MAX_BATCH_SIZE, MAX_CONCURRENT_REQUESTS};
use super::leases::{LeaseTracker, ReceivedMessage};
use crate::broker::buffer::DeliveryBuffer;
use crate::broker::error::{build_consumer_closed_error, to_broker_error};
use crate::broker::message::Delivery;
use crate::broker::queue::Queue;
use crate::broker::traits::Consumer;
use crate::error::Result;

/// The wait time of a long poll. It is short because `close` and `set_prefetch` wait for polls in flight: a cancelled
/// poll can still receive a message, which would then stay invisible.
const CONSUME_WAIT_TIME: Duration = Duration::from_secs(2);
const BROWSE_WAIT_TIME: Duration = Duration::from_secs(1);
/// How much longer than the visibility timeout a browser waits for messages that SQS counts but does not deliver.
const BROWSE_TIMEOUT_MARGIN: Duration = Duration::from_secs(5);

pub struct SqsConsumer {
    poller: Arc<Poller>,
    is_browser: bool,
    /// Completes when the background task has released every lease.
    task_result: Shared<BoxFuture<'static, Result<()>>>,
}

struct Poller {
    leases: LeaseTracker,
    queue: Queue,
    buffer: DeliveryBuffer,
    /// Locked while polls are in flight.
    poll_lock: Mutex<()>,
    /// The total number of messages that the polls in flight have requested.
    requested_count: AtomicUsize,
    /// Cancelled when a browser has received every message.
    browse_finished: CancellationToken,
}

impl SqsConsumer {
    pub async fn consume(leases: LeaseTracker, queue: Queue, prefetch: usize) -> Result<Self> {
        // Fails early if the queue cannot be reached or created.
        leases.client.get_depth_and_time(&leases.queue_name).await?;
        Ok(Self::start(leases, queue, prefetch, false, |poller| async move { poller.run_consume_loop().await }))
    }

    pub async fn browse(leases: LeaseTracker, queue: Queue) -> Result<Self> {
        let (_, server_time) = leases.client.get_depth_and_time(&leases.queue_name).await?;
        let run_loop =
            move |poller: Arc<Poller>| async move { poller.run_browse_loop(server_time.as_millisecond()).await };
        Ok(Self::start(leases, queue, usize::MAX, true, run_loop))
    }

    fn start<F: Future<Output = Result<()>> + Send + 'static>(
        leases: LeaseTracker,
        queue: Queue,
        prefetch: usize,
        is_browser: bool,
        run_poll_loop: impl FnOnce(Arc<Poller>) -> F,
    ) -> Self {
        let poller = Arc::new(Poller {
            leases,
            queue,
            buffer: DeliveryBuffer::new(prefetch),
            poll_lock: Mutex::default(),
            requested_count: AtomicUsize::new(0),
            browse_finished: CancellationToken::new(),
        });
        let task = tokio::spawn({
            let (poll_loop, poller) = (run_poll_loop(poller.clone()), poller.clone());
            async move {
                tokio::join!(poll_loop.unwrap_or_else(|error| poller.buffer.close(error)), poller.run_renewal_loop());
                poller.leases.release_all().await
            }
        });
        let task_result = async { task.await.map_err(to_broker_error)? }.boxed().shared();
        Self { poller, is_browser, task_result }
    }
}

impl Drop for SqsConsumer {
    fn drop(&mut self) {
        self.poller.buffer.close(build_consumer_closed_error());
    }
}

#[async_trait]
impl Consumer for SqsConsumer {
    async fn receive(&self, timeout: Duration) -> Result<Vec<Delivery>> {
        let Poller { buffer, browse_finished, .. } = &*self.poller;
        let timeout = if self.is_browser { Duration::MAX } else { timeout };
        match browse_finished.run_until_cancelled(buffer.take(timeout)).await {
            Some(result) => result,
            None => buffer.take(Duration::ZERO).await,
        }
    }

    async fn set_prefetch(&self, prefetch: usize) -> Result<()> {
        if !self.is_browser {
            let Poller { buffer, requested_count, poll_lock, .. } = &*self.poller;
            buffer.set_prefetch(prefetch)?;
            if requested_count.load(Ordering::Relaxed) > buffer.available_capacity() {
                drop(poll_lock.lock().await);
            }
        }
        Ok(())
    }

    async fn ack(&self, deliveries: Vec<Delivery>) -> Result<()> {
        let Poller { buffer, leases, queue, .. } = &*self.poller;
        buffer.ensure_open()?;
        if *queue == Queue::CancelRequests && !deliveries.is_empty() {
            send_deletion_marker(&leases.client, &leases.queue_name).await?;
        }
        leases.delete_messages(&deliveries).await.inspect_err(|error| buffer.close(error.clone()))?;
        buffer.record_acks(deliveries.len());
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        self.poller.buffer.close(build_consumer_closed_error());
        self.task_result.clone().await
    }
}

impl Poller {
    async fn run_consume_loop(&self) -> Result<()> {
        let mut poll_size = MAX_BATCH_SIZE;
        while self.wait_for_capacity().await {
            let _guard = self.poll_lock.lock().await;
            let requested_count = self.buffer.available_capacity().min(poll_size);
            self.requested_count.store(requested_count, Ordering::Relaxed);
            let dispatch = |messages| self.dispatch_received(messages);
            let received_count = self.poll_concurrently(requested_count, CONSUME_WAIT_TIME, dispatch).await?;
            self.requested_count.store(0, Ordering::Relaxed);
            poll_size = compute_poll_size(received_count);
        }
        Ok(())
    }

    /// Moves the due `messages` to the buffer, and republishes the others with their remaining delay. Setting their
    /// visibility timeout instead would count as a redelivery.
    async fn dispatch_received(&self, messages: Vec<ReceivedMessage>) -> Result<()> {
        let (due, early): (Vec<_>, Vec<_>) =
            messages.into_iter().partition(|message| message.remaining_delay.is_zero());
        self.buffer.push(due.into_iter().map(|message| message.delivery).collect());
        let copies: Vec<_> =
            early.iter().map(|message| message.delivery.to_outgoing(&self.queue, message.remaining_delay)).collect();
        self.leases.client.send_messages(&self.leases.queue_name, &Vec::from_iter(&copies)).await?;
        self.leases.delete_messages(&early.into_iter().map(|message| message.delivery).collect::<Vec<_>>()).await
    }

    /// Buffers every message that was sent up to `started_at_millis`. All received messages stay leased, so each poll
    /// returns different ones.
    async fn run_browse_loop(&self, started_at_millis: i64) -> Result<()> {
        let LeaseTracker { client, queue_name, .. } = &self.leases;
        let (mut poll_size, mut last_match_at) = (MAX_BATCH_SIZE, Instant::now());
        while self.wait_for_capacity().await {
            let match_count = AtomicUsize::new(0);
            let buffer_matches = |messages: Vec<ReceivedMessage>| {
                let matches = messages.into_iter().filter(|message| message.sent_at_millis <= started_at_millis);
                let deliveries: Vec<_> = matches.map(|message| message.delivery).collect();
                match_count.fetch_add(deliveries.len(), Ordering::Relaxed);
                self.buffer.push(deliveries);
                std::future::ready(Ok(()))
            };
            let received_count = self.poll_concurrently(poll_size, BROWSE_WAIT_TIME, buffer_matches).await?;
            poll_size = compute_poll_size(received_count);
            if match_count.into_inner() > 0 {
                last_match_at = Instant::now();
                continue;
            }
            let is_timed_out = last_match_at.elapsed() > client.options.visibility_timeout + BROWSE_TIMEOUT_MARGIN;
            let (depth, _) = client.get_depth_and_time(queue_name).await?;
            let unread_count = (depth.ready + depth.unacknowledged).saturating_sub(self.leases.lease_count() as u64);
            if is_timed_out && unread_count > 0 {
                tracing::warn!(
                    "SQS did not deliver {unread_count} messages of {queue_name}; another process may be reading them"
                );
            }
            if (received_count == 0 && unread_count == 0) || is_timed_out {
                break;
            }
        }
        self.browse_finished.cancel();
        Ok(())
    }

    /// Requests `requested_count` messages in concurrent polls, and passes each poll's messages to `handle_messages`.
    /// Returns the number of messages received.
    async fn poll_concurrently<F: Future<Output = Result<()>>>(
        &self,
        requested_count: usize,
        wait_time: Duration,
        handle_messages: impl Fn(Vec<ReceivedMessage>) -> F,
    ) -> Result<usize> {
        let handle_messages = &handle_messages;
        let polls = (0..requested_count).step_by(MAX_BATCH_SIZE).map(|offset| async move {
            let messages = self.leases.receive_messages(requested_count - offset, wait_time).await?;
            let received_count = messages.len();
            handle_messages(messages).await.map(|()| received_count)
        });
        join_all(polls).await.into_iter().sum()
    }

    /// Returns true when the buffer has capacity, or false when the consumer is closed.
    async fn wait_for_capacity(&self) -> bool {
        tokio::select! {
            biased;
            () = self.buffer.wait_until_closed() => false,
            () = self.buffer.wait_for_capacity() => true,
        }
    }

    async fn run_renewal_loop(&self) {
        let interval = self.leases.client.options.visibility_timeout / 10;
        while tokio::time::timeout(interval, self.buffer.wait_until_closed()).await.is_err() {
            self.leases.renew_due_leases().await;
        }
    }
}

/// Returns the number of messages to request next. It doubles under a backlog, and is one batch when the queue is idle.
fn compute_poll_size(received_count: usize) -> usize {
    (2 * received_count).clamp(MAX_BATCH_SIZE, MAX_BATCH_SIZE * MAX_CONCURRENT_REQUESTS)
}
