//! Finds the succeeded runs whose receipts a database has lost in a restore, and publishes their messages again.

use std::collections::HashMap;

use itertools::Itertools;
use jiff::Timestamp;
use serde::Serialize;
use shared::broker::{self, PublishOperation};
use shared::protocol::concurrency::{Concurrency, next_position};
use shared::protocol::message::{LIFETIME, Message};

use crate::context::Context;
use crate::error::{Error, Result};
use crate::limits::MAX_BATCH_BYTES;
use crate::model::{AuditAction, Run, RunState};

const RUNS_PER_PAGE: usize = 1000;
/// All replayed runs share this key, so they run one at a time, also across tasks and queues.
const REPLAY_CONCURRENCY_KEY: &str = "replay";

/// The message of a succeeded run, and when its receipt was committed if its report said so.
pub type CommittedMessage = (Message, Option<Timestamp>);

#[derive(Debug, Serialize)]
pub struct LostRun {
    pub id: String,
    pub task: String,
    pub scheduled_for: Option<Timestamp>,
    /// When the run had committed. For a run of version 0.1.0, this is when it ended.
    #[serde(skip)]
    pub committed_at: Timestamp,
    #[serde(skip)]
    sequence_number: i64,
    #[serde(skip)]
    body_size: usize,
    #[serde(skip)]
    is_duplicate: bool,
}

impl LostRun {
    fn new(run: Run) -> Self {
        Self {
            scheduled_for: run.declared_scheduled_for(),
            committed_at: run.committed_at.or(run.ended_at).unwrap_or(run.created_at),
            sequence_number: run.sequence_number,
            body_size: run.body_size,
            is_duplicate: run.is_receipt_taken,
            id: run.id,
            task: run.task,
        }
    }
}

/// Returns the lost runs of `datasource` in the order in which they had committed, one for each receipt.
/// `find_missing` returns the indexes of the messages that should have a receipt in the datasource and have none.
pub async fn find_lost_runs<E: From<Error>>(
    context: &Context,
    datasource: &str,
    now: Timestamp,
    find_missing: impl AsyncFn(Vec<CommittedMessage>) -> Result<Vec<usize>, E>,
) -> Result<Vec<LostRun>, E> {
    let (mut lost_by_receipt, mut before_number) = (HashMap::<String, LostRun>::new(), i64::MAX);
    loop {
        let mut store = context.store().begin_read().await?;
        let mut page = store.list_newest_runs(Some(RunState::Succeeded), before_number, RUNS_PER_PAGE).await?;
        drop(store);
        let Some(last) = page.last() else { break };
        before_number = last.sequence_number;
        // A marked run never had a receipt, and that of an old run may have been pruned.
        page.retain(|run| !run.is_marked && run.ended_at > Some(now - LIFETIME));
        for batch in split_by_size(page.iter().map(|run| (run.sequence_number, run.body_size))) {
            let (mut runs, mut messages) = (Vec::new(), Vec::new());
            let stored = context.store().begin_read().await?.load_runs_with_bodies(&batch).await?;
            for (run, body) in stored {
                if let Some(message) =
                    Message::decode(&body).ok().filter(|message| message.target_datasource() == datasource)
                {
                    let committed_at = run.committed_at;
                    runs.push(Some((message.receipt_key().to_owned(), run)));
                    messages.push((message, committed_at));
                }
            }
            for (receipt_key, run) in find_missing(messages).await?.into_iter().filter_map(|index| runs[index].take()) {
                // A duplicate stands in for the run that committed only if history lacks that run's message.
                if lost_by_receipt.get(&receipt_key).is_none_or(|other| other.is_duplicate) {
                    lost_by_receipt.insert(receipt_key, LostRun::new(run));
                }
            }
        }
    }
    Ok(lost_by_receipt.into_values().sorted_by_key(|run| (run.committed_at, run.sequence_number)).collect())
}

/// Publishes the stored messages of `lost_runs`, to run one at a time in that order. They stay succeeded in history.
/// Repeating the call is safe, since each message writes its receipt again.
pub async fn replay_runs(context: &Context, lost_runs: &[LostRun], now: Timestamp) -> Result<()> {
    let (broker, project) = (&**context.broker()?, context.definitions().settings.name.clone());
    for batch in split_by_size(lost_runs.iter().map(|run| (run.sequence_number, run.body_size))) {
        let stored = context.store().begin_read().await?.load_runs_with_bodies(&batch).await?;
        let mut runs_by_number: HashMap<i64, _> =
            stored.into_iter().map(|entry| (entry.0.sequence_number, entry)).collect();
        let (mut ids, mut messages) = (Vec::new(), Vec::new());
        for (run, body) in batch.iter().filter_map(|number| runs_by_number.remove(number)) {
            let mut message = run.to_outgoing_message(body);
            // As in a redrive, the new count gives a full set of attempts, and lifts an old cancel request.
            (message.headers.attempts, message.headers.redrive_count) = (0, run.events.redrive_count() + 1);
            message.headers.concurrency = Some(Concurrency { key: REPLAY_CONCURRENCY_KEY.into(), limit: 1 });
            message.headers.position = Some(next_position());
            ids.push(run.id);
            messages.push(message);
        }
        broker::publish_traced(PublishOperation::Redrive, broker, &project, &mut messages).await?;
        let (mut store, ids) = (context.store().begin_write().await?, Vec::from_iter(ids.iter().map(String::as_str)));
        store.insert_audit_entries(context.actor(), AuditAction::Replay, &ids, now).await?;
        store.commit().await?;
    }
    Ok(())
}

/// Splits pairs of a sequence number and a body size into consecutive batches of bounded count and total size.
fn split_by_size(runs: impl Iterator<Item = (i64, usize)>) -> Vec<Vec<i64>> {
    let (mut batches, mut batch_bytes): (Vec<Vec<i64>>, usize) = (Vec::new(), 0);
    for (sequence_number, body_size) in runs {
        match batches.last_mut().filter(|batch| batch.len() < RUNS_PER_PAGE && batch_bytes < MAX_BATCH_BYTES) {
            Some(batch) => batch.push(sequence_number),
            None => {
                batches.push(vec![sequence_number]);
                batch_bytes = 0;
            }
        }
        batch_bytes += body_size;
    }
    batches
}
