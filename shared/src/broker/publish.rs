//! Publishing with a producer span for each run.

use super::message::OutgoingMessage;
use super::queue::Queue;
use super::traits::Broker;
use crate::error::Result;
use crate::telemetry::trace::{self, Span};

/// The value of a producer span's `messaging.operation.name` attribute.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum PublishOperation {
    Send,
    Redrive,
}

/// Publishes `messages`, with one span for each message that goes to a work queue.
pub async fn publish_traced(
    operation: PublishOperation,
    broker: &dyn Broker,
    project: &str,
    messages: &mut [OutgoingMessage],
) -> Result<()> {
    let runs = messages.iter_mut().filter(|message| matches!(message.queue, Queue::Work(_)));
    let spans: Vec<_> =
        runs.map_while(|run| start_publish_span(operation, broker.system_name(), project, run)).collect();
    let result = broker.publish(messages).await;
    if let Err(error) = &result {
        spans.into_iter().for_each(|mut span| span.set_error("broker", error));
    }
    result
}

/// Starts the producer span of `message`, and injects the span's context into `message.headers`.
/// Returns `None` if tracing is disabled.
pub fn start_publish_span(
    operation: PublishOperation,
    system_name: &'static str,
    project: &str,
    message: &mut OutgoingMessage,
) -> Option<Span> {
    let queue_name = trace::is_enabled().then(|| message.queue.format_name(project))?;
    let mut span = Span::start_send(operation.into(), system_name, &queue_name, &message.headers)?;
    span.inject_context(&mut message.headers);
    if span.is_recording() {
        span.set_body_attributes(&message.body);
    }
    Some(span)
}
