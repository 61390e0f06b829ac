//! Collects edges up to a size limit, and splits them into connected components.

use std::collections::{BTreeSet, HashMap};

use itertools::Itertools;

use super::view::{GraphNode, GraphView};

const MAX_NODES: usize = 200;
const MAX_EDGES: usize = 500;

/// Edges beyond the limits are dropped, so add the most relevant ones first.
#[derive(Default)]
pub struct GraphBuilder {
    nodes: Vec<GraphNode>,
    node_indexes_by_href: HashMap<String, usize>,
    edges: BTreeSet<(usize, usize)>,
    is_truncated: bool,
}

impl GraphBuilder {
    /// Adds an edge and any new nodes. Self-loops are ignored.
    pub fn add_edge(&mut self, source: GraphNode, target: GraphNode) {
        let is_new = |node: &&GraphNode| !self.node_indexes_by_href.contains_key(&node.href);
        let new_node_count = [&source, &target].into_iter().filter(is_new).count();
        if self.nodes.len() + new_node_count > MAX_NODES || self.edges.len() >= MAX_EDGES {
            self.is_truncated = true;
        } else if source.href != target.href {
            let edge = (self.get_or_insert_node(source), self.get_or_insert_node(target));
            self.edges.insert(edge);
        }
    }

    pub fn nodes_mut(&mut self) -> &mut [GraphNode] {
        &mut self.nodes
    }

    pub fn is_truncated(&self) -> bool {
        self.is_truncated
    }

    /// Returns one diagram for each connected component.
    pub fn build(&self) -> Vec<GraphView> {
        let build_view = |node_indexes: Vec<usize>| {
            let to_local_index = |index: &usize| node_indexes.binary_search(index).ok();
            let edges =
                self.edges.iter().filter_map(|(source, target)| to_local_index(source).zip(to_local_index(target)));
            GraphView::new(node_indexes.iter().map(|index| self.nodes[*index].clone()).collect(), &edges.collect_vec())
        };
        self.find_connected_components().into_iter().map(build_view).collect()
    }

    fn get_or_insert_node(&mut self, node: GraphNode) -> usize {
        *self.node_indexes_by_href.entry(node.href.clone()).or_insert_with(|| {
            self.nodes.push(node);
            self.nodes.len() - 1
        })
    }

    /// Returns the sorted node indexes of each component, ordered by the components' first nodes.
    fn find_connected_components(&self) -> Vec<Vec<usize>> {
        // A component's id is its lowest node index.
        let mut component_ids = (0..self.nodes.len()).collect_vec();
        for &(source, target) in &self.edges {
            let (source_id, target_id) = (component_ids[source], component_ids[target]);
            for id in component_ids.iter_mut().filter(|id| **id == source_id.max(target_id)) {
                *id = source_id.min(target_id);
            }
        }
        let list_members = |component_id| component_ids.iter().positions(|id| id == component_id).collect();
        component_ids.iter().unique().map(list_members).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_graph(edges: impl IntoIterator<Item = (usize, usize)>) -> GraphBuilder {
        let mut builder = GraphBuilder::default();
        for (source, target) in edges {
            builder.add_edge(GraphNode::for_task(&source.to_string()), GraphNode::for_task(&target.to_string()));
        }
        builder
    }

    #[test]
    fn unconnected_nodes_form_separate_components() {
        let builder = build_graph([(0, 1), (2, 3), (4, 5), (5, 1), (6, 6)]);
        assert_eq!(builder.find_connected_components(), [vec![0, 1, 4, 5], vec![2, 3]]);
        assert!(!builder.is_truncated());
    }

    #[test]
    fn edges_beyond_the_node_limit_are_dropped() {
        let builder = build_graph((1..=MAX_NODES).map(|target| (0, target)));
        assert_eq!(
            (builder.nodes.len(), builder.edges.len(), builder.is_truncated()),
            (MAX_NODES, MAX_NODES - 1, true)
        );
    }
}
