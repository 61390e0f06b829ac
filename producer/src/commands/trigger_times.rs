//! Rejects a trigger that would write part of a window twice.

use std::collections::HashSet;

use shared::error::ValidationError;

use crate::config::Definitions;
use crate::model::{Run, Task};

/// Applies [`Task::validate_trigger_time`] to each of `runs`, and to the tasks that would follow them.
pub(super) fn validate_trigger_times(definitions: &Definitions, runs: &[Run]) -> Result<(), ValidationError> {
    let find_task = |run: &Run| Some((&**definitions.get(&run.task)?, run.scheduled_for));
    let mut pending: Vec<(&Task, _)> = runs.iter().filter_map(find_task).collect();
    // An on-demand task has no window, and neither has a task that follows it.
    pending.retain(|(task, _)| !task.schedule.is_empty());
    let mut run_keys: HashSet<_> = pending.iter().map(|(task, time)| (task.key.as_str(), *time)).collect();
    while let Some((task, time)) = pending.pop() {
        task.validate_trigger_time(time)?;
        for child in definitions.children(&task.key).iter().filter(|child| child.follows_parents() && child.is_enabled)
        {
            let has_all_parents =
                child.iter_followed_parents().all(|parent| run_keys.contains(&(parent.as_str(), time)));
            if has_all_parents && run_keys.insert((&child.key, time)) {
                pending.push((child, time));
            }
        }
    }
    Ok(())
}
