//! Hive's clients, Beeline and the older Hive CLI.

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

fn find_client_dependency(keywords: &Keywords) -> Option<&'static str> {
    match keywords.leading {
        // A template's raw parameter.
        ["!", "{", ..] => None,
        ["!" | "exit" | "quit" | "source", ..] => Some(CLIENT_COMMAND_ERROR),
        _ => None,
    }
}
