//! Reads the dependency windows of unreleased runs, and makes each run ready, waiting or skipped.

use std::collections::HashMap;
use std::time::Duration;

use itertools::{EitherOrBoth, Itertools};
use jiff::Timestamp;

use super::dependency_status::{Blocker, BlockerKind};
use super::dependent_runs::group_by_time;
use super::effective_run::find_effective_run;
use crate::config::Definitions;
use crate::error::Result;
use crate::lineage::list_parent_dependencies;
use crate::model::{
    ConcurrencyGroup, Dependency, DependencyPolicy, Run, RunState, Task, TimeRange, deterministic_run_id,
    increment_time,
};
use crate::store::Transaction;
use crate::template::Params;

/// Fire times of one parent that are read in one query.
const WINDOW_PAGE_SIZE: usize = 100;
/// A paused or disabled parent causes no state transitions, so scheduled runs also check again at this interval.
const RECHECK_INTERVAL: Duration = Duration::from_secs(60);

/// A prefix of a dependency window.
struct WindowPage<'a> {
    dependency: Dependency<'a>,
    range: TimeRange,
    required_times: Vec<Timestamp>,
    window_end: Timestamp,
}

impl<'a> WindowPage<'a> {
    fn new(dependency: Dependency<'a>, run: &Run, window: TimeRange) -> Self {
        let required_times =
            dependency.iter_required_times(run.scheduled_for, window).take(WINDOW_PAGE_SIZE).collect_vec();
        let last = required_times.get(WINDOW_PAGE_SIZE - 1).copied().unwrap_or(window.last);
        Self { dependency, range: TimeRange { last, ..window }, required_times, window_end: window.last }
    }

    fn to_key(&self) -> (&'a str, TimeRange) {
        (&self.dependency.parent.key, self.range)
    }

    fn to_next_page(&self, run: &Run) -> Option<Self> {
        let remainder = TimeRange { first: increment_time(self.range.last), last: self.window_end };
        (self.range.last < self.window_end).then(|| Self::new(self.dependency, run, remainder))
    }
}

/// What the store knows about a parent task, to explain a missing run.
#[derive(Clone, Copy)]
struct ParentHistory {
    first_run_time: Option<Timestamp>,
    /// How far the parent's schedule has fired, or `None` if it is not firing.
    fired_until: Option<Timestamp>,
}

pub(super) struct DependencyChecker<'a> {
    store: &'a mut Transaction,
    definitions: &'a Definitions,
    now: Timestamp,
    /// The runs of the first page of every window, and of every entry in `depends_on`.
    prefetched_runs: HashMap<(&'a str, TimeRange), Vec<Run>>,
    histories: HashMap<&'a str, ParentHistory>,
}

impl<'a> DependencyChecker<'a> {
    pub fn new(store: &'a mut Transaction, definitions: &'a Definitions, now: Timestamp) -> Self {
        Self { store, definitions, now, prefetched_runs: HashMap::new(), histories: HashMap::new() }
    }

    /// Returns the changed copies of `runs`, unsaved.
    pub async fn check_runs(mut self, runs: Vec<&'a Run>) -> Result<Vec<Run>> {
        let definitions = self.definitions;
        let (mut checks, mut keys) = (Vec::new(), Vec::new());
        for run in runs {
            let Some(task) = definitions.get(&run.task) else { continue };
            let pages = list_first_pages(definitions, task, run);
            keys.extend(pages.iter().map(WindowPage::to_key));
            keys.extend(run.depends_on.iter().map(|(key, time)| (key.as_str(), TimeRange::from_instant(*time))));
            checks.push((task, run, pages));
        }
        keys.sort();
        keys.dedup();
        let runs_by_key = self.store.list_runs_in_ranges(&keys).await?;
        self.prefetched_runs = keys.into_iter().zip(runs_by_key).collect();

        let (mut changed, mut outdated_bodies) = (Vec::new(), Vec::new());
        for (task, stored, pages) in checks {
            let mut run = stored.clone();
            match self.find_blocker(stored, &pages).await? {
                Some(blocker) => self.block_run(&mut run, blocker),
                None if matches!(run.state, RunState::Waiting | RunState::Skipped) => {
                    self.unblock_run(task, &mut run, &pages)
                }
                None => {}
            }
            if stored.has_body() && !run.has_body() {
                outdated_bodies.push(run.sequence_number);
            }
            if (run.state, &run.reason, run.due_at, run.blocked_at)
                != (stored.state, &stored.reason, stored.due_at, stored.blocked_at)
            {
                changed.push(run);
            }
        }
        self.store.delete_bodies(outdated_bodies).await?;
        Ok(changed)
    }

    fn block_run(&self, run: &mut Run, Blocker { kind, time, reason }: Blocker) {
        run.blocked_at = time;
        if kind == BlockerKind::Unsatisfiable {
            run.mark_skipped(reason, run.ended_at.unwrap_or(self.now));
        } else {
            let is_scheduled = run.concurrency_group == ConcurrencyGroup::Scheduled;
            let due_at = run.due_at.or(is_scheduled.then(|| self.now + RECHECK_INTERVAL));
            run.set_pending_state(RunState::Waiting, Some(reason), due_at);
        }
    }

    fn unblock_run(&self, task: &Task, run: &mut Run, pages: &[WindowPage<'a>]) {
        run.blocked_at = None;
        let params = match self.inherit_params(task, run, pages) {
            Ok(params) => params,
            Err(conflict) => return run.mark_render_failed(conflict, self.now),
        };
        // A backfill renders its runs itself, since a scheduler may not have loaded the edit that it is to apply.
        if params != run.params || self.definitions.loaded_at >= run.created_at {
            run.body_size = 0;
        }
        run.params = params;
        let delay = if run.dependency_policy() < DependencyPolicy::SameRepair { task.delay } else { Duration::ZERO };
        run.mark_ready(if task.parents.is_empty() { run.scheduled_for } else { self.now }, delay, self.now);
    }

    async fn find_blocker(&mut self, run: &Run, first_pages: &[WindowPage<'a>]) -> Result<Option<Blocker>> {
        let mut blocker = None;
        for (key, time) in &run.depends_on {
            let runs = &self.prefetched_runs[&(key.as_str(), TimeRange::from_instant(*time))];
            let is_abandoned = runs.last().is_some_and(|newest| newest.state.is_abandoned());
            blocker = Blocker::combine(blocker, Blocker::from_repair(runs, is_abandoned));
        }
        // The runs in `depends_on` request a check themselves, and any other change may matter once they are done.
        if let Some(blocker) = blocker {
            return Ok(Some(Blocker { time: None, ..blocker }));
        }
        for first_page in first_pages {
            blocker = Blocker::combine(blocker, self.evaluate_page(run, first_page).await?);
            let mut next_page = first_page.to_next_page(run);
            while let Some(page) =
                next_page.filter(|_| blocker.as_ref().is_none_or(|blocker| blocker.kind == BlockerKind::Pending))
            {
                blocker = Blocker::combine(blocker, self.evaluate_page(run, &page).await?);
                next_page = page.to_next_page(run);
            }
        }
        Ok(blocker)
    }

    async fn evaluate_page(&mut self, run: &Run, page: &WindowPage<'a>) -> Result<Option<Blocker>> {
        let dependency = page.dependency;
        let loaded_runs;
        let parent_runs = match self.prefetched_runs.get(&page.to_key()) {
            Some(runs) => runs,
            None => {
                loaded_runs = self.store.list_runs_in_ranges(&[page.to_key()]).await?.remove(0);
                &loaded_runs
            }
        };
        let (mut blocker, mut missing_times) = (None, Vec::new());
        for entry in
            group_by_time(parent_runs).merge_join_by(&page.required_times, |runs, time| runs[0].scheduled_for.cmp(time))
        {
            // A parent without a schedule is required wherever it has a run.
            let is_required = entry.has_right() || dependency.parent.schedule.is_empty();
            match entry {
                EitherOrBoth::Right(time) => missing_times.push(*time),
                EitherOrBoth::Left(runs) | EitherOrBoth::Both(runs, _) => {
                    blocker = Blocker::combine(blocker, Blocker::from_logical_run(dependency, run, runs, is_required));
                }
            }
        }
        if !missing_times.is_empty() && run.dependency_policy() == DependencyPolicy::All {
            let history = self.get_history(dependency.parent).await?;
            for time in missing_times {
                blocker = Blocker::combine(blocker, self.evaluate_missing_run(dependency, run, time, history));
            }
        }
        Ok(blocker)
    }

    /// Evaluates the required `time`, at which the parent has no run.
    fn evaluate_missing_run(
        &self,
        dependency: Dependency,
        run: &Run,
        time: Timestamp,
        ParentHistory { first_run_time, fired_until }: ParentHistory,
    ) -> Option<Blocker> {
        let parent = &dependency.parent.key;
        let rename_hint = || dependency.parent.format_rename_hint().map(|hint| format!("; {hint}")).unwrap_or_default();
        let is_before_first_run = first_run_time.is_none_or(|first_run_time| time < first_run_time);
        if run.concurrency_group != ConcurrencyGroup::Scheduled {
            return (!dependency.predates_parent(run.scheduled_for, time, first_run_time)).then(|| Blocker {
                kind: BlockerKind::NeedsRepair,
                // A first run at another time may show that the parent is new.
                time: (!is_before_first_run).then_some(time),
                reason: format!("waits for {parent} to have a run for {time}: backfill it{}", rename_hint()),
            });
        }
        if !dependency.is_on_past() && fired_until.is_some_and(|fired_until| fired_until < time) {
            let reason = format!("waits for {}", deterministic_run_id(parent, time));
            return Some(Blocker { kind: BlockerKind::Pending, time: Some(time), reason });
        }
        let is_parent_new = is_before_first_run && first_run_time.or(fired_until).is_some();
        let is_pruned = self.definitions.retention.is_some_and(|retention| time < self.now - retention)
            && !(dependency.is_followed && time == run.scheduled_for);
        (!is_parent_new && !is_pruned && !dependency.accepts_missed_runs()).then(|| Blocker {
            kind: BlockerKind::Unsatisfiable,
            time: (!is_before_first_run).then_some(time),
            reason: format!("its parent {parent} has no run for {time}: backfill it{}", rename_hint()),
        })
    }

    async fn get_history(&mut self, task: &'a Task) -> Result<ParentHistory> {
        if let Some(history) = self.histories.get(task.key.as_str()) {
            return Ok(*history);
        }
        let cursors = self.store.get_schedule_cursors(task.schedule.task_keys().collect()).await?;
        let firing_cursors = cursors.values().filter(|cursor| !cursor.is_paused && task.is_enabled);
        let history = ParentHistory {
            fired_until: firing_cursors.filter_map(|cursor| cursor.fired_until).min(),
            first_run_time: self.store.find_first_scheduled_time_after(&task.key, Timestamp::MIN).await?,
        };
        self.histories.insert(&task.key, history);
        Ok(history)
    }

    /// Returns the parameters of `run` plus those that its followed parents were triggered with. Fails if two parents
    /// have different values for a parameter that `run` would inherit.
    fn inherit_params(&self, task: &Task, run: &Run, pages: &[WindowPage<'a>]) -> Result<Params, String> {
        let mut params = run.params.clone();
        for page in pages.iter().filter(|page| page.dependency.is_followed && page.range.is_instant()) {
            let Some(parent) = find_effective_run(&self.prefetched_runs[&page.to_key()]) else { continue };
            for (name, value) in parent.params.iter().filter(|(name, _)| !run.params.contains_key(*name)) {
                if task.accepted_params.contains(name)
                    && params.insert(name.clone(), value.clone()).is_some_and(|previous| previous != *value)
                {
                    return Err(format!("its parents were triggered with different values of `{name}`"));
                }
            }
        }
        Ok(params)
    }
}

/// Lists the first page of each window that applies to `run`. A followed parent's run at the same time is also a page
/// of its own, since it passes on its parameters.
fn list_first_pages<'a>(definitions: &'a Definitions, task: &'a Task, run: &Run) -> Vec<WindowPage<'a>> {
    let mut pages = Vec::new();
    for dependency in list_parent_dependencies(definitions, task).into_iter().filter(|_| !run.ignores_parents) {
        let window = dependency.compute_window(run.scheduled_for);
        if dependency.is_followed && !window.is_instant() {
            pages.push(WindowPage::new(dependency, run, TimeRange::from_instant(run.scheduled_for)));
        }
        if !(dependency.is_on_past() && run.dependency_policy() == DependencyPolicy::OtherTasks) {
            pages.push(WindowPage::new(dependency, run, window));
        }
    }
    pages
}
