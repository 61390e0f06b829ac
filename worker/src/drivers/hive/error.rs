//! Classifies HiveServer2 errors by SQLSTATE and error code.

use super::thrift_value::ThriftValue;
use crate::driver::{DbError, DbErrorKind};

/// `status` is a `TStatus` or a `TGetOperationStatusResp`, whose error fields have the same ids.
pub fn convert_error_status(status: &ThriftValue) -> DbError {
    let (sql_state, message) = (status.field(3).to_text(), status.field(5).to_text());
    let code = status.field(4).as_integer().unwrap_or(0);
    // Hive's semantic errors start at 10000, and its retryable errors at 30000. 40000 is its generic error.
    let kind = match (&*sql_state, code) {
        (_, 10_001) | ("42S02" | "42P01", _) => DbErrorKind::MissingTable,
        ("42501", _) | (_, 403) => DbErrorKind::PermissionDenied,
        (_, 40_000) if message.contains("HiveAccessControlException") => DbErrorKind::PermissionDenied,
        (_, 30_000..40_000) => DbErrorKind::Transient,
        _ if sql_state.starts_with("53") || sql_state.starts_with("58") => DbErrorKind::Transient,
        _ => DbErrorKind::Permanent,
    };
    // A task that fails while it runs, such as the move of the output files, can have any code.
    let is_compilation_error =
        !message.contains("Execution Error") && (sql_state.starts_with("42") || matches!(code, 10_000..20_000));
    // Removes the Java stack trace.
    let message = message.split("\n\tat ").next().unwrap_or_default().trim();
    let error = DbError::new(kind, format_args!("{message} (error {code}, SQLSTATE {sql_state})"));
    DbError { may_be_partially_applied: !is_compilation_error, ..error }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_compilation_error_proves_that_nothing_ran() {
        let move_error = "Error while compiling statement: FAILED: Execution Error, return code 40000 from \
                          org.apache.hadoop.hive.ql.exec.MoveTask. Unable to move source";
        for (sql_state, code, message, expected) in [
            ("42000", 40_000, "Error while compiling statement: FAILED: ParseException line 1:0", false),
            ("42S02", 10_001, "Error while compiling statement: FAILED: SemanticException [Error 10001]", false),
            ("08S01", 40_000, move_error, true),
            ("08S01", 10_006, "FAILED: Execution Error, return code 10006 from DDLTask. Partition not found", true),
        ] {
            let fields = [(3, sql_state.into()), (4, ThriftValue::I32(code)), (5, message.into())];
            let error = convert_error_status(&ThriftValue::Struct(fields.into_iter().collect()));
            assert_eq!(error.may_be_partially_applied, expected, "{message}");
        }
    }
}
