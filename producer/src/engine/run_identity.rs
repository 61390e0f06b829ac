//! Decides whether a logical run needs a new run, and with which id and receipt key.
//!
//! A run that replaces one that has not succeeded shares its receipt, so the target database lets only one of them
//! commit. Only a deliberate repeat of a success takes a new receipt. The first run has the id `TASK@TIME`, so its
//! receipt is found again even after history has been pruned.

use jiff::Timestamp;

use super::effective_run::find_effective_run;
use crate::error::{Error, Result};
use crate::model::{
    ConcurrencyGroup, Run, RunOrigin, RunState, Task, deterministic_run_id, truncate_to_microseconds, unique_run_id,
};
use crate::template::Params;

#[derive(Clone, Copy)]
pub(crate) enum RunIntent<'a> {
    /// Creates a run only if the logical run has none.
    Ensure,
    /// Also replaces an effective run that has ended without success.
    Repair,
    /// Also repeats a success, including one that history may have pruned.
    Repeat,
    /// Replaces or repeats this run. The requested parameters override its own.
    Rerun(&'a Run),
}

pub(crate) enum Resolution<'a> {
    /// This stored run satisfies the request.
    Existing(&'a Run),
    New(RunIdentity),
}

#[derive(Default)]
pub(crate) struct RunIdentity {
    id: String,
    task: String,
    scheduled_for: Timestamp,
    receipt_id: Option<String>,
    /// The expiry of the replaced run's message.
    expires_at: Option<Timestamp>,
    is_in_doubt: bool,
    rerun_of: Option<String>,
    params: Params,
}

impl RunIdentity {
    /// The identity of a run with a unique id. It shares the receipt of `replaced`, or else has its own.
    pub fn new_unique(task: &Task, scheduled_for: Timestamp, replaced: Option<&Run>, params: Params) -> Self {
        Self {
            id: unique_run_id(&task.key, scheduled_for),
            task: task.key.clone(),
            scheduled_for: truncate_to_microseconds(scheduled_for),
            receipt_id: replaced.map(|run| run.receipt_key().to_owned()),
            expires_at: replaced.map(Run::get_expiry),
            is_in_doubt: replaced.is_some_and(|run| run.is_in_doubt),
            rerun_of: None,
            params: task.normalize_params(params),
        }
    }

    /// The identity of the first run of a logical run. A time before a rename has its receipt under the former key.
    pub fn new_first(task: &Task, scheduled_for: Timestamp, params: Params) -> Self {
        let (id, params) = (deterministic_run_id(&task.key, scheduled_for), task.normalize_params(params));
        let key = task.get_key_at(scheduled_for);
        let receipt_id = (key != task.key).then(|| deterministic_run_id(key, scheduled_for));
        Self { id, task: task.key.clone(), scheduled_for, receipt_id, params, ..Self::default() }
    }

    /// Builds a ready run without a message.
    pub fn into_run(self, origin: RunOrigin, group: ConcurrencyGroup, now: Timestamp) -> Run {
        let Self { id, task, scheduled_for, receipt_id, expires_at, is_in_doubt, rerun_of, params } = self;
        Run {
            receipt_id,
            expires_at,
            is_in_doubt,
            rerun_of,
            params,
            ..Run::new(id, &task, scheduled_for, origin, group, now)
        }
    }
}

/// Resolves a request for a run of `task` at `scheduled_for`, where the store has `stored_runs`. Fails with a conflict
/// if the request would be ignored although its `params` differ, or if a rerun would repeat the work of another.
pub(crate) fn resolve_run<'a>(
    task: &Task,
    scheduled_for: Timestamp,
    stored_runs: &'a [Run],
    intent: RunIntent<'a>,
    params: &Params,
) -> Result<Resolution<'a>> {
    let runs: Vec<&Run> = stored_runs.iter().filter(|run| !run.is_ad_hoc()).collect();
    let build_successor = |previous: Option<&Run>, params: Params| {
        let replaced = previous.and_then(|run| find_replaced_run(task, run, stored_runs, &params));
        RunIdentity::new_unique(task, scheduled_for, replaced, params)
    };
    let identity = match (intent, find_effective_run(&runs).copied()) {
        (RunIntent::Rerun(original), _) => {
            validate_rerun(original, stored_runs)?;
            let params = original.params.clone().into_iter().chain(params.clone()).collect();
            // Whoever cancels a run and then reruns it means to replace it, and may not know that it committed first.
            let is_latest = stored_runs.iter().all(|run| run.sequence_number <= original.sequence_number);
            let identity = match is_latest && original.has_succeeded_despite_cancel() {
                true => RunIdentity::new_unique(task, scheduled_for, Some(original), params),
                false => build_successor(Some(original), params),
            };
            RunIdentity { rerun_of: Some(original.id.clone()), ..identity }
        }
        (RunIntent::Ensure | RunIntent::Repair, None) => RunIdentity::new_first(task, scheduled_for, params.clone()),
        (RunIntent::Repeat, effective) if effective.is_none_or(|run| run.state.is_terminal()) => {
            build_successor(effective.filter(|run| !run.is_receipt_taken), params.clone())
        }
        (RunIntent::Repair, Some(effective)) if effective.state.is_abandoned() || effective.state == RunState::Dead => {
            if effective.state == RunState::Dead {
                ensure_same_params(task, effective, params)?;
            }
            build_successor(Some(effective), params.clone())
        }
        (_, effective) => {
            let effective = effective.expect("a logical run without runs is handled above");
            return find_run_with_params(task, effective, &runs, params).map(Resolution::Existing);
        }
    };
    Ok(Resolution::New(identity))
}

/// Returns the run whose receipt a successor of `previous` shares. That is `previous`, unless it has succeeded; then it
/// is an earlier attempt at the same repeat, if the newest run is one.
fn find_replaced_run<'a>(task: &Task, previous: &'a Run, runs: &'a [Run], params: &Params) -> Option<&'a Run> {
    if previous.state != RunState::Succeeded {
        return Some(previous);
    }
    runs.iter().max_by_key(|run| run.sequence_number).filter(|newest| {
        let holds_receipt = |run: &Run| run.state == RunState::Succeeded && run.receipt_key() == newest.receipt_key();
        !newest.is_receipt_taken && !runs.iter().any(holds_receipt) && has_params(task, newest, params)
    })
}

/// Fails if `original` is in progress, or has a replacement that is in progress or has succeeded, so that repeating a
/// command does not repeat the work. A succeeded run may be rerun any number of times, one at a time.
pub(crate) fn validate_rerun(original: &Run, stored_runs: &[Run]) -> Result<()> {
    let Run { id, state, .. } = original;
    if !state.is_terminal() {
        return Err(Error::Conflict(format!("the run {id} is still {state}; wait for it, or cancel it first")));
    }
    let is_blocking = |run: &&Run| match run.state {
        RunState::Succeeded if *state == RunState::Succeeded => false,
        RunState::Succeeded => run.replaces(original) || run.receipt_key() == original.receipt_key(),
        _ => !run.state.is_terminal() && run.replaces(original),
    };
    stored_runs.iter().find(is_blocking).map_or(Ok(()), |run| {
        let relation = if run.replaces(original) { "has replaced" } else { "has committed the receipt of" };
        Err(Error::Conflict(format!(
            "{} {relation} {id}, and is {}; to repeat the work, rerun {}",
            run.id, run.state, run.id
        )))
    })
}

/// Returns `effective` if it has `params`, else a success among `runs` that has them, else a conflict.
fn find_run_with_params<'a>(task: &Task, effective: &'a Run, runs: &[&'a Run], params: &Params) -> Result<&'a Run> {
    ensure_same_params(task, effective, params).map(|()| effective).or_else(|error| {
        let is_match = |run: &&Run| run.state == RunState::Succeeded && has_params(task, run, params);
        runs.iter().copied().find(is_match).ok_or(error)
    })
}

/// True if `run` has `params`, after the defaults of `task` are applied to both.
pub(crate) fn has_params(task: &Task, run: &Run, params: &Params) -> bool {
    find_differing_param(task, run, params).is_none()
}

pub(crate) fn ensure_same_params(task: &Task, run: &Run, params: &Params) -> Result<()> {
    find_differing_param(task, run, params).map_or(Ok(()), |name| {
        let id = &run.id;
        Err(Error::Conflict(format!("the run {id} exists with another value of `{name}`; rerun it to change that")))
    })
}

fn find_differing_param<'a>(task: &'a Task, run: &Run, params: &Params) -> Option<&'a String> {
    // A request cannot be expected to repeat what a run inherited from its parents, or an external publisher set.
    let is_partial = run.origin == RunOrigin::External || task.follows_parents();
    let mut names = task.accepted_params.iter().filter(|name| !is_partial || params.contains_key(*name));
    names.find(|name| task.get_param_value(name, &run.params) != task.get_param_value(name, params))
}
