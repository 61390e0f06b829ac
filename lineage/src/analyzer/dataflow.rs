//! The data flow graph of a script, with one node per column of each table, CTE and subquery.
//!
//! A node stores its direct inputs, not its transitive sources. The cost of a CTE is therefore independent of the
//! length of the chain before it, and a recursive CTE is an ordinary cycle. All traversals are iterative.

use std::collections::HashMap;

use sqlparser::tokenizer::Location;

use crate::limits::MAX_SCRIPT_COLUMNS;
use crate::model::{Column, Name, WILDCARD};
use crate::parser::error::{Result, StatementError};

pub(super) type NodeId = usize;
pub(super) type OpenSetId = usize;

/// The node of every value that depends on no column.
pub(super) const CONSTANT: NodeId = 0;

#[derive(Clone, Default)]
pub(super) enum NodeKind {
    /// A value that only combines its inputs, and never appears in an edge.
    #[default]
    Anonymous,
    /// A column of the named table, with its value from before the script.
    Original(Name),
    /// A column of `table`, with a value that the script has written.
    Written { table: Name, is_temporary: bool },
    /// A column of a CTE or subquery.
    Intermediate { relation: Name, definition_order: usize },
    /// A reference to a column that no table in scope has.
    Unresolved(Location),
}

struct Node {
    kind: NodeKind,
    name: Option<Name>,
    inputs: Vec<NodeId>,
    /// True if `inputs` are candidates, of which only some are real inputs.
    is_ambiguous: bool,
    /// The `traversal_count` of the latest traversal that visited this node.
    last_traversal: usize,
}

/// A set of columns whose names are unknown, such as the expansion of `*` without a schema. The node of a column is
/// created when its name is first looked up.
#[derive(Default)]
pub(super) struct OpenSet {
    /// The kind of the column nodes.
    pub kind: NodeKind,
    /// Sets whose column of the same name is an input.
    pub input_sets: Vec<OpenSetId>,
    /// Sets whose column of the same name may be an input.
    pub candidate_sets: Vec<OpenSetId>,
    /// Inputs of every column.
    pub common_inputs: Vec<NodeId>,
    /// Names that are known not to be in the set.
    pub excluded_names: Vec<Name>,
}

/// The nodes at which a traversal towards the sources stops. Every traversal stops at original and unresolved columns.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Boundary {
    RootTables,
    /// Also stops at written columns of permanent tables.
    PermanentTables,
    /// Stops at every column of a table, CTE or subquery.
    NextLayer,
}

/// A node at which a traversal stopped.
#[derive(Clone, Copy)]
pub(super) struct SourceNode {
    pub id: NodeId,
    /// True if every path to the node is ambiguous.
    pub is_ambiguous: bool,
}

pub(super) struct DataFlow {
    nodes: Vec<Node>,
    open_sets: Vec<OpenSet>,
    open_set_columns: HashMap<(OpenSetId, Name), NodeId>,
    /// Columns of open sets whose inputs are not linked yet. Linking is deferred because a recursive CTE gains inputs
    /// after its first use.
    pending_columns: Vec<(NodeId, OpenSetId, Name)>,
    source_cache: HashMap<(NodeId, Boundary), Vec<SourceNode>>,
    traversal_count: usize,
    /// The number of columns copied by wildcard expansion, which share the nodes of their originals.
    copied_column_count: usize,
}

impl DataFlow {
    pub fn new() -> Self {
        let mut dataflow = Self {
            nodes: Vec::new(),
            open_sets: Vec::new(),
            open_set_columns: HashMap::new(),
            pending_columns: Vec::new(),
            source_cache: HashMap::new(),
            traversal_count: 0,
            copied_column_count: 0,
        };
        // The first node is `CONSTANT`.
        dataflow.add_node(NodeKind::Anonymous, None, Vec::new(), false);
        dataflow
    }

    fn add_node(&mut self, kind: NodeKind, name: Option<Name>, inputs: Vec<NodeId>, is_ambiguous: bool) -> NodeId {
        self.nodes.push(Node { kind, name, inputs, is_ambiguous, last_traversal: 0 });
        self.nodes.len() - 1
    }

    pub fn add_column(&mut self, kind: NodeKind, name: Name, inputs: Vec<NodeId>) -> NodeId {
        self.add_node(kind, Some(name), inputs, false)
    }

    /// Returns a value that is computed from all of `inputs`.
    pub fn combine_values(&mut self, inputs: Vec<NodeId>) -> NodeId {
        match inputs[..] {
            [] => CONSTANT,
            [input] => input,
            _ => self.add_node(NodeKind::Anonymous, None, inputs, false),
        }
    }

    /// Adds a value that may come from any of `candidates`. It is ambiguous even if there is only one.
    pub fn add_ambiguous_value(&mut self, candidates: Vec<NodeId>) -> NodeId {
        self.add_node(NodeKind::Anonymous, None, candidates, true)
    }

    /// Returns a value that comes from exactly one of `candidates`, or `None` if `candidates` is empty.
    pub fn combine_alternatives(&mut self, candidates: Vec<NodeId>) -> Option<NodeId> {
        if candidates.len() > 1 { Some(self.add_ambiguous_value(candidates)) } else { candidates.first().copied() }
    }

    pub fn add_input(&mut self, node: NodeId, input: NodeId) {
        self.nodes[node].inputs.push(input);
    }

    pub fn add_open_set(&mut self, set: OpenSet) -> OpenSetId {
        self.open_sets.push(set);
        self.open_sets.len() - 1
    }

    pub fn get_open_set_mut(&mut self, set: OpenSetId) -> &mut OpenSet {
        &mut self.open_sets[set]
    }

    /// Returns the column `name` of `set`, creating its node on first use. Returns `None` if `set` excludes `name`.
    pub fn get_open_column(&mut self, set: OpenSetId, name: &Name) -> Option<NodeId> {
        if self.open_sets[set].excluded_names.contains(name) {
            return None;
        }
        let next_id = self.nodes.len();
        let node = *self.open_set_columns.entry((set, name.clone())).or_insert(next_id);
        if node == next_id {
            self.add_column(self.open_sets[set].kind.clone(), name.clone(), Vec::new());
            self.pending_columns.push((node, set, name.clone()));
        }
        Some(node)
    }

    /// Returns the node that represents all columns of `set`.
    pub fn get_wildcard(&mut self, set: OpenSetId) -> NodeId {
        self.get_open_column(set, &WILDCARD.into()).unwrap_or(CONSTANT)
    }

    /// Links the new columns of open sets to their inputs. Must be called after analyzing a statement and before
    /// traversing from its values.
    pub fn link_pending_columns(&mut self) -> Result<()> {
        while let Some((node, set, name)) = self.pending_columns.pop() {
            self.check_size()?;
            let set = &self.open_sets[set];
            let (input_sets, candidate_sets) = (set.input_sets.clone(), set.candidate_sets.clone());
            let mut inputs = set.common_inputs.clone();
            inputs.extend(input_sets.iter().filter_map(|&set| self.get_open_column(set, &name)));
            let candidates: Vec<_> =
                candidate_sets.iter().filter_map(|&set| self.get_open_column(set, &name)).collect();
            if &*name == WILDCARD || (input_sets.is_empty() && candidates.len() == 1) {
                inputs.extend(candidates);
            } else if !candidates.is_empty() {
                inputs.push(self.add_ambiguous_value(candidates));
            }
            self.nodes[node].inputs = inputs;
        }
        Ok(())
    }

    /// Counts `column_count` copied columns towards [`MAX_SCRIPT_COLUMNS`].
    pub fn count_copied_columns(&mut self, column_count: usize) -> Result<()> {
        self.copied_column_count += column_count;
        self.check_size()
    }

    pub fn check_size(&self) -> Result<()> {
        if self.nodes.len().max(self.copied_column_count) > MAX_SCRIPT_COLUMNS {
            let message = format!("the script's queries have too many columns: the limit is {MAX_SCRIPT_COLUMNS}");
            return Err(StatementError::new(message));
        }
        Ok(())
    }

    pub fn get_kind(&self, node: NodeId) -> &NodeKind {
        &self.nodes[node].kind
    }

    pub fn get_name(&self, node: NodeId) -> Name {
        self.nodes[node].name.clone().unwrap_or_default()
    }

    /// Returns the column that `node` represents, or `None` for an anonymous or unresolved node.
    pub fn get_column(&self, node: NodeId) -> Option<Column> {
        match self.get_kind(node) {
            NodeKind::Original(table)
            | NodeKind::Written { table, .. }
            | NodeKind::Intermediate { relation: table, .. } => {
                Some(Column { table: table.clone(), name: self.get_name(node) })
            }
            NodeKind::Anonymous | NodeKind::Unresolved(_) => None,
        }
    }

    /// Returns the sources of `value` at `boundary`. The result is cached for later traversals that reach `value`,
    /// which keeps the time for a long script linear.
    pub fn find_sources(&mut self, value: NodeId, boundary: Boundary) -> Vec<SourceNode> {
        let sources = self.traverse_inputs(vec![value], boundary);
        self.source_cache.insert((value, boundary), sources.clone());
        sources
    }

    /// Returns the columns that the intermediate column `node` is directly computed from.
    pub fn find_input_columns(&mut self, node: NodeId) -> Vec<SourceNode> {
        self.traverse_inputs(self.nodes[node].inputs.clone(), Boundary::NextLayer)
    }

    /// Searches depth-first from the nodes in `stack`. The first pass follows only unambiguous inputs, so a source is
    /// ambiguous exactly if the second pass finds it.
    fn traverse_inputs(&mut self, mut stack: Vec<NodeId>, boundary: Boundary) -> Vec<SourceNode> {
        self.traversal_count += 1;
        let (mut sources, mut deferred) = (Vec::new(), Vec::new());
        for is_second_pass in [false, true] {
            while let Some(id) = stack.pop() {
                let node = &mut self.nodes[id];
                if std::mem::replace(&mut node.last_traversal, self.traversal_count) == self.traversal_count {
                    continue;
                }
                if boundary.is_reached_at(&node.kind) {
                    sources.push(SourceNode { id, is_ambiguous: is_second_pass });
                } else if let Some(cached_sources) = self.source_cache.get(&(id, boundary)) {
                    for source in cached_sources {
                        let worklist = if source.is_ambiguous && !is_second_pass { &mut deferred } else { &mut stack };
                        worklist.push(source.id);
                    }
                } else {
                    let worklist = if node.is_ambiguous && !is_second_pass { &mut deferred } else { &mut stack };
                    worklist.extend(&node.inputs);
                }
            }
            stack = std::mem::take(&mut deferred);
        }
        sources
    }
}

impl Boundary {
    fn is_reached_at(self, kind: &NodeKind) -> bool {
        match kind {
            NodeKind::Original(_) | NodeKind::Unresolved(_) => true,
            NodeKind::Written { is_temporary, .. } => {
                self == Self::NextLayer || (self == Self::PermanentTables && !is_temporary)
            }
            NodeKind::Intermediate { .. } => self == Self::NextLayer,
            NodeKind::Anonymous => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    fn add_original(dataflow: &mut DataFlow, name: &str) -> NodeId {
        dataflow.add_column(NodeKind::Original("s".into()), name.into(), Vec::new())
    }

    /// Formats the sorted sources of `value`, with `?` after an ambiguous source.
    fn format_sources(dataflow: &mut DataFlow, value: NodeId, boundary: Boundary) -> String {
        dataflow.link_pending_columns().unwrap();
        let sources = dataflow.find_sources(value, boundary);
        let format_source = |source: &SourceNode| {
            format!("{}{}", dataflow.get_column(source.id).unwrap(), if source.is_ambiguous { "?" } else { "" })
        };
        sources.iter().map(format_source).sorted().join(" ")
    }

    #[test]
    fn source_is_ambiguous_only_if_every_path_is_ambiguous() {
        let mut dataflow = DataFlow::new();
        let (first, second) = (add_original(&mut dataflow, "a"), add_original(&mut dataflow, "b"));
        let either = dataflow.add_ambiguous_value(vec![first, second]);
        assert_eq!(format_sources(&mut dataflow, either, Boundary::RootTables), "s.a? s.b?");
        let value = dataflow.combine_values(vec![first, either]);
        assert_eq!(format_sources(&mut dataflow, value, Boundary::RootTables), "s.a s.b?");
    }

    #[test]
    fn traversal_stops_at_the_boundary_and_terminates_on_a_cycle() {
        let mut dataflow = DataFlow::new();
        let original = add_original(&mut dataflow, "x");
        let permanent = NodeKind::Written { table: "permanent".into(), is_temporary: false };
        let permanent = dataflow.add_column(permanent, "x".into(), vec![original]);
        let temporary = NodeKind::Written { table: "temporary".into(), is_temporary: true };
        let temporary = dataflow.add_column(temporary, "x".into(), vec![permanent]);
        dataflow.add_input(permanent, temporary);
        assert_eq!(format_sources(&mut dataflow, temporary, Boundary::RootTables), "s.x");
        assert_eq!(format_sources(&mut dataflow, temporary, Boundary::PermanentTables), "permanent.x");
        assert_eq!(format_sources(&mut dataflow, temporary, Boundary::NextLayer), "temporary.x");
    }

    #[test]
    fn excluded_name_removes_a_candidate_set() {
        let mut dataflow = DataFlow::new();
        let left = OpenSet { kind: NodeKind::Original("a".into()), ..OpenSet::default() };
        let right =
            OpenSet { kind: NodeKind::Original("b".into()), excluded_names: vec!["y".into()], ..OpenSet::default() };
        let candidate_sets = vec![dataflow.add_open_set(left), dataflow.add_open_set(right)];
        let joined = dataflow.add_open_set(OpenSet { candidate_sets, ..OpenSet::default() });
        for (name, expected) in [("x", "a.x? b.x?"), ("y", "a.y"), (WILDCARD, "a.* b.*")] {
            let column = dataflow.get_open_column(joined, &name.into()).unwrap();
            assert_eq!(format_sources(&mut dataflow, column, Boundary::RootTables), expected);
        }
    }
}
