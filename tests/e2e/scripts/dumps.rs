//! The output of pg_dump, mariadb-dump and sqlite3's `.dump`, restored by a task.

use serde_json::json;
use testkit::Database;

use super::fixture::{assert_contains, create_script_project, dump_database, render_message, run_script};
use crate::support::{enqueue, list_dead_letters};

const POSTGRES_SCHEMA: &str = r"
    create table notes (id serial primary key, body text, at timestamptz default now());
    insert into notes (body) values (E'it''s; now()\t${name} {@date} $[yyyyMMdd]\n\\.\n\\c other'), (null), (' 茶');
    create table empty (n int references notes deferrable initially deferred);
    create view recent as select * from notes where at > now() - interval '1 day';
    create function count_notes() returns bigint language plpgsql as $$ begin return (select count(*) from notes); end $$";
const SELECT_NOTES: &str = "select * from notes order by id";

#[test]
#[ignore = "needs PostgreSQL"]
fn pg_dump_output_is_restored_once() {
    let (source, target) = (Database::postgres(), Database::postgres());
    source.execute(POSTGRES_SCHEMA);
    let dump = String::from_utf8(dump_database(&source, &[])).unwrap();
    let project = create_script_project(&target, "", &dump);
    assert_contains(&project.run(&["check"]).assert_success().stdout, "once");
    let message = render_message(&project);
    assert_eq!((&message["sql"], &message["requires"]), (&json!(dump), &json!(["client_syntax"])));

    enqueue(&project, [message.clone(), message]);
    project.run(&["worker", "--until-idle"]).assert_success();
    assert_eq!(list_dead_letters(&project), [json!(null); 0]);
    assert_eq!(target.query_rows(SELECT_NOTES), source.query_rows(SELECT_NOTES));
    assert_eq!(target.count_rows("public.sqlstamp_receipts"), 1);

    let project = create_script_project(&source, "", dump_database(&target, &[]));
    assert_contains(&project.run(&["check"]).assert_exit_code(2).stderr, "dump the database without that table");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn pg_dump_output_with_crlf_large_objects_or_inserts_is_restored() {
    let source = Database::postgres();
    source.execute(POSTGRES_SCHEMA);
    source.execute("select lo_from_bytea(4242, 'abc')");
    let with_crlf =
        String::from_utf8(dump_database(&source, &["--clean", "--if-exists"])).unwrap().replace('\n', "\r\n");
    for (task_settings, dump) in
        [("", with_crlf.into_bytes()), ("template = false", dump_database(&source, &["--inserts"]))]
    {
        let target = Database::postgres();
        run_script(&target, task_settings, dump).assert_success();
        assert_eq!(target.query_rows(SELECT_NOTES), source.query_rows(SELECT_NOTES));
        assert_eq!(target.query_value("select encode(lo_get(4242), 'escape')"), "abc");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_failed_copy_names_its_cause_and_leaves_the_worker_usable() {
    let database = Database::postgres();
    database.execute("create table hits (n int)");
    let project = create_script_project(&database, "", "select 1");
    let scripts = [
        "insert into hits values (1);\ncopy missing from stdin;\n1\n\\.",
        "insert into hits values (2);\ncopy hits from stdin;\n1\nx\n\\.",
        "copy hits from stdin (format csv, header);\nn\n3\n\\.",
    ];
    enqueue(
        &project,
        (0..3).map(|index| json!({"id": index.to_string(), "task": "t", "datasource": "db", "sql": scripts[index]})),
    );
    project.run(&["worker", "--until-idle", "--concurrency", "1"]).assert_success();
    let letters = json!(list_dead_letters(&project)).to_string();
    assert_contains(&letters, "SQLSTATE 42P01");
    assert_contains(&letters, "from line 2: row 2, column `n`");
    assert_eq!(database.query_value("select sum(n) from hits"), "3");
}

#[test]
#[ignore = "needs MariaDB"]
fn mysqldump_output_is_restored() {
    let (source, target) = (Database::mariadb(), Database::mariadb());
    source.execute(
        r"create table notes (id int primary key, body text, content blob, at timestamp default now());
        insert into notes (id, body, content) values (1, 'it''s; now()\r\n\\G 茶', 0xff00fe), (2, null, null);
        create trigger stamp before insert on notes for each row begin set new.at = now(); set @a = 1; end;
        create view recent as select id from notes where at > now() - interval 1 day;
        create procedure prune() begin delete from notes where at < curdate(); select 1; end",
    );
    assert_contains(&run_script(&target, "", dump_database(&source, &[])).assert_exit_code(2).stderr, "--hex-blob");
    let dump = String::from_utf8(dump_database(&source, &["--hex-blob"])).unwrap();
    let project = create_script_project(&target, "", &dump);
    assert_eq!(render_message(&project)["sql"], dump);
    project.run(&["run", "t"]).assert_success();
    let select_notes = "select id, body, hex(content), at from notes order by id";
    assert_eq!(target.query_rows(select_notes), source.query_rows(select_notes));
    assert_eq!((target.count_rows("recent"), target.count_rows("sqlstamp_receipts where steps is null")), (2, 1));
    target.execute("call prune()");
}

#[test]
#[ignore = "needs the sqlite3 shell"]
fn sqlite_dump_output_is_restored() {
    let (source, target) = (Database::sqlite(), Database::sqlite());
    source.execute(
        "create table notes (id integer primary key autoincrement, body text, at text default current_timestamp);
        insert into notes (body) values ('it''s; now' || char(10) || '.quit ${name}'), (null);
        create trigger stamp after insert on notes begin update notes set at = datetime('now'); end;
        create virtual table words using fts5(word); insert into words values ('tea')",
    );
    run_script(&target, "template = false", dump_database(&source, &[])).assert_success();
    assert_eq!(target.query_rows(SELECT_NOTES), source.query_rows(SELECT_NOTES));
    assert_eq!(target.count_rows("words('tea')"), 1);
}

#[test]
#[ignore = "needs PostgreSQL, MariaDB and the sqlite3 shell"]
fn a_macro_in_the_rows_of_a_dump_is_rejected_unless_template_is_set() {
    for (database, options) in
        [(Database::postgres(), &["--inserts"][..]), (Database::mariadb(), &[][..]), (Database::sqlite(), &[][..])]
    {
        database.execute("create table notes (body text); insert into notes values ('log_{@date}')");
        let dump = dump_database(&database, options);
        let output = create_script_project(&database, "", &dump).run(&["check"]).assert_exit_code(2);
        assert_contains(&output.stderr, "this script is a dump");
        for (settings, expected) in [("template = false", "'log_{@date}'"), ("template = true", "'log_2")] {
            let message = render_message(&create_script_project(&database, settings, &dump));
            assert_contains(message["sql"].as_str().unwrap(), expected);
        }
    }
}
