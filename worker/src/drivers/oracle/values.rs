//! Formats Oracle values as text.

use std::borrow::Cow;

use itertools::Itertools;
use oracledb::{JsonValue, OracleIntervalDS, OracleIntervalYM, OracleTimestamp, Row};

use crate::driver::decode_text_or_hex;

/// Returns `None` for NULL. A value without a text representation, such as an object, is shown as its type's name.
pub fn format_for_display(row: &Row, index: usize) -> Option<Cow<'_, str>> {
    format_exactly(row, index).unwrap_or_else(|_| Some(format!("({})", row.columns()[index].data_type()).into()))
}

/// Returns `None` for NULL, and an error for a value without a text representation.
pub fn format_exactly(row: &Row, index: usize) -> Result<Option<Cow<'_, str>>, oracledb::Error> {
    let db_type = row.columns()[index].db_type();
    let has_type = |other| db_type == other;
    let text = if db_type.is_date_type() {
        row.get::<Option<OracleTimestamp>>(index)?.map(format_timestamp)
    } else if db_type.is_binary_type() || has_type(oracledb::DB_TYPE_BLOB) {
        return Ok(row.get::<Option<&[u8]>>(index)?.map(decode_text_or_hex));
    } else if has_type(oracledb::DB_TYPE_BINARY_DOUBLE) {
        row.get::<Option<f64>>(index)?.map(|number| format!("{number:?}"))
    } else if has_type(oracledb::DB_TYPE_BINARY_FLOAT) {
        row.get::<Option<f32>>(index)?.map(|number| format!("{number:?}"))
    } else if has_type(oracledb::DB_TYPE_BOOLEAN) {
        row.get::<Option<bool>>(index)?.map(|flag| flag.to_string())
    } else if has_type(oracledb::DB_TYPE_INTERVAL_DS) {
        row.get::<Option<OracleIntervalDS>>(index)?.map(|interval| interval.to_string())
    } else if has_type(oracledb::DB_TYPE_INTERVAL_YM) {
        row.get::<Option<OracleIntervalYM>>(index)?.map(|interval| interval.to_string())
    } else if has_type(oracledb::DB_TYPE_JSON) {
        row.get::<Option<JsonValue>>(index)?.as_ref().map(format_json)
    } else {
        row.get::<Option<String>>(index)?
    };
    Ok(text.map(Cow::Owned))
}

/// `oracledb` has already converted a value with a time zone to UTC.
fn format_timestamp(value: OracleTimestamp) -> String {
    let formatted = value.to_string().replace('T', " ");
    let time = formatted.trim_end_matches('Z').trim_end_matches('0').trim_end_matches('.');
    format!("{time}{}", if value.is_utc() { "+00:00" } else { "" })
}

/// Does not convert to `serde_json::Value`, whose numbers have fewer digits than Oracle's.
fn format_json(value: &JsonValue) -> String {
    let quote_string = |text: &str| serde_json::Value::from(text).to_string();
    match value {
        JsonValue::Null => "null".into(),
        JsonValue::Boolean(flag) => flag.to_string(),
        JsonValue::Number(number) => number.to_string(),
        JsonValue::BinaryDouble(number) => serde_json::Value::from(*number).to_string(),
        JsonValue::BinaryFloat(number) => serde_json::Value::from(*number).to_string(),
        JsonValue::String(text) => quote_string(text),
        JsonValue::Timestamp(value) => quote_string(&format_timestamp(*value)),
        JsonValue::IntervalDS(interval) => quote_string(&interval.to_string()),
        JsonValue::IntervalYM(interval) => quote_string(&interval.to_string()),
        JsonValue::Raw(bytes) | JsonValue::JsonId(bytes) => {
            quote_string(&String::from_iter(bytes.iter().map(|byte| format!("{byte:02X}"))))
        }
        JsonValue::Vector(vector) => quote_string(&format!("{vector:?}")),
        JsonValue::JsonArray(items) => format!("[{}]", items.iter().map(format_json).join(",")),
        JsonValue::JsonObject(members) => {
            let mut members = Vec::from_iter(
                members.iter().map(|(name, value)| format!("{}:{}", quote_string(name), format_json(value))),
            );
            members.sort();
            format!("{{{}}}", members.join(","))
        }
    }
}
