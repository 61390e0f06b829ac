//! The [`Broker`] implementation for SQS, and the operations on messages that Lambda has received.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use itertools::Itertools;

use super::cancel_reader::SqsCancelReader;
use super::client::SqsClient;
use super::codec;
use super::consumer::SqsConsumer;
use super::leases::LeaseTracker;
use super::options::SqsOptions;
use crate::broker::limits::BrokerLimits;
use crate::broker::message::OutgoingMessage;
use crate::broker::queue::{Queue, QueueDepth};
use crate::broker::traits::{Broker, CancelReader, Consumer};
use crate::config::Settings;
use crate::config::secret::parse_scheme;
use crate::error::{Result, ValidationError};

/// SQS keeps a message invisible for at most this long after it was received, including renewals.
const MAX_VISIBILITY_TIMEOUT: Duration = Duration::from_secs(12 * 3600);

pub struct SqsBroker {
    project: String,
    client: Arc<SqsClient>,
}

impl SqsBroker {
    pub fn new(project: &str, url: &str) -> Result<Self, ValidationError> {
        Ok(Self { project: project.to_owned(), client: Arc::new(SqsClient::new(SqsOptions::parse(url)?)) })
    }

    /// Creates the broker of a Lambda function. `settings.broker` must be an `sqs://` URL.
    pub fn from_settings(settings: &Settings) -> Result<Self, ValidationError> {
        let url = settings.broker.as_ref().map(|secret| secret.resolve(&settings.directory)).transpose()?;
        match url.filter(|url| parse_scheme(url).as_deref() == Some("sqs")) {
            Some(url) => Self::new(&settings.name, &url),
            None => Err(ValidationError::new("a Lambda function needs `broker = \"sqs://\"` in its settings")),
        }
    }

    /// Makes SQS redeliver a message that Lambda has received, `timeout` from now.
    pub async fn set_visibility_timeout(
        &self,
        queue_name: &str,
        receipt_handle: &str,
        timeout: Duration,
    ) -> Result<()> {
        self.client.set_visibility_timeout(queue_name, &[receipt_handle.to_owned()], timeout).await
    }

    /// Deletes messages that Lambda has received.
    pub async fn delete_messages(&self, queue_name: &str, receipt_handles: &[String]) -> Result<()> {
        self.client.delete_messages(queue_name, receipt_handles).await
    }

    fn create_lease_tracker(&self, queue: &Queue) -> LeaseTracker {
        LeaseTracker::new(self.client.clone(), queue.format_name(&self.project))
    }
}

#[async_trait]
impl Broker for SqsBroker {
    fn system_name(&self) -> &'static str {
        "aws_sqs"
    }

    fn limits(&self) -> BrokerLimits {
        BrokerLimits {
            max_body_bytes: codec::MAX_BODY_BYTES,
            max_lease_duration: Some(MAX_VISIBILITY_TIMEOUT),
            // A Lambda function delays a retry by setting the message's visibility timeout.
            max_delay: Some(MAX_VISIBILITY_TIMEOUT),
            poll_interval: Duration::from_secs(2),
            max_cancel_staleness: Duration::from_secs(1),
        }
    }

    fn validate_body(&self, body: &[u8]) -> Result<(), ValidationError> {
        codec::validate_body(body)
    }

    async fn publish(&self, messages: &[OutgoingMessage]) -> Result<()> {
        let by_queue = messages.iter().into_group_map_by(|message| message.queue.format_name(&self.project));
        let sends: Vec<_> = by_queue.iter().map(|(name, messages)| self.client.send_messages(name, messages)).collect();
        try_join_all(sends).await.map(drop)
    }

    async fn consume(&self, queue: &Queue, prefetch: usize) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(SqsConsumer::consume(self.create_lease_tracker(queue), queue.clone(), prefetch).await?))
    }

    async fn browse(&self, queue: &Queue) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(SqsConsumer::browse(self.create_lease_tracker(queue), queue.clone()).await?))
    }

    async fn get_depth(&self, queue: &Queue) -> Result<QueueDepth> {
        let (depth, _) = self.client.get_depth_and_time(&queue.format_name(&self.project)).await?;
        Ok(depth)
    }

    fn create_cancel_reader(&self) -> Box<dyn CancelReader> {
        Box::new(SqsCancelReader::new(self.client.clone(), Queue::CancelRequests.format_name(&self.project)))
    }
}
