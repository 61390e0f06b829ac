//! Recording, listing and pruning run history.

use std::assert_matches;

use shared::protocol::report::{Event, Report, ResultSet, RunResult};
use sqlstamp_producer::Error;
use sqlstamp_producer::engine::reports::record_reports;
use sqlstamp_producer::model::RunOrigin;
use sqlstamp_producer::model::RunState::*;
use sqlstamp_producer::queries::runs::{RunFilter, count_runs, get_run, list_runs};
use sqlstamp_producer::queries::task_health::get_task_health;
use sqlstamp_producer::queries::tasks::{list_task_keys, list_tasks};
use sqlstamp_producer::scheduler::pruner::prune_history;

use super::fixture::{Fixture, StoreKind, build_report, dead_event, parse_time, run_id, success_event};

test_on_both_stores!(
    reports_create_external_runs,
    pages_list_each_matching_run_once,
    task_status_includes_recent_runs,
    task_keys_are_paginated,
    run_id_accepts_a_date_or_a_local_time,
    expired_runs_are_pruned,
);

async fn reports_create_external_runs(store: StoreKind) {
    let fixture = Fixture::new(store, "12:00", "");
    let rows = ResultSet {
        columns: vec!["茶".into()],
        rows: vec![vec![Some("a\0'b".into())], vec![None]],
        total_row_count: 2,
        is_truncated: false,
    };
    let build_result = |result_set| RunResult { result_set, ..RunResult::default() };
    let body = r#"{ "id": "out@side", "task": "out", "datasource": "db", "sql": "select 1" }"#;
    let reports = [
        build_report(
            "out@side",
            0,
            2,
            fixture.now,
            Event::Succeeded { result: build_result(Some(rows.clone())), is_duplicate: false },
        ),
        build_report("bad\0@id", 0, 1, fixture.now, success_event()),
        Report {
            body: Some(body.into()),
            ..build_report("out@side", 0, 1, fixture.now, Event::Dead { error: "\0".repeat(99_999) })
        },
        build_report(
            "out@side",
            0,
            2,
            fixture.now,
            Event::Succeeded { result: build_result(Some(ResultSet::default())), is_duplicate: true },
        ),
    ];
    for report in reports {
        record_reports(&fixture.context, &[report], fixture.now).await.unwrap();
    }
    let detail = get_run(&fixture.context, "out@side").await.unwrap();
    assert_eq!(
        (detail.run.state, detail.run.origin, detail.run.declared_scheduled_for()),
        (Succeeded, RunOrigin::External, None)
    );
    assert_eq!((detail.run.result, detail.body.as_deref()), (Some(rows), Some(body)));
    assert_eq!(count_runs(&fixture.context).await.unwrap().total(), 1);
    assert_matches!(get_run(&fixture.context, "bad\0@id").await.unwrap_err(), Error::NotFound(_));
}

async fn pages_list_each_matching_run_once(store: StoreKind) {
    let mut fixture = Fixture::with_scheduler(store, "10:30", "t: cron = '0 * * * *'\nu: cron = '0 12 * * *'").await;
    fixture.advance_to("13:00").await;
    fixture.backfill("t", "01:00", "05:00", 1, false).await;
    fixture.complete_all().await;
    fixture.backfill("t", "04:00", "08:00", 1, true).await;
    let list_hours = async |filter: RunFilter| {
        let (mut hours, mut after) = (Vec::new(), None);
        loop {
            let page = list_runs(&fixture.context, &filter, after.as_deref(), 2).await.unwrap();
            hours.extend(page.runs.iter().map(|run| run.scheduled_for.duration_since(parse_time("00:00")).as_hours()));
            match page.next_cursor {
                None => return hours,
                next => after = next,
            }
        }
    };
    let task_filter = || RunFilter { task: Some("t".into()), ..RunFilter::default() };
    assert_eq!(list_hours(RunFilter::default()).await, [8, 7, 6, 5, 4, 5, 4, 3, 2, 1, 13, 12, 12, 11]);
    assert_eq!(list_hours(RunFilter { state: Some(Ready), ..RunFilter::default() }).await, [8, 7, 6, 5]);
    assert_eq!(list_hours(task_filter()).await, [13, 12, 11, 8, 7, 6, 5, 5, 4, 4, 3, 2, 1]);
    assert_eq!(list_hours(RunFilter { state: Some(Succeeded), ..task_filter() }).await, [13, 12, 11, 5, 4, 3, 2, 1]);
    assert_eq!(
        list_hours(RunFilter { from: Some(parse_time("03:00")), to: Some(parse_time("05:00")), ..task_filter() }).await,
        [5, 5, 4, 4, 3]
    );
    assert_eq!(list_hours(RunFilter { backfill: Some(2), ..RunFilter::default() }).await, [8, 7, 6, 5, 4]);
    assert!(list_runs(&fixture.context, &task_filter(), Some("nonsense"), 2).await.is_err());
}

async fn task_status_includes_recent_runs(store: StoreKind) {
    let mut fixture =
        Fixture::with_scheduler(store, "00:30", "t: cron = '0 * * * *'\nu: cron = '0 2 * * *'\nv: enabled = false")
            .await;
    fixture.advance_to("04:30").await;
    let tasks = list_tasks(&fixture.context, None, 2, fixture.now).await.unwrap();
    let recent: Vec<Vec<&str>> =
        tasks.iter().map(|task| task.recent_runs.iter().map(|run| &*run.id).collect()).collect();
    assert_eq!(recent, [vec![run_id("t", "04:00"), run_id("t", "03:00")], vec![run_id("u", "02:00")], vec![]]);
    assert_eq!(
        (tasks[0].counts.to_string(), tasks[0].next_fire_time),
        ("3 ready, 1 queued".into(), Some(parse_time("05:00")))
    );
    assert_eq!(tasks[2].state().as_str(), "disabled");
    assert_matches!(get_task_health(&fixture.context, "w", fixture.now).await.unwrap_err(), Error::NotFound(_));
}

async fn task_keys_are_paginated(store: StoreKind) {
    let mut fixture = Fixture::new(store, "12:00", "b: enabled = true\nd: enabled = true\nZ: enabled = true");
    fixture.trigger("b d", "11:00").await;
    record_reports(&fixture.context, &[build_report("a@outside", 0, 1, fixture.now, success_event())], fixture.now)
        .await
        .unwrap();
    fixture.reload_tasks("Z: enabled = true\nb: enabled = true\nc: cron = 'broken'\ne: enabled = true").await;
    for (after, page) in [("", "Z a"), ("a", "b c"), ("c", "d e"), ("d\0", "e"), ("e", "")] {
        assert_eq!(Vec::from_iter(list_task_keys(&fixture.context, after, 2).await.unwrap()).join(" "), page);
    }
    let statuses = list_tasks(&fixture.context, Some(&["d", "c", "absent", "\0"]), 1, fixture.now).await.unwrap();
    assert_eq!(
        Vec::from_iter(statuses.iter().map(|task| (task.state().as_str(), task.recent_runs.len()))),
        [("broken", 0), ("undefined", 1)]
    );
}

async fn expired_runs_are_pruned(store: StoreKind) {
    let mut fixture = Fixture::new(store, "12:00", "t: cron = '0 * * * *'\n[history]\nkeep = '7d'");
    fixture.backfill("t", "01:00", "03:00", 3, false).await;
    fixture.report_event(&run_id("t", "01:00"), success_event()).await;
    fixture.report_event(&run_id("t", "02:00"), dead_event()).await;
    assert_eq!(prune_history(&fixture.context, parse_time("2027-02-17T11:59Z")).await.unwrap(), 0);
    assert_eq!(prune_history(&fixture.context, parse_time("2027-02-17T12:01Z")).await.unwrap(), 1);
    assert_eq!(fixture.list_states("t").await, [Dead, Queued], "a dead run stays while it can be redriven");
    for mistyped in ["keep = '7 dais'", "kep = 'forever'", "keep = 'forever'"] {
        fixture.reload_tasks(&format!("t: cron = '0 * * * *'\n[history]\n{mistyped}")).await;
        assert_eq!(prune_history(&fixture.context, parse_time("2030-01-01T00:00Z")).await.unwrap(), 0);
    }
    fixture.reload_tasks("t: cron = '0 * * * *'").await;
    assert_eq!(prune_history(&fixture.context, parse_time("2027-05-12T00:00Z")).await.unwrap(), 1);
    assert_eq!(prune_history(&fixture.context, parse_time("2027-05-12T00:00Z")).await.unwrap(), 0);
    assert_eq!(count_runs(&fixture.context).await.unwrap().to_string(), "1 queued");
    assert_eq!(fixture.connect_to_store().query_rows("select seq from sqlstamp_bodies").len(), 1);
}

async fn run_id_accepts_a_date_or_a_local_time(store: StoreKind) {
    let fixture = Fixture::new(store, "12:00", "daily: cron = '0 6 * * *', timezone = 'Asia/Shanghai'");
    fixture.trigger("daily", "2027-01-04T22:00Z").await;
    for id in ["daily@2027-01-05", "daily@2027-01-05T06:00"] {
        assert_eq!(get_run(&fixture.context, id).await.unwrap().run.id, "daily@2027-01-04T22:00:00Z", "{id}");
    }
    assert_matches!(get_run(&fixture.context, "daily@2027-01-06").await.err(), Some(Error::NotFound(_)));
}
