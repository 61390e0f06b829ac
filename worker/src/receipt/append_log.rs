//! Receipts in databases without transactions, unique keys or updates, where each attempt only appends entries.

use std::time::Duration;

use shared::protocol::message::LIFETIME;
use shared::protocol::report::RunResult;

use super::log_entry::{LogEntry, LogEntryKind, LogSnapshot};
use super::receipt::Receipt;
use super::records::ReceiptMetadata;
use super::state::{ReceiptState, StartedReceipt};
use super::table::ReceiptTable;
use crate::driver::{DbError, LogKey, ReceiptLogStore};
use crate::pool::PooledSession;

/// A started attempt is considered terminated after this many consecutive polls find no new entry.
const MAX_IDLE_POLLS: u32 = 10;
const POLL_INTERVAL: Duration = Duration::from_millis(300);

/// The log entries of one receipt.
pub(super) struct ReceiptLog<'a> {
    store: &'static dyn ReceiptLogStore,
    table: &'a ReceiptTable,
    receipt: &'a Receipt<'a>,
}

impl<'a> ReceiptLog<'a> {
    pub fn new(store: &'static dyn ReceiptLogStore, table: &'a ReceiptTable, receipt: &'a Receipt<'a>) -> Self {
        Self { store, table, receipt }
    }

    /// Appends an entry for the attempt that `token` identifies.
    pub async fn append_entry(
        &self,
        session: &mut PooledSession<'_>,
        token: u64,
        redrive_count: u32,
        kind: LogEntryKind,
    ) -> Result<(), DbError> {
        let Receipt { work_hash, expires_at, .. } = *self.receipt;
        self.append_record(session, LogEntry::new(token, redrive_count, work_hash, expires_at, kind)).await
    }

    /// Appends the first entry of `attempt`.
    pub async fn append_start(&self, session: &mut PooledSession<'_>, attempt: &StartedReceipt) -> Result<(), DbError> {
        self.append_metadata(session, attempt, attempt.metadata.clone()).await
    }

    /// Records that `attempt` has ended, so that no other run waits for its deadline.
    pub async fn append_stop(&self, session: &mut PooledSession<'_>, attempt: &StartedReceipt) -> Result<(), DbError> {
        self.append_metadata(session, attempt, ReceiptMetadata { deadline: Some(0), ..ReceiptMetadata::default() })
            .await
    }

    async fn append_metadata(
        &self,
        session: &mut PooledSession<'_>,
        &StartedReceipt { token, redrive_count, work_hash, .. }: &StartedReceipt,
        metadata: ReceiptMetadata,
    ) -> Result<(), DbError> {
        let entry = LogEntry::new(token, redrive_count, work_hash, self.receipt.expires_at, LogEntryKind::Progress(0));
        self.append_record(session, LogEntry { metadata, ..entry }).await
    }

    async fn append_record(&self, session: &mut PooledSession<'_>, entry: LogEntry) -> Result<(), DbError> {
        let (table, record) = (&self.table.name, entry.to_record());
        self.store.append_record(&mut **session, table, self.build_key(), record, entry.expires_at).await
    }

    pub async fn read_snapshot(&self, session: &mut PooledSession<'_>) -> Result<LogSnapshot, DbError> {
        let records = self.store.read_records(&mut **session, &self.table.name, self.build_key()).await?;
        let entries = records.iter().map(|record| {
            LogEntry::parse(&record.entry, record.result.as_deref()).ok_or_else(|| {
                DbError::permanent(format_args!("receipt log entry `{}` has an unsupported format", record.entry))
            })
        });
        Ok(LogSnapshot::new(entries.collect::<Result<_, _>>()?))
    }

    /// Polls until no started attempt is still appending entries, and returns the last snapshot. On ClickHouse, each
    /// poll also waits for that attempt's running statement.
    pub async fn wait_until_idle(&self, session: &mut PooledSession<'_>) -> Result<LogSnapshot, DbError> {
        let mut snapshot = self.read_snapshot(session).await?;
        let mut idle_poll_count = 0;
        while idle_poll_count < MAX_IDLE_POLLS
            && matches!(snapshot.compute_state(self.receipt), ReceiptState::Started(_))
        {
            tokio::time::sleep(POLL_INTERVAL).await;
            let latest = self.read_snapshot(session).await?;
            idle_poll_count = if latest.entries().len() == snapshot.entries().len() { idle_poll_count + 1 } else { 0 };
            snapshot = latest;
        }
        Ok(snapshot)
    }

    /// Returns true if only the attempt with `token`, which must have appended an entry, has written since `baseline`
    /// was read.
    pub async fn is_only_writer_since(
        &self,
        session: &mut PooledSession<'_>,
        token: u64,
        baseline: &LogSnapshot,
    ) -> Result<bool, DbError> {
        let snapshot = self.read_snapshot(session).await?;
        if !snapshot.entries().iter().any(|entry| entry.token == token) {
            return Err(DbError::permanent(
                "a receipt log entry is not visible after it was written; \
                 the datasource's `url` must address a single server",
            ));
        }
        let is_in_baseline = |entry: &LogEntry| {
            baseline.entries().iter().any(|earlier| earlier.token == entry.token && earlier.kind == entry.kind)
        };
        Ok(snapshot.entries().iter().all(|entry| entry.token == token || is_in_baseline(entry)))
    }

    fn build_key(&self) -> LogKey<'_> {
        LogKey { project: self.receipt.project, run_id: self.receipt.id(), lock_key: self.receipt.compute_lock_key() }
    }
}

/// Replaces the result that is stored under `marker`. The entry expires once no older run can still be delivered.
pub async fn overwrite_marker(
    session: &mut PooledSession<'_>,
    store: &'static dyn ReceiptLogStore,
    marker: &Receipt<'_>,
    result: RunResult,
) -> Result<(), DbError> {
    let table = ReceiptTable::resolve(session).await?;
    let mut marker = marker.clone();
    marker.expires_at = (shared::clock::now() + LIFETIME).as_second();
    let log = ReceiptLog::new(store, &table, &marker);
    // A marker's entries use `redrive_count` as a sequence number, since the highest one determines the state.
    let sequence_number = log.read_snapshot(session).await?.entries().last().map_or(0, |entry| entry.redrive_count + 1);
    log.append_entry(session, fastrand::u64(..), sequence_number, LogEntryKind::Completed(result)).await
}
