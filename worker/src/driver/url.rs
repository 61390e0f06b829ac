//! Parses a datasource URL, for drivers whose client library does not.

use std::path::Path;

use percent_encoding::percent_decode_str;
use shared::config::secret::register_for_redaction;
use url::Url;

use super::error::DbError;
use super::tls::TlsOptions;

pub struct DatabaseUrl {
    pub tls: TlsOptions,
    /// An IPv6 address is in brackets.
    pub host: String,
    pub port: Option<u16>,
    pub user: Option<String>,
    pub password: Option<String>,
    pub database: Option<String>,
    /// The query parameters that have not been consumed.
    pub parameters: Vec<(String, String)>,
}

impl DatabaseUrl {
    /// The query parameters `user`, `password` and `database` override the corresponding URL components. `scheme` is
    /// the one that error messages suggest.
    pub fn parse(url: &str, scheme: &str, base_directory: &Path) -> Result<Self, DbError> {
        let (tls, url) = TlsOptions::extract_from_url(url, scheme, base_directory)?;
        let url = Url::parse(&url).map_err(|error| DbError::permanent(format_args!("invalid URL: {error}")))?;
        let decode = |text: &str| (!text.is_empty()).then(|| percent_decode_str(text).decode_utf8_lossy().into_owned());
        let mut parsed = Self {
            tls,
            host: url.host_str().ok_or_else(|| DbError::permanent("the URL has no host"))?.to_owned(),
            port: url.port(),
            user: decode(url.username()),
            password: url.password().and_then(decode),
            database: decode(url.path().trim_matches('/')),
            parameters: url.query_pairs().into_owned().collect(),
        };
        parsed.user = parsed.take_parameter("user").or(parsed.user.take());
        parsed.password = parsed.take_secret_parameter("password").or(parsed.password.take());
        parsed.database = parsed.take_parameter("database").or(parsed.database.take());
        Ok(parsed)
    }

    /// Removes every parameter called `name`, ignoring case, and returns the last value.
    pub fn take_parameter(&mut self, name: &str) -> Option<String> {
        self.parameters.extract_if(.., |(key, _)| key.eq_ignore_ascii_case(name)).last().map(|(_, value)| value)
    }

    /// Takes the parameter `name`, and registers its value for redaction.
    pub fn take_secret_parameter(&mut self, name: &str) -> Option<String> {
        self.take_parameter(name).inspect(|secret| register_for_redaction(secret))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_url(url: &str) -> Result<DatabaseUrl, DbError> {
        DatabaseUrl::parse(url, "hive", Path::new("/project"))
    }

    #[test]
    fn components_are_percent_decoded() {
        let url = parse_url("hive://a%40b:p%2Fw@[::1]:10001/my%20db?sslmode=require&x.y=1").unwrap();
        assert_eq!((url.user.as_deref(), url.password.as_deref()), (Some("a@b"), Some("p/w")));
        assert_eq!((&*url.host, url.port, url.database.as_deref()), ("[::1]", Some(10_001), Some("my db")));
        assert!(url.tls.is_required);
        assert_eq!(url.parameters, [("x.y".to_owned(), "1".to_owned())]);
    }

    #[test]
    fn last_query_parameter_overrides_the_component() {
        let url = parse_url("hive://a@localhost/first?USER=b&user=c&database=second").unwrap();
        assert_eq!((url.user.as_deref(), url.password, url.database.as_deref()), (Some("c"), None, Some("second")));
        assert!(url.parameters.is_empty());
    }

    #[test]
    fn malformed_url_is_rejected() {
        for (url, expected) in
            [("localhost", "must start with hive://"), ("hive:///db", "no host"), ("hive://localhost:x", "invalid URL")]
        {
            let message = parse_url(url).err().unwrap().message;
            assert!(message.contains(expected), "{message}");
        }
    }
}
