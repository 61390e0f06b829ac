//! Rewrite rules for all dialects, and the rules and keyword lists that several dialects share.

use itertools::Itertools;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::markers::{ALL_FIELDS, QUALIFIER_SEPARATOR};
use super::rewriter::Rewriter;
use crate::dialect::spec::DialectSpec;
use crate::parser::names::parse_object_name;
use crate::parser::tokens::TokenSlice;
use crate::template::{WordKind, classify_word};

pub(super) const INTERVAL_UNITS: [&str; 9] =
    ["year", "quarter", "month", "week", "day", "hour", "minute", "second", "microsecond"];
pub(super) const JOIN_KEYWORDS: [&str; 6] = ["join", "left", "right", "inner", "full", "outer"];
/// Keywords that can follow a table reference in a `FROM` clause.
#[rustfmt::skip]
pub(super) const KEYWORDS_AFTER_TABLE: [&str; 14] = [
    "where", "prewhere", "group", "having", "window", "qualify", "order", "limit", "settings", "union", "except",
    "intersect", "join", "cross",
];

pub(super) fn apply_rules(rewriter: &mut Rewriter, index: usize, dialect: &DialectSpec) {
    let tokens = rewriter.tokens;
    let keyword = match tokens.get_token(index) {
        Token::Word(word) if !tokens.get_bare_word(index).is_empty() => word.keyword,
        Token::Mul if *tokens.get_token(index.wrapping_sub(1)) == Token::Period => {
            if matches!(tokens.get_token(index.wrapping_sub(2)), Token::RParen | Token::RBracket) {
                rewriter.replace_token(index, ALL_FIELDS);
            }
            return;
        }
        Token::RParen => return remove_search_and_cycle_clauses(rewriter, index + 1),
        _ => return,
    };
    let is_followed_by = |keywords: &[&str]| tokens.is_any_keyword(index + 1, keywords);
    match keyword {
        Keyword::NoKeyword => replace_macro_with_literal(rewriter, index),
        Keyword::DIV | Keyword::MOD => replace_word_operator(rewriter, index),
        Keyword::BETWEEN if is_followed_by(&["symmetric", "asymmetric"]) => rewriter.remove_token(index + 1),
        // The exclusion clause of a window frame.
        Keyword::EXCLUDE
            if is_followed_by(&["current", "group", "ties", "no"])
                && (tokens.is_right_paren(index + 2) || tokens.is_right_paren(index + 3)) =>
        {
            rewriter.remove_range(index..rewriter.find_closing_bracket(index));
        }
        // `WITH c AS (...) REPLACE INTO ...`
        Keyword::REPLACE if is_followed_by(&["into"]) && tokens.is_right_paren(index.wrapping_sub(1)) => {
            rewriter.replace_token(index, "insert");
        }
        Keyword::ON if is_followed_by(&["overflow"]) => {
            rewriter.remove_range(index..rewriter.find_closing_bracket(index));
        }
        Keyword::ON if is_followed_by(&["conflict"]) => {
            rewriter.remove_range(index + 2..rewriter.scan_to_keyword(index + 2, &["do"]));
        }
        Keyword::EXCEPT
            if *tokens.get_token(index.wrapping_sub(1)) == Token::Mul && tokens.is_left_paren(index + 1) =>
        {
            join_qualified_names(rewriter, index + 1);
        }
        Keyword::DAYS => remove_days_suffix(rewriter, index),
        Keyword::CAST | Keyword::TRY_CAST if tokens.is_left_paren(index + 1) => replace_cast_type(rewriter, index),
        Keyword::INSERT => disambiguate_insert_source(rewriter, index, dialect),
        Keyword::FOR if is_followed_by(&["update", "share"]) => {
            rewriter.remove_range(index..rewriter.scan_to_keyword(index, &["on"]));
        }
        // `nth_value(x, 2) FROM LAST OVER ...`
        Keyword::FROM
            if is_followed_by(&["first", "last"])
                && tokens.is_any_keyword(index + 2, &["over", "ignore", "respect"]) =>
        {
            rewriter.remove_range(index..index + 2);
        }
        Keyword::PARTITION if tokens.is_left_paren(index + 1) && !dialect.dml.partition_clause_lists_columns => {
            rewriter.remove_range(index..rewriter.find_call_end(index));
        }
        _ => {}
    }
}

/// Replaces a macro, which tokenizes as an identifier, where a literal is required: `DATE ${d}`, `FETCH FIRST ${n}`.
fn replace_macro_with_literal(rewriter: &mut Rewriter, index: usize) {
    let tokens = rewriter.tokens;
    if classify_word(tokens.get_bare_word(index)) == WordKind::Identifier {
        return;
    }
    let previous = index.wrapping_sub(1);
    let literal = if tokens.is_any_keyword(previous, &["date", "time", "timestamp", "timestamptz"]) {
        Token::SingleQuotedString(String::new())
    } else if tokens.is_any_keyword(previous, &["first", "next"])
        || tokens.is_any_keyword(index + 1, &["preceding", "following"])
    {
        Token::Number("1".into(), false)
    } else {
        return;
    };
    rewriter.replace_with_tokens(index..index + 1, vec![TokenWithSpan::new(literal, tokens[index].span)]);
}

/// Replaces each qualified name in the list at `open_index` with one identifier, since sqlparser accepts no other.
fn join_qualified_names(rewriter: &mut Rewriter, open_index: usize) {
    let tokens = rewriter.tokens;
    let mut start = open_index + 1;
    while let Ok((name, end)) = parse_object_name(tokens, start) {
        if name.0.len() > 1 {
            let parts = name.0.iter().filter_map(|part| Some(&part.as_ident()?.value));
            let word = Token::make_word(&parts.format(&QUALIFIER_SEPARATOR.to_string()).to_string(), None);
            rewriter.replace_with_tokens(start..end, vec![TokenWithSpan::new(word, tokens[start].span)]);
        }
        if !tokens.is_comma(end) {
            return;
        }
        start = end + 1;
    }
}

/// Replaces the operator `DIV` or `MOD` with `+`, unless the word is an alias.
fn replace_word_operator(rewriter: &mut Rewriter, index: usize) {
    let tokens = rewriter.tokens;
    let is_alias =
        matches!(tokens.get_token(index + 1), Token::Comma | Token::RParen | Token::Period | Token::Eq | Token::EOF)
            || tokens.is_keyword(index + 1, "from")
            || tokens.is_any_keyword(index + 1, &KEYWORDS_AFTER_TABLE);
    if rewriter.is_after_operand(index) && !is_alias {
        rewriter.replace_token(index, "+");
    }
}

/// Removes `days` from `d + 14 days`, unless it is the alias of a select item.
fn remove_days_suffix(rewriter: &mut Rewriter, index: usize) {
    let tokens = rewriter.tokens;
    let is_offset = matches!(tokens.get_token(index.wrapping_sub(2)), Token::Plus | Token::Minus)
        && matches!(tokens.get_token(index - 1), Token::Number(..));
    if is_offset && !tokens.is_comma(index + 1) && !tokens.is_keyword(index + 1, "from") {
        rewriter.remove_token(index);
    }
}

/// Replaces a multi-token type in `CAST(x AS type)` with `text`. Types vary by server and do not affect lineage.
fn replace_cast_type(rewriter: &mut Rewriter, cast_index: usize) {
    let tokens = rewriter.tokens;
    let as_index = rewriter.scan_to_keyword(cast_index + 2, &["as"]);
    if tokens.is_keyword(as_index, "as") && !tokens.is_right_paren(as_index + 2) {
        rewriter.replace_range(as_index + 1..rewriter.find_closing_bracket(as_index), "text");
    }
}

/// Prepends an unused CTE to the parenthesized query of an `INSERT`. sqlparser parses such a query as a column list,
/// unless it starts with `SELECT` and follows no column list or partition clause.
fn disambiguate_insert_source(rewriter: &mut Rewriter, insert_index: usize, dialect: &DialectSpec) {
    let tokens = rewriter.tokens;
    // MySQL's function `insert(...)`, or the clause of a `MERGE`.
    if tokens.is_left_paren(insert_index + 1) {
        return;
    }
    let source_index = rewriter.scan_until(insert_index + 1, |index| {
        (tokens.is_left_paren(index) && tokens.is_query_start(index))
            || tokens.is_any_keyword(index, &["select", "with", "values", "value", "set", "insert"])
    });
    let follows_list = dialect.dml.partition_clause_lists_columns && tokens.is_right_paren(source_index - 1);
    if tokens.is_left_paren(source_index) && (follows_list || !tokens.is_keyword(source_index + 1, "select")) {
        rewriter.insert_before(source_index, "with \0unused as ( select null )");
    }
}

/// Removes the `SEARCH` and `CYCLE` clauses of a recursive CTE, if they begin at `start`.
fn remove_search_and_cycle_clauses(rewriter: &mut Rewriter, start: usize) {
    let tokens = rewriter.tokens;
    let find_column_list_end = || (start + 2..).step_by(2).find(|&index| !tokens.is_comma(index)).unwrap_or(start);
    if (tokens.is_keyword(start, "search") && tokens.is_keyword(start + 2, "first"))
        || (tokens.is_keyword(start, "cycle") && tokens.is_keyword(find_column_list_end(), "set"))
    {
        let end = rewriter.scan_until(start, |index| {
            let is_next_cte =
                tokens.is_comma(index) && (tokens.is_keyword(index + 2, "as") || tokens.is_left_paren(index + 2));
            is_next_cte || tokens.is_any_keyword(index, &["select", "insert", "update", "delete"])
        });
        rewriter.remove_range(start..end);
    }
}

/// Removes the keyword from `INTERVAL '1 day'`, for base dialects that require a unit after the string.
pub(super) fn remove_unqualified_interval(rewriter: &mut Rewriter, index: usize) {
    let tokens = rewriter.tokens;
    if tokens.is_keyword(index, "interval")
        && matches!(tokens.get_token(index + 1), Token::SingleQuotedString(_) | Token::DoubleQuotedString(_))
    {
        let next_word = tokens.get_bare_word(index + 2).to_ascii_lowercase();
        if !INTERVAL_UNITS.iter().any(|unit| next_word.contains(unit)) {
            rewriter.remove_token(index);
        }
    }
}

/// Removes `ORDER BY`, `LIMIT` and `SETTINGS` from the end of an unparenthesized operand of a set operation.
pub(super) fn remove_set_operand_modifiers(rewriter: &mut Rewriter, index: usize) {
    let tokens = rewriter.tokens;
    if tokens.is_keyword_sequence(index, &["order", "by"])
        || (tokens.is_any_keyword(index, &["limit", "settings"]) && rewriter.is_after_operand(index))
    {
        let end = rewriter.scan_to_keyword(index, &["union", "except", "intersect", "from", "select"]);
        if tokens.is_any_keyword(end, &["union", "except", "intersect"]) {
            rewriter.remove_range(index..end);
        }
    }
}
