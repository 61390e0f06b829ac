//! A project on moto's SQS, with the event source mapping that delivers batches to the function.

use std::time::Duration;

use aws_sdk_sqs::config::{BehaviorVersion, Credentials, Region};
use aws_sdk_sqs::types::{Message, MessageSystemAttributeName};
use serde_json::{Value, json};
use testkit::{Project, wait_until};

use super::runtime::MockLambdaRuntime;
use crate::support::{RUNTIME, create_project};

pub const MAX_LAMBDA_TIMEOUT: Duration = Duration::from_secs(900);

pub struct Fixture {
    pub project: Project,
    pub name: String,
    sqs: aws_sdk_sqs::Client,
}

impl Fixture {
    pub fn new(settings: &str) -> Self {
        let name = testkit::unique_name("fn");
        let config = aws_sdk_sqs::Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::new("us-east-1"))
            .credentials_provider(Credentials::new("test", "test", None, None, "test"))
            .endpoint_url(testkit::get_server_url("moto"));
        let project = create_project(&format!("name = '{name}'\nbroker = 'sqs://'\n{settings}"));
        Self { project, name, sqs: aws_sdk_sqs::Client::from_conf(config.build()) }
    }

    fn get_queue_url(&self, queue: &str) -> String {
        let request = self.sqs.get_queue_url().queue_name(format!("{}-{queue}", self.name)).send();
        RUNTIME.block_on(request).unwrap().queue_url.unwrap()
    }

    /// Sends a raw message, without the validation of `enqueue`.
    pub fn send_message(&self, queue: &str, body: &str, attributes: &[(&str, &str)]) {
        let mut request = self.sqs.send_message().queue_url(self.get_queue_url(queue)).message_body(body);
        for (name, value) in attributes {
            let value = aws_sdk_sqs::types::MessageAttributeValue::builder().data_type("String").string_value(*value);
            request = request.message_attributes(*name, value.build().unwrap());
        }
        RUNTIME.block_on(request.send()).unwrap();
    }

    /// Receives `count` messages as the event source mapping does, sorted by body.
    pub fn receive_batch(&self, queue: &str, count: usize) -> Batch {
        let (url, mut messages) = (self.get_queue_url(queue), Vec::new());
        wait_until(&format!("{count} messages in {queue}"), || {
            let request = self.sqs.receive_message().queue_url(&url).visibility_timeout(3600);
            let request =
                request.max_number_of_messages((count - messages.len()) as i32).message_attribute_names("All");
            let request = request.message_system_attribute_names(MessageSystemAttributeName::All);
            messages.extend(RUNTIME.block_on(request.send()).unwrap().messages.unwrap_or_default());
            messages.len() == count
        });
        messages.sort_by_key(|message| message.body.clone());
        Batch { arn: format!("arn:aws:sqs:us-east-1:123456789012:{}-{queue}", self.name), url, messages }
    }

    /// Makes the batch's messages visible again, as if their visibility timeout had expired.
    pub fn make_visible(&self, batch: &Batch) {
        for message in &batch.messages {
            let request = self.sqs.change_message_visibility().queue_url(&batch.url).visibility_timeout(0);
            // The call fails for a message that the function has deleted.
            let _ = RUNTIME.block_on(request.receipt_handle(message.receipt_handle().unwrap()).send());
        }
    }

    /// Counts visible, in-flight and delayed messages together.
    pub fn get_queue_depth(&self, queue: &str) -> u64 {
        let request =
            self.sqs.get_queue_attributes().queue_url(self.get_queue_url(queue)).attribute_names("All".into());
        let attributes = RUNTIME.block_on(request.send()).unwrap().attributes.unwrap();
        let counts = attributes.iter().filter(|(name, _)| name.as_str().starts_with("ApproximateNumberOfMessages"));
        counts.map(|(_, count)| count.parse::<u64>().unwrap()).sum()
    }

    /// Invokes the function, deletes the records that succeeded, and returns the indexes of the batch item failures.
    pub fn invoke(&self, runtime: &mut MockLambdaRuntime, batch: &Batch, timeout: Duration) -> Vec<usize> {
        runtime.start_invocation(batch.to_event(), timeout);
        self.finish_invocation(runtime, batch)
    }

    pub fn finish_invocation(&self, runtime: &mut MockLambdaRuntime, batch: &Batch) -> Vec<usize> {
        let (endpoint, response) = runtime.wait_for_response();
        assert_eq!(endpoint, "response", "{response}");
        let failures = response["batchItemFailures"].as_array().unwrap();
        let mut failed_indexes = Vec::new();
        for (index, message) in batch.messages.iter().enumerate() {
            if failures.contains(&json!({"itemIdentifier": message.message_id})) {
                failed_indexes.push(index);
            } else {
                let request = self.sqs.delete_message().queue_url(&batch.url);
                RUNTIME.block_on(request.receipt_handle(message.receipt_handle().unwrap()).send()).unwrap();
            }
        }
        assert_eq!(failed_indexes.len(), failures.len(), "{response}");
        failed_indexes
    }
}

pub struct Batch {
    arn: String,
    url: String,
    messages: Vec<Message>,
}

impl Batch {
    /// Builds the SQS event as AWS documents it.
    pub fn to_event(&self) -> Value {
        let build_record = |message: &Message| {
            let system_attributes =
                message.attributes.iter().flatten().map(|(name, value)| (name.as_str(), value.as_str()));
            let message_attributes = message.message_attributes.iter().flatten().map(|(name, value)| {
                let value = json!({
                    "stringValue": value.string_value, "stringListValues": [], "binaryListValues": [],
                    "dataType": value.data_type,
                });
                (name.as_str(), value)
            });
            json!({
                "messageId": message.message_id,
                "receiptHandle": message.receipt_handle,
                "body": message.body,
                "attributes": Value::from_iter(system_attributes),
                "messageAttributes": Value::from_iter(message_attributes),
                "md5OfMessageAttributes": message.md5_of_message_attributes,
                "md5OfBody": message.md5_of_body,
                "eventSource": "aws:sqs",
                "eventSourceARN": self.arn,
                "awsRegion": "us-east-1",
            })
        };
        json!({"Records": Vec::from_iter(self.messages.iter().map(build_record))})
    }
}
