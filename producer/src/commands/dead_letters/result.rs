//! The result of a dead-letter command.

use std::fmt;

use shared::protocol::identity::MAX_NAME_BYTES;
use shared::text::truncate;

use crate::error::{Error, Result};
use crate::model::RunState;
use crate::queries::stale_runs::StaleForecast;

const MAX_REASONS: usize = 20;

#[derive(Debug, Default)]
pub struct DeadLetterActionResult {
    /// The number of distinct ids that the action was applied to.
    pub done_count: usize,
    /// `done_count`, plus one for each further dead letter with the same id.
    pub message_count: usize,
    /// The selected ids that the action was not applied to.
    pub skipped: Vec<SkippedRun>,
    /// The ids of the first 1,000 runs that a rerun created.
    pub rerun_ids: Vec<String>,
    /// The ids that were redriven with the store's bytes, because the broker had lost their dead letters.
    pub restored_ids: Vec<String>,
    /// The ids of the dead letters that a redrive purged instead, because their runs were marked or replaced.
    pub obsolete_ids: Vec<String>,
    /// The successes that become stale when the redriven or rerun runs succeed.
    pub stale_forecast: StaleForecast,
    /// Set if restored runs could not be published. They are stored, and a scheduler will publish them.
    pub publish_error: Option<String>,
    /// Set if the store could not be used. The action was still applied to the dead letters that the broker has.
    pub store_error: Option<Error>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SkippedRun {
    pub id: String,
    pub reason: SkipReason,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SkipReason {
    /// The broker has no such dead letter, and the store could not be used.
    NoDeadLetter,
    /// History has no such run.
    UnknownRun,
    NotDead(RunState),
    /// Neither the broker nor the store has the run's bytes.
    NoMessage,
    /// The run's task is broken or undefined, so it cannot be rerun.
    NoDefinition,
    /// The redrive from the store was rejected with this message.
    Rejected(String),
    /// The run already has a replacement, which this message names.
    Replaced(String),
}

impl DeadLetterActionResult {
    /// Converts a partial failure into an error: `store_error`, or the skip reasons if every selected id was skipped.
    pub fn into_result(self) -> Result<Self> {
        if let Some(error) = self.store_error {
            return Err(error);
        }
        if self.done_count > 0 || self.skipped.is_empty() {
            return Ok(self);
        }
        let message = self.format_reasons().join("\n");
        match self.skipped.iter().all(|run| matches!(run.reason, SkipReason::UnknownRun | SkipReason::NoDeadLetter)) {
            true => Err(Error::NotFound(message)),
            false => Err(Error::Conflict(message)),
        }
    }

    /// Formats the first 20 entries of `skipped`.
    pub fn format_reasons(&self) -> Vec<String> {
        self.skipped.iter().take(MAX_REASONS).map(SkippedRun::to_string).collect()
    }

    /// Counts `count` ids with one message each.
    pub(super) fn add_done(&mut self, count: usize) {
        self.done_count += count;
        self.message_count += count;
    }

    pub(super) fn add_skipped(&mut self, id: &str, reason: SkipReason) {
        self.skipped.push(SkippedRun { id: id.to_owned(), reason });
    }
}

impl fmt::Display for SkippedRun {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = truncate(&self.id, MAX_NAME_BYTES);
        match &self.reason {
            SkipReason::NoDeadLetter => write!(formatter, "no dead letter has the id {id}"),
            SkipReason::UnknownRun => write!(formatter, "there is no dead run `{id}`"),
            SkipReason::NotDead(state) => write!(formatter, "the run {id} is {state}, not dead"),
            SkipReason::NoMessage => write!(formatter, "the run {id} has no message; rerun it instead"),
            SkipReason::NoDefinition => write!(formatter, "the task of {id} has no usable definition"),
            SkipReason::Replaced(message) => formatter.write_str(message),
            SkipReason::Rejected(message) => write!(formatter, "cannot redrive {id} from the store: {message}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    fn convert(done_count: usize, reasons: &[SkipReason]) -> Result<DeadLetterActionResult> {
        let mut result = DeadLetterActionResult::default();
        result.add_done(done_count);
        reasons.iter().for_each(|reason| result.add_skipped("id", reason.clone()));
        result.into_result()
    }

    #[test]
    fn result_is_an_error_only_if_every_selected_id_was_skipped() {
        assert_matches!(convert(0, &[]), Ok(_));
        assert_matches!(convert(1, &[SkipReason::UnknownRun]), Ok(_));
        assert_matches!(convert(0, &[SkipReason::UnknownRun]), Err(Error::NotFound(_)));
        assert_matches!(convert(0, &[SkipReason::UnknownRun, SkipReason::NoMessage]), Err(Error::Conflict(_)));
    }
}
