//! The JSON that receipts store in users' databases.
//!
//! Workers of other versions read these records, so every name is pinned, and no type from another module is
//! serialized directly.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use shared::protocol::report::{ResultSet, RunResult};
use shared::protocol::watermark::{Watermark, WatermarkType};

use super::work_hash::hash_parts;

const REDIS_RECORD_VERSION: u32 = 1;

/// Describes the run that wrote a receipt. It shares the JSON object of the result, so it needs no column of its own.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ReceiptMetadata {
    /// Unset if it is the receipt's key. May be the result of [`hash_run_id`].
    #[serde(rename = "run", skip_serializing_if = "Option::is_none")]
    pub run_id: Option<String>,
    #[serde(rename = "since", skip_serializing_if = "Option::is_none")]
    #[serde(with = "jiff::fmt::serde::timestamp::microsecond::optional")]
    pub replaced_at: Option<Timestamp>,
    #[serde(rename = "digest", skip_serializing_if = "Option::is_none")]
    pub work_digest: Option<String>,
    /// Unix time in microseconds.
    #[serde(rename = "at", skip_serializing_if = "Option::is_none")]
    pub written_at: Option<i64>,
    /// In a started receipt: the id and redrive count of the runs that started the work before.
    #[serde(rename = "earlier", skip_serializing_if = "Vec::is_empty")]
    pub earlier_attempts: Vec<(String, u32)>,
    /// In a log: the Unix time in seconds until which the attempt may be executing.
    #[serde(rename = "until", skip_serializing_if = "Option::is_none")]
    pub deadline: Option<i64>,
}

impl ReceiptMetadata {
    /// Returns `None` if no field is set.
    pub fn encode(&self) -> Option<String> {
        (*self != Self::default()).then(|| to_json(self))
    }

    pub fn decode(json: Option<&str>) -> Self {
        json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }
}

/// Returns the stand-in for a `run_id` that is too long to store.
pub(super) fn hash_run_id(run_id: &str) -> String {
    format!("#{:032x}", hash_parts(&[run_id.as_bytes()]))
}

#[derive(Serialize, Deserialize)]
struct RunResultRecord {
    #[serde(rename = "rows_affected")]
    rows_affected: u64,
    #[serde(rename = "result", default, skip_serializing_if = "Option::is_none")]
    result_set: Option<ResultSetRecord>,
    #[serde(rename = "watermark", default, skip_serializing_if = "Option::is_none")]
    watermark: Option<WatermarkRecord>,
}

#[derive(Serialize, Deserialize)]
struct ResultSetRecord {
    #[serde(rename = "columns")]
    columns: Vec<String>,
    #[serde(rename = "rows")]
    rows: Vec<Vec<Option<String>>>,
    #[serde(rename = "total")]
    total_row_count: u64,
    #[serde(rename = "cut")]
    is_truncated: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", content = "value")]
enum WatermarkRecord {
    #[serde(rename = "number")]
    Number(String),
    #[serde(rename = "text")]
    Text(String),
    #[serde(rename = "time")]
    Time(String),
    #[serde(rename = "instant")]
    Instant(String),
}

impl From<RunResult> for RunResultRecord {
    fn from(RunResult { rows_affected, result_set, watermark }: RunResult) -> Self {
        let result_set = result_set.map(|ResultSet { columns, rows, total_row_count, is_truncated }| ResultSetRecord {
            columns,
            rows,
            total_row_count,
            is_truncated,
        });
        let watermark = watermark.map(|Watermark { value_type, value }| match value_type {
            WatermarkType::Number => WatermarkRecord::Number(value),
            WatermarkType::Text => WatermarkRecord::Text(value),
            WatermarkType::Time => WatermarkRecord::Time(value),
            WatermarkType::Instant => WatermarkRecord::Instant(value),
        });
        Self { rows_affected, result_set, watermark }
    }
}

impl From<RunResultRecord> for RunResult {
    fn from(RunResultRecord { rows_affected, result_set, watermark }: RunResultRecord) -> Self {
        let result_set = result_set.map(|ResultSetRecord { columns, rows, total_row_count, is_truncated }| ResultSet {
            columns,
            rows,
            total_row_count,
            is_truncated,
        });
        let watermark = watermark.map(|record| match record {
            WatermarkRecord::Number(value) => Watermark { value_type: WatermarkType::Number, value },
            WatermarkRecord::Text(value) => Watermark { value_type: WatermarkType::Text, value },
            WatermarkRecord::Time(value) => Watermark { value_type: WatermarkType::Time, value },
            WatermarkRecord::Instant(value) => Watermark { value_type: WatermarkType::Instant, value },
        });
        Self { rows_affected, result_set, watermark }
    }
}

/// Returns the value of a receipt's `result` column. It omits a `result` that the `rows_affected` column describes fully.
pub(super) fn encode_result(result: &RunResult, metadata: &ReceiptMetadata) -> Option<String> {
    #[derive(Serialize)]
    struct Record<'a> {
        #[serde(flatten)]
        result: RunResultRecord,
        #[serde(flatten)]
        metadata: &'a ReceiptMetadata,
    }

    let has_details = result.result_set.is_some() || result.watermark.is_some();
    if has_details { Some(to_json(&Record { result: result.clone().into(), metadata })) } else { metadata.encode() }
}

/// Inverts [`encode_result`]. Falls back to `rows_affected` if `json` is absent or invalid.
pub(super) fn decode_result(rows_affected: u64, json: Option<&str>) -> RunResult {
    let record = json.and_then(|json| serde_json::from_str::<RunResultRecord>(json).ok());
    record.map_or(RunResult::from_rows_affected(rows_affected), RunResult::from)
}

fn to_json(record: &impl Serialize) -> String {
    serde_json::to_string(record).expect("records contain only strings, numbers and booleans")
}

/// The value of a receipt's key in Redis.
#[derive(Serialize, Deserialize)]
struct RedisReceiptRecord {
    #[serde(rename = "v")]
    version: u32,
    #[serde(rename = "work_hash")]
    work_hash: String,
    #[serde(rename = "outcome")]
    result: RunResultRecord,
    #[serde(flatten)]
    metadata: ReceiptMetadata,
}

pub(super) fn encode_redis_record(work_hash: u128, metadata: ReceiptMetadata, result: RunResult) -> String {
    let (version, work_hash) = (REDIS_RECORD_VERSION, format!("{work_hash:032x}"));
    to_json(&RedisReceiptRecord { version, work_hash, result: result.into(), metadata })
}

/// Inverts [`encode_redis_record`].
pub(super) fn decode_redis_record(json: &str) -> serde_json::Result<(u128, ReceiptMetadata, RunResult)> {
    let RedisReceiptRecord { work_hash, result, metadata, .. } = serde_json::from_str(json)?;
    Ok((parse_work_hash(&work_hash), metadata, result.into()))
}

/// Reads invalid `text` as a hash that no work has.
pub(super) fn parse_work_hash(text: &str) -> u128 {
    u128::from_str_radix(text, 16).unwrap_or(u128::MAX)
}

/// Identifies the run that last wrote a sync's target table. It is stored as the one-row result of a marker.
#[derive(Debug, Clone, PartialEq)]
pub struct LastWriteRecord {
    pub scheduled_for: Timestamp,
    pub committed_at: Timestamp,
    /// The run's `into.where`.
    pub filter: Option<String>,
}

impl LastWriteRecord {
    pub fn to_result(&self) -> RunResult {
        let cells = [
            ("scheduled_for", Some(self.scheduled_for.to_string())),
            ("committed_at", Some(self.committed_at.to_string())),
            ("where", self.filter.clone()),
        ];
        let present_cells = cells.into_iter().filter(|(_, value)| value.is_some());
        let (columns, row) = present_cells.map(|(name, value)| (name.to_owned(), value)).unzip();
        let result_set = ResultSet { columns, rows: vec![row], total_row_count: 1, is_truncated: false };
        RunResult { result_set: Some(result_set), ..RunResult::default() }
    }

    /// Inverts [`Self::to_result`]. Returns `None` if `result` has another shape.
    pub fn from_result(result: &RunResult) -> Option<Self> {
        let row = result.result_set.as_ref()?.rows.first()?;
        let get_cell = |index: usize| row.get(index)?.as_deref();
        Some(Self {
            scheduled_for: get_cell(0)?.parse().ok()?,
            committed_at: get_cell(1)?.parse().ok()?,
            filter: get_cell(2).map(str::to_owned),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_round_trip(result: RunResult, expected_json: &str) {
        assert_eq!(encode_result(&result, &ReceiptMetadata::default()).as_deref(), Some(expected_json));
        assert_eq!(decode_result(0, Some(expected_json)), result);
    }

    #[test]
    fn result_set_json_matches_version_0_1_0() {
        let result_set = ResultSet {
            columns: vec!["a".into(), "b".into()],
            rows: vec![vec![Some("茶".into()), None]],
            total_row_count: 7,
            is_truncated: true,
        };
        assert_round_trip(
            RunResult { rows_affected: 3, result_set: Some(result_set), watermark: None },
            r#"{"rows_affected":3,"result":{"columns":["a","b"],"rows":[["茶",null]],"total":7,"cut":true}}"#,
        );
    }

    #[test]
    fn watermark_json_matches_version_0_1_0() {
        for (value_type, name) in [
            (WatermarkType::Number, "number"),
            (WatermarkType::Text, "text"),
            (WatermarkType::Time, "time"),
            (WatermarkType::Instant, "instant"),
        ] {
            let watermark = Some(Watermark { value_type, value: "1".into() });
            assert_round_trip(
                RunResult { rows_affected: 3, result_set: None, watermark },
                &format!(r#"{{"rows_affected":3,"watermark":{{"type":"{name}","value":"1"}}}}"#),
            );
        }
    }

    #[test]
    fn row_count_alone_needs_no_json() {
        let result = RunResult::from_rows_affected(5);
        assert_eq!(encode_result(&result, &ReceiptMetadata::default()), None);
        for json in [None, Some(""), Some("null")] {
            assert_eq!(decode_result(5, json), result);
        }
    }

    #[test]
    fn redis_record_keeps_its_format() {
        let json = r#"{"v":1,"work_hash":"0000000000000000000000000000000a","outcome":{"rows_affected":2}}"#;
        let result = RunResult::from_rows_affected(2);
        assert_eq!(encode_redis_record(10, ReceiptMetadata::default(), result.clone()), json);
        assert_eq!(decode_redis_record(json).unwrap(), (10, ReceiptMetadata::default(), result));
    }

    #[test]
    fn metadata_shares_the_json_of_the_result() {
        let metadata_json = r#"{"run":"b","since":1000000,"digest":"d","at":5,"earlier":[["a",1]],"until":9}"#;
        let metadata = ReceiptMetadata::decode(Some(metadata_json));
        let mut result = RunResult::from_rows_affected(3);
        assert_eq!(encode_result(&result, &metadata).as_deref(), Some(metadata_json));
        assert_eq!(decode_result(3, Some(metadata_json)), result);
        result.watermark = Some(Watermark { value_type: WatermarkType::Number, value: "1".into() });
        let json = encode_result(&result, &metadata);
        assert_eq!((decode_result(0, json.as_deref()), ReceiptMetadata::decode(json.as_deref())), (result, metadata));
    }

    #[test]
    fn last_write_record_keeps_its_format() {
        let times = r#""2027-01-01T00:00:00Z","2027-01-01T00:00:01.5Z""#;
        for (filter, extra_column, extra_value) in [(None, "", ""), (Some("n > 1"), r#","where""#, r#","n > 1""#)] {
            let record = LastWriteRecord {
                scheduled_for: "2027-01-01T00:00:00Z".parse().unwrap(),
                committed_at: "2027-01-01T00:00:01.5Z".parse().unwrap(),
                filter: filter.map(str::to_owned),
            };
            let columns = format!(r#""columns":["scheduled_for","committed_at"{extra_column}]"#);
            let result_set = format!(r#"{{{columns},"rows":[[{times}{extra_value}]],"total":1,"cut":false}}"#);
            assert_round_trip(record.to_result(), &format!(r#"{{"rows_affected":0,"result":{result_set}}}"#));
            assert_eq!(LastWriteRecord::from_result(&record.to_result()), Some(record));
        }
        assert_eq!(LastWriteRecord::from_result(&RunResult::default()), None);
    }
}
