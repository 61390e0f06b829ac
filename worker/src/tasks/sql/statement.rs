//! Converts the reply to one statement into part of the script's result or error.

use shared::protocol::report::RunResult;
use shared::sql::{Script, Statement, StatementClass};

use crate::driver::{DbError, Driver, QueryResult};
use crate::error::RunError;

/// Adds the rows that `statement` affected to `result`, and replaces its result set if `reply` has one.
pub fn accumulate_result(
    result: &mut RunResult,
    driver: &dyn Driver,
    statement: &Statement,
    class: StatementClass,
    reply: QueryResult,
) {
    let counts_only_returned_rows = driver.capabilities().counts_returned_rows_as_affected
        && reply.result_set.is_some()
        && statement.code_tokens().next().is_some_and(|verb| verb.is_any(&["select", "with", "fetch", "explain"]))
        && !statement.contains_any(&["returning"]);
    if class != StatementClass::Read && !counts_only_returned_rows {
        result.rows_affected += reply.affected_row_counts.iter().sum::<u64>();
    }
    result.result_set = reply.result_set.or(result.result_set.take());
}

/// Prefixes `error` with the number and the line of `statement`.
pub fn add_statement_context(error: DbError, statement: &Statement, script: &Script) -> RunError {
    let line_suffix = match script.find_line_number(statement) {
        1 => String::new(),
        line_number => format!(", from line {line_number}"),
    };
    let (number, statement_count) = (statement.number, script.statements.len());
    RunError::from(error).with_context(format_args!("statement {number} of {statement_count}{line_suffix}"))
}
