//! Splits a script into statements, so that an error in one statement does not affect the others.

use shared::sql::spec::BlockSyntax;
use shared::sql::{Lexer, Statement, Token as LexerToken};
use sqlparser::tokenizer::{Location, Token, TokenWithSpan};

use super::error::{Result, StatementError};
use super::names::find_created_object_type;
use super::tokenizer::{StatementTokenizer, find_client_command};
use super::tokens::{TokenSlice, Tokens};
use crate::dialect::spec::{DialectSpec, ScriptSpec};
use crate::limits::MAX_SCRIPT_BYTES;
use crate::template::mask_macros;

#[rustfmt::skip]
const STATEMENT_KEYWORDS: [&str; 16] = [
    "alter", "begin", "call", "comment", "commit", "create", "declare", "delete", "drop", "grant", "insert", "merge",
    "select", "truncate", "update", "with",
];

/// Calls `visit` with the start location and the tokens of each non-empty statement.
pub(crate) fn visit_statements(
    sql: &str,
    dialect: &'static DialectSpec,
    mut visit: impl FnMut(Location, Result<Tokens>),
) {
    if sql.len() > MAX_SCRIPT_BYTES {
        let message = format!("the script has {} bytes: the limit is {MAX_SCRIPT_BYTES}", sql.len());
        return visit(Location::new(1, 1), Err(StatementError::new(message)));
    }
    let sql = mask_macros(sql.trim_start_matches('\u{feff}'));
    let mut tokenizer = StatementTokenizer::new(&sql, dialect);
    let statements = shared::sql::split_statements(&sql, dialect.script.lexer_dialect);
    for parts in statements.chunk_by(|left, right| is_division(&sql, left, right)) {
        let start = tokenizer.locate_offset(parts[0].start);
        if let Some(name) = find_client_command(&parts[0]) {
            if !dialect.script.ignored_commands.contains(&name) {
                visit(start, Err(StatementError::new(format!("cannot trace the client command `{name}`"))));
            }
            continue;
        }
        let mut tokens = Vec::new();
        let result = parts.iter().try_for_each(|part| {
            tokens.extend((!tokens.is_empty()).then(|| TokenWithSpan::wrap(Token::Div)));
            tokenizer.append_tokens(part, &mut tokens)
        });
        match result {
            Ok(()) => visit_inner_statements(tokens, &dialect.script, &mut visit),
            Err(error) => visit(start, Err(error)),
        }
    }
}

/// Whether a division operator that is alone on its line separates `left` and `right`. SQL*Plus would end the statement
/// there, but other clients do not.
fn is_division(sql: &str, left: &Statement, right: &Statement) -> bool {
    let separator = &sql[left.start + left.text.len()..right.start];
    separator.contains('/')
        && !left.text.ends_with(';')
        && left.dialect.spec().splitter.block_syntax == BlockSyntax::SlashTerminated
        && Lexer::new(separator, left.dialect).filter(LexerToken::is_code).map(|token| token.text).eq(["/"])
        && !right.code_tokens().next().is_some_and(|first| first.is_any(&STATEMENT_KEYWORDS))
}

/// Splits `tokens`, which the client would send as one statement, at the semicolons outside routine definitions.
fn visit_inner_statements(tokens: Tokens, spec: &ScriptSpec, visit: &mut impl FnMut(Location, Result<Tokens>)) {
    if let Some(first) = tokens.first()
        && find_statement_end(&tokens, spec) == tokens.len()
    {
        return visit(first.span.start, Ok(tokens));
    }
    let mut remaining_tokens = tokens.into_iter();
    while !remaining_tokens.as_slice().is_empty() {
        let token_count = find_statement_end(remaining_tokens.as_slice(), spec);
        let statement: Tokens = remaining_tokens.by_ref().take(token_count).collect();
        remaining_tokens.next();
        if let Some(first) = statement.first() {
            visit(first.span.start, Ok(statement));
        }
    }
}

/// Returns the index of the first statement's terminator, or `tokens.len()` if it has none.
fn find_statement_end(tokens: &[TokenWithSpan], spec: &ScriptSpec) -> usize {
    let type_index = find_created_object_type(tokens).unwrap_or(usize::MAX);
    let has_body = tokens.is_any_keyword(type_index, &["procedure", "function", "trigger", "event", "package"])
        || (spec.has_plsql_blocks && tokens.is_keyword(0, "declare"));
    // PL/SQL declarations end with `;` and precede the first BEGIN. In a package they continue until its own END.
    let mut is_in_declarations = spec.has_plsql_blocks && has_body;
    let mut block_depth = 0;
    for index in 0..tokens.len() {
        match tokens.get_token(index) {
            Token::SemiColon if block_depth <= 0 && !is_in_declarations => return index,
            Token::Word(_) if has_body => {
                if is_block_start(tokens, index) {
                    block_depth += 1;
                    is_in_declarations &=
                        !tokens.is_keyword(index, "begin") || tokens.is_keyword(type_index, "package");
                } else if is_block_end(tokens, index) {
                    block_depth -= 1;
                    is_in_declarations &= block_depth >= 0;
                }
            }
            _ => {}
        }
    }
    tokens.len()
}

fn is_block_start(tokens: &[TokenWithSpan], index: usize) -> bool {
    tokens.is_any_keyword(index, &["begin", "case"]) && !tokens.is_keyword(index.wrapping_sub(1), "end")
}

fn is_block_end(tokens: &[TokenWithSpan], index: usize) -> bool {
    tokens.is_keyword(index, "end") && !tokens.is_any_keyword(index + 1, &["if", "loop", "while", "repeat"])
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::dialect::Dialect::{self, Clickhouse, Mysql, Oracle, Postgres};

    /// Formats each statement as its start line and its tokens or error.
    fn format_statements(dialect: Dialect, sql: &str) -> Vec<String> {
        let format_statement = |start: Location, result: Result<Tokens>| match result {
            Ok(tokens) => format!("{}: {}", start.line, tokens.iter().format(" ")),
            Err(error) => format!("{}: error: {}", start.line, error.message),
        };
        let mut statements = Vec::new();
        visit_statements(sql, dialect.get_spec(), |start, result| statements.push(format_statement(start, result)));
        statements
    }

    #[test]
    fn semicolons_in_strings_and_comments_do_not_split() {
        let sql = "select ';' /* ; */;;\n-- ;\nselect 2";
        assert_eq!(format_statements(Postgres, sql), ["1: select ';'", "3: select 2"]);
    }

    #[test]
    fn tokenizer_error_affects_only_the_last_statement() {
        let statements = format_statements(Postgres, "select 1;\nselect 'open");
        assert_eq!(statements, ["1: select 1", "2: error: Unterminated string literal"]);
    }

    #[test]
    fn client_commands_are_skipped_and_line_numbers_preserved() {
        assert_eq!(format_statements(Postgres, "\\connect dw\nselect 1"), ["2: select 1"]);
        assert_eq!(format_statements(Clickhouse, "// it's\nselect 1"), ["2: select 1"]);
        let sql = "DELIMITER //\nselect 1//\nDELIMITER ;\n--it's\nselect 2;";
        assert_eq!(format_statements(Mysql, sql), ["2: select 1", "5: select 2"]);
    }

    #[test]
    fn only_the_later_constant_rows_of_values_are_dropped() {
        let sql =
            "insert into t values (1, 'a'), (-2.5, null), (x, 3), (0x1f, 1e5) on duplicate key update a = 1, b = (2)";
        let expected = "1: insert into t values ( 1 , 'a' ) , ( x , 3 ) on duplicate key update a = 1 , b = ( 2 )";
        assert_eq!(format_statements(Mysql, sql), [expected]);
        let sql = "select (values (1)), (2), values(a), (3)";
        assert_eq!(format_statements(Mysql, sql), ["1: select ( values ( 1 ) ) , ( 2 ) , values ( a ) , ( 3 )"]);
    }

    #[test]
    fn routine_body_is_one_statement() {
        for (dialect, routine) in [
            (Mysql, "create procedure p() begin if a then b; end if; case when c then d; end case; end"),
            (Oracle, "create package body k is n number; procedure p is begin a; end; m number; end"),
        ] {
            let statements = format_statements(dialect, &format!("{routine};\nselect 1"));
            assert_eq!(statements[1..], ["2: select 1"], "{routine}");
        }
    }

    #[test]
    fn slash_line_terminates_only_before_a_statement() {
        let sql = "select a\n/\nb from s\n/\nselect 2\n/";
        assert_eq!(format_statements(Oracle, sql), ["1: select a / b from s", "5: select 2"]);
        assert_eq!(format_statements(Postgres, sql).len(), 1);
    }
}
