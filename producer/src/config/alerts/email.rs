//! Configuration of an e-mail channel.

use std::path::Path;

use lettre::message::Mailbox;
use shared::config::Secret;
use shared::error::ValidationError;
use url::Url;

use super::endpoint::{parse_url, take_url};
use crate::config::table_reader::{StringOrList, TableReader};

#[derive(Debug, Clone)]
pub struct EmailConfig {
    url: Secret,
    /// The user name and the password.
    pub credentials: Option<(Secret, Secret)>,
    pub from: Mailbox,
    pub to: Vec<Mailbox>,
}

impl EmailConfig {
    pub(super) fn parse(table: &mut TableReader) -> Option<Self> {
        if !table.contains("from") || !table.contains("to") {
            table.add_error("e-mail needs `from` and `to`");
        }
        if table.contains("user") != table.contains("password") {
            table.add_error("`user` and `password` must be set together");
        }
        let url = take_url(table, ["smtp", "smtps"], parse_smtp_url);
        // A deserialization error would quote the password.
        let password = table
            .take_with("password", |value: toml::Value| value.as_str().map(Secret::new).ok_or("expected a string"));
        let credentials = table.take("user").zip(password);
        let from = table.take_with("from", |address: String| parse_mailbox(&address));
        let to = table.take_with("to", |addresses: StringOrList| {
            addresses.into_non_empty_vec()?.iter().map(|address| parse_mailbox(address)).collect()
        });
        Some(Self { url: url?, credentials, from: from?, to: to? })
    }

    /// Resolves the secret references, and returns the URL in lettre's syntax.
    pub fn resolve_url(&self, directory: &Path) -> Result<Url, ValidationError> {
        parse_smtp_url(&self.url.resolve(directory)?)
    }
}

fn parse_mailbox(address: &str) -> Result<Mailbox, String> {
    address.trim().parse().map_err(|_| format!("`{}` is not an e-mail address", address.escape_debug()))
}

/// Converts a URL to lettre's syntax. `smtp://` requires STARTTLS by default, whereas lettre defaults to plaintext.
fn parse_smtp_url(text: &str) -> Result<Url, ValidationError> {
    let mut url = parse_url(text)?;
    match (url.scheme(), url.query()) {
        _ if url.host().is_none() => return Err(ValidationError::new("`url` has no host")),
        ("smtps", None) | ("smtp", Some("tls=required")) => {}
        ("smtp", None) => url.set_query(Some("tls=required")),
        ("smtp", Some("tls=off")) => url.set_query(None),
        _ => return Err(ValidationError::new("`url` must be smtps://HOST, smtp://HOST or smtp://HOST?tls=off")),
    }
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn smtp_requires_tls_unless_it_is_turned_off() {
        assert_eq!(parse_smtp_url("smtp://localhost").unwrap().query(), Some("tls=required"));
        assert_eq!(parse_smtp_url("smtp://localhost?tls=off").unwrap().query(), None);
        assert!(parse_smtp_url("smtp://localhost?tls=opportunistic").is_err());
    }
}
