//! The lineage graph of many tasks, connected through the tables that they share.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::fmt;

use serde::Serialize;

use crate::catalog::{is_name_suffix, strip_default_schema};
use crate::model::{Column, Lineage, Name, WILDCARD};

/// A table in a datasource, or one column of that table.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Node {
    pub datasource: Name,
    pub table: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column: Option<Name>,
}

impl Node {
    pub fn from_table(datasource: &str, table: &str) -> Self {
        Self { datasource: datasource.into(), table: table.into(), column: None }
    }

    pub fn from_column(datasource: &str, table: &str, column: &str) -> Self {
        Self { column: Some(column.into()), ..Self::from_table(datasource, table) }
    }

    /// Removes `default_schema` from the table's name, so that `public.orders` equals `orders` in PostgreSQL.
    pub fn strip_schema(self, default_schema: Option<&str>) -> Self {
        Self { table: strip_default_schema(&self.table, default_schema).into(), ..self }
    }

    fn with_column(&self, column: Option<Name>) -> Self {
        Self { column, ..self.clone() }
    }

    fn is_wildcard(&self) -> bool {
        self.column.as_deref() == Some(WILDCARD)
    }
}

/// Formats as `datasource:table` or `datasource:table.column`.
impl fmt::Display for Node {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.datasource, self.table)?;
        self.column.iter().try_for_each(|column| write!(formatter, ".{column}"))
    }
}

/// An edge of the graph: `task` writes `target` from `source`. Both nodes are columns, or both are tables.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct TaskEdge {
    pub task: Name,
    pub target: Node,
    pub source: Node,
    #[serde(rename = "ambiguous", skip_serializing_if = "std::ops::Not::not")]
    pub is_ambiguous: bool,
}

impl TaskEdge {
    /// Returns the node at which a traversal in `direction` enters this edge.
    fn get_start(&self, direction: Direction) -> &Node {
        match direction {
            Direction::Upstream => &self.target,
            Direction::Downstream => &self.source,
        }
    }

    /// Returns the node at which a traversal in `direction` leaves this edge.
    fn get_end(&self, direction: Direction) -> &Node {
        match direction {
            Direction::Upstream => &self.source,
            Direction::Downstream => &self.target,
        }
    }
}

/// An edge returned by [`Graph::walk_from`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReachedEdge {
    /// The number of edges on the shortest path from a start node, including this edge.
    pub distance: usize,
    pub edge: TaskEdge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// From targets to their sources.
    Upstream,
    /// From sources to their targets.
    Downstream,
}

const DIRECTIONS: [Direction; 2] = [Direction::Upstream, Direction::Downstream];

#[derive(Debug, Default)]
struct TaskTables {
    read: BTreeSet<Node>,
    written: BTreeSet<Node>,
}

/// Table-level and column-level lineage across tasks and datasources. The graph may contain cycles.
#[derive(Debug, Default)]
pub struct Graph {
    tables_by_task: HashMap<Name, TaskTables>,
    readers_by_table: HashMap<Node, BTreeSet<Name>>,
    writers_by_table: HashMap<Node, BTreeSet<Name>>,
    /// The schema that is omitted from table names, by datasource.
    default_schemas: HashMap<Name, Option<&'static str>>,
    column_edges: Vec<TaskEdge>,
    /// Indexes into `column_edges` by start node. A table node lists the edges of all its columns.
    adjacency: HashMap<(Direction, Node), Vec<usize>>,
}

impl Graph {
    /// Adds the lineage of `task`. `source_datasource` and `target_datasource` differ only for a sync task.
    pub fn add_task(&mut self, task: &str, source_datasource: &str, target_datasource: &str, lineage: &Lineage) {
        let task = Name::from(task);
        let (source_schema, target_schema) = (lineage.source_default_schema, lineage.target_default_schema);
        self.default_schemas
            .extend([(source_datasource.into(), source_schema), (target_datasource.into(), target_schema)]);
        let tables = self.tables_by_task.entry(task.clone()).or_default();
        for table in lineage
            .read_tables
            .iter()
            .map(|table| Node::from_table(source_datasource, table).strip_schema(source_schema))
        {
            self.readers_by_table.entry(table.clone()).or_default().insert(task.clone());
            tables.read.insert(table);
        }
        for table in lineage
            .written_tables
            .iter()
            .map(|table| Node::from_table(target_datasource, table).strip_schema(target_schema))
        {
            self.writers_by_table.entry(table.clone()).or_default().insert(task.clone());
            tables.written.insert(table);
        }
        let to_node = |datasource, column: &Column| Node::from_column(datasource, &column.table, &column.name);
        for edge in &lineage.direct_edges {
            self.add_column_edge(TaskEdge {
                task: task.clone(),
                target: to_node(target_datasource, &edge.target).strip_schema(target_schema),
                source: to_node(source_datasource, &edge.source).strip_schema(source_schema),
                is_ambiguous: edge.is_ambiguous,
            });
        }
    }

    fn add_column_edge(&mut self, edge: TaskEdge) {
        for direction in DIRECTIONS {
            let start = edge.get_start(direction);
            for node in [start.clone(), start.with_column(None)] {
                self.adjacency.entry((direction, node)).or_default().push(self.column_edges.len());
            }
        }
        self.column_edges.push(edge);
    }

    /// Returns the edges between columns, in insertion order.
    pub fn get_column_edges(&self) -> &[TaskEdge] {
        &self.column_edges
    }

    pub fn get_read_tables(&self, task: &str) -> impl Iterator<Item = &Node> {
        self.tables_by_task.get(task).into_iter().flat_map(|tables| &tables.read)
    }

    pub fn get_written_tables(&self, task: &str) -> impl Iterator<Item = &Node> {
        self.tables_by_task.get(task).into_iter().flat_map(|tables| &tables.written)
    }

    /// Returns the tasks that read `table`, sorted by name.
    pub fn get_readers(&self, table: &Node) -> impl Iterator<Item = &Name> {
        self.readers_by_table.get(table).into_iter().flatten()
    }

    /// Returns the tasks that write `table`, sorted by name.
    pub fn get_writers(&self, table: &Node) -> impl Iterator<Item = &Name> {
        self.writers_by_table.get(table).into_iter().flatten()
    }

    /// Returns the nodes that match `pattern`, a case-insensitive `[datasource:][schema.]table[.column]`. The last part
    /// is treated as a column only if the whole name matches no table.
    pub fn find_nodes(&self, pattern: &str) -> Vec<Node> {
        let pattern = pattern.to_lowercase();
        let (datasource, name) =
            pattern.split_once(':').map_or((None, &*pattern), |(datasource, name)| (Some(datasource), name));
        let all_tables: BTreeSet<&Node> = self.readers_by_table.keys().chain(self.writers_by_table.keys()).collect();
        let find_tables = |name: &str| -> Vec<Node> {
            let is_match = |node: &&Node| {
                let (table, default_schema) = (node.table.to_lowercase(), self.default_schemas[&node.datasource]);
                datasource.is_none_or(|datasource| node.datasource.to_lowercase() == datasource)
                    && (is_name_suffix(name, &table) || strip_default_schema(name, default_schema) == table)
            };
            all_tables.iter().copied().filter(is_match).cloned().collect()
        };
        let tables = find_tables(name);
        match name.rsplit_once('.') {
            Some((table, column)) if tables.is_empty() => {
                find_tables(table).iter().filter_map(|table| self.find_column(table, column)).collect()
            }
            _ => tables,
        }
    }

    /// Finds the column of `table` whose lower-case name is `column`. A table with a wildcard edge has every column.
    fn find_column(&self, table: &Node, column: &str) -> Option<Node> {
        let get_columns =
            |direction| self.get_adjacent_edges(direction, table.clone()).map(move |edge| edge.get_start(direction));
        let columns: Vec<&Node> = DIRECTIONS.into_iter().flat_map(get_columns).collect();
        match columns.iter().find(|node| node.column.as_ref().is_some_and(|name| name.to_lowercase() == column)) {
            Some(&node) => Some(node.clone()),
            None => columns.iter().any(|node| node.is_wildcard()).then(|| table.with_column(Some(column.into()))),
        }
    }

    fn get_adjacent_edges(&self, direction: Direction, node: Node) -> impl Iterator<Item = &TaskEdge> + use<'_> {
        self.adjacency.get(&(direction, node)).into_iter().flatten().map(|&index| &self.column_edges[index])
    }

    /// Returns every edge reachable from one of `starts` in that start's direction, once, sorted by distance. Edges at
    /// equal distance keep the order of `starts`.
    ///
    /// A column start follows column edges. A table start follows table edges, by which a table depends on every table
    /// that its writers read, including in filters.
    pub fn walk_from<'a>(&self, starts: impl IntoIterator<Item = (&'a Node, Direction)>) -> Vec<ReachedEdge> {
        let mut reached_edges = Vec::new();
        for (start, direction) in starts {
            self.search_breadth_first(start, direction, &mut reached_edges);
        }
        reached_edges.sort_by_key(|reached| reached.distance);
        let mut seen_edges = HashSet::new();
        reached_edges.retain(|reached| seen_edges.insert(reached.edge.clone()));
        reached_edges
    }

    /// Appends the edges reachable from `start` to `reached_edges`. Wildcard edges can be appended more than once.
    fn search_breadth_first(&self, start: &Node, direction: Direction, reached_edges: &mut Vec<ReachedEdge>) {
        let mut queue = VecDeque::from([(1, start.clone())]);
        let mut visited_nodes = HashSet::from([start.clone()]);
        while let Some((distance, node)) = queue.pop_front() {
            let edges = match node.column {
                Some(_) => self.collect_column_edges(&node, direction),
                None => self.collect_table_edges(&node, direction),
            };
            for edge in edges {
                let end = edge.get_end(direction);
                if visited_nodes.insert(end.clone()) {
                    queue.push_back((distance + 1, end.clone()));
                }
                reached_edges.push(ReachedEdge { distance, edge });
            }
        }
    }

    fn collect_table_edges(&self, table: &Node, direction: Direction) -> Vec<TaskEdge> {
        let build_edge = |task: &Name, target: &Node, source: &Node| TaskEdge {
            task: task.clone(),
            target: target.clone(),
            source: source.clone(),
            is_ambiguous: false,
        };
        let mut edges = Vec::new();
        match direction {
            Direction::Upstream => {
                for task in self.get_writers(table) {
                    let sources = self.get_read_tables(task).filter(|&source| source != table);
                    edges.extend(sources.map(|source| build_edge(task, table, source)));
                }
            }
            Direction::Downstream => {
                for task in self.get_readers(table) {
                    let targets = self.get_written_tables(task).filter(|&target| target != table);
                    edges.extend(targets.map(|target| build_edge(task, target, table)));
                }
            }
        }
        edges
    }

    fn collect_column_edges(&self, node: &Node, direction: Direction) -> Vec<TaskEdge> {
        if node.is_wildcard() {
            return self.get_adjacent_edges(direction, node.with_column(None)).cloned().collect();
        }
        // The table's wildcard edges may also cover this column. `*` to `*` is assumed to preserve the column name.
        let replace_wildcard = |endpoint: &Node| {
            if endpoint.is_wildcard() { endpoint.with_column(node.column.clone()) } else { endpoint.clone() }
        };
        let wildcard = node.with_column(Some(WILDCARD.into()));
        let wildcard_edges = self.get_adjacent_edges(direction, wildcard).map(|edge| TaskEdge {
            task: edge.task.clone(),
            target: replace_wildcard(&edge.target),
            source: replace_wildcard(&edge.source),
            is_ambiguous: true,
        });
        self.get_adjacent_edges(direction, node.clone()).cloned().chain(wildcard_edges).collect()
    }
}
