//! Lineage across a project's tasks, and `rerun --downstream`.

use serde_json::{Value, json};
use testkit::{Database, Project, wait_until};

use crate::support::{STORE_PATH, create_project, query_sqlite};

const DEAD_RUN_ID: &str = "roster@2027-01-04T02:00:00Z";
const EXAMPLE_SETTINGS: &str = include_str!("../../../examples/lineage/sqlstamp.toml");

fn list_edges(project: &Project, flags: &[&str]) -> Vec<String> {
    let format_edge =
        |line: &Value| format!("{} {}", line["target"].as_str().unwrap(), line["source"].as_str().unwrap());
    project
        .run(&[&["lineage", "--json"], flags].concat())
        .assert_success()
        .parse_json_lines()
        .iter()
        .map(format_edge)
        .collect()
}

#[test]
fn the_example_lists_and_reruns_the_tasks_downstream_of_a_dead_run() {
    let project = create_project(EXAMPLE_SETTINGS);
    let warnings = project.run(&["check"]).assert_success().stderr;
    assert!(warnings.contains("task `class_sizes`: it reads school:roster, which `roster` writes"), "{warnings}");
    assert!(!warnings.contains("task `large_classes`"), "{warnings}");
    let layer_edges =
        project.run(&["lineage", "--task", "roster", "--layers", "--json"]).assert_success().parse_json_lines();
    assert_eq!((layer_edges.len(), &layer_edges[10]["layer"]), (11, &json!(3)));
    assert_eq!(list_edges(&project, &["--task", "roster"]).len(), 4);

    project.run(&["run", "setup"]).assert_success();
    project.run(&["trigger", "roster", "--at", "2027-01-04 02:00"]).assert_success();
    project.run(&["trigger", "class_sizes", "--at", "2027-01-04 03:00"]).assert_success();
    project.run(&["up", "--until-idle"]).assert_success();
    let readme = include_str!("../../../examples/lineage/README.md");
    let expected = readme.split("```text\n").nth(1).unwrap().split("```").next().unwrap();
    for command in [&["show", DEAD_RUN_ID][..], &["dlq", "show", DEAD_RUN_ID]] {
        assert!(project.run(command).assert_success().stdout.contains(expected));
        let output = project.run(&[command, &["--json"]].concat()).assert_success().parse_json_lines();
        assert_eq!(output[0]["downstream"]["tasks"], json!(["class_sizes", "large_classes"]));
    }
    assert_eq!(query_sqlite(&project, STORE_PATH, "select count(*) from sqlstamp_lineage where task = 'roster'"), "4");
    assert_eq!(query_sqlite(&project, "school.db", "select count(*) from large_classes"), "0");

    project.run(&["run", "import_classes"]).assert_success();
    assert_eq!(
        project
            .run(&["rerun", "--downstream", "--dry-run", "--json", DEAD_RUN_ID])
            .assert_success()
            .parse_json_lines()
            .len(),
        3
    );
    assert_eq!(project.run(&["rerun", "--downstream", DEAD_RUN_ID]).assert_success().stdout.lines().count(), 3);
    project.run(&["up", "--until-idle"]).assert_success();
    assert_eq!(query_sqlite(&project, "school.db", "select classno from large_classes"), "7");
}

#[test]
fn a_dead_letter_of_an_invalid_task_is_traced_from_its_message_with_no_store() {
    let project = create_project(&EXAMPLE_SETTINGS.replace("cron = \"0 2 * * *\"", "cron = \"never\""));
    let message = json!({"id": "r", "task": "roster", "datasource": "school", "sql": "insert into roster values (1)"});
    project.run_with_input(&["enqueue"], message.to_string()).assert_success();
    project.run(&["worker", "--until-idle"]).assert_success();
    let output = project.run(&["dlq", "show", "r", "--json"]).assert_success().parse_json_lines();
    assert_eq!(output[0]["downstream"]["tasks"], json!(["class_sizes", "large_classes"]));
    assert!(!project.path().join(STORE_PATH).exists());
    assert!(
        project.run(&["lineage"]).assert_exit_code(1).stdout.contains("school:class_sizes.pupils <- school:roster.id")
    );
}

#[test]
fn traversals_cross_tasks_and_cycles_and_stay_in_their_datasource() {
    let project = create_project(
        "datasources = { db.url = 'sqlite:a.db', other.url = 'sqlite:b.db' }
        [tasks]
        one = { datasource = 'db', sql = 'insert into b (y) select x from a' }
        two = { datasource = 'db', sql = 'insert into c (z) select y from b' }
        back = { datasource = 'db', sql = 'insert into a (x) select z from c' }
        isolated = { datasource = 'other', sql = 'insert into d (w) select y from b' }",
    );
    assert_eq!(list_edges(&project, &["--downstream", "A.x"]), ["b.y a.x", "c.z b.y", "a.x c.z"]);
    assert_eq!(list_edges(&project, &["--upstream", "db:b"]), ["b a", "a c", "c b"]);
    assert_eq!(
        project.run(&["lineage", "--upstream", "d.w", "--json"]).assert_success().parse_json_lines(),
        [json!({"target": "d.w", "source": "b.y", "task": "isolated", "target_datasource": "other",
            "source_datasource": "other", "distance": 1})]
    );
    assert_eq!(list_edges(&project, &[]).len(), 4);
    assert!(project.run(&["lineage", "--upstream", "nothing"]).assert_exit_code(2).stderr.contains("no task uses"));
    assert!(project.run(&["lineage", "--task", "onee"]).assert_exit_code(2).stderr.contains("did you mean `one`"));
}

#[test]
fn a_sync_yields_edges_across_datasources() {
    let project = create_project(
        "datasources = { shop.url = 'sqlite:a.db', copy.url = 'sqlite:b.db' }
        [tasks]
        setup = { datasource = 'shop', sql = 'create table orders (id, total, card)' }
        report = { datasource = 'copy', sql = 'insert into sums (n) select sum(amount) from orders' }
        [tasks.copy]
        kind = 'sync'
        datasource = 'shop'
        sql = 'select * from orders'
        into = { datasource = 'copy', table = 'Orders', rename = { Total = 'amount' }, exclude = ['card'] }",
    );
    assert_eq!(list_edges(&project, &["--task", "copy"]), ["orders.* orders.*", "orders.amount orders.total"]);
    project.run(&["run", "setup"]).assert_success();
    assert_eq!(
        list_edges(&project, &["--task", "copy", "--connect"]),
        ["orders.id orders.id", "orders.amount orders.total"]
    );
    assert_eq!(
        project.run(&["lineage", "--upstream", "sums.n", "--connect"]).assert_success().stdout,
        "copy:sums.n <- copy:orders.amount  [report]\ncopy:orders.amount <- shop:orders.total  [copy]\n"
    );
    assert!(project.run(&["check"]).assert_success().stderr.contains("it reads copy:orders, which `copy` writes"));
}

#[test]
fn lineage_of_ten_thousand_tasks_is_stored_without_blocking_runs_and_is_updated_on_reload() {
    let format_settings = |last_sql: &str| {
        let format_task = |n| format!("t{n} = {{ datasource = 'db', sql = 'insert into t{n} (a) select a from s' }}\n");
        let tasks: String = (1..10_000).map(format_task).collect();
        format!(
            "datasources.db.url = 'sqlite:a.db'\n[tasks]\n{tasks}last = {{ datasource = 'db', sql = '{last_sql}' }}"
        )
    };
    let project = create_project(&format_settings("select 1"));
    let mut up = project.spawn(&["up"]);
    up.wait_for_log("the scheduler has started");
    project.run(&["trigger", "last", "--wait"]).assert_success();
    wait_until("all edges", || query_sqlite(&project, STORE_PATH, "select count(*) from sqlstamp_lineage") == "9999");
    project.write_file("sqlstamp.toml", format_settings("insert into z (a) select a from t1"));
    wait_until("the new edge", || {
        query_sqlite(&project, STORE_PATH, "select count(*) from sqlstamp_lineage where task = 'last'") == "1"
    });
    up.terminate().assert_success();
}

fn check_schema_resolves_wildcards_and_unqualified_columns(database: Database) {
    let engine = if database.dialect() == "clickhouse" { " engine = Memory" } else { "" };
    for table in ["People (Id int, Name int)", "classes (pupil int, classno int)", "copy (a int, b int)"] {
        database.execute(&format!("create table {table}{engine}"));
    }
    let sql = "insert into copy select * from People; insert into missing (n) select classno from People, classes";
    let project = create_project(&format!(
        "datasources.db.url = '{}'\ntasks.t = {{ datasource = 'db', sql = '{sql}' }}",
        database.url()
    ));
    project.write_file("job.sql", sql);
    assert_eq!(list_edges(&project, &[]).len(), 3);
    let resolved_edges = ["copy.a people.id", "copy.b people.name", "missing.n classes.classno"];
    assert_eq!(list_edges(&project, &["--connect"]), resolved_edges);
    assert_eq!(list_edges(&project, &["job.sql", "--connect", "--datasource", "db"]), resolved_edges);
    assert!(
        project
            .run(&["lineage", "--connect"])
            .assert_success()
            .stderr
            .contains("the columns of db:missing are not known")
    );
}

#[test]
fn connect_reads_the_schema_of_sqlite() {
    check_schema_resolves_wildcards_and_unqualified_columns(Database::sqlite());
}

#[test]
#[ignore = "needs PostgreSQL, MariaDB and MySQL"]
fn connect_reads_the_schema_of_postgres_and_mysql() {
    for database in [Database::postgres(), Database::mariadb(), Database::mysql()] {
        check_schema_resolves_wildcards_and_unqualified_columns(database);
    }
}

#[test]
#[ignore = "needs ClickHouse, Hive and Oracle"]
fn connect_reads_the_schema_of_clickhouse_hive_and_oracle() {
    for database in [Database::clickhouse(), Database::hive(), Database::oracle()] {
        check_schema_resolves_wildcards_and_unqualified_columns(database);
    }
}
