//! Backfills of several tasks: `--downstream`, `--upstream`, `--changed`, `--except` and `--ignore-dependencies`.

use itertools::Itertools;
use sqlstamp_producer::commands::backfill::{BackfillRequest, BackfillResult, create_backfill, plan_backfill};
use sqlstamp_producer::commands::cancel::cancel_backfill;
use sqlstamp_producer::model::RunState::*;
use sqlstamp_producer::queries::backfills::get_backfill;
use sqlstamp_producer::queries::runs::{RunFilter, list_runs};
use sqlstamp_producer::template::Param;

use super::fixture::{Fixture, StoreKind, parse_time, run_id, success_event};
use super::stale_runs::{complete_runs, create_history, list_stale_runs};

test_on_both_stores!(
    downstream_repair_runs_as_a_graph,
    downstream_repair_follows_a_trailing_window_and_the_past,
    downstream_backfill_creates_the_runs_whose_windows_are_complete,
    excluded_and_unrestated_tasks_get_no_runs,
    repair_does_not_pass_through_an_unrestated_task,
    upstream_backfill_creates_what_the_runs_wait_for,
    changed_repeats_only_the_times_whose_sql_differs,
    repair_keeps_its_sql_until_the_scheduler_has_loaded_newer_settings,
    dependencies_outside_the_backfill_can_be_ignored,
    cancelling_a_backfill_cancels_all_of_its_tasks,
    conflicting_parameters_store_nothing,
    chain_longer_than_one_transaction_completes,
);

const DIAMOND: &str = "a: cron = '0 * * * *'\nleft: after = 'a'\nright: after = 'a'\nend: after = ['left', 'right']";

/// `tasks` is separated by spaces.
fn build_request(tasks: &str, from: &str, to: &str) -> BackfillRequest {
    let mut other_tasks = tasks.split(' ').map(str::to_owned).collect_vec();
    let (from, to) = (parse_time(from).to_string(), parse_time(to).to_string());
    BackfillRequest { task: other_tasks.remove(0), other_tasks, from, to, ..BackfillRequest::default() }
}

fn build_repair_request(tasks: &str, from: &str, to: &str) -> BackfillRequest {
    BackfillRequest { rerun: true, downstream: true, ..build_request(tasks, from, to) }
}

async fn submit_backfill(fixture: &Fixture, request: BackfillRequest) -> BackfillResult {
    let plan = plan_backfill(&fixture.context, request, fixture.now).unwrap();
    create_backfill(&fixture.context, &plan, fixture.now).await.unwrap()
}

fn format_counts(result: &BackfillResult) -> String {
    result.created_counts.iter().map(|(task, count)| format!("{task}={count}")).join(" ")
}

async fn downstream_repair_runs_as_a_graph(store: StoreKind) {
    let fixture = create_history(store, DIAMOND, "03:10").await;
    let result = submit_backfill(&fixture, build_repair_request("a", "01:00", "02:00")).await;
    assert_eq!((format_counts(&result), &result.warnings), ("a=2 end=2 left=2 right=2".into(), &Vec::new()));
    let mut waves = Vec::new();
    while let ids @ [_, ..] = &fixture.take_run_ids().await[..] {
        waves.push(ids.iter().map(|id| id.split('@').next().unwrap()).sorted().join(" "));
        for id in ids {
            fixture.report_event(id, success_event()).await;
        }
    }
    assert_eq!(waves, ["a", "a left right", "end left right", "end"]);
    assert_eq!(list_stale_runs(&fixture).await, "");
    let filter = RunFilter { backfill: result.number, ..RunFilter::default() };
    assert_eq!(list_runs(&fixture.context, &filter, None, 100).await.unwrap().runs.len(), 8);
    assert_eq!(get_backfill(&fixture.context, result.number.unwrap()).await.unwrap().runs.to_string(), "8 succeeded");
}

async fn downstream_repair_follows_a_trailing_window_and_the_past(store: StoreKind) {
    let tasks = "a: cron = '0 * * * *'
        sum: after = [{ task = 'a', window = '3h' }]
        total: after = 'a', depends_on_past = true";
    let fixture = create_history(store, tasks, "06:10").await;
    let result = submit_backfill(&fixture, build_repair_request("a", "02:00", "02:00")).await;
    assert_eq!(format_counts(&result), "a=1 sum=3 total=5");
    fixture.complete_all().await;
    assert_eq!(list_stale_runs(&fixture).await, "");
}

async fn downstream_backfill_creates_the_runs_whose_windows_are_complete(store: StoreKind) {
    let tasks = "hour: cron = '0 * * * *', max_active = 99
        day: cron = '30 2 * * *', after = [{ task = 'hour', window = 'previous_day' }]";
    let fixture = Fixture::new(store, "12:00", tasks);
    let request =
        BackfillRequest { downstream: true, ..build_request("hour", "2027-01-01T01:00Z", "2027-01-03T05:00Z") };
    let result = submit_backfill(&fixture, request.clone()).await;
    assert_eq!(format_counts(&result), "day=2 hour=53");
    assert!(result.warnings[0].contains("will not be created, because `hour` has no run for 2027-01-03T06:00:00Z"));
    fixture.complete_all().await;
    assert_eq!(fixture.list_states("day").await, [Succeeded; 2]);
    assert_eq!(submit_backfill(&fixture, request).await.number, None, "the same command has nothing left to do");
}

async fn excluded_and_unrestated_tasks_get_no_runs(store: StoreKind) {
    let tasks = "a: cron = '0 * * * *'\nb: after = 'a'\nnotice: after = 'b', restate = false
        export_csv: after = 'b'\nupload: after = 'export_csv'";
    let fixture = create_history(store, tasks, "01:10").await;
    let request = BackfillRequest { except: vec!["export_*".into()], ..build_repair_request("a", "00:00", "01:00") };
    let result = submit_backfill(&fixture, request.clone()).await;
    assert!(result.warnings[0].contains("1 of `export_csv`"), "{:?}", result.warnings);
    assert_eq!(complete_runs(&fixture).await.split(' ').sorted().join(" "), "a@00:00 a@01:00 b@00:00 b@01:00");
    assert_eq!(list_stale_runs(&fixture).await, "export_csv@01:00 upload@01:00");

    let misspelled = BackfillRequest { except: vec!["notise".into()], ..request };
    let error = plan_backfill(&fixture.context, misspelled, fixture.now).unwrap_err().to_string();
    assert!(error.contains("matches no task; did you mean `notice`?"), "{error}");
}

async fn repair_does_not_pass_through_an_unrestated_task(store: StoreKind) {
    let tasks = "a: cron = '0 * * * *'\nclosed: after = 'a', restate = false\ninvoice: after = 'closed'
        both: after = ['a', 'closed']";
    let fixture = create_history(store, tasks, "01:10").await;
    let result = submit_backfill(&fixture, build_repair_request("a", "01:00", "01:00")).await;
    assert_eq!(format_counts(&result), "a=1 both=1");
    assert_eq!(complete_runs(&fixture).await, "a@01:00 both@01:00");
}

async fn upstream_backfill_creates_what_the_runs_wait_for(store: StoreKind) {
    let tasks = "hour: cron = '5 * * * *', max_active = 99\nclean: after = 'hour', max_active = 99
        week: cron = '0 1 * * MON'
        day: cron = '30 2 * * *', after = [{ task = 'clean', window = 'previous_day' }, 'week']";
    let fixture = Fixture::new(store, "12:00", tasks);
    let request = BackfillRequest { upstream: true, ..build_request("day", "2027-01-06T00:00Z", "2027-01-08T00:00Z") };
    let result = submit_backfill(&fixture, request).await;
    assert_eq!((format_counts(&result), result.warnings), ("clean=48 day=2 hour=48 week=1".into(), Vec::new()));
    fixture.complete_all().await;
    assert_eq!(fixture.list_states("day").await, [Succeeded; 2]);
}

async fn changed_repeats_only_the_times_whose_sql_differs(store: StoreKind) {
    let format_tasks = |sql| format!("a: cron = '0 * * * *'\nb: after = 'a', sql = '{sql}'\nc: after = 'b'");
    let mut fixture = create_history(store, &format_tasks("select 1"), "02:10").await;
    fixture.reload_tasks(&format_tasks("select 2")).await;
    fixture.advance_to("03:10").await;
    fixture.complete_all().await;
    let request = BackfillRequest { changed: true, downstream: true, ..build_request("a b", "01:00", "03:00") };
    assert_eq!(format_counts(&submit_backfill(&fixture, request.clone()).await), "b=2 c=2");
    fixture.complete_all().await;
    assert_eq!(submit_backfill(&fixture, request).await.number, None);
    assert_eq!(list_stale_runs(&fixture).await, "");
}

async fn repair_keeps_its_sql_until_the_scheduler_has_loaded_newer_settings(store: StoreKind) {
    let format_tasks = |sql| format!("t: cron = '0 * * * *', depends_on_past = true, sql = '{sql}'");
    let mut fixture = create_history(store, &format_tasks("select 1"), "03:10").await;
    fixture.reload_tasks(&format_tasks("select 1")).await;
    fixture.now = parse_time("03:20");
    let command_line = fixture.open_second_context("one", &format_tasks("select 2"));
    let plan = plan_backfill(&command_line, build_repair_request("t", "01:00", "03:00"), fixture.now).unwrap();
    create_backfill(&command_line, &plan, fixture.now).await.unwrap();
    let first = fixture.take_messages().await.remove(0);
    fixture.report_event(&first.id, success_event()).await;
    fixture.now = parse_time("03:30");
    fixture.reload_tasks(&format_tasks("select 3")).await;
    let messages = [first].into_iter().chain(fixture.complete_all().await).collect_vec();
    assert_eq!(
        messages.iter().filter_map(|message| message.payload.sql()).collect_vec(),
        ["select 2", "select 2", "select 3"]
    );
}

async fn dependencies_outside_the_backfill_can_be_ignored(store: StoreKind) {
    let tasks = "a: cron = '0 * * * *'\nb: after = 'a', depends_on_past = true\nc: cron = '30 * * * *', after = 'b'";
    let fixture = Fixture::new(store, "12:00", tasks);
    let blocked = submit_backfill(&fixture, build_request("b", "09:00", "09:00")).await;
    assert!(blocked.warnings[0].contains("will wait, because `a` has no run for 2027-02-10T09:00:00Z"));
    let parallel = 5.try_into().ok();
    let request = BackfillRequest { ignore_dependencies: true, parallel, ..build_request("c b", "01:00", "02:30") };
    assert!(submit_backfill(&fixture, request).await.warnings.is_empty());
    assert_eq!(complete_runs(&fixture).await, "b@01:00 b@02:00 c@01:30 c@02:30");
}

async fn cancelling_a_backfill_cancels_all_of_its_tasks(store: StoreKind) {
    let fixture = create_history(store, DIAMOND, "02:10").await;
    let number = submit_backfill(&fixture, build_repair_request("a", "01:00", "02:00")).await.number.unwrap();
    assert_eq!(cancel_backfill(&fixture.context, number, fixture.now).await.unwrap(), 7);
    assert_eq!(complete_runs(&fixture).await, "a@01:00");
    assert_eq!(list_stale_runs(&fixture).await, "end@01:00 left@01:00 right@01:00");
}

async fn conflicting_parameters_store_nothing(store: StoreKind) {
    let fixture =
        Fixture::new(store, "12:00", "t: cron = '* * * * * ?', sql = 'select ${shop}', params = { shop = 1 }");
    fixture.trigger("t", "03:00").await;
    let request = BackfillRequest {
        params: [Param::parse_assignment("shop=2").unwrap()].into(),
        ..build_request("t", "01:00", "03:00")
    };
    let plan = plan_backfill(&fixture.context, request, fixture.now).unwrap();
    let error = create_backfill(&fixture.context, &plan, fixture.now).await.unwrap_err().to_string();
    assert!(error.contains(&run_id("t", "03:00")) && error.contains("another value of `shop`"), "{error}");
    assert_eq!(fixture.list_runs("t").await.len(), 1);
}

async fn chain_longer_than_one_transaction_completes(store: StoreKind) {
    let fixture = Fixture::new(store, "12:00", "a: cron = '* * * * * ?'\nb: after = 'a'");
    let request =
        BackfillRequest { downstream: true, parallel: 5000.try_into().ok(), ..build_request("a", "01:00", "01:42") };
    let result = submit_backfill(&fixture, request).await;
    assert_eq!(format_counts(&result), "a=2521 b=2521");
    assert_eq!(fixture.complete_all().await.len(), 2 * 2521);
}
