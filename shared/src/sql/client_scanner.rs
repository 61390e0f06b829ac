//! Scans the parts of a script that are not SQL: client commands, `DELIMITER` lines and the rows of a `COPY`.

use super::client_spec::LexerEvent;

const DELIMITER_COMMAND: &str = "delimiter";
/// The mysql client truncates a longer delimiter.
const MAX_DELIMITER_BYTES: usize = 15;
/// The line that ends the rows of a `COPY`.
const END_OF_DATA_MARKER: &str = r"\.";

/// Returns the byte length of the first line of `text`, without its line feed.
pub(super) fn get_line_length(text: &str) -> usize {
    memchr::memchr(b'\n', text.as_bytes()).unwrap_or(text.len())
}

/// Returns the byte length of the psql command at the start of `rest`. It ends with its line, or at an unquoted
/// backslash.
pub(super) fn scan_backslash_word(rest: &str) -> usize {
    if rest.starts_with(r"\\") {
        return 2;
    }
    let (mut open_quote, mut bytes) = (None, rest.bytes().enumerate().skip(1).peekable());
    while let Some((index, byte)) = bytes.next() {
        match (byte, open_quote) {
            (b'\n', _) | (b'\\', None) => return index,
            (b'\\', Some(b'\'')) => drop(bytes.next_if(|(_, escaped)| *escaped != b'\n')),
            (b'\'' | b'"' | b'`', None) => open_quote = Some(byte),
            _ if open_quote == Some(byte) => open_quote = None,
            _ => {}
        }
    }
    rest.len()
}

/// Returns the new delimiter, if `rest` starts with a valid `DELIMITER` command. As in the mysql client, the argument
/// may be quoted, and the remainder of the line is ignored.
pub(super) fn parse_delimiter_command(rest: &str) -> Option<&str> {
    let (name, arguments) = rest.split_at_checked(DELIMITER_COMMAND.len())?;
    if !name.eq_ignore_ascii_case(DELIMITER_COMMAND) || arguments.starts_with(|c: char| c.is_alphanumeric() || c == '_')
    {
        return None;
    }
    let arguments = arguments[..get_line_length(arguments)].trim_ascii_start();
    let delimiter = match arguments.chars().next()? {
        quote @ ('\'' | '"' | '`') => arguments[1..].split_once(quote)?.0,
        _ => arguments.split_ascii_whitespace().next()?,
    };
    ((1..=MAX_DELIMITER_BYTES).contains(&delimiter.len()) && !delimiter.contains('\\')).then_some(delimiter)
}

/// Returns the byte length of the rows at the start of `rest`, with the marker that ends them. Returns `None` if there
/// is no marker.
pub(super) fn scan_copy_data(rest: &str) -> Option<usize> {
    let is_whole_line = |start: &usize| {
        let (before, after) = (&rest[..*start], &rest[start + END_OF_DATA_MARKER.len()..]);
        (before.is_empty() || before.ends_with('\n'))
            && matches!(after.as_bytes(), [] | [b'\n', ..] | [b'\r', b'\n', ..] | [b'\r'])
    };
    let start = memchr::memmem::find_iter(rest.as_bytes(), END_OF_DATA_MARKER).find(is_whole_line)?;
    Some(start + END_OF_DATA_MARKER.len())
}

/// Returns the rows in `text`, which [`scan_copy_data`] has scanned.
pub(super) fn strip_end_of_data_marker(text: &str) -> &str {
    text.strip_suffix(END_OF_DATA_MARKER).unwrap_or(text)
}

/// Whether a backslash escapes in an ordinary string, according to the statements so far.
#[derive(Debug, Clone, Copy)]
pub(super) struct EscapeMode {
    pub is_enabled: bool,
    after_commit: bool,
    /// `None` outside the script's own transaction.
    after_rollback: Option<bool>,
}

impl EscapeMode {
    pub fn new(is_enabled: bool) -> Self {
        Self { is_enabled, after_commit: is_enabled, after_rollback: None }
    }

    pub fn apply_event(&mut self, event: LexerEvent) {
        match event {
            LexerEvent::SetBackslashEscapes { is_enabled, is_local: true } => self.is_enabled = is_enabled,
            LexerEvent::SetBackslashEscapes { is_enabled, is_local: false } => {
                (self.is_enabled, self.after_commit) = (is_enabled, is_enabled);
            }
            LexerEvent::Begin => self.after_rollback = self.after_rollback.or(Some(self.after_commit)),
            LexerEvent::Commit => *self = Self::new(self.after_commit),
            LexerEvent::Rollback => *self = Self::new(self.after_rollback.unwrap_or(self.after_commit)),
            LexerEvent::CopyFromScript => {}
        }
    }
}
