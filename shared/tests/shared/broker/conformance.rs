//! The behaviour that every broker must have. `conformance_suite!` runs each case on each broker.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{join_all, try_join_all};
use sqlstamp_shared::broker::cancel::{self, CancelRequest, RequestSnapshot};
use sqlstamp_shared::broker::{
    CancelReader, DeadLetterSelector, OutgoingMessage, Queue, QueueDepth, QueueName, read_queue_depths,
};
use sqlstamp_shared::dead_letter::redrive_dead_letters;
use sqlstamp_shared::protocol::headers::{Headers, MAX_UNKNOWN_BYTES};

use crate::fixture::{
    Fixture, assert_no_delivery, browse_all, build_known_headers, build_message, default_work_queue, parse_numbers,
    receive_exactly,
};

macro_rules! conformance_suite {
    ($($case:ident),* $(,)?) => {
        conformance_suite!(@on embedded, Fixture::on_embedded_queue(), cfg(test), $($case)*);
        conformance_suite!(@on rabbitmq3, Fixture::on_server("rabbitmq3"), ignore = "needs RabbitMQ 3", $($case)*);
        conformance_suite!(@on rabbitmq4, Fixture::on_server("rabbitmq4"), ignore = "needs RabbitMQ 4", $($case)*);
        conformance_suite!(@on sqs, Fixture::on_moto(""), ignore = "needs moto", $($case)*);
    };
    (@on $broker:ident, $fixture:expr, $attribute:meta, $($case:ident)*) => {
        mod $broker {
            use super::Fixture;

            $(
                #[tokio::test]
                #[$attribute]
                async fn $case() {
                    super::$case($fixture).await;
                }
            )*
        }
    };
}

conformance_suite!(
    bodies_and_headers_arrive_unchanged,
    the_largest_body_fits_with_the_longest_error,
    unknown_headers_survive_a_retry_dead_lettering_and_a_redrive,
    unknown_headers_of_the_maximum_size_arrive_unchanged,
    queues_are_separate,
    depths_are_read_in_the_requested_order,
    unacknowledged_messages_are_redelivered_with_a_count,
    dropping_a_consumer_requeues_its_deliveries,
    the_prefetch_limit_is_exact,
    a_large_prefetch_can_be_reduced,
    a_delayed_message_is_counted_and_never_delivered_early,
    a_cancelled_receive_loses_no_delivery,
    a_pending_receive_allows_ack_and_set_prefetch,
    competing_consumers_receive_each_message_once,
    browsing_terminates_and_keeps_unacknowledged_messages,
    repeated_browsing_drops_no_message,
    concurrent_cancel_readers_each_receive_every_request,
    cancel_reader_detects_a_publish_that_follows_a_deletion,
    compaction_keeps_the_requests_that_are_not_obsolete,
    cancel_reader_receives_requests_from_version_0_1_0,
    a_hundred_thousand_cancel_requests_are_read_once,
);

async fn bodies_and_headers_arrive_unchanged(fixture: Fixture) {
    let headers = build_known_headers();
    let consumer = fixture.broker.consume(&Queue::DeadLetter, 1).await.unwrap();
    let bodies: [&[u8]; 5] =
        [" {\"sql\": \"茶🍵 <&> \\n\"}\r\n".as_bytes(), b"\xff\x00\x01", b"", "\u{feff}\u{ffff}".as_bytes(), b" "];
    for (body, headers) in bodies.into_iter().zip([headers, Headers::default()].iter().cycle()) {
        fixture.broker.publish(&[OutgoingMessage::new(Queue::DeadLetter, body.into(), headers.clone())]).await.unwrap();
        let received = receive_exactly(&*consumer, 1).await;
        assert_eq!((&received[0].body[..], &received[0].headers, received[0].redelivery_count), (body, headers, 0));
        consumer.ack(received).await.unwrap();
    }
    consumer.close().await.unwrap();
    assert_eq!(fixture.broker.get_depth(&Queue::DeadLetter).await.unwrap(), QueueDepth::default());
}

async fn the_largest_body_fits_with_the_longest_error(fixture: Fixture) {
    let limit = fixture.broker.limits().max_body_bytes;
    let error = fixture.broker.validate_body(&vec![b'x'; limit + 1]).unwrap_err().to_string();
    assert!(error.contains(&limit.to_string()) && error.contains(&(limit + 1).to_string()), "{error}");

    let mut largest = build_message(&Queue::DeadLetter, vec![b'x'; limit]);
    largest.headers = Headers { attempts: 9, error: Some("e".repeat(100_000)), ..Headers::default() };
    largest.headers.set("X-Tenant", "north");
    fixture.broker.validate_body(&largest.body).unwrap();
    fixture.broker.publish(&[largest.clone()]).await.unwrap();
    let received = browse_all(&*fixture.broker, &Queue::DeadLetter).await;
    assert!(received.len() == 1 && received[0].body == largest.body);
    assert!(received[0].headers.attempts == 9 && received[0].headers.error.as_ref().unwrap().starts_with("eee"));
    assert_eq!(received[0].headers.unknown, largest.headers.unknown);
}

async fn unknown_headers_survive_a_retry_dead_lettering_and_a_redrive(fixture: Fixture) {
    // More headers than SQS has attributes, including names and values that it rejects.
    let mut original = build_message(&default_work_queue(), "1");
    (0..12).for_each(|index| original.headers.set(&format!("sqlstamp-future-{index}"), "value"));
    for (name, value) in [("X-Tenant", "北"), ("x-request-id", "7"), ("AWS.a b", "\0\u{ffff}"), ("empty", "")] {
        original.headers.set(name, value);
    }
    let unknown = original.headers.unknown.clone();
    let consumer = fixture.broker.consume(&default_work_queue(), 1).await.unwrap();
    fixture.broker.publish(&[original]).await.unwrap();
    receive_exactly(&*consumer, 1).await;
    consumer.close().await.unwrap();

    // On RabbitMQ, the redelivery adds `x-delivery-count` and the delay adds `x-death`. Neither may be copied.
    let consumer = fixture.broker.consume(&default_work_queue(), 1).await.unwrap();
    let redelivered = receive_exactly(&*consumer, 1).await;
    let headers = Headers { attempts: 1, ..redelivered[0].headers.clone() };
    let retry =
        OutgoingMessage { headers, delay: Duration::from_millis(10), ..build_message(&default_work_queue(), "1") };
    fixture.broker.publish(&[retry]).await.unwrap();
    consumer.ack(redelivered).await.unwrap();
    let retried = receive_exactly(&*consumer, 1).await;
    assert_eq!(retried[0].headers, Headers { attempts: 1, unknown: unknown.clone(), ..Headers::default() });

    let headers = Headers { unknown: retried[0].headers.unknown.clone(), queue_name: None, ..build_known_headers() };
    fixture.broker.publish(&[OutgoingMessage::new(Queue::DeadLetter, "1".into(), headers.clone())]).await.unwrap();
    consumer.ack(retried).await.unwrap();
    assert_eq!(browse_all(&*fixture.broker, &Queue::DeadLetter).await[0].headers, headers);

    redrive_dead_letters(&*fixture.broker, &fixture.settings.name, &DeadLetterSelector::All, None, |_| {})
        .await
        .unwrap();
    let redriven = receive_exactly(&*consumer, 1).await.remove(0);
    assert_eq!((redriven.headers.redrive_count, redriven.redelivery_count, redriven.headers.unknown), (3, 0, unknown));
}

async fn unknown_headers_of_the_maximum_size_arrive_unchanged(fixture: Fixture) {
    let mut headers = build_known_headers();
    (0..MAX_UNKNOWN_BYTES / 16).for_each(|index| headers.set(&format!("h{index:07}"), "12345678"));
    assert_eq!(headers.unknown.len(), MAX_UNKNOWN_BYTES / 16);
    fixture.broker.publish(&[OutgoingMessage::new(Queue::DeadLetter, "1".into(), headers.clone())]).await.unwrap();
    assert_eq!(browse_all(&*fixture.broker, &Queue::DeadLetter).await[0].headers, headers);
}

async fn depths_are_read_in_the_requested_order(fixture: Fixture) {
    fixture.publish_numbers(&Queue::DeadLetter, 0..2).await;
    fixture.wait_for_ready_count(&Queue::DeadLetter, 2).await;
    let depths =
        read_queue_depths(&*fixture.broker, [Queue::DeadLetter, Queue::Reports], testkit::DEFAULT_TIMEOUT).await;
    let totals: Vec<_> = depths.into_iter().map(|(queue, depth)| (queue, depth.unwrap().total())).collect();
    assert_eq!(totals, [(Queue::DeadLetter, 2), (Queue::Reports, 0)]);
}

async fn queues_are_separate(fixture: Fixture) {
    let heavy = QueueName::new("heavy").unwrap();
    let queues =
        [default_work_queue(), Queue::Work(heavy.clone()), Queue::Quarantine(heavy), Queue::DeadLetter, Queue::Reports];
    let messages: Vec<_> =
        queues.iter().enumerate().map(|(index, queue)| build_message(queue, index.to_string())).collect();
    fixture.broker.publish(&messages).await.unwrap();
    fixture.broker.publish(&[]).await.unwrap();
    for (index, queue) in queues.iter().enumerate() {
        let consumer = fixture.broker.consume(queue, 10).await.unwrap();
        assert_eq!(parse_numbers(&receive_exactly(&*consumer, 1).await), [index]);
    }
}

async fn unacknowledged_messages_are_redelivered_with_a_count(fixture: Fixture) {
    fixture.publish_numbers(&default_work_queue(), 0..6).await;
    let mut remaining: Vec<usize> = (0..6).collect();
    // Acknowledges the last, the first, then a middle message. No acknowledgement may cover an adjacent message.
    for (iteration, acknowledged_number) in [5, 0, 2].into_iter().enumerate() {
        let consumer = fixture.broker.consume(&default_work_queue(), remaining.len()).await.unwrap();
        let mut received = receive_exactly(&*consumer, remaining.len()).await;
        assert_eq!(parse_numbers(&received), remaining);
        assert!(received.iter().all(|delivery| delivery.redelivery_count == iteration as u32), "{received:?}");
        received.retain(|delivery| delivery.body == acknowledged_number.to_string());
        consumer.set_prefetch(0).await.unwrap();
        consumer.ack(received).await.unwrap();
        consumer.close().await.unwrap();
        remaining.retain(|number| *number != acknowledged_number);
    }
    fixture.wait_for_ready_count(&default_work_queue(), 3).await;
}

async fn dropping_a_consumer_requeues_its_deliveries(fixture: Fixture) {
    fixture.publish_numbers(&default_work_queue(), 0..2).await;
    let first = fixture.broker.consume(&default_work_queue(), 2).await.unwrap();
    receive_exactly(&*first, 2).await;
    let second = fixture.open_other_broker().consume(&default_work_queue(), 2).await.unwrap();
    assert_no_delivery(&*second).await;
    drop(first);
    let redelivered = receive_exactly(&*second, 2).await;
    assert_eq!((parse_numbers(&redelivered), redelivered[0].redelivery_count), (vec![0, 1], 1));
}

async fn the_prefetch_limit_is_exact(fixture: Fixture) {
    fixture.publish_numbers(&default_work_queue(), 0..40).await;
    let consumer = fixture.broker.consume(&default_work_queue(), 0).await.unwrap();
    let (mut unacknowledged, mut total_ack_count) = (Vec::new(), 0);
    // Each step sets `prefetch`, acknowledges `ack_count` deliveries, and expects `expected_count` new ones.
    for (prefetch, ack_count, expected_count) in
        [(0, 0, 0), (4, 0, 4), (4, 1, 1), (12, 0, 8), (4, 7, 0), (4, 3, 2), (0, 3, 0), (2, 0, 1), (2, 2, 2)]
    {
        consumer.set_prefetch(prefetch).await.unwrap();
        consumer.ack(unacknowledged.drain(..ack_count).collect()).await.unwrap();
        unacknowledged.extend(receive_exactly(&*consumer, expected_count).await);
        assert_no_delivery(&*consumer).await;
        total_ack_count += ack_count;
        fixture.wait_for_ready_count(&default_work_queue(), (40 - total_ack_count - unacknowledged.len()) as u64).await;
        assert!(unacknowledged.iter().all(|delivery| delivery.redelivery_count == 0));
    }
}

async fn a_large_prefetch_can_be_reduced(fixture: Fixture) {
    fixture.publish_numbers(&default_work_queue(), 0..30).await;
    let consumer = fixture.broker.consume(&default_work_queue(), 4096).await.unwrap();
    let deliveries = receive_exactly(&*consumer, 30).await;
    consumer.set_prefetch(4).await.unwrap();
    consumer.ack(deliveries).await.unwrap();
    fixture.publish_numbers(&default_work_queue(), 0..30).await;
    receive_exactly(&*consumer, 4).await;
    assert_no_delivery(&*consumer).await;
    fixture.wait_for_ready_count(&default_work_queue(), 26).await;
}

async fn a_delayed_message_is_counted_and_never_delivered_early(fixture: Fixture) {
    let build_delayed = |body, millis| OutgoingMessage {
        delay: Duration::from_millis(millis),
        ..build_message(&default_work_queue(), body)
    };
    fixture.broker.publish(&[build_delayed("0", 600_000)]).await.unwrap();
    let other_broker = fixture.open_other_broker();
    assert_eq!(
        other_broker.get_depth(&default_work_queue()).await.unwrap(),
        QueueDepth { ready: 0, delayed: 1, unacknowledged: 0 }
    );

    let consumer = other_broker.consume(&default_work_queue(), 1).await.unwrap();
    let started_at = Instant::now();
    fixture.broker.publish(&[build_delayed("1300", 1300), build_delayed("150", 150)]).await.unwrap();
    for _ in 0..2 {
        let received = receive_exactly(&*consumer, 1).await;
        assert!(
            started_at.elapsed() >= Duration::from_millis(parse_numbers(&received)[0] as u64),
            "{received:?} was delivered early"
        );
        assert!(parse_numbers(&received) != [0] && received[0].redelivery_count == 0);
        consumer.ack(received).await.unwrap();
    }
    assert_no_delivery(&*consumer).await;
}

async fn a_cancelled_receive_loses_no_delivery(fixture: Fixture) {
    let consumer = fixture.broker.consume(&default_work_queue(), 100).await.unwrap();
    let mut received = Vec::new();
    for number in 0..20 {
        fixture.publish_numbers(&default_work_queue(), number..number + 1).await;
        received.extend(consumer.receive(testkit::DEFAULT_TIMEOUT).now_or_never().into_iter().flat_map(Result::unwrap));
    }
    received.extend(receive_exactly(&*consumer, 20 - received.len()).await);
    assert_eq!(parse_numbers(&received), Vec::from_iter(0..20));
}

async fn a_pending_receive_allows_ack_and_set_prefetch(fixture: Fixture) {
    fixture.publish_numbers(&default_work_queue(), 0..2).await;
    let consumer = fixture.broker.consume(&default_work_queue(), 1).await.unwrap();
    let first = receive_exactly(&*consumer, 1).await;
    let (second, ()) = tokio::join!(consumer.receive(testkit::DEFAULT_TIMEOUT), async {
        consumer.set_prefetch(0).await.unwrap();
        consumer.ack(first).await.unwrap();
        consumer.set_prefetch(1).await.unwrap();
    });
    assert_eq!(second.unwrap().len(), 1);
}

async fn competing_consumers_receive_each_message_once(fixture: Fixture) {
    const MESSAGE_COUNT: usize = 120;
    let brokers = [fixture.open_other_broker(), fixture.open_other_broker(), fixture.open_other_broker()];
    let acknowledged = std::cell::RefCell::new(Vec::new());
    let consumer_tasks = brokers.iter().enumerate().map(async |(index, broker)| {
        let mut random = fastrand::Rng::with_seed(index as u64);
        let consumer = broker.consume(&default_work_queue(), 4).await?;
        let messages: Vec<_> = (index..MESSAGE_COUNT)
            .step_by(3)
            .map(|number| build_message(&default_work_queue(), number.to_string()))
            .collect();
        try_join_all(messages.chunks(15).map(|chunk| broker.publish(chunk))).await?;
        let (started_at, mut unacknowledged) = (Instant::now(), Vec::new());
        while acknowledged.borrow().len() < MESSAGE_COUNT {
            assert!(started_at.elapsed() < testkit::DEFAULT_TIMEOUT);
            unacknowledged.extend(consumer.receive(Duration::from_millis(20)).await?);
            random.shuffle(&mut unacknowledged);
            let completed = unacknowledged.split_off(unacknowledged.len() / 2);
            acknowledged.borrow_mut().extend(parse_numbers(&completed));
            consumer.ack(completed).await?;
            consumer.set_prefetch([0, 1, 4, 4, 20][random.usize(..5)]).await?;
        }
        consumer.close().await
    });
    try_join_all(consumer_tasks).await.unwrap();
    acknowledged.borrow_mut().sort_unstable();
    assert_eq!(acknowledged.into_inner(), Vec::from_iter(0..MESSAGE_COUNT));
    assert_eq!(fixture.broker.get_depth(&default_work_queue()).await.unwrap(), QueueDepth::default());
}

async fn browsing_terminates_and_keeps_unacknowledged_messages(fixture: Fixture) {
    assert!(browse_all(&*fixture.broker, &Queue::DeadLetter).await.is_empty());
    fixture.publish_numbers(&Queue::DeadLetter, 0..25).await;
    let browser = fixture.broker.browse(&Queue::DeadLetter).await.unwrap();
    let mut browsed_numbers = Vec::new();
    loop {
        let mut batch = browser.receive(Duration::ZERO).await.unwrap();
        if batch.is_empty() {
            break;
        }
        browsed_numbers.extend(parse_numbers(&batch));
        // Simulates a redrive in which the even numbers are immediately dead-lettered again.
        batch.retain(|delivery| delivery.body.last().unwrap() % 2 == 0);
        fixture.publish_numbers(&Queue::DeadLetter, 100..100 + batch.len()).await;
        browser.ack(batch).await.unwrap();
    }
    browser.close().await.unwrap();
    browsed_numbers.sort_unstable();
    assert_eq!(browsed_numbers, Vec::from_iter(0..25));
    let remaining = parse_numbers(&browse_all(&*fixture.broker, &Queue::DeadLetter).await);
    assert_eq!((remaining.len(), &remaining[..12]), (25, &Vec::from_iter((1..25).step_by(2))[..]));
    assert!(remaining[12] >= 100);
}

async fn repeated_browsing_drops_no_message(fixture: Fixture) {
    fixture.publish_numbers(&Queue::DeadLetter, 0..3).await;
    // Exceeds RabbitMQ's default delivery limit of 20. SQS has no limit, and takes a second per browse.
    for _ in 0..if fixture.broker.system_name() == "aws_sqs" { 2 } else { 25 } {
        assert_eq!(parse_numbers(&browse_all(&*fixture.broker, &Queue::DeadLetter).await), [0, 1, 2]);
    }
}

fn build_cancel_requests(numbers: std::ops::Range<usize>) -> Vec<CancelRequest> {
    let now = sqlstamp_shared::clock::now();
    numbers.map(|number| CancelRequest::new(&number.to_string(), 0, Default::default(), now)).collect()
}

/// Publishes one message for each number, in the format of version 0.1.0, with an `until` that has passed.
async fn publish_legacy_cancel_requests(fixture: &Fixture, numbers: std::ops::Range<usize>) {
    let bodies = numbers.map(|number| format!(r#"{{"id":"{number}","until":"2020-01-01T00:00:00Z"}}"#));
    let messages: Vec<_> = bodies.map(|body| build_message(&Queue::CancelRequests, body)).collect();
    fixture.broker.publish(&messages).await.unwrap();
}

async fn read_cancelled_numbers(reader: &mut dyn CancelReader) -> BTreeSet<usize> {
    let bodies = reader.read_new_messages().await.unwrap();
    cancel::decode_requests(&bodies).map(|request| request.run_id.parse().unwrap()).collect()
}

async fn concurrent_cancel_readers_each_receive_every_request(fixture: Fixture) {
    publish_legacy_cancel_requests(&fixture, 0..50).await;
    let mut readers: Vec<_> = (0..4).map(|_| fixture.open_other_broker().create_cancel_reader()).collect();
    for numbers in join_all(readers.iter_mut().map(|reader| read_cancelled_numbers(&mut **reader))).await {
        assert_eq!(numbers, BTreeSet::from_iter(0..50));
    }
    cancel::publish_requests(&*fixture.broker, &build_cancel_requests(50..53)).await.unwrap();
    for numbers in join_all(readers.iter_mut().map(|reader| read_cancelled_numbers(&mut **reader))).await {
        assert_eq!(numbers, BTreeSet::from_iter(50..53), "only the new requests");
    }
}

async fn cancel_reader_detects_a_publish_that_follows_a_deletion(fixture: Fixture) {
    let (broker, mut reader) = (&*fixture.broker, fixture.broker.create_cancel_reader());
    cancel::publish_requests(broker, &build_cancel_requests(0..1)).await.unwrap();
    assert_eq!(read_cancelled_numbers(&mut *reader).await, [0].into());
    let snapshot = RequestSnapshot::read(broker).await.unwrap();
    snapshot.compact_queue(broker, &[&snapshot.requests[0]], sqlstamp_shared::clock::now()).await.unwrap();
    cancel::publish_requests(broker, &build_cancel_requests(1..2)).await.unwrap();
    assert_eq!(read_cancelled_numbers(&mut *reader).await, [1].into());
}

async fn compaction_keeps_the_requests_that_are_not_obsolete(fixture: Fixture) {
    let broker = &*fixture.broker;
    publish_legacy_cancel_requests(&fixture, 0..20).await;
    let snapshot = RequestSnapshot::read(broker).await.unwrap();
    let obsolete: Vec<_> = snapshot.requests.iter().filter(|request| request.run_id.len() == 1).collect();
    cancel::publish_requests(broker, &build_cancel_requests(9..10)).await.unwrap();
    snapshot.compact_queue(broker, &obsolete, sqlstamp_shared::clock::now()).await.unwrap();
    assert_eq!(read_cancelled_numbers(&mut *broker.create_cancel_reader()).await, BTreeSet::from_iter(9..20));
    fixture.wait_for_ready_count(&Queue::CancelRequests, 1).await;
}

async fn cancel_reader_receives_requests_from_version_0_1_0(fixture: Fixture) {
    let mut reader = fixture.broker.create_cancel_reader();
    assert_eq!(read_cancelled_numbers(&mut *reader).await, [].into());
    publish_legacy_cancel_requests(&fixture, 0..1).await;
    testkit::wait_until_async("the request", async || read_cancelled_numbers(&mut *reader).await.contains(&0)).await;
}

async fn a_hundred_thousand_cancel_requests_are_read_once(fixture: Fixture) {
    cancel::publish_requests(&*fixture.broker, &build_cancel_requests(0..100_000)).await.unwrap();
    let mut reader = fixture.broker.create_cancel_reader();
    assert_eq!(read_cancelled_numbers(&mut *reader).await.len(), 100_000);
    assert_eq!(read_cancelled_numbers(&mut *reader).await, [].into());
}
