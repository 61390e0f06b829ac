//! `sqlstamp_tallies`: run counts by task, concurrency group (the column `line`) and state.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Timestamp;

use super::backend::{Row, values};
use super::transaction::{Transaction, to_batch};
use crate::error::Result;
use crate::model::{ConcurrencyGroup, RunState, StateCounts};

/// Counts by task key and concurrency group.
pub type RunCounts = BTreeMap<(String, ConcurrencyGroup), StateCounts>;

fn decode_run_counts(rows: Vec<Row>) -> Result<RunCounts> {
    let mut counts = RunCounts::new();
    for row in rows {
        let key = (row.get("task")?, ConcurrencyGroup::from_number(row.get("line")?));
        counts.entry(key).or_default()[row.parse::<RunState>("state")?] = row.get("runs")?;
    }
    Ok(counts)
}

impl Transaction {
    /// Returns the nonzero counts of `tasks`, or of all tasks.
    pub async fn get_run_counts(&mut self, tasks: Option<&[&str]>) -> Result<RunCounts> {
        let Some(tasks) = tasks else {
            let sql = "select task, line, state, runs from sqlstamp_tallies where project = $1 and runs <> 0";
            return decode_run_counts(self.query_rows(sql, values![]).await?);
        };
        let sql = "select t.task, line, state, runs from batch cross join sqlstamp_tallies t
            where project = $1 and t.task = batch.task and runs <> 0";
        decode_run_counts(self.query_batch("task", to_batch(tasks.iter().copied()), sql, values![]).await?)
    }

    /// Omits the groups that have no stored counts.
    pub async fn get_group_run_counts(&mut self, groups: Vec<(&str, ConcurrencyGroup)>) -> Result<RunCounts> {
        let batch = groups.into_iter().map(|(task, group)| values![task, group.to_number()]).collect();
        let sql = "select t.task, t.line, state, runs from batch cross join sqlstamp_tallies t
            where project = $1 and t.task = batch.task and t.line = batch.line";
        decode_run_counts(self.query_batch("task, line", batch, sql, values![]).await?)
    }

    /// Writes absolute counts, which is correct only while the project's write lock is held.
    pub async fn set_run_counts(&mut self, counts: Vec<(&str, ConcurrencyGroup, RunState, i64)>) -> Result<()> {
        let batch = counts
            .into_iter()
            .map(|(task, group, state, count)| values![task, group.to_number(), state.as_str(), count]);
        let sql = "insert into sqlstamp_tallies select $1, task, line, state, runs from batch where true
            on conflict (task, project, line, state) do update set runs = excluded.runs";
        self.execute_batch("task, line, state, runs", batch.collect(), sql, values![]).await
    }

    /// Returns those of `tasks` that have counts. Those of scheduled runs stay, as zeros, when the runs are pruned.
    pub async fn find_tasks_that_had_runs(&mut self, tasks: Vec<&str>) -> Result<HashSet<String>> {
        let sql = "select t.task from batch cross join sqlstamp_tallies t where project = $1 and t.task = batch.task";
        self.query_batch("task", to_batch(tasks), sql, values![]).await?.iter().map(|row| row.get("task")).collect()
    }

    /// Returns the keys greater than `after` of the tasks that have runs, sorted.
    pub async fn list_tasks_with_runs(&mut self, after: &str, limit: usize) -> Result<Vec<String>> {
        let sql = "select distinct task from sqlstamp_tallies where task > $2 and project = $1 and runs > 0
            order by task limit $3";
        self.query_rows(sql, values![after, limit]).await?.iter().map(|row| row.get("task")).collect()
    }

    /// Returns, by task, the number of ready scheduled runs plus the queued ones beyond the first. Omits zeros.
    pub async fn get_backlogs(&mut self) -> Result<HashMap<String, i64>> {
        let sql =
            "select task, cast(sum(runs) as bigint) - sum(case when state = 'queued' then 1 else 0 end) as backlog
            from sqlstamp_tallies where project = $1 and line = 0 and runs > 0 and state in ('ready', 'queued')
            group by task";
        let rows = self.query_rows(sql, values![]).await?;
        let mut backlogs: HashMap<String, i64> =
            rows.iter().map(|row| Ok((row.get("task")?, row.get("backlog")?))).collect::<Result<_>>()?;
        backlogs.retain(|_, backlog| *backlog > 0);
        Ok(backlogs)
    }

    /// Deletes the zero counts of backfills, then the backfills created before `cutoff` that have no runs left.
    /// The newest backfill is kept, so that its number is not reused.
    pub async fn prune_run_counts_and_backfills(&mut self, cutoff: Timestamp) -> Result<()> {
        self.execute("delete from sqlstamp_tallies where project = $1 and runs = 0 and line > 0", values![]).await?;
        let sql = "delete from sqlstamp_backfills as b where project = $1 and created_at < $2
            and number < (select max(number) from sqlstamp_backfills where project = $1)
            and number not in (select line from sqlstamp_tallies where project = $1)";
        self.execute(sql, values![cutoff]).await
    }
}
