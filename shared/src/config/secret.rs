//! Connection settings that may contain credentials: resolves their references, and redacts them from output.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;

use parking_lot::RwLock;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;

use super::hosts::split_hosts;
use crate::error::ValidationError;
use crate::text::read_file;

pub const MASK: &str = "***";
/// A shorter password may occur inside ordinary words, where masking it would disclose it.
const MIN_REDACTED_BYTES: usize = 8;

static REGISTERED_SECRETS: RwLock<BTreeSet<String>> = RwLock::new(BTreeSet::new());

/// A setting whose `${env:NAME}` and `${file:PATH}` references are unresolved. Only the process that connects
/// resolves them.
#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

impl Secret {
    pub fn new(source_text: impl Into<String>) -> Self {
        Self(source_text.into())
    }

    /// The URL's scheme in lower case, unless it comes from a reference.
    pub fn literal_scheme(&self) -> Option<String> {
        parse_scheme(self.0.trim_start())
    }

    /// Substitutes the references, with file paths relative to `directory`. If the result is a URL, registers its
    /// password for [`redact`].
    pub fn resolve(&self, directory: &Path) -> Result<String, ValidationError> {
        let mut resolved = String::new();
        let mut rest = self.0.trim();
        while let Some((before, after)) = rest.split_once("${") {
            let (reference, after) =
                after.split_once('}').ok_or_else(|| ValidationError::new("a `${` is never closed"))?;
            let value = read_reference(reference, directory)?;
            let value = value.trim_end_matches(['\r', '\n']);
            resolved.push_str(before);
            // A password in its own variable is not percent-encoded, and may contain `@`, `/`, `%` or `#`.
            let is_before_host = !resolved.contains('@') && after.starts_with('@');
            if resolved.contains("://") && (is_before_host || resolved.ends_with("password=")) {
                let (user, password) =
                    value.split_once(':').filter(|_| resolved.ends_with("://")).unwrap_or(("", value));
                resolved.extend([user, if user.is_empty() { "" } else { ":" }]);
                resolved.extend(utf8_percent_encode(password, NON_ALPHANUMERIC));
            } else {
                resolved.push_str(value);
            }
            rest = after;
        }
        resolved.push_str(rest);
        if let Ok(url) = url::Url::parse(&split_hosts(&resolved)[0])
            && let Some(password) = url.password().filter(|password| *password != url.username())
        {
            register_for_redaction(password);
            register_for_redaction(&percent_decode_str(password).decode_utf8_lossy());
        }
        Ok(resolved)
    }
}

/// Reads the value of `env:NAME` or `file:PATH`.
fn read_reference(reference: &str, directory: &Path) -> Result<String, ValidationError> {
    match reference.split_once(':') {
        Some(("env", name)) => read_environment_variable(name),
        Some(("file", path)) => read_file(&directory.join(path)),
        _ => Err(ValidationError::new("only `${env:NAME}` and `${file:PATH}` work in connection settings")),
    }
}

pub fn read_environment_variable(name: &str) -> Result<String, ValidationError> {
    std::env::var(name).map_err(|_| ValidationError(format!("the environment variable {name} is not set")))
}

/// Returns the scheme of `url` in lower case.
pub fn parse_scheme(url: &str) -> Option<String> {
    let (scheme, _) = url.split_once(':')?;
    scheme.chars().all(|c| c.is_ascii_alphanumeric() || c == '+').then(|| scheme.to_ascii_lowercase())
}

/// Makes [`redact`] mask `secret`, such as a token that a service may echo in an error.
pub fn register_for_redaction(secret: &str) {
    if secret.len() >= MIN_REDACTED_BYTES {
        REGISTERED_SECRETS.write().insert(secret.to_owned());
    }
}

/// Masks every registered secret in `text`, and the password of every URL.
pub fn redact(text: &str) -> Cow<'_, str> {
    let mut text = Cow::Borrowed(text);
    // In reverse order, a secret is masked before any secret that is its prefix.
    for secret in REGISTERED_SECRETS.read().iter().rev() {
        if text.contains(secret.as_str()) {
            text = text.replace(secret.as_str(), MASK).into();
        }
    }
    if !text.contains("://") {
        return text;
    }
    let mut segments = text.split("://");
    let mut redacted = segments.next().unwrap_or_default().to_owned();
    for segment in segments {
        redacted.push_str("://");
        let url = segment.split(|c: char| c.is_whitespace() || c == '"').next().unwrap_or_default();
        match (url.find(':'), url.rfind('@')) {
            (Some(colon), Some(at_sign)) if colon < at_sign => {
                redacted.extend([&segment[..=colon], MASK, &segment[at_sign..]]);
            }
            _ => redacted.push_str(segment),
        }
    }
    redacted.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_from_a_reference_is_percent_encoded() {
        let (directory, password) = (tempfile::tempdir().unwrap(), "p@ss/w#r?d%41:x&y z");
        std::fs::write(directory.path().join("pw"), format!("{password}\r\n")).unwrap();
        let resolve_url = |text: &str| url::Url::parse(&Secret::new(text).resolve(directory.path()).unwrap()).unwrap();

        let url = resolve_url("postgres://me:${file:pw}@db/shop");
        assert_eq!(url.host_str(), Some("db"));
        assert_eq!(percent_decode_str(url.password().unwrap()).decode_utf8_lossy(), password);
        let url = resolve_url("postgres://me@db/shop?password=${file:pw}");
        assert_eq!(url.query_pairs().next().unwrap().1, password);
    }

    #[test]
    fn url_passwords_and_long_registered_secrets_are_masked() {
        register_for_redaction("token-0123456789");
        register_for_redaction("at");
        assert_eq!(redact("token-0123456789 at mysql://me:pw@db:3306/a"), "*** at mysql://me:***@db:3306/a");
    }
}
