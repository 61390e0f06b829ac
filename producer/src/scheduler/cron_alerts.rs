//! Alerts for the conditions under which a task does not fire: a broken definition, and a cursor ahead of the clock.

use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::Timestamp;

use crate::context::Context;
use crate::engine::RunTransaction;
use crate::error::Result;
use crate::model::{Alert, AlertKind};
use crate::store::OpenAlertKind;

/// Raises a `broken` alert for each task that has an error or is in an unreadable file, and a recovery once it is valid.
pub async fn update_broken_alerts(context: &Context, now: Timestamp) -> Result<()> {
    if context.definitions().channels.alerts.is_empty() {
        return Ok(());
    }
    let mut transaction = RunTransaction::begin(context, now).await?;
    let definitions = transaction.definitions.clone();
    let mut details = BTreeMap::new();
    for (key, history) in transaction.store.list_task_histories().await? {
        if history.removed_at.is_none() && definitions.get(&key).is_none() && !definitions.is_removed(&key) {
            let error = definitions.errors().next().map(ToString::to_string).unwrap_or_default();
            details.insert(key, format!("it does not run, because a file cannot be loaded: {error}"));
        }
    }
    for (key, errors) in &definitions.invalid_tasks {
        let effect = if definitions.get(key).is_some() { "keeps its last valid definition" } else { "does not run" };
        details.insert(key.clone(), format!("it {effect}: {}", errors.iter().format("; ")));
    }
    let kinds = (AlertKind::Broken, OpenAlertKind::Broken);
    commit_alerts(transaction, kinds, details, "its definition is valid again").await
}

/// Raises a `clock` alert for each task whose cursor is past upcoming fire times, and a recovery once it is not.
pub async fn update_clock_alerts(context: &Context, now: Timestamp) -> Result<()> {
    let mut transaction = RunTransaction::begin(context, now).await?;
    let mut details = BTreeMap::new();
    for (key, cursor) in transaction.store.list_schedule_cursors().await? {
        let task = transaction.definitions.get(&key);
        if let Some(fired_until) = task.and_then(|task| cursor.find_lead(&task.schedule.timeline, now)) {
            let detail = format!(
                "its schedule was fired up to {fired_until:.0}, but the time is {now:.0}, so no run is created until \
                 then; if this clock is right, run `sqlstamp rewind {key}`"
            );
            details.insert(key, detail);
        }
    }
    commit_alerts(transaction, (AlertKind::Clock, OpenAlertKind::CursorAhead), details, "its schedule fires again")
        .await
}

/// Opens an alert for each task in `details` that has none open, and closes those of the other tasks.
async fn commit_alerts(
    mut transaction: RunTransaction<'_>,
    (kind, open_kind): (AlertKind, OpenAlertKind),
    details: BTreeMap<String, String>,
    recovery_detail: &str,
) -> Result<()> {
    let (definitions, now) = (transaction.definitions.clone(), transaction.now);
    let alerted_keys = transaction.store.list_open_alerts(open_kind).await?;
    let mut opened = Vec::new();
    for (key, detail) in details.iter().filter(|(key, _)| !alerted_keys.contains(*key)) {
        if kind == AlertKind::Clock {
            tracing::warn!("task `{key}`: {detail}");
        }
        transaction.send_notification(Alert::for_task(kind, key, detail, now));
        opened.push((key.clone(), now));
    }
    let closed_keys = alerted_keys.iter().filter(|key| !details.contains_key(*key)).map(String::as_str).collect_vec();
    for key in closed_keys.iter().filter(|key| definitions.get(key).is_some()) {
        transaction.send_notification(Alert::for_task(AlertKind::Recovered, key, recovery_detail, now));
    }
    transaction.store.open_alerts(opened, open_kind).await?;
    transaction.store.close_alerts(closed_keys, open_kind).await?;
    transaction.commit().await.map(drop)
}
