//! `rerun --downstream` and `rerun --stale`: repeats runs together with those that are computed from them.

use std::time::Instant;

use jiff::Timestamp;

use super::repair::{Demand, Demands, RepairOptions, RepairPlan, RepairWriter, plan_repair, select_tasks_by_glob};
use super::submit::{SubmittedRuns, submit_runs};
use crate::context::Context;
use crate::engine::RunTransaction;
use crate::error::Result;
use crate::model::{AuditAction, validate_params};
use crate::queries::runs::{get_runs, resolve_run_ids};
use crate::template::Params;

/// The runs that a rerun of several tasks would create.
#[derive(Debug)]
pub struct RerunPlan {
    pub repair: RepairPlan,
    options: RepairOptions,
}

/// Plans a rerun of `ids` with `params`, and of the downstream runs that read their output or were skipped for the
/// lack of it. A downstream run that has not been released yet is not duplicated: it waits for the repair.
pub async fn plan_downstream_rerun(
    context: &Context,
    ids: &[String],
    params: &Params,
    now: Timestamp,
) -> Result<RerunPlan> {
    let (definitions, mut demands) = (context.definitions(), Demands::new());
    for run in get_runs(context, &resolve_run_ids(context, ids).await?).await? {
        validate_params(&[definitions.require_task(&run.task)?], params)?;
        let demand = Demand { requested_run: Some(run.sequence_number), ..Demand::default() };
        demands.entry(run.task).or_default().insert(run.scheduled_for, demand);
    }
    let downstream_roots = demands.keys().cloned().collect();
    let options = RepairOptions { downstream_roots, params: params.clone(), ..RepairOptions::default() };
    Ok(RerunPlan { repair: plan_repair(context, &options, demands, now).await?, options })
}

/// Plans a rerun of the stale runs of the tasks that match any of `task_patterns`, or of all tasks if there are none.
pub async fn plan_stale_rerun(context: &Context, task_patterns: &[String], now: Timestamp) -> Result<RerunPlan> {
    let definitions = context.definitions();
    let selected_tasks = select_tasks_by_glob(&definitions, task_patterns)?;
    let (options, mut demands) = (RepairOptions::default(), Demands::new());
    for (task, scheduled_for) in context.store().begin_read().await?.list_stale_run_keys().await? {
        // A broken task is an error if it is selected by name. It must not keep the others from being repaired.
        if selected_tasks.contains(&task) || (task_patterns.is_empty() && definitions.get(&task).is_some()) {
            demands
                .entry(task)
                .or_default()
                .insert(scheduled_for, Demand { has_changed_input: true, ..Demand::default() });
        }
    }
    Ok(RerunPlan { repair: plan_repair(context, &options, demands, now).await?, options })
}

/// Stores and publishes the runs of `plan`. If it is interrupted, the runs that it has not reached become stale.
pub async fn submit_rerun_plan(context: &Context, plan: &RerunPlan, now: Timestamp) -> Result<SubmittedRuns> {
    let (started, mut writer) =
        (Instant::now(), RepairWriter::new(&context.definitions(), &plan.repair, &plan.options));
    let mut submitted = SubmittedRuns { runs: Vec::new(), publish_error: None };
    let mut batch_time = now;
    while !writer.is_finished() {
        let mut transaction = RunTransaction::begin_with_claim(context, batch_time).await?;
        let runs = writer.build_batch(&mut transaction).await?;
        let batch = submit_runs(transaction, AuditAction::Rerun, runs, Vec::new()).await?;
        submitted.runs.extend(batch.runs);
        submitted.publish_error = batch.publish_error.or(submitted.publish_error);
        batch_time = now + started.elapsed();
    }
    Ok(submitted)
}

/// Plans and submits `rerun --downstream`.
pub async fn rerun_with_downstream(
    context: &Context,
    ids: &[String],
    params: &Params,
    now: Timestamp,
) -> Result<SubmittedRuns> {
    submit_rerun_plan(context, &plan_downstream_rerun(context, ids, params, now).await?, now).await
}
