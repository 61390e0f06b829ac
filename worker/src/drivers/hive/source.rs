//! Reads a Hive query one page at a time.

use async_trait::async_trait;
use shared::sql::Statement;

use super::page::Page;
use super::session::HiveSession;
use super::thrift_value::ThriftValue;
use super::types;
use crate::data::number::widen_f32;
use crate::data::{Batch, Column, DataType, Value};
use crate::driver::{BatchReader, DbError, Source};

struct HiveReader<'a> {
    session: &'a HiveSession,
    columns: Vec<Column>,
    page: Page,
    next_row: usize,
}

#[async_trait]
impl Source for HiveSession {
    async fn open_reader<'a>(&'a mut self, query: &Statement<'_>) -> Result<Box<dyn BatchReader + 'a>, DbError> {
        if !self.is_spark {
            // Otherwise each column name would be prefixed with its table's name.
            self.run_operation("SET hive.resultset.use.unique.column.names=false").await?;
        }
        self.run_operation(query.text).await?;
        let describe_column = |description: &ThriftValue| {
            types::describe_column(
                &description.field(1).to_text(),
                &types::parse_result_type(description),
                self.is_spark,
            )
        };
        let columns = self.fetch_column_descriptions().await?.iter().map(describe_column).collect();
        Ok(Box::new(HiveReader { session: self, columns, page: Page::EMPTY, next_row: 0 }))
    }
}

#[async_trait]
impl BatchReader for HiveReader<'_> {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    async fn read_batch(&mut self, batch: &mut Batch) -> Result<bool, DbError> {
        while !batch.is_full() {
            if self.next_row == self.page.row_count() {
                let Some(page) = self.session.fetch_page().await? else { return Ok(false) };
                (self.page, self.next_row) = (page, 0);
            }
            for (index, column) in self.columns.iter().enumerate() {
                batch.push(match (self.page.get_value(self.next_row, index), column.data_type) {
                    (Some(ThriftValue::Bool(flag)), _) => Value::Int((*flag).into()),
                    // The server widens a float through its Java string, which sometimes has one digit too many.
                    (Some(ThriftValue::Double(single)), DataType::Float { bits: 32 }) => {
                        Value::Float(widen_f32(*single as f32))
                    }
                    (Some(ThriftValue::Double(number)), _) => Value::Float(*number),
                    (Some(ThriftValue::Bytes(bytes)), DataType::Bytes { .. }) => Value::Bytes(bytes),
                    (Some(ThriftValue::Bytes(bytes)), DataType::Text { is_padded: true, .. }) => Value::from_utf8(
                        &bytes[..bytes.iter().rposition(|byte| *byte != b' ').map_or(0, |last| last + 1)],
                    ),
                    (Some(ThriftValue::Bytes(bytes)), _) => Value::from_utf8(bytes),
                    (value, _) => value.and_then(ThriftValue::as_integer).map_or(Value::Null, Value::Int),
                });
            }
            self.next_row += 1;
        }
        Ok(true)
    }
}
