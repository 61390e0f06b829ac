//! Adds to the definitions what only the store knows about their tasks: past schedules and former keys.
//!
//! Only a scheduler records a changed schedule. A command computes what a scheduler would record now, so one that is
//! run with settings that are never deployed leaves the schedule alone.

mod rename;
mod resolve;

use std::sync::Arc;

use jiff::Timestamp;
use rename::{apply_renames, find_unknown_former_keys, list_pending_renames};
use resolve::{Authority, resolve_histories};

use super::staleness::clear_unrestated_runs;
use crate::config::Definitions;
use crate::context::Context;
use crate::error::Result;
use crate::store::Store;

#[derive(Clone, Copy, PartialEq, Eq)]
enum LoadMode {
    /// Stores pending renames only if no scheduler is running, because that one may still have the former keys.
    Read,
    /// Stores pending renames.
    Write,
    /// Stores pending renames and changed schedules.
    Record,
    /// Takes the schedules in the store, which another scheduler may have recorded.
    Adopt,
}

/// Adds the history to the definitions of a command. It does not create an embedded store.
pub async fn load_task_history(context: &Context, now: Timestamp) -> Result<()> {
    if context.has_store() { load(context, None, LoadMode::Read, now).await } else { Ok(()) }
}

/// Adds the history and applies the renames, unless that has been done.
pub(crate) async fn ensure_task_history(context: &Context, now: Timestamp) -> Result<()> {
    if context.has_task_history() { Ok(()) } else { Box::pin(load(context, None, LoadMode::Write, now)).await }
}

/// Records the schedules and renames of a scheduler's definitions, which `reloaded` replaces if it is set.
pub(crate) async fn record_task_history(
    context: &Context,
    reloaded: Option<Arc<Definitions>>,
    now: Timestamp,
) -> Result<()> {
    load(context, reloaded, LoadMode::Record, now).await
}

/// Replaces the schedules in a scheduler's definitions by the recorded ones, so that all schedulers fire the same times.
pub(crate) async fn adopt_task_history(context: &Context, now: Timestamp) -> Result<()> {
    load(context, None, LoadMode::Adopt, now).await
}

/// Returns a warning for each key in a `renamed_from` that the store has never had, although it has other tasks. It
/// opens the store only if a task has that setting.
pub async fn check_former_keys(definitions: &Definitions) -> Vec<String> {
    let find_warnings = async {
        let store = Store::open(&definitions.settings)?;
        if store.exists() {
            find_unknown_former_keys(&mut store.begin_read().await?, definitions).await
        } else {
            Ok(Vec::new())
        }
    };
    if definitions.tasks().all(|task| task.renamed_from.is_empty()) {
        return Vec::new();
    }
    find_warnings.await.unwrap_or_else(|error| vec![format!("`renamed_from` is not compared with the store: {error}")])
}

async fn load(context: &Context, reloaded: Option<Arc<Definitions>>, mode: LoadMode, now: Timestamp) -> Result<()> {
    let _guard = context.task_history_lock().lock().await;
    if mode == LoadMode::Write && context.has_task_history() {
        return Ok(());
    }
    let definitions = reloaded.unwrap_or_else(|| context.definitions());
    let mut store = context.store().begin_read().await?;
    let has_renames = mode != LoadMode::Adopt && !list_pending_renames(&mut store, &definitions).await?.is_empty();
    let is_dry_run = mode == LoadMode::Read && has_renames && store.has_live_report_consumer(now).await?;
    if has_renames || mode == LoadMode::Record {
        drop(store);
        store = context.store().begin_write().await?;
        apply_renames(&mut store, &definitions, context.actor(), now).await?;
    }
    if mode == LoadMode::Record {
        clear_unrestated_runs(&mut store, &definitions).await?;
    }
    let authority = if mode == LoadMode::Adopt { Authority::Store } else { Authority::Definitions };
    let resolved = resolve_histories(&mut store, &definitions, authority, now).await?;
    if mode == LoadMode::Record && !resolved.changed_histories.is_empty() {
        store.set_task_histories(&resolved.changed_histories).await?;
        store.set_schedule_cursors(&resolved.restarted_cursors).await?;
        store.increment_schedule_version().await?;
    }
    // The definitions are replaced under the store's write lock, so that no transaction has the former keys afterwards.
    context.set_definitions(match resolved.changed_tasks.is_empty() {
        true => definitions,
        false => Arc::new(definitions.with_task_histories(resolved.changed_tasks)),
    });
    if !is_dry_run {
        store.commit().await?;
        context.mark_task_history_loaded();
    }
    Ok(())
}
