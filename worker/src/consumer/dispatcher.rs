//! Selects the next job: serves one queue per datasource in round-robin order, and groups batchable writes.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use shared::config::DatasourceType;

use super::queued_run::QueuedRun;
use crate::pool::{Datasource, Datasources};
use crate::tasks::sql::BatchableWrite;
use crate::tasks::sql::group_commit::GroupCommitError;

/// A job that has run longer than this is slow, and other work no longer waits for it.
pub const SLOW_JOB_THRESHOLD: Duration = Duration::from_millis(250);
/// Groups grow while they commit within this time. A task whose individual run takes longer is not grouped.
const FAST_JOB_THRESHOLD: Duration = Duration::from_millis(60);
const INITIAL_GROUP_SIZE: usize = 16;
const MIN_GROUP_SIZE: usize = 2;
const MAX_GROUP_SIZE: usize = 256;
/// While a datasource has this many batchable jobs running, further writes accumulate for the next group.
const MAX_CONCURRENT_GROUPS: usize = 3;
/// How long grouping is disabled after the group size would have dropped below [`MIN_GROUP_SIZE`].
const GROUPING_COOLDOWN: Duration = Duration::from_secs(1);
/// How long after a requeue a datasource is assumed to have more runs waiting in the broker.
const BACKLOG_TTL: Duration = Duration::from_secs(15);
const MAX_TRACKED_TASKS: usize = 20_000;

/// The unit of concurrency that a running job occupies.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Slot {
    queue_index: usize,
    pub started_at: Instant,
    is_batchable: bool,
}

pub struct Dispatcher<D> {
    /// One queue per datasource, followed by one for runs that name an unknown datasource.
    queues: Vec<DatasourceQueue<D>>,
    index_by_datasource: HashMap<String, usize>,
    concurrency: usize,
    last_served_index: usize,
}

impl<D> Dispatcher<D> {
    pub fn new(datasources: &Datasources, concurrency: usize) -> Self {
        let (queues, index_by_datasource) = (vec![DatasourceQueue::new()], HashMap::new());
        let mut dispatcher = Self { queues, index_by_datasource, concurrency, last_served_index: 0 };
        dispatcher.update_datasources(datasources);
        dispatcher
    }

    /// A new datasource takes over the queue for unknown ones, which has any runs that already name it.
    pub fn update_datasources(&mut self, datasources: &Datasources) {
        for datasource in datasources.iter() {
            let index = self.index_by_datasource.get(&datasource.name).copied().unwrap_or_else(|| {
                self.index_by_datasource.insert(datasource.name.clone(), self.queues.len() - 1);
                self.queues.push(DatasourceQueue::new());
                self.index_by_datasource.len() - 1
            });
            self.queues[index].datasource = Some(datasource.clone());
        }
    }

    /// Returns how many jobs can run at once, given `concurrency` and each datasource's `max_connections`.
    pub fn count_slots(&self) -> usize {
        let capacities = self.datasource_queues().iter().map(DatasourceQueue::capacity);
        capacities.fold(0, usize::saturating_add).clamp(1, self.concurrency)
    }

    /// Finds out whether a run that has just arrived may join a group.
    pub fn prepare_run(&self, queued: &mut QueuedRun<D>) {
        let datasource = self.queues[self.find_queue_index(queued)].datasource.as_deref();
        if let Some(Ok(DatasourceType::Sql(dialect))) = datasource.map(Datasource::get_type) {
            queued.batchable_write = BatchableWrite::from_run(&queued.run, dialect).map(Arc::new);
        }
    }

    pub fn enqueue_run(&mut self, queued: QueuedRun<D>) {
        let index = self.find_queue_index(&queued);
        self.queues[index].waiting.push_back(queued);
    }

    /// Extends the `members` of the job in `slot` up to the group size. `take_follower(member, can_join)` returns the
    /// next run with the concurrency key of `member`, if `can_join` is true for it.
    pub fn add_followers(
        &self,
        slot: Slot,
        members: &mut Vec<QueuedRun<D>>,
        mut take_follower: impl FnMut(&QueuedRun<D>, &dyn Fn(&QueuedRun<D>) -> bool) -> Option<QueuedRun<D>>,
    ) {
        let queue = &self.queues[slot.queue_index];
        for index in 0..members.len() {
            while slot.is_batchable
                && members.len() < queue.group_size
                && let Some(follower) = take_follower(&members[index], &|queued| queue.can_join_group(queued))
            {
                members.push(follower);
            }
        }
    }

    pub fn has_waiting_runs(&self) -> bool {
        self.queues.iter().any(|queue| !queue.waiting.is_empty())
    }

    /// Returns the slot and the runs of the next job, if one can start. Several runs form a group commit.
    pub fn take_next_job(&mut self, now: Instant) -> Option<(Slot, Vec<QueuedRun<D>>)> {
        let is_saturated = self.is_saturated();
        // Slow jobs must not starve a datasource, so one with nothing running may then exceed `concurrency`.
        let may_overcommit =
            is_saturated && self.occupied_slots().any(|slot| now - slot.started_at > SLOW_JOB_THRESHOLD);
        for _ in 0..self.queues.len() {
            self.last_served_index = (self.last_served_index + 1) % self.queues.len();
            let queue = &mut self.queues[self.last_served_index];
            if queue.is_at_capacity() || (is_saturated && !(may_overcommit && queue.slots.is_empty())) {
                continue;
            }
            if let Some(job) = queue.take_job(self.last_served_index, now) {
                return Some(job);
            }
        }
        None
    }

    /// Releases the `slot` of an individual run, and records whether its task is fast enough to be grouped.
    pub fn finish_single_run(&mut self, slot: Slot, queued: &QueuedRun<D>, duration: Duration) {
        let is_fast_by_task = &mut self.release_slot(slot).is_fast_by_task;
        let task = &queued.run.message.task;
        if queued.batchable_write.is_some() || is_fast_by_task.contains_key(task) {
            if is_fast_by_task.len() >= MAX_TRACKED_TASKS {
                is_fast_by_task.clear();
            }
            is_fast_by_task.insert(task.clone(), duration < FAST_JOB_THRESHOLD);
        }
    }

    /// Releases the `slot` of a run that was blocked by its concurrency key.
    pub fn finish_blocked_run(&mut self, slot: Slot) {
        self.release_slot(slot);
    }

    /// Releases the `slot` of a committed group, and adapts the group size to its `duration`.
    pub fn finish_group(&mut self, slot: Slot, member_count: usize, duration: Duration) {
        let queue = self.release_slot(slot);
        if duration > SLOW_JOB_THRESHOLD {
            queue.shrink_group_size(member_count / 2, slot.started_at + duration);
        } else if duration < FAST_JOB_THRESHOLD && member_count >= queue.group_size {
            queue.group_size = (2 * queue.group_size).min(MAX_GROUP_SIZE);
        }
    }

    /// Releases the `slot` of a failed group, and returns its `members` to the front of the queue to run individually.
    /// Those with a concurrency key go to the caller instead.
    pub fn split_failed_group(
        &mut self,
        slot: Slot,
        members: Vec<QueuedRun<D>>,
        error: GroupCommitError,
        now: Instant,
    ) -> Vec<QueuedRun<D>> {
        let queue = self.release_slot(slot);
        if error == GroupCommitError::ExecutionFailed {
            queue.shrink_group_size(members.len() / 4, now);
        }
        let members =
            members.into_iter().map(|queued| QueuedRun { batchable_write: None, waiting_since: now, ..queued });
        let (keyed_members, other_members): (Vec<_>, Vec<_>) = members.partition(|queued| queued.membership.is_some());
        other_members.into_iter().rev().for_each(|queued| queue.waiting.push_front(queued));
        keyed_members
    }

    /// Removes the waiting runs for which `should_remove(run, is_behind_long_job)` is true. `is_behind_long_job` means
    /// that a job of the run's datasource has exceeded [`FAST_JOB_THRESHOLD`].
    pub fn remove_waiting_runs(
        &mut self,
        now: Instant,
        mut should_remove: impl FnMut(&QueuedRun<D>, bool) -> bool,
    ) -> Vec<QueuedRun<D>> {
        let mut removed = Vec::new();
        for queue in self.queues.iter_mut().filter(|queue| !queue.waiting.is_empty()) {
            let has_long_job = queue.slots.iter().any(|slot| now - slot.started_at > FAST_JOB_THRESHOLD);
            if queue.waiting.iter().any(|queued| should_remove(queued, has_long_job)) {
                let (matching, remaining): (VecDeque<_>, _) =
                    queue.waiting.drain(..).partition(|queued| should_remove(queued, has_long_job));
                queue.waiting = remaining;
                queue.last_requeue_at = Some(now);
                removed.extend(matching);
            }
        }
        removed
    }

    /// Returns true if one datasource is saturated while another is idle, so that the idle datasource's runs may be
    /// blocked behind the saturated one's in the broker's queue.
    pub fn is_head_of_line_blocked(&self, now: Instant) -> bool {
        let is_saturated = self.is_saturated();
        let is_blocking = |queue: &DatasourceQueue<D>| {
            !queue.slots.is_empty() && (is_saturated || (queue.is_at_capacity() && queue.has_backlog(now)))
        };
        let queues = self.datasource_queues();
        queues.iter().any(is_blocking) && queues.iter().any(|queue| queue.slots.is_empty())
    }

    fn find_queue_index(&self, queued: &QueuedRun<D>) -> usize {
        self.index_by_datasource.get(&queued.run.message.datasource).copied().unwrap_or(self.index_by_datasource.len())
    }

    /// Excludes the queue for unknown datasources.
    fn datasource_queues(&self) -> &[DatasourceQueue<D>] {
        &self.queues[..self.index_by_datasource.len()]
    }

    fn occupied_slots(&self) -> impl Iterator<Item = &Slot> {
        self.queues.iter().flat_map(|queue| &queue.slots)
    }

    fn is_saturated(&self) -> bool {
        self.occupied_slots().count() >= self.concurrency
    }

    fn release_slot(&mut self, slot: Slot) -> &mut DatasourceQueue<D> {
        let queue = &mut self.queues[slot.queue_index];
        if let Some(index) = queue.slots.iter().position(|occupied| *occupied == slot) {
            queue.slots.swap_remove(index);
        }
        queue
    }
}

struct DatasourceQueue<D> {
    datasource: Option<Arc<Datasource>>,
    waiting: VecDeque<QueuedRun<D>>,
    /// One entry per running job.
    slots: Vec<Slot>,
    group_size: usize,
    grouping_disabled_until: Instant,
    /// Whether the last individual write of each task finished within [`FAST_JOB_THRESHOLD`].
    is_fast_by_task: HashMap<String, bool>,
    last_requeue_at: Option<Instant>,
}

impl<D> DatasourceQueue<D> {
    fn new() -> Self {
        Self {
            datasource: None,
            waiting: VecDeque::new(),
            slots: Vec::new(),
            group_size: INITIAL_GROUP_SIZE,
            grouping_disabled_until: Instant::now(),
            is_fast_by_task: HashMap::new(),
            last_requeue_at: None,
        }
    }

    fn capacity(&self) -> usize {
        self.datasource.as_ref().map_or(usize::MAX, |datasource| datasource.max_connections)
    }

    fn is_at_capacity(&self) -> bool {
        self.slots.len() >= self.capacity()
    }

    fn has_backlog(&self, now: Instant) -> bool {
        !self.waiting.is_empty() || self.last_requeue_at.is_some_and(|requeued_at| now - requeued_at < BACKLOG_TTL)
    }

    fn can_join_group(&self, queued: &QueuedRun<D>) -> bool {
        let get_measured_speed = || self.is_fast_by_task.get(&queued.run.message.task).copied();
        queued.batchable_write.as_ref().is_some_and(|write| get_measured_speed().unwrap_or(write.is_values_insert))
    }

    /// Takes runs only from the front, so that they start in arrival order.
    fn take_job(&mut self, queue_index: usize, now: Instant) -> Option<(Slot, Vec<QueuedRun<D>>)> {
        let size_limit = if now < self.grouping_disabled_until { 0 } else { self.group_size };
        let batchable_count =
            self.waiting.iter().take(size_limit).take_while(|queued| self.can_join_group(queued)).count();
        let members = if batchable_count == 0 {
            vec![self.waiting.pop_front()?]
        } else {
            // A group that ends at a non-batchable run starts immediately, because it would otherwise delay that run.
            let may_wait = batchable_count == self.waiting.len() || batchable_count == size_limit;
            let is_running_group = |slot: &&Slot| slot.is_batchable && now - slot.started_at < SLOW_JOB_THRESHOLD;
            if may_wait && self.slots.iter().filter(is_running_group).count() >= MAX_CONCURRENT_GROUPS {
                return None;
            }
            self.waiting.drain(..batchable_count).collect()
        };
        let slot = Slot { queue_index, started_at: now, is_batchable: batchable_count > 0 };
        self.slots.push(slot);
        Some((slot, members))
    }

    fn shrink_group_size(&mut self, target_size: usize, now: Instant) {
        self.group_size = target_size.clamp(MIN_GROUP_SIZE, self.group_size);
        if target_size < MIN_GROUP_SIZE {
            self.grouping_disabled_until = now + GROUPING_COOLDOWN;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::test_support::{build_run, load_settings};

    const INSERT: &str = "insert into t values (1)";
    const UPDATE: &str = "update t set n = 1";
    const SELECT: &str = "select 1";

    /// Has the datasources `db`, which has no connection limit, and `single`, which allows one connection.
    fn create_dispatcher(concurrency: usize) -> Dispatcher<usize> {
        let (settings, _directory) = load_settings(
            "datasources.db = { url = 'sqlite:db.db' }\n\
             datasources.single = { url = 'sqlite:single.db', max_connections = 1 }",
        );
        Dispatcher::new(&Datasources::new(&settings), concurrency)
    }

    /// Enqueues one run for each of `numbers`, which replace the deliveries.
    fn enqueue_runs(dispatcher: &mut Dispatcher<usize>, datasource: &str, sql: &str, numbers: std::ops::Range<usize>) {
        for number in numbers {
            let run = build_run(json!({"datasource": datasource, "sql": sql}));
            let mut queued = QueuedRun::new(run, number, Instant::now());
            dispatcher.prepare_run(&mut queued);
            dispatcher.enqueue_run(queued);
        }
    }

    /// Returns the run numbers of every job that can start at `now`.
    fn take_all_jobs(dispatcher: &mut Dispatcher<usize>, now: Instant) -> Vec<Vec<usize>> {
        let jobs = std::iter::from_fn(|| dispatcher.take_next_job(now));
        jobs.map(|(_, members)| members.iter().map(|queued| queued.in_flight).collect()).collect()
    }

    #[test]
    fn jobs_are_limited_by_concurrency_and_max_connections() {
        let mut dispatcher = create_dispatcher(3);
        enqueue_runs(&mut dispatcher, "single", SELECT, 0..5);
        enqueue_runs(&mut dispatcher, "db", SELECT, 10..15);
        let mut jobs = take_all_jobs(&mut dispatcher, Instant::now());
        jobs.sort();
        assert_eq!(jobs, [[0], [10], [11]]);
    }

    #[test]
    fn idle_datasource_exceeds_the_concurrency_only_behind_a_slow_job() {
        let (mut dispatcher, now) = (create_dispatcher(1), Instant::now());
        enqueue_runs(&mut dispatcher, "db", SELECT, 0..2);
        assert_eq!(take_all_jobs(&mut dispatcher, now), [[0]]);
        assert!(dispatcher.is_head_of_line_blocked(now));
        enqueue_runs(&mut dispatcher, "single", SELECT, 10..12);
        assert!(take_all_jobs(&mut dispatcher, now).is_empty());
        assert_eq!(take_all_jobs(&mut dispatcher, now + 2 * SLOW_JOB_THRESHOLD), [[10]]);
        assert!(!dispatcher.is_head_of_line_blocked(now));
    }

    #[test]
    fn only_adjacent_batchable_writes_form_a_group() {
        let mut dispatcher = create_dispatcher(8);
        enqueue_runs(&mut dispatcher, "db", INSERT, 0..2);
        enqueue_runs(&mut dispatcher, "db", SELECT, 2..3);
        enqueue_runs(&mut dispatcher, "db", INSERT, 3..5);
        assert_eq!(take_all_jobs(&mut dispatcher, Instant::now()), [vec![0, 1], vec![2], vec![3, 4]]);
    }

    #[test]
    fn writes_accumulate_while_the_maximum_number_of_groups_is_running() {
        let mut dispatcher = create_dispatcher(8);
        enqueue_runs(&mut dispatcher, "db", INSERT, 0..100);
        assert_eq!(take_all_jobs(&mut dispatcher, Instant::now()).len(), MAX_CONCURRENT_GROUPS);
    }

    #[test]
    fn group_size_doubles_after_a_fast_commit_and_halves_after_a_slow_one() {
        let mut dispatcher = create_dispatcher(1);
        enqueue_runs(&mut dispatcher, "db", INSERT, 0..100);
        for (expected_size, duration) in [(16, Duration::ZERO), (32, 2 * SLOW_JOB_THRESHOLD), (16, Duration::ZERO)] {
            let (slot, members) = dispatcher.take_next_job(Instant::now()).unwrap();
            assert_eq!(members.len(), expected_size);
            dispatcher.finish_group(slot, members.len(), duration);
        }
    }

    #[test]
    fn members_of_a_failed_group_run_individually_and_in_order() {
        let (mut dispatcher, now) = (create_dispatcher(8), Instant::now());
        enqueue_runs(&mut dispatcher, "db", INSERT, 0..3);
        let (slot, members) = dispatcher.take_next_job(now).unwrap();
        enqueue_runs(&mut dispatcher, "db", INSERT, 3..5);
        dispatcher.split_failed_group(slot, members, GroupCommitError::ReceiptRejected, now);
        assert_eq!(take_all_jobs(&mut dispatcher, now), [vec![0], vec![1], vec![2], vec![3, 4]]);
    }

    #[test]
    fn update_is_grouped_only_after_a_fast_individual_run() {
        for (duration, expected) in [(Duration::ZERO, vec![1, 2]), (FAST_JOB_THRESHOLD, vec![1])] {
            let (mut dispatcher, now) = (create_dispatcher(1), Instant::now());
            enqueue_runs(&mut dispatcher, "db", UPDATE, 0..3);
            let (slot, members) = dispatcher.take_next_job(now).unwrap();
            dispatcher.finish_single_run(slot, &members[0], duration);
            assert_eq!(take_all_jobs(&mut dispatcher, now), [expected]);
        }
    }

    #[test]
    fn runs_behind_a_long_job_can_be_removed() {
        let (mut dispatcher, now) = (create_dispatcher(8), Instant::now());
        enqueue_runs(&mut dispatcher, "single", SELECT, 0..3);
        take_all_jobs(&mut dispatcher, now);
        let mut count_removed =
            |now| dispatcher.remove_waiting_runs(now, |_, is_behind_long_job| is_behind_long_job).len();
        assert_eq!((count_removed(now), count_removed(now + SLOW_JOB_THRESHOLD)), (0, 2));
    }
}
