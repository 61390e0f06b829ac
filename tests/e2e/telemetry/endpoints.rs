//! `/healthz`, `/readyz` and `/metrics`.

use serde_json::json;
use testkit::{Child, Database, Project, Proxy, wait_until};

use super::{INSERT_TASK, create_traced_project};
use crate::support::{BINARY, INFINITE_QUERY, QUEUE_PATH, RUNTIME, STORE_PATH, create_project, enqueue, open_sqlite};

/// A worker or scheduler that serves its endpoints on a loopback port.
struct HttpProcess {
    process: Child,
    port: u16,
}

impl HttpProcess {
    fn start(project: &Project, args: &[&str]) -> Self {
        let port = testkit::find_free_port();
        let mut process = project.spawn(&[args, &["--listen", &format!("127.0.0.1:{port}")]].concat());
        process.wait_for_log("listening");
        Self { process, port }
    }

    fn get(&self, path: &str) -> (u16, String) {
        let request = async {
            let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
            let response = client.get(format!("http://127.0.0.1:{}/{path}", self.port)).send().await?;
            reqwest::Result::Ok((response.status().as_u16(), response.text().await?))
        };
        RUNTIME.block_on(request).unwrap_or_default()
    }

    #[track_caller]
    fn wait_for_metric(&self, series: &str) {
        wait_until(series, || self.get("metrics").1.lines().any(|line| line.starts_with(series)));
    }
}

#[test]
fn a_worker_counts_outcomes_retries_duplicates_and_depths() {
    let database = Database::sqlite();
    let project = create_traced_project(&database, "");
    let build_message = |id: &str, task: &str, sql: &str, backoff: &str| {
        let retry = json!({"attempts": 3, "initial": backoff, "max": backoff, "permanent": true});
        json!({"id": id, "task": task, "datasource": "db", "sql": sql, "retry": retry})
    };
    let valid_message = build_message("a", "say \"hi\"", "insert into t values (1)", "1ms");
    enqueue(
        &project,
        [
            valid_message.clone(),
            valid_message,
            build_message("b", "bad", "nonsense", "1ms"),
            build_message("c", "later", "nonsense", "1h"),
        ],
    );
    let worker = HttpProcess::start(&project, &["worker"]);

    worker.wait_for_metric(r#"sqlstamp_runs_total{outcome="succeeded",task="say \"hi\""} 1"#);
    worker.wait_for_metric(r#"sqlstamp_runs_total{outcome="dead",task="say \"hi\""} 0"#);
    worker.wait_for_metric(r#"sqlstamp_duplicates_total{task="say \"hi\""} 1"#);
    worker.wait_for_metric(r#"sqlstamp_runs_total{outcome="dead",task="bad"} 1"#);
    worker.wait_for_metric(r#"sqlstamp_retries_total{task="bad"} 2"#);
    worker.wait_for_metric(r#"sqlstamp_attempt_duration_seconds_count{task="bad"} 3"#);
    worker.wait_for_metric(r#"sqlstamp_queue_depth{queue="shop-work",state="delayed"} 1"#);
    worker.wait_for_metric("sqlstamp_dead_letter_depth 1");
    assert_eq!(worker.get("readyz"), (200, "ready\n".into()));
}

#[test]
fn the_cardinality_of_the_task_label_is_bounded() {
    let database = Database::sqlite();
    let project = create_traced_project(&database, "");
    let sql = "insert into t values (1)";
    let build_message = |n| json!({"id": format!("{n}"), "task": format!("task-{n}"), "datasource": "db", "sql": sql});
    enqueue(&project, (0..520).map(build_message));
    let worker = HttpProcess::start(&project, &["worker"]);
    worker.wait_for_metric(r#"sqlstamp_runs_total{outcome="succeeded",task="(other)"} 20"#);
    assert_eq!(worker.get("metrics").1.matches("sqlstamp_retries_total{").count(), 501);
}

#[test]
fn a_scheduler_exports_its_lag_and_the_depth_of_every_queue() {
    let database = Database::sqlite();
    let project = create_traced_project(&database, &format!("{INSERT_TASK}cron = '* * * * * ?'\nqueue = 'heavy'"));
    let scheduler = HttpProcess::start(&project, &["scheduler"]);
    scheduler.wait_for_metric(r#"sqlstamp_queue_depth{queue="shop-work-heavy",state="ready"} 1"#);
    scheduler.wait_for_metric(r#"sqlstamp_queue_depth{queue="shop-work",state="ready"} 0"#);
    scheduler.wait_for_metric("sqlstamp_schedule_lag_seconds_count");
    assert_eq!(scheduler.get("readyz").0, 200);
}

#[test]
fn a_stopping_worker_is_healthy_and_not_ready() {
    let database = Database::sqlite();
    let project = create_traced_project(&database, "");
    enqueue(&project, [json!({"id": "a", "task": "t", "datasource": "db", "sql": INFINITE_QUERY})]);
    let mut worker = HttpProcess::start(&project, &["worker", "--grace", "10m"]);
    worker.process.wait_for_log("running");
    worker.process.send_signal("TERM");
    wait_until("the stopping status", || worker.get("readyz") == (503, "stopping\n".into()));
    assert_eq!(worker.get("healthz").0, 200);
}

#[test]
#[ignore = "needs RabbitMQ and PostgreSQL"]
fn readiness_depends_on_the_broker_and_the_store() {
    let database = Database::postgres();
    let (broker, store) = (Proxy::start(&testkit::get_server_url("rabbitmq4")), Proxy::start(database.url()));
    let name = testkit::unique_name("ready");
    let settings = format!("name = '{name}'\nbroker = '{}'\nstore = '{}?sslmode=disable'", broker.url(), store.url());
    let project = create_project(&settings);
    let (worker, scheduler) = (HttpProcess::start(&project, &["worker"]), HttpProcess::start(&project, &["scheduler"]));
    let wait_for_readiness =
        |process: &HttpProcess, text: &str| wait_until(text, || process.get("readyz").1.trim() == text);
    worker.wait_for_metric("sqlstamp_dead_letter_depth 0");

    broker.reject_connections();
    wait_for_readiness(&worker, "cannot reach the broker");
    assert_eq!((worker.get("readyz").0, worker.get("healthz").0), (503, 200));
    wait_until("no stale depth", || !worker.get("metrics").1.contains("depth"));
    broker.resume();
    store.reject_connections();
    wait_for_readiness(&worker, "ready");
    wait_for_readiness(&scheduler, "cannot reach the store");
    store.resume();
    wait_for_readiness(&scheduler, "ready");
}

#[test]
fn a_write_lock_on_the_embedded_store_or_queue_is_reported() {
    let project = create_project("");
    let scheduler = HttpProcess::start(&project, &["scheduler"]);
    for (file, expected) in [(STORE_PATH, "cannot write to the store"), (QUEUE_PATH, "cannot write to the broker")] {
        wait_until("readiness", || scheduler.get("readyz").0 == 200);
        let mut lock_holder = open_sqlite(&project, file);
        lock_holder.execute("pragma busy_timeout = 60000; begin immediate");
        wait_until(expected, || matches!(scheduler.get("readyz"), (503, text) if text.contains(expected)));
    }
}

#[test]
fn a_full_disk_is_reported() {
    let (project, port) = (create_project(""), testkit::find_free_port());
    let script = format!(r#"trap '' XFSZ; exec "$0" worker --listen 127.0.0.1:{port}"#);
    let process = Child::spawn(project.build_program_command("sh").args(["-c", &script, BINARY]), b"");
    let worker = HttpProcess { process, port };
    wait_until("readiness", || worker.get("readyz").0 == 200);
    for (limit, expected) in [("--fsize=65536:", "the disk is full"), ("--fsize=unlimited:", "ready")] {
        let mut prlimit = std::process::Command::new("prlimit");
        assert!(prlimit.args(["--pid", &worker.process.id().to_string(), limit]).status().unwrap().success());
        wait_until(expected, || worker.get("readyz").1.contains(expected));
    }
}

#[test]
fn an_address_that_is_in_use_or_malformed_is_an_error() {
    let project = create_project("");
    let occupying_listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = occupying_listener.local_addr().unwrap().to_string();
    assert!(
        project
            .run(&["worker", "--listen", &address])
            .assert_exit_code(1)
            .stderr
            .contains(&format!("cannot listen on {address}"))
    );
    assert!(project.run(&["worker", "--listen", "9090"]).assert_exit_code(2).stderr.contains("a host and a port"));
}
