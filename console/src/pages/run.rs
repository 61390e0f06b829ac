//! The page of one run, and the handlers of its cancel and rerun forms.

use askama::Template;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use jiff::tz::TimeZone;
use producer::model::{Run, RunState, STALE_REASON};
use producer::queries::downstream::DownstreamImpact;
use producer::queries::runs::{RunDetail, RunFilter};
use producer::template::Params;
use producer::{Definitions, commands, queries};
use shared::protocol::secret_mask::SecretMask;
use shared::text::truncate;

use super::layout::{Page, render_page};
use super::notice::{Notice, NoticeKind};
use crate::components::audit_table::AuditTable;
use crate::components::badge::Badge;
use crate::components::description_list::DescriptionList;
use crate::components::format::{format_duration, format_integer, format_origin, pluralize};
use crate::components::link::Link;
use crate::components::payload::PayloadView;
use crate::components::result_table::ResultTable;
use crate::components::run_event_table::RunEventTable;
use crate::components::run_table::RunTable;
use crate::components::time_label::TimeLabel;
use crate::components::urls;
use crate::context::RequestContext;
use crate::error::{Error, Result};
use crate::extract::{FormFields, Path};

const MAX_TABLE_ROWS: usize = 20;
const MAX_PARAM_BYTES: usize = 500;

#[derive(Template)]
#[template(path = "pages/run.html")]
struct RunPage<'a> {
    run_id: &'a str,
    href: String,
    task: Link,
    scheduled_for: TimeLabel,
    state: Badge,
    /// Why the run failed, is waiting or was skipped.
    status_reason: Option<&'a str>,
    can_redrive: bool,
    can_rerun: bool,
    can_purge: bool,
    can_cancel: bool,
    request_details: DescriptionList,
    execution_details: DescriptionList,
    payload: Option<PayloadView>,
    event_table: RunEventTable,
    result_table: Option<ResultTable<'a>>,
    /// The task's other runs with the same scheduled time.
    sibling_table: RunTable,
    downstream: DownstreamView,
    audit_table: AuditTable,
}

impl Page for RunPage<'_> {
    const SECTION_PATH: Option<&'static str> = Some("/runs");

    fn format_title(&self) -> String {
        format!("{}: {}", self.state.text, self.run_id)
    }
}

struct DownstreamView {
    tables: Vec<Link>,
    /// Each task, with its first run at or after this run's scheduled time.
    tasks: Vec<(Link, Option<DownstreamRun>)>,
    is_truncated: bool,
}

struct DownstreamRun {
    href: String,
    scheduled_for: TimeLabel,
    state: Badge,
}

impl DownstreamView {
    fn new(impact: DownstreamImpact, definitions: &Definitions) -> Self {
        let tasks = impact.tasks.into_iter().map(|downstream| {
            let run = downstream.run.map(|run| DownstreamRun {
                href: urls::build_run_url(&run.id),
                scheduled_for: TimeLabel::new(run.scheduled_for, definitions.get_time_zone(&downstream.task)),
                state: if run.is_stale { Badge::STALE } else { run.state.into() },
            });
            (Link::for_task(&downstream.task), run)
        });
        let tables = impact.tables.into_iter().map(Link::for_lineage_node).collect();
        Self { tables, tasks: tasks.collect(), is_truncated: impact.is_truncated }
    }
}

pub async fn show_run(context: RequestContext, Path(run_id): Path<String>, fields: FormFields) -> Result<Response> {
    let producer = &context.producer;
    let detail = queries::runs::get_run(producer, &run_id).await?;
    let run_id = detail.run.id.clone();
    let (run, definitions) = (&detail.run, producer.definitions());
    let sibling_runs = list_sibling_runs(producer, run).await?;
    let impact = queries::downstream::get_downstream_impact(producer, &detail).await?;
    let audit_entries = queries::audit_log::list_audit_entries(producer, Some(&run_id), MAX_TABLE_ROWS).await?;

    let (summary, time_zone) = (run.to_summary(), definitions.get_time_zone(&run.task));
    let (is_operator, is_dead) = (context.is_operator(), run.state == RunState::Dead);
    let outbox_reason = detail.is_in_outbox.then_some("The run is stored, but not yet published to the broker.");
    let page = RunPage {
        run_id: &run_id,
        href: urls::build_run_url(&run_id),
        task: Link::for_task(&run.task),
        scheduled_for: TimeLabel::new(run.scheduled_for, time_zone),
        state: Badge::from_run(run),
        status_reason: summary.reason.or(outbox_reason).or(summary.error).or(run.is_stale().then_some(STALE_REASON)),
        can_redrive: is_operator && is_dead && run.has_body(),
        can_rerun: is_operator && run.state.is_terminal() && definitions.get(&run.task).is_some(),
        can_purge: is_operator && is_dead,
        can_cancel: is_operator && !run.state.is_terminal(),
        request_details: build_request_details(&detail),
        execution_details: build_execution_details(&detail, time_zone),
        payload: build_payload_view(&detail, &definitions),
        event_table: RunEventTable::new(run, time_zone, context.now),
        result_table: run.result.as_ref().map(ResultTable::new),
        sibling_table: RunTable::new(&sibling_runs, &definitions).without_task_column(),
        downstream: DownstreamView::new(impact, &definitions),
        audit_table: AuditTable::new(audit_entries, time_zone),
    };
    render_page(&context, page, &fields).await
}

async fn list_sibling_runs(producer: &producer::Context, run: &Run) -> Result<Vec<Run>> {
    let time = Some(run.scheduled_for);
    let filter = RunFilter { task: Some(run.task.clone()), from: time, to: time, ..RunFilter::default() };
    let mut runs = queries::runs::list_runs(producer, &filter, None, MAX_TABLE_ROWS).await?.runs;
    runs.retain(|other| other.id != run.id);
    Ok(runs)
}

/// Shows the run's message or, if it has none, its task's templates.
fn build_payload_view(detail: &RunDetail, definitions: &Definitions) -> Option<PayloadView> {
    let view = match (&detail.message, &detail.body) {
        (Some(message), _) => PayloadView::from_message(message, definitions),
        (None, Some(body)) => PayloadView::from_undecodable_body(body),
        (None, None) => PayloadView::from_task(definitions.get(&detail.run.task)?, definitions),
    };
    let raw_message_url = detail.run.has_body().then(|| format!("{}/message", urls::build_run_url(&detail.run.id)));
    Some(view.with_raw_message_url(raw_message_url))
}

fn build_request_details(RunDetail { run, message, .. }: &RunDetail) -> DescriptionList {
    let mut list = DescriptionList::default();
    list.add_text("Id", [&run.id]);
    match (run.to_summary().backfill, &run.rerun_of) {
        (Some(number), _) => {
            list.add_links("Origin", [Link::new(format!("backfill {number}"), urls::build_backfill_url(number))]);
        }
        (None, Some(original_id)) => {
            list.add_links("Rerun of", [Link::new(original_id, urls::build_run_url(original_id))])
        }
        (None, None) => list.add_text("Origin", [format_origin(run.origin)]),
    }
    if let Some(message) = message {
        list.add_text("Datasource", [&message.datasource]);
        let mask = SecretMask::from_message(message);
        let format_param = |(name, value)| truncate(&mask.apply(&format!("{name} = {value}")), MAX_PARAM_BYTES);
        let params = message.params.iter().map(format_param);
        list.add_text("Parameters", params);
    }
    list
}

fn build_execution_details(RunDetail { run, message, .. }: &RunDetail, time_zone: &TimeZone) -> DescriptionList {
    let (mut list, summary) = (DescriptionList::default(), run.to_summary());
    let to_label = |time| TimeLabel::new(time, time_zone);
    list.add_times("Created", [to_label(run.created_at)]);
    list.add_times("Ended", run.ended_at.map(to_label));
    list.add_text("Duration", summary.duration_ms.map(format_duration));
    let rows_affected = summary.rows_affected.filter(|count| *count > 0 || run.result.is_none());
    list.add_text("Rows affected", rows_affected.map(format_integer));
    list.add_text("Republished", (run.republish_count > 0).then(|| pluralize(run.republish_count, "time")));
    if run.state == RunState::Dead {
        list.add_times("Redrive until", message.as_ref().and_then(|message| message.expires_at).map(to_label));
    }
    list
}

/// Responds with the run's message body as plain text, with its secrets masked.
pub async fn get_raw_message(context: RequestContext, Path(run_id): Path<String>) -> Result<impl IntoResponse> {
    let body = queries::runs::get_run(&context.producer, &run_id).await?.body;
    let body =
        body.ok_or_else(|| Error::http(StatusCode::NOT_FOUND, format_args!("the run {run_id} has no message")))?;
    let body = SecretMask::from_body(body.as_bytes()).apply(&body).into_owned();
    Ok(([(header::CONTENT_TYPE, "text/plain; charset=utf-8")], body))
}

pub async fn cancel_run(context: RequestContext, Path(run_id): Path<String>) -> Result<Redirect> {
    let run = commands::cancel::cancel_run(&context.producer, &run_id, context.now).await?;
    let kind = if run.state == RunState::Running { NoticeKind::CancelRequested } else { NoticeKind::Cancel };
    Ok(Notice::new(kind, 1).redirect_to(&urls::build_run_url(&run_id)))
}

pub async fn rerun_run(context: RequestContext, Path(run_id): Path<String>) -> Result<Redirect> {
    let submitted = commands::rerun::rerun_runs(&context.producer, &[run_id], &Params::new(), context.now).await?;
    Ok(Notice::new(NoticeKind::Rerun, 1).redirect_to(&urls::build_run_url(&submitted.runs[0].run.id)))
}
