//! Durable queues with at-least-once delivery. Brokers carry bytes and headers; retry policy belongs to the worker.
//!
//! To add a broker, implement [`Broker`], [`Consumer`] and [`CancelReader`] in a new directory, add its URL scheme to
//! [`open`], and add it to the conformance suite in `tests/shared/broker/conformance.rs`.

mod amqp;
mod batch;
mod buffer;
pub mod cancel;
mod delay;
mod depth;
mod error;
mod limits;
mod message;
mod publish;
mod queue;
mod selector;
mod sqlite;
pub mod sqs;
mod traits;

use std::sync::Arc;

pub use depth::read_queue_depths;
pub use limits::{BrokerLimits, MAX_REPORT_QUEUE_BYTES};
pub use message::{Delivery, OutgoingMessage};
pub use publish::{PublishOperation, publish_traced, start_publish_span};
pub use queue::{Queue, QueueDepth, QueueName};
pub(crate) use selector::DeadLetterKey;
pub use selector::DeadLetterSelector;
pub use traits::{Broker, CancelReader, Consumer};

use crate::config::secret::parse_scheme;
use crate::config::{Secret, Settings};
use crate::error::ValidationError;

/// Creates the broker that `settings.broker` names, or the embedded queue if it is unset.
///
/// Does not connect: a broker connects on first use, and reconnects on the next call after a failure.
pub fn open(settings: &Settings) -> Result<Arc<dyn Broker>, ValidationError> {
    match &settings.broker {
        Some(url) => open_url(settings, url).map_err(|error| ValidationError(format!("`broker`: {error}"))),
        None => Ok(Arc::new(sqlite::SqliteBroker::new(&settings.name, settings.state_directory()))),
    }
}

fn open_url(settings: &Settings, url: &Secret) -> Result<Arc<dyn Broker>, ValidationError> {
    let url = url.resolve(&settings.directory)?;
    match parse_scheme(&url).as_deref() {
        Some("amqp" | "amqps") => Ok(Arc::new(amqp::AmqpBroker::new(&settings.name, &url, &settings.directory)?)),
        Some("sqs") => Ok(Arc::new(sqs::SqsBroker::new(&settings.name, &url)?)),
        _ => Err(ValidationError::new("use amqp://, amqps:// or sqs://, or leave it out for the embedded queue")),
    }
}
