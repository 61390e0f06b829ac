//! The syntax and capabilities of Hive and Spark SQL.

use crate::sql::class::classify_without_transactions;
use crate::sql::clients::beeline;
use crate::sql::spec::*;

pub const SPEC: DialectSpec = DialectSpec {
    name: "hive",
    aliases: &["hive2"],
    product_name: "Hive",
    telemetry_name: "hive",
    lexer: LexerSpec {
        has_unicode_whitespace: true,
        line_comment_ends_at_cr: false,
        dash_comment_needs_whitespace: false,
        has_slash_comments: false,
        hash_comments: HashComments::Never,
        has_nested_comments: false,
        has_executable_comments: false,
        path_commands: &["add", "dfs", "set"],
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
        block_syntax: BlockSyntax::Unsupported,
        allows_semicolon_in_parentheses: false,
        has_leading_hints: false,
        has_use_command: false,
    },
    client: beeline::SPEC,
    classifier: ClassifierSpec { extra_query_keywords: &["from", "exists"], classify: classify_without_transactions },
    literals: LiteralSpec {
        has_boolean_literals: true,
        needs_typed_datetime_literals: false,
        reads_offset_strings_as_instants: false,
        allows_any_string_after_type: false,
        has_unicode_escape_strings: false,
        backslash_ambiguity: BackslashAmbiguity::RawStringPrefix,
        escapes_quote_with_backslash: true,
        escapes_line_breaks: true,
        variable_namespaces: &["hivevar:", "hiveconf:", "system:", "env:", "spark:"],
        set_value_is_text: true,
        forbidden_identifier_chars: &['$', '{', '\n', '\r'],
        has_plpgsql_bodies: false,
    },
    capabilities: Capabilities {
        has_transactions: false,
        has_implicit_begin: false,
        can_block_commit_in_call: false,
        supports_upsert: false,
        // INSERT OVERWRITE deletes the old files before the new ones are in place.
        supports_replace: false,
        has_temporal_types: true,
        uses_http: false,
    },
};
