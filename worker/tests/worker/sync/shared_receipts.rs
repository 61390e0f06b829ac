//! Shared receipts, crash recovery and reconciliation for each commit strategy of a sync.

use serde_json::{Value, json};
use shared::protocol::headers::Headers;
use sqlstamp_worker::{Completion, Error, ErrorClass, RunContext};
use testkit::{Database, Proxy};
use tokio_util::sync::CancellationToken;

use super::{SyncFixture, SyncRunner, build_run_context, build_sync_message, with_scheduled_day};
use crate::fixture::{assert_contains_all, build_create_table, build_replacement, with_concurrency, with_fields};
use crate::reconciliation::to_succeeded_run;

test_on_pairs!(
    [
        postgres: sqlite -> postgres, mariadb: sqlite -> mariadb, sqlite: sqlite -> sqlite, oracle: sqlite -> oracle,
        clickhouse: sqlite -> clickhouse, hive: sqlite -> hive
    ]
    appends_share_a_receipt
);

mod superseded {
    use super::superseded_replace_leaves_a_receipt;

    test_on_pairs!([postgres: sqlite -> postgres, clickhouse: sqlite -> clickhouse] superseded_replace_leaves_a_receipt);
}

async fn run_to_completion(runner: &SyncRunner, run: &RunContext) -> Completion {
    runner.executor.run_to_completion(run, CancellationToken::new()).await.unwrap()
}

async fn find_missing(runner: &SyncRunner, message: &Value) -> Vec<usize> {
    runner.executor.find_missing_receipts("target", &[to_succeeded_run(message)]).await.unwrap()
}

/// Copies one row, however many of the runs that share its receipt execute.
async fn check_shared_receipt(runner: &SyncRunner, into: Value) {
    let original = with_fields(build_sync_message("select 1 as n where 1 > 0", into), json!({"work_digest": "d"}));
    let original = with_concurrency(1, original);
    let winner = build_replacement(1, &original);
    assert_eq!(find_missing(runner, &winner).await, [0]);
    let committed = run_to_completion(runner, &build_run_context(&winner, 0)).await;
    assert_eq!((committed.result.rows_affected, find_missing(runner, &winner).await), (1, vec![]));

    let lost = run_to_completion(runner, &build_run_context(&original, 1)).await;
    assert!(lost.is_superseded && lost.committed_by.unwrap().run_id == winner["id"]);
    let other_watermark = with_fields(build_replacement(2, &original), json!({"sql": "select 1 as n where 1 > -1"}));
    assert_eq!(runner.run_message(&other_watermark).await.unwrap().rows_affected, 1);
    let other_work = with_fields(other_watermark, json!({"work_digest": "e"}));
    assert_contains_all(&runner.run_message(&other_work).await.unwrap_err(), &["had committed"]);

    let poison = RunContext::new(build_run_context(&winner, 0).message, Headers { crashes: 3, ..Headers::default() });
    let recovered = run_to_completion(runner, &poison).await;
    assert!(recovered.is_duplicate && recovered.committed_by.is_none());
    assert_eq!(recovered.committed_at, lost.committed_at, "both times come from the receipt");
}

async fn appends_share_a_receipt(fixture: SyncFixture) {
    fixture.target.execute(&build_create_table(&fixture.target, "copy"));
    check_shared_receipt(&fixture.runner, json!({"mode": "append"})).await;
    assert_eq!(fixture.target.count_rows("copy"), 1);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn syncs_into_redis_share_a_receipt() {
    let (source, url, hash) = (Database::sqlite(), testkit::get_server_url("redis"), testkit::unique_name("hash"));
    let runner = SyncRunner::new(&[("source", source.url()), ("target", &url)], "");
    check_shared_receipt(&runner, json!({"mode": "append", "table": hash})).await;
    let mut connection = redis::Client::open(url).unwrap().get_connection().unwrap();
    assert_eq!(redis::cmd("HLEN").arg(&hash).query::<u64>(&mut connection).unwrap(), 1);
    redis::cmd("DEL").arg(&hash).exec(&mut connection).unwrap();
}

async fn superseded_replace_leaves_a_receipt(fixture: SyncFixture) {
    fixture.target.execute(&build_create_table(&fixture.target, "copy"));
    let [older, newer] = [1, 2].map(|day| {
        with_scheduled_day(day, build_sync_message(&format!("select {day} as n"), json!({"mode": "replace"})))
    });
    for message in [&newer, &older] {
        fixture.runner.run_message(message).await.unwrap();
    }
    assert!(find_missing(&fixture.runner, &older).await.is_empty());
    assert_eq!(fixture.target.query_value("select sum(n) from copy"), "2");
}

#[tokio::test]
#[ignore = "needs Oracle"]
async fn lost_connection_while_creating_the_receipt_table_on_oracle_is_transient() {
    let (source, target) = (Database::sqlite(), Database::oracle());
    let proxy = Proxy::start(target.url());
    let runner = SyncRunner::new(&[("source", source.url()), ("target", proxy.url())], "");
    let run = build_run_context(&build_sync_message("select 1 as n", json!({"mode": "replace"})), 0);
    proxy.drop_reply_to("CREATE TABLE");
    let result = runner.executor.run_attempt(&run, CancellationToken::new()).await;
    assert!(matches!(&result, Err(Error::Run(error)) if error.class == ErrorClass::Transient), "{result:?}");
    assert_eq!(runner.run_attempt(&run).await.unwrap().rows_affected, 1);
}
