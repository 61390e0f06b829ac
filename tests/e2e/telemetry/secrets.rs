//! Passwords in a run's parameters or SQL are masked in logs, alerts and pages.

use testkit::MockHttpServer;

use crate::support::{RUNTIME, create_project, wait_for_listen_url};

fn get_page(url: &str) -> String {
    RUNTIME.block_on(async {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        client.get(url).send().await.unwrap().error_for_status().unwrap().text().await.unwrap()
    })
}

#[test]
fn a_password_appears_in_no_log_alert_or_page() {
    let webhook = MockHttpServer::start();
    let project = create_project(&format!(
        r#"datasources.db.url = 'sqlite:a.db'
        alerts.hook.url = '{}'
        tasks.echo = {{ datasource = 'db', sql = 'select ${{password}}', params = {{ password = 's3cret-default' }} }}
        tasks.fail = {{ datasource = 'db', sql = 'select * from ${{password}}', params = {{ password = '' }} }}
        tasks.role = {{ datasource = 'db', sql = "alter role app password 's3cret-literal'" }}"#,
        webhook.url()
    ));
    let trigger = ["trigger", "--at", "2027-01-02T00:00:00Z"];
    project.run(&[&trigger[..], &["echo", "fail", "--param", "password=s3cret-param"]].concat()).assert_success();
    project.run(&[&trigger[..], &["role"]].concat()).assert_success();
    let log = project.run(&["up", "--until-idle"]).assert_success().stderr;
    assert!(log.contains("no such table: ***") && log.contains("password '***'") && !log.contains("s3cret"), "{log}");
    let alerts: String = webhook.take_requests().iter().map(|request| request.body.to_string()).collect();
    assert!(alerts.contains("***") && !alerts.contains("s3cret"), "{alerts}");

    let mut scheduler = project.spawn(&["scheduler", "--listen", "127.0.0.1:0"]);
    let console_url = wait_for_listen_url(&mut scheduler);
    for task in ["echo", "fail", "role"] {
        let run_path = format!("runs/{task}@2027-01-02T00:00:00Z");
        for path in [format!("tasks/{task}"), format!("{run_path}/message"), run_path] {
            let page = get_page(&format!("{}/{path}", console_url.trim_end_matches('/')));
            assert!(!page.contains("s3cret"), "{path}: {page}");
        }
    }
}
