//! What the store remembers about the earlier definitions of a task.

use jiff::Timestamp;

use super::timeline::Timeline;

/// A key that a task had before `renamed_from` replaced it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct FormerKey {
    pub key: String,
    /// The receipts of scheduled times up to and including this one are under `key`.
    pub until: Timestamp,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct TaskHistory {
    /// The `cron` and `timezone`, or the `after`, from which the last part of `timeline` derives.
    pub schedule_source: String,
    /// `schedule_source` applies after this time. `None` if it has always applied.
    pub changed_at: Option<Timestamp>,
    /// Empty if the task has never had a schedule.
    pub timeline: Timeline,
    /// False while the task may have scheduled runs at times that `timeline` lacks, as in a store of version 0.1.0.
    pub covers_stored_runs: bool,
    /// In ascending order of `until`.
    pub former_keys: Vec<FormerKey>,
    /// When a scheduler first loaded the task. `None` if the store already knew the task then.
    pub added_at: Option<Timestamp>,
    /// When a scheduler found that the task is no longer defined.
    pub removed_at: Option<Timestamp>,
    /// The tasks that were removed at about `added_at`, one of which this task may be under a new key.
    pub rename_candidates: Vec<String>,
}

impl TaskHistory {
    /// Returns the history of a task that takes over from the task `former`, whose history is `self`. `successor` is
    /// what the task has recorded under its new key, if the rename was declared late.
    pub fn merge_into(mut self, former: FormerKey, successor: Option<Self>) -> Self {
        let Some(mut successor) = successor else {
            self.former_keys.push(former);
            return Self { removed_at: None, ..self };
        };
        let is_first_merge = successor.former_keys.iter().all(|known| known.key != former.key);
        if is_first_merge
            && let Some(added_at) = successor.added_at
            && !(self.timeline.is_empty() || successor.timeline.is_empty())
        {
            successor.timeline = self.timeline.splice(added_at, &successor.timeline);
            successor.changed_at = successor.changed_at.max(Some(added_at));
            successor.covers_stored_runs &= self.covers_stored_runs;
        }
        successor.former_keys.extend(self.former_keys.into_iter().chain([former]));
        successor.former_keys.sort_by_key(|former| former.until);
        Self { rename_candidates: Vec::new(), ..successor }
    }
}
