//! The syntax and capabilities of SQLite.

use crate::sql::class::{Keywords, StatementClass, classify_dml_or_transaction_control};
use crate::sql::clients::sqlite3;
use crate::sql::spec::*;

pub const SPEC: DialectSpec = DialectSpec {
    name: "sqlite",
    aliases: &["sqlite3"],
    product_name: "SQLite",
    telemetry_name: "sqlite",
    lexer: LexerSpec {
        has_unicode_whitespace: false,
        line_comment_ends_at_cr: false,
        dash_comment_needs_whitespace: false,
        has_slash_comments: false,
        hash_comments: HashComments::Never,
        has_nested_comments: false,
        has_executable_comments: false,
        path_commands: &[],
        has_backslash_escapes: false,
        has_double_quoted_strings: false,
        has_escape_strings: false,
        has_dollar_strings: false,
        has_bracketed_strings: false,
        identifier_quote: '"',
        has_identifier_escapes: false,
        has_backtick_identifiers: true,
        has_bracket_identifiers: true,
        word_may_start_with_digit: true,
        unquoted_identifier_case: IdentifierCase::SameAsQuoted,
    },
    splitter: SplitterSpec {
        block_syntax: BlockSyntax::SingleBeginEnd,
        allows_semicolon_in_parentheses: false,
        has_leading_hints: false,
        has_use_command: false,
    },
    client: sqlite3::SPEC,
    classifier: ClassifierSpec { extra_query_keywords: &[], classify: classify_statement },
    literals: LiteralSpec {
        has_boolean_literals: true,
        needs_typed_datetime_literals: false,
        reads_offset_strings_as_instants: false,
        allows_any_string_after_type: false,
        has_unicode_escape_strings: false,
        backslash_ambiguity: BackslashAmbiguity::None,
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
        can_block_commit_in_call: false,
        supports_upsert: true,
        supports_replace: true,
        has_temporal_types: false,
        uses_http: false,
    },
};

fn classify_statement(keywords: &Keywords) -> StatementClass {
    match keywords.leading {
        _ if let Some(class) = classify_dml_or_transaction_control(keywords) => class,
        ["vacuum" | "detach", ..] => StatementClass::NonTransactional,
        ["pragma" | "attach", ..] => classify_pragma_or_attach(keywords),
        _ => StatementClass::Write,
    }
}

/// Most pragmas only configure the connection, and some of those have no effect inside a transaction.
fn classify_pragma_or_attach(keywords: &Keywords) -> StatementClass {
    let contains_any = keywords.contains_any;
    if contains_any(&["wal_checkpoint", "optimize", "incremental_vacuum", "journal_mode", "auto_vacuum"]) {
        StatementClass::NonTransactional
    } else if contains_any(&["user_version", "application_id"]) && contains_any(&["="]) {
        StatementClass::Write
    } else if contains_any(&["=", "attach", "foreign_keys"]) {
        StatementClass::TransactionSetup
    } else {
        StatementClass::Read
    }
}
