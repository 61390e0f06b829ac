//! The event loop for one queue: receives and admits deliveries, starts jobs, and settles their results.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use shared::broker::{OutgoingMessage, Queue};
use shared::clock;
use tokio::task::{self, JoinError, JoinSet};
use tokio_util::sync::CancellationToken;

use super::acknowledger::Acknowledger;
use super::concurrency_groups::ConcurrencyGroups;
use super::consume_mode::{ConsumeMode, ExitReason};
use super::context::WorkerContext;
use super::control_poller::ControlPoller;
use super::dispatcher::{Dispatcher, SLOW_JOB_THRESHOLD};
use super::job::{Job, JobOutcome, ReceivedRun};
use super::prefetch::PrefetchController;
use super::subscription::{DeliveryBatch, InFlightDelivery, Subscription};
use crate::delivery::{
    Admission, AttemptSummary, DeliveryFinalizer, Disposition, PendingPublishes, admit_run, decode_delivery,
    find_rejection, log_quarantined,
};
use crate::error::ErrorClass;

const TICK_INTERVAL: Duration = Duration::from_millis(50);
/// Consecutive idle ticks after which the loop exits. One is not enough, because no queue depth includes a message that
/// is in transit to this worker or between queues.
const IDLE_TICKS_BEFORE_EXIT: u32 = 3;
const IDLE_CHECK_TIMEOUT: Duration = Duration::from_secs(5);
const WAIT_LIST_CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// A run that has waited this long for a slot is requeued, so that another worker can start it.
const MAX_SLOT_WAIT: Duration = Duration::from_millis(500);
/// Redelivery count at which a message moves to the quarantine queue.
const QUARANTINE_THRESHOLD: u32 = 3;
/// The worker drains itself to serve quarantine only if no job has run this long, since that job could take hours.
const MAX_JOB_AGE_FOR_DRAIN: Duration = Duration::from_secs(30);
/// After quarantined messages have waited this long, the worker drains itself regardless of its jobs' ages.
const MAX_QUARANTINE_WAIT: Duration = Duration::from_secs(600);

pub struct ConsumeLoop<'a> {
    context: &'a WorkerContext,
    mode: ConsumeMode,
    queue: Queue,
    poller: &'a ControlPoller,
    dispatcher: Dispatcher<InFlightDelivery>,
    concurrency_groups: ConcurrencyGroups<InFlightDelivery>,
    prefetch: PrefetchController,
    finalizer: DeliveryFinalizer,
    acknowledger: Acknowledger,
    tasks: JoinSet<JobOutcome>,
    jobs: HashMap<task::Id, Job>,
    /// Has an entry for each waiting or running run id. Its value lists further deliveries of that id, which wait for
    /// the first without occupying a slot.
    duplicates_by_active_id: HashMap<String, Vec<ReceivedRun>>,
    /// `Some` while the loop drains: it starts no job, and exits with this reason once no run is active.
    drain_reason: Option<ExitReason>,
    ignore_quarantine_until: Instant,
    /// The revision of the cancel requests against which every waiting run was checked.
    checked_cancel_revision: Option<u64>,
}

impl<'a> ConsumeLoop<'a> {
    pub fn new(context: &'a WorkerContext, mode: ConsumeMode, poller: &'a ControlPoller) -> Self {
        let WorkerContext { project, broker, executor, options, .. } = context;
        let concurrency = if mode == ConsumeMode::Work { options.concurrency } else { 1 };
        let dispatcher = Dispatcher::new(&executor.datasources(), concurrency);
        let queue = mode.select_queue(&options.queue_name);
        let (queue_name, source_queue) = (options.queue_name.clone(), queue.format_name(project));
        Self {
            context,
            mode,
            queue,
            poller,
            prefetch: PrefetchController::new(dispatcher.count_slots()),
            dispatcher,
            concurrency_groups: ConcurrencyGroups::new(executor.clone()),
            finalizer: DeliveryFinalizer::new(executor.clone(), &**broker, project, queue_name, source_queue),
            acknowledger: Acknowledger::start(broker.clone()),
            tasks: JoinSet::new(),
            jobs: HashMap::new(),
            duplicates_by_active_id: HashMap::new(),
            drain_reason: None,
            ignore_quarantine_until: Instant::now(),
            checked_cancel_revision: None,
        }
    }

    /// Keeps the loop from draining for the quarantine queue during the next `delay`.
    pub fn with_quarantine_delay(self, delay: Duration) -> Self {
        Self { ignore_quarantine_until: Instant::now() + delay, ..self }
    }

    pub async fn run(mut self, shutdown: &CancellationToken) -> ExitReason {
        if shutdown.is_cancelled() {
            return ExitReason::Shutdown;
        }
        let mut subscription =
            Subscription::open(self.context.broker.clone(), self.queue.clone(), self.dispatcher.count_slots());
        let mut ticker = tokio::time::interval(TICK_INTERVAL);
        ticker.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let (mut idle_tick_count, mut needs_cancel_poll) = (0, false);
        let exit_reason = loop {
            tokio::select! {
                Some(DeliveryBatch { handle, deliveries }) = subscription.receive_batch() => {
                    idle_tick_count = 0;
                    for delivery in deliveries {
                        self.on_delivery(InFlightDelivery { delivery, handle: handle.clone() });
                    }
                }
                Some(join_result) = self.tasks.join_next_with_id() => self.on_job_finished(join_result),
                Some(result) = self.concurrency_groups.receive_check_result() => {
                    self.concurrency_groups.apply_check_result(result);
                }
                () = self.poller.cancel_requests().wait_until_current(), if needs_cancel_poll => {}
                () = shutdown.cancelled(), if self.drain_reason != Some(ExitReason::Shutdown) => {
                    self.drain_reason = Some(ExitReason::Shutdown);
                }
                _ = ticker.tick() => {
                    self.on_tick();
                    let is_idle = !self.has_active_runs() && self.acknowledger.is_idle() && subscription.is_connected();
                    idle_tick_count = if is_idle && self.is_queue_exhausted().await { idle_tick_count + 1 } else { 0 };
                    if idle_tick_count >= IDLE_TICKS_BEFORE_EXIT {
                        let has_rejections = self.acknowledger.has_rejected_publishes();
                        break if has_rejections { ExitReason::PublishRejected } else { ExitReason::Idle };
                    }
                }
            }
            let now = Instant::now();
            self.enqueue_released_runs();
            needs_cancel_poll = self.dispatcher.has_waiting_runs() && !self.poller.cancel_requests().check_current();
            self.skip_cancelled_runs(now);
            if !needs_cancel_poll {
                self.start_jobs(now);
            }
            if self.drain_reason.is_some() || self.prefetch.is_scanning() {
                self.requeue_blocked_runs(now);
            }
            subscription.set_prefetch(self.update_prefetch(now));
            if let Some(exit_reason) = self.drain_reason.filter(|_| !self.has_active_runs()) {
                break exit_reason;
            }
        };
        self.acknowledger.flush().await;
        subscription.close().await;
        let _ = tokio::time::timeout(WAIT_LIST_CLOSE_TIMEOUT, self.concurrency_groups.close()).await;
        exit_reason
    }

    fn on_delivery(&mut self, in_flight: InFlightDelivery) {
        let delivery = &in_flight.delivery;
        let mut headers = delivery.headers.clone();
        // The worker that received it before may have died after its commit.
        headers.is_in_doubt |= delivery.redelivery_count > 0;
        if self.mode == ConsumeMode::Quarantine {
            headers.crashes += delivery.redelivery_count;
        }
        match decode_delivery(&*self.context.broker, &delivery.body, headers) {
            Ok(run) => {
                let now = Instant::now();
                self.prefetch.record_arrival(&run.message.id, delivery.body.len(), now);
                self.route_run(ReceivedRun::new(run, in_flight, now));
            }
            Err(error) => {
                let publishes = self.finalizer.reject_delivery(&delivery.body, &delivery.headers, error, clock::now());
                self.acknowledger.settle_delivery(in_flight, publishes);
            }
        }
    }

    /// Defers `received` behind an active run with the same id, quarantines it, skips it, or enqueues it for a slot.
    fn route_run(&mut self, received: ReceivedRun) {
        let run_id = &received.run.message.id;
        if let Some(duplicates) = self.duplicates_by_active_id.get_mut(run_id) {
            return duplicates.push(received);
        }
        if self.mode == ConsumeMode::Work && received.in_flight.delivery.redelivery_count >= QUARANTINE_THRESHOLD {
            log_quarantined(&received.run);
            return self.move_to_queue(received, Queue::Quarantine(self.context.options.queue_name.clone()));
        }
        self.duplicates_by_active_id.insert(run_id.clone(), Vec::new());
        self.admit_or_skip(received);
    }

    fn admit_or_skip(&mut self, mut received: ReceivedRun) {
        match admit_run(&received.run, self.poller.cancel_requests(), clock::now()) {
            Admission::Start => {
                self.dispatcher.prepare_run(&mut received);
                // A quarantined run that is blocked returns to the work queue, so that it does not hold up the worker.
                let runnable = match self.mode {
                    ConsumeMode::Work => self.concurrency_groups.add_run(received),
                    ConsumeMode::Quarantine => Some(received),
                };
                runnable.into_iter().for_each(|received| self.dispatcher.enqueue_run(received));
                self.enqueue_released_runs();
            }
            Admission::Skip(disposition) => self.finalize_run(received, disposition, None),
        }
    }

    fn enqueue_released_runs(&mut self) {
        self.concurrency_groups.take_released().into_iter().for_each(|received| self.dispatcher.enqueue_run(received));
    }

    /// Repeats the admission of the waiting runs that were cancelled since.
    fn skip_cancelled_runs(&mut self, now: Instant) {
        let cancel_requests = self.poller.cancel_requests();
        let revision = Some(cancel_requests.get_revision());
        if std::mem::replace(&mut self.checked_cancel_revision, revision) == revision {
            return;
        }
        let is_cancelled =
            |received: &ReceivedRun| received.run.rejection().is_none() && cancel_requests.contains(&received.run);
        let mut cancelled_runs = self.concurrency_groups.remove_parked(is_cancelled);
        self.enqueue_released_runs();
        for received in self.dispatcher.remove_waiting_runs(now, |received, _| is_cancelled(received)) {
            self.concurrency_groups.finish_run(&received);
            cancelled_runs.push(ReceivedRun { membership: None, ..received });
        }
        cancelled_runs.into_iter().for_each(|received| self.admit_or_skip(received));
        self.enqueue_released_runs();
    }

    fn start_jobs(&mut self, now: Instant) {
        while self.drain_reason.is_none()
            && let Some((slot, mut members)) = self.dispatcher.take_next_job(now)
        {
            let groups = &mut self.concurrency_groups;
            self.dispatcher
                .add_followers(slot, &mut members, |member, can_join| groups.take_follower(member, can_join));
            let (task_id, job) = Job::spawn(self.context, &mut self.tasks, slot, members);
            self.jobs.insert(task_id, job);
        }
    }

    fn on_job_finished(&mut self, join_result: Result<(task::Id, JobOutcome), JoinError>) {
        let task_id = join_result.as_ref().map_or_else(JoinError::id, |(task_id, _)| *task_id);
        let Some(Job { mut members, slot, tracker, .. }) = self.jobs.remove(&task_id) else { return };
        let now = Instant::now();
        let (duration, member_count) = (now - slot.started_at, members.len());
        let outcome =
            join_result.map_or_else(|panic| JobOutcome::from_panic(panic, member_count), |(_, outcome)| outcome);
        let results = match outcome {
            JobOutcome::Finished(results) => results,
            JobOutcome::GroupFailed(error) => {
                self.checked_cancel_revision = None;
                let keyed_members = self.dispatcher.split_failed_group(slot, members, error, now);
                return keyed_members.into_iter().for_each(|member| self.concurrency_groups.return_run(member, false));
            }
        };
        if matches!(&results[..], [Err(error)] if error.class == ErrorClass::Blocked)
            && let Some(member) = members.pop_if(|member| member.membership.is_some())
        {
            self.dispatcher.finish_blocked_run(slot);
            self.checked_cancel_revision = None;
            return self.concurrency_groups.return_run(member, true);
        }
        match &members[..] {
            [member] => self.dispatcher.finish_single_run(slot, member, duration),
            _ => self.dispatcher.finish_group(slot, member_count, duration),
        }
        if duration < SLOW_JOB_THRESHOLD {
            self.prefetch.record_fast_job(member_count, now);
        }
        let attempt = tracker.finish(duration, member_count);
        for (member, result) in members.into_iter().zip(results) {
            self.concurrency_groups.finish_run(&member);
            let disposition = Disposition::from_result(&member.run, result, fastrand::f64());
            self.finalize_run(member, disposition, Some(attempt));
        }
    }

    /// Settles `received`, and routes the duplicates that were waiting for it.
    fn finalize_run(&mut self, mut received: ReceivedRun, disposition: Disposition, attempt: Option<AttemptSummary>) {
        let mut duplicates = self.duplicates_by_active_id.remove(&received.run.message.id).unwrap_or_default();
        duplicates.retain(|duplicate| !duplicate.in_flight.is_revoked());
        // If the broker revoked the delivery during the attempt and redelivered it here, settle the redelivery instead.
        if let Some(index) =
            duplicates.iter().position(|duplicate| duplicate.in_flight.is_same_message(&received.in_flight))
            && received.in_flight.is_revoked()
        {
            received = duplicates.remove(index);
        }
        let ReceivedRun { run, in_flight, .. } = received;
        let publishes = self.finalizer.finalize_run(&run, &in_flight.delivery.body, disposition, attempt, clock::now());
        self.acknowledger.settle_delivery(in_flight, publishes);
        for duplicate in duplicates {
            self.route_run(ReceivedRun { waiting_since: Instant::now(), ..duplicate });
        }
    }

    /// Returns the waiting runs that will not start soon to the broker, together with their duplicates.
    fn requeue_blocked_runs(&mut self, now: Instant) {
        let (is_draining, is_scanning) = (self.drain_reason.is_some(), self.prefetch.is_scanning());
        let should_requeue = |received: &ReceivedRun, is_behind_long_job: bool| {
            is_draining
                || (is_scanning && is_behind_long_job)
                || now - received.waiting_since > MAX_SLOT_WAIT
                || received.in_flight.is_revoked()
        };
        let groups = &mut self.concurrency_groups;
        let waiting_runs = self.dispatcher.remove_waiting_runs(now, should_requeue).into_iter();
        let mut removed: Vec<_> = waiting_runs.flat_map(|received| groups.remove_with_followers(received)).collect();
        if is_draining {
            removed.extend(groups.remove_parked(|_| true));
        } else if is_scanning {
            removed.extend(groups.remove_overflow());
        }
        self.requeue_runs(removed);
    }

    /// Takes the runs that no longer need to wait for their concurrency key out of their groups.
    fn review_parked_runs(&mut self) {
        let revoked_runs = self.concurrency_groups.remove_parked(|received| received.in_flight.is_revoked());
        self.requeue_runs(revoked_runs);
        let (cancel_requests, now) = (self.poller.cancel_requests(), clock::now());
        let is_rejected = |received: &ReceivedRun| find_rejection(&received.run, cancel_requests, now).is_some();
        for received in self.concurrency_groups.remove_parked(is_rejected) {
            self.admit_or_skip(received);
        }
    }

    fn requeue_runs(&mut self, runs: Vec<ReceivedRun>) {
        for received in runs {
            let duplicates = self.duplicates_by_active_id.remove(&received.run.message.id).unwrap_or_default();
            self.prefetch.record_requeue(&received.run.message.id);
            for received in std::iter::once(received).chain(duplicates) {
                self.move_to_queue(received, self.queue.clone());
            }
        }
    }

    /// Moves a run that has not started to the end of `queue`. Publishing a copy resets its redelivery count.
    fn move_to_queue(&self, ReceivedRun { run, in_flight, .. }: ReceivedRun, queue: Queue) {
        let copy = OutgoingMessage::new(queue, in_flight.delivery.body.clone(), run.build_current_headers());
        self.acknowledger.settle_delivery(in_flight, PendingPublishes::from_forward(copy));
    }

    fn update_prefetch(&mut self, now: Instant) -> usize {
        if self.drain_reason.is_some() {
            return 0;
        }
        let base_prefetch = match self.mode {
            ConsumeMode::Work => {
                let is_blocked = self.dispatcher.is_head_of_line_blocked(now)
                    || (self.concurrency_groups.has_overflow() && !self.prefetch.is_draining_quickly());
                self.prefetch.update_prefetch(self.jobs.len(), is_blocked, now)
                    + self.prefetch.round_extra_prefetch(self.concurrency_groups.compute_extra_prefetch())
            }
            ConsumeMode::Quarantine => 1,
        };
        base_prefetch + self.acknowledger.compute_extra_prefetch()
    }

    fn on_tick(&mut self) {
        self.dispatcher.update_datasources(&self.context.executor.datasources());
        let now = Instant::now();
        self.requeue_blocked_runs(now);
        self.review_parked_runs();
        self.monitor_running_jobs(now);
        if self.mode == ConsumeMode::Work && self.drain_reason != Some(ExitReason::Shutdown) {
            self.drain_reason = self.should_drain_for_quarantine(now).then_some(ExitReason::QuarantinePending);
        }
    }

    /// Applies cancel requests and reports progress. Groups are skipped, because they time out within a second.
    fn monitor_running_jobs(&mut self, now: Instant) {
        if !self.jobs.is_empty() {
            // A job may still be waiting for a connection or a lock, and must be stopped before `cancel` returns.
            self.poller.cancel_requests().check_current();
        }
        for job in self.jobs.values_mut() {
            let [ReceivedRun { run, in_flight, .. }] = &job.members[..] else { continue };
            if self.poller.cancel_requests().contains(run) {
                job.cancel.cancel();
            }
            if (now - job.slot.started_at > SLOW_JOB_THRESHOLD || self.mode == ConsumeMode::Quarantine)
                && let Some(report) = job.tracker.poll_report(run, &in_flight.delivery.body, now)
            {
                self.acknowledger.publish_report(report);
            }
        }
    }

    fn should_drain_for_quarantine(&self, now: Instant) -> bool {
        let can_drain_quickly = || self.jobs.values().all(|job| now - job.slot.started_at < MAX_JOB_AGE_FOR_DRAIN);
        now >= self.ignore_quarantine_until
            && self.poller.get_quarantine_wait().is_some_and(|wait| wait > MAX_QUARANTINE_WAIT || can_drain_quickly())
    }

    fn has_active_runs(&self) -> bool {
        !self.duplicates_by_active_id.is_empty()
    }

    /// Returns true if the broker has nothing more for this loop. A work loop without `until_idle` is never exhausted.
    async fn is_queue_exhausted(&self) -> bool {
        let check = async {
            match self.mode {
                ConsumeMode::Work => {
                    self.context.options.until_idle
                        && !self.acknowledger.has_rejected_publishes()
                        && self.poller.are_queues_empty().await
                }
                ConsumeMode::Quarantine => {
                    self.context.broker.get_depth(&self.queue).await.is_ok_and(|depth| depth.ready == 0)
                }
            }
        };
        tokio::time::timeout(IDLE_CHECK_TIMEOUT, check).await.unwrap_or(false)
    }
}
