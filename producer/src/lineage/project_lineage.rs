//! The lineage of all tasks of a project.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use lineage::{Graph, Node};
use shared::protocol::message::Message;

use super::downstream::{Downstream, sort_downstream_tasks};
use super::task_lineage::{Catalogs, TaskLineage};
use crate::config::{Ancestry, Definitions};

/// Methods that take `definitions` expect the value that was passed to [`Self::analyze`].
#[derive(Debug)]
pub struct ProjectLineage {
    pub graph: Graph,
    tasks: BTreeMap<String, TaskLineage>,
    ancestry: Ancestry,
}

impl ProjectLineage {
    /// Parses the SQL of every task. This is CPU-bound; async callers use `LineageCache`.
    pub fn analyze(definitions: &Definitions, catalogs: &Catalogs) -> Self {
        let analyzed_tasks = definitions
            .tasks()
            .filter_map(|task| Some((task.key.clone(), TaskLineage::analyze(task, catalogs, false)?)));
        let tasks: BTreeMap<_, _> = lineage::run_on_shared_stack(|| analyzed_tasks.collect());
        let mut graph = Graph::default();
        for (key, task) in &tasks {
            graph.add_task(key, &task.source_datasource, &task.target_datasource, &task.lineage);
        }
        Self { graph, tasks, ancestry: definitions.compute_ancestry() }
    }

    pub fn get(&self, task: &str) -> Option<&TaskLineage> {
        self.tasks.get(task)
    }

    /// The tasks that have SQL, sorted by key.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &TaskLineage)> {
        self.tasks.iter().map(|(key, task)| (key.as_str(), task))
    }

    /// Returns what a failure of `task` affects. If the task has no usable definition, `message` is analyzed instead.
    pub fn find_downstream(&self, definitions: &Definitions, task: &str, message: Option<&Message>) -> Downstream {
        let message = message.filter(|_| definitions.get(task).is_none());
        let message_lineage = message.and_then(|message| TaskLineage::analyze_message(message, &definitions.settings));
        let message_tables: Vec<Node> = message_lineage.iter().flat_map(TaskLineage::iter_written_tables).collect();
        let mut tasks = self.sort_downstream_tasks(definitions, &[task], &message_tables);
        tasks.retain(|key| *key != task);
        let task_tables =
            [task].into_iter().chain(tasks.iter().copied()).flat_map(|key| self.graph.get_written_tables(key));
        Downstream {
            tables: message_tables.iter().chain(task_tables).unique().map(Node::to_string).collect(),
            tasks: tasks.iter().map(|&key| key.into()).collect(),
        }
    }

    /// Returns `roots` and every task that is downstream of `roots` or `tables`. A task always follows its parents,
    /// and follows the writers of the tables that it reads unless they form a cycle.
    pub fn sort_downstream_tasks<'a>(
        &'a self,
        definitions: &'a Definitions,
        roots: &[&'a str],
        tables: &'a [Node],
    ) -> Vec<&'a str> {
        sort_downstream_tasks(definitions, &self.graph, &self.ancestry, roots, tables)
    }

    /// Returns a warning for each task that reads a table which another task writes, if no `after` orders the two.
    pub fn find_unordered_reads(&self, definitions: &Definitions) -> Vec<String> {
        let (mut warnings, mut writers_cache) = (Vec::new(), HashMap::new());
        for reader in definitions.tasks().filter(|task| task.is_enabled) {
            let (reader_ancestors, is_on_demand) = (self.ancestry.get(&reader.key), reader.schedule.is_empty());
            // A scheduled task cannot wait for an on-demand task, such as one that creates the tables.
            let can_be_parent = |writer: &str| {
                let writer = definitions.get(writer);
                writer.is_some_and(|writer| writer.is_enabled && (is_on_demand || !writer.schedule.is_empty()))
            };
            for table in self.graph.get_read_tables(&reader.key) {
                let writers: &Vec<_> = writers_cache.entry((table, is_on_demand)).or_insert_with(|| {
                    let writers = self.graph.get_writers(table).filter(|writer| can_be_parent(writer));
                    writers.map(|writer| (&**writer, self.ancestry.get(writer))).collect()
                });
                let mut unordered_writers = writers.iter().filter(|(writer, writer_ancestors)| {
                    !reader_ancestors.is_descendant_of(*writer_ancestors)
                        && !writer_ancestors.is_descendant_of(reader_ancestors)
                        && *writer != reader.key
                });
                if let Some((writer, _)) = unordered_writers.next() {
                    let verb = if unordered_writers.next().is_some() { "and others write" } else { "writes" };
                    let warning = format!("it reads {table}, which `{writer}` {verb}, with no `after` between them");
                    warnings.push(reader.build_error(warning.replace(char::is_control, " ")).0);
                }
            }
        }
        warnings
    }
}
