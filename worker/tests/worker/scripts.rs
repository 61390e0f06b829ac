//! The guarantees for SQL scripts, on every transactional database.

use serde_json::json;
use shared::broker::Queue;
use shared::protocol::report::{Event, MAX_RESULT_BYTES, MAX_RESULT_ROWS};

use crate::fixture::{Fixture, assert_contains_all, build_sql_message, with_fields};

test_on_every_database!(
    script_commits_atomically,
    duplicate_delivery_returns_the_first_result,
    run_id_is_compared_exactly_and_bound_to_its_sql,
    read_only_script_writes_no_receipt_and_returns_column_names,
    large_result_set_is_truncated,
    timeout_cancels_the_query_and_rolls_back_the_script,
    temporary_table_is_not_visible_to_the_next_run,
    group_commit_isolates_failing_and_duplicate_runs,
    expired_receipts_are_pruned,
);

mod stepwise {
    use super::*;

    test_on_direct_connections!(
        partially_applied_script_is_repeated_only_by_a_redrive,
        script_wrapped_in_begin_and_commit_runs_exactly_once,
    );
}

async fn script_commits_atomically(fixture: Fixture) {
    let result = fixture
        .run_sql("insert into hits values (1), (2);\r\nselect 'a;b';\r\ndelete from hits where n = 1 -- done")
        .await
        .unwrap();
    assert_eq!((result.rows_affected, result.result_set.unwrap().rows), (3, vec![vec![Some("a;b".into())]]));
    let error = fixture.run_sql("insert into hits values (3); insert into missing values (1)").await.unwrap_err();
    assert_contains_all(&error, &["statement 2 of 2", "missing"]);
    assert_eq!(fixture.database.query_rows("select n from hits"), [[Some("2".to_owned())]]);
}

async fn duplicate_delivery_returns_the_first_result(fixture: Fixture) {
    let message =
        build_sql_message("茶'\\", "insert into hits values (1), (2); select 'it''s 茶🍵', null, count(*) from hits");
    let (first, concurrent) = tokio::join!(fixture.run_message(message.clone()), fixture.run_message(message.clone()));
    assert_eq!(first.clone().unwrap().result_set.unwrap().rows, [[Some("it's 茶🍵".into()), None, Some("2".into())]]);
    assert_eq!(concurrent, first);
    assert_eq!(fixture.run_message(message).await, first);
    assert_eq!(fixture.database.count_rows("hits"), 2);
}

async fn run_id_is_compared_exactly_and_bound_to_its_sql(fixture: Fixture) {
    for id in ["a", "A", "a "] {
        fixture.run_message(build_sql_message(id, "insert into hits values (1)")).await.unwrap();
    }
    let error = fixture.run_message(build_sql_message("a", "insert into hits values (2)")).await.unwrap_err();
    assert_contains_all(&error, &["other SQL"]);
    assert_eq!(fixture.database.count_rows("hits"), 3);
}

async fn read_only_script_writes_no_receipt_and_returns_column_names(fixture: Fixture) {
    let result = fixture.run_sql("select n as 数量 from hits").await.unwrap();
    assert_eq!((result.rows_affected, result.result_set.unwrap().columns), (0, vec!["数量".to_owned()]));
    let is_equal = fixture.query_value("select floor(2.5) + ceil(0.5) = power(3, 1) and 1 = 1").await;
    assert_eq!(is_equal.replace('t', "1"), "1");
    fixture.executor.check_datasource("db", true).await.unwrap();
    assert!(fixture.database.try_query_rows("select * from sqlstamp_receipts").is_err());
}

async fn large_result_set_is_truncated(fixture: Fixture) {
    fixture.database.execute(&format!("insert into hits values {}", vec!["(1)"; 50].join(",")));
    let many_rows = fixture.run_sql("select a.n from hits a, hits b").await.unwrap().result_set.unwrap();
    assert_eq!((many_rows.rows.len(), many_rows.total_row_count), (MAX_RESULT_ROWS, 2500));
    assert!(many_rows.is_truncated);
    let sql = format!("delete from hits; select '{}' as v", "\"茶".repeat(50_000));
    let wide_result = fixture.run_message(build_sql_message("wide", &sql)).await.unwrap();
    assert_eq!(fixture.run_message(build_sql_message("wide", &sql)).await.unwrap(), wide_result);
    let result_set = wide_result.result_set.unwrap();
    assert!(result_set.is_truncated);
    assert!((MAX_RESULT_BYTES - 100..MAX_RESULT_BYTES + 100).contains(&json!(result_set).to_string().len()));
}

async fn timeout_cancels_the_query_and_rolls_back_the_script(fixture: Fixture) {
    let slow_message =
        build_sql_message("slow", &format!("insert into hits values (1); {}", fixture.get_long_running_query()));
    let error = fixture.run_message(with_fields(slow_message, json!({"timeout": "1s"}))).await.unwrap_err();
    assert_contains_all(&error, &["timed out after 1s"]);
    // If the first query were still running, this run would block on its receipt.
    let same_id_message =
        with_fields(build_sql_message("slow", "insert into hits values (2)"), json!({"timeout": "30s"}));
    fixture.run_message(same_id_message).await.unwrap();
    assert_eq!(fixture.database.query_value("select sum(n) from hits"), "2");
}

async fn temporary_table_is_not_visible_to_the_next_run(fixture: Fixture) {
    fixture.run_sql("create temporary table hits (n int); insert into hits values (1)").await.unwrap();
    assert_eq!(fixture.query_value("select count(*) from hits").await, "0");
}

async fn partially_applied_script_is_repeated_only_by_a_redrive(fixture: Fixture) {
    let sql = "begin; delete from hits; insert into hits values (1); commit; insert into hits select n from later";
    let message = with_fields(build_sql_message("r", sql), json!({"retry": {"initial": "10ms", "permanent": true}}));
    fixture.publish([message.clone(), message.clone()]).await;
    fixture.drain().await;
    let dead_letters = fixture.list_dead_letters().await;
    assert_eq!(dead_letters.iter().map(|(attempts, _)| *attempts).collect::<Vec<_>>(), [1, 1]);
    assert_contains_all(&dead_letters[0].1, &["stopped part-way", "statements 1 to 4 took effect", "statement 5 of 5"]);
    assert_contains_all(&dead_letters[1].1, &["statements 1 to 4 took effect", "an earlier delivery"]);

    fixture.database.execute("create table later (n int)");
    fixture.database.execute("insert into later values (2)");
    fixture.redrive(&message).await;
    fixture.drain().await;
    fixture.database.execute("insert into hits values (10)");
    fixture.redrive(&message).await;
    fixture.drain().await;
    assert_eq!(fixture.database.query_value("select sum(n) from hits"), "13");
    assert_eq!(fixture.list_dead_letters().await.len(), 2);
}

async fn script_wrapped_in_begin_and_commit_runs_exactly_once(fixture: Fixture) {
    let message = build_sql_message("r", "BEGIN; insert into hits values (1); insert into later values (1); COMMIT;");
    assert!(!fixture.run_message(message.clone()).await.unwrap_err().contains("part-way"));
    fixture.database.execute("create table later (n int)");
    fixture.run_message(message.clone()).await.unwrap();
    fixture.run_message(message).await.unwrap();
    assert_contains_all(&fixture.run_sql("begin; insert into hits values (1)").await.unwrap_err(), &["add COMMIT"]);
    assert_eq!(fixture.database.count_rows("hits"), 1);
}

async fn group_commit_isolates_failing_and_duplicate_runs(fixture: Fixture) {
    let build_message = |n: usize| match n % 200 {
        77 => build_sql_message(&n.to_string(), "insert into missing values (1)"),
        78 => build_sql_message(&n.to_string(), "insert into hits values ('"),
        79 => build_sql_message(&n.to_string(), &format!("insert into hits values ({n}), (null) -- two")),
        _ => build_sql_message(&n.to_string(), &format!("insert into hits (n) values ({n})")),
    };
    fixture.publish((0..600).chain(70..90).map(build_message)).await;
    fixture.drain().await;
    fixture.publish((275..285).map(build_message)).await;
    fixture.drain().await;
    assert_eq!(fixture.database.query_value("select count(n) from hits"), "594");
    assert_eq!(fixture.database.query_value("select count(distinct n) from hits"), "594");
    assert_eq!(fixture.list_dead_letters().await.iter().map(|(attempts, _)| *attempts).collect::<Vec<_>>(), [1; 10]);
    for report in fixture.list_reports().await {
        if let Event::Succeeded { result, .. } = report.event {
            let expected_rows = if report.id.parse::<usize>().unwrap() % 200 == 79 { 2 } else { 1 };
            assert_eq!((result.rows_affected, report.attempt), (expected_rows, 1), "{}", report.id);
        }
    }
    assert!(fixture.list_messages(Queue::Quarantine(Default::default())).await.is_empty());
}

async fn expired_receipts_are_pruned(fixture: Fixture) {
    for id in ["old", "recent"] {
        fixture.run_message(build_sql_message(id, "insert into hits values (1)")).await.unwrap();
    }
    fixture.database.execute("update sqlstamp_receipts set expires_at = 1 where run_id = 'old'");
    fixture.publish([build_sql_message("new", "insert into hits values (1)")]).await;
    let worker = fixture.start_worker(1).await;
    let is_pruned = async || fixture.database.count_rows("sqlstamp_receipts where run_id = 'old'") == 0;
    testkit::wait_until_async("pruning", is_pruned).await;
    worker.stop().await;
    assert_eq!(fixture.database.count_rows("sqlstamp_receipts"), 2);
}
