//! Escapes untrusted text for chat and email clients.

/// Clients turn a bare name that ends in one of these top-level domains into a link.
const LINKED_DOMAINS: [&str; 7] = ["com", "net", "org", "io", "cn", "co", "ly"];

/// Returns `text` on one line, changed so that it can neither mention a user nor become a link. The `@` of a run id,
/// which a year follows, is kept so that the id can be copied.
pub fn escape_mentions_and_links(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for (offset, character) in text.char_indices() {
        let rest = &text[offset + character.len_utf8()..];
        let follows_www =
            || text.as_bytes()[..offset].last_chunk::<3>().is_some_and(|word| word.eq_ignore_ascii_case(b"www"));
        match character {
            '<' => escaped.push('＜'),
            '@' if !starts_with_year(rest) => escaped.push('＠'),
            ']' if rest.starts_with('(') => escaped.push_str("] "),
            ':' if rest.starts_with("//") => escaped.push_str("[:]"),
            '.' if starts_with_domain(rest) || follows_www() => escaped.push_str("[.]"),
            // Unicode line separators and bidirectional controls.
            '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => escaped.push(' '),
            _ if character.is_control() => escaped.push(' '),
            _ => escaped.push(character),
        }
    }
    escaped
}

/// Returns true if `text` starts with one of `LINKED_DOMAINS`, or with any word that a `/` follows.
fn starts_with_domain(text: &str) -> bool {
    let is_separator = |character: char| !character.is_ascii_alphanumeric() && character != '_';
    let word = text.split(is_separator).next().unwrap_or_default();
    text[word.len()..].starts_with('/') || LINKED_DOMAINS.iter().any(|domain| domain.eq_ignore_ascii_case(word))
}

/// Returns true if `text` starts with `YYYY-`.
fn starts_with_year(text: &str) -> bool {
    text.get(..5).and_then(|prefix| prefix.strip_suffix('-')).is_some_and(|year| year.parse::<u16>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mentions_and_links_are_escaped() {
        for (text, expected) in [
            ("@all <!channel>", "＠all ＜!channel>"),
            ("https://example.com", "https[:]//example[.]com"),
            ("[text](target)", "[text] (target)"),
            ("WWW.example.test/path", "WWW[.]example[.]test/path"),
        ] {
            assert_eq!(escape_mentions_and_links(text), expected);
        }
    }

    #[test]
    fn control_characters_become_spaces() {
        assert_eq!(escape_mentions_and_links("a\r\nb\u{2028}c\u{202e}d\u{2066}e"), "a  b c d e");
    }

    #[test]
    fn run_ids_and_table_names_are_unchanged() {
        for text in ["load@2027-02-10T09:00:00Z", "shop.orders", "shop.company", "任务.表"] {
            assert_eq!(escape_mentions_and_links(text), text);
        }
    }
}
