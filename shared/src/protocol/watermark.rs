//! The watermark that an incremental sync reports, and the ordering of watermark values.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

/// The maximum value that a run read from its watermark columns.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watermark {
    #[serde(rename = "type")]
    pub value_type: WatermarkType,
    /// A decimal number, verbatim text, or `2020-08-31[ 09:05:00[.5]]`, followed by `+00:00` for an instant.
    pub value: String,
}

impl Watermark {
    /// Returns false if the two watermarks have different types.
    pub fn is_before(&self, other: &Self) -> bool {
        self.value_type == other.value_type && self.value_type.compare(&self.value, &other.value).is_lt()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WatermarkType {
    Number,
    Text,
    /// A date, or a date and time without a time zone.
    Time,
    Instant,
}

impl WatermarkType {
    /// Compares two values of this type.
    pub fn compare(self, left: &str, right: &str) -> Ordering {
        if self != Self::Number {
            return left.cmp(right);
        }
        match (left.strip_prefix('-'), right.strip_prefix('-')) {
            (Some(left), Some(right)) => to_sort_key(right).cmp(&to_sort_key(left)),
            (Some(_), None) => Ordering::Less,
            (None, Some(_)) => Ordering::Greater,
            (None, None) => to_sort_key(left).cmp(&to_sort_key(right)),
        }
    }
}

/// Returns a key that orders unsigned decimals of any length numerically.
fn to_sort_key(decimal: &str) -> (usize, &str, &str) {
    let (integer, fraction) = decimal.split_once('.').unwrap_or((decimal, ""));
    let integer = integer.trim_start_matches('0');
    (integer.len(), integer, fraction.trim_end_matches('0'))
}

/// Returns the nanoseconds per unit if `number` is a Unix time in the years 2001 to 2286, counted in seconds,
/// milliseconds, microseconds or nanoseconds.
pub fn infer_epoch_unit_nanos(number: i128) -> Option<i128> {
    let exponent = number.checked_ilog10().filter(|exponent| [9, 12, 15, 18].contains(exponent))?;
    Some(10i128.pow(18 - exponent))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_compared_numerically_and_text_lexicographically() {
        let ascending =
            ["-10", "-9.5", "-9", "0", "0.09", "0.1", "9", "10", "100000000000000000000000000000000000000000"];
        assert!(ascending.is_sorted_by(|left, right| WatermarkType::Number.compare(left, right).is_lt()));
        assert!(WatermarkType::Number.compare("01.50", "1.5").is_eq());
        assert!(WatermarkType::Text.compare("10", "9").is_lt());
    }

    #[test]
    fn the_epoch_unit_follows_from_the_digit_count() {
        let units = [1_600_000_000, 1_600_000_000_000, 16_000_000_000, 0].map(infer_epoch_unit_nanos);
        assert_eq!(units, [Some(1_000_000_000), Some(1_000_000), None, None]);
    }
}
