//! API types for tasks.

use std::collections::BTreeMap;

use jiff::Timestamp;
use producer::lineage::depends_on_past;
use producer::model::StateCounts;
use producer::queries::task_health::{self, TaskHealth};
use producer::queries::tasks;
use producer::template::Param;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use shared::protocol::message::Message;
use shared::protocol::payload::TaskKind;
use utoipa::{IntoParams, ToSchema};

use super::enums::HealthIssueKind;
use super::runs::RunSummary;

const NEXT_FIRE_TIME_COUNT: usize = 5;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListTasksQuery {
    /// The `next` value of the previous page.
    pub after: Option<String>,
    #[param(minimum = 1, maximum = 1000, default = 100)]
    pub limit: Option<usize>,
}

/// A task's state, schedule and run counts.
#[derive(Serialize, ToSchema)]
#[schema(as = ShownTask)]
pub struct TaskStatus<'a> {
    /// The task's key.
    #[serde(rename = "task")]
    key: &'a str,
    /// The first that applies of `broken`, `undefined`, `disabled`, `paused` and `enabled`.
    state: &'static str,
    #[serde(rename = "enabled")]
    is_enabled: Option<bool>,
    #[serde(rename = "paused")]
    is_paused: bool,
    description: Option<&'a str>,
    cron: Option<&'a str>,
    timezone: Option<&'a str>,
    #[serde(rename = "after")]
    parents: Option<&'a [String]>,
    /// What the task waits for, in one phrase for each dependency.
    #[serde(rename = "waits_for")]
    #[schema(required = false)]
    dependency_descriptions: &'a [String],
    depends_on_past: Option<bool>,
    /// The number of stale runs.
    #[serde(rename = "stale")]
    #[schema(required = false)]
    stale_count: i64,
    #[serde(rename = "next")]
    #[schema(value_type = Option<String>, format = DateTime)]
    next_fire_time: Option<Timestamp>,
    last_run: Option<RunSummary<'a>>,
    #[serde(rename = "runs")]
    #[schema(value_type = HashMap<String, i64>)]
    run_counts: StateCounts,
}

impl<'a> From<&'a tasks::TaskStatus> for TaskStatus<'a> {
    fn from(status: &'a tasks::TaskStatus) -> Self {
        let task = status.task.as_deref();
        Self {
            key: &status.key,
            state: status.state().as_str(),
            is_enabled: task.map(|task| task.is_enabled),
            is_paused: status.is_paused,
            description: task.and_then(|task| task.description.as_deref()),
            cron: task.and_then(|task| Some(task.cron.as_ref()?.source_text.as_str())),
            timezone: task.and_then(|task| task.time_zone.iana_name()),
            parents: task.map(|task| task.parents.as_slice()),
            dependency_descriptions: &status.dependency_descriptions,
            depends_on_past: task.map(depends_on_past),
            stale_count: status.stale_count,
            next_fire_time: status.next_fire_time,
            last_run: status.recent_runs.first().map(Into::into),
            run_counts: status.counts,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Concern)]
pub struct HealthIssue<'a> {
    #[serde(rename = "trouble")]
    kind: HealthIssueKind,
    /// The id of the oldest affected run.
    #[serde(rename = "run")]
    run_id: Option<&'a str>,
    #[schema(value_type = Option<String>, format = DateTime)]
    since: Option<Timestamp>,
}

impl<'a> From<&'a task_health::HealthIssue> for HealthIssue<'a> {
    fn from(issue: &'a task_health::HealthIssue) -> Self {
        Self { kind: issue.kind.into(), run_id: issue.run_id.as_deref(), since: issue.since }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Listed)]
pub struct TaskSummary<'a> {
    #[serde(flatten)]
    status: TaskStatus<'a>,
    /// Health issues that need an operator's attention, most severe first.
    #[serde(rename = "concerns")]
    issues: Vec<HealthIssue<'a>>,
}

impl<'a> From<&'a TaskHealth> for TaskSummary<'a> {
    fn from(health: &'a TaskHealth) -> Self {
        Self { status: (&health.status).into(), issues: health.issues.iter().map(Into::into).collect() }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Tasks)]
pub struct TaskList<'a> {
    pub tasks: Vec<TaskSummary<'a>>,
    #[serde(rename = "next")]
    pub next_cursor: Option<&'a str>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Defined)]
pub struct TaskDetail<'a> {
    #[serde(flatten)]
    summary: TaskSummary<'a>,
    #[schema(value_type = Option<String>)]
    kind: Option<TaskKind>,
    datasource: Option<&'a str>,
    /// A description of the cron expression in English.
    #[serde(rename = "schedule")]
    schedule_description: Option<String>,
    #[serde(rename = "next_times")]
    #[schema(value_type = Vec<String>)]
    next_fire_times: Vec<Timestamp>,
    /// The parameters that a trigger may set, each with its default value or null.
    params: BTreeMap<String, Value>,
    /// The type of each parameter that has one: text, number, boolean, date or list.
    #[schema(required = false)]
    param_types: BTreeMap<&'a str, String>,
    /// The errors in the task's definition.
    #[serde(rename = "problems")]
    errors: Vec<String>,
}

impl<'a> TaskDetail<'a> {
    pub fn new(health: &'a TaskHealth) -> Self {
        let (status, task) = (&health.status, health.status.task.as_deref());
        let params = task.into_iter().flat_map(|task| {
            let get_default = |name| task.params.get(name).map_or(Value::Null, Param::to_json);
            task.accepted_params.iter().map(move |name| (name.clone(), get_default(name)))
        });
        Self {
            summary: health.into(),
            param_types: task
                .iter()
                .flat_map(|task| &task.accepted_param_types)
                .map(|(name, param_type)| (name.as_str(), param_type.to_string()))
                .collect(),
            kind: task.map(|task| task.body.kind()),
            datasource: task.map(|task| task.datasource.as_str()),
            schedule_description: task.and_then(|task| Some(task.cron.as_ref()?.schedule.describe())),
            next_fire_times: status.iter_next_fire_times().take(NEXT_FIRE_TIME_COUNT).collect(),
            params: params.collect(),
            errors: status.errors.iter().map(ToString::to_string).collect(),
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Rendered)]
pub struct RenderResponse {
    /// The rendered SQL. Empty for `http` and `kafka` tasks.
    sql: String,
    /// The complete message that a run would publish.
    #[schema(value_type = Object)]
    message: Message,
}

impl From<Message> for RenderResponse {
    fn from(message: Message) -> Self {
        Self { sql: message.payload.sql().unwrap_or_default().to_owned(), message }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Switched)]
pub struct PauseResponse {
    pub task: String,
    #[serde(rename = "paused")]
    pub is_paused: bool,
    /// False if the task was already in the requested state.
    #[serde(rename = "changed")]
    pub has_changed: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ResumeRequest {
    /// Skips the fire times in the pause even if the task uses `{@window_start}`. Otherwise those follow its `misfire`.
    pub skip_missed: Option<bool>,
}

#[derive(Serialize, ToSchema)]
pub struct RewindResponse {
    task: String,
    /// False if the task was not ahead of the clock.
    #[serde(rename = "changed")]
    has_changed: bool,
    /// The time up to which the task had been fired.
    #[schema(value_type = Option<String>, format = DateTime)]
    rewound_from: Option<Timestamp>,
}

impl RewindResponse {
    pub fn new(task: String, rewound_from: Option<Timestamp>) -> Self {
        Self { task, has_changed: rewound_from.is_some(), rewound_from }
    }
}
