//! API types for lineage and downstream impact.

use lineage::TaskEdge;
use producer::queries::downstream;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::runs::RunRef;

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = Way)]
pub enum LineageDirection {
    Upstream,
    Downstream,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct LineageQuery {
    /// Returns only this task's edges.
    pub task: Option<String>,
    /// Returns only the edges reachable from `[datasource:]table[.column]`, nearest first.
    #[serde(rename = "of")]
    pub node_name: Option<String>,
    /// The direction to traverse from `of`. Defaults to both.
    #[param(inline)]
    pub direction: Option<LineageDirection>,
    /// The `next` value of the previous page.
    pub after: Option<String>,
    #[param(minimum = 1, maximum = 1000, default = 100)]
    pub limit: Option<usize>,
}

/// `task` writes `target` from `source`. Both are `datasource:table.column`, or both are `datasource:table`.
#[derive(Serialize, ToSchema)]
#[schema(as = Edge)]
pub struct LineageEdge {
    task: String,
    target: String,
    source: String,
    /// True if `source` is one of several candidates, which only the table schemas can resolve.
    #[serde(rename = "ambiguous")]
    is_ambiguous: bool,
}

impl From<&TaskEdge> for LineageEdge {
    fn from(edge: &TaskEdge) -> Self {
        Self {
            task: edge.task.to_string(),
            target: edge.target.to_string(),
            source: edge.source.to_string(),
            is_ambiguous: edge.is_ambiguous,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Edges)]
pub struct LineageEdgeList {
    pub edges: Vec<LineageEdge>,
    #[serde(rename = "next")]
    pub next_cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Followers)]
pub struct DownstreamImpact {
    /// At most 50 tables as `datasource:table`, starting with those that the run writes.
    tables: Vec<String>,
    /// At most 50 tasks, in dependency order.
    tasks: Vec<DownstreamTask>,
    /// True if `tables` or `tasks` is truncated.
    #[serde(rename = "cut")]
    is_truncated: bool,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Follower)]
pub struct DownstreamTask {
    task: String,
    /// The task's first run at or after the upstream run's scheduled time.
    run: Option<RunRef>,
}

impl From<downstream::DownstreamImpact> for DownstreamImpact {
    fn from(impact: downstream::DownstreamImpact) -> Self {
        let tasks = impact
            .tasks
            .into_iter()
            .map(|downstream| DownstreamTask { task: downstream.task, run: downstream.run.map(Into::into) })
            .collect();
        Self { tables: impact.tables, tasks, is_truncated: impact.is_truncated }
    }
}
