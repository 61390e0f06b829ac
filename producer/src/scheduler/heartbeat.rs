//! The heartbeat by which commands know that a scheduler is running.

use std::fs::File;

use jiff::Timestamp;
use tokio::sync::Mutex;

use crate::context::Context;
use crate::error::Result;

/// Each scheduler has its own, so one that stops does not hide the others.
pub struct Heartbeat {
    context: Context,
    scheduler_id: String,
    /// The lock on an embedded store, which the operating system releases if the process is killed.
    lock_file: Mutex<Option<File>>,
}

impl Heartbeat {
    pub fn new(context: Context) -> Self {
        Self { context, scheduler_id: uuid::Uuid::new_v4().to_string(), lock_file: Mutex::default() }
    }

    /// Stores when the scheduler was last alive. `None` announces that it has stopped.
    pub async fn write(&self, alive_at: Option<Timestamp>) -> Result<()> {
        let mut lock_file = self.lock_file.lock().await;
        if lock_file.is_none() {
            *lock_file = self.context.store().acquire_scheduler_lock().await?;
        }
        let mut store = self.context.store().begin_non_durable().await?;
        store.set_heartbeat(&self.scheduler_id, alive_at).await?;
        store.commit().await
    }
}
