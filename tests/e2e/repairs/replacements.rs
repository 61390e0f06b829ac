//! A run and its replacements share one receipt, so any combination of repairs takes effect once.

use testkit::{Child, Database, get_server_url, wait_until};

use super::fixture::{FIRST_RUN_ID, Fixture, WriteKind, test_each_write_kind};
use crate::support::{QUEUE_PATH, list_dead_letters, show_run};

const DAY_COUNT: usize = 12;

fn a_redrive_and_then_a_backfill_pay_each_day_once(kind: WriteKind) {
    let fixture = Fixture::on_sqlite(kind);
    fixture.create_dead_runs(DAY_COUNT);
    let mut up = fixture.start_server("up").0;
    fixture.run("dlq redrive --all");
    fixture.backfill_days(DAY_COUNT);
    wait_until("every day to be paid", || fixture.list_paid_days().len() >= DAY_COUNT);
    up.terminate().assert_success();
    fixture.run_until_idle();
    fixture.assert_paid_once(DAY_COUNT);
}

/// History still says `dead` when the backfill is created, although the redriven runs have committed.
fn a_backfill_after_an_unrecorded_redrive_pays_each_day_once(kind: WriteKind) {
    let fixture = Fixture::on_sqlite(kind);
    fixture.create_dead_runs(DAY_COUNT);
    fixture.redrive_without_store();
    fixture.run("worker --until-idle");
    assert_eq!(fixture.list_paid_days().len(), DAY_COUNT);
    assert_eq!(fixture.backfill_days(DAY_COUNT)["created"], DAY_COUNT);
    fixture.run_until_idle();
    fixture.assert_paid_once(DAY_COUNT);
}

fn a_backfill_and_then_a_redrive_pay_each_day_once(kind: WriteKind) {
    let fixture = Fixture::on_sqlite(kind);
    fixture.create_dead_runs(DAY_COUNT);
    fixture.backfill_days(DAY_COUNT);
    fixture.run("dlq redrive --all");
    fixture.run_until_idle();
    fixture.assert_paid_once(DAY_COUNT);
}

/// No scheduler records the replacements' success before the redrive, so the dead letters are still there.
fn the_redrive_of_a_cancelled_and_replaced_run_adds_nothing(kind: WriteKind) {
    let fixture = Fixture::on_sqlite(kind);
    fixture.create_dead_runs(2);
    fixture.run(&format!("cancel {FIRST_RUN_ID} pay@2020-01-02T00:00:00Z"));
    fixture.backfill_days(1);
    fixture.run("rerun pay@2020-01-02T00:00:00Z");
    fixture.run("worker --until-idle");
    fixture.run("dlq redrive --all");
    fixture.run_until_idle();
    fixture.assert_paid_once(2);
}

fn an_original_that_loses_to_its_rerun_is_purged(kind: WriteKind) {
    let fixture = Fixture::on_sqlite(kind);
    fixture.create_dead_runs(1);
    let rerun_id = fixture.submit_run(&format!("rerun {FIRST_RUN_ID}"));
    fixture.run("worker --until-idle");
    fixture.redrive_without_store();
    fixture.run("worker --until-idle");
    fixture.run_until_idle();
    fixture.assert_paid_once(1);
    assert_eq!([fixture.get_state(FIRST_RUN_ID), fixture.get_state(&rerun_id)], ["purged", "succeeded"]);
}

fn a_redrive_after_the_run_command_adds_nothing(kind: WriteKind) {
    let fixture = Fixture::on_sqlite(kind);
    fixture.create_dead_runs(1);
    fixture.run("run pay --at 2020-01-01");
    fixture.run("dlq redrive --all");
    fixture.run_until_idle();
    fixture.backfill_days(1);
    fixture.run_until_idle();
    fixture.assert_paid_once(1);
}

/// The frozen worker holds the run behind a stalled connection, so it has taken no lock in the target.
fn a_frozen_worker_adds_nothing_after_the_rerun(kind: WriteKind) {
    let fixture = Fixture::new(Database::postgres_with_fast_login(), &kind.format_pay_task());
    let proxy = fixture.create_proxied_settings();
    proxy.stall();
    fixture.run("trigger pay --at 2020-01-01");
    let mut frozen_worker = fixture.project.spawn(&["worker", "-c", "proxied.toml"]);
    frozen_worker.wait_for_log("running");
    freeze_outside_queue_transaction(&fixture, &mut frozen_worker);

    // These are the bytes that the scheduler republishes once the run's timeout has passed.
    let body = show_run(&fixture.project, FIRST_RUN_ID)["body"].take();
    fixture.project.run_with_input(&["enqueue"], body.as_str().unwrap()).assert_success();
    let mut up = fixture.start_server("up").0;
    fixture.wait_for_state(FIRST_RUN_ID, "dead");
    fixture.create_rates_table();
    fixture.wait_for_state(&fixture.submit_run(&format!("rerun {FIRST_RUN_ID}")), "succeeded");

    proxy.resume();
    frozen_worker.send_signal("CONT");
    up.terminate().assert_success();
    fixture.run_until_idle();
    fixture.assert_paid_once(1);
}

/// A process that is suspended while it writes to the embedded queue would block every other process.
fn freeze_outside_queue_transaction(fixture: &Fixture, worker: &mut Child) {
    let queue = rusqlite::Connection::open(fixture.project.path().join(QUEUE_PATH)).unwrap();
    queue.busy_timeout(testkit::DEFAULT_TIMEOUT).unwrap();
    queue.execute_batch("begin immediate").unwrap();
    worker.send_signal("STOP");
    let read_status = || std::fs::read_to_string(format!("/proc/{}/status", worker.id())).unwrap();
    wait_until("the worker to be suspended", || read_status().contains("(stopped)"));
}

test_each_write_kind!(
    a_redrive_and_then_a_backfill_pay_each_day_once,
    #[ignore = "needs PostgreSQL"]
    a_backfill_after_an_unrecorded_redrive_pays_each_day_once,
    a_backfill_and_then_a_redrive_pay_each_day_once,
    the_redrive_of_a_cancelled_and_replaced_run_adds_nothing,
    #[ignore = "needs PostgreSQL"]
    an_original_that_loses_to_its_rerun_is_purged,
    a_redrive_after_the_run_command_adds_nothing,
    #[ignore = "needs PostgreSQL"]
    a_frozen_worker_adds_nothing_after_the_rerun,
);

/// No scheduler runs, so history cannot know that an original has committed, and no rerun is a deliberate repeat.
#[test]
#[ignore = "needs RabbitMQ and PostgreSQL"]
fn a_rerun_that_races_its_cancelled_original_pays_once() {
    const RUN_COUNT: usize = 6;
    let broker = get_server_url("rabbitmq4");
    let task = "[tasks.pay]\ndatasource = 'db'\nsql = 'insert into paid select {@date} from pg_sleep(0.2)'";
    let fixture = Fixture::new(Database::postgres_with_fast_login(), &format!("broker = '{broker}'\n{task}"));
    let workers = [(); 2].map(|()| fixture.project.spawn(&["worker"]));
    for day in 1..=RUN_COUNT {
        let run_id = fixture.submit_run(&format!("trigger pay --at 2020-01-{day:02}"));
        if day % 2 == 0 {
            wait_until("the original to commit", || fixture.list_paid_days().contains(&day));
        }
        fixture.run(&format!("cancel {run_id}"));
        fixture.run(&format!("rerun {run_id}"));
    }
    fixture.run("worker --until-idle");
    drop(workers);
    fixture.run_until_idle();
    fixture.assert_paid_once(RUN_COUNT);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_rerun_with_other_sql_that_loses_is_dead_and_names_the_original() {
    let fixture = Fixture::on_sqlite(WriteKind::Transaction);
    fixture.create_dead_runs(1);
    fixture.redrive_without_store();
    fixture.run("worker --until-idle");
    fixture.project.write_file("sqlstamp.toml", fixture.read_settings().replace("from rates", "from rates limit 1"));
    let rerun_id = fixture.submit_run(&format!("rerun {FIRST_RUN_ID}"));
    fixture.run_until_idle();

    assert_eq!((fixture.list_paid_days(), fixture.get_state(FIRST_RUN_ID)), (vec![1], "succeeded".into()));
    let rerun = show_run(&fixture.project, &rerun_id);
    let error = rerun["error"].as_str().unwrap_or_default();
    assert!(rerun["state"] == "dead" && error.contains(FIRST_RUN_ID) && error.contains("committed"), "{rerun}");
}

/// Each failed replacement is replaced in turn, and then every message is delivered again.
#[test]
fn a_chain_of_replacements_shares_one_receipt() {
    let fixture = Fixture::on_sqlite(WriteKind::Transaction);
    fixture.backfill_days(1);
    fixture.run_until_idle();
    fixture.run(&format!("rerun {FIRST_RUN_ID}"));
    fixture.run_until_idle();
    fixture.backfill_days(1);
    fixture.run_until_idle();
    assert_eq!(list_dead_letters(&fixture.project).len(), 1);

    fixture.create_rates_table();
    let runs = fixture.run("runs");
    assert_eq!(runs.len(), 3);
    for run in runs {
        let body = show_run(&fixture.project, run["id"].as_str().unwrap())["body"].take();
        fixture.project.run_with_input(&["enqueue"], body.as_str().unwrap()).assert_success();
    }
    fixture.run_until_idle();
    assert_eq!(fixture.list_paid_days(), [1]);
}

#[test]
fn only_a_deliberate_repeat_adds_an_effect() {
    let fixture = Fixture::on_sqlite(WriteKind::Transaction);
    fixture.create_rates_table();
    for (command, expected_count) in [
        ("trigger pay --at 2020-01-01", 1),
        ("backfill pay --from 2020-01-01 --to 2020-01-01", 1),
        (&format!("rerun {FIRST_RUN_ID}"), 2),
        ("backfill pay --from 2020-01-01 --to 2020-01-01 --rerun", 3),
    ] {
        fixture.run(command);
        fixture.run_until_idle();
        assert_eq!(fixture.list_paid_days().len(), expected_count, "{command}");
    }
}

/// The first statement had committed when the script died. Its replacement and its redrive together run it once more.
#[test]
fn a_partly_applied_script_is_restarted_once() {
    let script = "begin; insert into starts values (1); commit; insert into paid select {@date} from rates";
    let task = format!("[tasks.pay]\ncron = '0 0 0 * * ? 2020'\ndatasource = 'db'\nsql = '{script}'");
    for is_redriven in [false, true] {
        let fixture = Fixture::new(Database::sqlite(), &task);
        fixture.target.execute("create table starts (n int)");
        fixture.create_dead_runs(1);
        fixture.backfill_days(1);
        if is_redriven {
            fixture.run("dlq redrive --all");
        }
        fixture.run_until_idle();
        fixture.assert_paid_once(1);
        assert_eq!(fixture.target.count_rows("starts"), 2);
    }
}
