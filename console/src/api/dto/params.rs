//! Parses a request's `params` object without rounding any number.

use std::collections::BTreeMap;

use producer::template::{Param, Params};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use shared::error::ValidationError;
use utoipa::openapi::schema::{ArrayBuilder, ObjectBuilder, OneOfBuilder, SchemaType, Type};
use utoipa::openapi::{RefOr, Schema};

/// Parameter values as unparsed JSON, by name.
#[derive(Deserialize)]
pub struct RawParams(BTreeMap<String, Box<RawValue>>);

impl utoipa::ToSchema for RawParams {
    fn name() -> std::borrow::Cow<'static, str> {
        "Parameters".into()
    }
}

impl utoipa::PartialSchema for RawParams {
    fn schema() -> RefOr<Schema> {
        let build_scalar =
            || ObjectBuilder::new().schema_type(SchemaType::from_iter([Type::String, Type::Number, Type::Boolean]));
        let value = OneOfBuilder::new().item(build_scalar()).item(ArrayBuilder::new().items(build_scalar())).build();
        ObjectBuilder::new()
            .description(Some("Values for parameters that the task declares or uses."))
            .additional_properties(Some(RefOr::T(Schema::OneOf(value))))
            .into()
    }
}

pub fn parse_params(raw_params: Option<RawParams>) -> Result<Params, ValidationError> {
    raw_params
        .into_iter()
        .flat_map(|raw_params| raw_params.0)
        .map(|(name, json)| match parse_param(json.get()) {
            Ok(param) => Ok((name, param)),
            Err(error) => Err(ValidationError(format!("`{name}`: {error}"))),
        })
        .collect()
}

fn parse_param(json: &str) -> Result<Param, ValidationError> {
    // A canonical decimal keeps all of its digits, as with `--param`.
    let inferred = Param::from_text(json);
    if inferred != Param::new_text(json) {
        return Ok(inferred);
    }
    Param::from_json(&match serde_json::from_str::<Vec<&RawValue>>(json) {
        Ok(items) => items.into_iter().map(|item| parse_lossless(item.get())).collect::<Result<_, _>>()?,
        Err(_) => parse_lossless(json)?,
    })
}

/// Parses one JSON value, and rejects a number that neither a 64-bit integer nor an `f64` represents exactly.
fn parse_lossless(json: &str) -> Result<Value, ValidationError> {
    let is_integer = json.parse::<i64>().is_ok() || json.parse::<u64>().is_ok();
    match json.parse::<f64>().ok().filter(|_| !is_integer) {
        Some(float) if extract_significant_digits(&format!("{float:e}")) == extract_significant_digits(json) => {
            Ok(float.into())
        }
        Some(_) => Err(ValidationError::new("this number would be rounded; send it as a string")),
        None => serde_json::from_str(json).map_err(|error| ValidationError(error.to_string())),
    }
}

fn extract_significant_digits(number: &str) -> String {
    let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
    mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn long_decimal_keeps_every_digit() {
        let decimal = "12345678901234567890.123456789";
        assert_eq!(parse_param(decimal).unwrap(), Param::from_text(decimal));
    }

    #[test]
    fn scalars_and_lists_keep_their_json_types() {
        for value in [json!("5"), json!(true), json!([1, 2.5, "x"])] {
            assert_eq!(parse_param(&value.to_string()).unwrap().to_json(), value);
        }
    }

    #[test]
    fn list_item_that_would_be_rounded_is_rejected() {
        let raw_params = serde_json::from_str(r#"{"ids": [1e3, 0.12345678901234567890123]}"#).unwrap();
        assert_eq!(parse_params(raw_params).unwrap_err().0, "`ids`: this number would be rounded; send it as a string");
    }
}
