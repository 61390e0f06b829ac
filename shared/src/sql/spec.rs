//! The description of a SQL dialect: its syntax and its capabilities.
//!
//! No type here implements `Default`, so a new dialect must state every value and inherits none.

use super::class::{Keywords, StatementClass};
use super::client_spec::ClientSpec;

pub struct DialectSpec {
    /// The name in settings, URL schemes and output.
    pub name: &'static str,
    /// Other accepted spellings of `name`, in lower case.
    pub aliases: &'static [&'static str],
    /// The name of the database in error messages.
    pub product_name: &'static str,
    /// The value of OpenTelemetry's `db.system.name` attribute.
    pub telemetry_name: &'static str,
    pub lexer: LexerSpec,
    pub splitter: SplitterSpec,
    pub client: ClientSpec,
    pub classifier: ClassifierSpec,
    pub literals: LiteralSpec,
    pub capabilities: Capabilities,
}

/// The syntax of comments, strings and identifiers, with the server's default settings.
#[derive(Debug)]
pub struct LexerSpec {
    /// Non-ASCII spaces, such as U+00A0 and U+3000, are whitespace and not letters.
    pub has_unicode_whitespace: bool,
    /// A carriage return ends a line comment, as a line feed does.
    pub line_comment_ends_at_cr: bool,
    /// Inside a statement, `--` starts a comment only before whitespace, so `1--1` is arithmetic.
    pub dash_comment_needs_whitespace: bool,
    /// `//` starts a line comment.
    pub has_slash_comments: bool,
    pub hash_comments: HashComments,
    pub has_nested_comments: bool,
    /// The server executes the contents of `/*! … */` and `/*M! … */`.
    pub has_executable_comments: bool,
    /// The first words of commands whose arguments may contain `/*` as part of a path.
    pub path_commands: &'static [&'static str],
    /// A backslash is an escape character in an ordinary string.
    pub has_backslash_escapes: bool,
    /// `"…"` is a string and not an identifier.
    pub has_double_quoted_strings: bool,
    /// `E'…'` is a string with backslash escapes.
    pub has_escape_strings: bool,
    /// `$tag$…$tag$` is a string.
    pub has_dollar_strings: bool,
    /// `q'[…]'` is a string.
    pub has_bracketed_strings: bool,
    /// The quote character for writing an identifier.
    pub identifier_quote: char,
    /// A backslash is an escape character in a quoted identifier.
    pub has_identifier_escapes: bool,
    pub has_backtick_identifiers: bool,
    /// `[…]` is an identifier.
    pub has_bracket_identifiers: bool,
    /// Digits followed by a letter form one word, as in `1st_quarter`. Lexing `1e5` or `0x1f` as a word is harmless.
    pub word_may_start_with_digit: bool,
    pub unquoted_identifier_case: IdentifierCase,
}

/// When `#` starts a line comment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HashComments {
    Never,
    Always,
    /// Only in `# ` and `#!`.
    BeforeSpaceOrExclamationMark,
}

/// How the server converts an unquoted identifier before looking it up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IdentifierCase {
    /// To lower case, whereas a quoted identifier keeps its case.
    Lowercase,
    /// To upper case, whereas a quoted identifier keeps its case.
    Uppercase,
    /// Quoting has no effect on case.
    SameAsQuoted,
}

/// How the database's command-line client finds the end of a statement.
pub struct SplitterSpec {
    pub block_syntax: BlockSyntax,
    /// A semicolon inside parentheses does not end the statement, as in the actions of `CREATE RULE`.
    pub allows_semicolon_in_parentheses: bool,
    /// A `/*+ … */` comment before a statement is an optimizer hint, and is sent with it.
    pub has_leading_hints: bool,
    /// The client command `USE name` needs no delimiter at the end of a line.
    pub has_use_command: bool,
}

/// The syntax of routine bodies and procedural blocks, which contain semicolons.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BlockSyntax {
    Unsupported,
    /// `BEGIN ATOMIC … END`.
    BeginAtomic,
    /// One `BEGIN … END`, which cannot be nested.
    SingleBeginEnd,
    /// Nested `BEGIN … END`, in a routine or as a standalone `BEGIN NOT ATOMIC` block.
    NestedBeginEnd,
    /// A routine or anonymous block ends only at a line that contains just `/`.
    SlashTerminated,
}

/// How statements are classified by their keywords.
pub struct ClassifierSpec {
    /// The first words of queries, in addition to the standard ones such as `select` and `with`.
    pub extra_query_keywords: &'static [&'static str],
    /// Classifies a statement that does not start with a query keyword.
    pub classify: fn(&Keywords) -> StatementClass,
}

/// The rules for writing a value into SQL text.
pub struct LiteralSpec {
    pub has_boolean_literals: bool,
    /// A date or timestamp needs a `DATE` or `TIMESTAMP` prefix: a plain string is read in the session's format.
    pub needs_typed_datetime_literals: bool,
    /// A plain string with a UTC offset is read as an instant.
    pub reads_offset_strings_as_instants: bool,
    /// Any form of string may follow a type name, as in `date E'…'`, so the type name does not restrict escaping.
    pub allows_any_string_after_type: bool,
    /// `U&'…'` is a string with Unicode escapes.
    pub has_unicode_escape_strings: bool,
    pub backslash_ambiguity: BackslashAmbiguity,
    /// A quote inside a string must be written `\'`, because `''` is two adjacent strings.
    pub escapes_quote_with_backslash: bool,
    /// Comments are stripped line by line before strings are lexed, so a line break in a string must be escaped.
    pub escapes_line_breaks: bool,
    /// The prefixes of the `${namespace:name}` variables that the server substitutes, even inside strings. Empty if
    /// the server substitutes none.
    pub variable_namespaces: &'static [&'static str],
    /// `SET name = value` reads the value as text and not as an expression.
    pub set_value_is_text: bool,
    /// Characters that cannot be written safely in a quoted identifier.
    pub forbidden_identifier_chars: &'static [char],
    /// Routine bodies are strings in PL/pgSQL, where `EXECUTE` runs dynamic SQL and `format()` quotes its arguments.
    pub has_plpgsql_bodies: bool,
}

/// What can change the meaning of a backslash in a string.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BackslashAmbiguity {
    None,
    /// The setting `standard_conforming_strings`, which does not affect `E'…'`.
    StandardConformingStrings,
    /// The SQL mode `NO_BACKSLASH_ESCAPES`, which affects every string.
    NoBackslashEscapesMode,
    /// The prefix of a raw string, as in `r'…'`.
    RawStringPrefix,
}

pub struct Capabilities {
    /// Whether several statements and a receipt can commit atomically.
    pub has_transactions: bool,
    /// A transaction starts with its first statement, without `BEGIN`.
    pub has_implicit_begin: bool,
    /// The worker can prevent a called procedure from committing the transaction.
    pub can_block_commit_in_call: bool,
    /// As a sync target, the database supports the mode `upsert`.
    pub supports_upsert: bool,
    /// As a sync target, the database supports the mode `replace`.
    pub supports_replace: bool,
    /// Dates and times have their own types, and are not compared as text.
    pub has_temporal_types: bool,
    /// The client protocol is HTTP, so the datasource's URL may have the scheme `http` or `https`.
    pub uses_http: bool,
}
