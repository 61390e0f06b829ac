//! The description of a database's command-line client: the parts of a script that the server never sees.

use std::ops::Range;

use super::class::Keywords;
use super::token::Token;

pub struct ClientSpec {
    pub command_syntax: CommandSyntax,
    /// Whether a client command, given as its name and arguments, changes nothing but the client's output.
    pub is_harmless_command: fn(&[&str]) -> bool,
    /// Returns the reason why only the client can run a statement that lexes as SQL.
    pub find_client_dependency: fn(&Keywords) -> Option<&'static str>,
    /// Returns how a statement, given as its code tokens, affects the lexing of the text after it.
    pub find_lexer_event: fn(&mut dyn Iterator<Item = Token<'_>>) -> Option<LexerEvent>,
    /// Returns the span of the character set that a statement declares for the script, and its UTF-8 replacement.
    pub find_encoding_declaration: fn(&[Token]) -> Option<Replacement>,
    /// The client reads a file line by line and drops the CR of each CRLF, even inside a string.
    pub strips_carriage_returns: bool,
    /// The texts that identify the output of the database's dump programs, near its start.
    pub dump_markers: &'static [&'static str],
}

/// The syntax of the client's own commands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CommandSyntax {
    Unsupported,
    /// `\name arguments`, up to the end of the line or the next backslash.
    BackslashWord,
    /// Only `\G`. Any other backslash may be part of the rows after `INSERT … FORMAT`.
    VerticalOutputSuffix,
    /// A backslash and one character, as in `\G`, and `DELIMITER` lines.
    BackslashCharacterAndDelimiter,
    /// `.name arguments` between statements, up to the end of the line.
    DotLine,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LexerEvent {
    /// The lines after the statement are rows, up to a line `\.`.
    CopyFromScript,
    /// Sets whether a backslash escapes in an ordinary string. `is_local` limits that to the current transaction.
    SetBackslashEscapes {
        is_enabled: bool,
        is_local: bool,
    },
    Begin,
    Commit,
    Rollback,
}

/// The error for a command that the client implements and that has no distinctive syntax, such as `source`.
pub(super) const CLIENT_COMMAND_ERROR: &str =
    "this is a command of the database's command-line client, and not SQL; remove it, or rewrite it as SQL";

/// A span of a script, and the text to put there.
pub type Replacement = (Range<usize>, &'static str);
