//! The examples that publish from Python.

use serde_json::json;
use testkit::{Child, Database, Project};

use crate::support::{create_project, show_run};
use crate::telemetry::collector::Collector;
use crate::telemetry::{PARENT_SPAN_ID, TRACE_ID, format_traceparent};

fn run_publisher(project: &Project, script: &str, args: &[&str]) -> testkit::Output {
    let mut command = project.build_program_command(testkit::python_path());
    Child::spawn(command.arg(testkit::repository_root().join("examples/publishers").join(script)).args(args), b"")
        .wait()
}

/// Publishes a message that has only the four required fields twice, and checks that it takes effect once.
fn check_duplicate_runs_once(script: &str, broker: &str) {
    let (database, name) = (Database::sqlite(), testkit::unique_name("any"));
    database.execute("create table t (drink text)");
    let project =
        create_project(&format!("name = '{name}'\nbroker = '{broker}'\ndatasources.db.url = '{}'", database.url()));
    project.env("BROKER_URL", broker);
    let queue = format!("{name}-work");
    let args = [&*queue, "order-42", "tea", "db", "insert into t values ('茶🍵')"];
    assert_ne!(run_publisher(&project, script, &args).code, 0, "a missing queue must fail the publisher");

    project.run(&["worker", "--until-idle"]).assert_success();
    project.env("TRACEPARENT", format_traceparent()).env("TRACESTATE", "vendor=1");
    for _ in 0..2 {
        run_publisher(&project, script, &args).assert_success();
    }
    let collector = Collector::http().attach_to(&project);
    project.run(&["up", "--until-idle"]).assert_success();

    assert_eq!(database.query_value("select group_concat(drink) from t"), "茶🍵");
    let run = show_run(&project, "order-42");
    assert_eq!(run["state"], "succeeded");
    let body: serde_json::Value = serde_json::from_str(run["body"].as_str().unwrap()).unwrap();
    assert_eq!(body, json!({"id": "order-42", "task": "tea", "datasource": "db", "sql": args[4]}));
    let deliveries = collector.find_spans(&format!("process {queue}"));
    assert_eq!(
        Vec::from_iter(deliveries.iter().map(|span| span.get_attribute("sqlstamp.outcome"))),
        ["succeeded", "duplicate"]
    );
    assert!(
        deliveries.iter().all(|span| span.trace_id == TRACE_ID
            && span.parent_id == PARENT_SPAN_ID
            && span.trace_state == "vendor=1")
    );
}

#[test]
#[ignore = "needs RabbitMQ 3.10 and Python"]
fn a_pika_message_runs_once_on_rabbitmq3() {
    check_duplicate_runs_once("publish_pika.py", &testkit::get_server_url("rabbitmq3"));
}

#[test]
#[ignore = "needs RabbitMQ 4.2 and Python"]
fn a_pika_message_runs_once_on_rabbitmq4() {
    check_duplicate_runs_once("publish_pika.py", &testkit::get_server_url("rabbitmq4"));
}

#[test]
#[ignore = "needs moto and Python"]
fn a_boto3_message_runs_once_on_sqs() {
    testkit::get_server_url("moto");
    check_duplicate_runs_once("publish_boto3.py", "sqs://");
}
