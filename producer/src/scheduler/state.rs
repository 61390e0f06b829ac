//! The state and signals that the scheduler's loops share.

use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::{Mutex, Notify, mpsc, oneshot};

use super::heartbeat::Heartbeat;
use crate::context::Context;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SchedulingMode {
    Cron,
    /// No cron fires and no deadline is checked. Stored runs are still released, published and recorded.
    StoredRunsOnly,
}

/// The report consumer replies to a request once it has recorded all that the broker had delivered to it.
pub type FlushRequest = oneshot::Sender<()>;

pub struct SchedulerState {
    pub context: Context,
    pub mode: SchedulingMode,
    pub heartbeat: Heartbeat,
    /// Notified after the definitions are replaced.
    pub reload_signal: Notify,
    pub flush_requests: Mutex<mpsc::Receiver<FlushRequest>>,
    flush_sender: mpsc::Sender<FlushRequest>,
    has_started: AtomicBool,
    /// True if a report was recorded or a run was published since the last idle check.
    has_activity: AtomicBool,
}

impl SchedulerState {
    pub fn new(context: Context, mode: SchedulingMode) -> Self {
        let (flush_sender, flush_requests) = mpsc::channel(1);
        Self {
            heartbeat: Heartbeat::new(context.clone()),
            context,
            mode,
            reload_signal: Notify::new(),
            flush_requests: Mutex::new(flush_requests),
            flush_sender,
            has_started: AtomicBool::new(false),
            has_activity: AtomicBool::new(true),
        }
    }

    /// Returns true once the schedules are loaded and the pending runs are reevaluated.
    pub fn has_started(&self) -> bool {
        self.has_started.load(Ordering::SeqCst)
    }

    pub fn mark_started(&self) {
        self.has_started.store(true, Ordering::SeqCst);
    }

    pub fn mark_activity(&self) {
        self.has_activity.store(true, Ordering::SeqCst);
    }

    /// Sets the activity flag to `has_activity`, and returns its previous value.
    pub fn replace_activity(&self, has_activity: bool) -> bool {
        self.has_activity.swap(has_activity, Ordering::SeqCst)
    }

    /// Waits until the report consumer has recorded all that it has received. Returns false if it failed meanwhile.
    pub async fn flush_reports(&self) -> bool {
        let (request, reply) = oneshot::channel();
        self.flush_sender.send(request).await.is_ok() && reply.await.is_ok()
    }
}
