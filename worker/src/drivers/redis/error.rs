//! Classifies Redis errors by error code.

use redis::RedisError;

use crate::driver::{DbError, DbErrorKind};
use crate::error::format_error_chain;

impl From<RedisError> for DbError {
    fn from(error: RedisError) -> Self {
        const TRANSIENT_CODES: [&str; 7] =
            ["LOADING", "BUSY", "READONLY", "MASTERDOWN", "MISCONF", "NOREPLICAS", "OOM"];
        if error.is_io_error() {
            return Self::new(DbErrorKind::ConnectionLost, format_error_chain(&error));
        } else if error.is_cluster_error() {
            return Self::permanent(format_args!("Redis Cluster is not supported: {error}"));
        }
        let message = error.to_string();
        let first_code = error.into_server_errors().and_then(|errors| Some(errors.first()?.1.code().to_owned()));
        let is_transient = first_code.is_some_and(|code| TRANSIENT_CODES.contains(&code.as_str()));
        Self::new(if is_transient { DbErrorKind::Transient } else { DbErrorKind::Permanent }, message)
    }
}
