//! The page with the graph of the tables and columns that tasks read and write.

use std::collections::BTreeSet;

use askama::Template;
use axum::response::Response;
use itertools::Itertools;
use lineage::Direction::{Downstream, Upstream};
use lineage::{Graph, Node, TaskEdge};
use producer::{Definitions, queries};

use super::layout::{Page, render_page};
use super::task_health::annotate_task_nodes;
use crate::components::graph::{GraphBuilder, GraphNode, GraphView};
use crate::components::link::Link;
use crate::context::RequestContext;
use crate::error::{Result, split_form_error};
use crate::extract::{FormFields, resolve_lineage_nodes};

const MAX_COLUMN_ROWS: usize = 200;
const MAX_DIAGNOSTICS: usize = 200;

#[derive(Template)]
#[template(path = "pages/lineage.html")]
struct LineagePage<'a> {
    fields: &'a FormFields,
    form_error: Option<String>,
    graphs: Vec<GraphView>,
    is_graph_truncated: bool,
    column_rows: Vec<ColumnRow>,
    has_more_columns: bool,
    /// The selected task's statements that could not be analyzed.
    diagnostics: Vec<String>,
}

impl Page for LineagePage<'_> {
    const SECTION_PATH: Option<&'static str> = Some("/lineage");

    fn format_title(&self) -> String {
        "Lineage".into()
    }
}

struct ColumnRow {
    target: Link,
    source: Link,
    task: Link,
    is_ambiguous: bool,
}

impl From<&TaskEdge> for ColumnRow {
    fn from(edge: &TaskEdge) -> Self {
        Self {
            target: Link::for_lineage_node(&edge.target),
            source: Link::for_lineage_node(&edge.source),
            task: Link::for_task(&edge.task),
            is_ambiguous: edge.is_ambiguous,
        }
    }
}

/// The table, column or task that the page is filtered to, and the edges reachable from it.
#[derive(Default)]
struct Selection<'a> {
    nodes: Vec<Node>,
    task_key: Option<&'a str>,
    /// Nearest first.
    reachable_edges: Vec<TaskEdge>,
}

impl<'a> Selection<'a> {
    fn from_node_name(graph: &Graph, name: &str) -> Result<Self> {
        let nodes = resolve_lineage_nodes(graph, name)?;
        let reached = graph.walk_from(nodes.iter().cartesian_product([Upstream, Downstream]));
        Ok(Self { nodes, task_key: None, reachable_edges: reached.into_iter().map(|reached| reached.edge).collect() })
    }

    fn from_task(graph: &Graph, definitions: &Definitions, task_key: &'a str) -> Result<Self> {
        definitions.require_task(task_key)?;
        let inputs = graph.get_read_tables(task_key).map(|table| (table, Upstream));
        let outputs = graph.get_written_tables(task_key).map(|table| (table, Downstream));
        let reachable_edges = graph.walk_from(inputs.chain(outputs)).into_iter().map(|reached| reached.edge).collect();
        Ok(Self { nodes: Vec::new(), task_key: Some(task_key), reachable_edges })
    }

    fn iter_column_edges(&self) -> impl Iterator<Item = &TaskEdge> {
        self.reachable_edges.iter().filter(|edge| edge.target.column.is_some())
    }

    fn iter_table_edges(&self) -> impl Iterator<Item = &TaskEdge> {
        self.reachable_edges.iter().filter(|edge| edge.target.column.is_none())
    }

    /// Returns true if `edge` belongs to the selected task, or has a column of a selected table at either end.
    fn is_adjacent(&self, edge: &TaskEdge) -> bool {
        let is_in_selected_table = |node: &Node| self.nodes.contains(&Node { column: None, ..node.clone() });
        self.task_key == Some(&*edge.task) || is_in_selected_table(&edge.target) || is_in_selected_table(&edge.source)
    }
}

/// Shows the lineage of the table or column in `of`, or else of the task in `task`, or else of the whole project.
pub async fn show_lineage(context: RequestContext, fields: FormFields) -> Result<Response> {
    let project_lineage = queries::lineage::get_project_lineage(&context.producer).await?;
    let graph = &project_lineage.graph;
    let selection = match (fields.get("of"), fields.get("task")) {
        (Some(name), _) => Selection::from_node_name(graph, name.trim()),
        (None, Some(task_key)) => Selection::from_task(graph, &context.producer.definitions(), task_key.trim()),
        (None, None) => Ok(Selection::default()),
    };
    let (selection, form_error) = split_form_error(selection)?;
    let selection = selection.unwrap_or_default();

    let (mut builder, mut column_rows) = (GraphBuilder::default(), Vec::new());
    if fields.contains("of") || fields.contains("task") {
        add_selection_edges(&mut builder, graph, &selection);
        let adjacent_edges = graph.get_column_edges().iter().filter(|edge| selection.is_adjacent(edge));
        let edges = selection.iter_column_edges().chain(adjacent_edges);
        column_rows.extend(edges.take(MAX_COLUMN_ROWS + 1).map(ColumnRow::from));
    } else {
        for (task_key, _) in project_lineage.iter() {
            add_task_edges(&mut builder, graph, task_key);
        }
    }
    annotate_task_nodes(&context, &mut builder, selection.task_key).await?;

    let has_more_columns = column_rows.len() > MAX_COLUMN_ROWS;
    column_rows.truncate(MAX_COLUMN_ROWS);
    let task_lineage = selection.task_key.and_then(|task_key| project_lineage.get(task_key));
    let diagnostics = task_lineage.into_iter().flat_map(|task_lineage| &task_lineage.lineage.diagnostics);
    let page = LineagePage {
        fields: &fields,
        form_error,
        graphs: builder.build(),
        is_graph_truncated: builder.is_truncated(),
        column_rows,
        has_more_columns,
        diagnostics: diagnostics.take(MAX_DIAGNOSTICS).map(ToString::to_string).collect(),
    };
    render_page(&context, page, &fields).await
}

/// Adds edges from the tables that `task_key` reads and to those that it writes.
fn add_task_edges(builder: &mut GraphBuilder, graph: &Graph, task_key: &str) {
    let written_tables = graph.get_written_tables(task_key).collect_vec();
    // A task that updates a table also reads it, and that edge would add no information.
    for table in graph.get_read_tables(task_key).filter(|table| !written_tables.contains(table)) {
        builder.add_edge(GraphNode::for_lineage_node(table, false), GraphNode::for_task(task_key));
    }
    for table in written_tables {
        builder.add_edge(GraphNode::for_task(task_key), GraphNode::for_lineage_node(table, false));
    }
}

fn add_selection_edges(builder: &mut GraphBuilder, graph: &Graph, selection: &Selection) {
    let to_graph_node = |node: &Node| GraphNode::for_lineage_node(node, selection.nodes.contains(node));
    let mut tables: BTreeSet<&Node> = selection.nodes.iter().collect();
    if let Some(task_key) = selection.task_key {
        add_task_edges(builder, graph, task_key);
        tables.extend(graph.get_read_tables(task_key).chain(graph.get_written_tables(task_key)));
    }
    for edge in selection.iter_column_edges() {
        builder.add_edge(to_graph_node(&edge.source), to_graph_node(&edge.target));
    }
    for edge in selection.iter_table_edges() {
        builder.add_edge(to_graph_node(&edge.source), GraphNode::for_task(&edge.task));
        builder.add_edge(GraphNode::for_task(&edge.task), to_graph_node(&edge.target));
        tables.extend([&edge.source, &edge.target]);
    }
    // A task that reads no other table, or writes none, is on no table-to-table edge and must be added separately.
    for table in tables {
        for task_key in graph.get_writers(table).filter(|key| graph.get_read_tables(key).all(|read| read == table)) {
            builder.add_edge(GraphNode::for_task(task_key), to_graph_node(table));
        }
        for task_key in graph.get_readers(table).filter(|key| graph.get_written_tables(key).next().is_none()) {
            builder.add_edge(to_graph_node(table), GraphNode::for_task(task_key));
        }
    }
}
