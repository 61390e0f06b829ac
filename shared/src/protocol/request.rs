//! The payloads of `http` and `kafka` messages.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::ValidationError;

const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
/// Headers that control the routing or framing of a request.
const RESERVED_HEADERS: [&str; 6] =
    ["host", "content-length", "transfer-encoding", "connection", "upgrade", "x-forwarded-host"];
const CREDENTIAL_HEADERS: [&str; 3] = ["authorization", "proxy-authorization", "cookie"];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HttpRequest {
    #[schemars(pattern(build_method_pattern()))]
    pub method: String,
    /// Appended to the datasource's URL; it may end in a query string.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub path: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    /// Values that the JSON response must contain, by dotted path or JSON pointer.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub expect: BTreeMap<String, serde_json::Value>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KafkaRecord {
    #[schemars(pattern("^[A-Za-z0-9._-]{1,249}$"))]
    pub topic: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    pub value: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
}

impl HttpRequest {
    pub fn validate(&self) -> Result<(), ValidationError> {
        let method = self.method.to_ascii_uppercase();
        if !METHODS.contains(&method.as_str()) {
            return Err(ValidationError(format!(
                "`{}` is not GET, HEAD, POST, PUT, PATCH, DELETE or OPTIONS",
                self.method
            )));
        }
        let path = self.path.split('?').next().unwrap_or_default();
        let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
        let has_parent_segment =
            path.split('/').any(|segment| percent_encoding::percent_decode_str(segment).eq(*b".."));
        if path.starts_with("//")
            || path.contains("://")
            || path.contains('\\')
            || has_parent_segment
            || decoded.contains('\0')
        {
            return Err(ValidationError::new(
                "`path` must stay under the datasource's URL: no host, `..` or backslash",
            ));
        }
        if self.path.contains(char::is_control) {
            return Err(ValidationError::new("`path` contains a control character"));
        }
        self.headers.iter().try_for_each(|(name, value)| validate_header(name, value))
    }
}

fn build_method_pattern() -> String {
    let methods = METHODS.join("|");
    format!("^({methods}|{})$", methods.to_ascii_lowercase())
}

fn validate_header(name: &str, value: &str) -> Result<(), ValidationError> {
    let lowercase_name = name.to_ascii_lowercase();
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c)) {
        Err(ValidationError(format!("`{name}` is not a valid header name")))
    } else if RESERVED_HEADERS.contains(&lowercase_name.as_str()) {
        Err(ValidationError(format!("the header `{name}` cannot be set")))
    } else if CREDENTIAL_HEADERS.contains(&lowercase_name.as_str()) {
        Err(ValidationError(format!(
            "messages must not contain credentials: put `{name}` in the datasource's `headers`"
        )))
    } else if value.contains(|c: char| c.is_control() && c != '\t') {
        Err(ValidationError(format!(
            "the value of the header `{name}` contains a line break or another control character"
        )))
    } else {
        Ok(())
    }
}

impl KafkaRecord {
    pub fn validate(&self) -> Result<(), ValidationError> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if (1..=249).contains(&self.topic.len()) && self.topic.chars().all(is_allowed) {
            return Ok(());
        }
        Err(ValidationError(format!(
            "`{}` is not a topic: use 1 to 249 ASCII letters, digits, `.`, `_` and `-`",
            self.topic
        )))
    }
}

impl fmt::Display for HttpRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, if self.path.is_empty() { "/" } else { &self.path })?;
        write_headers_and_body(f, &self.headers, self.body.as_deref())
    }
}

impl fmt::Display for KafkaRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "topic {}", self.topic)?;
        self.key.iter().try_for_each(|key| write!(f, ", key {key}"))?;
        write_headers_and_body(f, &self.headers, Some(&self.value))
    }
}

fn write_headers_and_body(
    f: &mut fmt::Formatter<'_>,
    headers: &BTreeMap<String, String>,
    body: Option<&str>,
) -> fmt::Result {
    headers.iter().try_for_each(|(name, value)| write!(f, "\n{name}: {value}"))?;
    body.iter().try_for_each(|body| write!(f, "\n\n{body}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn validate_path(path: &str) -> Result<(), ValidationError> {
        let (headers, expect) = Default::default();
        HttpRequest { method: "get".into(), path: path.into(), headers, body: None, expect }.validate()
    }

    #[test]
    fn a_path_must_stay_under_the_datasource_url() {
        assert_eq!(validate_path("/a..b/c?next=../d"), Ok(()));
        for path in ["//host/a", "http://host", "/a/../b", "/%2e%2E/b", "/a\\b", "/a%00", "/a\n"] {
            assert!(validate_path(path).is_err(), "{path}");
        }
    }

    #[test]
    fn reserved_credential_and_malformed_headers_are_rejected() {
        assert_eq!(validate_header("X-Tenant", "a\tb"), Ok(()));
        for (name, value) in [("Host", "a"), ("AUTHORIZATION", "a"), ("a b", "c"), ("a", "b\r\nc: d")] {
            assert!(validate_header(name, value).is_err(), "{name}");
        }
    }
}
