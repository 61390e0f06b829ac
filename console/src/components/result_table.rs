//! A table of the rows that a run returned.

use askama::Template;
use askama::filters::HtmlSafe;
use shared::protocol::report::ResultSet;

use super::chart::parse_numeric_cell;
use super::format::{format_integer, pluralize};

#[derive(Template)]
#[template(path = "components/result_table.html")]
pub struct ResultTable<'a> {
    result: &'a ResultSet,
    caption: String,
    /// For each column, whether all of its non-null values are numbers. Those columns are right-aligned.
    is_numeric_by_column: Vec<bool>,
}

impl HtmlSafe for ResultTable<'_> {}

impl<'a> ResultTable<'a> {
    pub fn new(result: &'a ResultSet) -> Self {
        let is_numeric = |column_index: usize| {
            let mut values = result.rows.iter().filter_map(|row| row.get(column_index)?.as_deref());
            values.all(|text| parse_numeric_cell(text).is_some())
        };
        let mut caption = pluralize(result.total_row_count, "row");
        if result.is_truncated {
            caption = format!("{} of {caption}; the result was truncated", format_integer(result.rows.len()));
        }
        Self { result, caption, is_numeric_by_column: (0..result.columns.len()).map(is_numeric).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nulls_do_not_make_a_column_non_numeric() {
        let rows = [[Some("1.5"), Some("7")], [None, Some("seven")]];
        let result = ResultSet {
            columns: vec!["price".into(), "label".into()],
            rows: rows.map(|row| row.map(|cell| cell.map(String::from)).into()).into(),
            total_row_count: 1200,
            is_truncated: true,
        };
        let table = ResultTable::new(&result);
        assert_eq!(table.is_numeric_by_column, [true, false]);
        assert_eq!(table.caption, "2 of 1,200 rows; the result was truncated");
    }
}
