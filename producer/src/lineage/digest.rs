//! The stored hash of a task's lineage, which lets a reload skip the tasks whose lineage is unchanged.
//!
//! The encoding reproduces the `Debug` output that version 0.1.0 hashed, with that version's type and field names.
//! After a change to any literal, the lineage of all tasks is written again.

use std::collections::BTreeSet;

use itertools::Itertools;
use lineage::{Column, Diagnostic, Edge, IntermediateEdge, Lineage, Name};

use crate::model::{hash_text, quote_for_hash};

pub fn compute_lineage_digest(source_datasource: &str, target_datasource: &str, lineage: &Lineage) -> String {
    // Version 0.1.0 stored names without any of these schemas, so a task that keeps one needs another digest.
    let keeps_schema = |tables: &BTreeSet<Name>, default_schema: Option<&str>| {
        let mut schemas = tables.iter().filter_map(|table| Some(table.split_once('.')?.0));
        schemas.any(|schema| ["public", "main", "default"].contains(&schema) && Some(schema) != default_schema)
    };
    let has_changed_names = keeps_schema(&lineage.read_tables, lineage.source_default_schema)
        || keeps_schema(&lineage.written_tables, lineage.target_default_schema);
    let suffix = if has_changed_names { " qualified" } else { "" };
    hash_text(&format!(
        "Flow {{ from: {}, into: {}, lineage: Lineage {{ edges: [{}], direct: [{}], layers: [{}], reads: {{{}}}, \
         writes: {{{}}}, untargeted_queries: {}, problems: [{}] }} }}{suffix}",
        quote_for_hash(source_datasource),
        quote_for_hash(target_datasource),
        lineage.root_edges.iter().map(encode_edge).format(", "),
        lineage.direct_edges.iter().map(encode_edge).format(", "),
        lineage.intermediate_edges.iter().map(encode_intermediate_edge).format(", "),
        encode_tables(&lineage.read_tables),
        encode_tables(&lineage.written_tables),
        lineage.untargeted_query_count,
        lineage.diagnostics.iter().map(encode_diagnostic).format(", "),
    ))
}

fn encode_tables(tables: &BTreeSet<Name>) -> String {
    tables.iter().map(|table| quote_for_hash(table)).join(", ")
}

fn encode_column(column: &Column) -> String {
    format!("Column {{ table: {}, name: {} }}", quote_for_hash(&column.table), quote_for_hash(&column.name))
}

fn encode_edge(edge: &Edge) -> String {
    let (target, source) = (encode_column(&edge.target), encode_column(&edge.source));
    format!("Edge {{ target: {target}, source: {source}, ambiguous: {} }}", edge.is_ambiguous)
}

fn encode_intermediate_edge(IntermediateEdge { layer, edge }: &IntermediateEdge) -> String {
    format!("Hop {{ layer: {layer}, edge: {} }}", encode_edge(edge))
}

fn encode_diagnostic(Diagnostic { statement_number, line, column, message }: &Diagnostic) -> String {
    let message = quote_for_hash(message);
    format!("Problem {{ statement: {statement_number}, line: {line}, column: {column}, message: {message} }}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_edge(target: &str, source: &str, is_ambiguous: bool) -> Edge {
        let parse_column = |text: &str| {
            let (table, name) = text.split_once('.').unwrap();
            Column { table: table.into(), name: name.into() }
        };
        Edge { target: parse_column(target), source: parse_column(source), is_ambiguous }
    }

    #[test]
    fn digest_of_a_sync_matches_version_0_1_0() {
        let edges =
            vec![build_edge("orders.id", "orders.id", false), build_edge("orders.amount", "orders.total", false)];
        let lineage = Lineage {
            root_edges: edges.clone(),
            direct_edges: edges,
            read_tables: ["orders".into()].into(),
            written_tables: ["orders".into()].into(),
            ..Lineage::default()
        };
        let digest = compute_lineage_digest("source", "target", &lineage);
        assert_eq!(digest, "lQ4J0fMGzg9BA211maa+UuuKTIYaiQY30uWXyTQ128Y=");
    }

    #[test]
    fn digest_with_every_field_set_matches_version_0_1_0() {
        let edges = vec![build_edge("t.a", "u.x", true), build_edge("t.a", "v.x", true)];
        let message = "Expected: identifier, found: EOF".into();
        let lineage = Lineage {
            root_edges: edges.clone(),
            direct_edges: edges,
            intermediate_edges: vec![
                IntermediateEdge { layer: 1, edge: build_edge("c.x", "u.x", true) },
                IntermediateEdge { layer: 1, edge: build_edge("c.x", "v.x", true) },
                IntermediateEdge { layer: 2, edge: build_edge("t.a", "c.x", false) },
            ],
            read_tables: ["u".into(), "v".into()].into(),
            written_tables: ["t".into()].into(),
            loads_table_from_itself: false,
            untargeted_query_count: 1,
            diagnostics: vec![Diagnostic { statement_number: 3, line: 1, column: 77, message }],
            ..Lineage::default()
        };
        let digest = compute_lineage_digest("source", "source", &lineage);
        assert_eq!(digest, "9lTyLqIf5nBybD+vzNEZbvnFqtju6yD5ZczGVWzyWoE=");
    }
}
