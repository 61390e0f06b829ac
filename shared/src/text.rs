//! Reads text files, converts byte offsets to lines and columns, and truncates strings.

use std::io::Read;
use std::path::Path;

pub use encoding_rs::{Encoding, UTF_8};

use crate::error::ValidationError;

pub const MAX_FILE_BYTES: u64 = 64 << 20;
const UTF_8_HINT: &str = "save the file as UTF-8";

/// Returns the encoding with the WHATWG label `name`, such as `gbk`, `shift_jis` or `windows-1252`.
pub fn parse_encoding(name: &str) -> Result<&'static Encoding, ValidationError> {
    Encoding::for_label_no_replacement(name.as_bytes()).ok_or_else(|| {
        ValidationError(format!(
            "unknown encoding `{name}`; expected a name such as gbk, gb18030, big5, shift_jis, euc-kr or windows-1252"
        ))
    })
}

/// Reads a file as UTF-8, or in the encoding that its byte order mark specifies.
pub fn read_file(path: &Path) -> Result<String, ValidationError> {
    read_file_with_encoding(path, UTF_8, UTF_8_HINT)
}

/// Reads a file in `encoding`, unless it has a byte order mark. `hint` ends the error for undecodable text.
pub fn read_file_with_encoding(
    path: &Path,
    encoding: &'static Encoding,
    hint: &str,
) -> Result<String, ValidationError> {
    let name = path.display().to_string();
    let file = std::fs::File::open(path).map_err(|error| ValidationError(format!("cannot read {name}: {error}")))?;
    decode_input(file, &name, encoding, hint)
}

/// Reads and decodes at most [`MAX_FILE_BYTES`] from `reader`. `name` identifies the input in errors.
pub fn read_to_string(reader: impl Read, name: &str) -> Result<String, ValidationError> {
    decode_input(reader, name, UTF_8, UTF_8_HINT)
}

fn decode_input(
    reader: impl Read,
    name: &str,
    encoding: &'static Encoding,
    hint: &str,
) -> Result<String, ValidationError> {
    let mut bytes = Vec::new();
    reader
        .take(MAX_FILE_BYTES + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| ValidationError(format!("cannot read {name}: {error}")))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(ValidationError(format!("{name} is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20)));
    }
    let (text, _, is_malformed) = encoding.decode(&bytes);
    match text.find(|c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER)) {
        // With CR-only line endings, a `--` comment would extend to the end of the file.
        None if !text.contains('\n') => Ok(text.replace('\r', "\n")),
        None => Ok(text.into_owned()),
        Some(offset) => {
            let (line, column) = find_line_and_column(&text, offset);
            Err(ValidationError(format!("{name}:{line}:{column}: this is not {} text; {hint}", encoding.name())))
        }
    }
}

/// Returns the 1-based line and column of the byte `offset`. Columns count characters.
pub fn find_line_and_column(text: &str, offset: usize) -> (usize, usize) {
    let prefix = &text[..text.floor_char_boundary(offset)];
    let line_start = prefix.rfind('\n').map_or(0, |newline| newline + 1);
    (memchr::memchr_iter(b'\n', prefix.as_bytes()).count() + 1, prefix[line_start..].chars().count() + 1)
}

/// Returns `text`, or a prefix that ends in an ellipsis if `text` is longer than `max_bytes`.
pub fn truncate(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(max_bytes.saturating_sub('…'.len_utf8()))])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn truncation_counts_the_ellipsis_and_keeps_whole_characters() {
        assert_eq!(truncate("日报表", 9), "日报表");
        assert_eq!(truncate("日报表", 8), "日…");
    }

    #[test]
    fn columns_count_characters() {
        assert_eq!(find_line_and_column("a\n日报x", 8), (2, 3));
    }

    #[test]
    fn a_byte_order_mark_selects_the_encoding() {
        assert_eq!(read_to_string(&b"\xff\xfea\0\r\0b\0"[..], "input").unwrap(), "a\nb");
    }

    #[test]
    fn invalid_utf8_is_rejected_with_its_location() {
        let error = read_to_string(&b"a\nb\xe9"[..], "input").unwrap_err();
        assert!(error.0.starts_with("input:2:2: "), "{error}");
    }
}
