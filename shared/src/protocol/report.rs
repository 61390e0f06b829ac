//! Reports: the run events that workers and dead-letter operations send to the store. They may arrive late, more than
//! once, or out of order.

use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::watermark::Watermark;
use crate::error::{Error, Result};

const BATCH_VERSION: u32 = 1;
/// Reports share a batch up to this size. A single report is at most about 800 KiB, which every broker accepts.
const MAX_BATCH_BYTES: usize = 128 << 10;
/// The maximum size of an externally published message that a report includes for the run history.
pub const MAX_REPORTED_BODY_BYTES: usize = 192 << 10;
pub const MAX_RESULT_ROWS: usize = 1000;
/// The maximum size of a [`ResultSet`] as JSON, including the column names.
pub const MAX_RESULT_BYTES: usize = 64 << 10;

/// Describes a run with [`Report::is_in_doubt`].
pub const IN_DOUBT_NOTE: &str = "the run may have committed (a redrive or rerun checks its receipt first)";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub id: String,
    pub task: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scheduled_for: Option<Timestamp>,
    /// The number of redrives before the event. For [`Event::Redriven`], it includes the reported redrive.
    #[serde(default, rename = "round")]
    pub redrive_count: u32,
    /// The 1-based attempt number since the last redrive, or 0 for an event outside any attempt.
    #[serde(default)]
    pub attempt: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Timestamp>,
    /// When the event occurred.
    pub at: Timestamp,
    /// The worker's host name and process id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
    /// The message body, if the store does not have it and it is at most [`MAX_REPORTED_BODY_BYTES`] long.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    /// When the effect was committed, by the clock of the worker that held the run's locks. Unset if the run left no
    /// receipt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub committed_at: Option<Timestamp>,
    /// Set if another run with the same receipt made the effect. `event` is then `Purged` for an original, and for a
    /// replacement `Succeeded` or, if its work differs, `Dead`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub committed_by: Option<Winner>,
    /// Whether the run may have committed although `event` is not `Succeeded`.
    #[serde(default, rename = "in_doubt", skip_serializing_if = "std::ops::Not::not")]
    pub is_in_doubt: bool,
    pub event: Event,
}

/// The run that committed first, of those that share a receipt.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Winner {
    #[serde(rename = "id")]
    pub run_id: String,
    /// Whether its work is that of the reporting run.
    #[serde(rename = "same_work")]
    pub is_same_work: bool,
    #[serde(rename = "outcome")]
    pub result: RunResult,
}

impl Report {
    /// Creates the report of a redrive or a purge, which belongs to no attempt and no worker.
    pub fn from_dead_letter_event(id: &str, task: &str, redrive_count: u32, event: Event, at: Timestamp) -> Self {
        Self {
            id: id.to_owned(),
            task: task.to_owned(),
            scheduled_for: None,
            redrive_count,
            attempt: 0,
            started_at: None,
            at,
            worker: None,
            body: None,
            committed_at: None,
            committed_by: None,
            is_in_doubt: false,
            event,
        }
    }

    /// Decodes a single report, such as the bytes of an [`UnreadableReport`] after an upgrade.
    pub fn decode(json: &[u8]) -> Result<Self> {
        serde_json::from_slice(json)
            .map_err(|error| Error::InvalidMessage(format!("the report cannot be decoded: {error}")))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// Sent only for a long-running attempt, and again whenever the number of copied rows has increased.
    Running {
        #[serde(rename = "rows")]
        row_count: u64,
    },
    Succeeded {
        #[serde(rename = "outcome")]
        result: RunResult,
        /// Whether an earlier delivery did the work, in which case `result` comes from its receipt.
        #[serde(rename = "duplicate")]
        is_duplicate: bool,
    },
    Retrying {
        error: String,
        next_at: Timestamp,
    },
    Dead {
        error: String,
    },
    /// A worker requeued the message during shutdown. The attempt does not count.
    Released,
    Cancelled,
    Redriven,
    Purged,
}

/// The result of a succeeded run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RunResult {
    pub rows_affected: u64,
    /// The rows of the last statement that returned any.
    #[serde(default, rename = "result", skip_serializing_if = "Option::is_none")]
    pub result_set: Option<ResultSet>,
    /// Set by a sync that read at least one value from its watermark columns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watermark: Option<Watermark>,
}

impl RunResult {
    pub fn from_rows_affected(rows_affected: u64) -> Self {
        Self { rows_affected, ..Self::default() }
    }
}

/// Query results as text, limited to [`MAX_RESULT_ROWS`] and [`MAX_RESULT_BYTES`].
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ResultSet {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Option<String>>>,
    /// The number of rows before truncation.
    #[serde(rename = "total")]
    pub total_row_count: u64,
    /// Whether rows, or the end of a value, were omitted.
    #[serde(rename = "cut")]
    pub is_truncated: bool,
}

/// The result of [`decode_batch`]. Both lists keep the order of the batch.
#[derive(Debug, Default, PartialEq)]
pub struct DecodedBatch {
    pub reports: Vec<Report>,
    pub unreadable: Vec<UnreadableReport>,
}

/// A report that this build cannot decode, such as one with an event from a newer worker.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UnreadableReport {
    /// The report's JSON, exactly as it was received.
    pub bytes: Vec<u8>,
    pub error: String,
}

#[derive(Deserialize)]
struct Batch<R> {
    v: u32,
    reports: Vec<R>,
}

/// Encodes `reports`, in order, into as few report queue bodies as [`MAX_BATCH_BYTES`] allows.
pub fn encode_batch<'a>(reports: impl IntoIterator<Item = &'a Report>) -> Vec<Bytes> {
    let mut batches: Vec<Vec<u8>> = Vec::new();
    let mut json = Vec::new();
    for report in reports {
        json.clear();
        serde_json::to_writer(&mut json, report).expect("serializing a report cannot fail");
        match batches.last_mut().filter(|batch| batch.len() + json.len() < MAX_BATCH_BYTES) {
            Some(batch) => {
                batch.push(b',');
                batch.extend_from_slice(&json);
            }
            None => batches.push(json.clone()),
        }
    }
    let prefix = format!(r#"{{"v":{BATCH_VERSION},"reports":["#);
    batches.into_iter().map(|batch| [prefix.as_bytes(), &batch, b"]}"].concat().into()).collect()
}

/// Decodes a report queue body. An unreadable report does not affect the others: the function fails only if `body` is
/// not a batch, or has an unsupported version.
pub fn decode_batch(body: &[u8]) -> Result<DecodedBatch> {
    // Decoding report by report scans the body twice, so it is only the fallback.
    if let Ok(Batch { v: BATCH_VERSION, reports }) = serde_json::from_slice(body) {
        return Ok(DecodedBatch { reports, unreadable: Vec::new() });
    }
    let batch: Batch<&RawValue> = serde_json::from_slice(body)
        .map_err(|error| Error::InvalidMessage(format!("the report batch cannot be decoded: {error}")))?;
    if batch.v != BATCH_VERSION {
        return Err(Error::UnsupportedVersion { format: "report batch", actual: batch.v, supported: "version 1" });
    }
    let mut decoded = DecodedBatch::default();
    for json in batch.reports.into_iter().map(|raw| raw.get().as_bytes()) {
        match Report::decode(json) {
            Ok(report) => decoded.reports.push(report),
            Err(error) => decoded.unreadable.push(UnreadableReport { bytes: json.to_vec(), error: error.to_string() }),
        }
    }
    Ok(decoded)
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    const RUNNING: &str =
        r#"{"id":"a","task":"t","round":2,"attempt":1,"at":"2020-08-31T09:05:00Z","event":{"running":{"rows":5}}}"#;
    const SUCCEEDED: &str = concat!(
        r#"{"id":"b","task":"t","round":0,"attempt":1,"at":"2020-08-31T09:05:00Z","event":{"succeeded":{"outcome":"#,
        r#"{"rows_affected":3,"result":{"columns":["c"],"rows":[[null]],"total":9,"cut":true},"#,
        r#""watermark":{"type":"number","value":"7"}},"duplicate":true}}}"#,
    );

    fn build_batch(reports: &[&str]) -> Vec<u8> {
        format!(r#"{{"v":1,"reports":[{}]}}"#, reports.join(",")).into_bytes()
    }

    #[test]
    fn a_batch_round_trips_with_its_wire_names() {
        let body = build_batch(&[RUNNING, SUCCEEDED]);
        let decoded = decode_batch(&body).unwrap();
        assert_eq!(decoded.unreadable, []);
        assert_eq!(encode_batch(&decoded.reports), [body]);
    }

    #[test]
    fn unreadable_reports_are_returned_verbatim_beside_the_others() {
        let unknown_event = r#"{"id":"c", "task":"t","at":"2020-08-31T09:05:00Z","event":{"waiting":{"n":1.50}}}"#;
        let decoded = decode_batch(&build_batch(&[RUNNING, unknown_event, "7", SUCCEEDED])).unwrap();
        assert_eq!(decoded.reports.iter().map(|report| &report.id).collect_vec(), ["a", "b"]);
        let unreadable = decoded.unreadable.iter().map(|report| &report.bytes).collect_vec();
        assert_eq!(unreadable, [unknown_event.as_bytes(), b"7"]);
        assert!(decoded.unreadable[0].error.contains("unknown variant `waiting`"));
    }

    #[test]
    fn a_malformed_or_newer_batch_is_an_error() {
        assert!(matches!(decode_batch(b"{\"v\":1"), Err(Error::InvalidMessage(_))));
        assert!(matches!(decode_batch(br#"{"v":2,"reports":[]}"#), Err(Error::UnsupportedVersion { actual: 2, .. })));
    }

    #[test]
    fn reports_are_split_into_batches_by_size() {
        let report =
            Report { body: Some("x".repeat(MAX_BATCH_BYTES / 3)), ..Report::decode(RUNNING.as_bytes()).unwrap() };
        let batches = encode_batch([&report; 5]);
        assert_eq!(batches.iter().map(|body| decode_batch(body).unwrap().reports.len()).collect_vec(), [2, 2, 1]);
    }
}
