//! Token boundaries in SQL text: finds the content of a quoted token, and appends code without merging tokens.

use std::ops::Range;

use shared::sql::{Quoting, Token, TokenKind};

/// Returns the span between the delimiters of a string or quoted identifier.
pub(super) fn find_content_span(token: &Token) -> Range<usize> {
    let find_quote_end = || token.text.find(['\'', '"']).map_or(1, |index| index + 1);
    let (opening_length, closing_length) = match token.kind {
        TokenKind::String(Quoting::Dollar) => {
            let delimiter_length = token.text[1..].find('$').map_or(1, |tag_length| tag_length + 2);
            (delimiter_length, delimiter_length)
        }
        TokenKind::String(Quoting::Bracketed) => {
            let bracket_length = token.text[find_quote_end()..].chars().next().map_or(0, char::len_utf8);
            (find_quote_end() + bracket_length, bracket_length + 1)
        }
        TokenKind::String(Quoting::Quotes { .. }) => (find_quote_end(), 1),
        _ => (1, 1),
    };
    token.start + opening_length..token.end() - if token.is_terminated { closing_length } else { 0 }
}

/// Appends `code`, after a space if its minus sign would otherwise form a comment (`--`) or an operator (`!=-`).
pub(super) fn append_code(code: &str, output: &mut String) {
    if code.starts_with('-') {
        let mut operator_chars = output.chars().rev().take_while(|c| "+-*/<>=~!@#%^&|?".contains(*c));
        if output.ends_with('-') || operator_chars.any(|c| !"+-*/<>=".contains(c)) {
            output.push(' ');
        }
    }
    output.push_str(code);
}

/// Appends a space if `output` ends in a word, so that the next word does not merge with it.
pub(super) fn append_word_separator(output: &mut String) {
    if output.ends_with(|c: char| c.is_alphanumeric() || c == '_') {
        output.push(' ');
    }
}

#[cfg(test)]
mod tests {
    use shared::sql::{Dialect, Lexer};

    use super::*;

    #[test]
    fn the_content_span_excludes_prefixes_and_delimiters() {
        use Dialect::*;
        for (dialect, sql) in [(Postgres, "E'ab'"), (Postgres, "$t$ab$t$"), (Oracle, "nq'日ab日'"), (Sqlite, "[ab")] {
            let token = Lexer::new(sql, dialect).next().unwrap();
            assert_eq!(&sql[find_content_span(&token)], "ab");
        }
    }
}
