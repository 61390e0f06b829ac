//! API types for repairing stale runs.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct StaleRerunRequest {
    /// Glob patterns of the tasks to repair. Defaults to all tasks. A pattern that matches no task is an error.
    #[serde(rename = "tasks", default)]
    pub task_patterns: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub struct StaleRerunResponse {
    #[serde(rename = "created")]
    pub created_count: usize,
    /// The ids of the first 1,000 new runs, parents first.
    #[serde(rename = "runs")]
    pub run_ids: Vec<String>,
    pub warnings: Vec<String>,
    /// The error, if publishing failed. The runs are stored, and are published when the broker is available.
    #[serde(rename = "unpublished")]
    pub publish_error: Option<String>,
}
