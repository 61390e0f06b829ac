//! The entries of an append-only receipt log: their stored format, and the receipt state that is computed from them.

use std::collections::HashSet;

use itertools::Itertools;
use shared::protocol::report::RunResult;

use super::receipt::Receipt;
use super::records::{ReceiptMetadata, decode_result, encode_result, hash_run_id};
use super::state::{ReceiptState, StartedReceipt};
use crate::driver::{LogRecord, MAX_LOG_RESULT_BYTES};

const FORMAT_VERSION: &str = "1";
const PROGRESS_TAG: &str = "steps";
const COMPLETED_TAG: &str = "done";
const WITHDRAWN_TAG: &str = "withdrawn";

#[derive(Debug, Clone, PartialEq)]
pub enum LogEntryKind {
    /// The attempt has started, and has applied this many statements.
    Progress(usize),
    Completed(RunResult),
    /// The attempt changed nothing, and its earlier entries are ignored.
    Withdrawn,
}

/// Stored as `1-{token:x}-{redrive_count}-{work_hash:x}-{expires_at}-{tag}-{count}`, beside the result's JSON.
#[derive(Debug, Clone, PartialEq)]
pub struct LogEntry {
    /// Identifies the attempt that wrote the entry.
    pub token: u64,
    pub redrive_count: u32,
    pub work_hash: u128,
    /// Unix time in seconds.
    pub expires_at: i64,
    pub kind: LogEntryKind,
    /// Takes the place of the result in an attempt's first entry, and in an entry that moves its deadline.
    pub metadata: ReceiptMetadata,
}

impl LogEntry {
    pub fn new(token: u64, redrive_count: u32, work_hash: u128, expires_at: i64, kind: LogEntryKind) -> Self {
        Self { token, redrive_count, work_hash, expires_at, kind, metadata: ReceiptMetadata::default() }
    }

    pub fn format_text(&self) -> String {
        let Self { token, redrive_count, work_hash, expires_at, kind, .. } = self;
        let (tag, count) = match kind {
            LogEntryKind::Progress(statement_count) => (PROGRESS_TAG, *statement_count as u64),
            LogEntryKind::Completed(result) => (COMPLETED_TAG, result.rows_affected),
            LogEntryKind::Withdrawn => (WITHDRAWN_TAG, 0),
        };
        format!("{FORMAT_VERSION}-{token:x}-{redrive_count}-{work_hash:x}-{expires_at}-{tag}-{count}")
    }

    pub fn to_record(&self) -> LogRecord {
        let result = match &self.kind {
            LogEntryKind::Completed(result) => encode_result(result, &ReceiptMetadata::default()),
            LogEntryKind::Progress(_) | LogEntryKind::Withdrawn => self.encode_metadata(),
        };
        LogRecord { entry: self.format_text(), result }
    }

    /// A store may drop a long value, so this omits the digest, and then shortens the run id, as far as necessary.
    fn encode_metadata(&self) -> Option<String> {
        let is_too_long =
            |metadata: &ReceiptMetadata| metadata.encode().is_some_and(|json| json.len() > MAX_LOG_RESULT_BYTES);
        let mut metadata = self.metadata.clone();
        if is_too_long(&metadata) {
            metadata.work_digest = None;
        }
        if is_too_long(&metadata) {
            metadata.run_id = metadata.run_id.as_deref().map(hash_run_id);
        }
        metadata.encode()
    }

    /// Returns `None` if `text` is malformed or has another format version.
    pub fn parse(text: &str, result_json: Option<&str>) -> Option<Self> {
        let [FORMAT_VERSION, token, redrive_count, work_hash, expires_at, tag, count] =
            text.split('-').collect_array()?
        else {
            return None;
        };
        Some(Self {
            token: u64::from_str_radix(token, 16).ok()?,
            redrive_count: redrive_count.parse().ok()?,
            work_hash: u128::from_str_radix(work_hash, 16).ok()?,
            expires_at: expires_at.parse().ok()?,
            kind: match tag {
                PROGRESS_TAG => LogEntryKind::Progress(count.parse().ok()?),
                COMPLETED_TAG => LogEntryKind::Completed(decode_result(count.parse().ok()?, result_json)),
                WITHDRAWN_TAG => LogEntryKind::Withdrawn,
                _ => return None,
            },
            metadata: ReceiptMetadata::decode(result_json),
        })
    }
}

/// One receipt's entries, ordered by `redrive_count`, without those of withdrawn attempts.
pub struct LogSnapshot {
    entries: Vec<LogEntry>,
}

impl LogSnapshot {
    pub fn new(mut entries: Vec<LogEntry>) -> Self {
        let withdrawals = entries.iter().filter(|entry| entry.kind == LogEntryKind::Withdrawn);
        let withdrawn_tokens: HashSet<u64> = withdrawals.map(|entry| entry.token).collect();
        entries.retain(|entry| !withdrawn_tokens.contains(&entry.token));
        entries.sort_by_key(|entry| entry.redrive_count);
        Self { entries }
    }

    pub fn entries(&self) -> &[LogEntry] {
        &self.entries
    }

    /// Returns the latest completion, or else the furthest progress of the latest attempt.
    pub fn compute_state(&self, receipt: &Receipt) -> ReceiptState {
        for entry in self.entries.iter().rev() {
            if let LogEntryKind::Completed(result) = &entry.kind {
                return receipt.evaluate_completed(
                    entry.work_hash,
                    &self.describe_attempt(entry).metadata,
                    result.clone(),
                );
            }
        }
        let first_entries = self.entries.iter().unique_by(|entry| entry.token);
        let mut attempts = first_entries.map(|entry| self.describe_attempt(entry)).collect_vec();
        attempts
            .sort_by_key(|attempt| (attempt.metadata.written_at, attempt.redrive_count, attempt.completed_statements));
        let Some(mut last_attempt) = attempts.pop() else { return ReceiptState::Absent };
        last_attempt.metadata.earlier_attempts =
            attempts.iter().flat_map(|attempt| receipt.list_attempts(attempt)).collect();
        receipt.evaluate_started(last_attempt)
    }

    /// Combines all the entries of the attempt that wrote `entry`.
    fn describe_attempt(&self, &LogEntry { token, redrive_count, work_hash, .. }: &LogEntry) -> StartedReceipt {
        let entries = self.entries.iter().filter(|entry| entry.token == token);
        let progress_counts = entries.clone().filter_map(|entry| match entry.kind {
            LogEntryKind::Progress(count) => Some(count),
            LogEntryKind::Completed(_) | LogEntryKind::Withdrawn => None,
        });
        let all_metadata = entries.map(|entry| &entry.metadata);
        let first_metadata = all_metadata.clone().find(|metadata| metadata.written_at.is_some());
        let deadline = all_metadata.filter_map(|metadata| metadata.deadline).min();
        let metadata = ReceiptMetadata { deadline, ..first_metadata.cloned().unwrap_or_default() };
        let completed_statements = progress_counts.max().unwrap_or(0);
        StartedReceipt { work_hash, metadata, token, redrive_count, completed_statements }
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::LogEntryKind::{Completed, Progress, Withdrawn};
    use super::*;

    const WORK_HASH: u128 = 0xabc;

    fn build_entry(token: u64, redrive_count: u32, kind: LogEntryKind) -> LogEntry {
        LogEntry::new(token, redrive_count, WORK_HASH, 1798855200, kind)
    }

    fn compute_state(entries: Vec<LogEntry>, work_hash: u128) -> ReceiptState {
        let mut receipt = Receipt::default();
        receipt.work_hash = work_hash;
        LogSnapshot::new(entries).compute_state(&receipt)
    }

    #[test]
    fn entry_text_keeps_its_format() {
        for (kind, expected) in [
            (Progress(12), "1-ff-10-abc-1798855200-steps-12"),
            (Completed(RunResult::from_rows_affected(34)), "1-ff-10-abc-1798855200-done-34"),
            (Withdrawn, "1-ff-10-abc-1798855200-withdrawn-0"),
        ] {
            let entry = build_entry(255, 10, kind);
            assert_eq!(entry.to_record().entry, expected);
            assert_eq!(LogEntry::parse(expected, None), Some(entry));
        }
    }

    #[test]
    fn unknown_version_tag_or_field_count_is_rejected() {
        for text in ["2-ff-0-abc-1-steps-0", "1-ff-0-abc-1-paused-0", "1-ff-0-abc-1-steps", "1-ff-0-abc-1-steps-0-0"] {
            assert_eq!(LogEntry::parse(text, None), None, "{text}");
        }
    }

    #[test]
    fn state_is_the_furthest_progress_of_the_latest_redrive() {
        let entries =
            vec![build_entry(2, 1, Progress(1)), build_entry(1, 0, Progress(5)), build_entry(2, 1, Progress(0))];
        assert_matches!(
            compute_state(entries, WORK_HASH),
            ReceiptState::Started(StartedReceipt { redrive_count: 1, completed_statements: 1, .. })
        );
    }

    #[test]
    fn completion_takes_precedence_over_progress() {
        let result = RunResult::from_rows_affected(1);
        let entries = vec![build_entry(1, 0, Completed(result.clone())), build_entry(2, 1, Progress(0))];
        assert_eq!(compute_state(entries.clone(), WORK_HASH).into_completion().unwrap().unwrap().result, result);
        assert_eq!(compute_state(entries, WORK_HASH + 1), ReceiptState::HashMismatch);
    }

    #[test]
    fn withdrawal_excludes_the_entries_of_its_attempt() {
        let entries = vec![build_entry(1, 0, Progress(0)), build_entry(1, 0, Withdrawn)];
        assert_eq!(compute_state(entries, WORK_HASH + 1), ReceiptState::Absent);
    }

    #[test]
    fn long_run_id_is_stored_as_its_hash() {
        let run_id = "r".repeat(255);
        let metadata = ReceiptMetadata { run_id: Some(run_id.clone()), ..ReceiptMetadata::default() };
        let record = LogEntry { metadata, ..build_entry(1, 0, Progress(0)) }.to_record();
        assert_eq!(ReceiptMetadata::decode(record.result.as_deref()).run_id, Some(hash_run_id(&run_id)));
    }
}
