//! Conversion between sqlstamp's messages and SQS messages, which have a text body, at most ten attributes, and at most
//! 1 MiB in total.
//!
//! Each header is one attribute. Headers that cannot be, because there are more than ten or SQS would reject the name
//! or value, share the attribute [`OVERFLOW_ATTRIBUTE`]. Headers are dropped only if the message would exceed 1 MiB.

use std::borrow::Cow;
use std::time::Duration;

use aws_sdk_sqs::types::{MessageAttributeValue, SendMessageBatchRequestEntry};
use bytes::Bytes;
use percent_encoding::{percent_decode_str, percent_encode_byte};

use crate::broker::delay::{DUE_HEADER, format_due_time, parse_remaining_delay};
use crate::broker::error::to_broker_error;
use crate::broker::limits::validate_size;
use crate::broker::message::OutgoingMessage;
use crate::error::{Error, Result, ValidationError};
use crate::protocol::headers::Headers;
use crate::text::truncate;

/// The maximum size of a message, and of a batch.
pub const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// Leaves 1 KiB, which is enough for every known header except the error and `tracestate`.
pub const MAX_BODY_BYTES: usize = MAX_MESSAGE_BYTES - 1024;
const MAX_ATTRIBUTE_COUNT: usize = 10;
const MAX_ATTRIBUTE_NAME_BYTES: usize = 256;
const MAX_NATIVE_DELAY: Duration = Duration::from_secs(900);
const STRING_DATA_TYPE: &str = "String";
/// Set to [`PERCENT_ENCODING`] if the body has bytes that SQS rejects. Those bytes, and `%`, are percent-encoded.
const ENCODING_ATTRIBUTE: &str = "sqlstamp-encoding";
const PERCENT_ENCODING: &str = "percent";
/// The encoded form of an empty body, which SQS rejects.
const ENCODED_EMPTY_BODY: &str = "%";
/// A JSON array of `[name, value]` pairs.
const OVERFLOW_ATTRIBUTE: &str = "sqlstamp-headers";
const ERROR_HEADER: &str = "sqlstamp-error";
const TRACESTATE_HEADER: &str = "tracestate";
/// The error is not truncated below this size to make space for unknown headers.
const MIN_ERROR_BYTES: usize = 256;

type Attribute<'a> = (&'a str, String);

/// Returns true for the characters that SQS accepts, which are those of XML 1.0.
fn is_allowed_char(character: char) -> bool {
    matches!(character, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..)
}

/// Returns `Cow::Borrowed` if `body` needs no encoding.
fn encode_body(body: &[u8]) -> Cow<'_, str> {
    match str::from_utf8(body) {
        Ok("") => return Cow::Owned(ENCODED_EMPTY_BODY.into()),
        Ok(text) if text.chars().all(is_allowed_char) => return Cow::Borrowed(text),
        _ => {}
    }
    let mut encoded = String::new();
    for chunk in body.utf8_chunks() {
        for character in chunk.valid().chars() {
            if is_allowed_char(character) && character != '%' {
                encoded.push(character);
            } else {
                encoded.extend(character.encode_utf8(&mut [0; 4]).bytes().map(percent_encode_byte));
            }
        }
        encoded.extend(chunk.invalid().iter().copied().map(percent_encode_byte));
    }
    Cow::Owned(encoded)
}

pub fn validate_body(body: &[u8]) -> Result<(), ValidationError> {
    validate_size(body.len(), MAX_BODY_BYTES)?;
    validate_size(encode_body(body).len(), MAX_BODY_BYTES)
        .map_err(|error| ValidationError(format!("with the characters that SQS rejects escaped, {error}")))
}

#[derive(Clone)]
pub struct EncodedMessage {
    pub entry: SendMessageBatchRequestEntry,
    /// The size that SQS counts against [`MAX_MESSAGE_BYTES`].
    pub size: usize,
}

/// Encodes `message` as a batch entry with the id `entry_id`.
pub fn encode_message(entry_id: usize, message: &OutgoingMessage) -> Result<EncodedMessage> {
    let body = encode_body(&message.body);
    // These attributes are never dropped: without them the message would be misread, or delivered early.
    let encoding = matches!(body, Cow::Owned(_)).then(|| (ENCODING_ATTRIBUTE, PERCENT_ENCODING.to_owned()));
    let due_time = (message.delay > MAX_NATIVE_DELAY).then(|| (DUE_HEADER, format_due_time(message.delay)));
    let mut attributes: Vec<Attribute<'_>> = encoding.into_iter().chain(due_time).collect();
    let required_size = body.len() + measure_attributes(&attributes);
    validate_size(required_size, MAX_MESSAGE_BYTES).map_err(|error| Error::Broker(error.0))?;

    let max_count = MAX_ATTRIBUTE_COUNT - attributes.len();
    attributes.extend(encode_headers(&message.headers, max_count, MAX_MESSAGE_BYTES - required_size));
    let size = body.len() + measure_attributes(&attributes);

    let mut entry = SendMessageBatchRequestEntry::builder()
        .id(entry_id.to_string())
        .message_body(body)
        .delay_seconds(round_up_to_seconds(message.delay.min(MAX_NATIVE_DELAY)));
    for (name, value) in attributes {
        let value = MessageAttributeValue::builder().data_type(STRING_DATA_TYPE).string_value(value).build();
        entry = entry.message_attributes(name, value.map_err(to_broker_error)?);
    }
    Ok(EncodedMessage { entry: entry.build().map_err(to_broker_error)?, size })
}

fn measure_attributes(attributes: &[Attribute<'_>]) -> usize {
    attributes.iter().map(|(name, value)| name.len() + STRING_DATA_TYPE.len() + value.len()).sum()
}

/// Encodes `headers` as at most `max_count` attributes with a total size of at most `max_bytes`.
fn encode_headers(headers: &Headers, max_count: usize, max_bytes: usize) -> Vec<Attribute<'_>> {
    let (mut unknown, mut known): (Vec<_>, Vec<_>) =
        headers.to_pairs().partition(|(name, _)| headers.unknown.contains_key(*name));
    known.iter_mut().for_each(|(_, value)| *value = value.replace(|character| !is_allowed_char(character), "\u{fffd}"));
    // Sorts by descending priority: the last header is the first to overflow or to be dropped.
    known
        .sort_by_key(|(name, _)| ["traceparent", ERROR_HEADER, TRACESTATE_HEADER].iter().position(|last| last == name));
    let unknown_count = unknown.len();
    loop {
        let attributes = pack_attributes([&known[..], &unknown].concat(), max_count);
        let excess_bytes = measure_attributes(&attributes).saturating_sub(max_bytes);
        if excess_bytes > 0 {
            shrink_headers(&mut known, &mut unknown, excess_bytes);
            continue;
        }
        if unknown.len() < unknown_count {
            let dropped_count = unknown_count - unknown.len();
            tracing::warn!(
                "dropped {dropped_count} unknown headers: the message exceeds SQS's limit of 1 MiB with them"
            );
        }
        return attributes;
    }
}

/// Removes the least important data: `tracestate`, then the end of the error, then unknown headers, then known headers.
fn shrink_headers(known: &mut Vec<Attribute<'_>>, unknown: &mut Vec<Attribute<'_>>, mut excess_bytes: usize) {
    let min_error_bytes = if unknown.is_empty() { '…'.len_utf8() } else { MIN_ERROR_BYTES };
    match known.last_mut() {
        Some((TRACESTATE_HEADER, _)) => drop(known.pop()),
        Some((ERROR_HEADER, error)) if error.len() > min_error_bytes => {
            *error = truncate(error, error.len().saturating_sub(excess_bytes).max(min_error_bytes));
        }
        _ if unknown.is_empty() => drop(known.pop()),
        _ => {
            while excess_bytes > 0
                && let Some(header) = unknown.pop()
            {
                excess_bytes = excess_bytes.saturating_sub(measure_attributes(&[header]));
            }
        }
    }
}

/// Moves the headers that are invalid as attributes, or exceed `max_count`, into [`OVERFLOW_ATTRIBUTE`].
fn pack_attributes(headers: Vec<Attribute<'_>>, max_count: usize) -> Vec<Attribute<'_>> {
    let (mut attributes, mut overflow): (Vec<_>, Vec<_>) = headers.into_iter().partition(is_valid_attribute);
    if overflow.is_empty() && attributes.len() <= max_count {
        return attributes;
    }
    overflow.extend(attributes.drain(attributes.len().min(max_count - 1)..));
    // JSON escapes every character that SQS rejects, except these two.
    let json = serde_json::json!(overflow).to_string().replace('\u{fffe}', "\\ufffe").replace('\u{ffff}', "\\uffff");
    attributes.push((OVERFLOW_ATTRIBUTE, json));
    attributes
}

/// Returns true if SQS accepts the attribute, and [`decode_message`] would read it as a header.
fn is_valid_attribute((name, value): &Attribute<'_>) -> bool {
    let is_valid_segment = |segment: &str| {
        !segment.is_empty() && segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
    };
    let has_prefix = |prefix: &str| name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix));
    let is_reserved = has_prefix("AWS.")
        || has_prefix("Amazon.")
        || [ENCODING_ATTRIBUTE, DUE_HEADER, OVERFLOW_ATTRIBUTE].contains(name);
    let is_valid_name = name.len() <= MAX_ATTRIBUTE_NAME_BYTES && name.split('.').all(is_valid_segment) && !is_reserved;
    is_valid_name && !value.is_empty() && value.chars().all(is_allowed_char)
}

/// Converts `duration` for the SQS API. Rounds up, so that no message is delivered early.
pub fn round_up_to_seconds(duration: Duration) -> i32 {
    i32::try_from(duration.as_nanos().div_ceil(1_000_000_000)).unwrap_or(i32::MAX)
}

/// The body and headers of a message as they were published.
pub struct DecodedMessage {
    pub body: Bytes,
    pub headers: Headers,
    /// The remainder of a delay that exceeds SQS's maximum. The message must not be processed unless this is zero.
    pub remaining_delay: Duration,
}

/// Decodes a received `body`, and the names and string values of its message `attributes`.
pub fn decode_message<'a>(body: String, attributes: impl IntoIterator<Item = (&'a str, &'a str)>) -> DecodedMessage {
    let (mut headers, mut remaining_delay, mut is_encoded) = (Headers::default(), Duration::ZERO, false);
    for (name, value) in attributes {
        match name {
            ENCODING_ATTRIBUTE => is_encoded = value == PERCENT_ENCODING,
            DUE_HEADER => remaining_delay = parse_remaining_delay(value),
            OVERFLOW_ATTRIBUTE => {
                let pairs: Vec<(String, String)> = serde_json::from_str(value).unwrap_or_default();
                pairs.iter().for_each(|(name, value)| headers.set(name, value));
            }
            _ => headers.set(name, value),
        }
    }
    let body = match (is_encoded, body.as_str()) {
        (false, _) => body.into(),
        (true, ENCODED_EMPTY_BODY) => Bytes::new(),
        (true, encoded) => percent_decode_str(encoded).collect(),
    };
    DecodedMessage { body, headers, remaining_delay }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::broker::queue::Queue;

    fn build_known_headers() -> Headers {
        Headers {
            attempts: 1,
            redrive_count: 2,
            crashes: 3,
            error: Some("e".repeat(2000)),
            queue_name: Some("heavy".into()),
            dead_at: Some(jiff::Timestamp::UNIX_EPOCH),
            is_stored: true,
            traceparent: Some("parent".into()),
            tracestate: Some("state".into()),
            ..Headers::default()
        }
    }

    /// Encodes a message, checks SQS's limits, and decodes it. Also returns the sorted attribute names.
    fn round_trip(body: &[u8], headers: &Headers, delay: Duration) -> (DecodedMessage, Vec<String>) {
        let message =
            OutgoingMessage { queue: Queue::DeadLetter, body: body.to_vec().into(), headers: headers.clone(), delay };
        let EncodedMessage { entry, size } = encode_message(0, &message).unwrap();
        let attributes = entry.message_attributes.unwrap_or_default();
        let pairs: Vec<_> = attributes.iter().map(|(name, value)| (&**name, value.string_value().unwrap())).collect();
        assert!(pairs.len() <= MAX_ATTRIBUTE_COUNT && size <= MAX_MESSAGE_BYTES);
        assert!(pairs.iter().all(|(_, value)| !value.is_empty() && value.chars().all(is_allowed_char)));
        let decoded = decode_message(entry.message_body, pairs);
        assert_eq!(decoded.body, body);
        (decoded, attributes.into_keys().sorted().collect())
    }

    #[test]
    fn up_to_ten_headers_are_separate_attributes() {
        let mut headers = build_known_headers();
        headers.set("X-Tenant", "north");
        let (decoded, names) = round_trip(b"{}", &headers, Duration::ZERO);
        assert_eq!(decoded.headers, headers);
        assert_eq!(names, headers.to_pairs().map(|(name, _)| name).sorted().collect_vec());
    }

    #[test]
    fn eleven_known_attributes_lose_nothing() {
        let (decoded, names) = round_trip(b"\xff", &build_known_headers(), Duration::from_secs(3600));
        assert_eq!(decoded.headers, build_known_headers());
        assert!(decoded.remaining_delay > MAX_NATIVE_DELAY && names.contains(&OVERFLOW_ATTRIBUTE.into()));
    }

    #[test]
    fn unknown_headers_overflow_before_known_headers() {
        let mut headers = build_known_headers();
        (0..30).for_each(|index| headers.set(&format!("a{index}"), "value"));
        let (decoded, names) = round_trip(b"{}", &headers, Duration::ZERO);
        assert_eq!(decoded.headers, headers);
        assert!(build_known_headers().to_pairs().all(|(name, _)| names.contains(&name.into())), "{names:?}");
    }

    #[test]
    fn names_and_values_that_sqs_rejects_overflow() {
        let mut headers = Headers::default();
        for name in ["a b", "名", ".a", "a.", "a..b", "aws.a", "Amazon.a", DUE_HEADER, OVERFLOW_ATTRIBUTE] {
            headers.set(name, "value");
        }
        headers.set("empty", "");
        headers.set("control", "\0\u{fffe}\u{ffff}");
        let (decoded, names) = round_trip(b"{}", &headers, Duration::ZERO);
        assert_eq!((decoded.headers, names), (headers, vec![OVERFLOW_ATTRIBUTE.to_owned()]));
    }

    #[test]
    fn near_the_size_limit_the_error_is_truncated_before_unknown_headers_are_dropped() {
        let mut headers = build_known_headers();
        headers.set("signature", &"s".repeat(200));
        let expected_unknown = headers.unknown.clone();
        headers.set("too-large", &"t".repeat(2000));
        let (decoded, _) = round_trip(&vec![b'x'; MAX_BODY_BYTES], &headers, Duration::ZERO);
        let error = Some(truncate(&"e".repeat(2000), MIN_ERROR_BYTES));
        assert_eq!(decoded.headers, Headers { error, tracestate: None, unknown: expected_unknown, ..headers });
    }

    #[test]
    fn a_body_of_exactly_one_mebibyte_is_sent_without_headers() {
        let (_, names) = round_trip(&vec![b'x'; MAX_MESSAGE_BYTES], &build_known_headers(), Duration::ZERO);
        assert!(names.is_empty());
    }
}
