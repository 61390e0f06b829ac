//! Which queue a consume loop serves, and why it exits.

use shared::broker::{Queue, QueueName};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ConsumeMode {
    Work,
    /// One message at a time with no other in flight, so that a crash can be attributed to that message.
    Quarantine,
}

impl ConsumeMode {
    pub fn select_queue(self, queue_name: &QueueName) -> Queue {
        match self {
            Self::Work => Queue::Work(queue_name.clone()),
            Self::Quarantine => Queue::Quarantine(queue_name.clone()),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExitReason {
    Shutdown,
    Idle,
    /// The worker has drained itself in order to serve the quarantine queue.
    QuarantinePending,
    /// The only remaining messages are those whose retry or dead letter the broker rejects.
    PublishRejected,
}
