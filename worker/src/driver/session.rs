//! The `Session` trait: one connection to a SQL database.

use std::time::Instant;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use shared::protocol::report::ResultSet;
use shared::sql::{Statement, StatementClass, TableName};

use super::error::DbError;
use super::lock::ConcurrencyLock;
use super::result_set::ResultLimit;
use super::sink::Sink;
use super::source::Source;

/// A row whose values are formatted as text. `None` is NULL.
pub type TextRow = Vec<Option<String>>;

#[derive(Debug, Default)]
pub struct QueryResult {
    /// One count for each statement.
    pub affected_row_counts: Vec<u64>,
    /// The rows of the last statement that returns any.
    pub result_set: Option<ResultSet>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TransactionMode {
    ReadOnly,
    ReadWrite,
    /// Read-write, and the server must reject a commit from inside a stored procedure.
    GuardedWrite,
}

/// How a table behaves in a transaction, ordered from the least to the most restrictive.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum TableBehavior {
    Transactional,
    /// Has triggers, rules or deferred constraints, which could observe the other runs of a group commit.
    HasTriggers,
    /// Ignores a rollback, as a MyISAM table does.
    NonTransactional,
}

/// The provided methods are shorthands for the required ones, and assume nothing about the database.
#[async_trait]
pub trait Session: Send {
    /// Returns `None` if the database cannot be the source of a sync.
    fn as_source(&mut self) -> Option<&mut dyn Source>;

    /// Returns `None` if the database cannot be the target of a sync.
    fn as_sink(&mut self) -> Option<&mut dyn Sink>;

    /// Whether a pooler gives the server's session to other clients between transactions.
    fn is_shared(&self) -> bool;

    /// Sets the time at which the current attempt times out, for drivers that must know it before a call.
    fn set_deadline(&mut self, deadline: Instant);

    /// Runs one statement, or several if the driver `supports_group_commit`, and stops at the first error.
    async fn query(&mut self, sql: &str, limit: ResultLimit) -> Result<QueryResult, DbError>;

    /// Runs one statement of a user's script. The result set is capped.
    async fn run_statement(&mut self, statement: &Statement<'_>, class: StatementClass)
    -> Result<QueryResult, DbError>;

    /// Starts a transaction, if the database has them. `setup` are the script's statements that configure it.
    async fn begin(&mut self, mode: TransactionMode, setup: &[(Statement<'_>, StatementClass)]) -> Result<(), DbError>;

    async fn commit(&mut self) -> Result<(), DbError>;

    /// Returns false if the server reports that some changes could not be rolled back.
    async fn rollback(&mut self) -> bool;

    /// Whether the user's statements have left a transaction open.
    async fn is_in_transaction(&mut self) -> Result<bool, DbError>;

    /// Reverts the changes to the session, such as its role or table locks, that would prevent writing a receipt.
    async fn restore_session_state(&mut self) -> Result<(), DbError>;

    /// Waits for an exclusive lock on `key`, which is held until the session is reset or disconnected. On a database
    /// without such locks, this is best effort.
    async fn acquire_lock(&mut self, key: i64) -> Result<(), DbError>;

    /// Acquires a slot of each of `locks` until the session is reset or disconnected, or returns false without waiting.
    /// A database without locks returns true.
    async fn try_acquire_locks(&mut self, locks: &[ConcurrencyLock]) -> Result<bool, DbError>;

    /// Prefixes `table` with the schema in which this account finds or would create it, so that a later SET or USE
    /// does not change which table it names.
    async fn qualify_table_name(&mut self, table: &str) -> Result<String, DbError>;

    /// Returns `None` if `table` does not exist.
    async fn get_table_behavior(&mut self, table: &TableName) -> Result<Option<TableBehavior>, DbError>;

    /// Pings the server.
    async fn is_alive(&mut self) -> bool;

    /// Restores the initial state of the session. Returns false if it cannot be reused.
    async fn reset(&mut self) -> bool;

    /// Returns a future that, when awaited, makes the running statement fail but leaves the session connected.
    /// Returns `None` if the database cannot do that.
    fn create_interrupter(&self) -> Option<BoxFuture<'static, ()>>;

    /// Stops the session's work on the server, and waits until it has stopped.
    async fn abort(self: Box<Self>);

    /// Like [`Self::begin`], and holds `locks` from before the transaction's snapshot until at least its end. Returns
    /// false if one of them has no free slot; the caller must then roll back.
    async fn begin_with_locks(
        &mut self,
        mode: TransactionMode,
        setup: &[(Statement<'_>, StatementClass)],
        locks: &[ConcurrencyLock],
    ) -> Result<bool, DbError> {
        if !self.try_acquire_locks(locks).await? {
            return Ok(false);
        }
        self.begin(mode, setup).await.map(|()| true)
    }

    /// Runs internal SQL and discards its result.
    async fn execute(&mut self, sql: &str) -> Result<(), DbError> {
        self.query(sql, ResultLimit::Unlimited).await.map(drop)
    }

    /// Runs an internal write outside a transaction, and commits it even if autocommit is off.
    async fn execute_and_commit(&mut self, sql: &str) -> Result<(), DbError> {
        self.query(sql, ResultLimit::Unlimited).await?;
        if self.is_in_transaction().await? { self.commit().await } else { Ok(()) }
    }

    /// Runs an internal query and returns all its rows.
    async fn query_rows(&mut self, sql: &str) -> Result<Vec<TextRow>, DbError> {
        Ok(self.query(sql, ResultLimit::Unlimited).await?.result_set.unwrap_or_default().rows)
    }

    async fn query_first_row(&mut self, sql: &str) -> Result<Option<TextRow>, DbError> {
        Ok(self.query_rows(sql).await?.into_iter().next())
    }

    /// Returns the first value of the first row, or `None` if it is NULL or there is no row.
    async fn query_value(&mut self, sql: &str) -> Result<Option<String>, DbError> {
        Ok(self.query_first_row(sql).await?.and_then(|row| row.into_iter().next()?))
    }
}
