//! A write transaction on runs.
//!
//! Every change to a run goes through [`RunTransaction::save_runs`]. [`RunTransaction::commit`] then creates, releases
//! or skips dependent runs, fills free concurrency slots, and commits the result together with the outbox and alerts.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use itertools::Itertools;
use jiff::Timestamp;
use shared::protocol::report::Report;

use super::concurrency::ConcurrencyLimiter;
use super::dependencies::DependencyTracker;
use super::events::PendingEvents;
use super::message_builder::build_message_or_fail;
use super::replacements::ReplacementTracker;
use super::run_index::RunIndex;
use super::shared_slots::{FreeSlots, PendingKeys, SlotCounter, assign_concurrency_key};
use super::task_history::ensure_task_history;
use super::telemetry;
use super::watermarks::WatermarkCache;
use crate::config::Definitions;
use crate::context::Context;
use crate::error::Result;
use crate::limits::OUTBOX_CLAIM_DURATION;
use crate::model::{Alert, AuditAction, ConcurrencyGroup, Run, RunOrigin, RunState};
use crate::store::Transaction;

/// Holds the project's write lock from `begin` to `commit`, so whatever it has read is still true at the commit.
/// Dropping it rolls back.
pub(crate) struct RunTransaction<'context> {
    context: &'context Context,
    pub definitions: Arc<Definitions>,
    pub store: Transaction,
    pub now: Timestamp,
    /// Set if the caller publishes the released runs itself; relays skip their outbox entries until this time.
    claimed_until: Option<Timestamp>,
    limiter: ConcurrencyLimiter,
    pending_keys: PendingKeys,
    /// Read on first use.
    has_scheduler: Option<bool>,
    replacements: ReplacementTracker,
    dependencies: DependencyTracker,
    watermarks: WatermarkCache,
    events: PendingEvents,
    /// Sequence numbers of the runs that this transaction added to the outbox.
    outbox_entries: Vec<i64>,
}

impl<'context> RunTransaction<'context> {
    /// Begins a transaction whose released runs are published by a relay.
    pub async fn begin(context: &'context Context, now: Timestamp) -> Result<Self> {
        // Building a message needs the broker's limits. Failing here keeps an invalid `broker` setting from being
        // recorded as a render error of each run.
        context.broker()?;
        ensure_task_history(context, now).await?;
        Ok(Self {
            context,
            store: context.store().begin_write().await?,
            definitions: context.definitions(),
            now,
            claimed_until: None,
            limiter: ConcurrencyLimiter::default(),
            pending_keys: PendingKeys::default(),
            has_scheduler: None,
            replacements: ReplacementTracker::default(),
            dependencies: DependencyTracker::default(),
            watermarks: WatermarkCache::default(),
            events: PendingEvents::default(),
            outbox_entries: Vec::new(),
        })
    }

    /// Begins a transaction that claims its outbox entries, for a caller that publishes them after the commit.
    pub async fn begin_with_claim(context: &'context Context, now: Timestamp) -> Result<Self> {
        Ok(Self { claimed_until: Some(now + OUTBOX_CLAIM_DURATION), ..Self::begin(context, now).await? })
    }

    pub fn context(&self) -> &'context Context {
        self.context
    }

    /// Inserts or updates `runs`, which must be distinct, and updates them to match the stored rows. Ready runs are
    /// released while there are free slots: live runs first, then the oldest.
    pub async fn save_runs(&mut self, runs: &mut [Run]) -> Result<()> {
        if runs.is_empty() {
            return Ok(());
        }
        self.load_groups(collect_groups(runs)).await?;
        let new_count = runs.iter().filter(|run| run.stored_state.is_none()).count();
        let mut next_number = if new_count > 0 { self.store.allocate_sequence_numbers(new_count).await? } else { 0 };
        for run in runs.iter_mut() {
            if run.stored_state.is_none() {
                run.sequence_number = next_number;
                next_number += 1;
            }
            assign_concurrency_key(&self.definitions, run);
            self.pending_keys.record_transition(run);
        }
        let released_count = self.outbox_entries.len() as i64;
        let mut counter = SlotCounter { store: &mut self.store, definitions: &self.definitions, released_count };
        let mut free_slots = counter.count_for_runs(runs).await?;
        let get_order = |run: &&mut Run| (run.state == RunState::Ready).then(|| run.get_release_order());
        for run in runs.iter_mut().sorted_by_key(get_order) {
            if run.state == RunState::Ready && self.limiter.can_admit(run) {
                self.try_release_run(run, &mut free_slots).await?;
            }
            telemetry::instrument_save(run, self.now);
            if run.stored_state != Some(run.state) {
                self.limiter.record_transition(run, self.now);
                self.dependencies.record_transition(&self.definitions, run);
            }
            self.replacements.record_transition(run);
            self.events.record_transition(&self.definitions, run, self.now);
        }
        self.store.save_runs(runs).await?;
        let released: Vec<&Run> = runs.iter().filter(|run| run.needs_publish).collect();
        self.outbox_entries.extend(released.iter().map(|run| run.sequence_number));
        self.store.add_to_outbox(released, self.claimed_until).await?;
        for run in runs {
            (run.stored_state, run.stored_group) = (Some(run.state), run.concurrency_group);
            run.stored_redrive_count = run.events.redrive_count();
            run.new_body = None;
            run.needs_publish = false;
        }
        Ok(())
    }

    /// Saves those of `runs` that are not stored yet, and returns their count. A run with the id `TASK@TIME` is the
    /// first of its logical run, so it is also omitted if that has a run with another id.
    pub async fn insert_missing_runs(&mut self, mut runs: Vec<Run>) -> Result<usize> {
        let existing = self.store.find_runs_by_id(runs.iter().map(|run| run.id.as_str()).collect()).await?;
        let existing_ids: HashSet<String> = existing.into_iter().map(|run| run.id).collect();
        runs.retain(|run| !existing_ids.contains(&run.id));
        let first_run_keys = runs.iter().filter(|run| !run.has_unique_id()).map(|run| (&*run.task, run.scheduled_for));
        let index = RunIndex::load(&mut self.store, first_run_keys.collect()).await?;
        runs.retain(|run| run.has_unique_id() || index.get(&run.task, run.scheduled_for).iter().all(Run::is_ad_hoc));
        self.save_runs(&mut runs).await?;
        Ok(runs.len())
    }

    /// Deletes `runs`, which must be in a terminal state.
    pub async fn delete_runs(&mut self, runs: &[Run]) -> Result<()> {
        self.load_groups(collect_groups(runs)).await?;
        runs.iter().for_each(|run| self.limiter.remove_stored_state(run));
        self.store.delete_runs(runs).await
    }

    /// Loads the limits and counts of `groups`. The commit fills the free slots of every loaded group.
    pub async fn load_groups(&mut self, groups: BTreeSet<(&str, ConcurrencyGroup)>) -> Result<()> {
        // Releasing a run is synchronous, so the watermarks that its message needs are loaded in advance.
        for (key, _) in &groups {
            if self.definitions.get(key).is_some_and(|task| task.watermark().is_some()) {
                self.watermarks.load(&mut self.store, key).await?;
            }
        }
        self.limiter.load_groups(&mut self.store, &self.definitions, groups, self.now).await
    }

    /// Makes the commit consider every ready run of `groups`, because their limits may have changed.
    pub async fn request_admission(&mut self, groups: BTreeSet<(&str, ConcurrencyGroup)>) -> Result<()> {
        for &(task, group) in groups.iter().filter(|(_, group)| !group.has_own_limit()) {
            self.pending_keys.insert_keys(task, self.store.list_ready_keys(task, group).await?);
        }
        self.load_groups(groups).await
    }

    /// Returns true if a scheduler is running, which will release the runs that are left ready.
    pub async fn has_scheduler(&mut self) -> Result<bool> {
        if self.has_scheduler.is_none() {
            self.has_scheduler = Some(self.context.store().is_scheduler_connected(&mut self.store, self.now).await?);
        }
        Ok(self.has_scheduler == Some(true))
    }

    /// Makes the commit evaluate the dependencies of the waiting `run` again.
    pub fn request_dependency_check(&mut self, run: &Run) {
        self.dependencies.request_check(run);
    }

    /// Makes the commit create no runs of `tasks` for their parents' runs, because the caller creates them.
    pub fn defer_dependent_runs(&mut self, tasks: BTreeSet<String>) {
        self.dependencies.deferred_tasks = tasks;
    }

    /// Applies the watermark in `report`, if it has one. Call this before saving `run`: saving it may release the
    /// task's next run, whose message must start from the new watermark.
    pub async fn advance_watermark(&mut self, run: &Run, report: &Report) -> Result<()> {
        self.watermarks.advance(&mut self.store, &self.definitions, run, report).await
    }

    /// Queues `alert`, and keeps it open until the task recovers.
    pub fn open_alert(&mut self, alert: Alert) {
        self.events.open_alert(alert);
    }

    /// Queues `alert` without opening it, so no recovery alert follows.
    pub fn send_notification(&mut self, alert: Alert) {
        self.events.send_notification(alert);
    }

    /// Writes one audit entry for each of `subjects`, which are run ids or task keys.
    pub async fn record_audit_entries(&mut self, action: AuditAction, subjects: &[&str]) -> Result<()> {
        self.store.insert_audit_entries(self.context.actor(), action, subjects, self.now).await
    }

    /// Applies the consequences of the saved changes until there are no more, then commits. Returns the sequence
    /// numbers of the runs that were added to the outbox.
    pub async fn commit(mut self) -> Result<Vec<i64>> {
        // The order of the branches matters: a dependency check is valid only once every run that it could wait for
        // has been created.
        loop {
            if self.replacements.has_pending_runs() {
                let mut runs = self.replacements.resolve_runs(&mut self.store, self.now).await?;
                self.save_runs(&mut runs).await?;
            } else if self.dependencies.has_transitions() {
                let (store, definitions) = (&mut self.store, &self.definitions);
                let runs = self.dependencies.create_dependent_runs(self.context, store, definitions, self.now).await?;
                self.insert_missing_runs(runs).await?;
            } else if self.dependencies.has_pending_checks() {
                let mut runs = self.dependencies.run_checks(&mut self.store, &self.definitions, self.now).await?;
                self.save_runs(&mut runs).await?;
            } else {
                let mut runs = self.load_admissible_runs().await?;
                if runs.is_empty() {
                    break;
                }
                runs.iter_mut().for_each(|run| self.release_run(run));
                self.save_runs(&mut runs).await?;
            }
        }
        self.replacements.write(&mut self.store).await?;
        self.events.write(&mut self.store, &self.definitions, self.now).await?;
        self.store.set_run_counts(self.limiter.list_changed_counts()).await?;
        self.store.commit().await?;
        if !self.outbox_entries.is_empty() && self.claimed_until.is_none() {
            self.context.outbox_signal().notify_one();
        }
        Ok(self.outbox_entries)
    }

    /// Releases `run`, which its group admits, if it can take one of `free_slots` without overtaking a stored run.
    ///
    /// Without a scheduler nothing would release it later. A run that a command creates is then released regardless,
    /// and the workers enforce `max_active`.
    async fn try_release_run(&mut self, run: &mut Run, free_slots: &mut FreeSlots) -> Result<()> {
        let is_requested =
            run.stored_state.is_none() && !matches!(run.origin, RunOrigin::Schedule | RunOrigin::Parents);
        if (!self.pending_keys.contains(run) && free_slots.try_take(run))
            || (is_requested && !self.has_scheduler().await?)
        {
            self.release_run(run);
            // A run that cannot be rendered leaves its slot to the next one.
            if let Some(key) = run.concurrency_key.filter(|_| run.state == RunState::Dead) {
                self.pending_keys.insert_keys(&run.task, [key]);
            }
        }
        Ok(())
    }

    /// Reads the ready runs for which both their group and their concurrency key have a free slot.
    async fn load_admissible_runs(&mut self) -> Result<Vec<Run>> {
        let tasks = self.pending_keys.take_unloaded_tasks();
        let groups = self.store.list_groups_with_ready_runs(tasks.iter().map(String::as_str).collect()).await?;
        self.load_groups(groups.iter().map(|(task, group)| (task.as_str(), *group)).collect()).await?;
        let (definitions, released_count, mut runs) =
            (&*self.definitions, self.outbox_entries.len() as i64, Vec::new());
        let mut counter = SlotCounter { store: &mut self.store, definitions, released_count };
        for (task, group, run_count) in self.limiter.list_admissible_counts() {
            runs.extend(match group.has_own_limit() {
                true => counter.store.list_oldest_runs_in_group(task, group, RunState::Ready, run_count).await?,
                false => self.pending_keys.load_ready_runs(&mut counter, task, group).await?,
            });
        }
        runs.iter_mut().for_each(|run| assign_concurrency_key(definitions, run));
        runs.sort_by_key(Run::get_release_order);
        let mut free_slots = counter.count_for_runs(&runs).await?;
        runs.retain(|run| free_slots.try_take(run));
        Ok(runs)
    }

    /// Moves the ready `run` to `Queued`, building its message if it has none. A render error makes it `Dead`.
    fn release_run(&self, run: &mut Run) {
        if let Some(task) = self.definitions.get(&run.task).filter(|_| !run.has_body()) {
            build_message_or_fail(self.context, task, self.watermarks.get(&run.task), run, self.now);
        }
        if run.state == RunState::Ready {
            run.enqueue(self.now);
        }
    }
}

fn collect_groups(runs: &[Run]) -> BTreeSet<(&str, ConcurrencyGroup)> {
    let stored_groups = runs.iter().filter(|run| run.stored_state.is_some()).map(|run| (&*run.task, run.stored_group));
    runs.iter().map(|run| (run.task.as_str(), run.concurrency_group)).chain(stored_groups).collect()
}
