//! Masks unresolved macros and parameters (`{@date-1}`, `${p}`, `!{t}`, `$[yyyyMMdd]`) for the tokenizer.
//!
//! Masking maps each ASCII character of a macro to a private-use code point, which the grammar accepts in identifiers.
//! A macro therefore tokenizes as all or part of an identifier, and line and column numbers are preserved.

use std::borrow::Cow;

/// The first code point of Supplementary Private Use Area-A.
const MASK_OFFSET: u32 = 0xF_0000;
const MAX_MACRO_BYTES: usize = 256;
/// The quote on each side of DolphinScheduler's `"'"${x}"'"`, which expands to a single string literal.
const DOLPHINSCHEDULER_QUOTE: &str = "\"'\"";

pub(crate) fn is_masked(character: char) -> bool {
    (MASK_OFFSET..MASK_OFFSET + 0x80).contains(&u32::from(character))
}

fn mask_character(character: char) -> char {
    char::from_u32(MASK_OFFSET + u32::from(character)).filter(|_| character.is_ascii()).unwrap_or(character)
}

/// Returns the length in bytes of the macro at the start of `text`, if there is one.
fn get_macro_length(text: &[u8]) -> Option<usize> {
    let terminator = match text {
        [b'{', b'@', ..] | [b'$' | b'!', b'{', ..] => b'}',
        [b'$', b'[', ..] => b']',
        _ => return None,
    };
    // String and comment delimiters must not be masked, so text that contains one is not treated as a macro.
    let end = text.iter().take(MAX_MACRO_BYTES).position(|&byte| byte == terminator || b"'\"`\\\n".contains(&byte))?;
    (text[end] == terminator && !text[..end].windows(2).any(|pair| pair == b"*/")).then_some(end + 1)
}

pub(crate) fn mask_macros(sql: &str) -> Cow<'_, str> {
    let bytes = sql.as_bytes();
    let mut masked = String::new();
    let mut copied_length = 0;
    for (start, _) in sql.match_indices(['{', '$', '!']) {
        let is_dollar_quote = bytes[..=start].ends_with(b"$$");
        if start < copied_length || is_dollar_quote {
            continue;
        }
        if let Some(length) = get_macro_length(&bytes[start..]) {
            let is_quoted = sql[copied_length..start].ends_with(DOLPHINSCHEDULER_QUOTE)
                && sql[start + length..].starts_with(DOLPHINSCHEDULER_QUOTE);
            let quote_length = if is_quoted { DOLPHINSCHEDULER_QUOTE.len() } else { 0 };
            let range = start - quote_length..start + length + quote_length;
            masked.push_str(&sql[copied_length..range.start]);
            copied_length = range.end;
            masked.extend(sql[range].chars().map(mask_character));
        }
    }
    if copied_length == 0 { sql.into() } else { (masked + &sql[copied_length..]).into() }
}

pub(crate) fn unmask_macros(text: &str) -> String {
    text.chars().map(|character| if is_masked(character) { char::from(character as u8) } else { character }).collect()
}

/// What an unquoted word is after its macros are resolved.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum WordKind {
    Identifier,
    Literal,
    /// A raw parameter, `!{x}`, can expand to either.
    IdentifierOrLiteral,
}

/// Classifies `word`, which is masked text.
pub(crate) fn classify_word(word: &str) -> WordKind {
    if !word.trim_start_matches(|character: char| character.is_ascii_digit()).starts_with(is_masked) {
        WordKind::Identifier
    } else if unmask_macros(word).starts_with('!') {
        WordKind::IdentifierOrLiteral
    } else {
        WordKind::Literal
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Masks `sql` and replaces each masked character with `#`.
    fn render_mask(sql: &str) -> String {
        mask_macros(sql).replace(is_masked, "#")
    }

    #[test]
    fn masking_preserves_positions_and_is_reversible() {
        let sql = "t_{@date-1} ${p} !{T} $[yyyy] ${名}";
        assert_eq!(render_mask(sql), "t_######### #### #### ####### ##名#");
        assert_eq!(unmask_macros(&mask_macros(sql)), sql);
    }

    #[test]
    fn dolphinscheduler_quotes_are_masked_with_the_macro() {
        assert_eq!(render_mask(r#"k = "'"${x}"'""#), "k = ##########");
    }

    #[test]
    fn text_with_a_string_or_comment_delimiter_is_not_masked() {
        let oversized = format!("${{{}}}", "x".repeat(MAX_MACRO_BYTES));
        for sql in ["'${a' || 'b}'", "/* ${a */ }", "${a\n}", "$${a}$$", "${unclosed", &oversized] {
            assert_eq!(mask_macros(sql), sql);
        }
    }

    #[test]
    fn word_kind_depends_on_the_leading_macro() {
        for (word, expected) in [
            ("amount_${month}", WordKind::Identifier),
            ("${p}", WordKind::Literal),
            ("20{@date}", WordKind::Literal),
            ("!{raw}", WordKind::IdentifierOrLiteral),
        ] {
            assert_eq!(classify_word(&mask_macros(word)), expected, "{word}");
        }
    }
}
