//! Stale runs, `depends_on_past`, and `rerun --stale`.

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use shared::protocol::report::{Event, Report, RunResult};
use sqlstamp_producer::commands::cancel::cancel_run;
use sqlstamp_producer::commands::dead_letters::redrive_from_store;
use sqlstamp_producer::commands::rerun_downstream::{plan_stale_rerun, submit_rerun_plan};
use sqlstamp_producer::engine::reports::record_reports;
use sqlstamp_producer::model::RunState::*;
use sqlstamp_producer::queries::runs::{RunFilter, list_runs};
use sqlstamp_producer::queries::tasks::list_tasks;

use super::fixture::{Fixture, StoreKind, build_report, dead_event, parse_time, run_id, success_event};

test_on_both_stores!(
    repeat_makes_dependents_stale_until_they_are_rerun,
    child_that_was_running_is_stale_whatever_the_clocks_say,
    child_of_a_stale_parent_is_stale,
    redrive_after_the_change_is_fresh_unless_it_had_committed,
    ready_child_waits_again_for_a_repeated_parent,
    running_total_waits_for_its_dead_predecessor,
    running_total_is_stale_after_the_repeated_day,
    running_total_passes_over_times_that_misfire_skips,
    running_total_resumes_when_a_cancelled_day_is_repaired,
    task_that_is_not_restated_is_never_stale,
    stale_run_is_cleared_when_its_task_stops_being_restated,
    dead_stale_repair_is_replaced,
    window_follows_the_cron_of_its_time,
    report_at_the_minimum_timestamp_is_recorded,
);

const CHAIN: &str = "a: cron = '0 * * * *'\nb: after = 'a'\nc: cron = '30 * * * *', after = 'b'";
const TOTAL: &str = "total: cron = '0 * * * *', sql = 'insert into totals select max(n) + 10 from totals'";

/// Runs `tasks` from 00:45 until `end`.
pub async fn create_history(store: StoreKind, tasks: &str, end: &str) -> Fixture {
    let mut fixture = Fixture::with_scheduler(store, "00:45", tasks).await;
    fixture.advance_to(end).await;
    fixture.complete_all().await;
    fixture
}

/// Formats a run as `task@HH:MM`.
pub fn format_run(task: &str, time: Timestamp) -> String {
    format!("{task}@{}", time.strftime("%H:%M"))
}

/// Completes every published run, and lists them in order.
pub async fn complete_runs(fixture: &Fixture) -> String {
    let messages = fixture.complete_all().await;
    messages.iter().map(|message| format_run(&message.task, message.scheduled_for.unwrap())).join(" ")
}

/// Lists the stale runs, reading them in pages of two.
pub async fn list_stale_runs(fixture: &Fixture) -> String {
    let (filter, mut runs, mut cursor) = (RunFilter { is_stale: true, ..RunFilter::default() }, Vec::new(), None);
    loop {
        let page = list_runs(&fixture.context, &filter, cursor.as_deref(), 2).await.unwrap();
        assert!(page.runs.iter().all(|run| run.to_summary().is_stale));
        runs.extend(page.runs.iter().map(|run| format_run(&run.task, run.scheduled_for)));
        cursor = page.next_cursor;
        if cursor.is_none() {
            return runs.iter().sorted().join(" ");
        }
    }
}

/// Returns the ids of the new runs.
async fn rerun_stale(fixture: &Fixture, patterns: &[&str]) -> Vec<String> {
    let patterns = patterns.iter().map(ToString::to_string).collect_vec();
    let plan = plan_stale_rerun(&fixture.context, &patterns, fixture.now).await.unwrap();
    let submitted = submit_rerun_plan(&fixture.context, &plan, fixture.now).await.unwrap();
    submitted.runs.into_iter().filter(|submitted| submitted.is_new).map(|submitted| submitted.run.id).collect()
}

async fn repeat_makes_dependents_stale_until_they_are_rerun(store: StoreKind) {
    let fixture = create_history(store, CHAIN, "03:45").await;
    assert_eq!(list_stale_runs(&fixture).await, "");
    let warnings = fixture.backfill("a", "02:00", "03:00", 1, true).await.warnings;
    assert!(warnings[0].contains("2 of `b`") && warnings[0].contains("rerun --stale"), "{warnings:?}");
    assert_eq!(list_stale_runs(&fixture).await, "", "nothing has changed yet");
    assert_eq!(complete_runs(&fixture).await, "a@02:00 a@03:00");
    assert_eq!(list_stale_runs(&fixture).await, "b@02:00 b@03:00 c@02:30 c@03:30");
    let statuses = list_tasks(&fixture.context, None, 0, fixture.now).await.unwrap();
    assert_eq!(statuses.iter().map(|status| status.stale_count).collect_vec(), [0, 2, 2]);

    assert_eq!(rerun_stale(&fixture, &["b*"]).await.len(), 2);
    assert_eq!(rerun_stale(&fixture, &["b"]).await.len(), 0, "a repair in progress is not doubled");
    assert_eq!(complete_runs(&fixture).await, "b@02:00 b@03:00");
    assert_eq!(list_stale_runs(&fixture).await, "c@02:30 c@03:30");
    rerun_stale(&fixture, &[]).await;
    assert_eq!(complete_runs(&fixture).await, "c@02:30 c@03:30");
    assert_eq!(list_stale_runs(&fixture).await, "");
    let error = plan_stale_rerun(&fixture.context, &["x*".into()], fixture.now).await.unwrap_err();
    assert!(error.to_string().contains("`x*` matches no task"), "{error}");
}

async fn child_that_was_running_is_stale_whatever_the_clocks_say(store: StoreKind) {
    let fixture = create_history(store, "a: cron = '0 * * * *'\nb: after = 'a'", "01:10").await;
    let (parent, child) = (fixture.rerun(&run_id("a", "01:00")).await, fixture.rerun(&run_id("b", "01:00")).await);
    fixture.take_run_ids().await;
    let succeed =
        |id: &str, hours| build_report(id, 0, 1, fixture.now + SignedDuration::from_hours(hours), success_event());
    for report in [succeed(&parent, -1), succeed(&child, 1)] {
        record_reports(&fixture.context, &[report], fixture.now).await.unwrap();
    }
    assert!(fixture.get_run(&child).await.is_stale());
    assert_eq!(list_stale_runs(&fixture).await, "b@01:00", "the superseded success is not listed");

    let repair = rerun_stale(&fixture, &[]).await.remove(0);
    record_reports(&fixture.context, &[succeed(&repair, -5)], fixture.now).await.unwrap();
    assert_eq!(list_stale_runs(&fixture).await, "");
}

async fn child_of_a_stale_parent_is_stale(store: StoreKind) {
    let mut fixture = create_history(store, CHAIN, "01:10").await;
    fixture.rerun(&run_id("a", "01:00")).await;
    fixture.complete_all().await;
    fixture.advance_to("01:30").await;
    assert_eq!(complete_runs(&fixture).await, "c@01:30");
    assert_eq!(list_stale_runs(&fixture).await, "b@01:00 c@01:30");
    rerun_stale(&fixture, &[]).await;
    assert_eq!(complete_runs(&fixture).await, "b@01:00 c@01:30");
    assert_eq!(list_stale_runs(&fixture).await, "");
}

async fn redrive_after_the_change_is_fresh_unless_it_had_committed(store: StoreKind) {
    for is_duplicate in [false, true] {
        let mut fixture =
            create_history(store, "a: cron = '0 * * * *'\nc: cron = '30 * * * *', after = 'a'", "01:10").await;
        fixture.advance_to("01:30").await;
        let child = fixture.take_run_ids().await.remove(0);
        fixture.report_event(&child, dead_event()).await;
        fixture.rerun(&run_id("a", "01:00")).await;
        fixture.complete_all().await;
        redrive_from_store(&fixture.context, std::slice::from_ref(&child), fixture.now).await.unwrap();
        fixture.report_event(&child, Event::Succeeded { result: RunResult::from_rows_affected(1), is_duplicate }).await;
        assert_eq!(fixture.get_run(&child).await.is_stale(), is_duplicate);
    }
}

async fn ready_child_waits_again_for_a_repeated_parent(store: StoreKind) {
    let mut fixture = create_history(store, "a: cron = '0 * * * *'\nb: after = 'a', delay = '5m'", "01:01").await;
    assert_eq!(fixture.list_states("b").await, [Delayed]);
    fixture.rerun(&run_id("a", "01:00")).await;
    fixture.advance_to("01:10").await;
    assert_eq!(complete_runs(&fixture).await, "a@01:00");
    fixture.advance_to("01:15").await;
    assert_eq!(complete_runs(&fixture).await, "b@01:00");
    assert_eq!(list_stale_runs(&fixture).await, "");
}

async fn running_total_waits_for_its_dead_predecessor(store: StoreKind) {
    let mut fixture = create_history(store, TOTAL, "02:10").await;
    fixture.advance_to("05:10").await;
    assert_eq!(fixture.take_run_ids().await, [run_id("total", "03:00")]);
    fixture.report_event(&run_id("total", "03:00"), dead_event()).await;
    assert_eq!(fixture.list_states("total").await, [Succeeded, Succeeded, Dead, Waiting, Waiting]);
    redrive_from_store(&fixture.context, &[run_id("total", "03:00")], fixture.now).await.unwrap();
    assert_eq!(complete_runs(&fixture).await, "total@03:00 total@04:00 total@05:00");
    assert_eq!(list_stale_runs(&fixture).await, "");
}

async fn running_total_is_stale_after_the_repeated_day(store: StoreKind) {
    let mut fixture =
        create_history(store, &format!("{TOTAL}, max_active = 9\nreport: after = 'total'"), "04:10").await;
    fixture.rerun(&run_id("total", "03:00")).await;
    fixture.complete_all().await;
    fixture.advance_to("05:10").await;
    fixture.complete_all().await;
    assert_eq!(list_stale_runs(&fixture).await, "report@03:00 report@04:00 report@05:00 total@04:00 total@05:00");
    rerun_stale(&fixture, &["total"]).await;
    assert_eq!(fixture.list_states("total").await.iter().filter(|state| **state == Waiting).count(), 1);
    rerun_stale(&fixture, &[]).await;
    fixture.complete_all().await;
    assert_eq!(list_stale_runs(&fixture).await, "");
}

async fn running_total_passes_over_times_that_misfire_skips(store: StoreKind) {
    let mut fixture = create_history(store, &format!("{TOTAL}, misfire = 'latest'"), "01:10").await;
    fixture.start_scheduler("04:10").await;
    assert_eq!(complete_runs(&fixture).await, "total@04:00");
    fixture.rerun(&run_id("total", "01:00")).await;
    fixture.complete_all().await;
    assert_eq!(list_stale_runs(&fixture).await, "total@04:00");
}

async fn running_total_resumes_when_a_cancelled_day_is_repaired(store: StoreKind) {
    let mut fixture = create_history(store, TOTAL, "01:10").await;
    fixture.advance_to("04:10").await;
    cancel_run(&fixture.context, &run_id("total", "02:00"), fixture.now).await.unwrap();
    assert_eq!(fixture.list_states("total").await, [Succeeded, Cancelled, Skipped, Skipped]);
    fixture.take_run_ids().await;
    fixture.backfill("total", "02:00", "02:00", 1, false).await;
    assert_eq!(complete_runs(&fixture).await, "total@02:00 total@03:00 total@04:00");
}

async fn task_that_is_not_restated_is_never_stale(store: StoreKind) {
    let tasks = "a: cron = '0 * * * *'\nclosed: after = 'a', restate = false\nlast: after = 'closed'";
    let fixture = create_history(store, tasks, "01:10").await;
    assert!(fixture.backfill("a", "01:00", "01:00", 1, true).await.warnings.is_empty());
    assert_eq!(complete_runs(&fixture).await, "a@01:00");
    assert_eq!(list_stale_runs(&fixture).await, "");
    fixture.rerun(&run_id("closed", "01:00")).await;
    fixture.complete_all().await;
    assert_eq!(list_stale_runs(&fixture).await, "last@01:00");
}

async fn stale_run_is_cleared_when_its_task_stops_being_restated(store: StoreKind) {
    let mut fixture = create_history(store, CHAIN, "01:40").await;
    fixture.rerun(&run_id("a", "01:00")).await;
    fixture.complete_all().await;
    assert_eq!(list_stale_runs(&fixture).await, "b@01:00 c@01:30");
    fixture.reload_tasks(&format!("{CHAIN}, restate = false")).await;
    assert_eq!(list_stale_runs(&fixture).await, "b@01:00");
}

async fn dead_stale_repair_is_replaced(store: StoreKind) {
    let fixture = create_history(store, CHAIN, "01:40").await;
    fixture.rerun(&run_id("a", "01:00")).await;
    fixture.complete_all().await;
    let repairs = rerun_stale(&fixture, &[]).await;
    assert_eq!(fixture.take_run_ids().await, repairs[..1]);
    fixture.report_event(&repairs[0], dead_event()).await;
    assert_eq!(list_stale_runs(&fixture).await, "b@01:00 c@01:30");
    let replacement = rerun_stale(&fixture, &[]).await.remove(0);
    assert_eq!(fixture.get_run(&replacement).await.receipt_key(), repairs[0]);
    assert_eq!(fixture.complete_all_ids().await, [replacement, repairs[1].clone()]);
    assert_eq!(list_stale_runs(&fixture).await, "");
}

async fn report_at_the_minimum_timestamp_is_recorded(store: StoreKind) {
    let tasks = "a: cron = '0 * * * *', depends_on_past = true\nb: after = 'a'\nc: cron = '0 0 * * *', after = 'a'";
    let fixture = Fixture::new(store, "12:00", tasks);
    for (id, time) in [("a@first", Timestamp::MIN), ("a@last", Timestamp::MAX)] {
        let report =
            Report { scheduled_for: Some(time), ..build_report(id, 0, 1, parse_time("12:00"), success_event()) };
        record_reports(&fixture.context, &[report], fixture.now).await.unwrap();
        assert_eq!(fixture.get_run(id).await.state, Succeeded);
    }
}

async fn window_follows_the_cron_of_its_time(store: StoreKind) {
    let format_tasks = |cron| format!("a: cron = '5 * * * *', max_active = 99\nc: cron = '{cron}', after = 'a'");
    let mut fixture = create_history(store, &format_tasks("30 * * * *"), "06:40").await;
    fixture.reload_tasks(&format_tasks("45 2 * * *")).await;
    fixture.advance_to("2027-02-11T03:00Z").await;
    fixture.complete_all().await;
    fixture.rerun(&run_id("a", "02:05")).await;
    fixture.complete_all().await;
    // The hourly run whose latest parent it was, and the first daily run, which covers the whole day.
    assert_eq!(list_stale_runs(&fixture).await, "c@02:30 c@02:45");
}
