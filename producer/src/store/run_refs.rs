//! Queries on `sqlstamp_runs` that skip the `detail` column, for views that show many runs.

use jiff::Timestamp;

use super::backend::{Row, values};
use super::transaction::Transaction;
use crate::error::Result;
use crate::model::{RunRef, RunState};

const RUN_REF_COLUMNS: &str = "r.id, r.instant, r.state, r.seq, r.outdated_round, r.ended_at, r.receipt_id";

fn decode_run_ref(row: &Row) -> Result<RunRef> {
    Ok(RunRef {
        id: row.get("id")?,
        scheduled_for: row.get_timestamp("instant")?,
        state: row.parse("state")?,
        is_stale: row.get::<&str>("state")? == RunState::Succeeded.as_str()
            && row.get::<Option<i64>>("outdated_round")?.is_some(),
        sequence_number: row.get("seq")?,
        ended_at: row.get_optional_timestamp("ended_at")?,
        receipt_id: row.get("receipt_id")?,
    })
}

impl Transaction {
    /// Returns the `count` latest runs of each of `tasks`, unordered, each with its task's index in `tasks`.
    pub async fn list_recent_run_refs(&mut self, tasks: &[&str], count: usize) -> Result<Vec<(usize, RunRef)>> {
        let is_recent = self.build_recent_run_condition(count);
        let sql =
            format!("select {RUN_REF_COLUMNS}, task_index from batch cross join sqlstamp_runs r where {is_recent}");
        let batch = tasks.iter().enumerate().map(|(index, task)| values![index, *task]).collect();
        let rows = self.query_batch("task_index, task", batch, &sql, values![]).await?;
        rows.iter().map(|row| Ok((row.get::<i64>("task_index")? as usize, decode_run_ref(row)?))).collect()
    }

    /// Returns the task's runs in the interval [`from`, `to`), latest scheduled time first.
    pub async fn list_run_refs(
        &mut self,
        task: &str,
        from: Timestamp,
        to: Timestamp,
        limit: usize,
    ) -> Result<Vec<RunRef>> {
        let sql = format!(
            "select {RUN_REF_COLUMNS} from sqlstamp_runs r
            where task = $2 and project = $1 and instant >= $3 and instant < $4
            order by instant desc, seq desc limit $5"
        );
        self.query_rows(&sql, values![task, from, to, limit]).await?.iter().map(decode_run_ref).collect()
    }

    /// Returns the task's `limit` latest distinct scheduled times up to and including `until`, in ascending order.
    pub async fn list_latest_scheduled_times(
        &mut self,
        task: &str,
        until: Timestamp,
        limit: usize,
    ) -> Result<Vec<Timestamp>> {
        let sql = "select distinct instant from sqlstamp_runs
            where task = $2 and project = $1 and instant <= $3 order by instant desc limit $4";
        let rows = self.query_rows(sql, values![task, until, limit]).await?;
        rows.iter().rev().map(|row| row.get_timestamp("instant")).collect()
    }

    /// Returns the newest run at the task's first scheduled time at or after `from`.
    pub async fn find_first_run_ref(&mut self, task: &str, from: Timestamp) -> Result<Option<RunRef>> {
        let sql = format!(
            "select {RUN_REF_COLUMNS} from sqlstamp_runs r where task = $2 and project = $1 and instant = (
                select instant from sqlstamp_runs where task = $2 and project = $1 and instant >= $3
                order by instant limit 1)
            order by seq desc limit 1"
        );
        self.query_rows(&sql, values![task, from]).await?.first().map(decode_run_ref).transpose()
    }
}
