//! Builds and sends requests to ClickHouse's HTTP interface.

use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use reqwest::{Client, RequestBuilder, Response, StatusCode, redirect};
use shared::config::secret::parse_scheme;

use super::error::parse_exception;
use crate::driver::url::DatabaseUrl;
use crate::driver::{CONNECT_TIMEOUT, DbError, DbErrorKind, TCP_KEEPALIVE_TIME};

pub const TIME_ZONE_SETTING: &str = "session_timezone";
pub const MAX_ERROR_BYTES: usize = 16 << 10;
/// Shorter than any server's keep-alive timeout, since a statement sent on a closing connection has an unknown outcome.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Endpoint {
    client: Client,
    url: String,
    credentials: Option<(String, Option<String>)>,
    pub database: Option<String>,
    settings: Vec<(String, String)>,
}

impl Endpoint {
    pub fn from_url(url: &str, base_directory: &Path) -> Result<Self, DbError> {
        let is_https = parse_scheme(url).as_deref() == Some("https");
        let url = match url.split_once('?').unwrap_or((url, "")) {
            // The default comes first, so that an `sslmode` in the URL overrides it.
            (base, query) if is_https => format!("{base}?sslmode=verify-full&{query}"),
            _ => url.to_owned(),
        };
        let DatabaseUrl { tls, host, port, user, password, database, parameters } =
            DatabaseUrl::parse(&url, "clickhouse", base_directory)?;
        let is_secure = is_https || tls.is_required;
        let has_http_scheme = url.starts_with(['h', 'H']);
        let default_ports = if has_http_scheme { [80, 443] } else { [8123, 8443] };
        let port = port.unwrap_or(default_ports[usize::from(is_secure)]);
        let client = Client::builder()
            .user_agent(concat!("sqlstamp/", env!("CARGO_PKG_VERSION")))
            .tls_backend_preconfigured(tls.build_client_config()?)
            .no_proxy()
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_keepalive(TCP_KEEPALIVE_TIME)
            .pool_idle_timeout(POOL_IDLE_TIMEOUT);
        Ok(Self {
            client: client.build()?,
            url: format!("{}://{host}:{port}/", if is_secure { "https" } else { "http" }),
            credentials: (user.is_some() || password.is_some()).then(|| (user.unwrap_or("default".into()), password)),
            database,
            settings: parameters,
        })
    }

    /// Sends `session_timezone` with every request, in place of the URL's.
    pub fn with_time_zone(mut self, time_zone_name: Option<&str>) -> Self {
        if let Some(time_zone_name) = time_zone_name {
            self.settings.retain(|(name, _)| name != TIME_ZONE_SETTING);
            self.settings.push((TIME_ZONE_SETTING.into(), time_zone_name.into()));
        }
        self
    }

    pub fn has_setting(&self, name: &str) -> bool {
        self.settings.iter().any(|(setting, _)| setting == name)
    }

    /// Each of `parameters` overrides the URL's setting with the same name.
    pub fn build_request(&self, parameters: &[(&str, &str)], body: Bytes) -> RequestBuilder {
        let settings =
            self.settings.iter().filter(|(name, _)| parameters.iter().all(|(parameter, _)| parameter != name));
        let request = self.client.post(&self.url).query(&Vec::from_iter(settings)).query(parameters).body(body);
        match &self.credentials {
            Some((user, password)) => request.basic_auth(user, password.as_ref()),
            None => request,
        }
    }
}

/// Converts any status other than 200 to an error.
pub async fn send_request(request: RequestBuilder) -> Result<Response, DbError> {
    let mut response = request.send().await?;
    let status = response.status();
    if status == StatusCode::OK {
        return Ok(response);
    }
    let mut body = Vec::new();
    while let Ok(Some(chunk)) = response.chunk().await
        && body.len() < MAX_ERROR_BYTES
    {
        body.extend_from_slice(&chunk);
    }
    let text = String::from_utf8_lossy(&body);
    Err(parse_exception(&text).unwrap_or_else(|| {
        // The response is from the native protocol's port, or from a proxy that may have forwarded the statement.
        let is_retryable = status.is_server_error() || matches!(status.as_u16(), 408 | 429);
        DbError::new(
            if is_retryable { DbErrorKind::ConnectionLost } else { DbErrorKind::Permanent },
            format_args!("HTTP {status}: {}", text.trim()),
        )
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn default_port_depends_on_scheme_and_tls() {
        for (url, expected) in [
            ("clickhouse://localhost", "http://localhost:8123/"),
            ("clickhouse://localhost?sslmode=require", "https://localhost:8443/"),
            ("http://localhost", "http://localhost:80/"),
            ("https://localhost", "https://localhost:443/"),
        ] {
            assert_eq!(Endpoint::from_url(url, Path::new("/project")).unwrap().url, expected);
        }
    }
}
