//! Prints tables with aligned columns.

use std::io::Write;

use anyhow::Result;
use itertools::Itertools;
use tabwriter::TabWriter;

use super::format::sanitize_line;
use super::stdout::print_text;

const ROWS_PER_BLOCK: usize = 2000;

pub type Row = Vec<String>;

pub fn print_table(header: &[impl ToString], rows: impl IntoIterator<Item = Row>) -> Result<()> {
    print_text(&align_rows(std::iter::once(to_row(header)).chain(rows))?)
}

/// A table of unbounded length. Columns are aligned and printed in blocks of `ROWS_PER_BLOCK` rows.
pub struct StreamingTable {
    /// The rows not yet printed, starting with the header.
    buffered_rows: Vec<Row>,
    has_data_rows: bool,
}

impl StreamingTable {
    pub fn new(header: &[&str]) -> Self {
        Self { buffered_rows: vec![to_row(header)], has_data_rows: false }
    }

    pub fn add_rows(&mut self, rows: impl ExactSizeIterator<Item = Row>) -> Result<()> {
        self.has_data_rows |= rows.len() > 0;
        self.buffered_rows.extend(rows);
        if self.buffered_rows.len() < ROWS_PER_BLOCK { Ok(()) } else { self.flush() }
    }

    /// Prints the buffered rows. A table without data rows prints nothing, not even its header.
    pub fn flush(&mut self) -> Result<()> {
        if self.has_data_rows { print_text(&align_rows(self.buffered_rows.drain(..))?) } else { Ok(()) }
    }
}

fn to_row(cells: &[impl ToString]) -> Row {
    cells.iter().map(ToString::to_string).collect()
}

fn align_rows(rows: impl Iterator<Item = Row>) -> Result<String> {
    let mut writer = TabWriter::new(Vec::new());
    for row in rows {
        writeln!(writer, "{}", row.iter().map(|cell| sanitize_line(cell)).join("\t"))?;
    }
    // Lines are trimmed after alignment, because a row without its last tab would end the column for later rows.
    let aligned = writer.into_inner()?;
    Ok(String::from_utf8_lossy(&aligned).lines().flat_map(|line| [line.trim_end(), "\n"]).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_stay_aligned_across_empty_cells_and_control_characters() {
        let rows = [["ID", "NOTE"], ["r1", ""], ["run\t22", "two\nlines"]].map(|cells| to_row(&cells));
        assert_eq!(align_rows(rows.into_iter()).unwrap(), "ID      NOTE\nr1\nrun 22  two lines\n");
    }
}
