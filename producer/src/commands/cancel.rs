//! Cancels runs and backfills.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use shared::broker::Queue;
use shared::broker::cancel::{self, CancelRequest};

use crate::context::Context;
use crate::engine::RunTransaction;
use crate::error::{Error, Result};
use crate::model::{AuditAction, ConcurrencyGroup, Run, RunEvent, RunEventKind, RunState};
use crate::queries::backfills::get_backfill;
use crate::queries::runs::resolve_run_ids;

const MAX_RUNS_PER_STATE: usize = 5000;
const REPORT_WAIT_TIMEOUT: Duration = Duration::from_secs(5);
const REPORT_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Cancels the run `id` and returns it. A running run stays `Running` until its worker has stopped the query.
pub async fn cancel_run(context: &Context, id: &str, now: Timestamp) -> Result<Run> {
    cancel_runs(context, &[id.to_owned()], now).await?.remove(0)
}

/// Cancels the runs `ids` together. Returns each run, or a conflict if it had already ended. An unknown id fails the
/// whole call.
pub async fn cancel_runs(context: &Context, ids: &[String], now: Timestamp) -> Result<Vec<Result<Run>>> {
    let ids = &resolve_run_ids(context, ids).await?;
    let stored_runs = context.store().begin_read().await?.require_runs(ids).await?;
    if stored_runs.iter().any(may_have_been_redriven) {
        wait_for_queued_reports(context).await;
    }
    // The redrive count that the published request of each run covers.
    let mut requested_counts: HashMap<String, u32> = HashMap::new();
    loop {
        let mut transaction = RunTransaction::begin(context, now).await?;
        let mut runs = transaction.store.require_runs(ids).await?;
        let is_requested = |run: &Run| requested_counts.get(&run.id) == Some(&run.events.redrive_count());
        let outbox_entries: HashMap<i64, bool> =
            transaction.store.find_outbox_entries(&runs).await?.into_iter().collect();
        let unrequested_runs: Vec<&Run> =
            runs.iter().filter(|run| !is_requested(run) && may_reach_worker(run, &outbox_entries)).collect();
        if !unrequested_runs.is_empty() {
            // The store's write lock must not be held while the broker is slow or unavailable.
            drop(transaction);
            publish_cancel_requests(context, &unrequested_runs, now).await?;
            requested_counts.extend(unrequested_runs.iter().map(|run| (run.id.clone(), run.events.redrive_count())));
            continue;
        }
        let mut audited_ids = Vec::new();
        for run in &mut runs {
            match run.state {
                // The worker has already acted on the request. A script that it stopped part-way must stay dead.
                RunState::Cancelled | RunState::Dead if is_requested(run) => {}
                // The run committed first. The event keeps a rerun from repeating work that seemed to be cancelled.
                RunState::Succeeded if is_requested(run) => mark_cancel_requested(run, now),
                RunState::Cancelled | RunState::Succeeded | RunState::Skipped | RunState::Purged => continue,
                RunState::Running => {}
                _ => mark_cancel_requested(run, now),
            }
            audited_ids.push(run.id.clone());
        }
        transaction.save_runs(&mut runs).await?;
        let subjects: Vec<&str> = audited_ids.iter().map(String::as_str).collect();
        transaction.record_audit_entries(AuditAction::Cancel, &subjects).await?;
        transaction.commit().await?;
        let to_result = |run: Run| match run.state {
            RunState::Succeeded if is_requested(&run) => Ok(run),
            _ => ensure_not_ended(run),
        };
        return Ok(runs.into_iter().map(to_result).collect());
    }
}

/// Returns true if `run` may be in a work queue again after a redrive whose report is not recorded yet.
pub fn may_have_been_redriven(run: &Run) -> bool {
    matches!(run.state, RunState::Dead | RunState::Cancelled) && run.queued_at.is_some()
}

/// Waits up to `REPORT_WAIT_TIMEOUT` for a scheduler to record the queued reports. Errors are ignored, because a dead
/// run can be cancelled without the broker.
async fn wait_for_queued_reports(context: &Context) {
    let Ok(broker) = context.broker() else { return };
    let wait_until_empty = async {
        while broker.get_depth(&Queue::Reports).await.is_ok_and(|depth| depth.total() > 0) {
            tokio::time::sleep(REPORT_POLL_INTERVAL).await;
        }
    };
    let _ = tokio::time::timeout(REPORT_WAIT_TIMEOUT, wait_until_empty).await;
}

async fn publish_cancel_requests(context: &Context, runs: &[&Run], now: Timestamp) -> Result<()> {
    let build_request = |run: &&Run| CancelRequest::new(&run.id, run.events.redrive_count(), run.work_queue(), now);
    let requests: Vec<CancelRequest> = runs.iter().map(build_request).collect();
    cancel::publish_requests(&**context.broker()?, &requests)
        .await
        .map_err(|error| Error::from(error).with_context("the run is not cancelled: cannot publish the cancel request"))
}

fn ensure_not_ended(run: Run) -> Result<Run> {
    match run.state {
        state @ (RunState::Succeeded | RunState::Skipped | RunState::Purged) => {
            Err(Error::Conflict(format!("the run {} has already ended: its state is `{state}`", run.id)))
        }
        _ => Ok(run),
    }
}

/// Cancels the unreleased runs of the backfill `number`, and returns their count. Released runs continue.
pub async fn cancel_backfill(context: &Context, number: i64, now: Timestamp) -> Result<usize> {
    let (backfill, group) = (get_backfill(context, number).await?, ConcurrencyGroup::Backfill(number));
    let mut cancelled_count = 0;
    loop {
        let mut transaction = RunTransaction::begin(context, now).await?;
        let mut runs = Vec::new();
        for task in backfill.iter_tasks() {
            for state in [RunState::Ready, RunState::Delayed, RunState::Waiting] {
                runs.extend(transaction.store.list_oldest_runs_in_group(task, group, state, MAX_RUNS_PER_STATE).await?);
            }
        }
        if runs.is_empty() {
            transaction.record_audit_entries(AuditAction::CancelBackfill, &[&backfill.task]).await?;
            transaction.commit().await?;
            return Ok(cancelled_count);
        }
        runs.iter_mut().for_each(|run| mark_cancel_requested(run, now));
        transaction.save_runs(&mut runs).await?;
        transaction.commit().await?;
        cancelled_count += runs.len();
    }
}

fn mark_cancel_requested(run: &mut Run, now: Timestamp) {
    run.apply_event(RunEvent::new(RunEventKind::CancelRequested, run.events.redrive_count(), now), now);
}

/// Returns true if `run` is active and the broker may have a copy of its message.
/// `outbox_entries` tells, by sequence number, whether each run in the outbox has ever been claimed.
fn may_reach_worker(run: &Run, outbox_entries: &HashMap<i64, bool>) -> bool {
    let is_unclaimed = outbox_entries.get(&run.sequence_number) == Some(&false);
    let was_never_published = is_unclaimed && run.republish_count == 0 && run.state == RunState::Queued;
    run.state.is_active() && !was_never_published
}
