//! Rewrite rules for MySQL.

use sqlparser::tokenizer::Token;

use super::common::{INTERVAL_UNITS, KEYWORDS_AFTER_TABLE};
use super::joins::{rewrite_lateral_view, rewrite_table_lists};
use super::rewriter::Rewriter;
use crate::parser::tokens::TokenSlice;

pub(super) fn apply_rules(rewriter: &mut Rewriter, index: usize) {
    let tokens = rewriter.tokens;
    if tokens.is_keyword_sequence(index, &["lock", "in", "share", "mode"]) {
        rewriter.remove_range(index..index + 4);
    } else if tokens.is_keyword(index, "into") && tokens.is_any_keyword(index + 1, &["outfile", "dumpfile"]) {
        rewriter.remove_range(index..rewriter.scan_to_keyword(index, &["from"]));
    } else if *tokens.get_token(index) == Token::ExclamationMark
        || (tokens.is_keyword_sequence(index, &["sounds", "like"]) && rewriter.is_after_operand(index))
    {
        rewriter.remove_token(index);
    } else if tokens.is_keyword(index, "update") && (index == 0 || tokens.is_right_paren(index - 1)) {
        rewrite_update_tables(rewriter, index);
        rewrite_table_lists(rewriter, index);
    } else if tokens.is_keyword(index, "from") && !tokens.is_keyword(index.wrapping_sub(1), "distinct") {
        rewrite_table_lists(rewriter, index);
    } else if tokens.is_keyword_sequence(index, &["lateral", "view"]) {
        // Doris uses the MySQL protocol, and has Hive's lateral views.
        rewrite_lateral_view(rewriter, index);
    } else if tokens.is_keyword(index, "interval") {
        replace_compound_unit(rewriter, index);
    } else if tokens.is_keyword_sequence(index, &["group", "by"]) {
        remove_group_by_directions(rewriter, index);
    } else if tokens.is_keyword(index, "char") && tokens.is_left_paren(index + 1) {
        // `CHAR(x USING charset)` becomes `CHAR(x)`.
        let using_index = rewriter.scan_to_keyword(index + 2, &["using"]);
        if tokens.is_keyword(using_index, "using") {
            rewriter.remove_range(using_index..using_index + 2);
        }
    }
}

/// Rewrites `UPDATE LOW_PRIORITY IGNORE a, b SET` to `UPDATE a CROSS JOIN b SET`.
fn rewrite_update_tables(rewriter: &mut Rewriter, update_index: usize) {
    let tokens = rewriter.tokens;
    let is_modifier = |index| tokens.is_any_keyword(index, &["low_priority", "ignore"]);
    let first_table_index = (update_index + 1..).find(|&index| !is_modifier(index)).unwrap_or(update_index);
    rewriter.remove_range(update_index + 1..first_table_index);
    let set_index = rewriter.scan_to_keyword(update_index, &["set"]);
    for comma_index in tokens[..set_index].iter_level(update_index).filter(|&index| tokens.is_comma(index)) {
        rewriter.replace_token(comma_index, "cross join");
    }
}

/// Replaces an interval unit such as `HOUR_SECOND` with `DAY`.
fn replace_compound_unit(rewriter: &mut Rewriter, interval_index: usize) {
    let tokens = rewriter.tokens;
    let is_compound_unit = |index| {
        let word = tokens.get_bare_word(index);
        word.contains('_')
            && word.split('_').all(|part| INTERVAL_UNITS.iter().any(|unit| unit.eq_ignore_ascii_case(part)))
    };
    let unit_index = rewriter.scan_until(interval_index + 2, |index| {
        tokens.is_comma(index) || tokens.is_any_keyword(index, &INTERVAL_UNITS) || is_compound_unit(index)
    });
    if is_compound_unit(unit_index) {
        rewriter.replace_token(unit_index, "day");
    }
}

/// Removes `ASC` and `DESC` from the keys of `GROUP BY`.
fn remove_group_by_directions(rewriter: &mut Rewriter, group_index: usize) {
    let tokens = rewriter.tokens;
    let clause_end = rewriter.scan_to_keyword(group_index + 2, &KEYWORDS_AFTER_TABLE);
    for index in tokens[..clause_end].iter_level(group_index) {
        if tokens.is_any_keyword(index, &["asc", "desc"]) {
            rewriter.remove_token(index);
        }
    }
}
