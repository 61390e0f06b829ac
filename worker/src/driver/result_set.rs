//! Builds a result set from a stream of rows, keeping only a bounded prefix in memory.

use std::borrow::Cow;
use std::fmt::Write;

use shared::protocol::report::{MAX_RESULT_BYTES, MAX_RESULT_ROWS, ResultSet};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ResultLimit {
    /// At most `MAX_RESULT_ROWS` rows and `MAX_RESULT_BYTES` bytes of JSON. For users' SQL.
    Capped,
    /// For internal queries, whose results are small.
    Unlimited,
}

pub struct ResultSetBuilder {
    result_set: ResultSet,
    limit: ResultLimit,
    remaining_bytes: usize,
}

impl ResultSetBuilder {
    pub fn new<'a>(column_names: impl Iterator<Item = Cow<'a, str>>, limit: ResultLimit) -> Self {
        let mut builder = Self { result_set: ResultSet::default(), limit, remaining_bytes: MAX_RESULT_BYTES };
        builder.result_set.columns = column_names.map(|name| builder.truncate_to_limit(&name)).collect();
        builder
    }

    /// Builds a capped result set of one row from pairs of column name and value.
    pub fn build_single_row<const N: usize>(fields: [(&str, &str); N]) -> ResultSet {
        let mut builder = Self::new(fields.iter().map(|(name, _)| Cow::from(*name)), ResultLimit::Capped);
        builder.push_row(|index| Some(fields[index].1.into()));
        builder.build()
    }

    /// Counts a row. Calls `get_value` with each column index, unless the result set is already truncated.
    pub fn push_row<'a>(&mut self, get_value: impl Fn(usize) -> Option<Cow<'a, str>>) {
        self.result_set.total_row_count += 1;
        self.result_set.is_truncated |=
            self.limit == ResultLimit::Capped && self.result_set.rows.len() == MAX_RESULT_ROWS;
        if self.result_set.is_truncated {
            return;
        }
        let column_count = self.result_set.columns.len();
        // The JSON overhead: two quotes and a comma, or `null,`, for each value, and the row's brackets.
        self.remaining_bytes = self.remaining_bytes.saturating_sub(5 * column_count + 2);
        let row = (0..column_count).map(|index| get_value(index).map(|text| self.truncate_to_limit(&text))).collect();
        // A truncated value is misleading, so its row is kept only if the result would otherwise be empty.
        if !self.result_set.is_truncated || self.result_set.rows.is_empty() {
            self.result_set.rows.push(row);
        }
    }

    /// Returns the prefix of `text` whose JSON encoding fits in `remaining_bytes`, and subtracts its size.
    fn truncate_to_limit(&mut self, text: &str) -> String {
        if self.limit == ResultLimit::Unlimited {
            return text.to_owned();
        }
        self.result_set.is_truncated |= self.remaining_bytes == 0;
        for (offset, c) in text.char_indices() {
            let json_bytes = if c < ' ' { 6 } else { c.len_utf8() + usize::from(c == '"' || c == '\\') };
            if json_bytes > self.remaining_bytes {
                (self.remaining_bytes, self.result_set.is_truncated) = (0, true);
                return text[..offset].to_owned();
            }
            self.remaining_bytes -= json_bytes;
        }
        text.to_owned()
    }

    pub fn build(self) -> ResultSet {
        self.result_set
    }
}

/// Returns `bytes` as text if they are valid UTF-8, and otherwise in hexadecimal with the prefix `0x`.
pub fn decode_text_or_hex(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map(Cow::Borrowed).unwrap_or_else(|_| {
        let mut hex = String::from("0x");
        for byte in bytes.iter().take(MAX_RESULT_BYTES) {
            let _ = write!(hex, "{byte:02X}");
        }
        hex.into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_result_set(limit: ResultLimit, row_count: usize, value: &str) -> ResultSet {
        let mut builder = ResultSetBuilder::new([Cow::from("v")].into_iter(), limit);
        (0..row_count).for_each(|_| builder.push_row(|_| Some(value.into())));
        builder.build()
    }

    #[test]
    fn rows_beyond_the_cap_are_counted_but_not_stored() {
        let capped = build_result_set(ResultLimit::Capped, MAX_RESULT_ROWS + 5, "x");
        assert_eq!(
            (capped.rows.len(), capped.total_row_count as usize, capped.is_truncated),
            (MAX_RESULT_ROWS, MAX_RESULT_ROWS + 5, true)
        );
        let unlimited = build_result_set(ResultLimit::Unlimited, MAX_RESULT_ROWS + 5, "x");
        assert_eq!((unlimited.rows.len(), unlimited.is_truncated), (MAX_RESULT_ROWS + 5, false));
    }

    #[test]
    fn truncated_value_is_kept_only_in_the_first_row() {
        let oversized = build_result_set(ResultLimit::Capped, 1, &"\"".repeat(MAX_RESULT_BYTES));
        assert!(oversized.is_truncated && oversized.rows[0][0].as_ref().unwrap().len() <= MAX_RESULT_BYTES / 2);
        let large_value = "x".repeat(MAX_RESULT_BYTES * 2 / 3);
        assert_eq!(build_result_set(ResultLimit::Capped, 2, &large_value).rows, [[Some(large_value)]]);
    }

    #[test]
    fn invalid_utf8_is_formatted_as_hex() {
        assert_eq!(decode_text_or_hex("茶".as_bytes()), "茶");
        assert_eq!(decode_text_or_hex(b"\xff\x00"), "0xFF00");
    }
}
