//! Parses the keys that `http` and `kafka` tasks share: headers, and content that is often JSON.

use serde_json::Value as Json;
use shared::config::{DatasourceType, Entry};

use super::context::ParseContext;
use crate::config::table_reader::TableReader;
use crate::model::{ContentFormat, ContentTemplate, HeaderTemplates, SourcedTemplate, TemplateSource};
use crate::template::{ClockMode, Syntax};

pub fn require_datasource_type(table: &mut TableReader, actual: Option<DatasourceType>, expected: DatasourceType) {
    if let Some(actual) = actual.filter(|actual| *actual != expected) {
        table.add_error(format!("a task of kind {expected} needs a datasource of type {expected}, not {actual}"));
    }
}

pub fn take_headers(table: &mut TableReader, context: &ParseContext) -> HeaderTemplates {
    let entries = table.take_entry("headers").and_then(|headers| table.record_result(headers.into_entries()));
    let parse_header = |entry: Entry| {
        Some((entry.key().to_owned(), table.record_result(context.parse_template(entry, "headers", Syntax::Text))?))
    };
    HeaderTemplates(entries.unwrap_or_default().into_iter().filter_map(parse_header).collect())
}

/// Takes `key` as content. A table or an array is converted to JSON text. Substituted values are escaped for the
/// `Content-Type` in `headers`; without that header, they are escaped for JSON if the text starts like JSON.
pub fn take_content(
    table: &mut TableReader,
    context: &ParseContext,
    key: &'static str,
    headers: &HeaderTemplates,
) -> Option<ContentTemplate> {
    let entry = table.take_entry(key)?;
    let source = TemplateSource::Inline { location: context.locate_entry(&entry), key };
    let text = match table.record_result(entry.parse_with(convert_toml_to_json))? {
        Json::String(text) => text,
        structured => structured.to_string(),
    };
    let (syntax, format) = match headers.content_type() {
        Some(name) if name.contains("ndjson") || name.contains("jsonl") => (Syntax::Json, ContentFormat::JsonLines),
        Some(name) if name.contains("json") => (Syntax::Json, ContentFormat::Json),
        Some(name) if name.contains("x-www-form-urlencoded") => (Syntax::Url, ContentFormat::Text),
        None if starts_like_json(&text) => (Syntax::Json, ContentFormat::Json),
        _ => (Syntax::Text, ContentFormat::Text),
    };
    let template =
        table.record_result(SourcedTemplate::parse(&text, source, syntax, ClockMode::default(), context.macros))?;
    Some(ContentTemplate { template, format })
}

/// A TOML datetime becomes a string.
pub fn convert_toml_to_json(value: toml::Value) -> Result<Json, &'static str> {
    Ok(match value {
        toml::Value::Array(items) => {
            Json::Array(items.into_iter().map(convert_toml_to_json).collect::<Result<_, _>>()?)
        }
        toml::Value::Table(table) => {
            let fields = table.into_iter().map(|(key, value)| Ok((key, convert_toml_to_json(value)?)));
            Json::Object(fields.collect::<Result<_, &str>>()?)
        }
        toml::Value::Float(number) => {
            Json::Number(serde_json::Number::from_f64(number).ok_or("JSON has no inf or nan")?)
        }
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::String(text) => text.into(),
        toml::Value::Integer(number) => number.into(),
        toml::Value::Boolean(value) => value.into(),
    })
}

/// False for plain text that starts with a bracket, such as `{@date} is done` or `[shop] loaded`.
fn starts_like_json(text: &str) -> bool {
    let mut chars = text.chars().filter(|c| !c.is_whitespace());
    matches!((chars.next(), chars.next()), (Some('{'), Some('"' | '}')) | (Some('['), Some('"' | '{' | '[' | ']')))
}
