//! The options and shared resources of a worker.

use std::sync::Arc;
use std::time::Duration;

use shared::broker::{Broker, QueueName};
use tokio_util::sync::CancellationToken;

use crate::executor::Executor;

#[derive(Debug, Clone)]
pub struct ConsumerOptions {
    pub queue_name: QueueName,
    /// The number of jobs that execute at once. A job is one run, or one group commit.
    pub concurrency: usize,
    /// If true, the worker exits once nothing is queued, delayed or running.
    pub until_idle: bool,
    /// How long running attempts may continue after shutdown is requested.
    pub grace_period: Duration,
}

#[derive(Clone)]
pub struct WorkerContext {
    pub project: String,
    pub broker: Arc<dyn Broker>,
    pub executor: Arc<Executor>,
    pub options: ConsumerOptions,
    /// Cancelled at the end of the grace period, to stop the running attempts and release their messages.
    pub release: CancellationToken,
}
