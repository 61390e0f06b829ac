//! Generation of trace ids: random by default, and deterministic for a message that has no trace context.

use std::cell::Cell;

use opentelemetry::trace::{SpanId, TraceId};
use opentelemetry_sdk::trace::{IdGenerator, RandomIdGenerator};
use sha2::{Digest, Sha256};

use crate::protocol::message::Message;

thread_local!(static TRACE_ID_OVERRIDE: Cell<Option<TraceId>> = const { Cell::new(None) });

/// Returns a trace id that is the same for every delivery of `message`, on every worker.
pub fn derive_trace_id(message: &Message) -> TraceId {
    let digest = Sha256::digest([&*message.id, &message.task, &message.datasource].join("\0"));
    TraceId::from_bytes(std::array::from_fn(|index| digest[index]))
}

/// Calls `start_span`. If `trace_id` is set, a root span that `start_span` creates has that trace id.
pub fn with_trace_id<T>(trace_id: Option<TraceId>, start_span: impl FnOnce() -> T) -> T {
    TRACE_ID_OVERRIDE.set(trace_id);
    let span = start_span();
    TRACE_ID_OVERRIDE.set(None);
    span
}

/// Generates random ids, except inside [`with_trace_id`].
#[derive(Debug)]
pub struct OverridableIdGenerator;

impl IdGenerator for OverridableIdGenerator {
    fn new_trace_id(&self) -> TraceId {
        TRACE_ID_OVERRIDE.get().unwrap_or_else(|| RandomIdGenerator::default().new_trace_id())
    }

    fn new_span_id(&self) -> SpanId {
        RandomIdGenerator::default().new_span_id()
    }
}
