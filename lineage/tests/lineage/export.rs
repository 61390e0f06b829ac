//! Text, diagram and OpenLineage output for analyzed SQL.

use serde_json::json;
use sqlstamp_lineage::Dialect::Postgres;
use sqlstamp_lineage::export::{
    DiagramEdge, build_column_lineage_facet, format_dot, format_layers, format_mermaid, format_text,
};

use crate::harness::analyze_sql;

#[test]
fn special_characters_in_names_are_escaped() {
    let lineage = analyze_sql(Postgres, "select \"a\"\"];\n<b>\\\" as 名 from s, u");
    let edges: Vec<DiagramEdge> = lineage.root_edges[..1].iter().map(DiagramEdge::from).collect();
    assert_eq!(format_text(&edges), "t.名 <- s.a\"];\\n<b>\\  (ambiguous)\n");
    let dot = format_dot(&edges);
    assert!(dot.contains(r#"n0 [label="a\"];\\n<b>\\"];"#) && dot.contains("n0 -> n1 [style=dashed];"), "{dot}");
    let chart = format_mermaid(&edges);
    assert!(chart.contains("n0[\"a#34;#93;#59;#92;n#60;b#62;#92;\"]") && chart.contains("n0 -.-> n1"), "{chart}");
}

#[test]
fn intermediate_relations_with_the_same_name_are_numbered() {
    let lineage = analyze_sql(Postgres, "with s as (select x from s) select x from (select x from s) s");
    assert_eq!(
        format_layers(&lineage.intermediate_edges),
        "layer 1\n  s#2.x <- s.x\nlayer 2\n  s#3.x <- s#2.x\nlayer 3\n  t.x <- s#3.x\n"
    );
}

#[test]
fn openlineage_facet_omits_ambiguous_edges() {
    let lineage = analyze_sql(Postgres, "insert into o (a, b) select s.x + u.y, z from s, u; select x from s");
    let facet = build_column_lineage_facet(&lineage.direct_edges, "o", "dw", "urn:test");
    let inputs = [("s", "x"), ("u", "y")].map(|(name, field)| json!({"namespace": "dw", "name": name, "field": field}));
    assert_eq!(facet["fields"], json!({"a": {"inputFields": inputs}}));
    assert_eq!(facet["_producer"], "urn:test");
}

#[test]
fn json_field_names_are_stable() {
    let lineage = analyze_sql(Postgres, "select x from s, u; call p()");
    let edge = json!({"layer": 1, "target": "t.x", "source": "s.x", "ambiguous": true});
    assert_eq!(json!(lineage.intermediate_edges[0]), edge);
    let message = "cannot trace the SQL that CALL executes";
    assert_eq!(json!(lineage.diagnostics), json!([{"statement": 2, "line": 1, "column": 21, "message": message}]));
}
