//! One page of a result set, in HiveServer2's columnar format.

use super::thrift_value::ThriftValue;

/// Wraps a `TFetchResultsResp`.
pub struct Page(pub ThriftValue);

impl Page {
    pub const EMPTY: Self = Self(ThriftValue::Absent);

    /// Returns the only member of the `TColumn` union, which has the values in field 1 and a NULL bitmap in field 2.
    fn get_column(&self, index: usize) -> &ThriftValue {
        // `TFetchResultsResp.results`, then `TRowSet.columns`.
        match self.0.field(3).field(3).as_list().get(index) {
            Some(ThriftValue::Struct(union)) if !union.is_empty() => &union[0].1,
            _ => &ThriftValue::Absent,
        }
    }

    pub fn row_count(&self) -> usize {
        self.get_column(0).field(1).as_list().len()
    }

    /// Returns `None` for NULL.
    pub fn get_value(&self, row: usize, column_index: usize) -> Option<&ThriftValue> {
        let column = self.get_column(column_index);
        let is_null = column.field(2).as_bytes().get(row / 8).is_some_and(|bits| bits >> (row % 8) & 1 == 1);
        column.field(1).as_list().get(row).filter(|_| !is_null)
    }
}
