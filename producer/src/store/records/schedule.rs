//! The columns `sqlstamp_tasks.gaps` and `sqlstamp_tasks.history`.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use shared::config::parse_time_zone;

use super::json::{build_corruption_error, decode_json, encode_json};
use crate::cron::Schedule;
use crate::error::Result;
use crate::model::{
    FireTimeSource, FormerKey, Gap, GapCause, Period, ScheduleCursor, Suspension, TaskCron, TaskHistory, Timeline,
};

#[derive(Serialize, Deserialize)]
#[serde(remote = "GapCause", rename_all = "snake_case")]
enum GapCauseRecord {
    Paused,
    PausedAndSkipped,
    Disabled,
    Removed,
    Unavailable,
    Rewound,
}

#[derive(Serialize, Deserialize)]
struct GapRecord {
    after: Timestamp,
    /// `None` while the task is suspended.
    until: Option<Timestamp>,
    #[serde(with = "GapCauseRecord")]
    cause: GapCause,
}

/// Returns `None` if `cursor` has no gap and no suspension.
pub fn encode_gaps(cursor: &ScheduleCursor) -> Option<String> {
    let gaps = cursor.gaps.iter().map(|&Gap { after, until, cause }| GapRecord { after, until: Some(until), cause });
    let suspension = cursor.suspension.map(|Suspension { after, cause }| GapRecord { after, until: None, cause });
    let records: Vec<GapRecord> = gaps.chain(suspension).collect();
    (!records.is_empty()).then(|| encode_json(&records))
}

/// Returns a cursor that has only the gaps and the suspension.
pub fn decode_gaps(json: Option<&str>) -> Result<ScheduleCursor> {
    let mut cursor = ScheduleCursor::default();
    let records: Vec<GapRecord> = json.map_or(Ok(Vec::new()), |json| decode_json(json, "schedule cursor"))?;
    for GapRecord { after, until, cause } in records {
        match until {
            Some(until) => cursor.gaps.push(Gap { after, until, cause }),
            None => cursor.suspension = Some(Suspension { after, cause }),
        }
    }
    Ok(cursor)
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum SourceRecord {
    /// See [`TaskCron::encode`].
    Cron(String),
    Times(Vec<Timestamp>),
}

#[derive(Serialize, Deserialize)]
struct PeriodRecord {
    /// `None` for the last period.
    until: Option<Timestamp>,
    sources: Vec<SourceRecord>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct HistoryRecord {
    source: String,
    changed_at: Option<Timestamp>,
    periods: Vec<PeriodRecord>,
    covers_runs: bool,
    former_keys: Vec<(String, Timestamp)>,
    added_at: Option<Timestamp>,
    removed_at: Option<Timestamp>,
    rename_candidates: Vec<String>,
}

pub fn encode_history(history: &TaskHistory) -> String {
    let encode_source = |source: &FireTimeSource| match source {
        FireTimeSource::Cron(cron) => SourceRecord::Cron(cron.encode()),
        FireTimeSource::Listed(times) => SourceRecord::Times(times.to_vec()),
    };
    let encode_period = |period: &Period| PeriodRecord {
        until: Some(period.until).filter(|until| *until != Timestamp::MAX),
        sources: period.sources.iter().map(encode_source).collect(),
    };
    encode_json(&HistoryRecord {
        source: history.schedule_source.clone(),
        changed_at: history.changed_at,
        periods: history.timeline.periods().iter().map(encode_period).collect(),
        covers_runs: history.covers_stored_runs,
        former_keys: history.former_keys.iter().map(|former| (former.key.clone(), former.until)).collect(),
        added_at: history.added_at,
        removed_at: history.removed_at,
        rename_candidates: history.rename_candidates.clone(),
    })
}

/// Parses each distinct cron once, since thousands of tasks usually share a few.
#[derive(Default)]
pub struct HistoryDecoder(HashMap<String, Arc<TaskCron>>);

impl HistoryDecoder {
    /// Without `json`, the history consists of `legacy_cron`, which is all that version 0.1.0 stored.
    pub fn decode(&mut self, json: Option<&str>, legacy_cron: Option<&str>) -> Result<TaskHistory> {
        let record = match (json, legacy_cron) {
            (Some(json), _) => decode_json(json, "task history")?,
            (None, Some(cron)) => {
                let periods = vec![PeriodRecord { until: None, sources: vec![SourceRecord::Cron(cron.into())] }];
                HistoryRecord { source: cron.into(), periods, ..HistoryRecord::default() }
            }
            (None, None) => HistoryRecord::default(),
        };
        let mut periods = Vec::new();
        for PeriodRecord { until, sources } in record.periods {
            let sources = sources.into_iter().map(|source| self.decode_source(source)).collect::<Result<_>>()?;
            periods.push(Period { until: until.unwrap_or(Timestamp::MAX), sources });
        }
        Ok(TaskHistory {
            schedule_source: record.source,
            changed_at: record.changed_at,
            timeline: Timeline::from_periods(periods),
            covers_stored_runs: record.covers_runs,
            former_keys: record.former_keys.into_iter().map(|(key, until)| FormerKey { key, until }).collect(),
            added_at: record.added_at,
            removed_at: record.removed_at,
            rename_candidates: record.rename_candidates,
        })
    }

    fn decode_source(&mut self, record: SourceRecord) -> Result<FireTimeSource> {
        let text = match record {
            SourceRecord::Cron(text) => text,
            SourceRecord::Times(times) => return Ok(FireTimeSource::Listed(times.into())),
        };
        if let Some(cron) = self.0.get(&text) {
            return Ok(FireTimeSource::Cron(cron.clone()));
        }
        let (expression, zone_name) = text.rsplit_once(' ').unwrap_or((&text, ""));
        let cron = Arc::new(TaskCron {
            task: String::new(),
            source_text: expression.into(),
            schedule: Schedule::parse(&[expression]).map_err(|error| build_corruption_error("task history", error))?,
            // A zone that has left the time zone database must not make every command fail.
            time_zone: parse_time_zone(zone_name).unwrap_or(TimeZone::UTC),
        });
        self.0.insert(text, cron.clone());
        Ok(FireTimeSource::Cron(cron))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_history_keeps_its_format() {
        let json = concat!(
            r#"{"source":"30 6 * * * UTC","changed_at":"2027-02-10T06:30:00Z","periods":["#,
            r#"{"until":"2027-02-01T00:00:00Z","sources":[{"times":["2027-01-31T05:00:00Z"]}]},"#,
            r#"{"until":"2027-02-10T06:30:00Z","sources":[{"cron":"0 6 * * * Asia/Shanghai"}]},"#,
            r#"{"until":null,"sources":[{"cron":"30 6 * * * UTC"}]}],"covers_runs":true,"#,
            r#""former_keys":[["old","2027-02-05T00:00:00Z"]],"added_at":null,"removed_at":null,"#,
            r#""rename_candidates":["other"]}"#
        );
        assert_eq!(encode_history(&HistoryDecoder::default().decode(Some(json), None).unwrap()), json);
    }

    #[test]
    fn stored_gaps_keep_their_format() {
        for cause in ["paused", "paused_and_skipped", "disabled", "removed", "unavailable", "rewound"] {
            let gap = format!(r#"{{"after":"2027-02-01T00:00:00Z","until":"2027-02-02T00:00:00Z","cause":"{cause}"}}"#);
            let json = format!(r#"[{gap},{{"after":"2027-02-03T00:00:00Z","until":null,"cause":"{cause}"}}]"#);
            assert_eq!(encode_gaps(&decode_gaps(Some(&json)).unwrap()), Some(json));
        }
    }
}
