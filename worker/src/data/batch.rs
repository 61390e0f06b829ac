//! `Batch`: a few thousand rows in flat buffers, so that no value needs its own allocation.

use std::fmt;

use shared::text::truncate;

/// Small enough to stay in the CPU cache while a batch is read, converted and encoded.
const TARGET_BATCH_BYTES: usize = 256 << 10;
const MAX_DISPLAYED_BYTES: usize = 60;

/// One value of a row. Its column's [`DataType`](super::DataType) defines the interpretation.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Value<'a> {
    Null,
    Int(i64),
    Float(f64),
    Text(&'a str),
    Bytes(&'a [u8]),
}

impl<'a> Value<'a> {
    /// Returns `Text` if `bytes` are valid UTF-8, and otherwise `Bytes`, which a text column rejects.
    pub fn from_utf8(bytes: &'a [u8]) -> Self {
        str::from_utf8(bytes).map_or(Self::Bytes(bytes), Self::Text)
    }
}

/// Formats the value for an error message.
impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Int(number) => write!(f, "{number}"),
            Self::Float(number) => write!(f, "{number:?}"),
            Self::Text(text) => write!(f, "{:?}", truncate(text, MAX_DISPLAYED_BYTES)),
            Self::Bytes(bytes) => write!(f, "a value of {} bytes", bytes.len()),
        }
    }
}

#[derive(Debug, Clone, Copy)]
enum Cell {
    Null,
    Int(i64),
    Float(f64),
    /// The offset and length in the batch's buffer. No database returns a value of 4 GiB or more.
    Text(usize, u32),
    Bytes(usize, u32),
}

#[derive(Debug, Default)]
pub struct Batch {
    column_count: usize,
    cells: Vec<Cell>,
    text: String,
    bytes: Vec<u8>,
    raw_row_count: usize,
    /// The 1-based position of the first row in the query's result.
    pub first_row_number: u64,
}

impl Batch {
    pub fn new(column_count: usize) -> Self {
        Self { column_count, ..Self::default() }
    }

    /// Creates an empty batch whose buffers are preallocated to the current size of this batch's buffers.
    pub fn with_same_capacity(&self, column_count: usize) -> Self {
        Self {
            column_count,
            cells: Vec::with_capacity(self.cells.len()),
            text: String::with_capacity(self.text.len()),
            bytes: Vec::with_capacity(self.bytes.len()),
            ..Self::default()
        }
    }

    pub fn clear(&mut self) {
        self.cells.clear();
        self.text.clear();
        self.bytes.clear();
        self.raw_row_count = 0;
    }

    /// Appends `value`. Values must be appended in row-major order.
    #[inline]
    pub fn push(&mut self, value: Value) {
        let cell = match value {
            Value::Null => Cell::Null,
            Value::Int(number) => Cell::Int(number),
            Value::Float(number) => Cell::Float(number),
            Value::Text(text) => return self.push_text(|buffer| buffer.push_str(text)),
            Value::Bytes(bytes) => {
                self.bytes.extend_from_slice(bytes);
                Cell::Bytes(self.bytes.len() - bytes.len(), bytes.len() as u32)
            }
        };
        self.cells.push(cell);
    }

    /// Appends a text value that consists of whatever `write` appends to the buffer.
    #[inline]
    pub fn push_text(&mut self, write: impl FnOnce(&mut String)) {
        let start = self.text.len();
        write(&mut self.text);
        self.cells.push(Cell::Text(start, (self.text.len() - start) as u32));
    }

    /// Appends a whole `row` in the source database's bulk format.
    pub fn push_raw(&mut self, row: &[u8]) {
        self.bytes.extend_from_slice(row);
        self.raw_row_count += 1;
    }

    /// Returns the concatenated rows that [`Self::push_raw`] appended.
    pub fn into_raw(self) -> Vec<u8> {
        self.bytes
    }

    /// Call this only between rows.
    pub fn is_full(&self) -> bool {
        self.cells.len() * size_of::<Cell>() + self.text.len() + self.bytes.len() >= TARGET_BATCH_BYTES
    }

    pub fn row_count(&self) -> usize {
        self.raw_row_count + self.cells.len() / self.column_count.max(1)
    }

    #[inline]
    pub fn value(&self, row: usize, column: usize) -> Value<'_> {
        match self.cells[row * self.column_count + column] {
            Cell::Null => Value::Null,
            Cell::Int(number) => Value::Int(number),
            Cell::Float(number) => Value::Float(number),
            Cell::Text(start, length) => Value::Text(&self.text[start..start + length as usize]),
            Cell::Bytes(start, length) => Value::Bytes(&self.bytes[start..start + length as usize]),
        }
    }

    /// The 1-based position in the query's result of the row at index `row`.
    pub fn row_number(&self, row: usize) -> u64 {
        self.first_row_number + row as u64
    }

    pub fn row(&self, row: usize) -> impl Iterator<Item = Value<'_>> {
        (0..self.column_count).map(move |column| self.value(row, column))
    }

    pub fn column(&self, column: usize) -> impl Iterator<Item = Value<'_>> {
        (0..self.row_count()).map(move |row| self.value(row, column))
    }
}

#[cfg(test)]
impl Batch {
    pub fn from_rows<const N: usize>(rows: &[[Value; N]]) -> Self {
        let mut batch = Self { first_row_number: 1, ..Self::new(N) };
        rows.iter().flatten().for_each(|value| batch.push(*value));
        batch
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_readable_by_row_and_by_column() {
        let rows =
            [[Value::Int(1), Value::Text("a"), Value::Null], [Value::Float(0.5), Value::Text(""), Value::Bytes(b"b")]];
        let batch = Batch::from_rows(&rows);
        assert_eq!(batch.row_count(), 2);
        assert!(batch.row(1).eq(rows[1]));
        assert!(batch.column(1).eq([Value::Text("a"), Value::Text("")]));
    }

    #[test]
    fn raw_rows_count_towards_the_size_limit() {
        let mut batch = Batch::new(3);
        batch.push_raw(&[0; TARGET_BATCH_BYTES / 2]);
        assert!(!batch.is_full());
        batch.push_raw(&[0; TARGET_BATCH_BYTES / 2]);
        assert_eq!((batch.is_full(), batch.row_count()), (true, 2));
        batch.clear();
        assert_eq!((batch.is_full(), batch.row_count()), (false, 0));
    }
}
