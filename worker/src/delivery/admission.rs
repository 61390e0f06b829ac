//! The checks that a delivery must pass before its run starts.

use jiff::Timestamp;
use shared::broker::Broker;
use shared::protocol::headers::Headers;
use shared::protocol::message::Message;

use super::cancel_requests::CancelRequests;
use super::disposition::Disposition;
use crate::error::{ErrorClass, RunError};
use crate::run_context::RunContext;

#[derive(Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "callers match it at once, and never store it")]
pub enum Admission {
    Start,
    /// The run must not start, and is finalized with this disposition and no attempt.
    Skip(Disposition),
}

/// Decodes `body` into a run with `headers`. Fails if the body is oversized or malformed, or has a version or a
/// required feature that this worker does not support.
pub fn decode_delivery(broker: &dyn Broker, body: &[u8], headers: Headers) -> shared::Result<RunContext> {
    // A body over the broker's limit may leave no room for the header that counts its attempts.
    broker.validate_body(body)?;
    Ok(RunContext::new(Message::decode(body)?, headers))
}

/// Checks whether `run` is cancelled or expired. Both can change while a run waits, so this may be called repeatedly.
/// If such a run may have committed, it is rejected and yet admitted, so that the executor looks up its receipt.
pub fn admit_run(run: &RunContext, cancel_requests: &CancelRequests, now: Timestamp) -> Admission {
    match find_rejection(run, cancel_requests, now) {
        None => Admission::Start,
        Some(error) if run.is_in_doubt() => {
            run.reject(error);
            Admission::Start
        }
        Some(error) => Admission::Skip(Disposition::from_result(run, Err(error), 0.0)),
    }
}

/// Returns the reason that `run` must not start, if there is one.
pub fn find_rejection(run: &RunContext, cancel_requests: &CancelRequests, now: Timestamp) -> Option<RunError> {
    if cancel_requests.contains(run) {
        return Some(RunError::new(ErrorClass::Cancelled, "cancelled"));
    }
    let expires_at = run.message.expires_at.filter(|expires_at| *expires_at <= now)?;
    let reason = format_args!(
        "the message expired at {expires_at}, so its receipt may have been pruned and it could take effect twice; \
         use `sqlstamp rerun` to create a new run"
    );
    Some(RunError::new(ErrorClass::PartiallyApplied, reason))
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use serde_json::json;

    use super::*;
    use crate::test_support::{build_body, build_run, load_settings};

    const EXPIRES_AT: &str = "2027-01-01T00:00:00Z";

    fn decode_body(body: &str) -> shared::Result<RunContext> {
        let (settings, _directory) = load_settings("");
        decode_delivery(&*shared::broker::open(&settings).unwrap(), body.as_bytes(), Headers::default())
    }

    fn admit_at(now: &str, cancel_requests: &CancelRequests) -> Admission {
        let run = build_run(json!({"sql": "select 1", "expires_at": EXPIRES_AT}));
        admit_run(&run, cancel_requests, now.parse().unwrap())
    }

    #[tokio::test]
    async fn unsupported_feature_is_a_typed_error() {
        let body = build_body(json!({"v": 2, "requires": ["time_travel"], "sql": "select 1"}));
        assert_eq!(decode_body(&body).unwrap_err(), shared::Error::UnsupportedFeatures(vec!["time_travel".into()]));
    }

    #[tokio::test]
    async fn malformed_or_oversized_body_is_an_error() {
        assert_matches!(decode_body("[]"), Err(shared::Error::InvalidMessage(_)));
        let body = build_body(json!({"sql": "select 1"}));
        assert_eq!(decode_body(&body).unwrap().message.id, "run-1");
        assert_matches!(decode_body(&(body + &" ".repeat(16 << 20))), Err(shared::Error::Validation(_)));
    }

    #[test]
    fn run_starts_only_before_its_expiry() {
        let cancel_requests = CancelRequests::default();
        assert_eq!(admit_at("2026-12-31T23:59:59Z", &cancel_requests), Admission::Start);
        assert_matches!(
            admit_at(EXPIRES_AT, &cancel_requests),
            Admission::Skip(Disposition::DeadLetter { error }) if error.contains(EXPIRES_AT)
        );
    }

    #[test]
    fn cancellation_takes_precedence_over_expiry() {
        let cancel_requests = CancelRequests::default();
        let request = shared::broker::cancel::CancelRequest::new("run-1", 0, Default::default(), Timestamp::UNIX_EPOCH);
        cancel_requests.record_requests([request], std::time::Instant::now());
        assert_eq!(admit_at(EXPIRES_AT, &cancel_requests), Admission::Skip(Disposition::Cancelled));
    }
}
