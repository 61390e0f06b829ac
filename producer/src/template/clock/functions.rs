//! Matches calls of the clock functions in a dialect's table, and writes `{@now}` and `{@live_now}`.

use jiff::Timestamp;
use shared::sql::{Dialect, TokenKind};

use super::dialects::get_clock_spec;
use super::replacement::{ClockReference, Replacement};
use super::spec::{Arguments, ClockFunction};
use super::token_stream::TokenStream;
use crate::template::sql_text::append_word_separator;

const MAX_PRECISION: usize = 9;

/// Appends an expression for `instant` that has the same type as the database's current timestamp.
pub(in crate::template) fn write_timestamp(
    instant: Timestamp,
    dialect: Dialect,
    output: &mut String,
) -> Result<(), String> {
    build_replacement(&get_clock_spec(dialect).functions[0], None).write(instant, output)
}

/// Appends an expression for the database's current timestamp.
pub(in crate::template) fn write_live_timestamp(dialect: Dialect, output: &mut String) {
    append_word_separator(output);
    output.push_str(get_clock_spec(dialect).live_timestamp);
}

/// Matches a clock function whose name is the token at `index`.
pub(super) fn match_clock_function(tokens: &TokenStream, index: usize) -> Option<ClockReference> {
    let (token, is_called) = (tokens.get(index), tokens.get(index + 1).is("("));
    let word = match token.kind {
        TokenKind::Word => token.text,
        TokenKind::QuotedIdentifier if is_called && tokens.spec.allows_quoted_function_names => {
            token.text.trim_matches(['"', '`'])
        }
        _ => return None,
    };
    let matches_name = |name: &&str| match name.strip_suffix("()") {
        Some(name) => is_called && name.eq_ignore_ascii_case(word),
        None => name.eq_ignore_ascii_case(word),
    };
    let function = tokens.spec.functions.iter().find(|function| function.names.iter().any(matches_name))?;
    let start = tokens.find_built_in_name_start(index)?;
    if !is_called && (tokens.get_before(start, 1).is("as") || tokens.get(index + 1).is(".")) {
        return None;
    }
    let end = if is_called { tokens.find_closing_bracket(index + 1)? + 1 } else { index + 1 };
    let has_arguments = end > index + 3;
    let (replaced_tokens, replacement) = match function.arguments {
        _ if !has_arguments => (start..end, Ok(build_replacement(function, None))),
        // `unix_timestamp(column)` does not read the clock.
        Arguments::None => return None,
        Arguments::Precision => {
            let precision = tokens.get(index + 2).text.parse().ok();
            let precision = precision.filter(|precision| *precision <= MAX_PRECISION && end == index + 4);
            let replacement = precision.map(|precision| build_replacement(function, Some(precision)));
            (start..end, replacement.ok_or("its precision is not a single digit"))
        }
        Arguments::Forwarded(sql) => (start..index + 2, Ok(Replacement::new_timestamp(sql, function.fraction_digits))),
    };
    Some(ClockReference { replaced_tokens, bare_expression: Some(start..end), replacement })
}

fn build_replacement(function: &ClockFunction, precision: Option<usize>) -> Replacement {
    let precision_sql = precision.map_or_else(String::new, |precision| format!("({precision})"));
    // A function that defaults to whole seconds truncates the fraction. The others round it, in their cast.
    let fraction_digits = if function.fraction_digits == 0 { precision.unwrap_or(0) } else { function.fraction_digits };
    Replacement::new_timestamp(function.sql.replace("{p}", &precision_sql), fraction_digits)
}
