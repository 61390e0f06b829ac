//! Transaction options that both backends implement.

use std::time::Duration;

/// Maximum wait for the write lock or for the response to a statement.
pub const OPERATION_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub enum TransactionMode {
    Read,
    Write,
    /// A write whose commit does not wait for fsync.
    NonDurableWrite,
}
