//! Forwards each operation to the configured backend.

use std::path::PathBuf;
use std::sync::Arc;

use shared::error::ValidationError;

use super::options::TransactionMode;
use super::postgres::{PostgresPool, PostgresTransaction};
use super::row::Row;
use super::sqlite::{SqlitePool, SqliteTransaction};
use super::value::Value;
use crate::error::Result;

pub enum Pool {
    Sqlite(Arc<SqlitePool>),
    Postgres(PostgresPool),
}

pub enum BackendTransaction {
    Sqlite(SqliteTransaction),
    Postgres(PostgresTransaction),
}

/// Releases the lock when dropped.
pub enum DeadLetterLock {
    File { _file: std::fs::File },
    Advisory { _transaction: PostgresTransaction },
}

impl Pool {
    pub fn open_sqlite(path: PathBuf) -> Self {
        Self::Sqlite(SqlitePool::new(path))
    }

    pub fn open_postgres(url: &str) -> Result<Self, ValidationError> {
        PostgresPool::new(url).map(Self::Postgres)
    }

    pub fn exists(&self) -> bool {
        match self {
            Self::Sqlite(pool) => pool.exists(),
            Self::Postgres(_) => true,
        }
    }

    pub async fn begin(&self, mode: TransactionMode) -> Result<BackendTransaction> {
        Ok(match self {
            Self::Sqlite(pool) => BackendTransaction::Sqlite(pool.begin(mode).await?),
            Self::Postgres(pool) => BackendTransaction::Postgres(pool.begin(mode).await?),
        })
    }

    pub fn acquire_scheduler_lock(&self, project: &str) -> Result<Option<std::fs::File>> {
        let Self::Sqlite(pool) = self else { return Ok(None) };
        pool.lock_file_shared(&format!("schedulers-{project}.lock")).map(Some)
    }

    /// Always false on PostgreSQL, which has no such lock.
    pub fn is_scheduler_lock_free(&self, project: &str) -> Result<bool> {
        let Self::Sqlite(pool) = self else { return Ok(false) };
        Ok(pool.try_lock_file(&format!("schedulers-{project}.lock"))?.is_some())
    }

    pub async fn try_lock_dead_letters(&self, project: &str) -> Result<Option<DeadLetterLock>> {
        Ok(match self {
            Self::Sqlite(pool) => {
                // Projects in one directory share the store. A valid project name is also a valid file name.
                let file = pool.try_lock_file(&format!("dead-letters-{project}.lock"))?;
                file.map(|_file| DeadLetterLock::File { _file })
            }
            Self::Postgres(pool) => {
                let transaction = pool.try_advisory_lock(format!("sqlstamp-dead-letters:{project}")).await?;
                transaction.map(|_transaction| DeadLetterLock::Advisory { _transaction })
            }
        })
    }
}

impl BackendTransaction {
    pub async fn commit(self) -> Result<()> {
        match self {
            Self::Sqlite(mut transaction) => transaction.execute_script("commit".into()).await,
            Self::Postgres(transaction) => transaction.commit().await,
        }
    }

    pub async fn execute_script(&mut self, sql: String) -> Result<()> {
        match self {
            Self::Sqlite(transaction) => transaction.execute_script(sql).await,
            Self::Postgres(transaction) => transaction.execute_script(sql).await,
        }
    }

    pub async fn query_rows(&mut self, sql: &str, params: Vec<Value>) -> Result<Vec<Row>> {
        match self {
            Self::Sqlite(transaction) => transaction.query_rows(sql, params).await,
            Self::Postgres(transaction) => transaction.query_rows(sql, params).await,
        }
    }

    pub async fn query_batch(
        &mut self,
        columns: &str,
        batch: Vec<Vec<Value>>,
        sql: &str,
        params: Vec<Value>,
    ) -> Result<Vec<Row>> {
        match self {
            Self::Sqlite(transaction) => transaction.query_batch(columns, batch, sql, params).await,
            Self::Postgres(transaction) => transaction.query_batch(columns, batch, sql, params).await,
        }
    }
}
