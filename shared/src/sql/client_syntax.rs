//! Detects the scripts that need the message feature `client_syntax`, because sqlstamp 0.1.0 splits them differently.

use super::client_scanner::parse_delimiter_command;
use super::dialect::Dialect;
use super::lexer::Lexer;
use super::token::TokenKind;

/// Version 0.1.0 kept the quotes around a delimiter, and looked for comments and strings before delimiters.
const AMBIGUOUS_DELIMITER_CHARACTERS: [char; 6] = ['\'', '"', '`', '#', '-', '*'];

pub fn uses_client_syntax(sql: &str, dialect: Dialect) -> bool {
    let mut lexer = Lexer::new(sql, dialect);
    while let Some(token) = lexer.next() {
        let is_client_syntax = match token.kind {
            TokenKind::ClientCommand if parse_delimiter_command(token.text).is_some() => {
                token.text.split_whitespace().nth(1).is_some_and(|text| text.contains(AMBIGUOUS_DELIMITER_CHARACTERS))
            }
            TokenKind::ClientCommand | TokenKind::CopyData => true,
            TokenKind::String(_) => {
                lexer.has_backslash_escapes() != dialect.has_backslash_escapes() && token.text.contains('\\')
            }
            _ => false,
        };
        if is_client_syntax {
            return true;
        }
    }
    false
}
