//! Dead runs in history, and the dead letters that history lacks.
//!
//! Listing and counting dead runs needs no broker, and the cost does not grow with their number.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::ops::ControlFlow;

use shared::broker::DeadLetterSelector;
use shared::dead_letter::{DeadLetter, list_dead_letters};
use shared::protocol::identity::{MAX_NAME_BYTES, is_valid_name};
use shared::protocol::secret_mask::SecretMask;
use shared::text::truncate;

use super::pagination::{MAX_PAGE_SIZE, RunPage, parse_page_cursor};
use crate::context::Context;
use crate::engine::dead_letter_lock::lock_dead_letters;
use crate::error::{Error, Result};
use crate::model::Run;
use crate::store::WILDCARD;

const MAX_ORPHANED_DEAD_LETTERS: usize = 100;
const MAX_BODY_PREVIEW_BYTES: usize = 4 << 10;

/// The default filter matches every dead run.
#[derive(Debug, Clone, Default)]
pub struct DeadLetterFilter {
    /// An [`ErrorGroup::id`].
    pub error_group: Option<String>,
    pub task: Option<String>,
}

impl DeadLetterFilter {
    /// Returns the error group and the task as keys of the store's index, with `WILDCARD` for an absent one.
    fn to_index_keys(&self) -> Result<(&str, &str)> {
        if !self.error_group.iter().chain(&self.task).all(|key| is_valid_name(key)) {
            return Err(Error::validation(format!(
                "`task` and `cause` must be 1 to {MAX_NAME_BYTES} bytes, with no control characters"
            )));
        }
        Ok((self.error_group.as_deref().unwrap_or(WILDCARD), self.task.as_deref().unwrap_or(WILDCARD)))
    }
}

/// Dead runs whose errors differ only in numbers, ids and quoted values.
#[derive(Debug)]
pub struct ErrorGroup {
    /// The errors' fingerprint.
    pub id: String,
    pub run_count: i64,
    /// In descending order of the count.
    pub run_counts_by_task: Vec<(String, i64)>,
    /// The run that was stored last.
    pub latest_run: Run,
}

/// A dead letter at the broker for which history has no dead run.
#[derive(Debug)]
pub struct OrphanedDeadLetter {
    pub id: String,
    pub task: Option<String>,
    pub error: Option<String>,
    /// Truncated to 4 KiB.
    pub body: String,
}

impl From<&DeadLetter> for OrphanedDeadLetter {
    fn from(dead_letter: &DeadLetter) -> Self {
        Self {
            id: dead_letter.id.clone(),
            task: dead_letter.task.clone(),
            error: dead_letter.delivery.headers.error.clone(),
            body: truncate(
                &SecretMask::from_body(&dead_letter.delivery.body)
                    .apply(&String::from_utf8_lossy(&dead_letter.delivery.body)),
                MAX_BODY_PREVIEW_BYTES,
            ),
        }
    }
}

pub async fn count_dead_runs(context: &Context, filter: &DeadLetterFilter) -> Result<i64> {
    let (error_group, task) = filter.to_index_keys()?;
    context.store().begin_read().await?.count_dead_runs(error_group, task).await
}

/// Lists at most [`MAX_PAGE_SIZE`] dead runs, the last stored first. `after` is a previous page's `next_cursor`.
pub async fn list_dead_runs(
    context: &Context,
    filter: &DeadLetterFilter,
    after: Option<&str>,
    limit: usize,
) -> Result<RunPage> {
    let ((error_group, task), limit) = (filter.to_index_keys()?, limit.clamp(1, MAX_PAGE_SIZE));
    let before_number = after.map(parse_page_cursor).transpose()?.map_or(i64::MAX, |cursor| cursor.sequence_number);
    let runs = context.store().begin_read().await?.list_dead_runs(error_group, task, before_number, limit + 1).await?;
    Ok(RunPage::new(runs, limit))
}

/// Lists the `limit` error groups that have the most runs.
pub async fn list_error_groups(context: &Context, filter: &DeadLetterFilter, limit: usize) -> Result<Vec<ErrorGroup>> {
    let (error_group, task) = filter.to_index_keys()?;
    let mut store = context.store().begin_read().await?;
    let run_counts = match error_group {
        WILDCARD => store.list_error_groups(task, limit.min(MAX_PAGE_SIZE)).await?,
        id => vec![(id.to_owned(), store.count_dead_runs(id, task).await?)],
    };
    let mut groups = Vec::new();
    for (id, run_count) in run_counts {
        let mut run_counts_by_task = match task {
            WILDCARD => store.count_dead_runs_by_task(&id).await?,
            task => vec![(task.to_owned(), run_count)],
        };
        run_counts_by_task.sort_by_key(|(_, run_count)| Reverse(*run_count));
        let latest_run = store.list_dead_runs(&id, task, i64::MAX, 1).await?.pop();
        groups.extend(latest_run.map(|latest_run| ErrorGroup { id, run_count, run_counts_by_task, latest_run }));
    }
    Ok(groups)
}

/// Lists at most 100 orphaned dead letters. It scans all dead runs and the broker's dead-letter queue, and holds the
/// dead-letter lock meanwhile.
pub async fn list_orphaned_dead_letters(context: &Context) -> Result<Vec<OrphanedDeadLetter>> {
    let _lock = lock_dead_letters(context).await?;
    let (mut dead_run_ids, mut orphans) = (HashSet::new(), Vec::new());
    for_each_dead_run(context, &DeadLetterFilter::default(), |run| _ = dead_run_ids.insert(run.id)).await?;
    let collect_batch = |dead_letters: &[DeadLetter]| {
        let dead_letters = dead_letters.iter().filter(|dead_letter| !dead_run_ids.contains(&dead_letter.id));
        orphans.extend(dead_letters.take(MAX_ORPHANED_DEAD_LETTERS - orphans.len()).map(OrphanedDeadLetter::from));
        let is_full = orphans.len() == MAX_ORPHANED_DEAD_LETTERS;
        Ok::<_, Error>(if is_full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    };
    list_dead_letters(&**context.broker()?, &DeadLetterSelector::All, collect_batch).await?;
    Ok(orphans)
}

/// Calls `visit` with every dead run that matches `filter`, the last stored first. It reads one page at a time.
pub(crate) async fn for_each_dead_run(
    context: &Context,
    filter: &DeadLetterFilter,
    mut visit: impl FnMut(Run),
) -> Result<()> {
    let mut cursor = None;
    loop {
        let page = list_dead_runs(context, filter, cursor.as_deref(), MAX_PAGE_SIZE).await?;
        page.runs.into_iter().for_each(&mut visit);
        cursor = page.next_cursor;
        if cursor.is_none() {
            return Ok(());
        }
    }
}
