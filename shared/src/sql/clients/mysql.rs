//! The client of MySQL and MariaDB, mysql.

use std::ops::Range;

use itertools::Itertools;

use crate::sql::class::Keywords;
use crate::sql::client_spec::{CLIENT_COMMAND_ERROR, ClientSpec, CommandSyntax, LexerEvent};
use crate::sql::token::{Token, TokenKind};

pub const SPEC: ClientSpec = ClientSpec {
    command_syntax: CommandSyntax::BackslashCharacterAndDelimiter,
    // These commands show or hide warnings.
    is_harmless_command: |words| matches!(words, [r"\W" | r"\w"]),
    find_client_dependency,
    find_lexer_event,
    find_encoding_declaration,
    strips_carriage_returns: true,
    dump_markers: &["-- MySQL dump ", "-- MariaDB dump "],
};

#[rustfmt::skip]
const NAMED_COMMANDS: &[&str] = &[
    "charset", "clear", "connect", "edit", "ego", "exit", "go", "nopager", "notee", "nowarning", "pager", "print",
    "prompt", "quit", "rehash", "resetconnection", "source", "status", "system", "tee", "warnings",
];
const UTF8_CHARACTER_SET: &str = "utf8mb4";

fn find_client_dependency(keywords: &Keywords) -> Option<&'static str> {
    match keywords.leading {
        // A labelled block.
        [_, ":", ..] => None,
        ["delimiter", ..] => Some(
            "DELIMITER needs a line of its own, and a delimiter of 1 to 15 bytes without a backslash, after a space",
        ),
        [first, ..] if NAMED_COMMANDS.contains(&first) => Some(CLIENT_COMMAND_ERROR),
        ["load", _, "local", _] | ["load", _, _, "local"] => {
            Some("LOAD DATA LOCAL is not supported; name a file on the server, or use a sync task")
        }
        _ => None,
    }
}

/// Follows an assignment to the session's `sql_mode`, which may add or remove `NO_BACKSLASH_ESCAPES`.
fn find_lexer_event(tokens: &mut dyn Iterator<Item = Token<'_>>) -> Option<LexerEvent> {
    let mut tokens = tokens.fuse();
    tokens.find(|token| !token.text.starts_with("/*")).filter(|verb| verb.is("set"))?;
    let tokens = tokens.collect_vec();
    let is_assigned = |index: usize| match &tokens[..=index] {
        [.., name] if !name.is("sql_mode") => false,
        [.., scope, dot, _] if dot.is(".") => scope.is_any(&["session", "local"]),
        [.., first, second, _] if first.is("@") => second.is("@"),
        [.., previous, _] => previous.is_any(&[",", "session", "local"]),
        _ => true,
    };
    let name_index = (0..tokens.len()).rfind(|&index| {
        is_assigned(index) && tokens.get(index + 1).is_some_and(|operator| operator.is_any(&["=", ":"]))
    })?;
    let value = &tokens[name_index + 1..];
    let contains_word = |word| value.iter().any(|token| token.is(word));
    let names_mode = value.iter().any(|token| token.text.to_ascii_uppercase().contains("NO_BACKSLASH_ESCAPES"));
    let keeps_other_modes = contains_word("sql_mode") && !contains_word("global");
    (names_mode || !keeps_other_modes).then(|| LexerEvent::SetBackslashEscapes {
        is_enabled: !names_mode || contains_word("replace"),
        is_local: false,
    })
}

/// Matches `SET NAMES x [COLLATE y]`, `SET CHARACTER SET x`, `SET CHARSET x` and `SET character_set_client = x`.
fn find_encoding_declaration(tokens: &[Token]) -> Option<(Range<usize>, &'static str)> {
    let set_index =
        tokens.iter().position(|token| !token.text.starts_with("/*")).filter(|&index| tokens[index].is("set"))?;
    let value = match &tokens[set_index + 1..] {
        [name, value @ ..] if name.is_any(&["names", "charset"]) => value,
        [name, _, value @ ..] if name.is_any(&["character", "character_set_client"]) => value,
        [_, name, _, value @ ..] if name.is("character_set_client") => value,
        _ => return None,
    };
    let (first, last) = match value {
        [name, keyword, collation, ..] if keyword.is("collate") => (name, collation),
        [name, ..] => (name, name),
        [] => return None,
    };
    let is_utf8 = first.text.to_ascii_lowercase().contains("utf8");
    (first.kind != TokenKind::Symbol && !is_utf8).then(|| (first.start..last.end(), UTF8_CHARACTER_SET))
}
