//! PostgreSQL's client, psql.

use std::ops::Range;

use itertools::Itertools;

use crate::sql::class::Keywords;
use crate::sql::client_spec::{ClientSpec, CommandSyntax, LexerEvent};
use crate::sql::token::Token;

pub const SPEC: ClientSpec = ClientSpec {
    command_syntax: CommandSyntax::BackslashWord,
    is_harmless_command,
    find_client_dependency,
    find_lexer_event,
    find_encoding_declaration,
    strips_carriage_returns: false,
    dump_markers: &["-- PostgreSQL database dump", "-- PostgreSQL database cluster dump"],
};

#[rustfmt::skip]
const HARMLESS_COMMANDS: &[&str] = &[
    r"\\", r"\a", r"\C", r"\conninfo", r"\echo", r"\f", r"\H", r"\pset", r"\qecho", r"\restrict", r"\t", r"\T",
    r"\timing", r"\unrestrict", r"\warn", r"\x",
];
const OUTPUT_VARIABLES: [&str; 6] = ["ECHO", "ECHO_HIDDEN", "FETCH_COUNT", "QUIET", "SHOW_CONTEXT", "VERBOSITY"];
const ESCAPE_SETTING: &str = "standard_conforming_strings";

fn is_harmless_command(words: &[&str]) -> bool {
    match words {
        // psql runs the text between backquotes in a shell.
        _ if has_unquoted_backquote(words) => false,
        [r"\set" | r"\unset", name, ..] if OUTPUT_VARIABLES.contains(name) => true,
        // A run always stops at its first error, and commits by itself.
        [r"\set", "ON_ERROR_STOP" | "AUTOCOMMIT"] => true,
        [r"\set", "ON_ERROR_STOP" | "AUTOCOMMIT", value] => parse_boolean(value) == Some(true),
        [r"\set", "ON_ERROR_ROLLBACK", value] => *value == "interactive" || parse_boolean(value) == Some(false),
        [r"\encoding", name] => ["utf8", "utf-8", "unicode"].contains(&&*unquote(name).to_ascii_lowercase()),
        [name, ..] => HARMLESS_COMMANDS.contains(name),
        [] => false,
    }
}

fn has_unquoted_backquote(words: &[&str]) -> bool {
    words.concat().split('\'').step_by(2).any(|unquoted| unquoted.contains('`'))
}

fn unquote(text: &str) -> &str {
    text.trim_matches(['\'', '"'])
}

fn parse_boolean(text: &str) -> Option<bool> {
    match &*unquote(text).to_ascii_lowercase() {
        "on" | "true" | "t" | "yes" | "y" | "1" => Some(true),
        "off" | "false" | "f" | "no" | "n" | "0" => Some(false),
        _ => None,
    }
}

fn find_client_dependency(keywords: &Keywords) -> Option<&'static str> {
    (keywords.leading[0] == "copy" && ["to", "from"].iter().any(|keyword| (keywords.contains_pair)(keyword, "stdout")))
        .then_some("COPY … TO STDOUT is not supported; use SELECT, name a file on the server, or use a sync task")
}

fn find_lexer_event(tokens: &mut dyn Iterator<Item = Token<'_>>) -> Option<LexerEvent> {
    let mut tokens = tokens.fuse();
    let verb = tokens.next()?;
    let set_conforming =
        |is_conforming: bool, is_local| Some(LexerEvent::SetBackslashEscapes { is_enabled: !is_conforming, is_local });
    if verb.is("copy") {
        let is_query = tokens.next()?.is("(");
        let (_, source) = tokens.tuple_windows().find(|(keyword, _)| keyword.is("from"))?;
        (!is_query && source.is("stdin")).then_some(LexerEvent::CopyFromScript)
    } else if verb.is("set") {
        let first = tokens.next()?;
        let name = if first.is_any(&["session", "local"]) { tokens.next()? } else { first };
        let value = unquote(name.text).eq_ignore_ascii_case(ESCAPE_SETTING).then(|| tokens.nth(1))??;
        set_conforming(parse_boolean(value.text).unwrap_or(true), first.is("local"))
    } else if verb.is("select") {
        tokens.find(|token| !token.is_any(&["pg_catalog", "."])).filter(|function| function.is("set_config"))?;
        let [_, name, _, value, _, is_local] = tokens.next_array()?;
        unquote(name.text).eq_ignore_ascii_case(ESCAPE_SETTING).then_some(())?;
        set_conforming(parse_boolean(value.text)?, parse_boolean(is_local.text)?)
    } else if verb.is_any(&["reset", "discard"]) {
        tokens.next().filter(|name| name.is_any(&["all", ESCAPE_SETTING])).and(set_conforming(true, false))
    } else if verb.is_any(&["begin", "start"]) {
        Some(LexerEvent::Begin)
    } else if verb.is_any(&["commit", "end"]) {
        Some(LexerEvent::Commit)
    } else {
        (verb.is_any(&["rollback", "abort"]) && tokens.find(|token| token.is("to")).is_none())
            .then_some(LexerEvent::Rollback)
    }
}

fn find_encoding_declaration(tokens: &[Token]) -> Option<(Range<usize>, &'static str)> {
    let is_declaration = match tokens {
        [verb, .., name, _, _] if name.is("client_encoding") => verb.is("set"),
        [verb, .., name, _] => verb.is("set") && name.is("names"),
        _ => false,
    };
    tokens.last().filter(|_| is_declaration).map(|value| (value.start..value.end(), "'UTF8'"))
}
