//! The loop that records the report queue in history.
//!
//! A message is acknowledged only after its reports are committed. Recording a report twice changes nothing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use shared::broker::{Consumer, Delivery, Queue};
use shared::clock::now;
use shared::failpoint::fail_point;
use shared::telemetry::LogRateLimiter;
use shared::text::truncate;
use tokio_util::sync::CancellationToken;

use super::completion_logger::CompletionLogger;
use super::republisher::republish_lost_runs;
use super::retry_backoff::RetryBackoff;
use super::state::SchedulerState;
use super::undecoded_reports::{ReportBatch, StorageQuota, replay_undecoded_reports, save_undecoded_reports};
use crate::engine::reports::{QueueProgress, record_reports};
use crate::error::Result;

/// In messages, each of which may hold hundreds of reports.
const PREFETCH_COUNT: usize = 256;
const REPORTS_PER_TRANSACTION: usize = 2500;
/// The interval between heartbeats, and between searches for lost runs.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
/// The consumer has caught up if its last report is younger than this.
const MAX_CAUGHT_UP_LAG: Duration = Duration::from_secs(2);
/// Long enough for the messages that the broker has already sent to arrive.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(50);
/// A decoding error may quote its input.
const MAX_LOGGED_ERROR_BYTES: usize = 500;

pub async fn run_report_consumer_loop(state: Arc<SchedulerState>, shutdown: CancellationToken) -> Result<()> {
    let broker = state.context.broker()?;
    let mut report_consumer = ReportConsumer::new(&state, &shutdown);
    report_consumer.replay_stored_reports().await?;
    let mut broker_backoff = RetryBackoff::new("read reports", &shutdown);
    while !shutdown.is_cancelled() {
        let opened = broker.consume(&Queue::Reports, PREFETCH_COUNT).await.map_err(Into::into);
        if let Some(consumer) = broker_backoff.handle_result(opened).await? {
            broker_backoff.handle_result(report_consumer.consume_reports(&*consumer).await).await?;
        }
    }
    report_consumer.completion_logger.flush();
    Ok(())
}

enum RecordOutcome {
    CaughtUp,
    /// The reports were old, so newer ones are probably still queued.
    Lagging,
    /// Shutdown was requested while the store was unavailable. The deliveries must not be acknowledged.
    Interrupted,
}

struct ReportConsumer<'a> {
    state: &'a SchedulerState,
    shutdown: &'a CancellationToken,
    store_backoff: RetryBackoff<'a>,
    completion_logger: CompletionLogger,
    log_limiter: LogRateLimiter,
    undecoded_quota: StorageQuota,
    queue_progress: QueueProgress,
    last_heartbeat: Option<Instant>,
    last_lost_run_search: Option<Instant>,
}

impl<'a> ReportConsumer<'a> {
    fn new(state: &'a SchedulerState, shutdown: &'a CancellationToken) -> Self {
        Self {
            state,
            shutdown,
            store_backoff: RetryBackoff::new("record reports", shutdown),
            completion_logger: CompletionLogger::default(),
            log_limiter: LogRateLimiter::default(),
            undecoded_quota: StorageQuota::default(),
            queue_progress: QueueProgress::default(),
            last_heartbeat: None,
            last_lost_run_search: None,
        }
    }

    /// Runs before the first search for lost runs, since a stored report may show that a stale run has ended.
    async fn replay_stored_reports(&mut self) -> Result<()> {
        while !self.shutdown.is_cancelled() {
            let result = replay_undecoded_reports(&self.state.context, now()).await;
            match self.store_backoff.handle_result(result).await? {
                None => continue,
                Some(0) => {}
                Some(count) => tracing::info!("recorded {count} reports that an earlier version could not decode"),
            }
            break;
        }
        Ok(())
    }

    /// Consumes until the broker fails, or until shutdown is requested and the queue is empty.
    async fn consume_reports(&mut self, consumer: &dyn Consumer) -> Result<()> {
        let mut flush_requests = self.state.flush_requests.lock().await;
        loop {
            if restart_if_elapsed(&mut self.last_heartbeat) {
                self.store_backoff.handle_result(self.state.heartbeat.write(Some(now())).await).await?;
            }
            let is_stopping = self.shutdown.is_cancelled();
            let (deliveries, flush_request) = tokio::select! {
                biased;
                () = std::future::ready(()), if is_stopping => (consumer.receive(DRAIN_TIMEOUT).await?, None),
                request = flush_requests.recv() => (consumer.receive(DRAIN_TIMEOUT).await?, request),
                deliveries = consumer.receive(HEARTBEAT_INTERVAL) => (deliveries?, None),
                () = self.shutdown.cancelled() => continue,
            };
            if deliveries.is_empty() && is_stopping {
                return Ok(consumer.close().await?);
            }
            let is_caught_up = match self.record_deliveries(&deliveries).await? {
                RecordOutcome::CaughtUp => true,
                RecordOutcome::Lagging => false,
                RecordOutcome::Interrupted => return Ok(()),
            };
            if !deliveries.is_empty() {
                consumer.ack(deliveries).await?;
                fail_point("recorder.after_ack");
            }
            if is_caught_up && restart_if_elapsed(&mut self.last_lost_run_search) {
                self.republish_lost_runs().await?;
            }
            if let Some(request) = flush_request {
                request.send(()).ok();
            }
        }
    }

    async fn record_deliveries(&mut self, deliveries: &[Delivery]) -> Result<RecordOutcome> {
        let (mut batch, mut is_caught_up) = (ReportBatch::default(), deliveries.is_empty());
        for (index, delivery) in deliveries.iter().enumerate() {
            batch.add_message(&delivery.body);
            if batch.report_count() < REPORTS_PER_TRANSACTION && index + 1 < deliveries.len() {
                continue;
            }
            self.apply_undecoded_quota(&mut batch);
            // The deliveries are held during an outage of the store, because brokers count each redelivery and drop a
            // message after too many.
            while !self.try_commit_batch(&mut batch).await? {
                if self.shutdown.is_cancelled() {
                    return Ok(RecordOutcome::Interrupted);
                }
            }
            if let Some(last_report) = batch.reports.last() {
                is_caught_up = last_report.at > now() - MAX_CAUGHT_UP_LAG;
            }
            batch.reports.clear();
        }
        self.completion_logger.advance_period();
        Ok(if is_caught_up { RecordOutcome::CaughtUp } else { RecordOutcome::Lagging })
    }

    /// Drops the entries of `batch.undecoded` that exceed the quota, and logs both the retained and the dropped count.
    fn apply_undecoded_quota(&mut self, batch: &mut ReportBatch) {
        let Some(first) = batch.undecoded.first() else { return };
        let error = truncate(&first.error, MAX_LOGGED_ERROR_BYTES).replace(char::is_control, " ");
        let (received_count, now) = (batch.undecoded.len(), now());
        batch.undecoded.retain(|report| self.undecoded_quota.try_reserve(report.bytes.len(), now));
        let (retained_count, dropped_count) = (batch.undecoded.len(), received_count - batch.undecoded.len());
        if retained_count > 0 && self.log_limiter.try_acquire("retained").is_some() {
            tracing::warn!(
                "cannot decode {retained_count} reports; they are stored until an upgraded scheduler records them: \
                 {error}"
            );
        }
        if dropped_count > 0 && self.log_limiter.try_acquire("dropped").is_some() {
            tracing::warn!(
                "dropped {dropped_count} undecodable reports that exceed the size limit or the daily quota: {error}"
            );
        }
    }

    /// Stores and removes `batch.undecoded`, then records `batch.reports`. Returns false if the store failed.
    async fn try_commit_batch(&mut self, batch: &mut ReportBatch) -> Result<bool> {
        let context = &self.state.context;
        if !batch.undecoded.is_empty() {
            let result = save_undecoded_reports(context, &batch.undecoded, now()).await;
            if self.store_backoff.handle_result(result).await?.is_none() {
                return Ok(false);
            }
            batch.undecoded.clear();
        }
        if !batch.reports.is_empty() {
            let result = record_reports(context, &batch.reports, now()).await;
            let Some(recorded) = self.store_backoff.handle_result(result).await? else { return Ok(false) };
            self.completion_logger.log_runs(&recorded.ended_runs);
            self.queue_progress.merge(recorded.queue_progress);
            self.state.mark_activity();
        }
        Ok(true)
    }

    async fn republish_lost_runs(&mut self) -> Result<()> {
        let result = republish_lost_runs(&self.state.context, &self.queue_progress, now()).await;
        if let Some(count @ 1..) = self.store_backoff.handle_result(result).await? {
            tracing::warn!("republishing {count} runs that had no report within their timeout");
            self.state.mark_activity();
        }
        Ok(())
    }
}

/// If `last_time` is unset or at least `HEARTBEAT_INTERVAL` ago, sets it to the current time and returns true.
fn restart_if_elapsed(last_time: &mut Option<Instant>) -> bool {
    let has_elapsed = last_time.is_none_or(|time| time.elapsed() >= HEARTBEAT_INTERVAL);
    if has_elapsed {
        *last_time = Some(Instant::now());
    }
    has_elapsed
}
