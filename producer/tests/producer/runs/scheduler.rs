//! The scheduler's loops, on the real clock.

use std::assert_matches;
use std::time::Duration;

use serde_json::json;
use shared::broker::{OutgoingMessage, Queue};
use shared::clock::now;
use shared::protocol::headers::Headers;
use sqlstamp_producer::model::RunState;
use sqlstamp_producer::queries::health::is_scheduler_running;
use sqlstamp_producer::queries::runs::get_run;
use sqlstamp_producer::scheduler::undecoded_reports::{prune_undecoded_reports, replay_undecoded_reports};
use sqlstamp_producer::{Error, Scheduler, SchedulingMode};
use testkit::wait_until_async;
use tokio_util::sync::CancellationToken;

use super::fixture::{Fixture, StoreKind, build_report, run_id, success_event};

test_on_both_stores!(
    unreadable_messages_do_not_block_the_report_queue,
    undecoded_reports_are_limited_in_size_and_count,
    undecodable_report_is_stored_and_the_rest_of_its_batch_is_recorded,
    stored_reports_are_replayed_at_startup_once_they_can_be_decoded,
    expired_undecoded_reports_are_pruned,
    scheduler_stops_when_a_newer_version_migrates_the_store,
);

const SELECT_UNDECODED: &str = "select number from sqlstamp_undecoded_reports";

async fn run_until_idle(fixture: &Fixture) {
    let scheduler = Scheduler::new(fixture.context.clone(), SchedulingMode::StoredRunsOnly);
    let shutdown = CancellationToken::new();
    let stop_when_idle = async {
        wait_until_async("the scheduler is idle", async || scheduler.is_idle().await).await;
        assert!(is_scheduler_running(&fixture.context, now()).await.unwrap());
        shutdown.cancel();
    };
    tokio::join!(scheduler.run(&shutdown), stop_when_idle).0.unwrap();
}

async fn publish_to_report_queue(fixture: &Fixture, bodies: &[&[u8]]) {
    let build_message = |body: &&[u8]| OutgoingMessage::new(Queue::Reports, body.to_vec().into(), Headers::default());
    fixture.context.broker().unwrap().publish(&Vec::from_iter(bodies.iter().map(build_message))).await.unwrap();
}

/// Creates a project with a queued run of `t` at each of `times`.
async fn create_fixture_with_runs(store: StoreKind, times: &[&str]) -> Fixture {
    let mut fixture = Fixture::new(store, "00:00", "t: enabled = true");
    fixture.now = now();
    for at in times {
        fixture.trigger("t", at).await;
    }
    fixture
}

fn build_success_json(at: &str) -> serde_json::Value {
    json!(build_report(&run_id("t", at), 0, 1, now(), success_event()))
}

/// Replaces the body of the undecoded report `number`. This stands in for an upgrade that makes it decodable.
fn replace_stored_body(fixture: &Fixture, store: StoreKind, number: &str, body: &serde_json::Value) {
    let bytes = match store {
        StoreKind::Sqlite => format!("cast('{body}' as blob)"),
        StoreKind::Postgres | StoreKind::PgBouncer => format!("convert_to('{body}', 'UTF8')"),
    };
    fixture
        .connect_to_store()
        .execute(&format!("update sqlstamp_undecoded_reports set body = {bytes} where number = {number}"));
}

async fn unreadable_messages_do_not_block_the_report_queue(store: StoreKind) {
    let mut fixture = Fixture::new(store, "00:00", "t: cron = '* * * * * ?'");
    fixture.now = now();
    fixture.backfill("t", "00:00:01", "00:00:02", 1, false).await;
    let valid = json!({"v": 1, "reports": [build_success_json("00:00:01")]}).to_string();
    let bodies =
        [b"\xff\x00", &br#"{"v": 2, "reports": []}"#[..], br#"{"v": 1, "reports": [{"id": 1}]}"#, valid.as_bytes()];
    publish_to_report_queue(&fixture, &bodies).await;
    run_until_idle(&fixture).await;
    assert_eq!(fixture.list_states("t").await, [RunState::Succeeded, RunState::Queued]);
    assert!(!get_run(&fixture.context, &run_id("t", "00:00:02")).await.unwrap().is_in_outbox);
    assert!(!is_scheduler_running(&fixture.context, now()).await.unwrap());
    assert_eq!(fixture.connect_to_store().query_rows(SELECT_UNDECODED).len(), 3);
}

async fn undecoded_reports_are_limited_in_size_and_count(store: StoreKind) {
    let fixture = create_fixture_with_runs(store, &["01:00"]).await;
    let mut reports = vec![json!(0); 70_000];
    reports.push(build_success_json("01:00"));
    let (oversized, batch) = (vec![b'x'; (1 << 20) + 1], json!({"v": 1, "reports": reports}).to_string());
    publish_to_report_queue(&fixture, &[b"", &oversized, batch.as_bytes()]).await;
    run_until_idle(&fixture).await;
    assert_eq!(fixture.list_states("t").await, [RunState::Succeeded]);
    let sql = "select count(*) || ' ' || min(length(body)) || ' ' || max(length(body)) from sqlstamp_undecoded_reports";
    assert_eq!(fixture.connect_to_store().query_rows(sql), [[Some("65536 0 1".to_owned())]]);
}

async fn undecodable_report_is_stored_and_the_rest_of_its_batch_is_recorded(store: StoreKind) {
    let fixture = create_fixture_with_runs(store, &["01:00", "02:00", "03:00"]).await;
    let mut reports = ["01:00", "02:00", "03:00"].map(build_success_json);
    reports[1]["event"] = json!({"future_event": {}});
    publish_to_report_queue(&fixture, &[json!({"v": 1, "reports": reports}).to_string().as_bytes()]).await;
    run_until_idle(&fixture).await;
    assert_eq!(fixture.list_states("t").await, [RunState::Succeeded, RunState::Queued, RunState::Succeeded]);
    let body_text = match store {
        StoreKind::Sqlite => "cast(body as text)",
        StoreKind::Postgres | StoreKind::PgBouncer => "convert_from(body, 'UTF8')",
    };
    let stored = fixture.connect_to_store().query_rows(&format!("select {body_text} from sqlstamp_undecoded_reports"));
    assert_eq!(stored, [[Some(reports[1].to_string())]]);
}

async fn stored_reports_are_replayed_at_startup_once_they_can_be_decoded(store: StoreKind) {
    let fixture = create_fixture_with_runs(store, &["01:00", "02:00"]).await;
    publish_to_report_queue(&fixture, &[b"first", b"second", b"third"]).await;
    run_until_idle(&fixture).await;
    let numbers: Vec<String> =
        fixture.connect_to_store().query_rows(SELECT_UNDECODED).into_iter().flatten().flatten().collect();
    replace_stored_body(&fixture, store, &numbers[0], &build_success_json("01:00"));
    replace_stored_body(
        &fixture,
        store,
        &numbers[1],
        &json!({"v": 1, "reports": [build_success_json("02:00"), {"id": 1}]}),
    );

    run_until_idle(&fixture).await;
    assert_eq!(fixture.list_states("t").await, [RunState::Succeeded; 2]);
    assert_eq!(replay_undecoded_reports(&fixture.context, now()).await.unwrap(), 0);
    let remaining = fixture.connect_to_store().query_rows(SELECT_UNDECODED);
    assert_eq!(remaining.len(), 2, "the third message, and the undecodable report of the second");
}

async fn expired_undecoded_reports_are_pruned(store: StoreKind) {
    let fixture = create_fixture_with_runs(store, &[]).await;
    publish_to_report_queue(&fixture, &[b"unreadable"]).await;
    run_until_idle(&fixture).await;
    for (days, expected_count) in [(29, 0), (31, 1)] {
        let later = now() + Duration::from_hours(24 * days);
        assert_eq!(prune_undecoded_reports(&fixture.context, later).await.unwrap(), expected_count);
    }
}

async fn scheduler_stops_when_a_newer_version_migrates_the_store(store: StoreKind) {
    let fixture = create_fixture_with_runs(store, &["01:00"]).await;
    fixture.connect_to_store().execute("update sqlstamp_schema set version = 99");
    let scheduler = Scheduler::new(fixture.context.clone(), SchedulingMode::Cron);
    assert_matches!(scheduler.run(&CancellationToken::new()).await, Err(Error::Validation(_)));
}
