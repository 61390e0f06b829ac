//! Applies `renamed_from`: moves everything that the store has under a former key to the task's present key.

use std::collections::HashSet;

use itertools::Itertools;
use jiff::Timestamp;
use shared::error::format_suggestion;

use crate::config::Definitions;
use crate::error::Result;
use crate::model::{AuditAction, FormerKey, GapCause, ScheduleCursor, TaskHistory, truncate_to_microseconds};
use crate::store::Transaction;

/// Returns the former and the present key of each declared rename whose former key the store still has.
pub async fn list_pending_renames<'a>(
    store: &mut Transaction,
    definitions: &'a Definitions,
) -> Result<Vec<(&'a str, &'a str)>> {
    let mut renames: Vec<(&str, &str)> = Vec::new();
    for task in definitions.tasks() {
        let former_keys = task.renamed_from.iter().filter(|key| definitions.get(key).is_none());
        renames.extend(former_keys.map(|former_key| (former_key.as_str(), task.key.as_str())));
    }
    let former_keys = renames.iter().map(|(former_key, _)| *former_key).collect_vec();
    let mut known_keys = store.find_tasks_that_had_runs(former_keys.clone()).await?;
    known_keys.extend(store.get_schedule_cursors(former_keys).await?.into_keys());
    renames.retain(|(former_key, _)| known_keys.contains(*former_key));
    Ok(renames)
}

pub async fn apply_renames(
    store: &mut Transaction,
    definitions: &Definitions,
    actor: &str,
    now: Timestamp,
) -> Result<()> {
    let (renames, now) = (list_pending_renames(store, definitions).await?, truncate_to_microseconds(now));
    if renames.is_empty() {
        return Ok(());
    }
    let mut histories = store.list_task_histories().await?;
    for (former_key, key) in renames {
        // The task has a history of its own if a scheduler loaded it before `renamed_from` was added.
        let successor = histories.remove(key).filter(|history| *history != TaskHistory::default());
        let renamed_at = successor.as_ref().and_then(|history| history.added_at).unwrap_or(now);
        let latest_time = store.list_latest_scheduled_times(former_key, Timestamp::MAX, 1).await?.pop();
        let former = FormerKey { key: former_key.into(), until: latest_time.unwrap_or(renamed_at).max(renamed_at) };
        let history = histories.remove(former_key).unwrap_or_default().merge_into(former, successor);

        let mut cursors = store.get_schedule_cursors(vec![former_key, key]).await?;
        let [former_cursor, cursor] = [former_key, key].map(|key| cursors.remove(key).unwrap_or_default());
        store.rename_task(former_key, key).await?;
        store.set_schedule_cursors(&[(key.into(), merge_cursors(former_cursor, cursor, renamed_at))]).await?;
        store.set_task_histories(&[(key.into(), history.clone())]).await?;
        store.insert_audit_entries(actor, AuditAction::Rename, &[key], now).await?;
        histories.insert(key.into(), history);
    }
    store.increment_schedule_version().await
}

/// `cursor` is what the task has under its present key, which it has had since `renamed_at`.
fn merge_cursors(former: ScheduleCursor, mut cursor: ScheduleCursor, renamed_at: Timestamp) -> ScheduleCursor {
    if cursor.get_position().is_none() {
        let paused_after = former.paused_after.or(cursor.paused_after);
        return ScheduleCursor { is_paused: former.is_paused || cursor.is_paused, paused_after, ..former };
    }
    if let Some(position) = former.get_position() {
        cursor.add_gap(position, renamed_at, if former.is_paused { GapCause::Paused } else { GapCause::Unavailable });
    }
    cursor.gaps.extend(former.gaps);
    cursor
}

pub async fn find_unknown_former_keys(store: &mut Transaction, definitions: &Definitions) -> Result<Vec<String>> {
    let histories = store.list_task_histories().await?;
    let pending_renames = list_pending_renames(store, definitions).await?;
    let mut known_keys: HashSet<&str> = pending_renames.into_iter().map(|(former_key, _)| former_key).collect();
    known_keys.extend(histories.values().flat_map(|history| &history.former_keys).map(|former| former.key.as_str()));
    let removed_keys = histories.keys().map(String::as_str).filter(|key| definitions.is_removed(key)).collect_vec();
    let mut warnings = Vec::new();
    for task in definitions.tasks().filter(|_| !histories.is_empty()) {
        for key in task.renamed_from.iter().filter(|key| !known_keys.contains(key.as_str())) {
            let suggestion = format_suggestion(key, removed_keys.iter().copied());
            warnings.push(
                task.build_error(format!("`renamed_from` names `{key}`, which the store has never had{suggestion}")).0,
            );
        }
    }
    Ok(warnings)
}
