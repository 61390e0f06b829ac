//! API types for backfills.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use jiff::Timestamp;
use producer::commands::backfill::{self, BackfillResult, MAX_FIRE_TIMES};
use producer::commands::repair::{self, TaskPlan};
use producer::model::{self, StateCounts};
use serde::{Deserialize, Serialize};
use shared::error::ValidationError;
use utoipa::{IntoParams, ToSchema};

use super::enums::RunState;
use super::params::{RawParams, parse_params};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Range)]
pub struct BackfillRequest {
    /// Further tasks to run over the same range.
    #[serde(rename = "tasks", default)]
    other_tasks: Vec<String>,
    /// The start of the range, inclusive, in the same form as `to`.
    #[schema(examples("2020-08-30"))]
    from: String,
    /// The end of the range, inclusive. A date means that day's fire time if there is exactly one, and otherwise 00:00.
    #[schema(examples("2020-08-31"))]
    to: String,
    /// The maximum number of active runs of each task. By default they share the task's `max_active`.
    #[schema(value_type = Option<u32>, minimum = 1, maximum = 1000000)]
    parallel: Option<f64>,
    /// Whether to also run the fire times that have already succeeded.
    #[serde(default)]
    rerun: bool,
    /// Whether to also run the fire times that have succeeded, if their SQL would be different today.
    #[serde(default)]
    changed: bool,
    /// Whether to also run everything that depends on these runs.
    #[serde(default)]
    downstream: bool,
    /// Whether to also run the fire times of the ancestors that these runs wait for.
    #[serde(default)]
    upstream: bool,
    /// Glob patterns of the tasks to leave out.
    #[serde(default)]
    except: Vec<String>,
    /// Whether to wait neither for runs outside this backfill nor for a task's own earlier runs.
    #[serde(default)]
    ignore_dependencies: bool,
    params: Option<RawParams>,
}

impl BackfillRequest {
    pub fn into_command(self, task: String) -> Result<backfill::BackfillRequest, ValidationError> {
        let Self {
            other_tasks,
            from,
            to,
            parallel,
            rerun,
            changed,
            downstream,
            upstream,
            except,
            ignore_dependencies,
            params,
        } = self;
        let parallel = parallel.map(parse_parallelism).transpose()?;
        Ok(backfill::BackfillRequest {
            task,
            other_tasks,
            from,
            to,
            parallel,
            rerun,
            changed,
            downstream,
            upstream,
            except,
            ignore_dependencies,
            params: parse_params(params)?,
        })
    }
}

/// Takes an `f64` because JSON Schema accepts `2.0` as an integer.
fn parse_parallelism(number: f64) -> Result<NonZeroU32, ValidationError> {
    let is_valid = number.fract() == 0.0 && number <= MAX_FIRE_TIMES as f64;
    NonZeroU32::new(number as u32).filter(|_| is_valid).ok_or_else(|| {
        ValidationError(format!("`parallel` must be an integer from 1 to {MAX_FIRE_TIMES}, but is {number}"))
    })
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListBackfillsQuery {
    #[param(minimum = 1, maximum = 1000, default = 100)]
    pub limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Slot)]
pub struct PlannedRun {
    #[schema(required = false)]
    task: String,
    #[schema(value_type = String, format = DateTime)]
    scheduled_for: Timestamp,
    /// The state of the effective run for this time.
    #[serde(rename = "existing")]
    existing_state: Option<RunState>,
    will_run: bool,
}

impl From<(&TaskPlan, &repair::PlannedRun)> for PlannedRun {
    fn from((task_plan, planned): (&TaskPlan, &repair::PlannedRun)) -> Self {
        Self {
            task: task_plan.task.key.clone(),
            scheduled_for: planned.scheduled_for,
            existing_state: planned.existing_state.map(Into::into),
            will_run: planned.will_run,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Preview)]
pub struct BackfillPreview {
    #[serde(rename = "fire_times")]
    pub fire_time_count: usize,
    #[serde(rename = "will_run")]
    pub run_count: usize,
    /// The first 1,000 fire times.
    #[serde(rename = "slots")]
    pub planned_runs: Vec<PlannedRun>,
    /// The runs that would wait for missing parents or be left out, and those that would become stale.
    #[schema(required = false)]
    pub warnings: Vec<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Begun)]
pub struct BackfillCreated {
    /// The backfill's number, or null if no run was created.
    #[serde(rename = "backfill")]
    number: Option<i64>,
    #[serde(rename = "created")]
    created_count: usize,
    /// The number of fire times skipped because their runs are unfinished or have succeeded.
    #[serde(rename = "left_alone")]
    skipped_count: usize,
    /// The number of created runs of each task, if there are several.
    #[serde(rename = "tasks", skip_serializing_if = "Option::is_none")]
    created_counts: Option<BTreeMap<String, usize>>,
    /// The runs that wait for missing parents or were left out, and those that will be stale.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    warnings: Vec<String>,
}

impl From<BackfillResult> for BackfillCreated {
    fn from(
        BackfillResult { number, created_count, skipped_count, created_counts, warnings, .. }: BackfillResult,
    ) -> Self {
        let created_counts = (created_counts.len() > 1).then_some(created_counts);
        Self { number, created_count, skipped_count, created_counts, warnings }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Backfill {
    number: i64,
    task: String,
    /// The further tasks that the backfill has runs of.
    #[schema(required = false)]
    other_tasks: Vec<String>,
    /// The first fire time of `task`. `to` is the last.
    #[schema(value_type = String, format = DateTime)]
    from: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    to: Timestamp,
    parallel: i64,
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
    /// Run counts by state, of `task` and `other_tasks`.
    #[serde(rename = "runs")]
    #[schema(value_type = HashMap<String, i64>)]
    run_counts: StateCounts,
}

impl From<model::Backfill> for Backfill {
    fn from(
        model::Backfill { number, task, other_tasks, from, to, parallel, created_at, runs }: model::Backfill,
    ) -> Self {
        Self { number, task, other_tasks, from, to, parallel, created_at, run_counts: runs }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Backfills)]
pub struct BackfillList {
    pub backfills: Vec<Backfill>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Stopped)]
pub struct BackfillCancelled {
    #[serde(rename = "backfill")]
    pub number: i64,
    #[serde(rename = "cancelled")]
    pub cancelled_count: usize,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parallelism_must_be_an_integer_in_range() {
        assert_eq!(parse_parallelism(2.0).unwrap().get(), 2);
        for number in [0.0, -1.0, 0.5, 1.5, MAX_FIRE_TIMES as f64 + 1.0] {
            assert!(parse_parallelism(number).is_err(), "{number}");
        }
    }
}
