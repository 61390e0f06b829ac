//! Detects scripts that can share a transaction: writes that return no rows, and neither read nor modify session state.
//!
//! The analysis is conservative: a script with any construct that it does not recognize is not batchable.

use std::ops::Range;

use shared::protocol::payload::Payload;
use shared::sql::{Dialect, Statement, TableName, Token, TokenKind, split_statements};

use crate::drivers::get_driver;
use crate::run_context::RunContext;

const MAX_SQL_BYTES: usize = 16 << 10;
const WRITE_VERBS: [&str; 4] = ["insert", "update", "delete", "replace"];
/// Keywords that return rows, read the transaction's clock or id, or take locks.
#[rustfmt::skip]
const NON_BATCHABLE_KEYWORDS: [&str; 13] = [
    "returning", "current_timestamp", "current_time", "current_date", "localtime", "localtimestamp", "xmin", "cmin",
    "delayed", "rollback", "fail", "for", "lock",
];
/// Words that may precede `(`: keywords, type names and pure functions.
#[rustfmt::skip]
const ALLOWED_BEFORE_PARENTHESIS: [&str; 68] = [
    "values", "value", "in", "and", "or", "not", "on", "conflict", "exists", "where", "set", "select", "from", "join",
    "using", "as", "when", "then", "else", "between", "any", "row", "cast", "convert", "numeric", "decimal", "varchar",
    "char", "timestamp", "timestamptz", "datetime", "date", "time", "coalesce", "nullif", "ifnull", "if", "greatest",
    "least", "abs", "round", "floor", "ceil", "lower", "upper", "trim", "length", "concat", "substr", "substring",
    "replace", "md5", "count", "sum", "min", "max", "avg", "extract", "date_trunc", "date_format", "date_add",
    "date_sub", "to_char", "to_date", "to_timestamp", "from_unixtime", "strftime", "json",
];

/// A script that is eligible for group commit.
#[derive(Debug, Clone)]
pub struct BatchableWrite {
    /// The byte range of each statement in the script.
    pub(super) statement_ranges: Vec<Range<usize>>,
    pub(super) tables: Vec<TableName>,
    /// True if every statement is `INSERT … VALUES`, which is fast regardless of the table's size.
    pub is_values_insert: bool,
}

#[derive(PartialEq, Eq)]
enum StatementShape {
    ValuesInsert,
    OtherWrite,
}

impl BatchableWrite {
    /// Returns `None` unless `run` is the first attempt of a batchable script. Group commit bypasses the task handler,
    /// so it also excludes runs that may not start and messages that require any feature.
    pub fn from_run(run: &RunContext, dialect: Dialect) -> Option<Self> {
        let Payload::Sql(sql) = &run.message.payload else { return None };
        if run.headers.attempts > 0 || !run.may_start() || !run.message.requires.is_empty() {
            return None;
        }
        Self::from_sql(sql, dialect)
    }

    fn from_sql(sql: &str, dialect: Dialect) -> Option<Self> {
        if sql.len() > MAX_SQL_BYTES || !get_driver(dialect).capabilities().supports_group_commit {
            return None;
        }
        let mut write = Self { statement_ranges: Vec::new(), tables: Vec::new(), is_values_insert: true };
        for statement in split_statements(sql, dialect) {
            write.is_values_insert &= classify_statement(&statement)? == StatementShape::ValuesInsert;
            write.statement_ranges.push(statement.start..statement.start + statement.text.len());
            write.tables.extend(statement.find_written_tables());
        }
        (!write.statement_ranges.is_empty()).then_some(write)
    }
}

/// Returns `None` if `statement` is not batchable. A group's statements are concatenated, so this includes any
/// statement with an unterminated quote or parenthesis, which would extend into the next run's SQL.
fn classify_statement(statement: &Statement) -> Option<StatementShape> {
    let mut tokens = statement.code_tokens();
    let mut previous = tokens.next().filter(|verb| verb.is_any(&WRITE_VERBS))?;
    let mut is_values_insert = previous.is_any(&["insert", "replace"]);
    // The first parenthesis after the table name of an INSERT opens the column list, and is not a function call.
    let mut may_open_column_list = is_values_insert;
    let mut depth = 0u32;
    for token in tokens {
        match token.kind {
            _ if !token.is_terminated => return None,
            // Where a string with a backslash ends depends on the server's settings, except for an `E''` string.
            TokenKind::String(_) if token.text.contains('\\') && !token.text.starts_with(['E', 'e']) => return None,
            TokenKind::Symbol if token.is("(") => {
                if !std::mem::take(&mut may_open_column_list) && is_unknown_function(previous) {
                    return None;
                }
                depth += 1;
            }
            TokenKind::Symbol if token.is(")") => depth = depth.checked_sub(1)?,
            TokenKind::Symbol if token.text.starts_with("/*") || token.is_any(&["@", ";"]) => return None,
            TokenKind::Word if token.is_any(&NON_BATCHABLE_KEYWORDS) => return None,
            TokenKind::Word if token.is_any(&["values", "value", "set", "select"]) => {
                may_open_column_list = false;
                is_values_insert &= !token.is("select");
            }
            _ => {}
        }
        previous = token;
    }
    (depth == 0).then_some(if is_values_insert { StatementShape::ValuesInsert } else { StatementShape::OtherWrite })
}

fn is_unknown_function(token_before_parenthesis: Token) -> bool {
    matches!(token_before_parenthesis.kind, TokenKind::Word | TokenKind::QuotedIdentifier)
        && !token_before_parenthesis.is_any(&ALLOWED_BEFORE_PARENTHESIS)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::test_support::build_run;

    const INSERT: &str = "insert into t values (1)";

    fn analyze_sql(dialect: &str, sql: &str) -> Option<BatchableWrite> {
        BatchableWrite::from_sql(sql, dialect.parse().unwrap())
    }

    #[test]
    fn script_is_split_into_statements_and_written_tables() {
        let sql = "insert into a (n) values (abs(-1)); -- comment\ninsert into b values ('x;y')";
        let write = analyze_sql("postgres", sql).unwrap();
        assert!(write.is_values_insert);
        assert_eq!((write.statement_ranges.len(), write.tables.len()), (2, 2));
        assert_eq!(&sql[write.statement_ranges[0].clone()], "insert into a (n) values (abs(-1))");
    }

    #[test]
    fn writes_that_scan_a_table_are_batchable_but_not_values_inserts() {
        for sql in ["update t set n = 1", "delete from t where n in (1, 2)", "insert into t select n from u"] {
            assert!(!analyze_sql("postgres", sql).unwrap().is_values_insert, "{sql}");
        }
    }

    #[test]
    fn statements_that_return_rows_or_use_session_state_are_not_batchable() {
        for (dialect, sql) in [
            ("postgres", "-- only a comment"),
            ("postgres", "select 1"),
            ("postgres", "insert into t values (1); truncate t"),
            ("postgres", "insert into t values (1) returning n"),
            ("postgres", "insert into t values (now())"),
            ("postgres", "insert into t values (current_timestamp)"),
            ("mysql", "insert into t values (@n)"),
            ("sqlite", "insert or rollback into t values (1)"),
        ] {
            assert!(analyze_sql(dialect, sql).is_none(), "{sql}");
        }
    }

    #[test]
    fn statements_that_could_extend_into_the_next_run_are_not_batchable() {
        for sql in ["insert into t values ('", "insert into t values ((1)", "delete from t)", r"update t set s = 'a\b'"]
        {
            assert!(analyze_sql("postgres", sql).is_none(), "{sql}");
        }
    }

    #[test]
    fn oversized_scripts_and_unsupported_dialects_are_not_batchable() {
        assert!(analyze_sql("postgres", &format!("insert into t values ('{}')", "x".repeat(MAX_SQL_BYTES))).is_none());
        for dialect in ["clickhouse", "hive", "oracle"] {
            assert!(analyze_sql(dialect, INSERT).is_none(), "{dialect}");
        }
    }

    #[test]
    fn retries_poison_messages_and_required_features_are_not_batchable() {
        let is_batchable = |modify_run: fn(&mut RunContext)| {
            let mut run = build_run(json!({"sql": INSERT}));
            modify_run(&mut run);
            BatchableWrite::from_run(&run, "postgres".parse().unwrap()).is_some()
        };
        assert!(is_batchable(|_| {}));
        assert!(!is_batchable(|run| run.headers.attempts = 1));
        assert!(!is_batchable(|run| run.headers.crashes = 3));
        assert!(!is_batchable(|run| run.message.requires = vec!["checks".into()]));
    }
}
