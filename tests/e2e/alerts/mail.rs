//! Alerts by e-mail, against a real SMTP server.

use serde_json::{Value, json};
use testkit::{Project, ca_path, get_server_address, unique_name};

use super::create_failing_project;

fn create_mail_project(url: &str, password: &str, recipient: &str) -> Project {
    let project = create_failing_project(&format!(
        "[alerts.mail]\nurl = '{url}'\nuser = 'robot@example.com'\npassword = '{password}'
        from = '数据 <robot@example.com>'\nto = ['{recipient}@example.com', 'second@example.com']"
    ));
    project.env("SSL_CERT_FILE", ca_path());
    project
}

#[test]
#[ignore = "needs the SMTP server"]
fn mail_is_sent_over_starttls_and_implicit_tls() {
    for key in ["URL", "TLS_URL"] {
        let recipient = unique_name("ops");
        create_mail_project(&get_server_address("smtp", key), "test-Pw-7f3a", &recipient)
            .run(&["up", "--until-idle"])
            .assert_success();
        let inbox = std::fs::read_to_string(get_server_address("smtp", "INBOX")).unwrap();
        let [mail] = inbox.lines().filter(|line| line.contains(&recipient)).collect::<Vec<_>>()[..] else {
            panic!("{inbox}")
        };
        let mail: Value = serde_json::from_str(mail).unwrap();
        assert_eq!(mail["to"], json!([format!("{recipient}@example.com"), "second@example.com"]));
        assert_eq!([&mail["from"], &mail["subject"]], ["数据 <robot@example.com>", "[sqlstamp] load is dead"]);
        assert!(mail["text"].as_str().unwrap().contains("no such table: 茶"));
    }
}

#[test]
#[ignore = "needs the SMTP server"]
fn mail_requires_tls_and_a_trusted_certificate_by_default() {
    let send_test_alert =
        |project: Project, exit_code| project.run(&["alerts", "--test", "mail"]).assert_exit_code(exit_code).stderr;
    let (plaintext_url, recipient) = (get_server_address("smtp", "PLAIN_URL"), unique_name("ops"));
    assert!(send_test_alert(create_mail_project(&plaintext_url, "test-Pw-7f3a", &recipient), 1).contains("STARTTLS"));
    send_test_alert(create_mail_project(&format!("{plaintext_url}?tls=off"), "test-Pw-7f3a", &recipient), 0);
    let error =
        send_test_alert(create_mail_project(&get_server_address("smtp", "URL"), "wrong-password", &recipient), 1);
    assert!(error.contains("535") && !error.contains("wrong-password"), "{error}");
    let project_without_ca = create_mail_project(&get_server_address("smtp", "TLS_URL"), "test-Pw-7f3a", &recipient);
    project_without_ca.write_file("none.pem", "").env("SSL_CERT_FILE", "none.pem");
    assert!(send_test_alert(project_without_ca, 1).contains("certificate"));
}
