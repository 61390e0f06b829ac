//! Parses a `params` table, in which each entry is a default or a declaration with a `type`.

use serde::Deserialize;
use shared::config::secret::read_environment_variable;
use shared::error::ValidationError;

use super::table_reader::TableReader;
use crate::model::ParamDefinitions;
use crate::template::{Param, ParamType, ScalarType, has_template_syntax, is_param_name};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Declaration {
    #[serde(rename = "type")]
    type_name: TypeName,
    #[serde(rename = "items")]
    item_type: Option<ScalarType>,
    default: Option<toml::Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum TypeName {
    Text,
    Number,
    Boolean,
    Date,
    List,
}

/// Takes every entry of `table` as a parameter.
pub fn parse_params(table: &mut TableReader) -> Option<ParamDefinitions> {
    let mut definitions = ParamDefinitions::default();
    for entry in table.take_all_entries() {
        let name = entry.key().to_owned();
        let result = entry
            .parse_with(|value| parse_param(&name, value).map_err(|error| format!("the parameter `{name}`: {error}")));
        if let Some((param_type, default)) = table.record_result(result) {
            definitions.defaults.extend(default.map(|default| (name.clone(), default)));
            definitions.types.insert(name, param_type);
        }
    }
    Some(definitions)
}

fn parse_param(name: &str, value: toml::Value) -> Result<(ParamType, Option<Param>), ValidationError> {
    if !is_param_name(name) {
        return Err(ValidationError::new("a name starts with a letter or `_`, and may contain digits, `.` and `-`"));
    }
    if !value.is_table() {
        return Ok((infer_type(&value), Some(parse_default(value)?)));
    }
    let Declaration { type_name, item_type, default } =
        value.try_into().map_err(|error: toml::de::Error| ValidationError::new(error.message()))?;
    let param_type = match (type_name, item_type, default.as_ref().map(infer_type)) {
        (TypeName::List, None, Some(list_type @ ParamType::List(_))) => list_type,
        (TypeName::List, _, _) => ParamType::List(item_type),
        (_, Some(_), _) => return Err(ValidationError::new("`items` requires type = \"list\"")),
        (TypeName::Number, _, Some(decimal_type @ ParamType::Single(ScalarType::Decimal))) => decimal_type,
        (TypeName::Number, ..) => ParamType::Single(ScalarType::Number),
        (TypeName::Text, ..) => ParamType::Single(ScalarType::Text),
        (TypeName::Boolean, ..) => ParamType::Single(ScalarType::Boolean),
        (TypeName::Date, ..) => ParamType::Single(ScalarType::Date),
    };
    let default = default.map(|default| parse_default(default)?.coerce_to(param_type)).transpose();
    Ok((param_type, default.map_err(|error| ValidationError(format!("`default`: {error}")))?))
}

fn infer_type(default: &toml::Value) -> ParamType {
    let infer_scalar_type = |value: &toml::Value| match value {
        toml::Value::Integer(_) => ScalarType::Number,
        toml::Value::Float(_) => ScalarType::Decimal,
        toml::Value::Boolean(_) => ScalarType::Boolean,
        toml::Value::Datetime(datetime) if datetime.time.is_none() => ScalarType::Date,
        _ => ScalarType::Text,
    };
    let Some(items) = default.as_array() else { return ParamType::Single(infer_scalar_type(default)) };
    let is_numeric = |item: &toml::Value| item.is_integer() || item.is_float();
    let first_type = items.first().map(infer_scalar_type);
    ParamType::List(match first_type {
        _ if items.iter().all(|item| Some(infer_scalar_type(item)) == first_type) => first_type,
        _ if items.iter().all(is_numeric) => Some(ScalarType::Number),
        _ => None,
    })
}

/// Converts `default`, with each `${env:NAME}` in its text replaced. A variable's value is data, never a template.
fn parse_default(mut default: toml::Value) -> Result<Param, ValidationError> {
    let (mut has_variable, mut has_macro, mut variable_with_syntax) = (false, false, None);
    let items = match &mut default {
        toml::Value::Array(items) => items.as_mut_slice(),
        single => std::slice::from_mut(single),
    };
    for item in items {
        let toml::Value::String(text) = item else { continue };
        if text.contains("${file:") {
            return Err(ValidationError::new("`${file:PATH}` works only in connection settings; use `${env:NAME}`"));
        }
        let mut parts = text.split("${env:");
        let mut resolved = parts.next().unwrap_or_default().to_owned();
        has_macro |= has_template_syntax(&resolved);
        for part in parts {
            let (name, rest) = part.split_once('}').ok_or_else(|| ValidationError::new("a `${` is never closed"))?;
            let value = read_environment_variable(name)?;
            if has_template_syntax(&value) {
                variable_with_syntax = Some(name.to_owned());
            }
            (has_variable, has_macro) = (true, has_macro || has_template_syntax(rest));
            resolved.extend([value.as_str(), rest]);
        }
        *text = resolved;
    }
    match variable_with_syntax {
        Some(name) if has_macro => Err(ValidationError(format!(
            "the environment variable {name} contains `{{` or `$`, so the default cannot also contain these"
        ))),
        _ if has_variable && !has_macro => Param::from_toml(&default).map(Param::into_data),
        _ => Param::from_toml(&default),
    }
}
