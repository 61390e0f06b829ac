//! Oracle's client, SQL*Plus.

use crate::sql::class::Keywords;
use crate::sql::client_spec::{CLIENT_COMMAND_ERROR, ClientSpec, CommandSyntax};

pub const SPEC: ClientSpec = ClientSpec {
    command_syntax: CommandSyntax::Unsupported,
    is_harmless_command: |_| false,
    find_client_dependency,
    find_lexer_event: |_| None,
    find_encoding_declaration: |_| None,
    strips_carriage_returns: false,
    dump_markers: &[],
};

#[rustfmt::skip]
const NAMED_COMMANDS: &[&str] = &[
    "@", "accept", "col", "column", "conn", "connect", "define", "disconnect", "exec", "execute", "exit", "host",
    "pause", "print", "prompt", "quit", "rem", "remark", "show", "spool", "start", "undefine", "var", "variable",
    "whenever",
];

fn find_client_dependency(keywords: &Keywords) -> Option<&'static str> {
    match keywords.leading {
        // `!` starts a template's raw parameter.
        ["set", "transaction" | "role" | "constraint" | "constraints" | "!", ..] => None,
        [first, ..] => (first == "set" || NAMED_COMMANDS.contains(&first)).then_some(CLIENT_COMMAND_ERROR),
    }
}
