//! What a worker logs for a run, and what happens to the query when the worker is killed.

use testkit::{Database, wait_until};

use crate::support::{count_sleeping_queries, create_project};

#[test]
fn the_sql_of_a_run_is_logged_once_across_retries() {
    let params: String = (0..50).map(|n| format!("p{n} = {n}, ")).collect();
    let sum: String = (0..50).map(|n| format!(" + ${{p{n}}}")).collect();
    let project = create_project(&format!(
        "[datasources.db]\nurl = 'postgres://me:hunter2-pw@127.0.0.1:{}/a'\n[tasks.t]\ndatasource = 'db'\n\
         sql = 'select marker{sum}'\nparams = {{ {params} }}\nretry = {{ attempts = 8, initial = '5ms', max = '10ms' }}",
        testkit::find_free_port()
    ));
    project.run(&["trigger", "t"]).assert_success();
    let log = project.run(&["worker", "--until-idle"]).assert_success().stderr;
    assert_eq!(
        (log.matches("marker").count(), log.matches("p49").count(), log.matches("will retry").count()),
        (1, 1, 1),
        "{log}"
    );
    let failed_output = project.run(&["run", "t", "--json"]).assert_exit_code(1);
    assert_eq!(failed_output.parse_json_lines()[0]["state"], "dead");
    assert!(![log, failed_output.stdout, failed_output.stderr].concat().contains("hunter2"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_query_of_a_killed_worker_stops() {
    let database = Database::postgres();
    let task = "[tasks.t]\ndatasource = 'db'\nsql = 'select pg_sleep(600)'";
    let project = create_project(&format!("[datasources.db]\nurl = '{}'\n{task}", database.url()));
    let mut run = project.spawn(&["run", "t"]);
    wait_until("the query", || count_sleeping_queries(&database) == 1);
    run.kill();
    wait_until("the query's end", || count_sleeping_queries(&database) == 0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn notices_that_a_script_raises_are_logged() {
    let database = Database::postgres();
    let sql = "drop table if exists nothing; do $$ begin raise notice 'loaded %', 6 * 7; end $$";
    let settings =
        format!("datasources.db.url = '{}'\ntasks.t = {{ datasource = 'db', sql = {sql:?} }}", database.url());
    let log = create_project(&settings).run(&["run", "t"]).assert_success().stderr;
    assert!(log.contains("NOTICE: loaded 42") && !log.contains("skipping"), "{log}");
}
