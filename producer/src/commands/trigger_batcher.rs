//! Batches the triggers that arrive while the store is busy into one transaction and one publish.

use std::collections::HashSet;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::submit::{SubmittedRuns, submit_runs};
use crate::context::Context;
use crate::engine::{RunIndex, RunTransaction};
use crate::error::{Error, Result};
use crate::limits::MAX_BATCH_BYTES;
use crate::model::{AuditAction, IdempotencyRecord, Run};

/// The queue of pending triggers. It has no task of its own: one of the waiting callers becomes the leader and writes
/// the batch. All callers must therefore pass clones of one [`Context`].
#[derive(Default)]
pub struct TriggerBatcher {
    queue: Mutex<Vec<QueueEntry>>,
    /// Held by the caller that will write the next batch.
    leader_lock: tokio::sync::Mutex<()>,
}

struct QueueEntry {
    actor: String,
    trigger: PendingTrigger,
    /// The caller holds the other reference, and reads the count to learn whether the entry is still queued.
    _queued_marker: Arc<()>,
}

struct PendingTrigger {
    runs: Vec<Run>,
    /// The hashed idempotency key, and the record to store under it.
    idempotency_entry: Option<(String, IdempotencyRecord)>,
    reply: oneshot::Sender<Result<InsertOutcome>>,
}

pub(super) enum InsertOutcome {
    Submitted(SubmittedRuns),
    /// A logical run or the idempotency key is already in use, so nothing was stored. Returns the runs to the caller.
    Duplicate(Vec<Run>),
}

impl TriggerBatcher {
    /// Stores and publishes the `runs` of one trigger, if their ids and the idempotency key are all new.
    pub(super) async fn insert_runs(
        &self,
        context: &Context,
        runs: Vec<Run>,
        idempotency_entry: Option<(String, IdempotencyRecord)>,
        now: Timestamp,
    ) -> Result<InsertOutcome> {
        let (reply, mut outcome) = oneshot::channel();
        let queued_marker = Arc::new(());
        self.queue.lock().push(QueueEntry {
            actor: context.actor().to_owned(),
            trigger: PendingTrigger { runs, idempotency_entry, reply },
            _queued_marker: queued_marker.clone(),
        });
        let is_queued = || Arc::strong_count(&queued_marker) > 1;
        loop {
            tokio::select! {
                biased;
                // The sender is dropped if the leader's request is cancelled while it writes the batch.
                outcome = &mut outcome => return outcome.unwrap_or_else(|_| {
                    Err(Error::unavailable("the trigger was interrupted, and may or may not be stored"))
                }),
                leader_guard = self.leader_lock.lock(), if is_queued() => if is_queued() {
                    self.write_batch(context, leader_guard, now).await;
                },
            }
        }
    }

    async fn write_batch(&self, context: &Context, leader_guard: tokio::sync::MutexGuard<'_, ()>, now: Timestamp) {
        // The batch is taken after the store's write lock, so it includes the triggers that arrived during that wait.
        let transaction = RunTransaction::begin_with_claim(context, now).await;
        let mut batch = self.take_batch(context.actor());
        drop(leader_guard);
        let submit = async {
            let mut transaction = transaction?;
            reject_duplicates(&mut transaction, &mut batch).await?;
            let runs = batch.iter().flat_map(|trigger| trigger.runs.iter().cloned()).collect();
            submit_runs(transaction, AuditAction::Trigger, runs, Vec::new()).await
        };
        match submit.await {
            Ok(SubmittedRuns { runs, publish_error }) => {
                let mut runs = runs.into_iter();
                for trigger in batch {
                    let runs = runs.by_ref().take(trigger.runs.len()).collect();
                    let submitted = SubmittedRuns { runs, publish_error: publish_error.clone() };
                    _ = trigger.reply.send(Ok(InsertOutcome::Submitted(submitted)));
                }
            }
            Err(error) => batch.into_iter().for_each(|trigger| _ = trigger.reply.send(Err(error.clone()))),
        }
    }

    /// Dequeues the triggers of `actor`, up to about `MAX_BATCH_BYTES`. A transaction's audit entries have one actor.
    fn take_batch(&self, actor: &str) -> Vec<PendingTrigger> {
        let mut queue = self.queue.lock();
        queue.retain(|entry| !entry.trigger.reply.is_closed());
        let mut batch_bytes = 0;
        let is_in_batch = |entry: &mut QueueEntry| {
            let is_in_batch = entry.actor == actor && batch_bytes < MAX_BATCH_BYTES;
            if is_in_batch {
                batch_bytes += entry.trigger.runs.iter().map(|run| run.body_size).sum::<usize>();
            }
            is_in_batch
        };
        queue.extract_if(.., is_in_batch).map(|entry| entry.trigger).collect()
    }
}

/// Removes from `batch`, and replies to, the triggers whose logical runs or idempotency key are in the store or earlier in
/// the batch. Stores the idempotency records of the others.
async fn reject_duplicates(transaction: &mut RunTransaction<'_>, batch: &mut Vec<PendingTrigger>) -> Result<()> {
    let ids: HashSet<&str> = batch.iter().flat_map(|trigger| &trigger.runs).map(|run| run.id.as_str()).collect();
    let existing_runs = transaction.store.find_runs_by_id(ids.into_iter().collect()).await?;
    let mut used_ids: HashSet<String> = existing_runs.into_iter().map(|run| run.id).collect();
    let dated_runs = batch.iter().flat_map(|trigger| &trigger.runs).filter(|run| !run.is_ad_hoc());
    let run_keys = dated_runs.map(|run| (run.task.as_str(), run.scheduled_for)).collect();
    let index = RunIndex::load(&mut transaction.store, run_keys).await?;
    let is_first = |run: &Run| run.is_ad_hoc() || index.get(&run.task, run.scheduled_for).is_empty();
    let keys = batch.iter().filter_map(|trigger| Some(trigger.idempotency_entry.as_ref()?.0.as_str())).collect();
    let mut used_keys = transaction.store.find_used_idempotency_keys(keys).await?;
    let is_duplicate = |trigger: &mut PendingTrigger| {
        !(trigger.runs.iter().all(|run| is_first(run) && used_ids.insert(run.id.clone()))
            && trigger.idempotency_entry.iter().all(|(key, _)| used_keys.insert(key.clone())))
    };
    for duplicate in batch.extract_if(.., is_duplicate) {
        _ = duplicate.reply.send(Ok(InsertOutcome::Duplicate(duplicate.runs)));
    }
    let entries = batch.iter().filter_map(|trigger| trigger.idempotency_entry.clone()).collect();
    transaction.store.insert_idempotency_records(entries, transaction.now).await
}
