//! API handlers for lineage.

use axum::Json;
use itertools::Itertools;
use lineage::{Direction, TaskEdge};
use producer::queries;
use shared::error::ValidationError;

use super::dto::{DownstreamImpact, LineageDirection, LineageEdge, LineageEdgeList, LineageQuery};
use super::pagination::resolve_page_size;
use crate::context::RequestContext;
use crate::error::Result;
use crate::extract::{Path, Query, resolve_lineage_nodes};

/// List the lineage edges of all tasks
#[utoipa::path(
    get, path = "/lineage", tag = "lineage", params(LineageQuery),
    responses((status = 200, description = "One page of edges", body = LineageEdgeList))
)]
pub async fn get_lineage(context: RequestContext, Query(query): Query<LineageQuery>) -> Result<Json<LineageEdgeList>> {
    let page_size = resolve_page_size(query.limit)?;
    let offset = query.after.as_deref().map_or(Ok(0), parse_offset_cursor)?;
    if let Some(task_key) = &query.task {
        context.producer.definitions().require_task(task_key)?;
    }
    let graph = &queries::lineage::get_project_lineage(&context.producer).await?.graph;
    let directions = match query.direction {
        Some(LineageDirection::Upstream) => &[Direction::Upstream][..],
        Some(LineageDirection::Downstream) => &[Direction::Downstream],
        None => &[Direction::Upstream, Direction::Downstream],
    };
    let reachable_edges: Option<Vec<TaskEdge>> = match &query.node_name {
        Some(name) => {
            let start_nodes = resolve_lineage_nodes(graph, name)?;
            let starts = start_nodes.iter().cartesian_product(directions.iter().copied());
            Some(graph.walk_from(starts).into_iter().map(|reached| reached.edge).collect())
        }
        None => None,
    };
    let mut edges: Vec<LineageEdge> = reachable_edges
        .as_deref()
        .unwrap_or(graph.get_column_edges())
        .iter()
        .filter(|edge| query.task.as_deref().is_none_or(|task_key| *edge.task == *task_key))
        .skip(offset)
        .take(page_size + 1)
        .map(LineageEdge::from)
        .collect();
    let next_cursor = (edges.len() > page_size).then(|| (offset + page_size).to_string());
    edges.truncate(page_size);
    Ok(Json(LineageEdgeList { edges, next_cursor }))
}

/// Get the tables and tasks downstream of a run
#[utoipa::path(
    get, path = "/runs/{id}/downstream", tag = "lineage", params(("id" = String, Path)),
    responses((status = 200, description = "The tables and tasks that the run affects", body = DownstreamImpact))
)]
pub async fn get_downstream(context: RequestContext, Path(run_id): Path<String>) -> Result<Json<DownstreamImpact>> {
    let detail = queries::runs::get_run(&context.producer, &run_id).await?;
    Ok(Json(queries::downstream::get_downstream_impact(&context.producer, &detail).await?.into()))
}

fn parse_offset_cursor(cursor: &str) -> Result<usize, ValidationError> {
    cursor.parse().map_err(|_| {
        ValidationError(format!("invalid `after` cursor `{cursor}`: expected the `next` value of a previous page"))
    })
}
