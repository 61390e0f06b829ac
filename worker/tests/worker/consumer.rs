//! The consume loop's admission, retry, shutdown, scheduling and quarantine policies, on SQLite.

use std::assert_matches;
use std::time::Duration;

use serde_json::json;
use shared::broker::{OutgoingMessage, Queue, QueueName, cancel};
use shared::protocol::headers::Headers;
use shared::protocol::report::Event;
use testkit::Database;

use crate::fixture::{Fixture, assert_contains_all, build_sql_message, with_fields};

fn create_fixture() -> Fixture {
    Fixture::new(Database::sqlite())
}

fn is_running(event: &Event) -> bool {
    matches!(event, Event::Running { .. })
}

fn is_succeeded(event: &Event) -> bool {
    matches!(event, Event::Succeeded { .. })
}

#[tokio::test]
async fn transient_errors_back_off_and_permanent_ones_do_not() {
    let mut fixture = create_fixture();
    let unreachable =
        format!("[datasources.unreachable]\nurl = 'postgres://a@127.0.0.1:{}/a'", testkit::find_free_port());
    fixture.add_settings(&unreachable);
    let retry = json!({"attempts": 4, "initial": "40ms", "max": "1s"});
    let transient =
        with_fields(build_sql_message("transient", "select 1"), json!({"datasource": "unreachable", "retry": retry}));
    fixture.publish([transient.clone()]).await;
    fixture.drain().await;
    assert_eq!(fixture.list_messages(Queue::DeadLetter).await[0].body, transient.to_string());
    let delays = fixture.list_reports().await.into_iter().filter_map(|report| match report.event {
        Event::Retrying { next_at, .. } => Some(next_at.duration_since(report.at).as_millis()),
        _ => None,
    });
    let delays: Vec<_> = delays.collect();
    assert_matches!(delays[..], [40..=50, 80..=100, 160..=200]);

    let retry_permanent = json!({"retry": {"attempts": 2, "initial": "10ms", "permanent": true}});
    for message in [
        build_sql_message("syntax", "selec 1"),
        with_fields(build_sql_message("unknown", "select 1"), json!({"datasource": "dbb"})),
        with_fields(build_sql_message("retried", "select * from missing"), retry_permanent),
    ] {
        fixture.publish([message]).await;
        fixture.drain().await;
    }
    let dead_letters = fixture.list_dead_letters().await;
    assert_eq!(dead_letters.iter().map(|(attempts, _)| *attempts).collect::<Vec<_>>(), [4, 1, 1, 2]);
    assert_contains_all(&dead_letters[2].1, &["unknown datasource `dbb`", "`db`"]);
}

#[tokio::test]
async fn invalid_message_becomes_a_dead_letter_with_the_reason() {
    let fixture = create_fixture();
    let build_insert =
        |fields| with_fields(build_sql_message("r", "insert into hits values (1)"), fields).to_string().into_bytes();
    let cases = [
        (b"\xff\x00".to_vec(), "not a JSON object"),
        (br#"{"id": "a", "task": "t", "sql": "select 1"}"#.to_vec(), "datasource"),
        (build_insert(json!({"v": 2, "timeout": 5})), "version 2"),
        (build_insert(json!({"expires_at": "2020-01-01T00:00:00Z"})), "expired"),
    ];
    let to_outgoing = |body: &Vec<u8>| {
        OutgoingMessage::new(Queue::Work(QueueName::default()), body.clone().into(), Headers::default())
    };
    fixture.open_broker().publish(&cases.each_ref().map(|(body, _)| to_outgoing(body))).await.unwrap();
    fixture.drain().await;
    let letters = fixture.list_messages(Queue::DeadLetter).await;
    assert_eq!((letters.len(), fixture.database.count_rows("hits")), (cases.len(), 0));
    for (letter, (body, reason)) in letters.iter().zip(cases) {
        assert_eq!(letter.body, body);
        assert_contains_all(letter.headers.error.as_ref().unwrap(), &[reason]);
    }
}

#[tokio::test]
async fn shutdown_releases_runs_without_counting_an_attempt() {
    let fixture = create_fixture();
    let sql = format!("insert into hits values (1); {}", fixture.get_long_running_query());
    fixture.publish([build_sql_message("slow", &sql)]).await;
    let worker = fixture.start_worker(1).await;
    fixture.wait_for_report("slow", is_running).await;
    worker.stop().await;
    let queued = fixture.list_messages(Queue::Work(QueueName::default())).await;
    let [delivery] = &queued[..] else { panic!("expected one queued message, found {}", queued.len()) };
    assert_eq!((delivery.headers.attempts, delivery.redelivery_count), (0, 0));
    assert_eq!(fixture.database.count_rows("hits"), 0);
}

#[tokio::test]
async fn cancel_request_stops_a_queued_or_running_run() {
    let fixture = create_fixture();
    let broker = fixture.open_broker();
    let build_request = |id| cancel::CancelRequest::new(id, 0, QueueName::default(), shared::clock::now());
    cancel::publish_requests(&*broker, &[build_request("queued")]).await.unwrap();
    let slow_message = build_sql_message("slow", fixture.get_long_running_query());
    fixture.publish([build_sql_message("queued", "insert into hits values (1)"), slow_message]).await;
    let worker = fixture.start_worker(2).await;
    fixture.wait_for_report("slow", is_running).await;
    cancel::publish_requests(&*broker, &[build_request("slow")]).await.unwrap();
    for id in ["queued", "slow"] {
        fixture.wait_for_report(id, |event| *event == Event::Cancelled).await;
    }
    worker.stop().await;
    assert_eq!((fixture.database.count_rows("hits"), fixture.list_dead_letters().await.len()), (0, 0));
}

#[tokio::test]
async fn slow_datasource_does_not_starve_another() {
    for limit in ["max_connections = 1", ""] {
        let mut fixture = create_fixture();
        fixture.add_settings(&format!("{limit}\n[datasources.other]\nurl = 'sqlite:other.db'"));
        fixture
            .publish((0..300).map(|n| build_sql_message(&format!("slow{n}"), fixture.get_long_running_query())))
            .await;
        fixture.publish([with_fields(build_sql_message("fast", "select 1"), json!({"datasource": "other"}))]).await;
        let worker = fixture.start_worker(2).await;
        fixture.wait_for_report("fast", is_succeeded).await;
        worker.stop().await;
        let started_count =
            fixture.list_reports().await.into_iter().filter(|report| report.event == Event::Released).count();
        assert_eq!(started_count, if limit.is_empty() { 2 } else { 1 });
        assert_eq!(fixture.list_messages(Queue::Work(QueueName::default())).await.len(), 300);
    }
}

#[tokio::test]
async fn prefetched_runs_are_requeued_behind_a_slow_run() {
    let fixture = create_fixture();
    let build_insert = |n: u32| build_sql_message(&format!("fast{n}"), &format!("insert into hits values ({n})"));
    fixture.publish((0..200).map(build_insert)).await;
    fixture.publish([build_sql_message("slow", fixture.get_long_running_query())]).await;
    fixture.publish((0..20).map(|n| build_sql_message(&format!("behind{n}"), "insert into hits values (null)"))).await;
    let first_worker = fixture.start_worker(1).await;
    fixture.wait_for_report("slow", is_running).await;
    let second_worker = fixture.start_worker(1).await;
    testkit::wait_until_async("the runs behind the slow one", async || fixture.database.count_rows("hits") == 220)
        .await;
    tokio::join!(first_worker.stop(), second_worker.stop());
}

/// Receives the messages of `queue` and closes the consumer without acknowledging them, `crash_count` times.
async fn simulate_crashes(fixture: &Fixture, queue: &Queue, crash_count: u32) {
    for _ in 0..crash_count {
        let consumer = fixture.open_broker().consume(queue, 10).await.unwrap();
        assert!(!consumer.receive(Duration::from_secs(30)).await.unwrap().is_empty());
        consumer.close().await.unwrap();
    }
}

#[tokio::test]
async fn only_crashes_in_quarantine_make_a_poison_message() {
    let fixture = create_fixture();
    fixture.publish([build_sql_message("healthy", "insert into hits values (1)")]).await;
    simulate_crashes(&fixture, &Queue::Work(QueueName::default()), 8).await;
    let quarantine = Queue::Quarantine(QueueName::default());
    let poison = build_sql_message("poison", "insert into hits values (2)").to_string();
    let poison = OutgoingMessage::new(quarantine.clone(), poison.into(), Headers::default());
    fixture.open_broker().publish(&[poison]).await.unwrap();
    simulate_crashes(&fixture, &quarantine, 3).await;
    fixture.drain().await;
    assert_eq!(fixture.database.query_value("select sum(n) from hits"), "1");
    assert_eq!(fixture.list_dead_letters().await, [(0, "3 workers died while running only this message".into())]);
}

fn build_unknown_headers() -> Headers {
    let mut headers = Headers::default();
    headers.set("X-Tenant", "north");
    headers.set("sqlstamp-future", "1");
    headers
}

#[tokio::test]
async fn unsupported_feature_becomes_a_reported_dead_letter_and_joins_no_group() {
    let fixture = create_fixture();
    let build_insert = |n: u32| build_sql_message(&n.to_string(), "insert into hits values (1)");
    // The whitespace would be lost if the worker encoded the message again.
    let body = r#"{ "v": 2, "requires": ["time_travel"], "id": "future", "task": "t", "datasource": "db",
                    "scheduled_for": "2027-01-01T00:00:00Z", "sql": "insert into hits values (1000)" }"#;
    fixture.publish((0..20).map(build_insert)).await;
    fixture.publish_with_headers(body, build_unknown_headers()).await;
    fixture.publish((20..40).map(build_insert)).await;
    fixture.drain().await;

    assert_eq!(fixture.database.query_value("select sum(n) from hits"), "40");
    let [letter] = &fixture.list_messages(Queue::DeadLetter).await[..] else { panic!("expected one dead letter") };
    assert_eq!(letter.body, body);
    assert_eq!((letter.headers.attempts, &letter.headers.unknown), (0, &build_unknown_headers().unknown));
    let error = letter.headers.error.clone().unwrap();
    assert_contains_all(&error, &["`time_travel`"]);
    let reports = fixture.list_reports().await.into_iter().filter(|report| report.id == "future");
    let reports: Vec<_> = reports.map(|report| (report.event, report.scheduled_for, report.body)).collect();
    assert_eq!(reports, [(Event::Dead { error }, "2027-01-01T00:00:00Z".parse().ok(), Some(body.to_owned()))]);
}

#[tokio::test]
async fn unknown_headers_survive_quarantine_retries_and_dead_letters() {
    let fixture = create_fixture();
    let retry = json!({"retry": {"attempts": 3, "initial": "10ms", "permanent": true}});
    let message = with_fields(build_sql_message("failing", "select * from missing"), retry);
    fixture.publish_with_headers(&message.to_string(), build_unknown_headers()).await;
    simulate_crashes(&fixture, &Queue::Work(QueueName::default()), 3).await;
    fixture.drain().await;
    let [letter] = &fixture.list_messages(Queue::DeadLetter).await[..] else { panic!("expected one dead letter") };
    assert_eq!((letter.headers.attempts, &letter.headers.unknown), (3, &build_unknown_headers().unknown));
}

#[tokio::test]
async fn unknown_headers_survive_requeues_and_releases() {
    let fixture = create_fixture();
    // The second delivery of the id waits for the first, and is requeued when the worker releases that.
    let message = build_sql_message("slow", fixture.get_long_running_query()).to_string();
    for _ in 0..2 {
        fixture.publish_with_headers(&message, build_unknown_headers()).await;
    }
    let worker = fixture.start_worker(2).await;
    fixture.wait_for_report("slow", is_running).await;
    worker.stop().await;
    let queued = fixture.list_messages(Queue::Work(QueueName::default())).await;
    let queued: Vec<_> = queued.into_iter().map(|delivery| (delivery.headers, delivery.redelivery_count)).collect();
    assert_eq!(queued, [(build_unknown_headers(), 0), (build_unknown_headers(), 0)]);
}
