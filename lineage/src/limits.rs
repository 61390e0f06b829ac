//! Resource limits for one script. Exceeding a limit produces a [`Diagnostic`](crate::Diagnostic).

pub const MAX_SCRIPT_BYTES: usize = 16 << 20;

/// Maximum number of tokens in one statement, which bounds its syntax tree at about 200 MB. Rows of literals after
/// the first row of `VALUES` are not counted.
pub const MAX_STATEMENT_TOKENS: usize = 200_000;

/// The number of tokens that a `SELECT` or `JOIN` keyword counts as, because its syntax tree is much larger.
pub const CLAUSE_TOKEN_WEIGHT: usize = 15;

/// Maximum depth of nested parentheses, calls and `CASE` expressions. A subquery counts as two levels.
pub const MAX_NESTING_DEPTH: usize = 500;

/// Maximum number of columns in one query.
pub const MAX_QUERY_COLUMNS: usize = 20_000;

/// Maximum total number of columns in all queries of a script, after wildcard expansion.
pub const MAX_SCRIPT_COLUMNS: usize = 5_000_000;
