//! `sqlstamp_dead` and `sqlstamp_causes`: the index of dead runs by error fingerprint (the column `cause`), and their
//! counts. The counts are maintained incrementally, so that no query has to count runs.

use std::collections::BTreeMap;

use super::backend::values;
use super::run_row::{RUN_COLUMNS, decode_run};
use super::transaction::{Transaction, to_batch};
use crate::error::Result;
use crate::model::{Run, RunState, compute_error_fingerprint};

/// As a fingerprint or a task key, matches all.
pub const WILDCARD: &str = "";

impl Transaction {
    /// Removes those of `previous_runs` that are stored as dead, then adds those of `current_runs` that are dead.
    pub(super) async fn update_dead_run_index(&mut self, previous_runs: &[Run], current_runs: &[Run]) -> Result<()> {
        let mut deltas: BTreeMap<(String, String), i64> = BTreeMap::new();
        let mut add_delta = |fingerprint: &str, task: &str, delta| {
            for key in [(fingerprint, task), (fingerprint, WILDCARD), (WILDCARD, task), (WILDCARD, WILDCARD)] {
                *deltas.entry((key.0.to_owned(), key.1.to_owned())).or_default() += delta;
            }
        };
        let removed_runs = previous_runs.iter().filter(|run| run.stored_state == Some(RunState::Dead));
        let batch = to_batch(removed_runs.map(|run| run.sequence_number));
        let sql = "delete from sqlstamp_dead where seq in (select seq from batch) returning cause, task";
        for row in self.query_batch("seq", batch, sql, values![]).await? {
            add_delta(row.get("cause")?, row.get("task")?, -1);
        }
        let mut batch = Vec::new();
        for run in current_runs.iter().filter(|run| run.state == RunState::Dead) {
            let fingerprint = compute_error_fingerprint(run.events.last_error().unwrap_or_default());
            add_delta(&fingerprint, &run.task, 1);
            batch.push(values![run.sequence_number, fingerprint, &*run.task]);
        }
        let sql = "insert into sqlstamp_dead select seq, $1, cause, task from batch";
        self.execute_batch("seq, cause, task", batch, sql, values![]).await?;
        self.apply_dead_count_deltas(deltas).await
    }

    /// Adds `deltas`, keyed by fingerprint and task, and deletes the counts that reach zero.
    async fn apply_dead_count_deltas(&mut self, deltas: BTreeMap<(String, String), i64>) -> Result<()> {
        let batch = deltas.into_iter().map(|((fingerprint, task), delta)| values![fingerprint, task, delta]).collect();
        let sql = "insert into sqlstamp_causes select $1, cause, task, runs from batch where true
            on conflict (project, cause, task) do update set runs = sqlstamp_causes.runs + excluded.runs
            returning cause, task, runs";
        let mut zero_counts = Vec::new();
        for row in self.query_batch("cause, task, runs", batch, sql, values![]).await? {
            if row.get::<i64>("runs")? == 0 {
                zero_counts.push(values![row.get::<&str>("cause")?, row.get::<&str>("task")?]);
            }
        }
        let sql = "delete from sqlstamp_causes where (project, cause, task) in (select $1, cause, task from batch)";
        self.execute_batch("cause, task", zero_counts, sql, values![]).await
    }

    pub async fn count_dead_runs(&mut self, fingerprint: &str, task: &str) -> Result<i64> {
        let sql = "select runs from sqlstamp_causes where project = $1 and cause = $2 and task = $3";
        Ok(self.query_integer(sql, values![fingerprint, task]).await?.unwrap_or(0))
    }

    /// Returns fingerprints with their dead run counts, largest count first.
    pub async fn list_error_groups(&mut self, task: &str, limit: usize) -> Result<Vec<(String, i64)>> {
        let sql = "select cause, runs from sqlstamp_causes where project = $1 and task = $2 and cause <> ''
            order by runs desc, cause desc limit $3";
        let rows = self.query_rows(sql, values![task, limit]).await?;
        rows.iter().map(|row| Ok((row.get("cause")?, row.get("runs")?))).collect()
    }

    pub async fn count_dead_runs_by_task(&mut self, fingerprint: &str) -> Result<Vec<(String, i64)>> {
        let sql = "select task, runs from sqlstamp_causes where project = $1 and cause = $2 and task <> ''";
        let rows = self.query_rows(sql, values![fingerprint]).await?;
        rows.iter().map(|row| Ok((row.get("task")?, row.get("runs")?))).collect()
    }

    /// Returns dead runs in descending order of sequence number.
    pub async fn list_dead_runs(
        &mut self,
        fingerprint: &str,
        task: &str,
        before_sequence_number: i64,
        limit: usize,
    ) -> Result<Vec<Run>> {
        let (mut params, mut filters) = (values![before_sequence_number, limit], String::new());
        for (column, value) in [("cause", fingerprint), ("task", task)] {
            if value != WILDCARD {
                params.push(value.into());
                filters += &format!(" and d.{column} = ${}", params.len() + 1);
            }
        }
        let sql = format!(
            "select {RUN_COLUMNS} from sqlstamp_dead d cross join sqlstamp_runs r
            where d.project = $1 and d.seq < $2 {filters} and r.seq = d.seq order by d.seq desc limit $3"
        );
        self.query_rows(&sql, params).await?.iter().map(decode_run).collect()
    }
}
