//! Maps ClickHouse's types to and from `DataType`.

use shared::sql::{Dialect, Lexer};

use crate::data::{Column, DataType};

fn strip_wrapper<'a>(native_type: &'a str, wrapper: &str) -> Option<&'a str> {
    native_type.strip_prefix(wrapper)?.strip_circumfix('(', ')')
}

/// Returns `native_type` without `LowCardinality` and `Nullable`, and whether it was nullable.
pub fn strip_modifiers(native_type: &str) -> (&str, bool) {
    let native_type = strip_wrapper(native_type, "LowCardinality").unwrap_or(native_type);
    strip_wrapper(native_type, "Nullable").map_or((native_type, false), |inner| (inner, true))
}

/// Sets exact ranges, because the server silently wraps or clamps a value that is out of range for its type.
pub fn describe_column(name: &str, native_type: &str) -> Column {
    let (inner_type, is_nullable) = strip_modifiers(native_type);
    let (base_type, arguments) = inner_type.split_once('(').unwrap_or((inner_type, ""));
    let mut numbers = arguments.split([',', ')']).map(|number| number.trim().parse::<u16>().unwrap_or(0));
    let (size, scale) = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
    let (data_type, range) = match base_type {
        "Bool" => (DataType::Bool, None),
        "Float32" => (DataType::Float { bits: 32 }, None),
        "Float64" => (DataType::DOUBLE, None),
        "Decimal" => (DataType::Decimal(Some((size, scale as i16))), None),
        "String" | "Enum8" | "Enum16" | "Nothing" => (DataType::TEXT, None),
        "FixedString" => (DataType::Bytes { max_length: Some(size.into()), is_padded: true }, None),
        "UUID" => (DataType::Uuid, None),
        "Date" => (DataType::Date, Some(("1970-01-01", "2149-06-06"))),
        "Date32" => (DataType::Date, Some(("1900-01-01", "2299-12-31"))),
        "DateTime" => (DataType::Instant { precision: 0 }, Some(("1970-01-01 00:00:00", "2106-02-07 06:28:15+00:00"))),
        "DateTime64" => {
            let upper_bound = if size == 9 { "2262-04-11" } else { "2300" };
            (DataType::Instant { precision: size as u8 }, Some(("1900", upper_bound)))
        }
        _ => match base_type.trim_start_matches('U').strip_prefix("Int").and_then(|bits| bits.parse::<u16>().ok()) {
            Some(bits) => (DataType::Int { bits: bits.min(128) as u8, is_signed: !base_type.starts_with('U') }, None),
            None => (DataType::Other, None),
        },
    };
    Column { is_nullable, range, ..Column::new(name, data_type).with_native_type(Dialect::Clickhouse, native_type) }
}

/// Whether `column` is an array, map or tuple. TSV contains those as SQL literals, without further escaping.
pub fn is_composite(column: &Column) -> bool {
    let native_type = column.native_type_in(Dialect::Clickhouse).filter(|_| column.data_type == DataType::Other);
    native_type.is_some_and(|native_type| {
        ["Array(", "Map(", "Tuple("].iter().any(|base_type| strip_modifiers(native_type).0.starts_with(base_type))
    })
}

/// Returns the type of a composite `column` with its integers and decimals widened, or `None` if nothing changes.
pub fn widen_composite_type(column: &Column) -> Option<String> {
    let native_type = is_composite(column).then_some(column.native_type())?;
    let (mut tokens, mut widened) = (Lexer::new(native_type, Dialect::Clickhouse), String::new());
    while let Some(token) = tokens.next() {
        let bits = token.text.trim_start_matches('U').strip_prefix("Int").and_then(|bits| bits.parse::<u16>().ok());
        let decimal = (token.text == "Decimal").then(|| describe_column("", &native_type[token.start..]).data_type);
        if bits.is_some_and(|bits| bits <= 128) {
            widened.push_str("Int256");
        } else if let Some(DataType::Decimal(Some((..=38, _)))) = decimal {
            tokens.find(|token| token.is(")"));
            widened.push_str("Decimal(76, 38)");
        } else {
            widened.push_str(token.text);
        }
    }
    (widened != native_type).then_some(widened)
}

/// In a target, a String column accepts both text and bytes.
pub fn describe_target_column(name: &str, native_type: &str) -> Column {
    let column = describe_column(name, native_type);
    if strip_modifiers(native_type).0 == "String" { Column { data_type: DataType::Any, ..column } } else { column }
}

/// Returns the type to create for a column that comes from another database.
pub fn to_native_type(data_type: DataType) -> String {
    match data_type {
        DataType::Bool => "Bool".into(),
        DataType::Int { bits, is_signed } => {
            format!("{}Int{}", if is_signed { "" } else { "U" }, bits.next_power_of_two().max(8))
        }
        DataType::Float { bits } => format!("Float{bits}"),
        DataType::Decimal(Some((precision @ 1..=76, scale))) if (0..=precision as i16).contains(&scale) => {
            format!("Decimal({precision}, {scale})")
        }
        DataType::Decimal(_) => "Decimal(76, 30)".into(),
        DataType::Date => "Date32".into(),
        DataType::DateTime { precision } | DataType::Instant { precision } => format!("DateTime64({precision}, 'UTC')"),
        DataType::Uuid => "UUID".into(),
        _ => "String".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modifiers_are_stripped_and_nullability_is_detected() {
        for (native_type, expected) in [
            ("LowCardinality(Nullable(String))", (DataType::TEXT, true)),
            ("UInt256", (DataType::Int { bits: 128, is_signed: false }, false)),
            ("Nullable(Decimal(10, 2))", (DataType::Decimal(Some((10, 2))), true)),
            ("IntervalDay", (DataType::Other, false)),
        ] {
            let column = describe_column("c", native_type);
            assert_eq!((column.data_type, column.is_nullable), expected, "{native_type}");
        }
    }

    #[test]
    fn only_numbers_inside_composite_types_are_widened() {
        let widen = |native_type| widen_composite_type(&describe_column("c", native_type));
        assert_eq!(widen("Map(UInt8, Decimal(5, 1))").unwrap(), "Map(Int256, Decimal(76, 38))");
        assert_eq!((widen("Array(String)"), widen("UInt8")), (None, None));
    }
}
