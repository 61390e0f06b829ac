//! Behaviour specific to RabbitMQ. Most cases run on versions 3 and 4.

use std::time::Duration;

use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection};
use sqlstamp_shared::broker::{Consumer, OutgoingMessage, Queue, QueueDepth};
use testkit::{DEFAULT_TIMEOUT, Proxy, Server, wait_until_async};

use crate::fixture::{
    Fixture, assert_no_delivery, browse_all, build_message, default_work_queue, parse_numbers, receive_exactly,
};

const VERSIONS: [&str; 2] = ["rabbitmq3", "rabbitmq4"];

/// Opens a channel that does not use sqlstamp's broker, as an external system would.
async fn open_external_channel(url: &str) -> Channel {
    let connection = Connection::connect(url, Default::default()).await.unwrap();
    connection.create_channel().await.unwrap()
}

async fn declare_default_quorum_queue(channel: &Channel, name: &str) {
    let mut arguments = FieldTable::default();
    arguments.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
    let durable = QueueDeclareOptions { durable: true, ..Default::default() };
    channel.queue_declare(name.into(), durable, arguments).await.unwrap();
}

async fn publish_raw(channel: &Channel, queue: &str, body: &str, properties: BasicProperties) {
    channel.basic_publish("".into(), queue.into(), Default::default(), body.as_bytes(), properties).await.unwrap();
}

async fn assert_receive_fails(consumer: &dyn Consumer) {
    consumer.receive(DEFAULT_TIMEOUT).await.unwrap_err();
}

async fn publish_with_retries(fixture: &Fixture, body: &'static str) {
    wait_until_async("a successful publish", async || {
        fixture.broker.publish(&[build_message(&default_work_queue(), body)]).await.is_ok()
    })
    .await;
}

#[tokio::test]
async fn an_invalid_url_is_rejected_without_revealing_its_password() {
    for (url, expected) in [
        ("amqp://me:s3cret-word@127.0.0.1:port/", "cannot be read"),
        ("amqp://me:s3cret#word@127.0.0.1/", "cannot be read"),
        ("amqps://me:s3cret-word@127.0.0.1/?cacert=ca.pem", "did you mean `cacertfile`"),
        ("amqps://me:s3cret-word@127.0.0.1/?cacertfile=absent.pem", "absent.pem"),
        ("amqp://me:s3cret-word@127.0.0.1/?cacertfile=ca.pem", "needs amqps://"),
        ("amqps://me:s3cret-word@127.0.0.1/?certfile=sqlstamp.toml", "must be set together"),
        ("rabbit://me:s3cret-word@127.0.0.1/", "amqp://"),
    ] {
        let error = Fixture::try_from_url(url).err().unwrap();
        let text = format!("{error:?}");
        assert!(text.contains(expected) && !text.contains("s3cret"), "{text}");
    }
}

#[tokio::test]
#[ignore = "needs RabbitMQ 3 and 4"]
async fn a_failed_login_is_reported_without_the_password() {
    for version in VERSIONS {
        let mut url = url::Url::parse(&testkit::get_server_url(version)).unwrap();
        url.set_password(Some("wr0ng")).unwrap();
        let error =
            format!("{:?}", Fixture::from_url(url.as_str()).broker.get_depth(&default_work_queue()).await.unwrap_err());
        assert!(error.contains("REFUSED") && error.contains("127.0.0.1") && !error.contains("wr0ng"), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs RabbitMQ 3 and 4"]
async fn tls_trusts_only_the_configured_ca() {
    for version in VERSIONS {
        let url = testkit::get_server_address(version, "TLS_URL").replace("%2f", "");
        let error = format!("{:#}", Fixture::from_url(&url).broker.get_depth(&default_work_queue()).await.unwrap_err());
        assert!(error.contains("certificate"), "{error}");
        let fixture = Fixture::from_url(&format!("{url}?cacertfile={}", testkit::ca_path().display()));
        fixture.publish_numbers(&default_work_queue(), 0..1).await;
        assert_eq!(
            parse_numbers(&receive_exactly(&*fixture.broker.consume(&default_work_queue(), 1).await.unwrap(), 1).await),
            [0]
        );
    }
}

#[tokio::test]
#[ignore = "needs RabbitMQ 3 and 4"]
async fn a_deleted_queue_is_declared_again() {
    for url in VERSIONS.map(testkit::get_server_url) {
        let fixture = Fixture::from_url(&url);
        fixture.publish_numbers(&default_work_queue(), 0..1).await;
        let consumer = fixture.broker.consume(&default_work_queue(), 2).await.unwrap();
        receive_exactly(&*consumer, 1).await;
        let name = default_work_queue().format_name(&fixture.settings.name);
        open_external_channel(&url).await.queue_delete(name.into(), Default::default()).await.unwrap();
        assert_receive_fails(&*consumer).await;

        let messages: Vec<_> = (0..100)
            .map(|number| build_message(&[default_work_queue(), Queue::DeadLetter][number % 2], number.to_string()))
            .collect();
        fixture.broker.publish(&messages).await.unwrap();
        assert_eq!(
            parse_numbers(&browse_all(&*fixture.broker, &default_work_queue()).await),
            Vec::from_iter((0..100).step_by(2))
        );
        assert_eq!(fixture.broker.get_depth(&Queue::DeadLetter).await.unwrap().ready, 50);
    }
}

#[tokio::test]
#[ignore = "needs RabbitMQ 3 and 4"]
async fn externally_declared_queues_drop_no_message_at_their_delivery_limit() {
    for url in VERSIONS.map(testkit::get_server_url) {
        let (fixture, channel) = (Fixture::from_url(&url), open_external_channel(&url).await);
        for queue in [default_work_queue(), Queue::DeadLetter] {
            let name = queue.format_name(&fixture.settings.name);
            declare_default_quorum_queue(&channel, &name).await;
            publish_raw(&channel, &name, "7", BasicProperties::default()).await;
            fixture.wait_for_ready_count(&queue, 1).await;
        }
        for iteration in 0..25 {
            let consumer = fixture.broker.consume(&default_work_queue(), 1).await.unwrap();
            let received = receive_exactly(&*consumer, 1).await;
            assert_eq!((parse_numbers(&received), received[0].redelivery_count), (vec![7], iteration));
            consumer.close().await.unwrap();
            assert_eq!(parse_numbers(&browse_all(&*fixture.broker, &Queue::DeadLetter).await), [7]);
        }
    }
}

#[tokio::test]
#[ignore = "needs RabbitMQ 3 and 4"]
async fn a_message_with_remaining_delay_is_republished() {
    for url in VERSIONS.map(testkit::get_server_url) {
        let (fixture, channel) = (Fixture::from_url(&url), open_external_channel(&url).await);
        let name = default_work_queue().format_name(&fixture.settings.name);
        fixture
            .broker
            .publish(&[OutgoingMessage {
                delay: Duration::from_secs(2400),
                ..build_message(&default_work_queue(), "1")
            }])
            .await
            .unwrap();
        // Moves the message from the delay queue to the work queue, as its expiry would.
        let received =
            channel.basic_get(format!("{name}.delay.1024s").into(), Default::default()).await.unwrap().unwrap();
        let headers = received.properties.headers().clone().unwrap();
        publish_raw(&channel, &name, "1", BasicProperties::default().with_headers(headers)).await;
        fixture.wait_for_ready_count(&default_work_queue(), 1).await;

        let consumer = fixture.broker.consume(&default_work_queue(), 1).await.unwrap();
        let expected = QueueDepth { delayed: 1, ..QueueDepth::default() };
        wait_until_async("the message to be republished", async || {
            fixture.broker.get_depth(&default_work_queue()).await.unwrap() == expected
        })
        .await;
        assert_no_delivery(&*consumer).await;
    }
}

#[tokio::test]
#[ignore = "needs RabbitMQ 3 and 4"]
async fn close_flushes_non_contiguous_acknowledgements() {
    for url in VERSIONS.map(testkit::get_server_url) {
        let fixture = Fixture::from_url(&url);
        fixture.publish_numbers(&default_work_queue(), 0..3000).await;
        let consumer = fixture.broker.consume(&default_work_queue(), 4096).await.unwrap();
        let mut deliveries = receive_exactly(&*consumer, 3000).await;
        assert!(
            deliveries.iter().enumerate().all(|(index, delivery)| delivery.body == index.to_string()),
            "out of order"
        );
        deliveries.retain(|delivery| !delivery.body.ends_with(b"0"));
        consumer.ack(deliveries).await.unwrap();
        consumer.close().await.unwrap();
        fixture.wait_for_ready_count(&default_work_queue(), 300).await;
        assert_eq!(
            parse_numbers(&browse_all(&*fixture.broker, &default_work_queue()).await),
            Vec::from_iter((0..3000).step_by(10))
        );
    }
}

#[tokio::test]
#[ignore = "needs RabbitMQ 3 and 4"]
async fn concurrent_browsers_each_read_every_dead_letter() {
    for url in VERSIONS.map(testkit::get_server_url) {
        let fixture = Fixture::from_url(&url);
        fixture.publish_numbers(&Queue::DeadLetter, 0..3500).await;
        let (first, second) = tokio::join!(
            browse_all(&*fixture.broker, &Queue::DeadLetter),
            browse_all(&*fixture.broker, &Queue::DeadLetter)
        );
        assert!(parse_numbers(&first) == Vec::from_iter(0..3500) && parse_numbers(&first) == parse_numbers(&second));
    }
}

#[tokio::test]
#[ignore = "needs RabbitMQ 4"]
async fn a_dropped_or_stalled_connection_is_detected_and_replaced() {
    let proxy = Proxy::start(&testkit::get_server_url("rabbitmq4"));
    let fixture = Fixture::from_url(&format!("{}?heartbeat=2", proxy.url()));
    for inject_fault in [Proxy::drop_connections, Proxy::stall] {
        publish_with_retries(&fixture, "1").await;
        let consumer = fixture.broker.consume(&default_work_queue(), 1).await.unwrap();
        receive_exactly(&*consumer, 1).await;
        inject_fault(&proxy);
        assert_receive_fails(&*consumer).await;
        proxy.resume();
    }
    publish_with_retries(&fixture, "1").await;
    wait_until_async("three ready messages", async || {
        fixture.broker.get_depth(&default_work_queue()).await.unwrap().ready >= 3
    })
    .await;
}

fn evaluate_erlang(server: &Server, expression: &str) {
    let output = std::process::Command::new(server.get_address("CTL")).args(["eval", expression]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

/// Kills `server` while it has a ready, a delayed and an unacknowledged message, and checks that all three survive.
/// Then sets `consumer_timeout` to one second, and returns a consumer that leaves its deliveries unacknowledged.
async fn kill_and_restart_server(server: &Server) -> (Fixture, Box<dyn Consumer>) {
    let fixture = Fixture::from_url(&server.url());
    fixture.publish_numbers(&default_work_queue(), 0..2).await;
    let consumer = fixture.broker.consume(&default_work_queue(), 1).await.unwrap();
    receive_exactly(&*consumer, 1).await;
    fixture
        .broker
        .publish(&[OutgoingMessage { delay: Duration::from_secs(2), ..build_message(&default_work_queue(), "2") }])
        .await
        .unwrap();
    // RabbitMQ saves its list of quorum queues up to half a second after a declaration.
    evaluate_erlang(server, "[dets:sync(Table) || Table <- dets:all()].");
    server.kill();
    assert_receive_fails(&*consumer).await;
    fixture.broker.publish(&[build_message(&default_work_queue(), "9")]).await.unwrap_err();

    server.start_again();
    let set_consumer_timeout = "application:set_env(rabbit, consumer_timeout, 1000), \
                   application:set_env(rabbit, channel_tick_interval, 100).";
    evaluate_erlang(server, set_consumer_timeout);
    fixture.wait_for_ready_count(&default_work_queue(), 3).await;
    publish_with_retries(&fixture, "3").await;
    let consumer = fixture.broker.consume(&default_work_queue(), 4).await.unwrap();
    assert_eq!(parse_numbers(&receive_exactly(&*consumer, 4).await), [0, 1, 2, 3]);
    (fixture, consumer)
}

#[tokio::test]
#[ignore = "needs RabbitMQ 3"]
async fn version_3_keeps_messages_through_a_restart_and_a_consumer_timeout() {
    let server = Server::start("rabbitmq3");
    let (fixture, consumer) = kill_and_restart_server(&server).await;
    assert_receive_fails(&*consumer).await;
    fixture.wait_for_ready_count(&default_work_queue(), 4).await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ 4"]
async fn version_4_keeps_messages_through_a_restart_and_has_no_consumer_timeout() {
    let server = Server::start("rabbitmq4");
    let (_fixture, consumer) = kill_and_restart_server(&server).await;
    assert!(consumer.receive(Duration::from_secs(2)).await.unwrap().is_empty());
}

#[tokio::test]
#[ignore = "needs RabbitMQ 3 and 4"]
async fn scalar_headers_from_an_external_publisher_are_read_as_text() {
    for url in VERSIONS.map(testkit::get_server_url) {
        let (fixture, channel) = (Fixture::from_url(&url), open_external_channel(&url).await);
        let consumer = fixture.broker.consume(&default_work_queue(), 1).await.unwrap();
        let mut headers = FieldTable::default();
        headers.insert("count".into(), AMQPValue::LongInt(7));
        headers.insert("is-test".into(), AMQPValue::Boolean(true));
        headers.insert("nested".into(), AMQPValue::FieldTable(FieldTable::default()));
        let name = default_work_queue().format_name(&fixture.settings.name);
        publish_raw(&channel, &name, "1", BasicProperties::default().with_headers(headers)).await;
        let expected = [("count".into(), "7".into()), ("is-test".into(), "true".into())];
        assert_eq!(receive_exactly(&*consumer, 1).await[0].headers.unknown, expected.into());
    }
}
