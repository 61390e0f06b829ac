//! Encodes a row as a Redis hash field and a JSON object.

use core::fmt::NumBuffer;
use std::cmp::Ordering;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::value::RawValue;
use shared::protocol::watermark::WatermarkType;

use crate::data::number::{DecimalView, format_float};
use crate::data::{Batch, DataType, LoadSpec, Value};
use crate::driver::{DbError, conversion_error};

pub struct RowEncoder<'a> {
    spec: &'a LoadSpec,
    /// Each column's name as a JSON string, followed by a colon.
    json_keys: Vec<String>,
    field: Vec<u8>,
    json: Vec<u8>,
}

impl<'a> RowEncoder<'a> {
    pub fn new(spec: &'a LoadSpec) -> Self {
        let json_keys = spec.columns.iter().map(|column| format!("{}:", serde_json::Value::from(&*column.name)));
        Self { spec, json_keys: json_keys.collect(), field: Vec::new(), json: Vec::new() }
    }

    /// Joins the key's values with colons. Without a key, the field name is the run id and the row number.
    pub fn encode_field_name(&mut self, batch: &Batch, row: usize) -> &[u8] {
        let (field, key_indexes) = (&mut self.field, &self.spec.key_indexes);
        field.clear();
        for index in key_indexes {
            let (mut integer_buffer, mut float_buffer) = (NumBuffer::new(), zmij::Buffer::new());
            let (bytes, is_temporal) = match batch.value(row, *index) {
                Value::Null => (&[][..], false),
                Value::Int(number) => (number.format_into(&mut integer_buffer).as_bytes(), false),
                Value::Float(number) => (format_float(number, &mut float_buffer).as_bytes(), false),
                Value::Text(text) => (text.as_bytes(), self.spec.source_types[*index].is_temporal()),
                Value::Bytes(bytes) => (bytes, false),
            };
            for byte in bytes {
                // Without escaping, the keys ("a:b", "c") and ("a", "b:c") would collide.
                field.extend((key_indexes.len() > 1 && !is_temporal && matches!(byte, b':' | b'\\')).then_some(b'\\'));
                field.push(*byte);
            }
            field.push(b':');
        }
        if field.pop().is_none() {
            field.extend_from_slice(self.spec.run_id.as_bytes());
            field.push(b':');
            field.extend_from_slice(batch.row_number(row).format_into(&mut NumBuffer::new()).as_bytes());
        }
        field
    }

    /// Returns the field name and the JSON value.
    pub fn encode_row(&mut self, batch: &Batch, row: usize) -> Result<(&[u8], &[u8]), DbError> {
        self.encode_field_name(batch, row);
        let json = &mut self.json;
        json.clear();
        for ((value, column), json_key) in batch.row(row).zip(&self.spec.columns).zip(&self.json_keys) {
            json.push(if json.is_empty() { b'{' } else { b',' });
            json.extend_from_slice(json_key.as_bytes());
            write_json(json, value, column.data_type)
                .map_err(|_| conversion_error(batch.row_number(row), column, value, "is not JSON"))?;
        }
        json.push(b'}');
        Ok((&self.field, &self.json))
    }
}

/// Writes decimals as strings, because most JSON parsers would round them as numbers.
fn write_json(output: &mut Vec<u8>, value: Value, data_type: DataType) -> serde_json::Result<()> {
    use serde_json::to_writer;
    match (value, data_type) {
        (Value::Null, _) => to_writer(output, &()),
        (Value::Int(flag), DataType::Bool) => to_writer(output, &(flag != 0)),
        (Value::Int(number), _) => to_writer(output, &number),
        (Value::Float(number), _) if number.is_finite() => to_writer(output, &number),
        (Value::Float(number), _) => to_writer(output, format_float(number, &mut zmij::Buffer::new())),
        (Value::Text(json), DataType::Json | DataType::Int { .. }) => {
            to_writer(output, serde_json::from_str::<&RawValue>(json)?)
        }
        (Value::Text(text), _) => to_writer(output, text),
        (Value::Bytes(bytes), _) => to_writer(output, &BASE64_STANDARD.encode(bytes)),
    }
}

/// Whether the JSON row `existing` is greater than `new` in any of the columns at `version_indexes`.
pub fn is_existing_row_newer(existing: &[u8], new: &[u8], version_indexes: &[usize], spec: &LoadSpec) -> bool {
    let [existing, new] =
        [existing, new].map(|json| serde_json::from_slice::<serde_json::Value>(json).unwrap_or_default());
    version_indexes.iter().map(|index| &*spec.columns[*index].name).any(|name| {
        let to_text = |value: &serde_json::Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let (existing, new) = (&existing[name], &new[name]);
        !existing.is_null() && (new.is_null() || compare_versions(&to_text(existing), &to_text(new)).is_gt())
    })
}

fn compare_versions(left: &str, right: &str) -> Ordering {
    let are_numbers = [left, right].iter().all(|text| DecimalView::parse(text).is_some_and(|decimal| decimal.is_plain));
    if are_numbers { WatermarkType::Number.compare(left, right) } else { left.cmp(right) }
}

#[cfg(test)]
mod tests {
    use shared::sql::Dialect;

    use super::*;

    #[test]
    fn field_name_is_the_escaped_key_or_the_row_number() {
        let mut spec = LoadSpec::for_test(Dialect::Sqlite, &[("a", DataType::TEXT), ("b", DataType::Bool)]);
        let batch = Batch::from_rows(&[[Value::Text("x:y"), Value::Int(1)]]);
        for (key_indexes, expected) in [(vec![0], "x:y"), (vec![0, 1], r"x\:y:1"), (vec![], "run:1")] {
            spec.key_indexes = key_indexes;
            let mut encoder = RowEncoder::new(&spec);
            let expected_json = br#"{"a":"x:y","b":true}"#;
            assert_eq!(encoder.encode_row(&batch, 0).unwrap(), (expected.as_bytes(), &expected_json[..]));
        }
    }

    #[test]
    fn versions_compare_numerically_and_null_is_oldest() {
        let spec = LoadSpec::for_test(Dialect::Sqlite, &[("v", DataType::Any)]);
        let is_newer =
            |existing: &str, new: &str| is_existing_row_newer(existing.as_bytes(), new.as_bytes(), &[0], &spec);
        assert!(is_newer(r#"{"v":"10.5"}"#, r#"{"v":9}"#));
        assert!(is_newer(r#"{"v":1}"#, r#"{"v":null}"#));
        assert!(!is_newer(r#"{"v":1}"#, r#"{"v":1}"#));
    }
}
