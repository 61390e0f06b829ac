//! Script files and stored text that are not UTF-8.

use serde_json::json;
use testkit::{Database, Session};

use super::fixture::{assert_contains, create_script_project, dump_database, render_message, run_script};

#[test]
fn a_gbk_file_needs_its_encoding() {
    let (database, script) = (Database::sqlite(), b"select 1;\nselect '\xd6\xd0\xce\xc4' as text");
    let stderr = run_script(&database, "", script).assert_exit_code(2).stderr;
    assert_contains(&stderr, "script.sql:2:9: this is not UTF-8 text; save the file as UTF-8");
    assert_contains(&stderr, "encoding = \"gbk\"");
    assert_contains(&run_script(&database, "encoding = 'GBK'", script).assert_success().stdout, "中文");
    assert_contains(
        &run_script(&database, "encoding = 'gkb'", script).assert_exit_code(2).stderr,
        "unknown encoding `gkb`",
    );
    assert_contains(
        &run_script(&database, "encoding = 'gbk'", b"select '\xff'").assert_exit_code(2).stderr,
        "not GBK text",
    );
}

#[test]
#[ignore = "needs PostgreSQL and MariaDB"]
fn a_dump_that_declares_gbk_is_restored_with_the_same_text() {
    for (create_database, option) in
        [(Database::postgres as fn() -> Database, "--encoding=GBK"), (Database::mariadb, "--default-character-set=gbk")]
    {
        let (source, target) = (create_database(), create_database());
        // The second byte of 誠 in GBK is a backslash.
        source.execute("create table notes (body text); insert into notes values ('中文誠')");
        run_script(&target, "encoding = 'gbk'", dump_database(&source, &[option])).assert_success();
        assert_eq!(target.query_value("select body from notes"), "中文誠");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn text_of_a_sql_ascii_database_is_shown_as_hexadecimal_or_converted_by_a_sync() {
    let (source, target) = (Database::postgres(), Database::postgres());
    let mut admin = Session::connect(&testkit::get_server_url("postgres"));
    admin.execute(&format!("drop database {}", source.name()));
    admin.execute(&format!("create database {} encoding 'SQL_ASCII' locale 'C' template template0", source.name()));
    // The second value is 一 in GBK, and also valid UTF-8.
    source.execute(r"create table notes as values (1, E'\xd6\xd0\t'), (2, E'\xd2\xbb'), (3, null)");
    let project = create_script_project(&source, "", "select * from notes order by 1");
    let output = project.run(&["run", "t"]).assert_success().stdout;
    assert!(output.contains("0xD6D009") && output.contains('һ'), "{output}");
    run_script(&source, "", "update notes set column1 = column1 + 1").assert_success();

    let create_sync_project = |database: &Database, option: &str| {
        let task_settings = format!(
            "kind = 'sync'\ninto = {{ datasource = 'mart', table = 'notes'{option} }}\n[datasources.mart]\nurl = '{}'",
            target.url()
        );
        create_script_project(database, &task_settings, "select * from notes order by 1")
    };
    let stderr = create_sync_project(&source, "").run(&["run", "t"]).assert_exit_code(1).stderr;
    assert_contains(&stderr, "row 1, column `column2`");
    assert_contains(&stderr, "into.source_encoding");
    let project = create_sync_project(&source, ", source_encoding = 'gbk'");
    assert_eq!(render_message(&project)["requires"], json!(["source_encoding"]));
    project.run(&["run", "t"]).assert_success();
    assert_eq!(target.query_value("select string_agg(column2, '' order by column1) from notes"), "中\t一");
    let output = create_sync_project(&target, ", source_encoding = 'gbk'").run(&["run", "t"]).assert_exit_code(1);
    assert_contains(&output.stderr, "does not apply");
}
