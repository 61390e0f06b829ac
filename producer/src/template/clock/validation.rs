//! Rejects clock references that cannot be pinned because they are in dynamic SQL or come from a parameter's value.

use shared::sql::{Dialect, Lexer, Token};
use shared::text::truncate;

use super::definitions::DefinitionSpans;
use super::detection::match_clock_reference;
use super::mode::ClockMode;
use super::token_stream::TokenStream;

/// The maximum length of the SQL that an error message quotes.
pub(super) const MAX_EXCERPT_BYTES: usize = 60;

/// Checks the `content` of a string that is executed as SQL. It cannot be rewritten, because it is escaped or partial.
pub(in crate::template) fn check_dynamic_sql(content: &str, dialect: Dialect, mode: ClockMode) -> Result<(), String> {
    if mode != ClockMode::Live && reads_clock(&content.replace("''", "'").replace("\\'", "'"), dialect, |_| true) {
        return Err("this string is run as SQL and reads the clock, which cannot be pinned there: \
                    pass {@now} or {@live_now} to it with USING, or set clock = \"live\""
            .into());
    }
    Ok(())
}

/// Checks the `value` of `!{name}`. It is a valid identifier, but may be a keyword such as `current_date`.
pub(in crate::template) fn check_raw_value(value: &str, dialect: Dialect, mode: ClockMode) -> Result<(), String> {
    if mode != ClockMode::Live && reads_clock(value, dialect, |_| true) {
        let excerpt = truncate(value, MAX_EXCERPT_BYTES);
        return Err(format!("the value `{excerpt}` would read the clock, which cannot be pinned there"));
    }
    Ok(())
}

/// Checks `rendered_sql` for a string such as `'now'` that reads the clock. Those in the template have been pinned,
/// so any that remains came from a value.
pub(in crate::template) fn check_clock_words(
    rendered_sql: &str,
    dialect: Dialect,
    mode: ClockMode,
) -> Result<(), String> {
    if mode != ClockMode::Live && reads_clock(rendered_sql, dialect, |token| token.is_string()) {
        return Err(
            "as a time, this value would read the clock: give a date, or a default such as $[yyyy-MM-dd-1]".into()
        );
    }
    Ok(())
}

/// Whether a token of `sql` that satisfies `is_candidate` reads the clock, outside stored definitions.
fn reads_clock(sql: &str, dialect: Dialect, is_candidate: fn(&Token) -> bool) -> bool {
    let code_tokens: Vec<Token> = Lexer::new(sql, dialect).filter(Token::is_code).collect();
    let tokens = TokenStream::new(&code_tokens, 0..sql.len(), dialect);
    let definitions = DefinitionSpans::from_statement(&tokens);
    (0..tokens.len())
        .filter(|index| is_candidate(&tokens.get(*index)))
        .any(|index| match_clock_reference(&tokens, index).is_some() && !definitions.contains(tokens.get(index).start))
}
