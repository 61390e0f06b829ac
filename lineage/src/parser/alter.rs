//! Parses `ALTER TABLE`, `RENAME TABLE` and `EXCHANGE TABLES`.

use std::iter::once;

use sqlparser::ast::ObjectName;
use sqlparser::tokenizer::TokenWithSpan;

use super::action::Action;
use super::error::Result;
use super::names::{parse_object_name, parse_table_name};
use super::syntax_tree::parse_query;
use super::tokens::{TokenSlice, synthesize_tokens};
use crate::dialect::spec::{DdlSpec, DialectSpec};

/// Parses `RENAME TABLE a TO b, c TO d`.
pub(super) fn parse_rename_tables(tokens: &[TokenWithSpan]) -> Result<Vec<Action>> {
    let comma_indexes = tokens.iter_level(0).filter(|&index| tokens.is_comma(index));
    let parse_rename = |preceding_index| {
        let (source, name_end) = parse_table_name(tokens, preceding_index + 1)?;
        Ok(Action::Rename { source, target: parse_object_name(tokens, name_end + 1)?.0 })
    };
    once(0).chain(comma_indexes).map(parse_rename).collect()
}

/// Parses `EXCHANGE TABLES a AND b`.
pub(super) fn parse_exchange_tables(tokens: &[TokenWithSpan]) -> Result<Vec<Action>> {
    let (first, name_end) = parse_table_name(tokens, 1)?;
    Ok(build_swap_actions(first, parse_object_name(tokens, name_end + 1)?.0))
}

fn build_swap_actions(first: ObjectName, second: ObjectName) -> Vec<Action> {
    vec![
        Action::MoveRows { source: first.clone(), target: second.clone() },
        Action::MoveRows { source: second, target: first },
    ]
}

pub(super) fn parse_alter_table(tokens: &[TokenWithSpan], dialect: &'static DialectSpec) -> Result<Vec<Action>> {
    let (table, name_end) = parse_table_name(tokens, 2)?;
    let command_index = name_end + if tokens.is_keyword_sequence(name_end, &["on", "cluster"]) { 3 } else { 0 };
    // Parses ClickHouse's `ALTER TABLE t UPDATE ...` or `ALTER TABLE t DELETE ...` as the equivalent DML statement.
    let parse_mutation = |before_name: &str, after_name: &str| {
        let dml_tokens = synthesize_tokens(before_name)
            .chain(tokens[2..name_end].iter().cloned())
            .chain(synthesize_tokens(after_name))
            .chain(tokens[command_index + 1..].iter().cloned());
        Ok(vec![Action::Execute(parse_query(dml_tokens.collect(), dialect)?)])
    };
    let is_partition_command =
        (command_index + 1..command_index + 5).any(|index| tokens.is_keyword(index, "partition"));
    match tokens.get_bare_word(command_index).to_ascii_lowercase().as_str() {
        "update" => parse_mutation("update", "set"),
        "delete" => parse_mutation("delete from", ""),
        "rename" if tokens.is_any_keyword(command_index + 1, &["to", "as"]) => {
            let mut target = parse_object_name(tokens, command_index + 2)?.0;
            if target.0.len() == 1 && dialect.ddl.rename_keeps_schema {
                target.0.splice(..0, table.0[..table.0.len() - 1].iter().cloned());
            }
            Ok(vec![Action::Rename { source: table, target }])
        }
        _ if is_partition_command => Ok(parse_partition_command(tokens, command_index, table, &dialect.ddl)),
        _ if has_column_change(tokens, command_index) => Ok(vec![Action::AlterColumns(table)]),
        _ => Ok(Vec::new()),
    }
}

/// Parses a command such as `DROP PARTITION` or `EXCHANGE PARTITION`, which may move rows to or from another table.
fn parse_partition_command(
    tokens: &[TokenWithSpan],
    command_index: usize,
    table: ObjectName,
    spec: &DdlSpec,
) -> Vec<Action> {
    let find_keyword =
        |keywords: &[&str]| tokens.iter_level(command_index).find(|&index| tokens.is_any_keyword(index, keywords));
    let parse_table_after = |keywords: &[&str]| Some(parse_table_name(tokens, find_keyword(keywords)? + 1).ok()?.0);
    match (parse_table_after(&["from", "with"]), parse_table_after(&["to"])) {
        (Some(source), _) if spec.exchange_partition_swaps && tokens.is_keyword(command_index, "exchange") => {
            build_swap_actions(table, source)
        }
        (Some(source), _) if spec.has_partition_source_table => vec![Action::MoveRows { source, target: table }],
        (_, Some(target)) if tokens.is_keyword(command_index, "move") && find_keyword(&["table"]).is_some() => {
            vec![Action::MoveRows { source: table, target }]
        }
        _ => vec![Action::ModifyRows(table)],
    }
}

/// Returns true if any command from `command_index` on adds, drops, renames or reorders columns.
fn has_column_change(tokens: &[TokenWithSpan], command_index: usize) -> bool {
    const NON_COLUMN_OBJECTS: [&str; 9] =
        ["constraint", "primary", "foreign", "unique", "index", "key", "check", "projection", "fulltext"];
    tokens.iter_level(command_index).any(|index| {
        let is_column_command = (index == command_index || tokens.is_comma(index - 1))
            && tokens.is_any_keyword(index, &["add", "drop", "rename", "change", "replace"])
            && !tokens.is_any_keyword(index + 1, &NON_COLUMN_OBJECTS);
        is_column_command || tokens.is_any_keyword(index, &["first", "after"])
    })
}
