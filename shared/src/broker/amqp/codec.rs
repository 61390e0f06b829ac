//! Conversion between sqlstamp's messages and AMQP messages.
//!
//! Header values are strings. A number or boolean from another publisher is carried as its text; arrays, tables and
//! other AMQP types are dropped. In a string that is not UTF-8, each invalid sequence is replaced by U+FFFD.

use std::time::Duration;

use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable, ShortString};

use super::topology::MAX_DELAY_PER_HOP;
use crate::broker::delay::{DUE_HEADER, format_due_time, parse_remaining_delay};
use crate::broker::message::{Delivery, OutgoingMessage};
use crate::broker::queue::Queue;
use crate::protocol::headers::Headers;

/// The number of deliveries of the earlier copies of a republished message.
const REDELIVERIES_HEADER: &str = "sqlstamp-redeliveries";
const DELIVERY_COUNT_HEADER: &str = "x-delivery-count";
/// Headers that describe or route one copy of a message. RabbitMQ or this module sets them, so they are never copied.
const TRANSPORT_HEADERS: [&str; 12] = [
    DUE_HEADER,
    REDELIVERIES_HEADER,
    DELIVERY_COUNT_HEADER,
    "x-acquired-count",
    "x-death",
    "x-received-from",
    "x-routed-by",
    "x-shovelled",
    "x-stream-offset",
    "timestamp_in_ms",
    "BCC",
    "CC",
];
const TRANSPORT_HEADER_PREFIXES: [&str; 4] = ["x-first-death-", "x-last-death-", "x-opt-deaths", "x-shovelled-"];
/// A policy can give any queue a delivery limit, which a client cannot query. A message is therefore replaced by a copy
/// once it was requeued this many times.
const REPUBLISH_AFTER_DELIVERIES: u32 = 2;
const DELIVERY_MODE_PERSISTENT: u8 = 2;

fn is_transport_header(name: &str) -> bool {
    TRANSPORT_HEADERS.contains(&name) || TRANSPORT_HEADER_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// Returns the AMQP properties of `message`. Its first delivery will report `redelivery_count`.
pub fn encode_properties(message: &OutgoingMessage, redelivery_count: u32) -> BasicProperties {
    let headers = message.headers.to_pairs().filter(|(name, _)| !is_transport_header(name));
    let redeliveries = (redelivery_count > 0).then(|| (REDELIVERIES_HEADER, redelivery_count.to_string()));
    let due_time = (message.delay > MAX_DELAY_PER_HOP).then(|| (DUE_HEADER, format_due_time(message.delay)));
    let mut table = FieldTable::default();
    for (name, value) in headers.chain(redeliveries).chain(due_time) {
        if let Ok(name) = ShortString::try_new(name) {
            table.insert(name, AMQPValue::LongString(value.into()));
        }
    }
    let mut properties = BasicProperties::default().with_delivery_mode(DELIVERY_MODE_PERSISTENT);
    if !table.inner().is_empty() {
        properties = properties.with_headers(table);
    }
    if !message.delay.is_zero() {
        // Adds 2 ms, because both the delay and the server's clock are truncated to whole milliseconds.
        let ttl_millis = message.delay.min(MAX_DELAY_PER_HOP).as_millis() + 2;
        properties = properties.with_expiration(ttl_millis.to_string().into());
    }
    properties
}

fn format_scalar(value: &AMQPValue) -> Option<String> {
    Some(match value {
        AMQPValue::LongString(text) => text.to_string(),
        AMQPValue::ShortString(text) => text.to_string(),
        AMQPValue::Boolean(flag) => flag.to_string(),
        AMQPValue::ShortShortInt(number) => number.to_string(),
        AMQPValue::ShortShortUInt(number) => number.to_string(),
        AMQPValue::ShortInt(number) => number.to_string(),
        AMQPValue::ShortUInt(number) => number.to_string(),
        AMQPValue::LongInt(number) => number.to_string(),
        AMQPValue::LongUInt(number) => number.to_string(),
        AMQPValue::LongLongInt(number) => number.to_string(),
        AMQPValue::Float(number) => number.to_string(),
        AMQPValue::Double(number) => number.to_string(),
        AMQPValue::Timestamp(seconds) => seconds.to_string(),
        _ => return None,
    })
}

/// A copy that replaces a delivery, and the `redelivery_count` that the copy starts with.
pub type PublishRequest = (OutgoingMessage, u32);

pub struct ReceivedMessage {
    pub delivery: Delivery,
    /// The remainder of a delay that is longer than [`MAX_DELAY_PER_HOP`].
    pub remaining_delay: Duration,
    pub is_near_delivery_limit: bool,
}

impl ReceivedMessage {
    pub fn decode(message: lapin::message::Delivery) -> Self {
        let (mut headers, mut remaining_delay) = (Headers::default(), Duration::ZERO);
        let (mut server_count, mut inherited_count) = (0, 0);
        for (name, value) in message.properties.headers().iter().flatten() {
            let Some(value) = format_scalar(value) else { continue };
            match name.as_str() {
                DELIVERY_COUNT_HEADER => server_count = value.parse().unwrap_or(0),
                REDELIVERIES_HEADER => inherited_count = value.parse().unwrap_or(0),
                DUE_HEADER => remaining_delay = parse_remaining_delay(&value),
                name if is_transport_header(name) => {}
                name => headers.set(name, &value),
            }
        }
        // A classic queue sets only the `redelivered` flag. A count on a first delivery was copied by the publisher.
        let server_count: u32 = if message.redelivered { server_count.max(1) } else { 0 };
        let redelivery_count = server_count.saturating_add(inherited_count);
        Self {
            delivery: Delivery { body: message.data.into(), headers, redelivery_count, tag: message.delivery_tag },
            remaining_delay,
            is_near_delivery_limit: server_count >= REPUBLISH_AFTER_DELIVERIES,
        }
    }

    pub fn to_publish_request(&self, queue: &Queue) -> PublishRequest {
        (self.delivery.to_outgoing(queue, self.remaining_delay), self.delivery.redelivery_count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_headers_are_encoded_and_transport_headers_are_not() {
        let mut headers = Headers::default();
        for name in ["x-tenant", "x-death", "x-first-death-queue", "x-delivery-count", "CC", "sqlstamp-due"] {
            headers.set(name, "1");
        }
        let properties = encode_properties(&OutgoingMessage::new(Queue::DeadLetter, "".into(), headers), 0);
        let names: Vec<_> = properties.headers().iter().flatten().map(|(name, _)| name.as_str()).collect();
        assert_eq!(names, ["x-tenant"]);
    }
}
