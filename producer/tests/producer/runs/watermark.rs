//! Incremental syncs: what `{@watermark}` resolves to, and which columns identify the newer row.

use shared::protocol::report::{Event, RunResult};
use shared::protocol::watermark::{Watermark, WatermarkType};
use sqlstamp_producer::commands::dead_letters::redrive_from_store;

use super::fixture::{Fixture, StoreKind, dead_event, run_id, success_event};

test_on_both_stores!(
    watermark_advances_only_forwards_and_on_success,
    each_parameter_set_and_target_has_its_own_watermark,
    watermark_survives_a_change_of_a_parameters_type,
    earlier_run_neither_uses_nor_advances_the_watermark,
    id_watermark_advances_after_a_later_read_confirms_it
);

const TIME_WATERMARK: &str = "columns = ['at'], start = '2020-01-01 00:00:00', lookback = '5m'";

fn format_task(keys: &str, watermark: &str) -> String {
    let into = "into = { datasource = 'db', table = 't', key = 'id' }";
    format!("copy: kind = 'sync', sql = 'select {{@watermark}}', {into}, watermark = {{ {watermark} }}, {keys}")
}

fn success_with_watermark(value_type: WatermarkType, value: &str) -> Event {
    let watermark = Some(Watermark { value_type, value: value.into() });
    Event::Succeeded { result: RunResult { watermark, ..RunResult::default() }, is_duplicate: false }
}

async fn take_next_sql(fixture: &Fixture) -> String {
    let [message] = &fixture.take_messages().await[..] else { panic!("expected exactly one message") };
    message.payload.sql().unwrap().to_owned()
}

async fn watermark_advances_only_forwards_and_on_success(store: StoreKind) {
    let mut fixture =
        Fixture::with_scheduler(store, "00:30:00", &format_task("cron = '0 * * * *'", TIME_WATERMARK)).await;
    fixture.advance_to("05:00:00").await;
    assert_eq!(take_next_sql(&fixture).await, "select '2020-01-01 00:00:00'");
    fixture
        .report_event(
            &run_id("copy", "01:00:00"),
            success_with_watermark(WatermarkType::Time, "2027-02-10 00:03:00.25"),
        )
        .await;
    let advanced = "select '2027-02-09 23:58:00.25'";
    assert_eq!(take_next_sql(&fixture).await, advanced, "a run is resolved when the one before it ends");

    let older = success_with_watermark(WatermarkType::Time, "2027-02-10 00:03:00");
    for (at, event) in [("02:00:00", dead_event()), ("03:00:00", success_event()), ("04:00:00", older)] {
        fixture.report_event(&run_id("copy", at), event).await;
        assert_eq!(take_next_sql(&fixture).await, advanced);
    }
    fixture
        .report_event(&run_id("copy", "05:00:00"), success_with_watermark(WatermarkType::Time, "2027-02-10 05:00:00"))
        .await;
    redrive_from_store(&fixture.context, &[run_id("copy", "02:00:00")], fixture.now).await.unwrap();
    assert_eq!(take_next_sql(&fixture).await, advanced, "a redrive has the same SQL");
    fixture.trigger("copy", "05:30:00").await;
    assert_eq!(take_next_sql(&fixture).await, "select '2027-02-10 04:55:00'");
}

async fn watermark_survives_a_change_of_a_parameters_type(store: StoreKind) {
    let format_tasks =
        |params| format_task(params, "columns = 'id', start = 0, lookback = 0").replace("}'", "}, ${zip}'");
    let mut fixture = Fixture::with_scheduler(store, "00:00:00", &format_tasks("params = {}")).await;
    fixture.try_trigger("copy", Some("01:00:00"), &["zip=10115"]).await.unwrap();
    assert_eq!(take_next_sql(&fixture).await, "select 0, 10115");
    fixture.report_event(&run_id("copy", "01:00:00"), success_with_watermark(WatermarkType::Number, "70")).await;
    fixture.reload_tasks(&format_tasks("params = { zip = '00000' }")).await;
    fixture.try_trigger("copy", Some("02:00:00"), &["zip=10115"]).await.unwrap();
    assert_eq!(take_next_sql(&fixture).await, "select 70, '10115'");
}

async fn each_parameter_set_and_target_has_its_own_watermark(store: StoreKind) {
    let tasks =
        format_task("params = { shop = 1 }", "columns = 'id', start = 0, lookback = 0").replace("}'", "}, ${shop}'");
    let mut fixture = Fixture::with_scheduler(store, "00:00:00", &tasks).await;
    fixture.try_trigger("copy", Some("01:00:00"), &["shop=2"]).await.unwrap();
    assert_eq!(take_next_sql(&fixture).await, "select 0, 2");
    fixture.report_event(&run_id("copy", "01:00:00"), success_with_watermark(WatermarkType::Number, "70")).await;
    fixture.trigger("copy", "02:00:00").await;
    assert_eq!(take_next_sql(&fixture).await, "select 0, 1");
    fixture.try_trigger("copy", Some("03:00:00"), &["shop=2"]).await.unwrap();
    assert_eq!(take_next_sql(&fixture).await, "select 70, 2");

    fixture.reload_tasks(&tasks.replace("table = 't'", "table = 'other'")).await;
    fixture.report_event(&run_id("copy", "02:00:00"), success_with_watermark(WatermarkType::Number, "90")).await;
    fixture.trigger("copy", "04:00:00").await;
    assert_eq!(take_next_sql(&fixture).await, "select 0, 1");
}

async fn id_watermark_advances_after_a_later_read_confirms_it(store: StoreKind) {
    let mut fixture = Fixture::with_scheduler(store, "01:00:00", &format_task("", "columns = 'id', start = 0")).await;
    for (at, from, max_value, is_duplicate) in [
        ("01:00:00", 0, "100", false),
        ("01:04:00", 0, "200", false),
        // Elapsed time alone confirms nothing: a row may have committed just after the last read.
        ("02:00:00", 0, "200", true),
        ("02:01:00", 0, "300", false),
        ("02:02:00", 100, "400", false),
        ("02:06:00", 100, "400", false),
        ("03:00:00", 300, "400", false),
        ("04:00:00", 400, "400", false),
    ] {
        fixture.advance_to(at).await;
        fixture.trigger("copy", at).await;
        assert_eq!(take_next_sql(&fixture).await, format!("select {from}"), "{at}");
        let watermark = Some(Watermark { value_type: WatermarkType::Number, value: max_value.into() });
        let result = RunResult { watermark, ..RunResult::default() };
        fixture.report_event(&run_id("copy", at), Event::Succeeded { result, is_duplicate }).await;
    }
}

#[tokio::test]
async fn lookback_keeps_the_type_and_the_notation() {
    use WatermarkType::*;
    for (watermark, value_type, value, expected) in [
        (TIME_WATERMARK, Instant, "2021-01-01 00:00:00.5+00:00", "'2020-12-31 23:55:00.5+00:00'"),
        (TIME_WATERMARK, Text, "2021-01-01T00:00:00.500Z", "'2020-12-31T23:55:00.500Z'"),
        (TIME_WATERMARK, Time, "2021-01-01", "'2020-12-31'"),
        (TIME_WATERMARK, Time, "2020-01-01 00:01:00", "'2020-01-01 00:00:00'"),
        ("columns = 'at', start = '2020-01-01'", Time, "2021-01-01 00:10:00", "'2021-01-01 00:05:00'"),
        ("columns = 'n', start = 0, lookback = 10", Number, "18446744073709551615", "18446744073709551605"),
        ("columns = 'n', start = 0, lookback = '5m'", Number, "1598864400", "1598864100"),
        ("columns = 'n', start = 0, lookback = '5m'", Number, "1598864400000", "1598864100000"),
        ("columns = 'n', start = '', lookback = 0", Text, "it's", "'it''s'"),
        ("columns = 'n', start = ''", Text, "it's", "''"),
        ("columns = 'n', start = 0", Number, "1598864400", "0"),
        ("columns = 'n', start = 0, lookback = '5m'", Number, "5000", "0"),
        ("columns = 'ID', start = 0, lookback = '5m'", Number, "1598864400", "0"),
    ] {
        let fixture = Fixture::with_scheduler(StoreKind::Sqlite, "00:00:00", &format_task("", watermark)).await;
        fixture.trigger("copy", "01:00:00").await;
        take_next_sql(&fixture).await;
        fixture.report_event(&run_id("copy", "01:00:00"), success_with_watermark(value_type, value)).await;
        fixture.trigger("copy", "02:00:00").await;
        assert_eq!(take_next_sql(&fixture).await, format!("select {expected}"));
    }
}

#[tokio::test]
async fn version_columns_are_inferred_from_the_window_filter() {
    for (sql, expected) in [
        ("select * from t where amount > 0 and t.at >= {@window_start} and at < {@now}", Some(vec!["at"])),
        (
            "select * from t where date(\"Made\") = {@date} or seen between {@date-1} and {@date}",
            Some(vec!["Made", "seen"]),
        ),
        ("select * from t_{@date}", Some(vec![])),
        ("select {@date} as day, id from t where amount > 0", None),
    ] {
        let into = "into = { datasource = 'db', table = 't', key = 'id' }";
        let tasks = format!("copy: kind = 'sync', cron = '0 * * * *', sql = '{sql}', {into}");
        let fixture = Fixture::new(StoreKind::Sqlite, "00:00:00", &tasks);
        fixture.trigger("copy", "01:00:00").await;
        let version = fixture.take_messages().await.remove(0).payload.as_sync().unwrap().target.version.clone();
        assert_eq!(version.as_ref().map(|names| Vec::from_iter(names.iter().map(String::as_str))), expected, "{sql}");
    }
}

async fn earlier_run_neither_uses_nor_advances_the_watermark(store: StoreKind) {
    let by_hour = format_task("timeout = '1m'", TIME_WATERMARK).replace("select ", "select $[HH], ");
    let fixture = Fixture::new(store, "12:00", &by_hour);
    for (at, sql, max_value) in [
        ("05:00:00", "select 05, '2020-01-01 00:00:00'", "2027-02-10 05:05:00"),
        ("04:00:00", "select 04, '2020-01-01 00:00:00'", "2027-02-10 11:05:00"),
        ("06:00:00", "select 06, '2027-02-10 05:00:00'", "2027-02-10 06:05:00"),
    ] {
        fixture.trigger("copy", at).await;
        assert_eq!(take_next_sql(&fixture).await, sql);
        fixture.report_event(&run_id("copy", at), success_with_watermark(WatermarkType::Time, max_value)).await;
    }
}
