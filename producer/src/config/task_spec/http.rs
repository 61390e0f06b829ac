//! Parses the keys of `kind = "http"`.

use std::collections::BTreeMap;

use shared::config::DatasourceType;

use super::content::{convert_toml_to_json, require_datasource_type, take_content, take_headers};
use super::context::ParseContext;
use crate::config::table_reader::TableReader;
use crate::model::HttpBody;
use crate::template::Syntax;

pub fn parse_http_body(
    table: &mut TableReader,
    context: &ParseContext,
    datasource_type: Option<DatasourceType>,
) -> HttpBody {
    require_datasource_type(table, datasource_type, DatasourceType::Http);
    let default_method = if table.contains("body") { "POST" } else { "GET" };
    let headers = take_headers(table, context);
    HttpBody {
        method: table.take::<String>("method").map_or(default_method.into(), |method| method.to_ascii_uppercase()),
        path: context.take_template(table, "path", Syntax::Url),
        content: take_content(table, context, "body", &headers),
        expected_values: table.take_with("expect", parse_expected_values).unwrap_or_default(),
        headers,
    }
}

fn parse_expected_values(table: toml::Table) -> Result<BTreeMap<String, serde_json::Value>, &'static str> {
    let values = table.into_iter().map(|(path, value)| Ok((path, convert_toml_to_json(value)?)));
    let values: BTreeMap<_, _> = values.collect::<Result<_, &str>>()?;
    if values.values().any(|value| ["{@", "${"].iter().any(|prefix| value.to_string().contains(prefix))) {
        return Err("`expect` is compared literally, and takes no macros or parameters");
    }
    Ok(values)
}
