//! The `OTEL_*` variables.

use std::net::TcpListener;

use testkit::{Child, Database, Project};

use super::collector::Collector;
use super::{INSERT_TASK, PARENT_SPAN_ID, TRACE_ID, create_traced_project};

/// Triggers a run and executes it; returns both commands' logs.
fn trigger_and_execute(project: &Project) -> String {
    project.run(&["trigger", "add"]).assert_success().stderr
        + &project.run(&["worker", "--until-idle"]).assert_success().stderr
}

#[test]
fn spans_and_metrics_arrive_over_both_protocols() {
    for collector in [Collector::http(), Collector::grpc()] {
        let database = Database::sqlite();
        let project = create_traced_project(&database, INSERT_TASK);
        let collector = collector.attach_to(&project);
        project.env("OTEL_SERVICE_NAME", "nightly").env("OTEL_EXPORTER_OTLP_HEADERS", "api-key=k1");
        project.env("OTEL_RESOURCE_ATTRIBUTES", "deployment.environment.name=test,service.instance.id=w1");
        let log = trigger_and_execute(&project);

        assert!(!log.replace("WARN created the receipt table", "").contains("WARN"), "{log}");
        assert_eq!(collector.format_span_tree().lines().count(), 4);
        let span = &collector.list_spans()[0];
        let resource =
            ["service.name", "deployment.environment.name", "service.instance.id"].map(|key| span.get_attribute(key));
        assert_eq!(resource, ["nightly", "test", "w1"]);
        assert!(collector.list_request_headers().iter().all(|headers| headers["api-key"] == "k1"));
        assert_eq!(collector.get_metric("sqlstamp.runs{outcome=succeeded,task=add}"), Some(1));
        assert_eq!(collector.get_metric("sqlstamp.attempt.duration{task=add}"), Some(1));
        assert_eq!(collector.get_metric("sqlstamp.dead_letter.depth{}"), Some(0));
    }
}

#[test]
fn gzip_compresses_exports_and_another_algorithm_is_reported() {
    for (collector, header_name) in [(Collector::http(), "content-encoding"), (Collector::grpc(), "grpc-encoding")] {
        let database = Database::sqlite();
        let project = create_traced_project(&database, INSERT_TASK);
        let collector = collector.attach_to(&project);
        trigger_and_execute(project.env("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"));
        assert_eq!(collector.get_metric("sqlstamp.runs{outcome=succeeded,task=add}"), Some(1));
        assert!(collector.list_request_headers().iter().all(|headers| headers[header_name] == "gzip"));

        let span_count = collector.list_spans().len();
        let log = trigger_and_execute(project.env("OTEL_EXPORTER_OTLP_COMPRESSION", "zstd"));
        assert!(log.contains("`zstd` is not supported") && collector.list_spans().len() > span_count, "{log}");
    }
}

#[test]
fn each_variable_disables_its_signal() {
    for (name, value, has_spans, has_metrics) in [
        ("OTEL_SDK_DISABLED", "TRUE", false, false),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "", false, false),
        ("OTEL_TRACES_EXPORTER", "none", false, true),
        ("OTEL_METRICS_EXPORTER", "none", true, false),
        ("OTEL_TRACES_SAMPLER", "always_off", false, true),
    ] {
        let database = Database::sqlite();
        let project = create_traced_project(&database, INSERT_TASK);
        let collector = Collector::http().attach_to(&project);
        trigger_and_execute(project.env(name, value));
        let has_received_metrics = collector.get_metric("sqlstamp.runs{outcome=succeeded,task=add}").is_some();
        assert_eq!((!collector.list_spans().is_empty(), has_received_metrics), (has_spans, has_metrics), "{name}");
        assert_eq!(database.count_rows("t"), 1);
    }
}

#[test]
fn a_signal_can_have_its_own_endpoint_and_the_parent_span_determines_sampling() {
    let database = Database::sqlite();
    let project = create_traced_project(&database, INSERT_TASK);
    let collector = Collector::http();
    project.env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", format!("http://127.0.0.1:{}/v1/traces", collector.port));
    let log = trigger_and_execute(project.env("TRACEPARENT", format!("00-{TRACE_ID}-{PARENT_SPAN_ID}-00")));
    assert!(log.contains(TRACE_ID) && collector.list_request_headers().is_empty(), "{log}");

    trigger_and_execute(project.env("TRACEPARENT", "00-not-a-trace"));
    assert!(collector.format_span_tree().starts_with("trigger add\n"));
    assert_eq!(collector.get_metric("sqlstamp.dead_letter.depth{}"), None);
}

#[test]
fn an_unresponsive_collector_blocks_neither_runs_nor_exit() {
    let unresponsive_listener = TcpListener::bind("127.0.0.1:0").unwrap();
    for protocol in ["http/protobuf", "grpc"] {
        let database = Database::sqlite();
        let project = create_traced_project(&database, INSERT_TASK);
        project.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", unresponsive_listener.local_addr().unwrap()));
        // If anything waited for the export, the test would time out.
        project.env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol).env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000");
        let log = trigger_and_execute(project.env("OTEL_BSP_SCHEDULE_DELAY", "1"));
        assert!(log.contains("cannot export spans"), "{log}");
        assert_eq!(database.count_rows("t"), 1);
    }
}

#[test]
fn invalid_settings_disable_export_but_not_execution() {
    for (name, value, expected_error) in [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "thrift", "use http/protobuf or grpc"),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "missing.pem", "missing.pem"),
    ] {
        let database = Database::sqlite();
        let project = create_traced_project(&database, INSERT_TASK);
        let _collector = Collector::http().attach_to(&project);
        let log = trigger_and_execute(project.env(name, value));
        assert!(log.contains("will not be exported") && log.contains(expected_error), "{log}");
        assert_eq!(database.count_rows("t"), 1);
    }
}

#[test]
#[ignore = "needs the test CA and Python"]
fn tls_trusts_only_the_configured_ca() {
    for collector in [Collector::http(), Collector::grpc()] {
        let database = Database::sqlite();
        let project = create_traced_project(&database, INSERT_TASK);
        let collector = collector.attach_to(&project);
        let mut command = project.build_program_command(testkit::python_path());
        command.arg(testkit::repository_root().join("tests/e2e/telemetry/tls_proxy.py"));
        let mut tls_proxy = Child::spawn(command.arg(testkit::ca_path()).arg(collector.port.to_string()), b"");
        tls_proxy.wait_for_log("ready");
        project.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("https://localhost:{}", tls_proxy.read_stdout().trim()));

        assert!(project.run(&["trigger", "add"]).assert_success().stderr.contains("cannot export spans"));
        assert!(collector.list_request_headers().is_empty());
        project.env("OTEL_EXPORTER_OTLP_CERTIFICATE", testkit::ca_path()).run(&["trigger", "add"]).assert_success();
        assert_eq!(collector.format_span_tree(), "trigger add\n  send shop-work\n");
    }
}
