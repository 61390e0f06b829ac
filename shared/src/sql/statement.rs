//! A single SQL statement: its class, and the tables that it writes.

use itertools::Itertools;

use super::class::{DML_KEYWORDS, Keywords, StatementClass};
use super::client_spec::LexerEvent;
use super::dialect::Dialect;
use super::lexer::Lexer;
use super::token::{Token, TokenKind};

const QUERY_KEYWORDS: [&str; 9] = ["select", "values", "table", "show", "describe", "desc", "explain", "(", "with"];
/// A longer token is not a keyword, so the classifier does not copy it.
const MAX_KEYWORD_BYTES: usize = 16;
/// Keywords that may appear among the table names of a DML statement.
#[rustfmt::skip]
const TABLE_CLAUSE_KEYWORDS: &[&str] = &[
    "into", "from", "only", "ignore", "low_priority", "delayed", "or", "replace", "as", "join", "on", "table", "data",
    "infile",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Statement<'a> {
    /// The text from the first code token, or a hint before it, to the last code token. A trailing comment is
    /// excluded, so that more SQL can be appended.
    pub text: &'a str,
    /// The byte offset of `text` in the script.
    pub start: usize,
    /// The statement's 1-based position in the script.
    pub number: usize,
    pub dialect: Dialect,
    /// The rows that follow a `COPY … FROM STDIN` in the script.
    pub copy_data: Option<&'a str>,
    /// Whether a backslash escapes in an ordinary string, which an earlier statement may have changed.
    pub(super) has_backslash_escapes: bool,
    /// False if `text` certainly contains no client command.
    pub(super) has_client_command: bool,
}

/// A table name as it appears in the SQL, including any quotes.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct TableName {
    pub schema: Option<String>,
    pub table: String,
}

impl<'a> Statement<'a> {
    /// The tokens other than whitespace and comments. Their offsets are relative to `text`.
    pub fn code_tokens(&self) -> impl Iterator<Item = Token<'a>> + Clone + use<'a> {
        Lexer::for_statement(self.text, self.dialect, self.has_backslash_escapes).filter(Token::is_code)
    }

    /// Whether any of `words` is a token of the statement, ignoring case.
    pub fn contains_any(&self, words: &[&str]) -> bool {
        self.code_tokens().any(|token| token.is_any(words))
    }

    /// Calls `inspect` with the statement's keywords.
    pub(super) fn inspect_keywords<T>(&self, inspect: impl FnOnce(&Keywords) -> T) -> T {
        // Skips the opening of an executable comment.
        let mut tokens = self.code_tokens().filter(|token| !token.text.starts_with("/*"));
        let leading: [String; 4] = std::array::from_fn(|_| {
            let keyword = tokens.next().filter(|token| token.text.len() <= MAX_KEYWORD_BYTES);
            keyword.map(|token| token.text.to_ascii_lowercase()).unwrap_or_default()
        });
        inspect(&Keywords {
            leading: leading.each_ref().map(String::as_str),
            contains_any: &|words| self.contains_any(words),
            contains_pair: &|first, second| {
                self.code_tokens().tuple_windows().any(|(left, right)| left.is(first) && right.is(second))
            },
        })
    }

    pub fn classify(&self) -> StatementClass {
        let classifier = &self.dialect.spec().classifier;
        self.inspect_keywords(|keywords| match keywords.leading[0] {
            verb if QUERY_KEYWORDS.contains(&verb) || classifier.extra_query_keywords.contains(&verb) => {
                self.classify_query()
            }
            _ => (classifier.classify)(keywords),
        })
    }

    /// Whether the statement is a `COPY … FROM STDIN`.
    pub(super) fn is_copy_from_script(&self) -> bool {
        (self.dialect.spec().client.find_lexer_event)(&mut self.code_tokens()) == Some(LexerEvent::CopyFromScript)
    }

    /// A query writes if it contains `INTO table`, `INTO OUTFILE` or a data-modifying clause.
    fn classify_query(&self) -> StatementClass {
        let (mut previous, mut tokens) = (None::<Token>, self.code_tokens().peekable());
        while let Some(token) = tokens.next() {
            let next = tokens.peek().copied();
            let is_identifier =
                previous.is_some_and(|previous| previous.is_any(&[".", "as"])) || next.is_some_and(|next| next.is("("));
            let assigns_variable = token.is("into") && next.is_some_and(|next| next.is("@"));
            if token.is_any(&["outfile", "dumpfile"]) && previous.is_some_and(|previous| previous.is("into")) {
                return StatementClass::NonTransactional;
            }
            let is_dml = token.is_any(&["insert", "update", "delete"]) && !is_identifier;
            if (token.is("into") && !assigns_variable) || is_dml {
                if !self.dialect.has_transactions() {
                    return StatementClass::NonTransactional;
                } else if !next.is_some_and(|next| next.is_any(&["outfile", "dumpfile"])) {
                    return StatementClass::Write;
                }
            }
            previous = Some(token);
        }
        StatementClass::Read
    }

    /// Returns the tables that an INSERT, UPDATE, DELETE or LOAD DATA may write. The result may include other names,
    /// such as aliases.
    pub fn find_written_tables(&self) -> Vec<TableName> {
        let mut tokens =
            self.code_tokens().skip_while(|token| !token.is_any(&DML_KEYWORDS) && !token.is("load")).peekable();
        let is_insert = tokens.next().is_some_and(|verb| !verb.is_any(&["update", "delete"]));
        let mut names = Vec::new();
        while let Some(token) = tokens.next() {
            if token.is_any(&["values", "value", "select", "set", "where", "with"]) || (is_insert && token.is("(")) {
                break;
            }
            let is_name = matches!(token.kind, TokenKind::Word | TokenKind::QuotedIdentifier);
            if is_name && !token.is_any(TABLE_CLAUSE_KEYWORDS) {
                let mut name = TableName { schema: None, table: token.text.to_owned() };
                while let Some(part) = tokens.next_if(|token| token.is(".")).and_then(|_| tokens.next()) {
                    name = TableName { schema: Some(name.table), table: part.text.to_owned() };
                }
                names.push(name);
            }
        }
        names
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_statement(dialect: Dialect, text: &str) -> Statement<'_> {
        let has_backslash_escapes = dialect.has_backslash_escapes();
        Statement {
            text,
            start: 0,
            number: 1,
            dialect,
            copy_data: None,
            has_backslash_escapes,
            has_client_command: false,
        }
    }

    #[test]
    fn the_class_of_a_statement_depends_on_the_dialect() {
        use StatementClass::*;
        // In the order of `Dialect::ALL`.
        for (sql, expected) in [
            ("BEGIN", [Begin, Begin, Begin, NonTransactional, NonTransactional, Call]),
            ("drop table t", [Write, NonTransactional, Write, NonTransactional, NonTransactional, NonTransactional]),
            (
                "set transaction read only",
                [TransactionSetup, TransactionSetup, Write, Session, Session, TransactionSetup],
            ),
            ("from t select a", [Write, Call, Write, Read, Read, Write]),
        ] {
            assert_eq!(Dialect::ALL.map(|dialect| build_statement(dialect, sql).classify()), expected, "{sql}");
        }
    }

    #[test]
    fn written_tables_exclude_columns_and_sources() {
        let statement = build_statement(Dialect::Mysql, "insert ignore into s.`t` (a) select b from u");
        assert_eq!(statement.find_written_tables(), [TableName { schema: Some("s".into()), table: "`t`".into() }]);
    }
}
