//! Maps Hive's types to and from `DataType`.

use shared::sql::Dialect;

use super::thrift_value::ThriftValue;
use crate::data::{Column, DataType};

/// Indexed by `TTypeId`.
#[rustfmt::skip]
const TYPE_NAMES: [&str; 20] = [
    "boolean", "tinyint", "smallint", "int", "bigint", "float", "double", "string", "timestamp", "binary", "array",
    "map", "struct", "uniontype", "object", "decimal", "string", "date", "string", "char(255)",
];

/// Returns the native type that the `TColumnDesc` `description` specifies.
pub fn parse_result_type(description: &ThriftValue) -> String {
    // `TColumnDesc.typeDesc`, then the first of `TTypeDesc.types`, then `TTypeEntry.primitiveEntry`.
    let primitive = description.field(2).field(1).as_list().first().unwrap_or(&ThriftValue::Absent).field(1);
    let get_qualifier = |name: &str| match primitive.field(2).field(1) {
        ThriftValue::Map(entries) => entries.iter().find(|(key, _)| key.to_text() == name)?.1.field(1).as_integer(),
        _ => None,
    };
    match (primitive.field(1).as_integer().and_then(|id| TYPE_NAMES.get(id as usize)), get_qualifier("precision")) {
        (Some(&"decimal"), Some(precision)) => format!("decimal({precision},{})", get_qualifier("scale").unwrap_or(0)),
        (name, _) => name.unwrap_or(&"string").to_string(),
    }
}

pub fn describe_column(name: &str, native_type: &str, is_spark: bool) -> Column {
    let mut parts = native_type.split(['(', ',', ')']).map(str::trim);
    let base_type = parts.next().unwrap_or_default();
    let mut next_argument = || parts.next().and_then(|number| number.parse::<u16>().ok());
    let data_type = match base_type {
        "boolean" => DataType::Bool,
        "tinyint" => DataType::signed_int(8),
        "smallint" => DataType::signed_int(16),
        "int" => DataType::signed_int(32),
        "bigint" => DataType::signed_int(64),
        "float" => DataType::Float { bits: 32 },
        "double" => DataType::DOUBLE,
        "decimal" => {
            DataType::Decimal(next_argument().map(|precision| (precision, next_argument().unwrap_or(0) as i16)))
        }
        "string" | "varchar" | "char" => DataType::Text {
            max_chars: next_argument().map(u32::from),
            max_bytes: None,
            is_padded: base_type == "char",
        },
        "binary" => DataType::BYTES,
        "date" => DataType::Date,
        "timestamp" | "timestamp_ntz" => DataType::DateTime { precision: if is_spark { 6 } else { 9 } },
        _ => DataType::Other,
    };
    // Engines and file formats disagree on the calendar before 1583. `:` sorts after every digit.
    let range = data_type.is_temporal().then_some(("1583", ":"));
    Column { range, ..Column::new(name, data_type).with_native_type(Dialect::Hive, native_type) }
}

/// Returns the type to create for a column of a new table.
pub fn to_native_type(data_type: DataType) -> String {
    match data_type {
        DataType::Bool => "boolean",
        DataType::Int { bits, is_signed } => match u16::from(bits) + u16::from(!is_signed) {
            ..=16 => "smallint",
            17..=32 => "int",
            33..=64 => "bigint",
            65 => "decimal(20,0)",
            _ => "decimal(38,0)",
        },
        DataType::Float { bits: 32 } => "float",
        DataType::Float { .. } => "double",
        DataType::Decimal(Some((precision @ 1..=38, scale))) if (0..=precision as i16).contains(&scale) => {
            return format!("decimal({precision},{scale})");
        }
        DataType::Decimal(_) => "decimal(38,12)",
        DataType::Bytes { .. } => "binary",
        DataType::Date => "date",
        DataType::DateTime { .. } | DataType::Instant { .. } => "timestamp",
        _ => "string",
    }
    .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn created_type_is_wide_enough_for_the_source_type() {
        for (source_type, expected) in [
            (DataType::Int { bits: 32, is_signed: false }, DataType::BIGINT),
            (DataType::Int { bits: 64, is_signed: false }, DataType::Decimal(Some((20, 0)))),
            (DataType::Decimal(Some((10, 2))), DataType::Decimal(Some((10, 2)))),
            (DataType::Instant { precision: 3 }, DataType::DateTime { precision: 6 }),
            (DataType::Uuid, DataType::TEXT),
        ] {
            assert_eq!(describe_column("c", &to_native_type(source_type), true).data_type, expected);
        }
    }
}
