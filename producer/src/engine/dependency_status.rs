//! The status of a run's dependencies, and what each parent run contributes to it.

use jiff::Timestamp;

use super::effective_run::find_effective_run;
use crate::model::{Dependency, DependencyPolicy, Run, RunState};

/// In ascending order of precedence.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum BlockerKind {
    Pending,
    /// The parent is dead or missing. The run keeps waiting, since an operator may repair the parent.
    NeedsRepair,
    /// The parent is not going to run, so the run is skipped.
    Unsatisfiable,
}

/// A parent's logical run that keeps a run from being released.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Blocker {
    pub kind: BlockerKind,
    /// The parent's scheduled time, if only a change at that time can remove the blocker.
    pub time: Option<Timestamp>,
    pub reason: String,
}

impl Blocker {
    fn from_parent_run(parent: &Run) -> Option<Self> {
        let id = &parent.id;
        let (kind, reason) = match parent.state {
            RunState::Succeeded => return None,
            RunState::Dead => (BlockerKind::NeedsRepair, format!("waits for {id}, which is dead: redrive or rerun it")),
            state if state.is_abandoned() => (BlockerKind::Unsatisfiable, format!("its parent {id} was {state}")),
            _ => (BlockerKind::Pending, format!("waits for {id}")),
        };
        Some(Self { kind, time: Some(parent.scheduled_for), reason })
    }

    /// Evaluates `parent_runs`, the runs of one scheduled time in the window of `run`. A time that is not required,
    /// such as that of a trigger, blocks only while a run is in progress.
    pub fn from_logical_run(dependency: Dependency, run: &Run, parent_runs: &[Run], is_required: bool) -> Option<Self> {
        let policy = run.dependency_policy();
        let repair_runs = || parent_runs.iter().filter(|parent| run.is_in_repair_with(parent));
        if policy != DependencyPolicy::All && repair_runs().next().is_some() {
            return Self::from_repair(parent_runs, repair_runs().all(|parent| parent.state.is_abandoned()));
        }
        let effective = find_effective_run(parent_runs)?;
        let is_ignored = policy >= DependencyPolicy::SameRepair
            || (!is_required && effective.state.is_terminal())
            || (policy == DependencyPolicy::Existing && effective.state.is_abandoned())
            || (dependency.accepts_missed_runs() && effective.was_missed());
        Self::from_parent_run(effective).filter(|_| !is_ignored)
    }

    /// Evaluates the runs of a logical run that is being repaired. If `is_abandoned`, the repair has ended there, even
    /// if the run that it was to repeat had succeeded.
    pub fn from_repair(parent_runs: &[Run], is_abandoned: bool) -> Option<Self> {
        let (newest, effective) = (parent_runs.last()?, find_effective_run(parent_runs)?);
        let is_superseded = effective.state == RunState::Succeeded && effective.receipt_key() != newest.receipt_key();
        Self::from_parent_run(if is_abandoned && is_superseded { newest } else { effective })
    }

    /// Returns the blocker with the higher precedence. Parents finish oldest first, so of two pending ones the later
    /// is chosen. Otherwise it is `current`.
    pub fn combine(current: Option<Self>, other: Option<Self>) -> Option<Self> {
        let rank = |blocker: &Self| (blocker.kind, blocker.time.filter(|_| blocker.kind == BlockerKind::Pending));
        if other.as_ref().map(rank) > current.as_ref().map(rank) { other } else { current }
    }
}

#[cfg(test)]
mod tests {
    use BlockerKind::{NeedsRepair, Pending, Unsatisfiable};
    use RunState::{Cancelled, Dead, Queued, Running, Succeeded};

    use super::*;
    use crate::engine::test_support::{at_second, build_run};

    fn combine_parents(parents: &[(&str, i64, RunState)]) -> Option<(BlockerKind, String)> {
        let runs = parents
            .iter()
            .map(|&(task, second, state)| Run { scheduled_for: at_second(second), ..build_run(task, 1, state) });
        let blocker = runs.map(|run| Blocker::from_parent_run(&run)).fold(None, Blocker::combine)?;
        Some((blocker.kind, blocker.reason))
    }

    #[test]
    fn dependencies_are_satisfied_only_if_all_parents_succeeded() {
        assert_eq!(combine_parents(&[("a", 0, Succeeded), ("b", 0, Succeeded)]), None);
        assert_eq!(combine_parents(&[("a", 0, Succeeded), ("b", 0, Running)]), Some((Pending, "waits for b#1".into())));
    }

    #[test]
    fn abandoned_parent_takes_precedence_over_dead_and_pending_parents() {
        assert_eq!(combine_parents(&[("a", 0, Queued), ("b", 0, Dead), ("c", 1, Queued)]).unwrap().0, NeedsRepair);
        let blocker = combine_parents(&[("a", 0, Dead), ("b", 0, Cancelled), ("c", 0, Queued)]);
        assert_eq!(blocker, Some((Unsatisfiable, "its parent b#1 was cancelled".into())));
    }

    #[test]
    fn reason_names_the_latest_pending_parent_and_the_first_dead_one() {
        assert_eq!(
            combine_parents(&[("a", 0, Queued), ("b", 1, Queued), ("c", 1, Queued)]).unwrap().1,
            "waits for b#1"
        );
        assert!(combine_parents(&[("a", 0, Dead), ("b", 1, Dead)]).unwrap().1.starts_with("waits for a#1"));
    }

    #[test]
    fn cancelled_repair_is_unsatisfiable_despite_an_earlier_success() {
        let evaluate = |state: RunState| {
            let runs = [build_run("a", 1, Succeeded), build_run("a", 2, state)];
            Blocker::from_repair(&runs, state.is_abandoned()).map(|blocker| blocker.kind)
        };
        assert_eq!([Cancelled, Queued, Succeeded].map(evaluate), [Some(Unsatisfiable), Some(Pending), None]);
    }
}
