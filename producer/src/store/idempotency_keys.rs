//! `sqlstamp_requests`: idempotency records, keyed by the result of `hash_idempotency_key`.

use std::collections::HashSet;

use jiff::Timestamp;

use super::backend::values;
use super::records::{decode_idempotency_record, encode_idempotency_record};
use super::transaction::{Transaction, to_batch};
use crate::error::Result;
use crate::model::IdempotencyRecord;

impl Transaction {
    pub async fn get_idempotency_record(&mut self, key_hash: &str) -> Result<Option<IdempotencyRecord>> {
        let sql = "select request from sqlstamp_requests where project = $1 and request_key = $2";
        let rows = self.query_rows(sql, values![key_hash]).await?;
        rows.first().map(|row| decode_idempotency_record(row.get("request")?)).transpose()
    }

    /// Returns those of `key_hashes` that have a record.
    pub async fn find_used_idempotency_keys(&mut self, key_hashes: Vec<&str>) -> Result<HashSet<String>> {
        let sql =
            "select key_hash from batch cross join sqlstamp_requests where request_key = key_hash and project = $1";
        let rows = self.query_batch("key_hash", to_batch(key_hashes), sql, values![]).await?;
        rows.iter().map(|row| row.get("key_hash")).collect()
    }

    pub async fn insert_idempotency_records(
        &mut self,
        records: Vec<(String, IdempotencyRecord)>,
        now: Timestamp,
    ) -> Result<()> {
        let batch = records.into_iter().map(|(key_hash, record)| values![key_hash, encode_idempotency_record(record)]);
        let sql = "insert into sqlstamp_requests select $1, request_key, request, $2 from batch";
        self.execute_batch("request_key, request", batch.collect(), sql, values![now]).await
    }

    pub async fn prune_idempotency_records(&mut self, cutoff: Timestamp) -> Result<()> {
        self.execute("delete from sqlstamp_requests where project = $1 and created_at < $2", values![cutoff]).await
    }
}
