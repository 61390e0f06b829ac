//! The policy that decides whether an SQS record is deleted or redelivered. It performs no I/O.

use std::time::Duration;

use shared::broker::{OutgoingMessage, Queue};
use shared::config::ConfigDuration;
use shared::protocol::concurrency::next_position;
use shared::protocol::headers::Headers;

use super::record::Record;
use crate::delivery::{Disposition, PendingPublishes};
use crate::error::{ErrorClass, RunError};
use crate::run_context::RunContext;

/// SQS limits the visibility timeout to 12 hours from the receive, which may have been a whole invocation ago.
const MAX_VISIBILITY_TIMEOUT: Duration = Duration::from_secs(11 * 3600);
/// A delay that SQS can apply to a new message; its limit is 15 minutes.
const MAX_NATIVE_DELAY: Duration = Duration::from_secs(600);
const MIN_POSTPONE_DELAY: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RecordAction {
    Delete,
    /// Keeps the message, with this visibility timeout.
    Redeliver(Duration),
}

impl RecordAction {
    /// A quarantined record is always deleted, so that every redelivery in quarantine indicates a crash.
    pub fn from_disposition(record: &Record, disposition: &Disposition) -> Self {
        match disposition {
            _ if record.is_quarantined => Self::Delete,
            Disposition::Retry { delay, .. } if *delay <= MAX_VISIBILITY_TIMEOUT => Self::Redeliver(*delay),
            Disposition::Release => Self::Redeliver(Duration::ZERO),
            _ => Self::Delete,
        }
    }
}

/// What to publish for a record, and what to do with the record afterwards.
pub struct RecordOutcome {
    pub publishes: PendingPublishes,
    pub action: RecordAction,
}

impl RecordOutcome {
    /// Drops the forwarded copy if the record itself is redelivered.
    pub fn new(mut publishes: PendingPublishes, action: RecordAction) -> Self {
        publishes.forward.take_if(|_| action != RecordAction::Delete);
        Self { publishes, action }
    }
}

/// Keeps a record that arrived before its due time invisible until it is nearly due. It is then replaced by a delayed
/// copy, which resets the receive count, so that the early deliveries do not count as attempts.
pub fn defer_record(record: &Record) -> RecordOutcome {
    if record.remaining_delay > MAX_NATIVE_DELAY {
        let visibility_timeout = (record.remaining_delay - MAX_NATIVE_DELAY / 2).min(MAX_VISIBILITY_TIMEOUT);
        return RecordOutcome::new(PendingPublishes::default(), RecordAction::Redeliver(visibility_timeout));
    }
    let copy =
        OutgoingMessage::new(Queue::Work(record.queue_name.clone()), record.body.clone(), record.headers.clone());
    let delayed_copy = OutgoingMessage { delay: record.remaining_delay, ..copy };
    RecordOutcome::new(PendingPublishes::from_forward(delayed_copy), RecordAction::Delete)
}

/// Replaces a record that is still waiting for its concurrency key by the delayed copy in `publishes`, because a
/// redelivery would count as an attempt. The delay equals the time that it has waited, which keeps the chain short.
pub fn postpone_record(mut publishes: PendingPublishes) -> RecordOutcome {
    if let Some(copy) = &mut publishes.forward {
        let waited_micros = copy.headers.position.map_or(0, |position| next_position() - position);
        copy.delay = Duration::from_micros(waited_micros.max(0) as u64).clamp(MIN_POSTPONE_DELAY, MAX_NATIVE_DELAY);
    }
    RecordOutcome::new(publishes, RecordAction::Delete)
}

/// Returns true if `run` was redelivered after its last attempt. A failed last attempt creates a dead letter, so some
/// delivery ended without a result, possibly because another record crashed the function.
pub fn needs_quarantine(record: &Record, run: &RunContext) -> bool {
    !record.is_quarantined && record.redelivery_count > 0 && run.headers.attempts >= run.message.retry.max_attempts
}

/// Moves `record` to the quarantine queue, where it gets one last attempt in an invocation of its own.
pub fn quarantine_record(record: &Record, run: &RunContext) -> RecordOutcome {
    let headers = Headers { attempts: run.message.retry.max_attempts - 1, ..run.headers.clone() };
    let copy = OutgoingMessage::new(Queue::Quarantine(record.queue_name.clone()), record.body.clone(), headers);
    RecordOutcome::new(PendingPublishes::from_forward(copy), RecordAction::Delete)
}

/// Reclassifies the `error` of an attempt that reached the invocation's deadline before its own timeout. An attempt
/// that started late is released; one that had the whole `execution_budget` has failed.
pub fn classify_deadline_error(error: RunError, is_late_start: bool, execution_budget: Duration) -> RunError {
    match error.class {
        ErrorClass::Transient if is_late_start => RunError::new(ErrorClass::Released, error),
        ErrorClass::Transient | ErrorClass::PartiallyApplied => {
            let budget = ConfigDuration(Duration::from_secs(execution_budget.as_secs_f64().round().max(1.0) as u64));
            error.with_context(format_args!(
                "the run exceeded the {budget} that the Lambda function's timeout allows; raise that timeout, or give \
                 the task a `queue` that `sqlstamp worker` serves"
            ))
        }
        ErrorClass::Permanent | ErrorClass::Released | ErrorClass::Blocked | ErrorClass::Cancelled => error,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::test_support::{build_run, build_unknown_headers};

    const MINUTE: Duration = Duration::from_secs(60);

    fn build_retry(delay: Duration) -> Disposition {
        Disposition::Retry { error: "failed".into(), delay }
    }

    #[test]
    fn retry_reuses_the_message_unless_the_delay_exceeds_the_visibility_limit() {
        for (disposition, expected) in [
            (build_retry(MINUTE), RecordAction::Redeliver(MINUTE)),
            (build_retry(MAX_VISIBILITY_TIMEOUT + MINUTE), RecordAction::Delete),
            (Disposition::Release, RecordAction::Redeliver(Duration::ZERO)),
            (Disposition::DeadLetter { error: "failed".into() }, RecordAction::Delete),
            (Disposition::Cancelled, RecordAction::Delete),
        ] {
            assert_eq!(RecordAction::from_disposition(&Record::default(), &disposition), expected);
        }
    }

    #[test]
    fn quarantined_record_is_never_redelivered() {
        let record = Record { is_quarantined: true, ..Record::default() };
        for disposition in [build_retry(MINUTE), Disposition::Release] {
            assert_eq!(RecordAction::from_disposition(&record, &disposition), RecordAction::Delete);
        }
    }

    #[test]
    fn early_record_stays_invisible_until_a_delayed_copy_can_replace_it() {
        let defer_by = |remaining_delay| {
            defer_record(&Record { remaining_delay, headers: build_unknown_headers(), ..Record::default() })
        };
        assert_eq!(defer_by(60 * MINUTE).action, RecordAction::Redeliver(55 * MINUTE));
        assert_eq!(defer_by(6000 * MINUTE).action, RecordAction::Redeliver(MAX_VISIBILITY_TIMEOUT));
        let RecordOutcome { publishes, action } = defer_by(5 * MINUTE);
        let copy = publishes.forward.unwrap();
        assert_eq!((action, copy.delay, copy.headers), (RecordAction::Delete, 5 * MINUTE, build_unknown_headers()));
    }

    #[test]
    fn only_a_redelivery_after_the_last_attempt_needs_quarantine() {
        let mut run = build_run(json!({"sql": "select 1", "retry": {"attempts": 2}}));
        for (attempts, redelivery_count, is_quarantined, expected) in
            [(2, 2, false, true), (1, 1, false, false), (2, 0, false, false), (2, 2, true, false)]
        {
            run.headers.attempts = attempts;
            assert_eq!(
                needs_quarantine(&Record { redelivery_count, is_quarantined, ..Record::default() }, &run),
                expected
            );
        }
    }

    #[test]
    fn deadline_releases_a_late_start_and_fails_a_run_that_had_the_whole_budget() {
        let classify =
            |class, is_late_start| classify_deadline_error(RunError::new(class, "timed out"), is_late_start, MINUTE);
        assert_eq!(classify(ErrorClass::Transient, true).class, ErrorClass::Released);
        assert_eq!(classify(ErrorClass::PartiallyApplied, true).class, ErrorClass::PartiallyApplied);
        let error = classify(ErrorClass::Transient, false);
        assert_eq!(error.class, ErrorClass::Transient);
        assert!(error.to_string().contains("the 1m that the Lambda function's timeout allows"), "{error}");
    }
}
