//! The worker as an SQS-triggered AWS Lambda function.
//!
//! Lambda receives and deletes the messages, and freezes the process between invocations. A retry reuses the same
//! message, with the backoff as its visibility timeout, because Lambda's recursive loop detection would stop a long
//! chain of copies.

mod concurrency_group;
mod context;
mod deadline;
mod function;
mod invocation;
mod record;
mod record_action;
mod record_processor;
mod settlement;

pub use function::LambdaFunction;
