//! The log lines of a run. Its SQL and parameters appear only in the first line.

use shared::config::ConfigDuration;
use shared::config::secret::redact;
use shared::protocol::headers::Headers;
use shared::protocol::report::IN_DOUBT_NOTE;
use shared::protocol::secret_mask::SecretMask;
use shared::telemetry::trace::{get_trace_id, parse_trace_id};
use shared::text::truncate;
use tracing::{error, info, warn};

use super::attempt::AttemptSummary;
use super::disposition::Disposition;
use crate::rate_limited_log::LOG_RATE_LIMITER;
use crate::run_context::RunContext;

const MAX_PAYLOAD_BYTES: usize = 16 << 10;

/// The `sql` and `params` fields of a log line.
#[derive(Default)]
struct PayloadFields {
    sql: Option<String>,
    params: Option<String>,
}

impl PayloadFields {
    /// Returns empty fields if an earlier attempt has logged them.
    fn from_run(run: &RunContext) -> Self {
        let message = &run.message;
        if run.headers.attempts > 0 || run.headers.redrive_count > 0 {
            return Self::default();
        }
        let mask = SecretMask::from_message(message);
        let sanitize = |text: &str| truncate(&redact(&mask.apply(text)), MAX_PAYLOAD_BYTES);
        let params = (!message.params.is_empty()).then(|| serde_json::to_string(&message.params).unwrap_or_default());
        Self { sql: Some(sanitize(&message.format_payload())), params: params.as_deref().map(sanitize) }
    }
}

/// Logs the start of a slow attempt. A fast attempt is logged only by [`log_disposition`].
pub fn log_running(run: &RunContext) {
    let PayloadFields { sql, params } = PayloadFields::from_run(run);
    let trace_id = get_trace_id(&run.message, &run.headers);
    info!(run = run.message.id, attempt = run.attempt_number(), trace_id = trace_id.as_deref(), sql, params, "running");
}

pub fn log_quarantined(run: &RunContext) {
    let trace_id = get_trace_id(&run.message, &run.headers);
    warn!(
        run = run.message.id,
        trace_id = trace_id.as_deref(),
        "quarantined after repeated deliveries without a result; it will run in isolation"
    );
}

pub fn log_rejected(run_id: Option<&str>, body_size: usize, headers: &Headers, error: &str) {
    let trace_id = headers.traceparent.as_deref().and_then(parse_trace_id);
    error!(run = run_id, error, bytes = body_size, trace_id, "dead letter");
}

pub fn log_disposition(run: &RunContext, disposition: &Disposition, attempt: Option<AttemptSummary>) {
    let is_start_logged = attempt.is_some_and(|attempt| attempt.is_start_logged);
    let PayloadFields { sql, params } =
        if is_start_logged { PayloadFields::default() } else { PayloadFields::from_run(run) };
    let duration_millis = attempt.map_or(0, |attempt| attempt.duration.as_millis() as u64);
    let trace_id = get_trace_id(&run.message, &run.headers);
    let (run_id, attempt, trace_id) = (run.message.id.as_str(), run.attempt_number(), trace_id.as_deref());
    match disposition {
        Disposition::Succeeded(completion) if completion.is_duplicate => info!(run = run_id, trace_id, "already done"),
        Disposition::Succeeded(completion) => {
            let rows = completion.result.rows_affected;
            info!(run = run_id, attempt, ms = duration_millis, rows, trace_id, sql, params, "succeeded");
        }
        Disposition::Retry { error, delay } => {
            let suppressed_count = LOG_RATE_LIMITER.try_acquire(&format!("{} {error}", run.message.datasource));
            // The line that carries the run's SQL is never suppressed.
            if suppressed_count.is_some() || sql.is_some() {
                let (wait, repeats) = (ConfigDuration(*delay), suppressed_count.filter(|count| *count > 0));
                warn!(run = run_id, attempt, %wait, error, repeats, trace_id, sql, params, "failed, will retry");
            }
        }
        Disposition::Superseded(completion) => {
            let replacement = completion.committed_by.as_ref().map(|winner| &winner.run_id);
            info!(run = run_id, replacement, trace_id, "purged, because its replacement has committed");
        }
        Disposition::DeadLetter { error } | Disposition::Conflict { error, .. } => {
            error!(run = run_id, attempt, error, trace_id, sql, params, "dead letter");
        }
        Disposition::Release => info!(run = run_id, trace_id, "released"),
        Disposition::Cancelled if run.is_in_doubt() => warn!(run = run_id, trace_id, "cancelled; {IN_DOUBT_NOTE}"),
        Disposition::Cancelled => info!(run = run_id, trace_id, "cancelled"),
    }
}
