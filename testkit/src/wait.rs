//! Waiting for conditions, and for futures from blocking code.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};

/// The timeout of every wait. It is long because only a failing test reaches it.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(4);
const POLL_INTERVAL: Duration = Duration::from_millis(40);

/// Runs connections and proxies separately from the test's runtime, which may be blocked.
pub(crate) static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a runtime"));

pub(crate) fn block_on<T: Send>(future: impl Future<Output = T> + Send) -> T {
    // Uses a separate thread, because tokio panics on `block_on` inside another runtime.
    std::thread::scope(|scope| scope.spawn(|| RUNTIME.block_on(future)).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Returns whether `condition` became true within `timeout`.
pub(crate) fn poll(timeout: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > timeout {
            return false;
        }
        // The interval grows with the wait, so that a short command is not rounded up to the longest one.
        std::thread::sleep((start.elapsed() / 4).clamp(MIN_POLL_INTERVAL, POLL_INTERVAL));
    }
    true
}

/// Waits until `condition` is true. Panics with `description` after [`DEFAULT_TIMEOUT`].
#[track_caller]
pub fn wait_until(description: &str, condition: impl FnMut() -> bool) {
    assert!(poll(DEFAULT_TIMEOUT, condition), "timed out waiting for: {description}");
}

/// The asynchronous form of [`wait_until`], which lets the test's other tasks run while it waits.
pub async fn wait_until_async(description: &str, mut condition: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !condition().await {
        assert!(start.elapsed() < DEFAULT_TIMEOUT, "timed out waiting for: {description}");
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
