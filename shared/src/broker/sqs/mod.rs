//! The Amazon SQS broker, on standard queues.

mod broker;
mod cancel_reader;
mod client;
mod clock;
mod codec;
mod consumer;
mod http_client;
mod leases;
mod options;

pub use broker::SqsBroker;
pub use codec::{DecodedMessage, decode_message};
