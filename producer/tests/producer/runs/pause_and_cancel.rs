//! Pausing tasks and cancelling runs.

use std::assert_matches;

use shared::broker::cancel;
use shared::protocol::report::Event;
use sqlstamp_producer::Error;
use sqlstamp_producer::commands::cancel::cancel_run;
use sqlstamp_producer::commands::pause::{pause_task, resume_task};
use sqlstamp_producer::commands::rerun::rerun_runs;
use sqlstamp_producer::model::RunState::*;
use sqlstamp_producer::queries::tasks::list_tasks;
use sqlstamp_producer::scheduler::cancel_request_pruner::prune_cancel_requests;

use super::fixture::{Fixture, StoreKind, run_id, success_event};

test_on_both_stores!(
    resumed_task_waits_for_its_next_fire_time,
    pause_holds_the_backlog_and_survives_a_restart,
    first_rerun_of_a_run_that_committed_despite_its_cancel_is_a_replacement,
    unpublished_run_is_cancelled_in_the_store,
    published_run_is_cancelled_by_a_cancel_request,
);

/// Prunes the cancel requests as the scheduler would an hour later, and counts those that remain.
async fn count_cancel_requests(fixture: &Fixture) -> usize {
    prune_cancel_requests(&fixture.context, fixture.now + jiff::SignedDuration::from_hours(1)).await.unwrap();
    cancel::list_requests(&**fixture.context.broker().unwrap()).await.unwrap().len()
}

async fn resumed_task_waits_for_its_next_fire_time(store: StoreKind) {
    let mut fixture = Fixture::with_scheduler(store, "01:00", "t: cron = '0 3 * * *'").await;
    assert!(pause_task(&fixture.context, "t", fixture.now).await.unwrap());
    assert!(!pause_task(&fixture.context, "t", fixture.now).await.unwrap());
    fixture.advance_to("15:00").await;
    assert_eq!(list_tasks(&fixture.context, Some(&["t"]), 1, fixture.now).await.unwrap()[0].state().as_str(), "paused");
    resume_task(&fixture.context, "t", fixture.now).await.unwrap();
    fixture.start_scheduler("15:00").await;
    assert_eq!(fixture.list_states("t").await, [Skipped]);
    fixture.advance_to("2027-02-11T04:00Z").await;
    assert_eq!(fixture.complete_all_ids().await, [run_id("t", "2027-02-11T03:00Z")]);
}

async fn pause_holds_the_backlog_and_survives_a_restart(store: StoreKind) {
    let mut fixture = Fixture::with_scheduler(store, "00:30", "t: cron = '0 * * * *'").await;
    fixture.advance_to("02:30").await;
    pause_task(&fixture.context, "t", fixture.now).await.unwrap();
    fixture.start_scheduler("05:30").await;
    fixture.trigger("t", "00:15").await;
    assert_eq!(fixture.complete_all_ids().await, [run_id("t", "00:15"), run_id("t", "01:00")]);
    resume_task(&fixture.context, "t", fixture.now).await.unwrap();
    assert_eq!(fixture.complete_all_ids().await, [run_id("t", "02:00")]);
}

async fn first_rerun_of_a_run_that_committed_despite_its_cancel_is_a_replacement(store: StoreKind) {
    let mut fixture = Fixture::with_scheduler(store, "00:30", "t: cron = '0 * * * *'").await;
    fixture.advance_to("01:00").await;
    let ids = fixture.take_run_ids().await;
    let commit_while_cancel_waits = async {
        while cancel::list_requests(&**fixture.context.broker().unwrap()).await.unwrap().is_empty() {
            tokio::task::yield_now().await;
        }
        fixture.report_event(&ids[0], success_event()).await;
    };
    let (cancelled, ()) = tokio::join!(cancel_run(&fixture.context, &ids[0], fixture.now), commit_while_cancel_waits);
    cancelled.unwrap();
    assert_eq!(fixture.get_run(&ids[0]).await.state, Succeeded);
    for shares_receipt in [true, false] {
        let reruns = rerun_runs(&fixture.context, &ids, &Default::default(), fixture.now).await.unwrap();
        assert_eq!(reruns.runs[0].run.receipt_id.as_ref() == Some(&ids[0]), shares_receipt);
        fixture.complete_all().await;
    }
}

async fn unpublished_run_is_cancelled_in_the_store(store: StoreKind) {
    let mut fixture = Fixture::with_scheduler(store, "00:30", "t: cron = '0 * * * *'").await;
    fixture.advance_to("03:00").await;
    for at in ["02:00", "01:00", "01:00"] {
        assert_eq!(cancel_run(&fixture.context, &run_id("t", at), fixture.now).await.unwrap().state, Cancelled);
    }
    assert_eq!(
        (fixture.complete_all_ids().await, count_cancel_requests(&fixture).await),
        (vec![run_id("t", "03:00")], 0)
    );
    let error = cancel_run(&fixture.context, &run_id("t", "03:00"), fixture.now).await.unwrap_err();
    assert_matches!(error, Error::Conflict(_));
}

async fn published_run_is_cancelled_by_a_cancel_request(store: StoreKind) {
    let mut fixture = Fixture::with_scheduler(store, "00:30", "t: cron = '0 * * * *'").await;
    fixture.advance_to("03:00").await;
    let first = fixture.take_run_ids().await.remove(0);
    fixture.report_event(&first, Event::Running { row_count: 0 }).await;
    assert_eq!(cancel_run(&fixture.context, &first, fixture.now).await.unwrap().state, Running);
    assert_eq!(
        (count_cancel_requests(&fixture).await, fixture.take_run_ids().await.len()),
        (1, 0),
        "the run keeps its concurrency slot until it has stopped"
    );
    fixture.report_event(&first, Event::Cancelled).await;
    let second = fixture.take_run_ids().await.remove(0);
    assert_eq!(count_cancel_requests(&fixture).await, 0);

    assert_eq!(cancel_run(&fixture.context, &second, fixture.now).await.unwrap().state, Cancelled);
    fixture.report_event(&second, success_event()).await;
    fixture.take_run_ids().await;
    assert_eq!(
        (fixture.get_run(&second).await.state, count_cancel_requests(&fixture).await),
        (Succeeded, 0),
        "the run succeeded before the cancel request arrived"
    );
}
