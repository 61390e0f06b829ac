//! Heuristics for words such as `'now'`, which read the clock only if a column has a temporal type or does not exist.
//! The producer does not know table schemas, so such a word is rejected unless the surrounding SQL shows that it is
//! not a clock reference.

use std::ops::Range;

use shared::sql::{Token, TokenKind};

use super::replacement::ClockReference;
use super::token_stream::TokenStream;

pub(super) const UNTYPED_REASON: &str =
    "it has no type (prefix it with date or timestamptz, or with text if it is not a time)";
const UNCALLED_REASON: &str = "it may be a function (add its parentheses) or a column (quote it)";

/// A column, function or type whose name ends in one of these words is assumed to be text.
#[rustfmt::skip]
const TEXT_NAME_SUFFIXES: &[&str] = &[
    "action", "category", "code", "comment", "description", "key", "kind", "label", "lower", "message", "mode", "msg",
    "name", "note", "reason", "source", "state", "status", "tag", "text", "title", "trim", "type", "upper",
    "varchar", "word",
];
/// Functions that coerce an untyped argument to the type of the other arguments.
#[rustfmt::skip]
const TYPE_UNIFYING_FUNCTIONS: &[&str] = &[
    "age", "coalesce", "daterange", "generate_series", "greatest", "least", "nullif", "tsrange", "tstzrange",
];
const ORDERING_OR_ADDITIVE_OPERATORS: [&str; 6] = ["<", "<=", ">", ">=", "-", "+"];
const EQUALITY_OPERATORS: [&str; 3] = ["=", "<>", "!="];
/// PostgreSQL's limit on a table's columns.
const MAX_COLUMNS: usize = 1600;

/// Whether PostgreSQL may infer a temporal type for the untyped string at `index` from its operator or function.
pub(super) fn may_have_temporal_type(tokens: &TokenStream, index: usize) -> bool {
    if tokens.matches_at(index + 1, &[":", ":"]) {
        return false;
    }
    let (left, right) = find_adjacent_operators(tokens, index);
    if is_ordering_or_additive_operand(tokens, index) {
        true
    } else if matches_operator(tokens, &left, &EQUALITY_OPERATORS) {
        !is_text_expression_before(tokens, left.start)
    } else if matches_operator(tokens, &right, &EQUALITY_OPERATORS) {
        !is_text_token(tokens.get(right.end + if tokens.get(right.end + 1).is(".") { 2 } else { 0 }))
    } else if tokens.get_before(index, 1).is_any(&["(", ","]) && tokens.get(index + 1).is_any(&[")", ","]) {
        tokens.find_opening_bracket(index).is_some_and(|opening| match tokens.get_before(opening, 1) {
            word if word.is("in") => {
                !is_text_expression_before(tokens, opening - 1 - usize::from(tokens.get_before(opening, 2).is("not")))
            }
            word => {
                word.is_any(TYPE_UNIFYING_FUNCTIONS)
                    && (index == opening + 1 || !is_text_token(tokens.get(opening + 1)))
            }
        })
    } else {
        false
    }
}

/// Whether the statement is an INSERT whose column list shows that the item at `index` is stored in a text column.
pub(super) fn is_inserted_as_text(tokens: &TokenStream, index: usize) -> bool {
    let find_previous_sibling = |token_index: &usize| match tokens.get_before(*token_index, 1) {
        token if token.is_any(&["(", "select", ""]) => None,
        token if token.is_any(&[")", "]"]) => tokens.find_opening_bracket(token_index - 1),
        _ => Some(token_index - 1),
    };
    let siblings = std::iter::successors(Some(index), find_previous_sibling).take(4 * MAX_COLUMNS);
    let column_index = siblings.filter(|token_index| tokens.get(*token_index).is(",")).count();
    let opening = if tokens.get(3).is(".") { 5 } else { 3 };
    tokens.matches_at(0, &["insert", "into"])
        && tokens.find_closing_bracket(opening).is_some_and(|closing| opening + 2 * column_index < closing)
        && is_text_token(tokens.get(opening + 2 * column_index + 1))
}

/// Matches `now` without parentheses, which ClickHouse reads as `now()` unless a column or an alias has that name.
pub(super) fn match_uncalled_function(tokens: &TokenStream, index: usize) -> Option<ClockReference> {
    let token = tokens.get(index);
    let is_ambiguous = token.is_any(&["now", "today", "localtime"])
        && !tokens.get_before(index, 1).is(".")
        && !tokens.get(index + 1).is_any(&["(", "."])
        && (is_ordering_or_additive_operand(tokens, index)
            || matches_operator(tokens, &find_adjacent_operators(tokens, index).0, &EQUALITY_OPERATORS))
        && !tokens.has_alias(token.text);
    is_ambiguous.then_some(ClockReference::new_unpinnable(index..index + 1, UNCALLED_REASON))
}

/// Whether the token at `index` is an operand of an ordering comparison, an addition or a subtraction.
fn is_ordering_or_additive_operand(tokens: &TokenStream, index: usize) -> bool {
    let (left, right) = find_adjacent_operators(tokens, index);
    tokens.get_before(index, 1).is("between")
        || tokens.get(index + 1).is("between")
        || (tokens.get_before(index, 1).is("and") && tokens.get_before(index, 3).is("between"))
        || matches_operator(tokens, &left, &ORDERING_OR_ADDITIVE_OPERATORS)
        || matches_operator(tokens, &right, &ORDERING_OR_ADDITIVE_OPERATORS)
}

/// Returns the token ranges of the operators directly before and after the token at `index`.
fn find_adjacent_operators(tokens: &TokenStream, index: usize) -> (Range<usize>, Range<usize>) {
    let is_operator = |token_index: &usize| {
        tokens.get(*token_index).kind == TokenKind::Symbol
            && !tokens.get(*token_index).is_any(&["(", ")", ",", "]", ";"])
    };
    let left_length = (0..index).rev().take(4).take_while(is_operator).count();
    let right_length = (index + 1..index + 5).take_while(is_operator).count();
    (index - left_length..index, index + 1..index + 1 + right_length)
}

/// Whether the tokens `symbols` spell one of `candidates`.
fn matches_operator(tokens: &TokenStream, symbols: &Range<usize>, candidates: &[&str]) -> bool {
    candidates.contains(&symbols.clone().map(|token_index| tokens.get(token_index).text).collect::<String>().as_str())
}

/// Whether the expression that ends before `end` is text, judging by its last identifier or its function name.
fn is_text_expression_before(tokens: &TokenStream, end: usize) -> bool {
    let call_opening = tokens.get_before(end, 1).is(")").then(|| tokens.find_opening_bracket(end - 1)).flatten();
    is_text_token(tokens.get_before(call_opening.unwrap_or(end), 1))
}

fn is_text_token(token: Token) -> bool {
    let suffix = token.text.trim_matches('"').rsplit('_').next().unwrap_or_default();
    // The masked form of `${name}`.
    let is_parameter = token.text.starts_with("$~");
    is_parameter || token.is_string() || TEXT_NAME_SUFFIXES.iter().any(|name| name.eq_ignore_ascii_case(suffix))
}
