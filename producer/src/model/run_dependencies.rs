//! The methods of [`Run`] that concern its dependencies.

use super::repair::DependencyPolicy;
use super::run::Run;
use super::run_state::RunState;

/// Explains a stale run to an operator.
pub const STALE_REASON: &str = "stale: its inputs have changed since it began; repair it with `rerun --stale`";

impl Run {
    /// True if the run has succeeded, but a run that it depends on has succeeded since it began or is stale itself.
    pub fn is_stale(&self) -> bool {
        self.state == RunState::Succeeded && self.outdated_round.is_some()
    }

    /// True if the run was skipped for a misfire or a pause, and not because of a dependency.
    pub(crate) fn was_missed(&self) -> bool {
        self.state == RunState::Skipped && !self.has_dependencies
    }

    /// True if the run has not ended and no worker can have seen it.
    pub(crate) fn awaits_first_release(&self) -> bool {
        !self.state.is_terminal() && !self.state.is_active() && self.events.as_slice().is_empty()
    }

    pub(crate) fn dependency_policy(&self) -> DependencyPolicy {
        self.repair.as_ref().map(|repair| repair.policy).unwrap_or_default()
    }

    /// True if `other` was created by the repair that created this run, or later.
    pub(crate) fn is_in_repair_with(&self, other: &Run) -> bool {
        self.repair.as_ref().is_some_and(|repair| other.sequence_number >= repair.first_sequence_number)
    }
}
