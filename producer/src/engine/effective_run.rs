//! Selects the effective run of a logical run, which is a task and a scheduled time.
//!
//! Dependency checks, backfills, repairs and calendars all use this one rule, so they agree on whether the data of a
//! scheduled time is there.

use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::Timestamp;

use crate::model::{Run, RunRef, RunState};

/// The fields of a run that the rule reads.
#[derive(Clone, Copy)]
pub struct RunFields<'a> {
    scheduled_for: Timestamp,
    state: RunState,
    sequence_number: i64,
    ended_at: Option<Timestamp>,
    receipt_key: &'a str,
}

/// A full [`Run`], or a [`RunRef`] for views that load many runs.
pub trait AsRunFields {
    fn as_fields(&self) -> RunFields<'_>;
}

impl AsRunFields for Run {
    fn as_fields(&self) -> RunFields<'_> {
        let &Self { scheduled_for, state, sequence_number, ended_at, .. } = self;
        RunFields { scheduled_for, state, sequence_number, ended_at, receipt_key: self.receipt_key() }
    }
}

impl AsRunFields for RunRef {
    fn as_fields(&self) -> RunFields<'_> {
        let &Self { scheduled_for, state, sequence_number, ended_at, .. } = self;
        let receipt_key = self.receipt_id.as_ref().unwrap_or(&self.id);
        RunFields { scheduled_for, state, sequence_number, ended_at, receipt_key }
    }
}

impl<R: AsRunFields> AsRunFields for &R {
    fn as_fields(&self) -> RunFields<'_> {
        R::as_fields(self)
    }
}

/// Selects among `runs` of one task and scheduled time: an unresolved run in progress, else an unresolved dead run,
/// else the newest success, else the newest run.
pub fn find_effective_run<R: AsRunFields>(runs: &[R]) -> Option<&R> {
    find_effective_index(runs).map(|index| &runs[index])
}

/// Selects the effective run for each scheduled time among `runs` of one task.
pub fn select_effective_runs<R: AsRunFields>(runs: Vec<R>) -> BTreeMap<Timestamp, R> {
    let runs_by_time = runs.into_iter().into_group_map_by(|run| run.as_fields().scheduled_for);
    let take_effective = |(time, mut runs): (Timestamp, Vec<R>)| {
        let index = find_effective_index(&runs)?;
        Some((time, runs.swap_remove(index)))
    };
    runs_by_time.into_iter().filter_map(take_effective).collect()
}

fn find_effective_index<R: AsRunFields>(runs: &[R]) -> Option<usize> {
    runs.iter()
        .map(R::as_fields)
        .enumerate()
        .max_by_key(|(_, run)| {
            let is_unresolved = || !runs.iter().any(|other| resolves(other.as_fields(), *run));
            let is_in_progress = !run.state.is_terminal() && is_unresolved();
            let is_failure = run.state == RunState::Dead && is_unresolved();
            (is_in_progress, is_failure, run.state == RunState::Succeeded, run.sequence_number)
        })
        .map(|(index, _)| index)
}

/// True if `success` has succeeded, and either holds the receipt of `run`, is newer, or ended after it.
fn resolves(success: RunFields, run: RunFields) -> bool {
    success.state == RunState::Succeeded
        && (success.receipt_key == run.receipt_key
            || success.sequence_number > run.sequence_number
            || run.ended_at.is_some_and(|ended_at| Some(ended_at) < success.ended_at))
}

#[cfg(test)]
mod tests {
    use RunState::{Cancelled, Dead, Purged, Queued, Skipped, Succeeded};

    use super::*;
    use crate::engine::test_support::{at_second, build_run};

    fn build_runs(states: &[RunState]) -> Vec<Run> {
        states.iter().zip(0..).map(|(state, number)| build_run("task", number, *state)).collect()
    }

    #[test]
    fn effective_run_of_runs_with_separate_receipts() {
        for (states, expected_index) in [
            (&[Dead, Succeeded][..], 1),
            (&[Succeeded, Queued], 1),
            (&[Queued, Succeeded], 1),
            (&[Succeeded, Cancelled], 0),
            (&[Succeeded, Dead], 1),
            (&[Succeeded, Dead, Succeeded], 2),
            (&[Dead, Cancelled], 0),
            (&[Queued, Dead], 0),
            (&[Purged, Skipped], 1),
        ] {
            assert_eq!(find_effective_index(&build_runs(states)), Some(expected_index), "{states:?}");
        }
    }

    #[test]
    fn success_resolves_a_newer_run_that_shares_its_receipt() {
        for state in [Dead, Queued] {
            let mut runs = build_runs(&[Succeeded, state]);
            runs[1].receipt_id = Some(runs[0].id.clone());
            assert_eq!(find_effective_index(&runs), Some(0));
        }
    }

    #[test]
    fn success_resolves_a_newer_run_that_died_before_it_ended() {
        let mut runs = build_runs(&[Succeeded, Dead]);
        (runs[0].ended_at, runs[1].ended_at) = (Some(at_second(20)), Some(at_second(10)));
        assert_eq!(select_effective_runs(runs)[&at_second(0)].state, Succeeded);
    }
}
