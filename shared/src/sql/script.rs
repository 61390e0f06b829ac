//! A classified script: whether it can run as one transaction, and the execution guarantee that follows.

use super::class::StatementClass;
use super::dialect::Dialect;
use super::split::split_statements;
use super::statement::Statement;
use super::validation::{ScriptError, find_statement_error};
use crate::error::ValidationError;
use crate::text::find_line_and_column;

/// How many times a run can take effect. The `Display` texts are part of the API and of `--json` output.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
pub enum Guarantee {
    /// The run changes nothing, so repeating it is harmless.
    #[strum(to_string = "read-only")]
    ReadOnly,
    /// The run commits atomically with its receipt.
    #[strum(to_string = "once")]
    ExactlyOnce,
    /// The run cannot be one transaction. If it is partially applied, it is dead-lettered and not retried.
    #[strum(to_string = "never repeated silently")]
    AtMostOnce,
    #[strum(to_string = "at least once")]
    AtLeastOnce,
}

#[derive(Debug, Clone)]
pub struct Script<'a> {
    sql: &'a str,
    pub statements: Vec<(Statement<'a>, StatementClass)>,
    /// The number of leading statements that only set up the transaction.
    setup_count: usize,
    /// Whether the script is a single `BEGIN … COMMIT`, which the worker's transaction can replace.
    is_explicit_transaction: bool,
}

impl<'a> Script<'a> {
    pub fn new(sql: &'a str, dialect: Dialect) -> Self {
        use StatementClass::{Begin, Commit, Session, TransactionSetup};
        let statements: Vec<_> =
            split_statements(sql, dialect).into_iter().map(|statement| (statement, statement.classify())).collect();
        let count_class = |expected| statements.iter().filter(|(_, class)| *class == expected).count();
        let preamble = statements.iter().take_while(|(_, class)| matches!(class, TransactionSetup | Session | Begin));
        let begins_once = dialect.spec().capabilities.has_implicit_begin
            || (count_class(Begin) == 1 && preamble.clone().any(|(_, class)| *class == Begin));
        let is_explicit_transaction =
            begins_once && count_class(Commit) == 1 && statements.last().is_some_and(|(_, class)| *class == Commit);
        let setup_count = preamble.filter(|(_, class)| *class != Session).last().map_or(0, |(last, _)| last.number);
        Self { sql, statements, setup_count, is_explicit_transaction }
    }

    /// The statements that must run before the transaction's first query. They may include the script's own BEGIN.
    pub fn setup(&self) -> &[(Statement<'a>, StatementClass)] {
        &self.statements[..self.setup_count]
    }

    /// The statements that run inside the transaction.
    pub fn body(&self) -> &[(Statement<'a>, StatementClass)] {
        &self.statements[self.setup_count..self.statements.len() - usize::from(self.is_explicit_transaction)]
    }

    /// Returns the 1-based line on which `statement`, a statement of this script, starts.
    pub fn find_line_number(&self, statement: &Statement) -> usize {
        1 + self.sql[..statement.start].matches('\n').count()
    }

    /// Returns the parts of the script that a worker cannot run, in order.
    pub fn find_errors(&self) -> impl Iterator<Item = ScriptError> {
        self.statements.iter().filter_map(|(statement, _)| find_statement_error(statement))
    }

    /// Fails with the line and the message of the first of [`Self::find_errors`].
    pub fn validate(&self) -> Result<(), ValidationError> {
        let Some(ScriptError { offset, message }) = self.find_errors().next() else { return Ok(()) };
        Err(ValidationError(format!("line {}: {message}", find_line_and_column(self.sql, offset).0)))
    }

    pub fn contains(&self, expected: StatementClass) -> bool {
        self.statements.iter().any(|(_, class)| *class == expected)
    }

    /// The guarantee according to the text. At run time the server may reveal that a read writes or a call commits.
    pub fn guarantee(&self) -> Guarantee {
        use StatementClass::*;
        let is_transactional = |(statement, class): &(Statement, StatementClass)| match class {
            Read | Session | Write => true,
            Call => statement.dialect.spec().capabilities.can_block_commit_in_call,
            TransactionSetup | Begin | Commit | Rollback | NonTransactional => false,
        };
        if (self.contains(Begin) && !self.is_explicit_transaction) || !self.body().iter().all(is_transactional) {
            Guarantee::AtMostOnce
        } else if self.contains(Write) || self.contains(Call) {
            Guarantee::ExactlyOnce
        } else {
            Guarantee::ReadOnly
        }
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn the_body_excludes_the_setup_and_the_final_commit() {
        let script = Script::new("set a = 1; begin;\nset b = 2; delete from t; commit", Dialect::Postgres);
        assert_eq!(script.setup().iter().map(|(statement, _)| statement.text).collect_vec(), ["set a = 1", "begin"]);
        assert_eq!(
            script.body().iter().map(|(statement, _)| statement.text).collect_vec(),
            ["set b = 2", "delete from t"]
        );
        assert_eq!(script.find_line_number(&script.body()[0].0), 2);
    }
}
