//! The lock that limits how many runs with one concurrency key execute at once.

use std::ops::Range;

/// A counting lock. A run holds it by locking any one of its slots.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConcurrencyLock {
    /// The non-negative lock key of each slot.
    pub slots: Range<i64>,
    /// Idle time after which the server ends the holder's session, if it can.
    pub idle_timeout_seconds: u64,
}

pub fn find_max_idle_timeout(locks: &[ConcurrencyLock]) -> u64 {
    locks.iter().map(|lock| lock.idle_timeout_seconds).max().unwrap_or_default()
}

/// Interprets the `row` of a query that has one column for each lock, which is NULL if the lock was not acquired.
pub fn are_all_acquired(row: Option<Vec<Option<String>>>) -> bool {
    row.is_some_and(|values| values.iter().all(Option::is_some))
}
