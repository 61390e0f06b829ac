//! Dead letters, over the API.

use serde_json::json;
use testkit::{Proxy, unique_name, wait_until_async};

use super::{TASKS, TestServer, assert_contains_all, collect_field};
use crate::support::{format_settings, list_dead_letters};

const SYNTAX_ERROR_TASK: &str = "[tasks.typo]\ndatasource = 'db'\nsql = 'selec {@date_timestamp}'\n";

async fn start_with_dead_letters(top_level_settings: &str) -> TestServer {
    let server = TestServer::start_with("up", top_level_settings, &format!("{TASKS}{SYNTAX_ERROR_TASK}"), &[]);
    server
        .post("/tasks/fill/backfills", json!({"from": "2020-08-31 01:00", "to": "2020-08-31 03:00"}))
        .await
        .assert_status(201);
    server.trigger("typo", "2020-08-31").await;
    server.wait_for_dead_letters(4).await;
    server
}

fn count_dead_letters_in_broker(server: &TestServer) -> usize {
    list_dead_letters(&server.project).len()
}

#[tokio::test]
async fn concurrent_redrives_of_an_error_group_redrive_each_run_once() {
    let server = start_with_dead_letters("").await;
    let error_groups = server.get("/dead-letters/causes").await.json()["causes"].clone();
    assert_eq!(
        (collect_field(&error_groups, "runs"), collect_field(&error_groups, "tasks")),
        (json!([3, 1]), json!([["fill"], ["typo"]]))
    );
    let group_id = error_groups[0]["id"].as_str().unwrap();
    let first_page = server.get(&format!("/dead-letters?cause={group_id}&limit=2")).await.json();
    let last_page = server
        .get(&format!("/dead-letters?cause={group_id}&after={}", first_page["next"].as_str().unwrap()))
        .await
        .json();
    assert_eq!(collect_field(&last_page["runs"], "id"), json!(["fill@2020-08-31T01:00:00Z"]));

    server.create_hits_table();
    let redrive = || server.post("/dead-letters/redrive", json!({"cause": group_id}));
    let (first_redrive, second_redrive) = tokio::join!(redrive(), redrive());
    assert_eq!(first_redrive.json()["done"].as_i64().unwrap() + second_redrive.json()["done"].as_i64().unwrap(), 3);
    wait_until_async("the rows", async || server.database.count_rows("hits") == 3).await;
    let id = "fill@2020-08-31T01:00:00Z";
    assert_eq!(
        collect_field(&server.wait_for_state(id, "succeeded").await["steps"], "what"),
        json!(["dead", "redriven", "succeeded"])
    );
    assert_eq!(count_dead_letters_in_broker(&server), 1);

    server.post("/dead-letters/redrive", json!({"ids": [id]})).await.assert_problem(409, "is succeeded, not dead");
    server.post("/dead-letters/redrive", json!({"ids": ["absent"]})).await.assert_problem(404, "absent");
    server.post("/dead-letters/purge", json!({})).await.assert_problem(422, "`all`");
    server.post("/dead-letters/purge", json!({"ids": [], "all": true})).await.assert_problem(422, "`all`");
    assert_eq!(server.post("/dead-letters/purge", json!({"ids": []})).await.json()["done"], 0);
}

#[tokio::test]
async fn a_rerun_purges_its_dead_letter_and_purge_removes_the_others() {
    let server = start_with_dead_letters("").await;
    server.project.write_file(
        "sqlstamp.toml",
        format_settings("", &server.database, &format!("{TASKS}{}", SYNTAX_ERROR_TASK.replace("selec", "select"))),
    );
    let is_reloaded =
        async || server.post("/tasks/typo/render", json!({})).await.get_field("sql").starts_with("select");
    wait_until_async("the reload", is_reloaded).await;
    let rerun = server.post("/dead-letters/rerun", json!({"task": "typo"})).await.assert_status(200).json();
    let run = server.wait_for_state(rerun["reruns"][0].as_str().unwrap(), "succeeded").await;
    assert_eq!(run["rows"], json!([["1598832000"]]));
    assert_eq!(server.get("/runs/typo@2020-08-31T00:00:00Z").await.json()["state"], "purged");
    assert_eq!(count_dead_letters_in_broker(&server), 3);

    assert_eq!(server.post("/dead-letters/purge", json!({"all": true})).await.json()["done"], 3);
    assert_eq!(
        (&server.get("/dead-letters/causes").await.json()["total"], count_dead_letters_in_broker(&server)),
        (&json!(0), 0)
    );
}

#[tokio::test]
async fn a_dead_letter_without_a_run_id_is_listed_from_the_broker() {
    let server = TestServer::start("up");
    let settings = shared::config::Settings::load(&server.project.path().join("sqlstamp.toml")).unwrap();
    let work_queue = shared::broker::Queue::Work(Default::default());
    let invalid_message = shared::broker::OutgoingMessage::new(work_queue, "<b>junk".into(), Default::default());
    shared::broker::open(&settings).unwrap().publish(&[invalid_message]).await.unwrap();
    let shows_orphan = async || server.get_page("/dead-letters").await.contains("The broker holds 1 more");
    wait_until_async("the notice", shows_orphan).await;
    assert_contains_all(&server.get_page("/dead-letters/unrecorded").await, &["&#60;b&#62;junk", "not a JSON object"]);
    let letters = server.get("/dead-letters/unrecorded").await.json()["letters"].clone();
    assert_eq!(
        server.post("/dead-letters/purge", json!({"ids": collect_field(&letters, "id")})).await.json()["done"],
        1
    );
    assert_eq!(count_dead_letters_in_broker(&server), 0);
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn pages_work_while_the_broker_is_unavailable() {
    let proxy = Proxy::start(&testkit::get_server_url("rabbitmq3"));
    let server =
        start_with_dead_letters(&format!("name = '{}'\nbroker = '{}'", unique_name("console"), proxy.url())).await;
    proxy.reject_connections();
    wait_until_async("the warning", async || server.get_page("/").await.contains("The broker cannot be reached")).await;
    let page = server.get_page("/dead-letters").await;
    assert_contains_all(&page, &["4 dead letters", "no such table", "nothing can be redriven now"]);
    assert_contains_all(&server.get_page("/runs/typo@2020-08-31T00:00:00Z").await, &["selec"]);
    let rejected = server.post("/dead-letters/rerun", json!({"all": true})).await;
    let stored = server.post("/tasks/count/runs", json!({})).await.assert_status(201);
    assert!(stored.json()["unpublished"].is_string());
    assert!(![&page, &rejected.text, &stored.text].iter().any(|text| text.contains("test-Pw-7f3a")));
    rejected.assert_problem(503, "nothing is changed");

    proxy.resume();
    server.wait_for_state(&stored.get_field("id"), "succeeded").await;
    server.create_hits_table();
    assert_eq!(
        server.post("/dead-letters/redrive", json!({"task": "fill"})).await.assert_status(200).json()["done"],
        3
    );
    wait_until_async("the rows", async || server.database.count_rows("hits") == 3).await;
    assert_eq!(count_dead_letters_in_broker(&server), 1);
}
