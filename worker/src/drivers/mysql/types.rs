//! Maps MySQL's types to and from `DataType`.

use std::collections::BTreeSet;

use mysql_async::consts::{ColumnFlags, ColumnType};
use shared::sql::{Dialect, Lexer, TokenKind};

use crate::data::{Column, DataType};

const BINARY_CHARACTER_SET: u16 = 63;
/// Result metadata states lengths in bytes of the session's character set, utf8mb4.
const MAX_BYTES_PER_CHAR: u32 = 4;
const TIMESTAMP_RANGE: (&str, &str) = ("1970-01-01 00:00:01+00:00", "2106-02-07 06:28:15.999999+00:00");
/// Three columns of this length fit within InnoDB's index size limit.
const MAX_KEY_LENGTH: u32 = 255;
/// Longer text becomes LONGTEXT, since a few long VARCHAR columns exceed the row size limit.
const MAX_VARCHAR_LENGTH: u32 = 255;

/// Maps a table column whose `native_type` is in the format of SHOW COLUMNS, such as `decimal(10,2) unsigned`.
pub fn describe_table_column(name: &str, native_type: &str) -> Column {
    let base_type = native_type.split(['(', ' ']).next().unwrap_or(native_type);
    let arguments = native_type.split(['(', ')']).nth(1).unwrap_or_default();
    let mut numbers = arguments.split(',').map(|number| number.parse::<u32>().ok());
    let (size, scale) = (numbers.next().flatten(), numbers.next().flatten());
    let int_type = |bits| DataType::Int { bits, is_signed: !native_type.contains("unsigned") };
    let text_type = |bytes| DataType::Text { max_chars: None, max_bytes: Some(bytes), is_padded: false };
    let blob_type = |length| DataType::Bytes { max_length: Some(length), is_padded: false };
    let precision = size.unwrap_or(0) as u8;
    let data_type = match base_type {
        "tinyint" => int_type(8),
        "smallint" => int_type(16),
        "mediumint" => int_type(24),
        "int" => int_type(32),
        "bigint" => int_type(64),
        "bit" => DataType::Int { bits: precision.max(1), is_signed: false },
        // FLOAT(7,2) rounds like a decimal, without a warning.
        "decimal" | "float" | "double" if scale.is_some() => {
            DataType::Decimal(size.zip(scale).map(|(precision, scale)| (precision as u16, scale as i16)))
        }
        "float" => DataType::Float { bits: 32 },
        "double" => DataType::DOUBLE,
        "char" | "varchar" => DataType::Text { max_chars: size, max_bytes: None, is_padded: base_type == "char" },
        "tinytext" => text_type(0xff),
        "text" => text_type(0xffff),
        "mediumtext" => text_type(0xff_ffff),
        "longtext" | "set" => DataType::TEXT,
        "binary" | "varbinary" => DataType::Bytes { max_length: size, is_padded: base_type == "binary" },
        "tinyblob" => blob_type(0xff),
        "blob" => blob_type(0xffff),
        "mediumblob" => blob_type(0xff_ffff),
        "longblob" | "vector" => DataType::BYTES,
        _ if ["geom", "point", "linestring", "polygon"].iter().any(|keyword| base_type.contains(keyword)) => {
            DataType::BYTES
        }
        "date" => DataType::Date,
        "time" => DataType::Time { precision },
        "datetime" => DataType::DateTime { precision },
        "timestamp" => DataType::Instant { precision },
        "json" => DataType::Json,
        _ => DataType::Other,
    };
    // A server whose range ends in 2038 rejects later values itself.
    let range = (base_type == "timestamp").then_some(TIMESTAMP_RANGE);
    // The server would coerce 2 to an ENUM's second member, and 5 to the year 2005.
    let allowed_values = match base_type {
        "enum" => parse_enum_members(native_type),
        "year" => Some((1901..=2155).map(|year| year.to_string()).chain(["0000".into()]).collect()),
        _ => None,
    };
    Column { range, allowed_values, ..Column::new(name, data_type).with_native_type(Dialect::Mysql, native_type) }
}

/// Returns `None` if the type may not list the members exactly: the server escapes some characters, and replaces
/// others with `?`.
fn parse_enum_members(native_type: &str) -> Option<BTreeSet<String>> {
    let strings = Lexer::new(native_type, Dialect::Mysql).filter(|token| matches!(token.kind, TokenKind::String(_)));
    let members = strings.map(|token| Some(token.text.strip_circumfix('\'', '\'')?.replace("''", "'")));
    members.collect::<Option<_>>().filter(|_| !native_type.contains(['\\', '?']))
}

/// Returns the type to create. `binary_collation` distinguishes keys that differ in case, accents or trailing spaces.
pub fn to_native_type(data_type: DataType, is_key: bool, binary_collation: &str) -> String {
    match data_type {
        DataType::Bool => "tinyint(1)".into(),
        DataType::Int { bits: 65.., .. } => "decimal(39,0)".into(),
        DataType::Int { bits, is_signed } => {
            let names = ["tinyint", "smallint", "mediumint", "int"];
            let name = names.get(usize::from(bits - 1) / 8).unwrap_or(&"bigint");
            format!("{name}{}", if is_signed { "" } else { " unsigned" })
        }
        // Clients that use the text protocol would receive only six digits of a FLOAT.
        DataType::Float { .. } => "double".into(),
        DataType::Decimal(Some((precision @ ..=65, scale @ 0..=30))) if scale <= precision as i16 => {
            format!("decimal({precision},{scale})")
        }
        DataType::Decimal(_) => "decimal(65,30)".into(),
        DataType::Text { max_chars: Some(chars @ 1..), .. } if is_key => {
            format!("varchar({}) COLLATE {binary_collation}", chars.min(MAX_KEY_LENGTH))
        }
        DataType::Text { .. } | DataType::Json | DataType::Other | DataType::Any if is_key => {
            format!("varchar({MAX_KEY_LENGTH}) COLLATE {binary_collation}")
        }
        DataType::Text { max_chars: Some(chars @ 1..=MAX_VARCHAR_LENGTH), .. } => format!("varchar({chars})"),
        DataType::Text { .. } | DataType::Other | DataType::NumericAffinity | DataType::Any => "longtext".into(),
        DataType::Bytes { .. } if is_key => format!("varbinary({MAX_KEY_LENGTH})"),
        DataType::Bytes { .. } => "longblob".into(),
        DataType::Date => "date".into(),
        DataType::Time { precision } => format!("time({})", precision.min(6)),
        // TIMESTAMP covers only the years 1970 to 2038.
        DataType::DateTime { precision } | DataType::Instant { precision } => format!("datetime({})", precision.min(6)),
        DataType::Uuid => "char(36)".into(),
        DataType::Json => "json".into(),
    }
}

/// Maps the metadata of a column in a query's result.
pub fn describe_result_column(column: &mysql_async::Column) -> Column {
    use ColumnType::*;
    let (length, scale) = (column.column_length(), column.decimals());
    let is_signed = !column.flags().contains(ColumnFlags::UNSIGNED_FLAG);
    let (int_type, precision) = (|bits| DataType::Int { bits, is_signed }, scale.min(6));
    let data_type = match column.column_type() {
        MYSQL_TYPE_TINY => int_type(8),
        MYSQL_TYPE_SHORT | MYSQL_TYPE_YEAR => int_type(16),
        MYSQL_TYPE_INT24 => int_type(24),
        MYSQL_TYPE_LONG => int_type(32),
        MYSQL_TYPE_LONGLONG => int_type(64),
        MYSQL_TYPE_BIT if length == 1 => DataType::Bool,
        MYSQL_TYPE_BIT => DataType::Int { bits: length.min(64) as u8, is_signed: false },
        MYSQL_TYPE_FLOAT => DataType::Float { bits: 32 },
        MYSQL_TYPE_DOUBLE => DataType::DOUBLE,
        MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => {
            // The length includes the decimal point and the sign.
            let digit_count = length.saturating_sub(u32::from(scale > 0) + u32::from(is_signed));
            DataType::Decimal(Some((digit_count.max(scale.into()).max(1) as u16, scale.into())))
        }
        MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => DataType::Date,
        MYSQL_TYPE_TIME | MYSQL_TYPE_TIME2 => DataType::Time { precision },
        MYSQL_TYPE_DATETIME | MYSQL_TYPE_DATETIME2 => DataType::DateTime { precision },
        MYSQL_TYPE_TIMESTAMP | MYSQL_TYPE_TIMESTAMP2 => DataType::Instant { precision },
        MYSQL_TYPE_JSON => DataType::Json,
        MYSQL_TYPE_NULL => DataType::TEXT,
        _ if column.character_set() == BINARY_CHARACTER_SET => {
            DataType::Bytes { max_length: Some(length).filter(|length| *length > 0), is_padded: false }
        }
        // The length is reliable only for a table column, not for an expression.
        MYSQL_TYPE_VARCHAR | MYSQL_TYPE_VAR_STRING | MYSQL_TYPE_STRING if !column.org_table_ref().is_empty() => {
            DataType::Text { max_chars: Some(length / MAX_BYTES_PER_CHAR), max_bytes: None, is_padded: false }
        }
        _ => DataType::TEXT,
    };
    Column::new(column.name_str(), data_type)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn show_columns_types_are_parsed() {
        for (native_type, expected) in [
            ("int(10) unsigned", DataType::Int { bits: 32, is_signed: false }),
            ("bit(9)", DataType::Int { bits: 9, is_signed: false }),
            ("float(7,2)", DataType::Decimal(Some((7, 2)))),
            ("char(3)", DataType::Text { max_chars: Some(3), max_bytes: None, is_padded: true }),
            ("timestamp(3)", DataType::Instant { precision: 3 }),
            ("multipolygon", DataType::BYTES),
        ] {
            assert_eq!(describe_table_column("c", native_type).data_type, expected, "{native_type}");
        }
    }

    #[test]
    fn enum_members_are_enforced_only_if_listed_exactly() {
        assert_eq!(parse_enum_members("enum('a','it''s')"), Some(["a".into(), "it's".into()].into()));
        assert_eq!(parse_enum_members("enum('?')"), None);
    }

    #[test]
    fn text_key_gets_an_indexable_type_with_binary_collation() {
        assert_eq!(to_native_type(DataType::TEXT, true, "bin"), "varchar(255) COLLATE bin");
        assert_eq!(to_native_type(DataType::TEXT, false, "bin"), "longtext");
    }
}
