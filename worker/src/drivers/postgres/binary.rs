//! Encodes and decodes COPY's binary format, which the server loads about twice as fast as text.

use core::fmt::NumBuffer;

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, date};
use shared::sql::Dialect;

use crate::data::number::{widen_f32, write_padded};
use crate::data::{Batch, Column, DataType, Value, datetime};
use crate::driver::{DbError, conversion_error};

/// The signature, followed by empty flags and an empty header extension.
pub const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub const COPY_TRAILER: &[u8] = b"\xff\xff";

const EPOCH: DateTime = date(2000, 1, 1).at(0, 0, 0, 0);
const MICROS_PER_DAY: i64 = 86_400_000_000;
/// The Gregorian calendar repeats every 400 years, which maps any year into the range that jiff supports.
const DAYS_PER_400_YEARS: i64 = 146_097;

// Values of the sign field of a `numeric`.
const NUMERIC_NEGATIVE: u16 = 0x4000;
const NUMERIC_NAN: u16 = 0xC000;
const NUMERIC_INFINITY: u16 = 0xD000;
const NUMERIC_NEGATIVE_INFINITY: u16 = 0xF000;

/// The binary representation of a column's values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    /// A big-endian integer of the given number of bytes.
    Int(usize),
    Float4,
    Float8,
    Numeric,
    Verbatim,
    Jsonb,
    Uuid,
    Date,
    Time,
    Timestamp,
}

impl Encoding {
    /// Returns `None` for a type that only the server can parse, which requires the text format.
    pub fn for_column(column: &Column) -> Option<Self> {
        Some(match (column.data_type, column.native_type_in(Dialect::Postgres)?.split('(').next()?) {
            (DataType::Bool, _) => Self::Int(1),
            (DataType::Int { .. }, "smallint") => Self::Int(2),
            (DataType::Int { .. }, "integer") => Self::Int(4),
            (DataType::Int { .. }, "bigint") => Self::Int(8),
            (DataType::Int { .. } | DataType::Decimal(_), "numeric") => Self::Numeric,
            (DataType::Float { bits: 32 }, _) => Self::Float4,
            (DataType::Float { .. }, _) => Self::Float8,
            (DataType::Text { .. } | DataType::Bytes { .. }, _) | (DataType::Json, "json") => Self::Verbatim,
            (DataType::Json, "jsonb") => Self::Jsonb,
            (DataType::Uuid, _) => Self::Uuid,
            (DataType::Date, _) => Self::Date,
            (DataType::Time { .. }, _) => Self::Time,
            (DataType::DateTime { .. } | DataType::Instant { .. }, _) => Self::Timestamp,
            _ => return None,
        })
    }
}

pub fn encode_batch(
    output: &mut Vec<u8>,
    batch: &Batch,
    columns: &[Column],
    encodings: &[Encoding],
) -> Result<(), DbError> {
    for row in 0..batch.row_count() {
        output.extend_from_slice(&(encodings.len() as u16).to_be_bytes());
        for (index, encoding) in encodings.iter().enumerate() {
            let (value, start) = (batch.value(row, index), output.len());
            // A length of -1 means NULL. For any other value, it is overwritten below.
            output.extend_from_slice(&[0xff; 4]);
            if value != Value::Null {
                let build_error =
                    || conversion_error(batch.row_number(row), &columns[index], value, "is not valid for its type");
                encode_value(output, value, *encoding).ok_or_else(build_error)?;
                let length = (output.len() - start - 4) as u32;
                output[start..start + 4].copy_from_slice(&length.to_be_bytes());
            }
        }
    }
    Ok(())
}

#[inline]
fn encode_value(output: &mut Vec<u8>, value: Value, encoding: Encoding) -> Option<()> {
    match (encoding, value) {
        (Encoding::Int(size), Value::Int(number)) => output.extend_from_slice(&number.to_be_bytes()[8 - size..]),
        (Encoding::Float4, Value::Float(number)) => output.extend((number as f32).to_be_bytes()),
        (Encoding::Float8, Value::Float(number)) => output.extend(number.to_be_bytes()),
        (Encoding::Numeric, Value::Int(number)) => encode_numeric(output, number.format_into(&mut NumBuffer::new()))?,
        (Encoding::Numeric, Value::Text(text)) => encode_numeric(output, text)?,
        (Encoding::Verbatim, Value::Text(text)) => output.extend_from_slice(text.as_bytes()),
        (Encoding::Verbatim, Value::Bytes(bytes)) => output.extend_from_slice(bytes),
        (Encoding::Jsonb, Value::Text(text)) => {
            output.push(1);
            output.extend_from_slice(text.as_bytes());
        }
        (Encoding::Uuid, Value::Text(text)) => output.extend(uuid::Uuid::try_parse(text).ok()?.as_bytes()),
        (Encoding::Date, Value::Text("infinity")) => output.extend(i32::MAX.to_be_bytes()),
        (Encoding::Date, Value::Text("-infinity")) => output.extend(i32::MIN.to_be_bytes()),
        (Encoding::Date, Value::Text(text)) => {
            output.extend(i32::try_from(parse_date_prefix(text)?.0).ok()?.to_be_bytes())
        }
        (Encoding::Time, Value::Text("24:00:00")) => output.extend(MICROS_PER_DAY.to_be_bytes()),
        (Encoding::Time, Value::Text(text)) => output.extend(parse_time_micros(text)?.to_be_bytes()),
        (Encoding::Timestamp, Value::Text("infinity")) => output.extend(i64::MAX.to_be_bytes()),
        (Encoding::Timestamp, Value::Text("-infinity")) => output.extend(i64::MIN.to_be_bytes()),
        (Encoding::Timestamp, Value::Text(text)) => {
            let (days, rest) = parse_date_prefix(text)?;
            output.extend(
                days.checked_mul(MICROS_PER_DAY)?.checked_add(parse_time_micros(rest.get(1..)?)?)?.to_be_bytes(),
            );
        }
        _ => return None,
    }
    Some(())
}

/// Parses the date at the start of `text`, and returns the days since `EPOCH` and the remaining text.
fn parse_date_prefix(text: &str) -> Option<(i64, &str)> {
    let (year, rest) = text.split_at(text.bytes().position(|byte| byte == b'-')?);
    let (year, month, day) = (year.parse::<i32>().ok()?, rest.get(1..3)?.parse().ok()?, rest.get(4..6)?.parse().ok()?);
    let years = i64::from(if text.ends_with(" BC") { 1 - year } else { year }) - i64::from(EPOCH.year());
    let date_in_cycle = Date::new(EPOCH.year() + years.rem_euclid(400) as i16, month, day).ok()?;
    let days = date_in_cycle.duration_since(EPOCH.date()).as_hours() / 24 + years.div_euclid(400) * DAYS_PER_400_YEARS;
    Some((days, rest.get(6..)?))
}

fn parse_time_micros(time: &str) -> Option<i64> {
    let (time, _) = datetime::parse_time_prefix(time.as_bytes())?;
    let seconds = i64::from(time.hour()) * 3600 + i64::from(time.minute()) * 60 + i64::from(time.second());
    Some(seconds * 1_000_000 + i64::from(time.subsec_nanosecond() / 1000))
}

/// Encodes `text` as base-10000 digits, aligned at the decimal point. The server strips leading and trailing zeros.
fn encode_numeric(output: &mut Vec<u8>, text: &str) -> Option<()> {
    let (sign, digits): (u16, &[u8]) = match text.as_bytes() {
        b"NaN" => (NUMERIC_NAN, b""),
        b"Infinity" => (NUMERIC_INFINITY, b""),
        b"-Infinity" => (NUMERIC_NEGATIVE_INFINITY, b""),
        [b'-', digits @ ..] => (NUMERIC_NEGATIVE, digits),
        digits => (0, digits),
    };
    let (integer, rest) = digits.split_at(digits.iter().position(|byte| *byte == b'.').unwrap_or(digits.len()));
    let fraction = rest.get(1..).unwrap_or_default();
    let (integer_group_count, fraction_group_count) =
        (i16::try_from(integer.len().div_ceil(4)).ok()?, fraction.len().div_ceil(4));
    let scale = u16::try_from(fraction.len()).ok()?;
    for field in
        [integer_group_count as u16 + fraction_group_count as u16, (integer_group_count - 1) as u16, sign, scale]
    {
        output.extend(field.to_be_bytes());
    }
    let parse_group = |group: &[u8]| group.iter().fold(0u16, |sum, digit| sum * 10 + u16::from(digit & 15));
    integer.rchunks(4).rev().for_each(|group| output.extend(parse_group(group).to_be_bytes()));
    fraction
        .chunks(4)
        .for_each(|group| output.extend((parse_group(group) * 10u16.pow(4 - group.len() as u32)).to_be_bytes()));
    Some(())
}

/// Appends the values of `row` to `batch`. Returns `None` if the row is malformed.
pub fn decode_row(columns: &[Column], row: &[u8], batch: &mut Batch) -> Option<()> {
    // The row starts with a 16-bit field count.
    let mut rest = row.get(2..)?;
    for column in columns {
        let (length, after_length) = rest.split_first_chunk()?;
        rest = after_length;
        match usize::try_from(i32::from_be_bytes(*length)) {
            Ok(length) => decode_value(column.data_type, rest.split_off(..length)?, batch)?,
            Err(_) => batch.push(Value::Null),
        }
    }
    rest.is_empty().then_some(())
}

#[inline]
fn decode_value(data_type: DataType, bytes: &[u8], batch: &mut Batch) -> Option<()> {
    let read_integer = || match bytes.len() {
        1 => Some(i64::from(bytes[0])),
        2 => Some(i16::from_be_bytes(bytes.try_into().ok()?).into()),
        4 => Some(i32::from_be_bytes(bytes.try_into().ok()?).into()),
        _ => Some(i64::from_be_bytes(bytes.try_into().ok()?)),
    };
    match data_type {
        DataType::Bool | DataType::Int { .. } => batch.push(Value::Int(read_integer()?)),
        DataType::Float { bits: 32 } => batch.push(Value::Float(widen_f32(f32::from_be_bytes(bytes.try_into().ok()?)))),
        DataType::Float { .. } => batch.push(Value::Float(f64::from_be_bytes(bytes.try_into().ok()?))),
        DataType::Decimal(_) => {
            let (header, groups) = bytes.as_chunks().0.split_first_chunk()?;
            batch.push_text(|output| format_numeric(output, *header, groups));
        }
        DataType::Text { is_padded: true, .. } => {
            let padding = bytes.iter().rev().take_while(|byte| **byte == b' ').count();
            batch.push(Value::from_utf8(&bytes[..bytes.len() - padding]));
        }
        // A `jsonb` value starts with the format version 1, which cannot be the first byte of JSON text.
        DataType::Json => batch.push(Value::from_utf8(bytes.strip_prefix(&[1]).unwrap_or(bytes))),
        DataType::Text { .. } | DataType::Other | DataType::NumericAffinity | DataType::Any => {
            batch.push(Value::from_utf8(bytes))
        }
        DataType::Bytes { .. } => batch.push(Value::Bytes(bytes)),
        DataType::Time { .. } => read_integer().map(|micros| batch.push_text(|output| format_time(output, micros)))?,
        DataType::Date | DataType::DateTime { .. } | DataType::Instant { .. } => {
            read_integer().map(|offset| batch.push_text(|output| format_datetime(output, data_type, offset)))?
        }
        DataType::Uuid => {
            let uuid = uuid::Uuid::from_slice(bytes).ok()?;
            batch.push(Value::Text(uuid.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer())));
        }
    }
    Some(())
}

/// `groups` are base-10000 digits, and `weight` is the exponent of the first one.
fn format_numeric(output: &mut String, [_, weight, sign, scale]: [[u8; 2]; 4], groups: &[[u8; 2]]) {
    match u16::from_be_bytes(sign) {
        NUMERIC_NAN => return output.push_str("NaN"),
        NUMERIC_INFINITY => return output.push_str("Infinity"),
        NUMERIC_NEGATIVE_INFINITY => return output.push_str("-Infinity"),
        NUMERIC_NEGATIVE => output.push('-'),
        _ => {}
    }
    let (weight, scale) = (i32::from(i16::from_be_bytes(weight)), usize::from(u16::from_be_bytes(scale)));
    let get_group = |index: i32| groups.get(index as usize).map_or(0, |group| u16::from_be_bytes(*group).into());
    write_padded(output, if weight < 0 { 0 } else { get_group(0) }, 1);
    (1..=weight).for_each(|index| write_padded(output, get_group(index), 4));
    if scale > 0 {
        output.push('.');
        let end = output.len() + scale;
        (weight + 1..).take(scale.div_ceil(4)).for_each(|index| write_padded(output, get_group(index), 4));
        output.truncate(end);
    }
}

fn format_time(output: &mut String, micros: i64) {
    let (seconds, nanos) = ((micros / 1_000_000) as u32, (micros % 1_000_000) as u32 * 1000);
    datetime::write_time(output, seconds / 3600, (seconds / 60 % 60) as u8, (seconds % 60) as u8, nanos);
}

/// `offset` is the time since `EPOCH`: in days for a date, and otherwise in microseconds.
fn format_datetime(output: &mut String, data_type: DataType, offset: i64) {
    let (days, infinity) = match data_type {
        DataType::Date => (offset, i32::MAX.into()),
        _ => (offset.div_euclid(MICROS_PER_DAY), i64::MAX),
    };
    if offset == infinity || offset == -infinity - 1 {
        return output.push_str(if offset > 0 { "infinity" } else { "-infinity" });
    }
    let date_in_cycle = EPOCH + SignedDuration::from_hours(24 * days.rem_euclid(DAYS_PER_400_YEARS));
    let year = i64::from(date_in_cycle.year()) + 400 * days.div_euclid(DAYS_PER_400_YEARS);
    let year_of_era = if year > 0 { year } else { 1 - year };
    datetime::write_date(output, year_of_era as u32, date_in_cycle.month() as u8, date_in_cycle.day() as u8);
    if data_type != DataType::Date {
        output.push(' ');
        format_time(output, offset.rem_euclid(MICROS_PER_DAY));
    }
    output.push_str(if matches!(data_type, DataType::Instant { .. }) { datetime::UTC_SUFFIX } else { "" });
    output.push_str(if year > 0 { "" } else { " BC" });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::Value::{Float, Int, Null, Text};

    #[test]
    fn values_survive_a_round_trip() {
        let (timestamp, instant) = (DataType::DateTime { precision: 6 }, DataType::Instant { precision: 6 });
        let cases: [(&str, DataType, &[Value]); 8] = [
            ("smallint", DataType::signed_int(16), &[Int(-32768), Null]),
            ("real", DataType::Float { bits: 32 }, &[Float(0.1)]),
            ("numeric", DataType::Decimal(None), &["0", "-0.00001", "12345.60", "NaN", "-Infinity"].map(Text)),
            ("date", DataType::Date, &["1999-12-31", "0044-03-15 BC", "12345-01-01", "infinity"].map(Text)),
            ("time", DataType::Time { precision: 6 }, &["23:59:59.000001", "24:00:00"].map(Text)),
            ("timestamp", timestamp, &["1969-12-31 23:59:59.5", "-infinity"].map(Text)),
            ("timestamptz", instant, &[Text("2020-02-29 09:05:00+00:00")]),
            ("jsonb", DataType::Json, &[Text("[1]")]),
        ];
        for (native_type, data_type, values) in cases {
            let columns = [Column::new("c", data_type).with_native_type(Dialect::Postgres, native_type)];
            let encodings = [Encoding::for_column(&columns[0]).unwrap()];
            for value in values {
                let (mut encoded, mut decoded) = (Vec::new(), Batch::new(1));
                encode_batch(&mut encoded, &Batch::from_rows(&[[*value]]), &columns, &encodings).unwrap();
                decode_row(&columns, &encoded, &mut decoded).unwrap();
                assert_eq!(decoded.value(0, 0), *value);
                assert_eq!(decode_row(&columns, &encoded[..encoded.len() - 1], &mut decoded), None);
            }
        }
    }
}
