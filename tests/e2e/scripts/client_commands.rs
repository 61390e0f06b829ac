//! Client commands, delimiters, verbatim scripts, and statements that change how the rest of a script runs.

use serde_json::json;
use testkit::Database;

use super::fixture::{assert_contains, create_script_project, render_message, run_script};
use crate::support::{enqueue, list_dead_letters};

#[test]
#[ignore = "needs PostgreSQL and MariaDB"]
fn an_unsupported_command_is_rejected_by_check_and_by_the_worker_before_any_effect() {
    for (database, command) in [
        (Database::postgres(), r"\c other"),
        (Database::postgres(), r"\copy hits from 'hits.csv'"),
        (Database::mariadb(), r"select 1\G"),
        (Database::sqlite(), ".read other.sql"),
    ] {
        database.execute("create table hits (n int)");
        // The first script could join a group commit, and the second runs statement by statement.
        let scripts = ["", "commit;"].map(|commit| format!("insert into hits values (1); {commit}\n{command}\n"));
        let project = create_script_project(&database, "", &scripts[1]);
        assert_contains(&project.run(&["check"]).assert_exit_code(2).stderr, "script.sql:2:");

        let build_message =
            |index: usize| json!({"id": index.to_string(), "task": "t", "datasource": "db", "sql": scripts[index % 2]});
        enqueue(&project, (0..6).map(build_message));
        project.run(&["worker", "--until-idle"]).assert_success();
        let letters = list_dead_letters(&project);
        assert_eq!((letters.len(), database.count_rows("hits")), (6, 0), "{command}");
        assert_contains(&letters[0].to_string(), "line 2: the client command");
    }
}

#[test]
#[ignore = "needs MariaDB"]
fn statements_on_one_line_all_run_with_any_delimiter() {
    let database = Database::mariadb();
    database.execute("create table hits (n int, note text)");
    let script = "delimiter #\r\ninsert into hits values (1, 'a\r\nb')# insert into hits (n) select ${n}#\r\n\
                  delimiter '//'\r\ninsert into hits (n) values (4)//";
    run_script(&database, "params = { n = 2 }", script).assert_success();
    assert_eq!(database.query_value("select concat(sum(n), max(note)) from hits"), "7a\nb");
}

#[test]
fn a_verbatim_script_keeps_its_placeholders_and_clock_functions() {
    let database = Database::sqlite();
    database.execute("create table notes (a text, b text, at text)");
    let script = ".timer on\ninsert into notes values ('Dear ${name}', 'dt=$[yyyyMMdd] {@date}', current_timestamp)";
    let project = create_script_project(&database, "template = false", script);
    project.run(&["run", "t", "--at", "2020-01-02"]).assert_success();
    let select_note = "select a || b from notes where at > '2021'";
    assert_eq!(database.query_value(select_note), "Dear ${name}dt=$[yyyyMMdd] {@date}");
    let output = run_script(&database, "template = false\nclock = 'pinned'", script).assert_exit_code(2);
    assert_contains(&output.stderr, "verbatim");
    assert_eq!(render_message(&create_script_project(&database, "template = false", "select '${a}'"))["v"], 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn strings_and_parameters_follow_standard_conforming_strings() {
    let script = r"set standard_conforming_strings = off; select 'a\';b' || '\'${value}' || ${value} as text;";
    let output = run_script(&Database::postgres(), r#"params = { value = "\\'" }"#, script).assert_success();
    assert_contains(&output.stdout, r"a';b'\'\'");
}

#[test]
#[ignore = "needs PostgreSQL, MariaDB and MySQL"]
fn a_script_that_the_server_rejects_in_a_transaction_runs_statement_by_statement() {
    let binlog_script = "set session binlog_format = 'ROW'; insert into hits values (1)";
    for (database, script) in [
        (Database::postgres(), "insert into hits values (1); create index on hits (n)"),
        (Database::mariadb(), binlog_script),
        (Database::mysql(), binlog_script),
    ] {
        let constraint =
            if database.dialect() == "postgres" { "references ids deferrable initially deferred" } else { "" };
        database.execute(&format!(
            "create table ids (n int primary key); insert into ids values (1); create table hits (n int {constraint})"
        ));
        run_script(&database, "", script).assert_success();
        assert_eq!(database.count_rows("hits"), 1);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_verbatim_script_fails_before_it_reads_another_date_than_the_tasks() {
    let database = Database::postgres();
    database.execute("create table days (day date)");
    let settings = "template = false\ntimezone = 'Asia/Shanghai'";
    let project = create_script_project(&database, settings, "insert into days values (current_date)");
    let output = project.run(&["run", "t", "--at", "2027-01-05 02:30"]).assert_exit_code(1);
    assert_contains(&output.stderr, "reads the date from the clock");
    assert_eq!(database.count_rows("days"), 0);
}
