//! `lineage FILE`, which needs no settings file.

use serde_json::json;
use testkit::Project;

use crate::support::BINARY;

const THREE_LAYER_QUERY: &str = "with tmp as (select id,name,age from personinfo), \
    tmp1 as (select a.id,a.name,a.age,b.classno from tmp a join classinfo b on a.id=b.id) \
    select id,name,age,classno from tmp1";

fn run_lineage(project: &Project, flags: &[&str], sql: &str) -> testkit::Output {
    project.run_with_input(&[&["lineage", "-", "--dialect", "mysql"], flags].concat(), sql.as_bytes())
}

#[test]
fn a_standalone_select_yields_root_edges_and_layers() {
    let project = Project::empty(BINARY);
    assert_eq!(
        run_lineage(&project, &["--target", "test"], THREE_LAYER_QUERY).assert_success().stdout,
        "test.id <- personinfo.id\ntest.name <- personinfo.name\ntest.age <- personinfo.age\ntest.classno <- classinfo.classno\n"
    );
    let layer_edges = run_lineage(&project, &["--target", "test", "--layers", "--json"], THREE_LAYER_QUERY)
        .assert_success()
        .parse_json_lines();
    assert_eq!(layer_edges.len(), 11);
    assert_eq!(layer_edges[0], json!({"layer": 1, "target": "tmp.id", "source": "personinfo.id"}));
    assert_eq!(layer_edges[6], json!({"layer": 2, "target": "tmp1.classno", "source": "classinfo.classno"}));
    assert_eq!(layer_edges[10], json!({"layer": 3, "target": "test.classno", "source": "tmp1.classno"}));
    assert!(run_lineage(&project, &[], THREE_LAYER_QUERY).assert_success().stderr.contains("--target"));
    for (format, prefix) in [("dot", "digraph"), ("mermaid", "flowchart")] {
        assert!(
            run_lineage(&project, &["--target", "test", "--format", format], THREE_LAYER_QUERY)
                .assert_success()
                .stdout
                .starts_with(prefix)
        );
    }
}

#[test]
fn a_schema_file_resolves_ambiguous_columns() {
    let project = Project::empty(BINARY);
    let sql = "insert into o select x from a, b";
    assert_eq!(
        run_lineage(&project, &["--json"], sql).assert_success().parse_json_lines()[1],
        json!({"target": "o.x", "source": "b.x", "ambiguous": true})
    );
    project.write_file("schema.sql", "\u{feff}CREATE TABLE A (X int);\r\nCREATE TABLE O (P int);\r\n");
    let resolved =
        run_lineage(&project, &["--json", "--schema", "schema.sql"], sql).assert_success().parse_json_lines();
    assert_eq!(resolved, [json!({"target": "o.p", "source": "a.x"})]);
}

#[test]
fn a_syntax_error_fails_the_command_after_the_other_edges_are_printed() {
    let project = Project::empty(BINARY);
    project.write_file("job.sql", "selct 1;\ninsert into o select x from s");
    let output = project.run(&["lineage", "job.sql", "--dialect", "hive"]).assert_exit_code(1);
    assert_eq!(output.stdout, "o.x <- s.x\n");
    assert!(
        output.stderr.contains("job.sql:1:1: statement 1: Expected: a statement, found: selct"),
        "{}",
        output.stderr
    );
    project.run(&["lineage", "missing.sql", "--dialect", "hive"]).assert_exit_code(2);
    project.run(&["lineage", "job.sql", "--dialect", "db2"]).assert_exit_code(2);
}
