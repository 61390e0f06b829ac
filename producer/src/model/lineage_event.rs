//! OpenLineage run events, derived from run state transitions.

use jiff::Timestamp;
use shared::config::secret::redact;
use strum::{EnumString, IntoStaticStr};

use super::run::Run;
use super::run_event::RunEventKind;
use super::run_state::RunState;

#[derive(Debug, Clone, Copy, PartialEq, Eq, EnumString, IntoStaticStr)]
pub enum LineageEventKind {
    #[strum(serialize = "START")]
    Start,
    #[strum(serialize = "COMPLETE")]
    Complete,
    #[strum(serialize = "FAIL")]
    Fail,
    #[strum(serialize = "ABORT")]
    Abort,
}

impl LineageEventKind {
    /// The OpenLineage `eventType`.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// An event without its datasets. They are added at delivery, so that no run waits for lineage analysis.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LineageEvent {
    pub kind: LineageEventKind,
    pub task: String,
    pub run_id: String,
    pub redrive_count: u32,
    pub at: Timestamp,
    pub scheduled_for: Option<Timestamp>,
    pub error: Option<String>,
}

impl LineageEvent {
    /// Returns the events for the transition from the stored state of `run` to its current state. Each redrive is a
    /// separate OpenLineage run.
    pub fn from_transition(run: &Run, now: Timestamp) -> Vec<Self> {
        let (summary, redrive_count) = (run.to_summary(), run.events.redrive_count());
        let previous_state = run.stored_state.filter(|_| run.stored_redrive_count == redrive_count);
        let was_active = previous_state.is_some_and(RunState::is_active);
        let was_terminal = previous_state.is_some_and(RunState::is_terminal);
        let is_reported =
            run.events.effective_event().is_some_and(|event| event.attempt > 0 || event.kind == RunEventKind::Redriven);
        let is_starting = !was_active && !was_terminal && (run.state.is_active() || is_reported);
        let end_kind = match run.state {
            _ if !was_active && !is_starting => None,
            RunState::Succeeded => Some(LineageEventKind::Complete),
            RunState::Dead => Some(LineageEventKind::Fail),
            state => state.is_terminal().then_some(LineageEventKind::Abort),
        };
        let build_event = |kind, at: Option<Timestamp>| Self {
            kind,
            task: run.task.clone(),
            run_id: run.id.clone(),
            redrive_count,
            at: at.unwrap_or(now),
            scheduled_for: summary.scheduled_for,
            error: summary.error.filter(|_| kind == LineageEventKind::Fail).map(|error| redact(error).into()),
        };
        let start_event = is_starting.then(|| build_event(LineageEventKind::Start, summary.started_at));
        start_event.into_iter().chain(end_kind.map(|kind| build_event(kind, run.ended_at))).collect()
    }
}
