//! Decides how each dead letter of a redrive returns to its work queue.
//!
//! While a scheduler is running, a stored run becomes ready and takes its turn under `max_active`. Any other dead letter
//! is published at once, with headers that make the workers enforce the limit and the order.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use itertools::Itertools;
use jiff::Timestamp;
use shared::broker::OutgoingMessage;
use shared::dead_letter::{DeadLetter, RedriveRouter};

use super::dead_run::{DeadRun, RUNS_PER_TRANSACTION};
use crate::config::Definitions;
use crate::context::Context;
use crate::engine::concurrency_headers::{set_concurrency_header, set_position_headers};
use crate::engine::{RunIndex, RunTransaction};
use crate::error::{Error, Result};
use crate::model::{Run, RunOrigin, RunState};

#[derive(Clone, Copy, PartialEq)]
enum Route {
    Broker,
    Store,
    /// The work is done or has been replaced, and no shared receipt would keep it from being applied again.
    Obsolete,
}

pub struct Router<'context> {
    pub definitions: Arc<Definitions>,
    /// `None` if the store cannot be used, or has failed.
    context: Option<&'context Context>,
    start_time: Timestamp,
    started: Instant,
    /// The runs that were published at once, and are still dead in history.
    pub published_runs: Vec<DeadRun>,
    pub obsolete_ids: Vec<String>,
    pub store_error: Option<Error>,
}

impl<'context> Router<'context> {
    pub fn new(definitions: Arc<Definitions>, context: Option<&'context Context>, now: Timestamp) -> Self {
        let (published_runs, obsolete_ids, started) = (Vec::new(), Vec::new(), Instant::now());
        Self { definitions, context, start_time: now, started, published_runs, obsolete_ids, store_error: None }
    }

    /// Commits the runs that do not go to the broker. Returns the route of each of `dead_letters`.
    async fn route_with_store(&mut self, context: &Context, dead_letters: &[DeadLetter]) -> Result<Vec<Route>> {
        let mut transaction = RunTransaction::begin(context, self.start_time + self.started.elapsed()).await?;
        let ids = dead_letters.iter().map(|dead_letter| dead_letter.id.as_str()).unique().collect();
        let runs = transaction.store.find_runs_by_id(ids).await?;
        let cancelled_runs = runs.iter().filter(|run| run.state == RunState::Cancelled);
        let run_keys = cancelled_runs.map(|run| (run.task.as_str(), run.scheduled_for)).collect();
        let index = RunIndex::load(&mut transaction.store, run_keys).await?;
        let mut stored_bodies = HashMap::new();
        if transaction.has_scheduler().await? {
            let sequence_numbers: Vec<i64> = runs.iter().map(|run| run.sequence_number).collect();
            let bodies = transaction.store.load_runs_with_bodies(&sequence_numbers).await?;
            stored_bodies.extend(bodies.into_iter().map(|(run, body)| (run.sequence_number, body)));
        }

        let mut runs_by_id: HashMap<String, Run> = runs.into_iter().map(|run| (run.id.clone(), run)).collect();
        let (mut routes, mut changed_runs, mut published_runs) = (Vec::new(), Vec::new(), Vec::new());
        for DeadLetter { id, delivery, .. } in dead_letters {
            // A second dead letter with the same id is published, and the receipt drops it.
            let Some(mut run) = runs_by_id.remove(id) else {
                routes.push(Route::Broker);
                continue;
            };
            // A higher count in history means that this dead letter is left over from an earlier redrive.
            let is_current = matches!(run.state, RunState::Dead | RunState::Cancelled)
                && run.events.redrive_count() <= delivery.headers.redrive_count;
            let is_releasable = run.origin != RunOrigin::External
                && self.definitions.get(&run.task).is_some()
                && stored_bodies.get(&run.sequence_number) == Some(&delivery.body);
            routes.push(if run.is_marked {
                Route::Obsolete
            } else if let Some(replacement) = find_unshared_replacement(&run, &index) {
                run.mark_replaced(&replacement.id, transaction.now);
                changed_runs.push(run);
                Route::Obsolete
            } else if is_current && is_releasable {
                run.is_in_doubt |= delivery.headers.is_in_doubt;
                run.mark_redriven(delivery.headers.redrive_count + 1, transaction.now);
                changed_runs.push(run);
                Route::Store
            } else {
                published_runs.extend(is_current.then(|| DeadRun::from(run)));
                Route::Broker
            });
        }
        if !changed_runs.is_empty() {
            transaction.save_runs(&mut changed_runs).await?;
            transaction.commit().await?;
        }
        self.published_runs.extend(published_runs);
        Ok(routes)
    }
}

#[async_trait]
impl RedriveRouter for Router<'_> {
    async fn route_batch(&mut self, dead_letters: &[DeadLetter]) -> Vec<Option<OutgoingMessage>> {
        let mut routes = Vec::new();
        for chunk in dead_letters.chunks(RUNS_PER_TRANSACTION) {
            let Some(context) = self.context else { break };
            match self.route_with_store(context, chunk).await {
                Ok(chunk_routes) => routes.extend(chunk_routes),
                Err(error) => (self.context, self.store_error) = (None, Some(error)),
            }
        }
        routes.resize(dead_letters.len(), Route::Broker);
        let mut messages = Vec::new();
        for (dead_letter, route) in dead_letters.iter().zip(&routes) {
            match route {
                Route::Broker => messages.push(dead_letter.to_redrive_message()),
                Route::Obsolete => self.obsolete_ids.push(dead_letter.id.clone()),
                Route::Store => {}
            }
        }
        messages.iter_mut().for_each(|message| set_concurrency_header(&self.definitions, message));
        set_position_headers(&mut messages);
        let mut messages = messages.into_iter();
        routes.into_iter().map(|route| if route == Route::Broker { messages.next() } else { None }).collect()
    }
}

/// Returns a run that has replaced the cancelled `run` under a receipt of its own, as reruns did in version 0.1.0.
fn find_unshared_replacement<'a>(run: &Run, index: &'a RunIndex) -> Option<&'a Run> {
    let mut runs = index.get(&run.task, run.scheduled_for).iter().filter(|_| run.state == RunState::Cancelled);
    runs.find(|other| other.replaces(run) && other.receipt_key() != run.receipt_key())
}
