//! Fire times that pass while a task is paused, disabled, missing or broken, and those that a wrong clock fires early.

use sqlstamp_producer::commands::pause::{pause_task, resume_task, resume_task_skipping_missed};
use sqlstamp_producer::commands::rewind::rewind_tasks;
use sqlstamp_producer::model::RunState::*;
use sqlstamp_producer::model::{AuditAction, RunState};
use sqlstamp_producer::queries::audit_log::list_audit_entries;
use sqlstamp_producer::queries::runs::count_runs;
use sqlstamp_producer::queries::tasks::list_tasks;

use super::fixture::{Fixture, StoreKind, parse_time, run_id};
use super::schedule_history::{WINDOW_SQL, assert_windows_tile};

test_on_both_stores!(
    resume_follows_misfire_only_for_a_task_with_a_window,
    resume_can_skip_the_windows_of_the_pause,
    times_missed_before_a_pause_follow_misfire,
    windows_meet_across_a_disabled_or_missing_definition,
    windows_meet_across_a_definition_that_is_broken_at_startup,
    month_of_skipped_seconds_is_recorded_in_part,
    rewind_fires_the_times_again_that_a_wrong_clock_fired,
);

/// Defines `window` and `plain` with an hourly cron, and `window_child` and `plain_child`, which follow `parent`. Each
/// of the four also has `settings`.
fn format_tasks(settings: &str) -> String {
    format!(
        "parent: cron = '0 * * * *'
        window: cron = '0 * * * *', {WINDOW_SQL}, {settings}
        window_child: after = 'parent', {WINDOW_SQL}, {settings}
        plain: cron = '0 * * * *', {settings}
        plain_child: after = 'parent', {settings}"
    )
}

const TASKS: [&str; 4] = ["window", "window_child", "plain", "plain_child"];

/// Pauses `TASKS` from 01:30 to 03:30.
async fn create_paused_fixture(store: StoreKind, settings: &str) -> Fixture {
    let mut fixture = Fixture::with_scheduler(store, "00:30", &format_tasks(settings)).await;
    fixture.advance_to("01:30").await;
    for task in TASKS {
        pause_task(&fixture.context, task, fixture.now).await.unwrap();
    }
    fixture.advance_to("03:30").await;
    fixture
}

async fn assert_states(fixture: &Fixture, tasks: &[&str], expected: [RunState; 4]) {
    for task in tasks {
        assert_eq!(fixture.list_states(task).await, expected, "{task}");
    }
}

async fn resume_follows_misfire_only_for_a_task_with_a_window(store: StoreKind) {
    for (misfire, expected) in [
        ("all", [Succeeded; 4]),
        ("latest", [Succeeded, Skipped, Succeeded, Succeeded]),
        ("skip", [Succeeded, Skipped, Skipped, Succeeded]),
    ] {
        let mut fixture = create_paused_fixture(store, &format!("misfire = '{misfire}'")).await;
        for task in TASKS {
            resume_task(&fixture.context, task, fixture.now).await.unwrap();
        }
        fixture.advance_to("04:00").await;
        fixture.complete_all().await;
        assert_states(&fixture, &TASKS[..2], expected).await;
        assert_states(&fixture, &TASKS[2..], [Succeeded, Skipped, Skipped, Succeeded]).await;
    }
}

async fn resume_can_skip_the_windows_of_the_pause(store: StoreKind) {
    let mut fixture = create_paused_fixture(store, "misfire = 'all'").await;
    for task in TASKS {
        resume_task_skipping_missed(&fixture.context, task, fixture.now).await.unwrap();
    }
    fixture.advance_to("04:00").await;
    let mut messages = fixture.complete_all().await;
    assert_states(&fixture, &TASKS, [Succeeded, Skipped, Skipped, Succeeded]).await;
    fixture.backfill("window", "01:00", "04:00", 1, false).await;
    messages.extend(fixture.complete_all().await);
    assert_windows_tile(&messages, "window", "00:00", "04:00");
}

async fn times_missed_before_a_pause_follow_misfire(store: StoreKind) {
    let tasks = "all: cron = '0 * * * *'\nlatest: cron = '0 * * * *', misfire = 'latest'";
    let mut fixture = Fixture::with_scheduler(store, "00:30", tasks).await;
    for task in ["all", "latest"] {
        for (paused_at, resumed_at) in [("02:30", "03:30"), ("04:30", "05:30")] {
            pause_task(&fixture.context, task, parse_time(paused_at)).await.unwrap();
            resume_task(&fixture.context, task, parse_time(resumed_at)).await.unwrap();
        }
    }
    fixture.start_scheduler("05:40").await;
    fixture.complete_all().await;
    assert_eq!(fixture.list_states("all").await, [Succeeded, Succeeded, Skipped, Succeeded, Skipped]);
    assert_eq!(fixture.list_states("latest").await, [Skipped, Skipped, Skipped, Succeeded, Skipped]);
}

async fn windows_meet_across_a_disabled_or_missing_definition(store: StoreKind) {
    let (enabled, only_parent) = (format_tasks("enabled = true"), "parent: cron = '0 * * * *'".to_owned());
    for (interim_tasks, reason) in [(format_tasks("enabled = false"), "disabled"), (only_parent, "not defined")] {
        let mut fixture = Fixture::with_scheduler(store, "00:30", &enabled).await;
        for (time, tasks) in [("01:30", &interim_tasks), ("02:30", &interim_tasks), ("03:30", &enabled)] {
            fixture.advance_to(time).await;
            fixture.reload_tasks(tasks).await;
        }
        fixture.advance_to("04:00").await;
        let messages = fixture.complete_all().await;
        TASKS[..2].iter().for_each(|task| assert_windows_tile(&messages, task, "00:00", "04:00"));
        assert_states(&fixture, &TASKS[2..], [Succeeded, Skipped, Skipped, Succeeded]).await;
        assert!(fixture.get_run(&run_id("plain", "02:00")).await.reason.unwrap().contains(reason));
    }
}

async fn windows_meet_across_a_definition_that_is_broken_at_startup(store: StoreKind) {
    let mut fixture = Fixture::with_scheduler(store, "00:30", &format_tasks("max_active = 1")).await;
    for (time, settings) in [("01:30", "max_active = 0"), ("03:30", "max_active = 1")] {
        fixture.advance_to(time).await;
        fixture.context = fixture.open_second_context("one", &format_tasks(settings));
        fixture.start_scheduler(time).await;
    }
    fixture.advance_to("04:00").await;
    let messages = fixture.complete_all().await;
    TASKS[..2].iter().for_each(|task| assert_windows_tile(&messages, task, "00:00", "04:00"));
    assert_states(&fixture, &TASKS, [Succeeded; 4]).await;
}

async fn month_of_skipped_seconds_is_recorded_in_part(store: StoreKind) {
    let tasks = "skip: cron = '* * * * * ?', misfire = 'skip'
        latest: cron = '* * * * * ?', misfire = 'latest'
        paused: cron = '* * * * * ?'";
    let mut fixture = Fixture::with_scheduler(store, "2027-01-10T00:00Z", tasks).await;
    pause_task(&fixture.context, "paused", fixture.now).await.unwrap();
    resume_task(&fixture.context, "paused", parse_time("00:00")).await.unwrap();
    fixture.start_scheduler("00:00:00.7").await;
    fixture.advance_to("00:00:01").await;
    let mut live_ids = fixture.take_run_ids().await;
    live_ids.sort();
    assert_eq!(live_ids, [run_id("latest", "00:00"), run_id("paused", "00:00:01"), run_id("skip", "00:00:01")]);
    assert_eq!(count_runs(&fixture.context).await.unwrap()[Skipped], 1060 + 1059 + 1000);
    let reason = fixture.get_run(&run_id("paused", "2027-02-09T23:43:21Z")).await.reason.unwrap();
    assert!(reason.contains("from 2027-01-10T00:00:01Z to 2027-02-09T23:43:20Z were skipped too"), "{reason}");
}

async fn rewind_fires_the_times_again_that_a_wrong_clock_fired(store: StoreKind) {
    let tasks = "all: cron = '0 * * * *'\nskip: cron = '0 * * * *', misfire = 'skip'\ndaily: cron = '0 0 * * *'";
    let mut fixture = Fixture::with_scheduler(store, "12:10", tasks).await;
    fixture.start_scheduler("14:10").await;
    let early_ids = fixture.complete_all_ids().await;
    fixture.start_scheduler("12:10:05").await;
    let get_next_time = async |fixture: &Fixture| {
        let status = list_tasks(&fixture.context, Some(&["all"]), 0, fixture.now).await.unwrap().remove(0);
        (status.next_fire_time.unwrap(), status.cursor_ahead_until)
    };
    assert_eq!(get_next_time(&fixture).await, (parse_time("15:00"), Some(parse_time("14:00"))));

    let positions = rewind_tasks(&fixture.context, None, fixture.now).await.unwrap();
    assert_eq!(positions, [("all".into(), parse_time("14:00")), ("skip".into(), parse_time("14:00"))].into());
    assert!(rewind_tasks(&fixture.context, None, fixture.now).await.unwrap().is_empty());
    assert_eq!(get_next_time(&fixture).await, (parse_time("13:00"), None));
    assert_eq!(list_audit_entries(&fixture.context, Some("all"), 9).await.unwrap()[0].action, AuditAction::Rewind);
    fixture.advance_to("13:00").await;
    let messages = fixture.complete_all().await;
    assert_eq!(messages.iter().map(|message| message.scheduled_for).collect::<Vec<_>>(), [Some(fixture.now); 2]);
    assert!(messages.iter().all(|message| !early_ids.iter().any(|id| id == message.receipt_key())));
    fixture.advance_to("15:00").await;
    assert_eq!(fixture.complete_all().await.len(), 4);
}
