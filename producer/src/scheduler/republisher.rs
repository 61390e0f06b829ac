//! Finds runs whose message the broker has lost, and publishes them again.
//!
//! A run is stale if it is active and has had no report by its `due_at`. That means something only when the queued
//! reports are recorded, so this has no loop of its own: the report consumer calls it whenever it has caught up.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use shared::broker::{Queue, QueueDepth, QueueName};

use crate::context::Context;
use crate::engine::RunTransaction;
use crate::engine::reports::QueueProgress;
use crate::error::Result;
use crate::limits::OUTBOX_CLAIM_DURATION;
use crate::model::{Run, RunState, saturating_add_duration};

const MAX_RUNS_PER_STATE: usize = 2500;
/// The longest time until a stale run that may still be in its queue is checked again.
const RECHECK_INTERVAL: Duration = Duration::from_secs(300);

/// Adds one batch of lost runs to the outbox, and returns their count.
pub async fn republish_lost_runs(context: &Context, progress: &QueueProgress, now: Timestamp) -> Result<usize> {
    let stale_runs = list_stale_runs(context, now).await?;
    if stale_runs.is_empty() {
        return Ok(0);
    }
    // The depths are read before the transaction begins, so that a slow broker does not hold the write lock.
    let depths = read_depths(context, stale_runs.iter().map(Run::work_queue).collect()).await?;
    let mut transaction = RunTransaction::begin(context, now).await?;
    let mut runs = transaction.store.find_runs_by_id(stale_runs.iter().map(|run| run.id.as_str()).collect()).await?;
    runs.retain(|run| run.state.is_active() && run.due_at.is_some_and(|due_at| due_at <= now));
    let outbox_entries: HashMap<i64, bool> = transaction.store.find_outbox_entries(&runs).await?.into_iter().collect();
    let mut republished_count = 0;
    for run in &mut runs {
        let queue_name = run.work_queue();
        if outbox_entries.contains_key(&run.sequence_number) {
            run.set_stale_deadline(now);
        } else if is_lost(run, depths[&queue_name], progress.get_last_consumed_at(&queue_name), now) {
            run.republish_count += 1;
            run.enqueue(now);
            republished_count += 1;
        } else {
            run.set_stale_deadline(now);
            run.due_at = run.due_at.min(Some(now + RECHECK_INTERVAL));
        }
    }
    transaction.save_runs(&mut runs).await?;
    transaction.commit().await?;
    Ok(republished_count)
}

async fn list_stale_runs(context: &Context, now: Timestamp) -> Result<Vec<Run>> {
    let (mut store, mut runs) = (context.store().begin_read().await?, Vec::new());
    for state in RunState::ALL.into_iter().filter(|state| state.is_active()) {
        runs.extend(store.list_overdue_runs(state, now, MAX_RUNS_PER_STATE).await?);
    }
    Ok(runs)
}

/// Reads the depth of each work queue. The messages in its quarantine queue count as ready.
async fn read_depths(context: &Context, queue_names: HashSet<QueueName>) -> Result<HashMap<QueueName, QueueDepth>> {
    let (broker, mut depths) = (context.broker()?, HashMap::new());
    for queue_name in queue_names {
        let mut depth = broker.get_depth(&Queue::Work(queue_name.clone())).await?;
        depth.ready += broker.get_depth(&Queue::Quarantine(queue_name.clone())).await?.total();
        depths.insert(queue_name, depth);
    }
    Ok(depths)
}

/// Returns true if the stale `run` is lost, and false if it may be in backoff, in a long queue, or in a queue without
/// workers. `last_consumed_at` is the latest `queued_at` among the runs that workers have taken from that queue.
fn is_lost(run: &Run, depth: QueueDepth, last_consumed_at: Option<Timestamp>, now: Timestamp) -> bool {
    let queued_at = run.queued_at.unwrap_or(run.created_at);
    let backoff_end = saturating_add_duration(queued_at, Duration::from_millis(run.timeout_ms + run.max_backoff_ms));
    // Publishing may reorder runs by up to one outbox claim.
    let is_overtaken = last_consumed_at > Some(saturating_add_duration(queued_at, OUTBOX_CLAIM_DURATION));
    let may_be_in_backoff = depth.delayed > 0 && now < backoff_end;
    !may_be_in_backoff && (depth.ready == 0 || is_overtaken)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::test_support::{at_second, build_run};

    /// Evaluates a run that was queued at second 0, with a timeout of 60 s and a backoff of up to 600 s.
    fn is_run_lost(ready: u64, delayed: u64, last_consumed_at: Option<i64>, now: i64) -> bool {
        let run = Run { timeout_ms: 60_000, max_backoff_ms: 600_000, ..build_run("task", 1, RunState::Queued) };
        let depth = QueueDepth { ready, delayed, unacknowledged: 0 };
        is_lost(&run, depth, last_consumed_at.map(at_second), at_second(now))
    }

    #[test]
    fn stale_run_is_lost_if_its_queue_is_empty() {
        assert!(is_run_lost(0, 0, None, 100));
    }

    #[test]
    fn run_in_a_non_empty_queue_is_lost_only_if_a_later_run_was_consumed() {
        assert!(!is_run_lost(10, 0, None, 100_000));
        assert!(!is_run_lost(10, 0, Some(5), 100));
        assert!(is_run_lost(10, 0, Some(6), 100));
    }

    #[test]
    fn run_is_not_lost_while_it_may_be_in_backoff() {
        assert!(!is_run_lost(0, 1, Some(50), 659));
        assert!(is_run_lost(0, 1, None, 660));
    }
}
