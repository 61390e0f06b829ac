//! `sqlstamp_undecoded_reports`: reports that this version cannot decode, kept so that a later version can apply them.

use jiff::Timestamp;

use super::backend::values;
use super::transaction::{Transaction, to_batch};
use crate::error::Result;

#[derive(Debug, PartialEq, Eq)]
pub struct UndecodedReport {
    /// Non-negative, and increasing in the order of insertion.
    pub number: i64,
    pub body: Vec<u8>,
}

impl Transaction {
    pub async fn insert_undecoded_reports(&mut self, bodies: &[&[u8]], now: Timestamp) -> Result<()> {
        if bodies.is_empty() {
            return Ok(());
        }
        let first_number = self.allocate_sequence_numbers(bodies.len()).await?;
        let batch = bodies.iter().zip(first_number..).map(|(body, number)| values![number, *body]).collect();
        let sql = "insert into sqlstamp_undecoded_reports select $1, number, $2, body from batch";
        self.execute_batch("number, body", batch, sql, values![now]).await
    }

    /// Returns the first `limit` reports whose number is greater than `after_number`, in the order of insertion.
    pub async fn list_undecoded_reports(&mut self, after_number: i64, limit: usize) -> Result<Vec<UndecodedReport>> {
        let sql = "select number, body from sqlstamp_undecoded_reports where project = $1 and number > $2
            order by number limit $3";
        let rows = self.query_rows(sql, values![after_number, limit]).await?;
        rows.iter().map(|row| Ok(UndecodedReport { number: row.get("number")?, body: row.get("body")? })).collect()
    }

    pub async fn delete_undecoded_reports(&mut self, numbers: &[i64]) -> Result<()> {
        let sql = "delete from sqlstamp_undecoded_reports where project = $1 and number in (select number from batch)";
        self.execute_batch("number", to_batch(numbers), sql, values![]).await
    }

    /// Deletes the reports that were received before `cutoff`, and returns their count.
    pub async fn prune_undecoded_reports(&mut self, cutoff: Timestamp) -> Result<usize> {
        let sql = "delete from sqlstamp_undecoded_reports where project = $1 and received_at < $2 returning 1";
        Ok(self.query_rows(sql, values![cutoff]).await?.len())
    }
}
