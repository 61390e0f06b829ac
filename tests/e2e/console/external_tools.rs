//! The console in Chromium, and the API under schemathesis.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;
use testkit::Child;

use super::{OPERATOR_TOKEN, TASKS, TestServer, assert_contains_all, send_request};

const TOOL_TIMEOUT: Duration = Duration::from_secs(900);

fn run_tool(server: &TestServer, program: &str, args: &[&str]) -> String {
    let cache_directory = std::env::var("SQLSTAMP_TEST_CACHE").expect("run this through infra/test.sh");
    let mut command =
        server.project.build_program_command(PathBuf::from(cache_directory).join("console/bin").join(program));
    Child::spawn(command.args(args), b"").wait_with_timeout(TOOL_TIMEOUT).assert_success().stdout
}

fn get_support_file_path(file: &str) -> String {
    testkit::repository_root().join("tests/e2e/console").join(file).display().to_string()
}

/// Creates three dead letters of `fill`, then the table that they need.
async fn start_with_dead_letters() -> TestServer {
    let server = TestServer::with_tokens("up", TASKS);
    let backfill =
        server.build_request(reqwest::Method::POST, "/api/v1/tasks/fill/backfills").bearer_auth(OPERATOR_TOKEN);
    send_request(backfill.json(&json!({"from": "2020-08-31 00:00", "to": "2020-08-31 02:00"})))
        .await
        .assert_status(201);
    testkit::wait_until("three dead runs", || {
        server.project.run(&["runs", "--state", "dead", "--json"]).parse_json_lines().len() == 3
    });
    server.create_hits_table();
    server
}

#[tokio::test]
#[ignore = "needs Chromium: infra/servers.sh install console_tools"]
async fn dead_letters_are_inspected_and_redriven_in_a_browser() {
    let server = start_with_dead_letters().await;
    run_tool(&server, "python", &[&get_support_file_path("browser.py"), &server.url, OPERATOR_TOKEN]);
    testkit::wait_until("every row", || server.database.count_rows("hits") == 3);
    assert_eq!(server.database.query_value("select min(at) from hits"), "1598832000");
}

#[tokio::test]
#[ignore = "needs schemathesis: infra/servers.sh install console_tools"]
async fn the_api_conforms_to_its_openapi_document() {
    let server = start_with_dead_letters().await;
    let (document_url, header) =
        (format!("{}/api/v1/openapi.json", server.url), format!("Authorization: Bearer {OPERATOR_TOKEN}"));
    let config_path = get_support_file_path("schemathesis.toml");
    let report =
        run_tool(&server, "schemathesis", &["--config-file", &config_path, "run", &document_url, "--header", &header]);
    assert_contains_all(&report, &["Tested: 27"]);
}
