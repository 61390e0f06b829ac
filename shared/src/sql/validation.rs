//! Finds the parts of a script that a worker cannot run, so that the script is rejected before it has any effect.

use itertools::Itertools;

use super::lexer::Lexer;
use super::statement::Statement;
use super::token::{Token, TokenKind};
use crate::text::truncate;

pub const RECEIPT_TABLE_NAME: &str = "sqlstamp_receipts";
const MAX_EXCERPT_BYTES: usize = 40;

/// A part of a script that cannot run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ScriptError {
    /// The byte offset in the script.
    pub offset: usize,
    pub message: String,
}

pub(super) fn find_statement_error(statement: &Statement) -> Option<ScriptError> {
    let build_error = |offset, message| Some(ScriptError { offset: statement.start + offset, message });
    let mut tokens = Lexer::for_statement(statement.text, statement.dialect, statement.has_backslash_escapes);
    if statement.has_client_command
        && let Some(command) = tokens.find(|token| token.kind == TokenKind::ClientCommand)
    {
        // The arguments are omitted, because those of `\connect` may include a password.
        let name = truncate(command.text.split_whitespace().next().unwrap_or_default(), MAX_EXCERPT_BYTES);
        let message = match command.start {
            0 => format!(
                "the client command `{name}` is not supported here: a script may contain SQL, and commands that \
                 affect only the client's output"
            ),
            _ => format!("the client command `{name}` is inside a statement; end the statement before it"),
        };
        return build_error(command.start, message);
    }
    let client = &statement.dialect.spec().client;
    let message = match statement.inspect_keywords(client.find_client_dependency) {
        Some(message) => message,
        None if statement.copy_data.is_none() && statement.is_copy_from_script() => {
            "COPY … FROM STDIN needs its rows in the script: end its line with `;`, write the rows on the next lines, \
             and end them with a line that contains only `\\.`"
        }
        None if creates_receipt_table(statement) => {
            "the script creates sqlstamp_receipts, in which the worker records this run; \
             dump the database without that table"
        }
        None => return None,
    };
    build_error(0, message.into())
}

/// Restoring the dump of another receipt table would fail, or drop the receipts of every earlier run.
fn creates_receipt_table(statement: &Statement) -> bool {
    let is_receipt_table = |name: &Token| name.text.trim_matches(['"', '`']) == RECEIPT_TABLE_NAME;
    let mut tokens = statement.code_tokens();
    tokens.next().is_some_and(|verb| verb.is("create"))
        && tokens.next_array().is_some_and(|[object, first, second, third]| {
            object.is("table") && is_receipt_table(if second.is(".") { &third } else { &first })
        })
}
