//! Database-independent column types and column metadata.

use std::collections::BTreeSet;

use shared::sql::Dialect;

/// A column's type. Each variant names the [`Value`](super::Value) variant that represents it. A source may produce any
/// value for any type, as SQLite does, but a sink receives only the named variant or NULL.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DataType {
    /// `Int`, 0 or 1.
    Bool,
    /// `Int`, or `Text` of digits if the value exceeds `i64`. `bits` is at most 128.
    Int { bits: u8, is_signed: bool },
    /// `Float`. `bits` is 32 or 64.
    Float { bits: u8 },
    /// `Text` without an exponent, or `NaN` or `[-]Infinity`. The pair is the precision and scale, if declared.
    Decimal(Option<(u16, i16)>),
    /// `Text`. A padded column cannot store trailing spaces, and a source strips its padding.
    Text { max_chars: Option<u32>, max_bytes: Option<u32>, is_padded: bool },
    /// `Bytes`. A padded column accepts only values of exactly `max_length` bytes.
    Bytes { max_length: Option<u32>, is_padded: bool },
    /// `Text`: `2020-08-31`.
    Date,
    /// `Text`: `09:05:00[.5]`, with at most `precision` fractional digits.
    Time { precision: u8 },
    /// `Text`: `2020-08-31 09:05:00[.5]`, without a time zone.
    DateTime { precision: u8 },
    /// `Text`: `2020-08-31 09:05:00[.5]+00:00`, always in UTC.
    Instant { precision: u8 },
    /// `Text`.
    Uuid,
    /// `Text`.
    Json,
    /// `Text` in the server's own format, for arrays, intervals, network addresses and other types.
    Other,
    /// Any variant, except that numeric text is converted to a number. Only a SQLite target has this type.
    NumericAffinity,
    /// Any variant, unchanged from the source.
    Any,
}

impl DataType {
    pub const BIGINT: Self = Self::signed_int(64);
    pub const DOUBLE: Self = Self::Float { bits: 64 };
    pub const TEXT: Self = Self::Text { max_chars: None, max_bytes: None, is_padded: false };
    pub const BYTES: Self = Self::Bytes { max_length: None, is_padded: false };

    pub const fn signed_int(bits: u8) -> Self {
        Self::Int { bits, is_signed: true }
    }

    pub fn is_temporal(self) -> bool {
        matches!(self, Self::Date | Self::Time { .. } | Self::DateTime { .. } | Self::Instant { .. })
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub data_type: DataType,
    pub is_nullable: bool,
    /// The database that the column belongs to, and the column's type in that database's syntax.
    pub native: Option<(Dialect, String)>,
    /// Inclusive bounds for a date or timestamp, compared as text, if the type does not cover the years 1 to 9999.
    pub range: Option<(&'static str, &'static str)>,
    /// The only valid values, for types in which the server would silently coerce any other.
    pub allowed_values: Option<BTreeSet<String>>,
}

impl Column {
    pub fn new(name: impl Into<String>, data_type: DataType) -> Self {
        Self { name: name.into(), data_type, is_nullable: true, native: None, range: None, allowed_values: None }
    }

    pub fn with_native_type(self, dialect: Dialect, native_type: impl Into<String>) -> Self {
        Self { native: Some((dialect, native_type.into())), ..self }
    }

    /// Formats the quoted name and the native type, for CREATE TABLE.
    pub fn format_definition(&self, dialect: Dialect) -> String {
        format!("{} {}", dialect.quote_identifier(&self.name), self.native_type())
    }

    /// Empty if the column has no native type.
    pub fn native_type(&self) -> &str {
        self.native.as_ref().map_or("", |(_, native_type)| native_type)
    }

    /// The native type, if the column belongs to a database of `dialect`.
    pub fn native_type_in(&self, dialect: Dialect) -> Option<&str> {
        self.native.as_ref().filter(|(owner, _)| *owner == dialect).map(|(_, native_type)| native_type.as_str())
    }
}

/// The special values that a target can store. The default is none of them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TypeCapabilities {
    pub nul_in_text: bool,
    /// False if the target stores empty text or bytes as NULL.
    pub empty_values: bool,
    pub nan_floats: bool,
    pub infinite_floats: bool,
    /// NaN and the infinities in decimal columns.
    pub non_finite_decimals: bool,
    /// PostgreSQL's `infinity`, years BC, years after 9999 and the time `24:00:00`.
    pub extended_dates: bool,
    /// MySQL's `0000-00-00` and other invalid calendar dates.
    pub zero_dates: bool,
    /// MySQL's negative times and times of 24 hours or more.
    pub extended_times: bool,
    /// False if the target stores a JSON number as a double.
    pub exact_json_numbers: bool,
}

impl TypeCapabilities {
    pub const ALL: Self = Self {
        nul_in_text: true,
        empty_values: true,
        nan_floats: true,
        infinite_floats: true,
        non_finite_decimals: true,
        extended_dates: true,
        zero_dates: true,
        extended_times: true,
        exact_json_numbers: true,
    };
}
