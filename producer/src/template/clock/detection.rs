//! Detects the clock references in a statement, with the rules of its dialect.

use std::ops::Range;

use shared::sql::{Dialect, Quoting, Token, TokenKind};

use super::dialects::get_clock_spec;
use super::functions::match_clock_function;
use super::replacement::ClockReference;
use super::spec::ImplicitClocks;
use super::token_stream::TokenStream;
use super::{ambiguous, postgres, sqlite};

/// Whether `token` could be a clock function, a special literal such as `'today'`, or a body that contains one.
pub(in crate::template) fn may_read_clock(token: &Token, dialect: Dialect) -> bool {
    let word = token.text.trim_matches(['\'', '"', '`']);
    match token.kind {
        TokenKind::String(Quoting::Dollar) => true,
        TokenKind::String(_) => postgres::is_clock_word(word),
        TokenKind::Word | TokenKind::QuotedIdentifier => {
            let mut names = get_clock_spec(dialect).functions.iter().flat_map(|function| function.names);
            token.is("age") || names.any(|name| name.trim_end_matches("()").eq_ignore_ascii_case(word))
        }
        _ => false,
    }
}

/// Matches a clock reference at the token `index`.
pub(super) fn match_clock_reference(tokens: &TokenStream, index: usize) -> Option<ClockReference> {
    let implicit_reference = match tokens.spec.implicit_clocks {
        ImplicitClocks::None => None,
        ImplicitClocks::SpecialLiteralsAndAge => postgres::match_literal_or_age(tokens, index),
        ImplicitClocks::NonPortableSpecialLiterals => postgres::match_spark_literal(tokens, index),
        ImplicitClocks::DateFunctionArguments => sqlite::match_date_function(tokens, index),
        ImplicitClocks::TimestampVariable => match_timestamp_variable(tokens, index),
        ImplicitClocks::UncalledFunctions => ambiguous::match_uncalled_function(tokens, index),
    };
    implicit_reference.or_else(|| match_clock_function(tokens, index))
}

/// Matches a token that is a clock reference only if it is stored in a column, which `is_stored` decides.
pub(super) fn match_stored_clock_reference(
    tokens: &TokenStream,
    index: usize,
    is_stored: impl FnOnce(&Range<usize>) -> bool,
) -> Option<ClockReference> {
    let has_untyped_literals = matches!(tokens.spec.implicit_clocks, ImplicitClocks::SpecialLiteralsAndAge);
    has_untyped_literals.then(|| postgres::match_stored_literal(tokens, index, is_stored))?
}

/// Matches a read of `@@timestamp` or `@@session.timestamp`.
fn match_timestamp_variable(tokens: &TokenStream, index: usize) -> Option<ClockReference> {
    if !tokens.get(index).is("timestamp") {
        return None;
    }
    let scope_length = if tokens.get_before(index, 1).is(".") { 2 } else { 0 };
    let start = index.checked_sub(scope_length + 2).filter(|start| tokens.matches_at(*start, &["@", "@"]))?;
    let is_assigned = tokens.get_before(start, 1).is("set");
    (!is_assigned).then(|| ClockReference::new_unpinnable(start..index + 1, "its type varies with the server"))
}
