//! Lookahead and lookbehind over the tokens of a statement, which exclude whitespace and comments.

use sqlparser::tokenizer::{Token, TokenWithSpan};

pub(crate) type Tokens = Vec<TokenWithSpan>;

/// Every method treats an out-of-range index as [`Token::EOF`], so callers may look behind with `wrapping_sub`.
pub(super) trait TokenSlice {
    fn get_token(&self, index: usize) -> &Token;

    /// Iterates over the indexes from `start` that are at the same bracket depth, until the enclosing bracket closes.
    /// A nested bracket pair yields only the index of its opening bracket.
    fn iter_level(&self, start: usize) -> impl Iterator<Item = usize>;

    /// Returns the first index of [`Self::iter_level`] that satisfies `predicate`. If there is none, returns the index
    /// of the enclosing closing bracket, or the token count.
    fn scan_until(&self, start: usize, predicate: impl Fn(usize) -> bool) -> usize;

    /// Like [`Self::scan_until`], stopping at any of `keywords`.
    fn scan_to_keyword(&self, start: usize, keywords: &[&str]) -> usize {
        self.scan_until(start, |index| self.is_any_keyword(index, keywords))
    }

    /// Returns the index of the bracket that closes the bracket at `open_index`.
    fn find_closing_bracket(&self, open_index: usize) -> usize {
        self.scan_until(open_index + 1, |_| false)
    }

    /// Returns the word at `index` if it can be a keyword: it is unquoted and not part of a qualified name. Otherwise
    /// returns an empty string.
    fn get_bare_word(&self, index: usize) -> &str {
        let is_qualified =
            || [index.wrapping_sub(1), index + 1].iter().any(|&neighbor| *self.get_token(neighbor) == Token::Period);
        match self.get_token(index) {
            Token::Word(word) if word.quote_style.is_none() && !is_qualified() => &word.value,
            _ => "",
        }
    }

    fn is_keyword(&self, index: usize, keyword: &str) -> bool {
        self.is_any_keyword(index, &[keyword])
    }

    fn is_any_keyword(&self, index: usize, keywords: &[&str]) -> bool {
        let Token::Word(word) = self.get_token(index) else { return false };
        keywords.iter().any(|keyword| word.value.eq_ignore_ascii_case(keyword)) && !self.get_bare_word(index).is_empty()
    }

    fn is_keyword_sequence(&self, start: usize, keywords: &[&str]) -> bool {
        keywords.iter().enumerate().all(|(offset, keyword)| self.is_keyword(start + offset, keyword))
    }

    fn is_left_paren(&self, index: usize) -> bool {
        *self.get_token(index) == Token::LParen
    }

    fn is_right_paren(&self, index: usize) -> bool {
        *self.get_token(index) == Token::RParen
    }

    fn is_comma(&self, index: usize) -> bool {
        *self.get_token(index) == Token::Comma
    }

    /// Returns true if a query starts at `start`, possibly after opening parentheses.
    fn is_query_start(&self, start: usize) -> bool {
        let first = (start..).find(|&index| !self.is_left_paren(index)).unwrap_or(start);
        let is_cte = || {
            self.is_keyword(first + 1, "recursive") || self.is_keyword(first + 2, "as") || self.is_left_paren(first + 2)
        };
        let is_table_option = self.is_left_paren(first + 1) || self.is_keyword(first + 1, "serdeproperties");
        self.is_keyword(first, "select") || (self.is_keyword(first, "with") && !is_table_option && is_cte())
    }
}

fn get_depth_delta(token: &Token) -> isize {
    match token {
        Token::LParen | Token::LBracket => 1,
        Token::RParen | Token::RBracket => -1,
        _ => 0,
    }
}

/// Yields each index from `start` with the bracket depth before and after its token, relative to `start`.
fn iter_depths(tokens: &[TokenWithSpan], start: usize) -> impl Iterator<Item = (usize, isize, isize)> {
    (start..tokens.len()).scan(0, |depth, index| {
        let depth_before = *depth;
        *depth += get_depth_delta(&tokens[index].token);
        Some((index, depth_before, *depth))
    })
}

impl TokenSlice for [TokenWithSpan] {
    fn get_token(&self, index: usize) -> &Token {
        self.get(index).map_or(&Token::EOF, |token| &token.token)
    }

    fn iter_level(&self, start: usize) -> impl Iterator<Item = usize> {
        iter_depths(self, start)
            .take_while(|&(_, _, depth_after)| depth_after >= 0)
            .filter(|&(_, depth_before, _)| depth_before == 0)
            .map(|(index, ..)| index)
    }

    fn scan_until(&self, start: usize, predicate: impl Fn(usize) -> bool) -> usize {
        iter_depths(self, start)
            .find(|&(index, depth_before, depth_after)| depth_after < 0 || (depth_before == 0 && predicate(index)))
            .map_or(self.len(), |(index, ..)| index)
    }
}

/// Builds tokens without source locations from `text`, a space-separated list of words, parentheses and `+`.
pub(super) fn synthesize_tokens(text: &str) -> impl Iterator<Item = TokenWithSpan> {
    text.split_whitespace().map(|word| {
        TokenWithSpan::wrap(match word {
            "(" => Token::LParen,
            ")" => Token::RParen,
            "+" => Token::Plus,
            _ => Token::make_keyword(word),
        })
    })
}

#[cfg(test)]
mod tests {
    use sqlparser::dialect::GenericDialect;
    use sqlparser::tokenizer::Tokenizer;

    use super::*;

    fn tokenize_sql(sql: &str) -> Tokens {
        let mut tokens = Tokenizer::new(&GenericDialect {}, sql).tokenize_with_location().unwrap();
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
        tokens
    }

    #[test]
    fn level_skips_nested_brackets_and_ends_at_the_enclosing_bracket() {
        let tokens = tokenize_sql("( a ( b ) [ c ] d ) e");
        assert_eq!(tokens.iter_level(1).collect::<Vec<_>>(), [1, 2, 5, 8]);
        assert_eq!(tokens.find_closing_bracket(0), 9);
    }

    #[test]
    fn scan_ignores_nested_matches_and_stops_at_the_end_of_the_level() {
        let tokens = tokenize_sql("x ( a from b ) from c");
        assert_eq!(tokens.scan_to_keyword(0, &["from"]), 6);
        assert_eq!(tokens.scan_to_keyword(2, &["where"]), 5);
        assert_eq!(tokens.scan_to_keyword(0, &["where"]), tokens.len());
    }

    #[test]
    fn quoted_qualified_and_out_of_range_words_are_not_keywords() {
        let tokens = tokenize_sql(r#"FROM "from" t.from from.x"#);
        let indexes: Vec<_> = (0..20).chain([usize::MAX]).filter(|&index| tokens.is_keyword(index, "from")).collect();
        assert_eq!(indexes, [0]);
    }

    #[test]
    fn with_starts_a_query_only_before_a_cte() {
        for sql in ["((select 1))", "with c as (select 1)", "with c (x) as (select 1)", "with recursive c"] {
            assert!(tokenize_sql(sql).is_query_start(0), "{sql}");
        }
        for sql in ["with (fillfactor = 70)", "with serdeproperties ('k' = 'v')", "with no data", "(a, b)"] {
            assert!(!tokenize_sql(sql).is_query_start(0), "{sql}");
        }
    }
}
