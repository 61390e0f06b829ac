//! The loop that reloads the definitions when their files change.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::clock::now;
use super::retry_backoff::RetryBackoff;
use super::state::SchedulerState;
use super::wait::sleep_until_shutdown;
use crate::config::Definitions;
use crate::engine::task_history::record_task_history;
use crate::error::Result;

const MIN_SCAN_INTERVAL: Duration = Duration::from_millis(400);
const MAX_SCAN_INTERVAL: Duration = Duration::from_secs(5);
/// The interval is this multiple of a scan's duration, which bounds the CPU share of scanning thousands of files.
const INTERVAL_TO_SCAN_RATIO: u32 = 50;

pub async fn run_reloader_loop(state: Arc<SchedulerState>, shutdown: CancellationToken) -> Result<()> {
    let mut loaded_snapshot = Arc::new(state.context.definitions().file_snapshot.clone());
    let (mut latest_snapshot, mut interval) = (loaded_snapshot.clone(), MIN_SCAN_INTERVAL);
    while !shutdown.is_cancelled() {
        sleep_until_shutdown(interval, &shutdown).await;
        let (snapshot, started) = (loaded_snapshot.clone(), Instant::now());
        let rescanned = Arc::new(spawn_blocking(move || snapshot.rescan()).await?);
        let previous_snapshot = std::mem::replace(&mut latest_snapshot, rescanned);
        if latest_snapshot == loaded_snapshot {
            interval = (started.elapsed() * INTERVAL_TO_SCAN_RATIO).clamp(MIN_SCAN_INTERVAL, MAX_SCAN_INTERVAL);
            continue;
        }
        interval = MIN_SCAN_INTERVAL;
        // A file may be empty while it is being saved, which would remove its tasks. So two scans must agree.
        if latest_snapshot != previous_snapshot {
            continue;
        }
        let current = state.context.definitions();
        match spawn_blocking(move || current.reload(now())).await? {
            Ok(reloaded) => {
                loaded_snapshot = Arc::new(reloaded.file_snapshot.clone());
                replace_definitions(&state, Arc::new(reloaded), &shutdown).await?;
            }
            Err(error) => {
                loaded_snapshot = latest_snapshot.clone();
                tracing::error!("cannot reload the definitions, so the previous ones stay in use: {error}");
            }
        }
    }
    Ok(())
}

async fn replace_definitions(
    state: &SchedulerState,
    reloaded: Arc<Definitions>,
    shutdown: &CancellationToken,
) -> Result<()> {
    let current = state.context.definitions();
    let (old, new) = (&current.settings, &reloaded.settings);
    if (&old.name, &old.broker, &old.store) != (&new.name, &new.broker, &new.store) {
        tracing::warn!("a change of `name`, `broker` or `store` takes effect at the next start");
    }
    log_definition_errors(&reloaded);
    let mut backoff = RetryBackoff::new("apply the reloaded definitions", shutdown);
    while !shutdown.is_cancelled() {
        let result = record_task_history(&state.context, Some(reloaded.clone()), now()).await;
        if backoff.handle_result(result).await?.is_some() {
            tracing::info!("reloaded the definitions: {} tasks", reloaded.tasks().count());
            state.reload_signal.notify_one();
            break;
        }
    }
    Ok(())
}

pub fn log_definition_errors(definitions: &Definitions) {
    for error in definitions.errors() {
        tracing::error!("{error}");
    }
    for warning in &definitions.warnings {
        tracing::warn!("{warning}");
    }
    for key in definitions.invalid_tasks.keys() {
        match definitions.get(key) {
            Some(_) => tracing::error!("task `{key}` is broken, and keeps its last valid definition"),
            None => tracing::error!("task `{key}` is broken, and does not run until it is fixed"),
        }
    }
}
