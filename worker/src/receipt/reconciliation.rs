//! Finds out in batches which runs have a completed receipt. It writes and creates nothing.

use std::collections::HashSet;
use std::time::Duration;

use itertools::Itertools;
use shared::config::DatasourceType;

use super::log_entry::{LogEntry, LogEntryKind};
use super::receipt::compute_lock_key;
use super::table::ReceiptTable;
use crate::cancellation::Cancellation;
use crate::driver::{DbError, DbErrorKind, LogKey, ReceiptStorage};
use crate::error::RunError;
use crate::pool::{Datasource, PooledSession};

/// Oracle's limit on an `IN` list. With keys of the maximum length, it also fits ClickHouse's `max_query_size`.
const KEYS_PER_BATCH: usize = 500;
const BATCH_TIMEOUT: Duration = Duration::from_secs(120);

/// Returns, for each of the receipt `keys`, whether `datasource` stores it as completed.
pub async fn check_receipts(datasource: &Datasource, keys: &[&str]) -> Result<Vec<bool>, RunError> {
    let mut is_completed = Vec::with_capacity(keys.len());
    for batch in keys.chunks(KEYS_PER_BATCH) {
        let cancellation = Cancellation::with_timeout(BATCH_TIMEOUT);
        let result = if datasource.get_type()? == DatasourceType::Redis {
            let mut sink = datasource.connect_redis().await?;
            let redis_keys = batch.iter().map(|key| sink.build_key("receipt", key)).collect_vec();
            let values = cancellation.run_until_cancelled(sink.get_values(&redis_keys)).await?;
            values.map(|values| values.iter().map(Option::is_some).collect())
        } else {
            let mut session = datasource.acquire_session(&cancellation).await?;
            let outcome = cancellation.run_until_cancelled(check_batch(&mut session, batch)).await;
            session.finish(outcome).await?
        };
        is_completed.extend(match result {
            Err(error) if error.kind == DbErrorKind::MissingTable => vec![false; batch.len()],
            result => result.map_err(|error| datasource.add_error_context(error))?,
        });
    }
    Ok(is_completed)
}

async fn check_batch(session: &mut PooledSession<'_>, keys: &[&str]) -> Result<Vec<bool>, DbError> {
    let table = ReceiptTable::resolve(session).await?;
    let datasource = session.datasource;
    let project = datasource.settings.name.as_str();
    match table.driver.receipt_storage() {
        ReceiptStorage::Table(_) => {
            let rows = session.query_rows(&table.build_select_completed(project, keys)).await?;
            let completed_keys: HashSet<String> = rows.into_iter().flatten().flatten().collect();
            Ok(keys.iter().map(|key| completed_keys.contains(*key)).collect())
        }
        ReceiptStorage::Log(store) => {
            let log_keys =
                keys.iter().map(|&run_id| LogKey { project, run_id, lock_key: compute_lock_key(project, run_id) });
            let is_completion = |text: &String| {
                LogEntry::parse(text, None).is_some_and(|entry| matches!(entry.kind, LogEntryKind::Completed(_)))
            };
            let entries_by_key = store.read_entries(&mut **session, &table.name, &log_keys.collect_vec()).await?;
            Ok(entries_by_key.iter().map(|entries| entries.iter().any(is_completion)).collect())
        }
    }
}
