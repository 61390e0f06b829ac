//! The column `sqlstamp_runs.outdated_round`. Only these statements write it, so saving a run leaves it unchanged.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::backend::{Value, values};
use super::run_ranges::{RANGE_COLUMNS, RANGE_CONDITION, encode_ranges};
use super::run_row::{RUN_COLUMNS, decode_run};
use super::runs::PageCursor;
use super::transaction::Transaction;
use crate::error::Result;
use crate::model::{Run, TimeRange};

/// The concatenation keeps the planner from using the index by state, in which nearly every run has succeeded.
const IS_STALE: &str = "r.outdated_round is not null and r.state || '' = 'succeeded'";

impl Transaction {
    /// Sets `outdated_round` for each pair of sequence number and value.
    pub async fn set_outdated_rounds(&mut self, rounds: Vec<(i64, Option<u32>)>) -> Result<()> {
        let encode = |(number, round): (i64, Option<u32>)| vec![number.into(), Value::Integer(round.map(i64::from))];
        let sql = "update sqlstamp_runs as r set outdated_round = batch.round from batch where r.seq = batch.seq";
        self.execute_batch("seq, round", rounds.into_iter().map(encode).collect(), sql, values![]).await
    }

    /// Clears `outdated_round` for every run of `task`.
    pub async fn clear_outdated_rounds(&mut self, task: &str) -> Result<()> {
        let sql = "update sqlstamp_runs set outdated_round = null
            where project = $1 and task = $2 and outdated_round is not null";
        self.execute(sql, values![task]).await
    }

    /// Makes the newest success of `task` stale at every scheduled time after `time`. Returns the times that changed.
    pub async fn mark_later_runs_stale(&mut self, task: &str, time: Timestamp) -> Result<Vec<Timestamp>> {
        let sql = "update sqlstamp_runs as r set outdated_round = 0
            where task = $2 and project = $1 and instant > $3 and state || '' = 'succeeded' and outdated_round is null
            and not exists (select 1 from sqlstamp_runs newer where newer.task = $2 and newer.project = $1
                and newer.instant = r.instant and newer.seq > r.seq and newer.state || '' = 'succeeded')
            returning instant";
        self.query_rows(sql, values![task, time]).await?.iter().map(|row| row.get_timestamp("instant")).collect()
    }

    /// Returns the indexes of those of `ranges` in which the task has a stale run.
    pub async fn find_ranges_with_stale_runs(&mut self, ranges: &[(&str, TimeRange)]) -> Result<BTreeSet<usize>> {
        let sql = format!(
            "select range_index from batch where (
                select 1 from sqlstamp_runs r where {RANGE_CONDITION} and {IS_STALE} limit 1) = 1"
        );
        let rows = self.query_batch(RANGE_COLUMNS, encode_ranges(ranges), &sql, values![]).await?;
        rows.iter().map(|row| Ok(row.get::<i64>("range_index")? as usize)).collect()
    }

    /// Omits the tasks that have no stale runs.
    pub async fn count_stale_runs(&mut self) -> Result<BTreeMap<String, i64>> {
        let sql = format!(
            "select task, count(*) as runs from sqlstamp_runs r where project = $1 and {IS_STALE} group by task"
        );
        self.query_rows(&sql, values![]).await?.iter().map(|row| Ok((row.get("task")?, row.get("runs")?))).collect()
    }

    /// Returns the task and scheduled time of every stale run, unordered.
    pub async fn list_stale_run_keys(&mut self) -> Result<Vec<(String, Timestamp)>> {
        let sql = format!("select task, instant from sqlstamp_runs r where project = $1 and {IS_STALE}");
        let rows = self.query_rows(&sql, values![]).await?;
        rows.iter().map(|row| Ok((row.get("task")?, row.get_timestamp("instant")?))).collect()
    }

    /// Returns at most `limit` stale runs from `earliest` up to `before`, latest scheduled time first.
    pub async fn list_stale_runs(
        &mut self,
        task: Option<&str>,
        backfill: Option<i64>,
        earliest: Timestamp,
        before: PageCursor,
        limit: usize,
    ) -> Result<Vec<Run>> {
        let (mut params, mut filters) =
            (values![earliest, before.scheduled_for_micros, before.sequence_number, limit], String::new());
        for (column, value) in [("task", task.map(Value::from)), ("line + 0", backfill.map(Value::from))] {
            if let Some(value) = value {
                params.push(value);
                filters += &format!(" and {column} = ${}", params.len() + 1);
            }
        }
        let sql = format!(
            "select {RUN_COLUMNS} from sqlstamp_runs r where seq in (
                select seq from sqlstamp_runs r where project = $1 and {IS_STALE} {filters} and instant + 0 >= $2
                and instant + 0 <= $3 and (instant + 0 < $3 or seq + 0 < $4)
                order by instant + 0 desc, seq desc limit $5)
            order by instant desc, seq desc"
        );
        self.query_rows(&sql, params).await?.iter().map(decode_run).collect()
    }
}
