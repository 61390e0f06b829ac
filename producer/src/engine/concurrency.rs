//! The counts and limits of concurrency groups: `max_active` and pauses for the schedule, `--parallel` for a backfill.

use std::collections::{BTreeSet, HashMap};

use jiff::{SignedDuration, Timestamp};

use crate::config::Definitions;
use crate::error::Result;
use crate::model::{ConcurrencyGroup, Run, RunState, StateCounts};
use crate::store::Transaction;

/// Queued runs that a backfill may have without credit. Work queues are FIFO, so each one delays the live runs.
const BACKFILL_QUEUED_ALLOWANCE: i64 = 32;
/// A backfill run that waited less than this in the queue earns two credits, so the backfill accelerates.
const LOW_QUEUE_LATENCY: SignedDuration = SignedDuration::from_millis(500);
/// A backfill run that waited less than this earns one credit, so the backfill keeps its rate.
const ACCEPTABLE_QUEUE_LATENCY: SignedDuration = SignedDuration::from_secs(2);

/// The limit and the run counts of one concurrency group.
#[derive(Default)]
struct GroupUsage {
    /// The counts when the group was loaded.
    stored_counts: StateCounts,
    counts: StateCounts,
    max_active: i64,
    /// How many runs a backfill may release beyond its allowance. `None` disables this flow control.
    credit: Option<i64>,
}

impl GroupUsage {
    /// Returns how many runs may be released now; negative if the group is over its limit.
    fn count_available_slots(&self) -> i64 {
        let unused_allowance = BACKFILL_QUEUED_ALLOWANCE - self.counts[RunState::Queued];
        let flow_control_limit = self.credit.map_or(i64::MAX, |credit| credit.max(unused_allowance));
        (self.max_active - self.counts.sum_where(RunState::is_active)).min(flow_control_limit)
    }
}

/// The usage of the groups that a transaction has loaded, by task.
#[derive(Default)]
pub(super) struct ConcurrencyLimiter(HashMap<String, Vec<(ConcurrencyGroup, GroupUsage)>>);

impl ConcurrencyLimiter {
    /// Reads the counts and computes the limits of those of `groups` that are not loaded yet.
    pub async fn load_groups(
        &mut self,
        store: &mut Transaction,
        definitions: &Definitions,
        mut groups: BTreeSet<(&str, ConcurrencyGroup)>,
        now: Timestamp,
    ) -> Result<()> {
        groups.retain(|(key, group)| self.find_usage(key, *group).is_none());
        let mut run_counts = store.get_group_run_counts(groups.iter().copied().collect()).await?;
        let scheduled_groups = groups.iter().filter(|(_, group)| *group == ConcurrencyGroup::Scheduled);
        let cursors = store.get_schedule_cursors(scheduled_groups.map(|(key, _)| *key).collect()).await?;
        for (key, group) in groups {
            let (max_active, credit) = match (group, definitions.get(key)) {
                // The runs of an undefined task stay ready until it is defined again.
                (_, None) => (0, None),
                (ConcurrencyGroup::OnDemand | ConcurrencyGroup::Repair, _) => (i64::MAX, None),
                (ConcurrencyGroup::Scheduled, Some(task)) => {
                    let is_paused = cursors.get(key).is_some_and(|cursor| cursor.is_paused);
                    (if task.is_enabled && !is_paused { task.max_active.get().into() } else { 0 }, None)
                }
                (ConcurrencyGroup::Backfill(number), _) => {
                    let parallelism = store.get_backfill_parallelism(number).await?.unwrap_or(1);
                    // Without a scheduler there are no live runs to protect, and no reports to earn credit from.
                    (parallelism, store.has_live_report_consumer(now).await?.then_some(0))
                }
            };
            let group_key = (key.to_owned(), group);
            let counts = run_counts.remove(&group_key).unwrap_or_default();
            let usage = GroupUsage { stored_counts: counts, counts, max_active, credit };
            self.0.entry(group_key.0).or_default().push((group, usage));
        }
        Ok(())
    }

    /// Returns true if the group of `run` has a free slot and, if it has a limit of its own, no ready run ahead of `run`.
    pub fn can_admit(&mut self, run: &Run) -> bool {
        let usage = self.get_usage(run);
        (!run.concurrency_group.has_own_limit() || usage.counts[RunState::Ready] == 0)
            && usage.count_available_slots() > 0
    }

    /// Moves `run` from the count of `run.stored_state` to that of `run.state`, and updates the backfill's credit.
    pub fn record_transition(&mut self, run: &Run, now: Timestamp) {
        self.remove_stored_state(run);
        let usage = self.get_usage(run);
        usage.counts[run.state] += 1;
        if let Some(credit) = &mut usage.credit {
            *credit += match measure_queue_latency(run, now) {
                _ if run.needs_publish => -1,
                Some(latency) if latency < LOW_QUEUE_LATENCY => 2,
                Some(latency) if latency < ACCEPTABLE_QUEUE_LATENCY => 1,
                _ => 0,
            };
        }
    }

    /// Subtracts `run` from the count of `run.stored_state`.
    pub fn remove_stored_state(&mut self, run: &Run) {
        if let Some(state) = run.stored_state {
            self.find_usage(&run.task, run.stored_group).expect("the stored group is loaded").counts[state] -= 1;
        }
    }

    /// Returns the task, group, state and new value of each count that differs from the stored one.
    pub fn list_changed_counts(&self) -> Vec<(&str, ConcurrencyGroup, RunState, i64)> {
        let mut changed = Vec::new();
        for (task, group, GroupUsage { stored_counts, counts, .. }) in self.iter_groups() {
            let states = RunState::ALL.into_iter().filter(|state| counts[*state] != stored_counts[*state]);
            changed.extend(states.map(|state| (task, group, state, counts[state])));
        }
        changed
    }

    /// Returns how many ready runs each loaded group would release, omitting zeros.
    pub fn list_admissible_counts(&self) -> Vec<(&str, ConcurrencyGroup, usize)> {
        self.iter_groups()
            .filter_map(|(task, group, usage)| {
                let run_count = usage.count_available_slots().min(usage.counts[RunState::Ready]);
                (run_count > 0).then_some((task, group, run_count as usize))
            })
            .collect()
    }

    fn find_usage(&mut self, task: &str, group: ConcurrencyGroup) -> Option<&mut GroupUsage> {
        self.0.get_mut(task)?.iter_mut().find(|(loaded, _)| *loaded == group).map(|(_, usage)| usage)
    }

    fn get_usage(&mut self, run: &Run) -> &mut GroupUsage {
        self.find_usage(&run.task, run.concurrency_group).expect("a run's group is loaded before the run is saved")
    }

    fn iter_groups(&self) -> impl Iterator<Item = (&str, ConcurrencyGroup, &GroupUsage)> {
        self.0.iter().flat_map(|(task, groups)| groups.iter().map(move |(group, usage)| (task.as_str(), *group, usage)))
    }
}

/// Returns how long `run` waited in the work queue, if its current transition takes it out of that queue. The result is
/// the time since `queued_at` minus the attempt's duration, so clock skew between scheduler and worker cancels out.
fn measure_queue_latency(run: &Run, now: Timestamp) -> Option<SignedDuration> {
    let has_left_queue =
        run.stored_state == Some(RunState::Queued) && matches!(run.state, RunState::Running | RunState::Succeeded);
    let event = run.events.effective_event().filter(|_| has_left_queue)?;
    Some(now.duration_since(run.queued_at?) - event.at.duration_since(event.started_at?))
}

#[cfg(test)]
mod tests {
    use RunState::{Queued, Ready, Retrying, Succeeded};

    use super::*;
    use crate::engine::test_support::{at_second, build_run};
    use crate::model::{RunEvent, RunEventKind};

    const GROUP: ConcurrencyGroup = ConcurrencyGroup::Scheduled;

    fn build_limiter(max_active: i64, credit: Option<i64>, stored: &[(RunState, i64)]) -> ConcurrencyLimiter {
        let mut counts = StateCounts::default();
        stored.iter().for_each(|(state, count)| counts[*state] = *count);
        let usage = GroupUsage { stored_counts: counts, counts, max_active, credit };
        ConcurrencyLimiter([("task".to_owned(), vec![(GROUP, usage)])].into())
    }

    /// Builds a run that was queued at second 0, and whose 10-second attempt is timed by a clock that is an hour ahead.
    fn build_completed_run() -> Run {
        let mut run = Run {
            stored_state: Some(Queued),
            stored_group: GROUP,
            queued_at: Some(at_second(0)),
            ..build_run("task", 1, Queued)
        };
        let success = RunEvent::new(RunEventKind::Succeeded, 0, at_second(3610));
        run.apply_event(RunEvent { attempt: 1, started_at: Some(at_second(3600)), ..success }, at_second(10));
        run
    }

    #[test]
    fn run_is_admitted_only_below_max_active() {
        let run = build_run("task", 1, Ready);
        assert!(build_limiter(2, None, &[(Queued, 1), (Succeeded, 9)]).can_admit(&run));
        assert!(!build_limiter(2, None, &[(Queued, 1), (Retrying, 1)]).can_admit(&run));
        assert!(!build_limiter(0, None, &[]).can_admit(&run));
    }

    #[test]
    fn new_run_does_not_overtake_ready_runs() {
        let mut limiter = build_limiter(5, None, &[(Ready, 2)]);
        assert!(!limiter.can_admit(&build_run("task", 1, Ready)));
        assert_eq!(limiter.list_admissible_counts(), [("task", GROUP, 2)]);
    }

    #[test]
    fn completed_run_frees_one_slot() {
        let mut limiter = build_limiter(1, None, &[(Queued, 1), (Ready, 3)]);
        assert_eq!(limiter.list_admissible_counts(), []);
        limiter.record_transition(&build_completed_run(), at_second(10));
        assert_eq!(limiter.list_admissible_counts(), [("task", GROUP, 1)]);
        assert_eq!(limiter.list_changed_counts(), [("task", GROUP, Queued, 0), ("task", GROUP, Succeeded, 1)]);
    }

    #[test]
    fn backfill_without_credit_is_limited_to_its_allowance() {
        let limiter = build_limiter(1000, Some(0), &[(Queued, 2), (Ready, 500)]);
        assert_eq!(limiter.list_admissible_counts(), [("task", GROUP, 30)]);
    }

    #[test]
    fn backfill_credit_depends_on_queue_latency() {
        for (reported_at, expected_slots) in [(10, 2), (11, 1), (12, 0)] {
            let (mut limiter, run) = (build_limiter(1000, Some(0), &[(Queued, 100)]), build_completed_run());
            limiter.record_transition(&run, at_second(reported_at));
            assert_eq!(limiter.get_usage(&run).count_available_slots(), expected_slots, "second {reported_at}");
        }
    }
}
