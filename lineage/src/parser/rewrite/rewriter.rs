//! Collects edits to a statement's tokens and applies them in one pass.

use std::cell::Cell;
use std::ops::Range;

use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::parser::tokens::{TokenSlice, Tokens, synthesize_tokens};

const BASE_SCAN_LIMIT: usize = 1_000_000;
const SCAN_LIMIT_PER_TOKEN: usize = 64;

/// Replaces the tokens in `range`, which may be empty, with `replacement`.
pub(super) struct Edit {
    range: Range<usize>,
    replacement: Tokens,
}

/// All indexes refer to the original `tokens`, so a rule never sees the edits of another rule.
pub(super) struct Rewriter<'t> {
    pub tokens: &'t [TokenWithSpan],
    edits: Vec<Edit>,
    /// Total lookahead so far. Limiting it prevents quadratic time on repetitive input.
    scanned_token_count: Cell<usize>,
}

impl<'t> Rewriter<'t> {
    pub fn new(tokens: &'t [TokenWithSpan]) -> Self {
        Self { tokens, edits: Vec::new(), scanned_token_count: Cell::new(0) }
    }

    pub fn into_edits(self) -> Vec<Edit> {
        self.edits
    }

    pub fn is_scan_limit_exceeded(&self) -> bool {
        self.scanned_token_count.get() > BASE_SCAN_LIMIT + SCAN_LIMIT_PER_TOKEN * self.tokens.len()
    }

    pub fn replace_with_tokens(&mut self, range: Range<usize>, replacement: Tokens) {
        self.edits.push(Edit { range, replacement });
    }

    /// Replaces `range` with `text`, in the format of [`synthesize_tokens`].
    pub fn replace_range(&mut self, range: Range<usize>, text: &str) {
        self.replace_with_tokens(range, synthesize_tokens(text).collect());
    }

    pub fn replace_token(&mut self, index: usize, text: &str) {
        self.replace_range(index..index + 1, text);
    }

    pub fn remove_range(&mut self, range: Range<usize>) {
        self.replace_with_tokens(range, Vec::new());
    }

    pub fn remove_token(&mut self, index: usize) {
        self.remove_range(index..index + 1);
    }

    pub fn insert_before(&mut self, index: usize, text: &str) {
        self.replace_range(index..index, text);
    }

    /// Rewrites `keyword a, b` to `(a, b)`.
    pub fn parenthesize_names(&mut self, keyword_index: usize) {
        let mut end = keyword_index + 2;
        while self.tokens.is_comma(end) {
            end += 2;
        }
        self.replace_token(keyword_index, "(");
        self.insert_before(end, ")");
    }

    /// Calls [`TokenSlice::scan_until`] and counts the scanned tokens towards the scan limit.
    pub fn scan_until(&self, start: usize, predicate: impl Fn(usize) -> bool) -> usize {
        let end = self.tokens.scan_until(start, predicate);
        self.scanned_token_count.update(|count| count + end.saturating_sub(start));
        end
    }

    pub fn scan_to_keyword(&self, start: usize, keywords: &[&str]) -> usize {
        self.scan_until(start, |index| self.tokens.is_any_keyword(index, keywords))
    }

    /// Returns the index of the bracket that closes the level after `index`: the match of an opening bracket at
    /// `index`, or otherwise the enclosing bracket.
    pub fn find_closing_bracket(&self, index: usize) -> usize {
        self.scan_until(index + 1, |_| false)
    }

    /// Returns the index after the word at `index` and its optional parenthesized arguments.
    pub fn find_call_end(&self, index: usize) -> usize {
        if self.tokens.is_left_paren(index + 1) { self.find_closing_bracket(index + 1) + 1 } else { index + 1 }
    }

    /// Returns true if the token before `index` can end an expression or a table reference.
    pub fn is_after_operand(&self, index: usize) -> bool {
        const KEYWORDS_BEFORE_OPERAND: [&str; 18] = [
            "select", "distinct", "from", "join", "with", "as", "by", "into", "table", "where", "and", "or", "on",
            "when", "then", "else", "case", "set",
        ];
        let previous = index.wrapping_sub(1);
        matches!(
            self.tokens.get_token(previous),
            Token::Word(_) | Token::Number(..) | Token::SingleQuotedString(_) | Token::RParen | Token::RBracket
        ) && !self.tokens.is_any_keyword(previous, &KEYWORDS_BEFORE_OPERAND)
    }
}

/// Applies `edits` in order of position. An edit that starts inside the range of an applied edit is discarded.
pub(super) fn apply_edits(tokens: Tokens, mut edits: Vec<Edit>) -> Tokens {
    if edits.is_empty() {
        return tokens;
    }
    edits.sort_by_key(|edit| (edit.range.start, edit.range.end));
    let mut output = Vec::with_capacity(tokens.len());
    let mut input = tokens.into_iter();
    let mut input_index = 0;
    for Edit { range, replacement } in edits {
        if range.start >= input_index {
            output.extend(input.by_ref().take(range.start - input_index));
            input.by_ref().take(range.len()).for_each(drop);
            output.extend(replacement);
            input_index = range.end;
        }
    }
    output.extend(input);
    output
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    fn edit_text(text: &str, add_edits: impl FnOnce(&mut Rewriter)) -> String {
        let tokens: Tokens = synthesize_tokens(text).collect();
        let mut rewriter = Rewriter::new(&tokens);
        add_edits(&mut rewriter);
        let edits = rewriter.into_edits();
        apply_edits(tokens, edits).iter().join(" ")
    }

    #[test]
    fn edits_use_original_indexes_in_any_order() {
        let actual = edit_text("a b c", |rewriter| {
            rewriter.replace_token(2, "x y");
            rewriter.insert_before(2, "z");
            rewriter.remove_token(0);
        });
        assert_eq!(actual, "b z x y");
    }

    #[test]
    fn edit_inside_a_removed_range_is_discarded() {
        let actual = edit_text("a b c d", |rewriter| {
            rewriter.replace_token(1, "x");
            rewriter.remove_range(0..3);
        });
        assert_eq!(actual, "d");
    }
}
