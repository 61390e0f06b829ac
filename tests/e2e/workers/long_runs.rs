//! Runs that exceed the broker's acknowledgement timeout.

use std::process::Command;

use testkit::{Database, Server, wait_until};

use crate::support::create_project;

#[test]
#[ignore = "needs RabbitMQ 3 and PostgreSQL"]
fn a_run_longer_than_the_consumer_timeout_is_written_once_and_consumes_no_attempt() {
    let server = Server::start("rabbitmq3");
    let set_short_timeout = "application:set_env(rabbit, consumer_timeout, 1000), \
        application:set_env(rabbit, channel_tick_interval, 100).";
    assert!(
        Command::new(server.get_address("CTL")).args(["eval", set_short_timeout]).output().unwrap().status.success()
    );
    let database = Database::postgres();
    database.execute("create table hits (run integer)");
    let project = create_project(&format!("broker = '{}'\ndatasources.db.url = '{}'", server.url(), database.url()));
    let message =
        r#"{"id":"a", "task":"t", "datasource":"db", "sql":"insert into hits values (1)", "retry":{"attempts":1}}"#;
    project.run_with_input(&["enqueue"], message).assert_success();

    let mut lock_holder = database.session();
    lock_holder.execute("begin; lock table hits");
    let mut workers = [project.spawn(&["worker"]), project.spawn(&["worker"])];
    let log_path = std::path::PathBuf::from(server.get_address("CTL")).with_file_name("log");
    let count_timeouts =
        || std::fs::read_to_string(&log_path).unwrap().matches("delivery acknowledgement on channel").count();
    wait_until("more redeliveries than the poison-message threshold", || count_timeouts() >= 9);
    lock_holder.execute("commit");

    wait_until("the row", || database.count_rows("hits") > 0);
    workers.iter_mut().for_each(|worker| drop(worker.terminate().assert_success()));
    project.run(&["worker", "--until-idle"]).assert_success();
    assert_eq!(database.count_rows("hits"), 1);
    assert_eq!(project.run(&["dlq", "list", "--json"]).assert_success().stdout, "");
}
