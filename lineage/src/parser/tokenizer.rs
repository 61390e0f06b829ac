//! Converts the statements of a script to sqlparser's tokens, one statement at a time and within a size limit.
//!
//! The lexer that the worker uses decides what is code. sqlparser sees only that code, and never a comment, a client
//! command or the rows of a `COPY`.

use std::ops::Range;

use shared::sql::{Lexer, Statement, Token as LexerToken, TokenKind};
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer, Whitespace};

use super::error::StatementError;
use super::grammar::Grammar;
use super::tokens::Tokens;
use crate::dialect::spec::DialectSpec;
use crate::limits::{CLAUSE_TOKEN_WEIGHT, MAX_STATEMENT_TOKENS};
use crate::template::unmask_macros;

pub(super) struct StatementTokenizer<'a> {
    sql: &'a str,
    grammar: Grammar,
    /// The latest byte offset that was converted to a location, and that location.
    cursor: (usize, Location),
}

impl<'a> StatementTokenizer<'a> {
    pub fn new(sql: &'a str, dialect: &'static DialectSpec) -> Self {
        Self { sql, grammar: Grammar::new(&dialect.grammar, 0), cursor: (0, Location::new(1, 1)) }
    }

    /// Returns the location of the byte `offset`, which must not be less than in any earlier call.
    pub fn locate_offset(&mut self, offset: usize) -> Location {
        let (previous_offset, location) = &mut self.cursor;
        for character in self.sql[std::mem::replace(previous_offset, offset)..offset].chars() {
            *location = match character {
                '\n' => Location::new(location.line + 1, 1),
                _ => Location::new(location.line, location.column + 1),
            };
        }
        *location
    }

    /// Appends the tokens of `statement` to `tokens`.
    pub fn append_tokens(&mut self, statement: &Statement, tokens: &mut Tokens) -> Result<(), StatementError> {
        let mut buffer = Vec::new();
        find_code_spans(statement, MAX_STATEMENT_TOKENS.saturating_sub(tokens.len()))?.into_iter().try_for_each(
            |span| self.tokenize_span(statement.start + span.start..statement.start + span.end, &mut buffer),
        )?;
        buffer.retain(|token| !matches!(token.token, Token::Whitespace(_)));
        if tokens.is_empty() {
            *tokens = buffer;
        } else {
            tokens.append(&mut buffer);
        }
        Ok(())
    }

    fn tokenize_span(&mut self, span: Range<usize>, buffer: &mut Tokens) -> Result<(), StatementError> {
        let origin = self.locate_offset(span.start);
        let translate = |Location { line, column }| match line {
            1 => Location::new(origin.line, origin.column + column - 1),
            _ => Location::new(origin.line + line - 1, column),
        };
        // sqlparser reads `.5` or `_a` differently directly after a word or a period.
        buffer.push(TokenWithSpan::wrap(Token::Whitespace(Whitespace::Space)));
        Tokenizer::new(&self.grammar, &self.sql[span])
            .tokenize_with_location_into_buf_with_mapper(buffer, |TokenWithSpan { token, span }| {
                TokenWithSpan::new(token, Span::new(translate(span.start), translate(span.end)))
            })
            .map_err(|error| StatementError {
                message: unmask_macros(&error.message),
                location: Some(translate(error.location)),
            })
    }
}

/// Returns the spans of `statement.text` that consist of relevant code and single spaces. Fails if they exceed
/// `max_token_count`.
fn find_code_spans(statement: &Statement, max_token_count: usize) -> Result<Vec<Range<usize>>, StatementError> {
    let (mut spans, mut token_count) = (Vec::<Range<usize>>::new(), 0);
    let (mut tokens, mut depth) = (statement.code_tokens(), 0_usize);
    // The parenthesis depth of each enclosing `VALUES` list.
    let (mut values_depths, mut is_in_executable_comment) = (Vec::new(), false);
    while let Some(token) = tokens.next() {
        match token.text {
            "(" => depth += 1,
            ")" => {
                values_depths.pop_if(|values_depth| *values_depth == depth);
                depth = depth.saturating_sub(1);
            }
            "," if values_depths.last() == Some(&depth) && skip_constant_row(&mut tokens) => continue,
            "*" if is_in_executable_comment && statement.text[token.start..].starts_with("*/") => {
                is_in_executable_comment = false;
                tokens.next();
                continue;
            }
            text if text.starts_with("/*") => {
                is_in_executable_comment = true;
                continue;
            }
            _ if token.kind != TokenKind::Word => {}
            _ if token.is_any(&["values", "value"]) && is_values_list(&spans, statement.text, tokens.clone()) => {
                values_depths.pop_if(|values_depth| *values_depth == depth);
                values_depths.push(depth);
            }
            // Any other word at the list's own depth ends the list.
            _ => drop(values_depths.pop_if(|values_depth| *values_depth == depth && !token.is("row"))),
        }
        token_count += if token.is_any(&["select", "join"]) { CLAUSE_TOKEN_WEIGHT } else { 1 };
        if token_count > max_token_count {
            let message = format!("the statement is too large to trace: the limit is {MAX_STATEMENT_TOKENS} tokens");
            return Err(StatementError::new(message));
        }
        match spans.last_mut() {
            Some(span) if matches!(&statement.text[span.end..token.start], "" | " ") => span.end = token.end(),
            _ => spans.push(token.start..token.end()),
        }
    }
    Ok(spans)
}

/// Distinguishes the keyword `VALUES` from MySQL's function of that name, which follows an operator.
fn is_values_list<'a>(
    preceding_spans: &[Range<usize>],
    text: &str,
    mut following_tokens: impl Iterator<Item = LexerToken<'a>>,
) -> bool {
    !preceding_spans.last().is_some_and(|span| text[span.clone()].ends_with([',', '.', '=', '+', '-', '*', '/']))
        && following_tokens.next().is_some_and(|next| next.is_any(&["(", "row"]))
}

/// If `tokens` starts with a parenthesized list of literals, advances past it. Such a row adds no lineage, and its
/// syntax tree would take about 200 times the memory of its text.
fn skip_constant_row<'a>(tokens: &mut (impl Iterator<Item = LexerToken<'a>> + Clone)) -> bool {
    let is_literal_part = |token: &LexerToken| match token.kind {
        TokenKind::Number | TokenKind::String(_) => true,
        TokenKind::Symbol => token.is_any(&[",", "-", "+", "."]),
        // Some dialects lex `1e5` and `0x1f` as words.
        _ => token.is_any(&["null", "true", "false", "default", "_binary"]) || is_numeric_word(token.text),
    };
    let mut row = tokens.clone();
    let is_constant = row.find(|token| !token.is("row")).is_some_and(|token| token.is("("))
        && row.find(|token| !is_literal_part(token)).is_some_and(|token| token.is(")"));
    if is_constant {
        *tokens = row;
    }
    is_constant
}

fn is_numeric_word(text: &str) -> bool {
    text.starts_with("0x") || (text.starts_with(|first: char| first.is_ascii_digit()) && text.parse::<f64>().is_ok())
}

/// Returns the name of the client command, if `statement` is one.
pub(super) fn find_client_command<'a>(statement: &Statement<'a>) -> Option<&'a str> {
    let command = Lexer::new(statement.text, statement.dialect).next()?;
    (command.kind == TokenKind::ClientCommand).then(|| command.text.split_whitespace().next())?
}
