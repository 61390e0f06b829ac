//! Sets back schedule cursors that a wrong clock has moved into the future.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::context::Context;
use crate::engine::RunTransaction;
use crate::error::Result;
use crate::model::{AuditAction, GapCause, truncate_to_microseconds};

/// Sets each cursor of `tasks`, or of all tasks, that is ahead of `now` back to `now`. The fire times in between fire
/// again in their time, also if they have run early. Returns the previous position of each cursor that it changed.
pub async fn rewind_tasks(
    context: &Context,
    tasks: Option<&[String]>,
    now: Timestamp,
) -> Result<BTreeMap<String, Timestamp>> {
    let (definitions, now) = (context.definitions(), truncate_to_microseconds(now));
    tasks.into_iter().flatten().try_for_each(|key| definitions.require_task(key).map(drop))?;
    let mut transaction = RunTransaction::begin(context, now).await?;
    let cursors = match tasks {
        Some(keys) => transaction.store.get_schedule_cursors(keys.iter().map(String::as_str).collect()).await?,
        None => transaction.store.list_schedule_cursors().await?,
    };
    let (mut previous_positions, mut changed_cursors) = (BTreeMap::new(), Vec::new());
    for (key, mut cursor) in cursors {
        let task = transaction.definitions.get(&key);
        let Some(fired_until) = task.and_then(|task| cursor.find_lead(&task.schedule.timeline, now)) else { continue };
        cursor.gaps.retain(|gap| gap.cause == GapCause::Rewound || gap.after < now);
        cursor.add_gap(now, fired_until, GapCause::Rewound);
        cursor.fired_until = Some(now);
        previous_positions.insert(key.clone(), fired_until);
        changed_cursors.push((key, cursor));
    }
    if changed_cursors.is_empty() {
        return Ok(previous_positions);
    }
    let keys: Vec<&str> = previous_positions.keys().map(String::as_str).collect();
    transaction.store.set_schedule_cursors(&changed_cursors).await?;
    transaction.store.rewind_deadline_cursors(now).await?;
    transaction.store.increment_schedule_version().await?;
    transaction.record_audit_entries(AuditAction::Rewind, &keys).await?;
    transaction.commit().await?;
    Ok(previous_positions)
}
