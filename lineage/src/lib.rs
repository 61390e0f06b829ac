//! Column-level lineage of SQL scripts. The crate performs no I/O.
//!
//! [`analyze`] computes the [`Lineage`] of one script, which may contain unresolved macros and parameters. An optional
//! [`Catalog`] supplies the columns of existing tables. A [`Graph`] combines the lineage of many tasks, and [`export`]
//! formats edges as text, diagrams or OpenLineage facets.

mod analyzer;
mod catalog;
mod dialect;
mod error;
pub mod export;
mod graph;
pub mod limits;
mod model;
mod parser;
mod template;

pub use analyzer::{AnalysisOptions, analyze, load_schema, run_on_shared_stack};
pub use catalog::Catalog;
pub use dialect::Dialect;
pub use error::Error;
pub use graph::{Direction, Graph, Node, ReachedEdge, TaskEdge};
pub use model::{Column, Diagnostic, Edge, IntermediateEdge, Lineage, Name};
