//! Parses statements that insert into several tables: Hive's multi-insert and Oracle's `INSERT ALL`.

use sqlparser::keywords::Keyword;
use sqlparser::parser::{IsOptional, Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::action::{Action, InsertBranch};
use super::error::{Result, StatementError};
use super::syntax_tree::{parse_query, parse_tokens};
use super::tokens::{TokenSlice, Tokens};
use crate::dialect::spec::DialectSpec;

/// Maximum total size of the shared clauses of a multi-insert after they are copied into each `INSERT`.
const MAX_EXPANDED_TOKENS: usize = 2_000_000;

/// Expands `[WITH ...] FROM source INSERT ... SELECT ... INSERT ... SELECT ...` into one action per `INSERT`. A
/// statement of any other form is parsed as it is.
pub(super) fn parse_multi_insert(tokens: Tokens, dialect: &'static DialectSpec) -> Result<Vec<Action>> {
    const CLAUSES_AFTER_SELECT_LIST: [&str; 10] =
        ["lateral", "where", "group", "having", "window", "order", "cluster", "distribute", "sort", "limit"];
    let from_index = tokens.scan_to_keyword(0, &["from", "select", "insert"]);
    let mut boundaries: Vec<usize> =
        tokens.iter_level(from_index).filter(|&index| tokens.is_keyword(index, "insert")).collect();
    let Some(&first_insert_index) = boundaries.first().filter(|_| tokens.is_keyword(from_index, "from")) else {
        return Ok(vec![Action::Execute(parse_query(tokens, dialect)?)]);
    };
    if first_insert_index * boundaries.len() > MAX_EXPANDED_TOKENS {
        let message = format!("the multi-insert is too large: the limit is {MAX_EXPANDED_TOKENS} tokens");
        return Err(StatementError::new(message));
    }
    boundaries.push(tokens.len());
    let (with_clause, from_clause) = tokens[..first_insert_index].split_at(from_index);
    let parse_insert = |&[start, end]: &[usize; 2]| {
        let insert = &tokens[start..end];
        let select_list_end =
            insert.scan_to_keyword(insert.scan_to_keyword(0, &["select"]), &CLAUSES_AFTER_SELECT_LIST);
        let (before_from, after_from) = insert.split_at(select_list_end);
        parse_query([with_clause, before_from, from_clause, after_from].concat(), dialect).map(Action::Execute)
    };
    boundaries.array_windows().map(parse_insert).collect()
}

/// Parses `INSERT [ALL | FIRST] [WHEN condition THEN] INTO ... [ELSE INTO ...] query`.
pub(super) fn parse_insert_all(tokens: Tokens, dialect: &'static DialectSpec) -> Result<Action> {
    parse_tokens(tokens, dialect, |parser| {
        parser.expect_keyword_is(Keyword::INSERT)?;
        let _ = parser.parse_one_of_keywords(&[Keyword::ALL, Keyword::FIRST]);
        let (mut branches, mut conditions) = (Vec::new(), Vec::new());
        while let Some(keyword) = parser.parse_one_of_keywords(&[Keyword::WHEN, Keyword::ELSE, Keyword::INTO]) {
            if keyword == Keyword::WHEN {
                conditions.push(parser.parse_expr()?);
                parser.expect_keyword_is(Keyword::THEN)?;
            } else if keyword == Keyword::INTO {
                branches.push(parse_insert_branch(parser)?);
            }
        }
        Ok(Action::InsertAll { branches, conditions, source: parser.parse_query()? })
    })
}

fn parse_insert_branch(parser: &mut Parser) -> std::result::Result<InsertBranch, ParserError> {
    let table = parser.parse_object_name(false)?;
    let columns = parser.parse_parenthesized_column_list(IsOptional::Optional, false)?;
    let mut values = None;
    if parser.parse_keyword(Keyword::VALUES) {
        parser.expect_token(&Token::LParen)?;
        values = Some(parser.parse_comma_separated(Parser::parse_expr)?);
        parser.expect_token(&Token::RParen)?;
    }
    Ok(InsertBranch { table, columns, values })
}
