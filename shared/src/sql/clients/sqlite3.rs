//! SQLite's client, the sqlite3 shell.

use crate::sql::client_spec::{ClientSpec, CommandSyntax};

pub const SPEC: ClientSpec = ClientSpec {
    command_syntax: CommandSyntax::DotLine,
    is_harmless_command,
    find_client_dependency: |_| None,
    find_lexer_event: |_| None,
    find_encoding_declaration: |_| None,
    strips_carriage_returns: true,
    dump_markers: &["PRAGMA foreign_keys=OFF;\nBEGIN TRANSACTION;\nCREATE "],
};

#[rustfmt::skip]
const HARMLESS_COMMANDS: &[&str] = &[
    ".changes", ".echo", ".eqp", ".header", ".headers", ".mode", ".nullvalue", ".print", ".separator", ".stats",
    ".timer", ".width",
];

fn is_harmless_command(words: &[&str]) -> bool {
    match words {
        // A run always stops at its first error.
        [".bail", "on" | "yes" | "1"] => true,
        [name, ..] => HARMLESS_COMMANDS.contains(name),
        [] => false,
    }
}
