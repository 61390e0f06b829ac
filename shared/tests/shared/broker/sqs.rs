//! Behaviour specific to SQS: on moto, and on a mock server for the failures that moto never returns.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use aws_sdk_sqs::types::{MessageAttributeValue, QueueAttributeName};
use axum::http::{HeaderMap, StatusCode};
use serde_json::{Value, json};
use sqlstamp_shared::broker::{OutgoingMessage, Queue, QueueDepth};
use sqlstamp_shared::protocol::headers::Headers;
use testkit::wait_until_async;

use crate::fixture::{
    Fixture, assert_no_delivery, browse_all, build_known_headers, build_message, default_work_queue, parse_numbers,
    receive_exactly,
};

const MIB: usize = 1 << 20;

/// Returns a client that does not use sqlstamp's broker, as an external system would, and the URL of `queue`.
async fn connect_external_client(fixture: &Fixture, queue: &Queue) -> (aws_sdk_sqs::Client, String) {
    fixture.broker.get_depth(queue).await.unwrap();
    let config = aws_config::from_env().region("us-east-1").endpoint_url(testkit::get_server_url("moto")).load().await;
    let client = aws_sdk_sqs::Client::new(&config);
    let response = client.get_queue_url().queue_name(queue.format_name(&fixture.settings.name)).send().await.unwrap();
    (client, response.queue_url.unwrap())
}

#[tokio::test]
async fn an_invalid_url_is_rejected() {
    for (url, expected) in [
        ("sqs://key:s3cret@", "AWS's environment"),
        ("sqs://?regoin=eu-west-1", "did you mean `region`"),
        ("sqs://?visibility=0s", "2s to 1h"),
    ] {
        let error = Fixture::try_from_url(url).err().unwrap();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs moto"]
async fn a_deleted_queue_is_created_again_with_the_longest_retention() {
    let fixture = Fixture::on_moto("");
    let (client, url) = connect_external_client(&fixture, &Queue::DeadLetter).await;
    client.delete_queue().queue_url(&url).send().await.unwrap();
    fixture.publish_numbers(&Queue::DeadLetter, 0..1).await;
    assert_eq!(parse_numbers(&browse_all(&*fixture.broker, &Queue::DeadLetter).await), [0]);
    let retention = QueueAttributeName::MessageRetentionPeriod;
    let response =
        client.get_queue_attributes().queue_url(url).attribute_names(retention.clone()).send().await.unwrap();
    assert_eq!(response.attributes.unwrap()[&retention], "1209600");
}

#[tokio::test]
#[ignore = "needs moto"]
async fn the_visibility_timeout_of_an_unacknowledged_message_is_renewed() {
    let fixture = Fixture::on_moto("&visibility=4s");
    fixture.publish_numbers(&default_work_queue(), 0..1).await;
    let consumer = fixture.broker.consume(&default_work_queue(), 1).await.unwrap();
    let deliveries = receive_exactly(&*consumer, 1).await;
    let other_consumer = fixture.open_other_broker().consume(&default_work_queue(), 1).await.unwrap();
    assert!(other_consumer.receive(Duration::from_secs(7)).await.unwrap().is_empty());
    consumer.ack(deliveries).await.unwrap();
    assert_eq!(fixture.broker.get_depth(&default_work_queue()).await.unwrap(), QueueDepth::default());
}

#[tokio::test]
#[ignore = "needs moto"]
async fn a_message_with_remaining_delay_is_republished_without_counting_a_redelivery() {
    let fixture = Fixture::on_moto("");
    let (client, url) = connect_external_client(&fixture, &default_work_queue()).await;
    let consumer = fixture.broker.consume(&default_work_queue(), 2).await.unwrap();
    // Sends the messages as they would be received after SQS's maximum delay of 15 minutes.
    let now = sqlstamp_shared::clock::now();
    let near_due_time = now + Duration::from_secs(3);
    for (body, due) in [("1", now + Duration::from_secs(1500)), ("2", near_due_time)] {
        let due = MessageAttributeValue::builder().data_type("String").string_value(due.to_string()).build().unwrap();
        let request = client.send_message().queue_url(&url).message_body(body);
        request.message_attributes("sqlstamp-due", due).send().await.unwrap();
    }
    let received = receive_exactly(&*consumer, 1).await;
    assert!(sqlstamp_shared::clock::now() >= near_due_time);
    assert_eq!((parse_numbers(&received), received[0].redelivery_count), (vec![2], 0));
    let expected = QueueDepth { ready: 0, delayed: 1, unacknowledged: 1 };
    wait_until_async("the message to be republished", async || {
        fixture.broker.get_depth(&default_work_queue()).await.unwrap() == expected
    })
    .await;
    assert_no_delivery(&*consumer).await;
}

#[tokio::test]
#[ignore = "needs moto"]
async fn a_browser_waits_for_messages_that_a_crashed_consumer_left_invisible() {
    let fixture = Fixture::on_moto("");
    fixture.publish_numbers(&Queue::DeadLetter, 0..3).await;
    let (client, url) = connect_external_client(&fixture, &Queue::DeadLetter).await;
    assert_eq!(client.receive_message().queue_url(url).visibility_timeout(3).send().await.unwrap().messages().len(), 1);
    assert_eq!(parse_numbers(&browse_all(&*fixture.broker, &Queue::DeadLetter).await), [0, 1, 2]);
}

/// Starts a mock SQS server that has no report queue and denies `CreateQueue`. It fails the body `flaky` once with a
/// server fault, and the body `rejected` always with a sender fault. Also returns the batches that it has received.
async fn start_mock_server() -> (Fixture, Arc<Mutex<Vec<Vec<Value>>>>) {
    let batches = Arc::new(Mutex::new(Vec::new()));
    let recorded_batches = batches.clone();
    let handler = move |headers: HeaderMap, body: String| async move {
        let request: Value = serde_json::from_str(&body).unwrap();
        let build_error = |kind: &str| (StatusCode::BAD_REQUEST, json!({"__type": kind, "message": "no"}).to_string());
        let build_success = |response: Value| (StatusCode::OK, response.to_string());
        match headers["x-amz-target"].to_str().unwrap().trim_start_matches("AmazonSQS.") {
            "GetQueueUrl" if body.contains("-reports") => build_error("com.amazonaws.sqs#QueueDoesNotExist"),
            "GetQueueUrl" => build_success(json!({"QueueUrl": request["QueueName"]})),
            "SendMessageBatch" => {
                let (mut recorded_batches, entries) =
                    (recorded_batches.lock().unwrap(), request["Entries"].as_array().unwrap());
                let should_fail = |entry: &&Value| {
                    entry["MessageBody"] == "rejected"
                        || (entry["MessageBody"] == "flaky" && recorded_batches.is_empty())
                };
                let to_failure = |entry: &Value| {
                    let is_sender_fault = entry["MessageBody"] == "rejected";
                    json!({"Id": entry["Id"], "Code": "MockFailure", "SenderFault": is_sender_fault})
                };
                let failed: Vec<Value> = entries.iter().filter(should_fail).map(to_failure).collect();
                recorded_batches.push(entries.clone());
                build_success(json!({"Successful": [], "Failed": failed}))
            }
            _ => build_error("AccessDenied"),
        }
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(handler)).into_future());
    (Fixture::on_sqs(&endpoint, ""), batches)
}

#[tokio::test]
#[ignore = "needs the dummy AWS account that comes with moto"]
async fn failed_batch_entries_are_retried_or_reported() {
    let (fixture, batches) = start_mock_server().await;
    fixture
        .broker
        .publish(&[build_message(&default_work_queue(), "valid"), build_message(&default_work_queue(), "flaky")])
        .await
        .unwrap();
    let sent: Vec<_> = batches.lock().unwrap().iter().flatten().map(|entry| entry["MessageBody"].clone()).collect();
    assert_eq!(sent, ["valid", "flaky", "flaky"]);
    let error = fixture
        .broker
        .publish(&[build_message(&default_work_queue(), "valid"), build_message(&default_work_queue(), "rejected")])
        .await
        .unwrap_err();
    assert!(error.to_string().ends_with("-work: MockFailure: "), "{error}");

    let error = format!("{:#}", fixture.broker.publish(&[build_message(&Queue::Reports, "r")]).await.unwrap_err());
    assert!(error.contains("-reports: it does not exist, and cannot be created: AccessDenied"), "{error}");
}

#[tokio::test]
#[ignore = "needs the dummy AWS account that comes with moto"]
async fn requests_respect_the_sqs_limits_that_emulators_do_not_enforce() {
    let (fixture, batches) = start_mock_server().await;
    let headers = Headers { error: Some("\0é".repeat(3000)), ..build_known_headers() };
    let sizes = [MIB, MIB - 1, MIB - 100, MIB - 300, MIB / 2, MIB / 2].into_iter().chain([1; 25]);
    let mut messages: Vec<_> =
        sizes.map(|size| OutgoingMessage::new(Queue::DeadLetter, vec![b'x'; size].into(), headers.clone())).collect();
    messages.push(OutgoingMessage {
        delay: Duration::from_secs(2400),
        ..OutgoingMessage::new(default_work_queue(), "\u{ffff}\x01%".into(), headers)
    });
    fixture.broker.publish(&messages).await.unwrap();

    let batches = batches.lock().unwrap().clone();
    assert_eq!(batches.concat().len(), messages.len());
    for batch in &batches {
        let mut size = 0;
        for entry in batch {
            let attributes = entry["MessageAttributes"].as_object().cloned().unwrap_or_default();
            assert!(attributes.len() <= 10 && entry["DelaySeconds"].as_u64().unwrap() <= 900);
            let values = attributes.values().flat_map(|value| [&value["DataType"], &value["StringValue"]]);
            let texts = values.chain([&entry["MessageBody"]]).map(|text| text.as_str().unwrap());
            for text in texts.chain(attributes.keys().map(String::as_str)) {
                assert!(!text.is_empty() && !text.contains(['\0', '\x01', '\u{ffff}']));
                size += text.len();
            }
        }
        assert!(batch.len() <= 10 && size <= MIB, "{} entries, {size} bytes", batch.len());
    }
    let delayed = batches.concat().into_iter().find(|entry| entry["DelaySeconds"] == 900).unwrap();
    assert!(delayed["MessageAttributes"]["sqlstamp-due"].is_object());
    fixture.broker.publish(&[build_message(&default_work_queue(), vec![b'x'; MIB + 1])]).await.unwrap_err();
    assert!(
        fixture
            .broker
            .validate_body("\u{ffff}".repeat(MIB / 4).as_bytes())
            .unwrap_err()
            .to_string()
            .contains("escaped")
    );
}
