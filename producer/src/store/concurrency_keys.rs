//! Queries on `sqlstamp_runs` by concurrency key, which the runs of one task with equal parameters share.

use std::collections::{BTreeSet, HashMap};

use super::backend::values;
use super::run_row::{RUN_COLUMNS, decode_run};
use super::transaction::{Transaction, to_batch};
use crate::error::Result;
use crate::model::{ConcurrencyGroup, Run};

impl Transaction {
    /// Counts the active runs of each of `keys`, up to `max_count` each.
    pub async fn count_active_runs(&mut self, keys: Vec<i64>, max_count: i64) -> Result<HashMap<i64, i64>> {
        let sql = "select concurrency_key, (select count(*) from (
            select 1 from sqlstamp_runs where active_key = batch.concurrency_key limit $2) a) as run_count from batch";
        let rows = self.query_batch("concurrency_key", to_batch(keys), sql, values![max_count]).await?;
        rows.iter().map(|row| Ok((row.get("concurrency_key")?, row.get("run_count")?))).collect()
    }

    /// Returns the `limit` oldest ready runs in `group` of each of `keys`. `group` must have no limit of its own.
    pub async fn list_oldest_ready_runs(
        &mut self,
        group: ConcurrencyGroup,
        keys: Vec<i64>,
        limit: i64,
    ) -> Result<Vec<Run>> {
        let subquery = "(select seq from sqlstamp_runs where ready_key = batch.concurrency_key and line = $2
            order by instant, seq limit $3)";
        let condition = self.for_backend(format!("r.seq in {subquery}"), format!("r.seq = any(array{subquery})"));
        let sql = format!("select {RUN_COLUMNS} from batch cross join sqlstamp_runs r where {condition}");
        let rows = self.query_batch("concurrency_key", to_batch(keys), &sql, values![group.to_number(), limit]).await?;
        rows.iter().map(decode_run).collect()
    }

    /// Returns the keys of the ready runs in a `group` without a limit of its own. It reads all of those runs.
    pub async fn list_ready_keys(&mut self, task: &str, group: ConcurrencyGroup) -> Result<BTreeSet<i64>> {
        let sql = "select ready_key from sqlstamp_runs
            where task = $2 and project = $1 and state = 'ready' and line = $3 order by instant + 0, seq";
        self.query_rows(sql, values![task, group.to_number()]).await?.iter().map(|row| row.get("ready_key")).collect()
    }

    /// Returns the groups of `tasks` that have a ready run.
    pub async fn list_groups_with_ready_runs(&mut self, tasks: Vec<&str>) -> Result<Vec<(String, ConcurrencyGroup)>> {
        let sql = "select t.task, line from batch cross join sqlstamp_tallies t
            where project = $1 and t.task = batch.task and state = 'ready' and runs > 0";
        let rows = self.query_batch("task", to_batch(tasks), sql, values![]).await?;
        rows.iter().map(|row| Ok((row.get("task")?, ConcurrencyGroup::from_number(row.get("line")?)))).collect()
    }
}
