//! Posts JSON to an endpoint whose URL and headers are secrets.

use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use reqwest::header::{HeaderMap, RETRY_AFTER};
use reqwest::{Client, StatusCode, redirect};
use serde_json::Value;
use shared::error::format_error_chain;
use url::Url;

use super::delivery_error::DeliveryError;
use crate::config::HttpEndpoint;

const MAX_RESPONSE_BYTES: usize = 64 << 10;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// Shorter parts of a URL or header are assumed to be words such as `robot`, and are not masked.
const MIN_TOKEN_BYTES: usize = 8;

/// Redirects are disabled. One could send the token to another host, or turn the POST into a GET that succeeds.
static CLIENT: LazyLock<reqwest::Result<Client>> = LazyLock::new(|| {
    Client::builder()
        .user_agent(concat!("sqlstamp/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .tls_certs_only(shared::tls::http_root_certificates())
        .build()
});

/// An endpoint with its secrets resolved.
pub struct WebhookRequest {
    pub url: Url,
    pub headers: HeaderMap,
}

impl WebhookRequest {
    pub fn new(endpoint: &HttpEndpoint, directory: &Path) -> Result<Self, DeliveryError> {
        let (url, headers) = endpoint.resolve(directory)?;
        Ok(Self { url, headers })
    }

    /// Posts `body`. For a 2xx status, returns the response body with the request's secrets masked.
    pub async fn post_json(&self, body: &Value) -> Result<String, DeliveryError> {
        let client = CLIENT.as_ref().map_err(DeliveryError::new)?;
        let request = client.post(self.url.clone()).json(body).headers(self.headers.clone());
        let mut response =
            request.send().await.map_err(|error| DeliveryError::new(format_error_chain(&error.without_url())))?;
        let mut bytes = Vec::new();
        while bytes.len() < MAX_RESPONSE_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            bytes.extend(chunk);
        }
        let (status, text) = (response.status(), self.mask_secrets(String::from_utf8_lossy_owned(bytes)));
        if status.is_success() {
            return Ok(text);
        }
        let retry_seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        Err(DeliveryError {
            retry_after: Duration::from_secs(retry_seconds.unwrap_or(0)).min(MAX_RETRY_AFTER),
            is_content_rejected: matches!(
                status,
                StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE | StatusCode::UNPROCESSABLE_ENTITY
            ),
            ..DeliveryError::new(format!("HTTP {status}: {text}"))
        })
    }

    /// Masks the path segments, query values and header values in `text`, since error pages often quote the request.
    fn mask_secrets(&self, text: String) -> String {
        let query_pairs = self.url.query().into_iter().flat_map(|query| query.split('&'));
        let query_values = query_pairs.map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
        let header_words =
            self.headers.values().filter_map(|value| value.to_str().ok()).flat_map(|value| value.split(' '));
        let tokens = self.url.path().split('/').chain(query_values).chain(header_words);
        tokens.filter(|token| token.len() >= MIN_TOKEN_BYTES).fold(text, |text, token| {
            let decoded = percent_encoding::percent_decode_str(token).decode_utf8_lossy();
            text.replace(token, "***").replace(&*decoded, "***")
        })
    }
}

#[cfg(test)]
mod tests {
    use reqwest::header::AUTHORIZATION;

    use super::*;

    #[test]
    fn tokens_of_the_request_are_masked_in_a_response() {
        let request = WebhookRequest {
            url: "http://127.0.0.1/robot/path-token?key=query%2Btoken".parse().unwrap(),
            headers: HeaderMap::from_iter([(AUTHORIZATION, "Bearer header-token".parse().unwrap())]),
        };
        let response = "robot path-token query%2Btoken query+token Bearer header-token";
        assert_eq!(request.mask_secrets(response.into()), "robot *** *** *** Bearer ***");
    }
}
