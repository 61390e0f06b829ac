//! Classifies MySQL errors by error number.

use mysql_async::{DriverError, Error};

use crate::driver::{DbError, DbErrorKind};
use crate::error::format_error_chain;

impl From<Error> for DbError {
    fn from(error: Error) -> Self {
        let server_error = match &error {
            Error::Server(server_error) => server_error,
            Error::Url(_) | Error::Driver(DriverError::PacketTooLarge) => return Self::permanent(error),
            _ => return Self::new(DbErrorKind::ConnectionLost, format_error_chain(&error)),
        };
        // The SQLSTATE is too coarse: error 1203, too many connections, has that of a syntax error.
        let kind = match server_error.code {
            1053 | 1158..=1161 | 1927 | 4031 => DbErrorKind::ConnectionLost,
            1020 | 1021 | 1040 | 1041 | 1047 | 1114 | 1203 | 1213 | 1226 | 1614 | 3572 => DbErrorKind::Transient,
            // TiDB's write conflicts, and its schema changes during a transaction.
            8002 | 8022 | 8028 | 9007 => DbErrorKind::Transient,
            1205 => DbErrorKind::LockTimeout,
            // 1290 names the option that prevents a statement: `--read-only`, or another such as `--secure-file-priv`.
            1290 if ["read-only", "read_only"].iter().any(|option| server_error.message.contains(option)) => {
                DbErrorKind::ReadOnly
            }
            1792 | 1836 => DbErrorKind::ReadOnly,
            1399 | 1568 => DbErrorKind::NonTransactional,
            // A command or a session variable, such as `binlog_format`, that is not allowed inside a transaction.
            1179 | 1192 | 1679 | 1685 | 1694 | 1766 | 1929 | 1953 => DbErrorKind::NonTransactional,
            1062 => DbErrorKind::DuplicateKey,
            1146 => DbErrorKind::MissingTable,
            1044 | 1142 | 1143 => DbErrorKind::PermissionDenied,
            _ => DbErrorKind::Permanent,
        };
        Self::new(
            kind,
            format_args!("{} (error {}, SQLSTATE {})", server_error.message, server_error.code, server_error.state),
        )
    }
}
