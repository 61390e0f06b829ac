//! Renders one connected graph as SVG. All dimensions are pixels.

use askama::Template;
use askama::filters::HtmlSafe;
use shared::text::truncate;

use super::layout::{EdgeRoute, Layout, compute_layout};
use crate::components::urls;

const ROW_HEIGHT: f64 = 54.0;
const NODE_HEIGHT: f64 = 40.0;
const NODE_PADDING: f64 = 12.0;
const COLUMN_GAP: f64 = 44.0;
const MARGIN: f64 = 4.0;
/// The width of one character in the labels' monospace font.
const CHARACTER_WIDTH: f64 = 7.3;
/// The subtitle's font size, relative to the label's.
const SUBTITLE_SCALE: f64 = 0.9;
/// The length of the straight segment at the end of each curve.
const EDGE_END_LENGTH: f64 = 6.0;
/// A reversed edge is drawn this much lower, so that it does not cover a forward edge between the same nodes.
const REVERSED_EDGE_OFFSET: f64 = 10.0;
const MAX_LABEL_BYTES: usize = 48;

/// `Display` is the node's CSS class.
#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum NodeKind {
    Task,
    /// A table, or one of its columns.
    Table,
}

#[derive(Clone)]
pub struct GraphNode {
    pub kind: NodeKind,
    pub label: String,
    pub subtitle: String,
    /// Also serves as the node's identity.
    pub href: String,
    /// The CSS class of a task's health badge.
    pub status_class: Option<&'static str>,
    pub is_selected: bool,
}

impl GraphNode {
    pub fn for_task(task_key: &str) -> Self {
        Self {
            kind: NodeKind::Task,
            label: task_key.to_owned(),
            subtitle: String::new(),
            href: urls::build_task_url(task_key),
            status_class: None,
            is_selected: false,
        }
    }

    pub fn for_lineage_node(node: &lineage::Node, is_selected: bool) -> Self {
        let (label, subtitle) = match &node.column {
            Some(column) => (column.to_string(), format!("{}:{}", node.datasource, node.table)),
            None => (node.table.to_string(), node.datasource.to_string()),
        };
        let href = urls::build_lineage_url(&node.to_string());
        Self { kind: NodeKind::Table, label, subtitle, href, status_class: None, is_selected }
    }

    fn format_label(&self) -> String {
        truncate(&self.label, MAX_LABEL_BYTES)
    }

    fn estimate_width(&self) -> f64 {
        // Characters of three or more UTF-8 bytes are assumed to be double-width, as in CJK text.
        let count_cells =
            |text: &str| text.chars().map(|character| if character.len_utf8() > 2 { 2.0 } else { 1.0 }).sum::<f64>();
        let cell_count = count_cells(&self.format_label()).max(count_cells(&self.subtitle) * SUBTITLE_SCALE);
        (cell_count * CHARACTER_WIDTH + 2.0 * NODE_PADDING).round()
    }
}

#[derive(Template)]
#[template(path = "components/graph.html")]
pub struct GraphView {
    width: f64,
    height: f64,
    nodes: Vec<(GraphNode, Bounds)>,
    edges: Vec<EdgePaths>,
}

impl HtmlSafe for GraphView {}

/// The top left corner and width of a vertex, whose height is `NODE_HEIGHT`.
struct Bounds {
    x: f64,
    y: f64,
    width: f64,
}

/// SVG path data for an edge's line and its arrowhead.
struct EdgePaths {
    line: String,
    arrowhead: String,
}

impl GraphView {
    /// `edges` are pairs of source and target indexes into `nodes`.
    pub fn new(nodes: Vec<GraphNode>, edges: &[(usize, usize)]) -> Self {
        let Layout { vertices, routes } = compute_layout(nodes.len(), edges);
        let mut column_widths = vec![0f64; vertices.iter().map(|vertex| vertex.column + 1).max().unwrap_or(0)];
        for (node, vertex) in nodes.iter().zip(&vertices) {
            column_widths[vertex.column] = column_widths[vertex.column].max(node.estimate_width());
        }
        let column_offsets: Vec<f64> =
            column_widths.iter().scan(MARGIN, |x, width| Some(std::mem::replace(x, *x + width + COLUMN_GAP))).collect();
        let bounds: Vec<Bounds> = vertices
            .iter()
            .map(|vertex| Bounds {
                x: column_offsets[vertex.column],
                y: (MARGIN + vertex.y * ROW_HEIGHT).round(),
                width: column_widths[vertex.column],
            })
            .collect();
        Self {
            width: column_widths.iter().map(|width| width + COLUMN_GAP).sum::<f64>() - COLUMN_GAP + 2.0 * MARGIN,
            height: bounds.iter().map(|bounds| bounds.y).fold(0.0, f64::max) + NODE_HEIGHT + MARGIN,
            edges: routes.iter().map(|route| build_edge_paths(route, &bounds)).collect(),
            nodes: nodes.into_iter().zip(bounds).collect(),
        }
    }
}

fn build_edge_paths(route: &EdgeRoute, bounds: &[Bounds]) -> EdgePaths {
    let y_offset = NODE_HEIGHT / 2.0 + if route.is_reversed { REVERSED_EDGE_OFFSET } else { 0.0 };
    let get_left_anchor = |index: usize| (bounds[index].x, bounds[index].y + y_offset);
    let get_right_anchor = |index: usize| (bounds[index].x + bounds[index].width, bounds[index].y + y_offset);
    let (start_x, start_y) = get_right_anchor(route.vertex_indexes[0]);
    let (end_x, end_y) = get_left_anchor(route.vertex_indexes[route.vertex_indexes.len() - 1]);
    let mut line = format!("M{start_x},{start_y}");
    for &[left, right] in route.vertex_indexes.array_windows() {
        let ((left_x, left_y), (right_x, right_y)) = (get_right_anchor(left), get_left_anchor(right));
        let (control_x, curve_end_x) = ((left_x + right_x) / 2.0, right_x - EDGE_END_LENGTH);
        line += &format!("H{left_x}C{control_x},{left_y} {control_x},{right_y} {curve_end_x},{right_y}H{right_x}");
    }
    let arrowhead =
        if route.is_reversed { format!("M{start_x},{start_y}l7,-4v8z") } else { format!("M{end_x},{end_y}l-7,-4v8z") };
    EdgePaths { line, arrowhead }
}
