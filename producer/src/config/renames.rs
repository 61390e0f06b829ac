//! Validates the `renamed_from` settings of all tasks against each other.

use std::collections::BTreeMap;

use super::loader::ParsedConfig;

/// Moves a task to `invalid_tasks` if its `renamed_from` names a defined task, or a key that another task names too, or
/// if its `after` names a former key.
pub fn reject_invalid_renames(config: &mut ParsedConfig) {
    let mut new_keys_by_former_key: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for task in config.tasks.values() {
        task.renamed_from.iter().for_each(|key| new_keys_by_former_key.entry(key).or_default().push(&task.key));
    }
    let is_defined = |key: &str| config.tasks.contains_key(key) || config.invalid_tasks.contains_key(key);
    let mut errors = Vec::new();
    for task in config.tasks.values() {
        let find_rename_error = |key: &String| match &new_keys_by_former_key[key.as_str()][..] {
            _ if *key == task.key => Some("`renamed_from` names the task itself; expected its former key".to_owned()),
            _ if is_defined(key) => Some(format!("`renamed_from` names `{key}`, which is still defined")),
            [first, second, ..] => Some(format!("both `{first}` and `{second}` have `renamed_from = \"{key}\"`")),
            _ => None,
        };
        let find_parent_error = |parent: &String| {
            let new_key = new_keys_by_former_key.get(parent.as_str()).filter(|_| !is_defined(parent))?[0];
            Some(format!("`after` names `{parent}`, which was renamed to `{new_key}`"))
        };
        let error = task.renamed_from.iter().find_map(find_rename_error);
        let error = error.or_else(|| task.parents.iter().find_map(find_parent_error));
        errors.extend(error.map(|error| (task.key.clone(), task.build_error(error))));
    }
    for (key, error) in errors {
        config.tasks.remove(&key);
        config.invalid_tasks.insert(key, vec![error]);
    }
}
