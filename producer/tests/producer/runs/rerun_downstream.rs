//! `rerun --downstream`, and the lineage in the store.

use sqlstamp_producer::commands::cancel::cancel_run;
use sqlstamp_producer::commands::rerun_downstream::{plan_downstream_rerun, rerun_with_downstream};
use sqlstamp_producer::model::RunState;
use sqlstamp_producer::scheduler::lineage_writer::write_changed_lineage;
use sqlstamp_producer::template::Param;

use super::fixture::{Fixture, StoreKind, dead_event, parse_time, run_id, success_event};

test_on_both_stores!(
    hourly_runs_are_repaired_before_their_daily_run,
    daily_run_is_repaired_before_the_runs_that_read_it,
    dead_repair_blocks_the_chain_and_a_cancelled_one_ends_it,
    waiting_child_joins_the_chain,
    stored_lineage_follows_the_definitions,
    children_are_repaired_with_the_new_parameters,
    chain_stored_by_version_0_1_0_completes_in_order,
);

const HOURLY_ROLLUP_TASKS: &str = "
    hourly: cron = '0 * * * *', sql = 'insert into hours select n from raw'
    daily: cron = '0 0 * * *', sql = 'insert into days select n from hours'
    other: cron = '0 * * * *', sql = 'insert into other select n from raw'";

async fn submit_chain(fixture: &Fixture, ids: &[String]) -> Vec<String> {
    let submitted = rerun_with_downstream(&fixture.context, ids, &Default::default(), fixture.now).await.unwrap();
    submitted.runs.into_iter().map(|submitted| submitted.run.id).collect()
}

/// Asserts that the runs of `chain` are released one at a time, and returns their ids without the unique suffix.
async fn complete_chain(fixture: &Fixture, chain: &[String]) -> Vec<String> {
    for id in chain {
        assert_eq!(fixture.take_run_ids().await, std::slice::from_ref(id));
        fixture.report_event(id, success_event()).await;
    }
    assert!(fixture.take_run_ids().await.is_empty());
    chain.iter().map(|id| id.split('~').next().unwrap().to_owned()).collect()
}

async fn create_fixture_with_history(store: StoreKind, from: &str, to: &str, tasks: &str) -> Fixture {
    let mut fixture = Fixture::with_scheduler(store, from, tasks).await;
    fixture.advance_to(to).await;
    fixture.complete_all().await;
    fixture
}

async fn hourly_runs_are_repaired_before_their_daily_run(store: StoreKind) {
    let fixture = create_fixture_with_history(store, "20:30:00", "2027-02-12T00:30:00Z", HOURLY_ROLLUP_TASKS).await;
    let _heartbeat = fixture.start_heartbeat().await;
    let chain = submit_chain(&fixture, &[run_id("hourly", "23:00:00"), run_id("hourly", "21:00:00")]).await;
    let expected =
        [run_id("hourly", "21:00:00"), run_id("hourly", "23:00:00"), run_id("daily", "2027-02-11T00:00:00Z")];
    assert_eq!(complete_chain(&fixture, &chain).await, expected);
}

async fn daily_run_is_repaired_before_the_runs_that_read_it(store: StoreKind) {
    let tasks = "daily: cron = '0 6 * * *', sql = 'insert into rates select n from raw, totals'
        frequent: cron = '0 */8 * * *', sql = 'insert into totals select n from rates'";
    let fixture = create_fixture_with_history(store, "2027-02-09T23:00:00Z", "2027-02-11T09:00:00Z", tasks).await;
    let requested = [run_id("daily", "06:00:00")];
    let plan = plan_downstream_rerun(&fixture.context, &requested, &Default::default(), fixture.now).await.unwrap();
    let second_run = plan.repair.iter_runs().map(|(plan, run)| (plan.task.key.as_str(), run.scheduled_for)).nth(1);
    assert_eq!(second_run, Some(("frequent", parse_time("08:00:00"))));
    assert!(fixture.take_run_ids().await.is_empty());
    let chain = submit_chain(&fixture, &requested).await;
    let frequent = ["08:00:00", "16:00:00", "2027-02-11T00:00:00Z"].map(|at| run_id("frequent", at));
    assert_eq!(complete_chain(&fixture, &chain).await, [&requested[..], &frequent].concat());
}

async fn dead_repair_blocks_the_chain_and_a_cancelled_one_ends_it(store: StoreKind) {
    let fixture = create_fixture_with_history(store, "22:30:00", "2027-02-11T00:30:00Z", HOURLY_ROLLUP_TASKS).await;
    let chain = submit_chain(&fixture, &[run_id("hourly", "23:00:00")]).await;
    assert_eq!(fixture.take_run_ids().await, chain[..1]);
    fixture.report_event(&chain[0], dead_event()).await;
    assert!(fixture.get_run(&chain[1]).await.reason.unwrap().contains("which is dead"));
    let rerun = fixture.rerun(&chain[0]).await;
    complete_chain(&fixture, &[rerun, chain[1].clone()]).await;

    let chain = submit_chain(&fixture, &[run_id("hourly", "23:00:00")]).await;
    cancel_run(&fixture.context, &chain[0], fixture.now).await.unwrap();
    assert_eq!(fixture.get_run(&chain[1]).await.state, RunState::Skipped);
}

async fn waiting_child_joins_the_chain(store: StoreKind) {
    let tasks = "load: sql = 'insert into a select n from raw'
        child: after = 'load', sql = 'insert into b select n from a'
        reader: sql = 'select n from b'";
    let fixture = Fixture::with_scheduler(store, "12:00:00", tasks).await;
    fixture.trigger("reader", "08:00:00").await;
    fixture.complete_all().await;
    fixture.trigger("load reader", "09:00:00").await;
    fixture.take_run_ids().await;
    fixture.report_event(&run_id("load", "09:00:00"), dead_event()).await;
    let result =
        rerun_with_downstream(&fixture.context, &[run_id("load", "09:00:00")], &Default::default(), fixture.now).await;
    assert!(result.unwrap_err().to_string().contains("is downstream and still queued"));
    fixture.report_event(&run_id("reader", "09:00:00"), success_event()).await;
    let chain = submit_chain(&fixture, &[run_id("load", "09:00:00")]).await;
    assert_eq!(chain[1], run_id("child", "09:00:00"));
    assert_eq!(
        complete_chain(&fixture, &chain).await,
        ["load", "child", "reader"].map(|task| run_id(task, "09:00:00"))
    );
}

async fn stored_lineage_follows_the_definitions(store: StoreKind) {
    let mut fixture = Fixture::with_scheduler(store, "12:00:00", HOURLY_ROLLUP_TASKS).await;
    assert_eq!(write_changed_lineage(&fixture.context).await.unwrap(), 3);
    assert_eq!(write_changed_lineage(&fixture.context).await.unwrap(), 0);
    fixture
        .reload_tasks(
            "hourly: cron = '0 * * * *', sql = 'insert into hours select n from raw'
        daily: sql = 'insert into days select m from hours where m in (select m from filters); selct 1'",
        )
        .await;
    assert_eq!(write_changed_lineage(&fixture.context).await.unwrap(), 2);
    let mut session = fixture.connect_to_store();
    let mut query_column = |sql: &str| session.query_rows(sql).concat().into_iter().flatten().collect::<Vec<_>>();
    let edge = "task || ' ' || target_table || '.' || target_column || ' ' || source_table || '.' || source_column";
    assert_eq!(
        query_column(&format!("select {edge} from sqlstamp_lineage order by task")),
        ["daily days.m hours.m", "hourly hours.n raw.n"]
    );
    let read = "select table_name from sqlstamp_lineage_tables where task = 'daily' and access = 'read' order by 1";
    assert_eq!(query_column(read), ["filters", "hours"]);
    assert_eq!(query_column("select task from sqlstamp_lineage_tasks where problems like 'statement 2%'"), ["daily"]);
}

async fn children_are_repaired_with_the_new_parameters(store: StoreKind) {
    let fixture = Fixture::new(store, "12:00", "p: sql = 'select ${x}'\nc: after = 'p', sql = 'select 1 + ${x}'");
    fixture.try_trigger("p", Some("09:00"), &["x=9"]).await.unwrap();
    fixture.complete_all().await;
    let params = [Param::parse_assignment("x=10").unwrap()].into();
    rerun_with_downstream(&fixture.context, &[run_id("p", "09:00")], &params, fixture.now).await.unwrap();
    assert_eq!(
        Vec::from_iter(fixture.complete_all().await.into_iter().map(|run| run.payload.sql().unwrap().to_owned())),
        ["select 10", "select 1 + 10"]
    );
}

async fn chain_stored_by_version_0_1_0_completes_in_order(store: StoreKind) {
    let fixture =
        Fixture::new(store, "12:00", "p: cron = '0 * * * *'\nc: cron = '30 * * * *', after = 'p'\nx: timeout = '1m'");
    fixture.backfill("c", "09:30", "09:30", 1, false).await;
    fixture.trigger("x", "09:00").await;
    // That version linked each run to the one before it, and let it ignore its parents.
    for (task, fields) in [
        ("x", r#""unblocks":[["c","2027-02-10T09:30:00Z"]]"#),
        ("c", r#""awaits":[["x","2027-02-10T09:00:00Z"]],"ignores_parents":true"#),
    ] {
        let detail = format!("'{{{fields},' || substr(detail, 2)");
        fixture
            .connect_to_store()
            .execute(&format!("update sqlstamp_runs set detail = {detail} where task = '{task}'"));
    }
    assert_eq!(fixture.complete_all_ids().await, [run_id("x", "09:00"), run_id("c", "09:30")]);
}
