//! Maps PostgreSQL's types to and from `DataType`.

use tokio_postgres::types::Type as NativeType;

use crate::data::DataType;

/// A type modifier includes the size of the value's length header.
const VARLENA_HEADER_BYTES: i32 = 4;

pub fn to_data_type(oid: u32, modifier: i32) -> DataType {
    let size = (modifier >= VARLENA_HEADER_BYTES).then(|| (modifier - VARLENA_HEADER_BYTES) as u32);
    let precision = u8::try_from(modifier).unwrap_or(6);
    let Some(native_type) = NativeType::from_oid(oid) else { return DataType::Other };
    match native_type {
        NativeType::BOOL => DataType::Bool,
        NativeType::INT2 => DataType::signed_int(16),
        NativeType::INT4 => DataType::signed_int(32),
        NativeType::INT8 => DataType::signed_int(64),
        NativeType::FLOAT4 => DataType::Float { bits: 32 },
        NativeType::FLOAT8 => DataType::DOUBLE,
        // The scale is a signed number of 11 bits.
        NativeType::NUMERIC => DataType::Decimal(size.map(|size| ((size >> 16) as u16, ((size as i16) << 5) >> 5))),
        NativeType::MONEY => DataType::Decimal(Some((19, 2))),
        NativeType::TEXT | NativeType::VARCHAR => DataType::Text { max_chars: size, max_bytes: None, is_padded: false },
        NativeType::BPCHAR => DataType::Text { max_chars: size, max_bytes: None, is_padded: true },
        NativeType::NAME => DataType::Text { max_chars: None, max_bytes: Some(63), is_padded: false },
        NativeType::BYTEA => DataType::BYTES,
        NativeType::DATE => DataType::Date,
        NativeType::TIME => DataType::Time { precision },
        NativeType::TIMESTAMP => DataType::DateTime { precision },
        NativeType::TIMESTAMPTZ => DataType::Instant { precision },
        NativeType::UUID => DataType::Uuid,
        NativeType::JSON | NativeType::JSONB => DataType::Json,
        _ => DataType::Other,
    }
}

/// Returns the type to create for a column that comes from another database.
pub fn to_native_type(data_type: DataType) -> String {
    match data_type {
        DataType::Bool => "boolean".into(),
        DataType::Int { bits, is_signed } => match bits + u8::from(!is_signed) {
            ..=16 => "smallint".into(),
            17..=32 => "integer".into(),
            33..=64 => "bigint".into(),
            _ => format!("numeric({})", if bits == 64 { 20 } else { 39 }),
        },
        DataType::Float { bits: 32 } => "real".into(),
        DataType::Float { .. } => "double precision".into(),
        DataType::Decimal(Some((precision, scale))) if (0..=precision as i16).contains(&scale) => {
            format!("numeric({precision},{scale})")
        }
        DataType::Decimal(_) => "numeric".into(),
        DataType::Text { .. } | DataType::Other | DataType::NumericAffinity | DataType::Any => "text".into(),
        DataType::Bytes { .. } => "bytea".into(),
        DataType::Date => "date".into(),
        DataType::Time { .. } => "time".into(),
        DataType::DateTime { .. } => "timestamp".into(),
        DataType::Instant { .. } => "timestamptz".into(),
        DataType::Uuid => "uuid".into(),
        DataType::Json => "jsonb".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numeric_modifier_encodes_precision_and_signed_scale() {
        let decode = |modifier| to_data_type(NativeType::NUMERIC.oid(), modifier);
        assert_eq!(decode(-1), DataType::Decimal(None));
        assert_eq!(decode((10 << 16 | 2) + 4), DataType::Decimal(Some((10, 2))));
        assert_eq!(decode((5 << 16 | 0x7fe) + 4), DataType::Decimal(Some((5, -2))));
    }

    #[test]
    fn unsigned_integers_get_the_next_wider_type() {
        let native_types = [8, 16, 32, 64].map(|bits| to_native_type(DataType::Int { bits, is_signed: false }));
        assert_eq!(native_types, ["smallint", "integer", "bigint", "numeric(20)"]);
    }
}
