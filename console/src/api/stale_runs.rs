//! The API handler that repairs stale runs.

use axum::Json;
use axum::http::StatusCode;
use producer::commands::rerun_downstream::{plan_stale_rerun, submit_rerun_plan};
use producer::queries::MAX_PAGE_SIZE;
use shared::config::secret::redact;

use super::dto::{StaleRerunRequest, StaleRerunResponse};
use crate::context::RequestContext;
use crate::error::Result;
use crate::extract::JsonBody;

/// Rerun the stale runs
///
/// Each new run starts once its own dependencies have succeeded.
#[utoipa::path(
    post, path = "/stale-runs/rerun", tag = "runs", request_body = Option<StaleRerunRequest>,
    responses(
        (status = 201, description = "The runs were stored", body = StaleRerunResponse),
        (status = 200, description = "No stale run needed a rerun", body = StaleRerunResponse),
    )
)]
pub async fn rerun_stale_runs(
    context: RequestContext,
    JsonBody(request): JsonBody<StaleRerunRequest>,
) -> Result<(StatusCode, Json<StaleRerunResponse>)> {
    let plan = plan_stale_rerun(&context.producer, &request.task_patterns, context.now).await?;
    let submitted = submit_rerun_plan(&context.producer, &plan, context.now).await?;
    let iter_new_ids = || submitted.runs.iter().filter(|submitted| submitted.is_new).map(|submitted| &submitted.run.id);
    let response = StaleRerunResponse {
        created_count: iter_new_ids().count(),
        run_ids: iter_new_ids().take(MAX_PAGE_SIZE).cloned().collect(),
        warnings: plan.repair.list_warnings(),
        publish_error: submitted.publish_error.as_deref().map(|error| redact(error).into_owned()),
    };
    Ok((if response.created_count > 0 { StatusCode::CREATED } else { StatusCode::OK }, Json(response)))
}
