//! The worker's lifecycle: alternates between the work queue and quarantine, and shuts down in two stages.

use std::sync::Arc;
use std::time::Duration;

use shared::broker::{Broker, Queue, QueueName};
use shared::config::Settings;
use tokio_util::sync::CancellationToken;

use super::consume_loop::ConsumeLoop;
use super::consume_mode::{ConsumeMode, ExitReason};
use super::context::{ConsumerOptions, WorkerContext};
use super::control_poller::ControlPoller;
use crate::executor::Executor;

/// Time after the grace period for cancelling queries and settling deliveries with the broker.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(15);
/// How long quarantine is ignored after the broker rejected the publishes of its messages. Those messages are
/// redelivered immediately, and would otherwise starve the work queue.
const REJECTED_QUARANTINE_DELAY: Duration = Duration::from_secs(60);

pub struct Worker {
    context: WorkerContext,
}

impl Worker {
    pub fn new(settings: &Settings, broker: Arc<dyn Broker>, options: ConsumerOptions) -> Self {
        let queue = Queue::Work(options.queue_name.clone()).format_name(&settings.name);
        tracing::info!(queue, concurrency = options.concurrency, "worker starting");
        let (project, executor) = (settings.name.clone(), Executor::new(settings));
        Self { context: WorkerContext { project, broker, executor, options, release: CancellationToken::new() } }
    }

    /// Returns a worker with the same options for `queue_name`. Both share their connection pools, and therefore each
    /// datasource's `max_connections`.
    pub fn for_queue(&self, queue_name: QueueName) -> Self {
        let mut context = self.context.clone();
        context.options.queue_name = queue_name;
        Self { context }
    }

    /// Consumes until `shutdown` is cancelled, and survives outages of the broker and the datasources. Cancelling
    /// `force_shutdown` ends the grace period early.
    pub async fn run(&self, shutdown: &CancellationToken, force_shutdown: &CancellationToken) {
        let poller = ControlPoller::new(self.context.broker.clone(), self.context.options.queue_name.clone());
        tokio::select! {
            () = self.consume_queues(&poller, shutdown) => {}
            () = self.enforce_shutdown_deadline(shutdown, force_shutdown) => {}
            () = poller.run_poll_loop() => {}
            () = self.context.executor.run_maintenance_loop() => {}
        }
    }

    async fn consume_queues(&self, poller: &ControlPoller, shutdown: &CancellationToken) {
        let mut quarantine_delay = Duration::ZERO;
        loop {
            // Poll first, so that a run that was cancelled while no worker was running does not start.
            shutdown.run_until_cancelled(poller.poll_until_success()).await;
            let work_loop = ConsumeLoop::new(&self.context, ConsumeMode::Work, poller);
            if work_loop.with_quarantine_delay(quarantine_delay).run(shutdown).await != ExitReason::QuarantinePending {
                return;
            }
            quarantine_delay =
                match ConsumeLoop::new(&self.context, ConsumeMode::Quarantine, poller).run(shutdown).await {
                    ExitReason::PublishRejected => REJECTED_QUARANTINE_DELAY,
                    ExitReason::Shutdown | ExitReason::Idle | ExitReason::QuarantinePending => Duration::ZERO,
                };
        }
    }

    async fn enforce_shutdown_deadline(&self, shutdown: &CancellationToken, force_shutdown: &CancellationToken) {
        shutdown.cancelled().await;
        force_shutdown.run_until_cancelled(tokio::time::sleep(self.context.options.grace_period)).await;
        self.context.release.cancel();
        tokio::time::sleep(SHUTDOWN_TIMEOUT).await;
        tracing::warn!("shutdown timed out waiting for the broker; unacknowledged messages will be redelivered");
    }
}
