//! Matches PostgreSQL's implicit clock references: `age(x)`, and the special literals such as `'now'` and `'today'`.
//! Spark has the same literals.

use std::ops::Range;

use shared::sql::TokenKind;

use super::ambiguous;
use super::replacement::{ClockReference, Replacement};
use super::token_stream::TokenStream;
use crate::template::sql_text::find_content_span;

const NOW_SQL: &str = "CAST('{utc}+00' AS timestamptz)";
const TODAY_SQL: &str = "CAST(timestamptz '{utc}+00' AS date)";
const CLOCK_WORDS: [&str; 4] = ["now", "today", "yesterday", "tomorrow"];
const TEMPORAL_TYPES: [&str; 5] = ["date", "timestamp", "timestamptz", "time", "timetz"];
const RANGE_TYPES: [&str; 6] =
    ["daterange", "tsrange", "tstzrange", "datemultirange", "tsmultirange", "tstzmultirange"];
/// The number of tokens in `pg_catalog.timestamp(3) without time zone`.
const MAX_TYPE_TOKENS: usize = 9;
/// A string of this length or more is not searched for clock words.
const MAX_LITERAL_BYTES: usize = 200;
/// Timestamps have microsecond precision.
const FRACTION_DIGITS: usize = 6;

/// Whether converting `text` to a date or time reads the clock.
pub(in crate::template) fn is_clock_word(text: &str) -> bool {
    CLOCK_WORDS.iter().any(|word| word.eq_ignore_ascii_case(text.trim()))
}

pub(super) fn match_literal_or_age(tokens: &TokenStream, index: usize) -> Option<ClockReference> {
    match tokens.get(index).kind {
        TokenKind::String(_) => match_special_literal(tokens, index),
        TokenKind::Word if tokens.get(index).is("age") => match_age_call(tokens, index),
        _ => None,
    }
}

/// `age(x)` subtracts `x` from the current date, so it becomes `age(date, x)`, which resolves to the same types. With a
/// transaction id as its argument, it does not read the clock.
fn match_age_call(tokens: &TokenStream, index: usize) -> Option<ClockReference> {
    let start = tokens.find_built_in_name_start(index)?;
    let end = tokens.find_closing_bracket(index + 1).filter(|_| tokens.count_arguments(index + 1) == Some(1))?;
    let is_table_name = tokens.get_before(start, 1).is_any(&["into", "as", "with", "copy", "analyze"]);
    let is_transaction_id = |token_index: usize| {
        let word = tokens.get(token_index).text.trim_matches('"').to_ascii_lowercase();
        ["xid", "xmin", "xmax"].iter().any(|suffix| word.ends_with(suffix))
            || ["transaction", "transactionid"].contains(&&*word)
    };
    let last_index = (index + 2..end).rev().take(8).find(|token_index| !tokens.get(*token_index).is(")"))?;
    let replacement = Ok(Replacement::new_timestamp(format!("age({TODAY_SQL}, "), FRACTION_DIGITS));
    (!is_table_name && !is_transaction_id(last_index)).then_some(ClockReference {
        replaced_tokens: start..index + 2,
        bare_expression: None,
        replacement,
    })
}

/// Returns the clock word in the string at `index`, and the possibly empty time of day after it. The time of day is
/// `None` if the string contains anything else.
fn parse_clock_word(tokens: &TokenStream, index: usize) -> Option<(&'static str, Option<String>)> {
    let token = Some(tokens.get(index)).filter(|token| token.is_string())?;
    let span = find_content_span(&token);
    let text = token
        .text
        .get(span.start - token.start..span.end - token.start)
        .filter(|text| text.len() < MAX_LITERAL_BYTES)?;
    let text = text.trim().to_ascii_lowercase();
    let word =
        text.split(|c: char| !c.is_alphabetic()).find_map(|part| CLOCK_WORDS.into_iter().find(|word| *word == part))?;
    let is_time_of_day = |rest: &&str| rest.chars().all(|c| c.is_ascii_digit() || ":.".contains(c));
    Some((word, text.strip_prefix(word).map(str::trim).filter(is_time_of_day).map(str::to_owned)))
}

/// Matches a clock word that has a temporal type. Spark reads it as a time and Hive does not, so it cannot be pinned.
pub(super) fn match_spark_literal(tokens: &TokenStream, index: usize) -> Option<ClockReference> {
    let (cast_tokens, _) = parse_clock_word(tokens, index).and_then(|_| find_temporal_cast(tokens, index))?;
    Some(ClockReference::new_unpinnable(cast_tokens, "only Spark reads this word as a time"))
}

/// Matches an untyped clock word that is stored in a column, and so takes the type of that column.
pub(super) fn match_stored_literal(
    tokens: &TokenStream,
    index: usize,
    is_stored: impl FnOnce(&Range<usize>) -> bool,
) -> Option<ClockReference> {
    let replaced_tokens = index..index + 1;
    let is_ambiguous = parse_clock_word(tokens, index)?.1.is_some()
        && !tokens.get_before(index, 1).is("=")
        && is_stored(&replaced_tokens)
        && !ambiguous::is_inserted_as_text(tokens, index);
    is_ambiguous.then_some(ClockReference::new_unpinnable(replaced_tokens, ambiguous::UNTYPED_REASON))
}

fn match_special_literal(tokens: &TokenStream, index: usize) -> Option<ClockReference> {
    let (word, time_of_day) = parse_clock_word(tokens, index)?;
    let reject = |reason| Some(ClockReference::new_unpinnable(index..index + 1, reason));

    let Some((cast_tokens, type_tokens)) = find_temporal_cast(tokens, index) else {
        return reject(ambiguous::UNTYPED_REASON)
            .filter(|_| time_of_day.is_some() && ambiguous::may_have_temporal_type(tokens, index));
    };
    let is_array = tokens.get(type_tokens.end).is("[");
    let is_range = type_tokens.clone().any(|token_index| tokens.get(token_index).is_any(&RANGE_TYPES));
    let Some(time_of_day) = time_of_day.filter(|_| !is_array && !is_range) else {
        return reject("it is part of a longer literal");
    };
    let base_sql = match word {
        "now" => NOW_SQL.to_owned(),
        "today" => TODAY_SQL.to_owned(),
        "yesterday" => format!("({TODAY_SQL} - 1)"),
        _ => format!("({TODAY_SQL} + 1)"),
    };
    let value_sql = if time_of_day.is_empty() { base_sql } else { format!("({base_sql} + time '{time_of_day}')") };
    let bare_expression = (matches!(word, "now" | "today") && time_of_day.is_empty()).then(|| cast_tokens.clone());
    let (replaced_tokens, sql) = if type_tokens.end == index {
        let words: Vec<&str> = type_tokens.map(|token_index| tokens.get(token_index).text).collect();
        (cast_tokens, format!("CAST({value_sql} AS {})", words.join(" ")))
    } else {
        (index..index + 1, value_sql)
    };
    Some(ClockReference {
        replaced_tokens,
        bare_expression,
        replacement: Ok(Replacement::new_timestamp(sql, FRACTION_DIGITS)),
    })
}

/// If the string at `index` is cast to a temporal type, returns the token ranges of the whole cast and of the type.
fn find_temporal_cast(tokens: &TokenStream, index: usize) -> Option<(Range<usize>, Range<usize>)> {
    if let Some(start) =
        (index.saturating_sub(MAX_TYPE_TOKENS)..index).find(|start| find_type_end(tokens, *start) == Some(index))
    {
        return Some((start..index + 1, start..index));
    }
    let next_index = if tokens.matches_at(index + 1, &[":", ":", "text", ":", ":"]) { index + 4 } else { index + 1 };
    if tokens.matches_at(next_index, &[":", ":"]) {
        return find_type_end(tokens, next_index + 2).map(|end| (index..end, next_index + 2..end));
    }
    if tokens.get_before(index, 1).is("(") {
        if tokens.get_before(index, 2).is("cast") && tokens.get(next_index).is("as") {
            return find_type_end(tokens, next_index + 1).map(|end| (index - 2..end + 1, next_index + 1..end));
        }
        if tokens.get_before(index, 2).is_any(&TEMPORAL_TYPES) && tokens.get(next_index).is(")") {
            return Some((index - 2..next_index + 1, index - 2..index - 1));
        }
        return tokens
            .matches_at(next_index, &[")", ":", ":"])
            .then(|| find_type_end(tokens, next_index + 3))?
            .map(|end| (index - 1..end, next_index + 3..end));
    }
    None
}

/// Returns the end index of the temporal type name that starts at `index`.
fn find_type_end(tokens: &TokenStream, index: usize) -> Option<usize> {
    let name_index = if tokens.matches_at(index, &["pg_catalog", "."]) { index + 2 } else { index };
    if !tokens.get(name_index).is_any(&TEMPORAL_TYPES) && !tokens.get(name_index).is_any(&RANGE_TYPES) {
        return None;
    }
    let has_precision = tokens.get(name_index + 1).is("(") && tokens.get(name_index + 2).kind == TokenKind::Number;
    let end = if has_precision { name_index + 4 } else { name_index + 1 };
    let has_zone = tokens.get(end).is_any(&["with", "without"]) && tokens.matches_at(end + 1, &["time", "zone"]);
    Some(if has_zone { end + 3 } else { end })
}

/// Returns the function's name if the select list `item` is just the call `clock`, optionally cast or parenthesized.
pub(super) fn derive_column_name(tokens: &TokenStream, item: &Range<usize>, clock: &Range<usize>) -> Option<String> {
    let is_cast = |token_index: usize| {
        tokens.matches_at(token_index, &[":", ":"])
            && find_type_end(tokens, token_index + 2).unwrap_or(token_index + 3) == item.end
    };
    let is_entire_item = match clock.start.checked_sub(item.start)? {
        0 => clock.end == item.end || is_cast(clock.end),
        1 => tokens.find_closing_bracket(item.start) == Some(clock.end) && clock.end + 1 == item.end,
        _ => {
            clock.start == item.start + 2
                && tokens.matches_at(item.start, &["cast", "("])
                && tokens.get(clock.end).is("as")
                && tokens.find_next_sibling(item.start + 1) == item.end
        }
    };
    let is_function = clock.clone().all(|token_index| !tokens.get(token_index).is_string());
    let name = tokens.get(if tokens.get(clock.start + 1).is(".") { clock.start + 2 } else { clock.start });
    (is_entire_item && is_function).then(|| name.text.trim_matches('"').to_ascii_lowercase())
}
