//! Converts the text of a sync's source from `into.source_encoding` to UTF-8.

use async_trait::async_trait;
use shared::protocol::sync_target::{ConversionErrorPolicy, SyncTarget};
use shared::text::{Encoding, parse_encoding};

use crate::data::{Batch, Column, DataType, Value};
use crate::driver::{BatchReader, DbError, conversion_error};

/// Returns a reader that converts the text of `reader`, or `reader` itself if `target` names no source encoding.
pub fn apply_source_encoding<'a>(
    reader: Box<dyn BatchReader + 'a>,
    target: &SyncTarget,
) -> Result<Box<dyn BatchReader + 'a>, DbError> {
    let Some(name) = &target.source_encoding else { return Ok(reader) };
    if !reader.returns_stored_bytes() {
        return Err(DbError::permanent(
            "`into.source_encoding` does not apply, because this database converts its text to UTF-8 by itself",
        ));
    }
    Ok(Box::new(DecodingReader {
        encoding: parse_encoding(name).map_err(DbError::permanent)?,
        uses_null_on_error: target.on_conversion_error == Some(ConversionErrorPolicy::Null),
        input_batch: Batch::new(reader.columns().len()),
        row_count: 0,
        reader,
    }))
}

struct DecodingReader<'a> {
    reader: Box<dyn BatchReader + 'a>,
    encoding: &'static Encoding,
    uses_null_on_error: bool,
    input_batch: Batch,
    row_count: u64,
}

#[async_trait]
impl BatchReader for DecodingReader<'_> {
    fn columns(&self) -> &[Column] {
        self.reader.columns()
    }

    async fn read_batch(&mut self, batch: &mut Batch) -> Result<bool, DbError> {
        self.input_batch.clear();
        let has_more_rows = self.reader.read_batch(&mut self.input_batch).await?;
        for row_index in 0..self.input_batch.row_count() {
            self.row_count += 1;
            for (value, column) in self.input_batch.row(row_index).zip(self.reader.columns()) {
                let bytes = match (value, column.data_type) {
                    // Text in another encoding can be valid UTF-8 by coincidence.
                    (Value::Text(text), _) => text.as_bytes(),
                    (Value::Bytes(bytes), DataType::Text { .. } | DataType::Json | DataType::Other) => bytes,
                    _ => {
                        batch.push(value);
                        continue;
                    }
                };
                match self.encoding.decode_without_bom_handling_and_without_replacement(bytes) {
                    Some(text) => batch.push(Value::Text(&text)),
                    None if self.uses_null_on_error => batch.push(Value::Null),
                    None => {
                        let reason = format!("is not {} text", self.encoding.name());
                        return Err(conversion_error(self.row_count, column, value, reason));
                    }
                }
            }
        }
        Ok(has_more_rows)
    }
}
