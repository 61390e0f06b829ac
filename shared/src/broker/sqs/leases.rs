//! One consumer's unacknowledged SQS messages, and the renewal of their visibility timeouts.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use aws_sdk_sqs::types::MessageSystemAttributeName::{ApproximateReceiveCount, SentTimestamp};
use parking_lot::Mutex;

use super::client::SqsClient;
use super::codec::{DecodedMessage, decode_message};
use crate::broker::message::Delivery;
use crate::error::Result;

/// The lease duration grows by one second per this many leases, so that renewing them all takes a small part of it.
const LEASES_PER_EXTRA_SECOND: usize = 100;

pub struct LeaseTracker {
    pub client: Arc<SqsClient>,
    pub queue_name: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    leases_by_tag: HashMap<u64, Lease>,
    tags_by_message_id: HashMap<String, u64>,
    last_tag: u64,
}

struct Lease {
    message_id: String,
    receipt_handle: String,
    renew_at: Instant,
}

pub struct ReceivedMessage {
    pub delivery: Delivery,
    /// The remainder of a delay that exceeds SQS's maximum.
    pub remaining_delay: Duration,
    /// Milliseconds since the epoch, on SQS's clock.
    pub sent_at_millis: i64,
}

impl LeaseTracker {
    pub fn new(client: Arc<SqsClient>, queue_name: String) -> Self {
        Self { client, queue_name, state: Mutex::default() }
    }

    pub fn lease_count(&self) -> usize {
        self.state.lock().leases_by_tag.len()
    }

    /// Polls for up to `wait_time`, and returns the received messages that were not already leased.
    pub async fn receive_messages(&self, max_count: usize, wait_time: Duration) -> Result<Vec<ReceivedMessage>> {
        let lease_duration = self.compute_lease_duration();
        let messages = self.client.receive_messages(&self.queue_name, max_count, wait_time, lease_duration).await?;
        let (mut state, renew_at) = (self.state.lock(), Instant::now() + lease_duration / 3);
        let mut received = Vec::new();
        for message in messages {
            let (Some(message_id), Some(receipt_handle)) = (message.message_id, message.receipt_handle) else {
                continue;
            };
            // SQS may deliver a message twice, and only the latest receipt handle is guaranteed to work.
            if let Some(&tag) = state.tags_by_message_id.get(&message_id) {
                state.leases_by_tag.insert(tag, Lease { message_id, receipt_handle, renew_at });
                continue;
            }
            state.last_tag += 1;
            let tag = state.last_tag;
            state.tags_by_message_id.insert(message_id.clone(), tag);
            state.leases_by_tag.insert(tag, Lease { message_id, receipt_handle, renew_at });

            let attributes = message.message_attributes.iter().flatten();
            let attributes = attributes.filter_map(|(name, value)| Some((name.as_str(), value.string_value()?)));
            let DecodedMessage { body, headers, remaining_delay } =
                decode_message(message.body.unwrap_or_default(), attributes);
            let get_system_attribute = |name| message.attributes.as_ref()?.get(&name)?.parse::<i64>().ok();
            let redelivery_count =
                get_system_attribute(ApproximateReceiveCount).map_or(0, |count| (count - 1).max(0) as u32);
            received.push(ReceivedMessage {
                delivery: Delivery { body, headers, redelivery_count, tag },
                remaining_delay,
                sent_at_millis: get_system_attribute(SentTimestamp).unwrap_or(0),
            });
        }
        Ok(received)
    }

    pub async fn delete_messages(&self, deliveries: &[Delivery]) -> Result<()> {
        let receipt_handles: Vec<String> = {
            let state = self.state.lock();
            let leases = deliveries.iter().filter_map(|delivery| state.leases_by_tag.get(&delivery.tag));
            leases.map(|lease| lease.receipt_handle.clone()).collect()
        };
        self.client.delete_messages(&self.queue_name, &receipt_handles).await?;
        let mut state = self.state.lock();
        for delivery in deliveries {
            if let Some(lease) = state.leases_by_tag.remove(&delivery.tag) {
                state.tags_by_message_id.remove(&lease.message_id);
            }
        }
        Ok(())
    }

    /// Renews the leases of which a third has elapsed. A failure is only logged, because there is time for a retry.
    pub async fn renew_due_leases(&self) {
        let (lease_duration, now) = (self.compute_lease_duration(), Instant::now());
        let (tags, receipt_handles): (Vec<u64>, Vec<String>) = {
            let state = self.state.lock();
            let due = state.leases_by_tag.iter().filter(|(_, lease)| lease.renew_at <= now);
            due.map(|(tag, lease)| (*tag, lease.receipt_handle.clone())).unzip()
        };
        if let Err(error) = self.client.set_visibility_timeout(&self.queue_name, &receipt_handles, lease_duration).await
        {
            return tracing::warn!("cannot renew the visibility timeout of unacknowledged messages: {error}");
        }
        let mut state = self.state.lock();
        for tag in tags {
            state.leases_by_tag.entry(tag).and_modify(|lease| lease.renew_at = now + lease_duration / 3);
        }
    }

    /// Makes every leased message visible again.
    pub async fn release_all(&self) -> Result<()> {
        let state = std::mem::take(&mut *self.state.lock());
        let receipt_handles: Vec<String> =
            state.leases_by_tag.into_values().map(|lease| lease.receipt_handle).collect();
        self.client.set_visibility_timeout(&self.queue_name, &receipt_handles, Duration::ZERO).await
    }

    fn compute_lease_duration(&self) -> Duration {
        let extra_seconds = (self.lease_count() / LEASES_PER_EXTRA_SECOND) as u64;
        self.client.options.visibility_timeout + Duration::from_secs(extra_seconds)
    }
}
