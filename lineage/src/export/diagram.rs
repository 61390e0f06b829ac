//! Formats edges as Graphviz DOT and Mermaid diagrams.

use std::collections::HashMap;
use std::fmt::Write;

use super::edge::{DiagramEdge, DiagramNode};
use super::text::escape_control_characters;

/// The ID and label of a node. IDs are numeric because both formats allow arbitrary text only in labels.
type LabeledNode<'a> = (usize, &'a str);

/// The distinct nodes of a diagram, in order of first appearance.
#[derive(Default)]
struct Layout<'a> {
    node_ids: HashMap<&'a DiagramNode, usize>,
    /// Column nodes, grouped by table name.
    subgraphs: Vec<(&'a str, Vec<LabeledNode<'a>>)>,
    table_nodes: Vec<LabeledNode<'a>>,
}

impl<'a> Layout<'a> {
    fn from_edges(edges: &'a [DiagramEdge]) -> Self {
        let mut layout = Self::default();
        let mut subgraph_indexes = HashMap::new();
        for node in edges.iter().flat_map(|edge| [&edge.source, &edge.target]) {
            let id = layout.node_ids.len();
            if *layout.node_ids.entry(node).or_insert(id) != id {
                continue;
            }
            let Some(column) = &node.column else {
                layout.table_nodes.push((id, &node.table));
                continue;
            };
            let index = *subgraph_indexes.entry(&node.table).or_insert_with(|| {
                layout.subgraphs.push((&node.table, Vec::new()));
                layout.subgraphs.len() - 1
            });
            layout.subgraphs[index].1.push((id, column));
        }
        layout
    }
}

/// Formats a Graphviz digraph. Ambiguous edges are dashed.
pub fn format_dot(edges: &[DiagramEdge]) -> String {
    let Layout { node_ids, subgraphs, table_nodes } = Layout::from_edges(edges);
    let mut output = String::from("digraph lineage {\n  rankdir=LR;\n  node [shape=box];\n");
    for (index, (table, columns)) in subgraphs.iter().enumerate() {
        let _ = writeln!(output, "  subgraph cluster_{index} {{\n    label=\"{}\";", escape_dot(table));
        output.extend(columns.iter().map(|(id, column)| format!("    n{id} [label=\"{}\"];\n", escape_dot(column))));
        output.push_str("  }\n");
    }
    output.extend(table_nodes.iter().map(|(id, table)| format!("  n{id} [label=\"{}\"];\n", escape_dot(table))));
    for edge in edges {
        let label = edge.label.as_ref().map_or(String::new(), |label| format!(" [label=\"{}\"]", escape_dot(label)));
        let style = if edge.is_ambiguous { " [style=dashed]" } else { "" };
        let _ = writeln!(output, "  n{} -> n{}{label}{style};", node_ids[&edge.source], node_ids[&edge.target]);
    }
    output + "}\n"
}

/// Formats a Mermaid flowchart. Ambiguous edges are dotted.
pub fn format_mermaid(edges: &[DiagramEdge]) -> String {
    let Layout { node_ids, subgraphs, table_nodes } = Layout::from_edges(edges);
    let mut output = String::from("flowchart LR\n");
    for (index, (table, columns)) in subgraphs.iter().enumerate() {
        let _ = writeln!(output, "  subgraph t{index}[\"{}\"]", escape_mermaid(table));
        output.extend(columns.iter().map(|(id, column)| format!("    n{id}[\"{}\"]\n", escape_mermaid(column))));
        output.push_str("  end\n");
    }
    output.extend(table_nodes.iter().map(|(id, table)| format!("  n{id}[\"{}\"]\n", escape_mermaid(table))));
    for edge in edges {
        let label = edge.label.as_ref().map_or(String::new(), |label| format!("|\"{}\"|", escape_mermaid(label)));
        let arrow = if edge.is_ambiguous { "-.->" } else { "-->" };
        let _ = writeln!(output, "  n{} {arrow}{label} n{}", node_ids[&edge.source], node_ids[&edge.target]);
    }
    output
}

fn escape_dot(label: &str) -> String {
    escape_control_characters(label).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}

/// Replaces special characters with entity codes, because Mermaid parses labels as Markdown and HTML.
fn escape_mermaid(label: &str) -> String {
    let escape_character = |character: char| {
        let is_safe = character.is_alphanumeric() || " ._-".contains(character);
        if is_safe { character.to_string() } else { format!("#{};", u32::from(character)) }
    };
    if label.is_empty() { " ".into() } else { escape_control_characters(label).chars().map(escape_character).collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_edges() -> Vec<DiagramEdge> {
        let build_node = |table: &str, column: Option<&str>| DiagramNode {
            table: table.to_owned(),
            column: column.map(str::to_owned),
        };
        let source = build_node("s", Some("x"));
        vec![
            DiagramEdge { source: source.clone(), target: build_node("s", Some("y")), label: None, is_ambiguous: true },
            DiagramEdge { source, target: build_node("t", None), label: Some("a&b".into()), is_ambiguous: false },
        ]
    }

    #[test]
    fn dot_groups_columns_by_table_and_declares_each_node_once() {
        let expected = r#"digraph lineage {
  rankdir=LR;
  node [shape=box];
  subgraph cluster_0 {
    label="s";
    n0 [label="x"];
    n1 [label="y"];
  }
  n2 [label="t"];
  n0 -> n1 [style=dashed];
  n0 -> n2 [label="a&amp;b"];
}
"#;
        assert_eq!(format_dot(&build_edges()), expected);
    }

    #[test]
    fn mermaid_groups_columns_by_table_and_declares_each_node_once() {
        let expected = r#"flowchart LR
  subgraph t0["s"]
    n0["x"]
    n1["y"]
  end
  n2["t"]
  n0 -.-> n1
  n0 -->|"a#38;b"| n2
"#;
        assert_eq!(format_mermaid(&build_edges()), expected);
    }
}
