//! The identity and lifetime of a receipt.

use std::borrow::Cow;
use std::time::Duration;

use jiff::Timestamp;
use shared::failpoint;
use shared::protocol::concurrency::next_position;
use shared::protocol::message::{LIFETIME, Message};
use shared::protocol::payload::Payload;

use super::records::ReceiptMetadata;
use super::work_hash::{compute_work_hash, hash_parts};
use crate::run_context::RunContext;

/// Allows for clock skew between workers.
const EXPIRY_MARGIN_SECONDS: i64 = 86_400;
/// A script's statements follow each other immediately, so after this idle time the worker has crashed or disconnected.
const MAX_SCRIPT_IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const MIN_IDLE_TIMEOUT_SECONDS: u64 = 5;
/// PostgreSQL stores the timeout as a 32-bit number of milliseconds.
const MAX_IDLE_TIMEOUT_SECONDS: u64 = 2_000_000;
/// The `name` column of markers. It is not a valid project name, so no project prunes those rows.
const MARKER_PROJECT: &str = "(last writers)";

#[derive(Clone, Default)]
pub struct Receipt<'a> {
    pub(super) project: &'a str,
    /// The key: the id of the first of the runs that share the receipt.
    id: Cow<'a, str>,
    /// The id of this run, if it differs from the key.
    pub(super) replacement_id: Option<&'a str>,
    pub(super) replaced_at: Option<Timestamp>,
    pub(super) redrive_count: u32,
    pub(super) work_hash: u128,
    pub(super) work_digest: Option<&'a str>,
    /// True if the order of this run's commit matters, so that a duplicate delivery must be able to report its time.
    records_time: bool,
    /// Unix time in seconds after which the receipt may be pruned.
    pub(super) expires_at: i64,
    /// Idle time after which the server terminates the session that has locked the receipt.
    pub(super) idle_timeout_seconds: Option<u64>,
}

impl<'a> Receipt<'a> {
    pub fn new(run: &'a RunContext, project: &'a str, now: Timestamp) -> Self {
        let message = &run.message;
        // A delivery that starts just before the expiry may take its whole timeout to reach the receipt.
        let margin_seconds = message.timeout.0.as_secs() as i64 + EXPIRY_MARGIN_SECONDS;
        let key = get_receipt_key(message);
        let id = match failpoint::is_enabled("no_receipts") {
            true => format!("{:x}", fastrand::u128(..)).into(),
            false => key.into(),
        };
        Self {
            project,
            id,
            replacement_id: (key != message.id).then_some(&message.id),
            replaced_at: message.replaced_at,
            redrive_count: run.headers.redrive_count,
            work_hash: compute_work_hash(message),
            work_digest: message.work_digest.as_deref(),
            records_time: run.concurrency().is_some(),
            expires_at: message.expires_at.unwrap_or(now + LIFETIME).as_second() + margin_seconds,
            idle_timeout_seconds: Some(compute_idle_timeout_seconds(message)),
        }
    }

    /// Returns a marker: a receipt that is keyed by `subject` instead of a run id, and does not expire.
    pub fn new_marker(project: &str, subject: &str) -> Receipt<'static> {
        let id = format!("{:032x}", hash_parts(&[project.as_bytes(), b"\0", subject.as_bytes()]));
        Receipt { project: MARKER_PROJECT, id: id.into(), ..Receipt::default() }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// Unix time in seconds; `None` for a marker.
    pub fn expires_at(&self) -> Option<i64> {
        (!self.is_marker()).then_some(self.expires_at)
    }

    pub fn is_marker(&self) -> bool {
        self.project == MARKER_PROJECT
    }

    /// Returns the key of the receipt's session lock. A collision only makes two runs wait for each other.
    pub fn compute_lock_key(&self) -> i64 {
        compute_lock_key(self.project, &self.id)
    }

    /// Returns what the receipt stores about this run if it is written now. For most runs that is nothing.
    pub(super) fn build_metadata(&self) -> ReceiptMetadata {
        ReceiptMetadata {
            run_id: self.replacement_id.map(str::to_owned),
            replaced_at: self.replaced_at,
            work_digest: self.work_digest.map(str::to_owned),
            written_at: self.records_time.then(next_position),
            ..ReceiptMetadata::default()
        }
    }
}

/// Like [`Message::receipt_key`], unless a fault test has switched sharing off.
pub fn get_receipt_key(message: &Message) -> &str {
    if failpoint::is_enabled("no_shared_receipts") { &message.id } else { message.receipt_key() }
}

/// Returns a non-negative hash of `project` and `subject`.
pub(super) fn compute_lock_key(project: &str, subject: &str) -> i64 {
    (hash_parts(&[project.as_bytes(), b"\0", subject.as_bytes()]) >> 64) as i64 & i64::MAX
}

/// Returns how long a session of `message` may be idle while it holds a lock.
pub(super) fn compute_idle_timeout_seconds(message: &Message) -> u64 {
    let idle_timeout = match message.payload {
        Payload::Sql(_) => message.timeout.0.min(MAX_SCRIPT_IDLE_TIMEOUT),
        // The target session of a sync is idle while it waits for the source.
        Payload::Sync(_) | Payload::Http(_) | Payload::Kafka(_) => message.timeout.0,
    };
    idle_timeout.as_secs().clamp(MIN_IDLE_TIMEOUT_SECONDS, MAX_IDLE_TIMEOUT_SECONDS)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::test_support::build_run;

    #[test]
    fn run_receipt_matches_version_0_1_0() {
        let run = build_run(json!({"sql": "select 1", "expires_at": "2027-01-01T00:00:00Z"}));
        let receipt = Receipt::new(&run, "shop", Timestamp::UNIX_EPOCH);
        assert_eq!(receipt.id(), "run-1");
        assert_eq!(receipt.compute_lock_key(), 61227194471431939);
        assert_eq!(receipt.expires_at(), Some(1798855200));
        assert_eq!(receipt.idle_timeout_seconds, Some(30));
    }

    #[test]
    fn marker_matches_version_0_1_0() {
        let marker = Receipt::new_marker("shop", "t\0\"public\".\"orders\"");
        assert_eq!((marker.project, marker.id()), ("(last writers)", "114467131a1cae9e66790c0cbc4b5905"));
        assert_eq!(marker.compute_lock_key(), 923532145692640193);
        assert_eq!((marker.work_hash, marker.expires_at()), (0, None));
        assert_eq!(Receipt::new_marker("", "orders").compute_lock_key(), 4258837163258494645);
    }

    #[test]
    fn sync_session_may_be_idle_for_the_whole_timeout() {
        let run = build_run(json!({"kind": "sync", "sql": "select 1", "into": {"datasource": "mart", "table": "t"}}));
        assert_eq!(Receipt::new(&run, "shop", Timestamp::UNIX_EPOCH).idle_timeout_seconds, Some(7200));
    }
}
