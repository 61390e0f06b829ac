//! A lossless lexer for scripts: the tokens cover every byte of the input.
//!
//! Like the database's client, it follows the statements and commands that change how later text is read.

use super::client_scanner::{
    EscapeMode, get_line_length, parse_delimiter_command, scan_backslash_word, scan_copy_data,
};
use super::client_spec::{ClientSpec, CommandSyntax, LexerEvent};
use super::dialect::Dialect;
use super::spec::{HashComments, LexerSpec};
use super::token::{Quoting, Token, TokenKind};

/// A token's kind and byte length. The length is `None` if the token is unterminated.
type ScannedToken = (TokenKind, Option<usize>);

/// The version of an executable comment that no server executes. mariadb-dump puts a client command in one.
const UNREACHABLE_VERSION: &[u8] = b"999999";

#[derive(Clone)]
pub struct Lexer<'a> {
    sql: &'a str,
    dialect: Dialect,
    syntax: &'static LexerSpec,
    client: &'static ClientSpec,
    position: usize,
    /// False if `sql` is a single statement, which cannot change the lexer's state.
    is_script: bool,
    /// The offset of the current statement. `None` if there has been no code since the previous statement ended.
    statement_start: Option<usize>,
    /// Whether the current statement is one of [`LexerSpec::path_commands`].
    is_in_path_command: bool,
    /// The statement terminator, unless it is `;`.
    custom_delimiter: Option<&'a str>,
    escape_mode: EscapeMode,
    /// Whether the next line starts the rows of a `COPY`.
    expects_copy_data: bool,
}

impl<'a> Lexer<'a> {
    pub fn new(sql: &'a str, dialect: Dialect) -> Self {
        Self { is_script: true, ..Self::for_statement(sql, dialect, dialect.has_backslash_escapes()) }
    }

    pub(super) fn for_statement(sql: &'a str, dialect: Dialect, has_backslash_escapes: bool) -> Self {
        Self {
            sql,
            dialect,
            syntax: &dialect.spec().lexer,
            client: &dialect.spec().client,
            position: 0,
            is_script: false,
            statement_start: None,
            is_in_path_command: false,
            custom_delimiter: None,
            escape_mode: EscapeMode::new(has_backslash_escapes),
            expects_copy_data: false,
        }
    }

    /// Continues at the byte offset `position`, which must be outside any string or comment.
    pub fn seek(&mut self, position: usize) {
        self.position = position;
    }

    /// Continues at the byte offset `position`, after a statement that has no terminator.
    pub(super) fn seek_statement(&mut self, position: usize) {
        (self.position, self.statement_start) = (position, None);
    }

    /// Whether a backslash escapes in an ordinary string at the current position.
    pub(super) fn has_backslash_escapes(&self) -> bool {
        self.escape_mode.is_enabled
    }

    pub(super) fn has_custom_delimiter(&self) -> bool {
        self.custom_delimiter.is_some()
    }

    /// Scans the token at the start of `rest`, which is not empty, with the client's rules before the server's.
    fn scan_script_token(&mut self, rest: &'a str) -> ScannedToken {
        if self.expects_copy_data {
            if self.sql[..self.position].ends_with('\n') {
                self.expects_copy_data = false;
                return (TokenKind::CopyData, scan_copy_data(rest));
            } else if is_whitespace(rest.as_bytes()[0]) {
                // The first row may start with whitespace.
                return (TokenKind::Whitespace, Some(1));
            }
        }
        if self.custom_delimiter.is_some_and(|delimiter| rest.starts_with(delimiter)) {
            return (TokenKind::Delimiter, self.custom_delimiter.map(str::len));
        }
        if let Some(length) = self.scan_client_command(rest) {
            return (TokenKind::ClientCommand, Some(length));
        }
        match (self.scan_token(rest), self.custom_delimiter) {
            // The delimiter may start inside a word, as in `END$$`.
            ((kind @ (TokenKind::Word | TokenKind::Number | TokenKind::Symbol), Some(length)), Some(delimiter)) => {
                let is_delimiter_start = |offset: &usize| rest.as_bytes()[*offset..].starts_with(delimiter.as_bytes());
                (kind, (1..length).find(is_delimiter_start).or(Some(length)))
            }
            (token, _) => token,
        }
    }

    /// Returns the byte length of the client command at the start of `rest`, and applies it if it is `DELIMITER`.
    fn scan_client_command(&mut self, rest: &'a str) -> Option<usize> {
        use CommandSyntax::*;
        let is_between_statements = self.statement_start.is_none();
        match (self.client.command_syntax, rest.as_bytes()) {
            (BackslashWord, [b'\\', ..]) => Some(scan_backslash_word(rest)),
            (VerticalOutputSuffix, [b'\\', b'G', ..]) => Some(2),
            // `\N` is NULL.
            (BackslashCharacterAndDelimiter, [b'\\', next, ..]) if *next != b'N' => Some(rest.ceil_char_boundary(2)),
            (BackslashCharacterAndDelimiter, [b'd' | b'D', ..]) if is_between_statements && self.is_script => {
                // A text of one line is a fragment, such as a condition on a column named `delimiter`.
                let delimiter = parse_delimiter_command(rest).filter(|_| self.sql.contains('\n'))?;
                self.custom_delimiter = Some(delimiter).filter(|delimiter| *delimiter != ";");
                Some(get_line_length(rest))
            }
            (DotLine, [b'.', b'a'..=b'z', ..]) if is_between_statements => Some(get_line_length(rest)),
            _ => None,
        }
    }

    /// Applies the effect of the current statement, which ends at the offset `end`, to the lexer's state.
    fn finish_statement(&mut self, end: usize) {
        self.is_in_path_command = false;
        let Some(start) = self.statement_start.take().filter(|_| self.is_script) else { return };
        let statement = Self::for_statement(&self.sql[start..end], self.dialect, self.escape_mode.is_enabled);
        if let Some(event) = (self.client.find_lexer_event)(&mut statement.filter(Token::is_code)) {
            self.expects_copy_data |= event == LexerEvent::CopyFromScript;
            self.escape_mode.apply_event(event);
        }
    }

    /// Scans the SQL token at the start of `rest`.
    fn scan_token(&self, rest: &str) -> ScannedToken {
        let (bytes, syntax) = (rest.as_bytes(), self.syntax);
        let scan_identifier =
            || (TokenKind::QuotedIdentifier, find_closing_quote(bytes, 0, syntax.has_identifier_escapes));
        let scan_executable_comment_start = |prefix_length: usize| {
            if bytes[prefix_length..].starts_with(UNREACHABLE_VERSION) {
                return (TokenKind::Comment, find_block_comment_end(bytes, false));
            }
            (TokenKind::Symbol, Some(skip_while(bytes, prefix_length, |byte| byte.is_ascii_digit())))
        };
        match bytes {
            [0x80..=0xff, ..] if syntax.has_unicode_whitespace && rest.starts_with(char::is_whitespace) => {
                (TokenKind::Whitespace, Some(rest.len() - rest.trim_start().len()))
            }
            [first, ..] if is_whitespace(*first) => (TokenKind::Whitespace, Some(skip_while(bytes, 0, is_whitespace))),
            // MySQL's client drops any line that starts with `--` between statements.
            [b'-', b'-', after @ ..]
                if !syntax.dash_comment_needs_whitespace
                    || self.statement_start.is_none()
                    || after.first().is_none_or(|byte| *byte <= b' ') =>
            {
                self.scan_line_comment(bytes)
            }
            [b'/', b'/', ..] if syntax.has_slash_comments => self.scan_line_comment(bytes),
            [b'#', ..] if syntax.hash_comments == HashComments::Always => self.scan_line_comment(bytes),
            [b'#', b' ' | b'!', ..] if syntax.hash_comments == HashComments::BeforeSpaceOrExclamationMark => {
                self.scan_line_comment(bytes)
            }
            [b'/', b'*', ..] if self.is_in_path_command => (TokenKind::Symbol, Some(1)),
            [b'/', b'*', b'!', ..] if syntax.has_executable_comments => scan_executable_comment_start(3),
            [b'/', b'*', b'M', b'!', ..] if syntax.has_executable_comments => scan_executable_comment_start(4),
            [b'/', b'*', ..] => (TokenKind::Comment, find_block_comment_end(bytes, syntax.has_nested_comments)),
            [b'\'', ..] => scan_string(bytes, 0, self.escape_mode.is_enabled),
            [b'"', ..] if syntax.has_double_quoted_strings => scan_string(bytes, 0, self.escape_mode.is_enabled),
            [b'"', ..] => scan_identifier(),
            [b'`', ..] if syntax.has_backtick_identifiers => scan_identifier(),
            [b'[', ..] if syntax.has_bracket_identifiers => {
                (TokenKind::QuotedIdentifier, memchr::memchr(b']', bytes).map(|index| index + 1))
            }
            [b'e' | b'E', b'\'', ..] if syntax.has_escape_strings => scan_string(bytes, 1, true),
            [b'q' | b'Q', b'\'', _, ..] if syntax.has_bracketed_strings => scan_bracketed_string(rest, 2),
            [b'n' | b'N', b'q' | b'Q', b'\'', _, ..] if syntax.has_bracketed_strings => scan_bracketed_string(rest, 3),
            [b'$', ..] if syntax.has_dollar_strings => scan_dollar_string(rest),
            [b'0'..=b'9', ..] => {
                let digit_count = skip_while(bytes, 0, |byte| byte.is_ascii_digit());
                if syntax.word_may_start_with_digit && bytes.get(digit_count).is_some_and(|next| is_word_start(*next)) {
                    self.scan_word(rest)
                } else {
                    (TokenKind::Number, Some(digit_count))
                }
            }
            [first, ..] if is_word_start(*first) => self.scan_word(rest),
            _ => (TokenKind::Symbol, Some(1)),
        }
    }

    fn scan_line_comment(&self, bytes: &[u8]) -> ScannedToken {
        let line_end = if self.syntax.line_comment_ends_at_cr {
            memchr::memchr2(b'\n', b'\r', bytes)
        } else {
            memchr::memchr(b'\n', bytes)
        };
        (TokenKind::Comment, Some(line_end.unwrap_or(bytes.len())))
    }

    fn scan_word(&self, rest: &str) -> ScannedToken {
        let end = if self.syntax.has_unicode_whitespace {
            rest.find(|c: char| c.is_whitespace() || (c.is_ascii() && !is_word_part(c as u8)))
        } else {
            rest.bytes().position(|byte| !is_word_part(byte))
        };
        (TokenKind::Word, Some(end.unwrap_or(rest.len())))
    }
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        let start = self.position;
        let rest = self.sql.get(start..).filter(|rest| !rest.is_empty())?;
        let (kind, length) = self.scan_script_token(rest);
        let text = &rest[..length.unwrap_or(rest.len())];
        self.position += text.len();
        let token = Token { kind, text, start, is_terminated: length.is_some() };
        if kind == TokenKind::Delimiter || (text == ";" && self.custom_delimiter.is_none()) {
            self.finish_statement(start);
        } else if self.statement_start.is_none() && token.is_code() {
            self.statement_start = Some(start);
            self.is_in_path_command = token.is_any(self.syntax.path_commands);
        }
        Some(token)
    }
}

/// Unlike `is_ascii_whitespace`, includes the vertical tab.
fn is_whitespace(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == 0x0b
}

fn is_word_start(byte: u8) -> bool {
    byte.is_ascii_alphabetic() || byte == b'_' || !byte.is_ascii()
}

fn is_word_part(byte: u8) -> bool {
    is_word_start(byte) || byte.is_ascii_digit() || byte == b'$'
}

/// Returns the index of the first byte from `start` that does not satisfy `predicate`, or the length of `bytes`.
fn skip_while(bytes: &[u8], start: usize, predicate: impl Fn(u8) -> bool) -> usize {
    bytes[start..].iter().position(|byte| !predicate(*byte)).map_or(bytes.len(), |length| start + length)
}

/// Hive reads a doubled quote as two adjacent strings. They cover the same bytes as one string, so it needs no rule.
fn scan_string(bytes: &[u8], prefix_length: usize, has_backslash_escapes: bool) -> ScannedToken {
    let quoting = Quoting::Quotes { quote: bytes[prefix_length], has_backslash_escapes };
    (TokenKind::String(quoting), find_closing_quote(bytes, prefix_length, has_backslash_escapes))
}

/// Returns the index after the quote that closes the one at `opening_index`.
fn find_closing_quote(bytes: &[u8], opening_index: usize, has_backslash_escapes: bool) -> Option<usize> {
    let quote = bytes[opening_index];
    let escape = if has_backslash_escapes { b'\\' } else { quote };
    let mut index = opening_index + 1;
    loop {
        index += memchr::memchr2(quote, escape, bytes.get(index..)?)?;
        if bytes[index] == quote && bytes.get(index + 1) != Some(&quote) {
            return Some(index + 1);
        }
        index += 2;
    }
}

fn find_block_comment_end(bytes: &[u8], allows_nesting: bool) -> Option<usize> {
    let (mut depth, mut index) = (1, 2);
    while depth > 0 {
        match bytes.get(index..index + 2)? {
            b"*/" => (depth, index) = (depth - 1, index + 2),
            b"/*" if allows_nesting => (depth, index) = (depth + 1, index + 2),
            _ => index += 1,
        }
    }
    Some(index)
}

/// Scans `$tag$…$tag$`. A `$` that starts no such string, as in `$1`, is a symbol.
fn scan_dollar_string(rest: &str) -> ScannedToken {
    let bytes = rest.as_bytes();
    let tag_end = skip_while(bytes, 1, |byte| is_word_start(byte) || byte.is_ascii_digit());
    if bytes.get(tag_end) != Some(&b'$') || bytes[1].is_ascii_digit() {
        return (TokenKind::Symbol, Some(1));
    }
    let (delimiter, body) = rest.split_at(tag_end + 1);
    let length = body.find(delimiter).map(|body_length| body_length + 2 * delimiter.len());
    (TokenKind::String(Quoting::Dollar), length)
}

/// Scans `q'[…]'`. `prefix_length` includes the opening quote.
fn scan_bracketed_string(rest: &str, prefix_length: usize) -> ScannedToken {
    let opening = rest[prefix_length..].chars().next().unwrap_or_default();
    let closing = "[{(<".find(opening).map_or(opening, |index| b"]})>"[index] as char);
    let body_start = prefix_length + opening.len_utf8();
    let body_length = rest[body_start..].find(&format!("{closing}'"));
    let length = body_length.map(|body_length| body_start + body_length + closing.len_utf8() + 1);
    (TokenKind::String(Quoting::Bracketed), length)
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn code_tokens_follow_the_syntax_of_the_dialect() {
        use Dialect::*;
        for (dialect, sql, expected) in [
            (Postgres, "1a -- b\r$1 $t$ $ $t$ /* /* */ */", &["1", "a", "$", "1", "$t$ $ $t$"][..]),
            (Mysql, "1a--1 /*!50001 b */ # c", &["1a", "-", "-", "1", "/*!50001", "b", "*", "/"]),
            (Sqlite, "[a b] a\u{a0}b '\\' #", &["[a b]", "a\u{a0}b", "'\\'", "#"]),
            (Clickhouse, "a\u{a0}`\\`` #b # c", &["a", "`\\``", "#", "b"]),
            (Hive, "dfs /*; a /* b */", &["dfs", "/", "*", ";", "a"]),
            (Oracle, "nq'<a'b>' `", &["nq'<a'b>'", "`"]),
        ] {
            let tokens = Lexer::new(sql, dialect).filter(Token::is_code);
            assert_eq!(tokens.map(|token| token.text).collect_vec(), expected, "{dialect}");
        }
    }

    #[test]
    fn an_unterminated_token_extends_to_the_end_of_the_input() {
        for sql in ["'a''", "\"a", "/* /* */", "$t$ a $$", "E'\\'"] {
            let token = Lexer::new(sql, Dialect::Postgres).exactly_one().unwrap();
            assert!(!token.is_terminated, "{sql}");
        }
    }
}
