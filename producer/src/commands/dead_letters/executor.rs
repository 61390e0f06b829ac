//! Executes a dead-letter action, with the store or at the broker alone.

use std::sync::Arc;
use std::time::Instant;

use itertools::Itertools;
use jiff::Timestamp;
use shared::broker::{self, DeadLetterSelector, Queue};

use super::dead_run::RUNS_PER_TRANSACTION;
use super::pending_purges::execute_pending_purges;
use super::removal::{Removal, RemovalKind};
use super::request::{DeadLetterAction, DeadLetterTarget};
use super::restore::redrive_from_store;
use super::result::{DeadLetterActionResult, SkipReason};
use super::router::Router;
use super::selection::Selection;
use crate::commands::rerun::rerun_unreplaced_runs;
use crate::config::Definitions;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::queries::dead_letters::DeadLetterFilter;
use crate::queries::runs::resolve_run_ids;
use crate::queries::stale_runs::{StaleForecast, forecast_for_dead_runs, forecast_for_run_keys};
use crate::store::DeadLetterLock;

const MAX_RERUN_IDS: usize = 1000;

/// One action that uses the store.
pub struct ActionExecutor<'context> {
    context: &'context Context,
    start_time: Timestamp,
    started: Instant,
    result: DeadLetterActionResult,
}

impl<'context> ActionExecutor<'context> {
    pub fn new(context: &'context Context, now: Timestamp) -> Self {
        Self { context, start_time: now, started: Instant::now(), result: DeadLetterActionResult::default() }
    }

    pub async fn apply(
        mut self,
        action: DeadLetterAction,
        target: &DeadLetterTarget,
        lock: &DeadLetterLock,
    ) -> Result<DeadLetterActionResult> {
        execute_pending_purges(self.context, lock).await?;
        let selection = match (target, to_removal_kind(action)) {
            (DeadLetterTarget::Ids(ids), _) => {
                Selection::from_ids(self.context, &resolve_run_ids(self.context, ids).await?).await?
            }
            (DeadLetterTarget::DeadRuns(filter), _) => Selection::from_filter(self.context, filter).await?,
            (DeadLetterTarget::Queue { task }, Some(kind)) => {
                let stale_forecast = match kind {
                    RemovalKind::Redrive => {
                        forecast_for_dead_runs(self.context, task.as_deref()).await.unwrap_or_default()
                    }
                    RemovalKind::Purge => StaleForecast::default(),
                };
                return Ok(DeadLetterActionResult {
                    stale_forecast,
                    ..self.remove_from_queue(kind, task.as_deref()).await?
                });
            }
            // Only a run in history can be rerun.
            (DeadLetterTarget::Queue { task }, None) => {
                Selection::from_filter(self.context, &DeadLetterFilter { task: task.clone(), error_group: None })
                    .await?
            }
        };
        if selection.is_empty() {
            return Ok(self.result);
        }
        self.context.broker()?.get_depth(&Queue::DeadLetter).await.map_err(|error| {
            Error::from(error).with_context("nothing is changed, since the broker cannot be reached")
        })?;
        let run_keys = selection.dead_runs.iter().map(|run| (run.task.as_str(), run.scheduled_for));
        let run_keys = run_keys.filter(|_| to_removal_kind(action) != Some(RemovalKind::Purge)).collect();
        let stale_forecast = forecast_for_run_keys(self.context, run_keys).await?;
        match to_removal_kind(action) {
            Some(kind) => self.remove_selection(kind, selection).await?,
            None => self.rerun_selection(selection).await?,
        }
        Ok(DeadLetterActionResult { stale_forecast, ..self.result })
    }

    /// Returns the caller's `now` plus the elapsed time. Outbox claims must be current in a long operation.
    fn current_time(&self) -> Timestamp {
        self.start_time + self.started.elapsed()
    }

    fn build_router(&self) -> Router<'context> {
        Router::new(self.context.definitions(), Some(self.context), self.current_time())
    }

    async fn remove_from_queue(self, kind: RemovalKind, task: Option<&str>) -> Result<DeadLetterActionResult> {
        let (mut router, selector) = (self.build_router(), to_queue_selector(&self.context.definitions(), task));
        let removal = Removal::execute(&**self.context.broker()?, &mut router, kind, &selector).await;
        let record = async {
            let dead_runs = match kind {
                RemovalKind::Redrive => router.published_runs,
                RemovalKind::Purge => Selection::from_removal(self.context, &removal).await?.dead_runs,
            };
            removal.record(self.context, &dead_runs, self.start_time).await
        };
        let store_error = record.await.err().or(router.store_error).map(add_unrecorded_context);
        Ok(DeadLetterActionResult { store_error, ..summarize_removal(&removal)? })
    }

    async fn remove_selection(&mut self, kind: RemovalKind, mut selection: Selection) -> Result<()> {
        let (mut router, selector) = (self.build_router(), DeadLetterSelector::Ids(selection.list_ids()));
        let removal = Removal::execute(&**self.context.broker()?, &mut router, kind, &selector).await;
        let dead_runs = if kind == RemovalKind::Redrive { &router.published_runs } else { &selection.dead_runs };
        let recorded = removal.record(self.context, dead_runs, self.start_time).await;
        self.result = summarize_removal(&removal)?;
        self.result.store_error = recorded.err().or(router.store_error).map(add_unrecorded_context);

        selection.dead_runs.sort_by_key(|run| run.scheduled_for);
        let mut restorable_ids = Vec::new();
        for run in selection.dead_runs.into_iter().filter(|run| !removal.contains(&run.id)) {
            match kind {
                _ if self.result.store_error.is_some() => self.result.add_skipped(&run.id, SkipReason::NoDeadLetter),
                RemovalKind::Purge => self.result.add_done(1),
                RemovalKind::Redrive if run.has_body => restorable_ids.push(run.id),
                RemovalKind::Redrive => self.result.add_skipped(&run.id, SkipReason::NoMessage),
            }
        }
        for ids in restorable_ids.chunks(RUNS_PER_TRANSACTION) {
            self.restore_runs(ids).await;
        }
        for (id, reason) in selection.other_ids.into_iter().filter(|(id, _)| !removal.contains(id)) {
            self.result.add_skipped(&id, reason);
        }
        Ok(())
    }

    async fn restore_runs(&mut self, ids: &[String]) {
        let reason = match redrive_from_store(self.context, ids, self.current_time()).await {
            Ok(submitted) => {
                self.result.add_done(ids.len());
                self.result.restored_ids.extend_from_slice(ids);
                self.result.publish_error = submitted.publish_error.or(self.result.publish_error.take());
                return;
            }
            Err(Error::NotFound(message) | Error::Conflict(message)) => SkipReason::Rejected(message),
            Err(error) => {
                self.result.store_error = Some(error.with_context("cannot redrive from the store"));
                SkipReason::NoDeadLetter
            }
        };
        ids.iter().for_each(|id| self.result.add_skipped(id, reason.clone()));
    }

    async fn rerun_selection(&mut self, Selection { mut dead_runs, other_ids }: Selection) -> Result<()> {
        let definitions = self.context.definitions();
        for run in dead_runs.extract_if(.., |run| definitions.get(&run.task).is_none()) {
            self.result.add_skipped(&run.id, SkipReason::NoDefinition);
        }
        other_ids.into_iter().for_each(|(id, reason)| self.result.add_skipped(&id, reason));
        dead_runs.sort_by_key(|run| run.scheduled_for);
        for batch in dead_runs.chunks(RUNS_PER_TRANSACTION) {
            let ids: Vec<String> = batch.iter().map(|run| run.id.clone()).collect();
            let (submitted, conflicts) = rerun_unreplaced_runs(self.context, &ids, self.current_time()).await?;
            self.result.add_done(batch.len() - conflicts.len());
            for (id, message) in conflicts {
                self.result.add_skipped(&id, SkipReason::Replaced(message));
            }
            let reruns = submitted.runs;
            self.result.rerun_ids.extend(reruns.into_iter().map(|rerun| rerun.run.id));
            self.result.rerun_ids.truncate(MAX_RERUN_IDS);
        }
        Ok(())
    }
}

/// Redrives or purges without the store. Fails for a rerun or a `DeadRuns` target, which need history.
pub async fn apply_at_broker(
    definitions: Arc<Definitions>,
    action: DeadLetterAction,
    target: &DeadLetterTarget,
    now: Timestamp,
) -> Result<DeadLetterActionResult> {
    let (kind, selector) = match (to_removal_kind(action), target) {
        (Some(kind), DeadLetterTarget::Ids(ids)) => (kind, DeadLetterSelector::Ids(ids.clone())),
        (Some(kind), DeadLetterTarget::Queue { task }) => (kind, to_queue_selector(&definitions, task.as_deref())),
        (None, _) | (_, DeadLetterTarget::DeadRuns(_)) => {
            return Err(Error::unavailable("this action needs run history, and the store cannot be used"));
        }
    };
    let broker = broker::open(&definitions.settings)?;
    let removal = Removal::execute(&*broker, &mut Router::new(definitions, None, now), kind, &selector).await;
    let mut result = summarize_removal(&removal)?;
    if let DeadLetterSelector::Ids(ids) = &selector {
        for id in ids.iter().unique().filter(|id| !removal.contains(id)) {
            result.add_skipped(id, SkipReason::NoDeadLetter);
        }
    }
    Ok(result)
}

/// Returns the counts of `removal`, or its error with the number of messages processed before it.
fn summarize_removal(removal: &Removal) -> Result<DeadLetterActionResult> {
    let message_count = removal.message_count;
    if let Some(error) = &removal.error {
        let participle = if removal.kind == RemovalKind::Redrive { "redriven" } else { "purged" };
        return Err(error.clone().with_context(format!("stopped with {message_count} {participle}")));
    }
    let done_count = removal.redrive_counts_by_id.len();
    let obsolete_ids = removal.obsolete_ids.clone();
    Ok(DeadLetterActionResult { done_count, message_count, obsolete_ids, ..DeadLetterActionResult::default() })
}

fn add_unrecorded_context(error: Error) -> Error {
    error.with_context("the broker applied the action, but it could not be recorded in the store")
}

fn to_removal_kind(action: DeadLetterAction) -> Option<RemovalKind> {
    match action {
        DeadLetterAction::Redrive => Some(RemovalKind::Redrive),
        DeadLetterAction::Purge => Some(RemovalKind::Purge),
        DeadLetterAction::Rerun => None,
    }
}

fn to_queue_selector(definitions: &Definitions, task: Option<&str>) -> DeadLetterSelector {
    task.map_or(DeadLetterSelector::All, |key| DeadLetterSelector::Tasks(definitions.list_message_keys(key)))
}
