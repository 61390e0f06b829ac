//! `sqlstamp reconcile`, after PostgreSQL is restored from an earlier dump.

use itertools::Itertools;
use testkit::{Child, Database, Rows};

use super::fixture::Fixture;

/// Each writing task appends to `journal`, whose order is therefore the order of the commits.
const TASKS: &str = "
[datasources.other]
url = 'sqlite:other.db'

[tasks.pay]
datasource = 'db'
sql = '''insert into journal (entry) select 'pay {@date}' from pg_sleep(0.05)'''

[tasks.convert]
datasource = 'db'
sql = '''insert into journal (entry) select 'convert {@date}' from rates'''

[tasks.script]
datasource = 'db'
sql = '''begin; insert into journal (entry) values ('script {@date}'); commit; delete from paid'''

[tasks.import]
kind = 'sync'
datasource = 'other'
sql = '''select 'import {@date}' as entry'''
into = { datasource = 'db', table = 'journal' }

[tasks.export]
kind = 'sync'
datasource = 'db'
sql = 'select entry from journal'
into = { datasource = 'other', table = 'exported' }

[tasks.count]
datasource = 'db'
sql = 'select count(*) from journal'

[tasks.failing]
datasource = 'db'
sql = 'delete from absent'
";

fn create_fixture() -> Fixture {
    let fixture = Fixture::new(Database::postgres_with_fast_login(), TASKS);
    fixture.project.write_file("other.db", "");
    fixture.target.execute("create table journal (entry_index serial, entry text)");
    fixture
}

fn run_postgres_client(fixture: &Fixture, program: &str, args: &[&str]) {
    let mut command = fixture.project.build_program_command(program);
    Child::spawn(command.args(args).arg(fixture.target.url()), b"").wait().assert_success();
}

fn dump_target(fixture: &Fixture) {
    run_postgres_client(fixture, "pg_dump", &["--file", "dump.sql"]);
}

fn restore_target(fixture: &Fixture) {
    fixture.target.execute("drop schema public cascade; create schema public");
    run_postgres_client(fixture, "psql", &["--no-psqlrc", "--set", "ON_ERROR_STOP=1", "--file", "dump.sql"]);
}

fn read_journal(fixture: &Fixture) -> Rows {
    fixture.target.query_rows("select entry from journal order by entry_index")
}

fn list_lost_run_ids(fixture: &Fixture) -> Vec<String> {
    fixture.run("reconcile db").iter().map(|run| run["id"].as_str().unwrap().into()).collect()
}

/// Submits one run, waits until it is in `state`, and returns its id.
fn submit_and_wait(fixture: &Fixture, command: &str, state: &str) -> String {
    let run_id = fixture.submit_run(command);
    fixture.wait_for_state(&run_id, state);
    run_id
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_replay_restores_exactly_the_lost_runs_in_their_order() {
    let fixture = create_fixture();
    let mut up = fixture.start_server("up").0;
    let trigger = |task: &str, day: u8, state: &str| {
        submit_and_wait(&fixture, &format!("trigger {task} --at 2020-01-{day:02}"), state)
    };
    let kept_run_id = trigger("pay", 1, "succeeded");
    trigger("import", 1, "succeeded");
    let [redriven_run_id, replaced_run_id] = [1, 2].map(|day| trigger("convert", day, "dead"));
    fixture.create_rates_table();
    dump_target(&fixture);

    // The order of the commits follows neither the scheduled times, nor the tasks, nor the order of creation.
    let mut lost_run_ids = [("pay", 9), ("import", 5), ("pay", 3), ("script", 7), ("pay", 4)]
        .map(|(task, day)| trigger(task, day, "succeeded"))
        .to_vec();
    lost_run_ids.push(submit_and_wait(&fixture, &format!("rerun {replaced_run_id}"), "succeeded"));
    lost_run_ids.push(submit_and_wait(&fixture, &format!("rerun {kept_run_id}"), "succeeded"));
    fixture.run(&format!("dlq redrive {redriven_run_id}"));
    fixture.wait_for_state(&redriven_run_id, "succeeded");
    lost_run_ids.push(redriven_run_id);
    // None of these has a receipt in the datasource.
    trigger("count", 1, "succeeded");
    trigger("export", 1, "succeeded");
    trigger("failing", 1, "dead");
    fixture.run(&format!("mark {} --succeeded --note fixed", trigger("failing", 2, "dead")));
    assert_eq!(list_lost_run_ids(&fixture), [] as [String; 0]);
    up.terminate().assert_success();

    let journal = read_journal(&fixture);
    restore_target(&fixture);
    let lost_runs = fixture.run("reconcile db");
    assert!(lost_runs.iter().all(|run| run["task"].is_string() && run["scheduled_for"].is_string()), "{lost_runs:?}");
    assert_eq!(list_lost_run_ids(&fixture).iter().sorted().collect_vec(), lost_run_ids.iter().sorted().collect_vec());
    fixture.run_until_idle();
    assert_eq!(read_journal(&fixture), journal[..2], "a listing replays nothing");

    // The stored bytes are replayed, whatever the definitions say today.
    fixture.project.write_file("sqlstamp.toml", fixture.read_settings().replace("'pay {@date}'", "'changed'"));
    let _workers = [(); 2].map(|()| fixture.project.spawn(&["worker"]));
    for _ in 0..2 {
        fixture.run("reconcile db --replay");
        fixture.run_until_idle();
        assert_eq!(read_journal(&fixture), journal);
        assert_eq!(list_lost_run_ids(&fixture), [] as [String; 0]);
    }
    assert!(lost_run_ids.iter().all(|run_id| fixture.get_state(run_id) == "succeeded"));
}

/// A second replay, before any worker has started, must not double what the first one has published.
#[test]
#[ignore = "needs PostgreSQL"]
fn a_dump_without_the_receipt_table_loses_every_run() {
    let fixture = create_fixture();
    dump_target(&fixture);
    for day in [3, 1, 2] {
        fixture.run(&format!("trigger pay --at 2020-01-{day:02}"));
        fixture.run_until_idle();
    }
    let journal = read_journal(&fixture);
    restore_target(&fixture);
    assert_eq!(list_lost_run_ids(&fixture).len(), 3);
    fixture.run("reconcile db --replay");
    fixture.run("reconcile db --replay");
    fixture.run_until_idle();
    assert_eq!(read_journal(&fixture), journal);
    assert!(fixture.run_and_fail("reconcile bd").contains("bd"));
}
