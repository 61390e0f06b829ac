//! Prints lineage edges and diagnostics.

use anyhow::Result;
use lineage::export::{self, DiagramEdge};
use lineage::{Diagnostic, Node, TaskEdge};
use serde::Serialize;

use super::format::sanitize_line;
use super::stderr::print_warning;
use super::stdout::{print_json_lines, print_text};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum LineageFormat {
    Text,
    Json,
    Dot,
    Mermaid,
}

/// The JSON form of a [`TaskEdge`].
#[derive(Serialize)]
pub struct TaskEdgeRecord<'a> {
    target: String,
    source: String,
    task: &'a str,
    target_datasource: &'a str,
    source_datasource: &'a str,
    /// The edge's depth in its query, with `--layers`.
    #[serde(skip_serializing_if = "Option::is_none")]
    layer: Option<usize>,
    /// The number of edges from the start node, with `--upstream` or `--downstream`.
    #[serde(skip_serializing_if = "Option::is_none")]
    distance: Option<usize>,
    #[serde(rename = "ambiguous", skip_serializing_if = "std::ops::Not::not")]
    is_ambiguous: bool,
}

impl<'a> TaskEdgeRecord<'a> {
    pub fn new(edge: &'a TaskEdge, layer: Option<usize>, distance: Option<usize>) -> Self {
        Self {
            target: format_node_without_datasource(&edge.target),
            source: format_node_without_datasource(&edge.source),
            task: &edge.task,
            target_datasource: &edge.target.datasource,
            source_datasource: &edge.source.datasource,
            layer,
            distance,
            is_ambiguous: edge.is_ambiguous,
        }
    }
}

/// Prints `edges` in `format`, converting each with `to_record` for JSON and with `to_diagram_edge` otherwise.
pub fn print_edges<'a, Edge, Record: Serialize>(
    edges: &'a [Edge],
    format: LineageFormat,
    to_record: impl Fn(&'a Edge) -> Record,
    to_diagram_edge: impl Fn(&'a Edge) -> DiagramEdge,
) -> Result<()> {
    let format_diagram = match format {
        LineageFormat::Json => return print_json_lines(edges.iter().map(to_record)),
        LineageFormat::Text => export::format_text,
        LineageFormat::Dot => export::format_dot,
        LineageFormat::Mermaid => export::format_mermaid,
    };
    print_text(&format_diagram(&edges.iter().map(to_diagram_edge).collect::<Vec<_>>()))
}

/// Prints a warning that may quote the user's SQL, and so may contain escape sequences.
pub fn print_sanitized_warning(warning: &str) {
    print_warning(sanitize_line(warning));
}

/// Prints each diagnostic as a warning. `source_name` is the file or task that they refer to.
pub fn print_diagnostics(source_name: &str, diagnostics: &[Diagnostic]) {
    for Diagnostic { statement_number, line, column, message } in diagnostics {
        print_sanitized_warning(&format!("{source_name}:{line}:{column}: statement {statement_number}: {message}"));
    }
}

fn format_node_without_datasource(node: &Node) -> String {
    match &node.column {
        Some(column) => format!("{}.{column}", node.table),
        None => node.table.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn task_edge_record_has_a_fixed_field_order() {
        let create_node = |datasource: &str, table: &str| Node {
            datasource: datasource.into(),
            table: table.into(),
            column: Some("id".into()),
        };
        let (target, source) = (create_node("mart", "sales"), create_node("shop", "orders"));
        let edge = TaskEdge { task: "load".into(), target, source, is_ambiguous: true };
        let expected = concat!(
            r#"{"target":"sales.id","source":"orders.id","task":"load","target_datasource":"mart","#,
            r#""source_datasource":"shop","distance":2,"ambiguous":true}"#
        );
        assert_eq!(serde_json::to_string(&TaskEdgeRecord::new(&edge, None, Some(2))).unwrap(), expected);
    }
}
