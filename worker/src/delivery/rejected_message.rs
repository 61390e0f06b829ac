//! The fields that can still be read from a body that failed to decode.

use jiff::Timestamp;
use shared::protocol::identity::{MessageIdentity, parse_scheduled_for};
use shared::telemetry::metrics::UNKNOWN_TASK;

pub struct RejectedMessage {
    pub identity: MessageIdentity,
    /// `None` unless the message was rejected for an unsupported feature.
    pub scheduled_for: Option<Timestamp>,
    /// True if the body has a supported format version, and requires a feature that this worker lacks.
    has_unsupported_feature: bool,
}

impl RejectedMessage {
    /// `error` is the reason that `body` failed to decode.
    pub fn new(body: &[u8], error: &shared::Error) -> Self {
        let has_unsupported_feature = matches!(error, shared::Error::UnsupportedFeatures(_));
        Self {
            identity: MessageIdentity::from_body(body),
            scheduled_for: has_unsupported_feature.then(|| parse_scheduled_for(body)).flatten(),
            has_unsupported_feature,
        }
    }

    /// The `task` label of the dead letter's metrics: [`UNKNOWN_TASK`] for a malformed message.
    pub fn task_label(&self) -> &str {
        self.identity.task().filter(|_| self.has_unsupported_feature).unwrap_or(UNKNOWN_TASK)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use shared::protocol::message::Message;

    use super::*;
    use crate::test_support::build_body;

    const SCHEDULED_FOR: &str = "2027-01-01T00:00:00Z";

    fn reject_body(body: &str) -> RejectedMessage {
        RejectedMessage::new(body.as_bytes(), &Message::decode(body.as_bytes()).unwrap_err())
    }

    #[test]
    fn message_with_an_unsupported_feature_keeps_its_task_and_scheduled_time() {
        for (prefix, kind) in [("", "sql"), ("", "unknown_kind"), ("\u{feff}", "sql")] {
            let fields = json!({"v": 2, "requires": ["x"], "kind": kind, "scheduled_for": SCHEDULED_FOR});
            let rejected = reject_body(&format!("{prefix}{}", build_body(fields)));
            assert_eq!((rejected.task_label(), rejected.scheduled_for), ("t", SCHEDULED_FOR.parse().ok()), "{kind}");
        }
    }

    #[test]
    fn malformed_message_counts_under_the_unknown_task() {
        for fields in [
            json!({"timeout": 5, "scheduled_for": SCHEDULED_FOR}),
            json!({"v": 3, "scheduled_for": SCHEDULED_FOR}),
            json!({"v": 2, "requires": ["x"], "task": "", "scheduled_for": "invalid"}),
        ] {
            let rejected = reject_body(&build_body(fields));
            assert_eq!((rejected.task_label(), rejected.scheduled_for), (UNKNOWN_TASK, None));
        }
    }
}
