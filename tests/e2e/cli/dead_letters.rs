//! `dlq`, on each broker.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use testkit::{Database, Project};

use crate::support::{create_project, spawn_with_failpoint};

/// A project whose runs are all dead letters, because their target table is missing.
struct Fixture {
    project: Project,
    database: Database,
}

fn format_message(id: usize) -> String {
    let task = ["even", "odd"][id % 2];
    format!(r#"{{"id": "r{id}",  "task":"{task}", "datasource":"db", "sql":"insert into hits values ({id}) -- 茶"}}"#)
}

impl Fixture {
    fn new(broker: Option<&str>, count: usize) -> Self {
        let database = Database::sqlite();
        let broker = broker.map(|url| format!("broker = '{url}'")).unwrap_or_default();
        let name = testkit::unique_name("dlq");
        let project = create_project(&format!("name = '{name}'\n{broker}\ndatasources.db.url = '{}'", database.url()));
        project
            .run_with_input(&["enqueue"], (0..count).map(format_message).collect::<Vec<_>>().join("\n"))
            .assert_success();
        project.run(&["worker", "--until-idle"]).assert_success();
        Self { project, database }
    }

    fn run_dlq(&self, args: &[&str]) -> Vec<Value> {
        self.project.run(&[&["dlq", "--json"], args].concat()).assert_success().parse_json_lines()
    }

    fn list_ids(&self, args: &[&str]) -> String {
        let letters = self.run_dlq(&[&["list"], args].concat());
        let mut ids: Vec<&str> = letters.iter().map(|letter| letter["id"].as_str().unwrap()).collect();
        ids.sort_unstable();
        ids.join(" ")
    }

    fn create_table_and_drain(&self) {
        self.database.execute("create table hits (run integer)");
        self.project.run(&["worker", "--until-idle"]).assert_success();
    }
}

fn check_list_show_redrive_and_purge(broker: Option<&str>) {
    let fixture = Fixture::new(broker, 5);
    assert_eq!(fixture.list_ids(&["--task", "odd"]), "r1 r3");
    assert_eq!(fixture.run_dlq(&["list", "--limit", "2"]).len(), 2);
    let [letter] = &fixture.run_dlq(&["show", "r3"])[..] else { panic!("expected exactly one dead letter") };
    assert_eq!(
        (&letter["task"], &letter["attempts"], &letter["body"]),
        (&json!("odd"), &json!(1), &json!(format_message(3)))
    );
    assert!(letter["error"].as_str().unwrap().contains("hits"));

    assert_eq!(fixture.run_dlq(&["purge", "r0"]), [json!({"purged": 1})]);
    assert_eq!(fixture.run_dlq(&["redrive", "--task", "odd"]), [json!({"redriven": 2})]);
    let partial_redrive = fixture.project.run(&["dlq", "redrive", "r2", "r0"]).assert_exit_code(1);
    assert_eq!(
        (&*partial_redrive.stdout, &*partial_redrive.stderr),
        ("1 redriven\n", "error: no dead letter has the id r0\n")
    );
    fixture.create_table_and_drain();
    assert_eq!(fixture.database.query_value("select group_concat(run order by run) from hits"), "1,2,3");
    assert_eq!(fixture.list_ids(&[]), "r4");
}

/// Checks that every run takes effect once after a redrive crashes at each of `failpoints`.
fn check_killed_redrive_loses_nothing(broker: Option<&str>, count: usize, failpoints: &[&str]) {
    let fixture = Fixture::new(broker, count);
    for failpoint in failpoints {
        spawn_with_failpoint(&fixture.project, failpoint, &["dlq", "redrive", "--all"]).wait().assert_exit_code(137);
    }
    fixture.run_dlq(&["redrive", "--all"]);
    fixture.create_table_and_drain();
    assert_eq!(
        fixture.database.query_value("select count(*) || ' ' || count(distinct run) from hits"),
        format!("{count} {count}")
    );
    assert_eq!(fixture.list_ids(&[]), "");
}

const FAILPOINTS: [&str; 3] = ["redrive.before_publish", "redrive.after_publish", "redrive.after_ack"];

#[test]
fn dead_letters_are_listed_redriven_and_purged_on_the_embedded_queue() {
    check_list_show_redrive_and_purge(None);
    check_killed_redrive_loses_nothing(None, 1100, &FAILPOINTS);
}

#[test]
#[ignore = "needs RabbitMQ 3 and 4"]
fn dead_letters_are_listed_redriven_and_purged_on_rabbitmq() {
    for url in ["rabbitmq3", "rabbitmq4"].map(testkit::get_server_url) {
        check_list_show_redrive_and_purge(Some(&url));
        check_killed_redrive_loses_nothing(Some(&url), 100, &FAILPOINTS);
    }
}

#[test]
#[ignore = "needs moto"]
fn dead_letters_are_listed_redriven_and_purged_on_sqs() {
    testkit::get_server_url("moto");
    check_list_show_redrive_and_purge(Some("sqs://"));
}

#[test]
#[ignore = "needs moto"]
fn a_redrive_that_is_killed_on_sqs_loses_nothing() {
    testkit::get_server_url("moto");
    check_killed_redrive_loses_nothing(Some("sqs://?visibility=3s"), 30, &FAILPOINTS);
}

#[test]
fn a_redrive_terminates_although_its_messages_fail_again() {
    let fixture = Fixture::new(None, 1100);
    let mut worker = fixture.project.spawn(&["worker"]);
    assert_eq!(fixture.run_dlq(&["redrive", "--all"]), [json!({"redriven": 1100})]);
    testkit::wait_until("every run to be a dead letter again", || fixture.run_dlq(&["list"]).len() == 1100);
    worker.terminate().assert_success();
    let letters = fixture.run_dlq(&["list"]);
    assert!(letters.iter().all(|letter| letter["redrives"] == 1 && letter["attempts"] == 1));
    let bodies: BTreeSet<_> = letters.iter().map(|letter| letter["body"].as_str().unwrap().to_owned()).collect();
    assert!(letters.len() == 1100 && bodies == (0..1100).map(format_message).collect());
}

#[test]
fn a_long_list_has_one_header_and_every_dead_letter() {
    let project = Fixture::new(None, 1).project;
    let copy_sql = "with recursive numbers(n) as (select 1 union all select n + 1 from numbers where n < 4199)
        insert into messages (queue, due, body)
        select queue, 0, cast(n as blob) from numbers, messages where run = 'r0'";
    rusqlite::Connection::open(project.path().join(".sqlstamp/queue.db")).unwrap().execute_batch(copy_sql).unwrap();
    let table = project.run(&["dlq", "list"]).assert_success().stdout;
    let ids: BTreeSet<&str> = table.lines().filter_map(|line| line.split(' ').next()).collect();
    assert!(table.starts_with("ID") && table.lines().count() == 4201 && ids.len() == 4201);
}

#[test]
fn a_mistyped_task_gets_a_suggestion() {
    let project =
        create_project("datasources.db.url = 'sqlite:db'\ntasks.report = { datasource = 'db', sql = 'select 1' }");
    for command in ["redrive", "purge", "list"] {
        let stderr = project.run(&["dlq", command, "--task", "reprot"]).assert_success().stderr;
        assert!(stderr.contains("unknown task `reprot`; did you mean `report`?"), "{stderr}");
    }
    assert_eq!(project.run(&["dlq", "redrive", "--task", "report"]).assert_success().stdout, "0 redriven\n");
    let external_purge = Fixture::new(None, 1).project.run(&["dlq", "purge", "--task", "odd"]).assert_success();
    assert_eq!(external_purge.stderr, "No dead letter has the task `odd`.\n");
}

#[test]
fn purge_and_redrive_require_exactly_one_selector() {
    let fixture = Fixture::new(None, 1);
    for args in [&["purge"][..], &["redrive"], &["purge", "r0", "--all"], &["purge", "--task", "odd", "--all"]] {
        fixture.project.run(&[&["dlq"], args].concat()).assert_exit_code(2);
    }
    assert!(
        fixture.project.run(&["dlq", "show", "r9"]).assert_exit_code(1).stderr.contains("no dead letter has the id r9")
    );
    let table = fixture.project.run(&["dlq", "list"]).assert_success().stdout;
    assert!(table.starts_with("ID") && table.contains("r0  even"), "{table}");
    assert!(
        fixture
            .project
            .run(&["dlq", "show", "r0"])
            .assert_success()
            .stdout
            .ends_with(&format!("\n\n{}\n", format_message(0)))
    );
    assert_eq!(fixture.project.run(&["dlq", "purge", "--all"]).assert_success().stdout, "1 purged\n");
    assert_eq!(fixture.list_ids(&[]), "");
}
