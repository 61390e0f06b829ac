//! Finds and orders the tasks that depend on a task, through `after` or through the tables that it writes.

use std::collections::HashSet;
use std::hash::Hash;

use lineage::{Graph, Node};
use serde::Serialize;

use crate::config::{Ancestry, Definitions};

/// The tables and tasks that the failure of a run affects.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Downstream {
    /// Each table as `datasource:table`, starting with those that the run writes.
    pub tables: Vec<String>,
    /// The task keys in a valid rerun order.
    pub tasks: Vec<String>,
}

/// Tables are nodes too, so that a table with n writers and m readers costs n + m edges instead of n * m.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum GraphNode<'a> {
    Task(&'a str),
    Table(&'a Node),
}

pub fn sort_downstream_tasks<'a>(
    definitions: &'a Definitions,
    graph: &'a Graph,
    ancestry: &Ancestry,
    roots: &[&'a str],
    tables: &'a [Node],
) -> Vec<&'a str> {
    let start_nodes = tables.iter().map(GraphNode::Table).chain(roots.iter().rev().map(|root| GraphNode::Task(root)));
    // An ancestor of all roots deliberately reads their tables before they write, so it is not affected.
    let is_common_ancestor =
        |key: &str| roots.iter().all(|root| ancestry.get(root).is_descendant_of(ancestry.get(key)));
    let reachable_nodes = traverse_postorder(start_nodes, |node| match node {
        GraphNode::Task(key) => {
            let children = definitions.children(key).iter().map(|child| GraphNode::Task(&child.key));
            graph.get_written_tables(key).map(GraphNode::Table).chain(children).collect()
        }
        GraphNode::Table(table) => {
            graph.get_readers(table).filter(|key| !is_common_ancestor(key)).map(|key| GraphNode::Task(key)).collect()
        }
    });
    let task_keys =
        reachable_nodes.iter().filter_map(|node| if let GraphNode::Task(key) = node { Some(*key) } else { None });
    let affected_keys: HashSet<&str> = task_keys.clone().collect();
    // A cycle through tables can place a task before its parent. This second traversal restores the `after` order.
    traverse_postorder(task_keys, |key| {
        let parents = definitions.get(key).into_iter().flat_map(|task| &task.parents).map(String::as_str);
        parents.filter(|parent| affected_keys.contains(parent)).collect()
    })
}

/// Iterative depth-first search over an implicit graph, from the last of `start_nodes` to the first.
pub(crate) fn traverse_postorder<T: Copy + Eq + Hash>(
    start_nodes: impl Iterator<Item = T>,
    list_successors: impl Fn(T) -> Vec<T>,
) -> Vec<T> {
    let mut stack: Vec<(T, bool)> = start_nodes.map(|node| (node, false)).collect();
    let (mut visited, mut postorder) = (HashSet::new(), Vec::new());
    while let Some((node, is_expanded)) = stack.pop() {
        if is_expanded {
            postorder.push(node);
        } else if visited.insert(node) {
            stack.push((node, true));
            stack.extend(list_successors(node).into_iter().map(|successor| (successor, false)));
        }
    }
    postorder
}
