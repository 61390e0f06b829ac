//! The state and the origin of a run.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use shared::error::ValidationError;
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

/// The lowercase variant names are stored and are part of the API.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
#[strum(parse_err_ty = ValidationError, parse_err_fn = build_unknown_state_error)]
pub enum RunState {
    /// Waiting for runs of the tasks in `after`.
    Waiting,
    /// Waiting for the task's `delay` to elapse.
    Delayed,
    /// Waiting for a slot under `max_active` or `--parallel`.
    #[default]
    Ready,
    /// In the outbox or at the broker, or started but not yet reported.
    Queued,
    Running,
    /// In backoff after a failed attempt.
    Retrying,
    Succeeded,
    Dead,
    Skipped,
    Cancelled,
    /// The run's dead letter was deleted.
    Purged,
}

impl RunState {
    pub const ALL: [Self; Self::VARIANTS.len()] = *Self::VARIANTS.as_array().unwrap();

    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// True if the run is released to the workers and occupies a slot of its concurrency group.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Queued | Self::Running | Self::Retrying)
    }

    /// True if the run ended without success and has no dead letter to redrive.
    pub fn is_abandoned(self) -> bool {
        matches!(self, Self::Skipped | Self::Cancelled | Self::Purged)
    }

    /// True if the run has ended. An operator's action, such as a redrive, can still change its state.
    pub fn is_terminal(self) -> bool {
        self.is_abandoned() || matches!(self, Self::Succeeded | Self::Dead)
    }
}

fn build_unknown_state_error(name: &str) -> ValidationError {
    ValidationError(format!("unknown state `{name}`; the states are {}", RunState::ALL.iter().format(", ")))
}

/// What created a run. The lowercase variant names are part of the API.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Display, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum RunOrigin {
    #[default]
    Schedule,
    /// The task's parents ran at the same scheduled time.
    Parents,
    Trigger,
    Backfill,
    Rerun,
    /// Another system published the message. The producer knows the run only from its reports.
    External,
}

impl RunOrigin {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn state_names_match_version_0_1_0() {
        let expected = "waiting delayed ready queued running retrying succeeded dead skipped cancelled purged";
        assert_eq!(RunState::ALL.map(RunState::as_str).join(" "), expected);
    }

    #[test]
    fn parsing_ignores_case_and_lists_the_states_on_error() {
        assert_eq!("DEAD".parse(), Ok(RunState::Dead));
        let error = "failed".parse::<RunState>().unwrap_err();
        assert!(error.0.starts_with("unknown state `failed`; the states are waiting, delayed"), "{error}");
    }
}
