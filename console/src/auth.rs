//! Authenticates a request by its bearer token or signed session cookie.

use axum::http::{HeaderMap, header};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::config::{AccessToken, Role};

const SESSION_LIFETIME_SECONDS: i64 = 12 * 3600;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Identity {
    pub name: String,
    pub role: Role,
}

pub struct Authenticator {
    tokens: Vec<AccessToken>,
    /// Includes the project's name, because browsers share cookies between the ports of one host.
    cookie_name: String,
}

impl Authenticator {
    pub fn new(tokens: Vec<AccessToken>, project_name: &str) -> Self {
        Self { tokens, cookie_name: format!("sqlstamp-{project_name}") }
    }

    /// Returns true if no token is configured, which the server allows only on loopback.
    pub fn is_disabled(&self) -> bool {
        self.tokens.is_empty()
    }

    /// Returns the caller's identity. While authentication is disabled, every caller is the operator `local`.
    pub fn authenticate(&self, headers: &HeaderMap, now: Timestamp) -> Option<Identity> {
        if self.is_disabled() {
            return Some(Identity { name: "local".into(), role: Role::Operator });
        }
        let authorization = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let token = match authorization {
            Some((scheme, secret)) if scheme.eq_ignore_ascii_case("bearer") => self.find_token(secret),
            _ => self.iter_session_cookies(headers).find_map(|cookie| self.verify_session(cookie, now)),
        };
        token.map(|token| Identity { name: token.name.clone(), role: token.role })
    }

    /// Returns the `Set-Cookie` value that starts a session, or `None` if `secret` is not a configured token.
    pub fn create_session_cookie(&self, secret: &str, is_https: bool, now: Timestamp) -> Option<String> {
        let expires_at = now.as_second() + SESSION_LIFETIME_SECONDS;
        let mac = compute_session_mac(self.find_token(secret)?, expires_at);
        let signature = BASE64_URL_SAFE_NO_PAD.encode(mac.finalize().into_bytes());
        let secure_attribute = if is_https { "; Secure" } else { "" };
        Some(self.format_cookie(&format!("{expires_at}.{signature}"), SESSION_LIFETIME_SECONDS) + secure_attribute)
    }

    /// Returns the `Set-Cookie` value that removes the session cookie.
    pub fn create_logout_cookie(&self) -> String {
        self.format_cookie("", 0)
    }

    fn find_token(&self, secret: &str) -> Option<&AccessToken> {
        let digest = Sha256::digest(secret.trim());
        self.tokens.iter().find(|token| token.digest[..].ct_eq(&digest[..]).into())
    }

    fn iter_session_cookies<'a>(&'a self, headers: &'a HeaderMap) -> impl Iterator<Item = &'a str> {
        headers
            .get_all(header::COOKIE)
            .into_iter()
            .flat_map(|value| value.as_bytes().split(|byte| *byte == b';'))
            .filter_map(|cookie| str::from_utf8(cookie).ok()?.trim().strip_prefix(&self.cookie_name)?.strip_prefix('='))
    }

    /// Returns the token that signed `cookie_value`, which has the form `EXPIRY.SIGNATURE`, unless it has expired.
    fn verify_session(&self, cookie_value: &str, now: Timestamp) -> Option<&AccessToken> {
        let (expires_at, signature) = cookie_value.split_once('.')?;
        let expires_at = expires_at.parse().ok().filter(|expires_at| *expires_at > now.as_second())?;
        let signature = BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?;
        self.tokens.iter().find(|token| compute_session_mac(token, expires_at).verify_slice(&signature).is_ok())
    }

    fn format_cookie(&self, value: &str, max_age_seconds: i64) -> String {
        format!("{}={value}; Path=/; Max-Age={max_age_seconds}; HttpOnly; SameSite=Lax", self.cookie_name)
    }
}

/// The key is the token's digest, so a session is valid on every scheduler that has the token, and removing the token
/// revokes its sessions. `expires_at` is in Unix seconds.
fn compute_session_mac(token: &AccessToken, expires_at: i64) -> Hmac<Sha256> {
    let mac = Hmac::<Sha256>::new_from_slice(&token.digest).expect("HMAC accepts a key of any length");
    mac.chain_update(format!("session until {expires_at}"))
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    const OPERATOR_SECRET: &str = "operator-secret-0123456789";
    const READER_SECRET: &str = "reader-secret-0123456789";
    const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

    fn create_authenticator(operator_secret: &str) -> Authenticator {
        let tokens = [("ann", Role::Operator, operator_secret), ("bob", Role::Reader, READER_SECRET)]
            .map(|(name, role, secret)| AccessToken::new(name, role, name.into(), secret).unwrap());
        Authenticator::new(tokens.into(), "shop")
    }

    fn build_headers(name: header::HeaderName, value: &str) -> HeaderMap {
        HeaderMap::from_iter([(name, value.parse().unwrap())])
    }

    fn log_in(authenticator: &Authenticator) -> String {
        let set_cookie = authenticator.create_session_cookie(OPERATOR_SECRET, false, NOW).unwrap();
        set_cookie.split(';').next().unwrap().to_owned()
    }

    #[test]
    fn bearer_token_determines_name_and_role() {
        let authenticator = create_authenticator(OPERATOR_SECRET);
        let authenticate = |value: &str| authenticator.authenticate(&build_headers(header::AUTHORIZATION, value), NOW);
        let expected = Identity { name: "bob".into(), role: Role::Reader };
        assert_eq!(authenticate(&format!("bearer {READER_SECRET}")), Some(expected));
        assert_eq!(authenticate("Bearer unknown-secret-0123456789"), None);
        assert_eq!(authenticate(&format!("Basic {READER_SECRET}")), None);
    }

    #[test]
    fn session_is_valid_until_it_expires() {
        let authenticator = create_authenticator(OPERATOR_SECRET);
        let headers = build_headers(header::COOKIE, &format!("theme=dark; {}", log_in(&authenticator)));
        let authenticate_after =
            |seconds| authenticator.authenticate(&headers, NOW + SignedDuration::from_secs(seconds));
        assert_eq!(authenticate_after(SESSION_LIFETIME_SECONDS - 1).unwrap().name, "ann");
        assert_eq!(authenticate_after(SESSION_LIFETIME_SECONDS), None);
    }

    #[test]
    fn session_with_a_modified_expiry_is_rejected() {
        let authenticator = create_authenticator(OPERATOR_SECRET);
        let cookie = log_in(&authenticator).replacen('=', "=9", 1);
        assert_eq!(authenticator.authenticate(&build_headers(header::COOKIE, &cookie), NOW), None);
    }

    #[test]
    fn session_is_shared_between_servers_until_its_token_is_replaced() {
        let headers = build_headers(header::COOKIE, &log_in(&create_authenticator(OPERATOR_SECRET)));
        assert!(create_authenticator(OPERATOR_SECRET).authenticate(&headers, NOW).is_some());
        assert_eq!(create_authenticator("replaced-secret-0123456789").authenticate(&headers, NOW), None);
    }

    #[test]
    fn cookie_is_secure_only_over_https() {
        let authenticator = create_authenticator(OPERATOR_SECRET);
        for is_https in [false, true] {
            let set_cookie = authenticator.create_session_cookie(OPERATOR_SECRET, is_https, NOW).unwrap();
            assert_eq!(set_cookie.ends_with("; Secure"), is_https);
        }
    }
}
