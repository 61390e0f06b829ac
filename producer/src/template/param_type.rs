//! Parameter types, and the conversion of a given value to the one spelling that its type has for it.

use std::fmt;

use jiff::civil::Date;
use serde::Deserialize;
use serde_json::value::RawValue;
use shared::error::ValidationError;
use shared::text::truncate;

use super::param_value::{ParamValue, Scalar};

/// Limits the number of zeros that an exponent expands to.
const MAX_EXPONENT: i32 = 400;
const MAX_EXCERPT_BYTES: usize = 60;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ParamType {
    Single(ScalarType),
    /// Without an item type, each item keeps the type that it was given with.
    List(Option<ScalarType>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ScalarType {
    Text,
    Number,
    /// A number that is always written with a decimal point, so that SQL does not divide by it as by an integer.
    #[serde(skip)]
    Decimal,
    Boolean,
    Date,
}

impl ParamType {
    /// Converts `value` to this type. Equal values give identical results, however they were written.
    pub(super) fn coerce_value(self, value: &ParamValue) -> Result<ParamValue, ValidationError> {
        let (item_type, items) = match (self, value) {
            (Self::Single(scalar_type), ParamValue::Single(scalar)) => {
                return scalar_type.coerce_scalar(scalar).map(ParamValue::Single);
            }
            (Self::Single(scalar_type), ParamValue::List(_)) => {
                return Err(ValidationError(format!("expected {}, found a list", scalar_type.describe())));
            }
            (Self::List(item_type), ParamValue::Single(Scalar::Text(text))) => (item_type, parse_list(text)?),
            (Self::List(item_type), _) => (item_type, value.items().to_vec()),
        };
        let Some(item_type) = item_type else { return Ok(ParamValue::List(items)) };
        items.iter().map(|item| item_type.coerce_scalar(item)).collect::<Result<_, _>>().map(ParamValue::List)
    }

    /// Returns text that every parameter of this type accepts.
    pub fn get_sample_text(self) -> &'static str {
        if matches!(self, Self::Single(ScalarType::Date) | Self::List(Some(ScalarType::Date))) {
            "2000-01-01"
        } else {
            "1"
        }
    }
}

/// Writes the value of a declaration's `type`.
impl fmt::Display for ParamType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Single(ScalarType::Text) => "text",
            Self::Single(ScalarType::Number | ScalarType::Decimal) => "number",
            Self::Single(ScalarType::Boolean) => "boolean",
            Self::Single(ScalarType::Date) => "date",
            Self::List(_) => "list",
        })
    }
}

impl ScalarType {
    fn coerce_scalar(self, scalar: &Scalar) -> Result<Scalar, ValidationError> {
        let text = scalar.as_str().trim();
        let coerced = match self {
            Self::Text => Some(Scalar::Text(scalar.as_str().to_owned())),
            Self::Number => normalize_number(text).map(Scalar::Number),
            Self::Decimal => normalize_number(text)
                .map(|digits| Scalar::Number(if digits.contains('.') { digits } else { digits + ".0" })),
            Self::Boolean => match text.to_ascii_lowercase().as_str() {
                "true" | "1" => Some(Scalar::Boolean(true)),
                "false" | "0" => Some(Scalar::Boolean(false)),
                _ => None,
            },
            // The length excludes a time of day, which the parser would drop.
            Self::Date => (text.parse::<Date>().ok())
                .filter(|date| text.len() <= "2000-01-01".len() && date.year() > 0)
                .map(|date| Scalar::Text(date.to_string())),
        };
        coerced.ok_or_else(|| {
            ValidationError(format!("expected {}, found `{}`", self.describe(), truncate(text, MAX_EXCERPT_BYTES)))
        })
    }

    fn describe(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Number | Self::Decimal => "a number",
            Self::Boolean => "`true` or `false`",
            Self::Date => "a date such as 2020-08-31",
        }
    }
}

/// Parses a JSON array, without rounding its numbers, or splits `text` at commas.
fn parse_list(text: &str) -> Result<Vec<Scalar>, ValidationError> {
    if !text.trim_start().starts_with('[') {
        return Ok(text.split(',').map(|item| Scalar::from_text(item.trim().to_owned())).collect());
    }
    let build_error = |error: serde_json::Error| ValidationError(format!("invalid JSON list: {error}"));
    let parse_item = |item: &RawValue| match item.get() {
        digits if normalize_number(digits).is_some() => Ok(Scalar::Number(digits.to_owned())),
        json => Scalar::from_json(&serde_json::from_str(json).map_err(build_error)?),
    };
    serde_json::from_str::<Vec<&RawValue>>(text).map_err(build_error)?.into_iter().map(parse_item).collect()
}

/// Rewrites a decimal number without a plus sign, an exponent or redundant zeros, and without rounding it.
fn normalize_number(text: &str) -> Option<String> {
    let (sign, unsigned) = match text.strip_prefix('-') {
        Some(unsigned) => ("-", unsigned),
        None => ("", text.strip_prefix('+').unwrap_or(text)),
    };
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let exponent = exponent.parse().ok().filter(|exponent| (-MAX_EXPONENT..=MAX_EXPONENT).contains(exponent))?;
    let (integer, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [integer, fraction].concat();
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let padding = "0".repeat(exponent.unsigned_abs() as usize);
    let padded = [&*padding, &digits, &padding].concat();
    let (integer, fraction) = padded.split_at((padding.len() + integer.len()).checked_add_signed(exponent as isize)?);
    Some(match (integer.trim_start_matches('0'), fraction.trim_end_matches('0')) {
        ("", "") => "0".into(),
        (integer, "") => format!("{sign}{integer}"),
        ("", fraction) => format!("{sign}0.{fraction}"),
        (integer, fraction) => format!("{sign}{integer}.{fraction}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_number_has_one_normal_form() {
        for (expected, spellings) in [
            ("99.5", &["99.50", "+099.5", "9.95e1", "995E-1"][..]),
            ("100", &["100", "100.", "100.00", "1e2", "1e+2"]),
            ("-0.05", &["-.05", "-5e-2"]),
            ("0", &["-0", "0.0", "0e9"]),
            ("12345678901234567890.123456789", &["12345678901234567890.1234567890"]),
        ] {
            for text in spellings {
                assert_eq!(normalize_number(text).as_deref(), Some(expected), "{text}");
            }
        }
    }

    #[test]
    fn other_text_is_not_a_number() {
        for text in ["", ".", "-", "abc", "1,5", "1.2.3", "--1", "1e", "e1", "1e999", "NaN", "0x10", "1 2", "１"] {
            assert_eq!(normalize_number(text), None, "{text}");
        }
    }
}
