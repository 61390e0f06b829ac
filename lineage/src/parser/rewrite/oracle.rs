//! Rewrite rules for Oracle.

use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::common::{JOIN_KEYWORDS, KEYWORDS_AFTER_TABLE};
use super::rewriter::Rewriter;
use crate::parser::tokens::TokenSlice;

pub(super) fn apply_rules(rewriter: &mut Rewriter, index: usize) {
    let tokens = rewriter.tokens;
    let is_keyword = |keyword| tokens.is_keyword(index, keyword);
    let is_sequence = |keywords: &[&str]| tokens.is_keyword_sequence(index, keywords);
    if is_keyword("keep") && tokens.is_left_paren(index + 1) && tokens.is_keyword(index + 2, "dense_rank") {
        rewriter.replace_range(index..index + 4, "within group (");
    } else if is_sequence(&["order", "siblings"]) || is_sequence(&["select", "unique"]) {
        rewriter.remove_token(index + 1);
    } else if is_keyword("on")
        && tokens.is_any_keyword(index + 1, &["conversion", "error", "empty"])
        && tokens.is_keyword(index.wrapping_sub(2), "default")
    {
        // `DEFAULT x ON [CONVERSION] ERROR`
        rewriter.remove_range(index - 2..index + 2 + usize::from(tokens.is_keyword(index + 1, "conversion")));
    } else if tokens.is_any_keyword(index, &["null", "error", "true", "false"])
        && tokens.is_keyword(index + 1, "on")
        && tokens.is_any_keyword(index + 2, &["error", "empty"])
    {
        rewriter.remove_range(index..index + 3);
    } else if is_sequence(&["format", "json"])
        || (is_keyword("as") && matches!(tokens.get_token(index + 1), Token::Number(..)))
    {
        rewriter.remove_range(index..index + 2);
    } else if is_keyword("prior")
        || (tokens.is_any_keyword(index, &["multiset", "cursor"]) && tokens.is_query_start(index + 1))
        || *tokens.get_token(index) == Token::Caret
        || is_json_key_keyword(tokens, index)
    {
        rewriter.remove_token(index);
    } else if tokens.is_any_keyword(index, &["sample", "seed", "subpartition"])
        && tokens.is_left_paren(index + 1)
        && rewriter.is_after_operand(index)
    {
        rewriter.remove_range(index..rewriter.find_call_end(index));
    } else if tokens.is_right_paren(index)
        && tokens.is_any_keyword(index + 1, &["day", "year"])
        && let to_index = rewriter.find_call_end(index + 1)
        && tokens.is_keyword(to_index, "to")
    {
        // `(a - b) DAY(9) TO SECOND`
        rewriter.remove_range(index + 1..rewriter.find_call_end(to_index + 1));
    } else if is_sequence(&["log", "errors"]) || is_keyword("returning") {
        rewriter.remove_range(index..rewriter.scan_until(index, |_| false));
    } else if is_sequence(&["as", "of"]) {
        remove_flashback_clause(rewriter, index);
    }
}

/// Returns true if `index` is the `KEY` of `JSON_OBJECT(KEY name VALUE x)`.
fn is_json_key_keyword(tokens: &[TokenWithSpan], index: usize) -> bool {
    tokens.is_keyword(index, "key")
        && matches!(tokens.get_token(index + 1), Token::Word(_) | Token::SingleQuotedString(_))
        && !tokens.is_keyword(index + 1, "as")
        && tokens.is_keyword(index + 2, "value")
}

/// Removes `AS OF SCN x` or `AS OF TIMESTAMP x`, and keeps the table alias that may follow it.
fn remove_flashback_clause(rewriter: &mut Rewriter, start: usize) {
    let tokens = rewriter.tokens;
    let end = rewriter.scan_until(start, |index| {
        tokens.is_comma(index)
            || tokens.is_any_keyword(index, &KEYWORDS_AFTER_TABLE)
            || tokens.is_any_keyword(index, &JOIN_KEYWORDS)
    });
    let has_alias = end > start + 4 && !tokens.get_bare_word(end - 1).is_empty() && rewriter.is_after_operand(end - 1);
    rewriter.remove_range(start..end - usize::from(has_alias));
}
