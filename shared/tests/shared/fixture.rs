//! A project with its own queues on a broker, and helpers for publishing and receiving.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use sqlstamp_shared::broker::{self, Broker, Consumer, Delivery, OutgoingMessage, Queue, QueueName};
use sqlstamp_shared::config::Settings;
use sqlstamp_shared::error::ValidationError;
use sqlstamp_shared::protocol::headers::Headers;
use tempfile::TempDir;
use testkit::{DEFAULT_TIMEOUT, wait_until_async};

/// How long [`assert_no_delivery`] waits.
const NO_DELIVERY_TIMEOUT: Duration = Duration::from_millis(300);

pub struct Fixture {
    pub settings: Settings,
    pub broker: Arc<dyn Broker>,
    _directory: TempDir,
}

impl Fixture {
    pub fn on_embedded_queue() -> Self {
        Self::from_settings("").unwrap()
    }

    /// Uses the SQS API at the loopback address `endpoint`. `extra_parameters` is appended to the URL's query.
    pub fn on_sqs(endpoint: &str, extra_parameters: &str) -> Self {
        assert_eq!(std::env::var("AWS_ACCESS_KEY_ID").as_deref(), Ok("test"), "use the test servers' dummy account");
        Self::from_url(&format!("sqs://?region=us-east-1&endpoint={endpoint}{extra_parameters}"))
    }

    pub fn on_moto(extra_parameters: &str) -> Self {
        Self::on_sqs(&testkit::get_server_url("moto"), extra_parameters)
    }

    /// Uses the shared test server `server_name`.
    pub fn on_server(server_name: &str) -> Self {
        Self::from_url(&testkit::get_server_url(server_name))
    }

    pub fn from_url(url: &str) -> Self {
        Self::try_from_url(url).unwrap()
    }

    pub fn try_from_url(url: &str) -> Result<Self, ValidationError> {
        Self::from_settings(&format!("broker = '{url}'"))
    }

    fn from_settings(toml: &str) -> Result<Self, ValidationError> {
        let directory = TempDir::new().unwrap();
        let path = directory.path().join("sqlstamp.toml");
        std::fs::write(&path, format!("name = '{}'\n{toml}", testkit::unique_name("b"))).unwrap();
        let settings = Settings::load(&path).unwrap();
        Ok(Self { broker: broker::open(&settings)?, settings, _directory: directory })
    }

    /// Opens the same queues with separate connections, as another process would.
    pub fn open_other_broker(&self) -> Arc<dyn Broker> {
        broker::open(&self.settings).unwrap()
    }

    /// Publishes one message per number, with the number as its body.
    pub async fn publish_numbers(&self, queue: &Queue, numbers: Range<usize>) {
        let messages: Vec<_> = numbers.map(|number| build_message(queue, number.to_string())).collect();
        self.broker.publish(&messages).await.unwrap();
    }

    pub async fn wait_for_ready_count(&self, queue: &Queue, expected: u64) {
        let has_expected_count = async || self.broker.get_depth(queue).await.is_ok_and(|depth| depth.ready == expected);
        wait_until_async(&format!("{expected} ready in {queue:?}"), has_expected_count).await;
    }
}

pub fn default_work_queue() -> Queue {
    Queue::Work(QueueName::default())
}

pub fn build_message(queue: &Queue, body: impl Into<bytes::Bytes>) -> OutgoingMessage {
    OutgoingMessage::new(queue.clone(), body.into(), Headers::default())
}

/// Returns headers in which every known header is set.
pub fn build_known_headers() -> Headers {
    Headers {
        attempts: 3,
        redrive_count: 2,
        crashes: 1,
        error: Some("表 `t` is missing\n\tline 2".into()),
        queue_name: Some("heavy".into()),
        dead_at: Some("2020-08-31T09:05:00.5Z".parse().unwrap()),
        is_stored: true,
        concurrency: "2:refresh".parse().ok(),
        position: Some(1_598_864_700_000_000),
        is_in_doubt: true,
        traceparent: Some("00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01".into()),
        tracestate: Some("a=b".into()),
        unknown: Default::default(),
    }
}

pub async fn receive_exactly(consumer: &dyn Consumer, count: usize) -> Vec<Delivery> {
    let (started_at, mut deliveries) = (Instant::now(), Vec::new());
    while deliveries.len() < count {
        assert!(started_at.elapsed() < DEFAULT_TIMEOUT, "received only {} of {count} deliveries", deliveries.len());
        deliveries.extend(consumer.receive(Duration::from_secs(1)).await.unwrap());
    }
    assert_eq!(deliveries.len(), count);
    deliveries
}

pub async fn assert_no_delivery(consumer: &dyn Consumer) {
    assert_eq!(parse_numbers(&consumer.receive(NO_DELIVERY_TIMEOUT).await.unwrap()), [0; 0]);
}

/// Returns every message in `queue`, without removing any.
pub async fn browse_all(broker: &dyn Broker, queue: &Queue) -> Vec<Delivery> {
    let (browser, mut deliveries) = (broker.browse(queue).await.unwrap(), Vec::new());
    loop {
        let batch = browser.receive(Duration::ZERO).await.unwrap();
        if batch.is_empty() {
            browser.close().await.unwrap();
            return deliveries;
        }
        deliveries.extend(batch);
    }
}

/// Parses the bodies that [`Fixture::publish_numbers`] published, and returns them in ascending order.
pub fn parse_numbers(deliveries: &[Delivery]) -> Vec<usize> {
    deliveries.iter().map(|delivery| str::from_utf8(&delivery.body).unwrap().parse().unwrap()).sorted().collect()
}
