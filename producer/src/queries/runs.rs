//! Runs in history. The cost of these queries does not grow with the number of stored runs.

use std::cmp::Reverse;
use std::collections::HashSet;

use itertools::Itertools;
use jiff::Timestamp;
use shared::protocol::identity::is_valid_name;
use shared::protocol::message::Message;

use super::backfills::get_backfill;
use super::pagination::{MAX_PAGE_SIZE, RunPage, parse_page_cursor, to_page_cursor};
use crate::config::Definitions;
use crate::context::Context;
pub use crate::engine::effective_run::select_effective_runs;
use crate::error::{Error, Result};
use crate::model::{
    ConcurrencyGroup, Run, RunRef, RunState, StateCounts, deterministic_run_id, normalize_run_id, parse_instant,
    parse_range_end,
};
use crate::store::{PageCursor, Transaction};

#[derive(Debug, Clone, Default)]
pub struct RunFilter {
    pub task: Option<String>,
    pub state: Option<RunState>,
    /// Selects the runs of this backfill: those of its own tasks, unless `task` names a child.
    pub backfill: Option<i64>,
    /// Selects only the stale runs.
    pub is_stale: bool,
    /// The inclusive lower bound on `scheduled_for`.
    pub from: Option<Timestamp>,
    /// The inclusive upper bound on `scheduled_for`.
    pub to: Option<Timestamp>,
}

impl RunFilter {
    /// Sets the bounds to `from` and `to`. A local time is in the zone of the filter's task, or else of the project,
    /// and a date includes its whole day.
    pub async fn with_time_range(self, context: &Context, from: Option<&str>, to: Option<&str>) -> Result<Self> {
        let (task_key, definitions) = (self.resolve_task_key(context).await?, context.definitions());
        let time_zone = definitions.get_time_zone(task_key.as_deref().unwrap_or_default());
        let from = from.map(|text| parse_instant(text, time_zone)).transpose()?;
        let to = to.map(|text| parse_range_end(text, time_zone)).transpose()?;
        if let Some((from, to)) = from.zip(to).filter(|(from, to)| from > to) {
            return Err(Error::validation(format!("`from` ({from}) is after `to` ({to})")));
        }
        Ok(Self { from, to, ..self })
    }

    async fn resolve_task_key(&self, context: &Context) -> Result<Option<String>> {
        Ok(match (&self.task, self.backfill) {
            (None, Some(number)) => {
                let backfill = get_backfill(context, number).await?;
                backfill.other_tasks.is_empty().then_some(backfill.task)
            }
            // PostgreSQL rejects NUL. No task key contains a control character, so the replacement matches nothing.
            (task, _) => task.as_ref().map(|task| task.replace('\0', "\u{1}")),
        })
    }
}

/// A run with its result and its message.
#[derive(Debug)]
pub struct RunDetail {
    pub run: Run,
    /// The exact text of the message.
    pub body: Option<String>,
    /// `None` if `body` is absent or cannot be decoded.
    pub message: Option<Message>,
    /// True if the run is queued and the broker has not confirmed it yet.
    pub is_in_outbox: bool,
}

/// Lists at most [`MAX_PAGE_SIZE`] runs. The runs of one task or of a time range are in descending order of scheduled
/// time; otherwise the last stored is first. `after` is a previous page's `next_cursor`.
pub async fn list_runs(context: &Context, filter: &RunFilter, after: Option<&str>, limit: usize) -> Result<RunPage> {
    let limit = limit.clamp(1, MAX_PAGE_SIZE);
    let scheduled_for_micros = filter.to.map_or(i64::MAX, Timestamp::as_microsecond);
    let range_end = PageCursor { scheduled_for_micros, sequence_number: i64::MAX };
    let before = after.map(parse_page_cursor).transpose()?.map_or(range_end, |cursor| cursor.min(range_end));
    let task = filter.resolve_task_key(context).await?;
    let mut store = context.store().begin_read().await?;
    let mut runs = if filter.is_stale && filter.state.is_some_and(|state| state != RunState::Succeeded) {
        Vec::new()
    } else if filter.is_stale {
        let earliest = filter.from.unwrap_or(Timestamp::MIN);
        store.list_stale_runs(task.as_deref(), filter.backfill, earliest, before, limit + 1).await?
    } else if task.is_some() || filter.backfill.is_some() || filter.from.or(filter.to).is_some() {
        list_runs_by_time(&mut store, task.as_deref(), filter, before, limit + 1).await?
    } else {
        store.list_newest_runs(filter.state, before.sequence_number, limit + 1).await?
    };
    set_orphaned_reason(&context.definitions(), &mut runs);
    Ok(RunPage::new(runs, limit))
}

/// Rewrites `TASK@TIME` in UTC, reading `TIME` as `--at` does. Returns `None` if that fails or leaves `id` unchanged.
fn resolve_local_run_id(definitions: &Definitions, id: &str) -> Option<String> {
    let (key, text) = id.split_once('@')?;
    let time = definitions.get(key)?.resolve_instant(Some(text), Timestamp::UNIX_EPOCH).ok()?;
    Some(deterministic_run_id(key, time)).filter(|resolved| resolved != id)
}

/// Returns `ids` as history spells them, since a user may write an id's time with any offset, or with none. An id stays
/// unchanged if history has it as written, as it may for an external publisher, or has neither spelling.
pub async fn resolve_run_ids(context: &Context, ids: &[String]) -> Result<Vec<String>> {
    let definitions = context.definitions();
    let normalized_ids =
        ids.iter().map(|id| normalize_run_id(id).or_else(|| resolve_local_run_id(&definitions, id))).collect_vec();
    let spellings =
        ids.iter().zip(&normalized_ids).filter_map(|(id, normalized)| Some([id.as_str(), normalized.as_deref()?]));
    let spellings = spellings.flatten().filter(|id| is_valid_name(id)).unique().collect_vec();
    if spellings.is_empty() {
        return Ok(ids.to_vec());
    }
    let runs = context.store().begin_read().await?.find_runs_by_id(spellings).await?;
    let stored_ids: HashSet<String> = runs.into_iter().map(|run| run.id).collect();
    let resolve_id = |(id, normalized): (&String, Option<String>)| {
        normalized
            .filter(|normalized| stored_ids.contains(normalized) && !stored_ids.contains(id))
            .unwrap_or_else(|| id.clone())
    };
    Ok(ids.iter().zip(normalized_ids).map(resolve_id).collect())
}

/// The single-id form of [`resolve_run_ids`].
pub async fn resolve_run_id(context: &Context, id: &str) -> Result<String> {
    Ok(resolve_run_ids(context, &[id.to_owned()]).await?.remove(0))
}

pub async fn get_run(context: &Context, id: &str) -> Result<RunDetail> {
    let id = &resolve_run_id(context, id).await?;
    let mut store = context.store().begin_read().await?;
    let mut runs = [store.require_run(id).await?];
    store.load_results(&mut runs).await?;
    let is_in_outbox = runs[0].state == RunState::Queued && !store.find_outbox_entries(&runs).await?.is_empty();
    set_orphaned_reason(&context.definitions(), &mut runs);
    let [run] = runs;
    let body = store.get_body(&run).await?;
    let message = body.as_deref().and_then(|body| Message::decode(body).ok());
    Ok(RunDetail { run, body: body.map(|body| String::from_utf8_lossy(&body).into_owned()), message, is_in_outbox })
}

/// Returns the runs in the order of `ids`, each once. Fails if an id is unknown.
pub async fn get_runs(context: &Context, ids: &[String]) -> Result<Vec<Run>> {
    let ids = resolve_run_ids(context, ids).await?;
    context.store().begin_read().await?.require_runs(&ids).await
}

/// Sets the `result` of `runs`, which the list queries do not load.
pub async fn load_results(context: &Context, runs: &mut [Run]) -> Result<()> {
    context.store().begin_read().await?.load_results(runs).await
}

/// Counts the runs of all tasks by state.
pub async fn count_runs(context: &Context) -> Result<StateCounts> {
    let mut total = StateCounts::default();
    for counts in context.store().begin_read().await?.get_run_counts(None).await?.into_values() {
        total += counts;
    }
    Ok(total)
}

/// Returns, for each of `tasks`, its `count` latest runs in ascending order of scheduled time.
pub async fn list_recent_runs(context: &Context, tasks: &[&str], count: usize) -> Result<Vec<Vec<RunRef>>> {
    let mut runs = context.store().begin_read().await?.list_recent_run_refs(tasks, count).await?;
    runs.sort_by_key(|(_, run)| (run.scheduled_for, run.sequence_number));
    let mut runs_by_task = vec![Vec::new(); tasks.len()];
    runs.into_iter().for_each(|(task_index, run)| runs_by_task[task_index].push(run));
    Ok(runs_by_task)
}

/// Lists at most `limit` runs of `task` that are scheduled in `from..to`, in descending order of scheduled time.
pub async fn list_run_refs(
    context: &Context,
    task: &str,
    from: Timestamp,
    to: Timestamp,
    limit: usize,
) -> Result<Vec<RunRef>> {
    context.store().begin_read().await?.list_run_refs(task, from, to, limit).await
}

/// Returns the last stored run of `task` at its earliest scheduled time that is not before `from`.
pub async fn find_first_run(context: &Context, task: &str, from: Timestamp) -> Result<Option<RunRef>> {
    context.store().begin_read().await?.find_first_run_ref(task, from).await
}

/// Returns true if a run in `state` has not been released yet, and so needs its task's definition to proceed.
pub(crate) fn is_unreleased(state: RunState) -> bool {
    !state.is_terminal() && !state.is_active()
}

/// Lists the runs of `task`, or of all tasks. Runs one index scan for each task, or for each concurrency group and state
/// that `filter` selects, and merges the results.
async fn list_runs_by_time(
    store: &mut Transaction,
    task: Option<&str>,
    filter: &RunFilter,
    before: PageCursor,
    limit: usize,
) -> Result<Vec<Run>> {
    let is_partitioned = filter.state.is_some() || filter.backfill.is_some();
    let mut scans = Vec::new();
    match task {
        Some(task) if !is_partitioned => scans.push((task.to_owned(), None)),
        _ => {
            for ((task, group), counts) in store.get_run_counts(task.as_ref().map(std::slice::from_ref)).await? {
                let states = counts.iter_nonzero().map(|(state, _)| state).filter(|state| {
                    filter.state.is_none_or(|expected| expected == *state)
                        && filter.backfill.is_none_or(|number| ConcurrencyGroup::Backfill(number) == group)
                });
                scans.extend(states.map(|state| (task.clone(), is_partitioned.then_some((group, state)))));
            }
        }
    }
    let (mut runs, mut earliest) = (Vec::new(), filter.from.unwrap_or(Timestamp::MIN));
    for (task, partition) in scans.into_iter().unique() {
        runs.extend(store.list_task_runs(&task, partition, earliest, before, limit).await?);
        runs.sort_by_key(|run| Reverse(to_page_cursor(run)));
        runs.truncate(limit);
        // Once the page is full, an earlier run cannot enter it.
        earliest = runs.get(limit - 1).map_or(earliest, |last| last.scheduled_for);
    }
    Ok(runs)
}

/// Sets the `reason` of the unreleased runs whose task was removed. It is not stored, since the task may be restored.
fn set_orphaned_reason(definitions: &Definitions, runs: &mut [Run]) {
    for run in runs.iter_mut().filter(|run| is_unreleased(run.state) && definitions.is_removed(&run.task)) {
        run.reason = Some("its task is no longer defined: restore the task, or cancel the run".into());
    }
}
