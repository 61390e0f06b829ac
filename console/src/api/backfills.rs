//! API handlers for backfills.

use axum::Json;
use axum::http::StatusCode;
use producer::queries::MAX_PAGE_SIZE;
use producer::{commands, queries};

use super::dto::{
    Backfill, BackfillCancelled, BackfillCreated, BackfillList, BackfillPreview, BackfillRequest, ListBackfillsQuery,
    PlannedRun,
};
use super::pagination::resolve_page_size;
use crate::context::RequestContext;
use crate::error::Result;
use crate::extract::{JsonBody, Path, Query};

/// Preview the runs that a backfill would create
#[utoipa::path(
    post, path = "/tasks/{key}/backfills/preview", tag = "backfills", params(("key" = String, Path)),
    request_body = BackfillRequest,
    responses((status = 200, description = "The preview; nothing is stored", body = BackfillPreview))
)]
pub async fn preview_backfill(
    context: RequestContext,
    Path(task_key): Path<String>,
    JsonBody(request): JsonBody<BackfillRequest>,
) -> Result<Json<BackfillPreview>> {
    let plan = context.plan_backfill(request.into_command(task_key)?).await?;
    let repair = commands::backfill::preview_backfill(&context.producer, &plan, context.now).await?;
    Ok(Json(BackfillPreview {
        fire_time_count: repair.iter_runs().count(),
        run_count: repair.iter_runs().filter(|(_, planned)| planned.will_run).count(),
        planned_runs: repair.iter_runs().take(MAX_PAGE_SIZE).map(PlannedRun::from).collect(),
        warnings: repair.list_warnings(),
    }))
}

/// Create a run for each fire time in a range
#[utoipa::path(
    post, path = "/tasks/{key}/backfills", tag = "backfills", params(("key" = String, Path)),
    request_body = BackfillRequest,
    responses(
        (status = 201, description = "The runs were stored", body = BackfillCreated),
        (status = 200, description = "No fire time needed a run", body = BackfillCreated),
    )
)]
pub async fn start_backfill(
    context: RequestContext,
    Path(task_key): Path<String>,
    JsonBody(request): JsonBody<BackfillRequest>,
) -> Result<(StatusCode, Json<BackfillCreated>)> {
    let plan = context.plan_backfill(request.into_command(task_key)?).await?;
    let result = commands::backfill::create_backfill(&context.producer, &plan, context.now).await?;
    let status = if result.number.is_some() { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, Json(BackfillCreated::from(result))))
}

/// List the latest backfills
#[utoipa::path(
    get, path = "/backfills", tag = "backfills", params(ListBackfillsQuery),
    responses((status = 200, description = "The backfills, newest first", body = BackfillList))
)]
pub async fn list_backfills(
    context: RequestContext,
    Query(query): Query<ListBackfillsQuery>,
) -> Result<Json<BackfillList>> {
    let backfills = queries::backfills::list_backfills(&context.producer, resolve_page_size(query.limit)?).await?;
    Ok(Json(BackfillList { backfills: backfills.into_iter().map(Backfill::from).collect() }))
}

/// Get a backfill with its progress
#[utoipa::path(
    get, path = "/backfills/{number}", tag = "backfills", params(("number" = i64, Path)),
    responses((status = 200, description = "The backfill", body = Backfill))
)]
pub async fn get_backfill(context: RequestContext, Path(number): Path<i64>) -> Result<Json<Backfill>> {
    Ok(Json(queries::backfills::get_backfill(&context.producer, number).await?.into()))
}

/// Cancel a backfill's runs that are not yet queued
#[utoipa::path(
    post, path = "/backfills/{number}/cancel", tag = "backfills", params(("number" = i64, Path)),
    responses((status = 200, description = "The cancelled count; active runs continue", body = BackfillCancelled))
)]
pub async fn cancel_backfill(context: RequestContext, Path(number): Path<i64>) -> Result<Json<BackfillCancelled>> {
    let cancelled_count = commands::cancel::cancel_backfill(&context.producer, number, context.now).await?;
    Ok(Json(BackfillCancelled { number, cancelled_count }))
}
