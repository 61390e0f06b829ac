//! Queries on `sqlstamp_runs` by ranges of scheduled times.

use std::collections::HashMap;

use jiff::Timestamp;

use super::backend::{Value, values};
use super::run_row::{RUN_COLUMNS, decode_run};
use super::transaction::{Transaction, to_batch};
use crate::error::Result;
use crate::model::{Run, TimeRange};

pub(super) const RANGE_COLUMNS: &str = "range_index, task, first_instant, last_instant";
pub(super) const RANGE_CONDITION: &str =
    "r.task = batch.task and r.project = $1 and r.instant >= batch.first_instant and r.instant <= batch.last_instant";

pub(super) fn encode_ranges(ranges: &[(&str, TimeRange)]) -> Vec<Vec<Value>> {
    ranges.iter().enumerate().map(|(index, (task, range))| values![index, *task, range.first, range.last]).collect()
}

impl Transaction {
    /// Returns the runs of each task in its range, in ascending order of scheduled time and sequence number.
    pub async fn list_runs_in_ranges(&mut self, ranges: &[(&str, TimeRange)]) -> Result<Vec<Vec<Run>>> {
        let sql =
            format!("select {RUN_COLUMNS}, range_index from batch cross join sqlstamp_runs r where {RANGE_CONDITION}");
        let mut runs_by_range = vec![Vec::new(); ranges.len()];
        for row in self.query_batch(RANGE_COLUMNS, encode_ranges(ranges), &sql, values![]).await? {
            runs_by_range[row.get::<i64>("range_index")? as usize].push(decode_run(&row)?);
        }
        for runs in &mut runs_by_range {
            runs.sort_by_key(|run: &Run| (run.scheduled_for, run.sequence_number));
        }
        Ok(runs_by_range)
    }

    /// Returns the scheduled times of the runs of `task` in `ranges`, unordered and possibly repeated.
    pub async fn list_times_in_ranges(&mut self, task: &str, ranges: &[TimeRange]) -> Result<Vec<Timestamp>> {
        let batch = encode_ranges(&Vec::from_iter(ranges.iter().map(|range| (task, *range))));
        let sql = format!("select r.instant from batch cross join sqlstamp_runs r where {RANGE_CONDITION}");
        let rows = self.query_batch(RANGE_COLUMNS, batch, &sql, values![]).await?;
        rows.iter().map(|row| row.get_timestamp("instant")).collect()
    }

    /// Returns the bodies of those of the runs `sequence_numbers` that have one.
    pub async fn list_bodies(&mut self, sequence_numbers: Vec<i64>) -> Result<HashMap<i64, Vec<u8>>> {
        let sql = "select b.seq, body from batch cross join sqlstamp_bodies b where b.seq = batch.seq";
        let rows = self.query_batch("seq", to_batch(sequence_numbers), sql, values![]).await?;
        rows.iter().map(|row| Ok((row.get("seq")?, row.get("body")?))).collect()
    }

    /// Deletes the bodies of the runs `sequence_numbers`, which must never have been released.
    pub async fn delete_bodies(&mut self, sequence_numbers: Vec<i64>) -> Result<()> {
        let sql = "delete from sqlstamp_bodies where seq in (select seq from batch)";
        self.execute_batch("seq", to_batch(sequence_numbers), sql, values![]).await
    }

    /// Returns a number above that of every stored run, and not above that of any later one.
    pub async fn get_next_sequence_number(&mut self) -> Result<i64> {
        let sql = "select next_seq from sqlstamp_projects where project = $1";
        Ok(self.query_integer(sql, values![]).await?.unwrap_or_default())
    }
}
