//! The invariants that hold once the system is idle. Effects come from the target, and their bounds from the model.

use std::collections::BTreeSet;

use super::history::{Run, filter_runs, has_succeeded};
use super::model::{Expectation, Model};
use super::target::{Effect, LogicalRun, Task};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ViolationKind {
    /// There are more effects than one plus the deliberate repeats of a success.
    DuplicateEffect,
    SuccessWithoutEffect,
    EffectWithoutSuccess,
    /// Two runs that share `max_active = 1` overlapped.
    Overlap,
    CancelledRunTookEffect,
    /// There is no effect, and no run is dead, cancelled, purged or skipped.
    InvisibleGap,
    /// A run is not terminal although the system is idle.
    UnfinishedRun,
    /// A backfill and a redrive on a working target left no succeeded run.
    FailedRepair,
}

#[derive(Debug)]
pub struct Violation {
    pub kind: ViolationKind,
    pub logical_run: LogicalRun,
}

pub fn find_violations(model: &Model, runs: &[Run], effects: &[Effect]) -> Vec<Violation> {
    let logical_runs: BTreeSet<LogicalRun> = (model.expectations.keys().copied())
        .chain(runs.iter().map(|run| run.logical_run))
        .chain(effects.iter().map(|effect| effect.logical_run))
        .collect();
    let (mut violations, default_expectation) = (find_overlaps(model, effects), Expectation::default());
    for logical_run in logical_runs {
        let expectation = model.expectations.get(&logical_run).unwrap_or(&default_expectation);
        let effect_count = effects.iter().filter(|effect| effect.logical_run == logical_run).count();
        let runs = Vec::from_iter(filter_runs(runs, logical_run).cloned());
        violations
            .extend(check_logical_run(expectation, &runs, effect_count).map(|kind| Violation { kind, logical_run }));
    }
    violations
}

/// Returns the first invariant that one logical run violates.
fn check_logical_run(expectation: &Expectation, runs: &[Run], effect_count: usize) -> Option<ViolationKind> {
    let max_effect_count = usize::from(!expectation.is_fixed_manually) + expectation.repeats.len();
    let has_success = runs.iter().any(Run::has_succeeded);
    let min_effect_count = if expectation.marked_run_ids.is_empty() {
        let effective_repeats = expectation.repeats.iter().filter(|repeat| repeat.must_add_effect);
        usize::from(has_success) + effective_repeats.filter(|repeat| has_succeeded(runs, &repeat.run_id)).count()
    } else {
        0
    };
    // Each effect needs a run of its own that admits to it.
    let committed_runs = runs.iter().filter(|run| run.has_succeeded() || run.has_unknown_outcome());
    let uncancelled_runs = committed_runs.clone().filter(|run| !expectation.cancelled_run_ids.contains(&run.id));
    [
        (effect_count > max_effect_count, ViolationKind::DuplicateEffect),
        (!runs.iter().all(Run::is_terminal), ViolationKind::UnfinishedRun),
        (effect_count < min_effect_count, ViolationKind::SuccessWithoutEffect),
        (effect_count > committed_runs.count(), ViolationKind::EffectWithoutSuccess),
        (effect_count > uncancelled_runs.count(), ViolationKind::CancelledRunTookEffect),
        (effect_count == 0 && !has_success && !runs.iter().any(Run::has_failed), ViolationKind::InvisibleGap),
    ]
    .into_iter()
    .find_map(|(is_violated, kind)| is_violated.then_some(kind))
}

/// `effects` are in the order of their start.
fn find_overlaps(model: &Model, effects: &[Effect]) -> Vec<Violation> {
    let may_overlap =
        |effect: &Effect| model.expectations.get(&effect.logical_run).is_some_and(|expected| expected.may_overlap);
    let mut violations = Vec::new();
    for task in Task::ALL {
        let mut last_ended_at = i64::MIN;
        for effect in effects.iter().filter(|effect| effect.logical_run.0 == task && !may_overlap(effect)) {
            if effect.started_at < last_ended_at || effect.has_extra_rows {
                violations.push(Violation { kind: ViolationKind::Overlap, logical_run: effect.logical_run });
            }
            last_ended_at = last_ended_at.max(effect.ended_at);
        }
    }
    violations
}
