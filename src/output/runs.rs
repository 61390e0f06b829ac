//! Formats runs, their events and their results as text.

use anyhow::Result;
use itertools::Itertools;
use jiff::tz::TimeZone;
use producer::lineage::Downstream;
use producer::model::{Run, RunEvent, STALE_REASON};
use producer::queries::runs::RunDetail;
use shared::protocol::report::ResultSet;
use shared::text::truncate;

use super::downstream::format_downstream;
use super::format::{format_duration, format_local_time, format_optional, sanitize_text};
use super::stdout::print_line;
use super::table::{Row, print_table};

pub const RUN_HEADER: [&str; 7] = ["ID", "SCHEDULED FOR", "STATE", "ATTEMPTS", "DURATION", "PARAMS", "NOTE"];
const EVENT_HEADER: [&str; 6] = ["REDRIVES", "ATTEMPT", "AT", "DURATION", "WORKER", "OUTCOME"];
const MAX_NOTE_BYTES: usize = 100;
const MAX_PARAMS_BYTES: usize = 60;

pub fn format_run_row(run: &Run, time_zone: &TimeZone) -> Row {
    let summary = run.to_summary();
    let params = run.params.iter().map(|(name, param)| format!("{name}={}", param.value().encode_exact())).join(" ");
    vec![
        run.id.clone(),
        format_optional(summary.scheduled_for.map(|time| format_local_time(time, time_zone))),
        run.state.to_string(),
        summary.attempts.to_string(),
        format_optional(summary.duration_ms.map(format_duration)),
        truncate(&params, MAX_PARAMS_BYTES),
        truncate(get_status_reason(run).unwrap_or_default(), MAX_NOTE_BYTES),
    ]
}

/// Returns why `run` is waiting, was skipped, failed or is stale.
pub fn get_status_reason(run: &Run) -> Option<&str> {
    let summary = run.to_summary();
    summary.reason.or(summary.error).or(summary.is_stale.then_some(STALE_REASON))
}

/// Prints a run's properties, downstream impact, SQL or message body, events and result.
pub fn print_run_detail(detail: &RunDetail, downstream: Option<&Downstream>, time_zone: &TimeZone) -> Result<()> {
    for (name, value) in list_properties(detail, time_zone) {
        if let Some(value) = value {
            print_line(format_args!("{name:<15}{}", sanitize_text(&value)))?;
        }
    }
    if let Some(text) = downstream.and_then(format_downstream) {
        print_line(format_args!("\n{text}"))?;
    }
    let sql = detail.message.as_ref().and_then(|message| message.payload.sql());
    if let Some(text) = sql.or(detail.body.as_deref()) {
        print_line(format_args!("\n{}", sanitize_text(text.trim_end())))?;
    }
    let events = detail.run.events.to_chronological();
    if !events.is_empty() {
        print_line("")?;
        print_table(&EVENT_HEADER, events.into_iter().map(|event| format_event_row(event, time_zone)))?;
    }
    if let Some(result) = &detail.run.result {
        print_line("")?;
        print_result_set(result)?;
    }
    Ok(())
}

pub fn print_result_set(result: &ResultSet) -> Result<()> {
    let rows = result.rows.iter().map(|row| row.iter().map(|cell| cell.as_deref().unwrap_or("NULL").into()).collect());
    print_table(&result.columns, rows)?;
    if result.is_truncated {
        eprintln!("The result is truncated to {} of {} rows.", result.rows.len(), result.total_row_count);
    }
    Ok(())
}

fn list_properties(detail: &RunDetail, time_zone: &TimeZone) -> Vec<(&'static str, Option<String>)> {
    let (run, summary, message) = (&detail.run, detail.run.to_summary(), detail.message.as_ref());
    let format_time = |time| format_local_time(time, time_zone);
    let params = message.map(|message| &message.params).filter(|params| !params.is_empty());
    let state_suffix = if detail.is_in_outbox { " (stored, not yet published)" } else { "" };
    vec![
        ("id", Some(run.id.clone())),
        ("task", Some(run.task.clone())),
        ("scheduled for", summary.scheduled_for.map(format_time)),
        ("state", Some(format!("{}{state_suffix}", run.state))),
        ("reason", get_status_reason(run).map(str::to_owned)),
        ("origin", Some(run.origin.as_str().to_owned())),
        ("backfill", summary.backfill.map(|number| number.to_string())),
        ("rerun of", run.rerun_of.clone()),
        ("receipt of", run.receipt_id.clone()),
        ("in doubt", run.is_in_doubt.then(|| "it may have committed".to_owned())),
        ("datasource", message.map(|message| message.datasource.clone())),
        ("params", params.map(|params| serde_json::json!(params).to_string())),
        ("created", Some(format_time(run.created_at))),
        ("ended", run.ended_at.map(format_time)),
        ("attempts", Some(summary.attempts.to_string())),
        ("republished", (run.republish_count > 0).then(|| run.republish_count.to_string())),
        ("rows affected", summary.rows_affected.map(|count| count.to_string())),
    ]
}

fn format_event_row(event: &RunEvent, time_zone: &TimeZone) -> Row {
    let kind = event.kind.as_str();
    let outcome = match &event.error {
        Some(error) => format!("{kind}: {error}"),
        None if event.is_duplicate => format!("{kind} (duplicate delivery)"),
        None => kind.to_owned(),
    };
    vec![
        event.redrive_count.to_string(),
        format_optional((event.attempt > 0).then_some(event.attempt)),
        format_local_time(event.started_at.unwrap_or(event.at), time_zone),
        format_optional(event.duration_ms().map(format_duration)),
        format_optional(event.worker.as_ref()),
        outcome,
    ]
}
