//! Serializes the operations on a project's dead letters, across all processes that share its store.
//!
//! Without the lock, the second of two concurrent redrives would find a run dead in the store and its dead letter gone,
//! and publish the run again. On SQS, a concurrent reader would also hide dead letters from a redrive.

use std::time::{Duration, Instant};

use shared::config::ConfigDuration;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::store::DeadLetterLock;

const LOCK_TIMEOUT: Duration = Duration::from_secs(60);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Waits for the lock. It is released when the guard is dropped or its process exits.
pub async fn lock_dead_letters(context: &Context) -> Result<DeadLetterLock> {
    let started = Instant::now();
    loop {
        if let Some(lock) = context.store().try_lock_dead_letters().await? {
            return Ok(lock);
        }
        if started.elapsed() >= LOCK_TIMEOUT {
            let timeout = ConfigDuration(LOCK_TIMEOUT);
            return Err(Error::unavailable(format!("another dead-letter operation has not finished within {timeout}")));
        }
        tokio::time::sleep(LOCK_POLL_INTERVAL).await;
    }
}
