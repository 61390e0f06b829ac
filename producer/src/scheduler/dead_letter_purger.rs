//! The loop that deletes the dead letters of resolved runs from the broker.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::retry_backoff::RetryBackoff;
use super::state::SchedulerState;
use super::wait::sleep_until_shutdown;
use crate::commands::dead_letters::purge_resolved_dead_letters;
use crate::error::Result;

const MIN_PURGE_INTERVAL: Duration = Duration::from_millis(250);
const MAX_PURGE_INTERVAL: Duration = Duration::from_secs(60);
/// RabbitMQ and SQS read the whole queue for each purge, so the loop sleeps this many times longer than one took.
const SLEEP_FACTOR: u32 = 4;

pub async fn run_dead_letter_purger_loop(state: Arc<SchedulerState>, shutdown: CancellationToken) -> Result<()> {
    let mut backoff = RetryBackoff::new("purge replaced dead letters", &shutdown);
    loop {
        let started = Instant::now();
        let Some(result) = shutdown.run_until_cancelled(purge_resolved_dead_letters(&state.context)).await else {
            return Ok(());
        };
        let delay = (started.elapsed() * SLEEP_FACTOR).clamp(MIN_PURGE_INTERVAL, MAX_PURGE_INTERVAL);
        if backoff.handle_result(result).await?.is_some() {
            sleep_until_shutdown(delay, &shutdown).await;
        }
    }
}
