//! The result types of lineage analysis.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use serde::{Serialize, Serializer};

/// A column name, or a table name with its schema (`dw.orders`). Lower case, unless quoting makes it case-sensitive.
pub type Name = Arc<str>;

/// The column name that represents all columns of a table whose schema is unknown.
pub(crate) const WILDCARD: &str = "*";

/// A column of a table, displayed and serialized as `table.column`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Column {
    pub table: Name,
    /// `*` represents all columns of a table whose schema is unknown.
    pub name: Name,
}

impl fmt::Display for Column {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.table, self.name)
    }
}

impl Serialize for Column {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A dependency between two columns: `target` is computed from `source`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Edge {
    pub target: Column,
    pub source: Column,
    /// True if `source` is only a candidate, which cannot be confirmed without the schema.
    #[serde(rename = "ambiguous", skip_serializing_if = "std::ops::Not::not")]
    pub is_ambiguous: bool,
}

/// One step of a path: an edge into or out of a CTE or subquery, or directly between two tables.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct IntermediateEdge {
    /// The distance of `edge.target` from the source tables, starting at 1.
    pub layer: usize,
    #[serde(flatten)]
    pub edge: Edge,
}

/// A part of the script that could not be analyzed, with its location.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Diagnostic {
    /// The 1-based position of the statement in the script.
    #[serde(rename = "statement")]
    pub statement_number: usize,
    pub line: u64,
    pub column: u64,
    pub message: String,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { statement_number, line, column, message } = self;
        write!(formatter, "statement {statement_number}, line {line}, column {column}: {message}")
    }
}

/// The lineage of one script.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lineage {
    /// Edges to each written column from its original sources, followed through every table that the script writes.
    pub root_edges: Vec<Edge>,
    /// Edges between permanent tables. They pass through temporary tables only.
    pub direct_edges: Vec<Edge>,
    /// Every step on the paths to the written columns, sorted by layer. Empty unless
    /// [`AnalysisOptions::include_intermediate_edges`](crate::AnalysisOptions::include_intermediate_edges) is set.
    pub intermediate_edges: Vec<IntermediateEdge>,
    /// The permanent tables that the script reads, including in filters and join conditions.
    pub read_tables: BTreeSet<Name>,
    /// The permanent tables that the script modifies, including by `DELETE` and `TRUNCATE`.
    pub written_tables: BTreeSet<Name>,
    /// True if an `INSERT … SELECT` or a `MERGE` computes a column from the permanent table that it writes.
    pub loads_table_from_itself: bool,
    /// The number of standalone queries that produced no edges because no target table was specified.
    pub untargeted_query_count: usize,
    pub diagnostics: Vec<Diagnostic>,
    /// The schema that an unqualified name refers to in the database that the script reads, if it is known.
    pub source_default_schema: Option<&'static str>,
    /// The default schema of the database that is written, which is another one if a query's rows are copied.
    pub target_default_schema: Option<&'static str>,
}
