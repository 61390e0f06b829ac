//! The loop that releases delayed runs and rechecks waiting runs when their `due_at` has passed.

use std::sync::Arc;

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::clock::now;
use super::retry_backoff::RetryBackoff;
use super::state::SchedulerState;
use super::wait::{POLL_INTERVAL, sleep_until_shutdown};
use crate::context::Context;
use crate::engine::RunTransaction;
use crate::error::Result;
use crate::model::{ConcurrencyGroup, RunState};
use crate::queries::runs::is_unreleased;

const MAX_RUNS_PER_TRANSACTION: usize = 2500;

pub(super) async fn run_timer_loop(state: Arc<SchedulerState>, shutdown: CancellationToken) -> Result<()> {
    let mut backoff = RetryBackoff::new("release delayed runs", &shutdown);
    while !shutdown.is_cancelled() {
        if backoff.handle_result(process_due_timers(&state.context, now()).await).await? == Some(0) {
            sleep_until_shutdown(POLL_INTERVAL, &shutdown).await;
        }
    }
    Ok(())
}

/// Processes one batch of the runs that are due at `now`, and returns their count.
pub async fn process_due_timers(context: &Context, now: Timestamp) -> Result<usize> {
    if !context.store().begin_read().await?.has_timer_before(now).await? {
        return Ok(0);
    }
    let mut transaction = RunTransaction::begin(context, now).await?;
    let mut runs = transaction.store.list_due_timer_runs(now, MAX_RUNS_PER_TRANSACTION).await?;
    runs.sort_by_key(|run| (run.scheduled_for, run.sequence_number));
    for run in &mut runs {
        if run.state == RunState::Delayed {
            run.set_pending_state(RunState::Ready, None, None);
        } else {
            run.due_at = None;
            transaction.request_dependency_check(run);
        }
    }
    transaction.save_runs(&mut runs).await?;
    transaction.commit().await?;
    Ok(runs.len())
}

/// Applies changed definitions to the stored runs: releases ready runs under the current limits, and makes the timers
/// of waiting runs due, since their parents may have changed. Logs a warning for runs whose task was removed.
pub async fn reevaluate_pending_runs(context: &Context, now: Timestamp) -> Result<()> {
    let mut transaction = RunTransaction::begin(context, now).await?;
    let run_counts = transaction.store.get_run_counts(None).await?;
    for ((task, group), counts) in run_counts.iter().filter(|((task, _), _)| transaction.definitions.is_removed(task)) {
        if let orphaned_count @ 1.. = counts.sum_where(is_unreleased) {
            let option = match group {
                ConcurrencyGroup::Backfill(number) => format!(" --backfill {number}"),
                _ => String::new(),
            };
            tracing::warn!(
                "{orphaned_count} runs wait for the task `{task}`, which is no longer defined: \
                 restore it, name it in `renamed_from` if it has a new key, or cancel them with `sqlstamp cancel{option}`"
            );
        }
    }
    let groups_with_ready_runs = run_counts.iter().filter(|(_, counts)| counts[RunState::Ready] > 0);
    transaction
        .request_admission(groups_with_ready_runs.map(|((task, group), _)| (task.as_str(), *group)).collect())
        .await?;
    transaction.store.mark_waiting_runs_due(now).await?;
    transaction.commit().await.map(drop)
}
