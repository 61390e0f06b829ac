//! Resolves the failure of a run once a run that shares its receipt has succeeded or died.
//!
//! History changes in the transaction that records that outcome. The dead letters are queued there too, and are deleted
//! from the broker afterwards, under the dead-letter lock.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::run_index::RunIndex;
use crate::error::Result;
use crate::model::{Run, RunOrigin, RunState};
use crate::store::Transaction;

#[derive(Default)]
pub(super) struct ReplacementTracker {
    /// The logical runs in which a run that may share its receipt has ended.
    pending_run_keys: BTreeSet<(String, Timestamp)>,
    /// The ids of the runs whose dead letters are obsolete.
    purged_ids: Vec<String>,
}

impl ReplacementTracker {
    pub fn has_pending_runs(&self) -> bool {
        !self.pending_run_keys.is_empty()
    }

    /// Records the change of `run` since it was stored.
    pub fn record_transition(&mut self, run: &Run) {
        let redrive_count = run.events.redrive_count();
        if run.stored_state == Some(run.state) && run.stored_redrive_count == redrive_count {
            return;
        }
        let had_ended = redrive_count > 0 || run.stored_state.is_some_and(RunState::is_terminal);
        let may_share_receipt = match run.state {
            RunState::Succeeded => run.receipt_id.is_some() || had_ended,
            state => state == RunState::Dead,
        };
        if may_share_receipt {
            self.pending_run_keys.insert((run.task.clone(), run.scheduled_for));
        }
        // A replay of a succeeded run may die, and its dead letter must stay.
        let is_new_success = run.state == RunState::Succeeded && run.stored_state != Some(RunState::Succeeded);
        // A success replaces the failure of the same attempt in the event log.
        let was_dead = run.stored_state == Some(RunState::Dead) && run.stored_redrive_count == redrive_count;
        if is_new_success && (was_dead || run.has_unresolved_failure()) {
            self.queue_purge(run);
        }
    }

    /// Consumes the pending logical runs, and returns the runs that it changed in them, unsaved.
    pub async fn resolve_runs(&mut self, store: &mut Transaction, now: Timestamp) -> Result<Vec<Run>> {
        let run_keys = std::mem::take(&mut self.pending_run_keys);
        let index = RunIndex::load(store, run_keys.iter().map(|(task, time)| (task.as_str(), *time)).collect()).await?;
        let mut changed_runs = Vec::new();
        for (task, scheduled_for) in &run_keys {
            let runs = index.get(task, *scheduled_for);
            let unsuccessful_runs = runs.iter().filter(|run| run.state != RunState::Succeeded);
            changed_runs.extend(unsuccessful_runs.filter_map(|run| self.resolve_run(run, runs, now)));
        }
        Ok(changed_runs)
    }

    pub async fn write(self, store: &mut Transaction) -> Result<()> {
        store.insert_pending_purges(self.purged_ids).await
    }

    fn resolve_run(&mut self, stored: &Run, runs: &[Run], now: Timestamp) -> Option<Run> {
        let mut sharing_runs = runs.iter().filter(|run| run.receipt_key() == stored.receipt_key());
        let is_newly_taken =
            !stored.is_receipt_taken && sharing_runs.clone().any(|run| run.state == RunState::Succeeded);
        // A replacement that could not be rendered has no dead letter, so the older one stays to be redriven.
        let has_outcome =
            |run: &Run| run.state == RunState::Succeeded || (run.state == RunState::Dead && run.has_body());
        let replacement = sharing_runs
            .find(|run| run.is_marked || (run.sequence_number > stored.sequence_number && has_outcome(run)))
            .filter(|_| stored.has_unresolved_failure());
        if !is_newly_taken && replacement.is_none() {
            return None;
        }
        let mut run = stored.clone();
        run.is_receipt_taken |= is_newly_taken;
        run.is_in_doubt &= !run.is_receipt_taken;
        run.update_cancelled_retention(now);
        if let Some(replacement) = replacement {
            run.mark_replaced(&replacement.id, now);
            self.queue_purge(&run);
        }
        Some(run)
    }

    fn queue_purge(&mut self, run: &Run) {
        // An external message may be too large for its report to include it.
        if run.has_body() || run.origin == RunOrigin::External {
            self.purged_ids.push(run.id.clone());
        }
    }
}
