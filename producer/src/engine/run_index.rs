//! An in-memory index of runs by task and scheduled time.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;

use crate::error::Result;
use crate::model::Run;
use crate::store::Transaction;

#[derive(Default)]
pub(crate) struct RunIndex(HashMap<String, HashMap<Timestamp, Vec<Run>>>);

impl RunIndex {
    /// Reads every run whose task and scheduled time are in `run_keys`.
    pub async fn load(store: &mut Transaction, run_keys: BTreeSet<(&str, Timestamp)>) -> Result<Self> {
        Ok(store.find_runs_at(run_keys.into_iter().collect()).await?.into_iter().collect())
    }

    /// Returns the runs of `task` at `scheduled_for`, in no particular order. Reruns make this more than one.
    pub fn get(&self, task: &str, scheduled_for: Timestamp) -> &[Run] {
        self.0.get(task).and_then(|runs_by_time| runs_by_time.get(&scheduled_for)).map_or(&[], Vec::as_slice)
    }
}

impl FromIterator<Run> for RunIndex {
    fn from_iter<Runs: IntoIterator<Item = Run>>(runs: Runs) -> Self {
        let mut index = Self::default();
        for run in runs {
            index.0.entry(run.task.clone()).or_default().entry(run.scheduled_for).or_default().push(run);
        }
        index
    }
}
