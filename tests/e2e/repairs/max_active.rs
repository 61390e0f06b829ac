//! Repairs obey `max_active`: dead refreshes run again oldest first and one at a time, on several workers.

use serde_json::json;
use testkit::{Database, get_server_url};

use super::fixture::Fixture;
use crate::support::{enqueue, list_dead_letters, send_api_request};

const RUN_COUNT: usize = 8;
const SOURCE_ROW_COUNT: u64 = 50_000;

/// The first statement records the order of the starts. Two overlapping runs leave both their copies in `dim`.
const REFRESH_SQL: &str = "insert into starts (instant) values ({@date_timestamp}); \
                           delete from dim; insert into dim select id from src";

fn create_fixture(target: Database, top_level_settings: &str) -> Fixture {
    let task = format!("[tasks.refresh]\ncron = '0 0 * * * ? 2020'\ndatasource = 'db'\nsql = '{REFRESH_SQL}'");
    let fixture = Fixture::new(target, &format!("{top_level_settings}\n{task}"));
    fixture.target.execute("create table dim (id int); create table starts (start_index serial, instant bigint)");
    fixture
}

/// The runs die newest first, so the dead-letter queue has them in the wrong order. Returns their ids in that order.
fn create_dead_refreshes(fixture: &Fixture) -> Vec<String> {
    let _up = fixture.start_server("up");
    let trigger_and_wait = |hour| {
        let run_id = fixture.submit_run(&format!("trigger refresh --at 2020-01-01T{hour:02}:00:00Z"));
        fixture.wait_for_state(&run_id, "dead");
        run_id
    };
    (0..RUN_COUNT).rev().map(trigger_and_wait).collect()
}

/// Creates the source, calls `repair` while two workers run, and checks the table and the order of the runs.
fn check_repair(fixture: &Fixture, repair: impl FnOnce()) {
    let numbers = match fixture.target.dialect() {
        "postgres" => format!("generate_series(1, {SOURCE_ROW_COUNT}) seq"),
        _ => format!("seq_1_to_{SOURCE_ROW_COUNT}"),
    };
    fixture.target.execute(&format!("create table src as select seq as id from {numbers}"));
    let _workers = [(); 2].map(|()| fixture.project.spawn(&["worker"]));
    repair();
    testkit::wait_until("every refresh to commit", || fixture.target.count_rows("starts") >= RUN_COUNT as u64);
    assert_eq!(fixture.target.count_rows("dim"), SOURCE_ROW_COUNT);
    let instants = fixture.target.query_rows("select instant from starts order by start_index");
    assert!(instants.len() == RUN_COUNT && instants.is_sorted(), "{instants:?}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn redriven_refreshes_do_not_overlap() {
    let fixture = create_fixture(Database::postgres_with_fast_login(), "");
    create_dead_refreshes(&fixture);
    let _scheduler = fixture.start_server("scheduler");
    check_repair(&fixture, || drop(fixture.run("dlq redrive --all")));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn rerun_refreshes_do_not_overlap() {
    let fixture = create_fixture(Database::postgres_with_fast_login(), "");
    let run_ids = create_dead_refreshes(&fixture);
    let _scheduler = fixture.start_server("scheduler");
    check_repair(&fixture, || drop(fixture.run(&format!("rerun {}", run_ids.join(" ")))));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn refreshes_that_the_api_reruns_do_not_overlap() {
    let fixture = create_fixture(Database::postgres_with_fast_login(), "");
    create_dead_refreshes(&fixture);
    let (_scheduler, url) = fixture.start_server("scheduler");
    check_repair(&fixture, || {
        let request =
            |client: reqwest::Client| client.post(format!("{url}/dead-letters/rerun")).json(&json!({"all": true}));
        assert_eq!(send_api_request(request).0, 200);
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn refreshes_that_are_redriven_without_a_scheduler_do_not_overlap() {
    let fixture = create_fixture(Database::postgres_with_fast_login(), "");
    create_dead_refreshes(&fixture);
    check_repair(&fixture, || drop(fixture.run("dlq redrive --all")));
}

#[test]
#[ignore = "needs RabbitMQ and PostgreSQL"]
fn refreshes_that_are_redriven_without_the_store_do_not_overlap_on_rabbitmq() {
    let fixture =
        create_fixture(Database::postgres_with_fast_login(), &format!("broker = '{}'", get_server_url("rabbitmq4")));
    create_dead_refreshes(&fixture);
    check_repair(&fixture, || fixture.redrive_without_store());
}

#[test]
#[ignore = "needs MariaDB and PostgreSQL"]
fn refreshes_that_are_redriven_without_the_store_do_not_overlap_on_mariadb() {
    let fixture = create_fixture(Database::mariadb(), "");
    create_dead_refreshes(&fixture);
    check_repair(&fixture, || fixture.redrive_without_store());
}

/// These messages are as 0.1.0 wrote them, without a concurrency key.
#[test]
#[ignore = "needs PostgreSQL"]
fn version_1_refreshes_that_are_redriven_without_the_store_do_not_overlap() {
    let fixture = create_fixture(Database::postgres_with_fast_login(), "");
    let build_message = |hour: usize| {
        let instant = format!("2020-01-01T{hour:02}:00:00Z");
        json!({
            "v": 1, "id": format!("refresh@{instant}"), "task": "refresh", "kind": "sql", "scheduled_for": instant,
            "datasource": "db", "sql": REFRESH_SQL.replace("{@date_timestamp}", &hour.to_string()),
        })
    };
    enqueue(&fixture.project, (0..RUN_COUNT).rev().map(build_message));
    fixture.run("worker --until-idle");
    assert_eq!(list_dead_letters(&fixture.project).len(), RUN_COUNT);
    check_repair(&fixture, || fixture.redrive_without_store());
}
