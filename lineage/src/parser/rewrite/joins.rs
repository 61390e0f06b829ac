//! Rewrite rules for the forms of `FROM` clauses that sqlparser does not support.

use super::common::KEYWORDS_AFTER_TABLE;
use super::rewriter::Rewriter;
use crate::parser::tokens::TokenSlice;

/// Whether the token at `index` ends a `FROM` clause or the table list of an `UPDATE`.
fn is_clause_end(rewriter: &Rewriter, index: usize) -> bool {
    let tokens = rewriter.tokens;
    (tokens.is_any_keyword(index, &KEYWORDS_AFTER_TABLE) && !tokens.is_any_keyword(index, &["join", "cross"]))
        || tokens.is_any_keyword(index, &["set", "select", "returning"])
        || (tokens.is_keyword(index, "on") && tokens.is_any_keyword(index + 1, &["duplicate", "conflict"]))
}

/// Rewrites `a JOIN b JOIN c ON x ON y` to `a JOIN (b JOIN c ON x) ON y`.
pub(super) fn parenthesize_nested_join(rewriter: &mut Rewriter, join_index: usize) {
    let tokens = rewriter.tokens;
    let is_condition = |index| tokens.is_any_keyword(index, &["on", "using"]);
    let is_boundary = |index| tokens.is_comma(index) || is_clause_end(rewriter, index);
    let (mut index, mut open_join_count, mut is_nested) = (join_index, 1, false);
    while open_join_count > 0 {
        index = rewriter.scan_until(index + 1, |index| {
            tokens.is_keyword(index, "join") || is_condition(index) || is_boundary(index)
        });
        if is_boundary(index) {
            return;
        } else if is_condition(index) {
            open_join_count -= 1;
        } else if tokens.is_keyword(index, "join") {
            (open_join_count, is_nested) = (open_join_count + 1, true);
        } else {
            return;
        }
    }
    if is_nested {
        rewriter.insert_before(join_index + 1, "(");
        rewriter.insert_before(index, ")");
    }
}

/// In the table references that follow `keyword_index`, rewrites each `(a, b)` to `(a CROSS JOIN b)`.
pub(super) fn rewrite_table_lists(rewriter: &mut Rewriter, keyword_index: usize) {
    let tokens = rewriter.tokens;
    let mut list_starts = vec![keyword_index + 1];
    while let Some(start) = list_starts.pop() {
        let end = rewriter.scan_until(start, |index| is_clause_end(rewriter, index));
        for index in tokens[..end].iter_level(start) {
            let starts_table = index == start
                || tokens.is_comma(index - 1)
                || tokens.is_any_keyword(index - 1, &["join", "straight_join"]);
            let is_query = || tokens.is_any_keyword(index + 1, &["select", "with", "values", "table"]);
            if tokens.is_left_paren(index) && starts_table && !is_query() {
                list_starts.push(index + 1);
            } else if tokens.is_comma(index) && start > keyword_index + 1 {
                rewriter.replace_token(index, "cross join");
            }
        }
    }
}

/// Rewrites `LATERAL VIEW f(x) v AS a, b` to `CROSS JOIN LATERAL f(x) v (a, b)`, which other joins may follow.
pub(super) fn rewrite_lateral_view(rewriter: &mut Rewriter, lateral_index: usize) {
    let tokens = rewriter.tokens;
    let function_index = lateral_index + 2 + usize::from(tokens.is_keyword(lateral_index + 2, "outer"));
    rewriter.replace_range(lateral_index..function_index, "cross join lateral");
    let open_index = rewriter.scan_until(function_index, |index| tokens.is_left_paren(index));
    let call_end = rewriter.find_closing_bracket(open_index) + 1;
    if tokens.is_keyword(call_end, "as") {
        // A column list requires a table alias.
        rewriter.insert_before(call_end, "lateral_view");
        rewriter.parenthesize_names(call_end);
    } else if tokens.is_keyword(call_end + 1, "as") {
        rewriter.parenthesize_names(call_end + 1);
    }
}
