//! `DbError`: the classified error into which each driver translates its error codes.

use std::fmt::Display;

use crate::data::{Column, Value};
use crate::error::{ErrorClass, RunError};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DbErrorKind {
    Transient,
    /// The server timed out waiting for a lock.
    LockTimeout,
    /// The connection failed, so the outcome of the current statement is unknown.
    ConnectionLost,
    /// A write was attempted in a read-only transaction or on a standby server.
    ReadOnly,
    /// The statement commits implicitly, or for another reason cannot run inside a transaction.
    NonTransactional,
    DuplicateKey,
    MissingTable,
    PermissionDenied,
    Permanent,
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct DbError {
    pub kind: DbErrorKind,
    pub message: String,
    /// The statement failed after it started to execute, on a database that cannot roll it back.
    pub may_be_partially_applied: bool,
}

impl DbError {
    pub fn new(kind: DbErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), may_be_partially_applied: false }
    }

    pub fn permanent(message: impl Display) -> Self {
        Self::new(DbErrorKind::Permanent, message)
    }

    pub fn transient(message: impl Display) -> Self {
        Self::new(DbErrorKind::Transient, message)
    }

    pub fn connection_lost(message: impl Display) -> Self {
        Self::new(DbErrorKind::ConnectionLost, message)
    }

    pub fn into_partially_applied(self) -> Self {
        Self { may_be_partially_applied: true, ..self }
    }

    /// Whether a retry may succeed. `ReadOnly` counts, because a standby may be promoted.
    pub fn is_transient(&self) -> bool {
        use DbErrorKind::*;
        matches!(self.kind, Transient | LockTimeout | ConnectionLost | ReadOnly)
    }
}

impl From<DbError> for RunError {
    fn from(error: DbError) -> Self {
        let class = if error.is_transient() { ErrorClass::Transient } else { ErrorClass::Permanent };
        let mut run_error = Self::new(class, &error);
        run_error.is_server_read_only = error.kind == DbErrorKind::ReadOnly;
        run_error
    }
}

/// The error for a `value` that `column` cannot store exactly. `row_number` starts at 1, and `reason` completes a
/// sentence whose subject is the value.
pub fn conversion_error(row_number: u64, column: &Column, value: Value, reason: impl Display) -> DbError {
    DbError::permanent(format_args!("row {row_number}, column `{}`: {value} {reason}", column.name))
}

/// The error for a `replace` whose DELETE would cascade to `child_table`.
pub fn cascade_error(child_table: &str) -> DbError {
    DbError::permanent(format_args!(
        "replace deletes every row, and a foreign key would cascade the delete to {child_table}; use upsert"
    ))
}

/// The error for an existing key under [`crate::data::OnMatch::Reject`].
pub fn version_conflict_error() -> DbError {
    DbError::permanent(
        "a later run has already written some of this run's keys, and no version column shows which row is newer; \
         add the window's column to the query or name one in `into.version`, then `sqlstamp rerun`",
    )
}
