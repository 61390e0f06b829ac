//! Removes dead letters from the broker by a redrive or a purge, and records that in history and the audit log.

use std::collections::HashMap;

use jiff::Timestamp;
use shared::broker::{Broker, DeadLetterSelector};
use shared::dead_letter::{DeadLetter, purge_dead_letters, redrive_dead_letters};
use shared::protocol::report::{Event, Report};

use super::dead_run::{DeadRun, RUNS_PER_TRANSACTION};
use super::router::Router;
use crate::context::Context;
use crate::engine::reports::record_reports;
use crate::error::{Error, Result};
use crate::model::AuditAction;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RemovalKind {
    Redrive,
    Purge,
}

/// The outcome of one pass over the dead-letter queue.
pub struct Removal {
    pub kind: RemovalKind,
    /// The id of each removed dead letter, with the redrive count in its headers.
    pub redrive_counts_by_id: HashMap<String, u32>,
    /// Exceeds the number of ids if a run was delivered twice and died twice.
    pub message_count: usize,
    /// The ids of the dead letters that a redrive purged instead, because their work is done or has been replaced.
    pub obsolete_ids: Vec<String>,
    /// Set if the pass stopped early. The other fields then describe what it did before the error.
    pub error: Option<Error>,
}

impl Removal {
    /// Redrives or purges the dead letters that match `selector`.
    pub async fn execute(
        broker: &dyn Broker,
        router: &mut Router<'_>,
        kind: RemovalKind,
        selector: &DeadLetterSelector,
    ) -> Self {
        let project = router.definitions.settings.name.clone();
        let (mut redrive_counts_by_id, mut message_count) = (HashMap::<String, u32>::new(), 0);
        let collect_batch = |dead_letters: &[DeadLetter]| {
            message_count += dead_letters.len();
            for dead_letter in dead_letters {
                let redrive_count = redrive_counts_by_id.entry(dead_letter.id.clone()).or_default();
                *redrive_count = dead_letter.delivery.headers.redrive_count.max(*redrive_count);
            }
        };
        let result = match kind {
            RemovalKind::Redrive => {
                redrive_dead_letters(broker, &project, selector, Some(&mut *router), collect_batch).await
            }
            RemovalKind::Purge => purge_dead_letters(broker, selector, collect_batch).await,
        };
        let obsolete_ids = std::mem::take(&mut router.obsolete_ids);
        obsolete_ids.iter().for_each(|id| _ = redrive_counts_by_id.remove(id));
        let message_count = message_count.saturating_sub(obsolete_ids.len());
        Self { kind, redrive_counts_by_id, message_count, obsolete_ids, error: result.err().map(Error::from) }
    }

    pub fn contains(&self, id: &str) -> bool {
        self.redrive_counts_by_id.contains_key(id)
    }

    /// Updates those of `dead_runs` that the pass affected, and writes an audit entry for each affected id. A complete
    /// purge also affects a run whose dead letter the broker has lost.
    ///
    /// The pass has published the same reports, but history must not wait for them: a second request would find the
    /// runs dead and their dead letters gone, and redrive them from the store.
    pub async fn record(&self, context: &Context, dead_runs: &[DeadRun], now: Timestamp) -> Result<()> {
        let is_complete_purge = self.kind == RemovalKind::Purge && self.error.is_none();
        let affected: Vec<&DeadRun> =
            dead_runs.iter().filter(|run| is_complete_purge || self.contains(&run.id)).collect();
        for batch in affected.chunks(RUNS_PER_TRANSACTION) {
            let reports: Vec<Report> = batch.iter().map(|run| self.build_report(run, now)).collect();
            record_reports(context, &reports, now).await?;
        }
        let lost_ids = affected.iter().map(|run| &run.id).filter(|id| !self.contains(id));
        let ids: Vec<&str> = self.redrive_counts_by_id.keys().chain(lost_ids).map(String::as_str).collect();
        let action = match self.kind {
            RemovalKind::Redrive => AuditAction::Redrive,
            RemovalKind::Purge => AuditAction::Purge,
        };
        for batch in ids.chunks(RUNS_PER_TRANSACTION) {
            let mut store = context.store().begin_write().await?;
            store.insert_audit_entries(context.actor(), action, batch, now).await?;
            store.commit().await?;
        }
        Ok(())
    }

    fn build_report(&self, run: &DeadRun, now: Timestamp) -> Report {
        // The dead letter's count is higher if history has not recorded an earlier redrive yet.
        let redrive_count = run.redrive_count.max(self.redrive_counts_by_id.get(&run.id).copied().unwrap_or(0));
        let (event, redrive_count) = match self.kind {
            RemovalKind::Redrive => (Event::Redriven, redrive_count.saturating_add(1)),
            RemovalKind::Purge => (Event::Purged, redrive_count),
        };
        Report::from_dead_letter_event(&run.id, &run.task, redrive_count, event, now)
    }
}
