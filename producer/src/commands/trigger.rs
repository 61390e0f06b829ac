//! Creates runs on request and publishes them at once.

use std::collections::HashMap;

use itertools::Itertools;
use jiff::Timestamp;

use super::submit::{SubmittedRun, SubmittedRuns, submit_runs};
use super::trigger_batcher::InsertOutcome;
pub use super::trigger_batcher::TriggerBatcher;
use super::trigger_times::validate_trigger_times;
use crate::context::Context;
use crate::engine::RunTransaction;
use crate::engine::message_builder::build_message;
use crate::engine::run_identity::{Resolution, RunIdentity, RunIntent, resolve_run};
use crate::error::{Error, Result};
use crate::model::{
    AuditAction, ConcurrencyGroup, IdempotencyRecord, Run, RunOrigin, Task, compute_request_fingerprint,
    hash_idempotency_key, validate_params,
};
use crate::template::Params;

const MAX_IDEMPOTENCY_KEY_BYTES: usize = 255;

#[derive(Debug, Clone, Default)]
pub struct TriggerRequest {
    /// Without `at`, the tasks share one scheduled time, so a child that follows all of them gets a run.
    pub tasks: Vec<String>,
    /// The scheduled time as raw input; a local time is in each task's zone. A task and `at` identify one run.
    pub at: Option<String>,
    pub params: Params,
    /// A repeated request with this key returns the same runs, for as long as history is retained.
    pub idempotency_key: Option<String>,
    /// Allows a run whose window overlaps that of a scheduled run.
    pub is_forced: bool,
}

/// Stores one run for each of `request.tasks` atomically, and publishes them. A run that already exists is returned
/// with `is_new` false. Concurrent calls with the same `batcher` may share a transaction.
pub async fn trigger_tasks(
    context: &Context,
    batcher: &TriggerBatcher,
    request: &TriggerRequest,
    now: Timestamp,
) -> Result<SubmittedRuns> {
    if let Some(length) = request.idempotency_key.as_ref().map(String::len)
        && !(1..=MAX_IDEMPOTENCY_KEY_BYTES).contains(&length)
    {
        return Err(Error::validation(format!(
            "the idempotency key is {length} bytes; expected 1 to {MAX_IDEMPOTENCY_KEY_BYTES} bytes"
        )));
    }
    let runs = match build_runs(context, request, now) {
        Ok(runs) => runs,
        // A request that was accepted returns its runs, even if the task's current definition would reject it.
        Err(_) if is_repeated_request(context, request).await? => Vec::new(),
        Err(error) => return Err(error),
    };
    let idempotency_entry = request.idempotency_key.as_ref().map(|key| {
        let record = IdempotencyRecord {
            request_fingerprint: compute_request_fingerprint(&request.tasks, request.at.as_deref(), &request.params),
            run_ids: runs.iter().map(|run| run.id.clone()).collect(),
        };
        (hash_idempotency_key(key), record)
    });
    if runs.is_empty() {
        return resolve_duplicate(context, runs, idempotency_entry, now).await;
    }
    match batcher.insert_runs(context, runs, idempotency_entry.clone(), now).await? {
        InsertOutcome::Submitted(submitted) => Ok(submitted),
        InsertOutcome::Duplicate(runs) => resolve_duplicate(context, runs, idempotency_entry, now).await,
    }
}

async fn is_repeated_request(context: &Context, request: &TriggerRequest) -> Result<bool> {
    let Some(key) = &request.idempotency_key else { return Ok(false) };
    let record = context.store().begin_read().await?.get_idempotency_record(&hash_idempotency_key(key)).await?;
    let fingerprint = compute_request_fingerprint(&request.tasks, request.at.as_deref(), &request.params);
    Ok(record.is_some_and(|record| record.request_fingerprint == fingerprint))
}

fn build_runs(context: &Context, request: &TriggerRequest, now: Timestamp) -> Result<Vec<Run>> {
    let definitions = context.definitions();
    let tasks: Vec<&Task> =
        request.tasks.iter().unique().map(|key| Ok(&**definitions.require_task(key)?)).collect::<Result<_>>()?;
    validate_params(&tasks, &request.params)?;
    let mut runs = Vec::new();
    for task in tasks {
        let scheduled_for = task.resolve_instant(request.at.as_deref(), now)?;
        let mut params = request.params.clone();
        params.retain(|name, _| task.accepted_params.contains(name));
        let identity = match request.at {
            Some(_) => RunIdentity::new_first(task, scheduled_for, params),
            None => RunIdentity::new_unique(task, scheduled_for, None, params),
        };
        let mut run = identity.into_run(RunOrigin::Trigger, ConcurrencyGroup::OnDemand, now);
        build_message(context, task, &mut run, now)?;
        runs.push(run);
    }
    if !request.is_forced {
        validate_trigger_times(&definitions, &runs)?;
    }
    Ok(runs)
}

/// Handles a trigger whose idempotency key is in use, or one of whose `requested_runs` may exist: returns the existing
/// runs and submits the rest. Fails with a conflict if the earlier request differs.
async fn resolve_duplicate(
    context: &Context,
    requested_runs: Vec<Run>,
    idempotency_entry: Option<(String, IdempotencyRecord)>,
    now: Timestamp,
) -> Result<SubmittedRuns> {
    let mut transaction = RunTransaction::begin_with_claim(context, now).await?;
    if let Some((key, record)) = &idempotency_entry
        && let Some(stored) = transaction.store.get_idempotency_record(key).await?
    {
        if stored.request_fingerprint != record.request_fingerprint {
            return Err(Error::Conflict("this idempotency key was used for another request".into()));
        }
        let runs = transaction.store.require_runs(&stored.run_ids).await.map_err(|error| match error {
            Error::NotFound(_) => Error::Conflict(format!(
                "this idempotency key was used for {}, which history has pruned; nothing was triggered",
                stored.run_ids.join(", ")
            )),
            error => error,
        })?;
        let runs = runs.into_iter().map(|run| SubmittedRun { run, is_new: false }).collect();
        return Ok(SubmittedRuns { runs, publish_error: None });
    }
    let (mut new_runs, mut existing_runs, mut run_ids) = (Vec::new(), Vec::new(), Vec::new());
    for requested in requested_runs {
        let existing = find_existing_run(&mut transaction, &requested).await?;
        run_ids.push(existing.as_ref().unwrap_or(&requested).id.clone());
        match existing {
            Some(existing) => existing_runs.push(existing),
            None => new_runs.push(requested),
        }
    }
    let index_by_id: HashMap<String, usize> = run_ids.iter().cloned().zip(0..).collect();
    if let Some((key, record)) = idempotency_entry {
        transaction.store.insert_idempotency_records(vec![(key, IdempotencyRecord { run_ids, ..record })], now).await?;
    }
    let mut submitted = submit_runs(transaction, AuditAction::Trigger, new_runs, existing_runs).await?;
    submitted.runs.sort_by_key(|submitted| index_by_id[&submitted.run.id]);
    Ok(submitted)
}

async fn find_existing_run(transaction: &mut RunTransaction<'_>, requested: &Run) -> Result<Option<Run>> {
    let Run { id, task, scheduled_for, params, .. } = requested;
    if !requested.is_ad_hoc() {
        let stored_runs = transaction.store.find_runs_at(vec![(task.as_str(), *scheduled_for)]).await?;
        let task = transaction.definitions.require_task(task)?;
        if let Resolution::Existing(run) = resolve_run(task, *scheduled_for, &stored_runs, RunIntent::Ensure, params)? {
            return Ok(Some(run.clone()));
        }
    }
    // An external message may have taken the id with another scheduled time.
    Ok(transaction.store.find_runs_by_id(vec![id.as_str()]).await?.pop())
}
