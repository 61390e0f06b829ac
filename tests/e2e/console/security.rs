//! The console's listen address, authentication and cross-site checks.

use std::net::TcpListener;

use reqwest::Method;
use serde_json::json;
use testkit::Database;

use super::{OPERATOR_TOKEN, READER_TOKEN, TASKS, TestServer, assert_contains_all, collect_field, send_request};
use crate::support::{LISTENING_LOG_PREFIX, create_project, format_settings, wait_for_listen_url};

#[test]
fn the_console_listens_on_loopback_and_logs_its_url() {
    let project = create_project(&format_settings("", &Database::sqlite(), TASKS));
    let mut first = project.spawn(&["scheduler"]);
    let first_url = wait_for_listen_url(&mut first);
    // Schedulers of other tests may already hold the default port.
    assert!(first_url == "http://127.0.0.1:7867" || first.read_stderr().contains("port 7867 is taken"), "{first_url}");
    let mut second = project.spawn(&["up"]);
    let second_url = wait_for_listen_url(&mut second);
    assert!(second_url.starts_with("http://127.0.0.1:") && second_url != first_url);
    assert!(second_url.ends_with(":7867") || second.read_stderr().contains("port 7867 is taken"));

    let occupying_listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = occupying_listener.local_addr().unwrap().to_string();
    for command in ["scheduler", "up"] {
        assert_contains_all(
            &project.run(&[command, "--listen", &address]).assert_exit_code(1).stderr,
            &["cannot listen on", &address],
        );
    }
    assert!(!project.run(&["up", "--until-idle"]).assert_success().stderr.contains(LISTENING_LOG_PREFIX));
    assert!(
        project
            .run(&["up", "--until-idle", "--listen", "localhost:0"])
            .assert_success()
            .stderr
            .contains(LISTENING_LOG_PREFIX)
    );
}

#[test]
fn the_console_does_not_start_exposed_without_a_token_or_with_a_weak_one() {
    let project = create_project(&format_settings("", &Database::sqlite(), TASKS));
    project.env("SQLSTAMP_TOKEN", "");
    for command in ["scheduler", "up"] {
        assert_contains_all(
            &project.run(&[command, "--listen", "0.0.0.0:0"]).assert_exit_code(2).stderr,
            &["needs a token", "SQLSTAMP_TOKEN"],
        );
    }
    let get_startup_error = || project.run(&["scheduler", "--listen", "127.0.0.1:0"]).assert_exit_code(2).stderr;
    project.env("SQLSTAMP_TOKEN", "short");
    assert_contains_all(&get_startup_error(), &["SQLSTAMP_TOKEN must be at least 16"]);
    project.env("SQLSTAMP_TOKEN", OPERATOR_TOKEN).env("SQLSTAMP_READ_TOKEN", OPERATOR_TOKEN);
    assert_contains_all(&get_startup_error(), &["the same token"]);
    project.write_file("sqlstamp.toml", "[console]\noperator = { ann = '${env:ANN}' }");
    assert_contains_all(
        &project.run(&["check"]).assert_exit_code(2).stderr,
        &["sqlstamp.toml:2", "did you mean `operators`"],
    );
    project.write_file("sqlstamp.toml", "[console]\noperators = { ann = '${env:ANN}' }");
    project.run(&["check"]).assert_success();
    assert_contains_all(&get_startup_error(), &["console.operators.ann", "ANN is not set"]);
}

#[tokio::test]
async fn unknown_hosts_and_cross_site_requests_are_rejected() {
    let server = TestServer::start_with("scheduler", "[console]\nhosts = ['stamp.example']", TASKS, &[]);
    for (host, status) in [
        ("LOCALHOST:9", 200),
        ("[::1]:80", 200),
        ("stamp.example", 200),
        ("other.example", 403),
        ("localhost.other.example", 403),
        ("127.0.0.1.other.example:80", 403),
    ] {
        for path in ["/", "/api/v1/tasks", "/metrics"] {
            assert_eq!(
                send_request(server.build_request(Method::GET, path).header("host", host)).await.status,
                status,
                "{host}{path}"
            );
        }
    }
    let cross_site_headers = [
        ("origin", "https://other.example"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
    ];
    for (name, value) in cross_site_headers {
        send_request(server.build_request(Method::POST, "/api/v1/tasks/count/runs").header(name, value))
            .await
            .assert_problem(403, "other sites");
        send_request(server.build_request(Method::GET, "/api/v1/runs").header(name, value))
            .await
            .assert_problem(403, "other sites");
        let form = server.build_request(Method::POST, "/tasks/count/pause").header("sec-fetch-dest", "document");
        send_request(form.header(name, value)).await.assert_status(403);
    }
    for path in ["/tasks/count/pause", "/tasks/count/trigger", "/api/v1/tasks/count/runs"] {
        assert_eq!(
            send_request(server.build_request(Method::GET, path)).await.assert_status(405).header("allow"),
            "POST"
        );
    }
    server.get_page("/dead-letters?remedy=purge&all=yes&confirmed=yes").await;
    assert_eq!(server.get("/changes").await.json()["changes"], json!([]));

    let navigation_request = server
        .build_request(Method::GET, "/")
        .header("sec-fetch-site", "cross-site")
        .header("sec-fetch-dest", "document");
    let page = send_request(navigation_request).await.assert_status(200);
    assert_contains_all(
        page.header("content-security-policy"),
        &["default-src 'none'", "script-src 'self';", "frame-ancestors 'none'"],
    );
    send_request(server.build_request(Method::POST, "/tasks/count/pause").header("origin", &server.url))
        .await
        .assert_status(303);
}

#[tokio::test]
async fn every_endpoint_needs_a_token_and_every_mutation_an_operator_token() {
    let server = TestServer::with_tokens("scheduler", TASKS);
    let document = server.get("/openapi.json").await.assert_status(200).json();
    assert!(document["paths"].as_object().unwrap().len() > 20);
    for (path, operations) in document["paths"].as_object().unwrap() {
        let path = path.replace("{key}", "count").replace("{id}", "render").replace("{number}", "1");
        let method = if operations.get("post").is_some() { Method::POST } else { Method::GET };
        let build_request = || server.build_request(method.clone(), &path);
        send_request(build_request()).await.assert_problem(401, "Bearer");
        assert_eq!(
            send_request(build_request().bearer_auth(&OPERATOR_TOKEN[1..]))
                .await
                .assert_status(401)
                .header("www-authenticate"),
            "Bearer"
        );
        let is_mutation = method == Method::POST && !path.ends_with("/render") && !path.ends_with("/preview");
        let status = send_request(build_request().bearer_auth(READER_TOKEN)).await.status;
        assert!(status != 401 && (status == 403) == is_mutation, "{path}: {status}");
    }
    send_request(server.build_request(Method::POST, "/tasks/count/pause").bearer_auth(READER_TOKEN))
        .await
        .assert_status(403);
    let page = send_request(server.build_request(Method::GET, "/tasks/count").bearer_auth(READER_TOKEN))
        .await
        .assert_status(200)
        .text;
    assert!(page.contains("read-only") && !page.contains("/pause") && !page.contains("/trigger"));
    for path in ["/healthz", "/readyz", "/metrics", "/assets/console.css"] {
        server.get_page(path).await;
    }
    let changes = send_request(server.build_request(Method::GET, "/api/v1/changes").bearer_auth(READER_TOKEN)).await;
    assert_eq!(changes.json()["changes"], json!([]));
}

#[tokio::test]
async fn a_login_creates_a_session_and_audit_entries_name_the_operator() {
    let top_level_settings = "[console]\noperators = { night-shift = '${env:NIGHT}' }";
    let mut server = TestServer::start_with("scheduler", top_level_settings, TASKS, &[("NIGHT", OPERATOR_TOKEN)]);
    let redirect = send_request(server.build_request(Method::GET, "/runs?state=dead")).await.assert_status(303);
    assert_eq!(redirect.header("location"), "/login?next=%2Fruns%3Fstate%3Ddead");
    assert!(
        !server
            .submit_form("/login", &[("token", READER_TOKEN)])
            .await
            .assert_status(403)
            .headers
            .contains_key("set-cookie")
    );
    for cross_site_url in ["//other.example", "/\\other.example", "https://other.example", "/\t/other.example"] {
        assert_eq!(
            server
                .submit_form("/login", &[("token", OPERATOR_TOKEN), ("next", cross_site_url)])
                .await
                .header("location"),
            "/"
        );
    }
    let login = server.submit_form("/login", &[("token", OPERATOR_TOKEN), ("next", "/runs")]).await.assert_status(303);
    assert_eq!(login.header("location"), "/runs");
    assert_contains_all(login.header("set-cookie"), &["HttpOnly", "SameSite=Lax"]);
    let cookie = login.header("set-cookie").split(';').next().unwrap();
    assert!(!cookie.contains(OPERATOR_TOKEN));
    let tampered_cookie = cookie.replacen('=', "=9", 1);
    send_request(server.build_request(Method::GET, "/api/v1/runs").header("cookie", tampered_cookie))
        .await
        .assert_status(401);

    send_request(server.build_request(Method::POST, "/tasks/count/pause").header("cookie", format!("a=b; {cookie}")))
        .await
        .assert_status(303);
    send_request(server.build_request(Method::POST, "/api/v1/tasks/count/runs").bearer_auth(OPERATOR_TOKEN))
        .await
        .assert_status(201);
    let changes =
        send_request(server.build_request(Method::GET, "/api/v1/changes").bearer_auth(OPERATOR_TOKEN)).await.json();
    assert_eq!(collect_field(&changes["changes"], "actor"), json!(["night-shift (API)", "night-shift (console)"]));
    assert_contains_all(server.submit_form("/logout", &[]).await.header("set-cookie"), &["Max-Age=0"]);
    assert!(!server.process.terminate().assert_success().stderr.contains(OPERATOR_TOKEN));
}
