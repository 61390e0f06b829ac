//! Logs, traces and metrics.

mod instrument;
mod logs;
pub mod metrics;
mod otlp;
mod rate_limiter;
pub mod trace;
mod trace_id;

use std::time::Duration;

pub use logs::{LogFormat, flush_logs};
pub use rate_limiter::LogRateLimiter;

/// The maximum time for which an OTLP collector can delay the process's exit.
pub const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

/// Sends logs to stderr, and exports spans and metrics as the `OTEL_*` variables configure.
///
/// Must be called inside the Tokio runtime, which the gRPC exporters use until the last [`flush`].
pub fn init(format: LogFormat) {
    logs::init(format);
    crate::failpoint::set_flush_hook(flush_logs);
    otlp::init();
}

/// Exports buffered spans and metrics, waiting at most `timeout` for the collector, and then writes buffered logs.
pub async fn flush(timeout: Duration) {
    otlp::flush(timeout).await;
    flush_logs();
}
