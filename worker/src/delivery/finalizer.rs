//! Turns a disposition into its log line, metrics, spans, report and forwarded copy.

use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use shared::broker::{Broker, OutgoingMessage, PublishOperation, Queue, QueueName, start_publish_span};
use shared::protocol::headers::Headers;
use shared::protocol::report::Report;
use shared::telemetry::trace::{Span, parse_trace_id};

use super::attempt::AttemptSummary;
use super::disposition::Disposition;
use super::logs::{log_disposition, log_rejected};
use super::metrics::record_metrics;
use super::publishes::PendingPublishes;
use super::rejected_message::RejectedMessage;
use super::report::{build_rejection_report, build_report};
use super::spans::{set_outcome_attributes, set_run_attributes};
use crate::error::RunError;
use crate::executor::Executor;
use crate::run_context::RunContext;

/// Finalizes the deliveries of one queue.
pub struct DeliveryFinalizer {
    executor: Arc<Executor>,
    messaging_system: &'static str,
    project: String,
    /// The task queue to which retries and redrives return.
    queue_name: QueueName,
    /// The broker's name for the queue that the deliveries come from.
    source_queue: String,
}

impl DeliveryFinalizer {
    pub fn new(
        executor: Arc<Executor>,
        broker: &dyn Broker,
        project: &str,
        queue_name: QueueName,
        source_queue: String,
    ) -> Self {
        Self { executor, messaging_system: broker.system_name(), project: project.to_owned(), queue_name, source_queue }
    }

    /// Finalizes `run`, whose original bytes are `body`. `attempt` is `None` if the run was not started.
    pub fn finalize_run(
        &self,
        run: &RunContext,
        body: &Bytes,
        disposition: Disposition,
        attempt: Option<AttemptSummary>,
        now: Timestamp,
    ) -> PendingPublishes {
        // Looking up the receipt of a run that may not start does not count as an attempt.
        let is_rejected = matches!(disposition, Disposition::DeadLetter { .. } | Disposition::Cancelled);
        let attempt = attempt.filter(|_| run.may_start() || !is_rejected);
        let started_at = attempt.map(|attempt| attempt.started_at);
        log_disposition(run, &disposition, attempt);
        record_metrics(&run.message.task, &disposition, attempt);
        let mut forward =
            disposition.build_forward(body, &run.build_current_headers(), attempt.is_some(), &self.queue_name, now);
        let span_start = started_at.unwrap_or(now);
        if let Some(mut span) =
            Span::start_process(self.messaging_system, &self.source_queue, Some(&run.message), &run.headers, span_start)
        {
            set_run_attributes(&mut span, run, body.len(), &disposition, attempt, &self.executor.datasources());
            self.propagate_trace(span, forward.as_mut());
        }
        let committed_at = disposition.completion().and_then(|completion| completion.committed_at);
        let committed_by = disposition.completion().and_then(|completion| completion.committed_by.clone());
        let report = build_report(run, body, started_at, now, disposition.into_event(now));
        PendingPublishes { forward, report: Some(Report { committed_at, committed_by, ..report }) }
    }

    /// Turns a `body` that failed to decode with `error` into a dead letter, with its bytes unchanged.
    pub fn reject_delivery(
        &self,
        body: &Bytes,
        headers: &Headers,
        error: shared::Error,
        now: Timestamp,
    ) -> PendingPublishes {
        let rejected = RejectedMessage::new(body, &error);
        // `RunError` redacts and truncates the text.
        let error = RunError::permanent(error).to_string();
        log_rejected(rejected.identity.id(), body.len(), headers, &error);
        let disposition = Disposition::DeadLetter { error };
        record_metrics(rejected.task_label(), &disposition, None);
        let mut forward = disposition.build_forward(body, headers, false, &self.queue_name, now);
        if let Some(mut span) = Span::start_process(self.messaging_system, &self.source_queue, None, headers, now) {
            span.set_body_attributes(body);
            set_outcome_attributes(&mut span, &disposition);
            self.propagate_trace(span, forward.as_mut());
        }
        let report = build_rejection_report(&rejected, body, headers, now, disposition.into_event(now));
        PendingPublishes { forward, report }
    }

    /// Makes a dead letter a child of `span`. A retry keeps the parent that it has, so that attempts are siblings.
    fn propagate_trace(&self, span: Span, forward: Option<&mut OutgoingMessage>) {
        let Some(forward) = forward else { return };
        if forward.queue == Queue::DeadLetter {
            span.inject_context(&mut forward.headers);
            start_publish_span(PublishOperation::Send, self.messaging_system, &self.project, forward);
        } else if forward.headers.traceparent.as_deref().and_then(parse_trace_id).is_none() {
            span.inject_context(&mut forward.headers);
        }
    }
}
