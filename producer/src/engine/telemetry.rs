//! The spans and metrics of runs.

use std::time::Duration;

use jiff::Timestamp;
use shared::protocol::headers::Headers;
use shared::telemetry::metrics;
use shared::telemetry::trace::{self, Span, SpanKind};

use crate::model::{Run, RunOrigin, RunState};

/// Records the schedule lag of a new scheduled `run`, and starts the run's trace if it is due.
///
/// The trace of a trigger or rerun starts when the run is created. Other traces start when the run is released, because
/// a backfill stores more runs at once than the span exporter can buffer.
pub(super) fn instrument_save(run: &mut Run, now: Timestamp) {
    let is_new = run.stored_state.is_none();
    if is_new && run.origin == RunOrigin::Schedule && run.state != RunState::Skipped {
        metrics::record_schedule_lag(compute_lag(run.scheduled_for, now));
    }
    let is_new_request = is_new && matches!(run.origin, RunOrigin::Trigger | RunOrigin::Rerun);
    if run.traceparent.is_some() || !(is_new_request || run.needs_publish) {
        return;
    }
    let operation = match run.origin {
        RunOrigin::Schedule | RunOrigin::Parents => "schedule",
        RunOrigin::Trigger => "trigger",
        RunOrigin::Backfill => "backfill",
        RunOrigin::Rerun => "rerun",
        RunOrigin::External => return,
    };
    let mut headers = if is_new_request { trace::read_inherited_context() } else { Headers::default() };
    if let Some(mut span) = Span::start(format_args!("{operation} {}", run.task), SpanKind::Internal, &headers, now) {
        span.set_run_attributes(&run.id, &run.task);
        span.set_attribute("sqlstamp.scheduled_for", run.scheduled_for.to_string());
        span.inject_context(&mut headers);
    }
    run.traceparent = headers.traceparent;
}

/// Records the time from the fire time of a scheduled `run` to its first attempt, if that has started.
pub(super) fn record_start_lag(run: &Run) {
    if let Some(started_at) = run.events.first_started_at().filter(|_| run.origin == RunOrigin::Schedule) {
        metrics::record_start_lag(compute_lag(run.scheduled_for, started_at));
    }
}

/// Returns `actual - expected`, or zero if that is negative.
fn compute_lag(expected: Timestamp, actual: Timestamp) -> Duration {
    actual.duration_since(expected).try_into().unwrap_or_default()
}
