//! Behaviour specific to the embedded queue.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use sqlstamp_shared::broker::{DeadLetterSelector, MAX_REPORT_QUEUE_BYTES, Queue};
use sqlstamp_shared::dead_letter::purge_dead_letters;
use sqlstamp_shared::protocol::headers::Headers;
use testkit::Session;

use crate::fixture::{Fixture, build_message, default_work_queue, parse_numbers, receive_exactly};

fn connect_to_file(fixture: &Fixture) -> Session {
    Session::connect(&format!("sqlite://{}", fixture.settings.state_directory().join("queue.db").display()))
}

#[tokio::test]
async fn only_the_owner_can_access_the_files() {
    let fixture = Fixture::on_embedded_queue();
    fixture.publish_numbers(&default_work_queue(), 0..1).await;
    let directory = fixture.settings.state_directory();
    for path in directory.read_dir().unwrap().map(|entry| entry.unwrap().path()).chain([directory]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}

#[tokio::test]
async fn a_newer_schema_version_is_rejected() {
    let fixture = Fixture::on_embedded_queue();
    fixture.publish_numbers(&default_work_queue(), 0..1).await;
    connect_to_file(&fixture).execute("pragma user_version = 99");
    let error = format!("{:#}", fixture.open_other_broker().get_depth(&default_work_queue()).await.unwrap_err());
    assert!(error.contains("queue.db") && error.contains("version 99"), "{error}");
}

#[tokio::test]
async fn a_deleted_directory_is_recreated() {
    let fixture = Fixture::on_embedded_queue();
    fixture.publish_numbers(&default_work_queue(), 0..1).await;
    let consumer = fixture.broker.consume(&default_work_queue(), 2).await.unwrap();
    receive_exactly(&*consumer, 1).await;
    let directory = fixture.settings.state_directory();
    std::fs::rename(&directory, directory.with_extension("deleted")).unwrap();
    assert!(consumer.receive(testkit::DEFAULT_TIMEOUT).await.is_err());
    fixture.publish_numbers(&default_work_queue(), 7..8).await;
    assert_eq!(
        parse_numbers(
            &receive_exactly(&*fixture.open_other_broker().consume(&default_work_queue(), 1).await.unwrap(), 1).await
        ),
        [7]
    );
}

#[tokio::test]
async fn a_path_too_long_for_a_socket_falls_back_to_polling() {
    let mut fixture = Fixture::on_embedded_queue();
    fixture.settings.directory.push("长".repeat(60));
    let consumer = fixture.open_other_broker().consume(&default_work_queue(), 1).await.unwrap();
    fixture.open_other_broker().publish(&[build_message(&default_work_queue(), "1")]).await.unwrap();
    assert_eq!(parse_numbers(&receive_exactly(&*consumer, 1).await), [1]);
}

#[tokio::test]
async fn only_the_selected_dead_letters_are_read() {
    let fixture = Fixture::on_embedded_queue();
    let build_body = |number: usize| format!(r#"{{"id": "r{}", "task": "t{}"}}"#, number % 2999, number % 2);
    let dead_letters: Vec<_> = (0..3000).map(|number| build_message(&Queue::DeadLetter, build_body(number))).collect();
    fixture
        .broker
        .publish(&[dead_letters, vec![build_message(&default_work_queue(), build_body(0))]].concat())
        .await
        .unwrap();

    let id_browser =
        fixture.broker.browse_dead_letters(&DeadLetterSelector::Ids(vec!["r0".into(), "r0".into()])).await.unwrap();
    let page = id_browser.receive(Duration::ZERO).await.unwrap();
    assert_eq!(Vec::from_iter(page.iter().map(|delivery| &delivery.body)), [&build_body(0), &build_body(2999)]);

    // The whole first page is purged before the browser reads it. The later page must still be returned.
    let task_browser = fixture.broker.browse_dead_letters(&DeadLetterSelector::Tasks(vec!["t1".into()])).await.unwrap();
    let purge_selector = DeadLetterSelector::Ids((1..2400).map(|number| format!("r{number}")).collect());
    purge_dead_letters(&*fixture.broker, &purge_selector, |_| {}).await.unwrap();
    assert_eq!(task_browser.receive(Duration::ZERO).await.unwrap().len(), 300);
    assert!(task_browser.receive(Duration::ZERO).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_full_report_queue_drops_its_oldest_messages() {
    const REPORT_BYTES: usize = 16 << 20;
    let fixture = Fixture::on_embedded_queue();
    fixture.publish_numbers(&default_work_queue(), 0..1).await;
    let queue_name = Queue::Reports.format_name(&fixture.settings.name);
    let mut session = connect_to_file(&fixture);
    session.execute("pragma synchronous = off");
    for _ in 0..MAX_REPORT_QUEUE_BYTES / REPORT_BYTES {
        session.execute(&format!(
            "insert into messages (queue, due, body) values ('{queue_name}', 0, zeroblob({REPORT_BYTES}))"
        ));
    }
    fixture.publish_numbers(&Queue::Reports, 0..1).await;
    let ids = session.query_rows("select id from messages order by id").concat().into_iter().flatten();
    assert!(ids.eq([1].into_iter().chain(3..=MAX_REPORT_QUEUE_BYTES / REPORT_BYTES + 2).map(|id| id.to_string())));
}

#[tokio::test]
async fn the_stored_row_format_is_stable() {
    let fixture = Fixture::on_embedded_queue();
    let headers = Headers { attempts: 2, error: Some("failed".into()), ..Headers::default() };
    let mut dead_letter = build_message(&Queue::DeadLetter, r#"{"id": "a", "task": "t"}"#);
    dead_letter.headers = headers;
    fixture.broker.publish(&[dead_letter]).await.unwrap();
    let sql = "select queue, holder, due, redeliveries, headers, typeof(body), run, task from messages";
    let row: Vec<_> = connect_to_file(&fixture).query_rows(sql).concat().into_iter().flatten().collect();
    let queue_name = format!("{}-dead", fixture.settings.name);
    let headers_json = r#"[["sqlstamp-attempts","2"],["sqlstamp-error","failed"]]"#;
    assert_eq!(row, [&queue_name, "0", "0", "0", headers_json, "blob", "a", "t"]);
}

#[tokio::test]
async fn large_messages_are_read_in_batches_of_at_most_4_mib() {
    let fixture = Fixture::on_embedded_queue();
    let messages = [2, 2, 1, 5, 1].map(|mebibytes| build_message(&Queue::DeadLetter, vec![0; mebibytes << 20]));
    fixture.broker.publish(&messages).await.unwrap();
    let browser = fixture.broker.browse(&Queue::DeadLetter).await.unwrap();
    for expected_count in [2, 1, 1, 1, 0] {
        assert_eq!(browser.receive(Duration::ZERO).await.unwrap().len(), expected_count);
    }
}
