//! Run parameters: their values, their origin, and conversions from text, JSON and TOML.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, de};
use serde_json::Value as Json;
use shared::error::ValidationError;

use super::param_type::ParamType;
use super::param_value::{ParamValue, Scalar, UNSUPPORTED_TYPE_ERROR};

pub type Params = BTreeMap<String, Param>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Param {
    value: ParamValue,
    is_from_definition: bool,
    temporal_type: Option<TemporalType>,
    /// The type to which a default with time macros is converted once it is rendered.
    rendered_type: Option<ParamType>,
}

/// The type of a watermark that is a time. Some databases need a typed literal for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TemporalType {
    /// A date, or a date and time without a time zone.
    LocalDateTime,
    Instant(jiff::Timestamp),
}

impl Param {
    /// Creates a parameter that does not come from a task's definition.
    fn new(value: ParamValue) -> Self {
        Self { value, is_from_definition: false, temporal_type: None, rendered_type: None }
    }

    /// Creates a text parameter, even if `text` looks like a number.
    pub fn new_text(text: impl Into<String>) -> Self {
        Self::new(ParamValue::Single(Scalar::Text(text.into())))
    }

    pub(crate) fn new_number(digits: String) -> Self {
        Self::new(ParamValue::Single(Scalar::Number(digits)))
    }

    pub(crate) fn with_temporal_type(self, temporal_type: TemporalType) -> Self {
        Self { temporal_type: Some(temporal_type), ..self }
    }

    /// Parses a `NAME=VALUE` command-line argument.
    pub fn parse_assignment(text: &str) -> Result<(String, Self), ValidationError> {
        match text.split_once('=') {
            Some((name, value)) if is_param_name(name) => Ok((name.to_owned(), Self::from_text(value))),
            _ => Err(ValidationError::new("write NAME=VALUE, with a name of letters, digits, `_`, `.` and `-`")),
        }
    }

    /// Creates a number if `text` is a canonical decimal, and otherwise text.
    pub fn from_text(text: &str) -> Self {
        Self::new(ParamValue::Single(Scalar::from_text(text.to_owned())))
    }

    /// Converts a value from outside the task's definition.
    pub fn from_json(json: &Json) -> Result<Self, ValidationError> {
        Ok(Self::new(match json {
            Json::Array(items) => ParamValue::List(items.iter().map(Scalar::from_json).collect::<Result<_, _>>()?),
            single => ParamValue::Single(Scalar::from_json(single)?),
        }))
    }

    /// Converts a value from the task's definition. Such a value may use time macros, and `!{name}` inserts it
    /// whatever it contains.
    pub fn from_toml(toml: &toml::Value) -> Result<Self, ValidationError> {
        let to_scalar = |toml: &toml::Value| match toml {
            toml::Value::String(text) => Ok(Scalar::Text(text.clone())),
            toml::Value::Integer(number) => Ok(Scalar::Number(number.to_string())),
            // Unlike `{}`, `{:?}` keeps the decimal point of `1.0`, which determines the type in SQL.
            toml::Value::Float(number) if number.is_finite() => Ok(Scalar::Number(format!("{number:?}"))),
            toml::Value::Boolean(boolean) => Ok(Scalar::Boolean(*boolean)),
            toml::Value::Datetime(time) => Ok(Scalar::Text(time.to_string())),
            _ => Err(ValidationError::new(UNSUPPORTED_TYPE_ERROR)),
        };
        let value = match toml {
            toml::Value::Array(items) => ParamValue::List(items.iter().map(to_scalar).collect::<Result<_, _>>()?),
            single => ParamValue::Single(to_scalar(single)?),
        };
        Ok(Self { is_from_definition: true, ..Self::new(value) })
    }

    /// Makes a default count as a value from outside the task's definition.
    pub(crate) fn into_data(self) -> Self {
        Self { is_from_definition: false, ..self }
    }

    /// Converts the value to `param_type`. A default with time macros is converted when it is rendered.
    pub fn coerce_to(&self, param_type: ParamType) -> Result<Self, ValidationError> {
        if self.is_template() {
            return Ok(Self { rendered_type: Some(param_type), ..self.clone() });
        }
        Ok(Self { value: param_type.coerce_value(&self.value)?, ..*self })
    }

    /// Whether this is a default that may contain time macros.
    pub fn is_template(&self) -> bool {
        self.is_from_definition && self.value.items().iter().any(|item| has_template_syntax(item.as_str()))
    }

    /// Converts `value`, the result of rendering this default, to the parameter's type.
    pub(super) fn coerce_rendered_value(&self, value: ParamValue) -> Result<ParamValue, ValidationError> {
        match self.rendered_type {
            Some(param_type) => param_type.coerce_value(&value),
            None => Ok(value),
        }
    }

    /// A number that JSON would round becomes a string, which keeps its digits.
    pub fn to_json(&self) -> Json {
        let scalar_to_json = |scalar: &Scalar| match scalar {
            Scalar::Text(text) => Json::from(text.as_str()),
            Scalar::Number(digits) => match digits.parse::<serde_json::Number>() {
                Ok(number) if number.to_string() == *digits => Json::Number(number),
                _ => Json::from(digits.as_str()),
            },
            Scalar::Boolean(boolean) => Json::Bool(*boolean),
        };
        match &self.value {
            ParamValue::Single(scalar) => scalar_to_json(scalar),
            ParamValue::List(items) => items.iter().map(scalar_to_json).collect(),
        }
    }

    pub fn value(&self) -> &ParamValue {
        &self.value
    }

    pub fn is_from_definition(&self) -> bool {
        self.is_from_definition
    }

    pub fn temporal_type(&self) -> Option<TemporalType> {
        self.temporal_type
    }
}

/// Uses [`Param::from_toml`], so it must be applied only to task definitions.
impl<'de> Deserialize<'de> for Param {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_toml(&toml::Value::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

pub(crate) fn has_template_syntax(text: &str) -> bool {
    text.contains(['{', '$'])
}

pub(crate) fn is_param_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || "_.-".contains(c))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn toml_floats_have_a_stable_format() {
        for (number, expected) in [(1.0, "1.0"), (-0.25, "-0.25"), (1e21, "1e21"), (1e-7, "1e-7")] {
            assert_eq!(Param::from_toml(&toml::Value::Float(number)).unwrap().value().join_items(), expected);
        }
    }

    #[test]
    fn a_number_that_json_would_round_becomes_a_string() {
        let digits = "123456789012345678901234567890";
        assert_eq!(Param::from_text(digits).to_json(), json!(digits));
    }
}
