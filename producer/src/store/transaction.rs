//! A transaction on either backend, so that each query is written once.
//!
//! In every statement, `$1` is the project name and the caller's parameters start at `$2`.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::OwnedMutexGuard;

use super::backend::{BackendTransaction, Row, Value};
use crate::error::Result;

/// Rolls back when dropped.
pub struct Transaction {
    backend: BackendTransaction,
    project: Arc<str>,
    _write_guard: Option<OwnedMutexGuard<()>>,
}

impl Transaction {
    pub(super) fn new(
        backend: BackendTransaction,
        project: Arc<str>,
        write_guard: Option<OwnedMutexGuard<()>>,
    ) -> Self {
        Self { backend, project, _write_guard: write_guard }
    }

    pub async fn commit(self) -> Result<()> {
        self.backend.commit().await
    }

    /// Selects the argument for this transaction's database, where the two need different SQL.
    pub(super) fn for_backend<T>(&self, sqlite: T, postgres: T) -> T {
        match self.backend {
            BackendTransaction::Sqlite(_) => sqlite,
            BackendTransaction::Postgres(_) => postgres,
        }
    }

    /// Executes one or more statements without parameters.
    pub(super) async fn execute_script(&mut self, sql: &str) -> Result<()> {
        self.backend.execute_script(sql.to_owned()).await
    }

    pub(super) async fn execute(&mut self, sql: &str, params: Vec<Value>) -> Result<()> {
        self.query_rows(sql, params).await.map(drop)
    }

    /// Returns the first column of the first row; `None` if there is no row or the value is null.
    pub(super) async fn query_integer(&mut self, sql: &str, params: Vec<Value>) -> Result<Option<i64>> {
        self.query_rows(sql, params).await?.first().map_or(Ok(None), Row::get_first)
    }

    pub(super) async fn query_rows(&mut self, sql: &str, mut params: Vec<Value>) -> Result<Vec<Row>> {
        params.insert(0, Value::from(&*self.project));
        let start = Instant::now();
        let rows = self.backend.query_rows(sql, params).await?;
        tracing::trace!(micros = start.elapsed().as_micros(), sql);
        Ok(rows)
    }

    /// Runs `sql` with `batch` as a table named `batch`, whose column names are `columns`. Does nothing if `batch` is
    /// empty. SQLite splits a large batch into several statements, so `sql` must not aggregate across its rows.
    pub(super) async fn query_batch(
        &mut self,
        columns: &str,
        batch: Vec<Vec<Value>>,
        sql: &str,
        mut params: Vec<Value>,
    ) -> Result<Vec<Row>> {
        if batch.is_empty() {
            return Ok(Vec::new());
        }
        params.insert(0, Value::from(&*self.project));
        let start = Instant::now();
        let rows = self.backend.query_batch(columns, batch, sql, params).await?;
        tracing::trace!(micros = start.elapsed().as_micros(), sql);
        Ok(rows)
    }

    /// Calls [`Self::query_batch`] and discards the rows.
    pub(super) async fn execute_batch(
        &mut self,
        columns: &str,
        batch: Vec<Vec<Value>>,
        sql: &str,
        params: Vec<Value>,
    ) -> Result<()> {
        self.query_batch(columns, batch, sql, params).await.map(drop)
    }
}

/// Builds a batch with one column.
pub fn to_batch(items: impl IntoIterator<Item: Into<Value>>) -> Vec<Vec<Value>> {
    items.into_iter().map(|item| vec![item.into()]).collect()
}
