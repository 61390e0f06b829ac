//! The stored lineage of one task.

use std::collections::BTreeSet;

use lineage::Node;

#[derive(Debug)]
pub struct LineageRecord {
    pub digest: String,
    /// The statements that could not be analyzed, one per line.
    pub diagnostics: String,
    pub read_tables: BTreeSet<Node>,
    pub written_tables: BTreeSet<Node>,
    /// The target column, the source column, and whether the source is ambiguous.
    pub edges: BTreeSet<(Node, Node, bool)>,
}
