//! Parks the runs whose concurrency key is at its limit, and releases them to the dispatcher in order of position.
//!
//! A parked run occupies no slot and no connection, and its timeout has not started.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use shared::protocol::concurrency::next_position;
use tokio::task::JoinSet;

use super::queued_run::{GroupMembership, QueuedRun, Rank};
use crate::executor::Executor;
use crate::receipt::wait_list::{StartRequest, WaitList, compute_poll_delay};
use crate::run_context::RunContext;

/// Up to these limits, parked runs do not count towards the prefetch, so that they block no other message.
const MAX_PARKED_RUNS: usize = 4096;
const MAX_PARKED_BYTES: usize = 32 << 20;

/// The runs of one key that this worker has received.
struct Group<D> {
    parked: BTreeMap<Rank, QueuedRun<D>>,
    /// The runs that are in the dispatcher or running.
    active: BTreeMap<Rank, Arc<RunContext>>,
    /// `Some` once the key is contended: a run has had to wait, or has a position header.
    wait_list: Option<Arc<WaitList>>,
    is_check_pending: bool,
    /// How many times in a row the oldest run could not start.
    blocked_count: u32,
    /// No other worker is known to have a run before this position.
    max_position: i64,
}

/// The result of asking a wait list whether the oldest run of a group may start.
pub struct CheckResult {
    group_id: u64,
    /// If it may, the position up to which runs may start.
    max_position: Option<i64>,
}

pub struct ConcurrencyGroups<D> {
    executor: Arc<Executor>,
    groups: HashMap<u64, Group<D>>,
    released: Vec<QueuedRun<D>>,
    /// Requests to the wait lists. One that closes a list has no result.
    requests: JoinSet<Option<CheckResult>>,
    parked_count: usize,
    parked_bytes: usize,
}

fn measure_run<D>(queued: &QueuedRun<D>) -> usize {
    queued.run.message.format_payload().len()
}

impl<D> ConcurrencyGroups<D> {
    pub fn new(executor: Arc<Executor>) -> Self {
        let (groups, released, requests) = Default::default();
        Self { executor, groups, released, requests, parked_count: 0, parked_bytes: 0 }
    }

    /// Takes a run that has just arrived. Returns it if it has no concurrency key.
    pub fn add_run(&mut self, mut queued: QueuedRun<D>) -> Option<QueuedRun<D>> {
        let run = queued.run.clone();
        let Some(concurrency) = run.concurrency().filter(|_| run.may_start()) else { return Some(queued) };
        let mut hasher = DefaultHasher::new();
        (run.message.target_datasource(), &concurrency.key).hash(&mut hasher);
        let (group_id, arrival) = (hasher.finish(), next_position());
        let rank = Rank { position: run.headers.position.unwrap_or(arrival), arrival };
        queued.membership = Some(GroupMembership { group_id, rank });
        let group = self.groups.entry(group_id).or_insert_with(|| Group {
            parked: BTreeMap::new(),
            active: BTreeMap::new(),
            wait_list: None,
            is_check_pending: false,
            blocked_count: 0,
            max_position: i64::MAX,
        });
        let is_contended = run.headers.position.is_some() || group.active.len() >= concurrency.limit as usize;
        self.park_run(queued, is_contended);
        None
    }

    /// Returns the runs that may go to the dispatcher now.
    pub fn take_released(&mut self) -> Vec<QueuedRun<D>> {
        std::mem::take(&mut self.released)
    }

    /// Releases the run after `member`, if it can join the same transaction, where the two cannot overlap.
    pub fn take_follower(
        &mut self,
        member: &QueuedRun<D>,
        can_join: &dyn Fn(&QueuedRun<D>) -> bool,
    ) -> Option<QueuedRun<D>> {
        let group_id = member.membership?.group_id;
        let group = self.groups.get(&group_id)?;
        let (rank, next) = group.parked.first_key_value()?;
        if rank.position <= group.max_position && can_join(next) { self.activate_oldest(group_id) } else { None }
    }

    /// Records that a released run has ended.
    pub fn finish_run(&mut self, queued: &QueuedRun<D>) {
        let Some(GroupMembership { group_id, rank }) = queued.membership else { return };
        let Some(group) = self.groups.get_mut(&group_id) else { return };
        group.active.remove(&rank);
        group.blocked_count = 0;
        self.advance_group(group_id);
    }

    /// Takes back a released run that has not executed. `is_blocked` means that another worker holds its lock.
    pub fn return_run(&mut self, queued: QueuedRun<D>, is_blocked: bool) {
        if let Some(GroupMembership { group_id, rank }) = queued.membership
            && let Some(group) = self.groups.get_mut(&group_id)
        {
            group.active.remove(&rank);
            group.blocked_count += u32::from(is_blocked);
        }
        self.park_run(queued, is_blocked);
    }

    /// Removes `queued`, a released run that has not started, with the parked runs that must not overtake it.
    pub fn remove_with_followers(&mut self, queued: QueuedRun<D>) -> Vec<QueuedRun<D>> {
        let group_ids = queued.membership.map(|membership| membership.group_id);
        let followers = self.extract_parked(group_ids, |_| true);
        self.finish_run(&queued);
        std::iter::once(queued).chain(followers).collect()
    }

    /// Removes the parked runs for which `should_remove` is true.
    pub fn remove_parked(&mut self, should_remove: impl Fn(&QueuedRun<D>) -> bool) -> Vec<QueuedRun<D>> {
        let groups = self.groups.iter().filter(|(_, group)| !group.parked.is_empty());
        let group_ids: Vec<u64> = if self.parked_count == 0 { Vec::new() } else { groups.map(|(id, _)| *id).collect() };
        self.extract_parked(group_ids, should_remove)
    }

    /// Removes the newest runs of the largest group, as far as the parked runs exceed their limits.
    pub fn remove_overflow(&mut self) -> Vec<QueuedRun<D>> {
        let overflow_count = self.parked_count - self.compute_extra_prefetch();
        if overflow_count == 0 {
            return Vec::new();
        }
        let Some((&group_id, group)) = self.groups.iter().max_by_key(|(_, group)| group.parked.len()) else {
            return Vec::new();
        };
        let first_rank = group.parked.keys().rev().take(overflow_count).min().copied();
        self.extract_parked([group_id], |queued| queued.membership.map(|membership| membership.rank) >= first_rank)
    }

    /// Returns the prefetch to add, so that parked runs do not displace runnable ones.
    pub fn compute_extra_prefetch(&self) -> usize {
        let max_by_bytes = self.parked_count.saturating_mul(MAX_PARKED_BYTES) / self.parked_bytes.max(1);
        self.parked_count.min(MAX_PARKED_RUNS).min(max_by_bytes)
    }

    pub fn has_overflow(&self) -> bool {
        self.compute_extra_prefetch() < self.parked_count
    }

    /// Waits for a wait list to answer. Returns `None` if no request is pending.
    pub async fn receive_check_result(&mut self) -> Option<CheckResult> {
        loop {
            if let Some(result) = self.requests.join_next().await?.expect("a wait list request does not panic") {
                return Some(result);
            }
        }
    }

    pub fn apply_check_result(&mut self, CheckResult { group_id, max_position }: CheckResult) {
        let Some(group) = self.groups.get_mut(&group_id) else { return };
        group.is_check_pending = false;
        // The run for which the list was asked may have been removed since.
        let oldest_position = group.parked.keys().next().map(|rank| rank.position);
        match max_position.filter(|max_position| oldest_position.is_some_and(|position| position <= *max_position)) {
            Some(max_position) => {
                group.max_position = max_position;
                let oldest = self.activate_oldest(group_id);
                self.released.extend(oldest);
            }
            None => group.blocked_count += 1,
        }
        self.advance_group(group_id);
    }

    /// Deletes this worker's wait list entries. No run may be parked or active.
    pub async fn close(&mut self) {
        while let Some(result) = self.receive_check_result().await {
            self.apply_check_result(result);
        }
    }

    fn park_run(&mut self, queued: QueuedRun<D>, is_contended: bool) {
        let GroupMembership { group_id, rank } = queued.membership.expect("only a run with a key is parked");
        let group = self.groups.get_mut(&group_id).expect("a group exists until its last run has ended");
        let run = queued.run.clone();
        (self.parked_count, self.parked_bytes) = (self.parked_count + 1, self.parked_bytes + measure_run(&queued));
        group.parked.insert(rank, queued);
        if is_contended && group.wait_list.is_none() {
            let wait_list = group.wait_list.insert(self.executor.open_wait_list(&run)).clone();
            wait_list.add_position(rank.position);
            group.active.iter().for_each(|(rank, run)| run.set_position(rank.position));
            if run.headers.position.is_some() {
                group.is_check_pending = true;
                self.requests.spawn(async move {
                    wait_list.register().await;
                    Some(CheckResult { group_id, max_position: None })
                });
            }
        }
        if let Some(wait_list) = &group.wait_list {
            wait_list.add_position(rank.position);
            run.set_position(rank.position);
        }
        self.advance_group(group_id);
    }

    /// Releases the runs that are within the limit, or asks the wait list first. Removes a group that is empty.
    fn advance_group(&mut self, group_id: u64) {
        while let Some(group) = self.groups.get_mut(&group_id)
            && let Some(request) = group.build_start_request()
        {
            let Some(wait_list) = group.wait_list.clone() else {
                let oldest = self.activate_oldest(group_id);
                self.released.extend(oldest);
                continue;
            };
            group.is_check_pending = true;
            wait_list.set_max_running_count(request.running_count + 1);
            let delay = compute_poll_delay(group.blocked_count);
            self.requests.spawn(async move {
                if !delay.is_zero() {
                    tokio::time::sleep(delay).await;
                }
                let max_position = wait_list.try_start(request).await.map(|position| position.max(request.position));
                Some(CheckResult { group_id, max_position })
            });
        }
        let Some(group) = self.groups.get(&group_id).filter(|group| !group.is_check_pending) else { return };
        group.wait_list.iter().for_each(|wait_list| wait_list.set_max_running_count(group.active.len() as u32));
        if group.parked.is_empty()
            && group.active.is_empty()
            && let Some(wait_list) = self.groups.remove(&group_id).and_then(|group| group.wait_list)
        {
            self.requests.spawn(async move {
                wait_list.close().await;
                None
            });
        }
    }

    fn activate_oldest(&mut self, group_id: u64) -> Option<QueuedRun<D>> {
        let group = self.groups.get_mut(&group_id)?;
        let (rank, queued) = group.parked.pop_first()?;
        group.active.insert(rank, queued.run.clone());
        (self.parked_count, self.parked_bytes) = (self.parked_count - 1, self.parked_bytes - measure_run(&queued));
        Some(QueuedRun { waiting_since: std::time::Instant::now(), ..queued })
    }

    fn extract_parked(
        &mut self,
        group_ids: impl IntoIterator<Item = u64>,
        should_remove: impl Fn(&QueuedRun<D>) -> bool,
    ) -> Vec<QueuedRun<D>> {
        let mut removed = Vec::new();
        for group_id in group_ids {
            let Some(group) = self.groups.get_mut(&group_id) else { continue };
            for (_, queued) in group.parked.extract_if(.., |_, queued| should_remove(queued)) {
                self.parked_count -= 1;
                self.parked_bytes -= measure_run(&queued);
                removed.push(QueuedRun { membership: None, ..queued });
            }
            self.advance_group(group_id);
        }
        removed
    }
}

impl<D> Group<D> {
    /// Returns `None` unless the oldest parked run is within its limit, and no request is pending for it.
    fn build_start_request(&self) -> Option<StartRequest> {
        let (rank, oldest) = self.parked.first_key_value().filter(|_| !self.is_check_pending)?;
        let (running_count, limit) = (self.active.len() as u32, oldest.run.concurrency()?.limit);
        (running_count < limit).then_some(StartRequest { position: rank.position, running_count, limit })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use serde_json::json;

    use super::*;
    use crate::test_support::{build_run, load_settings};

    /// Adds a read-only run with `key` for each of `numbers`, which replace the deliveries.
    fn create_groups(runs: impl IntoIterator<Item = (&'static str, usize)>) -> ConcurrencyGroups<usize> {
        let (settings, _directory) = load_settings("datasources.db.url = 'sqlite:db.db'");
        let mut groups = ConcurrencyGroups::new(Executor::new(&settings));
        for (key, number) in runs {
            let run = build_run(json!({"sql": "select 1", "concurrency": {"key": key, "limit": 1}}));
            assert!(groups.add_run(QueuedRun::new(run, number, Instant::now())).is_none());
        }
        groups
    }

    fn list_numbers(runs: &[QueuedRun<usize>]) -> Vec<usize> {
        runs.iter().map(|queued| queued.in_flight).collect()
    }

    #[tokio::test]
    async fn blocked_run_keeps_its_position() {
        let mut groups = create_groups([("a", 0), ("a", 1), ("b", 2)]);
        let mut released = groups.take_released();
        assert_eq!((list_numbers(&released), groups.compute_extra_prefetch()), (vec![0, 2], 1));
        groups.return_run(released.remove(0), true);
        for expected in [0, 1] {
            let result = groups.receive_check_result().await.unwrap();
            groups.apply_check_result(result);
            let released = groups.take_released();
            assert_eq!(list_numbers(&released), [expected]);
            groups.finish_run(&released[0]);
        }
        assert_eq!((groups.groups.len(), groups.parked_bytes), (1, 0));
    }

    #[tokio::test]
    async fn requeued_runs_carry_their_positions_only_if_the_key_is_contended() {
        let mut groups = create_groups([("a", 0), ("a", 1), ("b", 2)]);
        let released = groups.take_released().into_iter();
        let removed: Vec<_> = released.flat_map(|queued| groups.remove_with_followers(queued)).collect();
        assert_eq!((list_numbers(&removed), groups.groups.len()), (vec![0, 1, 2], 0));
        let positions: Vec<_> = removed.iter().map(|queued| queued.run.build_current_headers().position).collect();
        assert!(positions[0].is_some() && positions[0] < positions[1] && positions[2].is_none(), "{positions:?}");
    }

    #[tokio::test]
    async fn overflow_is_the_newest_runs() {
        let mut groups = create_groups((0..MAX_PARKED_RUNS + 3).map(|number| ("a", number)));
        assert!(groups.has_overflow());
        assert_eq!(list_numbers(&groups.remove_overflow()), [MAX_PARKED_RUNS + 1, MAX_PARKED_RUNS + 2]);
        assert!(!groups.has_overflow());
    }
}
