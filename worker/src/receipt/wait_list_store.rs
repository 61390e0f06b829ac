//! Stores the entries of a wait list next to the receipts: as rows, as log entries, or as the fields of a Redis hash.

use std::time::Duration;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use shared::config::DatasourceType;

use super::log_entry::{LogEntry, LogEntryKind};
use super::provisioning::ensure_receipt_table;
use super::table::ReceiptTable;
use crate::cancellation::Cancellation;
use crate::driver::{DbError, DbErrorKind, LogKey, LogRecord, ReceiptStorage};
use crate::error::RunError;
use crate::pool::{Datasource, PooledSession};

/// The `name` column of entries. It is not a valid project name.
pub(super) const WAIT_LIST_PROJECT: &str = "(waiting)";
/// How long an entry is stored after its expiry.
pub(super) const RETENTION: Duration = Duration::from_secs(3600);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// What one worker is doing with one concurrency key. Workers of other versions read it, so every name is pinned.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct WaitListEntry {
    /// Identifies the worker.
    #[serde(rename = "token")]
    pub token: u64,
    /// Increases with each write, so that a log can be reduced to its latest entries.
    #[serde(rename = "sequence")]
    pub sequence_number: u32,
    /// A lower bound on the positions of the worker's runs; `None` deletes the entry.
    #[serde(rename = "position")]
    pub position: Option<i64>,
    #[serde(rename = "running")]
    pub running_count: u32,
    /// Unix time in seconds.
    #[serde(rename = "expires_at")]
    pub expires_at: i64,
}

/// Writes `own_entry`, if any, and then returns the current entries of the wait list `list_key`.
pub(super) async fn exchange_entries(
    datasource: &Datasource,
    list_key: i64,
    own_entry: Option<WaitListEntry>,
) -> Result<Vec<WaitListEntry>, RunError> {
    let permit = datasource.reserve_connections(1).await;
    let cancellation = Cancellation::with_timeout(REQUEST_TIMEOUT);
    let values = if datasource.get_type()? == DatasourceType::Redis {
        cancellation.run_until_cancelled(exchange_in_redis(datasource, list_key, own_entry)).await??
    } else {
        let mut session = datasource.acquire_session_with_permit(permit, &cancellation).await?;
        let exchange = async {
            match exchange_in_database(&mut session, list_key, own_entry).await {
                Err(error) if error.kind == DbErrorKind::MissingTable => {
                    ensure_receipt_table(&mut session, error).await?;
                    Ok::<_, RunError>(exchange_in_database(&mut session, list_key, own_entry).await?)
                }
                result => Ok(result?),
            }
        };
        let outcome = cancellation.run_until_cancelled(exchange).await;
        session.finish(outcome).await??
    };
    let entries = values.iter().filter_map(|json| serde_json::from_str::<WaitListEntry>(json).ok());
    let latest_entries = entries.into_grouping_map_by(|entry| entry.token).max_by_key(|_, entry| entry.sequence_number);
    Ok(latest_entries.into_values().filter(|entry| entry.position.is_some()).collect())
}

fn encode_entry(entry: &WaitListEntry) -> String {
    serde_json::to_string(entry).expect("an entry contains only numbers")
}

async fn exchange_in_redis(
    datasource: &Datasource,
    list_key: i64,
    own_entry: Option<WaitListEntry>,
) -> Result<Vec<String>, RunError> {
    let mut sink = datasource.connect_redis().await?;
    let hash = sink.build_key("waiting", &format!("{list_key:016x}"));
    if let Some(entry) = own_entry {
        let value = entry.position.map(|_| encode_entry(&entry));
        sink.write_field(&hash, &entry.token.to_string(), value.as_deref(), RETENTION).await?;
    }
    Ok(sink.list_field_values(&hash).await?)
}

async fn exchange_in_database(
    session: &mut PooledSession<'_>,
    list_key: i64,
    own_entry: Option<WaitListEntry>,
) -> Result<Vec<String>, DbError> {
    let table = ReceiptTable::resolve(session).await?;
    let prefix = format!("{list_key:016x}");
    if let ReceiptStorage::Log(store) = table.driver.receipt_storage() {
        let key = LogKey { project: WAIT_LIST_PROJECT, run_id: &prefix, lock_key: list_key };
        if let Some(entry @ WaitListEntry { token, sequence_number, expires_at, .. }) = own_entry {
            // The text has the format of a receipt's entry, from which pruning reads the expiry.
            let text = LogEntry::new(token, sequence_number, 0, expires_at, LogEntryKind::Progress(0)).format_text();
            let record = LogRecord { entry: text, result: Some(encode_entry(&entry)) };
            store.append_record(&mut **session, &table.name, key, record, expires_at).await?;
        }
        let records = store.read_records(&mut **session, &table.name, key).await?;
        return Ok(records.into_iter().filter_map(|record| record.result).collect());
    }
    if let Some(entry) = own_entry {
        write_row(session, &table, &format!("{prefix}{:016x}", entry.token), &entry).await?;
    }
    let (first_id, last_id) = (format!("{prefix}{:016x}", u64::MIN), format!("{prefix}{:016x}", u64::MAX));
    let condition = format!("name = '{WAIT_LIST_PROJECT}' AND run_id BETWEEN '{first_id}' AND '{last_id}'");
    let rows = session.query_rows(&format!("SELECT result FROM {} WHERE {condition}", table.name)).await?;
    Ok(rows.into_iter().flatten().flatten().collect())
}

async fn write_row(
    session: &mut PooledSession<'_>,
    table: &ReceiptTable,
    row_id: &str,
    entry: &WaitListEntry,
) -> Result<(), DbError> {
    let (table_name, json, expires_at) = (&table.name, encode_entry(entry), entry.expires_at);
    let key = format!("name = '{WAIT_LIST_PROJECT}' AND run_id = '{row_id}'");
    if entry.position.is_none() {
        return session.execute_and_commit(&format!("DELETE FROM {table_name} WHERE {key}")).await;
    }
    if entry.sequence_number == 0 {
        let values = format!("'{WAIT_LIST_PROJECT}', '{row_id}', '-', {expires_at}, '{json}'");
        let insert =
            format!("INSERT INTO {table_name} (name, run_id, work_hash, expires_at, result) VALUES ({values})");
        match session.execute_and_commit(&insert).await {
            Err(error) if error.kind == DbErrorKind::DuplicateKey => {}
            result => return result,
        }
    }
    session
        .execute_and_commit(&format!(
            "UPDATE {table_name} SET expires_at = {expires_at}, result = '{json}' WHERE {key}"
        ))
        .await
}
