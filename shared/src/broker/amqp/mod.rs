//! The RabbitMQ broker, on quorum queues. Supports RabbitMQ 3.10 and later.

mod acks;
mod broker;
mod browser;
mod cancel_reader;
mod channel;
mod client;
mod codec;
mod connection;
mod consumer;
mod error;
mod exclusive_queue;
mod publisher;
mod topology;

pub use broker::AmqpBroker;
