//! Firing, misfires, `max_active` and reloading.

use std::collections::BTreeSet;
use std::time::Duration;

use shared::protocol::report::Event;
use sqlstamp_producer::commands::pause::pause_task;
use sqlstamp_producer::engine::outbox::relay_batch;
use sqlstamp_producer::model::RunState;
use sqlstamp_producer::model::RunState::*;
use sqlstamp_producer::queries::runs::count_runs;
use sqlstamp_producer::scheduler::cron_scheduler::CronScheduler;

use super::fixture::{Fixture, StoreKind, dead_event, parse_time, run_id, success_event};

test_on_both_stores!(
    daylight_saving_neither_drops_nor_duplicates_runs,
    weekday_one_is_monday_in_unix_and_sunday_in_quartz,
    missed_times_follow_misfire,
    missed_runs_of_a_long_outage_run_in_order,
    two_schedulers_fire_each_instant_once,
    scheduled_runs_obey_max_active,
    task_that_is_new_or_changed_starts_from_now,
    times_missed_before_a_change_of_cron_are_not_lost,
    broken_task_keeps_its_last_valid_definition,
    render_error_makes_the_run_dead,
    delay_postpones_a_scheduled_run,
    thousands_of_tasks_fire_together,
);

async fn daylight_saving_neither_drops_nor_duplicates_runs(store: StoreKind) {
    let nightly = "nightly: cron = '30 2 * * *', timezone = 'Europe/Berlin'";
    let mut fixture = Fixture::with_scheduler(store, "2027-03-27T12:00Z", nightly).await;
    fixture.advance_to("2027-03-28T23:00Z").await;
    assert_eq!(fixture.complete_all_ids().await, [run_id("nightly", "2027-03-28T03:00+02:00")]);

    let hourly =
        "hourly: cron = '0 * * * *', timezone = 'Europe/Berlin', sql = 'select {@window_start}, {@window_end}'";
    let mut fixture = Fixture::with_scheduler(store, "2027-10-30T23:59+02:00", &format!("{nightly}\n{hourly}")).await;
    fixture.advance_to("2027-10-31T23:59+01:00").await;
    let (hours, nights): (Vec<_>, Vec<_>) =
        fixture.complete_all().await.into_iter().partition(|run| run.task == "hourly");
    assert_eq!(hours.iter().map(|run| &run.id).collect::<BTreeSet<_>>().len(), 25);
    assert_eq!(hours.iter().map(|run| run.payload.sql().unwrap().to_owned()).collect::<BTreeSet<_>>().len(), 25);
    assert_eq!((hours.len(), nights.len()), (25, 1));
}

async fn weekday_one_is_monday_in_unix_and_sunday_in_quartz(store: StoreKind) {
    let mut fixture =
        Fixture::with_scheduler(store, "00:00", "unix: cron = '0 9 * * 1'\nquartz: cron = '0 0 9 ? * 1'").await;
    fixture.advance_to("2027-02-17T00:00Z").await;
    assert_eq!(
        fixture.complete_all_ids().await,
        [run_id("quartz", "2027-02-14T09:00Z"), run_id("unix", "2027-02-15T09:00Z")]
    );
}

async fn missed_times_follow_misfire(store: StoreKind) {
    let tasks = "all: cron = '0 * * * *'
        latest: cron = '0 * * * *', misfire = 'latest'
        skip: cron = '0 * * * *', misfire = 'skip'";
    let mut fixture = Fixture::with_scheduler(store, "09:50", tasks).await;
    fixture.start_scheduler("12:10").await;
    fixture.advance_to("13:00").await;
    let all: Vec<String> = fixture
        .complete_all()
        .await
        .into_iter()
        .filter(|run| run.task == "all")
        .map(|run| run.payload.sql().unwrap().to_owned())
        .collect();
    assert_eq!(all, ["10:00", "11:00", "12:00", "13:00"].map(|at| format!("select {}", parse_time(at).as_second())));
    assert_eq!(fixture.list_states("latest").await, [Skipped, Skipped, Succeeded, Succeeded]);
    assert_eq!(fixture.list_states("skip").await, [Skipped, Skipped, Skipped, Succeeded]);
    assert!(fixture.get_run(&run_id("skip", "12:00")).await.reason.unwrap().contains("missed"));
}

async fn missed_runs_of_a_long_outage_run_in_order(store: StoreKind) {
    let mut fixture = Fixture::with_scheduler(store, "00:00", "t: cron = '* * * * * ?', max_active = 400").await;
    fixture.start_scheduler("00:20").await;
    let times: Vec<_> = fixture.complete_all().await.iter().map(|run| run.scheduled_for.unwrap()).collect();
    assert_eq!(times, (1..=1200).map(|second| parse_time("00:00") + Duration::from_secs(second)).collect::<Vec<_>>());
}

async fn two_schedulers_fire_each_instant_once(store: StoreKind) {
    let tasks = "t: cron = '* * * * * ?', max_active = 1000, misfire = 'skip'";
    let fixture = Fixture::new(store, "00:00", tasks);
    let second = fixture.open_second_context("one", tasks);
    // The two also migrate the store concurrently.
    let (ahead, behind) = tokio::join!(
        CronScheduler::load_schedules(&fixture.context, fixture.now, fixture.now),
        CronScheduler::load_schedules(&second, fixture.now, fixture.now)
    );
    let (mut ahead, mut behind) = (ahead.unwrap(), behind.unwrap());
    for index in 1..=100 {
        let now = fixture.now + Duration::from_secs(index);
        let lag = Duration::from_secs(if index < 50 { 2 } else { 0 });
        tokio::try_join!(ahead.fire_due_tasks(&fixture.context, now), behind.fire_due_tasks(&second, now - lag))
            .unwrap();
        tokio::try_join!(relay_batch(&fixture.context, now), relay_batch(&second, now)).unwrap();
    }
    assert_eq!(fixture.list_states("t").await, [Queued; 100]);
    assert_eq!(fixture.take_run_ids().await.len(), 100);
}

async fn scheduled_runs_obey_max_active(store: StoreKind) {
    let mut fixture = Fixture::with_scheduler(store, "00:30", "t: cron = '0 * * * *'").await;
    fixture.advance_to("05:00").await;
    assert_eq!(fixture.take_run_ids().await, [run_id("t", "01:00")]);
    fixture
        .report_event(&run_id("t", "01:00"), Event::Retrying { error: "busy".into(), next_at: parse_time("05:10") })
        .await;
    fixture.trigger("t", "00:15").await;
    assert_eq!(
        fixture.take_run_ids().await,
        [run_id("t", "00:15")],
        "without a heartbeat, the workers keep a trigger from overlapping"
    );
    fixture.report_event(&run_id("t", "00:15"), success_event()).await;
    assert!(fixture.take_run_ids().await.is_empty(), "a run in backoff keeps its slot");
    fixture.report_event(&run_id("t", "01:00"), dead_event()).await;
    assert_eq!(fixture.take_run_ids().await, [run_id("t", "02:00")]);
    fixture.report_event(&run_id("t", "02:00"), success_event()).await;
    assert_eq!(fixture.take_run_ids().await, [run_id("t", "03:00")]);
    fixture.reload_tasks("t: cron = '0 * * * *', max_active = 2").await;
    assert_eq!(fixture.take_run_ids().await, [run_id("t", "04:00")]);
}

async fn task_that_is_new_or_changed_starts_from_now(store: StoreKind) {
    let before = "off: cron = '0 * * * *'\ngone: cron = '0 * * * *'\nchanged: cron = '0 0 * * *'";
    let mut fixture = Fixture::with_scheduler(store, "00:30", before).await;
    fixture.reload_tasks("off: cron = '0 * * * *', enabled = false\nchanged: cron = '0 0 * * *'").await;
    fixture.advance_to("14:30").await;
    fixture
        .reload_tasks(
            "off: cron = '0 * * * *'\ngone: cron = '0 * * * *'\nchanged: cron = '0 * * * *'\nnew: cron = '@hourly'",
        )
        .await;
    fixture.advance_to("15:30").await;
    assert_eq!(fixture.complete_all_ids().await, ["changed", "gone", "new", "off"].map(|task| run_id(task, "15:00")));
}

async fn times_missed_before_a_change_of_cron_are_not_lost(store: StoreKind) {
    let before = ["same", "latest", "other", "zone", "paused"].map(|key| format!("{key}: cron = '0 * * * *'\n"));
    let mut fixture = Fixture::with_scheduler(store, "00:30", &before.concat()).await;
    pause_task(&fixture.context, "paused", fixture.now).await.unwrap();
    fixture.now = parse_time("03:40");
    let after = "same: cron = '@hourly'
        latest: cron = '@hourly', misfire = 'latest'
        other: cron = '0,30 */2 * * *'
        zone: cron = '0 * * * *', timezone = 'Asia/Kolkata'
        paused: cron = '@hourly'";
    fixture.reload_tasks(after).await;
    fixture.reload_tasks(after).await;
    fixture.complete_all().await;
    assert_eq!(fixture.list_states("same").await, [Succeeded; 3]);
    assert_eq!(fixture.list_states("latest").await, [Skipped, Skipped, Succeeded]);
    assert_eq!(fixture.list_states("other").await, [Succeeded; 3]);
    assert_eq!((fixture.list_states("zone").await, fixture.list_states("paused").await), (vec![Succeeded; 3], vec![]));
}

async fn broken_task_keeps_its_last_valid_definition(store: StoreKind) {
    let format_hourly_task = |key: &str, rest: &str| format!("{key}: cron = '0 * * * *', {rest}\n");
    let valid = ["a", "b", "c", "d"].map(|key| format_hourly_task(key, "sql = 'select 1'")).concat();
    let mut fixture = Fixture::with_scheduler(store, "00:30", &valid).await;
    let edited = [
        format_hourly_task("a", "sql = 'select {@typo}'"),
        format_hourly_task("b", "sql = 'select ${unset}'"),
        format_hourly_task("c", "sql = 'select 2', after = ['c']"),
        format_hourly_task("d", "sql = 'select 2'"),
        "e: sql = 'select 2', after = ['a']".into(),
    ];
    fixture.reload_tasks(&edited.concat()).await;
    assert_eq!(fixture.context.definitions().invalid_tasks.keys().collect::<Vec<_>>(), ["a", "b", "c"]);
    fixture.advance_to("01:00").await;
    let sql: Vec<String> =
        fixture.complete_all().await.into_iter().map(|run| run.payload.sql().unwrap().to_owned()).collect();
    assert_eq!(sql, ["select 1", "select 1", "select 1", "select 2", "select 2"]);
    std::fs::write(fixture.settings_path(), "[tasks").unwrap();
    assert!(fixture.context.definitions().reload(fixture.now).is_err());
}

async fn render_error_makes_the_run_dead(store: StoreKind) {
    let mut fixture = Fixture::with_scheduler(store, "00:30", "t: cron = '0 * * * *', sql = 'select ${x}'").await;
    fixture.advance_to("01:00").await;
    let run = fixture.get_run(&run_id("t", "01:00")).await;
    assert_eq!((run.state, run.to_summary().attempts), (Dead, 0));
    assert!(run.to_summary().error.unwrap().contains("line 1, column 8"), "{:?}", run.to_summary());
    fixture.reload_tasks("t: cron = '0 * * * *', sql = 'select ${x}', params = { x = 4 }").await;
    fixture.rerun(&run.id).await;
    assert_eq!(fixture.complete_all().await[0].payload.sql().unwrap(), "select 4");
}

async fn delay_postpones_a_scheduled_run(store: StoreKind) {
    let mut fixture = Fixture::with_scheduler(store, "00:30", "t: cron = '0 * * * *', delay = '10m'").await;
    fixture.advance_to("01:09:59").await;
    assert_eq!((fixture.list_states("t").await, fixture.take_run_ids().await), (vec![RunState::Delayed], vec![]));
    fixture.advance_to("01:10").await;
    assert_eq!(fixture.take_run_ids().await, [run_id("t", "01:00")]);
}

async fn thousands_of_tasks_fire_together(store: StoreKind) {
    let tasks: String = (0..2700).map(|number| format!("t{number}: cron = '0 * * * *'\n")).collect();
    let mut fixture = Fixture::with_scheduler(store, "00:30", &tasks).await;
    fixture.advance_to("01:00").await;
    assert_eq!(fixture.complete_all_ids().await.into_iter().collect::<BTreeSet<_>>().len(), 2700);
    assert_eq!(count_runs(&fixture.context).await.unwrap().to_string(), "2700 succeeded");
}
