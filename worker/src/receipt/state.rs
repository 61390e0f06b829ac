//! The states in which a run can find its receipt, which another run may have written.

use jiff::Timestamp;
use shared::protocol::report::{RunResult, Winner};

use super::receipt::Receipt;
use super::records::{ReceiptMetadata, decode_redis_record, encode_redis_record, hash_run_id};
use crate::error::{ErrorClass, RunError};
use crate::run_context::Completion;

/// What the database stores under a receipt's key.
#[derive(Debug, Clone, PartialEq)]
pub enum ReceiptState {
    Absent,
    Started(StartedReceipt),
    Completed(Completion),
    /// This run's id was used for other work.
    HashMismatch,
}

/// The last attempt at non-transactional work, which has not completed.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct StartedReceipt {
    pub(super) work_hash: u128,
    pub(super) metadata: ReceiptMetadata,
    /// Identifies the attempt.
    pub(super) token: u64,
    pub(super) redrive_count: u32,
    /// The number of leading statements that are known to have been applied.
    pub(super) completed_statements: usize,
}

/// The outcome of claiming a receipt.
#[derive(Debug, Clone, PartialEq)]
pub enum ClaimOutcome {
    /// This attempt owns the receipt, and must do the work.
    Acquired,
    /// An earlier delivery of this run, or another run that shares the receipt, made the effect.
    AlreadyCompleted(Box<Completion>),
}

/// The error for [`ReceiptState::HashMismatch`].
pub fn hash_mismatch_error() -> RunError {
    RunError::new(
        ErrorClass::PartiallyApplied,
        "a run with this id and other SQL has already taken effect; different work needs an id of its own",
    )
}

impl ReceiptState {
    /// Returns `None` if the receipt is absent or only started.
    pub fn into_completion(self) -> Result<Option<Completion>, RunError> {
        match self {
            Self::Completed(completion) => Ok(Some(completion)),
            Self::Absent | Self::Started(_) => Ok(None),
            Self::HashMismatch => Err(hash_mismatch_error()),
        }
    }
}

impl Receipt<'_> {
    /// Returns the value that stores this receipt, completed with `result`, in Redis.
    pub fn encode_for_redis(&self, result: RunResult) -> String {
        encode_redis_record(self.work_hash, self.build_metadata(), result)
    }

    /// Interprets the value of this receipt's key in Redis.
    pub fn decode_from_redis(&self, json: &str) -> serde_json::Result<ReceiptState> {
        let (work_hash, metadata, result) = decode_redis_record(json)?;
        Ok(self.evaluate_completed(work_hash, &metadata, result))
    }

    /// Compares this run with the one that completed the stored receipt.
    pub(super) fn evaluate_completed(
        &self,
        work_hash: u128,
        metadata: &ReceiptMetadata,
        result: RunResult,
    ) -> ReceiptState {
        let (is_own, is_same_work) = (self.is_written_by_this_run(metadata), self.is_same_work(work_hash, metadata));
        if is_own && !is_same_work {
            return ReceiptState::HashMismatch;
        }
        let build_winner =
            || Winner { run_id: self.get_writer_id(metadata).to_owned(), is_same_work, result: result.clone() };
        let is_winner_newer = match (self.replacement_id, self.replaced_at) {
            (None, _) => true,
            (Some(_), replaced_at) => replaced_at.is_some() && replaced_at < metadata.replaced_at,
        };
        let written_at = metadata.written_at.and_then(|microsecond| Timestamp::from_microsecond(microsecond).ok());
        ReceiptState::Completed(Completion {
            is_duplicate: true,
            committed_at: written_at.or_else(|| Some(shared::clock::now())),
            committed_by: (!is_own).then(build_winner),
            is_superseded: !is_own && is_winner_newer,
            result,
        })
    }

    pub(super) fn evaluate_started(&self, started: StartedReceipt) -> ReceiptState {
        if self.is_written_by_this_run(&started.metadata) && !self.is_same_work(started.work_hash, &started.metadata) {
            return ReceiptState::HashMismatch;
        }
        ReceiptState::Started(started)
    }

    /// Whether an operator has asked for `started` to run again: each redrive and each replacement allows that once.
    pub(super) fn may_restart(&self, started: &StartedReceipt) -> bool {
        let attempts = self.list_attempts(started);
        let own_attempts = attempts.iter().filter(|(run_id, _)| self.is_this_run(run_id));
        match own_attempts.map(|(_, redrive_count)| *redrive_count).max() {
            Some(started_redrive_count) => self.redrive_count > started_redrive_count,
            None => self.redrive_count > 0 || self.replacement_id.is_some(),
        }
    }

    /// Returns the id and redrive count of each run that has started the work. A run may appear more than once.
    pub(super) fn list_attempts(&self, started: &StartedReceipt) -> Vec<(String, u32)> {
        let last_attempt = (self.get_writer_id(&started.metadata).to_owned(), started.redrive_count);
        started.metadata.earlier_attempts.iter().cloned().chain([last_attempt]).collect()
    }

    pub(super) fn is_same_work(&self, work_hash: u128, metadata: &ReceiptMetadata) -> bool {
        work_hash == self.work_hash
            || (self.work_digest.is_some() && self.work_digest == metadata.work_digest.as_deref())
    }

    pub(super) fn is_written_by_this_run(&self, metadata: &ReceiptMetadata) -> bool {
        self.is_this_run(self.get_writer_id(metadata))
    }

    /// A receipt names its writer only if that is a replacement. Otherwise the writer's id is the receipt's key.
    pub(super) fn get_writer_id<'a>(&'a self, metadata: &'a ReceiptMetadata) -> &'a str {
        metadata.run_id.as_deref().unwrap_or(self.id())
    }

    pub(super) fn is_this_run(&self, stored_id: &str) -> bool {
        let run_id = self.replacement_id.unwrap_or(self.id());
        stored_id == run_id || stored_id == hash_run_id(run_id)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::run_context::RunContext;
    use crate::test_support::build_run;

    /// Builds the replacement of the run `a` that was created at `second`.
    fn build_replacement(second: u8, sql: &str) -> RunContext {
        let replaced_at = format!("2027-01-01T00:00:{second:02}Z");
        build_run(json!({"id": format!("r{second}"), "receipt_id": "a", "replaced_at": replaced_at, "sql": sql}))
    }

    fn build_original(sql: &str) -> RunContext {
        build_run(json!({"id": "a", "sql": sql}))
    }

    fn build_receipt(run: &RunContext) -> Receipt<'_> {
        Receipt::new(run, "shop", Timestamp::UNIX_EPOCH)
    }

    /// Returns the winner's id, whether its work is the same, and whether it supersedes `loser`.
    fn compare_runs(winner: &RunContext, loser: &RunContext) -> Value {
        let stored = build_receipt(winner);
        let state =
            build_receipt(loser).evaluate_completed(stored.work_hash, &stored.build_metadata(), RunResult::default());
        let completion = state.into_completion().unwrap().unwrap();
        json!(completion.committed_by.map(|winner| (winner.run_id, winner.is_same_work, completion.is_superseded)))
    }

    #[test]
    fn only_a_newer_winner_supersedes_a_run() {
        let (original, first, second) = (build_original("x"), build_replacement(1, "x"), build_replacement(2, "y"));
        assert_eq!(compare_runs(&first, &first), Value::Null);
        assert_eq!(compare_runs(&original, &first), json!(["a", true, false]));
        assert_eq!(compare_runs(&second, &original), json!(["r2", false, true]));
        assert_eq!(compare_runs(&second, &first), json!(["r2", false, true]));
        assert_eq!(compare_runs(&first, &second), json!(["r1", false, false]));
    }

    #[test]
    fn equal_digests_are_the_same_work() {
        let (mut original, mut replacement) = (build_original("x > 1"), build_replacement(1, "x > 2"));
        replacement.message.work_digest = Some("d".into());
        assert_eq!(compare_runs(&original, &replacement), json!(["a", false, false]));
        original.message.work_digest = Some("d".into());
        assert_eq!(compare_runs(&original, &replacement), json!(["a", true, false]));
    }

    #[test]
    fn each_redrive_and_each_replacement_may_restart_once() {
        let earlier_attempts = vec![("a".into(), 1), ("r1".into(), 0)];
        let metadata = ReceiptMetadata { run_id: Some("r2".into()), earlier_attempts, ..ReceiptMetadata::default() };
        let started = StartedReceipt { metadata, ..StartedReceipt::default() };
        for (mut run, redrive_count, expected) in [
            (build_original("x"), 1, false),
            (build_original("x"), 2, true),
            (build_replacement(1, "x"), 0, false),
            (build_replacement(2, "x"), 0, false),
            (build_replacement(2, "x"), 1, true),
            (build_replacement(3, "x"), 0, true),
        ] {
            run.headers.redrive_count = redrive_count;
            assert_eq!(build_receipt(&run).may_restart(&started), expected, "{} {redrive_count}", run.message.id);
        }
    }
}
