//! Adapts the text of a script file to the session, whose encoding is always UTF-8.

use itertools::Itertools;

use super::dialect::Dialect;
use super::split::split_statements;

/// More tokens than any statement that declares an encoding has.
const MAX_DECLARATION_TOKENS: usize = 16;

/// Returns `sql` with UTF-8 in every statement that declares the client's encoding, such as `SET NAMES gbk`. After a
/// file has been converted to UTF-8, the original declaration would make the server misread the remaining statements.
pub fn declare_utf8(sql: &str, dialect: Dialect) -> String {
    let (mut output, mut position) = (String::with_capacity(sql.len()), 0);
    for statement in split_statements(sql, dialect) {
        let tokens = statement.code_tokens().take(MAX_DECLARATION_TOKENS).collect_vec();
        if let Some((span, replacement)) = (dialect.spec().client.find_encoding_declaration)(&tokens) {
            output.extend([&sql[position..statement.start + span.start], replacement]);
            position = statement.start + span.end;
        }
    }
    output + &sql[position..]
}
