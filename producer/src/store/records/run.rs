//! The columns `sqlstamp_runs.detail` and `sqlstamp_runs.result`.
//!
//! These records borrow from the run while encoding, because every state transition rewrites `detail`.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use shared::protocol::report::ResultSet;

use super::json::{build_corruption_error, decode_json, encode_json};
use super::repair::RepairRecord;
use crate::error::Result;
use crate::model::{Run, RunEvent, RunEventKind, RunEventLog, RunOrigin};
use crate::template::Param;

const DETAIL_DESCRIPTION: &str = "run detail";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct RunDetailRecord<'a> {
    #[serde(with = "RunOriginRecord")]
    origin: RunOrigin,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    params: BTreeMap<Cow<'a, str>, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rerun_of: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    traceparent: Option<Cow<'a, str>>,
    created_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    queued_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ended_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    republished: u32,
    progress: Vec<RunEventRecord<'a>>,
    size: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    lane: Option<Cow<'a, str>>,
    timeout_ms: u64,
    longest_backoff_ms: u64,
    #[serde(skip_serializing_if = "is_default")]
    is_gated: bool,
    /// Version 0.1.0 stored its progress through the window here. A scheduler recomputes the value when it starts.
    #[serde(rename = "parents_done_to", skip_serializing_if = "Option::is_none")]
    blocked_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    repair: Option<RepairRecord<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    watermark_scope: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    awaits: Cow<'a, BTreeSet<(String, Timestamp)>>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    unblocks: Cow<'a, BTreeSet<(String, Timestamp)>>,
    #[serde(skip_serializing_if = "is_default")]
    ignores_parents: bool,
    #[serde(skip_serializing_if = "is_default")]
    is_undated: bool,
    #[serde(skip_serializing_if = "is_default")]
    ignores_max_active: bool,
    #[serde(skip_serializing_if = "is_default")]
    is_receipt_taken: bool,
    #[serde(skip_serializing_if = "is_default")]
    is_marked: bool,
    #[serde(skip_serializing_if = "is_default")]
    is_in_doubt: bool,
    #[serde(skip_serializing_if = "is_default")]
    committed_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    expires_at: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "RunOrigin")]
enum RunOriginRecord {
    #[serde(rename = "schedule")]
    Schedule,
    #[serde(rename = "parents")]
    Parents,
    #[serde(rename = "trigger")]
    Trigger,
    #[serde(rename = "backfill")]
    Backfill,
    #[serde(rename = "rerun")]
    Rerun,
    #[serde(rename = "external")]
    External,
}

#[derive(Serialize, Deserialize)]
struct RunEventRecord<'a> {
    round: u32,
    attempt: u32,
    #[serde(with = "RunEventKindRecord")]
    what: RunEventKind,
    at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    started_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    worker: Option<Cow<'a, str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    error: Option<Cow<'a, str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    next_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rows: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    duplicate: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "RunEventKind")]
enum RunEventKindRecord {
    #[serde(rename = "redriven")]
    Redriven,
    #[serde(rename = "running")]
    Running,
    #[serde(rename = "released")]
    Released,
    #[serde(rename = "retrying")]
    Retrying,
    #[serde(rename = "dead")]
    Dead,
    #[serde(rename = "withdrawn")]
    CancelRequested,
    #[serde(rename = "cancelled")]
    Cancelled,
    #[serde(rename = "purged")]
    Purged,
    #[serde(rename = "succeeded")]
    Succeeded,
}

#[derive(Serialize, Deserialize)]
struct ResultSetRecord<'a> {
    columns: Cow<'a, [String]>,
    rows: Cow<'a, [Vec<Option<String>>]>,
    total: u64,
    cut: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub fn encode_run_detail(run: &Run) -> String {
    encode_json(&RunDetailRecord {
        origin: run.origin,
        params: run.params.iter().map(|(name, param)| (name.into(), encode_param(param))).collect(),
        reason: run.reason.as_ref().map(Cow::from),
        rerun_of: run.rerun_of.as_ref().map(Cow::from),
        traceparent: run.traceparent.as_ref().map(Cow::from),
        created_at: run.created_at,
        queued_at: run.queued_at,
        ended_at: run.ended_at,
        republished: run.republish_count,
        progress: run.events.as_slice().iter().map(RunEventRecord::from).collect(),
        size: run.body_size,
        lane: run.queue_name.as_ref().map(Cow::from),
        timeout_ms: run.timeout_ms,
        longest_backoff_ms: run.max_backoff_ms,
        is_gated: run.has_dependencies,
        blocked_at: run.blocked_at,
        repair: run.repair.as_deref().map(RepairRecord::from),
        watermark_scope: run.watermark_scope.as_ref().map(Cow::from),
        awaits: Cow::Borrowed(&run.depends_on),
        unblocks: Cow::Borrowed(&run.dependents),
        ignores_parents: run.ignores_parents,
        is_undated: run.is_undated,
        ignores_max_active: run.ignores_max_active,
        is_receipt_taken: run.is_receipt_taken,
        is_marked: run.is_marked,
        is_in_doubt: run.is_in_doubt,
        committed_at: run.committed_at,
        expires_at: run.expires_at,
    })
}

/// The fields that have their own column keep their default values.
pub fn decode_run_detail(json: &str) -> Result<Run> {
    let record: RunDetailRecord = decode_json(json, DETAIL_DESCRIPTION)?;
    let params = record.params.into_iter().map(|(name, value)| Ok((name.into_owned(), decode_param(&value)?)));
    Ok(Run {
        origin: record.origin,
        params: params.collect::<Result<_>>()?,
        reason: record.reason.map(Cow::into_owned),
        rerun_of: record.rerun_of.map(Cow::into_owned),
        traceparent: record.traceparent.map(Cow::into_owned),
        created_at: record.created_at,
        queued_at: record.queued_at,
        ended_at: record.ended_at,
        republish_count: record.republished,
        events: RunEventLog::from_sorted(record.progress.into_iter().map(RunEvent::from).collect()),
        body_size: record.size,
        queue_name: record.lane.map(Cow::into_owned),
        timeout_ms: record.timeout_ms,
        max_backoff_ms: record.longest_backoff_ms,
        has_dependencies: record.is_gated,
        blocked_at: record.blocked_at,
        repair: record.repair.map(RepairRecord::into_scope),
        watermark_scope: record.watermark_scope.map(Cow::into_owned),
        depends_on: record.awaits.into_owned(),
        dependents: record.unblocks.into_owned(),
        ignores_parents: record.ignores_parents,
        is_undated: record.is_undated,
        ignores_max_active: record.ignores_max_active,
        is_receipt_taken: record.is_receipt_taken,
        is_marked: record.is_marked,
        is_in_doubt: record.is_in_doubt,
        committed_at: record.committed_at,
        expires_at: record.expires_at,
        ..Run::default()
    })
}

/// A number that would lose precision as a JSON number is stored as `{"digits": "..."}`.
fn encode_param(param: &Param) -> Value {
    match param.to_json() {
        Value::String(digits) if *param != Param::new_text(&digits) && *param == Param::from_text(&digits) => {
            json!({ "digits": digits })
        }
        value => value,
    }
}

fn decode_param(value: &Value) -> Result<Param> {
    match value["digits"].as_str() {
        Some(digits) => Ok(Param::from_text(digits)),
        None => Param::from_json(value).map_err(|error| build_corruption_error(DETAIL_DESCRIPTION, error)),
    }
}

impl<'a> From<&'a RunEvent> for RunEventRecord<'a> {
    fn from(event: &'a RunEvent) -> Self {
        Self {
            round: event.redrive_count,
            attempt: event.attempt,
            what: event.kind,
            at: event.at,
            started_at: event.started_at,
            worker: event.worker.as_ref().map(Cow::from),
            error: event.error.as_ref().map(Cow::from),
            next_at: event.next_attempt_at,
            rows: event.row_count,
            duplicate: event.is_duplicate,
        }
    }
}

impl From<RunEventRecord<'_>> for RunEvent {
    fn from(record: RunEventRecord) -> Self {
        Self {
            redrive_count: record.round,
            attempt: record.attempt,
            kind: record.what,
            at: record.at,
            started_at: record.started_at,
            worker: record.worker.map(Cow::into_owned),
            error: record.error.map(Cow::into_owned),
            next_attempt_at: record.next_at,
            row_count: record.rows,
            is_duplicate: record.duplicate,
        }
    }
}

pub fn encode_result_set(ResultSet { columns, rows, total_row_count, is_truncated }: &ResultSet) -> String {
    encode_json(&ResultSetRecord {
        columns: columns.into(),
        rows: rows.into(),
        total: *total_row_count,
        cut: *is_truncated,
    })
}

pub fn decode_result_set(json: &str) -> Result<ResultSet> {
    let ResultSetRecord { columns, rows, total, cut } = decode_json(json, "result set")?;
    Ok(ResultSet { columns: columns.into_owned(), rows: rows.into_owned(), total_row_count: total, is_truncated: cut })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Error;

    const FULL_DETAIL: &str = concat!(
        r#"{"origin":"rerun","params":{"big":{"digits":"123456789012345678901234567890"},"flag":true,"#,
        r#""list":[1,"a",false],"number":1.5,"text":"it's \"x\"\\\n\u0000"#,
        "é\u{301}\u{200b}数",
        r#""},"reason":"reason","rerun_of":"t@0","traceparent":"00-ab-cd-01","created_at":"2020-09-13T12:26:41Z","#,
        r#""queued_at":"2020-09-13T12:26:42Z","ended_at":"2020-09-13T12:26:43Z","republished":2,"#,
        r#""progress":[{"round":1,"attempt":0,"what":"withdrawn","at":"2020-09-13T12:26:50Z"},"#,
        r#"{"round":1,"attempt":2,"what":"retrying","at":"2020-09-13T12:26:47Z","started_at":"2020-09-13T12:26:48Z","#,
        r#""worker":"host:1","error":"error","next_at":"2020-09-13T12:26:49Z","rows":3,"duplicate":true}],"#,
        r#""size":10,"lane":"slow","timeout_ms":1000,"longest_backoff_ms":2000,"is_gated":true,"#,
        r#""parents_done_to":"2020-09-13T12:26:44Z","watermark_scope":"scope","#,
        r#""awaits":[["p","2020-09-13T12:26:45Z"]],"unblocks":[["c","2020-09-13T12:26:46Z"]],"#,
        r#""ignores_parents":true,"is_undated":true}"#,
    );

    fn to_timestamp(offset_seconds: i64) -> Timestamp {
        Timestamp::from_second(1_600_000_000 + offset_seconds).unwrap()
    }

    fn build_full_run() -> Run {
        let params = [
            ("big", Param::from_text("123456789012345678901234567890")),
            ("flag", Param::from_json(&json!(true)).unwrap()),
            ("list", Param::from_json(&json!([1, "a", false])).unwrap()),
            ("number", Param::from_text("1.5")),
            ("text", Param::new_text("it's \"x\"\\\n\u{0}é\u{301}\u{200b}数")),
        ];
        let retry = RunEvent {
            attempt: 2,
            started_at: Some(to_timestamp(8)),
            worker: Some("host:1".into()),
            error: Some("error".into()),
            next_attempt_at: Some(to_timestamp(9)),
            row_count: Some(3),
            is_duplicate: true,
            ..RunEvent::new(RunEventKind::Retrying, 1, to_timestamp(7))
        };
        let cancel_request = RunEvent::new(RunEventKind::CancelRequested, 1, to_timestamp(10));
        Run {
            origin: RunOrigin::Rerun,
            params: params.into_iter().map(|(name, param)| (name.to_owned(), param)).collect(),
            reason: Some("reason".into()),
            rerun_of: Some("t@0".into()),
            traceparent: Some("00-ab-cd-01".into()),
            created_at: to_timestamp(1),
            queued_at: Some(to_timestamp(2)),
            ended_at: Some(to_timestamp(3)),
            republish_count: 2,
            events: RunEventLog::from_sorted(vec![cancel_request, retry]),
            body_size: 10,
            queue_name: Some("slow".into()),
            timeout_ms: 1000,
            max_backoff_ms: 2000,
            has_dependencies: true,
            blocked_at: Some(to_timestamp(4)),
            watermark_scope: Some("scope".into()),
            depends_on: [("p".into(), to_timestamp(5))].into(),
            dependents: [("c".into(), to_timestamp(6))].into(),
            ignores_parents: true,
            is_undated: true,
            ..Run::default()
        }
    }

    #[test]
    fn fully_populated_detail_matches_version_0_1_0() {
        let (expected, decoded) = (build_full_run(), decode_run_detail(FULL_DETAIL).unwrap());
        assert_eq!(encode_run_detail(&expected), FULL_DETAIL);
        assert_eq!(encode_run_detail(&decoded), FULL_DETAIL);
        assert_eq!(decoded.params, expected.params);
    }

    #[test]
    fn minimal_detail_matches_version_0_1_0() {
        let run = Run { origin: RunOrigin::Rerun, created_at: to_timestamp(1), ..Run::default() };
        let expected = concat!(
            r#"{"origin":"rerun","created_at":"2020-09-13T12:26:41Z","progress":[],"size":0,"timeout_ms":0,"#,
            r#""longest_backoff_ms":0}"#,
        );
        assert_eq!(encode_run_detail(&run), expected);
    }

    #[test]
    fn result_set_matches_version_0_1_0() {
        let json = r#"{"columns":["a"],"rows":[["1"],[null]],"total":3,"cut":true}"#;
        let result_set = decode_result_set(json).unwrap();
        assert_eq!((result_set.total_row_count, result_set.is_truncated), (3, true));
        assert_eq!(encode_result_set(&result_set), json);
    }

    #[test]
    fn corrupt_detail_is_an_internal_error() {
        for json in ["{", r#"{"origin":"unknown"}"#, r#"{"params":{"name":null}}"#] {
            assert!(matches!(decode_run_detail(json), Err(Error::Internal(_))), "{json}");
        }
    }
}
