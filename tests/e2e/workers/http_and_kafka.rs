//! HTTP and Kafka tasks.

use std::time::Duration;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};
use testkit::{MockHttpServer, Project};

use crate::support::{create_project, list_dead_letters};

const TOKEN: &str = "s3cret-t0ken-value";

/// Starts a server whose response depends on the last segment of the request's path.
fn start_service(redirect_url: &str) -> MockHttpServer {
    let (service, redirect_url, mut request_count) = (MockHttpServer::start(), redirect_url.to_owned(), 0);
    service.set_responder(move |request| {
        request_count += 1;
        match request.uri.split('?').next().unwrap().rsplit('/').next().unwrap() {
            "busy" if request_count == 1 => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "2")]).into_response(),
            "busy" if request_count == 2 => StatusCode::BAD_GATEWAY.into_response(),
            "forbidden" => (StatusCode::FORBIDDEN, format!("{} {:?}", request.uri, request.headers)).into_response(),
            "unsuccessful" => r#"{"success": false, "data": {"code": 0}}"#.into_response(),
            "external" => (StatusCode::TEMPORARY_REDIRECT, [("location", &*redirect_url)]).into_response(),
            "moved" => (StatusCode::PERMANENT_REDIRECT, [("location", "/api/new")]).into_response(),
            "found" => (StatusCode::FOUND, [("location", "/api/new")]).into_response(),
            "huge" => "茶".repeat(3_000_000).into_response(),
            _ => r#"{"success": true, "data": {"code": 0, "more": 1}}"#.into_response(),
        }
    });
    service
}

/// Creates a project with one HTTP task, `call`, that also has `task_settings`.
fn create_http_project(service: &MockHttpServer, task_settings: &str) -> Project {
    let datasource =
        format!("url = '{}/api?key={TOKEN}-2'\nheaders = {{ Authorization = 'Bearer {TOKEN}' }}", service.url());
    create_project(&format!(
        "[datasources.api]\n{datasource}\n[tasks.call]\nkind = 'http'\ndatasource = 'api'\n{task_settings}"
    ))
}

#[test]
fn values_are_escaped_for_the_url_and_for_json() {
    let service = start_service("");
    let project = create_http_project(
        &service,
        "path = '/shops/${shop}/loaded?day={@date-1}&who=${shop}'\nheaders = { X-Day = '$[yyyy-MM-dd]' }\n\
         body = '{\"shop\": ${shop}, \"text\": \"for ${shop}\", \"n\": ${n}}'\nexpect = { success = true, data.code = 0 }",
    );
    let shop = "a/b&c=\"茶\"\n";
    let args = ["run", "call", "--at", "2027-01-02", "--param", &format!("shop={shop}"), "--param", "n=7", "--json"];
    let result = project.run(&args).assert_success().parse_json_lines().remove(0);
    assert_eq!((&result["columns"], &result["rows"][0][0]), (&json!(["status", "body"]), &json!("200")));
    let (request, escaped) = (service.take_requests().remove(0), "a%2Fb%26c%3D%22%E8%8C%B6%22%0A");
    assert_eq!(request.method, "POST");
    assert_eq!(request.uri, format!("/api/shops/{escaped}/loaded?key={TOKEN}-2&day=20270101&who={escaped}"));
    assert_eq!(request.body, json!({"shop": shop, "text": format!("for {shop}"), "n": 7}));
    let headers = ["idempotency-key", "x-day", "content-type", "authorization"]
        .map(|name| request.headers[name].to_str().unwrap());
    assert_eq!(headers, [result["id"].as_str().unwrap(), "2027-01-02", "application/json", &format!("Bearer {TOKEN}")]);
}

#[test]
fn a_retry_honours_retry_after() {
    let service = start_service("");
    let project =
        create_http_project(&service, "path = 'busy'\nbody = { day = '{@date}' }\nretry = { initial = '10ms' }");
    project.run(&["trigger", "call", "--at", "2027-01-02"]).assert_success();
    project.run(&["up", "--until-idle"]).assert_success();
    let run = project.run(&["runs", "--json"]).assert_success().parse_json_lines().remove(0);
    assert_eq!((&run["state"], &run["attempts"]), (&json!("succeeded"), &json!(3)));
    let requests = service.take_requests();
    assert!(requests[1].received_at - requests[0].received_at >= Duration::from_secs(2));
    assert!(requests.iter().all(|request| request.text == r#"{"day":"20270102"}"#
        && request.headers["idempotency-key"] == run["id"].as_str().unwrap()));
}

#[test]
fn permanent_http_errors_are_not_retried_and_leak_no_secret() {
    let other_server = MockHttpServer::start();
    let service = start_service(other_server.url());
    for (path, expected_error) in [
        ("forbidden", "403"),
        ("unsuccessful", "`success` is not true"),
        ("external", "not followed"),
        ("found", "302"),
    ] {
        let project =
            create_http_project(&service, &format!("path = '{path}'\nbody = 'hi'\nexpect = {{ success = true }}"));
        project.run(&["trigger", "call"]).assert_success();
        let log = project.run(&["up", "--until-idle"]).assert_success().stderr;
        let list_output = project.run(&["dlq", "list", "--json"]).assert_success();
        let letter = list_output.parse_json_lines().remove(0);
        assert!(letter["attempts"] == 1 && letter["error"].as_str().unwrap().contains(expected_error), "{letter}");
        assert!(!log.contains(TOKEN) && !list_output.stdout.contains(TOKEN), "{log}");
    }
    assert!(other_server.take_requests().is_empty());
}

#[test]
fn a_same_origin_redirect_keeps_the_body_and_a_long_response_is_truncated() {
    let service = start_service("");
    create_http_project(&service, "path = 'moved'\nmethod = 'put'\nbody = 'hi'").run(&["run", "call"]).assert_success();
    let redirected_request = service.take_requests().remove(1);
    assert_eq!(
        (redirected_request.method.as_str(), &*redirected_request.uri, &*redirected_request.text),
        ("PUT", "/api/new", "hi")
    );
    let result = create_http_project(&service, "path = 'huge'")
        .run(&["run", "call", "--json"])
        .assert_success()
        .parse_json_lines()
        .remove(0);
    assert!(result["cut"] == true && result["rows"][0][1].as_str().unwrap().len() <= 64 << 10);
}

#[test]
fn a_message_cannot_change_the_host_or_leave_the_base_path() {
    let (service, other_server) = (start_service(""), MockHttpServer::start());
    let project = create_http_project(&service, "headers = { X-Who = '${who}' }");
    project.run(&["run", "call", "--param", "who=a\r\nHost: b"]).assert_exit_code(2);
    let host = other_server.url().trim_start_matches("http://");
    let format_message =
        |http: Value| json!({"id": "a", "task": "t", "kind": "http", "datasource": "api", "http": http}).to_string();
    for path in [other_server.url(), &format!("//{host}/"), "/../admin", "/%2e%2E/admin", "\\..\\admin", "/.\t./admin"]
    {
        project
            .run_with_input(&["enqueue"], format_message(json!({"method": "GET", "path": path})))
            .assert_exit_code(2);
    }
    project
        .run_with_input(&["enqueue"], format_message(json!({"method": "GET", "headers": {"HOST": host}})))
        .assert_exit_code(2);
    project
        .run_with_input(&["enqueue"], format_message(json!({"method": "GET", "path": format!("@{host}")})))
        .assert_success();
    project.run(&["worker", "--until-idle"]).assert_success();
    assert_eq!((service.take_requests().len(), other_server.take_requests().len()), (1, 0));
}

#[test]
fn check_reports_invalid_request_settings() {
    let service = start_service("");
    for (task_settings, expected_error) in [
        ("headers = { authorization = 'a' }", "datasource's `headers`"),
        ("body = '{\"a\": }'", "JSON"),
        ("method = 'FETCH'", "FETCH"),
        ("body = { a = inf }", "JSON has no inf"),
        ("expect = { day = '{@date}' }", "takes no macros"),
        ("sql = 'select 1'", "unknown key `sql`"),
    ] {
        let errors = create_http_project(&service, task_settings).run(&["check"]).assert_exit_code(2).stderr;
        assert!(errors.contains(expected_error) && errors.contains("sqlstamp.toml:"), "{errors}");
    }
    assert!(
        create_http_project(&service, "")
            .run(&["check", "--connect"])
            .assert_success()
            .stdout
            .contains("at least once")
    );
    assert!(service.take_requests().is_empty());
}

#[test]
#[ignore = "needs Kafka"]
fn a_kafka_record_is_dead_lettered_and_redriven_like_sql() {
    let (url, topic) = (testkit::get_server_url("kafka"), testkit::unique_name("loads"));
    let format_settings = |url: &str| {
        format!(
            "[datasources.bus]\nurl = '{url}'\n[tasks.publish]\nkind = 'kafka'\ndatasource = 'bus'\ntopic = '{topic}'\n\
             key = '{{@date}}'\nvalue = '{{\"shop\": ${{shop}}}}'\ntimeout = '3s'\nretry = {{ attempts = 2, initial = '10ms' }}"
        )
    };
    let project = create_project(&format_settings(&format!("kafka://127.0.0.1:{}", testkit::find_free_port())));
    project.run(&["trigger", "publish", "--at", "2027-01-02", "--param", "shop=\"茶\""]).assert_success();
    project.run(&["up", "--until-idle"]).assert_success();
    assert_eq!(list_dead_letters(&project)[0]["attempts"], 2);

    project.write_file("sqlstamp.toml", format_settings(&url));
    project.run(&["check", "--connect"]).assert_success();
    project.run(&["dlq", "redrive", "--all"]).assert_success();
    project.run(&["up", "--until-idle"]).assert_success();
    assert_eq!(project.run(&["runs", "--json"]).assert_success().parse_json_lines()[0]["state"], "succeeded");
    let mut kcat = std::process::Command::new("kcat");
    kcat.args(["-C", "-e", "-q", "-f", "%k|%s|%h", "-b", url.trim_start_matches("kafka://"), "-t", &topic]);
    let records = String::from_utf8(kcat.output().unwrap().stdout).unwrap();
    assert!(
        records.starts_with(r#"20270102|{"shop": "\"茶\""}|Idempotency-Key=publish@2027-01-02T00:00:00Z"#),
        "{records}"
    );
}

#[test]
fn a_body_may_contain_toml_dates_or_json_lines() {
    let service = start_service("");
    let render =
        |task_settings| create_http_project(&service, task_settings).run(&["render", "call"]).assert_success().stdout;
    assert!(render("body = { days = [2020-01-01] }").contains(r#"{"days":["2020-01-01"]}"#));
    assert!(render("headers.Content-Type = 'application/x-ndjson'\nbody = \"{}\\n[1]\\n\"").contains("{}\n[1]\n"));
}

#[test]
fn a_short_token_in_the_url_path_is_masked() {
    let service = start_service("");
    let project = create_project(&format!(
        "datasources.api.url = '{}/services/T0kenT0ken'\ntasks.call = {{ kind = 'http', datasource = 'api', path = 'forbidden' }}",
        service.url()
    ));
    assert!(project.run(&["run", "call"]).assert_exit_code(1).stderr.contains("/services/***/forbidden"));
}
