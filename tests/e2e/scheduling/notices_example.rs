//! `examples/notices`.

use testkit::MockHttpServer;

use crate::support::{create_project, query_sqlite, show_run};

#[test]
#[ignore = "needs Kafka"]
fn no_notification_is_sent_until_the_dead_parent_is_redriven() {
    let (billing_server, alert_server, kafka_url, topic) = (
        MockHttpServer::start(),
        MockHttpServer::start(),
        testkit::get_server_url("kafka"),
        testkit::unique_name("loads"),
    );
    let settings = include_str!("../../../examples/notices/sqlstamp.toml");
    let project = create_project(&settings.replace("topic = \"loads\"", &format!("topic = \"{topic}\"")));
    project.env("WEBHOOK_URL", billing_server.url()).env("ALERT_URL", alert_server.url()).env("KAFKA_URL", &kafka_url);
    let read_records = || {
        let mut kcat = project.build_program_command("kcat");
        kcat.args(["-C", "-e", "-q", "-f", "%s", "-b", kafka_url.trim_start_matches("kafka://"), "-t", &topic]);
        String::from_utf8(kcat.output().unwrap().stdout).unwrap()
    };
    let show_task_run = |task: &str| show_run(&project, &format!("{task}@2027-01-04T02:00:00Z"));
    let get_states = || {
        ["load_orders", "load_refunds", "load_visits", "tell_billing", "announce"]
            .map(|task| show_task_run(task)["state"].clone())
    };

    project.run(&["check"]).assert_success();
    project.run(&["run", "setup"]).assert_success();
    project
        .run(&["trigger", "load_orders", "load_refunds", "load_visits", "--at", "2027-01-04 02:00"])
        .assert_success();
    assert_eq!(get_states(), ["queued", "queued", "queued", "waiting", "waiting"]);
    project.run(&["up", "--until-idle"]).assert_success();
    assert_eq!(get_states(), ["succeeded", "succeeded", "dead", "waiting", "waiting"]);
    assert!(billing_server.take_requests().is_empty() && read_records().is_empty());
    assert_eq!(alert_server.take_requests()[0].body["title"], "[sqlstamp shop] load_visits is dead");

    project.run(&["run", "receive_visits"]).assert_success();
    project.run(&["dlq", "redrive", "--task", "load_visits"]).assert_success();
    project.run(&["up", "--until-idle"]).assert_success();
    assert_eq!(get_states(), ["succeeded"; 5]);
    let bodies: Vec<_> = billing_server.take_requests().into_iter().map(|request| request.body).collect();
    assert_eq!(bodies, [serde_json::json!({"day": "20270103"})]);
    assert_eq!(read_records(), r#"{"day": "20270103"}"#);
    let get_timestamp =
        |task, field: &str| show_task_run(task)[field].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(
        get_timestamp("announce", "started_at").duration_since(get_timestamp("tell_billing", "ended_at")).as_secs()
            >= 2
    );
    assert_eq!(alert_server.take_requests()[0].body["title"], "[sqlstamp shop] load_visits has recovered");
    assert_eq!(query_sqlite(&project, "shop.db", "select count(*) from daily"), "3");
}
