//! A RabbitMQ cluster that loses the leader of its queues during a drain.

use std::process::Command;
use std::time::{Duration, Instant};

use itertools::Itertools;
use testkit::{Database, Server, wait_until};

use super::fixture::{Fixture, build_unbatchable_sql};

const DEFAULT_RUN_COUNT: i64 = 2000;
const MAX_STALL: Duration = Duration::from_secs(10);

/// Returns the name of the node that leads `queue`, without its host, once the queue has three members.
fn wait_for_leader(cluster: &Server, queue: &str) -> String {
    let mut leader = None;
    wait_until("the queue to have three members", || {
        let mut rabbitmqctl = Command::new(cluster.get_address("CTL"));
        let output = rabbitmqctl.args(["list_queues", "name", "leader", "members", "--formatter", "json"]).output();
        let queues: Vec<serde_json::Value> = serde_json::from_slice(&output.unwrap().stdout).unwrap_or_default();
        let row = queues.iter().find(|row| row["name"] == queue && row["members"].as_array().unwrap().len() == 3);
        leader = row.and_then(|row| Some(row["leader"].as_str()?.split_once('@')?.0.to_owned()));
        leader.is_some()
    });
    leader.unwrap()
}

/// Returns `url` with its hosts in the opposite order.
fn reverse_hosts(url: &str) -> String {
    let hosts = url.split(['@', '/']).nth(3).unwrap();
    url.replace(hosts, &hosts.rsplit(',').join(","))
}

#[test]
#[ignore = "needs RabbitMQ 4 and PostgreSQL"]
fn every_run_is_written_once_and_work_resumes_when_the_queue_leader_is_killed() {
    let run_count = std::env::var("SQLSTAMP_FAILOVER_RUNS").map_or(DEFAULT_RUN_COUNT, |count| count.parse().unwrap());
    let cluster = Server::start("rabbitmq_cluster");
    let fixture = Fixture::with_broker(cluster.url(), Database::postgres());
    // Declares every queue through the first node, which becomes its leader.
    fixture.project.run(&["up", "--until-idle"]).assert_success();
    let runs = fixture.enqueue(run_count, build_unbatchable_sql);
    let leader = wait_for_leader(&cluster, &format!("{}-work", fixture.name));
    let leader_pid = std::fs::read_to_string(format!("{}/{leader}.pid", cluster.get_address("PID_DIRECTORY"))).unwrap();

    // One process loses its connections, and the other only its queues' leader.
    let settings = std::fs::read_to_string(fixture.project.path().join("sqlstamp.toml")).unwrap();
    fixture.project.write_file("reversed.toml", settings.replace(&cluster.url(), &reverse_hosts(&cluster.url())));
    let mut processes =
        [fixture.project.spawn(&["up"]), fixture.project.spawn(&["worker", "--config", "reversed.toml"])];
    wait_until("the drain to begin", || fixture.count_rows() >= run_count / 10);
    assert!(Command::new("kill").args(["-KILL", leader_pid.trim()]).status().unwrap().success());
    let (killed_at, count_at_kill) = (Instant::now(), fixture.count_rows());
    assert!(count_at_kill < run_count, "the drain ended before the kill");

    let (mut row_count, mut progress_at, mut longest_stall) = (count_at_kill, killed_at, Duration::ZERO);
    while row_count < run_count {
        wait_until("more rows", || fixture.count_rows() > row_count);
        longest_stall = longest_stall.max(progress_at.elapsed());
        (row_count, progress_at) = (fixture.count_rows(), Instant::now());
    }
    println!("{run_count} runs; killed after {count_at_kill}; longest stall {longest_stall:.1?}");
    for process in &mut processes {
        process.terminate().assert_success();
    }
    assert!(longest_stall < MAX_STALL, "no run was written for {longest_stall:?}");
    fixture.check_invariants(&runs).assert_exactly_once();
}
