//! `renamed_from`.

use shared::protocol::report::{Event, RunResult};
use shared::protocol::watermark::{Watermark, WatermarkType};
use sqlstamp_producer::commands::pause::{pause_task, resume_task};
use sqlstamp_producer::engine::reports::record_reports;
use sqlstamp_producer::engine::task_history::{check_former_keys, load_task_history};
use sqlstamp_producer::model::RunState::*;
use sqlstamp_producer::queries::dead_letters::{DeadLetterFilter, count_dead_runs};
use sqlstamp_producer::queries::tasks::list_tasks;
use sqlstamp_producer::scheduler::pruner::prune_history;

use super::fixture::{Fixture, StoreKind, build_report, dead_event, parse_time, run_id, success_event};
use super::schedule_history::{WINDOW_SQL, assert_windows_tile};

test_on_both_stores!(
    renamed_task_takes_over_runs_cursor_and_reports,
    renamed_task_takes_over_pause_and_watermark,
    pruned_times_keep_the_receipts_of_their_former_keys,
    command_applies_a_rename_without_a_scheduler,
    rename_that_is_declared_late_merges_both_histories,
    mistakes_in_renamed_from_are_reported,
);

const OLD_TASK: &str = "old: cron = '0 * * * *'";
const NEW_TASK: &str = "new: cron = '0 * * * *', renamed_from = 'old'";

async fn renamed_task_takes_over_runs_cursor_and_reports(store: StoreKind) {
    let mut fixture = Fixture::with_scheduler(store, "00:30", &format!("{OLD_TASK}\nchild: after = 'old'")).await;
    fixture.advance_to("03:30").await;
    fixture.report_event(&fixture.take_run_ids().await[0], dead_event()).await;
    let in_flight_id = fixture.take_run_ids().await.remove(0);
    fixture.now = parse_time("04:30");
    fixture.reload_tasks(&format!("{NEW_TASK}\nchild: after = 'new'")).await;
    assert!(fixture.take_run_ids().await.is_empty(), "the run in progress keeps its slot of `max_active`");
    let reports = [&*in_flight_id, "old@external"].map(|id| build_report(id, 0, 1, fixture.now, success_event()));
    record_reports(&fixture.context, &reports, fixture.now).await.unwrap();
    fixture.complete_all().await;

    assert_eq!(fixture.list_states("new").await, [Dead, Succeeded, Succeeded, Succeeded, Succeeded]);
    assert_eq!(fixture.list_states("child").await[..4], [Waiting, Succeeded, Succeeded, Succeeded]);
    let statuses = list_tasks(&fixture.context, None, 0, fixture.now).await.unwrap();
    assert_eq!(statuses.iter().map(|status| &status.key).collect::<Vec<_>>(), ["child", "new"]);
    assert_eq!(statuses[1].counts.to_string(), "4 succeeded, 1 dead");
    let filter = DeadLetterFilter { task: Some("new".into()), ..DeadLetterFilter::default() };
    assert_eq!(count_dead_runs(&fixture.context, &filter).await.unwrap(), 1);

    assert_eq!(fixture.backfill("new", "01:00", "04:00", 1, false).await.created_count, 1);
    assert_eq!(fixture.complete_all().await[0].receipt_key(), run_id("old", "01:00"));
}

async fn renamed_task_takes_over_pause_and_watermark(store: StoreKind) {
    let settings = "kind = 'sync', sql = 'select {@watermark}', into = { datasource = 'db', table = 't', key = 'id' }, \
        watermark = { columns = ['at'], start = '2020-01-01 00:00:00', lookback = '0s' }";
    let mut fixture = Fixture::with_scheduler(store, "00:30", &format!("{OLD_TASK}, {settings}")).await;
    fixture.advance_to("01:30").await;
    let watermark = Some(Watermark { value_type: WatermarkType::Time, value: "2027-02-10 00:03:00".into() });
    let event = Event::Succeeded { result: RunResult { watermark, ..RunResult::default() }, is_duplicate: false };
    fixture.report_event(&fixture.take_run_ids().await[0], event).await;
    pause_task(&fixture.context, "old", fixture.now).await.unwrap();
    fixture.reload_tasks(&format!("{NEW_TASK}, {settings}")).await;
    fixture.advance_to("02:30").await;
    assert!(resume_task(&fixture.context, "new", fixture.now).await.unwrap());
    fixture.advance_to("03:00").await;
    assert_eq!(fixture.complete_all().await[0].payload.sql().unwrap(), "select '2027-02-10 00:03:00'");
    assert_eq!(fixture.list_states("new").await, [Succeeded, Skipped, Succeeded]);
}

async fn pruned_times_keep_the_receipts_of_their_former_keys(store: StoreKind) {
    let mut fixture = Fixture::with_scheduler(store, "00:30", OLD_TASK).await;
    let mut receipt_keys = Vec::new();
    let third_task = "third: cron = '0 * * * *'";
    for (time, tasks) in
        [("01:30", NEW_TASK), ("02:30", &format!("{third_task}, renamed_from = 'new'")), ("03:30", third_task)]
    {
        fixture.advance_to(time).await;
        receipt_keys.extend(fixture.complete_all_ids().await);
        while prune_history(&fixture.context, parse_time("2028-01-01T00:00Z")).await.unwrap() > 0 {}
        fixture.reload_tasks(tasks).await;
    }
    assert_eq!(receipt_keys, [run_id("old", "01:00"), run_id("new", "02:00"), run_id("third", "03:00")]);
    fixture.backfill("third", "01:00", "03:00", 1, false).await;
    let messages = fixture.complete_all().await;
    assert_eq!(messages.iter().map(|message| message.receipt_key()).collect::<Vec<_>>(), receipt_keys);
}

async fn command_applies_a_rename_without_a_scheduler(store: StoreKind) {
    let mut fixture = Fixture::new(store, "03:30", OLD_TASK);
    fixture.backfill("old", "01:00", "03:00", 1, false).await;
    fixture.complete_all().await;
    fixture.context = fixture.open_second_context("one", NEW_TASK);
    load_task_history(&fixture.context, fixture.now).await.unwrap();
    assert_eq!(fixture.list_states("new").await, [Succeeded; 3]);
    assert_eq!(fixture.backfill("new", "01:00", "03:00", 1, false).await.created_count, 0);
    assert_eq!(
        fixture.try_trigger("old", None, &[]).await.unwrap_err().to_string(),
        "the task `old` was renamed to `new`"
    );
}

async fn rename_that_is_declared_late_merges_both_histories(store: StoreKind) {
    let get_hint = |fixture: &Fixture| fixture.context.definitions().require_task("new").unwrap().format_rename_hint();
    let mut fixture = Fixture::with_scheduler(store, "00:30", &format!("{OLD_TASK}, {WINDOW_SQL}")).await;
    fixture.advance_to("01:30").await;
    let mut messages = fixture.complete_all().await;
    messages[0].task = "new".into();
    fixture.now = parse_time("03:30");
    fixture.reload_tasks(&format!("new: cron = '0 * * * *', {WINDOW_SQL}")).await;
    assert!(get_hint(&fixture).unwrap().contains("set `renamed_from = \"old\"`"));
    fixture.advance_to("04:30").await;
    fixture.reload_tasks(&format!("{NEW_TASK}, {WINDOW_SQL}")).await;
    fixture.advance_to("05:00").await;
    messages.extend(fixture.complete_all().await);
    assert_windows_tile(&messages, "new", "00:00", "05:00");
    assert_eq!((fixture.list_states("new").await, get_hint(&fixture)), (vec![Succeeded; 5], None));
}

async fn mistakes_in_renamed_from_are_reported(store: StoreKind) {
    let fixture = Fixture::with_scheduler(store, "00:30", "hourly: cron = '0 * * * *'").await;
    for (tasks, expected) in [
        ("a: renamed_from = 'a'", "names the task itself"),
        ("a: renamed_from = 'b'\nb: enabled = false", "names `b`, which is still defined"),
        ("a: renamed_from = 'c'\nb: renamed_from = ['d', 'c']", "both `a` and `b` have"),
        ("a: renamed_from = 'b c'", "`b c` is not a valid task key"),
        ("a: after = 'b'\nc: renamed_from = 'b'", "`after` names `b`, which was renamed to `c`"),
    ] {
        let definitions = fixture.open_second_context("one", tasks).definitions();
        let error = &definitions.invalid_tasks["a"][0].0;
        assert!(error.contains(expected) && error.contains("second.toml:"), "{error}");
    }
    let warnings =
        check_former_keys(&fixture.open_second_context("one", "a: renamed_from = 'huorly'").definitions()).await;
    assert!(warnings[0].ends_with("which the store has never had; did you mean `hourly`?"));
    let context = fixture.open_second_context("one", "a: renamed_from = 'hourly'");
    for _ in 0..2 {
        assert_eq!(check_former_keys(&context.definitions()).await, [""; 0]);
        load_task_history(&context, fixture.now).await.unwrap();
    }
}
