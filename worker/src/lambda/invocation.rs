//! One invocation: processes the records of a batch concurrently, and settles each one when it finishes.

use std::time::Duration;

use futures_util::future::join_all;
use itertools::Itertools;
use shared::broker::sqs::SqsBroker;
use tokio::sync::mpsc;
use tokio::time::{timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::context::FunctionContext;
use super::deadline::Deadline;
use super::record::Record;
use super::record_processor::RecordProcessor;
use super::settlement::{Settlement, set_visibility_timeout, settle_records};

/// The difference between the visibility timeouts of consecutive records in a staggered batch.
const STAGGER_INTERVAL: Duration = Duration::from_secs(5);
const MAX_STAGGER_STEPS: u32 = 100;

pub struct Invocation<'a> {
    context: &'a FunctionContext,
    broker: &'a SqsBroker,
    records: &'a [Record],
    deadline: Deadline,
}

impl<'a> Invocation<'a> {
    pub fn new(context: &'a FunctionContext, broker: &'a SqsBroker, records: &'a [Record], deadline: Deadline) -> Self {
        Self { context, broker, records, deadline }
    }

    /// Returns, for each record, whether Lambda may delete it.
    pub async fn run(self) -> Vec<bool> {
        let mut is_deletable = vec![false; self.records.len()];
        let (sender, receiver) = mpsc::unbounded_channel();
        let all_settled = CancellationToken::new();
        let settle = async {
            settle_records(self.broker, self.records, receiver, &mut is_deletable).await;
            all_settled.cancel();
        };
        self.context.cancel_requests.invalidate();
        let poll_cancel_requests = self.context.cancel_requests.run_poll_loop(self.broker, &all_settled);
        let invocation = async { tokio::join!(self.process_records(sender), settle, poll_cancel_requests) };
        if timeout_at(self.deadline.response_deadline(), invocation).await.is_err() {
            tracing::warn!("the invocation reached its deadline; unsettled records will be redelivered");
        }
        is_deletable
    }

    /// Drops `settlements` on return, which ends [`settle_records`].
    async fn process_records(&self, settlements: mpsc::UnboundedSender<Settlement>) {
        let prepare =
            async { tokio::join!(self.context.cancel_requests.wait_until_current(), self.stagger_redelivery()) };
        let _ = timeout(self.deadline.execution_budget / 4, prepare).await;
        let processor = RecordProcessor::new(self.context, self.broker, self.deadline);
        let process_record = async |(record_index, record): (usize, &Record)| {
            let on_progress = |report| drop(settlements.send(Settlement::from_progress_report(report)));
            let outcome = processor.process_record(record, on_progress).await;
            let _ = settlements.send(Settlement::from_outcome(record_index, outcome));
        };
        let records =
            self.records.iter().enumerate().sorted_by_key(|(_, record)| record.headers.position.unwrap_or(i64::MAX));
        join_all(records.map(process_record)).await;
        processor.close_concurrency_groups().await;
    }

    /// If any record is a redelivery, staggers the visibility timeouts, so that after a crash the records arrive in
    /// separate batches.
    async fn stagger_redelivery(&self) {
        if self.records.len() < 2 || self.records.iter().all(|record| record.redelivery_count == 0) {
            return;
        }
        let requests = self.records.iter().zip((1..=MAX_STAGGER_STEPS).cycle()).map(|(record, step)| {
            set_visibility_timeout(
                self.broker,
                record,
                self.deadline.time_until_response() + STAGGER_INTERVAL * (step + 1),
            )
        });
        join_all(requests).await;
    }
}
