//! Dependencies between tasks, declared with `after`.

use shared::protocol::report::Event;
use sqlstamp_producer::commands::cancel::cancel_run;
use sqlstamp_producer::commands::dead_letters::redrive_from_store;
use sqlstamp_producer::commands::pause::pause_task;
use sqlstamp_producer::commands::rerun_downstream::rerun_with_downstream;
use sqlstamp_producer::model::RunState::*;
use sqlstamp_producer::queries::tasks::list_tasks;

use super::fixture::{Fixture, StoreKind, dead_event, parse_time, run_id, success_event};
use super::stale_runs::{complete_runs, list_stale_runs};

test_on_both_stores!(
    dead_parent_blocks_its_children_until_it_is_redriven,
    rerun_of_a_dead_parent_releases_its_children,
    abandoned_parent_skips_its_children,
    children_inherit_the_triggers_parameters,
    child_runs_only_where_all_parents_do,
    roll_up_waits_for_its_whole_window,
    roll_up_with_a_gap_is_skipped_until_it_is_backfilled,
    roll_up_does_not_wait_for_times_before_its_parent_began,
    backfill_waits_for_a_parent_unless_it_was_new,
    report_waits_for_every_hour_of_its_day,
    dead_weekly_parent_holds_every_day,
    child_follows_only_the_parents_without_a_window,
    fix_applies_to_waiting_children,
    backfilled_roll_up_waits_for_its_parents_backfill,
    roll_up_waits_for_a_window_of_several_pages,
);

const FAN_IN: &str = "a: cron = '0 * * * *'
    b: cron = '0 * * * *'
    hook: after = ['a', 'b']
    notify: after = ['hook'], delay = '5m', sql = 'select {@window_start}'";
const ROLL_UP: &str = "hour: cron = '0 * * * *', max_active = 50\nday: cron = '0 0 * * *', after = ['hour']";
const MIDNIGHT: &str = "2027-02-11T00:00Z";

/// At 01:00, `a` has succeeded and `b` is dead.
async fn create_fixture_with_dead_parent(store: StoreKind) -> Fixture {
    let mut fixture = Fixture::with_scheduler(store, "00:30", FAN_IN).await;
    fixture.advance_to("01:00").await;
    assert_eq!(fixture.take_run_ids().await, [run_id("a", "01:00"), run_id("b", "01:00")]);
    fixture.report_event(&run_id("a", "01:00"), success_event()).await;
    fixture.report_event(&run_id("b", "01:00"), dead_event()).await;
    fixture.advance_to("01:20").await;
    assert_eq!(fixture.take_run_ids().await.len(), 0);
    assert!(
        fixture
            .get_run(&run_id("hook", "01:00"))
            .await
            .reason
            .unwrap()
            .contains("b@2027-02-10T01:00:00Z, which is dead")
    );
    fixture
}

async fn dead_parent_blocks_its_children_until_it_is_redriven(store: StoreKind) {
    let mut fixture = create_fixture_with_dead_parent(store).await;
    redrive_from_store(&fixture.context, &[run_id("b", "01:00")], fixture.now).await.unwrap();
    assert_eq!(fixture.complete_all_ids().await, [run_id("b", "01:00"), run_id("hook", "01:00")]);
    fixture.advance_to("01:24").await;
    assert_eq!((fixture.list_states("notify").await, fixture.take_run_ids().await.len()), (vec![Delayed], 0));
    fixture.advance_to("01:25").await;
    let notify = fixture.complete_all().await.remove(0);
    assert_eq!(notify.scheduled_for, Some(parse_time("01:00")));
    assert!(notify.payload.sql().unwrap().contains("2027-02-10 00:00:00"), "{}", notify.payload.sql().unwrap());
}

async fn rerun_of_a_dead_parent_releases_its_children(store: StoreKind) {
    let fixture = create_fixture_with_dead_parent(store).await;
    let rerun = fixture.rerun(&run_id("b", "01:00")).await;
    assert_eq!(fixture.list_states("hook").await, [Waiting]);
    assert_eq!(fixture.complete_all_ids().await, [rerun.clone(), run_id("hook", "01:00")]);
    assert_eq!(fixture.get_run(&run_id("b", "01:00")).await.state, Purged);
    let second_rerun = fixture.rerun(&rerun).await;
    assert_eq!(fixture.complete_all_ids().await, [second_rerun], "a child runs once for an instant");
}

async fn abandoned_parent_skips_its_children(store: StoreKind) {
    for is_purge in [true, false] {
        let fixture = create_fixture_with_dead_parent(store).await;
        match is_purge {
            true => fixture.report_event(&run_id("b", "01:00"), Event::Purged).await,
            false => drop(cancel_run(&fixture.context, &run_id("b", "01:00"), fixture.now).await.unwrap()),
        }
        assert_eq!(
            (fixture.list_states("hook").await, fixture.list_states("notify").await),
            (vec![Skipped], vec![Skipped])
        );
        let rerun = fixture.rerun(&run_id("b", "01:00")).await;
        assert_eq!(fixture.complete_all_ids().await, [rerun, run_id("hook", "01:00")]);
        assert_eq!(fixture.list_states("notify").await, [Delayed]);
    }
}

async fn children_inherit_the_triggers_parameters(store: StoreKind) {
    let tasks = "a: timeout = '1m'
        b: timeout = '1m'
        between: after = ['a', 'b']
        last: after = 'between', sql = 'select ${region}'";
    let fixture = Fixture::new(store, "12:00", tasks);
    fixture.try_trigger("a b", None, &["region=eu"]).await.unwrap();
    assert_eq!(fixture.complete_all().await[3].payload.sql().unwrap(), "select 'eu'");

    fixture.try_trigger("a", Some("09:00"), &["region=eu"]).await.unwrap();
    fixture.try_trigger("b", Some("09:00"), &["region=us"]).await.unwrap();
    assert_eq!(fixture.complete_all().await.len(), 2);
    let between = fixture.get_run(&run_id("between", "09:00")).await;
    assert!(between.state == Dead && between.to_summary().error.unwrap().contains("different values of `region`"));
}

async fn child_runs_only_where_all_parents_do(store: StoreKind) {
    let tasks = "two: cron = '0 */2 * * *'\nthree: cron = '0 */3 * * *'\nboth: after = ['two', 'three']";
    let mut fixture = Fixture::with_scheduler(store, "00:30", tasks).await;
    fixture.advance_to("12:30").await;
    fixture.complete_all().await;
    assert_eq!(
        fixture.list_runs("both").await.iter().map(|run| run.scheduled_for).collect::<Vec<_>>(),
        [parse_time("06:00"), parse_time("12:00")]
    );
    assert_eq!(fixture.list_states("both").await, [Succeeded; 2]);
    assert_eq!(
        list_tasks(&fixture.context, Some(&["both"]), 0, fixture.now).await.unwrap()[0].next_fire_time,
        Some(parse_time("18:00"))
    );
    pause_task(&fixture.context, "both", fixture.now).await.unwrap();
    fixture.advance_to("18:30").await;
    assert!(fixture.complete_all().await.iter().all(|run| run.task != "both"));
    assert_eq!(fixture.list_states("both").await, [Succeeded, Succeeded, Skipped]);
}

async fn roll_up_waits_for_its_whole_window(store: StoreKind) {
    let mut fixture = Fixture::with_scheduler(store, "00:30", ROLL_UP).await;
    fixture.advance_to(MIDNIGHT).await;
    let mut hours = fixture.take_run_ids().await;
    assert_eq!(hours.len(), 24);
    fastrand::Rng::with_seed(1).shuffle(&mut hours);
    for hour in hours {
        assert_eq!(fixture.list_states("day").await, [Waiting]);
        fixture.report_event(&hour, success_event()).await;
    }
    assert_eq!(fixture.take_run_ids().await, [run_id("day", MIDNIGHT)]);
}

async fn roll_up_with_a_gap_is_skipped_until_it_is_backfilled(store: StoreKind) {
    let mut fixture = Fixture::with_scheduler(store, "20:30", ROLL_UP).await;
    fixture.trigger("hour", "00:00").await;
    fixture.advance_to(MIDNIGHT).await;
    assert_eq!(fixture.complete_all().await.len(), 5);
    let day = fixture.get_run(&run_id("day", MIDNIGHT)).await;
    assert!(day.state == Skipped && day.reason.unwrap().contains("no run for 2027-02-10T01:00:00Z"));
    fixture.backfill("hour", "01:00", "20:00", 3, false).await;
    assert_eq!(fixture.complete_all_ids().await[20..], [run_id("day", MIDNIGHT)]);
}

async fn roll_up_does_not_wait_for_times_before_its_parent_began(store: StoreKind) {
    let tasks =
        "hour: cron = '5 * * * *'\nweek: cron = '0 1 * * MON'\nday: cron = '0 0 * * *', after = ['hour', 'week']";
    let mut fixture = Fixture::with_scheduler(store, "22:30", tasks).await;
    fixture.advance_to(MIDNIGHT).await;
    assert_eq!(complete_runs(&fixture).await, "hour@23:05");
    fixture.advance_to("2027-02-11T00:05Z").await;
    assert_eq!(complete_runs(&fixture).await, "hour@00:05 day@00:00");
    fixture.backfill("hour", "22:00", "23:00", 1, false).await;
    fixture.complete_all().await;
    assert_eq!(list_stale_runs(&fixture).await, "day@00:00");
}

async fn backfill_waits_for_a_parent_unless_it_was_new(store: StoreKind) {
    let fixture = Fixture::new(store, "12:00", "week: cron = '0 1 * * MON'\nday: cron = '0 6 * * *', after = 'week'");
    fixture.backfill("day", "2027-01-03T00:00Z", "2027-01-05T12:00Z", 1, false).await;
    assert_eq!(fixture.list_states("day").await, [Waiting; 3]);
    fixture.backfill("week", "2027-01-11T00:00Z", "2027-01-12T00:00Z", 1, false).await;
    fixture.complete_all().await;
    assert_eq!(fixture.list_states("day").await, [Waiting, Succeeded, Succeeded]);
}

async fn report_waits_for_every_hour_of_its_day(store: StoreKind) {
    let tasks = "hour: cron = '0 * * * *', max_active = 99\nreport: cron = '30 2 * * *', after = 'hour'";
    let mut fixture = Fixture::with_scheduler(store, "2027-02-09T23:30Z", tasks).await;
    fixture.advance_to("2027-02-11T02:30Z").await;
    let dead_hour = run_id("hour", "01:00");
    for id in fixture.take_run_ids().await {
        fixture.report_event(&id, if id == dead_hour { dead_event() } else { success_event() }).await;
    }
    assert_eq!(fixture.list_states("report").await, [Waiting; 2]);
    redrive_from_store(&fixture.context, std::slice::from_ref(&dead_hour), fixture.now).await.unwrap();
    assert_eq!(complete_runs(&fixture).await, "hour@01:00 report@02:30 report@02:30");
    rerun_with_downstream(&fixture.context, &[dead_hour], &Default::default(), fixture.now).await.unwrap();
    assert_eq!(fixture.complete_all().await[2].scheduled_for, Some(parse_time("2027-02-11T02:30Z")));
}

async fn dead_weekly_parent_holds_every_day(store: StoreKind) {
    let tasks = "week: cron = '0 1 * * WED'\nday: cron = '0 6 * * *', after = 'week'";
    let mut fixture = Fixture::with_scheduler(store, "00:30", tasks).await;
    fixture.advance_to("01:00").await;
    fixture.report_event(&fixture.take_run_ids().await[0], dead_event()).await;
    fixture.advance_to("2027-02-13T07:00Z").await;
    assert_eq!(fixture.list_states("day").await, [Waiting; 4]);
    fixture.rerun(&run_id("week", "01:00")).await;
    assert_eq!(fixture.complete_all().await.len(), 5);
}

async fn child_follows_only_the_parents_without_a_window(store: StoreKind) {
    let tasks = "hour: cron = '0 * * * *'\nrates: cron = '30 1 * * *'
        child: after = ['hour', { task = 'rates', window = 'latest' }]";
    let mut fixture = Fixture::with_scheduler(store, "01:10", tasks).await;
    fixture.advance_to("01:30").await;
    let rates = fixture.take_run_ids().await.remove(0);
    fixture.advance_to("03:00").await;
    assert_eq!(complete_runs(&fixture).await, "hour@02:00 hour@03:00");
    fixture.report_event(&rates, success_event()).await;
    assert_eq!(complete_runs(&fixture).await, "child@02:00 child@03:00");
}

async fn fix_applies_to_waiting_children(store: StoreKind) {
    let format_tasks = |sql| {
        format!(
            "p: cron = '0 * * * *'\nwith_cron: cron = '0 * * * *', after = 'p', sql = '{sql}'\nfollower: after = 'p', sql = '{sql}'"
        )
    };
    let mut fixture = Fixture::with_scheduler(store, "00:30", &format_tasks("select 1")).await;
    fixture.advance_to("01:00").await;
    fixture.backfill("with_cron", "00:00", "00:00", 1, false).await;
    fixture.advance_to("01:10").await;
    fixture.reload_tasks(&format_tasks("select 2")).await;
    fixture.backfill("p", "00:00", "00:00", 1, false).await;
    let messages = fixture.complete_all().await;
    let child_sql = messages.iter().filter(|message| message.task != "p").filter_map(|message| message.payload.sql());
    assert_eq!(child_sql.collect::<Vec<_>>(), ["select 2"; 4]);
}

async fn backfilled_roll_up_waits_for_its_parents_backfill(store: StoreKind) {
    let fixture = Fixture::new(store, "2027-03-01T12:00Z", ROLL_UP);
    fixture.backfill("day", MIDNIGHT, MIDNIGHT, 1, false).await;
    assert_eq!(fixture.list_states("day").await, [Waiting]);
    fixture.backfill("hour", "01:00", MIDNIGHT, 5, false).await;
    assert_eq!(fixture.complete_all_ids().await[24..], [run_id("day", MIDNIGHT)]);
}

async fn roll_up_waits_for_a_window_of_several_pages(store: StoreKind) {
    let tasks = "load: cron = '*/5 * * * *', max_active = 40
        clean: after = 'load', max_active = 40
        day: cron = '0 0 * * *', after = ['clean', 'load']";
    let mut fixture = Fixture::with_scheduler(store, "00:01", tasks).await;
    fixture.start_scheduler(MIDNIGHT).await;
    assert_eq!(fixture.complete_all_ids().await[2 * 288..], [run_id("day", MIDNIGHT)]);
}
