//! A code block with SQL syntax highlighting and `<mark>` elements around template substitutions.

use std::ops::Range;

use askama::Template;
use askama::filters::HtmlSafe;
use shared::sql::{Dialect, Lexer, Token, TokenKind};

const MAX_DISPLAYED_BYTES: usize = 128 << 10;
const KEYWORDS: &str = "add all alter analyze and as asc begin between by call case cast commit conflict copy create \
    cross delete desc distinct do drop duplicate else end except exists false filter for from full group having if \
    ilike in index inner insert intersect interval into is join key lateral left like limit matched materialized merge \
    not nothing null offset on or order outer over overwrite partition primary recursive refresh replace returning \
    right rollback select set table then true truncate union update using vacuum values view when where window with";

#[derive(Template)]
#[template(path = "components/code_block.html")]
pub struct CodeBlock {
    spans: Vec<Span>,
    is_truncated: bool,
}

impl HtmlSafe for CodeBlock {}

struct Span {
    style: SpanStyle,
    text: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum SpanStyle {
    Plain,
    Marked,
    /// Highlighted with this CSS class.
    Syntax(&'static str),
}

impl CodeBlock {
    /// `marked_ranges` are sorted byte ranges of `source`. If `dialect` is `None`, there is no syntax highlighting.
    pub fn new(source: &str, dialect: Option<Dialect>, marked_ranges: &[Range<usize>]) -> Self {
        let source = source.trim_end();
        let text = &source[..source.floor_char_boundary(MAX_DISPLAYED_BYTES)];
        let tokens: Vec<(SpanStyle, Range<usize>)> = match dialect {
            Some(dialect) => {
                Lexer::new(text, dialect).map(|token| (get_token_style(&token), token.start..token.end())).collect()
            }
            None => vec![(SpanStyle::Plain, 0..text.len())],
        };
        let (mut spans, mut marked_ranges) = (Vec::<Span>::new(), marked_ranges.iter().peekable());
        for (token_style, Range { mut start, end }) in tokens {
            // A marked range can start or end inside a token, such as a macro in a string literal.
            while start < end {
                while marked_ranges.next_if(|range| range.end <= start).is_some() {}
                let (style, style_end) = match marked_ranges.peek() {
                    Some(range) if range.start <= start => (SpanStyle::Marked, range.end),
                    next_range => (token_style, next_range.map_or(end, |range| range.start)),
                };
                let fragment = &text[start..style_end.min(end)];
                match spans.last_mut().filter(|span| span.style == style) {
                    Some(span) => span.text.push_str(fragment),
                    None => spans.push(Span { style, text: fragment.to_owned() }),
                }
                start += fragment.len();
            }
        }
        Self { spans, is_truncated: text.len() < source.len() }
    }
}

fn get_token_style(token: &Token) -> SpanStyle {
    match token.kind {
        TokenKind::Word if KEYWORDS.split(' ').any(|keyword| token.is(keyword)) => SpanStyle::Syntax("keyword"),
        TokenKind::Comment | TokenKind::ClientCommand => SpanStyle::Syntax("comment"),
        TokenKind::String(_) | TokenKind::CopyData => SpanStyle::Syntax("string"),
        TokenKind::Number => SpanStyle::Syntax("number"),
        _ => SpanStyle::Plain,
    }
}

/// Maps the `placeholders` of `template` to the byte ranges of their values in `rendered`. Returns `None` if the text
/// between the placeholders is not in `rendered`, which means that the template has changed since.
pub fn locate_substitutions(
    template: &str,
    placeholders: &[Range<usize>],
    rendered: &str,
) -> Option<Vec<Range<usize>>> {
    let (Some(first), Some(last)) = (placeholders.first(), placeholders.last()) else {
        return (template == rendered).then(Vec::new);
    };
    let middle = rendered.strip_circumfix(&template[..first.start], &template[last.end..])?;
    let (mut start, end) = (first.start, first.start + middle.len());
    let mut ranges = Vec::new();
    for [left, right] in placeholders.array_windows() {
        let literal = &template[left.end..right.start];
        let literal_start = start + rendered[start..end].find(literal)?;
        ranges.push(start..literal_start);
        start = literal_start + literal.len();
    }
    ranges.push(start..end);
    Some(ranges)
}

#[cfg(test)]
mod tests {
    use SpanStyle::{Marked, Plain, Syntax};

    use super::*;

    #[test]
    fn marked_range_splits_the_token_that_contains_it() {
        let block = CodeBlock::new("SELECT 'a2020b', 42 -- c\n", Some(Dialect::Postgres), &[9..13, 17..19]);
        let spans: Vec<_> = block.spans.iter().map(|span| (span.style, span.text.as_str())).collect();
        let expected = [
            (Syntax("keyword"), "SELECT"),
            (Plain, " "),
            (Syntax("string"), "'a"),
            (Marked, "2020"),
            (Syntax("string"), "b'"),
            (Plain, ", "),
            (Marked, "42"),
            (Plain, " "),
            (Syntax("comment"), "-- c"),
        ];
        assert_eq!(spans, expected);
    }

    #[test]
    fn long_source_is_truncated_at_a_character_boundary() {
        let block = CodeBlock::new(&"茶".repeat(MAX_DISPLAYED_BYTES), None, &[]);
        assert!(block.is_truncated);
        assert_eq!(block.spans[0].text.len(), MAX_DISPLAYED_BYTES / 3 * 3);
    }

    #[test]
    fn substitutions_are_located_unless_the_template_has_changed() {
        let locate = |rendered| locate_substitutions("a = ${a} and b = ${b};", &[4..8, 17..21], rendered);
        assert_eq!(locate("a = 1 and b = 'two';"), Some(vec![4..5, 14..19]));
        assert_eq!(locate("a = 1 or b = 'two';"), None);
        assert_eq!(locate_substitutions("select 1", &[], "select 1"), Some(Vec::new()));
        assert_eq!(locate_substitutions("select 1", &[], "select 2"), None);
    }
}
