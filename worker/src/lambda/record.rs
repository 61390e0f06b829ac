//! One message of an SQS event, with its envelope decoded.

use std::time::Duration;

use aws_lambda_events::sqs::SqsMessage;
use bytes::Bytes;
use shared::broker::QueueName;
use shared::broker::sqs::{DecodedMessage, decode_message};
use shared::error::ValidationError;
use shared::protocol::headers::Headers;

const QUARANTINE_SUFFIX: &str = "-suspects";
/// Keeps the attempt and crash counters from overflowing.
const MAX_RECEIVE_COUNT: u32 = 1 << 30;

#[derive(Default)]
pub struct Record {
    /// The id that SQS assigned, which differs from the run id.
    pub message_id: String,
    pub receipt_handle: String,
    /// The name of the SQS queue that the record came from.
    pub source_queue: String,
    pub queue_name: QueueName,
    pub is_quarantined: bool,
    pub body: Bytes,
    pub headers: Headers,
    /// The rest of a delay that exceeded the maximum delay of SQS.
    pub remaining_delay: Duration,
    pub redelivery_count: u32,
}

impl Record {
    pub fn from_message(message: SqsMessage, project: &str) -> Result<Self, ValidationError> {
        let (Some(message_id), Some(receipt_handle), Some(queue_arn)) =
            (message.message_id, message.receipt_handle, message.event_source_arn)
        else {
            return Err(ValidationError::new(
                "a record lacks `messageId`, `receiptHandle` or `eventSourceARN`: the trigger must be SQS",
            ));
        };
        let source_queue = queue_arn.rsplit(':').next().unwrap_or_default().to_owned();
        let work_queue = source_queue.strip_suffix(QUARANTINE_SUFFIX).unwrap_or(&source_queue);
        // An SQS queue with a user-defined name is treated as the default queue.
        let queue_name = QueueName::from_stored(work_queue.strip_prefix(&format!("{project}-work-")));
        let attributes = message.message_attributes.iter();
        let attributes = attributes.filter_map(|(name, value)| Some((name.as_str(), value.string_value.as_deref()?)));
        let DecodedMessage { body, headers, remaining_delay } =
            decode_message(message.body.unwrap_or_default(), attributes);
        let receive_count =
            message.attributes.get("ApproximateReceiveCount").and_then(|count| count.parse::<u32>().ok());
        Ok(Self {
            message_id,
            receipt_handle,
            queue_name,
            is_quarantined: source_queue.ends_with(QUARANTINE_SUFFIX),
            source_queue,
            body,
            headers,
            remaining_delay,
            redelivery_count: receive_count.unwrap_or(1).clamp(1, MAX_RECEIVE_COUNT) - 1,
        })
    }

    /// Returns `headers` with the earlier deliveries counted, since SQS cannot update a message's attributes. In a work
    /// queue each one was an attempt. In quarantine each one was a crash, because retries leave that queue.
    pub fn build_effective_headers(&self) -> Headers {
        let mut headers = self.headers.clone();
        let counter = if self.is_quarantined { &mut headers.crashes } else { &mut headers.attempts };
        *counter += self.redelivery_count;
        // A redelivery cannot tell whether the earlier one committed.
        headers.is_in_doubt |= self.redelivery_count > 0;
        headers
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Parses the third delivery of a message from `source_queue`, for the project `shop`.
    fn parse_record(source_queue: &str) -> Record {
        let message = json!({
            "messageId": "m",
            "receiptHandle": "h",
            "eventSourceARN": format!("arn:aws:sqs:us-east-1:123456789012:{source_queue}"),
            "body": "{}",
            "attributes": {"ApproximateReceiveCount": "3"},
            "messageAttributes": {"x-tenant": {"stringValue": "north", "dataType": "String"}},
        });
        Record::from_message(serde_json::from_value(message).unwrap(), "shop").unwrap()
    }

    #[test]
    fn queue_name_and_quarantine_are_derived_from_the_arn() {
        for (source_queue, expected) in [
            ("shop-work", ("default", false)),
            ("shop-work-suspects", ("default", true)),
            ("shop-work-heavy", ("heavy", false)),
            ("shop-work-heavy-suspects", ("heavy", true)),
            ("orders", ("default", false)),
        ] {
            let record = parse_record(source_queue);
            assert_eq!((record.queue_name.as_str(), record.is_quarantined), expected);
        }
    }

    #[test]
    fn redeliveries_count_as_attempts_or_as_crashes_in_quarantine() {
        for (source_queue, expected) in [("shop-work", (2, 0)), ("shop-work-suspects", (0, 2))] {
            let headers = parse_record(source_queue).build_effective_headers();
            assert_eq!((headers.attempts, headers.crashes), expected);
            assert_eq!(headers.unknown["x-tenant"], "north");
        }
    }

    #[test]
    fn record_from_another_trigger_is_rejected() {
        assert!(Record::from_message(SqsMessage::default(), "shop").is_err());
    }
}
