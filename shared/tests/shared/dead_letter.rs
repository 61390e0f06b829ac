//! The messages and reports that a redrive and a purge publish.

use std::ops::ControlFlow;

use sqlstamp_shared::broker::{DeadLetterSelector, OutgoingMessage, Queue, QueueName};
use sqlstamp_shared::dead_letter::{DeadLetter, list_dead_letters, purge_dead_letters, redrive_dead_letters};
use sqlstamp_shared::protocol::headers::Headers;
use sqlstamp_shared::protocol::report::{self, Event};

use crate::fixture::{Fixture, browse_all, default_work_queue};

async fn read_reports(fixture: &Fixture) -> Vec<(String, u32, Event)> {
    let messages = browse_all(&*fixture.broker, &Queue::Reports).await;
    let reports = messages.iter().flat_map(|message| report::decode_batch(&message.body).unwrap().reports);
    reports.map(|report| (report.id, report.redrive_count, report.event)).collect()
}

#[tokio::test]
async fn a_redrive_resets_the_failure_state_and_uses_the_original_queue() {
    let fixture = Fixture::on_embedded_queue();
    let preserved_headers =
        Headers { is_stored: true, traceparent: Some("p".into()), tracestate: Some("s".into()), ..Headers::default() };
    let dead_letter_headers = Headers {
        attempts: 10,
        redrive_count: 2,
        crashes: 3,
        error: Some("failed".into()),
        queue_name: Some("heavy".into()),
        dead_at: Some(jiff::Timestamp::UNIX_EPOCH),
        ..preserved_headers.clone()
    };
    let dead_letters = [r#"{"id": "a", "task": "t"} "#, r#"{"id": "b", "task": "t"}"#];
    let dead_letters =
        dead_letters.map(|body| OutgoingMessage::new(Queue::DeadLetter, body.into(), dead_letter_headers.clone()));
    fixture.broker.publish(&dead_letters).await.unwrap();

    let summary = redrive_dead_letters(
        &*fixture.broker,
        "shop",
        &DeadLetterSelector::Ids(vec!["a".into(), "z".into()]),
        None,
        |_| {},
    )
    .await
    .unwrap();
    assert_eq!((summary.selected_count, summary.missing_ids), (1, vec!["z".to_owned()]));
    let redriven = browse_all(&*fixture.broker, &Queue::Work(QueueName::new("heavy").unwrap())).await;
    assert_eq!(
        (redriven.len(), &redriven[0].body, &redriven[0].headers),
        (1, &dead_letters[0].body, &Headers { redrive_count: 3, ..preserved_headers })
    );

    assert_eq!(
        purge_dead_letters(&*fixture.broker, &DeadLetterSelector::Tasks(vec!["t".into()]), |_| {})
            .await
            .unwrap()
            .selected_count,
        1
    );
    assert_eq!(read_reports(&fixture).await, [("a".into(), 3, Event::Redriven), ("b".into(), 2, Event::Purged)]);
    assert!(browse_all(&*fixture.broker, &Queue::DeadLetter).await.is_empty());
}

#[tokio::test]
async fn an_undecodable_body_has_an_id_derived_from_its_hash() {
    let fixture = Fixture::on_embedded_queue();
    let dead_letters =
        [&b"\xff\x00"[..], b"abc"].map(|body| OutgoingMessage::new(Queue::DeadLetter, body.into(), Headers::default()));
    fixture.broker.publish(&dead_letters).await.unwrap();
    let mut views = Vec::new();
    let collect_views = |dead_letters: &[DeadLetter]| {
        views.extend(dead_letters.iter().map(|dead_letter| serde_json::to_value(dead_letter.to_view()).unwrap()));
        Ok::<_, sqlstamp_shared::Error>(ControlFlow::Continue(()))
    };
    list_dead_letters(&*fixture.broker, &DeadLetterSelector::All, collect_views).await.unwrap();
    assert_eq!((&views[0]["body_base64"], &views[1]["id"]), (&"/wA=".into(), &"undecodable-ba7816bf8f01cfea".into()));

    let selector = DeadLetterSelector::Ids(vec![views[0]["id"].as_str().unwrap().to_owned()]);
    assert_eq!(
        redrive_dead_letters(&*fixture.broker, "shop", &selector, None, |_| {}).await.unwrap().selected_count,
        1
    );
    assert_eq!(browse_all(&*fixture.broker, &default_work_queue()).await[0].body, dead_letters[0].body);
    assert_eq!(read_reports(&fixture).await, []);
}
