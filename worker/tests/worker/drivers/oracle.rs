//! Behaviour specific to Oracle, to the extent that the emulator reproduces it.

use serde_json::json;
use testkit::{Database, Proxy};

use crate::fixture::{Fixture, assert_contains_all, build_sql_message, with_fields};

test_on_servers!([oracle]
    changes_commit_together_with_their_receipt,
    a_script_with_ddl_is_committed_at_its_end,
    a_block_that_may_have_committed_is_not_repeated,
    a_timeout_kills_the_session_and_rolls_back_the_script,
    values_are_formatted_exactly_and_session_state_is_reset,
    expired_receipts_are_pruned,
);

async fn changes_commit_together_with_their_receipt(mut fixture: Fixture) {
    let run = build_sql_message("r", "insert into hits values (1); insert into later values (1); commit;");
    assert!(!fixture.run_message(run.clone()).await.unwrap_err().contains("part-way"));
    assert_eq!(fixture.database.count_rows("hits"), 0);
    fixture.database.execute("create table later (n number)");
    assert_eq!(fixture.run_message(run.clone()).await.unwrap().rows_affected, 2);
    assert_eq!(fixture.run_message(run).await.unwrap().rows_affected, 2);

    let wide = build_sql_message(
        "wide",
        "delete from later; select rpad('''', 3000, '茶''') a, rpad('x', 3000, 'y') b from dual",
    );
    assert_eq!(fixture.run_message(wide.clone()).await.unwrap(), fixture.run_message(wide).await.unwrap());

    let proxy = Proxy::start(fixture.database.url());
    fixture.reconfigure(proxy.url(), "");
    proxy.drop_reply_to("values (7)");
    fixture
        .publish([with_fields(
            build_sql_message("lost", "insert into hits values (7)"),
            json!({"retry": {"initial": "10ms"}}),
        )])
        .await;
    fixture.drain().await;
    assert_eq!((proxy.dropped_reply_count(), fixture.database.query_value("select sum(n) from hits")), (1, "8".into()));
}

async fn a_script_with_ddl_is_committed_at_its_end(fixture: Fixture) {
    let sql = "truncate table hits; insert into hits values (1); rollback; insert into hits values (2)";
    fixture.run_sql(sql).await.unwrap();
    assert_eq!(fixture.database.query_value("select sum(n) from hits"), "2");
}

async fn a_block_that_may_have_committed_is_not_repeated(fixture: Fixture) {
    let run = build_sql_message("r", "begin\n insert into hits values (1);\nend;\n/\ninsert into later values (1)");
    assert_contains_all(&fixture.run_message(run.clone()).await.unwrap_err(), &["statement 1 may have taken effect"]);
    assert_contains_all(&fixture.run_message(run).await.unwrap_err(), &["an earlier delivery"]);
    let run = build_sql_message("whole", "begin insert into hits values (5); end;");
    let (first, duplicate) = tokio::join!(fixture.run_message(run.clone()), fixture.run_message(run));
    assert_eq!((first.unwrap(), fixture.database.count_rows("hits where n = 5")), (duplicate.unwrap(), 1));
}

async fn a_timeout_kills_the_session_and_rolls_back_the_script(fixture: Fixture) {
    let slow = build_sql_message("slow", &format!("insert into hits values (1); {}", fixture.get_long_running_query()));
    assert_contains_all(
        &fixture.run_message(with_fields(slow, json!({"timeout": "3s"}))).await.unwrap_err(),
        &["timed out after 3s"],
    );
    // If the first query were still running, this run would block on its receipt.
    fixture
        .run_message(with_fields(build_sql_message("slow", "insert into hits values (2)"), json!({"timeout": "30s"})))
        .await
        .unwrap();
    assert_eq!(fixture.database.query_value("select sum(n) from hits"), "2");
}

async fn values_are_formatted_exactly_and_session_state_is_reset(fixture: Fixture) {
    for (expression, text) in [
        ("12345678901234567890123456789012.345678", "12345678901234567890123456789012.345678"),
        ("date '2020-01-02'", "2020-01-02 00:00:00"),
        ("timestamp '2020-01-02 03:04:05.25'", "2020-01-02 03:04:05.25"),
        ("timestamp '2020-01-02 08:00:00 +08:00'", "2020-01-02 00:00:00+00:00"),
        ("hextoraw('FF00')", "0xFF00"),
        ("cast(2.5 as binary_double)", "2.5"),
        ("to_clob('茶')", "茶"),
    ] {
        assert_eq!(fixture.query_value(&format!("select {expression} from dual")).await, text);
    }
    let schema = "select sys_context('userenv', 'current_schema') from dual";
    assert_eq!(fixture.query_value(&format!("alter session set current_schema = system; {schema}")).await, "SYSTEM");
    assert_eq!(fixture.query_value(schema).await, fixture.database.name().to_uppercase());
}

async fn expired_receipts_are_pruned(fixture: Fixture) {
    let old = with_fields(build_sql_message("old", "delete from hits"), json!({"expires_at": "2020-01-01T00:00:00Z"}));
    fixture.run_message(old).await.unwrap();
    fixture.publish([build_sql_message("new", "delete from hits")]).await;
    let worker = fixture.start_worker(1).await;
    let is_pruned =
        async || fixture.database.query_rows("select run_id from sqlstamp_receipts") == [[Some("new".to_owned())]];
    testkit::wait_until_async("pruning", is_pruned).await;
    worker.stop().await;
}

#[tokio::test]
#[ignore = "needs the Oracle emulator"]
async fn tls_trusts_the_wallet() {
    let (mut fixture, url) = (Fixture::new(Database::sqlite()), testkit::get_server_address("oracle", "TLS_URL"));
    fixture.reconfigure(&format!("{url}?wallet={}", testkit::get_server_address("oracle", "WALLET")), "");
    assert_eq!(fixture.query_value("select 1 from dual").await, "1");
    fixture.reconfigure(&format!("{url}?sslmode=require"), "");
    assert_contains_all(&fixture.run_sql("select 1 from dual").await.unwrap_err(), &["cannot connect", "certificate"]);
}
