//! Listing, redriving and purging dead letters. These operations need only the broker, and their memory is bounded.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::ControlFlow;
use std::time::Duration;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde::Serialize;

use crate::broker::cancel::LegacyRequests;
use crate::broker::{
    Broker, Consumer, DeadLetterKey, DeadLetterSelector, Delivery, OutgoingMessage, PublishOperation, Queue, QueueName,
    publish_traced,
};
use crate::error::{Error, Result};
use crate::failpoint::fail_point;
use crate::protocol::identity::{MessageIdentity, parse_scheduled_for};
use crate::protocol::report::{Event, Report};

/// A redrive sorts this many dead letters at a time, or fewer if they reach `MAX_SORTED_BYTES`.
const MAX_SORTED_COUNT: usize = 10_000;
const MAX_SORTED_BYTES: usize = 16 << 20;
/// The span exporter can buffer the spans of this many messages.
const MESSAGES_PER_PUBLISH: usize = 1024;

/// Decides how the dead letters of a redrive return to their work queues.
#[async_trait]
pub trait RedriveRouter: Send {
    /// Returns, for each of `dead_letters`, the message to publish, or `None` if the router has durably dealt with it.
    /// All of them are then removed from the dead-letter queue.
    async fn route_batch(&mut self, dead_letters: &[DeadLetter]) -> Vec<Option<OutgoingMessage>>;
}

#[derive(Debug)]
pub struct DeadLetter {
    /// The run id or, if the body has none, an id derived from the body's hash.
    pub id: String,
    pub task: Option<String>,
    pub delivery: Delivery,
}

/// A dead letter in `--json` output.
#[derive(Serialize)]
pub struct DeadLetterView<'a> {
    pub id: &'a str,
    pub task: Option<&'a str>,
    pub attempts: u32,
    pub error: Option<&'a str>,
    pub queue: &'a str,
    #[serde(rename = "redrives")]
    pub redrive_count: u32,
    pub dead_at: Option<Timestamp>,
    pub body: Cow<'a, str>,
    /// The exact bytes of a body that is not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body_base64: Option<String>,
}

impl DeadLetter {
    fn new(delivery: Delivery) -> Self {
        let DeadLetterKey { id, task } = DeadLetterKey::from_body(&delivery.body);
        Self { id, task, delivery }
    }

    pub fn to_view(&self) -> DeadLetterView<'_> {
        let Delivery { body: bytes, headers, .. } = &self.delivery;
        let body = String::from_utf8_lossy(bytes);
        DeadLetterView {
            id: &self.id,
            task: self.task.as_deref(),
            attempts: headers.attempts,
            error: headers.error.as_deref(),
            queue: headers.queue_name.as_deref().unwrap_or("default"),
            redrive_count: headers.redrive_count,
            dead_at: headers.dead_at,
            body_base64: matches!(body, Cow::Owned(_)).then(|| BASE64_STANDARD.encode(bytes)),
            body,
        }
    }

    /// Returns a message with the same body, for the original work queue, with the attempt count reset.
    pub fn to_redrive_message(&self) -> OutgoingMessage {
        let Delivery { body, headers, .. } = &self.delivery;
        let queue = Queue::Work(QueueName::from_stored(headers.queue_name.as_deref()));
        OutgoingMessage::new(queue, body.clone(), headers.to_redrive_headers())
    }

    /// Returns `None` if the body has no run id or task, because history then has no run to update.
    fn to_report(&self, event: Event, now: Timestamp) -> Option<Report> {
        let identity = MessageIdentity::from_body(&self.delivery.body);
        let redrive_count = self.delivery.headers.redrive_count + u32::from(event == Event::Redriven);
        Some(Report::from_dead_letter_event(identity.id()?, identity.task()?, redrive_count, event, now))
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct OperationSummary {
    /// The number of dead letters that matched the selector.
    pub selected_count: u64,
    /// The ids in [`DeadLetterSelector::Ids`] that matched no dead letter.
    pub missing_ids: Vec<String>,
}

impl OperationSummary {
    /// Returns an error message that lists `missing_ids`, or `None` if there are none.
    pub fn describe_missing_ids(&self) -> Option<String> {
        (!self.missing_ids.is_empty()).then(|| format!("no dead letter has the id {}", self.missing_ids.join(", ")))
    }
}

/// Passes the selected dead letters to `on_batch` until it returns `Break` or an error. They remain in the queue.
pub async fn list_dead_letters<E: From<Error>>(
    broker: &dyn Broker,
    selector: &DeadLetterSelector,
    on_batch: impl FnMut(&[DeadLetter]) -> Result<ControlFlow<()>, E> + Send,
) -> Result<OperationSummary, E> {
    scan_queue(broker, selector, Action::List, on_batch).await
}

/// Moves the selected dead letters to their work queues, oldest scheduled time first, and calls `on_batch` after each
/// batch is published. A run that is dead-lettered again during the call is not redriven a second time.
pub async fn redrive_dead_letters<'a>(
    broker: &dyn Broker,
    project: &'a str,
    selector: &DeadLetterSelector,
    router: Option<&'a mut (dyn RedriveRouter + 'a)>,
    on_batch: impl FnMut(&[DeadLetter]) + Send,
) -> Result<OperationSummary> {
    let legacy_requests = LegacyRequests::read(broker).await;
    scan_queue(
        broker,
        selector,
        Action::Redrive { project, router, legacy_requests },
        wrap_infallible_callback(on_batch),
    )
    .await
}

/// Deletes the selected dead letters permanently, and calls `on_batch` after each batch is reported as purged.
pub async fn purge_dead_letters(
    broker: &dyn Broker,
    selector: &DeadLetterSelector,
    on_batch: impl FnMut(&[DeadLetter]) + Send,
) -> Result<OperationSummary> {
    scan_queue(broker, selector, Action::Purge, wrap_infallible_callback(on_batch)).await
}

fn wrap_infallible_callback(
    mut on_batch: impl FnMut(&[DeadLetter]) + Send,
) -> impl FnMut(&[DeadLetter]) -> Result<ControlFlow<()>> + Send {
    move |dead_letters| {
        on_batch(dead_letters);
        Ok(ControlFlow::Continue(()))
    }
}

enum Action<'a> {
    List,
    Redrive { project: &'a str, router: Option<&'a mut (dyn RedriveRouter + 'a)>, legacy_requests: LegacyRequests },
    Purge,
}

async fn scan_queue<E: From<Error>>(
    broker: &dyn Broker,
    selector: &DeadLetterSelector,
    action: Action<'_>,
    on_batch: impl FnMut(&[DeadLetter]) -> Result<ControlFlow<()>, E> + Send,
) -> Result<OperationSummary, E> {
    let browser = broker.browse_dead_letters(selector).await?;
    let scan_result = process_batches(broker, &*browser, selector, action, on_batch).await;
    // Also closes after an error, so that the remaining dead letters are requeued immediately.
    let close_result = browser.close().await;
    let summary = scan_result?;
    close_result?;
    Ok(summary)
}

async fn process_batches<E: From<Error>>(
    broker: &dyn Broker,
    browser: &dyn Consumer,
    selector: &DeadLetterSelector,
    mut action: Action<'_>,
    mut on_batch: impl FnMut(&[DeadLetter]) -> Result<ControlFlow<()>, E> + Send,
) -> Result<OperationSummary, E> {
    let requested_ids: &[String] = if let DeadLetterSelector::Ids(ids) = selector { ids } else { &[] };
    let requested_id_set: HashSet<&str> = requested_ids.iter().map(String::as_str).collect();
    let is_selected = |dead_letter: &DeadLetter| match selector {
        DeadLetterSelector::Ids(_) => requested_id_set.contains(dead_letter.id.as_str()),
        DeadLetterSelector::Tasks(keys) => dead_letter.task.as_ref().is_some_and(|key| keys.contains(key)),
        DeadLetterSelector::All => true,
    };
    let (mut selected_count, mut unmatched_ids) = (0, requested_id_set.clone());
    let is_redrive = matches!(action, Action::Redrive { .. });
    let mut is_exhausted = false;
    while !is_exhausted {
        let mut dead_letters;
        (dead_letters, is_exhausted) =
            read_batch(browser, if is_redrive { MAX_SORTED_COUNT } else { 1 }, &is_selected).await?;
        if dead_letters.is_empty() {
            break;
        }
        if is_redrive {
            dead_letters.sort_by_cached_key(|dead_letter| parse_scheduled_for(&dead_letter.delivery.body));
        }
        selected_count += dead_letters.len() as u64;
        dead_letters.iter().for_each(|dead_letter| _ = unmatched_ids.remove(dead_letter.id.as_str()));
        // Publishes before it acknowledges: a crash in between duplicates a message, but never loses one.
        publish_action(broker, &dead_letters, &mut action).await?;
        let control_flow = on_batch(&dead_letters)?;
        if !matches!(action, Action::List) {
            browser.ack(dead_letters.into_iter().map(|dead_letter| dead_letter.delivery).collect()).await?;
            fail_point(if matches!(action, Action::Purge) { "purge.after_ack" } else { "redrive.after_ack" });
        }
        if control_flow.is_break() {
            break;
        }
    }
    let missing_ids = requested_ids.iter().filter(|id| unmatched_ids.remove(id.as_str())).cloned().collect();
    Ok(OperationSummary { selected_count, missing_ids })
}

/// Reads until at least `min_count` dead letters are selected, or they reach `MAX_SORTED_BYTES`. Also returns whether it
/// reached the end of the queue.
async fn read_batch(
    browser: &dyn Consumer,
    min_count: usize,
    is_selected: &(impl Fn(&DeadLetter) -> bool + Sync),
) -> Result<(Vec<DeadLetter>, bool)> {
    let (mut dead_letters, mut batch_bytes) = (Vec::new(), 0);
    while dead_letters.len() < min_count && batch_bytes < MAX_SORTED_BYTES {
        let deliveries = browser.receive(Duration::ZERO).await?;
        if deliveries.is_empty() {
            return Ok((dead_letters, true));
        }
        for dead_letter in deliveries.into_iter().map(DeadLetter::new).filter(is_selected) {
            let Delivery { body, headers, .. } = &dead_letter.delivery;
            batch_bytes += body.len() + headers.error.as_ref().map_or(0, String::len);
            dead_letters.push(dead_letter);
        }
    }
    Ok((dead_letters, false))
}

/// Publishes the reports that record `action` in history and, for a redrive, the runs.
async fn publish_action(broker: &dyn Broker, dead_letters: &[DeadLetter], action: &mut Action<'_>) -> Result<()> {
    let now = crate::clock::now();
    match action {
        Action::List => {}
        Action::Redrive { project, router, legacy_requests } => {
            let headers_by_id = dead_letters.iter().map(|letter| (letter.id.as_str(), &letter.delivery.headers));
            legacy_requests.limit_to_dead_letters(broker, &headers_by_id.collect::<Vec<_>>()).await?;
            fail_point("redrive.before_publish");
            let routes = match router {
                Some(router) => router.route_batch(dead_letters).await,
                None => dead_letters.iter().map(|dead_letter| Some(dead_letter.to_redrive_message())).collect(),
            };
            let published = dead_letters.iter().zip(&routes).filter(|(_, message)| message.is_some());
            let reports: Vec<_> =
                published.filter_map(|(dead_letter, _)| dead_letter.to_report(Event::Redriven, now)).collect();
            let mut messages: Vec<_> =
                routes.into_iter().flatten().chain(OutgoingMessage::from_reports(&reports)).collect();
            for chunk in messages.chunks_mut(MESSAGES_PER_PUBLISH) {
                publish_traced(PublishOperation::Redrive, broker, project, chunk).await?;
            }
            fail_point("redrive.after_publish");
        }
        Action::Purge => {
            let reports = dead_letters.iter().filter_map(|dead_letter| dead_letter.to_report(Event::Purged, now));
            broker.publish(&OutgoingMessage::from_reports(&reports.collect::<Vec<_>>())).await?;
            fail_point("purge.after_report");
        }
    }
    Ok(())
}
