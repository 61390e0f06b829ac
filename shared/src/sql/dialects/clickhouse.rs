//! The syntax and capabilities of ClickHouse.

use crate::sql::class::classify_without_transactions;
use crate::sql::clients::clickhouse_client;
use crate::sql::spec::*;

pub const SPEC: DialectSpec = DialectSpec {
    name: "clickhouse",
    aliases: &[],
    product_name: "ClickHouse",
    telemetry_name: "clickhouse",
    lexer: LexerSpec {
        has_unicode_whitespace: true,
        line_comment_ends_at_cr: false,
        dash_comment_needs_whitespace: false,
        has_slash_comments: true,
        hash_comments: HashComments::BeforeSpaceOrExclamationMark,
        has_nested_comments: true,
        has_executable_comments: false,
        path_commands: &[],
        has_backslash_escapes: true,
        has_double_quoted_strings: false,
        has_escape_strings: false,
        has_dollar_strings: true,
        has_bracketed_strings: false,
        identifier_quote: '`',
        has_identifier_escapes: true,
        has_backtick_identifiers: true,
        has_bracket_identifiers: false,
        word_may_start_with_digit: true,
        unquoted_identifier_case: IdentifierCase::SameAsQuoted,
    },
    splitter: SplitterSpec {
        block_syntax: BlockSyntax::Unsupported,
        allows_semicolon_in_parentheses: false,
        has_leading_hints: false,
        has_use_command: false,
    },
    client: clickhouse_client::SPEC,
    classifier: ClassifierSpec { extra_query_keywords: &["from", "exists"], classify: classify_without_transactions },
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
        forbidden_identifier_chars: &['\\'],
        has_plpgsql_bodies: false,
    },
    capabilities: Capabilities {
        has_transactions: false,
        has_implicit_begin: false,
        can_block_commit_in_call: false,
        supports_upsert: false,
        supports_replace: true,
        has_temporal_types: true,
        uses_http: true,
    },
};
