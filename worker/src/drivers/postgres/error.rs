//! Classifies PostgreSQL errors by SQLSTATE.

use tokio_postgres::error::Severity;

use crate::driver::{DbError, DbErrorKind};
use crate::error::format_error_chain;

impl From<tokio_postgres::Error> for DbError {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(server_error) = error.as_db_error() else {
            return Self::new(DbErrorKind::ConnectionLost, format_error_chain(&error));
        };
        let code = server_error.code().code();
        let ends_session = matches!(server_error.parsed_severity(), Some(Severity::Fatal | Severity::Panic));
        let kind = match code {
            // A wrong password or an unknown database also ends the session, but a retry would fail too.
            _ if ends_session && !matches!(&code[..2], "28" | "3D" | "42" | "22") => DbErrorKind::ConnectionLost,
            // CockroachDB does not know whether the statement, usually a COMMIT, took effect.
            "40003" => DbErrorKind::ConnectionLost,
            "40001" | "40P01" | "57P01" | "57P02" | "57P03" => DbErrorKind::Transient,
            _ if matches!(&code[..2], "08" | "53") => DbErrorKind::Transient,
            _ if is_catalog_conflict(server_error) => DbErrorKind::Transient,
            "55P03" => DbErrorKind::LockTimeout,
            "25006" => DbErrorKind::ReadOnly,
            // 55P04: an enum value is used by the transaction that added it.
            // 55006: DDL on a table that has deferred trigger events from the same transaction.
            "25001" | "2D000" | "55006" | "55P04" => DbErrorKind::NonTransactional,
            "23505" => DbErrorKind::DuplicateKey,
            "42P01" | "3F000" => DbErrorKind::MissingTable,
            "42501" => DbErrorKind::PermissionDenied,
            _ => DbErrorKind::Permanent,
        };
        let details =
            [server_error.detail(), server_error.hint()].into_iter().flatten().flat_map(|detail| ["; ", detail]);
        Self::new(kind, format_args!("{} (SQLSTATE {code}){}", server_error.message(), String::from_iter(details)))
    }
}

/// Whether concurrent DDL changed the same catalog row, as two `GRANT`s or two `CREATE TABLE IF NOT EXISTS` do. The
/// retry sees the other's result.
fn is_catalog_conflict(error: &tokio_postgres::error::DbError) -> bool {
    match error.code().code() {
        "23505" => error.schema() == Some("pg_catalog"),
        // Internal errors are not translated.
        "XX000" => error.message().starts_with("tuple concurrently "),
        // The name was free when `CREATE TABLE` checked it, and taken when it created the row type.
        "42710" => error.routine() == Some("TypeCreate"),
        _ => false,
    }
}

/// Converts an error of `COPY FROM`, and prefixes it with the row and column from the server's error context.
pub fn convert_copy_error(error: tokio_postgres::Error) -> DbError {
    let location = error.as_db_error().and_then(|server_error| format_copy_location(server_error.where_()?));
    let error = DbError::from(error);
    DbError::new(error.kind, format_args!("{}{error}", location.unwrap_or_default()))
}

/// `context` has the form `COPY table, line 3, column name: "value"`, where the column and value are optional.
fn format_copy_location(context: &str) -> Option<String> {
    let (_, location) = context.rsplit_once("COPY ")?.1.split_once(", line ")?;
    Some(match location.split(": ").next().unwrap_or(location).split_once(", column ") {
        Some((row, column)) => format!("row {row}, column `{column}`: "),
        None => format!("row {}: ", location.split(':').next().unwrap_or(location)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copy_context_is_reported_as_row_and_column() {
        assert_eq!(format_copy_location("COPY t, line 3, column b: \"x\"").unwrap(), "row 3, column `b`: ");
        assert_eq!(format_copy_location("COPY t, line 12: \"1\t2\"").unwrap(), "row 12: ");
        assert_eq!(format_copy_location("PL/pgSQL function f() line 1"), None);
    }
}
