//! Formats edges as plain text.

use super::edge::{DiagramEdge, DiagramNode};
use crate::model::IntermediateEdge;

/// Formats one `target <- source` line per edge.
pub fn format_text(edges: &[DiagramEdge]) -> String {
    edges.iter().map(format_line).collect()
}

/// Formats `edges`, which must be sorted by layer, under one heading per layer.
pub fn format_layers(edges: &[IntermediateEdge]) -> String {
    let mut text = String::new();
    for layer_edges in edges.chunk_by(|left, right| left.layer == right.layer) {
        text.push_str(&format!("layer {}\n", layer_edges[0].layer));
        for IntermediateEdge { edge, .. } in layer_edges {
            text.push_str("  ");
            text.push_str(&format_line(&edge.into()));
        }
    }
    text
}

fn format_line(edge: &DiagramEdge) -> String {
    let (target, source) = (format_node(&edge.target), format_node(&edge.source));
    let label = edge.label.as_ref().map_or(String::new(), |label| format!("  [{label}]"));
    let suffix = if edge.is_ambiguous { "  (ambiguous)" } else { "" };
    escape_control_characters(&format!("{target} <- {source}{label}{suffix}")) + "\n"
}

fn format_node(DiagramNode { table, column }: &DiagramNode) -> String {
    column.as_ref().map_or_else(|| table.clone(), |column| format!("{table}.{column}"))
}

/// Escapes control characters, so that a name cannot inject line breaks or terminal escape sequences.
pub(super) fn escape_control_characters(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() { escaped.extend(character.escape_default()) } else { escaped.push(character) }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::{Node, TaskEdge};

    #[test]
    fn task_edge_includes_datasources_and_task() {
        let (target, source) = (Node::from_column("mart", "daily", "total"), Node::from_table("dw", "orders"));
        let edge = TaskEdge { task: "load".into(), target, source, is_ambiguous: true };
        assert_eq!(format_text(&[(&edge).into()]), "mart:daily.total <- dw:orders  [load]  (ambiguous)\n");
    }

    #[test]
    fn only_control_characters_are_escaped() {
        assert_eq!(escape_control_characters("名\n\u{1b}[0m\""), "名\\n\\u{1b}[0m\"");
    }
}
