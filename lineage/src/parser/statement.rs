//! Classifies a statement by its leading keywords and converts it to [`Action`]s.

use std::iter::once;

use sqlparser::ast::ObjectName;
use sqlparser::parser::ParserError;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::action::{Action, TableDefinition};
use super::alter::{parse_alter_table, parse_exchange_tables, parse_rename_tables};
use super::create::parse_definition;
use super::error::{Result, StatementError};
use super::multi_insert::{parse_insert_all, parse_multi_insert};
use super::names::{build_syntax_error, find_created_object_type, parse_object_name, parse_table_name};
use super::syntax_tree::parse_query;
use super::tokens::{TokenSlice, Tokens, synthesize_tokens};
use crate::dialect::spec::DialectSpec;
use crate::limits::MAX_NESTING_DEPTH;

/// The leading keywords of statements that move no data between tables.
#[rustfmt::skip]
const IGNORED_STATEMENTS: [&str; 35] = [
    "abort", "add", "analyze", "attach", "begin", "check", "checkpoint", "cluster", "comment", "commit", "deallocate",
    "desc", "describe", "detach", "discard", "end", "explain", "flush", "grant", "listen", "lock", "msck", "notify",
    "optimize", "pragma", "reindex", "release", "reset", "revoke", "rollback", "savepoint", "show", "start", "unlock",
    "vacuum",
];

/// Returns the actions of one statement. A statement that does not affect lineage has none.
pub(crate) fn parse_statement(mut tokens: Tokens, dialect: &'static DialectSpec) -> Result<Vec<Action>> {
    check_nesting_depth(&tokens)?;
    // The statements of a PL/SQL block without declarations are analyzed like top-level statements.
    if dialect.script.has_plsql_blocks {
        tokens.drain(..(0..).take_while(|&index| tokens.is_keyword(index, "begin")).count());
    }
    let parse_executable = |tokens| Ok(vec![Action::Execute(parse_query(tokens, dialect)?)]);
    let has_query = |start| tokens.iter_level(start).any(|index| tokens.is_query_start(index));
    let is_relation_type = |&index: &usize| tokens.is_any_keyword(index, &["table", "view"]);
    match tokens.get_bare_word(0).to_ascii_lowercase().as_str() {
        "insert" if tokens.is_any_keyword(1, &["all", "first", "when"]) => Ok(vec![parse_insert_all(tokens, dialect)?]),
        "from" | "with" if dialect.dml.has_multi_insert => parse_multi_insert(tokens, dialect),
        "replace" if !tokens.is_keyword(1, "table") => {
            parse_executable(synthesize_tokens("insert").chain(tokens.into_iter().skip(1)).collect())
        }
        "select" | "with" | "from" | "values" | "table" | "insert" | "update" | "delete" | "merge" => {
            parse_executable(tokens)
        }
        "" if tokens.is_left_paren(0) => parse_executable(tokens),
        "create" => match find_created_object_type(&tokens).filter(is_relation_type) {
            Some(type_index) => Ok(vec![Action::Create(Box::new(parse_definition(tokens, type_index, dialect)?))]),
            None => Ok(Vec::new()),
        },
        "alter" if tokens.is_keyword(1, "table") => parse_alter_table(&tokens, dialect),
        "alter" if tokens.is_keyword(1, "view") && has_query(2) => {
            Ok(vec![Action::Create(Box::new(parse_definition(tokens, 1, dialect)?))])
        }
        "cache" if has_query(0) => {
            let type_index = tokens.scan_to_keyword(0, &["table"]);
            let definition = parse_definition(tokens, type_index, dialect)?;
            Ok(vec![Action::Create(Box::new(TableDefinition { is_temporary: true, ..definition }))])
        }
        "rename" => parse_rename_tables(&tokens),
        "exchange" => parse_exchange_tables(&tokens),
        "truncate" if tokens.iter_level(1).any(|index| tokens.is_keyword(index, "partition")) => {
            parse_table_list(&tokens, 1, Action::ModifyRows)
        }
        "truncate" => parse_table_list(&tokens, 1, Action::Truncate),
        "drop" => match (1..3).find(is_relation_type) {
            Some(type_index) => parse_table_list(&tokens, type_index + 1, Action::Drop),
            None => Ok(Vec::new()),
        },
        "refresh" if tokens.is_keyword(1, "materialized") => parse_table_list(&tokens, 3, Action::ModifyRows),
        "load" => parse_load(&tokens),
        "copy" if !tokens.is_left_paren(1) => Ok(vec![parse_copy_table(&tokens, dialect)?]),
        "copy" | "set" => parse_subqueries(&tokens, dialect),
        "use" => Ok(vec![Action::UseSchema(parse_object_name(&tokens, 1)?.0)]),
        keyword @ ("call" | "do" | "exec" | "execute" | "declare" | "prepare") => {
            Err(StatementError::new(format!("cannot trace the SQL that {} executes", keyword.to_ascii_uppercase())))
        }
        "alter" | "cache" | "uncache" | "refresh" | "system" => Ok(Vec::new()),
        keyword if tokens.is_empty() || IGNORED_STATEMENTS.contains(&keyword) => Ok(Vec::new()),
        _ => Err(build_syntax_error(&tokens, 0, "a statement")),
    }
}

/// Rejects brackets nested deeper than [`MAX_NESTING_DEPTH`]. Later passes scan the tokens once per level.
fn check_nesting_depth(tokens: &[TokenWithSpan]) -> Result<()> {
    let mut depth = 0_usize;
    for token in tokens {
        match token.token {
            Token::LParen | Token::LBracket => depth += 1,
            Token::RParen | Token::RBracket => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > MAX_NESTING_DEPTH {
            let location = Some(token.span.start);
            return Err(StatementError { location, ..ParserError::RecursionLimitExceeded.into() });
        }
    }
    Ok(())
}

/// Parses the comma-separated table names at `start`, and builds one action per table.
fn parse_table_list(
    tokens: &[TokenWithSpan],
    start: usize,
    build_action: fn(ObjectName) -> Action,
) -> Result<Vec<Action>> {
    let later_starts = tokens.iter_level(start).filter(|&index| tokens.is_comma(index)).map(|index| index + 1);
    once(start).chain(later_starts).map(|index| Ok(build_action(parse_table_name(tokens, index)?.0))).collect()
}

/// Parses `LOAD DATA ... INTO TABLE name`.
fn parse_load(tokens: &[TokenWithSpan]) -> Result<Vec<Action>> {
    match tokens.iter_level(1).find(|&index| tokens.is_keyword_sequence(index, &["into", "table"])) {
        Some(into_index) => Ok(vec![Action::ModifyRows(parse_object_name(tokens, into_index + 2)?.0)]),
        None => Ok(Vec::new()),
    }
}

/// Parses `COPY name FROM ...`, which writes the table, or `COPY name TO ...`, which reads it.
fn parse_copy_table(tokens: &[TokenWithSpan], dialect: &'static DialectSpec) -> Result<Action> {
    let (table, name_end) = parse_object_name(tokens, 1)?;
    if tokens.is_keyword(tokens.scan_to_keyword(name_end, &["from", "to"]), "from") {
        return Ok(Action::ModifyRows(table));
    }
    let query_tokens = synthesize_tokens("select null from").chain(tokens[1..name_end].iter().cloned()).collect();
    parse_query(query_tokens, dialect).map(Action::Read)
}

/// Parses each top-level parenthesized query, as in `COPY (query) TO ...` and `SET @x = (query)`.
fn parse_subqueries(tokens: &[TokenWithSpan], dialect: &'static DialectSpec) -> Result<Vec<Action>> {
    tokens
        .iter_level(1)
        .filter(|&index| tokens.is_left_paren(index) && tokens.is_query_start(index))
        .map(|index| tokens[index + 1..tokens.find_closing_bracket(index)].to_vec())
        .map(|query_tokens| parse_query(query_tokens, dialect).map(Action::Read))
        .collect()
}
