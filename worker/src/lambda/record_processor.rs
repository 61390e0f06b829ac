//! Applies the delivery steps to one record: decode, admit, execute, decide, finalize.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use shared::broker::Broker;
use shared::clock;
use shared::protocol::concurrency::next_position;
use shared::protocol::report::Report;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::concurrency_group::ConcurrencyGroup;
use super::context::FunctionContext;
use super::deadline::Deadline;
use super::record::Record;
use super::record_action::{
    RecordAction, RecordOutcome, classify_deadline_error, defer_record, needs_quarantine, postpone_record,
    quarantine_record,
};
use crate::cancellation::Cancellation;
use crate::delivery::{
    Admission, AttemptSummary, AttemptTracker, DeliveryFinalizer, Disposition, admit_run, decode_delivery,
    log_quarantined,
};
use crate::run_context::RunContext;

/// Caps the connections that a large batch opens, even if the datasource has no `max_connections`.
const MAX_CONNECTIONS_PER_DATASOURCE: usize = 16;
/// How often a running attempt checks for a cancel request and reports its progress.
const MONITOR_INTERVAL: Duration = Duration::from_millis(500);

/// A permit for one connection of a datasource.
struct ExecutionPermit<'a> {
    /// `None` if the datasource is unknown, which the attempt then reports as its error.
    _permit: Option<SemaphorePermit<'a>>,
    /// True if the run waited for the permit, and so has less than the whole execution budget.
    is_late_start: bool,
}

/// Processes the records of one invocation.
pub struct RecordProcessor<'a> {
    context: &'a FunctionContext,
    broker: &'a dyn Broker,
    deadline: Deadline,
    /// Runs wait here instead of in the session pool, where the wait would count against their timeout.
    semaphore_by_datasource: HashMap<String, Semaphore>,
    /// By datasource and concurrency key.
    concurrency_groups: Mutex<HashMap<(String, String), Arc<ConcurrencyGroup>>>,
}

impl<'a> RecordProcessor<'a> {
    pub fn new(context: &'a FunctionContext, broker: &'a dyn Broker, deadline: Deadline) -> Self {
        let datasources = context.executor.datasources();
        let semaphores = datasources.iter().map(|datasource| {
            (datasource.name.clone(), Semaphore::new(datasource.max_connections.min(MAX_CONNECTIONS_PER_DATASOURCE)))
        });
        Self {
            context,
            broker,
            deadline,
            semaphore_by_datasource: semaphores.collect(),
            concurrency_groups: Mutex::default(),
        }
    }

    /// Calls `on_progress` with each `Running` report while the attempt executes.
    pub async fn process_record(&self, record: &Record, on_progress: impl Fn(Report)) -> RecordOutcome {
        if !record.remaining_delay.is_zero() {
            return defer_record(record);
        }
        let finalizer = self.create_finalizer(record);
        let run = match decode_delivery(self.broker, &record.body, record.build_effective_headers()) {
            Ok(run) => Arc::new(run),
            Err(error) => {
                let publishes = finalizer.reject_delivery(&record.body, &record.headers, error, clock::now());
                return RecordOutcome::new(publishes, RecordAction::Delete);
            }
        };
        let (disposition, attempt) = match admit_run(&run, &self.context.cancel_requests, clock::now()) {
            Admission::Skip(disposition) => (disposition, None),
            Admission::Start if needs_quarantine(record, &run) => {
                log_quarantined(&run);
                return quarantine_record(record, &run);
            }
            Admission::Start => match self.execute_in_group(record, &run, on_progress).await {
                Some(outcome) => outcome,
                None => {
                    let publishes =
                        finalizer.finalize_run(&run, &record.body, Disposition::Release, None, clock::now());
                    return postpone_record(publishes);
                }
            },
        };
        let action = RecordAction::from_disposition(record, &disposition);
        RecordOutcome::new(finalizer.finalize_run(&run, &record.body, disposition, attempt, clock::now()), action)
    }

    /// Deletes this invocation's wait list entries.
    pub async fn close_concurrency_groups(&self) {
        let groups = std::mem::take(&mut *self.concurrency_groups.lock());
        join_all(groups.values().map(|group| group.close())).await;
    }

    /// Returns `None` if the run is still waiting for its concurrency key at [`Deadline::start_deadline`].
    async fn execute_in_group(
        &self,
        record: &Record,
        run: &Arc<RunContext>,
        on_progress: impl Fn(Report),
    ) -> Option<(Disposition, Option<AttemptSummary>)> {
        let Some(concurrency) = run.concurrency().filter(|_| run.may_start()) else {
            return Some(self.execute_with_permit(record, run, false, on_progress).await);
        };
        let group_id = (run.message.target_datasource().to_owned(), concurrency.key.clone());
        let create_group = || Arc::new(ConcurrencyGroup::new(concurrency.limit));
        let group = self.concurrency_groups.lock().entry(group_id).or_insert_with(create_group).clone();
        let (position, waiting_since) = (run.headers.position.unwrap_or_else(next_position), Instant::now());
        let start_deadline = self.deadline.start_deadline();
        let admission = timeout_at(start_deadline, group.acquire_admission()).await;
        let mut blocked_count = 0;
        while admission.is_ok()
            && Instant::now() < start_deadline
            && let wait = group.wait_for_older_runs(&self.context.executor, run, position, blocked_count)
            && let Ok(_running) = timeout_at(start_deadline, wait).await
        {
            let has_waited = waiting_since.elapsed() > MONITOR_INTERVAL;
            match self.execute_with_permit(record, run, has_waited, &on_progress).await {
                (Disposition::Release, _) => blocked_count += 1,
                outcome => return Some(outcome),
            }
        }
        run.set_position(position);
        None
    }

    fn create_finalizer(&self, record: &Record) -> DeliveryFinalizer {
        let FunctionContext { project, executor, .. } = self.context;
        DeliveryFinalizer::new(
            executor.clone(),
            self.broker,
            project,
            record.queue_name.clone(),
            record.source_queue.clone(),
        )
    }

    async fn execute_with_permit(
        &self,
        record: &Record,
        run: &Arc<RunContext>,
        has_waited: bool,
        on_progress: impl Fn(Report),
    ) -> (Disposition, Option<AttemptSummary>) {
        let Some(mut permit) = self.acquire_permit(run).await else { return (Disposition::Release, None) };
        permit.is_late_start |= has_waited;
        if timeout_at(self.deadline.start_deadline(), self.context.cancel_requests.wait_until_current()).await.is_err()
        {
            return (Disposition::Release, None);
        }
        // The run may have been cancelled or have expired while it waited.
        if let Admission::Skip(disposition) = admit_run(run, &self.context.cancel_requests, clock::now()) {
            return (disposition, None);
        }
        let (disposition, attempt) = self.execute_attempt(record, run, permit, on_progress).await;
        (disposition, Some(attempt))
    }

    /// Returns `None` if no permit becomes available before [`Deadline::start_deadline`].
    async fn acquire_permit(&self, run: &RunContext) -> Option<ExecutionPermit<'_>> {
        let Some(semaphore) = self.semaphore_by_datasource.get(&*run.message.datasource) else {
            return Some(ExecutionPermit { _permit: None, is_late_start: false });
        };
        if let Ok(permit) = semaphore.try_acquire() {
            return Some(ExecutionPermit { _permit: Some(permit), is_late_start: false });
        }
        let start_deadline = self.deadline.start_deadline();
        let permit = timeout_at(start_deadline, semaphore.acquire()).await.ok()?.ok();
        (Instant::now() < start_deadline).then_some(ExecutionPermit { _permit: permit, is_late_start: true })
    }

    async fn execute_attempt(
        &self,
        record: &Record,
        run: &Arc<RunContext>,
        permit: ExecutionPermit<'_>,
        on_progress: impl Fn(Report),
    ) -> (Disposition, AttemptSummary) {
        let (started_at, mut tracker, cancel) = (Instant::now(), AttemptTracker::start(), CancellationToken::new());
        let run_timeout = run.message.timeout.0;
        let remaining_budget = self.deadline.execution_deadline().saturating_duration_since(started_at);
        let cancellation =
            Cancellation::new(run_timeout.min(remaining_budget), CancellationToken::new(), cancel.clone());
        let (executor, task_run) = (self.context.executor.clone(), run.clone());
        let mut task =
            AbortOnDropHandle::new(tokio::spawn(async move { executor.execute(&task_run, &cancellation).await }));
        if record.is_quarantined {
            // The attempt may crash the process, and the log must then identify the run.
            tracker.log_start(run);
            shared::telemetry::flush_logs();
        }
        let mut result = loop {
            if let Ok(join_result) = timeout(MONITOR_INTERVAL, &mut task).await {
                break join_result.unwrap_or_else(|panic| Err(panic.into()));
            }
            if self.context.cancel_requests.contains(run) {
                cancel.cancel();
            }
            if let Some(report) = tracker.poll_report(run, &record.body, Instant::now().into_std()) {
                on_progress(report);
            }
        };
        let duration = started_at.elapsed();
        if remaining_budget < run_timeout && duration >= remaining_budget {
            let budget = self.deadline.execution_budget;
            result = result.map_err(|error| classify_deadline_error(error, permit.is_late_start, budget));
        }
        (Disposition::from_result(run, result, fastrand::f64()), tracker.finish(duration, 1))
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use serde_json::{Value, json};
    use shared::broker::{Queue, QueueName};
    use shared::protocol::report::Event;

    use super::*;
    use crate::test_support::{build_body, build_unknown_headers, load_settings};

    fn build_record(fields: Value) -> Record {
        Record { body: build_body(fields).into(), headers: build_unknown_headers(), ..Record::default() }
    }

    /// Processes `record` against an empty SQLite database.
    async fn process_record(record: &Record) -> RecordOutcome {
        let (settings, _directory) = load_settings("[datasources.db]\nurl = 'sqlite:db.db'");
        let (context, broker) = (FunctionContext::new(&settings), shared::broker::open(&settings).unwrap());
        let processor = RecordProcessor::new(&context, &*broker, Deadline::new(900_000, clock::now()));
        let stop = CancellationToken::new();
        tokio::select! {
            outcome = processor.process_record(record, drop) => outcome,
            () = context.cancel_requests.run_poll_loop(&*broker, &stop) => unreachable!(),
        }
    }

    #[tokio::test]
    async fn unsupported_feature_becomes_a_reported_dead_letter_with_unchanged_bytes() {
        let record = build_record(json!({"v": 2, "requires": ["time_travel"], "sql": "select 1"}));
        let RecordOutcome { publishes, action } = process_record(&record).await;
        let (dead_letter, report) = (publishes.forward.unwrap(), publishes.report.unwrap());
        assert_eq!(
            (action, dead_letter.queue, dead_letter.body),
            (RecordAction::Delete, Queue::DeadLetter, record.body)
        );
        assert_eq!((dead_letter.headers.attempts, dead_letter.headers.unknown), (0, record.headers.unknown));
        let error = dead_letter.headers.error.unwrap();
        assert!(error.contains("`time_travel`"), "{error}");
        assert_eq!((report.id.as_str(), report.event), ("run-1", Event::Dead { error }));
    }

    #[tokio::test]
    async fn retry_redelivers_the_record_and_publishes_only_a_report() {
        let record = build_record(json!({"sql": "select * from missing", "retry": {"permanent": true}}));
        let RecordOutcome { publishes, action } = process_record(&record).await;
        assert_matches!((action, publishes.forward), (RecordAction::Redeliver(_), None));
        assert_matches!(publishes.report.unwrap().event, Event::Retrying { .. });
    }

    #[tokio::test]
    async fn unknown_headers_survive_retries_quarantine_and_dead_letters() {
        let queue_name = QueueName::default();
        for (retry, redelivery_count, expected_queue, expected_attempts) in [
            (json!({"permanent": true, "initial": "20h", "max": "20h"}), 0, Queue::Work(queue_name.clone()), 1),
            (json!({"attempts": 3}), 3, Queue::Quarantine(queue_name.clone()), 2),
            (json!({"attempts": 3}), 2, Queue::DeadLetter, 3),
        ] {
            let record =
                Record { redelivery_count, ..build_record(json!({"sql": "select * from missing", "retry": retry})) };
            let forward = process_record(&record).await.publishes.forward.unwrap();
            assert_eq!((forward.queue, forward.headers.attempts), (expected_queue, expected_attempts));
            assert_eq!((forward.body, forward.headers.unknown), (record.body, record.headers.unknown));
        }
    }
}
