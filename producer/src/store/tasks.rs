//! `sqlstamp_tasks`: each task's schedule cursor, pause, history and watermarks.

use std::collections::HashMap;

use super::backend::{Row, values};
use super::records::{HistoryDecoder, decode_gaps, decode_watermarks, encode_gaps, encode_history, encode_watermarks};
use super::transaction::{Transaction, to_batch};
use crate::error::Result;
use crate::model::{ScheduleCursor, TaskHistory, WatermarksByScope};

const CURSOR_COLUMNS: &str = "fired_to, paused, paused_after, gaps";

fn decode_schedule_cursor(row: &Row) -> Result<(String, ScheduleCursor)> {
    let cursor = ScheduleCursor {
        fired_until: row.get_optional_timestamp("fired_to")?,
        is_paused: row.get::<i64>("paused")? != 0,
        paused_after: row.get_optional_timestamp("paused_after")?,
        ..decode_gaps(row.get("gaps")?)?
    };
    Ok((row.get("task")?, cursor))
}

impl Transaction {
    pub async fn list_schedule_cursors(&mut self) -> Result<HashMap<String, ScheduleCursor>> {
        let sql = format!("select task, {CURSOR_COLUMNS} from sqlstamp_tasks where project = $1");
        self.query_rows(&sql, values![]).await?.iter().map(decode_schedule_cursor).collect()
    }

    /// Omits the tasks that have no row.
    pub async fn get_schedule_cursors(&mut self, tasks: Vec<&str>) -> Result<HashMap<String, ScheduleCursor>> {
        let sql = format!(
            "select t.task, {CURSOR_COLUMNS} from batch cross join sqlstamp_tasks t
            where project = $1 and t.task = batch.task"
        );
        self.query_batch("task", to_batch(tasks), &sql, values![]).await?.iter().map(decode_schedule_cursor).collect()
    }

    pub async fn set_schedule_cursors(&mut self, cursors: &[(String, ScheduleCursor)]) -> Result<()> {
        let encode_cursor = |(task, cursor): &(String, ScheduleCursor)| {
            values![&**task, cursor.fired_until, cursor.is_paused, cursor.paused_after, encode_gaps(cursor)]
        };
        let columns = format!("task, {CURSOR_COLUMNS}");
        let sql = format!(
            "insert into sqlstamp_tasks (project, {columns}) select $1, {columns} from batch where true
            on conflict (task, project) do update set fired_to = excluded.fired_to, paused = excluded.paused,
            paused_after = excluded.paused_after, gaps = excluded.gaps"
        );
        self.execute_batch(&columns, cursors.iter().map(encode_cursor).collect(), &sql, values![]).await
    }

    /// Returns an entry for every task that has a row.
    pub(crate) async fn list_task_histories(&mut self) -> Result<HashMap<String, TaskHistory>> {
        let sql = "select task, history, schedule from sqlstamp_tasks where project = $1";
        let (rows, mut decoder) = (self.query_rows(sql, values![]).await?, HistoryDecoder::default());
        let decode_row = |row: &Row| Ok((row.get("task")?, decoder.decode(row.get("history")?, row.get("schedule")?)?));
        rows.iter().map(decode_row).collect()
    }

    pub(crate) async fn set_task_histories(&mut self, histories: &[(String, TaskHistory)]) -> Result<()> {
        let batch = histories.iter().map(|(task, history)| values![&**task, encode_history(history)]).collect();
        let sql = "insert into sqlstamp_tasks (project, task, history) select $1, task, history from batch where true
            on conflict (task, project) do update set history = excluded.history";
        self.execute_batch("task, history", batch, sql, values![]).await
    }

    pub async fn get_schedule_version(&mut self) -> Result<i64> {
        let sql = "select schedule_version from sqlstamp_projects where project = $1";
        Ok(self.query_integer(sql, values![]).await?.unwrap_or_default())
    }

    /// Makes every scheduler read the histories and cursors again.
    pub async fn increment_schedule_version(&mut self) -> Result<()> {
        let sql = "update sqlstamp_projects set schedule_version = schedule_version + 1 where project = $1";
        self.execute(sql, values![]).await
    }

    pub async fn get_watermarks(&mut self, task: &str) -> Result<WatermarksByScope> {
        let sql = "select watermark from sqlstamp_tasks where project = $1 and task = $2 and watermark is not null";
        let rows = self.query_rows(sql, values![task]).await?;
        rows.first().map_or(Ok(WatermarksByScope::default()), |row| decode_watermarks(row.get("watermark")?))
    }

    pub async fn set_watermarks(&mut self, task: &str, watermarks: &WatermarksByScope) -> Result<()> {
        let sql = "insert into sqlstamp_tasks (project, task, watermark) values ($1, $2, $3)
            on conflict (project, task) do update set watermark = excluded.watermark";
        self.execute(sql, values![task, encode_watermarks(watermarks)]).await
    }
}
