//! A dead letter and its redrive on SQS form one trace, with a long-lived worker and with Lambda.

use serde_json::json;
use testkit::{Database, wait_until};

use super::fixture::{Fixture, MAX_LAMBDA_TIMEOUT};
use super::runtime::MockLambdaRuntime;
use crate::support::{list_dead_letters, show_run};
use crate::telemetry::collector::Collector;

const RUN_ID: &str = "hourly@2020-08-31T09:05:00Z";
const TASK: &str = r#"
[tasks.hourly]
cron = "5 * * * *"
datasource = "shop"
sql = "select count(*) from tb_cinfo where create_time>={@date_hour_timestamp-1} and create_time<{@date_hour_timestamp}"
retry = { attempts = 2, initial = "100ms", permanent = true }
"#;
const EXPECTED_TRACE: &str = "\
trigger hourly
  send shop-work
    process shop-work 1 retry
      SELECT shop
    process shop-work 2 dead
      SELECT shop
      send shop-dead
        redrive shop-work
          process shop-work 1 succeeded
            SELECT shop
";

/// `drain` must return when the work queue is empty.
fn run_scenario(mut drain: impl FnMut(&Fixture)) {
    let database = Database::mariadb();
    let fixture =
        Fixture::new(&format!("timezone = 'Asia/Shanghai'\ndatasources.shop.url = '{}'\n{TASK}", database.url()));
    let project = &fixture.project;
    let collector = Collector::http().attach_to(project);

    project.run(&["trigger", "hourly", "--at", "2020-08-31 17:05"]).assert_success();
    drain(&fixture);
    let [letter] = &list_dead_letters(&fixture.project)[..] else { panic!("expected exactly one dead letter") };
    assert_eq!((&letter["id"], &letter["attempts"]), (&json!(RUN_ID), &json!(2)));
    assert!(letter["error"].as_str().unwrap().contains("tb_cinfo"), "{letter}");

    database.execute("create table tb_cinfo (create_time int)");
    database.execute("insert into tb_cinfo values (1598860799), (1598860800), (1598864399), (1598864400)");
    project.run(&["dlq", "redrive", RUN_ID]).assert_success();
    drain(&fixture);

    assert_eq!(
        collector.format_span_tree().replace(&fixture.name, "shop").replace(database.name(), "shop"),
        EXPECTED_TRACE
    );
    assert!(
        collector
            .find_spans(&format!("process {}-work", fixture.name))
            .iter()
            .all(|span| span.get_attribute("messaging.system") == "aws_sqs")
    );
    assert_eq!(collector.get_metric("sqlstamp.runs{outcome=succeeded,task=hourly}"), Some(1));

    let _scheduler = project.spawn(&["scheduler"]);
    let get_run = || show_run(project, RUN_ID);
    wait_until("the succeeded state in history", || get_run()["state"] == "succeeded" && get_run()["attempts"] == 3);
    assert_eq!(
        (&get_run()["rows"], &get_run()["body"], fixture.get_queue_depth("dead")),
        (&json!([["2"]]), &letter["body"], 0)
    );
}

#[test]
#[ignore = "needs moto and MariaDB"]
fn a_redrive_is_one_trace_with_a_long_lived_worker() {
    run_scenario(|fixture| drop(fixture.project.run(&["worker", "--until-idle"]).assert_success()));
}

#[test]
#[ignore = "needs moto and MariaDB"]
fn a_redrive_is_one_trace_with_lambda() {
    // The function never exits, so every span that the collector has was flushed before a response.
    let mut runtime = None;
    run_scenario(|fixture| {
        let runtime = runtime
            .get_or_insert_with(|| MockLambdaRuntime::start(fixture.project.env("OTEL_BSP_SCHEDULE_DELAY", "3600000")));
        while !fixture.invoke(runtime, &fixture.receive_batch("work", 1), MAX_LAMBDA_TIMEOUT).is_empty() {}
    });
}
