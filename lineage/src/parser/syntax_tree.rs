//! Rewrites tokens and runs sqlparser on them.

use sqlparser::ast::Query;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::error::{Result, StatementError};
use super::grammar::Grammar;
use super::rewrite::rewrite_tokens;
use super::tokens::{TokenSlice, Tokens};
use crate::dialect::spec::DialectSpec;
use crate::limits::MAX_NESTING_DEPTH;

/// The recursion levels that sqlparser uses for the statement itself, outside any nested expression.
const STATEMENT_RECURSION_DEPTH: usize = 8;

/// Parses `tokens` with `rule`, which must consume all of them.
pub(super) fn parse_tokens<T>(
    tokens: Tokens,
    dialect: &'static DialectSpec,
    rule: impl FnOnce(&mut Parser) -> std::result::Result<T, ParserError>,
) -> Result<T> {
    let grammar = Grammar::new(&dialect.grammar, tokens.len());
    let mut parser = build_parser(&grammar, rewrite_tokens(tokens, dialect));
    match rule(&mut parser) {
        Ok(syntax_tree) if parser.peek_token_ref().token == Token::EOF => Ok(syntax_tree),
        Ok(_) => Ok(parser.expected_ref("end of statement", parser.peek_token_ref())?),
        Err(error) => Err(locate_subquery_error(error.into(), parser.into_tokens(), &grammar)),
    }
}

fn build_parser(grammar: &Grammar, tokens: Tokens) -> Parser<'_> {
    Parser::new(grammar)
        .with_recursion_limit(MAX_NESTING_DEPTH + STATEMENT_RECURSION_DEPTH)
        .with_tokens_with_locations(tokens)
}

/// If a subquery has a syntax error, sqlparser parses it again as a join or an expression, and reports the error of
/// that attempt. Returns the subquery's own error instead. The step limit of `grammar` bounds the repeated parsing.
fn locate_subquery_error(mut error: StatementError, mut tokens: Tokens, grammar: &Grammar) -> StatementError {
    while let Some(error_index) = tokens.iter().position(|token| Some(token.span.start) == error.location)
        && let Some(open_index) = find_enclosing_subquery(&tokens, error_index)
    {
        tokens.truncate(tokens.find_closing_bracket(open_index) + 1);
        tokens.drain(..=open_index);
        let mut parser = build_parser(grammar, tokens);
        match parser.parse_query().and_then(|_| parser.expect_token(&Token::RParen)).map_err(StatementError::from) {
            // The parenthesis is never closed.
            Err(inner_error) if inner_error.message.ends_with("found: EOF") => {
                let location = parser.into_tokens().last().map(|token| token.span.end);
                return StatementError { location, ..inner_error };
            }
            Err(inner_error) if inner_error.location >= error.location => error = inner_error,
            _ => break,
        }
        tokens = parser.into_tokens();
    }
    error
}

/// Returns the index of the innermost parenthesis that opens a query and contains the token at `index`.
fn find_enclosing_subquery(tokens: &[TokenWithSpan], index: usize) -> Option<usize> {
    let mut open_indexes = Vec::new();
    for (token_index, token) in tokens[..index].iter().enumerate() {
        match token.token {
            Token::LParen => open_indexes.push(token_index),
            Token::RParen => drop(open_indexes.pop()),
            _ => {}
        }
    }
    open_indexes.into_iter().rfind(|open_index| tokens.is_any_keyword(open_index + 1, &["select", "with"]))
}

/// Parses a query or a DML statement.
pub(super) fn parse_query(tokens: Tokens, dialect: &'static DialectSpec) -> Result<Box<Query>> {
    parse_tokens(tokens, dialect, |parser| parser.parse_query())
}
