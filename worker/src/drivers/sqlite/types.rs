//! Maps SQLite's declared types to and from `DataType`. A declared type does not constrain values, but its affinity
//! converts some of them.

use shared::sql::Dialect;

use crate::data::datetime::ParsedDateTime;
use crate::data::{Batch, Column, DataType, Value};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Affinity {
    Integer,
    Text,
    Blob,
    Real,
    Numeric,
}

impl Affinity {
    /// Applies SQLite's affinity rules, in their documented order.
    fn from_declared_type(declared_type: &str) -> Self {
        let declared_type = declared_type.to_ascii_uppercase();
        let contains_any_of = |keywords: &[&str]| keywords.iter().any(|keyword| declared_type.contains(keyword));
        match () {
            () if contains_any_of(&["INT"]) => Self::Integer,
            () if contains_any_of(&["CHAR", "CLOB", "TEXT"]) => Self::Text,
            () if contains_any_of(&["BLOB"]) || declared_type.is_empty() => Self::Blob,
            () if contains_any_of(&["REAL", "FLOA", "DOUB"]) => Self::Real,
            () => Self::Numeric,
        }
    }
}

/// Returns the declared type of a query's `column` if its values in `sample` conform, and otherwise their actual type.
pub fn infer_source_type(declared_type: &str, sample: &Batch, column: usize) -> DataType {
    let all_match =
        |predicate: fn(Value) -> bool| sample.column(column).all(|value| value == Value::Null || predicate(value));
    let (are_integers, are_texts) =
        (all_match(|value| matches!(value, Value::Int(_))), all_match(|value| matches!(value, Value::Text(_))));
    let are_numbers = all_match(|value| matches!(value, Value::Int(_) | Value::Float(_)));
    let are_datetimes = all_match(|value| parse_datetime(value).is_some());
    let has_offset = |value| parse_datetime(value).is_some_and(|parsed| parsed.offset_seconds.is_some());
    let name = declared_type.split('(').next().unwrap_or(declared_type).trim().to_ascii_uppercase();
    match (Affinity::from_declared_type(declared_type), name.as_str()) {
        (_, "BOOL" | "BOOLEAN") if all_match(|value| matches!(value, Value::Int(0 | 1))) => DataType::Bool,
        (_, "DATE") if are_datetimes && all_match(|value| matches!(value, Value::Text(text) if text.len() == 10)) => {
            DataType::Date
        }
        (_, "DATE" | "DATETIME" | "TIMESTAMP" | "TIMESTAMPTZ") if are_datetimes => {
            let is_instant = name == "TIMESTAMPTZ" || sample.column(column).any(has_offset);
            if is_instant { DataType::Instant { precision: 6 } } else { DataType::DateTime { precision: 6 } }
        }
        (_, "TIME") if are_texts => DataType::Time { precision: 6 },
        (_, "UUID") if are_texts => DataType::Uuid,
        (_, "JSON") if are_texts => DataType::Json,
        (_, "NUMERIC" | "DECIMAL") if are_numbers => DataType::Decimal(None),
        (_, "BLOB") => DataType::BYTES,
        (Affinity::Text, _) => DataType::TEXT,
        (Affinity::Real, _) if are_numbers => DataType::DOUBLE,
        (Affinity::Integer, _) if are_integers => DataType::BIGINT,
        _ if are_texts => DataType::TEXT,
        _ if are_integers => DataType::BIGINT,
        _ if are_numbers => DataType::DOUBLE,
        _ if sample.column(column).any(|value| matches!(value, Value::Bytes(_))) => DataType::BYTES,
        _ => DataType::Any,
    }
}

fn parse_datetime(value: Value) -> Option<ParsedDateTime> {
    if let Value::Text(text) = value { ParsedDateTime::parse(text) } else { None }
}

pub fn describe_target_column(name: &str, declared_type: &str) -> Column {
    let data_type = match Affinity::from_declared_type(declared_type) {
        Affinity::Text => DataType::TEXT,
        Affinity::Real => DataType::DOUBLE,
        Affinity::Integer | Affinity::Numeric => DataType::NumericAffinity,
        Affinity::Blob => DataType::Any,
    };
    Column::new(name, data_type).with_native_type(Dialect::Sqlite, declared_type)
}

/// Returns the type to declare for a column that comes from another database.
pub fn to_native_type(data_type: DataType) -> &'static str {
    match data_type {
        DataType::Bool => "BOOLEAN",
        DataType::Int { bits, is_signed } if bits + u8::from(!is_signed) <= 64 => "INTEGER",
        DataType::Float { .. } => "REAL",
        DataType::Bytes { .. } => "BLOB",
        DataType::Date => "DATE",
        DataType::Time { .. } => "TIME",
        DataType::DateTime { .. } => "DATETIME",
        DataType::Instant { .. } => "TIMESTAMPTZ",
        // Without a declared type, values that exceed `i64` stay text, and the others are stored as integers.
        DataType::Int { .. } | DataType::NumericAffinity | DataType::Any => "",
        // Any other affinity would round a decimal to a double.
        DataType::Decimal(_) | DataType::Text { .. } | DataType::Uuid | DataType::Json | DataType::Other => "TEXT",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn declared_type_applies_only_if_the_sample_conforms() {
        for (declared_type, value, expected) in [
            ("boolean", Value::Int(1), DataType::Bool),
            ("boolean", Value::Int(2), DataType::BIGINT),
            ("date", Value::Text("2020-08-31"), DataType::Date),
            ("date", Value::Text("2020-08-31 09:05:00Z"), DataType::Instant { precision: 6 }),
            ("date", Value::Text("soon"), DataType::TEXT),
            ("int", Value::Float(1.5), DataType::DOUBLE),
            ("", Value::Bytes(b"a"), DataType::BYTES),
        ] {
            let sample = Batch::from_rows(&[[Value::Null], [value]]);
            assert_eq!(infer_source_type(declared_type, &sample, 0), expected, "{declared_type} {value}");
        }
    }

    #[test]
    fn integer_affinity_takes_priority() {
        assert_eq!(Affinity::from_declared_type("floating point"), Affinity::Integer);
        assert_eq!(Affinity::from_declared_type("string"), Affinity::Numeric);
    }
}
