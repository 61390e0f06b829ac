//! Output formats for lineage edges: plain text, Graphviz DOT, Mermaid and OpenLineage.

mod diagram;
mod edge;
mod openlineage;
mod text;

pub use diagram::{format_dot, format_mermaid};
pub use edge::{DiagramEdge, DiagramNode};
pub use openlineage::build_column_lineage_facet;
pub use text::{format_layers, format_text};
