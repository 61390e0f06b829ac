//! A run whose commit is in doubt says so until its receipt is read, and then reports what the receipt shows.

use std::assert_matches;

use serde_json::json;
use shared::broker::Queue;
use shared::protocol::headers::Headers;
use shared::protocol::report::Event;
use testkit::{Database, Proxy};

use crate::fixture::{Fixture, assert_contains_all, build_sql_message, with_fields};

test_on_every_database!(run_that_may_not_start_succeeds_if_it_had_committed);

mod warehouses {
    use super::run_that_may_not_start_succeeds_if_it_had_committed;

    test_on_servers!([oracle, clickhouse, hive] run_that_may_not_start_succeeds_if_it_had_committed);
}

mod lost_reply {
    use super::unanswered_commit_is_remembered_until_the_receipt_is_read;

    test_on_servers!([postgres, mariadb, mysql] unanswered_commit_is_remembered_until_the_receipt_is_read);
}

const INSERT: &str = "insert into hits values (1)";

fn build_in_doubt_headers() -> Headers {
    Headers { is_in_doubt: true, ..Headers::default() }
}

async fn run_that_may_not_start_succeeds_if_it_had_committed(fixture: Fixture) {
    let mut expected = Vec::new();
    for (reason, headers, expires_at, event_name) in [
        ("cancelled", build_in_doubt_headers(), "2999-01-01T00:00:00Z", "Cancelled"),
        ("expired", build_in_doubt_headers(), "2020-01-01T00:00:00Z", "Dead"),
        ("poison", Headers { crashes: 3, ..Headers::default() }, "2999-01-01T00:00:00Z", "Dead"),
    ] {
        for (suffix, event_name) in [("committed", "Succeeded"), ("lost", event_name)] {
            let id = format!("{reason}-{suffix}");
            if suffix == "committed" {
                fixture.run_message(build_sql_message(&id, INSERT)).await.unwrap();
            }
            if reason == "cancelled" {
                fixture.cancel_run(&id).await;
            }
            let message = with_fields(build_sql_message(&id, INSERT), json!({"expires_at": expires_at}));
            fixture.publish_with_headers(&message.to_string(), headers.clone()).await;
            expected.push((id, event_name));
        }
    }
    fixture.drain().await;
    let reports = fixture.list_reports().await;
    for (id, event_name) in expected {
        let report = reports.iter().rfind(|report| report.id == id).unwrap();
        assert!(format!("{:?}", report.event).starts_with(event_name) && !report.is_in_doubt, "{report:?}");
    }
    assert_eq!(fixture.database.count_rows("hits"), 3);
}

async fn unanswered_commit_is_remembered_until_the_receipt_is_read(mut fixture: Fixture) {
    let url = format!("{}?sslmode=disable", fixture.database.url().split('?').next().unwrap());
    let (proxy, rejecting_proxy) = (Proxy::start(&url), Proxy::start(&url));
    rejecting_proxy.reject_connections();
    // A worker reads this file for each new connection, so only its pooled connection reaches the server.
    let url_file = tempfile::NamedTempFile::new().unwrap();
    let set_url = |proxy: &Proxy| std::fs::write(&url_file, proxy.url()).unwrap();
    set_url(&proxy);
    fixture.reconfigure(&format!("${{file:{}}}", url_file.path().display()), "");
    let worker = fixture.start_worker(1).await;
    fixture.publish([build_sql_message("first", "delete from hits")]).await;
    fixture.wait_for_report("first", |event| matches!(event, Event::Succeeded { .. })).await;
    set_url(&rejecting_proxy);
    proxy.drop_reply_to("COMMIT");
    let message = with_fields(build_sql_message("r", INSERT), json!({"retry": {"attempts": 2, "initial": "1ms"}}));
    fixture.publish([message.clone()]).await;
    fixture.wait_for_report("r", |event| matches!(event, Event::Dead { .. })).await;
    worker.stop().await;

    let headers = fixture.list_messages(Queue::DeadLetter).await.remove(0).headers.to_redrive_headers();
    let redrive = async || {
        fixture.publish_with_headers(&message.to_string(), headers.clone()).await;
        fixture.drain().await;
        fixture.list_reports().await.pop().unwrap()
    };
    redrive().await;
    let dead_letters = fixture.list_dead_letters().await;
    assert_eq!(dead_letters.len(), 2);
    dead_letters.iter().for_each(|(_, error)| assert_contains_all(error, &["may have committed", "cannot connect"]));
    set_url(&proxy);
    let report = redrive().await;
    assert_matches!((report.event, report.is_in_doubt), (Event::Succeeded { is_duplicate: true, .. }, false));
    assert_eq!(fixture.database.count_rows("hits"), 1);
}

#[tokio::test]
async fn cancellation_says_that_the_run_may_have_committed_if_the_receipt_is_unreachable() {
    let mut fixture = Fixture::new(Database::sqlite());
    fixture.reconfigure("sqlite:missing.db?mode=rw", "");
    fixture.cancel_run("r").await;
    fixture.publish_with_headers(&build_sql_message("r", INSERT).to_string(), build_in_doubt_headers()).await;
    fixture.drain().await;
    let report = fixture.list_reports().await.pop().unwrap();
    assert_eq!((report.event, report.is_in_doubt), (Event::Cancelled, true));
}

#[tokio::test]
async fn cancelled_run_that_stopped_part_way_is_a_dead_letter() {
    let fixture = Fixture::new(Database::sqlite());
    let message = build_sql_message("r", &format!("{INSERT}; vacuum; insert into missing values (1)"));
    fixture.run_message(message.clone()).await.unwrap_err();
    fixture.cancel_run("r").await;
    fixture.publish_with_headers(&message.to_string(), build_in_doubt_headers()).await;
    fixture.drain().await;
    assert_contains_all(&fixture.list_dead_letters().await[0].1, &["cancelled", "statements 1 to 2 took effect"]);
}

#[tokio::test]
async fn doubt_ends_when_the_receipt_is_found_absent() {
    let fixture = Fixture::new(Database::sqlite());
    let message = build_sql_message("r", "insert into missing values (1)");
    fixture.publish_with_headers(&message.to_string(), build_in_doubt_headers()).await;
    fixture.drain().await;
    let Headers { is_in_doubt, error, .. } = fixture.list_messages(Queue::DeadLetter).await.remove(0).headers;
    assert!(!is_in_doubt && !error.unwrap().contains("may have committed"));
}
