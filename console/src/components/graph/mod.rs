//! Diagrams of directed graphs of tasks, tables and columns.

mod builder;
mod layout;
mod view;

pub use builder::GraphBuilder;
pub use view::{GraphNode, GraphView, NodeKind};
