//! Parses `CREATE TABLE` and `CREATE VIEW`. Types, constraints and storage options are skipped, because they differ
//! between servers and do not affect lineage.

use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::action::TableDefinition;
use super::error::Result;
use super::names::parse_object_name;
use super::syntax_tree::parse_query;
use super::tokens::{TokenSlice, Tokens, synthesize_tokens};
use crate::dialect::spec::{DdlSpec, DialectSpec, TableElement};

/// Parses a definition. `type_index` is the index of the `TABLE` or `VIEW` keyword.
pub(super) fn parse_definition(
    mut tokens: Tokens,
    type_index: usize,
    dialect: &'static DialectSpec,
) -> Result<TableDefinition> {
    let if_not_exists = tokens.is_keyword_sequence(type_index + 1, &["if", "not", "exists"]);
    let (name, name_end) = parse_object_name(&tokens, type_index + 1 + if if_not_exists { 3 } else { 0 })?;
    let query_start = tokens.iter_level(name_end).find(|&index| {
        tokens.is_query_start(index)
            || (tokens.is_keyword(index - 1, "as")
                && tokens.is_any_keyword(index, &["with", "values", "table", "from"]))
    });
    let mut definition = TableDefinition {
        name,
        // Includes Oracle's global temporary tables, whose definition is permanent but whose rows are not.
        is_temporary: (1..type_index).any(|index| tokens.is_any_keyword(index, &["temp", "temporary"])),
        if_not_exists,
        columns: Vec::new(),
        base_table: None,
        target_table: None,
        query: None,
        matches_by_name: tokens.is_keyword(type_index, "table") && dialect.ddl.create_as_matches_by_name,
    };
    parse_header(&mut definition, &tokens[..query_start.unwrap_or(tokens.len())], name_end, &dialect.ddl)?;
    if let Some(query_start) = query_start {
        tokens.truncate(find_query_end(&tokens, query_start));
        if tokens.is_keyword(type_index - 1, "recursive") {
            tokens = expand_recursive_view(&tokens, name_end - 1, query_start);
        } else {
            tokens.drain(..query_start);
        }
        definition.query = Some(parse_query(tokens, dialect)?);
    }
    Ok(definition)
}

/// Returns the index of the first clause that follows the query, such as `WITH NO DATA`, or `tokens.len()`.
fn find_query_end(tokens: &[TokenWithSpan], query_start: usize) -> usize {
    const WITH_OPTIONS: [&str; 6] = ["no", "data", "check", "read", "local", "cascaded"];
    tokens.scan_until(query_start, |index| {
        (index > query_start && tokens.is_keyword(index, "with") && tokens.is_any_keyword(index + 1, &WITH_OPTIONS))
            || (tokens.is_keyword(index, "distributed")
                && tokens.is_any_keyword(index + 1, &["by", "randomly", "replicated"]))
            || (tokens.is_keyword(index, "comment")
                && index + 2 == tokens.len()
                && matches!(tokens.get_token(index + 1), Token::SingleQuotedString(_)))
    })
}

/// Converts `CREATE RECURSIVE VIEW v (columns) AS query` to `WITH RECURSIVE v (columns) AS (query) TABLE v`.
fn expand_recursive_view(tokens: &[TokenWithSpan], name_index: usize, query_start: usize) -> Tokens {
    synthesize_tokens("with recursive")
        .chain(tokens[name_index..query_start].iter().cloned())
        .chain(synthesize_tokens("("))
        .chain(tokens[query_start..].iter().cloned())
        .chain(synthesize_tokens(") table"))
        .chain([tokens[name_index].clone()])
        .collect()
}

/// Parses the clauses between the name, which ends at `start`, and the query. `tokens` excludes the query.
fn parse_header(
    definition: &mut TableDefinition,
    tokens: &[TokenWithSpan],
    mut start: usize,
    spec: &DdlSpec,
) -> Result<()> {
    if tokens.is_keyword_sequence(start, &["on", "cluster"]) {
        start += 3;
    }
    if tokens.is_keyword(start, "refresh") {
        start = tokens.scan_until(start, |index| tokens.is_keyword(index, "to") || tokens.is_left_paren(index));
    }
    if tokens.is_keyword(start, "to") {
        let (table, name_end) = parse_object_name(tokens, start + 1)?;
        definition.target_table = Some(table);
        definition.matches_by_name = true;
        start = name_end;
    }
    if tokens.is_left_paren(start) {
        parse_column_list(definition, tokens, start, spec)?;
    }
    for index in tokens.iter_level(start) {
        let is_copy_clause = tokens.is_keyword(index, "like")
            || (spec.has_create_as_table_name && tokens.is_keyword(index, "as") && index + 1 < tokens.len());
        if is_copy_clause && definition.columns.is_empty() && !tokens.is_left_paren(index + 2) {
            definition.base_table = Some(parse_object_name(tokens, index + 1)?.0);
        } else if tokens.is_keyword_sequence(index, &["partition", "of"])
            || (tokens.is_keyword(index, "inherits") && tokens.is_left_paren(index + 1))
        {
            definition.base_table = Some(parse_object_name(tokens, index + 2)?.0);
        } else if tokens.is_keyword_sequence(index, &["partitioned", "by"])
            && tokens.is_left_paren(index + 2)
            && !definition.columns.is_empty()
        {
            parse_column_list(definition, tokens, index + 2, spec)?;
        }
    }
    Ok(())
}

/// Parses the parenthesized list of columns and constraints at `open_index`.
fn parse_column_list(
    definition: &mut TableDefinition,
    tokens: &[TokenWithSpan],
    open_index: usize,
    spec: &DdlSpec,
) -> Result<()> {
    let mut item_start = open_index + 1;
    let mut angle_bracket_depth = 0;
    for index in tokens.iter_level(item_start).chain([tokens.find_closing_bracket(open_index)]) {
        match tokens.get_token(index) {
            Token::Lt if spec.has_angle_bracket_types => angle_bracket_depth += 1,
            Token::Gt if spec.has_angle_bracket_types => angle_bracket_depth -= 1,
            Token::ShiftRight if spec.has_angle_bracket_types => angle_bracket_depth -= 2,
            Token::Comma | Token::RParen if angle_bracket_depth <= 0 => {
                parse_column_list_item(definition, &tokens[item_start..index], spec)?;
                item_start = index + 1;
            }
            _ => {}
        }
    }
    Ok(())
}

fn parse_column_list_item(definition: &mut TableDefinition, item: &[TokenWithSpan], spec: &DdlSpec) -> Result<()> {
    let is_hidden = || item.iter_level(1).any(|index| item.is_any_keyword(index, spec.hidden_column_keywords));
    if item.is_keyword(0, "like") {
        definition.base_table = Some(parse_object_name(item, 1)?.0);
    } else if !item.is_empty() && !is_constraint(item, spec) && !is_hidden() {
        let (name, _) = parse_object_name(item, 0)?;
        let Some(column) = name.0[0].as_ident() else { return Ok(()) };
        if spec.has_untyped_partition_columns && item.len() == 1 {
            definition.columns.retain(|declared| declared.value != column.value);
        }
        definition.columns.push(column.clone());
    }
    Ok(())
}

/// Returns true if the column list item `item` defines a constraint, an index or another non-column element.
fn is_constraint(item: &[TokenWithSpan], spec: &DdlSpec) -> bool {
    let is_extra_element = spec.extra_table_element.as_ref().is_some_and(|element| match element {
        TableElement::Index => item.is_any_keyword(0, &["key", "index", "fulltext", "spatial"]),
        TableElement::IndexOrProjection => item.is_any_keyword(0, &["index", "projection"]) && item.len() > 3,
        TableElement::ExclusionConstraint => {
            item.is_keyword(0, "exclude") && (item.is_left_paren(1) || item.is_keyword(1, "using"))
        }
        TableElement::SupplementalLog => item.is_keyword_sequence(0, &["supplemental", "log"]),
    });
    is_extra_element
        || item.is_any_keyword(0, &["constraint", "unique"])
        || (item.is_any_keyword(0, &["primary", "foreign"]) && item.is_keyword(1, "key"))
        || (item.is_keyword(0, "check") && item.is_left_paren(1))
        || item.is_keyword_sequence(0, &["period", "for"])
}
