//! A permissive sqlparser dialect, configured by a [`GrammarSpec`].
//!
//! Lineage analysis need not reject invalid SQL, so syntax that has the same meaning in every dialect that supports it
//! is accepted in all dialects.

use std::any::TypeId;
use std::cell::Cell;

use sqlparser::ast::{DataType, Expr};
use sqlparser::dialect::Precedence;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};

use crate::dialect::spec::GrammarSpec;
use crate::template::is_masked;

const BASE_STEP_LIMIT: usize = 200_000;
const STEP_LIMIT_PER_TOKEN: usize = 16;

#[derive(Debug)]
pub(super) struct Grammar {
    spec: &'static GrammarSpec,
    /// Bounds the parser's backtracking, which is exponential on some nested input.
    remaining_steps: Cell<usize>,
}

impl Grammar {
    /// Creates a grammar whose step limit suits a statement of `token_count` tokens.
    pub fn new(spec: &'static GrammarSpec, token_count: usize) -> Self {
        Self { spec, remaining_steps: Cell::new(BASE_STEP_LIMIT + STEP_LIMIT_PER_TOKEN * token_count) }
    }

    fn consume_step(&self) -> Result<(), ParserError> {
        let remaining_steps = self.remaining_steps.get().checked_sub(1).ok_or(ParserError::RecursionLimitExceeded)?;
        self.remaining_steps.set(remaining_steps);
        Ok(())
    }
}

fn is_non_ascii_identifier_character(character: char) -> bool {
    is_masked(character) || (!character.is_ascii() && !character.is_whitespace())
}

macro_rules! enable_flags {
    ($($flag:ident)*) => { $(fn $flag(&self) -> bool { true })* };
}

macro_rules! delegate_to_spec {
    ($($flag:ident)*) => { $(fn $flag(&self) -> bool { self.spec.$flag })* };
}

macro_rules! delegate_to_base {
    ($($flag:ident)*) => { $(fn $flag(&self) -> bool { self.spec.base.$flag() })* };
    ($(fn $method:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {
        $(fn $method(&self, $($argument: $type),*) -> $output { self.spec.base.$method($($argument),*) })*
    };
}

impl sqlparser::dialect::Dialect for Grammar {
    fn is_identifier_start(&self, character: char) -> bool {
        character == '_'
            || is_non_ascii_identifier_character(character)
            || self.spec.base.is_identifier_start(character)
    }

    fn is_identifier_part(&self, character: char) -> bool {
        // sqlparser's Hive dialect accepts braces in identifiers to support `${x}`, which masking already handles.
        is_non_ascii_identifier_character(character)
            || (!matches!(character, '{' | '}') && self.spec.base.is_identifier_part(character))
    }

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        match self.spec.identifier_quote {
            Some(quote) => character == quote,
            None => self.spec.base.is_delimited_identifier_start(character),
        }
    }

    /// If an expression fails to parse, sqlparser retries its first keyword as a column name, which hides the error.
    fn is_reserved_for_identifier(&self, keyword: Keyword) -> bool {
        matches!(keyword, Keyword::CASE | Keyword::NOT) || self.spec.base.is_reserved_for_identifier(keyword)
    }

    fn parse_prefix(&self, _: &mut Parser) -> Option<Result<Expr, ParserError>> {
        self.consume_step().err().map(Err)
    }

    enable_flags! {
        allow_extract_custom allow_extract_single_quotes supports_aggregate_order_by_with_empty_args
        supports_aliased_function_args supports_bitwise_shift_operators supports_comma_separated_trim
        supports_comparison_in_between_low_bound supports_cross_join_constraint supports_cte_materialization
        supports_extract_comma_syntax supports_filter_during_aggregation supports_group_by_expr
        supports_group_by_with_modifier supports_in_empty_list supports_left_associative_joins_without_parens
        supports_limit_comma supports_parens_around_table_factor supports_select_item_multi_column_alias
        supports_select_wildcard_except supports_update_order_by supports_window_clause_named_window_reference
        supports_window_function_null_treatment_arg supports_boolean_literals
    }

    delegate_to_spec! {
        supports_cte_without_as supports_double_ampersand_operator supports_from_first_select
        supports_insert_table_alias supports_lambda_functions supports_named_fn_args_with_expr_name
        supports_string_literal_backslash_escape supports_string_literal_concatenation supports_values_as_table_factor
        supports_xml_expressions
    }

    delegate_to_base! {
        require_interval_qualifier requires_hash_comment_space requires_single_line_comment_whitespace
        supports_array_element_not_null supports_array_typedef_with_brackets supports_array_typedef_with_parentheses
        supports_bang_not_operator supports_binary_kw_as_cast supports_cast_empty_data_type_to_unspecified
        supports_comma_join_constraint supports_connect_by supports_copy_from_stdin_data
        supports_data_type_signed_suffix supports_dictionary_syntax supports_dollar_placeholder
        supports_double_eq_assignment supports_empty_projections supports_geometric_types supports_global_in
        supports_hash_comment supports_in_table_expression supports_in_unparenthesized_expr supports_indexed_by
        supports_insert_format supports_insert_set supports_insert_table_function
        supports_insert_table_query supports_interpolate supports_interval_options supports_is_operator
        supports_limit_by supports_literal_prefix_in_qualified_name supports_map_literal_with_angle_brackets
        supports_map_typedef_with_parentheses supports_match_against supports_match_recognize
        supports_multiline_comment_hints supports_named_fn_args_with_assignment_operator
        supports_named_fn_args_with_colon_operator supports_national_string_literal supports_nested_comments
        supports_non_decimal_integer_literals supports_notnull_operator supports_numeric_literal_underscores
        supports_numeric_prefix supports_order_by_all supports_order_by_using_operator supports_outer_join_operator
        supports_prewhere supports_quote_delimited_string supports_select_format supports_select_modifiers
        supports_select_wildcard_replace supports_select_wildcard_with_alias supports_settings
        supports_singular_value_keyword supports_string_escape_constant supports_string_literal_column_names
        supports_table_hints supports_table_inheritance_markers supports_table_sample_before_alias
        supports_tilde_like_match_operator supports_tuple_element_access supports_unicode_string_literal
        supports_unterminated_block_comments supports_with_fill supports_over_keyword_as_column_alias
    }

    delegate_to_base! {
        fn dialect() -> TypeId;
        fn between_low_bound_precedence() -> u8;
        fn get_next_precedence(parser: &Parser) -> Option<Result<u8, ParserError>>;
        fn get_reserved_keywords_for_select_item_operator() -> &[Keyword];
        fn is_column_alias(keyword: &Keyword, parser: &mut Parser) -> bool;
        fn is_custom_operator_part(character: char) -> bool;
        fn is_custom_type_typed_string(keyword: Keyword, qualified: bool) -> bool;
        fn is_interval_qualifier(keyword: Keyword) -> bool;
        fn is_table_factor(keyword: &Keyword, parser: &mut Parser) -> bool;
        fn is_table_factor_alias(explicit: bool, keyword: &Keyword, parser: &mut Parser) -> bool;
        fn parse_data_type(parser: &mut Parser) -> Option<Result<DataType, ParserError>>;
        fn prec_value(precedence: Precedence) -> u8;
        fn supports_string_literal_column_alias(explicit: bool) -> bool;
        fn supports_string_literal_table_alias(explicit: bool) -> bool;
    }
}
