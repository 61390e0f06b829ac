//! The dependency graph that the tasks' `after` settings define. No algorithm here is recursive.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;
use shared::error::{ValidationError, format_suggestion};
use shared::text::truncate;

use crate::model::{EffectiveSchedule, Task};

/// Number of unknown parent keys that get a spelling suggestion. Each suggestion compares against every task key.
const MAX_SUGGESTIONS: usize = 20;
const MAX_CYCLE_DESCRIPTION_BYTES: usize = 400;

type TasksByKey = BTreeMap<String, Task>;

/// An acyclic graph of tasks that contains every parent of every task.
#[derive(Debug, Clone)]
pub struct TaskGraph {
    tasks: BTreeMap<String, Arc<Task>>,
    children: HashMap<String, Vec<Arc<Task>>>,
    /// The task keys, parents first.
    topological_order: Vec<String>,
}

impl TaskGraph {
    /// Links `tasks` to their parents. A task that is in a cycle or lacks an ancestor is moved to `invalid_tasks`.
    /// With `is_partial`, a missing parent is reported as invalid instead of unknown.
    pub fn build(
        mut tasks: TasksByKey,
        invalid_tasks: &mut BTreeMap<String, Vec<ValidationError>>,
        is_partial: bool,
    ) -> Self {
        let topological_order = sort_linkable_tasks(&tasks);
        let is_broken = |key: &str| is_partial || invalid_tasks.contains_key(key);
        for (key, error) in explain_unlinkable_tasks(&tasks, &topological_order, is_broken) {
            tasks.remove(&key);
            invalid_tasks.entry(key).or_insert_with(|| vec![error]);
        }
        propagate_schedules(&mut tasks, &topological_order);
        propagate_accepted_params(&mut tasks, &topological_order);
        let tasks: BTreeMap<_, _> = tasks.into_iter().map(|(key, task)| (key, Arc::new(task))).collect();
        let mut children: HashMap<String, Vec<Arc<Task>>> = HashMap::new();
        for task in tasks.values() {
            task.parents.iter().for_each(|parent| children.entry(parent.clone()).or_default().push(task.clone()));
        }
        Self { tasks, children, topological_order }
    }

    pub fn get(&self, key: &str) -> Option<&Arc<Task>> {
        self.tasks.get(key)
    }

    pub fn tasks(&self) -> impl Iterator<Item = &Arc<Task>> {
        self.tasks.values()
    }

    pub fn iter_parents_first(&self) -> impl Iterator<Item = &Arc<Task>> {
        self.topological_order.iter().map(|key| &self.tasks[key])
    }

    /// Replaces the tasks that have the keys of `tasks`. Their parents must be unchanged.
    pub fn replace_tasks(&mut self, tasks: Vec<Task>) {
        self.tasks.extend(tasks.into_iter().map(|task| (task.key.clone(), Arc::new(task))));
        self.children.values_mut().flatten().for_each(|child| *child = self.tasks[&child.key].clone());
    }

    pub fn children(&self, key: &str) -> &[Arc<Task>] {
        self.children.get(key).map_or(&[], Vec::as_slice)
    }

    pub fn compute_ancestry(&self) -> Ancestry {
        let mut entries: HashMap<String, (usize, FixedBitSet)> = HashMap::new();
        let tasks = self.topological_order.iter().map(|key| &self.tasks[key]);
        for task in tasks.filter(|task| !task.parents.is_empty() || self.children.contains_key(&task.key)) {
            let mut ancestors = FixedBitSet::new();
            for (parent_index, parent_ancestors) in task.parents.iter().map(|parent| &entries[parent]) {
                ancestors.grow_and_insert(*parent_index);
                ancestors.union_with(parent_ancestors);
            }
            entries.insert(task.key.clone(), (entries.len(), ancestors));
        }
        Ancestry(entries)
    }
}

/// The transitive closure of `after`: the index and the ancestor bit set of each task that has a parent or a child.
#[derive(Debug)]
pub struct Ancestry(HashMap<String, (usize, FixedBitSet)>);

/// One task's entry in an [`Ancestry`], for repeated queries without a key lookup.
#[derive(Clone, Copy)]
pub struct TaskAncestors<'a>(Option<&'a (usize, FixedBitSet)>);

impl Ancestry {
    pub fn get(&self, task: &str) -> TaskAncestors<'_> {
        TaskAncestors(self.0.get(task))
    }
}

impl TaskAncestors<'_> {
    pub fn is_descendant_of(self, other: Self) -> bool {
        self.0.zip(other.0).is_some_and(|((_, ancestors), (other_index, _))| ancestors.contains(*other_index))
    }
}

/// Returns the keys of the tasks whose ancestors all exist and contain no cycle, parents first.
fn sort_linkable_tasks(tasks: &TasksByKey) -> Vec<String> {
    let mut graph = DiGraph::<&Task, ()>::new();
    let nodes: HashMap<&str, _> = tasks.values().map(|task| (task.key.as_str(), graph.add_node(task))).collect();
    for task in tasks.values() {
        for parent_node in task.parents.iter().filter_map(|parent| nodes.get(parent.as_str())) {
            graph.add_edge(nodes[task.key.as_str()], *parent_node, ());
        }
    }
    // The components are in postorder, so parents precede children. The first task of a cycle has an unlinked
    // parent, which in turn excludes the rest of the cycle and its descendants.
    let (mut linked_keys, mut order) = (HashSet::new(), Vec::new());
    for task in kosaraju_scc(&graph).into_iter().flatten().map(|node| graph[node]) {
        if task.parents.iter().all(|parent| linked_keys.contains(parent)) {
            linked_keys.insert(&task.key);
            order.push(task.key.clone());
        }
    }
    order
}

/// Returns an error for each task that is not in `linkable_keys`.
fn explain_unlinkable_tasks(
    tasks: &TasksByKey,
    linkable_keys: &[String],
    is_broken: impl Fn(&str) -> bool,
) -> Vec<(String, ValidationError)> {
    let linkable_keys: HashSet<&String> = linkable_keys.iter().collect();
    let unlinkable_tasks: Vec<&Task> = tasks.values().filter(|task| !linkable_keys.contains(&task.key)).collect();
    let find_unlinkable_parent = |key: &str| {
        let mut parents = tasks.get(key)?.parents.iter();
        parents.find(|parent| tasks.contains_key(*parent) && !linkable_keys.contains(parent)).map(String::as_str)
    };
    let cycles = describe_cycles(unlinkable_tasks.iter().map(|task| task.key.as_str()), find_unlinkable_parent);
    let mut suggestions = HashMap::new();
    let mut explain_task = |task: &Task| {
        let missing_parent = task.parents.iter().map(String::as_str).find(|parent| !tasks.contains_key(*parent));
        match (missing_parent, cycles.get(task.key.as_str())) {
            (Some(parent), _) if !is_broken(parent) => {
                if suggestions.len() < MAX_SUGGESTIONS && !suggestions.contains_key(parent) {
                    suggestions.insert(parent.to_owned(), format_suggestion(parent, tasks.keys().map(String::as_str)));
                }
                let suggestion = suggestions.get(parent).map_or("", String::as_str);
                format!("`after` names the unknown task `{parent}`{suggestion}")
            }
            (_, Some(cycle)) => format!("`after` forms a cycle: {cycle}"),
            _ => {
                let parent = missing_parent.or_else(|| find_unlinkable_parent(&task.key)).unwrap_or_default();
                format!("`after` names the invalid task `{parent}`")
            }
        }
    };
    unlinkable_tasks.iter().map(|task| (task.key.clone(), task.build_error(explain_task(task)))).collect()
}

/// Follows `find_parent` from each of `keys`, and maps each key that is on a cycle to a description of the cycle.
fn describe_cycles<'a>(
    keys: impl Iterator<Item = &'a str>,
    find_parent: impl Fn(&str) -> Option<&'a str>,
) -> HashMap<&'a str, String> {
    let (mut visited, mut descriptions) = (HashSet::new(), HashMap::new());
    for start in keys {
        let ancestors = std::iter::successors(Some(start), |key| find_parent(key));
        let path: Vec<&str> = ancestors.take_while(|key| visited.insert(*key)).collect();
        let repeated_key = path.last().and_then(|last| find_parent(last));
        if let Some(cycle_start) = path.iter().position(|key| Some(*key) == repeated_key) {
            let cycle = &path[cycle_start..];
            let description = format!("{} after {}", cycle.join(" after "), cycle[0]);
            let description = truncate(&description, MAX_CYCLE_DESCRIPTION_BYTES);
            descriptions.extend(cycle.iter().map(|key| (*key, description.clone())));
        }
    }
    descriptions
}

/// Sets the schedule of each task that follows its parents to the intersection of their schedules.
fn propagate_schedules(tasks: &mut TasksByKey, topological_order: &[String]) {
    for key in topological_order {
        if tasks[key].follows_parents() {
            let parent_schedules = tasks[key].iter_followed_parents().map(|parent| &tasks[parent].schedule);
            let schedule = EffectiveSchedule::from_parents(parent_schedules);
            tasks.get_mut(key).expect("the order contains only known tasks").schedule = schedule;
        }
    }
}

/// Makes each task accept its own parameters and those of the tasks that follow it, which inherit its trigger's.
fn propagate_accepted_params(tasks: &mut TasksByKey, topological_order: &[String]) {
    for task in tasks.values_mut() {
        task.accepted_params = task.param_types.keys().chain(&task.used_params).cloned().collect();
        task.accepted_param_types = task.param_types.clone().into_iter().collect();
    }
    for key in topological_order.iter().rev() {
        if tasks[key].follows_parents() {
            let (parents, accepted_params) =
                (Vec::from_iter(tasks[key].iter_followed_parents().cloned()), tasks[key].accepted_params.clone());
            let param_types = tasks[key].accepted_param_types.clone();
            for parent in &parents {
                let parent = tasks.get_mut(parent).expect("every parent of a linked task exists");
                parent.accepted_params.extend(accepted_params.iter().cloned());
                parent.accepted_param_types.extend(param_types.iter().cloned());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::config::loader::load_config;

    /// Parses one task for each pair of key and settings.
    fn parse_tasks(tasks: &[(&str, &str)]) -> TasksByKey {
        let tables = tasks.iter().map(|(key, settings)| format!("[tasks.{key}]\ndatasource = 'db'\n{settings}"));
        let tables = tables.map(|table| table + "\nsql = 'select 1'\n").join("");
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("[datasources.db]\nurl = 'sqlite:test.db'\n{tables}")).unwrap();
        let (_, _, config) = load_config(file.path()).unwrap();
        assert_eq!(config.tasks.len(), tasks.len(), "{:?}", config.invalid_tasks);
        config.tasks
    }

    #[test]
    fn cycles_unknown_parents_and_their_descendants_are_rejected() {
        let tasks = parse_tasks(&[
            ("a", "after = ['b', 'valid']"),
            ("b", "after = 'a'"),
            ("child", "after = 'b'"),
            ("own_parent", "after = 'own_parent'"),
            ("typo", "after = 'vaild'"),
            ("valid", ""),
        ]);
        let mut invalid_tasks = BTreeMap::new();
        let graph = TaskGraph::build(tasks, &mut invalid_tasks, false);
        assert_eq!(graph.topological_order, ["valid"]);
        assert!(graph.children("valid").is_empty());
        for (key, expected) in [
            ("a", "a cycle: a after b after a"),
            ("b", "a cycle: a after b after a"),
            ("child", "`after` names the invalid task `b`"),
            ("own_parent", "a cycle: own_parent after own_parent"),
            ("typo", "unknown task `vaild`; did you mean `valid`?"),
        ] {
            assert!(invalid_tasks[key][0].0.ends_with(expected), "{:?}", invalid_tasks[key]);
        }
    }

    #[test]
    fn schedules_propagate_to_followers_and_params_to_parents() {
        let tasks = parse_tasks(&[
            ("follower", "after = 'middle'\nparams = { shop = 1 }"),
            ("middle", "after = 'root'"),
            ("root", "cron = '0 * * * *'"),
            ("scheduled", "after = 'root'\ncron = '0 0 * * *'\nparams = { region = 1 }"),
        ]);
        let graph = TaskGraph::build(tasks, &mut BTreeMap::new(), false);
        assert_eq!(graph.tasks["follower"].schedule.task_keys().collect_vec(), ["root"]);
        assert_eq!(graph.tasks["scheduled"].schedule.task_keys().collect_vec(), ["scheduled"]);
        assert_eq!(graph.tasks["root"].accepted_params.iter().collect_vec(), ["shop"]);
        assert_eq!(graph.children("root").iter().map(|task| &task.key).collect_vec(), ["middle", "scheduled"]);
    }

    #[test]
    fn ancestry_is_transitive_and_excludes_siblings() {
        let tasks = [("a", ""), ("b", "after = 'a'"), ("c", "after = 'a'"), ("d", "after = 'b'"), ("e", "")];
        let ancestry = TaskGraph::build(parse_tasks(&tasks), &mut BTreeMap::new(), false).compute_ancestry();
        let keys = tasks.map(|(key, _)| key);
        let pairs = keys.into_iter().cartesian_product(keys);
        let actual = pairs.filter(|(task, other)| ancestry.get(task).is_descendant_of(ancestry.get(other)));
        assert_eq!(actual.collect_vec(), [("b", "a"), ("c", "a"), ("d", "a"), ("d", "b")]);
    }

    #[test]
    fn chain_of_ten_thousand_tasks_links_on_a_small_stack() {
        let prototype = parse_tasks(&[("prototype", "")]).remove("prototype").unwrap();
        let build_task = |index: usize| {
            let parents = (index < 9999).then(|| format!("t{}", index + 1)).into_iter().collect();
            (format!("t{index}"), Task { key: format!("t{index}"), parents, ..prototype.clone() })
        };
        let tasks = (0..10_000).map(build_task).collect();
        let compute_ancestry = move || TaskGraph::build(tasks, &mut BTreeMap::new(), false).compute_ancestry();
        let thread = std::thread::Builder::new().stack_size(256 << 10).spawn(compute_ancestry).unwrap();
        let ancestry = thread.join().unwrap();
        assert!(ancestry.get("t0").is_descendant_of(ancestry.get("t9999")));
    }
}
