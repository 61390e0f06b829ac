//! The loop that keeps the lineage tables in the store up to date with the definitions.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::retry_backoff::RetryBackoff;
use super::state::{SchedulerState, SchedulingMode};
use super::wait::{POLL_INTERVAL, sleep_until_shutdown};
use crate::config::Definitions;
use crate::context::Context;
use crate::error::Result;
use crate::lineage::ProjectLineage;

/// Each transaction holds the write lock that runs wait for, so transactions are small and `BATCH_DELAY` apart.
const MAX_ROWS_PER_TRANSACTION: usize = 500;
const BATCH_DELAY: Duration = Duration::from_millis(10);
/// An estimate of the rows that a task has besides its edges.
const BASE_ROWS_PER_TASK: usize = 3;

pub(super) async fn run_lineage_writer_loop(state: Arc<SchedulerState>, shutdown: CancellationToken) -> Result<()> {
    let write_on_change = async {
        let (mut backoff, mut written_definitions) = (RetryBackoff::new("store the lineage", &shutdown), None);
        loop {
            let definitions = state.context.definitions();
            if !written_definitions.as_ref().is_some_and(|written| Arc::ptr_eq(written, &definitions)) {
                let result = write_changed_lineage(&state.context).await;
                written_definitions = backoff.handle_result(result).await?.map(|_| definitions);
            }
            sleep_until_shutdown(POLL_INTERVAL, &shutdown).await;
            if shutdown.is_cancelled() {
                return Ok(());
            }
        }
    };
    match state.mode {
        SchedulingMode::Cron => shutdown.run_until_cancelled(write_on_change).await.unwrap_or(Ok(())),
        // This scheduler exits as soon as it is idle, so a write in progress is allowed to finish.
        SchedulingMode::StoredRunsOnly => write_on_change.await,
    }
}

/// Rewrites the stored lineage of the tasks whose lineage has changed, and returns their count.
pub async fn write_changed_lineage(context: &Context) -> Result<usize> {
    let definitions = context.definitions();
    let lineage = context.lineage_cache().get(&definitions).await?;
    let stored_digests = context.store().begin_read().await?.get_lineage_digests().await?;
    let compared_lineage = lineage.clone();
    let changed_tasks =
        spawn_blocking(move || find_changed_tasks(&definitions, &compared_lineage, stored_digests)).await?;
    let mut remaining_tasks = changed_tasks.iter().peekable();
    while remaining_tasks.peek().is_some() {
        let (mut batch, mut row_count) = (Vec::new(), 0);
        while let Some((key, digest)) = remaining_tasks.next_if(|_| row_count < MAX_ROWS_PER_TRANSACTION) {
            let task_lineage = lineage.get(key);
            row_count += BASE_ROWS_PER_TASK + task_lineage.map_or(0, |task| task.lineage.direct_edges.len());
            batch.push((key.as_str(), task_lineage.zip(digest.clone()).map(|(task, digest)| task.to_record(digest))));
        }
        let mut store = context.store().begin_write().await?;
        store.replace_lineage(&batch).await?;
        store.commit().await?;
        tokio::time::sleep(BATCH_DELAY).await;
    }
    Ok(changed_tasks.len())
}

/// Returns the key and the new digest of each task that differs from `stored_digests`. `None` means that its stored
/// lineage must be deleted.
fn find_changed_tasks(
    definitions: &Definitions,
    lineage: &ProjectLineage,
    mut stored_digests: HashMap<String, String>,
) -> Vec<(String, Option<String>)> {
    let mut changed_tasks = Vec::new();
    for (key, task_lineage) in lineage.iter() {
        let digest = task_lineage.compute_digest();
        if stored_digests.remove(key).as_ref() != Some(&digest) {
            changed_tasks.push((key.to_owned(), Some(digest)));
        }
    }
    // The remaining tasks are removed, have no SQL any more, or are broken. A broken task keeps its stored lineage.
    let obsolete_keys =
        stored_digests.into_keys().filter(|key| definitions.is_removed(key) || definitions.get(key).is_some());
    changed_tasks.extend(obsolete_keys.map(|key| (key, None)));
    changed_tasks
}
