//! The API's endpoints.

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use super::{TestServer, collect_field, send_request};
use crate::support::show_run;

#[tokio::test]
async fn a_triggered_run_has_the_same_json_in_the_api_and_the_cli() {
    let server = TestServer::start("up");
    let request = json!({"at": "2020-08-31 17:05", "params": {"n": "99.50"}});
    let created = server.post("/tasks/count/runs", request.clone()).await.assert_status(201);
    let id = created.get_field("id");
    assert_eq!(id, "count@2020-08-31T09:05:00Z");
    assert_eq!(created.header("location"), format!("/api/v1/runs/{id}"));
    let run = server.wait_for_state(&id, "succeeded").await;
    assert_eq!((&run["rows"][0][0], &run["columns"]), (&json!("99.5"), &json!(["n", "day"])));
    assert_eq!(run, show_run(&server.project, &id));

    assert_eq!(server.post("/tasks/count/runs", request).await.assert_status(200).json()["created"], false);
    server
        .post("/tasks/count/runs", json!({"at": "2020-08-31 17:05"}))
        .await
        .assert_problem(409, "another value of `n`");
    let without_body =
        send_request(server.build_request(Method::POST, "/api/v1/tasks/count/runs")).await.assert_status(201);
    assert_ne!(without_body.get_field("id"), id);

    let rerun =
        server.post(&format!("/runs/{id}/rerun"), json!({"params": {"n": 7}})).await.assert_status(201).get_field("id");
    let rerun = server.wait_for_state(&rerun, "succeeded").await;
    assert_eq!((&rerun["rerun_of"], &rerun["rows"][0][0]), (&json!(id), &json!("7")));
    server.post(&format!("/runs/{id}/cancel"), json!({})).await.assert_problem(409, "has already ended");
}

#[tokio::test]
async fn one_idempotency_key_creates_one_run() {
    let server = TestServer::start("scheduler");
    let post_with_key = |key: &str, body: Value| {
        send_request(
            server.build_request(Method::POST, "/api/v1/tasks/count/runs").header("Idempotency-Key", key).json(&body),
        )
    };
    let responses = join_all((0..8).map(|_| post_with_key("order-1", json!({})))).await;
    assert_eq!(responses.iter().filter(|response| response.status == 201).count(), 1);
    assert!(responses.iter().all(|response| response.get_field("id") == responses[0].get_field("id")));
    post_with_key("order-1", json!({"params": {"n": 2}})).await.assert_problem(409, "another request");
    post_with_key(&"k".repeat(256), json!({})).await.assert_problem(422, "255 bytes");
    assert_ne!(
        post_with_key("order-2", json!({})).await.assert_status(201).get_field("id"),
        responses[0].get_field("id")
    );
    assert_eq!(server.get("/runs").await.json()["runs"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn concurrent_triggers_each_get_their_own_response() {
    let server = TestServer::start("up");
    server.create_hits_table();
    let format_time = |number: usize| format!("2020-08-31T{:02}:00:00Z", number % 20);
    let responses =
        join_all((0..60).map(|number| server.post("/tasks/fill/runs", json!({"at": format_time(number)})))).await;
    assert_eq!(responses.iter().filter(|response| response.status == 201).count(), 20);
    for (number, response) in responses.iter().enumerate() {
        server.wait_for_state(&response.get_field("id"), "succeeded").await;
        assert_eq!(response.get_field("scheduled_for"), format_time(number));
    }
    assert_eq!(server.database.count_rows("hits"), 20);
}

#[tokio::test]
async fn invalid_requests_return_problem_details_and_store_nothing() {
    let server = TestServer::start("scheduler");
    for (body, status, expected_text) in [
        (json!({"sql": "drop table hits"}), 400, "unknown field `sql`"),
        (json!([]), 400, "JSON object"),
        (json!({"at": 5}), 400, "at: invalid type"),
        (json!({"params": {"n": {"a": 1}}}), 422, "`n`"),
        (json!({"params": {"nn": 1}}), 422, "did you mean `n`"),
        (json!({"at": "yesterday"}), 422, "is not a time"),
        (json!({"params": {"n": "x".repeat(1 << 20)}}), 413, "1 MiB"),
    ] {
        server.post("/tasks/count/runs", body).await.assert_problem(status, expected_text);
    }
    let post_raw = |media_type: &str, body: String| {
        send_request(
            server
                .build_request(Method::POST, "/api/v1/tasks/count/runs")
                .header("content-type", media_type)
                .body(body),
        )
    };
    post_raw("application/json", "{".into()).await.assert_problem(400, "EOF");
    post_raw("text/plain", "{}".into()).await.assert_problem(415, "application/json");
    let nested = format!(r#"{{"params": {{"n": {}{}}}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    post_raw("application/json", nested).await.assert_problem(422, "recursion limit");
    server.post("/tasks/cuont/runs", json!({})).await.assert_problem(404, "did you mean `count`");
    for (path, status, expected_text) in [
        ("/runs/absent", 404, "no run"),
        ("/runs/%00", 404, "no run"),
        ("/runs?limit=1001", 400, "1 to 1000"),
        ("/runs?state=gone", 400, "succeeded"),
        ("/runs?stat=dead", 400, "unknown field"),
        ("/runs?after=x", 422, "previous page"),
        ("/backfills/x", 404, "x"),
        ("/absent", 404, "no route"),
        ("/tasks/count/pause", 405, "POST"),
    ] {
        server.get(path).await.assert_problem(status, expected_text);
    }
    assert_eq!(server.get("/runs").await.json()["runs"], json!([]));
}

#[tokio::test]
async fn rendering_keeps_every_digit_and_runs_nothing() {
    let server = TestServer::start("scheduler");
    let render = |n: &str| {
        let body = format!("\u{feff}{{\"at\": \"2020-08-31\", \"params\": {{\"n\": {n}}}}}\r\n");
        let request = server.build_request(Method::POST, "/api/v1/tasks/count/render");
        send_request(request.header("content-type", "Application/JSON; charset=utf-8").body(body))
    };
    let long_decimal = "12345678901234567890123456789012.345678";
    let cli_output =
        server.project.run(&["render", "count", "--at", "2020-08-31", "--param", &format!("n={long_decimal}")]);
    let sql = render(long_decimal).await.assert_status(200).get_field("sql");
    assert!(sql.contains(long_decimal) && sql == cli_output.assert_success().stdout.trim_end(), "{sql}");
    render("[1.50, \"茶\"]").await.assert_problem(422, "`n`: expected a number");
    render(&format!("[{long_decimal}]")).await.assert_problem(422, "would be rounded");
    assert_eq!(server.get("/runs").await.json()["runs"], json!([]));
}

#[tokio::test]
async fn tasks_are_listed_paused_and_resumed() {
    let server = TestServer::start("scheduler");
    let first_page = server.get("/tasks?limit=2").await.json();
    assert_eq!(
        (collect_field(&first_page["tasks"], "task"), &first_page["next"]),
        (json!(["count", "fill"]), &json!("fill"))
    );
    let last_page = server.get("/tasks?limit=2&after=fill").await.json();
    assert_eq!((collect_field(&last_page["tasks"], "task"), &last_page["next"]), (json!(["sum"]), &Value::Null));
    let task = server.get("/tasks/count").await.json();
    assert_eq!((&task["params"], &task["timezone"]), (&json!({"n": 1}), &json!("Asia/Shanghai")));

    assert_eq!(server.post("/tasks/count/pause", json!({})).await.json()["changed"], true);
    assert_eq!(server.post("/tasks/count/pause", json!({})).await.json()["changed"], false);
    assert_eq!(server.project.run(&["tasks", "--json"]).assert_success().parse_json_lines()[0]["state"], "paused");
    server.post("/tasks/count/resume", json!({})).await.assert_status(200);
    assert_eq!(server.get("/tasks/count").await.json()["state"], "enabled");
    assert_eq!(
        collect_field(&server.get("/changes?subject=count").await.json()["changes"], "action"),
        json!(["resume", "pause"])
    );
}

#[tokio::test]
async fn a_backfill_is_previewed_listed_in_pages_and_cancelled() {
    let server = TestServer::start("scheduler");
    let existing_id = server.trigger("count", "2020-08-02 03:00").await;
    let range = json!({"from": "2020-08-01", "to": "2020-08-10", "parallel": 2});
    let preview = server.post("/tasks/count/backfills/preview", range.clone()).await.assert_status(200).json();
    assert_eq!((&preview["fire_times"], &preview["will_run"]), (&json!(10), &json!(9)));
    assert_eq!(server.get("/backfills").await.json()["backfills"], json!([]));
    let created_backfill = server.post("/tasks/count/backfills", range.clone()).await.assert_status(201).json();
    assert_eq!(created_backfill, json!({"backfill": 1, "created": 9, "left_alone": 1}));
    assert_eq!(server.post("/tasks/count/backfills", range).await.assert_status(200).json()["created"], 0);

    let (mut ids, mut after) = (Vec::new(), String::new());
    loop {
        let page = server.get(&format!("/runs?task=count&limit=4{after}")).await.assert_status(200).json();
        ids.extend(page["runs"].as_array().unwrap().iter().map(|run| run["id"].as_str().unwrap().to_owned()));
        let Some(next) = page["next"].as_str() else { break };
        after = format!("&after={next}");
    }
    assert!(ids.len() == 10 && ids.is_sorted_by(|later, earlier| later > earlier), "{ids:?}");
    let in_range = server.get("/runs?task=count&from=2020-08-02&to=2020-08-02+03:00").await.json();
    assert_eq!(collect_field(&in_range["runs"], "id"), json!([existing_id]));
    assert_eq!(server.get("/runs?backfill=1&state=queued").await.json()["runs"].as_array().unwrap().len(), 2);

    assert_eq!(server.post("/backfills/1/cancel", json!({})).await.json()["cancelled"], 7);
    assert_eq!(server.get("/backfills/1").await.json()["runs"]["cancelled"], 7);
    assert_eq!(server.post(&format!("/runs/{existing_id}/cancel"), json!({})).await.json()["state"], "cancelled");
}

#[tokio::test]
async fn lineage_edges_connect_tasks() {
    let server = TestServer::start("scheduler");
    let edge = json!({"task": "sum", "target": "db:sums.total", "source": "db:hits.at", "ambiguous": false});
    for query in ["", "?task=sum", "?of=HITS.at&direction=downstream"] {
        assert_eq!(server.get(&format!("/lineage{query}")).await.json()["edges"], json!([edge]), "{query}");
    }
    assert_eq!(server.get("/lineage?of=hits.at&direction=upstream").await.json()["edges"], json!([]));
    server.get("/lineage?of=absent").await.assert_problem(404, "no task reads or writes");
    let id = server.trigger("fill", "2020-08-31").await;
    let downstream = server.get(&format!("/runs/{id}/downstream")).await.json();
    assert_eq!(
        (&downstream["tables"], collect_field(&downstream["tasks"], "task")),
        (&json!(["db:hits", "db:sums"]), json!(["sum"]))
    );
}
