//! Planning, creating and cancelling backfills.

use shared::broker::{Queue, QueueName};
use shared::protocol::report::Report;
use sqlstamp_producer::commands::backfill::{BackfillRequest, plan_backfill, preview_backfill};
use sqlstamp_producer::commands::cancel::cancel_backfill;
use sqlstamp_producer::engine::reports::record_reports;
use sqlstamp_producer::model::RunState::*;
use sqlstamp_producer::queries::backfills::{get_backfill, list_backfills};
use sqlstamp_producer::queries::runs::count_runs;
use sqlstamp_producer::queries::task_health::get_task_health;

use super::fixture::{Fixture, StoreKind, build_report, dead_event, parse_time, run_id, success_event};

test_on_both_stores!(
    backfill_renders_the_same_sql_as_the_live_run,
    backfill_skips_succeeded_and_active_runs,
    backfill_obeys_parallel_and_does_not_block_live_runs,
    backfill_release_rate_follows_queue_latency,
    backfill_publishes_its_first_runs_if_no_scheduler_is_running,
    invalid_range_is_rejected,
    end_date_means_its_only_fire_time,
    runs_of_a_removed_task_state_the_reason,
    backfill_excludes_future_fire_times,
);

async fn backfill_renders_the_same_sql_as_the_live_run(store: StoreKind) {
    let sql = "select now(), {@date-1}, {@window_start}, {@window_end}, $[yyyyMMddHH-1/24]";
    let task = format!("t: cron = '10 * * * *', timezone = 'Asia/Shanghai', sql = '{sql}'");
    let mut fixture = Fixture::with_scheduler(store, "2027-02-10T00:00+08:00", &task).await;
    fixture.advance_to("2027-02-10T00:20+08:00").await;
    let live = fixture.complete_all().await.remove(0);
    fixture.now = parse_time("2027-03-01T07:00Z");
    fixture.backfill("t", "2027-02-10T00:10+08:00", "2027-02-10T00:10+08:00", 1, true).await;
    let backfilled = fixture.complete_all().await.remove(0);
    assert_eq!(backfilled.payload.sql().unwrap(), live.payload.sql().unwrap());
    assert_ne!(backfilled.id, live.id);
}

async fn backfill_skips_succeeded_and_active_runs(store: StoreKind) {
    let fixture = Fixture::new(store, "12:00", "t: cron = '0 * * * *'");
    for at in ["01:00", "02:00", "03:00"] {
        fixture.trigger("t", at).await;
    }
    fixture.take_run_ids().await;
    fixture.report_event(&run_id("t", "01:00"), success_event()).await;
    fixture.report_event(&run_id("t", "02:00"), dead_event()).await;
    let request = BackfillRequest {
        task: "t".into(),
        from: "2027-02-10 01:00".into(),
        to: "2027-02-10 04:00".into(),
        ..BackfillRequest::default()
    };
    let plan = plan_backfill(&fixture.context, request, fixture.now).unwrap();
    let preview = preview_backfill(&fixture.context, &plan, fixture.now).await.unwrap();
    let preview: Vec<_> = preview.iter_runs().map(|(_, planned)| (planned.existing_state, planned.will_run)).collect();
    assert_eq!(preview, [(Some(Succeeded), false), (Some(Dead), true), (Some(Queued), false), (None, true)]);
    assert_eq!(fixture.backfill("t", "01:00", "04:00", 1, false).await.created_count, 2);
    let times: Vec<_> = fixture.complete_all().await.iter().map(|run| run.scheduled_for.unwrap()).collect();
    assert_eq!(times, [parse_time("02:00"), parse_time("04:00")]);
    assert_eq!(fixture.backfill("t", "01:00", "04:00", 1, false).await.number, None);
    assert_eq!(fixture.backfill("t", "01:00", "04:00", 1, true).await.created_count, 3);
}

async fn backfill_obeys_parallel_and_does_not_block_live_runs(store: StoreKind) {
    let mut fixture = Fixture::with_scheduler(store, "12:30", "t: cron = '0 * * * *'").await;
    let number = fixture.backfill("t", "01:00", "09:00", 2, false).await.number.unwrap();
    fixture.advance_to("13:00").await;
    assert_eq!(fixture.take_run_ids().await, ["01:00", "02:00", "13:00"].map(|at| run_id("t", at)));
    fixture.report_event(&run_id("t", "02:00"), success_event()).await;
    assert_eq!(fixture.take_run_ids().await, [run_id("t", "03:00")]);
    assert_eq!(
        get_backfill(&fixture.context, number).await.unwrap().runs.to_string(),
        "6 ready, 2 queued, 1 succeeded"
    );
    assert_eq!(cancel_backfill(&fixture.context, number, fixture.now).await.unwrap(), 6);
    fixture.report_event(&run_id("t", "01:00"), success_event()).await;
    assert_eq!(fixture.take_run_ids().await.len(), 0);
    assert_eq!(
        list_backfills(&fixture.context, 10).await.unwrap()[0].runs.to_string(),
        "1 queued, 2 succeeded, 6 cancelled"
    );
}

async fn backfill_release_rate_follows_queue_latency(store: StoreKind) {
    let mut fixture = Fixture::new(store, "12:00", "t: cron = '* * * * * ?'");
    count_runs(&fixture.context).await.unwrap();
    let fake_heartbeat =
        format!("update sqlstamp_projects set recorder_seen_at = {}", parse_time("23:00").as_microsecond());
    fixture.connect_to_store().execute(&fake_heartbeat);
    fixture.backfill("t", "00:00:01", "00:10", 10_000, false).await;
    let mut batch_sizes = Vec::new();
    for end in ["12:00", "12:00", "12:00:01", "12:00:30", "12:01"] {
        let ids = fixture.take_run_ids().await;
        fixture.now = parse_time(end);
        let reports: Vec<Report> = ids.iter().map(|id| build_report(id, 0, 1, fixture.now, success_event())).collect();
        record_reports(&fixture.context, &reports, fixture.now).await.unwrap();
        batch_sizes.push(ids.len());
    }
    assert_eq!(batch_sizes, [32, 64, 128, 128, 32]);
}

async fn backfill_publishes_its_first_runs_if_no_scheduler_is_running(store: StoreKind) {
    let fixture = Fixture::new(store, "12:00", "t: cron = '0 * * * *'");
    let result = fixture.backfill("t", "01:00", "05:00", 2, false).await;
    assert_eq!((result.is_scheduler_running, result.publish_error), (false, None));
    let depth = fixture.context.broker().unwrap().get_depth(&Queue::Work(QueueName::default())).await.unwrap();
    assert_eq!(depth.ready, 2);
}

async fn invalid_range_is_rejected(store: StoreKind) {
    let fixture = Fixture::new(store, "12:00", "t: cron = '0 3 * * *'\nmanual: timeout = '1m'");
    for (task, from, to, expected) in [
        ("manual", "2027-01-01", "2027-01-02", "no schedule"),
        ("t", "2027-01-02", "2027-01-01", "before it starts"),
        ("t", "2027-01-01", "2027-01-01 00:00", "the next is 2027-01-01T03:00"),
        ("t", "yesterday", "2027-01-01", "is not a time"),
    ] {
        let request =
            BackfillRequest { task: task.into(), from: from.into(), to: to.into(), ..BackfillRequest::default() };
        let error = plan_backfill(&fixture.context, request, fixture.now).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

async fn backfill_excludes_future_fire_times(store: StoreKind) {
    let mut fixture = Fixture::with_scheduler(store, "12:30", "t: cron = '0 * * * *'").await;
    assert_eq!(fixture.backfill("t", "11:00", "23:00", 5, false).await.created_count, 2);
    assert_eq!(fixture.complete_all_ids().await, [run_id("t", "11:00"), run_id("t", "12:00")]);
    fixture.advance_to("13:00").await;
    assert_eq!(fixture.complete_all_ids().await, [run_id("t", "13:00")]);
}

async fn end_date_means_its_only_fire_time(store: StoreKind) {
    let tasks = "daily: cron = '0 2 * * *', timezone = 'Asia/Shanghai'\nhourly: cron = '0 * * * *'";
    let fixture = Fixture::new(store, "12:00", tasks);
    for (task, to, count) in [("daily", "2027-01-31", 31), ("daily", "2027-01-01", 1), ("hourly", "2027-01-02", 25)] {
        let request = BackfillRequest {
            task: task.into(),
            from: "2027-01-01".into(),
            to: to.into(),
            ..BackfillRequest::default()
        };
        assert_eq!(plan_backfill(&fixture.context, request, fixture.now).unwrap().fire_times.len(), count);
    }
}

async fn runs_of_a_removed_task_state_the_reason(store: StoreKind) {
    let mut fixture = Fixture::new(store, "12:30", "t: cron = '0 * * * *'");
    fixture.backfill("t", "01:00", "03:00", 1, false).await;
    fixture.reload_tasks("renamed: cron = '0 * * * *'").await;
    assert_eq!(fixture.complete_all_ids().await, [run_id("t", "01:00")]);
    let reasons = [fixture.list_runs("t").await.remove(1).reason, fixture.get_run(&run_id("t", "03:00")).await.reason];
    assert!(reasons.iter().all(|reason| reason.as_ref().is_some_and(|reason| reason.contains("no longer defined"))));
    let health = get_task_health(&fixture.context, "t", parse_time("12:40")).await.unwrap();
    assert_eq!((health.status.orphaned_run_count(), health.issues.len()), (2, 1));
    fixture.reload_tasks("t: cron = '0 * * * *'").await;
    assert_eq!(
        (fixture.get_run(&run_id("t", "03:00")).await.reason, fixture.complete_all_ids().await.len()),
        (None, 2)
    );
}

/// Through any other index, each release would read all the runs released before it.
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_uses_the_concurrency_group_index_after_analyze() {
    let mut fixture = Fixture::new(StoreKind::Postgres, "12:30", "t: cron = '* * * * * ?'");
    fixture.backfill("t", "01:00", "01:10", 100, false).await;
    let mut session = fixture.connect_to_store();
    session.execute("analyze");
    assert_eq!(fixture.complete_all().await.len(), 601);
    // A connection that ends flushes its statistics.
    fixture.context = fixture.open_second_context("one", "");
    let usage_query =
        "select idx_tup_fetch > 500 from pg_stat_user_indexes where indexrelname = 'sqlstamp_runs_by_line'";
    let is_used = async || session.query_rows(&format!("select 1 where ({usage_query})")).len() == 1;
    testkit::wait_until_async("the index to be used", is_used).await;
}
