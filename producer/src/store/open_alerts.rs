//! `sqlstamp_troubles`: the tasks that raised an alert and have not recovered.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use super::backend::values;
use super::transaction::{Transaction, to_batch};
use crate::error::Result;

/// A task can have one open alert of each kind. The discriminant is the value of the column `is_behind`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OpenAlertKind {
    /// A run is dead, was skipped, or missed its deadline.
    Failure = 0,
    /// Scheduled runs are accumulating.
    Backlog = 1,
    /// The task's definition has an error.
    Broken = 2,
    /// The schedule cursor is ahead of the clock.
    CursorAhead = 3,
}

impl Transaction {
    /// Returns those of `tasks` that have an open failure alert, each with the scheduled time of its last failure.
    pub async fn get_open_failure_alerts(&mut self, tasks: Vec<&str>) -> Result<HashMap<String, Timestamp>> {
        let sql = "select t.task, instant from batch cross join sqlstamp_troubles t
            where project = $1 and is_behind = 0 and t.task = batch.task";
        let rows = self.query_batch("task", to_batch(tasks), sql, values![]).await?;
        rows.iter().map(|row| Ok((row.get("task")?, row.get_timestamp("instant")?))).collect()
    }

    /// Returns the keys of the tasks that have an open alert of `kind`.
    pub async fn list_open_alerts(&mut self, kind: OpenAlertKind) -> Result<HashSet<String>> {
        let sql = "select task from sqlstamp_troubles where project = $1 and is_behind = $2";
        self.query_rows(sql, values![kind as i64]).await?.iter().map(|row| row.get("task")).collect()
    }

    /// Opens an alert for each task in `entries`, or updates the time of its open alert.
    pub async fn open_alerts(&mut self, entries: Vec<(String, Timestamp)>, kind: OpenAlertKind) -> Result<()> {
        let sql = "insert into sqlstamp_troubles select $1, $2, task, instant from batch where true
            on conflict (project, is_behind, task) do update set instant = excluded.instant";
        let batch = entries.into_iter().map(|(task, time)| values![task, time]).collect();
        self.execute_batch("task, instant", batch, sql, values![kind as i64]).await
    }

    pub async fn close_alerts(&mut self, tasks: Vec<&str>, kind: OpenAlertKind) -> Result<()> {
        let sql =
            "delete from sqlstamp_troubles where project = $1 and is_behind = $2 and task in (select task from batch)";
        self.execute_batch("task", to_batch(tasks), sql, values![kind as i64]).await
    }
}
