//! The loop that removes cancel requests from the broker once no copy of their runs' messages remains.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use shared::broker::cancel::{CancelRequest, RequestSnapshot};
use shared::broker::{Broker, Queue, QueueName};
use shared::clock::now;
use shared::protocol::message::LIFETIME;
use tokio_util::sync::CancellationToken;

use super::retry_backoff::RetryBackoff;
use super::state::SchedulerState;
use super::wait::sleep_until_shutdown;
use crate::context::Context;
use crate::error::Result;

const PRUNE_INTERVAL: Duration = Duration::from_secs(300);
/// Covers the copies that no queue depth includes: one that is being published, or that an unresponsive worker has.
const MIN_REQUEST_AGE: SignedDuration = SignedDuration::from_mins(10);
const RUNS_PER_QUERY: usize = 5000;

pub(super) async fn run_cancel_request_pruner_loop(
    state: Arc<SchedulerState>,
    shutdown: CancellationToken,
) -> Result<()> {
    let mut backoff = RetryBackoff::new("prune cancel requests", &shutdown);
    while !shutdown.is_cancelled() {
        backoff.handle_result(prune_cancel_requests(&state.context, now()).await).await?;
        sleep_until_shutdown(PRUNE_INTERVAL, &shutdown).await;
    }
    Ok(())
}

/// Removes the requests whose run is not active and whose queue is empty, and compacts the others. A worker's report
/// is not enough, because a queue may have several copies of a message.
pub async fn prune_cancel_requests(context: &Context, now: Timestamp) -> Result<()> {
    let broker = &**context.broker()?;
    let snapshot = RequestSnapshot::read(broker).await?;
    let is_old = |request: &&CancelRequest| match request.redrive_count {
        // The request of a marked run stands in for a receipt, so it is kept until the run's message has expired.
        Some(u32::MAX) => request.requested_at <= now - LIFETIME,
        _ => now.duration_since(request.requested_at) >= MIN_REQUEST_AGE,
    };
    let old_requests = snapshot.requests.iter().filter(is_old).collect_vec();
    let mut inactive_by_queue: HashMap<QueueName, Vec<&CancelRequest>> = HashMap::new();
    for requests in old_requests.chunks(RUNS_PER_QUERY) {
        let ids = requests.iter().map(|request| request.run_id.as_str()).collect();
        let runs = context.store().begin_read().await?.find_runs_by_id(ids).await?;
        let runs_by_id: HashMap<_, _> = runs.iter().map(|run| (run.id.as_str(), run)).collect();
        for &request in requests {
            let run = runs_by_id.get(request.run_id.as_str());
            if !run.is_some_and(|run| run.state.is_active()) {
                let queue_name = request.queue_name.clone().or_else(|| run.map(|run| run.work_queue()));
                inactive_by_queue.entry(queue_name.unwrap_or_default()).or_default().push(request);
            }
        }
    }
    let mut obsolete = Vec::new();
    for (queue_name, requests) in inactive_by_queue {
        if is_queue_empty(broker, queue_name).await? {
            obsolete.extend(requests);
        }
    }
    Ok(snapshot.compact_queue(broker, &obsolete, now).await?)
}

async fn is_queue_empty(broker: &dyn Broker, queue_name: QueueName) -> Result<bool> {
    for queue in [Queue::Work(queue_name.clone()), Queue::Quarantine(queue_name)] {
        if broker.get_depth(&queue).await?.total() > 0 {
            return Ok(false);
        }
    }
    Ok(true)
}
