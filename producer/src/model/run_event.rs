//! The event log of a run. Applying the same events in any order, any number of times, produces the same log.

use std::cmp::Reverse;

use jiff::Timestamp;
use serde::Serialize;
use shared::protocol::report::{Event, IN_DOUBT_NOTE, Report};
use shared::text::truncate;
use strum::{Display, IntoStaticStr};

use super::run_state::RunState;
use crate::limits::MAX_RETAINED_ATTEMPTS;

const MAX_ERROR_BYTES: usize = 8 << 10;
const MAX_WORKER_BYTES: usize = 255;

/// Among events with the same redrive count, a later variant takes precedence over an earlier one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Display, IntoStaticStr)]
#[serde(into = "&str")]
#[strum(serialize_all = "lowercase")]
pub enum RunEventKind {
    Redriven,
    Running,
    /// A worker that was shutting down returned the message to the queue.
    Released,
    Retrying,
    Dead,
    /// The run was cancelled in the store, and no worker has confirmed the cancellation.
    #[strum(serialize = "withdrawn")]
    CancelRequested,
    Cancelled,
    Purged,
    Succeeded,
}

impl RunEventKind {
    /// The name in the API and in `--json` output.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// The latest status of one attempt, or, if `attempt` is 0, an event outside any attempt.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct RunEvent {
    #[serde(rename = "round")]
    pub redrive_count: u32,
    pub attempt: u32,
    #[serde(rename = "what")]
    pub kind: RunEventKind,
    pub at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(rename = "next_at", skip_serializing_if = "Option::is_none")]
    pub next_attempt_at: Option<Timestamp>,
    /// Rows affected, or rows copied so far.
    #[serde(rename = "rows", skip_serializing_if = "Option::is_none")]
    pub row_count: Option<u64>,
    /// True if an earlier delivery had already committed the work.
    #[serde(rename = "duplicate", skip_serializing_if = "std::ops::Not::not")]
    pub is_duplicate: bool,
}

impl RunEvent {
    /// Creates an event outside any attempt, for an action of the producer.
    pub fn new(kind: RunEventKind, redrive_count: u32, at: Timestamp) -> Self {
        Self {
            redrive_count,
            attempt: 0,
            kind,
            at,
            started_at: None,
            worker: None,
            error: None,
            next_attempt_at: None,
            row_count: None,
            is_duplicate: false,
        }
    }

    pub fn from_report(report: &Report) -> Self {
        let build_event = |kind| Self {
            attempt: report.attempt,
            started_at: report.started_at,
            worker: report.worker.as_deref().map(|worker| truncate(worker, MAX_WORKER_BYTES)),
            ..Self::new(kind, report.redrive_count, report.at)
        };
        let truncate_error = |error| Some(truncate(error, MAX_ERROR_BYTES));
        match &report.event {
            Event::Running { row_count } => {
                Self { row_count: (*row_count > 0).then_some(*row_count), ..build_event(RunEventKind::Running) }
            }
            Event::Succeeded { result, is_duplicate } => Self {
                row_count: Some(result.rows_affected),
                is_duplicate: *is_duplicate,
                ..build_event(RunEventKind::Succeeded)
            },
            Event::Retrying { error, next_at } => Self {
                error: truncate_error(error),
                next_attempt_at: Some(*next_at),
                ..build_event(RunEventKind::Retrying)
            },
            Event::Dead { error } => Self { error: truncate_error(error), ..build_event(RunEventKind::Dead) },
            Event::Released => build_event(RunEventKind::Released),
            Event::Cancelled => {
                Self { error: report.is_in_doubt.then(|| IN_DOUBT_NOTE.into()), ..build_event(RunEventKind::Cancelled) }
            }
            Event::Redriven => Self { attempt: 0, ..build_event(RunEventKind::Redriven) },
            Event::Purged => Self { attempt: 0, ..build_event(RunEventKind::Purged) },
        }
    }

    /// Duration of the attempt; `None` while it is running.
    pub fn duration_ms(&self) -> Option<u64> {
        let started_at = self.started_at.filter(|_| self.kind != RunEventKind::Running)?;
        self.at.duration_since(started_at).as_millis().try_into().ok()
    }

    /// The log contains at most one event for each sort key.
    fn sort_key(&self) -> (u32, u32, Option<RunEventKind>) {
        (self.redrive_count, self.attempt, (self.attempt == 0).then_some(self.kind))
    }

    /// Of two events with the same sort key, the log keeps the one with the higher precedence. `Running` and `Released`
    /// are ordered by time, because an attempt can restart. Of two successes, the one that committed the work is kept.
    fn precedence(&self) -> impl Ord + '_ {
        let kind = if self.kind == RunEventKind::Released { RunEventKind::Running } else { self.kind };
        let time = if kind == RunEventKind::Succeeded { -self.at.as_nanosecond() } else { self.at.as_nanosecond() };
        (kind, !self.is_duplicate, time, self)
    }

    fn is_terminal(&self) -> bool {
        self.kind >= RunEventKind::Dead
    }

    /// Attempts used since the last redrive. A released attempt does not count.
    fn used_attempt_count(&self) -> u32 {
        self.attempt.saturating_sub((self.kind == RunEventKind::Released).into())
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RunEventLog(Vec<RunEvent>);

impl RunEventLog {
    /// Restores a log from `events` in the order of [`Self::as_slice`].
    pub(crate) fn from_sorted(events: Vec<RunEvent>) -> Self {
        Self(events)
    }

    /// The events, sorted by redrive count and attempt.
    pub(crate) fn as_slice(&self) -> &[RunEvent] {
        &self.0
    }

    /// Merges `event` into the log. Returns false if the log is unchanged.
    pub fn apply(&mut self, event: RunEvent) -> bool {
        let redrive_count = event.redrive_count;
        let last_attempt =
            self.iter_by_redrive_count(redrive_count).map(|logged| logged.attempt).fold(event.attempt, u32::max);
        let is_evicted = |candidate: &RunEvent| {
            candidate.redrive_count == redrive_count
                && candidate.attempt > 0
                && !candidate.is_terminal()
                && last_attempt - candidate.attempt >= MAX_RETAINED_ATTEMPTS
        };
        match self.0.binary_search_by_key(&event.sort_key(), RunEvent::sort_key) {
            _ if is_evicted(&event) => return false,
            Ok(index) if self.0[index].precedence() >= event.precedence() => return false,
            Ok(index) => self.0[index] = event,
            Err(index) => self.0.insert(index, event),
        }
        self.0.retain(|logged| !is_evicted(logged));
        true
    }

    fn iter_by_redrive_count(&self, redrive_count: u32) -> impl Iterator<Item = &RunEvent> {
        self.0.iter().filter(move |event| event.redrive_count == redrive_count)
    }

    /// The events by redrive count and attempt. A terminal event outside any attempt sorts after the attempts.
    pub fn to_chronological(&self) -> Vec<&RunEvent> {
        let mut events: Vec<&RunEvent> = self.0.iter().collect();
        events.sort_by_key(|event| (event.redrive_count, event.attempt == 0 && event.is_terminal(), event.sort_key()));
        events
    }

    pub fn redrive_count(&self) -> u32 {
        self.0.last().map_or(0, |event| event.redrive_count)
    }

    /// Start time of the earliest retained attempt.
    pub fn first_started_at(&self) -> Option<Timestamp> {
        self.0.iter().find_map(|event| event.started_at)
    }

    /// Number of attempts across all redrives.
    pub fn attempt_count(&self) -> u32 {
        let redrives = self.0.chunk_by(|first, second| first.redrive_count == second.redrive_count);
        redrives.filter_map(|events| events.iter().map(RunEvent::used_attempt_count).max()).fold(0, u32::saturating_add)
    }

    /// Number of attempts since the last redrive that are known to have failed.
    pub fn failure_count(&self) -> u32 {
        let failures =
            self.iter_by_redrive_count(self.redrive_count()).filter(|event| event.kind == RunEventKind::Retrying);
        failures.map(|event| event.attempt).max().unwrap_or(0)
    }

    /// The event that determines the state: a success if there is one, else a terminal event since the last redrive,
    /// else the latest attempt.
    pub fn effective_event(&self) -> Option<&RunEvent> {
        let successes = self.0.iter().filter(|event| event.kind == RunEventKind::Succeeded);
        successes.max_by_key(|event| (!event.is_duplicate, Reverse(event.at))).or_else(|| {
            let current_events = self.iter_by_redrive_count(self.redrive_count());
            current_events.max_by_key(|event| (event.is_terminal().then_some(event.kind), event.sort_key()))
        })
    }

    pub fn state(&self) -> Option<RunState> {
        Some(match self.effective_event()?.kind {
            RunEventKind::Redriven | RunEventKind::Released => RunState::Queued,
            RunEventKind::Running => RunState::Running,
            RunEventKind::Retrying => RunState::Retrying,
            RunEventKind::Dead => RunState::Dead,
            RunEventKind::CancelRequested | RunEventKind::Cancelled => RunState::Cancelled,
            RunEventKind::Purged => RunState::Purged,
            RunEventKind::Succeeded => RunState::Succeeded,
        })
    }

    pub fn last_error(&self) -> Option<&str> {
        self.to_chronological().into_iter().rev().find_map(|event| event.error.as_deref())
    }

    /// True if a worker has removed the run's current message from the work queue without scheduling a retry.
    pub fn is_settled(&self) -> bool {
        let is_confirmed_end = |event: &RunEvent| event.is_terminal() && event.kind != RunEventKind::CancelRequested;
        self.state() == Some(RunState::Succeeded)
            || self.iter_by_redrive_count(self.redrive_count()).any(is_confirmed_end)
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::RunEventKind::*;
    use super::*;

    fn build_event(kind: RunEventKind, redrive_count: u32, attempt: u32, second: i64) -> RunEvent {
        RunEvent { attempt, ..RunEvent::new(kind, redrive_count, Timestamp::from_second(second).unwrap()) }
    }

    fn build_log(events: impl IntoIterator<Item = RunEvent>) -> RunEventLog {
        let mut log = RunEventLog::default();
        for event in events {
            log.apply(event);
        }
        log
    }

    #[test]
    fn order_and_repetition_of_events_do_not_affect_the_log() {
        let events = [
            build_event(Running, 0, 1, 1),
            build_event(Retrying, 0, 1, 2),
            build_event(Dead, 0, 2, 3),
            build_event(Redriven, 1, 0, 4),
            build_event(Released, 1, 1, 5),
            build_event(Running, 1, 1, 6),
        ];
        let expected = build_log(events.clone());
        assert_eq!(expected.state(), Some(RunState::Running));
        assert_eq!((expected.redrive_count(), expected.attempt_count(), expected.failure_count()), (1, 3, 0));
        for permutation in events.iter().cloned().permutations(events.len()) {
            let mut log = build_log(permutation);
            assert_eq!(log, expected);
            assert!(events.iter().all(|event| !log.apply(event.clone())));
        }
    }

    #[test]
    fn committed_success_overrides_duplicates_and_later_failures() {
        let success = build_event(Succeeded, 0, 2, 5);
        let duplicate = RunEvent { is_duplicate: true, ..build_event(Succeeded, 0, 1, 4) };
        let log = build_log([duplicate, success.clone(), build_event(Dead, 1, 1, 9)]);
        assert_eq!(log.effective_event(), Some(&success));
        assert!(log.is_settled());
    }

    #[test]
    fn released_attempt_is_not_counted() {
        let log = build_log([build_event(Running, 0, 1, 1), build_event(Released, 0, 1, 2)]);
        assert_eq!((log.state(), log.attempt_count()), (Some(RunState::Queued), 0));
    }

    #[test]
    fn cancel_request_is_settled_only_after_a_worker_confirms_it() {
        let mut log = build_log([build_event(CancelRequested, 0, 0, 1), build_event(Running, 0, 1, 2)]);
        assert_eq!((log.state(), log.is_settled()), (Some(RunState::Cancelled), false));
        assert_eq!(log.to_chronological().last().unwrap().kind, CancelRequested);
        log.apply(build_event(Cancelled, 0, 1, 3));
        assert!(log.is_settled());
    }

    #[test]
    fn only_the_most_recent_attempts_are_retained() {
        let attempt_count = 2 * MAX_RETAINED_ATTEMPTS;
        let mut log = build_log((1..=attempt_count).map(|attempt| build_event(Retrying, 0, attempt, attempt.into())));
        assert_eq!(log.as_slice().len(), MAX_RETAINED_ATTEMPTS as usize);
        assert_eq!(log.attempt_count(), attempt_count);
        assert!(!log.apply(build_event(Retrying, 0, 1, 1)));
    }
}
