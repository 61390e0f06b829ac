//! A SQLite connection, whose calls run on Tokio's blocking pool.

use std::borrow::Cow;
use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::types::ValueRef;
use rusqlite::{Batch, Connection, OpenFlags};
use shared::config::secret::parse_scheme;
use shared::sql::{Statement, StatementClass, TableName};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinHandle;

use super::lock_file::LockFile;
use super::math;
use crate::driver::{
    ConcurrencyLock, ConnectContext, DbError, QueryResult, ResultLimit, ResultSetBuilder, Session, Sink, Source,
    TableBehavior, TransactionMode, decode_text_or_hex,
};

/// The maximum wait for another process's lock on the database.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The number of virtual machine instructions between two checks of the abort flag.
const INSTRUCTIONS_PER_ABORT_CHECK: i32 = 1000;

/// Shared by a datasource's sessions. SQLite allows one writer, so runs queue here instead of reaching `BUSY_TIMEOUT`.
struct WriteSemaphore(Arc<Semaphore>);

impl Default for WriteSemaphore {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(1)))
    }
}

pub struct SqliteSession {
    connection: Arc<Mutex<Connection>>,
    path: PathBuf,
    flags: OpenFlags,
    is_aborted: Arc<AtomicBool>,
    write_semaphore: Arc<Semaphore>,
    write_permit: Option<OwnedSemaphorePermit>,
    lock_file: Option<File>,
    concurrency_lock: Option<LockFile>,
}

/// Parses `sqlite:[//]PATH[?mode=ro|rw|rwc]`.
fn parse_url(url: &str, base_directory: &Path) -> Result<(PathBuf, OpenFlags), DbError> {
    let rest = parse_scheme(url).map_or(url, |scheme| &url[scheme.len() + 1..]);
    let rest = rest.strip_prefix("//").unwrap_or(rest);
    let (file, query) = rest.split_once('?').unwrap_or((rest, "mode=rwc"));
    let flags = match query {
        "mode=ro" => OpenFlags::SQLITE_OPEN_READ_ONLY,
        "mode=rw" => OpenFlags::SQLITE_OPEN_READ_WRITE,
        "mode=rwc" => OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE,
        _ => return Err(DbError::permanent("a SQLite URL takes only `mode=ro`, `mode=rw` or `mode=rwc`")),
    };
    let path = match &*percent_decode_str(file).decode_utf8_lossy() {
        "" => return Err(DbError::permanent("the URL names no file; write it as sqlite:data.db")),
        ":memory:" => PathBuf::from(":memory:"),
        file => base_directory.join(file),
    };
    Ok((path, flags))
}

fn open_connection(path: &Path, flags: OpenFlags, is_aborted: Arc<AtomicBool>) -> rusqlite::Result<Connection> {
    let mut connection = Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    // Unlike `sqlite3_interrupt`, the flag also stops a statement that starts after it was set.
    connection.progress_handler(INSTRUCTIONS_PER_ABORT_CHECK, Some(move || is_aborted.load(Ordering::Relaxed)))?;
    // Matches the sqlite3 shell, which has foreign keys off and the math functions available.
    connection.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, false)?;
    math::register_functions(&connection)?;
    Ok(connection)
}

fn run_statements(connection: &Connection, sql: &str, limit: ResultLimit) -> rusqlite::Result<QueryResult> {
    let mut result = QueryResult::default();
    let mut statements = Batch::new(connection, sql);
    while let Some(mut statement) = statements.next()? {
        if statement.parameter_count() > 0 {
            return Err(rusqlite::Error::InvalidParameterCount(0, statement.parameter_count()));
        }
        let (has_rows, changes_before) = (statement.column_count() > 0, connection.total_changes());
        let mut builder = ResultSetBuilder::new(statement.column_names().map(Cow::from), limit);
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()? {
            builder.push_row(|index| match row.get_ref(index).ok()? {
                ValueRef::Null => None,
                ValueRef::Integer(number) => Some(number.to_string().into()),
                ValueRef::Real(number) => Some(format!("{number:?}").into()),
                ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Some(decode_text_or_hex(bytes)),
            });
        }
        // `changes` keeps its value across statements that change no rows.
        let has_changed_rows = connection.total_changes() != changes_before;
        result.affected_row_counts.push(if has_changed_rows { connection.changes() } else { 0 });
        if has_rows {
            result.result_set = Some(builder.build());
        }
    }
    Ok(result)
}

impl SqliteSession {
    pub fn open(context: ConnectContext<'_>) -> Result<Self, DbError> {
        let (path, flags) = parse_url(context.url, context.base_directory)?;
        let is_aborted = Arc::new(AtomicBool::new(false));
        let connection = Arc::new(Mutex::new(open_connection(&path, flags, is_aborted.clone())?));
        let write_semaphore = context.extensions.get_or_default::<WriteSemaphore>().0.clone();
        Ok(Self {
            connection,
            path,
            flags,
            is_aborted,
            write_semaphore,
            write_permit: None,
            lock_file: None,
            concurrency_lock: None,
        })
    }

    pub(super) fn spawn_blocking<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Connection) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let connection = self.connection.clone();
        tokio::task::spawn_blocking(move || job(&mut connection.lock()))
    }

    pub(super) async fn run_blocking<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, DbError> {
        Ok(self.spawn_blocking(job).await.map_err(DbError::permanent)??)
    }

    async fn acquire_write_permit(&mut self) {
        if self.write_permit.is_none() {
            self.write_permit = self.write_semaphore.clone().acquire_owned().await.ok();
        }
    }
}

#[async_trait]
impl Session for SqliteSession {
    fn as_source(&mut self) -> Option<&mut dyn Source> {
        Some(self)
    }

    fn as_sink(&mut self) -> Option<&mut dyn Sink> {
        Some(self)
    }

    fn is_shared(&self) -> bool {
        false
    }

    fn set_deadline(&mut self, _deadline: Instant) {}

    async fn query(&mut self, sql: &str, limit: ResultLimit) -> Result<QueryResult, DbError> {
        if sql.contains('\0') {
            return Err(DbError::permanent("SQLite does not accept a NUL character in SQL"));
        }
        let sql = sql.to_owned();
        self.run_blocking(move |connection| run_statements(connection, &sql, limit)).await
    }

    async fn run_statement(
        &mut self,
        statement: &Statement<'_>,
        _class: StatementClass,
    ) -> Result<QueryResult, DbError> {
        self.query(statement.text, ResultLimit::Capped).await
    }

    async fn begin(&mut self, mode: TransactionMode, setup: &[(Statement<'_>, StatementClass)]) -> Result<(), DbError> {
        if mode != TransactionMode::ReadOnly {
            self.acquire_write_permit().await;
        }
        for (statement, class) in setup.iter().filter(|(_, class)| *class != StatementClass::Begin) {
            self.run_statement(statement, *class).await?;
        }
        let begin = if mode == TransactionMode::ReadOnly { "PRAGMA query_only = ON; BEGIN" } else { "BEGIN IMMEDIATE" };
        self.execute(begin).await
    }

    async fn commit(&mut self) -> Result<(), DbError> {
        self.query("COMMIT", ResultLimit::Unlimited).await.map(drop)
    }

    async fn rollback(&mut self) -> bool {
        let _ = self.execute("ROLLBACK").await;
        true
    }

    async fn is_in_transaction(&mut self) -> Result<bool, DbError> {
        self.run_blocking(|connection| Ok(!connection.is_autocommit())).await
    }

    async fn restore_session_state(&mut self) -> Result<(), DbError> {
        Ok(())
    }

    /// Uses one lock file for all keys, since the database allows only one writer.
    async fn acquire_lock(&mut self, _key: i64) -> Result<(), DbError> {
        self.acquire_write_permit().await;
        // No other process can open an in-memory database.
        if !self.path.is_absolute() || self.lock_file.is_some() {
            return Ok(());
        }
        let path = self.path.with_added_extension("sqlstamp-lock");
        let to_lock_error = |error| DbError::transient(format_args!("cannot lock {}: {error}", path.display()));
        let file = File::options().append(true).create(true).open(&path).map_err(to_lock_error)?;
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_POLL_INTERVAL).await,
                Err(TryLockError::Error(error)) => return Err(to_lock_error(error)),
            }
        }
        self.lock_file = Some(file);
        Ok(())
    }

    /// Only a group commit has several locks. It needs none, because the database allows only one writer.
    async fn try_acquire_locks(&mut self, locks: &[ConcurrencyLock]) -> Result<bool, DbError> {
        let ([lock], None, true) = (locks, &self.concurrency_lock, self.path.is_absolute()) else { return Ok(true) };
        for slot in lock.slots.clone() {
            let path = self.path.with_added_extension(format!("sqlstamp-lock-{slot:x}"));
            self.concurrency_lock = match LockFile::try_acquire(path.clone()) {
                Ok(None) => continue,
                Ok(lock_file) => lock_file,
                // The database cannot be written either, so the run can only read.
                Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem) => {
                    None
                }
                Err(error) => return Err(DbError::transient(format_args!("cannot lock {}: {error}", path.display()))),
            };
            return Ok(true);
        }
        Ok(false)
    }

    async fn qualify_table_name(&mut self, table: &str) -> Result<String, DbError> {
        Ok(format!("main.{table}"))
    }

    /// SQLite's triggers cannot observe the transaction, and foreign keys are checked only if a script enables them.
    async fn get_table_behavior(&mut self, _table: &TableName) -> Result<Option<TableBehavior>, DbError> {
        Ok(Some(TableBehavior::Transactional))
    }

    async fn is_alive(&mut self) -> bool {
        self.execute("SELECT 1").await.is_ok()
    }

    /// Opens a new connection before closing the old one, because closing the last one checkpoints the WAL.
    async fn reset(&mut self) -> bool {
        let (path, flags, is_aborted) = (self.path.clone(), self.flags, self.is_aborted.clone());
        let result = self
            .run_blocking(move |connection| open_connection(&path, flags, is_aborted).map(|new| *connection = new))
            .await;
        (self.write_permit, self.lock_file, self.concurrency_lock) = (None, None, None);
        result.is_ok()
    }

    fn create_interrupter(&self) -> Option<BoxFuture<'static, ()>> {
        let is_aborted = self.is_aborted.clone();
        Some(Box::pin(async move { is_aborted.store(true, Ordering::Relaxed) }))
    }

    async fn abort(self: Box<Self>) {
        self.is_aborted.store(true, Ordering::Relaxed);
        // The empty job acquires the connection's mutex, and so waits for the running statement to stop.
        let _ = self.run_blocking(|_| Ok(())).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn url_path_is_resolved_against_the_base_directory() {
        for (url, expected) in [
            ("sqlite:my%20data.db", "/project/my data.db"),
            ("sqlite://data.db?mode=ro", "/project/data.db"),
            ("sqlite:///var/data.db", "/var/data.db"),
            ("sqlite::memory:", ":memory:"),
        ] {
            assert_eq!(parse_url(url, Path::new("/project")).unwrap().0, Path::new(expected));
        }
    }

    #[test]
    fn url_without_a_path_or_with_an_unknown_parameter_is_rejected() {
        for url in ["sqlite:", "sqlite:data.db?cache=shared"] {
            assert!(parse_url(url, Path::new("/project")).is_err(), "{url}");
        }
    }
}
