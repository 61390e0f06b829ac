//! Predicts which planned runs would wait for a parent's run that neither exists nor is planned.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::plan::MissingParent;
use crate::error::Result;
use crate::model::{Dependency, TimeRange};
use crate::store::Transaction;

/// By the child's scheduled time, the first parent and fire time that has no run.
#[derive(Default)]
pub(super) struct MissingParents<'a>(BTreeMap<Timestamp, (&'a str, Timestamp)>);

impl<'a> MissingParents<'a> {
    /// Adds those of `times` whose window lacks a run of the parent, which is to get runs at `planned_times`. Fire times
    /// before the parent's first run count only with `needs_whole_period`.
    pub async fn add_dependency(
        &mut self,
        store: &mut Transaction,
        dependency: Dependency<'a>,
        times: &BTreeSet<Timestamp>,
        planned_times: &BTreeSet<Timestamp>,
        needs_whole_period: bool,
        now: Timestamp,
    ) -> Result<()> {
        let parent = dependency.parent;
        let windows: Vec<TimeRange> = times.iter().map(|time| dependency.compute_window(*time)).collect();
        let ranges = TimeRange::merge(windows.iter().copied());
        let stored_times = BTreeSet::from_iter(store.list_times_in_ranges(&parent.key, &ranges).await?);
        // The scheduler creates the runs of future fire times.
        let fire_times =
            ranges.iter().flat_map(|range| parent.schedule.iter_within(*range)).take_while(|time| *time <= now);
        let missing_times: BTreeSet<Timestamp> =
            fire_times.filter(|time| !stored_times.contains(time) && !planned_times.contains(time)).collect();
        if missing_times.is_empty() {
            return Ok(());
        }
        let first_stored_time = store.find_first_scheduled_time_after(&parent.key, Timestamp::MIN).await?;
        let first_run_time = first_stored_time.into_iter().chain(planned_times.first().copied()).min();
        for (&time, window) in times.iter().zip(windows) {
            // Neighbouring default windows share a run, so one missing run at the start leaves the period complete.
            let is_incomplete =
                needs_whole_period && dependency.covers_period() && window.select_from(&missing_times).nth(1).is_some();
            let is_awaited = |parent_time: &Timestamp| {
                is_incomplete || !dependency.predates_parent(time, *parent_time, first_run_time)
            };
            if let Some(parent_time) = window.select_from(&missing_times).find(is_awaited) {
                self.0.entry(time).or_insert((&parent.key, parent_time));
            }
        }
        Ok(())
    }

    pub fn contains(&self, time: Timestamp) -> bool {
        self.0.contains_key(&time)
    }

    pub fn summarize(&self) -> Option<MissingParent> {
        let &(parent, parent_time) = self.0.values().next()?;
        Some(MissingParent { run_count: self.0.len(), parent: parent.to_owned(), parent_time })
    }
}
