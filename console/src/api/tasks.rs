//! API handlers for tasks.

use axum::Json;
use axum::response::{IntoResponse, Response};
use producer::{commands, queries};

use super::dto::{
    ListTasksQuery, PauseResponse, RenderResponse, ResumeRequest, RewindResponse, TaskDetail, TaskList, TaskSummary,
    TriggerRequest, parse_params,
};
use super::pagination::resolve_page_size;
use crate::context::RequestContext;
use crate::error::Result;
use crate::extract::{JsonBody, Path, Query};

/// List tasks, ordered by key
#[utoipa::path(
    get, path = "/tasks", tag = "tasks", params(ListTasksQuery),
    responses((status = 200, description = "One page of tasks", body = TaskList))
)]
pub async fn list_tasks(context: RequestContext, Query(query): Query<ListTasksQuery>) -> Result<Response> {
    let page_size = resolve_page_size(query.limit)?;
    let cursor = query.after.unwrap_or_default();
    let keys = queries::tasks::list_task_keys(&context.producer, &cursor, page_size + 1).await?;
    let page_keys: Vec<&str> = keys.iter().take(page_size).map(String::as_str).collect();
    let mut tasks = queries::task_health::list_task_health(&context.producer, Some(&page_keys), 1, context.now).await?;
    queries::tasks::add_dependency_descriptions(&context.producer, tasks.iter_mut().map(|health| &mut health.status));
    let next_cursor = page_keys.last().copied().filter(|_| keys.len() > page_size);
    Ok(Json(TaskList { tasks: tasks.iter().map(TaskSummary::from).collect(), next_cursor }).into_response())
}

/// Get a task
#[utoipa::path(
    get, path = "/tasks/{key}", tag = "tasks", params(("key" = String, Path)),
    responses((status = 200, description = "The task", body = TaskDetail))
)]
pub async fn get_task(context: RequestContext, Path(task_key): Path<String>) -> Result<Response> {
    let mut health = queries::task_health::get_task_health(&context.producer, &task_key, context.now).await?;
    queries::tasks::add_dependency_descriptions(&context.producer, [&mut health.status].into_iter());
    Ok(Json(TaskDetail::new(&health)).into_response())
}

/// Render a task's message without running it
#[utoipa::path(
    post, path = "/tasks/{key}/render", tag = "tasks", operation_id = "render", params(("key" = String, Path)),
    request_body = Option<TriggerRequest>,
    responses((status = 200, description = "The message that a run would publish", body = RenderResponse))
)]
pub async fn render_task(
    context: RequestContext,
    Path(task_key): Path<String>,
    JsonBody(body): JsonBody<TriggerRequest>,
) -> Result<Json<RenderResponse>> {
    let (definitions, params) = (context.producer.definitions(), parse_params(body.params)?);
    let task = definitions.require_task(&task_key)?;
    Ok(Json(task.render_standalone_message(body.at.as_deref(), &params, context.now)?.into()))
}

/// Pause a task's schedule
#[utoipa::path(
    post, path = "/tasks/{key}/pause", tag = "tasks", operation_id = "pause", params(("key" = String, Path)),
    responses((status = 200, description = "The task is paused", body = PauseResponse))
)]
pub async fn pause_task(context: RequestContext, Path(task): Path<String>) -> Result<Json<PauseResponse>> {
    let has_changed = commands::pause::pause_task(&context.producer, &task, context.now).await?;
    Ok(Json(PauseResponse { task, is_paused: true, has_changed }))
}

/// Resume a paused task's schedule
#[utoipa::path(
    post, path = "/tasks/{key}/resume", tag = "tasks", operation_id = "resume", params(("key" = String, Path)),
    request_body = Option<ResumeRequest>,
    responses((status = 200, description = "The task is not paused", body = PauseResponse))
)]
pub async fn resume_task(
    context: RequestContext,
    Path(task): Path<String>,
    JsonBody(body): JsonBody<ResumeRequest>,
) -> Result<Json<PauseResponse>> {
    let has_changed = match body.skip_missed.unwrap_or_default() {
        true => commands::pause::resume_task_skipping_missed(&context.producer, &task, context.now).await?,
        false => commands::pause::resume_task(&context.producer, &task, context.now).await?,
    };
    Ok(Json(PauseResponse { task, is_paused: false, has_changed }))
}

/// Set back a task's schedule that a wrong clock fired ahead, so that those times fire again
#[utoipa::path(
    post, path = "/tasks/{key}/rewind", tag = "tasks", operation_id = "rewind", params(("key" = String, Path)),
    responses((status = 200, description = "The task is not ahead of the clock", body = RewindResponse))
)]
pub async fn rewind_task(context: RequestContext, Path(task): Path<String>) -> Result<Json<RewindResponse>> {
    let keys = std::slice::from_ref(&task);
    let rewound_from = commands::rewind::rewind_tasks(&context.producer, Some(keys), context.now).await?.remove(&task);
    Ok(Json(RewindResponse::new(task, rewound_from)))
}
