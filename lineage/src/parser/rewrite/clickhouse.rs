//! Rewrite rules for ClickHouse.

use std::iter::once;

use sqlparser::tokenizer::Token;

use super::common::{JOIN_KEYWORDS, KEYWORDS_AFTER_TABLE, remove_set_operand_modifiers, remove_unqualified_interval};
use super::markers::{ARRAY_JOIN_ALIAS, NAMED_EXPRESSION_COLUMN};
use super::rewriter::Rewriter;
use crate::parser::tokens::{TokenSlice, synthesize_tokens};

/// The state that the rules keep between the tokens of one statement.
#[derive(Default)]
pub(super) struct State {
    /// The number of ternary operators whose `?` has been rewritten and whose `:` has not.
    open_ternary_count: usize,
}

pub(super) fn apply_rules(rewriter: &mut Rewriter, index: usize, state: &mut State) {
    let tokens = rewriter.tokens;
    remove_unqualified_interval(rewriter, index);
    remove_set_operand_modifiers(rewriter, index);
    match tokens.get_token(index) {
        Token::Placeholder(text) if text == "?" => {
            state.open_ternary_count += 1;
            rewriter.replace_token(index, "+");
        }
        Token::Colon if state.open_ternary_count > 0 && *tokens.get_token(index.wrapping_sub(2)) != Token::LBrace => {
            state.open_ternary_count -= 1;
            rewriter.replace_token(index, "+");
        }
        Token::LBrace
            if !tokens.get_bare_word(index + 1).is_empty() && *tokens.get_token(index + 2) == Token::Colon =>
        {
            replace_query_parameter(rewriter, index);
        }
        // `(expression AS name)` becomes a function call, because sqlparser accepts aliases on arguments.
        Token::LParen
            if !rewriter.is_after_operand(index)
                && !tokens.is_any_keyword(index.wrapping_sub(1), &["from", "join"])
                && !tokens.is_query_start(index)
                && tokens.is_keyword(rewriter.find_closing_bracket(index).wrapping_sub(2), "as") =>
        {
            rewriter.insert_before(index, "identity");
        }
        // A trailing comma in a select list.
        Token::Comma if tokens.is_keyword(index + 1, "from") && !tokens.is_comma(index + 2) => {
            rewriter.remove_token(index);
        }
        Token::Word(_) => apply_keyword_rules(rewriter, index),
        _ => {}
    }
}

fn apply_keyword_rules(rewriter: &mut Rewriter, index: usize) {
    const JOIN_MODIFIERS: [&str; 7] = ["any", "all", "asof", "semi", "anti", "paste", "global"];
    let tokens = rewriter.tokens;
    let is_keyword = |keyword| tokens.is_keyword(index, keyword);
    let is_followed_by = |keywords: &[&str]| tokens.is_any_keyword(index + 1, keywords);
    // The parenthesis check excludes function calls, as in `SELECT ALL left(...)`.
    let is_before_join = || {
        is_followed_by(&["join"])
            || (!tokens.is_left_paren(index + 2) && (is_followed_by(&JOIN_KEYWORDS) || is_followed_by(&JOIN_MODIFIERS)))
    };
    if tokens.is_keyword_sequence(index, &["array", "join"]) {
        rewrite_array_join(rewriter, index);
    } else if (is_keyword("final") && rewriter.is_after_operand(index) && !is_followed_by(&["from"]))
        || (tokens.is_any_keyword(index, &JOIN_MODIFIERS) && is_before_join())
    {
        rewriter.remove_token(index);
    } else if tokens.is_any_keyword(index, &["limit", "settings"]) && rewriter.is_after_operand(index) {
        remove_limit_and_settings(rewriter, index);
    } else if is_keyword("extract") && tokens.is_left_paren(index + 1) {
        rename_regex_extract(rewriter, index);
    } else if is_keyword("view") && tokens.is_left_paren(index + 1) && tokens.is_query_start(index + 1) {
        rewriter.remove_token(index);
    } else if is_keyword("using") && !tokens.is_left_paren(index + 1) {
        rewriter.insert_before(index, "using");
        rewriter.parenthesize_names(index);
    } else if is_keyword("except")
        && *tokens.get_token(index.wrapping_sub(1)) == Token::Mul
        && !tokens.is_left_paren(index + 1)
    {
        rewriter.insert_before(index + 1, "(");
        rewriter.insert_before(index + 2, ")");
    } else if is_keyword("with") && !is_followed_by(&["fill", "totals", "rollup", "cube", "ties"]) {
        rewrite_named_expressions(rewriter, index + 1 + usize::from(is_followed_by(&["recursive"])));
    }
}

/// Replaces the query parameter `{name:Type}` with `NULL`, or with the identifier `{name}` if its type is `Identifier`.
fn replace_query_parameter(rewriter: &mut Rewriter, open_index: usize) {
    let tokens = rewriter.tokens;
    let type_index = open_index + 3;
    let close_index = rewriter.find_call_end(type_index);
    if *tokens.get_token(close_index) == Token::RBrace {
        let identifier = format!("{{{}}}", tokens.get_bare_word(open_index + 1));
        let replacement = if tokens.is_keyword(type_index, "identifier") { &identifier } else { "null" };
        rewriter.replace_range(open_index..close_index + 1, replacement);
    }
}

/// Removes `LIMIT` and `SETTINGS` clauses. sqlparser rejects a second `LIMIT`, and `SETTINGS` before the query of an
/// `INSERT`. If `FROM` follows, the word at `start` is a column alias and is kept.
fn remove_limit_and_settings(rewriter: &mut Rewriter, start: usize) {
    let tokens = rewriter.tokens;
    let end = rewriter.scan_until(start, |index| {
        tokens.is_query_start(index)
            || tokens.is_any_keyword(index, &["from", "values", "format", "union", "except", "intersect"])
    });
    if !tokens.is_keyword(end, "from") {
        rewriter.remove_range(start..end);
    }
}

/// Renames `extract(text, pattern)`, which sqlparser would parse as `EXTRACT(unit, timestamp)`.
fn rename_regex_extract(rewriter: &mut Rewriter, extract_index: usize) {
    let tokens = rewriter.tokens;
    let separator_index =
        rewriter.scan_until(extract_index + 2, |index| tokens.is_comma(index) || tokens.is_keyword(index, "from"));
    if tokens.is_comma(separator_index) {
        rewriter.replace_token(extract_index, "extract_text");
    }
}

/// Rewrites `ARRAY JOIN a AS x, b` to `CROSS JOIN (SELECT a AS x, b)` with the alias [`ARRAY_JOIN_ALIAS`].
fn rewrite_array_join(rewriter: &mut Rewriter, array_index: usize) {
    /// Keywords that start the next clause, unless they are followed by arguments or a subscript.
    const CLAUSE_KEYWORDS: [&str; 12] =
        ["array", "left", "right", "inner", "full", "any", "all", "asof", "semi", "anti", "global", "format"];
    let tokens = rewriter.tokens;
    let start = array_index - usize::from(tokens.is_any_keyword(array_index.wrapping_sub(1), &["left", "inner"]));
    let is_clause_start = |index| {
        tokens.is_any_keyword(index, &KEYWORDS_AFTER_TABLE)
            || (tokens.is_any_keyword(index, &CLAUSE_KEYWORDS)
                && !matches!(tokens.get_token(index + 1), Token::LParen | Token::LBracket))
    };
    let list_start = array_index + 2;
    let list_end = rewriter.scan_until(list_start, |index| index > list_start && is_clause_start(index));
    rewriter.replace_range(start..list_start, "cross join ( select");
    rewriter.insert_before(list_end, &format!(") as {ARRAY_JOIN_ALIAS}"));
}

/// Rewrites each `expression AS name` of a `WITH` clause to a CTE whose only column is [`NAMED_EXPRESSION_COLUMN`].
fn rewrite_named_expressions(rewriter: &mut Rewriter, mut item_start: usize) {
    let tokens = rewriter.tokens;
    loop {
        let item_end = rewriter.scan_until(item_start, |index| {
            tokens.is_comma(index) || tokens.is_any_keyword(index, &["select", "insert", "with"])
        });
        if item_end > item_start + 2
            && tokens.is_keyword(item_end - 2, "as")
            && matches!(tokens.get_token(item_end - 1), Token::Word(_))
        {
            let after_name = format!("( {NAMED_EXPRESSION_COLUMN} ) as ( select");
            let cte_header = once(tokens[item_end - 1].clone()).chain(synthesize_tokens(&after_name)).collect();
            rewriter.replace_with_tokens(item_start..item_start, cte_header);
            rewriter.replace_range(item_end - 2..item_end, ")");
        }
        if !tokens.is_comma(item_end) {
            return;
        }
        item_start = item_end + 1;
    }
}
