//! Loads the stored runs that may depend on given runs.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::config::Definitions;
use crate::error::Result;
use crate::lineage::list_child_dependencies;
use crate::model::{Dependency, Run};
use crate::store::Transaction;

/// Logical runs: scheduled times by task key.
pub(crate) type TimesByTask = BTreeMap<String, BTreeSet<Timestamp>>;

/// The runs of `dependency.child` near some times of its parent. They include all whose window contains one of these.
pub(crate) struct DependentRuns<'a> {
    pub dependency: Dependency<'a>,
    /// In ascending order of scheduled time and sequence number.
    runs: Vec<Run>,
}

impl DependentRuns<'_> {
    /// Iterates over the runs of each scheduled time.
    pub fn iter_logical_runs(&self) -> impl Iterator<Item = &[Run]> {
        group_by_time(&self.runs)
    }
}

/// Splits `runs`, which must be sorted by scheduled time, into those of each time.
pub(crate) fn group_by_time(runs: &[Run]) -> impl Iterator<Item = &[Run]> {
    runs.chunk_by(|run, next| run.scheduled_for == next.scheduled_for)
}

/// Reads, in one query, the dependents of `parent_times` for each dependency that passes `filter`.
pub(crate) async fn load_dependent_runs<'a>(
    store: &mut Transaction,
    definitions: &'a Definitions,
    parent_times: &TimesByTask,
    filter: fn(&Dependency) -> bool,
) -> Result<Vec<DependentRuns<'a>>> {
    let (mut dependents, mut ranges, mut dependent_indexes) = (Vec::new(), Vec::new(), Vec::new());
    for (key, times) in parent_times {
        let Some(task) = definitions.get(key) else { continue };
        for dependency in list_child_dependencies(definitions, task).into_iter().filter(filter) {
            for range in dependency.find_dependent_ranges(times) {
                ranges.push((dependency.child.key.as_str(), range));
                dependent_indexes.push(dependents.len());
            }
            dependents.push(DependentRuns { dependency, runs: Vec::new() });
        }
    }
    for (index, runs) in dependent_indexes.into_iter().zip(store.list_runs_in_ranges(&ranges).await?) {
        dependents[index].runs.extend(runs);
    }
    Ok(dependents)
}
