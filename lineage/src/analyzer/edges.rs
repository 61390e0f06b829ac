//! Converts traversals of the data flow graph into edges.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use sqlparser::tokenizer::Location;

use super::dataflow::{Boundary, DataFlow, NodeId, NodeKind, SourceNode};
use super::tables::Tables;
use crate::model::{Column, Edge, IntermediateEdge, Name};

/// Distinct edges in insertion order. An edge is ambiguous only if every insertion of it was ambiguous.
#[derive(Default)]
pub(super) struct EdgeSet {
    edges: Vec<Edge>,
    /// Indexes into `edges` by target and source.
    indexes: HashMap<(Column, Column), usize>,
}

impl EdgeSet {
    /// Adds an edge to `target` from each of `sources` that is a column, in order of name.
    pub fn add_edges(&mut self, target: &Column, sources: &[SourceNode], dataflow: &DataFlow) {
        let mut columns: Vec<(Column, bool)> =
            sources.iter().filter_map(|source| Some((dataflow.get_column(source.id)?, source.is_ambiguous))).collect();
        columns.sort();
        for (source, is_ambiguous) in columns {
            match self.indexes.entry((target.clone(), source.clone())) {
                Entry::Occupied(entry) => self.edges[*entry.get()].is_ambiguous &= is_ambiguous,
                Entry::Vacant(entry) => {
                    entry.insert(self.edges.len());
                    self.edges.push(Edge { target: target.clone(), source, is_ambiguous });
                }
            }
        }
    }

    pub fn into_edges(self) -> Vec<Edge> {
        self.edges
    }
}

/// A written or intermediate column, and the columns that it is directly computed from.
struct PathStep {
    /// The definition order of the target's relation. The written table sorts last.
    relation_order: usize,
    column_order: usize,
    target: Column,
    sources: Vec<SourceNode>,
}

/// Assigns unique names to a script's CTEs and subqueries, and collects the edges through them by layer.
#[derive(Default)]
pub(super) struct LayerCollector {
    /// Keyed by name and source location, because a relation shared by a multi-insert is analyzed once per `INSERT`.
    kinds_by_definition: HashMap<(Name, Location), NodeKind>,
    name_counts: HashMap<Name, usize>,
    relation_count: usize,
    visited_columns: HashSet<NodeId>,
    layers_by_relation: HashMap<Name, usize>,
    edges: Vec<IntermediateEdge>,
}

impl LayerCollector {
    /// Returns the node kind for the columns of the CTE or subquery defined at `location`. If a table or another
    /// relation already uses `name`, a number is appended, as in `tmp#2`.
    pub fn register_relation(&mut self, name: Name, location: Location, tables: &Tables) -> NodeKind {
        // Synthesized names are all on line 0, so their location does not identify a definition.
        if let Some(kind) = self.kinds_by_definition.get(&(name.clone(), location)).filter(|_| location.line > 0) {
            return kind.clone();
        }
        let name_count = self.name_counts.entry(name.clone()).or_insert(usize::from(tables.is_referenced(&name)));
        *name_count += 1;
        self.relation_count += 1;
        let relation = if *name_count > 1 { format!("{name}#{name_count}").into() } else { name.clone() };
        let kind = NodeKind::Intermediate { relation, definition_order: self.relation_count };
        self.kinds_by_definition.insert((name, location), kind.clone());
        kind
    }

    /// Adds the edges on all paths to `targets`, the written columns of one table with their values.
    pub fn add_paths(&mut self, targets: &[(Column, NodeId)], dataflow: &mut DataFlow) {
        let mut steps = Vec::new();
        let mut pending_nodes = Vec::new();
        for (target, value) in targets {
            let sources = dataflow.find_sources(*value, Boundary::NextLayer);
            pending_nodes.extend(sources.iter().map(|source| source.id));
            steps.push(PathStep { relation_order: usize::MAX, column_order: 0, target: target.clone(), sources });
        }
        while let Some(node) = pending_nodes.pop() {
            if let &NodeKind::Intermediate { definition_order, .. } = dataflow.get_kind(node)
                && let Some(target) = dataflow.get_column(node)
                && self.visited_columns.insert(node)
            {
                let sources = dataflow.find_input_columns(node);
                pending_nodes.extend(sources.iter().map(|source| source.id));
                steps.push(PathStep { relation_order: definition_order, column_order: node, target, sources });
            }
        }
        steps.sort_by_key(|step| (step.relation_order, step.column_order));
        for relation_steps in steps.chunk_by(|left, right| left.relation_order == right.relation_order) {
            let mut edges = EdgeSet::default();
            relation_steps.iter().for_each(|step| edges.add_edges(&step.target, &step.sources, dataflow));
            self.add_relation_edges(&relation_steps[0].target.table, edges.into_edges());
        }
    }

    /// Adds `edges`, which all lead into `relation`, one layer above the highest layer of their sources.
    fn add_relation_edges(&mut self, relation: &Name, edges: Vec<Edge>) {
        let source_relations = edges.iter().map(|edge| &edge.source.table).filter(|&source| source != relation);
        let layer = 1 + source_relations.filter_map(|source| self.layers_by_relation.get(source)).max().unwrap_or(&0);
        let relation_layer = self.layers_by_relation.entry(relation.clone()).or_default();
        *relation_layer = layer.max(*relation_layer);
        self.edges.extend(edges.into_iter().map(|edge| IntermediateEdge { layer, edge }));
    }

    /// Returns the distinct edges, sorted by layer.
    pub fn into_edges(mut self) -> Vec<IntermediateEdge> {
        let mut seen_edges = HashSet::new();
        self.edges.retain(|intermediate| seen_edges.insert(intermediate.edge.clone()));
        self.edges.sort_by_key(|intermediate| intermediate.layer);
        self.edges
    }
}
