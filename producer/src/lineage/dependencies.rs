//! The dependencies of a task: those in `after`, and that on its own past, whose default comes from lineage.

use super::task_lineage::{Catalogs, TaskLineage};
use crate::config::Definitions;
use crate::model::{Dependency, Task, TaskBody};

/// Returns the effective value of `depends_on_past`. A task without a schedule has no previous fire time.
pub fn depends_on_past(task: &Task) -> bool {
    let config = &task.dependencies;
    let infer = || *config.inferred_depends_on_past.get_or_init(|| computes_from_own_table(task));
    !task.schedule.is_empty() && config.depends_on_past.unwrap_or_else(infer)
}

/// True if the task `key` has children, or depends on its past.
pub fn has_dependents(definitions: &Definitions, key: &str) -> bool {
    !definitions.children(key).is_empty() || definitions.get(key).is_some_and(|task| depends_on_past(task))
}

/// Lists the dependencies in which `task` is the child.
pub fn list_parent_dependencies<'a>(definitions: &'a Definitions, task: &'a Task) -> Vec<Dependency<'a>> {
    let parents = task.parents.iter().filter_map(|key| definitions.get(key));
    let past = depends_on_past(task).then(|| Dependency::from_past(task));
    parents.map(|parent| Dependency::from_after(parent, task)).chain(past).collect()
}

/// Lists the dependencies in which `task` is the parent.
pub fn list_child_dependencies<'a>(definitions: &'a Definitions, task: &'a Task) -> Vec<Dependency<'a>> {
    let past = depends_on_past(task).then(|| Dependency::from_past(task));
    definitions.children(&task.key).iter().map(|child| Dependency::from_after(task, child)).chain(past).collect()
}

/// Describes what each of `tasks` waits for, in one phrase for each dependency.
pub fn describe_dependencies<'a>(
    definitions: &'a Definitions,
    tasks: impl Iterator<Item = &'a Task>,
) -> Vec<Vec<String>> {
    let describe = |task| list_parent_dependencies(definitions, task).iter().map(ToString::to_string).collect();
    lineage::run_on_shared_stack(|| tasks.map(describe).collect())
}

fn computes_from_own_table(task: &Task) -> bool {
    let TaskBody::Sql(sql) = &task.body else { return false };
    // Parsing costs far more than this search, which rules out most queries and all rows of literals.
    let text = sql.template.source_text.to_ascii_lowercase();
    let may_load_rows =
        text.contains("merge") || (text.contains("select") && (text.contains("insert") || text.contains("replace")));
    may_load_rows
        && TaskLineage::analyze(task, &Catalogs::new(), false).is_some_and(|task| task.lineage.loads_table_from_itself)
}
