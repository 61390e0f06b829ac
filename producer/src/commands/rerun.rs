//! Repeats runs with their tasks' current definitions, under new ids.

use std::collections::HashSet;

use itertools::{Either, Itertools};
use jiff::Timestamp;

use super::submit::{SubmittedRuns, submit_runs};
use crate::context::Context;
use crate::engine::message_builder::build_message;
use crate::engine::run_identity::{Resolution, RunIntent, resolve_run, validate_rerun};
use crate::engine::{RunIndex, RunTransaction};
use crate::error::{Error, Result};
use crate::model::{AuditAction, ConcurrencyGroup, Run, RunOrigin, Task, validate_params};
use crate::queries::runs::resolve_run_ids;
use crate::template::Params;

/// Submits a rerun of each of `ids` at its original scheduled time. `params` override the original run's parameters.
pub async fn rerun_runs(context: &Context, ids: &[String], params: &Params, now: Timestamp) -> Result<SubmittedRuns> {
    let ids = &resolve_run_ids(context, ids).await?;
    let mut transaction = RunTransaction::begin_with_claim(context, now).await?;
    let (originals, index) = load_originals(&mut transaction, ids).await?;
    submit_reruns(transaction, &originals, &index, params).await
}

/// Reruns those of `ids` that have no replacement yet. Also returns each other id with the reason.
pub(super) async fn rerun_unreplaced_runs(
    context: &Context,
    ids: &[String],
    now: Timestamp,
) -> Result<(SubmittedRuns, Vec<(String, String)>)> {
    let mut transaction = RunTransaction::begin_with_claim(context, now).await?;
    let (originals, index) = load_originals(&mut transaction, ids).await?;
    let (originals, conflicts): (Vec<Run>, Vec<_>) = originals.into_iter().partition_map(|run| {
        match validate_rerun(&run, index.get(&run.task, run.scheduled_for)) {
            Ok(()) => Either::Left(run),
            Err(error) => Either::Right((run.id, error.to_string())),
        }
    });
    Ok((submit_reruns(transaction, &originals, &index, &Params::new()).await?, conflicts))
}

/// Returns the runs `ids`, and an index of all runs at their tasks and scheduled times.
pub(super) async fn load_originals(
    transaction: &mut RunTransaction<'_>,
    ids: &[String],
) -> Result<(Vec<Run>, RunIndex)> {
    let originals = transaction.store.require_runs(ids).await?;
    let run_keys = originals.iter().map(|run| (run.task.as_str(), run.scheduled_for)).collect();
    let index = RunIndex::load(&mut transaction.store, run_keys).await?;
    Ok((originals, index))
}

async fn submit_reruns(
    transaction: RunTransaction<'_>,
    originals: &[Run],
    index: &RunIndex,
    params: &Params,
) -> Result<SubmittedRuns> {
    let (context, now) = (transaction.context(), transaction.now);
    let (mut reruns, mut receipt_keys) = (Vec::new(), HashSet::new());
    for original in originals {
        let task = transaction.definitions.require_task(&original.task)?;
        let mut rerun = build_rerun(original, index.get(&original.task, original.scheduled_for), task, params, now)?;
        // One rerun replaces all the originals that share a receipt.
        if receipt_keys.insert(rerun.receipt_key().to_owned()) {
            build_message(context, task, &mut rerun, now)?;
            reruns.push(rerun);
        }
    }
    submit_runs(transaction, AuditAction::Rerun, reruns, Vec::new()).await
}

/// Builds a run, without a message, that replaces or repeats `original`. `stored_runs` are the runs of its task and
/// scheduled time.
pub(super) fn build_rerun(
    original: &Run,
    stored_runs: &[Run],
    task: &Task,
    params: &Params,
    now: Timestamp,
) -> Result<Run> {
    validate_params(&[task], params)?;
    let Resolution::New(identity) =
        resolve_run(task, original.scheduled_for, stored_runs, RunIntent::Rerun(original), params)?
    else {
        return Err(Error::internal(format!("the rerun of {} resolved to an existing run", original.id)));
    };
    let rerun = identity.into_run(RunOrigin::Rerun, ConcurrencyGroup::Repair, now);
    Ok(Run { dependents: original.dependents.clone(), ..rerun })
}
