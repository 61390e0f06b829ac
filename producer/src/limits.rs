//! Size and time limits that several layers share.

use std::time::Duration;

/// Duration for which other relays skip claimed outbox entries, and therefore the delay that a killed relay causes.
pub const OUTBOX_CLAIM_DURATION: Duration = Duration::from_secs(5);
/// Total size of message bodies at which a batch of runs is closed.
pub const MAX_BATCH_BYTES: usize = 16 << 20;
/// Minimum delay between two messages on one alert channel. DingTalk and WeCom accept 20 messages per minute.
pub const MIN_ALERT_INTERVAL: Duration = Duration::from_secs(4);
/// Size to which an alert's detail and a delivery error are truncated.
pub const MAX_ALERT_DETAIL_BYTES: usize = 1000;
/// Number of most recent attempts that a run's event log retains for each redrive.
pub const MAX_RETAINED_ATTEMPTS: u32 = 50;
