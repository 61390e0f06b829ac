//! The syntax and capabilities of PostgreSQL.

use crate::sql::class::{Keywords, StatementClass, classify_dml_or_transaction_control};
use crate::sql::clients::psql;
use crate::sql::spec::*;

pub const SPEC: DialectSpec = DialectSpec {
    name: "postgres",
    aliases: &["postgresql"],
    product_name: "PostgreSQL",
    telemetry_name: "postgresql",
    lexer: LexerSpec {
        has_unicode_whitespace: false,
        line_comment_ends_at_cr: true,
        dash_comment_needs_whitespace: false,
        has_slash_comments: false,
        hash_comments: HashComments::Never,
        has_nested_comments: true,
        has_executable_comments: false,
        path_commands: &[],
        has_backslash_escapes: false,
        has_double_quoted_strings: false,
        has_escape_strings: true,
        has_dollar_strings: true,
        has_bracketed_strings: false,
        identifier_quote: '"',
        has_identifier_escapes: false,
        has_backtick_identifiers: false,
        has_bracket_identifiers: false,
        word_may_start_with_digit: false,
        unquoted_identifier_case: IdentifierCase::Lowercase,
    },
    splitter: SplitterSpec {
        block_syntax: BlockSyntax::BeginAtomic,
        allows_semicolon_in_parentheses: true,
        // For the pg_hint_plan extension.
        has_leading_hints: true,
        has_use_command: false,
    },
    client: psql::SPEC,
    classifier: ClassifierSpec { extra_query_keywords: &[], classify: classify_statement },
    literals: LiteralSpec {
        has_boolean_literals: true,
        needs_typed_datetime_literals: false,
        reads_offset_strings_as_instants: true,
        allows_any_string_after_type: true,
        has_unicode_escape_strings: true,
        backslash_ambiguity: BackslashAmbiguity::StandardConformingStrings,
        escapes_quote_with_backslash: false,
        escapes_line_breaks: false,
        variable_namespaces: &[],
        set_value_is_text: false,
        forbidden_identifier_chars: &[],
        has_plpgsql_bodies: true,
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

fn classify_statement(keywords: &Keywords) -> StatementClass {
    use StatementClass::*;
    match keywords.leading {
        _ if let Some(class) = classify_dml_or_transaction_control(keywords) => class,
        ["set", "transaction", ..] | ["set", "local", "transaction", _] => TransactionSetup,
        ["set" | "reset" | "declare" | "fetch" | "move" | "close" | "prepare" | "deallocate", ..] => Session,
        ["call" | "do", ..] => Call,
        ["vacuum", ..]
        | ["discard", "all", ..]
        | ["alter", "system", ..]
        | ["create" | "drop", "database" | "tablespace" | "subscription", ..]
        | ["reindex", "database" | "system" | "schema", ..] => NonTransactional,
        ["create" | "drop" | "reindex" | "alter", ..] if (keywords.contains_any)(&["concurrently"]) => NonTransactional,
        _ => Write,
    }
}
