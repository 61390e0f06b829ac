//! A replacement and its original take effect once between them, on every database and execution path.

use std::assert_matches;

use serde_json::{Value, json};
use shared::protocol::report::{Event, Report};
use testkit::{Database, MockHttpServer};

use crate::fixture::{Fixture, assert_contains_all, build_replacement, build_sql_message, with_fields};

test_on_every_database!(first_commit_wins_and_the_loser_names_the_winner, replacements_and_originals_race_in_groups,);

mod stepwise {
    use super::*;

    test_on_direct_connections!(
        replacement_restarts_unfinished_work_once,
        transactional_replacement_of_unfinished_work_is_atomic,
    );
}

mod warehouses {
    use super::*;

    test_on_servers!([oracle, clickhouse, hive]
        first_commit_wins_and_the_loser_names_the_winner,
        replacement_restarts_unfinished_work_once,
    );
}

mod live_original {
    use super::replacement_waits_for_a_live_original;

    test_on_servers!([postgres, mariadb, hive] replacement_waits_for_a_live_original);
}

fn build_insert(id: &str, number: u32) -> Value {
    build_sql_message(id, &format!("insert into hits values ({number})"))
}

/// Returns a script that cannot be one transaction: it commits a row, and then runs `last_statement`.
fn build_stepwise_script(fixture: &Fixture, last_statement: &str) -> String {
    let commit = if matches!(fixture.database.dialect(), "clickhouse" | "hive") { "" } else { "commit;" };
    let begin = if matches!(fixture.database.dialect(), "postgres" | "sqlite") { "begin;" } else { "" };
    format!("{begin} insert into hits values (1); {commit} {last_statement}")
}

/// Delivers `message` to a worker, and returns its last report.
async fn deliver(fixture: &Fixture, message: Value) -> Report {
    fixture.publish([message]).await;
    fixture.drain().await;
    fixture.list_reports().await.pop().unwrap()
}

fn describe_winner(report: &Report) -> Option<(&str, bool)> {
    report.committed_by.as_ref().map(|winner| (&*winner.run_id, winner.is_same_work))
}

async fn first_commit_wins_and_the_loser_names_the_winner(fixture: Fixture) {
    fixture.run_message(build_insert("a", 1)).await.unwrap();
    let same_work = deliver(&fixture, build_replacement(1, &build_insert("a", 1))).await;
    assert_matches!(same_work.event, Event::Succeeded { is_duplicate: true, .. });
    assert_eq!(describe_winner(&same_work), Some(("a", true)));
    let other_work = deliver(&fixture, build_replacement(2, &build_insert("a", 2))).await;
    assert_matches!(&other_work.event, Event::Dead { error } if error.contains("the original run `a` had committed"));
    assert_eq!(describe_winner(&other_work), Some(("a", false)));

    let winner = build_replacement(2, &build_insert("b", 20));
    let first_report = deliver(&fixture, winner.clone()).await;
    assert!(first_report.committed_at.is_some() && first_report.committed_by.is_none());
    for loser in [build_insert("b", 10), build_replacement(1, &build_insert("b", 10))] {
        let report = deliver(&fixture, loser).await;
        assert_eq!((&report.event, describe_winner(&report)), (&Event::Purged, Some(("b~2", false))));
    }
    let duplicate = deliver(&fixture, winner).await;
    assert_matches!((duplicate.event, duplicate.committed_by), (Event::Succeeded { is_duplicate: true, .. }, None));
    assert_eq!(fixture.database.query_value("select sum(n) from hits"), "21");
    assert_eq!(fixture.list_dead_letters().await.len(), 1);
}

async fn replacements_and_originals_race_in_groups(fixture: Fixture) {
    fixture.run_sql("delete from hits").await.unwrap();
    let originals = (0..60).map(|number| build_insert(&format!("run{number}"), number));
    let replacements = [1, 2].map(|generation| originals.clone().map(move |run| build_replacement(generation, &run)));
    let [first, second] = replacements;
    fixture.publish(first.chain(originals.clone()).chain(second)).await;
    tokio::join!(fixture.drain(), fixture.drain());
    assert_eq!(fixture.database.count_rows("hits"), 60);
    let mut reports = fixture.list_reports().await;
    reports.retain(|report| report.committed_at.is_some());
    let (winners, losers): (Vec<_>, Vec<_>) = reports.iter().partition(|report| report.committed_by.is_none());
    assert_eq!((winners.len(), losers.len()), (60, 120));
    for loser in losers {
        assert!(winners.iter().any(|winner| describe_winner(loser) == Some((&winner.id, true))), "{loser:?}");
    }
}

async fn replacement_restarts_unfinished_work_once(fixture: Fixture) {
    let failing = build_sql_message("a", &build_stepwise_script(&fixture, "insert into missing values (1)"));
    let replacement = build_replacement(1, &failing);
    for message in [&failing, &replacement] {
        assert_contains_all(
            &fixture.run_message(message.clone()).await.unwrap_err(),
            &["part-way", "from the start): statement"],
        );
    }
    assert_contains_all(&fixture.run_message(replacement).await.unwrap_err(), &["an earlier delivery began it"]);
    assert_contains_all(&fixture.run_message(failing.clone()).await.unwrap_err(), &["the run `a~1` began it"]);
    assert_eq!(fixture.database.count_rows("hits"), 2);

    let fixed = build_sql_message("a", &build_stepwise_script(&fixture, "insert into hits values (2)"));
    fixture.run_message(build_replacement(2, &fixed)).await.unwrap();
    fixture.redrive(&failing).await;
    fixture.drain().await;
    assert_eq!(fixture.list_reports().await.pop().unwrap().event, Event::Purged);
    assert_eq!(fixture.database.count_rows("hits"), 4);
}

async fn transactional_replacement_of_unfinished_work_is_atomic(fixture: Fixture) {
    let failing = build_sql_message("a", &build_stepwise_script(&fixture, "insert into missing values (1)"));
    fixture.run_message(failing.clone()).await.unwrap_err();
    let refresh = |table| build_sql_message("a", &format!("delete from hits; insert into {table} values (7)"));
    let error = fixture.run_message(build_replacement(1, &refresh("missing"))).await.unwrap_err();
    assert!(!error.contains("part-way"), "{error}");
    assert_contains_all(&fixture.run_message(failing).await.unwrap_err(), &["has not finished"]);
    assert_eq!(fixture.database.query_value("select sum(n) from hits"), "1");
    for _ in 0..2 {
        assert_eq!(fixture.run_message(build_replacement(2, &refresh("hits"))).await.unwrap().rows_affected, 2);
    }
    assert_eq!(fixture.database.query_value("select sum(n) from hits"), "7");
}

async fn replacement_waits_for_a_live_original(fixture: Fixture) {
    // On Hive the statement outlasts the time after which a silent attempt of the same run counts as ended.
    let sleep = match fixture.database.dialect() {
        "postgres" => "select pg_sleep(1)",
        "mysql" => "select sleep(1)",
        _ => "select reflect('java.lang.Thread', 'sleep', 8000L) from range(1)",
    };
    let original = build_sql_message("a", &build_stepwise_script(&fixture, sleep));
    let replace = async {
        testkit::wait_until_async("the first row", async || fixture.database.count_rows("hits") == 1).await;
        fixture.run_message(build_replacement(1, &original)).await
    };
    let (original_result, replacement_result) = tokio::join!(fixture.run_message(original.clone()), replace);
    assert_eq!(original_result.unwrap().rows_affected, replacement_result.unwrap().rows_affected);
    assert_eq!(fixture.database.count_rows("hits"), 1);
}

#[tokio::test]
async fn replacement_of_an_http_request_sends_the_idempotency_key_of_its_original() {
    let (mut fixture, server) = (Fixture::new(Database::sqlite()), MockHttpServer::start());
    fixture.add_settings(&format!("[datasources.api]\nurl = '{}'", server.url()));
    let fields = json!({"datasource": "api", "kind": "http", "http": {"method": "POST"}});
    fixture.run_message(build_replacement(1, &with_fields(build_sql_message("a", ""), fields))).await.unwrap();
    assert_eq!(server.take_requests()[0].headers["idempotency-key"], "a");
}
