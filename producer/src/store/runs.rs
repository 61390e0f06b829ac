//! `sqlstamp_runs` and `sqlstamp_bodies`: runs and their message bodies.
//!
//! An expression such as `seq + 0` or `instant + 0` makes the planner use the index by state or by concurrency group.

use std::collections::{BTreeSet, HashMap};

use bytes::Bytes;
use itertools::Itertools;
use jiff::Timestamp;
use shared::protocol::identity::{MAX_NAME_BYTES, is_valid_name};
use shared::text::truncate;

use super::backend::{Value, values};
use super::projects::SEQUENCE_RANGE_SIZE;
use super::records::decode_result_set;
use super::run_row::{INSERT_COLUMNS, RUN_COLUMNS, UPDATE_COLUMNS, decode_run, encode_new_run, encode_updated_run};
use super::transaction::{Transaction, to_batch};
use crate::error::{Error, Result};
use crate::model::{ConcurrencyGroup, Run, RunState};

/// Must equal the predicate of the partial index `sqlstamp_runs_by_timer`, or the index is not used.
const HAS_TIMER_CONDITION: &str = "(state = 'waiting' or state = 'delayed')";

/// An exclusive upper bound for keyset pagination of runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PageCursor {
    pub scheduled_for_micros: i64,
    pub sequence_number: i64,
}

/// Restricts `r` to the project by sequence number, which the index by state can evaluate.
fn build_project_condition() -> String {
    let range_start = "(select first_seq from sqlstamp_projects where project = $1)";
    format!("r.seq + 0 >= {range_start} and r.seq + 0 < {range_start} + {SEQUENCE_RANGE_SIZE}")
}

fn build_unknown_run_error(id: &str) -> Error {
    let id = truncate(id, MAX_NAME_BYTES);
    Error::NotFound(format!("no run has the id `{id}`; a scheduled run's id is TASK@TIME, where TIME has an offset"))
}

impl Transaction {
    /// Inserts the new runs, updates the stored ones, and inserts their new bodies.
    pub async fn save_runs(&mut self, runs: &[Run]) -> Result<()> {
        let (mut inserted_rows, mut updated_rows, mut body_rows) = (Vec::new(), Vec::new(), Vec::new());
        for run in runs {
            match run.stored_state {
                Some(_) => updated_rows.push(encode_updated_run(run)),
                None => inserted_rows.push(encode_new_run(run)),
            }
            body_rows.extend(run.new_body.as_deref().map(|body| values![run.sequence_number, body]));
        }
        self.update_dead_run_index(runs, runs).await?;
        let sql =
            format!("insert into sqlstamp_runs (project, {INSERT_COLUMNS}) select $1, {INSERT_COLUMNS} from batch");
        self.execute_batch(INSERT_COLUMNS, inserted_rows, &sql, values![]).await?;
        let sql = "update sqlstamp_runs as r set state = batch.state, due_at = batch.due_at,
            ended_at = batch.ended_at, detail = batch.detail, result = coalesce(batch.result, r.result),
            line = batch.line, active_key = batch.active_key, ready_key = batch.ready_key
            from batch where r.seq = batch.seq";
        self.execute_batch(UPDATE_COLUMNS, updated_rows, sql, values![]).await?;
        self.execute_batch("seq, body", body_rows, "insert into sqlstamp_bodies select * from batch", values![]).await
    }

    async fn query_runs(&mut self, condition: &str, params: Vec<Value>) -> Result<Vec<Run>> {
        let sql = format!("select {RUN_COLUMNS} from sqlstamp_runs r where {condition}");
        self.query_rows(&sql, params).await?.iter().map(decode_run).collect()
    }

    async fn query_runs_by_batch(
        &mut self,
        columns: &str,
        batch: Vec<Vec<Value>>,
        condition: &str,
    ) -> Result<Vec<Run>> {
        let sql = format!("select {RUN_COLUMNS} from batch cross join sqlstamp_runs r where {condition}");
        self.query_batch(columns, batch, &sql, values![]).await?.iter().map(decode_run).collect()
    }

    /// Omits unknown ids. `ids` must be distinct.
    pub async fn find_runs_by_id(&mut self, ids: Vec<&str>) -> Result<Vec<Run>> {
        self.query_runs_by_batch("id", to_batch(ids), "r.id = batch.id and r.project = $1").await
    }

    /// Returns the runs in the order of `ids`, without duplicates. Fails with [`Error::NotFound`] for an unknown id.
    pub async fn require_runs(&mut self, ids: &[String]) -> Result<Vec<Run>> {
        let valid_ids: BTreeSet<&str> = ids.iter().map(String::as_str).filter(|id| is_valid_name(id)).collect();
        let runs = self.find_runs_by_id(valid_ids.into_iter().collect()).await?;
        let mut runs_by_id: HashMap<String, Run> = runs.into_iter().map(|run| (run.id.clone(), run)).collect();
        ids.iter().unique().map(|id| runs_by_id.remove(id).ok_or_else(|| build_unknown_run_error(id))).collect()
    }

    pub async fn require_run(&mut self, id: &str) -> Result<Run> {
        Ok(self.require_runs(&[id.to_owned()]).await?.remove(0))
    }

    /// Returns every run for each pair of task and scheduled time. `run_keys` must be distinct.
    pub async fn find_runs_at(&mut self, run_keys: Vec<(&str, Timestamp)>) -> Result<Vec<Run>> {
        let batch = run_keys.into_iter().map(|(task, scheduled_for)| values![task, scheduled_for]).collect();
        let condition = "r.task = batch.task and r.project = $1 and r.instant = batch.instant";
        self.query_runs_by_batch("task, instant", batch, condition).await
    }

    /// Returns the distinct scheduled times of the task's runs in the interval (`from`, `to`].
    pub async fn list_scheduled_times_between(
        &mut self,
        task: &str,
        from: Timestamp,
        to: Timestamp,
    ) -> Result<Vec<Timestamp>> {
        let sql = "select distinct instant from sqlstamp_runs
            where task = $2 and project = $1 and instant > $3 and instant <= $4";
        self.query_rows(sql, values![task, from, to]).await?.iter().map(|row| row.get_timestamp("instant")).collect()
    }

    pub async fn find_first_scheduled_time_after(&mut self, task: &str, time: Timestamp) -> Result<Option<Timestamp>> {
        let sql = "select instant from sqlstamp_runs
            where task = $2 and project = $1 and instant > $3 order by instant limit 1";
        self.query_rows(sql, values![task, time]).await?.first().map(|row| row.get_timestamp("instant")).transpose()
    }

    pub async fn list_oldest_runs_in_group(
        &mut self,
        task: &str,
        group: ConcurrencyGroup,
        state: RunState,
        limit: usize,
    ) -> Result<Vec<Run>> {
        let condition = "task = $2 and project = $1 and state = $3 and line = $4 order by instant + 0, seq limit $5";
        self.query_runs(condition, values![task, state.as_str(), group.to_number(), limit]).await
    }

    /// Returns the oldest run in each non-terminal state, for each concurrency group of `tasks`.
    pub async fn list_oldest_unfinished_runs(&mut self, tasks: Vec<&str>) -> Result<Vec<Run>> {
        let states =
            RunState::ALL.iter().filter(|state| !state.is_terminal()).map(|state| format!("'{state}'")).join(", ");
        let sql = format!(
            "select {RUN_COLUMNS} from batch cross join sqlstamp_tallies t cross join sqlstamp_runs r
            where t.project = $1 and t.task = batch.task and t.runs > 0 and t.state in ({states}) and r.seq = (
                select seq from sqlstamp_runs where task = t.task and project = $1 and state = t.state
                and line = t.line order by instant + 0, seq limit 1)"
        );
        self.query_batch("task", to_batch(tasks), &sql, values![]).await?.iter().map(decode_run).collect()
    }

    /// Returns waiting and delayed runs whose `due_at` has passed, earliest first.
    pub async fn list_due_timer_runs(&mut self, now: Timestamp, limit: usize) -> Result<Vec<Run>> {
        let condition = format!("project = $1 and {HAS_TIMER_CONDITION} and due_at <= $2 order by due_at limit $3");
        self.query_runs(&condition, values![now, limit]).await
    }

    pub async fn has_timer_before(&mut self, time: Timestamp) -> Result<bool> {
        Ok(!self.list_due_timer_runs(time, 1).await?.is_empty())
    }

    pub async fn mark_waiting_runs_due(&mut self, now: Timestamp) -> Result<()> {
        let in_project = build_project_condition();
        let sql = format!("update sqlstamp_runs as r set due_at = $2 where state = 'waiting' and {in_project}");
        self.execute(&sql, values![now]).await
    }

    /// Returns runs in `state` whose `due_at` has passed. The cost is linear in the number of runs in `state`.
    pub async fn list_overdue_runs(&mut self, state: RunState, now: Timestamp, limit: usize) -> Result<Vec<Run>> {
        let in_project = build_project_condition();
        let condition = format!("state = $2 and {in_project} and due_at + 0 <= $3 order by seq + 0 limit $4");
        self.query_runs(&condition, values![state.as_str(), now, limit]).await
    }

    /// Returns runs of all tasks in descending order of sequence number.
    pub async fn list_newest_runs(
        &mut self,
        state: Option<RunState>,
        before_sequence_number: i64,
        limit: usize,
    ) -> Result<Vec<Run>> {
        let range_start = self.find_first_sequence_number().await?.unwrap_or_default();
        let mut params = values![range_start, before_sequence_number.min(range_start + SEQUENCE_RANGE_SIZE), limit];
        params.extend(state.map(|state| state.as_str().into()));
        let (state_filter, sort_key) = if state.is_some() { ("and state = $5", "seq + 0") } else { ("", "seq") };
        let condition =
            format!("{sort_key} >= $2 and {sort_key} < $3 {state_filter} order by {sort_key} desc limit $4");
        self.query_runs(&condition, params).await
    }

    /// Returns the task's runs from `earliest` up to `before`, latest scheduled time first.
    pub async fn list_task_runs(
        &mut self,
        task: &str,
        filter: Option<(ConcurrencyGroup, RunState)>,
        earliest: Timestamp,
        before: PageCursor,
        limit: usize,
    ) -> Result<Vec<Run>> {
        let mut params = values![task, earliest, before.scheduled_for_micros, before.sequence_number, limit];
        params.extend(filter.into_iter().flat_map(|(group, state)| values![group.to_number(), state.as_str()]));
        let (group_filter, sort_key) =
            if filter.is_some() { ("and line = $7 and state = $8", "instant + 0") } else { ("", "instant") };
        let condition = format!(
            "task = $2 and project = $1 {group_filter} and {sort_key} >= $3 and {sort_key} <= $4
            and (instant < $4 or seq < $5) order by {sort_key} desc, seq desc limit $6"
        );
        self.query_runs(&condition, params).await
    }

    /// Returns the `count` latest runs of each of `tasks`, unordered.
    pub async fn list_recent_runs(&mut self, tasks: Vec<&str>, count: usize) -> Result<Vec<Run>> {
        if count == 0 {
            return Ok(Vec::new());
        }
        self.query_runs_by_batch("task", to_batch(tasks), &self.build_recent_run_condition(count)).await
    }

    /// Builds the condition that `r` is among the `count` latest runs of `batch.task`.
    pub(super) fn build_recent_run_condition(&self, count: usize) -> String {
        let subquery = format!(
            "(select seq from sqlstamp_runs where task = batch.task and project = $1
            order by instant desc, seq desc limit {count})"
        );
        self.for_backend(format!("r.seq in {subquery}"), format!("r.seq = any(array{subquery})"))
    }

    pub async fn get_body(&mut self, run: &Run) -> Result<Option<Bytes>> {
        let sql = "select body from sqlstamp_bodies where seq = $2";
        let rows = self.query_rows(sql, values![run.sequence_number]).await?;
        rows.first().map(|row| row.get::<Vec<u8>>("body").map(Bytes::from)).transpose()
    }

    /// Sets the `result` of each run that has a stored result set.
    pub async fn load_results(&mut self, runs: &mut [Run]) -> Result<()> {
        let batch = runs.iter().enumerate().map(|(index, run)| values![index, run.sequence_number]).collect();
        let sql = "select run_index, result from batch cross join sqlstamp_runs r
            where r.seq = batch.seq and result is not null";
        for row in self.query_batch("run_index, seq", batch, sql, values![]).await? {
            runs[row.get::<i64>("run_index")? as usize].result = Some(decode_result_set(row.get("result")?)?);
        }
        Ok(())
    }

    /// Examines the first `limit` runs in `state` by sequence number, and returns those that ended before `cutoff`.
    /// Runs whose `due_at` is after `now` are retained, and do not count toward `limit`.
    pub async fn list_expired_runs(
        &mut self,
        state: RunState,
        cutoff: Timestamp,
        now: Timestamp,
        limit: usize,
    ) -> Result<Vec<Run>> {
        let in_project = build_project_condition();
        let condition = format!(
            "seq in (select seq from sqlstamp_runs r where state = $2 and {in_project} and coalesce(due_at, 0) <= $5
            order by seq + 0 limit $4) and ended_at < $3"
        );
        self.query_runs(&condition, values![state.as_str(), cutoff, limit, now]).await
    }

    /// Returns true if a run that shares the receipt of an earlier run is queued, running or retrying.
    pub async fn has_active_replacement(&mut self) -> Result<bool> {
        let in_project = build_project_condition();
        let condition = format!("state = $2 and {in_project} and receipt_id is not null order by seq + 0 limit 1");
        for state in RunState::ALL.into_iter().filter(|state| state.is_active()) {
            if !self.query_runs(&condition, values![state.as_str()]).await?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub async fn delete_runs(&mut self, runs: &[Run]) -> Result<()> {
        self.update_dead_run_index(runs, &[]).await?;
        for table in ["sqlstamp_runs", "sqlstamp_bodies", "sqlstamp_outbox"] {
            let sql = format!("delete from {table} where seq in (select seq from batch)");
            self.execute_batch("seq", to_batch(runs.iter().map(|run| run.sequence_number)), &sql, values![]).await?;
        }
        Ok(())
    }
}
