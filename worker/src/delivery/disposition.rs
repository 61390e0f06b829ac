//! The policy that decides what happens to a message after an attempt. It is independent of broker and entry point.

use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use shared::broker::{OutgoingMessage, Queue, QueueName};
use shared::protocol::headers::Headers;
use shared::protocol::report::Event;

use super::masking::mask_secrets;
use crate::error::{ErrorClass, RunError};
use crate::run_context::{Completion, RunContext};

#[derive(Debug, Clone, PartialEq)]
pub enum Disposition {
    Succeeded(Completion),
    /// A replacement of the run has committed, so the message is dropped.
    Superseded(Completion),
    /// The run that this one replaces has committed other work, so the message becomes a dead letter.
    Conflict {
        error: String,
        completion: Completion,
    },
    Retry {
        error: String,
        delay: Duration,
    },
    DeadLetter {
        error: String,
    },
    /// The message returns to its queue, and the attempt is not counted.
    Release,
    Cancelled,
}

impl Disposition {
    /// Applies the run's retry policy to `result`. `jitter` is in `0..1`.
    pub fn from_result(run: &RunContext, result: Result<Completion, RunError>, jitter: f64) -> Self {
        let error = match mask_secrets(result, &run.message) {
            Ok(completion) if completion.is_superseded => return Self::Superseded(completion),
            Ok(completion) => match completion.find_conflict() {
                Some(error) => return Self::Conflict { error: error.to_string(), completion },
                None => return Self::Succeeded(completion),
            },
            Err(error) => error,
        };
        let policy = &run.message.retry;
        let is_retryable = match error.class {
            ErrorClass::Released | ErrorClass::Blocked => return Self::Release,
            ErrorClass::Cancelled => return Self::Cancelled,
            ErrorClass::Transient => true,
            ErrorClass::Permanent => policy.retries_permanent_errors,
            ErrorClass::PartiallyApplied => false,
        };
        match is_retryable.then(|| policy.compute_delay(run.attempt_number(), jitter)).flatten() {
            Some(delay) => Self::Retry { error: error.to_string(), delay: delay.max(error.retry_after) },
            None => Self::DeadLetter { error: error.to_string() },
        }
    }

    /// Returns `Some` if the run, or another that shares its receipt, has taken effect.
    pub fn completion(&self) -> Option<&Completion> {
        match self {
            Self::Succeeded(completion) | Self::Superseded(completion) | Self::Conflict { completion, .. } => {
                Some(completion)
            }
            Self::Retry { .. } | Self::DeadLetter { .. } | Self::Release | Self::Cancelled => None,
        }
    }

    /// True if an earlier delivery or another run did the work.
    pub fn is_duplicate(&self) -> bool {
        self.completion().is_some_and(|completion| completion.is_duplicate)
    }

    /// Returns the copy of `body` to publish, if any. It keeps all of `headers`, including unknown ones. With
    /// `was_attempted`, a retry or dead letter counts one more attempt.
    pub fn build_forward(
        &self,
        body: &Bytes,
        headers: &Headers,
        was_attempted: bool,
        queue_name: &QueueName,
        now: Timestamp,
    ) -> Option<OutgoingMessage> {
        let build_copy = |queue, headers| OutgoingMessage::new(queue, body.clone(), headers);
        let build_failure_headers = |error: &str| Headers {
            attempts: headers.attempts + u32::from(was_attempted),
            error: Some(error.to_owned()),
            ..headers.clone()
        };
        match self {
            Self::Succeeded(_) | Self::Superseded(_) | Self::Cancelled => None,
            Self::Release => Some(build_copy(Queue::Work(queue_name.clone()), headers.clone())),
            Self::Retry { error, delay } => {
                let copy = build_copy(Queue::Work(queue_name.clone()), build_failure_headers(error));
                Some(OutgoingMessage { delay: *delay, ..copy })
            }
            Self::DeadLetter { error } | Self::Conflict { error, .. } => {
                let queue_name = queue_name.as_custom_name().map(str::to_owned);
                Some(build_copy(
                    Queue::DeadLetter,
                    Headers { queue_name, dead_at: Some(now), ..build_failure_headers(error) },
                ))
            }
        }
    }

    pub fn into_event(self, now: Timestamp) -> Event {
        match self {
            Self::Succeeded(Completion { result, is_duplicate, .. }) => Event::Succeeded { result, is_duplicate },
            Self::Superseded(_) => Event::Purged,
            Self::Retry { error, delay } => Event::Retrying { error, next_at: now + delay },
            Self::DeadLetter { error } | Self::Conflict { error, .. } => Event::Dead { error },
            Self::Release => Event::Released,
            Self::Cancelled => Event::Cancelled,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::test_support::{build_run, build_unknown_headers};

    const BODY: Bytes = Bytes::from_static(b"{ }");

    fn build_retry(seconds: u64) -> Disposition {
        Disposition::Retry { error: "failed".into(), delay: Duration::from_secs(seconds) }
    }

    fn build_dead_letter() -> Disposition {
        Disposition::DeadLetter { error: "failed".into() }
    }

    /// Applies a policy of 3 attempts and an initial delay of 2 s, without jitter.
    fn apply_policy(error: RunError, previous_attempts: u32, retries_permanent_errors: bool) -> Disposition {
        let retry = json!({"attempts": 3, "initial": "2s", "permanent": retries_permanent_errors});
        let mut run = build_run(json!({"sql": "select 1", "retry": retry}));
        run.headers.attempts = previous_attempts;
        Disposition::from_result(&run, Err(error), 0.0)
    }

    fn build_forward(disposition: &Disposition, was_attempted: bool) -> Option<OutgoingMessage> {
        let headers = Headers { attempts: 1, ..build_unknown_headers() };
        let queue_name = QueueName::new("heavy").unwrap();
        disposition.build_forward(&BODY, &headers, was_attempted, &queue_name, Timestamp::UNIX_EPOCH)
    }

    #[test]
    fn transient_error_is_retried_with_backoff_until_the_attempts_are_exhausted() {
        let dispositions = [0, 1, 2].map(|attempts| apply_policy(RunError::transient("failed"), attempts, false));
        assert_eq!(dispositions, [build_retry(2), build_retry(4), build_dead_letter()]);
    }

    #[test]
    fn permanent_error_is_retried_only_if_the_policy_allows_it() {
        assert_eq!(apply_policy(RunError::permanent("failed"), 0, false), build_dead_letter());
        assert_eq!(apply_policy(RunError::permanent("failed"), 0, true), build_retry(2));
    }

    #[test]
    fn partially_applied_released_and_cancelled_attempts_ignore_the_policy() {
        for (class, expected) in [
            (ErrorClass::PartiallyApplied, build_dead_letter()),
            (ErrorClass::Released, Disposition::Release),
            (ErrorClass::Cancelled, Disposition::Cancelled),
        ] {
            assert_eq!(apply_policy(RunError::new(class, "failed"), 0, true), expected);
        }
    }

    #[test]
    fn retry_after_is_a_lower_bound_on_the_delay() {
        for (retry_after_seconds, expected) in [(1, build_retry(2)), (60, build_retry(60))] {
            let error = RunError::transient("failed").with_retry_after(Duration::from_secs(retry_after_seconds));
            assert_eq!(apply_policy(error, 0, false), expected);
        }
    }

    #[test]
    fn forwarded_copies_keep_the_body_and_unknown_headers() {
        for (disposition, was_attempted, expected_attempts) in [
            (build_retry(2), true, 2),
            (build_dead_letter(), true, 2),
            (build_dead_letter(), false, 1),
            (Disposition::Release, true, 1),
        ] {
            let forward = build_forward(&disposition, was_attempted).unwrap();
            assert_eq!((forward.body, forward.headers.attempts), (BODY, expected_attempts), "{disposition:?}");
            assert_eq!(forward.headers.unknown, build_unknown_headers().unknown);
        }
    }

    #[test]
    fn dead_letter_records_its_error_queue_and_time() {
        let OutgoingMessage { queue, headers, .. } = build_forward(&build_dead_letter(), true).unwrap();
        assert_eq!((queue, headers.dead_at), (Queue::DeadLetter, Some(Timestamp::UNIX_EPOCH)));
        assert_eq!((headers.error.as_deref(), headers.queue_name.as_deref()), (Some("failed"), Some("heavy")));
    }

    #[test]
    fn succeeded_and_cancelled_runs_are_not_forwarded() {
        assert!(build_forward(&Disposition::Succeeded(Completion::default()), true).is_none());
        assert!(build_forward(&Disposition::Cancelled, true).is_none());
    }
}
