//! Work behind a pooler in transaction mode, where each transaction borrows a backend that other clients also use.
//!
//! Every request is sent inside a transaction. The request that begins it resets the backend, and the request that ends
//! it restores the backend's settings, so no state passes between a run and another client in either direction.

use std::pin::pin;
use std::time::Duration;

use futures_util::TryStreamExt;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::sql::build_backend_id_query;
use crate::driver::DbError;
use crate::rate_limited_log::warn_rate_limited;

/// A busy pool may return a client's previous backend by chance, so one round proves nothing.
const PROBE_ROUND_COUNT: usize = 20;
/// A probe blocks if its two clients share a pool of one backend.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

const RESET_SETTINGS: &str = "SET SESSION AUTHORIZATION DEFAULT; RESET ALL";
/// The rest of `DISCARD ALL`, which cannot share a request with `COMMIT`.
const DISCARD_OBJECTS: &str =
    "CLOSE ALL; DEALLOCATE ALL; UNLISTEN *; DISCARD TEMP; DISCARD SEQUENCES; SELECT pg_advisory_unlock_all()";
/// Returns a statement that restores what the pooler and other clients have set. `pg_settings` omits the role.
const SAVE_SETTINGS: &str = "SELECT 'SELECT ' || string_agg(format('set_config(%L, %L, false)', name, setting), ',') \
    FROM (SELECT name, setting FROM pg_catalog.pg_settings WHERE source = 'session' AND name !~ '^transaction_' \
    UNION ALL SELECT 'role', current_setting('role')) settings";

/// The state of a client that has a backend only while a transaction is open.
#[derive(Default)]
pub struct SharedSession {
    backend: Option<BorrowedBackend>,
    /// A transaction is open only to hold locks, in place of a session. The caller's transactions are savepoints in it.
    holds_locks: bool,
    /// The caller has begun a transaction.
    pub is_in_transaction: bool,
}

struct BorrowedBackend {
    id: String,
    restore_settings: String,
}

impl SharedSession {
    /// Identifies the backend, which no other client can use while this returns `Some`.
    pub fn backend_id(&self) -> Option<&str> {
        self.backend.as_ref().map(|backend| &*backend.id)
    }

    /// Begins a transaction that has run no query, in a session to which only the statements `setup` apply.
    pub async fn begin(&mut self, client: &Client, setup: &str) -> Result<(), DbError> {
        self.is_in_transaction = true;
        match self.holds_locks {
            true => Ok(client.batch_execute("SAVEPOINT sqlstamp").await?),
            false => self.borrow_backend(client, setup, "BEGIN").await,
        }
    }

    /// Keeps the backend until [`Self::commit`], so that transaction locks outlast a rollback. Returns false if it was
    /// already kept.
    pub async fn keep_backend(&mut self, client: &Client, setup: &str) -> Result<bool, DbError> {
        if self.backend.is_some() {
            return Ok(false);
        }
        // A stricter level would keep a snapshot that predates the locks.
        self.borrow_backend(client, setup, "BEGIN ISOLATION LEVEL READ COMMITTED").await?;
        self.holds_locks = true;
        Ok(true)
    }

    /// Ends the caller's transaction and keeps its changes. They commit with the locks, if any are held.
    pub async fn finish(&mut self, client: &Client) -> Result<(), DbError> {
        self.end_transaction(client, "RELEASE sqlstamp", "COMMIT").await
    }

    pub async fn rollback(&mut self, client: &Client) -> Result<(), DbError> {
        self.end_transaction(client, "ROLLBACK TO sqlstamp; RELEASE sqlstamp", "ROLLBACK").await
    }

    /// Commits, which also releases the locks.
    pub async fn commit(&mut self, client: &Client) -> Result<(), DbError> {
        self.return_backend(client, "COMMIT").await
    }

    async fn end_transaction(&mut self, client: &Client, savepoint_sql: &str, verb: &str) -> Result<(), DbError> {
        match (std::mem::take(&mut self.is_in_transaction), self.holds_locks) {
            (false, _) => Ok(()),
            (true, true) => Ok(client.batch_execute(savepoint_sql).await?),
            (true, false) => self.return_backend(client, verb).await,
        }
    }

    async fn borrow_backend(&mut self, client: &Client, setup: &str, begin: &str) -> Result<(), DbError> {
        let get_id = build_backend_id_query();
        let sql = format!("BEGIN; {SAVE_SETTINGS}; {RESET_SETTINGS}; {setup}; {get_id}; COMMIT; {begin}");
        let values = query_values(client, &sql).await;
        if let Ok([restore_settings, id]) = values.as_deref() {
            self.backend = Some(BorrowedBackend { id: id.clone(), restore_settings: restore_settings.clone() });
            return Ok(());
        }
        let _ = client.batch_execute("ROLLBACK").await;
        values.and(Err(DbError::permanent("cannot identify the session behind the pooler in pg_stat_activity")))
    }

    /// Runs `verb`, which is `COMMIT` or `ROLLBACK`, and restores the backend before the pooler reassigns it.
    async fn return_backend(&mut self, client: &Client, verb: &str) -> Result<(), DbError> {
        let Some(backend) = std::mem::take(self).backend else { return Ok(()) };
        let sql = format!("{verb}; {RESET_SETTINGS}; {DISCARD_OBJECTS}; {}", backend.restore_settings);
        let mut messages = pin!(client.simple_query_raw(&sql).await?);
        // The first message is the outcome of `verb`, which a later error does not change.
        messages.try_next().await?;
        if let Err(error) = messages.try_for_each(|_| std::future::ready(Ok(()))).await {
            warn_rate_limited("cannot restore a session behind the pooler", &DbError::from(error));
        }
        Ok(())
    }
}

/// Returns whether `client` loses its backend between transactions, or `None` if the pooler does not show it in time.
/// `other_client` is a second connection to the same pooler.
pub async fn detect_transaction_pooling(client: &Client, other_client: &Client) -> Option<bool> {
    let probe = async {
        // A proxy that binds a client to its backend on demand, such as RDS Proxy, does so for a `SET`.
        let process_id = query_values(client, "SET sqlstamp.probe = 1; SELECT pg_backend_pid()").await.ok()?;
        for _ in 0..PROBE_ROUND_COUNT {
            let is_shared = query_values(other_client, "BEGIN; SELECT pg_backend_pid()").await.ok()? == process_id
                || query_values(client, "SELECT pg_backend_pid()").await.ok()? != process_id;
            other_client.batch_execute("ROLLBACK").await.ok()?;
            if is_shared {
                return Some(true);
            }
        }
        Some(false)
    };
    tokio::time::timeout(PROBE_TIMEOUT, probe).await.ok()?
}

/// Returns the first value of each row that `sql` returns, except NULL.
pub async fn query_values(client: &Client, sql: &str) -> Result<Vec<String>, DbError> {
    let get_first_value = |message: &SimpleQueryMessage| match message {
        SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
        _ => None,
    };
    Ok(client.simple_query(sql).await?.iter().filter_map(get_first_value).collect())
}
