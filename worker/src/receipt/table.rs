//! Locates a datasource's receipt table, and builds the SQL that reads and writes its rows.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use itertools::Itertools;
use parking_lot::Mutex;
use shared::protocol::report::RunResult;

use super::receipt::Receipt;
use super::records::{ReceiptMetadata, decode_result, encode_result, parse_work_hash};
use super::state::{ReceiptState, StartedReceipt};
use crate::driver::{DbError, Driver, RECEIPT_TABLE_NAME, ReceiptStorage, ReceiptTableSql};
use crate::pool::{Datasource, PooledSession};

/// The `rows_affected` with which a receipt is inserted. Most writes affect one row, and then need no `UPDATE`.
pub(super) const ESTIMATED_ROWS_AFFECTED: u64 = 1;

#[derive(Default)]
struct ReceiptTableCache(Mutex<Option<Arc<ReceiptTable>>>);

/// The receipt table of one datasource. The methods that address rows apply only to [`ReceiptStorage::Table`].
pub struct ReceiptTable {
    /// Qualified, so that no `SET` or `USE` in a script changes which table it refers to.
    pub(super) name: String,
    pub(super) driver: &'static dyn Driver,
    /// Set once a probe has shown that the table keeps its guarantee. Sessions do not wait for each other's probe, since
    /// one that waits may hold a lock that the probe needs.
    pub(super) is_verified: AtomicBool,
}

impl ReceiptTable {
    /// Returns the receipt table of the session's datasource. Call it before any user statement has run in `session`,
    /// because the first call qualifies the name with the session's current schema.
    pub async fn resolve(session: &mut PooledSession<'_>) -> Result<Arc<Self>, DbError> {
        if let Some(table) = Self::get_cached(session.datasource) {
            return Ok(table);
        }
        let name = session.qualify_table_name(RECEIPT_TABLE_NAME).await?;
        let table = Arc::new(Self { name, driver: session.driver(), is_verified: AtomicBool::new(false) });
        *session.datasource.extension::<ReceiptTableCache>().0.lock() = Some(table.clone());
        Ok(table)
    }

    /// Returns `None` if this process has not accessed receipts in `datasource`.
    pub(super) fn get_cached(datasource: &Datasource) -> Option<Arc<Self>> {
        datasource.extension::<ReceiptTableCache>().0.lock().clone()
    }

    pub(super) fn clear_cache(datasource: &Datasource) {
        datasource.extension::<ReceiptTableCache>().0.lock().take();
    }

    /// Returns the dialect-specific SQL fragments; `None` if receipts are stored in an append-only log.
    pub fn dialect_sql(&self) -> Option<&'static dyn ReceiptTableSql> {
        match self.driver.receipt_storage() {
            ReceiptStorage::Table(dialect_sql) => Some(dialect_sql),
            ReceiptStorage::Log(_) => None,
        }
    }

    /// Waits for the receipt's session lock. Sets an idle timeout first, so that the server releases the lock if the
    /// worker fails without closing the connection.
    pub(super) async fn lock_receipt(
        &self,
        session: &mut PooledSession<'_>,
        receipt: &Receipt<'_>,
    ) -> Result<(), DbError> {
        let idle_timeout = receipt.idle_timeout_seconds;
        if let Some(statement) =
            idle_timeout.and_then(|seconds| self.dialect_sql()?.build_session_idle_timeout(seconds))
        {
            session.execute(&statement).await?;
        }
        session.acquire_lock(receipt.compute_lock_key()).await
    }

    pub(super) async fn read_state(
        &self,
        session: &mut PooledSession<'_>,
        receipt: &Receipt<'_>,
    ) -> Result<ReceiptState, DbError> {
        let (table, key) = (&self.name, self.build_key_condition(receipt));
        let select = format!("SELECT work_hash, round, steps, rows_affected, result FROM {table} WHERE {key}");
        let row = session.query_first_row(&select).await?;
        let Some([work_hash, redrive_count, completed_statements, rows_affected, result]) = row.as_deref() else {
            return Ok(ReceiptState::Absent);
        };
        let work_hash = parse_work_hash(work_hash.as_deref().unwrap_or_default());
        let metadata = ReceiptMetadata::decode(result.as_deref());
        let parse_count = |cell: &Option<String>| cell.as_deref().and_then(|text| text.parse::<u64>().ok());
        let rows_affected = parse_count(rows_affected).unwrap_or(0);
        Ok(match parse_count(completed_statements) {
            Some(completed_statements) => receipt.evaluate_started(StartedReceipt {
                work_hash,
                metadata,
                token: rows_affected,
                redrive_count: parse_count(redrive_count).unwrap_or(0) as u32,
                completed_statements: completed_statements as usize,
            }),
            None => receipt.evaluate_completed(work_hash, &metadata, decode_result(rows_affected, result.as_deref())),
        })
    }

    /// Builds the query for those of `keys` that are completed.
    pub(super) fn build_select_completed(&self, project: &str, keys: &[&str]) -> String {
        let (table, keys) = (&self.name, keys.iter().map(|key| self.driver.quote_literal(key)).join(","));
        format!("SELECT run_id FROM {table} WHERE name = '{project}' AND steps IS NULL AND run_id IN ({keys})")
    }

    /// Builds the `INSERT` of completed receipts, which are given in order of execution. Each is paired with an estimate
    /// of its rows affected; a correct estimate saves an `UPDATE`.
    pub fn build_insert<'a>(&self, receipts: impl IntoIterator<Item = (&'a Receipt<'a>, u64)>) -> String {
        let rows =
            receipts.into_iter().map(|(receipt, estimate)| (receipt, estimate, receipt.build_metadata().encode()));
        let mut rows = rows.collect_vec();
        // Sorted by id, so that two groups with common members cannot deadlock on their receipts.
        rows.sort_unstable_by(|(left, ..), (right, ..)| left.id().cmp(right.id()));
        let has_metadata = rows.iter().any(|(_, _, json)| json.is_some());
        let (table, result_column) = (&self.name, if has_metadata { ", result" } else { "" });
        let mut sql =
            format!("INSERT INTO {table} (name, run_id, work_hash, expires_at, rows_affected{result_column}) VALUES ");
        let mut idle_timeout = None;
        for (receipt, estimated_rows_affected, json) in rows {
            idle_timeout = idle_timeout.max(receipt.idle_timeout_seconds);
            let _ = write!(sql, "({},{estimated_rows_affected}", self.format_values(receipt));
            if has_metadata {
                let _ = write!(sql, ",{}", self.format_json(json));
            }
            sql.push_str("),");
        }
        sql.pop();
        // Without the timeout, a worker that fails without closing its connection would block every redelivery.
        if let Some(statement) =
            idle_timeout.and_then(|seconds| self.dialect_sql()?.build_transaction_idle_timeout(seconds))
        {
            sql.push(';');
            sql.push_str(&statement);
        }
        sql
    }

    /// Builds the `INSERT` of a started receipt. Until it is completed, the `rows_affected` column stores the `token`
    /// of the attempt that owns the claim.
    pub(super) fn build_insert_started(&self, receipt: &Receipt, started: &StartedReceipt) -> String {
        let (table, values, json) =
            (&self.name, self.format_values(receipt), self.format_json(started.metadata.encode()));
        let columns = "name, run_id, work_hash, expires_at, rows_affected, round, steps, result";
        format!(
            "INSERT INTO {table} ({columns}) VALUES ({values},{},{},0,{json})",
            started.token, started.redrive_count
        )
    }

    /// Builds the `UPDATE` that replaces the claim of the attempt with `owner_token` by `started`.
    pub(super) fn build_replace_claim(&self, receipt: &Receipt, owner_token: u64, started: &StartedReceipt) -> String {
        let StartedReceipt { work_hash, metadata, token, redrive_count, completed_statements } = started;
        let assignments = format!("rows_affected = {token}, round = {redrive_count}, steps = {completed_statements}");
        self.build_update_claim(receipt, owner_token, *work_hash, metadata, &assignments)
    }

    /// Builds the `UPDATE` that makes the claim of the attempt with `owner_token` equal to a newly inserted `receipt`.
    pub(super) fn build_complete_claim(&self, receipt: &Receipt, owner_token: u64) -> String {
        let assignments = format!("rows_affected = {ESTIMATED_ROWS_AFFECTED}, steps = NULL");
        self.build_update_claim(receipt, owner_token, receipt.work_hash, &receipt.build_metadata(), &assignments)
    }

    fn build_update_claim(
        &self,
        receipt: &Receipt,
        owner_token: u64,
        work_hash: u128,
        metadata: &ReceiptMetadata,
        assignments: &str,
    ) -> String {
        let (table, json, expires_at) = (&self.name, self.format_json(metadata.encode()), receipt.expires_at);
        format!(
            "UPDATE {table} SET {assignments}, work_hash = '{work_hash:032x}', result = {json}, \
             expires_at = CASE WHEN expires_at < {expires_at} THEN {expires_at} ELSE expires_at END WHERE {}",
            self.build_claim_condition(receipt, owner_token)
        )
    }

    pub(super) fn build_update_progress(&self, receipt: &Receipt, token: u64, completed_statements: usize) -> String {
        let (table, claim) = (&self.name, self.build_claim_condition(receipt, token));
        format!("UPDATE {table} SET steps = {completed_statements} WHERE {claim}")
    }

    pub fn build_update_completed(&self, receipt: &Receipt, result: &RunResult) -> String {
        let json = self.format_json(encode_result(result, &receipt.build_metadata()));
        let (table, rows_affected, key) = (&self.name, result.rows_affected, self.build_key_condition(receipt));
        format!("UPDATE {table} SET steps = NULL, rows_affected = {rows_affected}, result = {json} WHERE {key}")
    }

    /// `receipts` must be non-empty and belong to one project.
    pub fn build_update_rows_affected(&self, receipts: &[&Receipt], rows_affected: u64) -> String {
        let ids = receipts.iter().map(|receipt| self.driver.quote_literal(receipt.id())).join(",");
        let (table, project) = (&self.name, receipts[0].project);
        format!("UPDATE {table} SET rows_affected = {rows_affected} WHERE name = '{project}' AND run_id IN ({ids})")
    }

    /// Builds the `DELETE` of a started receipt. It matches no row if an attempt with another `token` owns the claim.
    pub(super) fn build_delete_started(&self, receipt: &Receipt, token: u64) -> String {
        format!("DELETE FROM {} WHERE {}", self.name, self.build_claim_condition(receipt, token))
    }

    fn format_json(&self, json: Option<String>) -> String {
        json.map_or("NULL".into(), |json| self.driver.quote_literal(&json))
    }

    fn build_claim_condition(&self, receipt: &Receipt, token: u64) -> String {
        format!("{} AND steps IS NOT NULL AND rows_affected = {token}", self.build_key_condition(receipt))
    }

    /// A valid project name contains no character that needs escaping.
    fn format_values(&self, receipt: &Receipt) -> String {
        let Receipt { project, work_hash, expires_at, .. } = receipt;
        format!("'{project}',{},'{work_hash:032x}',{expires_at}", self.driver.quote_literal(receipt.id()))
    }

    fn build_key_condition(&self, receipt: &Receipt) -> String {
        format!("name = '{}' AND run_id = {}", receipt.project, self.driver.quote_literal(receipt.id()))
    }
}
