//! A project's queues and their names at the broker.

use std::sync::Arc;

use crate::config::validate_queue_name;
use crate::error::ValidationError;

const DEFAULT_QUEUE_NAME: &str = "default";

/// The value of a task's `queue` setting and of `worker --queue`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct QueueName(Option<Arc<str>>);

impl QueueName {
    /// Validates `name`. `"default"` is equal to `QueueName::default()`.
    pub fn new(name: &str) -> Result<Self, ValidationError> {
        validate_queue_name(name)?;
        if name == "suspects" || name.ends_with("-suspects") {
            return Err(ValidationError(format!(
                "the queue name `{name}` is reserved: sqlstamp uses the suffix `-suspects` for quarantine queues"
            )));
        }
        Ok(Self((name != DEFAULT_QUEUE_NAME).then(|| name.into())))
    }

    /// Converts a name from a header or the store. An absent or invalid name selects the default queue.
    pub fn from_stored(name: Option<&str>) -> Self {
        name.and_then(|name| Self::new(name).ok()).unwrap_or_default()
    }

    /// Returns the name, or `None` for the default queue.
    pub fn as_custom_name(&self) -> Option<&str> {
        self.0.as_deref()
    }

    pub fn as_str(&self) -> &str {
        self.as_custom_name().unwrap_or(DEFAULT_QUEUE_NAME)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Queue {
    /// Runs that wait for a worker.
    Work(QueueName),
    /// Runs that were in flight during several worker crashes. They execute one at a time, to isolate a poison message.
    Quarantine(QueueName),
    DeadLetter,
    /// Reports from workers to the scheduler. The queue is bounded, and drops its oldest messages when it is full.
    Reports,
    /// Requests that every worker reads and none consumes. See `cancel.rs`.
    CancelRequests,
}

impl Queue {
    /// Returns the queue's name at the broker, which starts with the name of the `project`.
    pub fn format_name(&self, project: &str) -> String {
        match self {
            Self::Work(QueueName(None)) => format!("{project}-work"),
            Self::Work(QueueName(Some(name))) => format!("{project}-work-{name}"),
            Self::Quarantine(name) => format!("{}-suspects", Self::Work(name.clone()).format_name(project)),
            Self::DeadLetter => format!("{project}-dead"),
            Self::Reports => format!("{project}-reports"),
            Self::CancelRequests => format!("{project}-cancels"),
        }
    }
}

/// The number of messages in a queue, by state.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct QueueDepth {
    pub ready: u64,
    pub delayed: u64,
    /// Delivered and not yet acknowledged. Always 0 on RabbitMQ, which does not report this count over AMQP.
    pub unacknowledged: u64,
}

impl QueueDepth {
    pub fn total(&self) -> u64 {
        self.ready + self.delayed + self.unacknowledged
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_at_the_broker_are_stable() {
        let heavy = QueueName::new("heavy").unwrap();
        for (queue, expected) in [
            (Queue::Work(QueueName::default()), "shop-work"),
            (Queue::Work(heavy.clone()), "shop-work-heavy"),
            (Queue::Quarantine(QueueName::default()), "shop-work-suspects"),
            (Queue::Quarantine(heavy), "shop-work-heavy-suspects"),
            (Queue::DeadLetter, "shop-dead"),
            (Queue::Reports, "shop-reports"),
            (Queue::CancelRequests, "shop-cancels"),
        ] {
            assert_eq!(queue.format_name("shop"), expected);
        }
    }

    #[test]
    fn names_that_collide_with_a_quarantine_queue_are_rejected() {
        assert!(QueueName::new("suspects").is_err());
        assert!(QueueName::new("heavy-suspects").is_err());
    }

    #[test]
    fn an_absent_or_invalid_stored_name_selects_the_default_queue() {
        for name in [None, Some("default"), Some("not valid")] {
            assert_eq!(QueueName::from_stored(name), QueueName::default());
        }
        assert_eq!(QueueName::from_stored(Some("heavy")).as_custom_name(), Some("heavy"));
    }
}
