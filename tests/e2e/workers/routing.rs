//! Named queues, `max_connections`, and datasources that must not starve each other.

use serde_json::{Value, json};
use testkit::{Database, Proxy, wait_until};

use crate::support::{create_project, enqueue};

const INSERT: &str = "insert into t values (1)";
const LOCK_WAITERS: &str = "pg_stat_activity where datname = current_database() and wait_event = 'advisory'";

fn build_messages(datasource: &str, sql: &str, count: usize) -> Vec<Value> {
    let build_message =
        |n| json!({"id": format!("{datasource}-{n}"), "task": datasource, "datasource": datasource, "sql": sql});
    (0..count).map(build_message).collect()
}

fn create_table(database: Database) -> Database {
    database.execute("create table t (n int)");
    database
}

/// `broker` is the `broker = ...` line of the settings; empty for the embedded queue.
fn check_named_queue_has_its_own_workers(broker: &str) {
    let database = create_table(Database::sqlite());
    let project = create_project(&format!(
        "name = '{}'\n{broker}\ndatasources.db.url = '{}'\n[tasks.light]\ndatasource = 'db'\nsql = '{INSERT}'\n\
         [tasks.heavy]\ndatasource = 'db'\nsql = 'insert into big values (1)'\nqueue = 'heavy'",
        testkit::unique_name("queues"),
        database.url(),
    ));
    let drain_queue = |queue| project.run(&["worker", "--until-idle", "--queue", queue]).assert_success().stderr;
    project.run(&["trigger", "light", "heavy"]).assert_success();
    assert!(!drain_queue("default").contains("heavy@"));
    assert_eq!(database.count_rows("t"), 1);

    project.run(&["trigger", "light"]).assert_success();
    assert!(drain_queue("heavy").contains("dead letter"));
    assert_eq!(database.count_rows("t"), 1);
    database.execute("create table big (n int)");
    project.run(&["dlq", "redrive", "--all"]).assert_success();
    drain_queue("heavy");
    assert_eq!((database.count_rows("t"), database.count_rows("big")), (1, 1));
}

/// Queues `backlog_size` runs that block on one datasource ahead of five runs for a healthy one.
fn check_blocked_datasource_starves_no_other(broker: &str, blocked_url: &str, backlog_size: usize) {
    let healthy_database = create_table(Database::sqlite());
    let project = create_project(&format!(
        "name = '{}'\n{broker}\ndatasources.healthy.url = '{}'\ndatasources.blocked.url = '{blocked_url}'",
        testkit::unique_name("fair"),
        healthy_database.url(),
    ));
    enqueue(
        &project,
        [
            build_messages("blocked", "select pg_advisory_xact_lock_shared(1)", backlog_size),
            build_messages("healthy", INSERT, 5),
        ]
        .concat(),
    );
    let _worker = project.spawn(&["worker"]);
    wait_until("the healthy datasource's runs", || healthy_database.count_rows("t") == 5);
}

fn format_broker_setting(server: &str) -> String {
    format!("broker = '{}'", testkit::get_server_url(server))
}

#[test]
fn a_named_queue_has_its_own_workers_on_the_embedded_queue() {
    check_named_queue_has_its_own_workers("");
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_named_queue_has_its_own_workers_on_rabbitmq() {
    check_named_queue_has_its_own_workers(&format_broker_setting("rabbitmq4"));
}

#[test]
#[ignore = "needs moto"]
fn a_named_queue_has_its_own_workers_on_sqs() {
    check_named_queue_has_its_own_workers("broker = 'sqs://'");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_datasource_uses_exactly_max_connections() {
    let database = create_table(Database::postgres());
    let mut lock_holder = database.session();
    lock_holder.execute("select pg_advisory_lock(1)");
    let project = create_project(&format!("[datasources.db]\nurl = '{}'\nmax_connections = 3", database.url()));
    let sql = "select pg_advisory_xact_lock_shared(1); insert into t values (pg_backend_pid())";
    enqueue(&project, build_messages("db", sql, 30));
    let mut worker = project.spawn(&["worker", "--until-idle", "--concurrency", "16"]);
    wait_until("three concurrent runs", || database.count_rows(LOCK_WAITERS) == 3);
    lock_holder.execute("select pg_advisory_unlock(1)");
    worker.wait().assert_success();
    assert_eq!(database.query_value("select count(*) || ' on ' || count(distinct n) from t"), "30 on 3");
}

#[test]
#[ignore = "needs PostgreSQL, RabbitMQ and moto"]
fn a_slow_datasource_starves_no_other() {
    let slow_database = Database::postgres();
    let mut lock_holder = slow_database.session();
    lock_holder.execute("select pg_advisory_lock(1)");
    for (broker, backlog_size) in
        [(String::new(), 300), (format_broker_setting("rabbitmq4"), 300), ("broker = 'sqs://'".into(), 30)]
    {
        check_blocked_datasource_starves_no_other(&broker, slow_database.url(), backlog_size);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_unreachable_datasource_starves_no_other() {
    let proxy = Proxy::start(&testkit::get_server_url("postgres"));
    proxy.stall();
    check_blocked_datasource_starves_no_other("", proxy.url(), 300);
    proxy.reject_connections();
    check_blocked_datasource_starves_no_other("", proxy.url(), 300);
}

#[test]
fn up_consumes_the_queue_of_every_task() {
    let task = "datasource = 'db'\nsql = 'select 1'";
    let project = create_project(&format!(
        "[datasources.db]\nurl = 'sqlite:a.db'\n[tasks.a]\n{task}\nqueue = 'heavy'\n[tasks.b]\n{task}\nafter = 'a'"
    ));
    project.run(&["trigger", "a"]).assert_success();
    project.run(&["up", "--until-idle"]).assert_success();
    assert_eq!(project.run(&["runs", "--state", "succeeded", "--json"]).assert_success().parse_json_lines().len(), 2);
}
