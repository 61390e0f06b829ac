//! The URL and headers of a receiver. Both may contain secrets.

use std::collections::BTreeMap;
use std::path::Path;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use shared::config::Secret;
use shared::error::ValidationError;
use url::Url;

use crate::config::table_reader::TableReader;

#[derive(Debug, Clone)]
pub struct HttpEndpoint {
    url: Secret,
    headers: Vec<(HeaderName, Secret)>,
}

impl HttpEndpoint {
    /// Takes `url` and `headers`.
    pub(super) fn parse(table: &mut TableReader) -> Option<Self> {
        let headers = table.take_with("headers", parse_headers).unwrap_or_default();
        Some(Self { url: take_url(table, ["http", "https"], parse_http_url)?, headers })
    }

    /// Resolves the secret references. Relative file paths start at `directory`.
    pub fn resolve(&self, directory: &Path) -> Result<(Url, HeaderMap), ValidationError> {
        let mut headers = HeaderMap::new();
        for (name, value) in &self.headers {
            let value = HeaderValue::from_str(&value.resolve(directory)?)
                .map_err(|_| ValidationError(format!("the header {name} contains a control character")))?;
            headers.insert(name, value);
        }
        Ok((parse_http_url(&self.url.resolve(directory)?)?, headers))
    }
}

/// The errors are constant, because a deserialization error would quote the secret.
fn parse_headers(value: toml::Value) -> Result<Vec<(HeaderName, Secret)>, &'static str> {
    let headers: BTreeMap<String, Secret> = value.try_into().map_err(|_| "expected a table of strings")?;
    let parse_header = |(name, value): (String, Secret)| Some((name.parse().ok()?, value));
    headers.into_iter().map(parse_header).collect::<Option<_>>().ok_or("a key is not a valid HTTP header name")
}

fn parse_http_url(text: &str) -> Result<Url, ValidationError> {
    let url = parse_url(text)?;
    match url.scheme() {
        "http" | "https" => Ok(url),
        _ => Err(ValidationError::new("`url` must start with http:// or https://")),
    }
}

pub(super) fn parse_url(text: &str) -> Result<Url, ValidationError> {
    Url::parse(text).map_err(|error| ValidationError(format!("`url` is not a URL: {error}")))
}

/// Takes `url`. A literal URL must pass `validate`. For a URL with secret references, only the scheme is checked.
pub(super) fn take_url(
    table: &mut TableReader,
    schemes: [&str; 2],
    validate: impl Fn(&str) -> Result<Url, ValidationError>,
) -> Option<Secret> {
    if !table.contains("url") {
        table.add_error("the required key `url` is missing");
    }
    table.take_with("url", |text: String| {
        let url = Secret::new(&text);
        match url.literal_scheme() {
            Some(scheme) if !schemes.contains(&&*scheme) => {
                Err(ValidationError(format!("`url` must start with {}:// or {}://", schemes[0], schemes[1])))
            }
            _ if text.contains("${") => Ok(url),
            _ => validate(text.trim()).map(|_| url),
        }
    })
}
