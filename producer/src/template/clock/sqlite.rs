//! Matches calls of SQLite's date functions that read the clock, because their time argument is `'now'` or omitted.

use super::replacement::{ClockReference, Replacement};
use super::token_stream::TokenStream;

const DATE_FUNCTIONS: [&str; 7] = ["date", "time", "datetime", "julianday", "unixepoch", "strftime", "timediff"];
/// Functions that return one of their arguments.
const CONDITIONAL_FUNCTIONS: [&str; 4] = ["coalesce", "ifnull", "iif", "if"];
/// Modifiers after which the result is still the current time.
const NEUTRAL_MODIFIERS: [&str; 5] = [",", "'localtime'", "'utc'", "'subsec'", "'subsecond'"];
const MAX_NESTING_DEPTH: usize = 16;
/// The date functions have millisecond precision.
const FRACTION_DIGITS: usize = 3;

pub(super) fn match_date_function(tokens: &TokenStream, index: usize) -> Option<ClockReference> {
    let token = tokens.get(index);
    let build_replacement = |sql: &str| Ok(Replacement::new_timestamp(sql, FRACTION_DIGITS));
    if token.is_any(&DATE_FUNCTIONS) {
        let is_strftime = token.is("strftime");
        let closing = tokens
            .find_closing_bracket(index + 1)
            .filter(|_| tokens.count_arguments(index + 1) == Some(is_strftime.into()))?;
        let replacement = build_replacement(if is_strftime { ", '{utc}Z')" } else { "'{utc}Z')" });
        let bare_expression = (!is_strftime || tokens.get(index + 2).text == "'%s'").then_some(index..closing + 1);
        return Some(ClockReference { replaced_tokens: closing..closing + 1, bare_expression, replacement });
    }
    // SQLite reads a double-quoted name as a string if there is no such column.
    let is_now = token.is_any(&["'now'", "\"now\""]);
    if !is_now && !token.is_any(&["'subsec'", "'subsecond'"]) {
        return None;
    }
    let opening = find_enclosing_date_call(tokens, index)?;
    let function = tokens.get_before(opening, 1);
    let time_index = if function.is("strftime") { opening + 3 } else { opening + 1 };
    let is_entire_value = tokens.get_before(index, 1).is_any(&["(", ",", "then", "else"])
        && tokens.get(index + 1).is_any(&[")", ",", "when", "else", "end"]);
    if !is_entire_value || index < time_index || (!is_now && index != time_index) {
        return None;
    }
    let end = (index + 1..).find(|token_index| !tokens.get(*token_index).is_any(&NEUTRAL_MODIFIERS))?;
    let is_bare = index == time_index
        && tokens.find_closing_bracket(opening) == Some(end)
        && (!function.is("strftime") || tokens.get(opening + 1).text == "'%s'");
    let replacement = build_replacement(if is_now { "'{utc}Z'" } else { "'{utc}Z', 'subsec'" });
    Some(ClockReference {
        replaced_tokens: index..index + 1,
        bare_expression: is_bare.then(|| opening - 1..end + 1),
        replacement,
    })
}

/// Returns the opening parenthesis of the date function that receives the value at `index`, possibly through
/// parentheses and conditional expressions.
fn find_enclosing_date_call(tokens: &TokenStream, index: usize) -> Option<usize> {
    let mut opening = tokens.find_opening_bracket(index)?;
    for _ in 0..MAX_NESTING_DEPTH {
        let name = tokens.get_before(opening, 1);
        if name.is_any(&DATE_FUNCTIONS) {
            return Some(opening);
        } else if name.is("(") {
            opening -= 1;
        } else if name.is_any(&CONDITIONAL_FUNCTIONS) || name.is_any(&[",", "then", "else"]) {
            opening = tokens.find_opening_bracket(opening - 1)?;
        } else {
            return None;
        }
    }
    None
}
