//! The options of [`analyze`](crate::analyze).

use crate::catalog::Catalog;

#[derive(Clone, Copy, Debug, Default)]
pub struct AnalysisOptions<'a> {
    /// The table that receives the rows of a standalone query, matched by column name.
    pub target_table: Option<&'a str>,
    /// The columns of existing tables.
    pub catalog: Option<&'a Catalog>,
    /// Whether to compute [`Lineage::intermediate_edges`](crate::Lineage::intermediate_edges).
    pub include_intermediate_edges: bool,
}
