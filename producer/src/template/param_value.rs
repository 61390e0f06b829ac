//! The value of a parameter: a scalar, or a list of scalars.

use itertools::Itertools;
use serde_json::Value as Json;
use shared::error::ValidationError;

pub(super) const UNSUPPORTED_TYPE_ERROR: &str = "a parameter is text, a number, a boolean or a list of these";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ParamValue {
    Single(Scalar),
    List(Vec<Scalar>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Scalar {
    Text(String),
    /// Kept as text, so that no precision is lost.
    Number(String),
    Boolean(bool),
}

impl ParamValue {
    pub fn items(&self) -> &[Scalar] {
        match self {
            Self::Single(scalar) => std::slice::from_ref(scalar),
            Self::List(items) => items,
        }
    }

    /// Returns JSON text in which numbers keep every digit.
    pub fn encode_exact(&self) -> String {
        let items = self.items().iter().format_with(",", |item, write| match item {
            Scalar::Text(text) => write(&Json::from(text.as_str())),
            Scalar::Number(_) | Scalar::Boolean(_) => write(&item.as_str()),
        });
        if matches!(self, Self::List(_)) { format!("[{items}]") } else { items.to_string() }
    }

    /// Returns the items, unescaped and separated by commas.
    pub(super) fn join_items(&self) -> String {
        self.items().iter().map(Scalar::as_str).join(",")
    }
}

impl Scalar {
    /// Creates a number if `text` is a canonical decimal, and otherwise text.
    pub(super) fn from_text(text: String) -> Self {
        if is_canonical_decimal(&text) { Self::Number(text) } else { Self::Text(text) }
    }

    pub(super) fn from_json(json: &Json) -> Result<Self, ValidationError> {
        match json {
            Json::String(text) => Ok(Self::Text(text.clone())),
            Json::Number(number) => Ok(Self::Number(number.to_string())),
            Json::Bool(boolean) => Ok(Self::Boolean(*boolean)),
            _ => Err(ValidationError::new(UNSUPPORTED_TYPE_ERROR)),
        }
    }

    pub fn as_str(&self) -> &str {
        match self {
            Self::Text(text) | Self::Number(text) => text,
            Self::Boolean(true) => "true",
            Self::Boolean(false) => "false",
        }
    }

    /// Whether the value is a number, or an optionally qualified identifier such as `dw.orders_2020`.
    pub(super) fn is_identifier_or_number(&self) -> bool {
        let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || c == '_');
        matches!(self, Self::Number(_)) || is_canonical_decimal(self.as_str()) || self.as_str().split('.').all(is_word)
    }
}

/// Whether `text` survives a round trip through a number. `007`, `1.10`, `+1` and `-0` do not.
fn is_canonical_decimal(text: &str) -> bool {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (integer, fraction) = unsigned.split_once('.').unwrap_or((unsigned, "1"));
    let is_digits = |digits: &str| !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_digits(integer)
        && is_digits(fraction)
        && (integer == "0" || !integer.starts_with('0'))
        && !fraction.ends_with('0')
        && text != "-0"
}
