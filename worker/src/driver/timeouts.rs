//! Timeouts that apply to every database connection.

use std::time::Duration;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// For requests that a healthy server answers immediately, such as a ping or a session reset.
pub const CONTROL_TIMEOUT: Duration = Duration::from_secs(5);
/// The idle time before the first keepalive probe.
pub const TCP_KEEPALIVE_TIME: Duration = Duration::from_secs(60);
