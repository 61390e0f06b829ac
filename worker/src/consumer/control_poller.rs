//! Polls the broker for the state that it does not push: cancel requests, and the depth of the quarantine queue.

use std::sync::Arc;
use std::time::{Duration, Instant};

use backon::Retryable;
use parking_lot::Mutex;
use shared::backoff::build_reconnect_backoff;
use shared::broker::{Broker, Queue, QueueName};
use tokio_util::sync::CancellationToken;

use crate::delivery::CancelRequests;
use crate::rate_limited_log::warn_rate_limited;

pub struct ControlPoller {
    broker: Arc<dyn Broker>,
    queue_name: QueueName,
    cancel_requests: CancelRequests,
    quarantine_nonempty_since: Mutex<Option<Instant>>,
}

impl ControlPoller {
    pub fn new(broker: Arc<dyn Broker>, queue_name: QueueName) -> Self {
        Self {
            broker,
            queue_name,
            cancel_requests: CancelRequests::default(),
            quarantine_nonempty_since: Mutex::default(),
        }
    }

    pub fn cancel_requests(&self) -> &CancelRequests {
        &self.cancel_requests
    }

    /// Returns how long the quarantine queue has had ready messages; `None` if the last poll found none.
    pub fn get_quarantine_wait(&self) -> Option<Duration> {
        self.quarantine_nonempty_since.lock().map(|since| since.elapsed())
    }

    pub async fn poll_until_success(&self) {
        let log_error = |error: &shared::Error, _| warn_rate_limited("cannot reach the broker; retrying", error);
        let poll = || async {
            self.cancel_requests.poll_broker(&*self.broker).await?;
            self.poll_quarantine().await
        };
        let _ = poll.retry(build_reconnect_backoff()).notify(log_error).await;
    }

    /// Never returns.
    pub async fn run_poll_loop(&self) {
        let quarantine_loop = async {
            loop {
                tokio::time::sleep(self.broker.limits().poll_interval).await;
                // The subscription already logs an unavailable broker.
                let _ = self.poll_quarantine().await;
            }
        };
        let stop = CancellationToken::new();
        tokio::select! {
            () = self.cancel_requests.run_poll_loop(&*self.broker, &stop) => {}
            () = quarantine_loop => {}
        }
    }

    /// Returns true if the broker reports no message in either the work queue or the quarantine queue.
    pub async fn are_queues_empty(&self) -> bool {
        for queue in [Queue::Work(self.queue_name.clone()), Queue::Quarantine(self.queue_name.clone())] {
            if !self.broker.get_depth(&queue).await.is_ok_and(|depth| depth.total() == 0) {
                return false;
            }
        }
        true
    }

    async fn poll_quarantine(&self) -> shared::Result<()> {
        let quarantined_count = self.broker.get_depth(&Queue::Quarantine(self.queue_name.clone())).await?.ready;
        let mut nonempty_since = self.quarantine_nonempty_since.lock();
        *nonempty_since = (quarantined_count > 0).then(|| nonempty_since.unwrap_or_else(Instant::now));
        Ok(())
    }
}
