//! ClickHouse's client, clickhouse-client.

use crate::sql::class::Keywords;
use crate::sql::client_spec::{CLIENT_COMMAND_ERROR, ClientSpec, CommandSyntax};

pub const SPEC: ClientSpec = ClientSpec {
    command_syntax: CommandSyntax::VerticalOutputSuffix,
    is_harmless_command: |_| false,
    find_client_dependency,
    find_lexer_event: |_| None,
    find_encoding_declaration: |_| None,
    strips_carriage_returns: false,
    dump_markers: &[],
};

fn find_client_dependency(keywords: &Keywords) -> Option<&'static str> {
    match keywords.leading {
        ["exit" | "quit" | "logout", ..] => Some(CLIENT_COMMAND_ERROR),
        _ if (keywords.contains_pair)("from", "infile") || (keywords.contains_pair)("into", "outfile") => Some(
            "FROM INFILE and INTO OUTFILE need the client's files; use the table function file() or s3(), \
             or a sync task",
        ),
        _ => None,
    }
}
