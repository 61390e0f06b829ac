//! Analyzes test SQL and compares the edges with a compact text notation.

use std::collections::BTreeSet;

use sqlstamp_lineage::Dialect::{Clickhouse, Hive, Mysql, Oracle, Postgres, Sqlite};
use sqlstamp_lineage::{AnalysisOptions, Catalog, Dialect, Edge, Lineage, analyze, load_schema};

pub const ALL_DIALECTS: [Dialect; 6] = [Postgres, Mysql, Sqlite, Clickhouse, Hive, Oracle];

/// Analyzes `sql` with the tables that `schema` creates. A standalone query writes to the table `t`.
pub fn analyze_with_schema(dialect: Dialect, schema: &str, sql: &str) -> Lineage {
    let mut catalog = Catalog::default();
    assert_eq!(load_schema(&mut catalog, schema, dialect), []);
    let options =
        AnalysisOptions { target_table: Some("t"), catalog: Some(&catalog), include_intermediate_edges: true };
    analyze(sql, dialect, options)
}

pub fn analyze_sql(dialect: Dialect, sql: &str) -> Lineage {
    analyze_with_schema(dialect, "", sql)
}

/// `expected` has the form `target<source,source target<source`, with `?` after an ambiguous source.
#[track_caller]
pub fn assert_edges(edges: &[Edge], expected: &str, context: &str) {
    let format_edge =
        |edge: &Edge| format!("{}<{}{}", edge.target, edge.source, if edge.is_ambiguous { "?" } else { "" });
    let expected = expected.split_whitespace().flat_map(|group| {
        let (target, sources) = group.split_once('<').unwrap();
        sources.split(',').map(move |source| format!("{target}<{source}"))
    });
    assert_eq!(edges.iter().map(format_edge).collect::<BTreeSet<_>>(), expected.collect(), "{context}");
}

/// Asserts that each case has the expected root edges and no diagnostics. `cases` are separated by blank lines and have
/// the form `sql => edges`. Every failing case is reported.
#[track_caller]
pub fn assert_cases_with_schema(dialect: Dialect, schema: &str, cases: &str) {
    let failed_cases = cases.split("\n\n").filter(|case| {
        let (sql, expected) = case.rsplit_once("=>").unwrap();
        let lineage = analyze_with_schema(dialect, schema, sql);
        let result = std::panic::catch_unwind(|| {
            assert_eq!(lineage.diagnostics, [], "{sql}");
            assert_edges(&lineage.root_edges, expected, sql);
        });
        result.is_err()
    });
    assert_eq!(failed_cases.count(), 0);
}

#[track_caller]
pub fn assert_cases(dialect: Dialect, cases: &str) {
    assert_cases_with_schema(dialect, "", cases);
}
