//! Error groups of dead runs, and the dead-letter commands.

use std::assert_matches;
use std::collections::BTreeMap;

use shared::broker::{OutgoingMessage, Queue};
use shared::protocol::headers::Headers;
use shared::protocol::report::Event;
use sqlstamp_producer::commands::dead_letters::{
    DeadLetterAction, DeadLetterTarget, SkipReason, apply_action, apply_action_with_optional_store,
};
use sqlstamp_producer::engine::reports::record_reports;
use sqlstamp_producer::model::{AuditAction, RunState, compute_error_fingerprint};
use sqlstamp_producer::queries::audit_log::list_audit_entries;
use sqlstamp_producer::queries::dead_letters::{DeadLetterFilter, count_dead_runs, list_dead_runs, list_error_groups};
use sqlstamp_producer::queries::runs::{RunFilter, count_runs, get_run, list_runs};
use sqlstamp_producer::scheduler::pruner::prune_history;
use sqlstamp_producer::{Definitions, Error};

use super::fixture::{Fixture, StoreKind, build_report, dead_event, parse_time, run_id, success_event};

test_on_both_stores!(
    error_group_counts_match_the_dead_runs,
    lost_dead_letter_is_redriven_from_the_store,
    queue_target_updates_history_and_the_audit_log,
    concurrent_redrives_from_two_processes_publish_once,
    unusable_store_falls_back_to_the_broker,
);

#[test]
fn error_fingerprint_ignores_values_but_not_names() {
    for (first, second) in [
        ("Duplicate entry 'ann' for key 'PRIMARY'", "Duplicate entry '茶' for key 'PRIMARY'"),
        ("Key (id)=(abc) already exists", "Key (id)=(x y) already exists"),
        ("invalid input syntax for type integer: \"a\"", "invalid input syntax for type integer: \"bc\""),
        ("no partition orders_20270101\nselect 1", "no partition orders_20270102\nselect x"),
        ("query 3fa9c2-77b1 took 31s", "query e01d-9c took 5s"),
        ("cut off: '茶", "cut off: '"),
    ] {
        assert_eq!(compute_error_fingerprint(first), compute_error_fingerprint(second), "{first}");
    }
    for (first, second) in [
        ("relation \"orders\" does not exist", "relation \"users\" does not exist"),
        ("Table 'shop.a' doesn't exist", "Table 'shop.b' doesn't exist"),
        ("HTTP 404", "HTTP 503"),
        ("表不存在", "连接失败"),
    ] {
        assert_ne!(compute_error_fingerprint(first), compute_error_fingerprint(second), "{first}");
    }
}

async fn error_group_counts_match_the_dead_runs(store: StoreKind) {
    let (fixture, mut random) = (Fixture::new(store, "12:00", ""), fastrand::Rng::with_seed(8));
    for redrive_count in 0..6 {
        let build_random_report = |number: usize| {
            let event = match random.u8(..12) {
                0 => success_event(),
                1 => Event::Purged,
                2 => Event::Redriven,
                kind => {
                    Event::Dead { error: format!("{} at row {number}", ["gone", "full", "slow"][kind as usize % 3]) }
                }
            };
            build_report(&format!("t{}@{number}", number % 3), redrive_count, 1, fixture.now, event)
        };
        let reports: Vec<_> = (redrive_count as usize * 5..60).map(build_random_report).collect();
        record_reports(&fixture.context, &reports, fixture.now).await.unwrap();
        for task in [None, Some("t1".to_owned())] {
            let filter = RunFilter { task: task.clone(), state: Some(RunState::Dead), ..RunFilter::default() };
            let mut expected = BTreeMap::new();
            for run in list_runs(&fixture.context, &filter, None, 1000).await.unwrap().runs {
                *expected.entry(compute_error_fingerprint(run.to_summary().error.unwrap())).or_insert(0) += 1;
            }
            let dead_filter = DeadLetterFilter { error_group: None, task };
            let groups = list_error_groups(&fixture.context, &dead_filter, 10).await.unwrap();
            assert!(!groups.is_empty() && groups.is_sorted_by_key(|group| -group.run_count));
            assert_eq!(BTreeMap::from_iter(groups.iter().map(|group| (group.id.clone(), group.run_count))), expected);
            assert_eq!(count_dead_runs(&fixture.context, &dead_filter).await.unwrap(), expected.values().sum::<i64>());
            let dead_filter = DeadLetterFilter { error_group: Some(groups[0].id.clone()), ..dead_filter };
            assert_eq!(
                list_dead_runs(&fixture.context, &dead_filter, None, 1000).await.unwrap().runs.len() as i64,
                groups[0].run_count
            );
        }
    }
    while prune_history(&fixture.context, parse_time("2028-01-01T00:00:00Z")).await.unwrap() > 0 {}
    let remaining_count = count_runs(&fixture.context).await.unwrap()[RunState::Dead];
    assert_eq!(count_dead_runs(&fixture.context, &DeadLetterFilter::default()).await.unwrap(), remaining_count);
}

async fn lost_dead_letter_is_redriven_from_the_store(store: StoreKind) {
    let fixture = Fixture::new(store, "12:00", "t: enabled = true");
    fixture.trigger("t", "11:00").await;
    let sent = fixture.take_deliveries().await.remove(0).body;
    fixture.report_event(&run_id("t", "11:00"), dead_event()).await;
    record_reports(&fixture.context, &[build_report("outside@1", 0, 1, fixture.now, dead_event())], fixture.now)
        .await
        .unwrap();
    let result = apply_action(
        &fixture.context,
        DeadLetterAction::Redrive,
        &DeadLetterTarget::DeadRuns(DeadLetterFilter::default()),
        fixture.now,
    )
    .await
    .unwrap();
    assert_eq!((result.done_count, result.skipped.len()), (1, 1));
    assert!(result.format_reasons()[0].contains("outside@1 has no message"));
    assert_eq!(Vec::from_iter(fixture.take_deliveries().await.into_iter().map(|delivery| delivery.body)), [sent]);
}

/// Publishes a dead letter that history has no run for.
async fn publish_external_dead_letter(fixture: &Fixture, id: &str) {
    let body = format!(r#"{{"id": "{id}", "task": "external", "datasource": "db", "sql": "select 1"}}"#);
    let letter = OutgoingMessage::new(Queue::DeadLetter, body.into(), Headers::default());
    fixture.context.broker().unwrap().publish(&[letter]).await.unwrap();
}

async fn queue_target_updates_history_and_the_audit_log(store: StoreKind) {
    let fixture = Fixture::new(store, "12:00", "a: enabled = true\nb: enabled = true");
    fixture.trigger("a b", "11:00").await;
    fixture.dead_letter_published_runs().await;
    publish_external_dead_letter(&fixture, "x").await;
    for (action, task, expected_count) in
        [(DeadLetterAction::Redrive, Some("a"), 1), (DeadLetterAction::Purge, None, 2)]
    {
        let definitions = Definitions::load(&fixture.settings_path()).unwrap();
        let target = DeadLetterTarget::Queue { task: task.map(Into::into) };
        let result = apply_action_with_optional_store(definitions, action, &target, fixture.now).await.unwrap();
        assert_eq!(result.into_result().unwrap().message_count, expected_count);
    }
    assert_eq!(fixture.take_run_ids().await, [run_id("a", "11:00")]);
    assert_eq!(
        [fixture.list_states("a").await, fixture.list_states("b").await],
        [[RunState::Queued], [RunState::Purged]]
    );
    assert_matches!(get_run(&fixture.context, "x").await, Err(Error::NotFound(_)));
    let actor = format!("{} (command line)", whoami::username().unwrap());
    for (id, action) in [
        (&*run_id("a", "11:00"), AuditAction::Redrive),
        (&run_id("b", "11:00"), AuditAction::Purge),
        ("x", AuditAction::Purge),
    ] {
        let entries = list_audit_entries(&fixture.context, Some(id), 10).await.unwrap();
        assert!(entries.iter().any(|entry| entry.action == action && entry.actor == actor), "{id}");
    }
}

async fn concurrent_redrives_from_two_processes_publish_once(store: StoreKind) {
    let fixture = Fixture::new(store, "12:00", "t: enabled = true");
    fixture.trigger("t", "11:00").await;
    fixture.dead_letter_published_runs().await;
    let second_context = fixture.open_second_context("one", "t: enabled = true");
    let target = DeadLetterTarget::Ids(vec![run_id("t", "11:00")]);
    let redrive = async |context| apply_action(context, DeadLetterAction::Redrive, &target, fixture.now).await.unwrap();
    let (first, second) = tokio::join!(redrive(&fixture.context), redrive(&second_context));
    assert_eq!((first.done_count + second.done_count, fixture.take_run_ids().await.len()), (1, 1));
    assert_eq!([first.skipped, second.skipped].concat()[0].reason, SkipReason::NotDead(RunState::Queued));
}

async fn unusable_store_falls_back_to_the_broker(store: StoreKind) {
    let fixture = Fixture::new(store, "12:00", "t: enabled = true");
    fixture.trigger("t", "11:00").await;
    fixture.dead_letter_published_runs().await;
    fixture.connect_to_store().execute("update sqlstamp_schema set version = 99");
    let definitions = Definitions::load(&fixture.settings_path()).unwrap();
    let target = DeadLetterTarget::Ids(vec![run_id("t", "11:00"), "absent".into()]);
    let result =
        apply_action_with_optional_store(definitions, DeadLetterAction::Redrive, &target, fixture.now).await.unwrap();
    assert_eq!(
        (result.message_count, result.format_reasons()),
        (1, vec!["no dead letter has the id absent".to_owned()])
    );
    assert!(result.store_error.unwrap().to_string().contains("version 99"));
    assert_eq!(fixture.take_run_ids().await, [run_id("t", "11:00")]);
}

#[tokio::test]
async fn purge_does_not_create_an_unused_store() {
    let fixture = Fixture::new(StoreKind::Sqlite, "12:00", "");
    publish_external_dead_letter(&fixture, "x").await;
    let (definitions, target) =
        (Definitions::load(&fixture.settings_path()).unwrap(), DeadLetterTarget::Queue { task: None });
    let result =
        apply_action_with_optional_store(definitions, DeadLetterAction::Purge, &target, fixture.now).await.unwrap();
    assert_eq!(result.into_result().unwrap().message_count, 1);
    assert!(!fixture.context.has_store());
}
