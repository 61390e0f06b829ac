//! The SQS API calls, with batching, queue URL lookup and queue creation.

use std::collections::HashMap;
use std::time::Duration;

use aws_sdk_sqs::Client;
use aws_sdk_sqs::config::timeout::TimeoutConfig;
use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_sqs::types::QueueAttributeName::{
    ApproximateNumberOfMessages, ApproximateNumberOfMessagesDelayed, ApproximateNumberOfMessagesNotVisible,
    MessageRetentionPeriod,
};
use aws_sdk_sqs::types::{
    BatchResultErrorEntry, ChangeMessageVisibilityBatchRequestEntry, DeleteMessageBatchRequestEntry, Message,
    MessageSystemAttributeName,
};
use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use jiff::Timestamp;
use tokio::sync::{Mutex, OnceCell};

use super::clock::ServerClock;
use super::codec::{MAX_MESSAGE_BYTES, encode_message, round_up_to_seconds};
use super::http_client::build_http_client;
use super::options::SqsOptions;
use crate::broker::batch::split_into_batches;
use crate::broker::error::{add_context, to_broker_error};
use crate::broker::message::OutgoingMessage;
use crate::broker::queue::QueueDepth;
use crate::error::{Error, Result};

/// SQS's limit for the entries of a batch request, and for the messages of a receive.
pub const MAX_BATCH_SIZE: usize = 10;
/// The maximum number of requests in flight for one call.
pub const MAX_CONCURRENT_REQUESTS: usize = 16;
const MAX_RETENTION_PERIOD: Duration = Duration::from_secs(14 * 86_400);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
/// The error codes for a receipt handle whose message was deleted, or was received by another consumer.
const STALE_HANDLE_CODES: [&str; 3] = ["ReceiptHandleIsInvalid", "MessageNotInflight", "InvalidParameterValue"];

#[derive(Debug, thiserror::Error)]
enum RequestError {
    #[error("the queue does not exist")]
    QueueNotFound,
    #[error(transparent)]
    Other(#[from] Error),
}

impl<E: ProvideErrorMetadata + std::error::Error + 'static> From<SdkError<E>> for RequestError {
    fn from(error: SdkError<E>) -> Self {
        match error.code() {
            Some("QueueDoesNotExist" | "AWS.SimpleQueueService.NonExistentQueue") => Self::QueueNotFound,
            Some(code) => add_context(code, error.message().unwrap_or_default()).into(),
            None => to_broker_error(error).into(),
        }
    }
}

pub struct SqsClient {
    pub options: SqsOptions,
    sdk_client: OnceCell<Client>,
    /// Queue URLs by queue name.
    queue_urls: Mutex<HashMap<String, String>>,
}

impl SqsClient {
    pub fn new(options: SqsOptions) -> Self {
        Self { options, sdk_client: OnceCell::new(), queue_urls: Mutex::default() }
    }

    pub async fn send_messages(&self, queue_name: &str, messages: &[&OutgoingMessage]) -> Result<()> {
        let encoded: Vec<_> =
            messages.iter().enumerate().map(|(index, message)| encode_message(index, message)).try_collect()?;
        let rejected = self.send_batches(
            queue_name,
            split_into_batches(&encoded, MAX_BATCH_SIZE, MAX_MESSAGE_BYTES, |message| message.size),
            |message| message.entry.id(),
            |client, url, messages| {
                let entries = messages.into_iter().map(|message| message.entry).collect();
                let request = client.send_message_batch().queue_url(url).set_entries(Some(entries));
                async { Ok(request.send().await?.failed) }
            },
        );
        rejected.await?.first().map_or(Ok(()), |entry| Err(to_entry_error(queue_name, entry)))
    }

    /// Receives with a long poll, which unlike a short poll queries all of SQS's servers.
    pub async fn receive_messages(
        &self,
        queue_name: &str,
        max_count: usize,
        wait_time: Duration,
        visibility_timeout: Duration,
    ) -> Result<Vec<Message>> {
        self.with_queue_url(queue_name, |client, url| {
            let request = client
                .receive_message()
                .queue_url(url)
                .max_number_of_messages(max_count.min(MAX_BATCH_SIZE) as i32)
                .wait_time_seconds(round_up_to_seconds(wait_time))
                .visibility_timeout(round_up_to_seconds(visibility_timeout))
                .message_attribute_names("All")
                .message_system_attribute_names(MessageSystemAttributeName::ApproximateReceiveCount)
                .message_system_attribute_names(MessageSystemAttributeName::SentTimestamp);
            async { Ok(request.send().await?.messages.unwrap_or_default()) }
        })
        .await
    }

    /// Deletes received messages. Stale receipt handles are ignored.
    pub async fn delete_messages(&self, queue_name: &str, receipt_handles: &[String]) -> Result<()> {
        let build_entry = |(index, handle): (usize, &String)| {
            let entry = DeleteMessageBatchRequestEntry::builder().id(index.to_string());
            entry.receipt_handle(handle).build().map_err(to_broker_error)
        };
        let entries: Vec<_> = receipt_handles.iter().enumerate().map(build_entry).try_collect()?;
        let rejected = self.send_batches(
            queue_name,
            entries.chunks(MAX_BATCH_SIZE).collect(),
            |entry| entry.id(),
            |client, url, entries| {
                let request = client.delete_message_batch().queue_url(url).set_entries(Some(entries));
                async { Ok(request.send().await?.failed) }
            },
        );
        ignore_stale_handles(queue_name, &rejected.await?)
    }

    /// Keeps received messages invisible for `timeout` from now; zero requeues them. Stale receipt handles are ignored.
    pub async fn set_visibility_timeout(
        &self,
        queue_name: &str,
        receipt_handles: &[String],
        timeout: Duration,
    ) -> Result<()> {
        let build_entry = |(index, handle): (usize, &String)| {
            let entry = ChangeMessageVisibilityBatchRequestEntry::builder().id(index.to_string());
            entry
                .receipt_handle(handle)
                .visibility_timeout(round_up_to_seconds(timeout))
                .build()
                .map_err(to_broker_error)
        };
        let entries: Vec<_> = receipt_handles.iter().enumerate().map(build_entry).try_collect()?;
        let rejected = self.send_batches(
            queue_name,
            entries.chunks(MAX_BATCH_SIZE).collect(),
            |entry| entry.id(),
            |client, url, entries| {
                let request = client.change_message_visibility_batch().queue_url(url).set_entries(Some(entries));
                async { Ok(request.send().await?.failed) }
            },
        );
        ignore_stale_handles(queue_name, &rejected.await?)
    }

    /// Returns the queue's approximate depth, and the current time on SQS's clock.
    pub async fn get_depth_and_time(&self, queue_name: &str) -> Result<(QueueDepth, Timestamp)> {
        let names =
            [ApproximateNumberOfMessages, ApproximateNumberOfMessagesDelayed, ApproximateNumberOfMessagesNotVisible];
        let clock = ServerClock::start();
        let response = self.with_queue_url(queue_name, |client, url| {
            let request = client.get_queue_attributes().queue_url(url).set_attribute_names(Some(names.to_vec()));
            let request = request.customize().interceptor(clock.clone());
            async { Ok(request.send().await?.attributes.unwrap_or_default()) }
        });
        let attributes = response.await?;
        let [ready, delayed, unacknowledged] =
            names.map(|name| attributes.get(&name).and_then(|count| count.parse().ok()).unwrap_or(0));
        Ok((QueueDepth { ready, delayed, unacknowledged }, clock.now()))
    }

    /// Sends `batches` concurrently with `send_batch`. SQS reports failed entries inside a successful response: those
    /// with a server fault are retried, and those with a sender fault are returned.
    async fn send_batches<E: Clone, F: Future<Output = Result<Vec<BatchResultErrorEntry>, RequestError>>>(
        &self,
        queue_name: &str,
        batches: Vec<&[E]>,
        get_entry_id: fn(&E) -> &str,
        send_batch: impl Fn(&Client, String, Vec<E>) -> F,
    ) -> Result<Vec<BatchResultErrorEntry>> {
        let send_batch = &send_batch;
        let send_with_retries = |batch: &[E]| {
            let mut entries = batch.to_vec();
            async move {
                let mut backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).build();
                let mut rejected = Vec::new();
                loop {
                    let failed =
                        self.with_queue_url(queue_name, |client, url| send_batch(client, url, entries.clone())).await?;
                    let (sender_faults, server_faults): (Vec<_>, Vec<_>) =
                        failed.into_iter().partition(|entry| entry.sender_fault);
                    rejected.extend(sender_faults);
                    entries.retain(|entry| server_faults.iter().any(|fault| fault.id == get_entry_id(entry)));
                    match (server_faults.first(), backoff.next()) {
                        (None, _) => return Ok(rejected),
                        (Some(_), Some(delay)) => tokio::time::sleep(delay).await,
                        (Some(fault), None) => return Err(to_entry_error(queue_name, fault)),
                    }
                }
            }
        };
        let requests: Vec<_> = batches.into_iter().map(send_with_retries).collect();
        stream::iter(requests).buffer_unordered(MAX_CONCURRENT_REQUESTS).try_concat().await
    }

    /// Calls `send_request` with the queue's URL. If the queue was deleted, recreates it and retries once.
    async fn with_queue_url<T, F: Future<Output = Result<T, RequestError>>>(
        &self,
        queue_name: &str,
        send_request: impl Fn(&Client, String) -> F,
    ) -> Result<T> {
        let attempts = async {
            let client = self.sdk_client.get_or_try_init(|| build_sdk_client(&self.options)).await?;
            match send_request(client, self.get_or_create_queue(client, queue_name).await?).await {
                Err(RequestError::QueueNotFound) => self.queue_urls.lock().await.remove(queue_name),
                result => return result,
            };
            send_request(client, self.get_or_create_queue(client, queue_name).await?).await
        };
        attempts.await.map_err(|error| add_context(format_args!("the SQS queue {queue_name}"), error))
    }

    /// Returns the queue's URL.
    async fn get_or_create_queue(&self, client: &Client, queue_name: &str) -> Result<String, RequestError> {
        let mut queue_urls = self.queue_urls.lock().await;
        if let Some(url) = queue_urls.get(queue_name) {
            return Ok(url.clone());
        }
        let url = match client.get_queue_url().queue_name(queue_name).send().await.map_err(RequestError::from) {
            Err(RequestError::QueueNotFound) => {
                let retention = MAX_RETENTION_PERIOD.as_secs().to_string();
                let request =
                    client.create_queue().queue_name(queue_name).attributes(MessageRetentionPeriod, retention);
                let response = request.send().await.map_err(RequestError::from);
                response.map_err(|error| add_context("it does not exist, and cannot be created", error))?.queue_url
            }
            response => response?.queue_url,
        };
        let url = url.ok_or_else(|| Error::Broker("the response has no `QueueUrl`".into()))?;
        queue_urls.insert(queue_name.to_owned(), url.clone());
        Ok(url)
    }
}

async fn build_sdk_client(options: &SqsOptions) -> Result<Client> {
    let timeouts = TimeoutConfig::builder().operation_attempt_timeout(REQUEST_TIMEOUT).build();
    let mut loader = aws_config::from_env().timeout_config(timeouts).http_client(build_http_client()?);
    if let Some(region) = &options.region {
        loader = loader.region(aws_config::Region::new(region.clone()));
    }
    if let Some(endpoint) = &options.endpoint {
        loader = loader.endpoint_url(endpoint);
    }
    let config = Box::pin(loader.load()).await;
    if config.region().is_none() {
        return Err(Error::Broker(
            "no AWS region is set: set AWS_REGION, or write the broker as sqs://?region=NAME".into(),
        ));
    }
    Ok(Client::new(&config))
}

fn to_entry_error(queue_name: &str, entry: &BatchResultErrorEntry) -> Error {
    Error::Broker(format!("the SQS queue {queue_name}: {}: {}", entry.code, entry.message().unwrap_or_default()))
}

/// Fails with the first of the `rejected` entries whose cause is not a stale receipt handle.
fn ignore_stale_handles(queue_name: &str, rejected: &[BatchResultErrorEntry]) -> Result<()> {
    let failed = rejected.iter().find(|entry| !STALE_HANDLE_CODES.iter().any(|code| entry.code.ends_with(code)));
    failed.map_or(Ok(()), |entry| Err(to_entry_error(queue_name, entry)))
}
