//! Rewrite rules for PostgreSQL.

use sqlparser::tokenizer::Token;

use super::rewriter::Rewriter;
use crate::parser::tokens::TokenSlice;

pub(super) fn apply_rules(rewriter: &mut Rewriter, index: usize) {
    let tokens = rewriter.tokens;
    let previous = index.wrapping_sub(1);
    if tokens.is_keyword(index, "variadic")
        || (tokens.is_keyword(index, "isnull") && rewriter.is_after_operand(index))
        || (tokens.is_keyword(index, "name") && tokens.is_keyword(index.wrapping_sub(2), "xmlelement"))
    {
        rewriter.remove_token(index);
    } else if *tokens.get_token(index + 1) == Token::LBracket
        && (tokens.is_keyword(previous, "set") || (tokens.is_comma(previous) && tokens.is_keyword(0, "update")))
    {
        // `SET a[1] = x` becomes `SET a = x`.
        let subscript_end = rewriter.find_closing_bracket(index + 1) + 1;
        if *tokens.get_token(subscript_end) == Token::Eq {
            rewriter.remove_range(index + 1..subscript_end);
        }
    }
}
