//! Finds out whether SQL reads the date from the clock, which makes its result depend on the session's time zone.

use std::ops::Range;

use shared::config::find_time_zone;
use shared::sql::Token;

use super::date_spec::{DateSpec, get_date_spec};
use super::definitions::DefinitionSpans;
use super::detection::match_clock_reference;
use super::token_stream::TokenStream;

/// The number of enclosing parentheses that are searched for a conversion to a date.
const MAX_DEPTH: usize = 16;
/// The number of tokens of a call that are searched for a unit or a zone.
const MAX_ARGUMENT_TOKENS: usize = 64;
#[rustfmt::skip]
const DATE_UNITS: [&str; 15] = [
    "day", "dd", "dow", "doy", "isodow", "week", "weekday", "month", "mon", "mm", "quarter", "year", "yyyy", "isoyear",
    "year_month",
];

#[derive(Debug, Clone, Copy, Default)]
pub(in crate::template) struct DateUsage {
    reads_date: bool,
    sets_time_zone: bool,
}

impl DateUsage {
    /// Whether the SQL reads the date in a zone that it has not set itself.
    pub(in crate::template) fn reads_session_date(self) -> bool {
        self.reads_date && !self.sets_time_zone
    }

    pub(in crate::template) fn merge(&mut self, other: Self) {
        self.reads_date |= other.reads_date;
        self.sets_time_zone |= other.sets_time_zone;
    }

    /// Examines the tokens of a statement that are outside `definitions`.
    pub(super) fn from_statement(
        tokens: &TokenStream,
        definitions: &DefinitionSpans,
        is_instant_macro: &dyn Fn(&Token) -> bool,
    ) -> Self {
        let Some(spec) = get_date_spec(tokens.dialect) else { return Self::default() };
        let reads_date = |index: usize| {
            let token = tokens.get(index);
            let reads_date = match match_clock_reference(tokens, index) {
                Some(reference) => is_date_clock(tokens, spec, index, reference.replaced_tokens),
                None => is_instant_macro(&token) && is_converted_to_date(tokens, spec, index..index + 1),
            };
            reads_date && !definitions.contains(token.start)
        };
        Self { reads_date: (0..tokens.len()).any(reads_date), sets_time_zone: sets_time_zone(tokens, spec) }
    }
}

/// Matches `SET`, `ALTER SESSION`, a query's `SETTINGS` and `set_config`, with the name of the zone's setting.
fn sets_time_zone(tokens: &TokenStream, spec: &DateSpec) -> bool {
    let mut is_in_settings = tokens.get(0).is("set") || tokens.matches_at(0, &["alter", "session"]);
    (0..tokens.len()).any(|index| {
        is_in_settings |= tokens.get(index).is_any(&["settings", "set_config"]);
        is_in_settings && is_any_word(tokens.get(index), spec.zone_settings)
    })
}

/// Whether the clock reference whose name or literal is at `index` yields the session's date.
fn is_date_clock(tokens: &TokenStream, spec: &DateSpec, index: usize, mut expression: Range<usize>) -> bool {
    let token = tokens.get(index);
    if token.is_string() {
        let has_date_type = tokens.get_before(index, 1).is("date");
        return has_date_type || !is_any_word(token, &["now"]) || is_converted_to_date(tokens, spec, expression);
    }
    if let Some(closing_index) = tokens.find_closing_bracket(index + 1) {
        expression.end = closing_index + 1;
    }
    let has_own_zone = is_any_word(token, spec.fixed_zone_clocks) || has_zone_argument(tokens, index + 1);
    is_any_word(token, spec.date_clocks) || (!has_own_zone && is_converted_to_date(tokens, spec, expression))
}

/// Whether the timestamp `expression`, or one that encloses it, is converted to a date before it is given a zone.
fn is_converted_to_date(tokens: &TokenStream, spec: &DateSpec, mut expression: Range<usize>) -> bool {
    for _ in 0..MAX_DEPTH {
        while tokens.matches_at(expression.end, &[":", ":"]) {
            if tokens.get(expression.end + 2).is("date") {
                return true;
            }
            expression.end += 3;
        }
        if tokens.matches_at(expression.end, &["at", "time", "zone"]) {
            return false;
        }
        let Some(opening_index) = find_enclosing_bracket(tokens, expression.start) else { return false };
        let Some(closing_index) = tokens.find_closing_bracket(opening_index) else { return false };
        let name = tokens.get_before(opening_index, 1);
        if name.is_any(spec.zone_functions) || tokens.get(opening_index + 1).is_any(&["select", "with"]) {
            return false;
        }
        let is_date_call = name.is_any(spec.date_functions)
            || (name.is_any(&["cast", "convert"]) && is_any_word(tokens.get(closing_index - 1), &["date"]))
            || (name.is_any(spec.format_functions) && iter_arguments(tokens, opening_index).any(|token| token.is(",")))
            || (name.is_any(spec.unit_functions) && has_date_unit(tokens, opening_index..closing_index));
        if is_date_call {
            return !has_zone_argument(tokens, opening_index);
        }
        expression = opening_index..closing_index + 1;
    }
    false
}

/// Returns the nearest opening bracket before `index` that is not closed before it.
fn find_enclosing_bracket(tokens: &TokenStream, mut index: usize) -> Option<usize> {
    for _ in 0..MAX_ARGUMENT_TOKENS {
        index = index.checked_sub(1)?;
        match tokens.get(index).text {
            "(" | "[" => return Some(index),
            ")" | "]" => index = tokens.find_opening_bracket(index)?,
            _ => return tokens.find_opening_bracket(index),
        }
    }
    None
}

/// Whether the first argument, or a last one such as `INTERVAL 1 DAY`, is a unit of a day or longer.
fn has_date_unit(tokens: &TokenStream, brackets: Range<usize>) -> bool {
    let has_interval_argument = tokens.get_before(brackets.end, 4).is(",");
    is_any_word(tokens.get(brackets.start + 1), &DATE_UNITS)
        || (has_interval_argument && is_any_word(tokens.get_before(brackets.end, 1), &DATE_UNITS))
}

fn has_zone_argument(tokens: &TokenStream, opening_index: usize) -> bool {
    iter_arguments(tokens, opening_index).any(|token| token.is_string() && find_time_zone(unquote(token)).is_some())
}

/// Iterates over the first tokens that are directly inside the brackets that open at `opening_index`, if any do.
fn iter_arguments<'a>(tokens: &TokenStream<'a>, opening_index: usize) -> impl Iterator<Item = Token<'a>> {
    let closing_index = tokens.find_closing_bracket(opening_index).unwrap_or(opening_index);
    std::iter::successors(Some(opening_index + 1), |index| Some(tokens.find_next_sibling(*index)))
        .take_while(move |index| *index < closing_index)
        .take(MAX_ARGUMENT_TOKENS)
        .map(|index| tokens.get(index))
}

/// Whether `token`, with or without quotes, is one of `words`.
fn is_any_word(token: Token, words: &[&str]) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(unquote(token)))
}

fn unquote<'a>(token: Token<'a>) -> &'a str {
    token.text.trim_matches(['\'', '"', '`'])
}
