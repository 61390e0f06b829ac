//! Alerts to Slack, DingTalk, Feishu and WeCom, against mock servers.

use serde_json::Value;
use testkit::{Child, MockHttpServer, Project, RecordedRequest};

use super::{TOKEN, create_failing_project};

/// Responds first with `status` and `error_body`, then with 200 and `success_body`. Returns the last request.
fn deliver_after_rejection(
    channel_settings: &str,
    status: u16,
    error_body: &str,
    success_body: &str,
) -> (Project, RecordedRequest) {
    let server = MockHttpServer::start();
    let project = create_failing_project(&format!(
        "[alerts.chat]\nurl = '{}/send?key={TOKEN}'\n{channel_settings}",
        server.url()
    ));
    for (status, body, pending_count) in [(status, error_body, 1), (200, success_body, 0)] {
        server.set_response(status, body);
        project.run(&["up", "--until-idle"]).assert_success();
        assert_eq!(project.run(&["alerts", "--json"]).assert_success().parse_json_lines()[0]["waiting"], pending_count);
    }
    (project, server.take_requests().pop().unwrap())
}

fn assert_escaped(text: &Value) {
    let text = text.as_str().unwrap();
    assert!(text.starts_with("[sqlstamp] load is dead\nload@2027-01-02T00:00:00Z is dead: ") && text.contains('茶'));
    for markup in ["<", "@all", "@here", "](", "://", "www.", "link.com"] {
        assert!(!text.contains(markup), "{markup} in {text}");
    }
}

/// Computes the signature with Python's `hmac`, independently of the code under test.
fn compute_hmac(project: &Project, key: &str, text: &str) -> String {
    let script = "import base64, hmac, sys\nkey, text = map(str.encode, sys.argv[1:])
print(base64.b64encode(hmac.digest(key, text, 'sha256')).decode())";
    Child::spawn(project.build_program_command("python3").args(["-c", script, key, text]), b"")
        .wait()
        .assert_success()
        .stdout
        .trim()
        .to_owned()
}

#[test]
fn slack_messages_are_plain_text() {
    let (_, request) = deliver_after_rejection("type = 'slack'", 429, "rate_limited", "ok");
    assert_eq!(request.body["blocks"][0]["text"]["type"], "plain_text");
    assert_escaped(&request.body["blocks"][0]["text"]["text"]);
}

#[test]
fn dingtalk_requests_are_signed_in_the_query_string() {
    let error_body = r#"{"errcode": 310000, "errmsg": "sign not match"}"#;
    let (project, request) =
        deliver_after_rejection("type = 'dingtalk'\nsecret = 'SECx'", 200, error_body, r#"{"errcode": 0}"#);
    let url = reqwest::Url::parse(&format!("http://host{}", request.uri)).unwrap();
    let [key, timestamp, signature] =
        ["key", "timestamp", "sign"].map(|name| url.query_pairs().find(|pair| pair.0 == name).unwrap().1);
    assert_eq!(
        (&*key, timestamp.len(), &*signature),
        (TOKEN, 13, &*compute_hmac(&project, "SECx", &format!("{timestamp}\nSECx")))
    );
    assert_escaped(&request.body["text"]["content"]);
}

#[test]
fn feishu_requests_are_signed_in_the_body() {
    let (project, request) =
        deliver_after_rejection("type = 'feishu'\nsecret = 'x'", 200, r#"{"code": 19021}"#, r#"{"code": 0}"#);
    let timestamp = request.body["timestamp"].as_str().unwrap();
    assert_eq!(
        (timestamp.len(), &request.body["sign"]),
        (10, &compute_hmac(&project, &format!("{timestamp}\nx"), "").into())
    );
    assert_escaped(&request.body["content"]["text"]);
}

#[test]
fn wecom_delivery_requires_errcode_zero() {
    let (project, request) =
        deliver_after_rejection("type = 'wecom'", 200, "<html>a proxy's page</html>", r#"{"errcode": 0}"#);
    assert_eq!(request.body["msgtype"], "text");
    assert_escaped(&request.body["text"]["content"]);
    assert!(project.run(&["alerts", "--test", "chatt"]).assert_exit_code(2).stderr.contains("did you mean `chat`"));
}

#[test]
fn a_plain_webhook_with_a_nonzero_errcode_is_retried() {
    let (_, request) = deliver_after_rejection("", 200, r#"{"errcode": 40035}"#, "thanks");
    assert_escaped(&request.body["text"]);
}
