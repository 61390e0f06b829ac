//! Lost runs, redrives from the store, and stores that several processes share.

use std::assert_matches;
use std::time::Duration;

use shared::broker::{OutgoingMessage, Queue, QueueName};
use shared::protocol::headers::Headers;
use shared::protocol::report::Event;
use sqlstamp_producer::Error;
use sqlstamp_producer::commands::dead_letters::redrive_from_store;
use sqlstamp_producer::commands::pause::pause_task;
use sqlstamp_producer::commands::trigger::{TriggerRequest, trigger_tasks};
use sqlstamp_producer::engine::outbox::relay_batch;
use sqlstamp_producer::engine::reports::record_reports;
use sqlstamp_producer::model::RunState::*;
use sqlstamp_producer::queries::audit_log::list_audit_entries;
use sqlstamp_producer::queries::runs::{count_runs, list_runs};
use sqlstamp_producer::scheduler::pruner::prune_history;
use sqlstamp_producer::scheduler::republisher::republish_lost_runs;

use super::fixture::{Fixture, StoreKind, build_report, dead_event, parse_time, run_id, success_event};

test_on_both_stores!(
    lost_run_is_republished,
    run_still_in_the_queue_is_not_republished,
    run_overtaken_by_later_runs_is_republished,
    run_in_backoff_is_not_republished,
    dead_run_is_redriven_from_the_store,
    audit_log_and_idempotency_keys_are_pruned_along_with_runs,
    projects_in_one_store_are_isolated,
    store_of_a_newer_version_is_rejected,
);

const TASK_DEFINITION: &str = "t: timeout = '1m'";

async fn republish_at(fixture: &mut Fixture, now: &str) -> usize {
    fixture.now = parse_time(now);
    republish_lost_runs(&fixture.context, fixture.queue_progress.get_mut(), fixture.now).await.unwrap()
}

async fn publish_unrelated_message(fixture: &Fixture, delay: Duration) {
    let other = OutgoingMessage::new(Queue::Work(QueueName::default()), "{}".into(), Headers::default());
    fixture.context.broker().unwrap().publish(&[OutgoingMessage { delay, ..other }]).await.unwrap();
}

async fn lost_run_is_republished(store: StoreKind) {
    let mut fixture = Fixture::new(store, "12:00", TASK_DEFINITION);
    fixture.trigger("t", "09:00").await;
    let lost = fixture.take_deliveries().await.remove(0);
    assert_eq!(republish_at(&mut fixture, "12:01").await, 0);
    assert_eq!(republish_at(&mut fixture, "12:02").await, 1);
    assert_eq!(republish_at(&mut fixture, "13:00").await, 0, "it is still in the outbox");
    assert_eq!(fixture.take_deliveries().await[0].body, lost.body);
    fixture.report_event(&run_id("t", "09:00"), success_event()).await;
    assert_eq!(republish_at(&mut fixture, "23:00").await, 0);
}

async fn run_still_in_the_queue_is_not_republished(store: StoreKind) {
    let mut fixture = Fixture::new(store, "12:00", TASK_DEFINITION);
    fixture.trigger("t", "09:00").await;
    for now in ["12:05", "13:00", "23:00"] {
        assert_eq!(republish_at(&mut fixture, now).await, 0);
    }
    assert_eq!(fixture.take_run_ids().await.len(), 1);
}

async fn run_overtaken_by_later_runs_is_republished(store: StoreKind) {
    let mut fixture = Fixture::new(store, "12:00", TASK_DEFINITION);
    fixture.trigger("t", "09:00").await;
    fixture.take_run_ids().await;
    fixture.now = parse_time("12:01");
    fixture.trigger("t", "10:00").await;
    fixture.complete_all().await;
    publish_unrelated_message(&fixture, Duration::ZERO).await;
    assert_eq!(republish_at(&mut fixture, "12:30").await, 1);
    relay_batch(&fixture.context, fixture.now).await.unwrap();
    assert_eq!(republish_at(&mut fixture, "23:00").await, 0, "nothing has overtaken the copy");
}

async fn run_in_backoff_is_not_republished(store: StoreKind) {
    let mut fixture = Fixture::new(store, "12:00", TASK_DEFINITION);
    fixture.trigger("t", "09:00").await;
    let run = fixture.take_run_ids().await.remove(0);
    let retrying = Event::Retrying { error: "busy".into(), next_at: parse_time("12:10") };
    record_reports(&fixture.context, &[build_report(&run, 0, 3, fixture.now, retrying)], fixture.now).await.unwrap();
    assert_eq!(republish_at(&mut fixture, "12:11").await, 0);
    publish_unrelated_message(&fixture, Duration::from_secs(3600)).await;
    assert_eq!(republish_at(&mut fixture, "12:15").await, 0, "it may have failed again, with the report lost");
    assert_eq!(republish_at(&mut fixture, "12:30").await, 1);
    assert_eq!(fixture.take_deliveries().await[0].headers.attempts, 3);
}

async fn dead_run_is_redriven_from_the_store(store: StoreKind) {
    let mut fixture = Fixture::new(store, "12:00", TASK_DEFINITION);
    fixture.trigger("t", "09:00").await;
    let (ids, first) = ([run_id("t", "09:00")], fixture.take_deliveries().await.remove(0));
    let error = redrive_from_store(&fixture.context, &ids, fixture.now).await.unwrap_err();
    assert_matches!(error, Error::Conflict(_));
    fixture.report_event(&ids[0], dead_event()).await;
    fixture.reload_tasks("t: sql = 'select 2'").await;
    redrive_from_store(&fixture.context, &ids, fixture.now).await.unwrap();
    let second = fixture.take_deliveries().await.remove(0);
    assert_eq!((second.body, second.headers.redrive_count, second.headers.attempts), (first.body, 1, 0));
    record_reports(&fixture.context, &[build_report(&ids[0], 0, 1, fixture.now, dead_event())], fixture.now)
        .await
        .unwrap();
    assert_eq!(fixture.list_states("t").await, [Queued], "a late report from before the redrive");
    fixture.report_event(&ids[0], success_event()).await;
    assert_eq!(fixture.get_run(&ids[0]).await.to_summary().attempts, 2);
}

async fn audit_log_and_idempotency_keys_are_pruned_along_with_runs(store: StoreKind) {
    let fixture = Fixture::new(store, "12:00", TASK_DEFINITION);
    let request = TriggerRequest { tasks: vec!["t".into()], idempotency_key: Some("key".into()), ..Default::default() };
    let trigger = async || trigger_tasks(&fixture.context, &Default::default(), &request, fixture.now).await.unwrap();
    trigger().await;
    fixture.complete_all().await;
    assert_eq!(prune_history(&fixture.context, parse_time("2030-01-01T00:00Z")).await, Ok(1));
    assert_eq!(list_audit_entries(&fixture.context, None, 10).await, Ok(Vec::new()));
    assert!(trigger().await.runs[0].is_new);
}

async fn projects_in_one_store_are_isolated(store: StoreKind) {
    let tasks = "t: cron = '0 * * * *'";
    let mut fixture = Fixture::with_scheduler(store, "00:30", tasks).await;
    let other = fixture.open_second_context("two", tasks);
    pause_task(&other, "t", fixture.now).await.unwrap();
    fixture.advance_to("01:00").await;
    assert_eq!(relay_batch(&other, fixture.now).await.unwrap(), 0);
    assert_eq!(list_runs(&other, &Default::default(), None, 10).await.unwrap().runs.len(), 0);
    record_reports(&other, &[build_report(&run_id("t", "01:00"), 0, 1, fixture.now, dead_event())], fixture.now)
        .await
        .unwrap();
    assert_eq!(fixture.complete_all_ids().await, [run_id("t", "01:00")]);
    prune_history(&other, parse_time("2030-01-01T00:00Z")).await.unwrap();
    assert_eq!(list_runs(&fixture.context, &Default::default(), None, 10).await.unwrap().runs.len(), 1);
    assert_eq!(count_runs(&fixture.context).await.unwrap().to_string(), "1 succeeded");
    assert_eq!(count_runs(&other).await.unwrap().total(), 0);
}

async fn store_of_a_newer_version_is_rejected(store: StoreKind) {
    let fixture = Fixture::with_scheduler(store, "12:00", TASK_DEFINITION).await;
    fixture.connect_to_store().execute("update sqlstamp_schema set version = 99");
    let running = pause_task(&fixture.context, "t", fixture.now).await.unwrap_err();
    let starting = count_runs(&fixture.open_second_context("one", TASK_DEFINITION)).await.unwrap_err();
    for error in [running, starting] {
        assert!(matches!(error, Error::Validation(_)) && error.to_string().contains("version 99"), "{error}");
    }
}

#[tokio::test]
async fn outbox_entry_stays_claimed_while_the_broker_is_slow() {
    let fixture = Fixture::with_scheduler(StoreKind::Sqlite, "00:30", "t: cron = '0 * * * *'").await;
    let other = fixture.open_second_context("one", "t: cron = '0 * * * *'");
    fixture.context.broker().unwrap().get_depth(&Queue::Reports).await.unwrap();
    // A writer that holds the embedded queue delays the confirmation.
    let queue_path = fixture.settings_path().with_file_name(".sqlstamp/queue.db");
    let mut queue = testkit::Session::connect(&format!("sqlite://{}", queue_path.display()));
    queue.execute("begin immediate");
    let run_second_relay = async {
        tokio::time::sleep(Duration::from_secs(3)).await;
        let after_initial_claim = fixture.now + Duration::from_millis(5500);
        let entry_count = tokio::time::timeout(Duration::from_secs(2), relay_batch(&other, after_initial_claim)).await;
        queue.execute("commit");
        entry_count
    };
    let ((), entry_count) = tokio::join!(fixture.trigger("t", "00:00"), run_second_relay);
    assert_eq!(entry_count, Ok(Ok(0)));
    assert_eq!(relay_batch(&other, parse_time("23:00")).await, Ok(0));
    assert_eq!(fixture.take_run_ids().await.len(), 1);
}
