//! Requests to cancel runs. Workers connect only to the broker, so a request stays in a queue that every worker reads,
//! until the scheduler finds that no copy of the run's message remains.
//!
//! A worker starts a run only if its last read began within `BrokerLimits::max_cancel_staleness`, and
//! [`publish_requests`] waits that long. A run that has not started when it returns therefore never starts.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use bytes::Bytes;
use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::batch::split_into_batches;
use super::error::to_broker_error;
use super::message::OutgoingMessage;
use super::queue::{Queue, QueueName};
use super::traits::{Broker, Consumer};
use crate::error::Result;
use crate::protocol::headers::Headers;

const MAX_MESSAGE_BYTES: usize = 768 << 10;
/// An upper bound on the encoded size of a request without its run id.
const REQUEST_OVERHEAD_BYTES: usize = 112;
/// Version 0.1.0 set `until` to this long after it published a request.
const LEGACY_TTL: SignedDuration = SignedDuration::from_hours(7 * 24);
/// Older messages are published again, so that they outlive SQS's retention period and a `message-ttl` policy.
const RENEWAL_AGE: SignedDuration = SignedDuration::from_hours(24);
/// The number of messages by which the queue may exceed its compacted size.
const MAX_EXCESS_MESSAGES: usize = 8;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CancelRequest {
    pub run_id: String,
    /// The highest redrive count that is cancelled. `None` in a request of version 0.1.0, which cancels every count
    /// until a request with a count supersedes it.
    pub redrive_count: Option<u32>,
    /// The run's queue; `None` in a request of version 0.1.0.
    pub queue_name: Option<QueueName>,
    pub requested_at: Timestamp,
}

impl CancelRequest {
    pub fn new(run_id: &str, redrive_count: u32, queue_name: QueueName, now: Timestamp) -> Self {
        let (redrive_count, queue_name) = (Some(redrive_count), Some(queue_name));
        Self { run_id: run_id.to_owned(), redrive_count, queue_name, requested_at: now }
    }
}

/// The body of a message. Version 0.1.0 wrote only `id` and `until`, and deletes a message that lacks either.
#[derive(Serialize, Deserialize)]
struct RequestBatch {
    id: String,
    until: Timestamp,
    /// When the message was published.
    at: Option<Timestamp>,
    /// The run id, redrive count, queue name and epoch second of each request.
    #[serde(default)]
    runs: Vec<(String, Option<u32>, Option<String>, i64)>,
}

impl RequestBatch {
    /// Returns `None` if `body` is not a cancel request.
    fn decode(body: &[u8]) -> Option<Self> {
        serde_json::from_slice(body).ok()
    }

    fn get_published_at(&self) -> Timestamp {
        self.at.unwrap_or_else(|| self.until.checked_sub(LEGACY_TTL).unwrap_or(Timestamp::MIN))
    }

    fn into_requests(mut self) -> impl Iterator<Item = CancelRequest> {
        let published_at = self.get_published_at();
        if self.runs.is_empty() {
            self.runs.push((self.id, None, None, published_at.as_second()));
        }
        self.runs.into_iter().map(move |(run_id, redrive_count, queue_name, second)| CancelRequest {
            run_id,
            redrive_count,
            queue_name: queue_name.map(|name| QueueName::from_stored(Some(&name))),
            requested_at: Timestamp::from_second(second).unwrap_or(published_at),
        })
    }
}

fn split_requests(requests: &[CancelRequest]) -> Vec<&[CancelRequest]> {
    split_into_batches(requests, usize::MAX, MAX_MESSAGE_BYTES, |request| request.run_id.len() + REQUEST_OVERHEAD_BYTES)
}

fn encode_requests(requests: &[CancelRequest], now: Timestamp) -> Result<Vec<OutgoingMessage>> {
    let encode_batch = |requests: &[CancelRequest]| {
        let runs = requests.iter().map(|request| {
            let queue_name = request.queue_name.as_ref().map(|name| name.as_str().to_owned());
            (request.run_id.clone(), request.redrive_count, queue_name, request.requested_at.as_second())
        });
        let until = Timestamp::from_second(Timestamp::MAX.as_second()).map_err(to_broker_error)?;
        let batch = RequestBatch { id: requests[0].run_id.clone(), until, at: Some(now), runs: runs.collect() };
        let body = serde_json::to_vec(&batch).map_err(to_broker_error)?;
        Ok(OutgoingMessage::new(Queue::CancelRequests, body.into(), Headers::default()))
    };
    split_requests(requests).into_iter().map(encode_batch).collect()
}

/// Decodes the result of `CancelReader::read_new_messages`, and skips the bodies that are not cancel requests.
pub fn decode_requests(bodies: &[Bytes]) -> impl Iterator<Item = CancelRequest> {
    bodies.iter().filter_map(|body| RequestBatch::decode(body)).flat_map(RequestBatch::into_requests)
}

/// Publishes `requests`, and waits until no worker can start their runs.
pub async fn publish_requests(broker: &dyn Broker, requests: &[CancelRequest]) -> Result<()> {
    if let Some(now) = requests.iter().map(|request| request.requested_at).max() {
        broker.publish_cancel_requests(&encode_requests(requests, now)?).await?;
        tokio::time::sleep(broker.limits().max_cancel_staleness).await;
    }
    Ok(())
}

/// Returns the request in effect for each run id.
pub async fn list_requests(broker: &dyn Broker) -> Result<Vec<CancelRequest>> {
    Ok(RequestSnapshot::read(broker).await?.requests)
}

/// Keeps, for each run id, the request with the highest redrive count, and among those the latest.
fn deduplicate_requests(requests: impl Iterator<Item = CancelRequest>) -> Vec<CancelRequest> {
    let by_id = requests.into_grouping_map_by(|request| request.run_id.clone());
    by_id.max_by_key(|_, request| (request.redrive_count, request.requested_at)).into_values().collect()
}

/// The contents of the queue at one time.
pub struct RequestSnapshot {
    /// The request in effect for each run id.
    pub requests: Vec<CancelRequest>,
    message_count: usize,
    oldest_published_at: Option<Timestamp>,
}

impl RequestSnapshot {
    pub async fn read(broker: &dyn Broker) -> Result<Self> {
        let bodies = broker.create_cancel_reader().read_new_messages().await?;
        let batches: Vec<_> = bodies.iter().filter_map(|body| RequestBatch::decode(body)).collect();
        Ok(Self {
            message_count: bodies.len(),
            oldest_published_at: batches.iter().map(RequestBatch::get_published_at).min(),
            requests: deduplicate_requests(batches.into_iter().flat_map(RequestBatch::into_requests)),
        })
    }

    /// Replaces the queue's messages with as few as possible, without the requests in `obsolete`. A run that was
    /// cancelled again since the snapshot keeps its request.
    ///
    /// Does nothing unless half of the requests are obsolete, the queue has too many messages, or one needs renewal,
    /// so that the total cost stays proportional to the number of requests.
    pub async fn compact_queue(&self, broker: &dyn Broker, obsolete: &[&CancelRequest], now: Timestamp) -> Result<()> {
        let is_due = (!obsolete.is_empty() && 2 * obsolete.len() >= self.requests.len())
            || self.message_count > split_requests(&self.requests).len() + MAX_EXCESS_MESSAGES
            || self.oldest_published_at.is_some_and(|published_at| now.duration_since(published_at) > RENEWAL_AGE);
        if !is_due {
            return Ok(());
        }
        let browser = broker.browse(&Queue::CancelRequests).await?;
        let result = replace_messages(broker, &*browser, obsolete, now).await;
        result.and(browser.close().await)
    }
}

async fn replace_messages(
    broker: &dyn Broker,
    browser: &dyn Consumer,
    obsolete: &[&CancelRequest],
    now: Timestamp,
) -> Result<()> {
    let mut deliveries = Vec::new();
    while let batch = browser.receive(Duration::ZERO).await?
        && !batch.is_empty()
    {
        deliveries.extend(batch);
    }
    let bodies: Vec<_> = deliveries.iter().map(|delivery| delivery.body.clone()).collect();
    let obsolete_by_id: HashMap<_, _> = obsolete.iter().map(|request| (request.run_id.as_str(), *request)).collect();
    let mut requests = deduplicate_requests(decode_requests(&bodies));
    requests.retain(|request| obsolete_by_id.get(request.run_id.as_str()) != Some(&request));
    // Publishes before it acknowledges, so that every remaining request is in the queue at all times.
    broker.publish(&encode_requests(&requests, now)?).await?;
    browser.ack(deliveries).await
}

/// The ids of the runs that version 0.1.0 cancelled. Those requests have no redrive count, so a redrive must add one.
pub struct LegacyRequests(HashSet<String>);

impl LegacyRequests {
    /// Logs an error instead of returning it, because an account that may redrive may be unable to read the requests.
    pub async fn read(broker: &dyn Broker) -> Self {
        let requests = list_requests(broker).await.inspect_err(|error| {
            tracing::warn!(
                "cannot read the cancel requests; a run that version 0.1.0 cancelled stays cancelled: {error}"
            )
        });
        let legacy_requests = requests.into_iter().flatten().filter(|request| request.redrive_count.is_none());
        Self(legacy_requests.map(|request| request.run_id).collect())
    }

    /// Limits the requests for `dead_letters`, given as run id and headers, to their current redrive counts.
    pub async fn limit_to_dead_letters(&self, broker: &dyn Broker, dead_letters: &[(&str, &Headers)]) -> Result<()> {
        let requests = dead_letters.iter().filter(|(run_id, _)| self.0.contains(*run_id)).map(|(run_id, headers)| {
            let queue_name = QueueName::from_stored(headers.queue_name.as_deref());
            CancelRequest::new(run_id, headers.redrive_count, queue_name, crate::clock::now())
        });
        publish_requests(broker, &requests.collect_vec()).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_request(run_id: &str, redrive_count: u32) -> CancelRequest {
        CancelRequest::new(run_id, redrive_count, QueueName::default(), Timestamp::UNIX_EPOCH)
    }

    fn decode_body(body: &'static str) -> Vec<CancelRequest> {
        decode_requests(&[body.into()]).collect()
    }

    #[test]
    fn the_wire_format_is_stable() {
        const BODY: &str = r#"{"id":"a","until":"9999-12-30T22:00:00Z","at":"1970-01-01T00:00:00Z","runs":[["a",0,"default",0],["b",2,"default",0]]}"#;
        let requests = [build_request("a", 0), build_request("b", 2)];
        assert_eq!(encode_requests(&requests, Timestamp::UNIX_EPOCH).unwrap()[0].body, BODY);
        assert_eq!(decode_body(BODY), requests);
    }

    #[test]
    fn a_legacy_request_has_no_redrive_count_and_is_superseded_by_one_that_has() {
        let legacy = decode_body(r#"{"id":"a","until":"1970-01-08T00:00:00Z"}"#);
        assert_eq!(legacy, [CancelRequest { redrive_count: None, queue_name: None, ..build_request("a", 0) }]);
        let requests = [build_request("a", 1), build_request("a", 0)].into_iter().chain(legacy);
        assert_eq!(deduplicate_requests(requests), [build_request("a", 1)]);
    }

    #[test]
    fn many_requests_share_few_messages_within_the_size_limit() {
        let requests: Vec<_> = (0..100_000).map(|index| build_request(&format!("{index:040}"), 0)).collect();
        let messages = encode_requests(&requests, Timestamp::UNIX_EPOCH).unwrap();
        assert!(messages.len() <= 20 && messages.iter().all(|message| message.body.len() <= MAX_MESSAGE_BYTES));
    }
}
