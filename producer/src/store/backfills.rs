//! `sqlstamp_backfills`. A backfill's number is the concurrency group of its runs.

use std::collections::HashMap;

use super::backend::{Row, values};
use super::transaction::Transaction;
use crate::error::{Error, Result};
use crate::model::{Backfill, ConcurrencyGroup, StateCounts};

fn decode_backfill(row: &Row) -> Result<Backfill> {
    Ok(Backfill {
        number: row.get("number")?,
        task: row.get("task")?,
        other_tasks: row.get::<&str>("other_tasks")?.split_whitespace().map(str::to_owned).collect(),
        from: row.get_timestamp("first_instant")?,
        to: row.get_timestamp("last_instant")?,
        parallel: row.get("max_parallel")?,
        created_at: row.get_timestamp("created_at")?,
        runs: StateCounts::default(),
    })
}

impl Transaction {
    /// Stores `backfill` under the next number, and returns that number.
    pub async fn insert_backfill(&mut self, backfill: &Backfill) -> Result<i64> {
        let sql = "insert into sqlstamp_backfills
            select $1, coalesce(max(number), 0) + 1, $2, $3, $4, $5, $6, $7 from sqlstamp_backfills where project = $1
            returning number";
        let params = values![
            &*backfill.task,
            backfill.from,
            backfill.to,
            backfill.parallel,
            backfill.created_at,
            backfill.other_tasks.join(" ")
        ];
        self.query_integer(sql, params).await?.ok_or_else(|| Error::internal("inserting a backfill returned no number"))
    }

    pub async fn get_backfill_parallelism(&mut self, number: i64) -> Result<Option<i64>> {
        let sql = "select max_parallel from sqlstamp_backfills where project = $1 and number = $2";
        self.query_integer(sql, values![number]).await
    }

    /// Returns backfills with their run counts, in descending order from `max_number`.
    pub async fn list_backfills(&mut self, max_number: i64, limit: usize) -> Result<Vec<Backfill>> {
        let sql = "select number, task, other_tasks, first_instant, last_instant, max_parallel, created_at
            from sqlstamp_backfills where project = $1 and number <= $2 order by number desc limit $3";
        let rows = self.query_rows(sql, values![max_number, limit]).await?;
        let mut backfills: Vec<Backfill> = rows.iter().map(decode_backfill).collect::<Result<_>>()?;
        let groups = backfills
            .iter()
            .flat_map(|backfill| backfill.iter_tasks().map(|task| (task, ConcurrencyGroup::Backfill(backfill.number))));
        let mut counts_by_number: HashMap<Option<i64>, StateCounts> = HashMap::new();
        for ((_, group), counts) in self.get_group_run_counts(groups.collect()).await? {
            *counts_by_number.entry(group.backfill_number()).or_default() += counts;
        }
        for backfill in &mut backfills {
            backfill.runs = counts_by_number.remove(&Some(backfill.number)).unwrap_or_default();
        }
        Ok(backfills)
    }
}
