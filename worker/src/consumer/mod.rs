//! The long-running worker: receives deliveries from one queue, executes them, and acknowledges them to the broker.

mod acknowledger;
mod concurrency_groups;
mod consume_loop;
mod consume_mode;
mod context;
mod control_poller;
mod dispatcher;
mod job;
mod prefetch;
mod queued_run;
mod subscription;
mod worker;

pub use context::ConsumerOptions;
pub use worker::Worker;
