//! The database-specific parts of storing receipts.

use async_trait::async_trait;

use super::error::DbError;
use super::session::Session;

pub use shared::sql::RECEIPT_TABLE_NAME;

#[derive(Clone, Copy)]
pub enum ReceiptStorage {
    /// One row for each run, with a primary key. Requires transactions.
    Table(&'static dyn ReceiptTableSql),
    /// An append-only log, for databases without transactions, unique keys or updates.
    Log(&'static dyn ReceiptLogStore),
}

/// The non-standard SQL for a receipt table. Statements have no leading or trailing semicolon.
pub trait ReceiptTableSql: Send + Sync {
    /// Builds a statement that makes the server end the current transaction after `seconds` of inactivity. Otherwise a
    /// worker that dies without closing its connection would block every later delivery of its run.
    fn build_transaction_idle_timeout(&self, seconds: u64) -> Option<String>;

    /// Builds a statement that makes the server end the session, and release its lock, after `seconds` of inactivity.
    fn build_session_idle_timeout(&self, seconds: u64) -> Option<String>;

    /// The statements that must precede the writes in a transaction that several runs share.
    fn group_commit_setup(&self) -> Option<&'static str>;

    /// A DDL statement without effect, if scripts rely on DDL being transactional and a compatible server may differ.
    fn transactional_ddl_probe(&self) -> Option<&'static str>;

    /// A query that returns `off` on a compatible server whose COMMIT can keep a transaction's rows without its DDL.
    fn ddl_atomicity_query(&self) -> Option<&'static str>;

    /// The clause after `ORDER BY` that limits a page of expired receipts. The page's ids must fit in an `IN` list.
    fn prune_limit_clause(&self) -> &'static str;
}

/// Identifies the records of one run in a receipt log.
#[derive(Debug, Clone, Copy)]
pub struct LogKey<'a> {
    /// Contains no character that needs escaping in a string literal.
    pub project: &'a str,
    pub run_id: &'a str,
    /// A non-negative hash of `project` and `run_id`.
    pub lock_key: i64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LogRecord {
    /// Opaque to the store. Contains only ASCII letters, digits and hyphens.
    pub entry: String,
    /// The run's result as JSON. A store may drop a large result, and may return an absent one as `""` or `"null"`.
    pub result: Option<String>,
}

/// Every store keeps a [`LogRecord::result`] of up to this size. In Base64, it fits the name of a Hive partition.
pub const MAX_LOG_RESULT_BYTES: usize = 180;

#[async_trait]
pub trait ReceiptLogStore: Send + Sync {
    /// Appends `record`, which must be readable when this returns. `expires_at` is in Unix seconds.
    async fn append_record(
        &self,
        session: &mut dyn Session,
        table: &str,
        key: LogKey<'_>,
        record: LogRecord,
        expires_at: i64,
    ) -> Result<(), DbError>;

    /// Returns the records for `key`, in no particular order.
    async fn read_records(
        &self,
        session: &mut dyn Session,
        table: &str,
        key: LogKey<'_>,
    ) -> Result<Vec<LogRecord>, DbError>;

    /// Returns every [`LogRecord::entry`] of each of `keys`, which belong to one project, with one query.
    async fn read_entries(
        &self,
        session: &mut dyn Session,
        table: &str,
        keys: &[LogKey<'_>],
    ) -> Result<Vec<Vec<String>>, DbError>;

    /// Deletes the records that expired before `now`, in Unix seconds. `parse_expiry` extracts the expiry time from
    /// [`LogRecord::entry`], for stores that have no column for it.
    async fn prune_records(
        &self,
        session: &mut dyn Session,
        table: &str,
        now: i64,
        parse_expiry: for<'a> fn(&'a str) -> Option<i64>,
    ) -> Result<(), DbError>;
}
