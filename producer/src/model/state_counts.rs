//! Run counts by state.

use std::fmt;
use std::ops::{AddAssign, Index, IndexMut};

use itertools::Itertools;
use serde::{Serialize, Serializer};

use super::run_state::RunState;

/// Serializes as an object with a key for every state.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct StateCounts([i64; RunState::ALL.len()]);

impl StateCounts {
    pub fn sum_where(&self, predicate: impl Fn(RunState) -> bool) -> i64 {
        RunState::ALL.into_iter().filter(|state| predicate(*state)).map(|state| self[state]).sum()
    }

    pub fn total(&self) -> i64 {
        self.0.iter().sum()
    }

    pub fn iter_nonzero(self) -> impl Iterator<Item = (RunState, i64)> {
        RunState::ALL.into_iter().zip(self.0).filter(|(_, count)| *count != 0)
    }
}

impl Index<RunState> for StateCounts {
    type Output = i64;

    fn index(&self, state: RunState) -> &i64 {
        &self.0[state as usize]
    }
}

impl IndexMut<RunState> for StateCounts {
    fn index_mut(&mut self, state: RunState) -> &mut i64 {
        &mut self.0[state as usize]
    }
}

impl AddAssign for StateCounts {
    fn add_assign(&mut self, other: Self) {
        other.iter_nonzero().for_each(|(state, count)| self[state] += count);
    }
}

/// Formats the nonzero counts, for example "3 queued, 1 dead".
impl fmt::Display for StateCounts {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.iter_nonzero().map(|(state, count)| format!("{count} {state}")).join(", "))
    }
}

impl Serialize for StateCounts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(RunState::ALL.into_iter().zip(self.0))
    }
}
