//! Converts a source value to the type of a target column, and rejects any conversion that would change the value.

use core::fmt::NumBuffer;
use std::borrow::Cow;

use jiff::SignedDuration;
use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;

use super::batch::Value;
use super::column::{Column, DataType, TypeCapabilities};
use super::datetime::{self, ParsedDateTime, UTC_SUFFIX};
use super::number::{self, DecimalView};

/// Why a value was rejected. It completes a sentence whose subject is the value.
pub type RejectionReason = Cow<'static, str>;
type Conversion<'a> = Result<Value<'a>, RejectionReason>;

const WOULD_BE_ROUNDED: &str = "would be rounded";
const OUT_OF_RANGE: &str = "is out of range";
const TOO_LONG: &str = "is too long";
const NOT_A_NUMBER: &str = "is not a number";
const UNSUPPORTED_VALUE: &str = "is not supported by the target";

const DATE_LENGTH: usize = "2020-08-31".len();
const DATETIME_LENGTH: usize = "2020-08-31 09:05:00".len();

pub struct ValueConverter {
    pub capabilities: TypeCapabilities,
    /// The zone in which timestamps without an offset are interpreted. `None` is UTC.
    pub source_time_zone: Option<TimeZone>,
    /// The zone in which instants are written as timestamps without an offset. `None` is UTC.
    pub target_time_zone: Option<TimeZone>,
}

impl ValueConverter {
    /// Converts `value` for the column `target`. If the result is new text, it borrows from `scratch`.
    #[inline]
    pub fn convert<'a>(
        &self,
        value: Value<'a>,
        source_type: DataType,
        target: &Column,
        scratch: &'a mut String,
    ) -> Conversion<'a> {
        scratch.clear();
        match (target.data_type, value) {
            (_, Value::Null) if target.is_nullable => Ok(value),
            (_, Value::Null) => Err("is not allowed".into()),
            (DataType::Any | DataType::NumericAffinity, Value::Float(number)) => self.convert_float(number, 64),
            (DataType::NumericAffinity, Value::Int(_) | Value::Bytes(_)) => Ok(value),
            (DataType::Any, _) | (DataType::Bool, Value::Int(0 | 1)) => Ok(value),
            (DataType::Int { bits, is_signed }, Value::Int(number)) => {
                convert_integer(number.into(), bits, is_signed, scratch)
            }
            (DataType::Float { bits }, Value::Float(number)) => self.convert_float(number, bits),
            (DataType::Bytes { max_length, is_padded }, Value::Bytes(bytes)) => {
                self.check_bytes(bytes, max_length, is_padded)
            }
            (_, Value::Text(text)) => self.convert_text(text, target, scratch),
            _ => self.convert_via_text(value, source_type, target, scratch),
        }
    }

    /// Formats `value` as text, and converts that text.
    fn convert_via_text<'a>(
        &self,
        value: Value,
        source_type: DataType,
        target: &Column,
        scratch: &'a mut String,
    ) -> Conversion<'a> {
        let (mut integer_buffer, mut float_buffer) = (NumBuffer::new(), zmij::Buffer::new());
        let is_bool_to_text =
            source_type == DataType::Bool && matches!(target.data_type, DataType::Text { .. } | DataType::Json);
        let text = match value {
            Value::Int(flag @ (0 | 1)) if is_bool_to_text => ["false", "true"][flag as usize],
            Value::Int(number) => number.format_into(&mut integer_buffer),
            Value::Float(number) => number::format_float(number, &mut float_buffer),
            Value::Bytes(bytes) => str::from_utf8(bytes)
                .map_err(|_| "is not UTF-8 text; `into.source_encoding` can name another encoding")?,
            Value::Text(text) => text,
            Value::Null => return Ok(Value::Null),
        };
        // The converted value borrows from local buffers, so it is copied to `scratch`.
        Ok(match self.convert_text(text, target, &mut String::new())? {
            Value::Text(converted) => {
                scratch.push_str(converted);
                Value::Text(scratch)
            }
            Value::Bytes(_) => {
                scratch.push_str(text);
                Value::Bytes(scratch.as_bytes())
            }
            Value::Int(number) => Value::Int(number),
            Value::Float(number) => Value::Float(number),
            Value::Null => Value::Null,
        })
    }

    fn convert_text<'a>(&self, text: &'a str, target: &Column, scratch: &'a mut String) -> Conversion<'a> {
        match target.data_type {
            DataType::Bool => convert_boolean(text),
            DataType::Int { bits, is_signed } => {
                let decimal = DecimalView::parse(text).ok_or(NOT_A_NUMBER)?;
                let reason = if decimal.fits_scale(0) { OUT_OF_RANGE } else { WOULD_BE_ROUNDED };
                convert_integer(decimal.to_integer().ok_or(reason)?, bits, is_signed, scratch)
            }
            DataType::Float { bits } => {
                let get_reason = || if DecimalView::parse(text).is_some() { WOULD_BE_ROUNDED } else { NOT_A_NUMBER };
                self.convert_float(number::parse_exact_float(text).ok_or_else(get_reason)?, bits)
            }
            DataType::Decimal(precision_and_scale) => self.convert_decimal(text, precision_and_scale, scratch),
            DataType::Text { max_chars, max_bytes, is_padded } => {
                let exceeds_bytes = |limit: u32| text.len() > limit as usize;
                // Text has no more characters than bytes, so short text needs no character count.
                let exceeds_chars = |limit: u32| exceeds_bytes(limit) && text.chars().count() > limit as usize;
                if max_bytes.is_some_and(exceeds_bytes) || max_chars.is_some_and(exceeds_chars) {
                    return Err(TOO_LONG.into());
                } else if is_padded && text.ends_with(' ') {
                    return Err("would lose its trailing spaces".into());
                }
                self.check_text(text)
            }
            DataType::Bytes { max_length, is_padded } => self.check_bytes(text.as_bytes(), max_length, is_padded),
            DataType::Time { precision } => self.convert_time(text, precision, scratch),
            DataType::Date | DataType::DateTime { .. } | DataType::Instant { .. } => {
                self.convert_datetime(text, target, scratch)
            }
            DataType::Json if !self.capabilities.exact_json_numbers && has_inexact_number(text) => {
                Err("contains a number that would be rounded".into())
            }
            DataType::NumericAffinity => {
                let trimmed = text.trim_ascii();
                match DecimalView::parse(trimmed).map(|decimal| decimal.to_integer().map(i64::try_from)) {
                    None => Ok(Value::Text(text)),
                    Some(Some(Ok(number))) => Ok(Value::Int(number)),
                    Some(_) => Ok(Value::Float(number::parse_exact_float(trimmed).ok_or(WOULD_BE_ROUNDED)?)),
                }
            }
            DataType::Other if target.allowed_values.as_ref().is_some_and(|allowed| !allowed.contains(text)) => {
                Err("is not one of the column's values".into())
            }
            DataType::Uuid | DataType::Json | DataType::Other | DataType::Any => self.check_text(text),
        }
    }

    fn check_text<'a>(&self, text: &'a str) -> Conversion<'a> {
        if !self.capabilities.nul_in_text && memchr::memchr(0, text.as_bytes()).is_some() {
            return Err("contains a NUL character, which the target cannot store".into());
        }
        self.check_empty(Value::Text(text), text.len())
    }

    fn check_bytes<'a>(&self, bytes: &'a [u8], max_length: Option<u32>, is_padded: bool) -> Conversion<'a> {
        match max_length.map(|length| length as usize) {
            Some(length) if bytes.len() > length => Err(TOO_LONG.into()),
            Some(length) if bytes.len() < length && is_padded => Err("would be padded".into()),
            _ => self.check_empty(Value::Bytes(bytes), bytes.len()),
        }
    }

    fn check_empty<'a>(&self, value: Value<'a>, length: usize) -> Conversion<'a> {
        if length == 0 && !self.capabilities.empty_values { Err("would become NULL".into()) } else { Ok(value) }
    }

    fn convert_float(&self, number: f64, bits: u8) -> Conversion<'static> {
        let TypeCapabilities { nan_floats, infinite_floats, .. } = self.capabilities;
        if (number.is_nan() && !nan_floats) || (number.is_infinite() && !infinite_floats) {
            return Err(UNSUPPORTED_VALUE.into());
        } else if bits == 64 || number.is_nan() {
            return Ok(Value::Float(number));
        }
        let single = number as f32;
        let is_exact = f64::from(single) == number || number::widen_f32(single) == number;
        if is_exact { Ok(Value::Float(single.into())) } else { Err(WOULD_BE_ROUNDED.into()) }
    }

    fn convert_decimal<'a>(
        &self,
        text: &'a str,
        precision_and_scale: Option<(u16, i16)>,
        scratch: &'a mut String,
    ) -> Conversion<'a> {
        let Some(decimal) = DecimalView::parse(text) else {
            return match text {
                "NaN" | "Infinity" | "-Infinity" if self.capabilities.non_finite_decimals => Ok(Value::Text(text)),
                "NaN" | "Infinity" | "-Infinity" => Err(UNSUPPORTED_VALUE.into()),
                _ => Err(NOT_A_NUMBER.into()),
            };
        };
        match precision_and_scale {
            Some((_, scale)) if !decimal.fits_scale(scale) => Err(WOULD_BE_ROUNDED.into()),
            Some((precision, scale)) if !decimal.fits_precision(precision, scale) => Err(OUT_OF_RANGE.into()),
            // Zeros beyond the scale must be removed, because MySQL warns about every digit that it drops.
            Some((_, scale)) if decimal.is_plain && get_fraction_digits(text).len() <= scale.max(0) as usize => {
                Ok(Value::Text(text))
            }
            None if decimal.is_plain => Ok(Value::Text(text)),
            _ => {
                decimal.write(scratch);
                Ok(Value::Text(scratch))
            }
        }
    }

    fn convert_time<'a>(&self, text: &'a str, precision: u8, scratch: &'a mut String) -> Conversion<'a> {
        if get_fraction_digits(text).trim_end_matches('0').len() > precision.into() {
            return Err(WOULD_BE_ROUNDED.into());
        }
        if let Some((time, [])) = datetime::parse_time_prefix(text.as_bytes()) {
            datetime::write_civil_time(scratch, time);
            return Ok(Value::Text(scratch));
        }
        let is_duration =
            text.contains(':') && text.bytes().all(|byte| byte.is_ascii_digit() || b"-:.".contains(&byte));
        let is_supported = (is_duration && self.capabilities.extended_times)
            || (text == "24:00:00" && self.capabilities.extended_dates);
        if is_supported { Ok(Value::Text(text)) } else { Err("is not a time of day".into()) }
    }

    fn convert_datetime<'a>(&self, text: &'a str, target: &Column, scratch: &'a mut String) -> Conversion<'a> {
        let Some(parsed) = ParsedDateTime::parse(text) else { return self.check_special_date(text, target.data_type) };
        let (precision, is_instant) = match target.data_type {
            DataType::DateTime { precision } => (precision, false),
            DataType::Instant { precision } => (precision, true),
            _ => (0, false),
        };
        let civil = self.convert_time_zone(parsed, is_instant)?;
        if target.data_type == DataType::Date && civil.time() != Time::midnight() {
            return Err("would lose its time of day".into());
        } else if civil.subsec_nanosecond() % 10i32.pow(9u32.saturating_sub(precision.into())) != 0 {
            return Err(WOULD_BE_ROUNDED.into());
        }
        let formatted = if parsed.is_canonical && !is_instant && (text.len() == DATETIME_LENGTH || !text.ends_with('0'))
        {
            text
        } else {
            datetime::write_datetime(scratch, civil);
            scratch.push_str(if is_instant { UTC_SUFFIX } else { "" });
            scratch
        };
        let formatted = if target.data_type == DataType::Date { &formatted[..DATE_LENGTH] } else { formatted };
        match target.range {
            Some((min, max)) if formatted < min || formatted > max => Err(OUT_OF_RANGE.into()),
            _ => Ok(Value::Text(formatted)),
        }
    }

    /// Returns `parsed` in UTC if `is_target_instant`, and otherwise as a local time in `self.target_time_zone`.
    fn convert_time_zone(&self, parsed: ParsedDateTime, is_target_instant: bool) -> Result<DateTime, RejectionReason> {
        let add_seconds = |civil: DateTime, seconds: i32| {
            let shifted = civil.checked_add(SignedDuration::from_secs(seconds.into())).ok();
            shifted.filter(|civil| civil.year() > 0).ok_or(OUT_OF_RANGE)
        };
        let to_unambiguous_timestamp = |zone: &TimeZone, civil: DateTime| {
            zone.to_ambiguous_timestamp(civil).unambiguous().map_err(|_| {
                let name = zone.iana_name().unwrap_or_default();
                format!(
                    "is ambiguous or does not exist in {name}; `into.timezone` sets the zone of times without an offset"
                )
            })
        };
        match (parsed.offset_seconds, if is_target_instant { &self.source_time_zone } else { &self.target_time_zone }) {
            (None, Some(zone)) if is_target_instant => {
                Ok(TimeZone::UTC.to_datetime(to_unambiguous_timestamp(zone, parsed.civil)?))
            }
            (None, _) | (Some(0), None) => Ok(parsed.civil),
            (Some(offset), Some(zone)) if !is_target_instant => {
                let utc = add_seconds(parsed.civil, -offset)?;
                let timestamp = TimeZone::UTC.to_timestamp(utc).map_err(|_| OUT_OF_RANGE)?;
                // Adding zero rejects a year before 1.
                let local = add_seconds(zone.to_datetime(timestamp), 0)?;
                to_unambiguous_timestamp(zone, local)?;
                Ok(local)
            }
            (Some(offset), _) => Ok(add_seconds(parsed.civil, -offset)?),
        }
    }

    /// Checks a date that only PostgreSQL or only MySQL can store. It is passed on as text, so it must already have the
    /// format of `target_type`.
    fn check_special_date<'a>(&self, text: &'a str, target_type: DataType) -> Conversion<'a> {
        let year_digit_count = text.bytes().take_while(u8::is_ascii_digit).count();
        let starts_with_year = year_digit_count >= 4 && text[year_digit_count..].starts_with('-');
        let is_infinite = matches!(text, "infinity" | "-infinity");
        let is_extended = is_infinite || (starts_with_year && (year_digit_count > 4 || text.ends_with(" BC")));
        if !is_extended && !starts_with_year {
            return Err("is not a date such as 2020-08-31 or 2020-08-31 09:05:00".into());
        }
        let has_target_format = match target_type {
            DataType::DateTime { precision } | DataType::Instant { precision }
                if get_fraction_digits(text).len() > precision.into() =>
            {
                false
            }
            DataType::DateTime { .. } => !text.contains(UTC_SUFFIX),
            DataType::Instant { .. } => text.contains(UTC_SUFFIX),
            _ => !text.contains(':'),
        };
        let is_supported = if is_extended { self.capabilities.extended_dates } else { self.capabilities.zero_dates };
        match text {
            _ if is_supported && (has_target_format || is_infinite) => Ok(Value::Text(text)),
            "0000-00-00 00:00:00" | "0000-00-00 00:00:00+00:00" | "0000-00-00" if is_supported => {
                Ok(Value::Text("0000-00-00"))
            }
            _ => Err(UNSUPPORTED_VALUE.into()),
        }
    }
}

/// Returns the digits after the last decimal point in `text`.
fn get_fraction_digits(text: &str) -> &str {
    let after_point = text.bytes().rposition(|byte| byte == b'.').map_or("", |point| &text[point + 1..]);
    &after_point[..after_point.bytes().take_while(u8::is_ascii_digit).count()]
}

fn convert_boolean(text: &str) -> Conversion<'static> {
    let matches_any = |words: [&str; 2]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    match DecimalView::parse(text).and_then(|decimal| decimal.to_integer()) {
        Some(flag @ (0 | 1)) => Ok(Value::Int(flag as i64)),
        _ if matches_any(["t", "true"]) => Ok(Value::Int(1)),
        _ if matches_any(["f", "false"]) => Ok(Value::Int(0)),
        _ => Err("is neither true nor false".into()),
    }
}

#[inline]
fn convert_integer(number: i128, bits: u8, is_signed: bool, scratch: &mut String) -> Conversion<'_> {
    let high_bits = number >> (bits - u8::from(is_signed)).min(127);
    if high_bits != 0 && !(is_signed && high_bits == -1) {
        return Err(OUT_OF_RANGE.into());
    }
    Ok(i64::try_from(number).map(Value::Int).unwrap_or_else(|_| {
        scratch.push_str(number.format_into(&mut NumBuffer::new()));
        Value::Text(scratch)
    }))
}

/// Whether `json` contains a number that is exactly representable neither as a 64-bit integer nor as a double.
fn has_inexact_number(json: &str) -> bool {
    let (mut is_in_string, mut is_escaped) = (false, false);
    let is_delimiter = |c: char| {
        let was_escaped = std::mem::replace(&mut is_escaped, false);
        is_escaped = c == '\\' && !was_escaped;
        is_in_string ^= c == '"' && !was_escaped;
        is_in_string || !(c.is_ascii_digit() || "+-.eE".contains(c))
    };
    json.split(is_delimiter).filter(|token| DecimalView::parse(token).is_some()).any(|number| {
        number.parse::<i64>().is_err() && number.parse::<u64>().is_err() && number::parse_exact_float(number).is_none()
    })
}

#[cfg(test)]
mod tests {
    use DataType as Type;
    use Value::{Bytes, Float, Int, Null, Text};

    use super::*;

    const PERMISSIVE: ValueConverter =
        ValueConverter { capabilities: TypeCapabilities::ALL, source_time_zone: None, target_time_zone: None };

    #[track_caller]
    fn assert_conversions(converter: &ValueConverter, cases: &[(Value, DataType, Result<Value, &str>)]) {
        for (value, target_type, expected) in cases {
            let mut scratch = String::new();
            let actual = converter.convert(*value, Type::Any, &Column::new("c", *target_type), &mut scratch);
            let is_expected = match (&actual, expected) {
                (Ok(actual), Ok(expected)) => actual == expected,
                (Err(actual), Err(expected)) => actual.contains(expected),
                _ => false,
            };
            assert!(is_expected, "{value} as {target_type:?}: expected {expected:?}, got {actual:?}");
        }
    }

    #[test]
    fn numbers_convert_exactly_or_are_rejected() {
        let (money, unsigned) = (Type::Decimal(Some((5, 2))), Type::Int { bits: 64, is_signed: false });
        assert_conversions(
            &PERMISSIVE,
            &[
                (Int(-128), Type::signed_int(8), Ok(Int(-128))),
                (Int(128), Type::signed_int(8), Err(OUT_OF_RANGE)),
                (Int(-1), unsigned, Err(OUT_OF_RANGE)),
                (Text("18446744073709551615"), unsigned, Ok(Text("18446744073709551615"))),
                (Float(1.5), Type::BIGINT, Err(WOULD_BE_ROUNDED)),
                (Text("1.500"), money, Ok(Text("1.5"))),
                (Text("1.005"), money, Err(WOULD_BE_ROUNDED)),
                (Int(1000), money, Err(OUT_OF_RANGE)),
                (Float(0.1), Type::Float { bits: 32 }, Ok(Float(0.1f32.into()))),
                (Float(0.123456789), Type::Float { bits: 32 }, Err(WOULD_BE_ROUNDED)),
                (Text(" 7 "), Type::NumericAffinity, Ok(Int(7))),
                (Text("TRUE"), Type::Bool, Ok(Int(1))),
            ],
        );
    }

    #[test]
    fn length_limits_count_characters_or_bytes() {
        let text_type = |max_chars, max_bytes, is_padded| Type::Text { max_chars, max_bytes, is_padded };
        assert_conversions(
            &PERMISSIVE,
            &[
                (Text("茶茶"), text_type(Some(2), None, false), Ok(Text("茶茶"))),
                (Text("茶茶"), text_type(None, Some(5), false), Err(TOO_LONG)),
                (Text("a "), text_type(Some(3), None, true), Err("trailing spaces")),
                (Bytes(b"\xff"), Type::TEXT, Err("not UTF-8")),
                (Bytes(b"a"), Type::Bytes { max_length: Some(2), is_padded: true }, Err("padded")),
                (Null, Type::TEXT, Ok(Null)),
            ],
        );
    }

    #[test]
    fn timestamps_convert_through_the_configured_zone() {
        let (local, instant) = (Type::DateTime { precision: 3 }, Type::Instant { precision: 3 });
        assert_conversions(
            &ValueConverter {
                source_time_zone: TimeZone::get("Europe/Berlin").ok(),
                target_time_zone: TimeZone::get("Europe/Berlin").ok(),
                ..PERMISSIVE
            },
            &[
                (Text("2020-08-31 09:05:00"), instant, Ok(Text("2020-08-31 07:05:00+00:00"))),
                (Text("2020-08-31T07:05:00.50Z"), local, Ok(Text("2020-08-31 09:05:00.5"))),
                (Text("2027-10-31 02:30:00"), instant, Err("Europe/Berlin")),
                (Text("2020-08-31 09:05:00.0005"), local, Err(WOULD_BE_ROUNDED)),
                (Text("2020-08-31 00:00:01"), Type::Date, Err("time of day")),
            ],
        );
    }

    #[test]
    fn special_values_require_the_capability() {
        let strict = ValueConverter { capabilities: TypeCapabilities::default(), ..PERMISSIVE };
        for (value, target_type) in [
            (Text("a\0"), Type::TEXT),
            (Text(""), Type::TEXT),
            (Float(f64::INFINITY), Type::DOUBLE),
            (Text("NaN"), Type::Decimal(None)),
            (Text("0044-03-15 BC"), Type::Date),
            (Text("0000-00-00"), Type::Date),
            (Text("-838:59:59"), Type::Time { precision: 0 }),
            (Text("[0.12345678901234567890]"), Type::Json),
        ] {
            assert_conversions(&PERMISSIVE, &[(value, target_type, Ok(value))]);
            assert_conversions(&strict, &[(value, target_type, Err(""))]);
        }
        assert!(!has_inexact_number(r#"["\" 0.12345678901234567890"]"#));
    }
}
