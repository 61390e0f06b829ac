//! Reading cancel requests from SQS, which can neither broadcast nor list a queue.
//!
//! A reader remembers the messages that it has received, and is up to date when their number equals the queue's depth.
//! A deletion followed by a publish would leave the depth unchanged, so each deletion is announced by a delayed
//! message, which changes the queue's count of delayed messages.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use futures_util::future::try_join_all;

use super::client::{MAX_BATCH_SIZE, MAX_CONCURRENT_REQUESTS, SqsClient};
use super::codec::decode_message;
use crate::broker::message::OutgoingMessage;
use crate::broker::queue::{Queue, QueueDepth};
use crate::broker::traits::CancelReader;
use crate::error::Result;
use crate::protocol::headers::Headers;

const DELETION_MARKER_DELAY: Duration = Duration::from_secs(60);
/// After a longer time between two reads of the depth, a deletion marker may have been missed.
const MAX_DEPTH_AGE: Duration = Duration::from_secs(30);
const WAIT_TIME: Duration = Duration::from_secs(1);
/// A reader hides messages for this long, plus one second per [`MESSAGES_PER_EXTRA_SECOND`] in the queue.
const MIN_VISIBILITY_TIMEOUT: Duration = Duration::from_secs(3);
const MESSAGES_PER_EXTRA_SECOND: usize = 50;
/// How much longer than the visibility timeout of a crashed process a reader waits for a message that SQS counts.
const MISSING_MESSAGE_MARGIN: Duration = Duration::from_secs(30);

/// Must precede the deletion of cancel requests, while the caller keeps them invisible.
pub async fn send_deletion_marker(client: &SqsClient, queue_name: &str) -> Result<()> {
    let marker = OutgoingMessage::new(Queue::CancelRequests, Bytes::from_static(b"{}"), Headers::default());
    client.send_messages(queue_name, &[&OutgoingMessage { delay: DELETION_MARKER_DELAY, ..marker }]).await
}

pub struct SqsCancelReader {
    client: Arc<SqsClient>,
    queue_name: String,
    /// The ids of the messages that were received since the last deletion.
    known_ids: HashSet<String>,
    /// The number of messages that SQS counts and has not delivered within the timeout.
    undelivered_count: usize,
    last_depth: Option<(QueueDepth, Instant)>,
    /// The receipt handles of the messages that this reader keeps invisible, by message id.
    hidden: HashMap<String, String>,
}

fn count_messages(depth: QueueDepth) -> usize {
    (depth.ready + depth.unacknowledged) as usize
}

impl SqsCancelReader {
    pub fn new(client: Arc<SqsClient>, queue_name: String) -> Self {
        let (known_ids, hidden) = Default::default();
        Self { client, queue_name, known_ids, undelivered_count: 0, last_depth: None, hidden }
    }

    /// Reads the queue's depth, and forgets the known messages if any of them may have been deleted.
    ///
    /// Also returns whether the number of messages is the same as in the last read. SQS counts visible and invisible
    /// messages separately, so a single read can be wrong while another reader receives or releases them.
    async fn read_depth(&mut self) -> Result<(QueueDepth, bool)> {
        let requested_at = Instant::now();
        let (depth, _) = self.client.get_depth_and_time(&self.queue_name).await?;
        let last_read = self.last_depth.replace((depth, requested_at));
        let last_depth = last_read.filter(|(_, read_at)| read_at.elapsed() < MAX_DEPTH_AGE).map(|(depth, _)| depth);
        let is_confirmed = last_depth.map(count_messages) == Some(count_messages(depth));
        if last_depth.is_none_or(|last_depth| last_depth.delayed != depth.delayed)
            || (is_confirmed && count_messages(depth) < self.known_ids.len() + self.undelivered_count)
        {
            self.known_ids.clear();
            self.undelivered_count = 0;
        }
        Ok((depth, is_confirmed))
    }

    /// Receives some of the ready messages, and appends the unknown ones to `bodies`.
    async fn receive_messages(&mut self, depth: QueueDepth, bodies: &mut Vec<Bytes>) -> Result<()> {
        // If one response can contain every message, they stay visible, and readers do not delay each other.
        let visibility_timeout = match count_messages(depth) {
            ..=MAX_BATCH_SIZE => Duration::ZERO,
            count => MIN_VISIBILITY_TIMEOUT + Duration::from_secs((count / MESSAGES_PER_EXTRA_SECOND) as u64),
        };
        let poll_count = (depth.ready as usize).div_ceil(MAX_BATCH_SIZE).min(MAX_CONCURRENT_REQUESTS);
        let polls = (0..poll_count)
            .map(|_| self.client.receive_messages(&self.queue_name, MAX_BATCH_SIZE, WAIT_TIME, visibility_timeout));
        for message in try_join_all(polls).await?.into_iter().flatten() {
            let (Some(id), Some(receipt_handle)) = (message.message_id, message.receipt_handle) else { continue };
            if !visibility_timeout.is_zero() {
                self.hidden.insert(id.clone(), receipt_handle);
            }
            if self.known_ids.insert(id) {
                let attributes = message.message_attributes.iter().flatten();
                let attributes = attributes.filter_map(|(name, value)| Some((name.as_str(), value.string_value()?)));
                bodies.push(decode_message(message.body.unwrap_or_default(), attributes).body);
            }
        }
        Ok(())
    }

    async fn release_messages(&mut self) -> Result<()> {
        let receipt_handles: Vec<_> = self.hidden.drain().map(|(_, receipt_handle)| receipt_handle).collect();
        self.client.set_visibility_timeout(&self.queue_name, &receipt_handles, Duration::ZERO).await
    }
}

#[async_trait]
impl CancelReader for SqsCancelReader {
    async fn read_new_messages(&mut self) -> Result<Vec<Bytes>> {
        let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(20)).with_max_delay(WAIT_TIME);
        let mut delays = backoff.with_jitter().without_max_times().build();
        let timeout = self.client.options.visibility_timeout + MISSING_MESSAGE_MARGIN;
        let (mut bodies, mut last_progress_at) = (Vec::new(), Instant::now());
        loop {
            let (depth, is_confirmed) = self.read_depth().await?;
            let missing_count = count_messages(depth).saturating_sub(self.known_ids.len() + self.undelivered_count);
            match (missing_count, is_confirmed) {
                (0, true) => break,
                (0, false) => continue,
                _ => {}
            }
            if last_progress_at.elapsed() > timeout {
                tracing::warn!("SQS counts {missing_count} messages in {} that it does not deliver", self.queue_name);
                self.undelivered_count += missing_count;
                break;
            }
            let (body_count, hidden_count) = (bodies.len(), self.hidden.len());
            self.receive_messages(depth, &mut bodies).await?;
            if bodies.len() > body_count {
                last_progress_at = Instant::now();
            } else if self.hidden.len() == hidden_count {
                // Another reader has the remaining messages, and may be waiting for those that this one has.
                self.release_messages().await?;
                tokio::time::sleep(delays.next().unwrap_or(WAIT_TIME)).await;
            }
        }
        self.release_messages().await?;
        Ok(bodies)
    }
}
