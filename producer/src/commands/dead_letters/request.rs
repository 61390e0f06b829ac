//! The action and the target of a dead-letter command.

use crate::error::{Error, Result};
use crate::queries::dead_letters::DeadLetterFilter;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DeadLetterAction {
    /// Publishes the same bytes again: the dead letter's, or the store's if the broker has lost it.
    Redrive,
    /// Runs the current definition under a new id, with the same receipt. The dead letter stays until that run ends.
    Rerun,
    Purge,
}

#[derive(Debug, Clone)]
pub enum DeadLetterTarget {
    /// Dead runs in history, or dead letters that only the broker has.
    Ids(Vec<String>),
    /// The dead runs in history that match the filter.
    DeadRuns(DeadLetterFilter),
    /// The broker's dead letters, of one task or of all, whether or not history has them.
    Queue { task: Option<String> },
}

impl DeadLetterTarget {
    /// Requires exactly one of `ids`, a non-empty `filter` and `all`, so that an omitted field never selects all.
    pub fn from_request(ids: Option<Vec<String>>, filter: DeadLetterFilter, all: bool) -> Result<Self> {
        match (ids, filter.error_group.is_some() || filter.task.is_some(), all) {
            (Some(ids), false, false) => Ok(Self::Ids(ids)),
            (None, true, false) | (None, false, true) => Ok(Self::DeadRuns(filter)),
            _ => Err(Error::validation("select dead letters with exactly one of: `ids`; `task` and/or `cause`; `all`")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn request_needs_exactly_one_selector() {
        for (has_ids, has_task, all) in itertools::iproduct!([false, true], [false, true], [false, true]) {
            let filter = DeadLetterFilter { task: has_task.then(|| "task".into()), error_group: None };
            let target = DeadLetterTarget::from_request(has_ids.then(Vec::new), filter, all);
            assert_eq!(target.is_ok(), u8::from(has_ids) + u8::from(has_task) + u8::from(all) == 1);
        }
    }
}
