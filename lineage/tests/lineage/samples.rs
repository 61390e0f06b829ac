//! The sample statements in `cases.jsonl`.

use std::collections::BTreeSet;

use sqlstamp_lineage::Edge;

use crate::harness::analyze_sql;

#[test]
fn sample_statements_have_the_expected_edges() {
    for line in include_str!("cases.jsonl").lines() {
        let case: serde_json::Value = serde_json::from_str(line).unwrap();
        let lineage = analyze_sql(case["dialect"].as_str().unwrap().parse().unwrap(), case["sql"].as_str().unwrap());
        let to_lowercase_pair =
            |edge: &Edge| [&edge.target, &edge.source].map(|column| column.to_string().to_lowercase());
        let edges: BTreeSet<_> = lineage.root_edges.iter().map(to_lowercase_pair).collect();
        assert_eq!(serde_json::json!(edges), case["edges"], "{line}");
        assert!(lineage.diagnostics.is_empty() && lineage.root_edges.iter().all(|edge| !edge.is_ambiguous), "{line}");
    }
}
