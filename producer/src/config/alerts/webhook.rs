//! Configuration of a webhook or chat channel.

use shared::config::Secret;

use super::endpoint::HttpEndpoint;
use crate::config::table_reader::TableReader;

/// Determines the format of the request body and of the response.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WebhookService {
    Generic,
    Slack,
    Dingtalk,
    Feishu,
    Wecom,
}

#[derive(Debug, Clone)]
pub struct WebhookConfig {
    pub endpoint: HttpEndpoint,
    /// `None` if the service is to be inferred from the URL's host.
    pub service: Option<WebhookService>,
    /// The request signing key for DingTalk or Feishu.
    pub secret: Option<Secret>,
}

impl WebhookConfig {
    pub(super) fn parse(table: &mut TableReader, service: Option<WebhookService>) -> Option<Self> {
        let secret = table.take("secret");
        if secret.is_some() && !matches!(service, Some(WebhookService::Dingtalk | WebhookService::Feishu)) {
            table.add_error("`secret` needs `type = \"dingtalk\"` or `type = \"feishu\"`");
        }
        Some(Self { endpoint: HttpEndpoint::parse(table)?, service, secret })
    }
}
