//! Classifies SQLite errors by result code.

use rusqlite::ErrorCode;
use rusqlite::ffi::{SQLITE_CONSTRAINT_PRIMARYKEY, SQLITE_CONSTRAINT_UNIQUE};

use crate::driver::{DbError, DbErrorKind};

impl From<rusqlite::Error> for DbError {
    fn from(error: rusqlite::Error) -> Self {
        use ErrorCode::*;
        let (sqlite_error, message) = match &error {
            rusqlite::Error::SqliteFailure(sqlite_error, message) => {
                (sqlite_error, message.clone().unwrap_or_else(|| sqlite_error.to_string()))
            }
            // This variant's `Display` output would include the whole statement.
            rusqlite::Error::SqlInputError { error, msg, .. } => (error, msg.clone()),
            _ => return Self::permanent(error),
        };
        let kind = match sqlite_error.code {
            DatabaseBusy | DatabaseLocked | SystemIoFailure | DiskFull | CannotOpen | OutOfMemory => {
                DbErrorKind::Transient
            }
            FileLockingProtocolFailed | SchemaChanged => DbErrorKind::Transient,
            ReadOnly => DbErrorKind::ReadOnly,
            _ if [SQLITE_CONSTRAINT_PRIMARYKEY, SQLITE_CONSTRAINT_UNIQUE]
                .contains(&sqlite_error.extended_code.get()) =>
            {
                DbErrorKind::DuplicateKey
            }
            // SQLite has no result code for a missing table.
            _ if message.starts_with("no such table") => DbErrorKind::MissingTable,
            _ => DbErrorKind::Permanent,
        };
        Self::new(kind, format_args!("{message} (SQLite error {})", sqlite_error.extended_code))
    }
}
