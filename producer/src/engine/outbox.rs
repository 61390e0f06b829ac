//! Publishes runs from the outbox to the broker.
//!
//! An entry is deleted only after the broker has confirmed its message. A crash can therefore publish a run twice,
//! which receipts make harmless, but cannot lose it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use shared::broker::{self, OutgoingMessage, PublishOperation, QueueName};
use shared::config::ConfigDuration;
use shared::failpoint::fail_point;
use tokio_util::sync::CancellationToken;

use super::concurrency_headers::{set_concurrency_header, set_position_headers};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::limits::{MAX_BATCH_BYTES, OUTBOX_CLAIM_DURATION};
use crate::model::RunState;

const PUBLISH_TIMEOUT: Duration = Duration::from_secs(30);
const PUBLISH_RETRY_DELAY: Duration = Duration::from_millis(500);
const CLAIM_RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
const MAX_ENTRIES_PER_BATCH: usize = 2500;

/// Claims and publishes one batch of outbox entries. Returns the entry count, which is 0 if none was unclaimed.
pub async fn relay_batch(context: &Context, now: Timestamp) -> Result<usize> {
    // An idle relay polls without taking the write lock.
    if context.store().begin_read().await?.list_unclaimed_outbox_entries(now, 1, 1).await?.is_empty() {
        return Ok(0);
    }
    let mut store = context.store().begin_non_durable().await?;
    let entries = store.list_unclaimed_outbox_entries(now, MAX_ENTRIES_PER_BATCH, MAX_BATCH_BYTES).await?;
    let (claimed_until, entry_count) = (now + OUTBOX_CLAIM_DURATION, entries.len());
    store.claim_outbox_entries(&entries, claimed_until).await?;
    store.commit().await?;
    fail_point("relay.after_claim");
    publish_claimed_entries(context, entries, claimed_until, now).await?;
    Ok(entry_count)
}

/// Publishes the runs with `sequence_numbers`, whose outbox entries the caller has claimed until `claimed_until`.
/// If one queue fails, the others are still published, and the failed entries stay in the outbox.
pub(crate) async fn publish_claimed_entries(
    context: &Context,
    mut sequence_numbers: Vec<i64>,
    claimed_until: Timestamp,
    now: Timestamp,
) -> Result<()> {
    if sequence_numbers.is_empty() {
        return Ok(());
    }
    sequence_numbers.sort_unstable();
    let (started, is_published) = (Instant::now(), CancellationToken::new());
    let publish = async {
        let _guard = is_published.drop_guard_ref();
        publish_runs(context, &sequence_numbers).await
    };
    let renew = renew_claims_until(&is_published, context, &sequence_numbers, claimed_until);
    let (outcome, claimed_until) = tokio::join!(publish, renew);
    let (failed_entries, last_error) = outcome?;
    fail_point("relay.after_publish");
    let mut store = context.store().begin_non_durable().await?;
    // This changes the claim of the failed entries, so `mark_published` does not delete them.
    store.mark_publish_failed(&failed_entries, now + started.elapsed() + PUBLISH_RETRY_DELAY).await?;
    store.mark_published(&sequence_numbers, claimed_until).await?;
    store.commit().await?;
    fail_point("relay.after_mark");
    last_error.map_or(Ok(()), Err)
}

/// Keeps other relays from publishing the entries while the broker is slow. Returns the final expiry of the claims.
async fn renew_claims_until(
    is_published: &CancellationToken,
    context: &Context,
    sequence_numbers: &[i64],
    initial_expiry: Timestamp,
) -> Timestamp {
    let (started, mut claimed_until) = (Instant::now(), initial_expiry);
    while tokio::time::timeout(CLAIM_RENEWAL_INTERVAL, is_published.cancelled()).await.is_err() {
        let renew = async {
            let mut store = context.store().begin_non_durable().await?;
            let new_expiry = initial_expiry + Duration::from_millis(started.elapsed().as_millis() as u64);
            store.renew_outbox_claims(sequence_numbers, claimed_until, new_expiry).await?;
            store.commit().await.map(|()| new_expiry)
        };
        // If the store fails, another relay may publish the entries again, which receipts make harmless.
        claimed_until = renew.await.unwrap_or(claimed_until);
    }
    claimed_until
}

/// Returns the sequence numbers of the runs that the broker did not confirm, and the last error.
async fn publish_runs(context: &Context, sequence_numbers: &[i64]) -> Result<(Vec<i64>, Option<Error>)> {
    let mut runs = context.store().begin_read().await?.load_runs_with_bodies(sequence_numbers).await?;
    // A run in another state was cancelled, or was published by a relay that crashed before deleting the entry.
    runs.retain(|(run, _)| run.state == RunState::Queued);
    runs.sort_by_key(|(run, _)| run.get_release_order());
    let definitions = context.definitions();
    let mut batches: BTreeMap<(QueueName, bool), (Vec<i64>, Vec<OutgoingMessage>)> = BTreeMap::new();
    for (run, body) in runs {
        let mut message = run.to_outgoing_message(body);
        if run.shares_max_active() {
            set_concurrency_header(&definitions, &mut message);
        }
        let (entries, messages) = batches.entry((run.work_queue(), run.events.redrive_count() > 0)).or_default();
        entries.push(run.sequence_number);
        messages.push(message);
    }
    let (broker, mut failed_entries, mut last_error) = (&**context.broker()?, Vec::new(), None);
    for ((_, is_redrive), (entries, mut messages)) in batches {
        set_position_headers(&mut messages);
        let operation = if is_redrive { PublishOperation::Redrive } else { PublishOperation::Send };
        let publish = broker::publish_traced(operation, broker, &definitions.settings.name, &mut messages);
        let error = match tokio::time::timeout(PUBLISH_TIMEOUT, publish).await {
            Ok(Ok(())) => continue,
            // Always `Unavailable`, so that a queue that the broker rejects does not stop the scheduler.
            Ok(Err(error)) => Error::unavailable(error),
            Err(_) => Error::unavailable(format!(
                "the broker did not confirm the messages within {}",
                ConfigDuration(PUBLISH_TIMEOUT)
            )),
        };
        failed_entries.extend(entries);
        last_error = Some(error);
    }
    Ok((failed_entries, last_error))
}
