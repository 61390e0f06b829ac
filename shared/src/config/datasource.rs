//! `[datasources.NAME]`: a database or service that a worker connects to.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroUsize;
use std::path::Path;
use std::str::FromStr;

use jiff::tz::TimeZone;
use serde::Deserialize;

use super::secret::{Secret, parse_scheme};
use super::time_zone::parse_time_zone;
use crate::error::ValidationError;
use crate::sql::Dialect;

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct DatasourceConfig {
    pub url: Secret,
    #[serde(rename = "type")]
    declared_type: Option<DatasourceType>,
    /// The connection limit per worker.
    pub max_connections: Option<NonZeroUsize>,
    pub timezone: Option<SessionTimeZone>,
    /// Headers sent with every request to an HTTP datasource. Tokens belong here, because messages contain no secrets.
    #[serde(default)]
    pub headers: BTreeMap<String, Secret>,
}

/// A datasource's `timezone`: the zone of its sessions, and of its times without an offset.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum SessionTimeZone {
    /// The zone that the server gives the account.
    Server,
    Named(TimeZone),
}

impl TryFrom<String> for SessionTimeZone {
    type Error = ValidationError;

    fn try_from(name: String) -> Result<Self, ValidationError> {
        if name.trim().eq_ignore_ascii_case("server") {
            Ok(Self::Server)
        } else {
            parse_time_zone(&name).map(Self::Named)
        }
    }
}

impl DatasourceConfig {
    /// Returns `timezone`, unless it is unset or `"server"`.
    pub fn get_named_time_zone(&self) -> Option<&TimeZone> {
        if let Some(SessionTimeZone::Named(zone)) = &self.timezone { Some(zone) } else { None }
    }

    /// Checks that the URL's scheme is known and agrees with the other keys, without resolving references in the URL.
    pub(super) fn validate(&self) -> Result<(), ValidationError> {
        let url_type = self.url.literal_scheme().map(|scheme| scheme.parse::<DatasourceType>()).transpose()?;
        match (self.declared_type, url_type) {
            (Some(DatasourceType::Sql(dialect)), Some(DatasourceType::Http))
                if dialect.spec().capabilities.uses_http =>
            {
                Ok(())
            }
            (Some(declared_type), Some(url_type)) if declared_type != url_type => {
                Err(ValidationError(format!("`type` is {declared_type}, but the URL's scheme is for {url_type}")))
            }
            (Some(actual), _) | (None, Some(actual))
                if self.timezone.is_some() && !matches!(actual, DatasourceType::Sql(_)) =>
            {
                Err(ValidationError(format!("`timezone` applies to SQL databases, not to {actual}")))
            }
            _ => Ok(()),
        }
    }

    /// Returns `type` if it is set, and otherwise the type of the URL's scheme. References in the URL are resolved,
    /// relative to `directory`, only if the scheme is not literal.
    pub fn resolve_type(&self, directory: &Path) -> Result<DatasourceType, ValidationError> {
        if let Some(declared_type) = self.declared_type {
            return Ok(declared_type);
        }
        if let Some(scheme) = self.url.literal_scheme() {
            return scheme.parse();
        }
        let url = self
            .url
            .resolve(directory)
            .map_err(|error| ValidationError(format!("{error}, so the datasource needs a `type`")))?;
        parse_scheme(&url)
            .ok_or_else(|| ValidationError::new("the URL must start with its scheme, such as postgres:// or sqlite:"))?
            .parse()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum DatasourceType {
    Sql(Dialect),
    Redis,
    Http,
    Kafka,
}

impl FromStr for DatasourceType {
    type Err = ValidationError;

    /// Parses the value of `type`, or a URL scheme.
    fn from_str(name: &str) -> Result<Self, ValidationError> {
        match name.to_ascii_lowercase().as_str() {
            "redis" | "rediss" => Ok(Self::Redis),
            "http" | "https" => Ok(Self::Http),
            "kafka" | "kafkas" => Ok(Self::Kafka),
            "jdbc" => Err(ValidationError::new(
                "this is a JDBC URL; leave out `jdbc:`, as in postgres://user:password@host:5432/database",
            )),
            _ if let Some((database, driver)) =
                name.split_once('+').filter(|(database, _)| database.parse::<Dialect>().is_ok()) =>
            {
                Err(ValidationError(format!("the URL names a driver; leave out `+{driver}`, as in {database}://")))
            }
            lowercase => lowercase.parse().map(Self::Sql).map_err(|_| {
                let dialects = Dialect::format_names();
                ValidationError(format!(
                    "unknown datasource type `{name}`; the types are {dialects}, redis, http and kafka"
                ))
            }),
        }
    }
}

impl TryFrom<String> for DatasourceType {
    type Error = ValidationError;

    fn try_from(name: String) -> Result<Self, ValidationError> {
        name.parse()
    }
}

impl fmt::Display for DatasourceType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sql(dialect) => dialect.fmt(f),
            Self::Redis => f.write_str("redis"),
            Self::Http => f.write_str("http"),
            Self::Kafka => f.write_str("kafka"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_config(text: &str) -> DatasourceConfig {
        toml::from_str(text).unwrap()
    }

    #[test]
    fn the_type_defaults_to_that_of_the_url_scheme() {
        let config = parse_config("url = 'MariaDB://${env:UNSET}/shop'");
        assert_eq!(config.resolve_type(Path::new(".")), Ok(DatasourceType::Sql(Dialect::Mysql)));
    }

    #[test]
    fn an_http_url_is_valid_only_for_a_dialect_that_uses_http() {
        assert!(parse_config("url = 'https://db'\ntype = 'clickhouse'").validate().is_ok());
        assert!(parse_config("url = 'https://db'\ntype = 'postgres'").validate().is_err());
    }
}
