//! The tables and tasks downstream of a run, with each task's next run.

use std::collections::HashMap;

use super::runs::RunDetail;
use crate::context::Context;
use crate::error::Result;
use crate::lineage::list_parent_dependencies;
use crate::model::RunRef;

const MAX_LISTED_ITEMS: usize = 50;

#[derive(Debug)]
pub struct DownstreamImpact {
    /// At most 50 names of the form `datasource:table`, starting with those that the run itself writes.
    pub tables: Vec<String>,
    /// At most 50 tasks, in an order in which they can be repaired.
    pub tasks: Vec<DownstreamTask>,
    /// True if there are more tables or tasks.
    pub is_truncated: bool,
}

#[derive(Debug)]
pub struct DownstreamTask {
    pub task: String,
    /// The task's first run that depends on the upstream run or, without `after`, its first at or after that run's time.
    pub run: Option<RunRef>,
}

pub async fn get_downstream_impact(context: &Context, detail: &RunDetail) -> Result<DownstreamImpact> {
    let (definitions, task, message) = (context.definitions(), detail.run.task.clone(), detail.message.clone());
    let lineage = context.lineage_cache().get(&definitions).await?;
    let analyzed = definitions.clone();
    let mut downstream =
        tokio::task::spawn_blocking(move || lineage.find_downstream(&analyzed, &task, message.as_ref())).await?;
    let is_truncated = downstream.tables.len().max(downstream.tasks.len()) > MAX_LISTED_ITEMS;
    downstream.tables.truncate(MAX_LISTED_ITEMS);
    let (mut store, mut tasks) = (context.store().begin_read().await?, Vec::new());
    let mut first_times = HashMap::from([(detail.run.task.clone(), detail.run.scheduled_for)]);
    for task in downstream.tasks.into_iter().take(MAX_LISTED_ITEMS) {
        let dependencies =
            definitions.get(&task).into_iter().flat_map(|task| list_parent_dependencies(&definitions, task));
        let times = dependencies
            .filter_map(|dependency| dependency.find_first_dependent_time(*first_times.get(&dependency.parent.key)?));
        let first_time = times.min().unwrap_or(detail.run.scheduled_for);
        first_times.insert(task.clone(), first_time);
        tasks.push(DownstreamTask { run: store.find_first_run_ref(&task, first_time).await?, task });
    }
    Ok(DownstreamImpact { tables: downstream.tables, tasks, is_truncated })
}
