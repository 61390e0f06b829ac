//! `sqlstamp_deadlines`: the deadline monitor's cursor for each task that has a `deadline`.

use jiff::Timestamp;

use super::backend::{Row, values};
use super::transaction::{Transaction, to_batch};
use crate::error::Result;
use crate::model::DeadlineCursor;

fn decode_deadline_cursor(row: &Row) -> Result<(String, DeadlineCursor)> {
    let cursor = DeadlineCursor {
        schedule: row.get("schedule")?,
        checked_until: row.get_timestamp("checked_to")?,
        due_at: row.get_timestamp("due_at")?,
    };
    Ok((row.get("task")?, cursor))
}

impl Transaction {
    /// Returns the cursors that are due at `time` with their task keys, earliest first.
    pub async fn list_due_deadline_cursors(
        &mut self,
        time: Timestamp,
        limit: usize,
    ) -> Result<Vec<(String, DeadlineCursor)>> {
        let sql = "select task, schedule, checked_to, due_at from sqlstamp_deadlines
            where project = $1 and due_at <= $2 order by due_at limit $3";
        self.query_rows(sql, values![time, limit]).await?.iter().map(decode_deadline_cursor).collect()
    }

    pub async fn set_deadline_cursors(&mut self, cursors: &[(String, DeadlineCursor)]) -> Result<()> {
        let batch = cursors
            .iter()
            .map(|(task, cursor)| values![&**task, &*cursor.schedule, cursor.checked_until, cursor.due_at]);
        let sql = "insert into sqlstamp_deadlines select $1, task, schedule, checked_to, due_at from batch where true
            on conflict (project, task) do update
            set schedule = excluded.schedule, checked_to = excluded.checked_to, due_at = excluded.due_at";
        self.execute_batch("task, schedule, checked_to, due_at", batch.collect(), sql, values![]).await
    }

    /// Sets every cursor that is ahead of `now` back to `now`.
    pub async fn rewind_deadline_cursors(&mut self, now: Timestamp) -> Result<()> {
        let sql = "update sqlstamp_deadlines set checked_to = $2, due_at = $2 where project = $1 and checked_to > $2";
        self.execute(sql, values![now]).await
    }

    pub async fn delete_deadline_cursors(&mut self, tasks: Vec<&str>) -> Result<()> {
        let sql = "delete from sqlstamp_deadlines where project = $1 and task in (select task from batch)";
        self.execute_batch("task", to_batch(tasks), sql, values![]).await
    }
}
