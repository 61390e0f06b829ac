//! The state changes of a run that follow from repairs and from shared receipts.

use jiff::Timestamp;
use shared::protocol::message::LIFETIME;
use shared::protocol::report::Report;

use super::concurrency_group::ConcurrencyGroup;
use super::instant::saturating_add_duration;
use super::run::Run;
use super::run_event::{RunEvent, RunEventKind};
use super::run_state::{RunOrigin, RunState};

impl Run {
    /// True if the run takes a slot of its task's `max_active`. A redrive does not inherit an explicit `--parallel`.
    pub(crate) fn shares_max_active(&self) -> bool {
        self.origin != RunOrigin::External && (!self.ignores_max_active || self.events.redrive_count() > 0)
    }

    /// Ready runs get a free slot in ascending order of this key: live runs first, then the oldest.
    pub(crate) fn get_release_order(&self) -> (bool, Timestamp, i64) {
        (!self.concurrency_group.is_live(), self.scheduled_for, self.sequence_number)
    }

    /// True if the run has died since its last redrive and was not purged, whatever its state is now.
    pub(crate) fn has_unresolved_failure(&self) -> bool {
        self.has_current_event(RunEventKind::Dead) && !self.has_current_event(RunEventKind::Purged)
    }

    /// True if the run succeeded although an operator cancelled it, because its worker committed first.
    pub(crate) fn has_succeeded_despite_cancel(&self) -> bool {
        self.state == RunState::Succeeded && !self.is_marked && self.has_current_event(RunEventKind::CancelRequested)
    }

    /// True if an event of `kind` has occurred since the last redrive.
    fn has_current_event(&self, kind: RunEventKind) -> bool {
        let mut events = self.events.as_slice().iter();
        events.any(|event| event.kind == kind && event.redrive_count == self.events.redrive_count())
    }

    /// Records redrive number `redrive_count` and sets the state to `Ready`, so that the store publishes the message.
    pub(crate) fn mark_redriven(&mut self, redrive_count: u32, now: Timestamp) {
        self.apply_event(RunEvent::new(RunEventKind::Redriven, redrive_count, now), now);
        self.set_pending_state(RunState::Ready, None, None);
        // A pause must not hold back a redrive, and a redrive must not go before live runs.
        if self.concurrency_group.is_live() {
            self.concurrency_group = ConcurrencyGroup::Repair;
        }
    }

    /// Sets the state to `Purged`, because `replacement` has taken over the work.
    pub(crate) fn mark_replaced(&mut self, replacement: &str, now: Timestamp) {
        self.apply_event(RunEvent::new(RunEventKind::Purged, self.events.redrive_count(), now), now);
        self.reason = Some(format!("replaced by {replacement}"));
    }

    /// Sets the state to `Succeeded` on an operator's word. No receipt records that, so history retains the run for as
    /// long as a receipt would be kept.
    pub(crate) fn mark_succeeded(&mut self, actor: &str, note: &str, now: Timestamp) {
        self.apply_event(RunEvent::new(RunEventKind::Succeeded, self.events.redrive_count(), now), now);
        self.reason = Some(format!("marked as succeeded by {actor}: {note}"));
        (self.is_marked, self.is_in_doubt) = (true, false);
        self.due_at = Some(saturating_add_duration(now, LIFETIME));
    }

    /// Retains a cancelled run for as long as the broker may have its dead letter or cancel request, if it has the
    /// receipt key `TASK@TIME` and no run has committed that. Otherwise a later backfill could take a new receipt beside
    /// the dead letter, or reuse an id that the request still cancels.
    pub(crate) fn update_cancelled_retention(&mut self, now: Timestamp) {
        if self.state == RunState::Cancelled {
            let is_retained = self.queued_at.is_some() && !self.is_receipt_taken && self.receipt_key().ends_with('Z');
            self.due_at = is_retained.then(|| saturating_add_duration(now, LIFETIME));
        }
    }

    /// Copies what `report`, whose `event` is already in the log, says about the run's receipt.
    pub(super) fn apply_receipt_fields(&mut self, report: &Report, event: &RunEvent) {
        let is_effective = self.events.effective_event() == Some(event);
        if let Some(winner) = &report.committed_by {
            self.is_receipt_taken = true;
            if is_effective && self.state != RunState::Dead {
                self.reason = Some(format!("{} had already committed", winner.run_id));
            }
        }
        if event.kind == RunEventKind::Succeeded {
            self.committed_at = self.committed_at.into_iter().chain(report.committed_at).min();
        }
        // Only the end of an attempt tells whether the receipt has been read.
        let has_read_receipt = is_effective && event.attempt > 0 && event.kind != RunEventKind::Running;
        self.is_in_doubt = (report.is_in_doubt || (self.is_in_doubt && !has_read_receipt))
            && self.state != RunState::Succeeded
            && !self.is_receipt_taken;
    }
}
