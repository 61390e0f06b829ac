//! The spans of a run, from its trigger to its query.

use std::collections::HashSet;

use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use serde_json::json;
use testkit::{Child, Database, wait_until};

use super::collector::Collector;
use super::{INSERT_TASK, PARENT_SPAN_ID, TRACE_ID, create_traced_project, format_traceparent, parse_json_log};
use crate::support::enqueue;

#[test]
fn a_scheduled_run_is_one_trace_from_its_fire_time() {
    let database = Database::sqlite();
    let project = create_traced_project(&database, &format!("{INSERT_TASK}cron = '* * * * * ?'"));
    let collector = Collector::http().attach_to(&project);
    project.env("SQLSTAMP_LOG_FORMAT", "json");
    let (mut scheduler, mut worker) = (project.spawn(&["scheduler"]), project.spawn(&["worker"]));
    scheduler.wait_for_log("succeeded");
    let logs = [scheduler.terminate().assert_success().stderr, worker.terminate().assert_success().stderr];

    let spans = collector.list_spans();
    let client_span = spans.iter().find(|span| span.kind == SpanKind::Client).unwrap();
    let ancestors: Vec<_> =
        std::iter::successors(Some(client_span), |span| spans.iter().find(|parent| parent.id == span.parent_id))
            .collect();
    let names: Vec<_> = ancestors.iter().map(|span| &span.name).collect();
    assert_eq!(names[1..], ["process shop-work", "send shop-work", "schedule add"]);
    let run = ancestors[3].get_attribute("messaging.message.id");
    for log in logs {
        assert!(
            parse_json_log(&log).iter().any(|line| line["run"] == run && line["trace_id"] == client_span.trace_id),
            "{log}"
        );
    }
    assert!(collector.get_metric("sqlstamp.schedule.lag{}") >= Some(1));
    assert!(collector.get_metric("sqlstamp.start.lag{}") >= Some(1));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn spans_follow_the_semantic_conventions_and_contain_no_literals() {
    let database = Database::postgres();
    let sql = "select 'private', 4711 /* comment */ from t";
    let project = create_traced_project(&database, &format!("[tasks.read]\ndatasource = 'db'\nsql = \"{sql}\""));
    let collector = Collector::http().attach_to(&project);
    Child::spawn(
        project.build_command(&["trigger", "read", "--at=2020-01-01"]).env("TRACEPARENT", format_traceparent()),
        b"",
    )
    .wait()
    .assert_success();
    project.run(&["worker", "--until-idle"]).assert_success();

    let query_span_name = format!("SELECT {}", database.name());
    assert_eq!(
        collector.format_span_tree(),
        format!("trigger read\n  send shop-work\n    process shop-work 1 succeeded\n      {query_span_name}\n")
    );
    let trigger = &collector.find_spans("trigger read")[0];
    assert_eq!((&*trigger.trace_id, &*trigger.parent_id), (TRACE_ID, PARENT_SPAN_ID));
    for (operation, kind) in [("send", SpanKind::Producer), ("process", SpanKind::Consumer)] {
        let span = &collector.find_spans(&format!("{operation} shop-work"))[0];
        assert_eq!(span.kind, kind);
        assert_eq!(span.get_attribute("messaging.operation.type"), operation);
        assert_eq!(span.get_attribute("messaging.operation.name"), operation);
        assert_eq!(span.get_attribute("messaging.destination.name"), "shop-work");
        assert_eq!(span.get_attribute("messaging.message.id"), "read@2020-01-01T00:00:00Z");
        assert_eq!(span.get_attribute("service.name"), "sqlstamp");
        assert_ne!(span.get_attribute("messaging.system"), "");
    }
    let query = &collector.find_spans(&query_span_name)[0];
    assert_eq!((query.kind, query.get_attribute("db.system.name")), (SpanKind::Client, "postgresql"));
    assert_eq!(
        (query.get_attribute("db.namespace"), query.get_attribute("server.address")),
        (database.name(), "127.0.0.1")
    );
    assert_eq!(query.get_attribute("db.query.text"), "select ?, ?   from t");
    let all_spans = format!("{:?}", collector.list_spans());
    assert!(!all_spans.contains("private") && !all_spans.contains("test-Pw"), "{all_spans}");
}

#[test]
fn each_run_in_a_group_commit_has_its_own_attempt_and_trace() {
    let database = Database::sqlite();
    let project = create_traced_project(&database, "");
    let build_message =
        |n| json!({"id": format!("run-{n}"), "task": "t", "datasource": "db", "sql": "insert into t values (1)"});
    enqueue(&project, (0..400).map(build_message));
    let collector = Collector::http().attach_to(&project);
    project.env("OTEL_BSP_SCHEDULE_DELAY", "50");
    let mut worker = project.spawn(&["worker"]);
    wait_until("every span", || collector.list_spans().len() >= 800);
    worker.terminate().assert_success();

    let attempts = collector.find_spans("process shop-work");
    let runs: HashSet<_> = attempts.iter().map(|span| span.get_attribute("messaging.message.id")).collect();
    let traces: HashSet<_> = attempts.iter().map(|span| &span.trace_id).collect();
    assert_eq!((attempts.len(), runs.len(), traces.len()), (400, 400, 400));
    assert!(attempts.iter().any(|span| !span.get_attribute("sqlstamp.group.size").is_empty()));
}

#[test]
fn all_attempts_of_a_message_without_trace_context_share_one_trace() {
    let database = Database::sqlite();
    let project = create_traced_project(&database, "");
    let retry = json!({"attempts": 2, "initial": "10ms", "permanent": true});
    enqueue(&project, [json!({"id": "a", "task": "t", "datasource": "nowhere", "sql": "select 1", "retry": retry})]);
    let collector = Collector::http().attach_to(&project);
    let log = project.run(&["worker", "--until-idle"]).assert_success().stderr;

    assert_eq!(
        collector.format_span_tree(),
        "process shop-work 1 retry\n  process shop-work 2 dead\n    send shop-dead\n"
    );
    for attempt in collector.find_spans("process shop-work") {
        assert!(attempt.error.unwrap().contains("unknown datasource") && log.contains(&attempt.trace_id), "{log}");
    }
}

#[test]
fn enqueue_begins_a_trace() {
    let database = Database::sqlite();
    let project = create_traced_project(&database, "");
    let collector = Collector::http().attach_to(&project);
    enqueue(&project, [json!({"id": "a", "task": "t", "datasource": "nowhere", "sql": "select 1"})]);
    project.run(&["worker", "--until-idle"]).assert_success();
    assert_eq!(collector.format_span_tree(), "send shop-work\n  process shop-work 1 dead\n    send shop-dead\n");
}
