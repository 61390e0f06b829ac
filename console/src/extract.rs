//! Extractors for paths, query strings, JSON bodies and forms, which reject invalid input with the console's [`Error`].

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{self, FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use producer::template::{Param, Params};
use serde::de::DeserializeOwned;
use shared::protocol::identity::MAX_NAME_BYTES;
use shared::text::truncate;

use crate::error::{Error, Result};

pub const MAX_BODY_BYTES: usize = 1 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// The form field `param.x` sets the task parameter `x`.
const PARAM_FIELD_PREFIX: &str = "param.";

/// Path parameters. A value that does not parse is a 404.
pub struct Path<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|rejection| Error::http(StatusCode::NOT_FOUND, rejection.body_text()))
    }
}

pub struct Query<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let query = extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|rejection| Error::bad_request(rejection.body_text()))
    }
}

/// A JSON object in the request body. An empty body and `null` are read as `{}`.
pub struct JsonBody<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for JsonBody<T> {
    type Rejection = Error;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let media_type = get_header(request.headers(), "content-type").and_then(|value| value.split(';').next());
        let is_json = media_type.is_some_and(|name| name.trim().eq_ignore_ascii_case("application/json"));
        let bytes = read_body(request).await?;
        let json = match bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes).trim_ascii() {
            [] | b"null" => b"{}",
            _ if !is_json => {
                return Err(Error::http(StatusCode::UNSUPPORTED_MEDIA_TYPE, "send `Content-Type: application/json`"));
            }
            object @ [b'{', ..] => object,
            // Serde would also deserialize a struct from an array.
            _ => return Err(Error::bad_request("the body must be a JSON object")),
        };
        let parsed = axum::Json::from_bytes(json).map_err(|rejection| Error::bad_request(rejection.body_text()))?;
        Ok(Self(parsed.0))
    }
}

/// The URL-encoded fields of a GET request's query string or a POST request's body. Empty fields are omitted.
pub struct FormFields(pub Vec<(String, String)>);

impl<S: Send + Sync> FromRequest<S> for FormFields {
    type Rejection = Error;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        if request.method().is_safe() {
            Ok(Self::from_urlencoded(request.uri().query().unwrap_or_default().as_bytes()))
        } else {
            Ok(Self::from_urlencoded(&read_body(request).await?))
        }
    }
}

impl FormFields {
    pub fn from_urlencoded(bytes: &[u8]) -> Self {
        Self(form_urlencoded::parse(bytes).into_owned().filter(|(_, value)| !value.is_empty()).collect())
    }

    pub fn get_all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(field_name, _)| field_name == name).map(|(_, value)| value.as_str())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.get_all(name).next()
    }

    pub fn contains(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub fn get_owned(&self, name: &str) -> Option<String> {
        self.get(name).map(str::to_owned)
    }

    pub fn get_or_empty(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default()
    }

    /// Parses the field `name`, if it is present. A value that does not parse is a 400.
    pub fn parse_field<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        let parsed = self.get(name).map(|value| value.trim().parse()).transpose();
        parsed.map_err(|error| Error::bad_request(format_args!("`{name}`: {error}")))
    }

    /// Collects the `param.*` fields, inferring each value's type as `--param` does.
    pub fn to_params(&self) -> Params {
        self.0
            .iter()
            .filter_map(|(field_name, value)| {
                Some((field_name.strip_prefix(PARAM_FIELD_PREFIX)?.to_owned(), Param::from_text(value)))
            })
            .collect()
    }
}

/// Returns the name of the form field that sets the task parameter `param_name`.
pub fn format_param_field_name(param_name: &str) -> String {
    format!("{PARAM_FIELD_PREFIX}{param_name}")
}

/// Returns the value of the header `name`. A value that is not ASCII is returned as empty, so it matches nothing.
pub fn get_header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Resolves a request's `[datasource:]table[.column]` to nodes of `graph`. A name that matches none is a 404.
pub fn resolve_lineage_nodes(graph: &lineage::Graph, name: &str) -> Result<Vec<lineage::Node>> {
    let nodes = graph.find_nodes(name.trim());
    if nodes.is_empty() {
        let name = truncate(name, MAX_NAME_BYTES);
        return Err(Error::http(StatusCode::NOT_FOUND, format_args!("no task reads or writes `{name}`")));
    }
    Ok(nodes)
}

async fn read_body(request: Request) -> Result<Bytes> {
    match tokio::time::timeout(BODY_TIMEOUT, Bytes::from_request(request, &())).await {
        Ok(Ok(bytes)) => Ok(bytes),
        Ok(Err(rejection)) if rejection.status() == StatusCode::PAYLOAD_TOO_LARGE => Err(Error::http(
            StatusCode::PAYLOAD_TOO_LARGE,
            format_args!("the body is larger than the limit of {} MiB", MAX_BODY_BYTES >> 20),
        )),
        Ok(Err(rejection)) => Err(Error::bad_request(rejection.body_text())),
        Err(_) => Err(Error::http(
            StatusCode::REQUEST_TIMEOUT,
            format_args!("the body was not received within {} seconds", BODY_TIMEOUT.as_secs()),
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn empty_fields_are_omitted_and_repeated_fields_are_kept() {
        let fields = FormFields::from_urlencoded(b"id=a&task=&id=b%40c");
        assert!(!fields.contains("task"));
        assert_eq!(fields.get_all("id").collect::<Vec<_>>(), ["a", "b@c"]);
    }

    #[test]
    fn parse_error_names_the_field() {
        let fields = FormFields::from_urlencoded(b"page=+2+&parallel=many");
        assert_eq!(fields.parse_field::<u32>("page").unwrap(), Some(2));
        assert_eq!(fields.parse_field::<u32>("absent").unwrap(), None);
        assert!(fields.parse_field::<u32>("parallel").unwrap_err().to_string().starts_with("`parallel`: "));
    }

    #[test]
    fn only_prefixed_fields_become_params() {
        let params = FormFields::from_urlencoded(b"at=today&param.count=5&param.zip=007").to_params();
        let entries: Vec<_> = params.iter().map(|(name, param)| (name.as_str(), param.to_json())).collect();
        assert_eq!(entries, [("count", 5.into()), ("zip", "007".into())]);
    }
}
