//! Parses, compares and formats numbers as decimal digits, so that they are never rounded.

use core::fmt::NumBuffer;
use std::fmt::Write;

/// Exceeds the range of every database's decimal type.
const MAX_EXPONENT: u32 = 1 << 18;

/// A finite decimal number that borrows the text it was parsed from.
#[derive(Debug, Clone, Copy)]
pub struct DecimalView<'a> {
    is_negative: bool,
    /// The significant digits, without leading or trailing zeros. May contain the decimal point.
    digits: &'a str,
    /// The number of significant digits, which is 0 for the number zero.
    digit_count: i32,
    /// The power of ten of the last significant digit.
    exponent: i32,
    /// The text has no exponent, plus sign, or leading or trailing point, so every target accepts it unchanged.
    pub is_plain: bool,
}

impl<'a> DecimalView<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mut point, mut first_nonzero, mut last_nonzero, mut end) = (None, None, 0, unsigned.len());
        for (index, byte) in unsigned.bytes().enumerate() {
            match byte {
                b'0' => {}
                b'1'..=b'9' => (first_nonzero, last_nonzero) = (first_nonzero.or(Some(index)), index),
                b'.' if point.is_none() => point = Some(index),
                b'e' | b'E' => {
                    end = index;
                    break;
                }
                _ => return None,
            }
        }
        let explicit_exponent = unsigned.get(end + 1..).map_or(Some(0), |digits| digits.parse::<i32>().ok())?;
        if end == usize::from(point.is_some()) || explicit_exponent.unsigned_abs() > MAX_EXPONENT {
            return None;
        }
        let point = point.unwrap_or(end);
        let is_plain = end == unsigned.len() && !text.starts_with('+') && point > 0 && point + 1 != end;
        let Some(first_nonzero) = first_nonzero else {
            return Some(Self { is_negative: false, digits: "", digit_count: 0, exponent: 0, is_plain });
        };
        let digit_count =
            (last_nonzero + 1 - first_nonzero - usize::from(first_nonzero < point && point < last_nonzero)) as i32;
        let exponent = explicit_exponent + point as i32 - last_nonzero as i32 - i32::from(last_nonzero < point);
        Some(Self {
            is_negative: text.starts_with('-'),
            digits: &unsigned[first_nonzero..=last_nonzero],
            digit_count,
            exponent,
            is_plain,
        })
    }

    fn significant_digits(&self) -> impl Iterator<Item = char> {
        self.digits.chars().filter(|digit| *digit != '.')
    }

    pub fn fits_scale(&self, scale: i16) -> bool {
        self.digit_count == 0 || -self.exponent <= i32::from(scale)
    }

    pub fn fits_precision(&self, precision: u16, scale: i16) -> bool {
        self.digit_count == 0 || self.digit_count + self.exponent <= i32::from(precision) - i32::from(scale)
    }

    /// Returns `None` if the number has a fractional part or overflows `i128`.
    pub fn to_integer(self) -> Option<i128> {
        let sign = if self.is_negative { -1 } else { 1 };
        let append_digit =
            |sum: i128, digit: char| sum.checked_mul(10)?.checked_add(sign * i128::from(digit as u8 - b'0'));
        self.significant_digits()
            .try_fold(0, append_digit)?
            .checked_mul(10i128.checked_pow(self.exponent.try_into().ok()?)?)
    }

    /// Appends the number without an exponent or redundant zeros.
    pub fn write(&self, output: &mut String) {
        let integer_digit_count = self.digit_count + self.exponent;
        let repeat_zero = |count: i32| std::iter::repeat_n('0', count.max(0) as usize);
        output.extend(self.is_negative.then_some('-'));
        output.extend((integer_digit_count <= 0).then_some('0'));
        output.extend(
            self.significant_digits().take(integer_digit_count.max(0) as usize).chain(repeat_zero(self.exponent)),
        );
        if self.exponent < 0 {
            output.push('.');
            output.extend(
                repeat_zero(-integer_digit_count)
                    .chain(self.significant_digits().skip(integer_digit_count.max(0) as usize)),
            );
        }
    }
}

impl PartialEq for DecimalView<'_> {
    fn eq(&self, other: &Self) -> bool {
        (self.is_negative, self.exponent) == (other.is_negative, other.exponent)
            && self.significant_digits().eq(other.significant_digits())
    }
}

/// Returns the shortest text that parses back to `number`.
pub fn format_float(number: f64, buffer: &mut zmij::Buffer) -> &str {
    match number {
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ => buffer.format(number),
    }
}

/// Parses `text` as a double. Returns `None` if formatting that double would not reproduce the number.
pub fn parse_exact_float(text: &str) -> Option<f64> {
    let number: f64 = text.parse().ok()?;
    let Some(decimal) = DecimalView::parse(text) else { return (!number.is_finite()).then_some(number) };
    let is_same_integer = || number.abs() < 1e38 && decimal.to_integer() == Some(number as i128);
    (DecimalView::parse(zmij::Buffer::new().format(number)) == Some(decimal) || is_same_integer()).then_some(number)
}

/// Returns the double with the same shortest representation as `single`: 0.1 rather than 0.10000000149011612.
pub fn widen_f32(single: f32) -> f64 {
    let shortest = zmij::Buffer::new().format(single).parse::<f64>().ok();
    shortest.filter(|double| *double as f32 == single).unwrap_or(single.into())
}

/// Appends the shortest text without an exponent that parses back to `number`.
pub fn write_decimal(output: &mut String, number: f64) {
    let _ = write!(output, "{number}");
}

/// Appends `value`, padded with leading zeros to at least `width` digits.
#[inline]
pub fn write_padded(output: &mut String, value: u32, width: usize) {
    let mut buffer = NumBuffer::new();
    let digits = value.format_into(&mut buffer);
    (digits.len()..width).for_each(|_| output.push('0'));
    digits.bytes().for_each(|digit| output.push(char::from(digit & 0x7f)));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_decimal(text: &str) -> DecimalView<'_> {
        DecimalView::parse(text).unwrap()
    }

    #[test]
    fn decimal_is_written_without_exponent_or_redundant_zeros() {
        for (text, expected) in [
            ("001.500", "1.5"),
            ("-1.25e-3", "-0.00125"),
            ("+12E3", "12000"),
            (".5", "0.5"),
            ("5.", "5"),
            ("-0.0", "0"),
        ] {
            let mut output = String::new();
            parse_decimal(text).write(&mut output);
            assert_eq!(output, expected);
            assert_eq!(parse_decimal(text), parse_decimal(expected));
        }
    }

    #[test]
    fn malformed_decimal_is_rejected() {
        for text in ["", ".", "-", "e5", "1e", "1.2.3", " 1", "0x10", "NaN", "1e999999"] {
            assert!(DecimalView::parse(text).is_none(), "{text}");
        }
    }

    #[test]
    fn precision_and_scale_ignore_trailing_zeros() {
        let decimal = parse_decimal("123.4500");
        assert!(decimal.fits_scale(2) && !decimal.fits_scale(1));
        assert!(decimal.fits_precision(5, 2) && !decimal.fits_precision(4, 2));
        assert!(parse_decimal("1200").fits_scale(-2));
    }

    #[test]
    fn integer_conversion_rejects_fractions_and_overflow() {
        assert_eq!(parse_decimal("-1.20e2").to_integer(), Some(-120));
        assert_eq!(parse_decimal(&i128::MIN.to_string()).to_integer(), Some(i128::MIN));
        assert_eq!(parse_decimal("1.5").to_integer(), None);
        assert_eq!(parse_decimal("1e39").to_integer(), None);
    }

    #[test]
    fn float_parsing_rejects_rounding() {
        assert_eq!(parse_exact_float("0.10"), Some(0.1));
        assert_eq!(parse_exact_float("9223372036854775808"), Some(2f64.powi(63)));
        assert_eq!(parse_exact_float("-Infinity"), Some(f64::NEG_INFINITY));
        assert_eq!(parse_exact_float("9007199254740993"), None);
        assert_eq!(parse_exact_float("1e400"), None);
    }

    #[test]
    fn widened_f32_keeps_its_shortest_representation() {
        assert_eq!(widen_f32(0.1), 0.1);
        assert!(widen_f32(f32::NAN).is_nan());
    }
}
