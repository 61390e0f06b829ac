//! The slots of `max_active`, which the runs of one task with equal parameters share across concurrency groups.
//!
//! A task may have very many concurrency keys, so their active runs are counted by index when a run needs a slot. After
//! each commit, a key with a free slot has no ready run that its group would release.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use itertools::Itertools;
use sha2::{Digest, Sha256};

use crate::config::Definitions;
use crate::error::Result;
use crate::model::{ConcurrencyGroup, Run, RunState};
use crate::store::Transaction;

/// Bounds the runs that one query loads for a key.
const MAX_RUNS_PER_KEY: i64 = 2500;

/// Sets the concurrency key of a ready or active `run` that shares `max_active` and has none.
pub(super) fn assign_concurrency_key(definitions: &Definitions, run: &mut Run) {
    let needs_slot = run.state == RunState::Ready || run.state.is_active();
    if !needs_slot || run.concurrency_key.is_some() || !run.shares_max_active() {
        return;
    }
    let task = definitions.get(&run.task);
    let overrides = task.map(|task| task.compute_params_key(&run.params));
    // The runs that were in progress at a rename keep their slots.
    let task_key = task.map_or(run.task.as_str(), |task| task.get_original_key());
    let hash = Sha256::digest([&*definitions.settings.name, task_key, &overrides.unwrap_or_default()].join("\0"));
    run.concurrency_key = Some(i64::from_be_bytes(std::array::from_fn(|index| hash[index])));
}

/// Counts free slots within a transaction.
pub(super) struct SlotCounter<'a> {
    pub store: &'a mut Transaction,
    pub definitions: &'a Definitions,
    /// How many runs the transaction has released. The stored counts of groups lack them until it commits.
    pub released_count: i64,
}

impl SlotCounter<'_> {
    /// Counts the free slots of the keys of the ready runs among `runs`.
    pub async fn count_for_runs(&mut self, runs: &[Run]) -> Result<FreeSlots> {
        let ready_runs = runs.iter().filter(|run| run.state == RunState::Ready);
        let tasks_by_key = ready_runs.filter_map(|run| Some((run.concurrency_key?, run.task.as_str()))).collect();
        self.count_for_keys(tasks_by_key, runs.len() as i64).await
    }

    /// A result of at least `needed_count` may be lower than the true count.
    async fn count_for_keys(&mut self, tasks_by_key: HashMap<i64, &str>, needed_count: i64) -> Result<FreeSlots> {
        let lower_bounds = self.compute_lower_bounds(tasks_by_key.values().copied().unique().collect()).await?;
        let (mut slots, mut keys_to_count, mut max_count) = (HashMap::new(), Vec::new(), 0);
        for (key, task) in tasks_by_key {
            let lower_bound = lower_bounds.get(task).copied().filter(|slot_count| *slot_count >= needed_count);
            if lower_bound.is_none() {
                keys_to_count.push(key);
                max_count = self.get_max_active(task).max(max_count);
            }
            slots.insert(key, lower_bound.unwrap_or_else(|| self.get_max_active(task)));
        }
        for (key, active_count) in self.store.count_active_runs(keys_to_count, max_count).await? {
            slots.entry(key).and_modify(|slot_count| *slot_count -= active_count);
        }
        Ok(FreeSlots(slots))
    }

    /// Counting a key is linear in its active runs, which a high `max_active` does not bound. For those of `tasks` that
    /// have one, this returns the slots that would be free if all their active runs shared one key.
    async fn compute_lower_bounds(&mut self, mut tasks: Vec<&str>) -> Result<HashMap<String, i64>> {
        tasks.retain(|task| self.get_max_active(task) > MAX_RUNS_PER_KEY);
        let mut lower_bounds: HashMap<String, i64> =
            tasks.iter().map(|&task| (task.to_owned(), self.get_max_active(task) - self.released_count)).collect();
        for ((task, _), counts) in self.store.get_run_counts(Some(&tasks)).await? {
            lower_bounds.entry(task).and_modify(|slot_count| *slot_count -= counts.sum_where(RunState::is_active));
        }
        Ok(lower_bounds)
    }

    fn get_max_active(&self, task: &str) -> i64 {
        self.definitions.get(task).map_or(0, |task| task.max_active.get().into())
    }
}

/// The number of free slots of some keys, according to the saved runs.
pub(super) struct FreeSlots(HashMap<i64, i64>);

impl FreeSlots {
    /// Takes a slot for `run`. Returns false if its key has none. A run without a key needs none.
    pub fn try_take(&mut self, run: &Run) -> bool {
        let Some(slot_count) = run.concurrency_key.and_then(|key| self.0.get_mut(&key)) else { return true };
        *slot_count -= 1;
        *slot_count >= 0
    }
}

/// The keys whose ready runs a transaction must consider before it commits.
#[derive(Default)]
pub(super) struct PendingKeys {
    keys_by_task: HashMap<String, BTreeSet<i64>>,
    /// The tasks with a freed slot whose other groups are not loaded yet.
    unloaded_tasks: BTreeSet<String>,
}

impl PendingKeys {
    /// Records the slot that `run` has freed since it was stored, if any.
    pub fn record_transition(&mut self, run: &Run) {
        let has_freed_slot = run.stored_state.is_some_and(RunState::is_active) && !run.state.is_active();
        if let Some(key) = run.concurrency_key.filter(|_| has_freed_slot) {
            self.insert_keys(&run.task, [key]);
        }
    }

    pub fn insert_keys(&mut self, task: &str, keys: impl IntoIterator<Item = i64>) {
        if !self.keys_by_task.contains_key(task) {
            self.unloaded_tasks.insert(task.to_owned());
        }
        self.keys_by_task.entry(task.to_owned()).or_default().extend(keys);
    }

    /// True if the key of `run` may have both a free slot and ready runs, which `run` must not overtake.
    pub fn contains(&self, run: &Run) -> bool {
        run.concurrency_key.zip(self.keys_by_task.get(&run.task)).is_some_and(|(key, keys)| keys.contains(&key))
    }

    pub fn take_unloaded_tasks(&mut self) -> BTreeSet<String> {
        std::mem::take(&mut self.unloaded_tasks)
    }

    /// Reads the oldest ready runs in `group` of each pending key of `task`, as many as the key has free slots.
    pub async fn load_ready_runs(
        &self,
        counter: &mut SlotCounter<'_>,
        task: &str,
        group: ConcurrencyGroup,
    ) -> Result<Vec<Run>> {
        let keys = self.keys_by_task.get(task).into_iter().flatten().map(|key| (*key, task)).collect();
        let FreeSlots(slots) = counter.count_for_keys(keys, MAX_RUNS_PER_KEY).await?;
        let limits = slots.into_iter().map(|(key, slot_count)| (slot_count.min(MAX_RUNS_PER_KEY), key));
        let mut runs = Vec::new();
        for (limit, keys) in BTreeMap::from_iter(limits.filter(|(limit, _)| *limit > 0).into_group_map()) {
            runs.extend(counter.store.list_oldest_ready_runs(group, keys, limit).await?);
        }
        Ok(runs)
    }
}
