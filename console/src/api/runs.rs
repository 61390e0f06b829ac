//! API handlers for runs.

use axum::Json;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use producer::commands::{SubmittedRun, SubmittedRuns};
use producer::queries::runs::RunFilter;
use producer::{commands, queries};
use shared::config::secret::redact;

use super::dto::{
    ListRunsQuery, MarkRequest, MarkedState, RerunRequest, RunAccepted, RunDetail, RunList, RunSummary, TriggerRequest,
    parse_params,
};
use super::pagination::resolve_page_size;
use crate::components::urls;
use crate::context::RequestContext;
use crate::error::Result;
use crate::extract::{JsonBody, Path, Query};

/// Create a run and publish it
///
/// With `at`, repeated calls for the same task and time return the same run. Without `at`, each call creates a run
/// unless it repeats an `Idempotency-Key`.
#[utoipa::path(
    post, path = "/tasks/{key}/runs", tag = "runs", operation_id = "trigger", request_body = Option<TriggerRequest>,
    params(
        ("key" = String, Path),
        ("Idempotency-Key" = Option<String>, Header, nullable = false, description = "1 to 255 bytes"),
    ),
    responses(
        (status = 201, description = "The new run", body = RunAccepted),
        (status = 200, description = "The run that an earlier call created", body = RunAccepted),
    )
)]
pub async fn trigger_task(
    context: RequestContext,
    Path(task_key): Path<String>,
    headers: HeaderMap,
    JsonBody(body): JsonBody<TriggerRequest>,
) -> Result<Response> {
    // Decoded as Latin-1, because a lossy UTF-8 conversion would map different keys to the same string.
    let idempotency_key =
        headers.get("idempotency-key").map(|value| value.as_bytes().iter().copied().map(char::from).collect());
    let request = commands::trigger::TriggerRequest {
        tasks: vec![task_key],
        at: body.at,
        params: parse_params(body.params)?,
        idempotency_key,
        is_forced: body.force.unwrap_or_default(),
    };
    let batcher = &context.state.trigger_batcher;
    let submitted = commands::trigger::trigger_tasks(&context.producer, batcher, &request, context.now).await?;
    build_accepted_response(&context, submitted).await
}

/// List runs
///
/// The runs of a task or of a time range are ordered by scheduled time, and others by creation; both newest first.
#[utoipa::path(
    get, path = "/runs", tag = "runs", params(ListRunsQuery),
    responses((status = 200, description = "One page of runs", body = RunList))
)]
pub async fn list_runs(context: RequestContext, Query(query): Query<ListRunsQuery>) -> Result<Response> {
    let ListRunsQuery { task, state, backfill, from, to, after, limit, stale } = query;
    let filter = RunFilter {
        task,
        state: state.map(Into::into),
        backfill,
        is_stale: stale == Some(true),
        ..RunFilter::default()
    };
    let filter = filter.with_time_range(&context.producer, from.as_deref(), to.as_deref()).await?;
    let page =
        queries::runs::list_runs(&context.producer, &filter, after.as_deref(), resolve_page_size(limit)?).await?;
    Ok(Json(RunList::from(&page)).into_response())
}

/// Get a run with its message, attempts and result
#[utoipa::path(
    get, path = "/runs/{id}", tag = "runs", params(("id" = String, Path)),
    responses((status = 200, description = "The run", body = RunDetail))
)]
pub async fn get_run(context: RequestContext, Path(run_id): Path<String>) -> Result<Response> {
    let detail = queries::runs::get_run(&context.producer, &run_id).await?;
    Ok(Json(RunDetail::from(&detail)).into_response())
}

/// Cancel a run
///
/// A running run keeps the state `running` until its worker has cancelled the query.
#[utoipa::path(
    post, path = "/runs/{id}/cancel", tag = "runs", operation_id = "cancel", params(("id" = String, Path)),
    responses((status = 200, description = "The updated run", body = RunSummary))
)]
pub async fn cancel_run(context: RequestContext, Path(run_id): Path<String>) -> Result<Response> {
    let run = commands::cancel::cancel_run(&context.producer, &run_id, context.now).await?;
    Ok(Json(RunSummary::from(&run)).into_response())
}

/// Create a new run from the current task definition, at an existing run's scheduled time
#[utoipa::path(
    post, path = "/runs/{id}/rerun", tag = "runs", operation_id = "rerun", params(("id" = String, Path)),
    request_body = Option<RerunRequest>,
    responses((status = 201, description = "The new run", body = RunAccepted))
)]
pub async fn rerun_run(
    context: RequestContext,
    Path(run_id): Path<String>,
    JsonBody(body): JsonBody<RerunRequest>,
) -> Result<Response> {
    let params = parse_params(body.params)?;
    let submitted = commands::rerun::rerun_runs(&context.producer, &[run_id], &params, context.now).await?;
    build_accepted_response(&context, submitted).await
}

/// Mark a run as succeeded, after its work was done by hand
///
/// The run's dead letter is purged and its children are released. Repeating the call changes nothing.
#[utoipa::path(
    post, path = "/runs/{id}/mark", tag = "runs", operation_id = "mark", params(("id" = String, Path)),
    request_body = MarkRequest,
    responses((status = 200, description = "The updated run", body = RunSummary))
)]
pub async fn mark_run(
    context: RequestContext,
    Path(run_id): Path<String>,
    JsonBody(body): JsonBody<MarkRequest>,
) -> Result<Response> {
    let MarkRequest { note, state: None | Some(MarkedState::Succeeded) } = body;
    let runs = commands::mark::mark_runs_succeeded(&context.producer, &[run_id], &note, context.now).await?;
    Ok(Json(RunSummary::from(&runs[0])).into_response())
}

async fn build_accepted_response(context: &RequestContext, submitted: SubmittedRuns) -> Result<Response> {
    let SubmittedRun { run, is_new } = &submitted.runs[0];
    let status = if *is_new { StatusCode::CREATED } else { StatusCode::OK };
    let location = [(header::LOCATION, format!("/api/v1{}", urls::build_run_url(&run.id)))];
    let publish_error = submitted.publish_error.as_deref().map(|error| redact(error).into_owned());
    let forecast = queries::stale_runs::forecast_for_runs(&context.producer, is_new.then_some(run)).await?;
    let warnings = Vec::from_iter(forecast.describe());
    Ok((status, location, Json(RunAccepted { run: run.into(), is_new: *is_new, publish_error, warnings }))
        .into_response())
}
