//! Rewrite rules for SQLite.

use super::rewriter::Rewriter;
use crate::parser::tokens::TokenSlice;

/// Replaces `GLOB`, `REGEXP` and `MATCH` with `LIKE`. sqlparser clones the left operand of these operators recursively,
/// which overflows the stack on a long expression.
pub(super) fn apply_rules(rewriter: &mut Rewriter, index: usize) {
    let tokens = rewriter.tokens;
    if tokens.is_any_keyword(index, &["glob", "regexp", "match"])
        && rewriter.is_after_operand(index)
        && !tokens.is_comma(index + 1)
        && !tokens.is_keyword(index + 1, "from")
    {
        rewriter.replace_token(index, "like");
    }
}
