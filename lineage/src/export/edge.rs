//! The common input of the text and diagram formats, converted from script edges and task edges.

use crate::graph::{Node, TaskEdge};
use crate::model::{Column, Edge};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DiagramEdge {
    pub source: DiagramNode,
    pub target: DiagramNode,
    /// The task name of a [`TaskEdge`].
    pub label: Option<String>,
    pub is_ambiguous: bool,
}

/// A table, or a column that is drawn inside its table's subgraph.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DiagramNode {
    pub table: String,
    pub column: Option<String>,
}

impl From<&Column> for DiagramNode {
    fn from(column: &Column) -> Self {
        Self { table: column.table.to_string(), column: Some(column.name.to_string()) }
    }
}

impl From<&Node> for DiagramNode {
    fn from(node: &Node) -> Self {
        Self { table: format!("{}:{}", node.datasource, node.table), column: node.column.as_deref().map(str::to_owned) }
    }
}

impl From<&Edge> for DiagramEdge {
    fn from(Edge { target, source, is_ambiguous }: &Edge) -> Self {
        Self { source: source.into(), target: target.into(), label: None, is_ambiguous: *is_ambiguous }
    }
}

impl From<&TaskEdge> for DiagramEdge {
    fn from(TaskEdge { task, target, source, is_ambiguous }: &TaskEdge) -> Self {
        let label = Some(task.to_string());
        Self { source: source.into(), target: target.into(), label, is_ambiguous: *is_ambiguous }
    }
}
