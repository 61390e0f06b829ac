//! API types for dead letters.

use producer::commands::dead_letters::{DeadLetterActionResult, DeadLetterTarget};
use producer::queries::dead_letters::{self, DeadLetterFilter};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::runs::RunSummary;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListDeadLettersQuery {
    pub task: Option<String>,
    /// The `id` of an error group.
    #[serde(rename = "cause")]
    pub error_group: Option<String>,
    /// The `next` value of the previous page.
    pub after: Option<String>,
    #[param(minimum = 1, maximum = 1000, default = 100)]
    pub limit: Option<usize>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListErrorGroupsQuery {
    pub task: Option<String>,
    #[param(minimum = 1, maximum = 1000, default = 100)]
    pub limit: Option<usize>,
}

/// Set exactly one of: `ids`; `all`; or `task`, `cause` or both.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Choice)]
pub struct DeadLetterSelection {
    ids: Option<Vec<String>>,
    task: Option<String>,
    #[serde(rename = "cause")]
    error_group: Option<String>,
    #[serde(default)]
    all: bool,
}

impl DeadLetterSelection {
    pub fn into_target(self) -> producer::Result<DeadLetterTarget> {
        let Self { ids, task, error_group, all } = self;
        DeadLetterTarget::from_request(ids, DeadLetterFilter { error_group, task }, all)
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Remedied)]
pub struct DeadLetterActionResponse {
    #[serde(rename = "done")]
    done_count: usize,
    /// The number of selected dead letters that were skipped.
    #[serde(rename = "left")]
    skipped_count: usize,
    /// The reasons for the first 20 skipped dead letters.
    #[serde(rename = "reasons")]
    skip_reasons: Vec<String>,
    /// The ids of the first 1,000 runs that a rerun created.
    #[serde(rename = "reruns")]
    rerun_ids: Vec<String>,
}

impl From<DeadLetterActionResult> for DeadLetterActionResponse {
    fn from(result: DeadLetterActionResult) -> Self {
        Self {
            done_count: result.done_count,
            skipped_count: result.skipped.len(),
            skip_reasons: result.format_reasons(),
            rerun_ids: result.rerun_ids,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Cause)]
pub struct ErrorGroup<'a> {
    id: &'a str,
    #[serde(rename = "runs")]
    run_count: i64,
    /// Task keys, ordered by their number of dead runs, highest first.
    tasks: Vec<&'a str>,
    #[serde(rename = "example")]
    latest_run: RunSummary<'a>,
}

impl<'a> From<&'a dead_letters::ErrorGroup> for ErrorGroup<'a> {
    fn from(group: &'a dead_letters::ErrorGroup) -> Self {
        Self {
            id: &group.id,
            run_count: group.run_count,
            tasks: group.run_counts_by_task.iter().map(|(task, _)| task.as_str()).collect(),
            latest_run: (&group.latest_run).into(),
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Causes)]
pub struct ErrorGroupList<'a> {
    /// The number of dead runs in all error groups.
    #[serde(rename = "total")]
    pub dead_run_count: i64,
    #[serde(rename = "causes")]
    pub groups: Vec<ErrorGroup<'a>>,
}

/// A dead letter in the broker that has no dead run in the store.
#[derive(Serialize, ToSchema)]
#[schema(as = Unrecorded)]
pub struct OrphanedDeadLetter {
    id: String,
    task: Option<String>,
    error: Option<String>,
    /// The first 4 KiB of the message body.
    body: String,
}

impl From<dead_letters::OrphanedDeadLetter> for OrphanedDeadLetter {
    fn from(dead_letters::OrphanedDeadLetter { id, task, error, body }: dead_letters::OrphanedDeadLetter) -> Self {
        Self { id, task, error, body }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = AtBroker)]
pub struct OrphanedDeadLetterList {
    #[serde(rename = "letters")]
    pub dead_letters: Vec<OrphanedDeadLetter>,
}
