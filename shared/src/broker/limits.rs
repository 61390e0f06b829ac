//! Size and time limits of brokers.

use std::time::Duration;

use crate::error::ValidationError;

/// The size of the report queue above which its oldest messages are dropped.
pub const MAX_REPORT_QUEUE_BYTES: usize = 256 << 20;
/// RabbitMQ 4's default `max_message_size`. The embedded queue has the same limit, so that a project can switch.
pub const DEFAULT_MAX_BODY_BYTES: usize = 16 << 20;
/// The approximate size of one batch that is fetched or published, where the broker allows a choice.
pub const BATCH_BYTES: usize = 4 << 20;

/// The limits of one kind of broker. They are known without a connection.
#[derive(Debug, Clone, Copy)]
pub struct BrokerLimits {
    pub max_body_bytes: usize,
    /// The maximum time for which a delivery can remain unacknowledged, if there is one.
    pub max_lease_duration: Option<Duration>,
    /// The maximum delay of a retry, if there is one.
    pub max_delay: Option<Duration>,
    /// The recommended interval between two calls of `Broker::get_depth`.
    pub poll_interval: Duration,
    /// How long after a worker began to read the cancel requests it may start runs, and so how long `cancel` waits.
    pub max_cancel_staleness: Duration,
}

pub fn validate_size(size: usize, limit: usize) -> Result<(), ValidationError> {
    if size > limit {
        return Err(ValidationError(format!("the message is {size} bytes, and the broker's limit is {limit} bytes")));
    }
    Ok(())
}
