//! Marking runs as succeeded.

use std::assert_matches;

use shared::broker::cancel::list_requests;
use shared::broker::{OutgoingMessage, Queue};
use sqlstamp_producer::commands::cancel::cancel_run;
use sqlstamp_producer::commands::mark::mark_runs_succeeded;
use sqlstamp_producer::model::RunState::*;
use sqlstamp_producer::model::{AuditAction, Run};
use sqlstamp_producer::queries::audit_log::list_audit_entries;
use sqlstamp_producer::queries::runs::get_run;
use sqlstamp_producer::scheduler::cancel_request_pruner::prune_cancel_requests;
use sqlstamp_producer::scheduler::pruner::prune_history;
use sqlstamp_producer::{Error, Result};

use super::fixture::{Fixture, StoreKind, parse_time, run_id};

test_on_both_stores!(
    mark_purges_the_letter_releases_children_and_is_audited,
    marked_work_is_not_applied_by_a_redrive_or_backfill,
    mark_is_rejected_while_the_work_could_still_be_applied,
    cancel_request_of_a_marked_run_outlives_its_message,
    mark_does_not_cancel_the_run_that_committed,
);

const TASKS: &str = "t: cron = '0 * * * *'\nchild: after = ['t']";

async fn mark_runs(fixture: &Fixture, ids: &[String]) -> Result<Vec<Run>> {
    mark_runs_succeeded(&fixture.context.with_actor("ann"), ids, "loaded by hand", fixture.now).await
}

async fn mark_purges_the_letter_releases_children_and_is_audited(store: StoreKind) {
    let fixture = Fixture::new(store, "12:00", TASKS);
    fixture.backfill("t", "01:00", "02:00", 2, false).await;
    let ids = fixture.dead_letter_published_runs().await;
    cancel_run(&fixture.context, &ids[1], fixture.now).await.unwrap();
    for _ in 0..2 {
        let runs = mark_runs(&fixture, &ids).await.unwrap();
        assert!(runs.iter().all(|run| run.state == Succeeded && run.is_marked));
        assert_eq!(runs[0].reason.as_deref(), Some("marked as succeeded by ann: loaded by hand"));
    }
    assert_eq!(fixture.context.broker().unwrap().get_depth(&Queue::DeadLetter).await.unwrap().total(), 0);
    assert_eq!(fixture.complete_all_ids().await, [run_id("child", "01:00"), run_id("child", "02:00")]);
    let entries = list_audit_entries(&fixture.context, Some(&ids[0]), 10).await.unwrap();
    let entries = Vec::from_iter(entries.iter().map(|entry| (entry.action, &*entry.actor, entry.note.as_deref())));
    assert_eq!(entries, [(AuditAction::Mark, "ann", Some("loaded by hand"))]);
}

async fn marked_work_is_not_applied_by_a_redrive_or_backfill(store: StoreKind) {
    let fixture = Fixture::new(store, "12:00", "t: cron = '0 * * * *'\n[history]\nkeep = '1d'");
    fixture.trigger("t", "01:00").await;
    let ids = fixture.dead_letter_published_runs().await;
    mark_runs(&fixture, &ids).await.unwrap();
    let broker = fixture.context.broker().unwrap();
    assert_eq!(list_requests(&**broker).await.unwrap()[0].run_id, ids[0]);

    let body = get_run(&fixture.context, &ids[0]).await.unwrap().body.unwrap();
    broker.publish(&[OutgoingMessage::new(Queue::DeadLetter, body.into(), Default::default())]).await.unwrap();
    assert_eq!(fixture.redrive_all().await.obsolete_ids, ids);
    fixture.trigger("t", "02:00").await;
    assert_eq!(fixture.complete_all_ids().await, [run_id("t", "02:00")]);
    assert_eq!(prune_history(&fixture.context, parse_time("2027-05-01T00:00:00Z")).await, Ok(1));
    assert_eq!(fixture.backfill("t", "01:00", "01:00", 0, false).await.created_count, 0);
    assert_eq!(prune_history(&fixture.context, parse_time("2027-06-01T00:00:00Z")).await, Ok(1));
}

async fn mark_is_rejected_while_the_work_could_still_be_applied(store: StoreKind) {
    let fixture = Fixture::new(store, "12:00", "t: cron = '0 * * * *'");
    fixture.backfill("t", "01:00", "02:00", 2, false).await;
    let ids = fixture.dead_letter_published_runs().await;
    let rerun = [fixture.rerun(&ids[1]).await];
    for ids in [&ids[..], &rerun] {
        assert_matches!(mark_runs(&fixture, ids).await, Err(Error::Conflict(_)));
    }
    assert_matches!(mark_runs_succeeded(&fixture.context, &ids, " ", fixture.now).await, Err(Error::Validation(_)));
    assert_matches!(mark_runs(&fixture, &["absent".into()]).await, Err(Error::NotFound(_)));
    assert_eq!(fixture.list_states("t").await, [Dead, Dead, Queued]);

    // Marking an older run also resolves the dead letter of its replacement.
    fixture.dead_letter_published_runs().await;
    mark_runs(&fixture, &ids).await.unwrap();
    assert_eq!(fixture.list_states("t").await, [Succeeded, Succeeded, Purged]);
    assert!(fixture.list_dead_letter_ids().await.is_empty());
}

async fn cancel_request_of_a_marked_run_outlives_its_message(store: StoreKind) {
    let fixture = Fixture::new(store, "12:00", "t: cron = '0 * * * *'");
    fixture.trigger("t", "01:00").await;
    mark_runs(&fixture, &fixture.dead_letter_published_runs().await).await.unwrap();
    let broker = fixture.context.broker().unwrap();
    for (now, expected_count) in [("2027-05-01T00:00:00Z", 1), ("2027-06-01T00:00:00Z", 0)] {
        prune_cancel_requests(&fixture.context, parse_time(now)).await.unwrap();
        assert_eq!(list_requests(&**broker).await.unwrap().len(), expected_count, "{now}");
    }
}

async fn mark_does_not_cancel_the_run_that_committed(store: StoreKind) {
    let fixture = Fixture::new(store, "12:00", "t: cron = '0 * * * *'");
    fixture.trigger("t", "01:00").await;
    let ids = fixture.dead_letter_published_runs().await;
    fixture.rerun(&ids[0]).await;
    fixture.complete_all().await;
    mark_runs(&fixture, &ids).await.unwrap();
    let broker = fixture.context.broker().unwrap();
    let requests = list_requests(&**broker).await.unwrap();
    assert_eq!(Vec::from_iter(requests.into_iter().map(|request| request.run_id)), ids);
}
