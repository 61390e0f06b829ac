//! Advances the watermarks of incremental syncs, in the transaction that records their success.

use std::collections::HashMap;

use shared::protocol::report::{Event, Report, RunResult};

use crate::config::Definitions;
use crate::error::Result;
use crate::model::{Run, WatermarkObservation, WatermarkState, WatermarksByScope};
use crate::store::Transaction;

/// The watermarks that a transaction has loaded, by task. Updates are written through to the store.
#[derive(Default)]
pub(super) struct WatermarkCache(HashMap<String, WatermarksByScope>);

impl WatermarkCache {
    pub fn get(&self, task: &str) -> Option<&WatermarksByScope> {
        self.0.get(task)
    }

    /// Reads the watermarks of `task`, unless they are cached.
    pub async fn load(&mut self, store: &mut Transaction, task: &str) -> Result<()> {
        if !self.0.contains_key(task) {
            self.0.insert(task.to_owned(), store.get_watermarks(task).await?);
        }
        Ok(())
    }

    /// Applies the watermark in `report` to the scope of `run`. Does nothing unless both are present.
    pub async fn advance(
        &mut self,
        store: &mut Transaction,
        definitions: &Definitions,
        run: &Run,
        report: &Report,
    ) -> Result<()> {
        let Event::Succeeded { result: RunResult { watermark: Some(max_value), .. }, is_duplicate } = &report.event
        else {
            return Ok(());
        };
        let Some(scope) = &run.watermark_scope else { return Ok(()) };
        self.load(store, &run.task).await?;
        let watermarks = self.0.entry(run.task.clone()).or_default();
        let observation = WatermarkObservation {
            max_value,
            scheduled_for: run.scheduled_for,
            // A duplicate reports what an earlier delivery read, so its own start time is no lower bound.
            read_after: report.started_at.filter(|_| !is_duplicate),
            read_before: report.at,
        };
        let config = definitions.get(&run.task).and_then(|task| task.watermark());
        if watermarks.advance(scope, WatermarkState::from_observation(watermarks.get(scope), &observation, config)) {
            store.set_watermarks(&run.task, watermarks).await?;
        }
        Ok(())
    }
}
