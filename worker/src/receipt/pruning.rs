//! Deletes expired receipts.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::log_entry::LogEntry;
use super::table::ReceiptTable;
use super::wait_list_store::{RETENTION, WAIT_LIST_PROJECT};
use crate::cancellation::Cancellation;
use crate::driver::{DbError, DbErrorKind, ReceiptStorage};
use crate::error::RunError;
use crate::pool::{Datasource, PooledSession};

const PRUNE_INTERVAL: Duration = Duration::from_secs(6 * 3600);
const MAX_PRUNE_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Default)]
struct PruneSchedule {
    last_started_at: Mutex<Option<Instant>>,
}

impl PruneSchedule {
    /// Returns true at most once per [`PRUNE_INTERVAL`].
    fn try_start(&self) -> bool {
        let mut last_started_at = self.last_started_at.lock();
        let is_due = last_started_at.is_none_or(|started_at| started_at.elapsed() > PRUNE_INTERVAL);
        if is_due {
            *last_started_at = Some(Instant::now());
        }
        is_due
    }
}

/// Prunes `datasource` if [`PRUNE_INTERVAL`] has passed. Skips a datasource whose receipts this process has not used.
pub async fn prune_if_due(datasource: &Datasource, timeout: Duration) -> Result<(), RunError> {
    let Some(table) = ReceiptTable::get_cached(datasource) else { return Ok(()) };
    if !datasource.extension::<PruneSchedule>().try_start() {
        return Ok(());
    }
    let cancellation = Cancellation::with_timeout(timeout.min(MAX_PRUNE_TIMEOUT));
    let mut session = datasource.acquire_session(&cancellation).await?;
    let outcome = cancellation.run_until_cancelled(prune_expired(&mut session, &table)).await;
    match session.finish(outcome).await? {
        Err(error) if error.kind != DbErrorKind::MissingTable => Err(datasource.add_error_context(error)),
        _ => Ok(()),
    }
}

async fn prune_expired(session: &mut PooledSession<'_>, table: &ReceiptTable) -> Result<(), DbError> {
    let now = shared::clock::now().as_second();
    match table.driver.receipt_storage() {
        ReceiptStorage::Table(dialect_sql) => {
            let (project, limit_clause) = (&session.datasource.settings.name, dialect_sql.prune_limit_clause());
            prune_rows(session, table, project, limit_clause, now).await?;
            prune_rows(session, table, WAIT_LIST_PROJECT, limit_clause, now - RETENTION.as_secs() as i64).await
        }
        ReceiptStorage::Log(store) => {
            let parse_expiry = |text: &str| Some(LogEntry::parse(text, None)?.expires_at);
            store.prune_records(&mut **session, &table.name, now, parse_expiry).await
        }
    }
}

/// Pages through the primary key. An index on `expires_at` would slow down every run, and a `DELETE` that scans the
/// table would lock the rows that it passes.
async fn prune_rows(
    session: &mut PooledSession<'_>,
    table: &ReceiptTable,
    project: &str,
    limit_clause: &str,
    now: i64,
) -> Result<(), DbError> {
    let from_expired = format!("FROM {} WHERE name = '{project}' AND expires_at < {now}", table.name);
    let mut cursor_condition = String::new();
    loop {
        let select = format!("SELECT run_id {from_expired}{cursor_condition} ORDER BY run_id {limit_clause}");
        let rows = session.query_rows(&select).await?;
        let ids: Vec<_> = rows.iter().flatten().flatten().map(|id| table.driver.quote_literal(id)).collect();
        let Some(last_id) = ids.last() else { return Ok(()) };
        cursor_condition = format!(" AND run_id > {last_id}");
        session.execute_and_commit(&format!("DELETE {from_expired} AND run_id IN ({})", ids.join(","))).await?;
    }
}
