//! Statement parameters and SQLite column values.

use jiff::Timestamp;

/// A null keeps its type, which PostgreSQL needs for a parameter.
pub enum Value {
    Integer(Option<i64>),
    Text(Option<String>),
    Bytes(Vec<u8>),
}

/// Builds a `Vec<Value>` from expressions of different types.
macro_rules! values {
    ($($value:expr),* $(,)?) => { vec![$($crate::store::backend::Value::from($value)),*] };
}
pub(in crate::store) use values;

macro_rules! impl_value_from {
    ($($value:ident: $source:ty => $conversion:expr;)*) => {
        $(impl From<$source> for Value {
            fn from($value: $source) -> Self {
                $conversion
            }
        })*
    };
}

impl_value_from! {
    number: i64 => Self::Integer(Some(number));
    number: &i64 => Self::Integer(Some(*number));
    number: Option<i64> => Self::Integer(number);
    count: usize => Self::Integer(Some(i64::try_from(count).unwrap_or(i64::MAX)));
    flag: bool => Self::Integer(Some(flag.into()));
    time: Timestamp => Some(time).into();
    time: Option<Timestamp> => Self::Integer(time.map(Timestamp::as_microsecond));
    text: &str => text.to_owned().into();
    text: String => Self::Text(Some(text));
    text: Option<String> => Self::Text(text);
    bytes: &[u8] => Self::Bytes(bytes.to_vec());
}
