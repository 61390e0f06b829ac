//! State shared by all requests.

use producer::commands::trigger::TriggerBatcher;
use tokio::sync::Mutex;

use super::queue_depths::QueueDepthCache;
use crate::auth::Authenticator;

pub struct AppState {
    pub producer: producer::Context,
    pub authenticator: Authenticator,
    /// True if the server listens only on loopback addresses.
    pub is_loopback: bool,
    /// `hosts` in `[console]`.
    pub allowed_hosts: Vec<String>,
    pub queue_depths: QueueDepthCache,
    pub trigger_batcher: TriggerBatcher,
    /// Limits backfill planning to one CPU core, so that long ranges cannot starve the scheduler.
    pub backfill_planning_lock: Mutex<()>,
}
