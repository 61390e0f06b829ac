//! Selects and orders the tasks of a repair. Nothing here reads the store.

use std::collections::{BTreeSet, HashSet};

use glob::Pattern;
use jiff::Timestamp;
use shared::error::format_suggestion;
use shared::text::truncate;

use super::MAX_FIRE_TIMES;
use super::plan::{Demands, validate_fire_time_count};
use crate::config::Definitions;
use crate::error::{Error, Result};
use crate::lineage::{list_parent_dependencies, traverse_postorder};
use crate::model::TimeRange;

const MAX_PATTERN_BYTES: usize = 200;

/// Returns the keys of the tasks that match any of `patterns`. A pattern that matches no task is an error, since a
/// misspelled one would repair other tasks than intended.
pub fn select_tasks_by_glob(definitions: &Definitions, patterns: &[String]) -> Result<BTreeSet<String>> {
    let iter_keys = || definitions.tasks().map(|task| &task.key).chain(definitions.invalid_tasks.keys());
    let mut selected = BTreeSet::new();
    for text in patterns {
        let pattern = Pattern::new(text);
        // A task key may contain glob characters.
        let is_match = |key: &&String| *key == text || pattern.as_ref().is_ok_and(|pattern| pattern.matches(key));
        let keys: Vec<&String> = iter_keys().filter(is_match).collect();
        if keys.is_empty() {
            let reason = match pattern {
                Ok(_) => format!("matches no task{}", format_suggestion(text, iter_keys().map(String::as_str))),
                Err(error) => format!("is invalid: {}", error.msg),
            };
            return Err(Error::validation(format!("the pattern `{}` {reason}", truncate(text, MAX_PATTERN_BYTES))));
        }
        selected.extend(keys.into_iter().cloned());
    }
    Ok(selected)
}

/// Returns `keys` and their ancestors, parents first and otherwise in the order of `keys`.
pub(super) fn sort_with_ancestors<'a>(definitions: &'a Definitions, keys: Vec<&'a str>) -> Vec<&'a str> {
    traverse_postorder(keys.into_iter().rev(), |key| {
        definitions.get(key).into_iter().flat_map(|task| &task.parents).map(String::as_str).collect()
    })
}

/// Returns the tasks that get their runs from those of `keys`, directly or not.
pub(super) fn find_followers<'a>(
    definitions: &'a Definitions,
    keys: impl Iterator<Item = &'a str>,
) -> HashSet<&'a str> {
    let list_followers = |key: &str| {
        let followers = definitions.children(key).iter().filter(|child| child.follows_parents());
        followers.map(|child| child.key.as_str()).collect::<Vec<_>>()
    };
    traverse_postorder(keys.flat_map(list_followers), list_followers).into_iter().collect()
}

/// Adds the past fire times in the windows of `demands`, and so on up to the roots, except those of `excluded_tasks`.
pub fn add_upstream_demands(
    definitions: &Definitions,
    demands: &mut Demands,
    excluded_tasks: &BTreeSet<String>,
    now: Timestamp,
) -> Result<()> {
    let keys = demands.keys().filter_map(|key| Some(definitions.get(key)?.key.as_str())).collect();
    for task in sort_with_ancestors(definitions, keys).into_iter().rev().filter_map(|key| definitions.get(key)) {
        let times: BTreeSet<Timestamp> =
            demands.get(&task.key).into_iter().flat_map(|times| times.keys()).copied().collect();
        for dependency in list_parent_dependencies(definitions, task) {
            let parent = dependency.parent;
            if times.is_empty() || dependency.is_on_past() || excluded_tasks.contains(&parent.key) {
                continue;
            }
            let windows = TimeRange::merge(times.iter().map(|time| dependency.compute_window(*time)));
            let fire_times = windows.into_iter().flat_map(|window| parent.schedule.iter_within(window));
            let parent_demands = demands.entry(parent.key.clone()).or_default();
            for time in fire_times.take(MAX_FIRE_TIMES + 1).filter(|time| *time <= now || times.contains(time)) {
                parent_demands.entry(time).or_default().needs_success = true;
            }
            validate_fire_time_count(demands.values().map(|times| times.len()).sum())?;
        }
    }
    Ok(())
}
