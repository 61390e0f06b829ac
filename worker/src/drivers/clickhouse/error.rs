//! Parses and classifies ClickHouse exceptions and HTTP client errors.

use crate::driver::{DbError, DbErrorKind};
use crate::error::format_error_chain;

pub const TABLE_ALREADY_EXISTS: u32 = 57;
pub const UNKNOWN_SETTING: u32 = 115;
pub const READONLY: u32 = 164;
pub const QUERY_ID_IN_USE: u32 = 216;
pub const SESSION_IS_LOCKED: u32 = 373;

/// Text that marks the error of one part of a statement: a shard, a host of `ON CLUSTER`, or a materialized view.
const PARTIAL_FAILURE_MARKERS: [&str; 4] =
    ["Received from ", "Insertion status:", "There was an error on ", "while pushing to view"];

pub fn parse_error_code(message: &str) -> Option<u32> {
    message.strip_prefix("Code: ")?.split(['.', ',']).next()?.parse().ok()
}

/// Returns the first server exception in `text`, if there is one.
pub fn parse_exception(text: &str) -> Option<DbError> {
    let text = text[text.find("Code: ")?..].split('\r').next()?.trim();
    let code = parse_error_code(text)?;
    let kind = match code {
        // Resource limits, and network, replica and Keeper failures.
        3 | 32 | 159 | 201..=204 | 209 | 210 | 216 | 225 | 236 | 241..=244 | 252 | 279 | 285 | 286 | 289 | 319 => {
            DbErrorKind::Transient
        }
        369 | 372 | 373 | 425 | 439 | 473 | 499 | 517 | 519 | 667 | 745 | 999 => DbErrorKind::Transient,
        60 => DbErrorKind::MissingTable,
        164 | 497 => DbErrorKind::PermissionDenied,
        _ => DbErrorKind::Permanent,
    };
    // Parsing, analysis and admission errors precede any write, unless they concern one part of the statement.
    let is_before_execution =
        matches!(code, 16 | 20 | 42 | 43 | 46 | 47 | 50 | 57 | 60 | 62 | 81 | 82 | 115 | 164 | 184)
            || matches!(code, 192..=195 | 202 | 215 | 216 | 372 | 373 | 497 | 516);
    let may_be_partially_applied =
        !is_before_execution || PARTIAL_FAILURE_MARKERS.iter().any(|marker| text.contains(marker));
    Some(DbError { may_be_partially_applied, ..DbError::new(kind, text) })
}

impl From<reqwest::Error> for DbError {
    fn from(error: reqwest::Error) -> Self {
        let kind = match () {
            () if error.is_builder() => DbErrorKind::Permanent,
            // The request was not sent, so a retry is safe.
            () if error.is_connect() => DbErrorKind::Transient,
            () => DbErrorKind::ConnectionLost,
        };
        Self::new(kind, format_error_chain(&error.without_url()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exception_is_classified_by_code() {
        for (text, expected) in [
            ("1\nCode: 241. DB::Exception: Memory limit", (DbErrorKind::Transient, true)),
            ("Code: 60, e.displayText() = DB::Exception", (DbErrorKind::MissingTable, false)),
            ("Code: 202. DB::Exception: Too many simultaneous queries", (DbErrorKind::Transient, false)),
            (
                "Code: 202. DB::Exception: Received from shard2:9000. DB::Exception: Too many simultaneous queries",
                (DbErrorKind::Transient, true),
            ),
            (
                "Code: 60. DB::Exception: Unknown table: Insertion status:\nWrote 1 blocks and 32768 rows on shard 0",
                (DbErrorKind::MissingTable, true),
            ),
            (
                "Code: 57. DB::Exception: There was an error on [host2:9000]: Code: 57. DB::Exception: Table exists",
                (DbErrorKind::Permanent, true),
            ),
            ("Code: 47. DB::Exception: while pushing to view v", (DbErrorKind::Permanent, true)),
        ] {
            let error = parse_exception(text).unwrap();
            assert_eq!((error.kind, error.may_be_partially_applied), expected, "{text}");
        }
        assert!(parse_exception("502 Bad Gateway").is_none());
    }
}
