//! Maps Oracle's types to and from `DataType`.

use oracledb::Metadata;
use shared::sql::Dialect;

use crate::data::{Column, DataType};

/// The number of significant digits that a NUMBER is guaranteed to store.
pub const MAX_NUMBER_PRECISION: u16 = 38;
/// This many characters never exceed the 4,000 bytes of a VARCHAR2.
const MAX_VARCHAR_CHARS: u32 = 1000;
const MAX_RAW_BYTES: u32 = 2000;

pub fn describe_column(metadata: &Metadata) -> Column {
    let (size, scale) = (Some(metadata.max_size()).filter(|size| *size > 0), metadata.scale());
    let precision = if (0..=9).contains(&scale) { scale as u8 } else { 9 };
    let data_type = match metadata.db_type().name().trim_start_matches("DB_TYPE_") {
        // A scale of -127 marks a FLOAT, whose precision is in bits.
        "NUMBER" => DataType::Decimal(
            (metadata.precision() > 0 && scale != -127).then(|| (metadata.precision().into(), scale.into())),
        ),
        "BINARY_FLOAT" => DataType::Float { bits: 32 },
        "BINARY_DOUBLE" => DataType::DOUBLE,
        "BOOLEAN" => DataType::Bool,
        "VARCHAR" | "NVARCHAR" => DataType::Text { max_chars: size, max_bytes: None, is_padded: false },
        "CHAR" | "NCHAR" => DataType::Text { max_chars: size, max_bytes: None, is_padded: true },
        "CLOB" | "NCLOB" | "LONG" | "LONG_NVARCHAR" => DataType::TEXT,
        "RAW" => DataType::Bytes { max_length: size, is_padded: false },
        "BLOB" | "LONG_RAW" => DataType::BYTES,
        "DATE" => DataType::DateTime { precision: 0 },
        "TIMESTAMP" => DataType::DateTime { precision },
        "TIMESTAMP_TZ" | "TIMESTAMP_LTZ" => DataType::Instant { precision },
        "JSON" => DataType::Json,
        _ => DataType::Other,
    };
    Column {
        is_nullable: metadata.nullable(),
        ..Column::new(metadata.name(), data_type).with_native_type(Dialect::Oracle, metadata.data_type())
    }
}

/// Returns the native type to create for `data_type`, and the `DataType` that describes that native type.
pub fn to_native_type(data_type: DataType, is_key: bool) -> (String, DataType) {
    let varchar_type = |chars: u32| {
        (
            format!("VARCHAR2({chars} CHAR)"),
            DataType::Text { max_chars: Some(chars), max_bytes: None, is_padded: false },
        )
    };
    let raw_type =
        |length: u32| (format!("RAW({length})"), DataType::Bytes { max_length: Some(length), is_padded: false });
    let number_type = |precision: u16, scale: i16| {
        (format!("NUMBER({precision},{scale})"), DataType::Decimal(Some((precision, scale))))
    };
    match data_type {
        DataType::Bool => number_type(1, 0),
        DataType::Int { bits, .. } => number_type((u16::from(bits) * 3 / 10 + 1).min(MAX_NUMBER_PRECISION), 0),
        DataType::Float { bits: 32 } => ("BINARY_FLOAT".into(), data_type),
        DataType::Float { .. } => ("BINARY_DOUBLE".into(), data_type),
        DataType::Decimal(Some((precision @ 1..=MAX_NUMBER_PRECISION, scale @ -84..=127))) => {
            number_type(precision, scale)
        }
        DataType::Decimal(_) => ("NUMBER".into(), DataType::Decimal(None)),
        DataType::Text { max_chars: Some(chars @ 1..=MAX_VARCHAR_CHARS), .. } => varchar_type(chars),
        DataType::Bytes { max_length: Some(length @ 1..=MAX_RAW_BYTES), .. } => raw_type(length),
        DataType::Bytes { .. } if is_key => raw_type(MAX_RAW_BYTES),
        DataType::Bytes { .. } => ("BLOB".into(), DataType::BYTES),
        DataType::Date | DataType::DateTime { precision: 0 } => ("DATE".into(), data_type),
        DataType::DateTime { precision } => (format!("TIMESTAMP({precision})"), data_type),
        DataType::Instant { precision } => (format!("TIMESTAMP({precision}) WITH TIME ZONE"), data_type),
        DataType::Time { .. } | DataType::Uuid => varchar_type(36),
        _ if is_key => varchar_type(MAX_VARCHAR_CHARS),
        _ => ("CLOB".into(), DataType::TEXT),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_map_to_lossless_native_types_and_keys_avoid_lobs() {
        for (data_type, is_key, expected) in [
            (DataType::BIGINT, false, "NUMBER(20,0)"),
            (DataType::Decimal(Some((50, 2))), false, "NUMBER"),
            (DataType::Instant { precision: 3 }, false, "TIMESTAMP(3) WITH TIME ZONE"),
            (DataType::TEXT, false, "CLOB"),
            (DataType::TEXT, true, "VARCHAR2(1000 CHAR)"),
            (DataType::BYTES, true, "RAW(2000)"),
        ] {
            assert_eq!(to_native_type(data_type, is_key).0, expected);
        }
    }
}
