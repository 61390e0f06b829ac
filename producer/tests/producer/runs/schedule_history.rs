//! Changes of `cron` and `timezone`, dates without a time, and triggers between fire times.

use itertools::Itertools;
use jiff::Timestamp;
use shared::protocol::message::Message;
use sqlstamp_producer::commands::trigger::{TriggerBatcher, TriggerRequest, trigger_tasks};
use sqlstamp_producer::engine::task_history::load_task_history;
use sqlstamp_producer::model::RunState::*;
use sqlstamp_producer::scheduler::cron_scheduler::CronScheduler;

use super::fixture::{Fixture, StoreKind, parse_time, run_id};

test_on_both_stores!(
    windows_meet_across_changes_of_cron_and_time_zone,
    rerun_and_backfill_keep_the_window_of_their_time,
    past_days_count_by_the_cron_of_their_time,
    command_counts_by_a_changed_cron_that_no_scheduler_has_loaded,
    cron_that_never_fired_has_no_past,
    runs_of_an_unrecorded_cron_are_fire_times,
    store_of_version_0_1_0_keeps_its_cron_as_the_past,
    task_keeps_its_own_past_when_it_starts_to_follow_a_parent,
    scheduler_with_outdated_definitions_fires_the_recorded_cron,
    trigger_between_fire_times_is_rejected_if_it_writes_a_window,
);

pub const WINDOW_SQL: &str = "sql = 'insert into t values ({@window_start}, {@window_end})'";

/// Returns the two timestamps in the SQL of a task with [`WINDOW_SQL`].
pub fn parse_window(message: &Message) -> (Timestamp, Timestamp) {
    let literals = message.payload.sql().unwrap().split('\'').skip(1).step_by(2);
    literals.map(|literal| literal.parse().unwrap()).collect_tuple().unwrap()
}

/// Asserts that the windows of `task` in `messages` cover the interval from `start` to `end` exactly once.
#[track_caller]
pub fn assert_windows_tile(messages: &[Message], task: &str, start: &str, end: &str) {
    let windows = messages.iter().filter(|message| message.task == task).map(parse_window).sorted().collect_vec();
    let bounds = windows.first().zip(windows.last()).map(|(first, last)| (first.0, last.1));
    assert_eq!(bounds, Some((parse_time(start), parse_time(end))), "{task}: {windows:?}");
    assert!(windows.iter().tuple_windows().all(|(earlier, later)| earlier.1 == later.0), "{task}: {windows:?}");
}

async fn list_times(fixture: &Fixture, task: &str) -> Vec<String> {
    fixture.list_runs(task).await.iter().map(|run| run.scheduled_for.strftime("%d %H:%M").to_string()).collect()
}

async fn windows_meet_across_changes_of_cron_and_time_zone(store: StoreKind) {
    let format_tasks = |schedule: &str| format!("t: {schedule}, {WINDOW_SQL}\nchild: after = 't', {WINDOW_SQL}");
    let mut fixture = Fixture::with_scheduler(store, "00:00:25", &format_tasks("cron = '*/10 * * * * ?'")).await;
    for (time, schedule) in [
        ("00:00:55", "cron = '*/2 * * * * ?'"),
        ("00:01:03", "cron = '0 * * * *'"),
        ("02:10", "cron = '0 * * * *', timezone = 'Asia/Kolkata'"),
        ("05:40", "cron = '0 12 * * *'"),
    ] {
        fixture.advance_to(time).await;
        fixture.reload_tasks(&format_tasks(schedule)).await;
    }
    fixture.advance_to("13:00").await;
    // This change is made while no scheduler runs.
    fixture.now = parse_time("2027-02-11T12:20Z");
    fixture.reload_tasks(&format_tasks("cron = '*/15 * * * *'")).await;
    fixture.advance_to("2027-02-11T12:45Z").await;
    let messages = fixture.complete_all().await;
    assert_windows_tile(&messages, "t", "00:00:20", "2027-02-11T12:45Z");
    assert_windows_tile(&messages, "child", "00:00:20", "2027-02-11T12:45Z");
}

async fn rerun_and_backfill_keep_the_window_of_their_time(store: StoreKind) {
    let mut fixture = Fixture::with_scheduler(store, "00:30", &format!("t: cron = '0 * * * *', {WINDOW_SQL}")).await;
    fixture.advance_to("02:20").await;
    fixture.reload_tasks(&format!("t: cron = '*/15 * * * *', {WINDOW_SQL}")).await;
    fixture.advance_to("02:50").await;
    let windows = fixture.complete_all().await.iter().map(parse_window).collect_vec();
    fixture.rerun(&run_id("t", "02:00")).await;
    assert_eq!(parse_window(&fixture.complete_all().await[0]), (parse_time("01:00"), parse_time("02:00")));
    fixture.backfill("t", "00:30", "02:50", 1, true).await;
    assert_eq!(fixture.complete_all().await.iter().map(parse_window).collect_vec(), windows);
}

async fn past_days_count_by_the_cron_of_their_time(store: StoreKind) {
    let format_tasks = |minute: u8| {
        format!("t: cron = '{minute} 6 * * *'\nchild: after = 't'\nreport: cron = '0 7 * * *', after = 't'")
    };
    let mut fixture = Fixture::with_scheduler(store, "2027-02-08T00:00Z", &format_tasks(0)).await;
    fixture.advance_to("06:10").await;
    fixture.reload_tasks(&format_tasks(30)).await;
    fixture.advance_to("2027-02-11T08:00Z").await;
    fixture.complete_all().await;
    for task in ["t", "child"] {
        assert_eq!(fixture.backfill(task, "2027-02-08T00:00Z", "2027-02-11T08:00Z", 1, false).await.created_count, 0);
        assert_eq!(list_times(&fixture, task).await, ["08 06:00", "09 06:00", "10 06:00", "11 06:30"]);
    }
    fixture.backfill("report", "2027-02-09T00:00Z", "2027-02-11T08:00Z", 1, true).await;
    fixture.complete_all().await;
    assert_eq!(fixture.list_states("report").await, [Succeeded; 7]);
}

async fn command_counts_by_a_changed_cron_that_no_scheduler_has_loaded(store: StoreKind) {
    let mut fixture = Fixture::with_scheduler(store, "2027-02-09T00:00Z", "t: cron = '0 6 * * *'").await;
    fixture.advance_to("12:00").await;
    let command = fixture.open_second_context("one", "t: cron = '30 6 * * *'");
    load_task_history(&command, fixture.now).await.unwrap();
    let task = command.definitions().require_task("t").unwrap().clone();
    for (date, expected) in [("2027-02-09", "2027-02-09T06:00Z"), ("2027-02-11", "2027-02-11T06:30Z")] {
        assert_eq!(task.resolve_instant(Some(date), fixture.now).unwrap(), parse_time(expected));
    }
    fixture.advance_to("2027-02-11T12:00Z").await;
    assert_eq!(list_times(&fixture, "t").await, ["09 06:00", "10 06:00", "11 06:00"], "the scheduler is unaffected");
}

async fn cron_that_never_fired_has_no_past(store: StoreKind) {
    let mut fixture = Fixture::with_scheduler(store, "12:00", "t: cron = '6 0 * * *'").await;
    fixture.reload_tasks("t: cron = '0 6 * * *'").await;
    fixture.backfill("t", "2027-02-09T00:00Z", "12:00", 1, false).await;
    assert_eq!(list_times(&fixture, "t").await, ["09 06:00", "10 06:00"]);
}

async fn runs_of_an_unrecorded_cron_are_fire_times(store: StoreKind) {
    let mut fixture = Fixture::new(store, "12:00", "t: cron = '0 6 * * *'");
    fixture.backfill("t", "2027-02-07T00:00Z", "2027-02-09T12:00Z", 1, false).await;
    fixture.trigger("t", "01:23").await;
    fixture.complete_all().await;
    fixture.reload_tasks("t: cron = '30 6 * * *'").await;
    fixture.backfill("t", "2027-02-06T00:00Z", "12:00", 1, false).await;
    let expected = ["06 06:30", "07 06:00", "08 06:00", "09 06:00", "10 01:23", "10 06:30"];
    assert_eq!(list_times(&fixture, "t").await, expected);
}

async fn store_of_version_0_1_0_keeps_its_cron_as_the_past(store: StoreKind) {
    let mut fixture = Fixture::with_scheduler(store, "00:00", "t: cron = '0 6 * * *'").await;
    fixture.advance_to("12:00").await;
    let (mut session, sql) =
        (fixture.connect_to_store(), "update sqlstamp_tasks set history = null, schedule = '0 6 * * * UTC'");
    session.execute(sql);
    fixture.reload_tasks("t: cron = '30 6 * * *'").await;
    fixture.advance_to("2027-02-11T12:00Z").await;
    fixture.backfill("t", "2027-02-09T00:00Z", "2027-02-11T12:00Z", 1, false).await;
    assert_eq!(list_times(&fixture, "t").await, ["09 06:00", "10 06:00", "11 06:30"]);
}

async fn task_keeps_its_own_past_when_it_starts_to_follow_a_parent(store: StoreKind) {
    let format_tasks = |schedule: &str| format!("parent: cron = '20 * * * *'\nt: {schedule}, {WINDOW_SQL}");
    let mut fixture = Fixture::with_scheduler(store, "00:30", &format_tasks("cron = '0 * * * *'")).await;
    for (time, schedule) in [("02:10", "after = 'parent'"), ("04:30", "cron = '*/20 * * * *'")] {
        fixture.advance_to(time).await;
        fixture.reload_tasks(&format_tasks(schedule)).await;
    }
    fixture.advance_to("05:00").await;
    assert_windows_tile(&fixture.complete_all().await, "t", "00:00", "05:00");
}

async fn scheduler_with_outdated_definitions_fires_the_recorded_cron(store: StoreKind) {
    let mut fixture = Fixture::with_scheduler(store, "00:00", "t: cron = '0 6 * * *'").await;
    fixture.advance_to("12:00").await;
    let updated = fixture.open_second_context("one", "t: cron = '30 6 * * *'");
    CronScheduler::load_schedules(&updated, fixture.now, fixture.now).await.unwrap();
    fixture.advance_to("2027-02-11T12:00Z").await;
    assert_eq!(list_times(&fixture, "t").await, ["10 06:00", "11 06:30"]);
}

async fn trigger_between_fire_times_is_rejected_if_it_writes_a_window(store: StoreKind) {
    let tasks = format!(
        "load: cron = '0 6 * * *', {WINDOW_SQL}
        by_default: cron = '0 6 * * *', sql = 'insert into t values (${{since}})', params = {{ since = '{{@window_start}}' }}
        parent: cron = '0 6 * * *'
        child: after = 'parent', {WINDOW_SQL}
        reads: cron = '0 6 * * *', sql = 'select {{@window_start}}'
        no_window: cron = '0 6 * * *', sql = 'insert into t values ({{@now}})'"
    );
    let fixture = Fixture::new(store, "12:00", &tasks);
    for (task, at) in [("load", None), ("load", Some("07:00")), ("by_default", None), ("parent", None)] {
        let error = fixture.try_trigger(task, at, &[]).await.unwrap_err().to_string();
        assert!(
            error.contains("2027-02-10T06:00:00+00:00 and 2027-02-11T06:00:00+00:00") && error.contains("--force"),
            "{error}"
        );
    }
    assert!(fixture.take_run_ids().await.is_empty());
    fixture.try_trigger("reads no_window", None, &[]).await.unwrap();
    for (at, is_forced, expected) in [("2027-02-09", false, "2027-02-09T06:00Z"), ("2027-02-10 07:00", true, "07:00")] {
        let request =
            TriggerRequest { tasks: vec!["load".into()], at: Some(at.into()), is_forced, ..Default::default() };
        let submitted = trigger_tasks(&fixture.context, &TriggerBatcher::default(), &request, fixture.now).await;
        assert_eq!(submitted.unwrap().runs[0].run.id, run_id("load", expected));
    }
}
