//! `sqlstamp_outbox`: released runs whose publication the broker has not confirmed.

use bytes::Bytes;
use jiff::Timestamp;

use super::backend::values;
use super::run_row::{RUN_COLUMNS, decode_run};
use super::transaction::{Transaction, to_batch};
use crate::error::Result;
use crate::model::Run;

// Values of the column `precedence`. Lower values are published first.
const LIVE_PRECEDENCE: i64 = 0;
const REPAIR_PRECEDENCE: i64 = 1;
const FAILED_PRECEDENCE: i64 = 2;

impl Transaction {
    /// A caller that publishes the runs itself passes `claimed_until`, so that relays skip them until then.
    pub async fn add_to_outbox(&mut self, runs: Vec<&Run>, claimed_until: Option<Timestamp>) -> Result<()> {
        let encode_entry = |run: &Run| {
            let precedence = if run.concurrency_group.is_live() { LIVE_PRECEDENCE } else { REPAIR_PRECEDENCE };
            values![run.sequence_number, precedence, run.body_size]
        };
        let batch = runs.into_iter().map(encode_entry).collect();
        let sql = "insert into sqlstamp_outbox select seq, $1, precedence, size, $2 from batch where true
            on conflict (seq) do update set claimed_until = excluded.claimed_until";
        let claimed_until = claimed_until.unwrap_or(Timestamp::UNIX_EPOCH);
        self.execute_batch("seq, precedence, size", batch, sql, values![claimed_until]).await
    }

    /// Returns the sequence numbers of the next unclaimed entries: at most `limit`, and ending with the entry at which
    /// the total body size reaches `max_bytes`.
    pub async fn list_unclaimed_outbox_entries(
        &mut self,
        now: Timestamp,
        limit: usize,
        max_bytes: usize,
    ) -> Result<Vec<i64>> {
        let sql = "select seq, size from sqlstamp_outbox where project = $1 and claimed_until <= $2
            order by precedence, seq limit $3";
        let (mut sequence_numbers, mut total_bytes) = (Vec::new(), 0);
        for row in self.query_rows(sql, values![now, limit]).await? {
            if total_bytes >= max_bytes {
                break;
            }
            sequence_numbers.push(row.get("seq")?);
            total_bytes += row.get::<i64>("size")? as usize;
        }
        Ok(sequence_numbers)
    }

    pub async fn claim_outbox_entries(&mut self, sequence_numbers: &[i64], claimed_until: Timestamp) -> Result<()> {
        let sql = "update sqlstamp_outbox set claimed_until = $2 where seq in (select seq from batch)";
        self.execute_batch("seq", to_batch(sequence_numbers), sql, values![claimed_until]).await
    }

    /// Extends the claim of the entries whose claim is still `previous`.
    pub async fn renew_outbox_claims(
        &mut self,
        sequence_numbers: &[i64],
        previous: Timestamp,
        claimed_until: Timestamp,
    ) -> Result<()> {
        let sql =
            "update sqlstamp_outbox set claimed_until = $3 where seq in (select seq from batch) and claimed_until = $2";
        self.execute_batch("seq", to_batch(sequence_numbers), sql, values![previous, claimed_until]).await
    }

    pub async fn load_runs_with_bodies(&mut self, sequence_numbers: &[i64]) -> Result<Vec<(Run, Bytes)>> {
        let sql = format!(
            "select {RUN_COLUMNS}, b.body from batch cross join sqlstamp_runs r cross join sqlstamp_bodies b
            where r.seq = batch.seq and b.seq = batch.seq"
        );
        let rows = self.query_batch("seq", to_batch(sequence_numbers), &sql, values![]).await?;
        rows.iter().map(|row| Ok((decode_run(row)?, row.get::<Vec<u8>>("body")?.into()))).collect()
    }

    /// Deletes the entries whose claim is still `claimed_until`. An entry that was added again since then remains.
    pub async fn mark_published(&mut self, sequence_numbers: &[i64], claimed_until: Timestamp) -> Result<()> {
        let sql = "delete from sqlstamp_outbox where seq in (select seq from batch) and claimed_until = $2";
        self.execute_batch("seq", to_batch(sequence_numbers), sql, values![claimed_until]).await
    }

    /// Moves the entries to the end of the outbox, so that a queue that the broker rejects does not block others.
    pub async fn mark_publish_failed(&mut self, sequence_numbers: &[i64], retry_at: Timestamp) -> Result<()> {
        let sql = "update sqlstamp_outbox set claimed_until = $2, precedence = $3 where seq in (select seq from batch)";
        self.execute_batch("seq", to_batch(sequence_numbers), sql, values![retry_at, FAILED_PRECEDENCE]).await
    }

    /// For each of `runs` that is in the outbox, returns its sequence number and whether it has ever been claimed.
    pub async fn find_outbox_entries(&mut self, runs: &[Run]) -> Result<Vec<(i64, bool)>> {
        let sql = "select o.seq, claimed_until from batch cross join sqlstamp_outbox o where o.seq = batch.seq";
        let rows =
            self.query_batch("seq", to_batch(runs.iter().map(|run| run.sequence_number)), sql, values![]).await?;
        rows.iter().map(|row| Ok((row.get("seq")?, row.get::<i64>("claimed_until")? != 0))).collect()
    }

    pub async fn is_outbox_empty(&mut self) -> Result<bool> {
        Ok(self.list_unclaimed_outbox_entries(Timestamp::MAX, 1, 1).await?.is_empty())
    }
}
