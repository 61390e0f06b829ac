//! The messages that the broker must confirm before a delivery is acknowledged.

use shared::broker::OutgoingMessage;
use shared::protocol::report::Report;

#[derive(Debug, Default)]
pub struct PendingPublishes {
    /// A copy of the delivery's bytes: a retry, a requeued or quarantined message, or a dead letter.
    pub forward: Option<OutgoingMessage>,
    pub report: Option<Report>,
}

impl PendingPublishes {
    pub fn from_forward(forward: OutgoingMessage) -> Self {
        Self { forward: Some(forward), report: None }
    }

    pub fn from_report(report: Report) -> Self {
        Self { forward: None, report: Some(report) }
    }
}

/// The pending publishes of several deliveries: the batched reports first, then the forwarded copies.
pub struct PublishBatch {
    messages: Vec<OutgoingMessage>,
    report_message_count: usize,
}

impl PublishBatch {
    pub fn new<'a>(publishes: impl Iterator<Item = &'a PendingPublishes> + Clone) -> Self {
        let mut messages =
            OutgoingMessage::from_reports(publishes.clone().filter_map(|pending| pending.report.as_ref()));
        let report_message_count = messages.len();
        messages.extend(publishes.filter_map(|pending| pending.forward.clone()));
        Self { messages, report_message_count }
    }

    pub fn messages(&self) -> &[OutgoingMessage] {
        &self.messages
    }

    pub fn report_messages(&self) -> &[OutgoingMessage] {
        &self.messages[..self.report_message_count]
    }
}
