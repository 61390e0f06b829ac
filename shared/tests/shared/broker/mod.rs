//! Broker tests: a conformance suite that every broker passes, and the behaviour specific to each broker.

mod conformance;
mod rabbitmq;
mod rabbitmq_policies;
mod sqlite;
mod sqs;
