//! A result row of either backend, whose columns are read by name.

use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;

use jiff::Timestamp;
use sqlx::postgres::PgRow;
use sqlx::{Decode, Postgres, Row as _};

use super::value::Value;
use crate::error::{Error, Result};

pub enum Row {
    Sqlite { column_names: Arc<[String]>, values: Vec<Value> },
    Postgres(PgRow),
}

impl Row {
    pub fn get<'r, T: FromValue<'r>>(&'r self, column: &str) -> Result<T> {
        match self {
            Self::Sqlite { column_names, values } => {
                let index = column_names.iter().position(|name| name == column);
                let value = index.and_then(|index| T::from_value(&values[index]));
                value.ok_or_else(|| build_decode_error(column, "the column is missing or has the wrong type"))
            }
            Self::Postgres(row) => row.try_get_unchecked(column).map_err(|error| build_decode_error(column, error)),
        }
    }

    /// Reads the first column, which may be an unnamed expression.
    pub fn get_first<'r, T: FromValue<'r>>(&'r self) -> Result<T> {
        match self {
            Self::Sqlite { column_names, .. } => self.get(&column_names[0]),
            Self::Postgres(row) => row.try_get_unchecked(0).map_err(|error| build_decode_error("0", error)),
        }
    }

    pub fn get_timestamp(&self, column: &str) -> Result<Timestamp> {
        Timestamp::from_microsecond(self.get(column)?).map_err(|error| build_decode_error(column, error))
    }

    pub fn get_optional_timestamp(&self, column: &str) -> Result<Option<Timestamp>> {
        let timestamp = self.get::<Option<i64>>(column)?.map(Timestamp::from_microsecond).transpose();
        timestamp.map_err(|error| build_decode_error(column, error))
    }

    /// Parses a text column, such as the name of an enum variant.
    pub fn parse<T: FromStr>(&self, column: &str) -> Result<T> {
        let text: &str = self.get(column)?;
        text.parse().map_err(|_| build_decode_error(column, format_args!("unexpected value `{text}`")))
    }
}

fn build_decode_error(column: &str, error: impl Display) -> Error {
    Error::Internal(format!("cannot decode the store's column `{column}`: {error}"))
}

/// A type that a column of either backend can be read as.
pub trait FromValue<'r>: Decode<'r, Postgres> {
    /// Returns `None` if `value` has another type.
    fn from_value(value: &'r Value) -> Option<Self>;
}

macro_rules! impl_from_value {
    ($($target:ty: $pattern:pat => $conversion:expr;)*) => {
        $(impl<'r> FromValue<'r> for $target {
            fn from_value(value: &'r Value) -> Option<Self> {
                if let $pattern = value { Some($conversion) } else { None }
            }
        })*
    };
}

impl_from_value! {
    i64: Value::Integer(Some(number)) => *number;
    &'r str: Value::Text(Some(text)) => text;
    String: Value::Text(Some(text)) => text.clone();
    Vec<u8>: Value::Bytes(bytes) => bytes.clone();
}

impl<'r, T: FromValue<'r>> FromValue<'r> for Option<T> {
    fn from_value(value: &'r Value) -> Option<Self> {
        let is_null = matches!(value, Value::Integer(None) | Value::Text(None));
        if is_null { Some(None) } else { T::from_value(value).map(Some) }
    }
}
