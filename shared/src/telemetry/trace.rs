//! Spans, linked across processes by the W3C trace context in a message's headers.
//!
//! If tracing is disabled, no span is created and the headers are forwarded unchanged.

use std::borrow::Cow;
use std::fmt::{Arguments, Display};
use std::time::SystemTime;

use jiff::Timestamp;
use opentelemetry::propagation::{Extractor, TextMapPropagator};
pub use opentelemetry::trace::SpanKind;
use opentelemetry::trace::{Span as _, SpanBuilder, Status};
use opentelemetry::{Context, KeyValue, Value};
use opentelemetry_sdk::propagation::TraceContextPropagator;

use super::otlp::get_tracer;
use super::trace_id::{derive_trace_id, with_trace_id};
use crate::config::secret::redact;
use crate::protocol::headers::Headers;
use crate::protocol::identity::MessageIdentity;
use crate::protocol::message::Message;

/// Returns true if spans are exported to a collector.
pub fn is_enabled() -> bool {
    get_tracer().is_some()
}

/// Returns the trace id in `traceparent`, or `None` if `traceparent` is malformed.
///
/// Unlike `TraceContextPropagator`, this rejects ids of the wrong length, and does not allocate.
pub fn parse_trace_id(traceparent: &str) -> Option<&str> {
    let is_hex =
        |text: &str, length| text.len() == length && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    let is_valid_id = |text: &str, length| is_hex(text, length) && text.bytes().any(|digit| digit != b'0');
    let mut fields = traceparent.trim().split('-');
    let (version, trace_id, span_id, flags) = (fields.next()?, fields.next()?, fields.next()?, fields.next()?);
    let is_valid_version = is_hex(version, 2) && version != "ff" && (version != "00" || fields.next().is_none());
    (is_valid_version && is_valid_id(trace_id, 32) && is_valid_id(span_id, 16) && is_hex(flags, 2)).then_some(trace_id)
}

/// Returns the trace id for a delivery's log lines: the one in `headers` or, if tracing is enabled, a derived one.
pub fn get_trace_id<'a>(message: &Message, headers: &'a Headers) -> Option<Cow<'a, str>> {
    let propagated = headers.traceparent.as_deref().and_then(parse_trace_id);
    propagated.map(Cow::Borrowed).or_else(|| is_enabled().then(|| derive_trace_id(message).to_string().into()))
}

/// Returns headers with the trace context in the `TRACEPARENT` variable, which CI systems and `otel-cli` set.
pub fn read_inherited_context() -> Headers {
    let traceparent = std::env::var("TRACEPARENT").ok().filter(|value| parse_trace_id(value).is_some());
    Headers { traceparent, ..Headers::default() }
}

/// A span that ends when it is dropped. Every constructor returns `None` if tracing is disabled.
pub struct Span(opentelemetry_sdk::trace::Span);

impl Span {
    /// Starts a child of the span in `parent`, or a root span if `parent` has no trace context.
    pub fn start(name: Arguments<'_>, kind: SpanKind, parent: &Headers, started_at: Timestamp) -> Option<Self> {
        let tracer = get_tracer()?;
        let parent = TraceContextPropagator::new().extract_with_context(&Context::new(), &HeaderExtractor(parent));
        let builder =
            SpanBuilder::from_name(name.to_string()).with_kind(kind).with_start_time(to_system_time(started_at));
        Some(Self(builder.start_with_context(tracer, &parent)))
    }

    /// Starts the consumer span of one delivery from `queue_name`. `message` is `None` if the body cannot be decoded.
    pub fn start_process(
        system_name: &'static str,
        queue_name: &str,
        message: Option<&Message>,
        parent: &Headers,
        started_at: Timestamp,
    ) -> Option<Self> {
        let trace_id = message.filter(|_| is_enabled()).map(derive_trace_id);
        let start_span = || Self::start(format_args!("process {queue_name}"), SpanKind::Consumer, parent, started_at);
        let mut span = with_trace_id(trace_id, start_span)?;
        span.set_messaging_attributes(system_name, queue_name, "process", "process");
        Some(span)
    }

    /// Starts the producer span of one message that is published to `queue_name`.
    pub(crate) fn start_send(
        operation_name: &'static str,
        system_name: &'static str,
        queue_name: &str,
        parent: &Headers,
    ) -> Option<Self> {
        let now = crate::clock::now();
        let mut span = Self::start(format_args!("{operation_name} {queue_name}"), SpanKind::Producer, parent, now)?;
        span.set_messaging_attributes(system_name, queue_name, "send", operation_name);
        Some(span)
    }

    fn set_messaging_attributes(
        &mut self,
        system_name: &'static str,
        queue_name: &str,
        operation_type: &'static str,
        operation_name: &'static str,
    ) {
        self.set_attribute("messaging.system", system_name);
        self.set_attribute("messaging.destination.name", queue_name.to_owned());
        self.set_attribute("messaging.operation.type", operation_type);
        self.set_attribute("messaging.operation.name", operation_name);
    }

    /// Returns false if the sampler dropped this trace.
    pub fn is_recording(&self) -> bool {
        self.0.is_recording()
    }

    pub fn set_attribute(&mut self, key: &'static str, value: impl Into<Value>) {
        self.0.set_attribute(KeyValue::new(key, value));
    }

    pub fn set_run_attributes(&mut self, run_id: &str, task: &str) {
        self.set_attribute("messaging.message.id", run_id.to_owned());
        self.set_attribute("sqlstamp.task", task.to_owned());
    }

    /// Records the size of `body` and, if it has them, its run id and task.
    pub fn set_body_attributes(&mut self, body: &[u8]) {
        self.set_attribute("messaging.message.body.size", body.len() as i64);
        let identity = MessageIdentity::from_body(body);
        if let Some((run_id, task)) = identity.id().zip(identity.task()) {
            self.set_run_attributes(run_id, task);
        }
    }

    /// Sets the span's status to the redacted text of `error`.
    pub fn set_error(&mut self, error_type: &'static str, error: &dyn Display) {
        self.set_attribute("error.type", error_type);
        self.0.set_status(Status::error(redact(&format!("{error:#}")).into_owned()));
    }

    /// Writes this span's context to `headers`, which makes it the parent of the message's next span.
    pub fn inject_context(&self, headers: &mut Headers) {
        let context = self.0.span_context();
        let (trace_id, span_id, flags) = (context.trace_id(), context.span_id(), u8::from(context.is_sampled()));
        headers.traceparent = Some(format!("00-{trace_id}-{span_id}-{flags:02x}"));
        headers.tracestate = Some(context.trace_state().header()).filter(|state| !state.is_empty());
    }

    pub fn end_at(mut self, ended_at: Timestamp) {
        self.0.end_with_timestamp(to_system_time(ended_at));
    }
}

fn to_system_time(timestamp: Timestamp) -> SystemTime {
    SystemTime::try_from(timestamp).unwrap_or(SystemTime::UNIX_EPOCH)
}

struct HeaderExtractor<'a>(&'a Headers);

impl Extractor for HeaderExtractor<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        match key {
            "traceparent" => self.0.traceparent.as_deref().filter(|value| parse_trace_id(value).is_some()),
            "tracestate" => self.0.tracestate.as_deref(),
            _ => None,
        }
    }

    fn keys(&self) -> Vec<&str> {
        vec!["traceparent", "tracestate"]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRACE_ID: &str = "0af7651916cd43dd8448eb211c80319c";
    const SPAN_ID: &str = "b7ad6b7169203331";

    #[test]
    fn a_valid_traceparent_yields_its_trace_id() {
        assert_eq!(parse_trace_id(&format!(" 00-{TRACE_ID}-{SPAN_ID}-01 ")), Some(TRACE_ID));
        assert_eq!(parse_trace_id(&format!("01-{TRACE_ID}-{SPAN_ID}-00-extension")), Some(TRACE_ID));
    }

    #[test]
    fn a_malformed_traceparent_yields_no_trace_id() {
        for traceparent in [
            format!("00-{TRACE_ID}-{SPAN_ID}"),
            format!("00-{TRACE_ID}-{SPAN_ID}-01-extension"),
            format!("ff-{TRACE_ID}-{SPAN_ID}-01"),
            format!("00-{}-{SPAN_ID}-01", TRACE_ID.to_uppercase()),
            format!("00-{}-{SPAN_ID}-01", "0".repeat(32)),
            format!("00-abc-{SPAN_ID}-01"),
        ] {
            assert_eq!(parse_trace_id(&traceparent), None, "{traceparent}");
        }
    }
}
