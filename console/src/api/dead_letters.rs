//! API handlers for dead letters.

use axum::Json;
use axum::response::{IntoResponse, Response};
use producer::commands::dead_letters::{DeadLetterAction, apply_action};
use producer::queries;
use producer::queries::dead_letters::DeadLetterFilter;

use super::dto::{
    DeadLetterActionResponse, DeadLetterSelection, ErrorGroup, ErrorGroupList, ListDeadLettersQuery,
    ListErrorGroupsQuery, OrphanedDeadLetter, OrphanedDeadLetterList, RunList,
};
use super::pagination::resolve_page_size;
use crate::context::RequestContext;
use crate::error::Result;
use crate::extract::{JsonBody, Query};

/// List dead runs, newest first
#[utoipa::path(
    get, path = "/dead-letters", tag = "dead letters", params(ListDeadLettersQuery),
    responses((status = 200, description = "One page of dead runs", body = RunList))
)]
pub async fn list_dead_letters(context: RequestContext, Query(query): Query<ListDeadLettersQuery>) -> Result<Response> {
    let filter = DeadLetterFilter { error_group: query.error_group, task: query.task };
    let page_size = resolve_page_size(query.limit)?;
    let page =
        queries::dead_letters::list_dead_runs(&context.producer, &filter, query.after.as_deref(), page_size).await?;
    Ok(Json(RunList::from(&page)).into_response())
}

/// Group dead runs by error
#[utoipa::path(
    get, path = "/dead-letters/causes", tag = "dead letters", operation_id = "list_causes",
    params(ListErrorGroupsQuery),
    responses((status = 200, description = "The error groups, largest first", body = ErrorGroupList))
)]
pub async fn list_error_groups(context: RequestContext, Query(query): Query<ListErrorGroupsQuery>) -> Result<Response> {
    let filter = DeadLetterFilter { error_group: None, task: query.task };
    let page_size = resolve_page_size(query.limit)?;
    let groups = queries::dead_letters::list_error_groups(&context.producer, &filter, page_size).await?;
    let dead_run_count = queries::dead_letters::count_dead_runs(&context.producer, &filter).await?;
    Ok(Json(ErrorGroupList { dead_run_count, groups: groups.iter().map(ErrorGroup::from).collect() }).into_response())
}

/// List dead letters that have no dead run in the store
///
/// A message without a run id is an example. This operation scans the broker's dead-letter queue.
#[utoipa::path(
    get, path = "/dead-letters/unrecorded", tag = "dead letters", operation_id = "list_at_broker",
    responses((status = 200, description = "The first 100 dead letters", body = OrphanedDeadLetterList))
)]
pub async fn list_orphaned_dead_letters(context: RequestContext) -> Result<Json<OrphanedDeadLetterList>> {
    let dead_letters = queries::dead_letters::list_orphaned_dead_letters(&context.producer).await?;
    Ok(Json(OrphanedDeadLetterList { dead_letters: dead_letters.into_iter().map(OrphanedDeadLetter::from).collect() }))
}

/// Republish dead letters unchanged, under the same run ids
#[utoipa::path(
    post, path = "/dead-letters/redrive", tag = "dead letters", request_body = DeadLetterSelection,
    responses((status = 200, description = "The result of the redrive", body = DeadLetterActionResponse))
)]
pub async fn redrive_dead_letters(
    context: RequestContext,
    JsonBody(selection): JsonBody<DeadLetterSelection>,
) -> Result<Json<DeadLetterActionResponse>> {
    handle_action(&context, DeadLetterAction::Redrive, selection).await
}

/// Rerun dead runs from the current task definitions
///
/// Each dead letter is purged when its rerun succeeds or dies.
#[utoipa::path(
    post, path = "/dead-letters/rerun", tag = "dead letters", request_body = DeadLetterSelection,
    responses((status = 200, description = "The result of the rerun", body = DeadLetterActionResponse))
)]
pub async fn rerun_dead_letters(
    context: RequestContext,
    JsonBody(selection): JsonBody<DeadLetterSelection>,
) -> Result<Json<DeadLetterActionResponse>> {
    handle_action(&context, DeadLetterAction::Rerun, selection).await
}

/// Delete dead letters permanently
#[utoipa::path(
    post, path = "/dead-letters/purge", tag = "dead letters", request_body = DeadLetterSelection,
    responses((status = 200, description = "The result of the purge", body = DeadLetterActionResponse))
)]
pub async fn purge_dead_letters(
    context: RequestContext,
    JsonBody(selection): JsonBody<DeadLetterSelection>,
) -> Result<Json<DeadLetterActionResponse>> {
    handle_action(&context, DeadLetterAction::Purge, selection).await
}

async fn handle_action(
    context: &RequestContext,
    action: DeadLetterAction,
    selection: DeadLetterSelection,
) -> Result<Json<DeadLetterActionResponse>> {
    let result = apply_action(&context.producer, action, &selection.into_target()?, shared::clock::now()).await?;
    Ok(Json(result.into_result()?.into()))
}
