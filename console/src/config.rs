//! Loads the `[console]` settings section and the access tokens in the environment.

use std::collections::BTreeMap;

use axum::http::uri::Authority;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use shared::config::secret::register_for_redaction;
use shared::config::{Secret, Settings};
use shared::error::ValidationError;
use shared::protocol::identity::is_valid_name;

pub const OPERATOR_TOKEN_VARIABLE: &str = "SQLSTAMP_TOKEN";
const READER_TOKEN_VARIABLE: &str = "SQLSTAMP_READ_TOKEN";
/// Login attempts are not rate-limited, so a token must be too long to guess.
const MIN_TOKEN_LENGTH: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Operator,
    Reader,
}

pub struct AccessToken {
    /// The actor's name in the audit log.
    pub name: String,
    pub role: Role,
    /// SHA-256 of the secret.
    pub digest: [u8; 32],
    /// The environment variable or settings key that defines the token, for error messages.
    source: String,
}

impl AccessToken {
    pub fn new(name: &str, role: Role, source: String, secret: &str) -> Result<Self, ValidationError> {
        if secret.len() < MIN_TOKEN_LENGTH || !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(ValidationError(format!(
                "{source} must be at least {MIN_TOKEN_LENGTH} ASCII characters, without spaces; \
                 generate a token with `openssl rand -hex 24`"
            )));
        }
        register_for_redaction(secret);
        Ok(Self { name: name.to_owned(), role, digest: Sha256::digest(secret).into(), source })
    }
}

pub struct ConsoleConfig {
    pub tokens: Vec<AccessToken>,
    /// `Host` names that a console on loopback accepts besides `localhost`, for a reverse proxy.
    pub allowed_hosts: Vec<String>,
}

impl ConsoleConfig {
    /// Parses `[console]` and resolves every token's secret.
    pub fn load(settings: &Settings) -> Result<Self, ValidationError> {
        let section = ConsoleSection::parse(settings)?;
        let mut tokens = Vec::new();
        for (role, variable, role_name, named_secrets) in [
            (Role::Operator, OPERATOR_TOKEN_VARIABLE, "operator", &section.operators),
            (Role::Reader, READER_TOKEN_VARIABLE, "reader", &section.readers),
        ] {
            if let Some(secret) = std::env::var_os(variable).filter(|secret| !secret.is_empty()) {
                tokens.push(AccessToken::new(role_name, role, variable.to_owned(), secret.to_string_lossy().trim())?);
            }
            for (name, secret) in named_secrets {
                let source = format!("`console.{role_name}s.{name}`");
                let secret = secret
                    .resolve(&settings.directory)
                    .map_err(|error| ValidationError(format!("{source}: {error}")))?;
                tokens.push(AccessToken::new(name, role, source, secret.trim())?);
            }
        }
        reject_duplicate_tokens(&mut tokens)?;
        Ok(Self { tokens, allowed_hosts: section.hosts })
    }
}

/// Validates `[console]` without resolving its secrets.
pub fn validate_config(settings: &Settings) -> Result<(), ValidationError> {
    ConsoleSection::parse(settings).map(drop)
}

/// Returns `host` without its port, or `None` if it is not a valid `Host` header value.
pub fn parse_host_name(host: &str) -> Option<String> {
    host.parse::<Authority>().ok().filter(|_| !host.contains('@')).map(|authority| authority.host().to_owned())
}

fn reject_duplicate_tokens(tokens: &mut [AccessToken]) -> Result<(), ValidationError> {
    tokens.sort_by_key(|token| token.digest);
    match tokens.array_windows().find(|[first, second]| first.digest == second.digest) {
        Some([first, second]) => Err(ValidationError(format!(
            "{} and {} are the same token; every token must be unique",
            first.source, second.source
        ))),
        None => Ok(()),
    }
}

/// `[console]` as written in the settings file. `operators` and `readers` map an actor's name to its token.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ConsoleSection {
    operators: BTreeMap<String, Secret>,
    readers: BTreeMap<String, Secret>,
    hosts: Vec<String>,
}

impl ConsoleSection {
    fn parse(settings: &Settings) -> Result<Self, ValidationError> {
        let entry = settings.file.parse_entries()?.into_iter().find(|entry| entry.key() == "console");
        entry.map_or(Ok(Self::default()), |entry| entry.parse_with(Self::validate))
    }

    fn validate(self) -> Result<Self, ValidationError> {
        if let Some(host) = self.hosts.iter().find(|host| parse_host_name(host).as_deref() != Some(host)) {
            return Err(ValidationError(format!(
                "`{host}` in `hosts` must be a host name without a scheme, port or path"
            )));
        }
        if !self.operators.keys().chain(self.readers.keys()).all(|name| is_valid_name(name)) {
            return Err(ValidationError::new("a token's name must be 1 to 255 bytes, without control characters"));
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_token(source: &str, secret: &str) -> Result<AccessToken, ValidationError> {
        AccessToken::new("ann", Role::Operator, source.to_owned(), secret)
    }

    #[test]
    fn short_or_non_graphic_tokens_are_rejected() {
        for secret in ["123456789012345", "sixteen characters with spaces", "0123456789abcdef茶"] {
            assert!(create_token("TOKEN", secret).is_err(), "{secret}");
        }
        assert!(create_token("TOKEN", "0123456789abcdef").is_ok());
    }

    #[test]
    fn duplicate_token_error_names_both_sources() {
        let mut tokens = [("A", "0123456789abcdef"), ("B", "fedcba9876543210"), ("C", "0123456789abcdef")]
            .map(|(source, secret)| create_token(source, secret).unwrap());
        assert!(reject_duplicate_tokens(&mut tokens).unwrap_err().0.starts_with("A and C are the same token"));
    }

    #[test]
    fn host_name_excludes_port_and_rejects_user_info() {
        assert_eq!(parse_host_name("example.test:8080").as_deref(), Some("example.test"));
        assert_eq!(parse_host_name("[::1]:80").as_deref(), Some("[::1]"));
        assert_eq!(parse_host_name("ann@example.test"), None);
        assert_eq!(parse_host_name("http://example.test/"), None);
    }
}
