//! Rewrite rules for Hive and Spark SQL.

use super::common::{remove_set_operand_modifiers, remove_unqualified_interval};
use super::joins::rewrite_lateral_view;
use super::rewriter::Rewriter;
use crate::parser::tokens::{TokenSlice, synthesize_tokens};

pub(super) fn apply_rules(rewriter: &mut Rewriter, index: usize) {
    let tokens = rewriter.tokens;
    remove_unqualified_interval(rewriter, index);
    remove_set_operand_modifiers(rewriter, index);
    if tokens.is_keyword_sequence(index, &["lateral", "view"]) {
        rewrite_lateral_view(rewriter, index);
    } else if tokens.is_keyword_sequence(index, &["if", "not", "exists"])
        && tokens.is_any_keyword(index + 3, &["select", "from", "with"])
    {
        rewriter.remove_range(index..index + 3);
    } else if tokens.is_keyword(index, "over") && tokens.is_left_paren(index + 1) {
        rewrite_window_clauses(rewriter, index + 1);
    } else if tokens.is_any_keyword(index, &["version", "timestamp"])
        && tokens.is_keyword_sequence(index + 1, &["as", "of"])
    {
        rewriter.remove_range(index..index + 4);
    } else if tokens.is_keyword(index, "tablesample") {
        rewriter.remove_range(index..rewriter.find_call_end(index));
    } else if tokens.is_keyword_sequence(index, &["select", "transform"]) && tokens.is_left_paren(index + 2) {
        rewrite_transform(rewriter, index + 1);
    } else if tokens.is_keyword(index, "directory")
        && tokens.is_any_keyword(index.wrapping_sub(1), &["overwrite", "local"])
    {
        // Removes the storage options between the directory path and the query.
        let query_start = rewriter.scan_until(index + 2, |candidate| tokens.is_query_start(candidate));
        rewriter.remove_range(index + 2..query_start.max(index + 2));
    }
}

/// In the window at `open_index`, replaces `SORT BY` with `ORDER BY`, and `DISTRIBUTE BY` or `CLUSTER BY` with
/// `PARTITION BY`.
fn rewrite_window_clauses(rewriter: &mut Rewriter, open_index: usize) {
    let tokens = rewriter.tokens;
    let close_index = rewriter.find_closing_bracket(open_index);
    for index in tokens[..close_index].iter_level(open_index + 1).filter(|&index| tokens.is_keyword(index + 1, "by")) {
        let keyword = if tokens.is_any_keyword(index, &["sort", "order"]) { "order" } else { "partition" };
        rewriter.replace_token(index, keyword);
    }
}

/// Rewrites `TRANSFORM(x) USING 'script' AS a int, b int` to `TRANSFORM(x) AS (a, b)`.
fn rewrite_transform(rewriter: &mut Rewriter, transform_index: usize) {
    let tokens = rewriter.tokens;
    let call_end = rewriter.find_call_end(transform_index);
    let as_index = rewriter.scan_to_keyword(call_end, &["as", "from"]);
    if (call_end..as_index).any(|index| tokens.is_keyword(index, "using")) && tokens.is_keyword(as_index, "as") {
        let list_start = as_index + 1 + usize::from(tokens.is_left_paren(as_index + 1));
        let list_end = rewriter.scan_to_keyword(list_start, &["from"]);
        let names_and_commas = tokens[..list_end]
            .iter_level(list_start)
            .filter(|&index| index == list_start || tokens.is_comma(index) || tokens.is_comma(index - 1))
            .map(|index| tokens[index].clone());
        let aliases = synthesize_tokens("as (").chain(names_and_commas).chain(synthesize_tokens(")")).collect();
        rewriter.replace_with_tokens(call_end..rewriter.scan_to_keyword(as_index, &["from"]), aliases);
    }
}
