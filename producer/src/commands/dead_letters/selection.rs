//! Looks up the target of a dead-letter command in history.

use std::collections::HashMap;

use itertools::Itertools;
use shared::protocol::identity::is_valid_name;

use super::dead_run::{DeadRun, RUNS_PER_TRANSACTION};
use super::removal::Removal;
use super::result::SkipReason;
use crate::context::Context;
use crate::error::Result;
use crate::model::RunState;
use crate::queries::dead_letters::{DeadLetterFilter, for_each_dead_run};

#[derive(Default)]
pub struct Selection {
    /// In the order in which they were stored.
    pub dead_runs: Vec<DeadRun>,
    /// The requested ids that are not dead in history, each with its skip reason in case the broker lacks it too.
    pub other_ids: Vec<(String, SkipReason)>,
}

impl Selection {
    pub async fn from_ids(context: &Context, ids: &[String]) -> Result<Self> {
        let valid_ids = ids.iter().map(String::as_str).filter(|id| is_valid_name(id)).unique().collect();
        let mut runs = context.store().begin_read().await?.find_runs_by_id(valid_ids).await?;
        runs.sort_by_key(|run| run.sequence_number);
        let states: HashMap<&str, RunState> = runs.iter().map(|run| (run.id.as_str(), run.state)).collect();
        let other_ids = ids.iter().unique().filter_map(|id| match states.get(id.as_str()) {
            Some(RunState::Dead) => None,
            Some(state) => Some((id.clone(), SkipReason::NotDead(*state))),
            None => Some((id.clone(), SkipReason::UnknownRun)),
        });
        let other_ids = other_ids.collect();
        let dead_runs = runs.into_iter().filter(|run| run.state == RunState::Dead).map(DeadRun::from).collect();
        Ok(Self { dead_runs, other_ids })
    }

    pub async fn from_filter(context: &Context, filter: &DeadLetterFilter) -> Result<Self> {
        let mut dead_runs = Vec::new();
        for_each_dead_run(context, filter, |run| dead_runs.push(DeadRun::from(run))).await?;
        dead_runs.reverse();
        Ok(Self { dead_runs, other_ids: Vec::new() })
    }

    /// Selects the dead runs whose dead letters `removal` has already removed. A run with a higher redrive count than
    /// its dead letter is left out: it has died again since.
    pub async fn from_removal(context: &Context, removal: &Removal) -> Result<Self> {
        let ids: Vec<&str> = removal.redrive_counts_by_id.keys().map(String::as_str).sorted_unstable().collect();
        let mut dead_runs = Vec::new();
        for batch in ids.chunks(RUNS_PER_TRANSACTION) {
            for run in context.store().begin_read().await?.find_runs_by_id(batch.to_vec()).await? {
                if run.state == RunState::Dead && run.events.redrive_count() <= removal.redrive_counts_by_id[&run.id] {
                    dead_runs.push((run.sequence_number, DeadRun::from(run)));
                }
            }
        }
        dead_runs.sort_unstable_by_key(|(sequence_number, _)| *sequence_number);
        Ok(Self { dead_runs: dead_runs.into_iter().map(|(_, run)| run).collect(), other_ids: Vec::new() })
    }

    pub fn is_empty(&self) -> bool {
        self.dead_runs.is_empty() && self.other_ids.is_empty()
    }

    pub fn list_ids(&self) -> Vec<String> {
        self.dead_runs.iter().map(|run| &run.id).chain(self.other_ids.iter().map(|(id, _)| id)).cloned().collect()
    }
}
