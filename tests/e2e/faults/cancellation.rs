//! A cancelled run that had not started never starts, on every broker, and a later redrive lifts the cancellation.

use serde_json::json;
use testkit::{Child, Database, get_server_url, wait_until};

use super::fixture::{
    Fixture, RunRange, TASK, build_batchable_sql, build_message, format_instant, format_sqs_url, lock_hits_table,
    wait_for_blocked_run,
};
use crate::support::{BINARY, QUEUE_PATH, count_sleeping_queries, list_dead_letters, open_sqlite};

macro_rules! test_on_every_broker {
    ($($case:ident),* $(,)?) => {
        test_on_every_broker!(@on embedded, None, "needs PostgreSQL", $($case)*);
        test_on_every_broker!(@on rabbitmq3, Some(get_server_url("rabbitmq3")), "needs RabbitMQ 3", $($case)*);
        test_on_every_broker!(@on rabbitmq4, Some(get_server_url("rabbitmq4")), "needs RabbitMQ 4", $($case)*);
        test_on_every_broker!(@on sqs, Some(format_sqs_url(&get_server_url("moto"))), "needs moto", $($case)*);
    };
    (@on $broker:ident, $url:expr, $reason:literal, $($case:ident)*) => {
        mod $broker {
            use super::*;

            $(
                #[test]
                #[ignore = $reason]
                fn $case() {
                    let url: Option<String> = $url;
                    super::$case(match url {
                        Some(url) => Fixture::with_broker(url, Database::postgres()),
                        None => Fixture::embedded(Database::postgres()),
                    });
                }
            )*
        }
    };
}

test_on_every_broker!(
    three_workers_that_start_together_execute_no_cancelled_run,
    a_worker_that_starts_eight_days_later_executes_no_cancelled_run,
    a_suspended_worker_does_not_start_a_run_that_was_cancelled_meanwhile,
    a_redrive_lifts_the_cancellation_of_a_script,
);

/// Publishes `runs` without a scheduler, and returns their ids.
fn trigger_runs(fixture: &Fixture, runs: RunRange) -> Vec<String> {
    let trigger_run = |run| {
        let output = fixture.project.run(&["trigger", TASK, "--at", &format_instant(run), "--json"]).assert_success();
        output.parse_json_lines()[0]["id"].as_str().unwrap().to_owned()
    };
    runs.map(trigger_run).collect()
}

/// Cancels each run with a concurrent command of its own, so that each request is a separate message.
fn cancel_runs(fixture: &Fixture, run_ids: &[String]) {
    for run_ids in run_ids.chunks(10) {
        let commands: Vec<_> = run_ids.iter().map(|run_id| fixture.project.spawn(&["cancel", run_id])).collect();
        commands.into_iter().for_each(|mut command| drop(command.wait().assert_success()));
    }
}

fn count_cancellations(log: &str) -> usize {
    log.matches("INFO cancelled").count()
}

fn three_workers_that_start_together_execute_no_cancelled_run(fixture: Fixture) {
    cancel_runs(&fixture, &trigger_runs(&fixture, fixture.allocate_runs(50)));
    trigger_runs(&fixture, fixture.allocate_runs(1));
    let workers: Vec<_> = (0..3).map(|_| fixture.project.spawn(&["worker", "--until-idle"])).collect();
    let logs = workers.into_iter().map(|mut worker| worker.wait().assert_success().stderr);
    assert_eq!((logs.map(|log| count_cancellations(&log)).sum::<usize>(), fixture.count_rows()), (50, 1));
}

fn a_worker_that_starts_eight_days_later_executes_no_cancelled_run(fixture: Fixture) {
    cancel_runs(&fixture, &trigger_runs(&fixture, fixture.allocate_runs(1)));
    trigger_runs(&fixture, fixture.allocate_runs(1));
    let mut faketime = fixture.project.build_program_command("faketime");
    faketime.args(["--exclude-monotonic", "-f", "+8d", BINARY, "up", "--until-idle"]);
    let log = Child::spawn(&mut faketime, b"").wait().assert_success().stderr;
    assert_eq!((count_cancellations(&log), fixture.count_rows()), (1, 1), "{log}");
}

/// The worker resumes with the messages in its socket or queue, and with a copy of the requests that lacks theirs.
fn a_suspended_worker_does_not_start_a_run_that_was_cancelled_meanwhile(fixture: Fixture) {
    let lock_holder = lock_hits_table(&fixture.target);
    let mut worker = fixture.project.spawn(&["worker", "--concurrency", "1"]);
    trigger_runs(&fixture, fixture.allocate_runs(1));
    wait_for_blocked_run(&fixture.target);
    worker.send_signal("STOP");
    cancel_runs(&fixture, &trigger_runs(&fixture, fixture.allocate_runs(3)));
    drop(lock_holder);
    worker.send_signal("CONT");
    wait_until("the worker to skip the runs", || count_cancellations(&worker.read_stderr()) >= 3);
    wait_until("the first run", || fixture.count_rows() > 0);
    worker.terminate().assert_success();
    assert_eq!(fixture.count_rows(), 1);
}

fn a_redrive_lifts_the_cancellation_of_a_script(fixture: Fixture) {
    fixture.target.execute("create table delays as select 600 as seconds");
    let run = fixture.allocate_runs(1).start;
    let sql = format!("begin; insert into hits values ({run}); commit; select pg_sleep(seconds) from delays");
    fixture.publish([build_message(run, &sql)]);
    let _up = fixture.project.spawn(&["up"]);
    let (run_id, has_state) =
        (format!("external-{run}"), |state: &str| fixture.get_run_states().get(&run).is_some_and(|s| s == state));
    wait_until("the script to sleep", || has_state("running") && count_sleeping_queries(&fixture.target) == 1);
    fixture.project.run(&["cancel", &run_id]).assert_success();
    wait_until("the dead letter", || has_state("dead"));
    assert_eq!(list_dead_letters(&fixture.project)[0]["id"], json!(run_id));
    fixture.target.execute("delete from delays");
    fixture.project.run(&["dlq", "redrive", &run_id]).assert_success();
    wait_until("the redriven run to end", || has_state("succeeded") || has_state("cancelled"));
    assert!(has_state("succeeded"));
}

#[test]
fn a_request_of_version_0_1_0_cancels_a_queued_run_and_is_lifted_by_a_redrive() {
    let fixture = Fixture::embedded(Database::sqlite());
    let dead_run = fixture.enqueue(1, |run| format!("insert into hits select {run} from source")).start;
    fixture.project.run(&["up", "--until-idle"]).assert_success();
    let queued_run = fixture.enqueue(1, build_batchable_sql).start;
    for run in [dead_run, queued_run] {
        let body = json!({"id": format!("external-{run}"), "until": "2020-01-01T00:00:00Z"});
        open_sqlite(&fixture.project, QUEUE_PATH).execute(&format!(
            "insert into messages (queue, due, body) values ('{}-cancels', 0, cast('{body}' as blob))",
            fixture.name
        ));
    }
    fixture.target.execute("create table source as select 1");
    fixture.project.run(&["dlq", "redrive", "--all"]).assert_success();
    fixture.project.run(&["up", "--until-idle"]).assert_success();
    assert_eq!(Vec::from_iter(fixture.get_run_states().into_values()), ["succeeded", "cancelled"]);
}
