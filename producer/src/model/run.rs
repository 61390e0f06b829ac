//! A run of a task, and its state transitions.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use shared::broker::{OutgoingMessage, Queue, QueueName};
use shared::protocol::headers::Headers;
use shared::protocol::message::{LIFETIME, Message};
use shared::protocol::report::{Event, Report, ResultSet};

use super::concurrency_group::ConcurrencyGroup;
use super::instant::saturating_add_duration;
use super::repair::RepairScope;
use super::run_event::{RunEvent, RunEventKind, RunEventLog};
use super::run_state::{RunOrigin, RunState};
use crate::template::Params;

/// Time allowed for the delivery of a report, in addition to the run's timeout.
const REPORT_GRACE_PERIOD: Duration = Duration::from_secs(10);
/// An expiry this close to the default is not stored. Receipts outlive their messages by far more.
const EXPIRY_TOLERANCE: SignedDuration = SignedDuration::from_mins(1);
const MAX_STALE_TIMEOUT_DOUBLINGS: u32 = 10;

#[derive(Debug, Clone, Default)]
pub struct Run {
    pub id: String,
    pub task: String,
    /// The logical time that the run computes. See also [`Run::declared_scheduled_for`].
    pub scheduled_for: Timestamp,
    pub state: RunState,
    pub concurrency_group: ConcurrencyGroup,
    /// The returned rows. Queries load them only on request.
    pub result: Option<ResultSet>,
    pub origin: RunOrigin,
    /// The trigger's parameters, without the task's defaults.
    pub params: Params,
    /// Why the run is waiting or was skipped.
    pub reason: Option<String>,
    pub rerun_of: Option<String>,
    /// The key of the receipt, if the run shares that of a run that it replaces. See [`Run::receipt_key`].
    pub receipt_id: Option<String>,
    /// Trace context for the headers of every publication of the run.
    pub traceparent: Option<String>,
    pub created_at: Timestamp,
    /// When the message last entered, or was due to enter, the work queue.
    pub queued_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    /// Number of times that the run was published again because it was stale.
    pub republish_count: u32,
    pub events: RunEventLog,
    /// True if an operator declared the success, so the run has no receipt.
    pub is_marked: bool,
    /// True if the run, or the one that it replaces, may have committed although no success was reported.
    pub is_in_doubt: bool,

    /// The primary key in the store. It increases in commit order.
    pub(crate) sequence_number: i64,
    /// When the scheduler next evaluates the run, unless a report arrives first. An ended run is not pruned before it.
    pub(crate) due_at: Option<Timestamp>,
    /// The state in the store; `None` for a run that is not stored yet.
    pub(crate) stored_state: Option<RunState>,
    pub(crate) stored_redrive_count: u32,
    /// A message body that is not stored yet.
    pub(crate) new_body: Option<Bytes>,
    /// True if saving the run must add it to the outbox.
    pub(crate) needs_publish: bool,
    /// Size of the message body in bytes; 0 until the message is rendered.
    pub(crate) body_size: usize,
    /// `None` for the default work queue.
    pub(crate) queue_name: Option<String>,
    pub(crate) timeout_ms: u64,
    pub(crate) max_backoff_ms: u64,
    /// True if the run is released only after its dependencies have succeeded.
    pub(crate) has_dependencies: bool,
    /// The scheduled time of the parent's run that `reason` names, if only a change at that time can release this run.
    pub(crate) blocked_at: Option<Timestamp>,
    pub(crate) repair: Option<Arc<RepairScope>>,
    /// The redrive count when a run that this one depends on last succeeded after its release. See [`Run::is_stale`].
    pub(crate) outdated_round: Option<u32>,
    /// Key of the watermark that the run starts from and advances.
    pub(crate) watermark_scope: Option<String>,
    /// In a downstream rerun, the tasks and scheduled times that must succeed before this run.
    pub(crate) depends_on: BTreeSet<(String, Timestamp)>,
    /// In a downstream rerun, the tasks and scheduled times whose `depends_on` contains this run.
    pub(crate) dependents: BTreeSet<(String, Timestamp)>,
    /// True if only `depends_on` applies, because the replaced run had already passed its parent check.
    pub(crate) ignores_parents: bool,
    /// True if the message has no scheduled time. `scheduled_for` is then the time of the first report.
    pub(crate) is_undated: bool,
    /// True if the run does not share its task's `max_active`, because its backfill has an explicit `--parallel`.
    pub(crate) ignores_max_active: bool,
    /// True if another run has committed this run's receipt. It outlives that run's history.
    pub(crate) is_receipt_taken: bool,
    /// Identifies the runs that share `max_active` with this one. It is stored only while the run is ready or active.
    pub(crate) concurrency_key: Option<i64>,
    pub(crate) stored_group: ConcurrencyGroup,
    /// When the run's receipt was first committed, by the worker's clock.
    pub(crate) committed_at: Option<Timestamp>,
    /// See [`Run::get_expiry`].
    pub(crate) expires_at: Option<Timestamp>,
}

/// The fields of a run that lists show.
#[derive(Debug, Clone, Serialize)]
pub struct RunSummary<'a> {
    pub id: &'a str,
    pub task: &'a str,
    pub scheduled_for: Option<Timestamp>,
    pub state: RunState,
    #[serde(rename = "stale")]
    pub is_stale: bool,
    /// Number of attempts across all redrives.
    pub attempts: u32,
    pub origin: RunOrigin,
    pub backfill: Option<i64>,
    pub created_at: Timestamp,
    /// Start time of the attempt that determines the state.
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    pub duration_ms: Option<u64>,
    pub rows_affected: Option<u64>,
    /// Error of the last failed attempt; `None` if the run has succeeded.
    pub error: Option<&'a str>,
    pub reason: Option<&'a str>,
}

/// The identity and state of a run, for views that load many runs.
#[derive(Debug, Clone, Serialize)]
pub struct RunRef {
    pub id: String,
    pub scheduled_for: Timestamp,
    pub state: RunState,
    #[serde(skip)]
    pub is_stale: bool,
    #[serde(skip)]
    pub(crate) sequence_number: i64,
    #[serde(skip)]
    pub(crate) ended_at: Option<Timestamp>,
    #[serde(skip)]
    pub(crate) receipt_id: Option<String>,
}

impl Run {
    /// Creates a run in the state `Ready`, without a message.
    pub(crate) fn new(
        id: String,
        task: &str,
        scheduled_for: Timestamp,
        origin: RunOrigin,
        concurrency_group: ConcurrencyGroup,
        now: Timestamp,
    ) -> Self {
        Self { id, task: task.to_owned(), scheduled_for, origin, concurrency_group, created_at: now, ..Self::default() }
    }

    /// Of the runs with equal receipt keys, only one commits.
    pub fn receipt_key(&self) -> &str {
        self.receipt_id.as_ref().unwrap_or(&self.id)
    }

    /// True if the scheduled time is only the time of the request, so that an equal time makes no logical run.
    pub(crate) fn is_ad_hoc(&self) -> bool {
        self.is_undated || (self.origin == RunOrigin::Trigger && self.has_unique_id())
    }

    /// True if the id has a random suffix after `TASK@TIME`.
    pub(crate) fn has_unique_id(&self) -> bool {
        !self.id.ends_with('Z')
    }

    /// True if this run supersedes `original`, which must have the same task and scheduled time.
    pub(crate) fn replaces(&self, original: &Run) -> bool {
        let has_same_params = original.origin != RunOrigin::External && self.params == original.params;
        self.sequence_number > original.sequence_number
            && !self.state.is_abandoned()
            && (has_same_params
                || self.rerun_of.as_ref() == Some(&original.id)
                || self.receipt_key() == original.receipt_key())
    }

    /// The scheduled time, or `None` for an external message that has none.
    pub fn declared_scheduled_for(&self) -> Option<Timestamp> {
        (!self.is_undated).then_some(self.scheduled_for)
    }

    /// When the message expires. For a replacement without a message, this is the expiry of the run that it replaces.
    pub(crate) fn get_expiry(&self) -> Timestamp {
        self.expires_at.unwrap_or_else(|| saturating_add_duration(self.created_at, LIFETIME))
    }

    pub fn has_body(&self) -> bool {
        self.body_size > 0
    }

    pub fn to_summary(&self) -> RunSummary<'_> {
        let event = self.events.effective_event();
        RunSummary {
            id: &self.id,
            task: &self.task,
            scheduled_for: self.declared_scheduled_for(),
            state: self.state,
            is_stale: self.is_stale(),
            attempts: self.events.attempt_count(),
            origin: self.origin,
            backfill: self.concurrency_group.backfill_number(),
            created_at: self.created_at,
            started_at: event.and_then(|event| event.started_at),
            ended_at: self.ended_at,
            duration_ms: event.and_then(RunEvent::duration_ms),
            rows_affected: event.and_then(|event| event.row_count),
            error: self.events.last_error().filter(|_| self.state != RunState::Succeeded),
            reason: self.reason.as_deref(),
        }
    }

    pub(crate) fn set_body(&mut self, body: Bytes) {
        self.body_size = body.len();
        self.new_body = Some(body);
    }

    /// Sets `body`, the encoded `message`, and copies the values that the scheduler needs without decoding it.
    pub(crate) fn set_message(&mut self, message: &Message, body: Bytes, queue_name: &QueueName) {
        self.set_body(body);
        let default_expiry = saturating_add_duration(self.created_at, LIFETIME);
        self.expires_at =
            message.expires_at.filter(|time| time.duration_since(default_expiry).abs() > EXPIRY_TOLERANCE);
        self.queue_name = queue_name.as_custom_name().map(str::to_owned);
        self.timeout_ms = message.timeout.0.as_millis() as u64;
        self.max_backoff_ms =
            if message.retry.max_attempts > 1 { message.retry.max_delay.0.as_millis() as u64 } else { 0 };
    }

    /// Sets the state without recording an event, and clears `ended_at`.
    pub(crate) fn set_pending_state(&mut self, state: RunState, reason: Option<String>, due_at: Option<Timestamp>) {
        (self.state, self.reason, self.due_at, self.ended_at) = (state, reason, due_at, None);
    }

    pub(crate) fn mark_waiting(&mut self) {
        (self.state, self.has_dependencies) = (RunState::Waiting, true);
    }

    pub(crate) fn mark_skipped(&mut self, reason: String, now: Timestamp) {
        self.set_pending_state(RunState::Skipped, Some(reason), None);
        self.ended_at = Some(now);
    }

    /// Sets the state to `Ready`, or to `Delayed` if `delay` has not elapsed since `start`.
    pub(crate) fn mark_ready(&mut self, start: Timestamp, delay: Duration, now: Timestamp) {
        let due_at = saturating_add_duration(start.min(now), delay);
        if due_at > now {
            self.set_pending_state(RunState::Delayed, Some(format!("delayed until {due_at:.0}")), Some(due_at));
        } else {
            self.set_pending_state(RunState::Ready, None, None);
        }
    }

    /// Sets the state to `Queued` and marks the run for the outbox.
    pub(crate) fn enqueue(&mut self, now: Timestamp) {
        self.set_pending_state(RunState::Queued, None, None);
        (self.needs_publish, self.queued_at) = (true, Some(now));
        self.set_stale_deadline(now);
    }

    /// Sets `due_at` to the time at which the run is stale if no report has arrived since `start`. Each republication
    /// doubles the timeout.
    pub(crate) fn set_stale_deadline(&mut self, start: Timestamp) {
        let factor = 1 << self.republish_count.min(MAX_STALE_TIMEOUT_DOUBLINGS);
        let timeout = (Duration::from_millis(self.timeout_ms) + REPORT_GRACE_PERIOD) * factor;
        // The queue of an external run is unknown, so the run is never republished.
        self.due_at = (self.origin != RunOrigin::External).then(|| saturating_add_duration(start, timeout));
    }

    /// Sets the state to `Dead` because the message could not be rendered.
    pub(crate) fn mark_render_failed(&mut self, error: impl Display, now: Timestamp) {
        let error = Some(format!("the run cannot be resolved: {error}; fix the task, then rerun"));
        self.apply_event(RunEvent { error, ..RunEvent::new(RunEventKind::Dead, 0, now) }, now);
    }

    /// Applies the event, body and result set of `report`. Returns false if the run is unchanged.
    pub(crate) fn apply_report(&mut self, report: &Report, now: Timestamp) -> bool {
        let event = RunEvent::from_report(report);
        let missing_body = report.body.as_ref().filter(|body| !self.has_body() && !body.is_empty());
        let is_changed = self.apply_event(event.clone(), now) | missing_body.is_some();
        if let Some(body) = missing_body {
            self.set_body(body.clone().into());
        }
        if let Event::Succeeded { result, .. } = &report.event
            && is_changed
            && self.events.effective_event() == Some(&event)
        {
            self.result = result.result_set.clone();
        }
        if is_changed {
            self.apply_receipt_fields(report, &event);
        }
        is_changed
    }

    /// Adds `event` to the log and updates the state and timestamps. Returns false if the run is unchanged.
    pub(crate) fn apply_event(&mut self, event: RunEvent, now: Timestamp) -> bool {
        if !self.events.apply(event) {
            return false;
        }
        let state = self.events.state().expect("the event log is not empty");
        let &RunEvent { kind, at, next_attempt_at, .. } =
            self.events.effective_event().expect("the event log is not empty");
        // A redriven run that waits for a slot is not queued until it is released.
        if self.stored_state == Some(RunState::Ready) && self.state == RunState::Ready && kind == RunEventKind::Redriven
        {
            return true;
        }
        if state != self.state || !state.is_terminal() {
            self.set_pending_state(state, None, None);
        }
        if state.is_terminal() {
            self.ended_at = Some(at);
            self.update_cancelled_retention(now);
        } else {
            let available_at = next_attempt_at.unwrap_or(now).max(now);
            if state != RunState::Running {
                self.queued_at = Some(available_at);
            }
            self.set_stale_deadline(available_at);
        }
        true
    }

    pub(crate) fn work_queue(&self) -> QueueName {
        QueueName::from_stored(self.queue_name.as_deref())
    }

    pub(crate) fn to_outgoing_message(&self, body: Bytes) -> OutgoingMessage {
        let headers = Headers {
            attempts: self.events.failure_count(),
            redrive_count: self.events.redrive_count(),
            is_stored: true,
            is_in_doubt: self.is_in_doubt,
            traceparent: self.traceparent.clone(),
            ..Headers::default()
        };
        OutgoingMessage::new(Queue::Work(self.work_queue()), body, headers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn to_timestamp(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn stale_timeout_doubles_with_each_republication() {
        let mut run = Run { timeout_ms: 5000, republish_count: 2, ..Run::default() };
        run.enqueue(to_timestamp(100));
        assert_eq!((run.state, run.due_at), (RunState::Queued, Some(to_timestamp(160))));
        run.origin = RunOrigin::External;
        run.set_stale_deadline(to_timestamp(100));
        assert_eq!(run.due_at, None);
    }

    #[test]
    fn run_is_delayed_until_the_delay_has_elapsed() {
        let (mut run, delay) = (Run::default(), Duration::from_secs(30));
        run.mark_ready(to_timestamp(100), delay, to_timestamp(110));
        assert_eq!((run.state, run.due_at), (RunState::Delayed, Some(to_timestamp(130))));
        run.mark_ready(to_timestamp(100), delay, to_timestamp(130));
        assert_eq!((run.state, run.due_at), (RunState::Ready, None));
    }

    #[test]
    fn retry_moves_the_stale_deadline_past_the_backoff_and_a_terminal_event_clears_it() {
        let (mut run, now) = (Run::default(), to_timestamp(100));
        let retry = RunEvent::new(RunEventKind::Retrying, 0, now);
        assert!(run.apply_event(RunEvent { attempt: 1, next_attempt_at: Some(to_timestamp(200)), ..retry }, now));
        assert_eq!((run.state, run.due_at), (RunState::Retrying, Some(to_timestamp(210))));
        assert!(run.apply_event(RunEvent { attempt: 2, ..RunEvent::new(RunEventKind::Dead, 0, now) }, now));
        assert_eq!((run.state, run.due_at, run.ended_at), (RunState::Dead, None, Some(now)));
    }
}
