//! Sends the alert outbox of one channel.
//!
//! One scheduler at a time claims a channel, and entries are deleted only after the receiver has accepted them. A crash
//! can therefore repeat a message, but cannot lose one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use shared::config::ConfigDuration;
use shared::protocol::retry_policy::RetryPolicy;

use super::delivery_error::DeliveryError;
use super::digest::{Digest, MAX_LISTED_ITEMS};
use super::openlineage::OpenLineageClient;
use super::transport::send_digest;
use crate::config::{ChannelTransport, Definitions, OPENLINEAGE_CHANNEL, OpenLineageConfig};
use crate::context::Context;
use crate::error::Result;
use crate::limits::MIN_ALERT_INTERVAL;
use crate::model::ChannelState;
use crate::store::Transaction;

/// A digest is sent once no alert has arrived for this long, so that a burst becomes one message.
const DEBOUNCE_DELAY: Duration = Duration::from_secs(2);
/// A digest is sent once its first alert is this old, even if alerts keep arriving.
const MAX_DEBOUNCE_DELAY: Duration = Duration::from_secs(30);
/// Longer than one dispatch takes. A scheduler that is killed while sending delays the channel by this much.
const CLAIM_DURATION: Duration = Duration::from_secs(30);
const RETRY_POLICY: RetryPolicy = RetryPolicy {
    max_attempts: u32::MAX,
    initial_delay: ConfigDuration::from_secs(2),
    max_delay: ConfigDuration::from_secs(60),
    retries_permanent_errors: true,
};
const MAX_EVENTS_PER_DISPATCH: usize = 500;
/// One dispatch starts no further OpenLineage request after this time.
const EVENT_TIME_BUDGET: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DispatchMode {
    /// Observes the debounce delay, the channel's interval and the retry delay.
    WhenDue,
    /// Sends whatever is pending, as at shutdown.
    Flush,
}

enum Destination<'a> {
    Alerts { transport: &'a ChannelTransport, max_interval: Duration },
    OpenLineage(&'a OpenLineageConfig),
}

struct SendOutcome {
    /// The outbox entries up to this number need no further attempt.
    completed_until: Option<i64>,
    error: Option<DeliveryError>,
}

/// Sends one batch from the outbox of `channel`, and returns true if there was one and it was delivered. A failed
/// delivery is not an error: it is logged, stored in the channel's state, and retried by a later call.
pub async fn dispatch_channel(context: &Context, channel: &str, mode: DispatchMode, now: Timestamp) -> Result<bool> {
    let definitions = context.definitions();
    // The alerts of a broken or removed channel stay in the outbox.
    let Some(destination) = find_destination(&definitions, channel) else { return Ok(false) };
    let Some((state, last_batch_number)) = claim_due_batch(context, channel, mode, now).await? else {
        return Ok(false);
    };
    let started = Instant::now();
    let (outcome, max_interval) = match destination {
        Destination::Alerts { transport, max_interval } => {
            (send_alerts(context, &definitions, channel, transport, last_batch_number, now).await?, max_interval)
        }
        Destination::OpenLineage(config) => {
            (send_lineage_events(context, &definitions, config, last_batch_number).await?, Duration::ZERO)
        }
    };
    let (finished_at, is_delivered) = (now + started.elapsed(), outcome.error.is_none());
    let state = match outcome.error {
        None => compute_state_after_success(&state, max_interval, finished_at),
        Some(error) => {
            tracing::warn!("cannot send to `{channel}`, and will keep trying: {}", error.message);
            compute_state_after_failure(state, error, finished_at)
        }
    };
    let mut store = context.store().begin_write().await?;
    if let Some(number) = outcome.completed_until {
        store.delete_outbox_alerts(channel, number).await?;
    }
    store.set_channel_state(channel, &state).await?;
    store.commit().await?;
    Ok(is_delivered)
}

fn find_destination<'a>(definitions: &'a Definitions, channel: &str) -> Option<Destination<'a>> {
    if channel == OPENLINEAGE_CHANNEL {
        return definitions.channels.lineage.as_ref().map(Destination::OpenLineage);
    }
    let config = definitions.channels.alerts.get(channel)?;
    Some(Destination::Alerts { transport: config.transport.as_ref()?, max_interval: config.max_interval })
}

/// Claims `channel` if a batch is due. Returns the channel's state and the number of the batch's last entry.
async fn claim_due_batch(
    context: &Context,
    channel: &str,
    mode: DispatchMode,
    now: Timestamp,
) -> Result<Option<(ChannelState, i64)>> {
    // An idle channel is polled without taking the write lock.
    if find_due_batch(&mut context.store().begin_read().await?, channel, mode, now).await?.is_none() {
        return Ok(None);
    }
    let mut store = context.store().begin_write().await?;
    let Some((mut state, last_batch_number)) = find_due_batch(&mut store, channel, mode, now).await? else {
        return Ok(None);
    };
    (state.claimed_until, state.last_batch_number) = (Some(now + CLAIM_DURATION), Some(last_batch_number));
    store.set_channel_state(channel, &state).await?;
    store.commit().await?;
    Ok(Some((state, last_batch_number)))
}

async fn find_due_batch(
    store: &mut Transaction,
    channel: &str,
    mode: DispatchMode,
    now: Timestamp,
) -> Result<Option<(ChannelState, i64)>> {
    let Some(range) = store.get_alert_outbox_range(channel).await? else { return Ok(None) };
    let state = store.get_channel_state(channel).await?;
    let is_debounced = state.last_batch_number.is_some()
        || channel == OPENLINEAGE_CHANNEL
        || range.last_raised_at + DEBOUNCE_DELAY <= now
        || range.first_raised_at + MAX_DEBOUNCE_DELAY <= now;
    let is_due = mode == DispatchMode::Flush || (is_debounced && state.next_attempt_at <= Some(now));
    // A retry keeps the batch of the first attempt, and so the digest's id.
    let last_batch_number = state.last_batch_number.unwrap_or(range.last_number);
    Ok((is_due && state.claimed_until <= Some(now)).then_some((state, last_batch_number)))
}

/// Sends the alerts up to the number `last_batch_number` as one digest.
async fn send_alerts(
    context: &Context,
    definitions: &Definitions,
    channel: &str,
    transport: &ChannelTransport,
    last_batch_number: i64,
    now: Timestamp,
) -> Result<SendOutcome> {
    let mut store = context.store().begin_read().await?;
    let counts = store.count_alerts_by_kind_and_task(channel, last_batch_number).await?;
    let mut latest_alerts = store.list_latest_alerts(channel, last_batch_number, MAX_LISTED_ITEMS).await?;
    drop(store);
    latest_alerts.reverse();
    // The batch is empty if its alerts expired between two attempts.
    if let Some(last_alert) = latest_alerts.last() {
        let project = definitions.settings.name.clone();
        let id = format!("{project}-{last_batch_number}-{}", last_alert.at.as_millisecond());
        let digest = Digest { id, project, counts, latest_alerts };
        if let Err(error) = send_digest(transport, &digest, &definitions.settings.directory, now).await {
            return Ok(SendOutcome { completed_until: None, error: Some(error) });
        }
        tracing::info!("sent {} alerts to `{channel}`", digest.count_alerts());
    }
    Ok(SendOutcome { completed_until: Some(last_batch_number), error: None })
}

/// Sends the events up to the number `last_batch_number` in order, one in each request, until one fails.
async fn send_lineage_events(
    context: &Context,
    definitions: &Arc<Definitions>,
    config: &OpenLineageConfig,
    last_batch_number: i64,
) -> Result<SendOutcome> {
    let lineage = context.lineage_cache().get(definitions).await?;
    let client = OpenLineageClient { config, settings: &definitions.settings, lineage: &lineage };
    let mut store = context.store().begin_read().await?;
    let events =
        store.list_oldest_lineage_events(OPENLINEAGE_CHANNEL, last_batch_number, MAX_EVENTS_PER_DISPATCH).await?;
    drop(store);
    let (started, mut completed_until) = (Instant::now(), None);
    for (number, event) in events.into_iter().take_while(|_| started.elapsed() < EVENT_TIME_BUDGET) {
        match client.send_event(&event).await {
            // Retrying a rejected event would block all later events indefinitely.
            Err(error) if error.is_content_rejected => {
                tracing::warn!("dropped an OpenLineage event of {}: {}", event.run_id, error.message);
            }
            Err(error) => return Ok(SendOutcome { completed_until, error: Some(error) }),
            Ok(()) => {}
        }
        completed_until = Some(number);
    }
    Ok(SendOutcome { completed_until, error: None })
}

/// While messages follow each other closely, the delay between them doubles, up to `max_interval`.
fn compute_state_after_success(state: &ChannelState, max_interval: Duration, now: Timestamp) -> ChannelState {
    let is_consecutive =
        state.last_sent_at.is_some_and(|sent_at| now < sent_at + (2 * max_interval + MAX_DEBOUNCE_DELAY));
    let delay = if is_consecutive { 2 * state.delay } else { Duration::ZERO }.max(MIN_ALERT_INTERVAL).min(max_interval);
    ChannelState { last_sent_at: Some(now), next_attempt_at: Some(now + delay), delay, ..ChannelState::default() }
}

/// Releases the claim and schedules a retry with exponential backoff, no earlier than `error.retry_after`.
fn compute_state_after_failure(state: ChannelState, error: DeliveryError, now: Timestamp) -> ChannelState {
    let failure_count = state.failure_count.saturating_add(1);
    let backoff = RETRY_POLICY.compute_delay(failure_count, 0.0).unwrap_or(RETRY_POLICY.max_delay.0);
    ChannelState {
        claimed_until: None,
        next_attempt_at: Some(now + backoff.max(MIN_ALERT_INTERVAL).max(error.retry_after)),
        failure_count,
        last_error: Some(error.message),
        ..state
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAX_INTERVAL: Duration = Duration::from_secs(60);
    const START: Timestamp = Timestamp::UNIX_EPOCH;

    #[test]
    fn delay_between_consecutive_messages_doubles_and_resets_after_an_idle_period() {
        let mut state = ChannelState::default();
        for expected_seconds in [4, 8, 16, 32, 60, 60] {
            state = compute_state_after_success(&state, MAX_INTERVAL, state.next_attempt_at.unwrap_or(START));
            assert_eq!(state.delay.as_secs(), expected_seconds);
        }
        let after_idle_period = START + Duration::from_hours(1);
        assert_eq!(compute_state_after_success(&state, MAX_INTERVAL, after_idle_period).delay, MIN_ALERT_INTERVAL);
    }

    #[test]
    fn failures_back_off_and_keep_the_batch() {
        let mut state =
            ChannelState { last_batch_number: Some(7), claimed_until: Some(START), ..ChannelState::default() };
        for expected_seconds in [4, 4, 8, 16, 32] {
            state = compute_state_after_failure(state, DeliveryError::new("unavailable"), START);
            assert_eq!(state.next_attempt_at, Some(START + Duration::from_secs(expected_seconds)));
        }
        assert_eq!((state.last_batch_number, state.claimed_until), (Some(7), None));
    }

    #[test]
    fn retry_after_overrides_a_shorter_backoff() {
        let error = DeliveryError { retry_after: Duration::from_mins(10), ..DeliveryError::new("rate limited") };
        let state = compute_state_after_failure(ChannelState::default(), error, START);
        assert_eq!(state.next_attempt_at, Some(START + Duration::from_mins(10)));
    }
}
