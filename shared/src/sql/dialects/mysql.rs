//! The syntax and capabilities of MySQL and MariaDB.

use crate::sql::class::{IMPLICIT_COMMIT_KEYWORDS, Keywords, StatementClass, classify_dml_or_transaction_control};
use crate::sql::clients::mysql;
use crate::sql::spec::*;

pub const SPEC: DialectSpec = DialectSpec {
    name: "mysql",
    aliases: &["mariadb"],
    product_name: "MySQL",
    telemetry_name: "mysql",
    lexer: LexerSpec {
        has_unicode_whitespace: false,
        line_comment_ends_at_cr: false,
        dash_comment_needs_whitespace: true,
        has_slash_comments: false,
        hash_comments: HashComments::Always,
        has_nested_comments: false,
        has_executable_comments: true,
        path_commands: &[],
        has_backslash_escapes: true,
        has_double_quoted_strings: true,
        has_escape_strings: false,
        has_dollar_strings: false,
        has_bracketed_strings: false,
        identifier_quote: '`',
        has_identifier_escapes: false,
        has_backtick_identifiers: true,
        has_bracket_identifiers: false,
        word_may_start_with_digit: true,
        unquoted_identifier_case: IdentifierCase::SameAsQuoted,
    },
    splitter: SplitterSpec {
        block_syntax: BlockSyntax::NestedBeginEnd,
        allows_semicolon_in_parentheses: false,
        has_leading_hints: false,
        has_use_command: true,
    },
    client: mysql::SPEC,
    classifier: ClassifierSpec { extra_query_keywords: &[], classify: classify_statement },
    literals: LiteralSpec {
        has_boolean_literals: true,
        needs_typed_datetime_literals: false,
        reads_offset_strings_as_instants: false,
        allows_any_string_after_type: false,
        has_unicode_escape_strings: false,
        backslash_ambiguity: BackslashAmbiguity::NoBackslashEscapesMode,
        escapes_quote_with_backslash: false,
        escapes_line_breaks: false,
        variable_namespaces: &[],
        set_value_is_text: false,
        forbidden_identifier_chars: &[],
        has_plpgsql_bodies: false,
    },
    capabilities: Capabilities {
        has_transactions: true,
        has_implicit_begin: false,
        can_block_commit_in_call: true,
        supports_upsert: true,
        supports_replace: true,
        has_temporal_types: true,
        uses_http: false,
    },
};

/// A SET statement with one of these words commits, or has an effect outside the session.
const NON_TRANSACTIONAL_SET_KEYWORDS: &[&str] = &["autocommit", "global", "persist", "persist_only", "sql_log_bin"];

fn classify_statement(keywords: &Keywords) -> StatementClass {
    use StatementClass::*;
    match keywords.leading {
        ["begin", "not", ..] => Call,
        _ if let Some(class) = classify_dml_or_transaction_control(keywords) => class,
        ["set", "transaction", ..] | ["set", "session" | "local", "transaction", _] => TransactionSetup,
        ["set", "password" | "default" | "resource", ..] => NonTransactional,
        ["set", "statement", ..] => Call,
        ["set", ..] if (keywords.contains_any)(NON_TRANSACTIONAL_SET_KEYWORDS) => NonTransactional,
        ["set" | "use" | "prepare" | "deallocate" | "do", ..] | ["drop", "prepare", ..] => Session,
        ["create" | "drop", "temporary", ..]
        | ["create", "or", "replace", "temporary"]
        | ["load", "data" | "xml", ..] => Write,
        [first, ..] if IMPLICIT_COMMIT_KEYWORDS.contains(&first) => NonTransactional,
        // MySQL commits implicitly without an error, so an unknown statement is a call, which the worker prevents from
        // committing. Usually it is a typo, and the script must roll back.
        _ => Call,
    }
}
