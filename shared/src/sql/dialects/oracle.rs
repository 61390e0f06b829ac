//! The syntax and capabilities of Oracle.

use crate::sql::class::{IMPLICIT_COMMIT_KEYWORDS, Keywords, StatementClass, classify_dml_or_transaction_control};
use crate::sql::clients::sqlplus;
use crate::sql::spec::*;

pub const SPEC: DialectSpec = DialectSpec {
    name: "oracle",
    aliases: &[],
    product_name: "Oracle",
    telemetry_name: "oracle.db",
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
        has_bracketed_strings: true,
        identifier_quote: '"',
        has_identifier_escapes: false,
        has_backtick_identifiers: false,
        has_bracket_identifiers: false,
        word_may_start_with_digit: true,
        unquoted_identifier_case: IdentifierCase::Uppercase,
    },
    splitter: SplitterSpec {
        block_syntax: BlockSyntax::SlashTerminated,
        allows_semicolon_in_parentheses: false,
        has_leading_hints: false,
        has_use_command: false,
    },
    client: sqlplus::SPEC,
    classifier: ClassifierSpec { extra_query_keywords: &[], classify: classify_statement },
    literals: LiteralSpec {
        has_boolean_literals: false,
        needs_typed_datetime_literals: true,
        reads_offset_strings_as_instants: false,
        allows_any_string_after_type: false,
        has_unicode_escape_strings: false,
        backslash_ambiguity: BackslashAmbiguity::None,
        escapes_quote_with_backslash: false,
        escapes_line_breaks: false,
        variable_namespaces: &[],
        set_value_is_text: false,
        forbidden_identifier_chars: &['"'],
        has_plpgsql_bodies: false,
    },
    capabilities: Capabilities {
        has_transactions: true,
        has_implicit_begin: true,
        can_block_commit_in_call: false,
        supports_upsert: true,
        supports_replace: true,
        has_temporal_types: true,
        uses_http: false,
    },
};

fn classify_statement(keywords: &Keywords) -> StatementClass {
    use StatementClass::*;
    match keywords.leading {
        // `<` starts a block's `<<label>>`.
        ["begin" | "declare" | "call" | "<", ..] => Call,
        ["set", "transaction", ..] => TransactionSetup,
        // Oracle rejects this inside a transaction. FORCE would also apply to the receipt's UPDATE, which cannot run in
        // parallel after the receipt's INSERT.
        ["alter", "session", mode, "parallel"] if (keywords.contains_any)(&["dml"]) => {
            if mode == "force" {
                NonTransactional
            } else {
                TransactionSetup
            }
        }
        ["lock", ..] => Write,
        ["alter", "session", ..] | ["set", ..] => Session,
        _ if let Some(class) = classify_dml_or_transaction_control(keywords) => class,
        [first, ..] if IMPLICIT_COMMIT_KEYWORDS.contains(&first) => NonTransactional,
        _ => Write,
    }
}
