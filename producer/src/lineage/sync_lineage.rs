//! Maps the lineage of a sync's query to the table and column names of its target.

use std::collections::BTreeSet;

use lineage::{Column, Edge, IntermediateEdge, Lineage, Name};
use shared::config::DatasourceType;
use shared::protocol::sync_target::{SyncTarget, TablePath, is_same_column_name};
use shared::sql::IdentifierCase;

/// The target table's name during analysis. The actual name could equal that of a table in the source datasource.
pub const PLACEHOLDER_TABLE: &str = "sqlstamp target";

/// Replaces [`PLACEHOLDER_TABLE`] in `lineage` with the target table, and applies `rename` and `exclude`.
pub fn map_to_sync_target(lineage: &mut Lineage, target: &SyncTarget, target_type: DatasourceType) {
    let table = normalize_table_name(&target.table, target_type);
    for edges in [&mut lineage.root_edges, &mut lineage.direct_edges] {
        *edges = edges.iter().flat_map(|edge| map_edge(edge, target, &table)).collect();
    }
    for IntermediateEdge { layer, edge } in std::mem::take(&mut lineage.intermediate_edges) {
        let edges = map_edge(&edge, target, &table).into_iter();
        lineage.intermediate_edges.extend(edges.map(|edge| IntermediateEdge { layer, edge }));
    }
    // The target table is known even if the query does not parse.
    lineage.written_tables = BTreeSet::from([table]);
}

/// Returns the name that lineage analysis produces for `table` in SQL that runs on the target.
fn normalize_table_name(table: &str, target_type: DatasourceType) -> Name {
    let DatasourceType::Sql(dialect) = target_type else { return table.into() };
    let name = match TablePath::parse(table) {
        Ok(TablePath { schema: Some(schema), name }) => format!("{schema}.{name}"),
        path => path.map_or(table.to_owned(), |path| path.name),
    };
    let preserves_case = match dialect.spec().lexer.unquoted_identifier_case {
        IdentifierCase::Lowercase => table.contains('"'),
        IdentifierCase::Uppercase | IdentifierCase::SameAsQuoted => false,
    };
    if preserves_case { name } else { name.to_lowercase() }.into()
}

/// Returns the edges that replace `edge`. A `*` edge also yields an ambiguous edge for each renamed column.
fn map_edge(edge: &Edge, target: &SyncTarget, table: &Name) -> Vec<Edge> {
    if &*edge.target.table != PLACEHOLDER_TABLE {
        return vec![edge.clone()];
    }
    let build_column = |name: &str| Column { table: table.clone(), name: name.to_lowercase().into() };
    let name = &*edge.target.name;
    if target.exclude.iter().any(|excluded| is_same_column_name(excluded, name)) {
        return Vec::new();
    }
    let renamed = target.rename.iter().find(|(from, _)| is_same_column_name(from, name)).map_or(name, |(_, to)| to);
    let mut edges = vec![Edge { target: build_column(renamed), ..edge.clone() }];
    if name == "*" && &*edge.source.name == "*" {
        for (from, to) in &target.rename {
            let source = Column { name: from.to_lowercase().into(), ..edge.source.clone() };
            edges.push(Edge { target: build_column(to), source, is_ambiguous: true });
        }
    }
    edges
}
