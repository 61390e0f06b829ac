//! The request and response formats of generic webhooks, Slack, DingTalk, Feishu and WeCom.

use std::path::Path;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use reqwest::header::HeaderName;
use serde_json::{Value, json};
use sha2::Sha256;
use url::Url;

use super::delivery_error::DeliveryError;
use super::digest::Digest;
use super::http::WebhookRequest;
use crate::config::{WebhookConfig, WebhookService};

/// WeCom accepts 2,048 bytes, Slack 3,000 characters, and the others about 20 KB.
const MAX_TEXT_BYTES: usize = 2000;
const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
const DINGTALK_RATE_LIMIT_CODES: [i64; 3] = [130_101, 410_100, 660_026];
/// How long DingTalk blocks a bot that has exceeded its rate limit.
const DINGTALK_BLOCK_DURATION: Duration = Duration::from_mins(10);

pub async fn send_webhook(
    config: &WebhookConfig,
    digest: &Digest,
    directory: &Path,
    now: Timestamp,
) -> Result<(), DeliveryError> {
    let mut request = WebhookRequest::new(&config.endpoint, directory)?;
    let secret = config.secret.as_ref().map(|secret| secret.resolve(directory)).transpose()?;
    let service = config.service.unwrap_or_else(|| detect_service(&request.url));
    let mut body = build_body(service, digest);
    match (service, secret) {
        (WebhookService::Dingtalk, Some(secret)) => {
            let timestamp = now.as_millisecond().to_string();
            let signature = compute_signature(&secret, &format!("{timestamp}\n{secret}"));
            request.url.query_pairs_mut().append_pair("timestamp", &timestamp).append_pair("sign", &signature);
        }
        // Feishu uses the timestamp and the secret as the HMAC key, with an empty message.
        (WebhookService::Feishu, Some(secret)) => {
            body["timestamp"] = now.as_second().to_string().into();
            body["sign"] = compute_signature(&format!("{}\n{secret}", now.as_second()), "").into();
        }
        _ => request.headers.extend(digest.id.parse().ok().map(|id| (IDEMPOTENCY_KEY, id))),
    }
    check_response(service, &request.post_json(&body).await?)
}

/// Infers the service from the host. Most of them return HTTP 200 for a body in an unknown format, so without this a
/// missing `type` would lose every alert.
fn detect_service(url: &Url) -> WebhookService {
    match url.host_str().unwrap_or_default() {
        "hooks.slack.com" => WebhookService::Slack,
        "oapi.dingtalk.com" | "oapi.dingtalk.io" => WebhookService::Dingtalk,
        "open.feishu.cn" | "open.larksuite.com" => WebhookService::Feishu,
        "qyapi.weixin.qq.com" => WebhookService::Wecom,
        _ => WebhookService::Generic,
    }
}

fn build_body(service: WebhookService, digest: &Digest) -> Value {
    let text = digest.format_text(MAX_TEXT_BYTES);
    match service {
        WebhookService::Generic => digest.to_json(&text),
        WebhookService::Slack => json!({
            "text": digest.format_title().replace('&', "&amp;").replace('>', "&gt;"),
            "mrkdwn": false,
            "unfurl_links": false,
            "blocks": [{"type": "section", "text": {"type": "plain_text", "text": text, "emoji": false}}],
        }),
        WebhookService::Dingtalk | WebhookService::Wecom => json!({"msgtype": "text", "text": {"content": text}}),
        WebhookService::Feishu => json!({"msg_type": "text", "content": {"text": text}}),
    }
}

/// Returns the Base64 encoding of the HMAC-SHA256 of `message`.
fn compute_signature(key: &str, message: &str) -> String {
    let mac = Hmac::<Sha256>::new_from_slice(key.as_bytes()).expect("HMAC accepts a key of any length");
    BASE64_STANDARD.encode(mac.chain_update(message).finalize().into_bytes())
}

/// Checks the body of a 2xx response, in which the chat services report errors.
fn check_response(service: WebhookService, body: &str) -> Result<(), DeliveryError> {
    let code_field = match service {
        WebhookService::Slack => return Ok(()),
        // A generic webhook may be a DingTalk or WeCom bot behind a proxy.
        WebhookService::Dingtalk | WebhookService::Wecom | WebhookService::Generic => "errcode",
        WebhookService::Feishu => "code",
    };
    let code = serde_json::from_str::<Value>(body).ok().and_then(|json| json[code_field].as_i64());
    let retry_after = match (service, code) {
        (_, Some(0)) | (WebhookService::Generic, None) => return Ok(()),
        (WebhookService::Dingtalk, Some(code)) if DINGTALK_RATE_LIMIT_CODES.contains(&code) => DINGTALK_BLOCK_DURATION,
        _ => Duration::ZERO,
    };
    Err(DeliveryError { retry_after, ..DeliveryError::new(format!("unexpected response: {body}")) })
}

#[cfg(test)]
mod tests {
    use WebhookService::{Dingtalk, Feishu, Generic, Slack, Wecom};

    use super::*;

    #[test]
    fn error_code_in_a_successful_response_fails_the_delivery() {
        for (service, body, is_delivered) in [
            (Slack, "ok", true),
            (Generic, "", true),
            (Generic, r#"{"errcode": 1}"#, false),
            (Wecom, r#"{"errcode": 0}"#, true),
            (Wecom, "", false),
            (Feishu, r#"{"code": 0}"#, true),
            (Feishu, r#"{"code": 19021}"#, false),
        ] {
            assert_eq!(check_response(service, body).is_ok(), is_delivered, "{service:?}: {body}");
        }
    }

    #[test]
    fn dingtalk_rate_limit_delays_the_retry() {
        let error = check_response(Dingtalk, r#"{"errcode": 130101}"#).unwrap_err();
        assert_eq!(error.retry_after, DINGTALK_BLOCK_DURATION);
    }
}
