//! Waits that end early at shutdown.

use std::time::Duration;

use shared::broker::Queue;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::context::Context;
use crate::error::Result;

/// Bounds how late a loop notices other processes' writes, and changes of the system clock.
pub const POLL_INTERVAL: Duration = Duration::from_millis(100);
const REPORT_BACKLOG_TIMEOUT: Duration = Duration::from_secs(30);

pub async fn sleep_until_shutdown(duration: Duration, shutdown: &CancellationToken) {
    shutdown.run_until_cancelled(sleep(duration)).await;
}

/// Waits up to 30 s for the report queue to become empty. The monitors call this at startup, so that they raise no
/// alert for a run whose success is reported but not yet recorded.
pub async fn wait_for_report_backlog(context: &Context, shutdown: &CancellationToken) -> Result<()> {
    let broker = context.broker()?;
    let wait_until_empty = async {
        while broker.get_depth(&Queue::Reports).await.is_ok_and(|depth| depth.total() > 0) {
            sleep(POLL_INTERVAL).await;
        }
    };
    shutdown.run_until_cancelled(timeout(REPORT_BACKLOG_TIMEOUT, wait_until_empty)).await;
    Ok(())
}
