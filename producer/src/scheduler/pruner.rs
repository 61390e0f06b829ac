//! The loop that deletes history older than `history.keep`, and old undecoded reports.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use shared::protocol::message::LIFETIME;
use tokio_util::sync::CancellationToken;

use super::clock::now;
use super::retry_backoff::RetryBackoff;
use super::state::SchedulerState;
use super::undecoded_reports::prune_undecoded_reports;
use super::wait::{POLL_INTERVAL, sleep_until_shutdown};
use crate::context::Context;
use crate::engine::RunTransaction;
use crate::error::Result;
use crate::model::RunState;

const MAX_RUNS_PER_STATE: usize = 2500;
const MIN_PRUNE_INTERVAL: Duration = Duration::from_secs(1);
const MAX_PRUNE_INTERVAL: Duration = Duration::from_secs(60);

pub(super) async fn run_pruner_loop(state: Arc<SchedulerState>, shutdown: CancellationToken) -> Result<()> {
    let (context, mut backoff) = (&state.context, RetryBackoff::new("prune history", &shutdown));
    while !shutdown.is_cancelled() {
        let retention = context.definitions().retention;
        let delay = match backoff.handle_result(prune_batch(context).await).await? {
            Some(1..) => POLL_INTERVAL,
            _ => retention.unwrap_or(MAX_PRUNE_INTERVAL).clamp(MIN_PRUNE_INTERVAL, MAX_PRUNE_INTERVAL),
        };
        sleep_until_shutdown(delay, &shutdown).await;
    }
    Ok(())
}

/// Returns the number of deleted runs.
async fn prune_batch(context: &Context) -> Result<usize> {
    let run_count = prune_history(context, now()).await?;
    if run_count == 0
        && let report_count @ 1.. = prune_undecoded_reports(context, now()).await?
    {
        tracing::warn!("deleted {report_count} expired reports that this version cannot decode");
    }
    Ok(run_count)
}

/// Deletes one batch of expired runs, and returns their count. It also deletes the expired audit entries,
/// idempotency records and backfills.
pub async fn prune_history(context: &Context, now: Timestamp) -> Result<usize> {
    let Some(retention) = context.definitions().retention else { return Ok(0) };
    let mut transaction = RunTransaction::begin(context, now).await?;
    let mut runs = Vec::new();
    for state in RunState::ALL.into_iter().filter(|state| state.is_terminal()) {
        // A dead run is retained for as long as it can be redriven.
        let retention = if state == RunState::Dead { retention.max(LIFETIME) } else { retention };
        runs.extend(transaction.store.list_expired_runs(state, now - retention, now, MAX_RUNS_PER_STATE).await?);
    }
    transaction.delete_runs(&runs).await?;
    transaction.store.prune_audit_entries(now - retention).await?;
    transaction.store.prune_idempotency_records(now - retention).await?;
    transaction.store.prune_run_counts_and_backfills(now - retention).await?;
    transaction.commit().await?;
    Ok(runs.len())
}
