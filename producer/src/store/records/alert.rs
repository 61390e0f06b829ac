//! The columns `sqlstamp_alerts.content` and `sqlstamp_channels.dispatch`.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use shared::config::ConfigDuration;

use super::json::{build_corruption_error, decode_json, encode_json};
use crate::error::Result;
use crate::model::{Alert, ChannelState, LineageEvent};

#[derive(Serialize, Deserialize)]
struct AlertRecord {
    cause: String,
    task: String,
    run: Option<String>,
    scheduled_for: Option<Timestamp>,
    at: Timestamp,
    detail: String,
}

pub fn encode_alert(alert: &Alert) -> String {
    let Alert { kind, task, run_id, scheduled_for, at, detail } = alert.clone();
    encode_json(&AlertRecord { cause: kind.as_str().into(), task, run: run_id, scheduled_for, at, detail })
}

pub fn decode_alert(json: &str) -> Result<Alert> {
    let AlertRecord { cause, task, run, scheduled_for, at, detail } = decode_json(json, "alert")?;
    let kind = cause.parse().map_err(|_| build_corruption_error("alert", format_args!("unknown cause `{cause}`")))?;
    Ok(Alert { kind, task, run_id: run, scheduled_for, at, detail })
}

#[derive(Serialize, Deserialize)]
struct LineageEventRecord {
    kind: String,
    task: String,
    run: String,
    round: u32,
    at: Timestamp,
    scheduled_for: Option<Timestamp>,
    error: Option<String>,
}

pub fn encode_lineage_event(event: &LineageEvent) -> String {
    let LineageEvent { kind, task, run_id, redrive_count, at, scheduled_for, error } = event.clone();
    let kind = kind.as_str().into();
    encode_json(&LineageEventRecord { kind, task, run: run_id, round: redrive_count, at, scheduled_for, error })
}

pub fn decode_lineage_event(json: &str) -> Result<LineageEvent> {
    let description = "OpenLineage event";
    let LineageEventRecord { kind, task, run, round, at, scheduled_for, error } = decode_json(json, description)?;
    let kind = kind.parse().map_err(|_| build_corruption_error(description, format_args!("unknown kind `{kind}`")))?;
    Ok(LineageEvent { kind, task, run_id: run, redrive_count: round, at, scheduled_for, error })
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct ChannelStateRecord {
    claimed_until: Option<Timestamp>,
    up_to: Option<i64>,
    next_at: Option<Timestamp>,
    sent_at: Option<Timestamp>,
    pause: ConfigDuration,
    failures: u32,
    error: Option<String>,
}

pub fn encode_channel_state(state: &ChannelState) -> String {
    encode_json(&ChannelStateRecord {
        claimed_until: state.claimed_until,
        up_to: state.last_batch_number,
        next_at: state.next_attempt_at,
        sent_at: state.last_sent_at,
        pause: ConfigDuration(state.delay),
        failures: state.failure_count,
        error: state.last_error.clone(),
    })
}

pub fn decode_channel_state(json: &str) -> Result<ChannelState> {
    let record: ChannelStateRecord = decode_json(json, "channel state")?;
    Ok(ChannelState {
        claimed_until: record.claimed_until,
        last_batch_number: record.up_to,
        next_attempt_at: record.next_at,
        last_sent_at: record.sent_at,
        delay: record.pause.0,
        failure_count: record.failures,
        last_error: record.error,
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::model::{AlertKind, LineageEventKind};

    fn to_timestamp(offset_seconds: i64) -> Timestamp {
        Timestamp::from_second(1_600_000_000 + offset_seconds).unwrap()
    }

    #[test]
    fn alert_matches_version_0_1_0() {
        let json = concat!(
            r#"{"cause":"behind","task":"t","run":null,"scheduled_for":null,"#,
            r#""at":"2020-09-13T12:26:40Z","detail":"detail"}"#,
        );
        let alert = Alert::for_task(AlertKind::Behind, "t", "detail", to_timestamp(0));
        assert_eq!(encode_alert(&alert), json);
        assert_eq!(decode_alert(json).unwrap(), alert);
    }

    #[test]
    fn lineage_event_matches_version_0_1_0() {
        let json = concat!(
            r#"{"kind":"FAIL","task":"t","run":"t@1","round":1,"at":"2020-09-13T12:26:43Z","#,
            r#""scheduled_for":null,"error":"error"}"#,
        );
        let event = LineageEvent {
            kind: LineageEventKind::Fail,
            task: "t".into(),
            run_id: "t@1".into(),
            redrive_count: 1,
            at: to_timestamp(3),
            scheduled_for: None,
            error: Some("error".into()),
        };
        assert_eq!(encode_lineage_event(&event), json);
        assert_eq!(decode_lineage_event(json).unwrap(), event);
    }

    #[test]
    fn channel_state_matches_version_0_1_0() {
        let json = concat!(
            r#"{"claimed_until":"2020-09-13T12:26:40Z","up_to":4,"next_at":"2020-09-13T12:26:41Z","sent_at":null,"#,
            r#""pause":"1m30s","failures":2,"error":"error"}"#,
        );
        let state = ChannelState {
            claimed_until: Some(to_timestamp(0)),
            last_batch_number: Some(4),
            next_attempt_at: Some(to_timestamp(1)),
            last_sent_at: None,
            delay: Duration::from_secs(90),
            failure_count: 2,
            last_error: Some("error".into()),
        };
        assert_eq!(encode_channel_state(&state), json);
        assert_eq!(decode_channel_state(json).unwrap(), state);
    }
}
