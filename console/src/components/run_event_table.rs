//! A table of a run's attempts and other events.

use askama::Template;
use askama::filters::HtmlSafe;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use producer::model::{Run, RunEvent, RunEventKind, RunState};

use super::badge::Badge;
use super::format::{format_duration, format_timestamp, pluralize};
use super::time_label::TimeLabel;

#[derive(Template)]
#[template(path = "components/run_event_table.html")]
pub struct RunEventTable {
    rows: Vec<RunEventRow>,
}

impl HtmlSafe for RunEventTable {}

impl RunEventTable {
    pub fn new(run: &Run, time_zone: &TimeZone, now: Timestamp) -> Self {
        let events = run.events.to_chronological();
        Self { rows: events.into_iter().map(|event| RunEventRow::new(event, time_zone, now)).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }
}

struct RunEventRow {
    /// Empty for an event outside any attempt.
    attempt_number: String,
    started_at: TimeLabel,
    outcome: Badge,
    duration: String,
    worker: String,
    error: Option<String>,
    note: Option<String>,
}

impl RunEventRow {
    fn new(event: &RunEvent, time_zone: &TimeZone, now: Timestamp) -> Self {
        let note = if event.is_duplicate {
            Some("An earlier delivery had already committed the work".into())
        } else if let Some(time) = event.next_attempt_at.filter(|time| *time > now) {
            Some(format!("Next attempt at {}", format_timestamp(time, time_zone)))
        } else {
            event.row_count.filter(|count| *count > 0).map(|count| pluralize(count, "row"))
        };
        Self {
            attempt_number: if event.attempt > 0 { event.attempt.to_string() } else { String::new() },
            started_at: TimeLabel::new(event.started_at.unwrap_or(event.at), time_zone),
            outcome: build_outcome_badge(event.kind),
            duration: event.duration_ms().map(format_duration).unwrap_or_default(),
            worker: event.worker.clone().unwrap_or_default(),
            error: event.error.clone(),
            note,
        }
    }
}

fn build_outcome_badge(kind: RunEventKind) -> Badge {
    match kind {
        RunEventKind::Redriven => Badge::new("redriven", RunState::Queued),
        RunEventKind::Released => Badge::new_neutral("requeued"),
        RunEventKind::Retrying => Badge::new("failed", RunState::Retrying),
        RunEventKind::Running => RunState::Running.into(),
        RunEventKind::Dead => RunState::Dead.into(),
        RunEventKind::CancelRequested | RunEventKind::Cancelled => RunState::Cancelled.into(),
        RunEventKind::Purged => RunState::Purged.into(),
        RunEventKind::Succeeded => RunState::Succeeded.into(),
    }
}
