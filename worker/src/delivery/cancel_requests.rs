//! The worker's copy of the requests that `sqlstamp cancel` has published. A run may start only while the copy is
//! current, which means that it has every request whose `cancel` has returned.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shared::broker::cancel::{CancelRequest, decode_requests};
use shared::broker::{Broker, CancelReader};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::rate_limited_log::warn_rate_limited;
use crate::run_context::RunContext;

/// How often all requests are read again, to evict those that the scheduler has removed.
const FULL_READ_INTERVAL: Duration = Duration::from_secs(600);
/// After this many consecutive polls that were stale on arrival, the broker is assumed to be too slow for its
/// `max_cancel_staleness`, which then counts from the end of a poll. Otherwise no run would ever start.
const MAX_STALE_POLLS: u32 = 3;

#[derive(Default)]
pub struct CancelRequests {
    state: Mutex<State>,
    /// The reader, and when it was created. `None` after a poll has failed or was dropped.
    reader: tokio::sync::Mutex<Option<(Box<dyn CancelReader>, Instant)>>,
    poll_requested: Notify,
    poll_finished: Notify,
}

#[derive(Default)]
struct State {
    entries_by_id: HashMap<String, Entry>,
    revision: u64,
    /// `None` until the first poll.
    validity: Option<Validity>,
    stale_poll_count: u32,
}

struct Entry {
    /// As in [`CancelRequest`].
    redrive_count: Option<u32>,
    last_seen_at: Instant,
}

#[derive(Clone, Copy)]
struct Validity {
    /// From this time a run that starts also requests a poll, so that a busy worker never has to wait for one.
    refresh_at: Instant,
    expires_at: Instant,
}

impl State {
    fn record_poll(&mut self, started_at: Instant, now: Instant, max_staleness: Duration) {
        let is_stale = now >= started_at + max_staleness;
        self.stale_poll_count = if is_stale { self.stale_poll_count.saturating_add(1) } else { 0 };
        let valid_from = if self.stale_poll_count >= MAX_STALE_POLLS { now } else { started_at };
        self.validity =
            Some(Validity { refresh_at: valid_from + max_staleness / 3, expires_at: valid_from + max_staleness });
    }

    fn needs_refresh(&self) -> bool {
        self.validity.is_none_or(|validity| Instant::now() >= validity.refresh_at)
    }
}

impl CancelRequests {
    /// Returns true if a request covers `run`, and no later redrive has lifted it.
    pub fn contains(&self, run: &RunContext) -> bool {
        let state = self.state.lock();
        let entry = state.entries_by_id.get(&run.message.id);
        entry.is_some_and(|entry| entry.redrive_count.is_none_or(|count| run.headers.redrive_count <= count))
    }

    /// Returns a number that changes whenever a request is recorded.
    pub fn get_revision(&self) -> u64 {
        self.state.lock().revision
    }

    /// Returns true if the copy is current. Requests a poll if it is not, or soon will not be.
    pub fn check_current(&self) -> bool {
        let state = self.state.lock();
        if state.needs_refresh() {
            self.poll_requested.notify_one();
        }
        state.validity.is_some_and(|validity| Instant::now() < validity.expires_at)
    }

    /// Needs a concurrent [`Self::run_poll_loop`].
    pub async fn wait_until_current(&self) {
        while let poll_finished = self.poll_finished.notified()
            && !self.check_current()
        {
            poll_finished.await;
        }
    }

    /// Marks the copy as not current, for a process whose clock may have been suspended.
    pub fn invalidate(&self) {
        self.state.lock().validity = None;
    }

    /// Polls on request and at the broker's `poll_interval`, until `stop` is cancelled. Completes a poll in progress.
    pub async fn run_poll_loop(&self, broker: &dyn Broker, stop: &CancellationToken) {
        let poll_interval = broker.limits().poll_interval;
        loop {
            tokio::select! {
                biased;
                () = stop.cancelled() => return,
                () = self.poll_requested.notified() => if !self.state.lock().needs_refresh() {
                    continue;
                },
                () = tokio::time::sleep(poll_interval) => {}
            }
            if let Err(error) = self.poll_broker(broker).await {
                warn_rate_limited("cannot read the cancel requests; no run starts until they are read", &error);
                stop.run_until_cancelled(tokio::time::sleep(poll_interval.mul_f64(0.5 + fastrand::f64()))).await;
            }
        }
    }

    pub async fn poll_broker(&self, broker: &dyn Broker) -> shared::Result<()> {
        let mut reader_slot = self.reader.lock().await;
        let started_at = Instant::now();
        let is_empty = self.state.lock().entries_by_id.is_empty();
        let kept_reader =
            reader_slot.take().filter(|(_, created_at)| is_empty || started_at - *created_at < FULL_READ_INTERVAL);
        let is_full_read = kept_reader.is_none();
        let (mut reader, created_at) = kept_reader.unwrap_or_else(|| (broker.create_cancel_reader(), started_at));
        let bodies = reader.read_new_messages().await?;
        *reader_slot = Some((reader, if is_empty { started_at } else { created_at }));
        self.record_requests(decode_requests(&bodies), started_at);
        let mut state = self.state.lock();
        if is_full_read {
            // One read is not enough to evict a request, because SQS's counts are estimates.
            state.entries_by_id.retain(|_, entry| started_at - entry.last_seen_at < 2 * FULL_READ_INTERVAL);
        }
        state.record_poll(started_at, Instant::now(), broker.limits().max_cancel_staleness);
        self.poll_finished.notify_waiters();
        Ok(())
    }

    pub(super) fn record_requests(&self, requests: impl IntoIterator<Item = CancelRequest>, now: Instant) {
        let mut state = self.state.lock();
        for CancelRequest { run_id, redrive_count, .. } in requests {
            let entry = state.entries_by_id.entry(run_id).or_insert(Entry { redrive_count, last_seen_at: now });
            *entry = Entry { redrive_count: entry.redrive_count.max(redrive_count), last_seen_at: now };
            state.revision += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::test_support::build_run;

    #[test]
    fn a_request_covers_redrive_counts_up_to_its_own_and_a_legacy_request_covers_all() {
        let (requests, mut run) = (CancelRequests::default(), build_run(json!({"sql": "select 1"})));
        let request = CancelRequest::new("run-1", 0, Default::default(), shared::clock::now());
        for (redrive_count, expected) in
            [(None, [true; 3]), (Some(1), [true, true, false]), (Some(0), [true, true, false])]
        {
            requests.record_requests([CancelRequest { redrive_count, ..request.clone() }], Instant::now());
            let is_cancelled = [0, 1, 2].map(|count| {
                run.headers.redrive_count = count;
                requests.contains(&run)
            });
            assert_eq!(is_cancelled, expected);
        }
    }

    #[test]
    fn a_slow_poll_is_accepted_only_if_polls_are_consistently_slow() {
        let (mut state, started_at, max_staleness) = (State::default(), Instant::now(), Duration::from_secs(1));
        let finished_at = started_at + 2 * max_staleness;
        for expected in [false, false, true] {
            state.record_poll(started_at, finished_at, max_staleness);
            assert_eq!(state.validity.unwrap().expires_at > finished_at, expected);
        }
    }
}
