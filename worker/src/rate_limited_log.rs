//! Rate-limited warnings, for errors that repeat for as long as a server is unavailable.

use std::fmt::Display;
use std::sync::LazyLock;

use shared::telemetry::LogRateLimiter;

pub static LOG_RATE_LIMITER: LazyLock<LogRateLimiter> = LazyLock::new(LogRateLimiter::default);

/// Logs `message` with `error`, unless the same `message` was logged recently. The `repeats` field counts the
/// suppressed warnings.
pub fn warn_rate_limited(message: &'static str, error: &dyn Display) {
    if let Some(repeats) = LOG_RATE_LIMITER.try_acquire(message) {
        tracing::warn!(error = format!("{error:#}"), repeats = (repeats > 0).then_some(repeats), "{message}");
    }
}
