//! Classifies Oracle errors by ORA code.

use oracledb::ErrorKind;

use crate::driver::{DbError, DbErrorKind};

impl From<oracledb::Error> for DbError {
    fn from(error: oracledb::Error) -> Self {
        use ErrorKind::*;
        let kind = match error.kind() {
            DbError(server_error) => match server_error.code() {
                28 | 31 | 1012 | 1089 | 1092 | 2396 | 3113 | 3114 | 3135 | 25408 => DbErrorKind::ConnectionLost,
                // Session limits, locks, deadlocks, startup, expired snapshots, and lack of memory or space.
                18 | 20 | 51 | 54 | 60 | 257 | 1033 | 1034 | 1090 | 1109 | 1466 | 1555 | 2049 | 2391 | 4020 | 4021 => {
                    DbErrorKind::Transient
                }
                1652..=1654 | 4030 | 4031 | 4036 | 4061 | 4065 | 4068 | 8176 | 8177 | 30006 | 30036 => {
                    DbErrorKind::Transient
                }
                1456 | 16000 => DbErrorKind::ReadOnly,
                1 => DbErrorKind::DuplicateKey,
                942 => DbErrorKind::MissingTable,
                1031 | 1950 | 41900 => DbErrorKind::PermissionDenied,
                _ => DbErrorKind::Permanent,
            },
            CallTimeoutExceeded
            | DeadConnection
            | NotConnected
            | StreamOperation
            | UnableToRecover
            | OutOfData
            | LockPoisoned
            | UnexpectedRefuse(_)
            | UnknownTtcMessageType(..) => DbErrorKind::ConnectionLost,
            // A listener reports an unknown service while its database is down.
            InvalidServiceName(..) | InvalidSid(..) | ListenerRefusedConnection(..) => DbErrorKind::Transient,
            _ => DbErrorKind::Permanent,
        };
        Self::new(kind, error.to_string().trim())
    }
}
