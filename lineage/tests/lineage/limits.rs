//! Large, deeply nested and malformed input. With superlinear run time, these tests would not finish.

use sqlstamp_lineage::Dialect::{Clickhouse, Hive, Mysql, Oracle, Postgres, Sqlite};
use sqlstamp_lineage::limits::{MAX_NESTING_DEPTH, MAX_SCRIPT_BYTES, MAX_STATEMENT_TOKENS};

use crate::harness::{ALL_DIALECTS, analyze_sql, assert_cases, assert_edges};

/// Builds a query of 1,000 CTEs: `first`, then copies of `next` in which `prev` is the preceding CTE.
fn build_cte_chain(first: &str, next: &str) -> String {
    let ctes = (1..1000).map(|index| format!(", c{index} as ({})", next.replace("prev", &format!("c{}", index - 1))));
    format!("with c0 as ({first}){} select x from c999", ctes.collect::<String>())
}

#[test]
fn chain_of_a_thousand_ctes_resolves_to_its_root() {
    for (first, next) in [
        ("select x from s", "select x + 1 as x from prev"),
        ("select x from s", "select a.x + b.x as x from prev a join prev b on a.x = b.x"),
        ("select * from s", "select * from prev union all select * from prev"),
        ("select * from s", "select a.* from prev a, prev b"),
    ] {
        for dialect in [Postgres, Sqlite] {
            let lineage = analyze_sql(dialect, &build_cte_chain(first, next));
            assert_edges(&lineage.root_edges, "t.x<s.x", next);
            assert_eq!((lineage.intermediate_edges.len(), lineage.intermediate_edges[1000].layer), (1001, 1001));
        }
    }
}

#[test]
fn exponential_column_growth_is_rejected() {
    let lineage = analyze_sql(Postgres, &build_cte_chain("select x from s", "select * from prev a, prev b"));
    assert!(lineage.diagnostics[0].message.contains("too many columns"));
}

#[test]
fn long_operator_chains_do_not_overflow_the_stack() {
    let sum = vec!["x"; 50_000].join(" + ");
    assert_cases(
        Postgres,
        &format!("select ({sum})::int as x from s where {} => t.x<s.x", vec!["x = 1"; 20_000].join(" or ")),
    );
    assert_cases(Mysql, &format!("{} => t.x<s.x", vec!["select x from s"; 10_000].join(" union all ")));
    assert_cases(Sqlite, &format!("select {sum} glob x as x from s => t.x<s.x"));
    assert_eq!(analyze_sql(Hive, &format!("select {sum} + from from")).diagnostics.len(), 1);
}

#[test]
fn thousands_of_dependent_statements_resolve_to_their_root() {
    let script: String =
        (1..2000).map(|index| format!("create table m{index} as select x from m{};", index - 1)).collect();
    assert_eq!(analyze_sql(Mysql, &script).root_edges.last().unwrap().source.to_string(), "m0.x");
    assert_cases(Mysql, &format!("{} => o.x<o.x", "update o set x = x + 1;".repeat(2000)));
}

#[test]
fn nesting_is_accepted_up_to_the_limit_and_rejected_beyond_it() {
    let nest_text =
        |open: &str, inner: &str, close: &str, depth: usize| open.repeat(depth) + inner + &close.repeat(depth);
    let query_builders: [&dyn Fn(usize) -> String; 5] = [
        &|depth| format!("select {} as x from s", nest_text("(", "x", ")", depth)),
        &|depth| format!("select {} as x from s", nest_text("abs(", "x", ")", depth)),
        &|depth| format!("select {} as x from s", nest_text("case when 1 then ", "x", " end", depth)),
        &|depth| nest_text("select x from (", "select x from s", ") d", depth / 2),
        &|depth| nest_text("with c as (", "select x from s", ") select x from c", depth),
    ];
    for build_query in query_builders {
        assert_cases(Postgres, &format!("{} => t.x<s.x", build_query(MAX_NESTING_DEPTH)));
        for depth in [MAX_NESTING_DEPTH + 20, 10 * MAX_NESTING_DEPTH] {
            let lineage = analyze_sql(Postgres, &build_query(depth));
            assert_eq!(lineage.diagnostics[0].message, "nested too deeply: the limit is 500 levels");
        }
    }
}

#[test]
fn backtracking_on_nested_syntax_errors_is_bounded() {
    for open in ["cast(", "(", "case when ", "not ", "array[", "position(", "interval ", "(select * from ("] {
        for start in ["select", "select * from"] {
            assert_eq!(analyze_sql(Postgres, &format!("{start} {} x y z ,,", open.repeat(60))).diagnostics.len(), 1);
        }
    }
}

#[test]
fn lookahead_on_repeated_keywords_is_bounded() {
    for (dialect, words) in
        [(Oracle, "log errors "), (Clickhouse, "array join [ ] "), (Hive, "order by "), (Mysql, "on conflict ")]
    {
        assert_eq!(analyze_sql(dialect, &format!("select ( {}", words.repeat(10_000))).diagnostics.len(), 1);
    }
}

#[test]
fn oversized_statement_is_reported_and_rows_of_literals_are_not_counted() {
    let sum = vec!["x"; MAX_STATEMENT_TOKENS].join("+");
    let rows = ",(1,'a')".repeat(MAX_STATEMENT_TOKENS);
    let sql = format!("select {sum} from s;\ninsert into o (a, b) values (0, ''){rows}, (1, (select y from u))");
    let lineage = analyze_sql(Postgres, &sql);
    assert_edges(&lineage.root_edges, "o.b<u.y", "the second statement");
    assert_eq!(
        lineage.diagnostics.iter().map(ToString::to_string).collect::<Vec<_>>(),
        ["statement 1, line 1, column 1: the statement is too large to trace: the limit is 200000 tokens"]
    );
}

#[test]
fn oversized_script_is_rejected() {
    assert!(
        analyze_sql(Mysql, &" ".repeat(MAX_SCRIPT_BYTES + 1)).diagnostics[0].message.contains("the limit is 16777216")
    );
}

#[test]
fn randomly_mutated_statements_never_panic() {
    let source_files = [include_str!("dialects.rs"), include_str!("scripts.rs")];
    let lines: Vec<Vec<&str>> =
        source_files.iter().flat_map(|source| source.lines()).map(|line| line.split_whitespace().collect()).collect();
    let words = lines.concat();
    let mut rng = fastrand::Rng::with_seed(7);
    for _ in 0..10_000 {
        let mut line = lines[rng.usize(..lines.len())].clone();
        line.truncate(line.iter().position(|&word| word == "=>").unwrap_or(line.len()));
        let start = rng.usize(..=line.len());
        let end = if rng.bool() { line.len() } else { line.len().min(start + rng.usize(..3)) };
        line.splice(start..end, rng.choice(&words).copied().filter(|_| rng.bool()));
        let dialect = rng.choice(ALL_DIALECTS).unwrap();
        let lineage = analyze_sql(dialect, &line.join(" "));
        assert!(lineage.diagnostics.iter().all(|diagnostic| diagnostic.line == 1), "{line:?}");
    }
}
