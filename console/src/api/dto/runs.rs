//! API types for runs.

use std::collections::BTreeMap;

use jiff::Timestamp;
use producer::model::{self, Run};
use producer::queries::{self, RunPage};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::enums::{RunEventKind, RunOrigin, RunState};
use super::params::RawParams;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListRunsQuery {
    pub task: Option<String>,
    pub state: Option<RunState>,
    /// A backfill number.
    pub backfill: Option<i64>,
    /// The earliest `scheduled_for`, inclusive.
    pub from: Option<String>,
    /// The latest `scheduled_for`, inclusive. A date includes its whole day.
    pub to: Option<String>,
    /// The `next` value of the previous page.
    pub after: Option<String>,
    #[param(minimum = 1, maximum = 1000, default = 100)]
    pub limit: Option<usize>,
    /// If true, only the stale runs are listed, latest scheduled time first.
    pub stale: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Occasion)]
pub struct TriggerRequest {
    /// The run's scheduled time. Defaults to the current time.
    #[schema(examples("2020-08-31T09:05:00Z"))]
    pub at: Option<String>,
    pub params: Option<RawParams>,
    /// Allows a time that is not a fire time for a task that writes the window since `{@window_start}`.
    pub force: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Again)]
pub struct RerunRequest {
    pub params: Option<RawParams>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct MarkRequest {
    /// What was done instead, in 1 to 1,000 bytes. History and the audit log keep it.
    #[schema(min_length = 1, max_length = 1000, examples("loaded by hand from the backup"))]
    pub note: String,
    pub state: Option<MarkedState>,
}

/// The state that a run can be marked with.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum MarkedState {
    Succeeded,
}

/// A run without its message, events and result.
#[derive(Serialize, ToSchema)]
#[schema(as = Summary)]
pub struct RunSummary<'a> {
    id: &'a str,
    task: &'a str,
    #[schema(value_type = Option<String>, format = DateTime)]
    scheduled_for: Option<Timestamp>,
    state: RunState,
    /// True if the run has succeeded, but a run that it depends on has succeeded since it began or is stale itself.
    #[serde(rename = "stale")]
    #[schema(required = false)]
    is_stale: bool,
    /// The number of attempts, including those before a redrive.
    #[serde(rename = "attempts")]
    attempt_count: u32,
    origin: RunOrigin,
    backfill: Option<i64>,
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
    /// The start of the attempt that determines `state`.
    #[schema(value_type = Option<String>, format = DateTime)]
    started_at: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    ended_at: Option<Timestamp>,
    duration_ms: Option<u64>,
    rows_affected: Option<u64>,
    /// The error of the last failed attempt, or null if the run has succeeded.
    error: Option<&'a str>,
    reason: Option<&'a str>,
    /// True if an operator marked the run as succeeded.
    #[serde(rename = "marked")]
    #[schema(required = false)]
    is_marked: bool,
    /// True if the run may have committed although it has not succeeded.
    #[serde(rename = "in_doubt")]
    #[schema(required = false)]
    is_in_doubt: bool,
    /// The parameters that were given for this run or inherited by it, without the task's defaults.
    #[schema(required = false)]
    params: BTreeMap<&'a str, serde_json::Value>,
}

impl<'a> From<&'a Run> for RunSummary<'a> {
    fn from(run: &'a Run) -> Self {
        let summary = run.to_summary();
        Self {
            id: summary.id,
            task: summary.task,
            scheduled_for: summary.scheduled_for,
            state: summary.state.into(),
            is_stale: summary.is_stale,
            attempt_count: summary.attempts,
            origin: summary.origin.into(),
            backfill: summary.backfill,
            created_at: summary.created_at,
            started_at: summary.started_at,
            ended_at: summary.ended_at,
            duration_ms: summary.duration_ms,
            rows_affected: summary.rows_affected,
            error: summary.error,
            reason: summary.reason,
            is_marked: run.is_marked,
            is_in_doubt: run.is_in_doubt,
            params: run.params.iter().map(|(name, param)| (name.as_str(), param.to_json())).collect(),
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Runs)]
pub struct RunList<'a> {
    runs: Vec<RunSummary<'a>>,
    #[serde(rename = "next")]
    next_cursor: Option<&'a str>,
}

impl<'a> From<&'a RunPage> for RunList<'a> {
    fn from(page: &'a RunPage) -> Self {
        Self { runs: page.runs.iter().map(Into::into).collect(), next_cursor: page.next_cursor.as_deref() }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Accepted)]
pub struct RunAccepted<'a> {
    #[serde(flatten)]
    pub run: RunSummary<'a>,
    /// False if a run with the same scheduled time or idempotency key already existed.
    #[serde(rename = "created")]
    pub is_new: bool,
    /// The error, if publishing failed. The run is stored, and is published when the broker is available.
    #[serde(rename = "unpublished")]
    pub publish_error: Option<String>,
    /// Names the succeeded runs that this one makes stale, if there are any.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub warnings: Vec<String>,
}

/// The latest event of one attempt or, if `attempt` is 0, an event outside any attempt.
#[derive(Serialize, ToSchema)]
#[schema(as = Step)]
pub struct RunEvent<'a> {
    /// The number of redrives before this event.
    #[serde(rename = "round")]
    redrive_count: u32,
    attempt: u32,
    #[serde(rename = "what")]
    kind: RunEventKind,
    #[schema(value_type = String, format = DateTime)]
    at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    started_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    worker: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a str>,
    /// When the next attempt is due.
    #[serde(rename = "next_at", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    next_attempt_at: Option<Timestamp>,
    /// The number of rows affected, or copied so far.
    #[serde(rename = "rows", skip_serializing_if = "Option::is_none")]
    row_count: Option<u64>,
    /// True if an earlier delivery had already committed the work.
    #[serde(rename = "duplicate", skip_serializing_if = "std::ops::Not::not")]
    is_duplicate: bool,
}

impl<'a> From<&'a model::RunEvent> for RunEvent<'a> {
    fn from(event: &'a model::RunEvent) -> Self {
        Self {
            redrive_count: event.redrive_count,
            attempt: event.attempt,
            kind: event.kind.into(),
            at: event.at,
            started_at: event.started_at,
            worker: event.worker.as_deref(),
            error: event.error.as_deref(),
            next_attempt_at: event.next_attempt_at,
            row_count: event.row_count,
            is_duplicate: event.is_duplicate,
        }
    }
}

/// A run with its message, events and result.
#[derive(Serialize, ToSchema)]
#[schema(as = Shown)]
pub struct RunDetail<'a> {
    #[serde(flatten)]
    summary: RunSummary<'a>,
    rerun_of: Option<&'a str>,
    /// The id of the run whose receipt this one shares, because it replaces that run.
    receipt_id: Option<&'a str>,
    #[serde(rename = "in_outbox")]
    is_in_outbox: bool,
    #[serde(rename = "republished")]
    republish_count: u32,
    datasource: Option<&'a str>,
    sql: Option<&'a str>,
    body: Option<&'a str>,
    #[serde(rename = "steps")]
    events: Vec<RunEvent<'a>>,
    columns: &'a [String],
    rows: &'a [Vec<Option<String>>],
    /// The number of result rows before truncation.
    #[serde(rename = "total_rows")]
    total_row_count: u64,
    #[serde(rename = "cut")]
    is_truncated: bool,
}

impl<'a> From<&'a queries::runs::RunDetail> for RunDetail<'a> {
    fn from(detail: &'a queries::runs::RunDetail) -> Self {
        let (run, message, result) = (&detail.run, detail.message.as_ref(), detail.run.result.as_ref());
        Self {
            summary: run.into(),
            rerun_of: run.rerun_of.as_deref(),
            receipt_id: run.receipt_id.as_deref(),
            is_in_outbox: detail.is_in_outbox,
            republish_count: run.republish_count,
            datasource: message.map(|message| message.datasource.as_str()),
            sql: message.and_then(|message| message.payload.sql()),
            body: detail.body.as_deref(),
            events: run.events.to_chronological().into_iter().map(Into::into).collect(),
            columns: result.map_or(&[], |result| &result.columns),
            rows: result.map_or(&[], |result| &result.rows),
            total_row_count: result.map_or(0, |result| result.total_row_count),
            is_truncated: result.is_some_and(|result| result.is_truncated),
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Mark)]
pub struct RunRef {
    id: String,
    #[schema(value_type = String, format = DateTime)]
    scheduled_for: Timestamp,
    state: RunState,
}

impl From<model::RunRef> for RunRef {
    fn from(run: model::RunRef) -> Self {
        Self { id: run.id, scheduled_for: run.scheduled_for, state: run.state.into() }
    }
}
