//! The column `sqlstamp_tasks.watermark`: an array of pairs of scope key and state.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use shared::protocol::watermark::{Watermark, WatermarkType};

use super::json::{decode_json, encode_json};
use crate::error::Result;
use crate::model::{WatermarkState, WatermarksByScope};

#[derive(Serialize, Deserialize)]
struct WatermarkStateRecord {
    #[serde(flatten)]
    max_value: WatermarkRecord,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    settled: Option<WatermarkRecord>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    unsettled: Option<(WatermarkRecord, Timestamp)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    latest_run: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
struct WatermarkRecord {
    #[serde(with = "WatermarkTypeRecord")]
    r#type: WatermarkType,
    value: String,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "WatermarkType")]
enum WatermarkTypeRecord {
    #[serde(rename = "number")]
    Number,
    #[serde(rename = "text")]
    Text,
    #[serde(rename = "time")]
    Time,
    #[serde(rename = "instant")]
    Instant,
}

impl From<&Watermark> for WatermarkRecord {
    fn from(Watermark { value_type, value }: &Watermark) -> Self {
        Self { r#type: *value_type, value: value.clone() }
    }
}

impl From<WatermarkRecord> for Watermark {
    fn from(record: WatermarkRecord) -> Self {
        Self { value_type: record.r#type, value: record.value }
    }
}

impl From<&WatermarkState> for WatermarkStateRecord {
    fn from(state: &WatermarkState) -> Self {
        Self {
            max_value: (&state.max_value).into(),
            settled: state.settled_value.as_ref().map(Into::into),
            unsettled: state.pending_value.as_ref().map(|(value, time)| (value.into(), *time)),
            latest_run: state.latest_scheduled_for,
        }
    }
}

impl From<WatermarkStateRecord> for WatermarkState {
    fn from(record: WatermarkStateRecord) -> Self {
        Self {
            max_value: record.max_value.into(),
            settled_value: record.settled.map(Into::into),
            pending_value: record.unsettled.map(|(value, time)| (value.into(), time)),
            latest_scheduled_for: record.latest_run,
        }
    }
}

pub fn encode_watermarks(watermarks: &WatermarksByScope) -> String {
    let records = watermarks.0.iter().map(|(scope, state)| (scope, WatermarkStateRecord::from(state)));
    encode_json(&records.collect::<Vec<_>>())
}

pub fn decode_watermarks(json: &str) -> Result<WatermarksByScope> {
    let records: Vec<(String, WatermarkStateRecord)> = decode_json(json, "watermark")?;
    Ok(WatermarksByScope(records.into_iter().map(|(scope, record)| (scope, record.into())).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn watermarks_match_version_0_1_0() {
        let json = concat!(
            r#"[["b",{"type":"number","value":"20","settled":{"type":"number","value":"10"},"#,
            r#""unsettled":[{"type":"number","value":"20"},"2020-09-13T12:36:41Z"],"#,
            r#""latest_run":"2020-09-13T12:36:40Z"}]]"#,
        );
        let build_number = |value: &str| Watermark { value_type: WatermarkType::Number, value: value.into() };
        let state = WatermarkState {
            max_value: build_number("20"),
            settled_value: Some(build_number("10")),
            pending_value: Some((build_number("20"), "2020-09-13T12:36:41Z".parse().unwrap())),
            latest_scheduled_for: Some("2020-09-13T12:36:40Z".parse().unwrap()),
        };
        let watermarks = WatermarksByScope(vec![("b".into(), state)]);
        assert_eq!(encode_watermarks(&watermarks), json);
        assert_eq!(decode_watermarks(json).unwrap(), watermarks);
    }
}
