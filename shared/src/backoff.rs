//! The backoff for reconnecting to a broker or store.

use std::time::Duration;

use backon::ExponentialBuilder;

/// Returns an unlimited sequence of delays that grow from 100 ms to 5 s. Jitter can double the 2.5 s maximum.
pub fn build_reconnect_backoff() -> ExponentialBuilder {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_max_delay(Duration::from_millis(2500))
        .with_jitter()
        .without_max_times()
}
