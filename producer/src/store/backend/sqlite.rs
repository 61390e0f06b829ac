//! The embedded SQLite backend. Each query runs as one task on a blocking thread.

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, ErrorCode, ToSql, ffi};
use tokio::task::spawn_blocking;

use super::options::{OPERATION_TIMEOUT, TransactionMode};
use super::row::Row;
use super::value::Value;
use crate::error::{Error, Result, StoreErrorKind};

/// A smaller batch is split into powers of two, which bounds the number of distinct prepared statements.
const MAX_ROWS_PER_STATEMENT: usize = 128;
const MAX_IDLE_CONNECTIONS: usize = 4;
const STATEMENT_CACHE_CAPACITY: usize = 256;
/// SQLite's default busy handler backs off to 100 ms, which lets a busy scheduler starve other writers.
const BUSY_RETRY_DELAY: Duration = Duration::from_millis(1);
const CONNECTION_PRAGMAS: &str = "pragma journal_mode = wal; pragma synchronous = full; pragma cache_size = -32000;
    pragma temp_store = memory; pragma wal_autocheckpoint = 4000";

/// Readers and writers are pooled separately, because a connection's page cache is invalidated by another's write.
pub struct SqlitePool {
    path: PathBuf,
    idle_readers: Mutex<Vec<Connection>>,
    idle_writers: Mutex<Vec<Connection>>,
}

/// Rolls back when dropped.
pub struct SqliteTransaction {
    /// `None` while a blocking task owns the connection. If the caller is cancelled, the task closes the connection.
    connection: Option<Connection>,
    pool: Arc<SqlitePool>,
    mode: TransactionMode,
}

impl SqlitePool {
    pub fn new(path: PathBuf) -> Arc<Self> {
        Arc::new(Self { path, idle_readers: Mutex::default(), idle_writers: Mutex::default() })
    }

    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    pub async fn begin(self: &Arc<Self>, mode: TransactionMode) -> Result<SqliteTransaction> {
        let pool = self.clone();
        let begin_blocking = move || -> Result<SqliteTransaction> {
            let idle_connection = pool.idle_connections(mode).lock().pop();
            let connection = idle_connection.map_or_else(|| pool.connect(), Ok)?;
            let sql = match mode {
                TransactionMode::Read => "begin",
                TransactionMode::Write => "pragma synchronous = full; begin immediate",
                TransactionMode::NonDurableWrite => "pragma synchronous = normal; begin immediate",
            };
            connection.execute_batch(sql).map_err(convert_error)?;
            Ok(SqliteTransaction { connection: Some(connection), pool, mode })
        };
        let result = spawn_blocking(begin_blocking).await?;
        result.map_err(|error| error.with_context(format_args!("cannot use the store {}", self.path.display())))
    }

    /// Locks the file `name` in the store's directory. Returns `None` if the lock is held.
    pub fn try_lock_file(&self, name: &str) -> Result<Option<File>> {
        let path = self.path.with_file_name(name);
        let build_error = |error| convert_io_error(error).with_context(format_args!("cannot lock {}", path.display()));
        let file = File::create(&path).map_err(build_error)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(build_error(error)),
        }
    }

    /// Waits for a shared lock on the file `name` in the store's directory.
    pub fn lock_file_shared(&self, name: &str) -> Result<File> {
        let path = self.path.with_file_name(name);
        let result = File::create(&path).and_then(|file| file.lock_shared().map(|()| file));
        result.map_err(|error| convert_io_error(error).with_context(format_args!("cannot lock {}", path.display())))
    }

    fn idle_connections(&self, mode: TransactionMode) -> &Mutex<Vec<Connection>> {
        if mode == TransactionMode::Read { &self.idle_readers } else { &self.idle_writers }
    }

    fn connect(&self) -> Result<Connection> {
        let directory = self.path.parent().expect("the store's path has a parent directory");
        // The directory is private because the store contains query results.
        DirBuilder::new().recursive(true).mode(0o700).create(directory).map_err(convert_io_error)?;
        self.open_connection().map_err(convert_error)
    }

    fn open_connection(&self) -> rusqlite::Result<Connection> {
        let mut connection = Connection::open(&self.path)?;
        connection.set_prepared_statement_cache_capacity(STATEMENT_CACHE_CAPACITY);
        connection.busy_handler(Some(|retry_count: i32| {
            std::thread::sleep(BUSY_RETRY_DELAY);
            BUSY_RETRY_DELAY * retry_count.unsigned_abs() < OPERATION_TIMEOUT
        }))?;
        // When two processes switch a new file to WAL concurrently, SQLite fails without calling the busy handler.
        let start = Instant::now();
        let is_busy = |error: &rusqlite::Error| error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy);
        loop {
            match connection.execute_batch(CONNECTION_PRAGMAS) {
                Err(error) if is_busy(&error) && start.elapsed() < OPERATION_TIMEOUT => {
                    std::thread::sleep(BUSY_RETRY_DELAY);
                }
                result => return result.map(|()| connection),
            }
        }
    }
}

impl SqliteTransaction {
    async fn run_blocking<T: Send + 'static>(
        &mut self,
        operation: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let connection = self.connection.take();
        let connection =
            connection.ok_or_else(|| Error::internal("the store transaction was used after a cancelled query"))?;
        let (result, connection) = spawn_blocking(move || (operation(&connection), connection)).await?;
        self.connection = Some(connection);
        result.map_err(|error| convert_error(error).with_context("the store failed"))
    }

    pub async fn execute_script(&mut self, sql: String) -> Result<()> {
        self.run_blocking(move |connection| connection.execute_batch(&sql)).await
    }

    pub async fn query_rows(&mut self, sql: &str, params: Vec<Value>) -> Result<Vec<Row>> {
        let sql = convert_placeholders(sql, params.len(), 0);
        self.run_blocking(move |connection| run_query(connection, &sql, params.iter())).await
    }

    /// Binds `batch` as a `values` list, with one statement for each chunk of rows.
    pub async fn query_batch(
        &mut self,
        columns: &str,
        batch: Vec<Vec<Value>>,
        sql: &str,
        params: Vec<Value>,
    ) -> Result<Vec<Row>> {
        let (columns, sql) = (columns.to_owned(), sql.to_owned());
        self.run_blocking(move |connection| {
            let column_count = batch.first().map_or(0, Vec::len);
            let row_placeholders = format!("({})", vec!["?"; column_count].join(","));
            let (mut remaining, mut rows) = (&batch[..], Vec::new());
            while !remaining.is_empty() {
                let (chunk, rest) = remaining.split_at(MAX_ROWS_PER_STATEMENT.min(1 << remaining.len().ilog2()));
                let values_list = vec![&*row_placeholders; chunk.len()].join(",");
                let sql = convert_placeholders(&sql, params.len(), column_count * chunk.len());
                let sql = format!("with batch({columns}) as (values {values_list}) {sql}");
                rows.extend(run_query(connection, &sql, chunk.iter().flatten().chain(&params))?);
                remaining = rest;
            }
            Ok(rows)
        })
        .await
    }
}

impl Drop for SqliteTransaction {
    fn drop(&mut self) {
        let Some(connection) = self.connection.take() else { return };
        if connection.is_autocommit() || connection.execute_batch("rollback").is_ok() {
            let mut idle_connections = self.pool.idle_connections(self.mode).lock();
            if idle_connections.len() < MAX_IDLE_CONNECTIONS {
                idle_connections.push(connection);
            }
        }
    }
}

/// Replaces each `$n` up to `param_count` with SQLite's `?m`, where m is n + `offset`.
fn convert_placeholders(sql: &str, param_count: usize, offset: usize) -> String {
    let replace = |sql: String, number: usize| sql.replace(&format!("${number}"), &format!("?{}", offset + number));
    (1..=param_count).rev().fold(sql.to_owned(), replace)
}

fn run_query<'v>(
    connection: &Connection,
    sql: &str,
    params: impl Iterator<Item = &'v Value>,
) -> rusqlite::Result<Vec<Row>> {
    let mut statement = connection.prepare_cached(sql)?;
    for (number, value) in (1..=statement.parameter_count()).zip(params) {
        statement.raw_bind_parameter(number, value)?;
    }
    let column_names: Arc<[String]> = statement.column_names().map(str::to_owned).collect();
    let read_value = |row: &rusqlite::Row, index| {
        Ok(match row.get_ref(index)? {
            ValueRef::Text(_) => Value::Text(row.get(index)?),
            ValueRef::Blob(bytes) => Value::Bytes(bytes.to_vec()),
            _ => Value::Integer(row.get(index)?),
        })
    };
    let read_row = |row: &rusqlite::Row| {
        let values = (0..column_names.len()).map(|index| read_value(row, index)).collect::<rusqlite::Result<_>>()?;
        Ok(Row::Sqlite { column_names: column_names.clone(), values })
    };
    statement.raw_query().mapped(read_row).collect()
}

/// Classifies `error` by its extended result code. Writers are serialized, so SQLite has no deadlocks.
fn convert_error(error: rusqlite::Error) -> Error {
    let kind = match error.sqlite_error().map(|error| error.extended_code.get()) {
        Some(ffi::SQLITE_CONSTRAINT_UNIQUE | ffi::SQLITE_CONSTRAINT_PRIMARYKEY) => StoreErrorKind::UniqueViolation,
        _ => StoreErrorKind::Other,
    };
    Error::store_failure(kind, error)
}

fn convert_io_error(error: std::io::Error) -> Error {
    Error::store_failure(StoreErrorKind::Other, error)
}

impl ToSql for Value {
    fn to_sql(&self, assign: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Integer(number) => number.to_sql(assign),
            Self::Text(text) => text.to_sql(assign),
            Self::Bytes(bytes) => bytes.to_sql(assign),
        }
    }
}
