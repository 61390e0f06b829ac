//! Encodes and decodes rows as tab-separated values with backslash escapes, the format that most bulk loaders use.

use core::fmt::NumBuffer;
use std::borrow::Cow;

use super::batch::{Batch, Value};
use super::column::{Column, DataType};
use super::datetime::UTC_SUFFIX;
use super::number::format_float;

/// The parts of the format that differ between bulk loaders.
#[derive(Debug, Clone, Copy)]
pub struct TsvOptions {
    /// Written before the hexadecimal digits of a binary value.
    pub hex_prefix: &'static [u8],
    /// Whether an instant keeps its `+00:00`.
    pub keeps_utc_suffix: bool,
}

pub fn write_batch(output: &mut Vec<u8>, batch: &Batch, columns: &[Column], options: TsvOptions) {
    for row in 0..batch.row_count() {
        for (value, column) in batch.row(row).zip(columns) {
            match value {
                Value::Null => output.extend_from_slice(b"\\N"),
                Value::Int(number) => output.extend_from_slice(number.format_into(&mut NumBuffer::new()).as_bytes()),
                Value::Float(number) => {
                    output.extend_from_slice(format_float(number, &mut zmij::Buffer::new()).as_bytes())
                }
                Value::Text(text)
                    if !options.keeps_utc_suffix && matches!(column.data_type, DataType::Instant { .. }) =>
                {
                    write_escaped(output, strip_utc_suffix(text))
                }
                Value::Text(text) => write_escaped(output, text),
                Value::Bytes(bytes) => {
                    output.extend_from_slice(options.hex_prefix);
                    write_hex(output, bytes);
                }
            }
            output.push(b'\t');
        }
        output.pop();
        output.push(b'\n');
    }
}

pub fn strip_utc_suffix(instant: &str) -> &str {
    instant.strip_suffix(UTC_SUFFIX).unwrap_or(instant)
}

/// Escapes backslash, tab, line breaks and NUL. The result is also valid in a MySQL string literal, if the caller
/// doubles the quotes.
pub fn write_escaped(output: &mut Vec<u8>, text: &str) {
    // No early exit, so that this compiles to vector instructions.
    if !text.bytes().fold(false, |found, byte| found | (byte <= b'\r') | (byte == b'\\')) {
        return output.extend_from_slice(text.as_bytes());
    }
    for byte in text.bytes() {
        match byte {
            b'\\' => output.extend_from_slice(b"\\\\"),
            b'\t' => output.extend_from_slice(b"\\t"),
            b'\n' => output.extend_from_slice(b"\\n"),
            b'\r' => output.extend_from_slice(b"\\r"),
            0 => output.extend_from_slice(b"\\0"),
            _ => output.push(byte),
        }
    }
}

pub fn write_hex(output: &mut Vec<u8>, bytes: &[u8]) {
    let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
    output.extend(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]));
}

/// Yields each unescaped field of `line`, or `None` for NULL.
pub fn split_fields(line: &[u8]) -> impl Iterator<Item = Option<Cow<'_, [u8]>>> {
    line.split(|byte| *byte == b'\t').map(|field| (field != br"\N").then(|| unescape(field)))
}

pub fn unescape(field: &[u8]) -> Cow<'_, [u8]> {
    if memchr::memchr(b'\\', field).is_none() {
        return field.into();
    }
    let (mut unescaped, mut bytes) = (Vec::with_capacity(field.len()), field.iter().copied());
    while let Some(byte) = bytes.next() {
        unescaped.push(match (byte == b'\\').then(|| bytes.next()).flatten() {
            Some(b'0') => 0,
            Some(b'b') => 8,
            Some(b'f') => 12,
            Some(b'n') => b'\n',
            Some(b'r') => b'\r',
            Some(b't') => b'\t',
            Some(b'v') => 11,
            other => other.unwrap_or(byte),
        });
    }
    unescaped.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode_row<const N: usize>(row: [Value; N], data_type: DataType, options: TsvOptions) -> String {
        let mut output = Vec::new();
        write_batch(&mut output, &Batch::from_rows(&[row]), &vec![Column::new("c", data_type); N], options);
        String::from_utf8(output).unwrap()
    }

    const OPTIONS: TsvOptions = TsvOptions { hex_prefix: b"0x", keeps_utc_suffix: true };

    #[test]
    fn each_value_variant_is_encoded() {
        let row =
            [Value::Null, Value::Int(-7), Value::Float(f64::INFINITY), Value::Bytes(b"\x00\xfa"), Value::Text("茶")];
        assert_eq!(encode_row(row, DataType::Any, OPTIONS), "\\N\t-7\tInfinity\t0x00fa\t茶\n");
    }

    #[test]
    fn separators_and_the_null_marker_are_escaped_in_text() {
        let encoded = encode_row([Value::Text("a\tb\r\n\0\\N")], DataType::TEXT, OPTIONS);
        assert_eq!(encoded.strip_suffix('\n'), Some(r"a\tb\r\n\0\\N"));
    }

    #[test]
    fn utc_suffix_is_stripped_only_from_instants() {
        let (row, options) =
            ([Value::Text("2020-08-31 09:05:00+00:00")], TsvOptions { keeps_utc_suffix: false, ..OPTIONS });
        assert_eq!(encode_row(row, DataType::Instant { precision: 0 }, options), "2020-08-31 09:05:00\n");
        assert_eq!(encode_row(row, DataType::TEXT, options), "2020-08-31 09:05:00+00:00\n");
    }

    #[test]
    fn fields_are_unescaped_and_null_differs_from_its_text() {
        let line = [r"a\tb\0\'", r"\N", r"\\N", ""].join("\t");
        let fields: Vec<_> = split_fields(line.as_bytes()).map(|field| field.map(Cow::into_owned)).collect();
        assert_eq!(fields, [Some(b"a\tb\0'".to_vec()), None, Some(br"\N".to_vec()), Some(Vec::new())]);
    }
}
