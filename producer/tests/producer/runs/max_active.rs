//! `max_active` across the schedule, triggers, backfills, reruns and redrives.

use shared::protocol::message::Message;
use sqlstamp_producer::Definitions;
use sqlstamp_producer::commands::cancel::{cancel_backfill, cancel_run};
use sqlstamp_producer::commands::dead_letters::{DeadLetterAction, DeadLetterTarget, apply_action_with_optional_store};
use sqlstamp_producer::commands::pause::pause_task;
use sqlstamp_producer::commands::rerun::rerun_runs;
use sqlstamp_producer::model::RunState::*;
use sqlstamp_producer::queries::health::is_scheduler_running;
use sqlstamp_producer::queries::runs::count_runs;

use super::fixture::{Fixture, StoreKind, build_report, dead_event, parse_time, run_id, success_event};

test_on_both_stores!(
    every_origin_takes_its_turn_live_first_then_oldest,
    different_parameters_are_independent,
    explicit_parallel_opts_out_until_a_redrive,
    raised_limit_releases_waiting_triggers,
    high_limit_holds_across_the_batches_of_one_transaction,
    redrive_waits_in_the_store_despite_a_pause_and_late_reports,
    commands_publish_oldest_first_without_a_scheduler,
    redrive_without_the_store_is_ordered_and_limited,
    stopped_scheduler_does_not_hide_another,
);

const TASKS: &str = "t: cron = '0 * * * *', sql = 'insert into paid values (${tenant})', params = { tenant = 1 }";

/// Completes the published runs, asserting that there is one at a time. Returns the hours of their scheduled times.
async fn complete_one_at_a_time(fixture: &Fixture) -> Vec<i64> {
    let mut hours = Vec::new();
    loop {
        match &fixture.take_messages().await[..] {
            [] => return hours,
            [message] => {
                hours.push(get_hour(message));
                fixture.report_event(&message.id, success_event()).await;
            }
            messages => panic!("{} runs overlap after the hours {hours:?}", messages.len()),
        }
    }
}

fn get_hour(message: &Message) -> i64 {
    message.scheduled_for.unwrap().duration_since(parse_time("00:00")).as_hours()
}

/// Makes the runs of `t` at `times` die in that order.
async fn create_dead_runs(fixture: &Fixture, times: &[&str]) {
    for time in times {
        fixture.trigger("t", time).await;
        fixture.dead_letter_published_runs().await;
    }
}

/// Takes the published runs, asserts that the workers can keep them apart and in order, and returns their hours.
async fn take_ordered_hours(fixture: &Fixture) -> Vec<i64> {
    let deliveries = fixture.take_deliveries().await;
    let concurrency = deliveries[0].headers.concurrency.clone().unwrap();
    assert_eq!(concurrency.limit, 1);
    assert!(deliveries.iter().all(|delivery| delivery.headers.concurrency.as_ref() == Some(&concurrency)));
    assert!(
        deliveries.is_sorted_by(|first, second| first.headers.position.unwrap() < second.headers.position.unwrap())
    );
    deliveries.iter().map(|delivery| get_hour(&Message::decode(&delivery.body).unwrap())).collect()
}

async fn every_origin_takes_its_turn_live_first_then_oldest(store: StoreKind) {
    let mut fixture = Fixture::with_scheduler(store, "12:30", TASKS).await;
    let _heartbeat = fixture.start_heartbeat().await;
    fixture.trigger("t", "03:00").await;
    fixture.complete_all().await;
    create_dead_runs(&fixture, &["06:00", "01:00"]).await;
    fixture.trigger("t", "09:00").await;
    fixture.backfill("t", "04:00", "05:00", 0, false).await;
    fixture.rerun(&run_id("t", "03:00")).await;
    assert_eq!(fixture.redrive_all().await.message_count, 2);
    fixture.advance_to("13:00").await;
    fixture.trigger("t", "11:00").await;
    assert_eq!(complete_one_at_a_time(&fixture).await, [9, 11, 13, 1, 3, 4, 5, 6]);
    assert_eq!(count_runs(&fixture.context).await.unwrap().to_string(), "9 succeeded");
}

async fn different_parameters_are_independent(store: StoreKind) {
    let fixture = Fixture::new(store, "12:00", TASKS);
    let _heartbeat = fixture.start_heartbeat().await;
    for (at, params) in
        [("01:00", &[][..]), ("02:00", &["tenant=1"]), ("03:00", &["tenant=2"]), ("04:00", &["tenant=2"])]
    {
        fixture.try_trigger("t", Some(at), params).await.unwrap();
    }
    assert_eq!(fixture.list_states("t").await, [Queued, Ready, Queued, Ready]);
    let deliveries = fixture.take_deliveries().await;
    assert_ne!(deliveries[0].headers.concurrency, deliveries[1].headers.concurrency);
    fixture.report_event(&run_id("t", "03:00"), dead_event()).await;
    assert_eq!(fixture.list_states("t").await, [Queued, Ready, Dead, Queued]);
    cancel_run(&fixture.context, &run_id("t", "01:00"), fixture.now).await.unwrap();
    assert_eq!(fixture.list_states("t").await, [Cancelled, Queued, Dead, Queued]);
}

async fn explicit_parallel_opts_out_until_a_redrive(store: StoreKind) {
    let fixture = Fixture::new(store, "12:00", TASKS);
    let _heartbeat = fixture.start_heartbeat().await;
    fixture.backfill("t", "01:00", "03:00", 3, false).await;
    assert_eq!(fixture.dead_letter_published_runs().await.len(), 3);
    fixture.backfill("t", "04:00", "06:00", 3, false).await;
    fixture.trigger("t", "07:00").await;
    let deliveries = fixture.take_deliveries().await;
    let is_limited = deliveries.iter().map(|delivery| delivery.headers.concurrency.is_some());
    assert_eq!(Vec::from_iter(is_limited), [true, false, false, false]);
    for time in ["04:00", "05:00", "06:00", "07:00"] {
        fixture.report_event(&run_id("t", time), success_event()).await;
    }
    fixture.redrive_all().await;
    assert_eq!(complete_one_at_a_time(&fixture).await, [1, 2, 3]);
}

async fn raised_limit_releases_waiting_triggers(store: StoreKind) {
    let mut fixture = Fixture::new(store, "12:00", "t: max_active = 2");
    let _heartbeat = fixture.start_heartbeat().await;
    for time in ["01:00", "02:00", "05:00", "04:00", "03:00"] {
        fixture.trigger("t", time).await;
    }
    assert_eq!(fixture.list_states("t").await, [Queued, Queued, Ready, Ready, Ready]);
    fixture.reload_tasks("t: max_active = 4").await;
    assert_eq!(fixture.list_states("t").await, [Queued, Queued, Queued, Queued, Ready]);
}

async fn high_limit_holds_across_the_batches_of_one_transaction(store: StoreKind) {
    let mut fixture = Fixture::new(store, "12:00", "t: cron = '* * * * * ?'");
    let _heartbeat = fixture.start_heartbeat().await;
    let number = fixture.backfill("t", "00:00:01", "00:45", 0, false).await.number.unwrap();
    cancel_backfill(&fixture.context, number, fixture.now).await.unwrap();
    let ids =
        Vec::from_iter((2..=2700).map(|second| run_id("t", &format!("00:{:02}:{:02}", second / 60, second % 60))));
    rerun_runs(&fixture.context, &ids, &Default::default(), fixture.now).await.unwrap();
    fixture.reload_tasks("t: cron = '* * * * * ?', max_active = 2600").await;
    let counts = count_runs(&fixture.context).await.unwrap();
    assert_eq!((counts[Queued], counts[Ready]), (2600, 100));
}

async fn redrive_waits_in_the_store_despite_a_pause_and_late_reports(store: StoreKind) {
    let mut fixture = Fixture::with_scheduler(store, "00:30", TASKS).await;
    let _heartbeat = fixture.start_heartbeat().await;
    for time in ["01:00", "02:00"] {
        fixture.advance_to(time).await;
        fixture.dead_letter_published_runs().await;
    }
    pause_task(&fixture.context, "t", fixture.now).await.unwrap();
    fixture.redrive_all().await;
    fixture.record_reports(&[build_report(&run_id("t", "02:00"), 0, 2, fixture.now, dead_event())]).await;
    assert_eq!(fixture.list_states("t").await, [Queued, Ready]);
    assert!(fixture.list_dead_letter_ids().await.is_empty());
    assert_eq!(complete_one_at_a_time(&fixture).await, [1, 2]);
}

async fn commands_publish_oldest_first_without_a_scheduler(store: StoreKind) {
    let (fixture, times) = (Fixture::new(store, "12:00", TASKS), ["03:00", "01:00", "02:00"]);
    fixture.start_heartbeat().await.write(None).await.unwrap();
    create_dead_runs(&fixture, &times).await;
    rerun_runs(&fixture.context, &times.map(|time| run_id("t", time)), &Default::default(), fixture.now).await.unwrap();
    assert_eq!(take_ordered_hours(&fixture).await, [1, 2, 3]);
    fixture.redrive_all().await;
    assert_eq!(take_ordered_hours(&fixture).await, [1, 2, 3]);
    fixture.trigger("t", "04:00").await;
    fixture.backfill("t", "05:00", "05:00", 0, false).await;
    assert_eq!(fixture.list_states("t").await, [Queued; 8]);
}

async fn redrive_without_the_store_is_ordered_and_limited(store: StoreKind) {
    let fixture = Fixture::new(store, "12:00", TASKS);
    // These have no concurrency header, like the dead letters of version 0.1.0.
    for time in ["03:00", "01:00", "02:00"] {
        fixture.backfill("t", time, time, 8, false).await;
        fixture.dead_letter_published_runs().await;
    }
    let (mut session, target) = (fixture.connect_to_store(), DeadLetterTarget::Queue { task: None });
    session.execute("update sqlstamp_schema set version = version + 100");
    let definitions = Definitions::load(&fixture.settings_path()).unwrap();
    let result = apply_action_with_optional_store(definitions, DeadLetterAction::Redrive, &target, fixture.now).await;
    assert!(result.unwrap().store_error.is_some());
    session.execute("update sqlstamp_schema set version = version - 100");
    assert_eq!(take_ordered_hours(&fixture).await, [1, 2, 3]);
}

async fn stopped_scheduler_does_not_hide_another(store: StoreKind) {
    let fixture = Fixture::new(store, "12:00", TASKS);
    let heartbeats = [fixture.start_heartbeat().await, fixture.start_heartbeat().await];
    for (heartbeat, expected) in heartbeats.iter().zip([true, false]) {
        heartbeat.write(None).await.unwrap();
        assert_eq!(is_scheduler_running(&fixture.context, fixture.now).await, Ok(expected));
    }
}

#[tokio::test]
async fn killed_scheduler_holds_no_run_back() {
    let fixture = Fixture::new(StoreKind::Sqlite, "12:00", TASKS);
    create_dead_runs(&fixture, &["01:00", "02:00"]).await;
    drop(fixture.start_heartbeat().await);
    fixture.redrive_all().await;
    assert_eq!(take_ordered_hours(&fixture).await, [1, 2]);
}
