//! The queue's SQLite file: creation, migration, and the threads that own its connections.
//!
//! rusqlite blocks, for up to [`BUSY_TIMEOUT`] if another process has the write lock, so each connection has a thread.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags};
use tokio::sync::oneshot;

use super::permissions::{build_private_file_options, create_private_directory};
use crate::broker::error::add_context;
use crate::error::Result;

const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

/// The entry at index N migrates from `user_version` N to N + 1.
///
/// - `id` is never reused, so a late acknowledgement cannot delete another message.
/// - `holder` is the id of the consumer that has claimed the message, or 0.
/// - `due` is the end of the message's delay in microseconds since the epoch, or 0.
/// - A message is ready if `holder` and `due` are both 0.
/// - `run` and `task` are set only on dead letters.
const MIGRATIONS: [&str; 1] = ["
    create table messages (
        id integer primary key autoincrement,
        queue text not null,
        holder integer not null default 0,
        due integer not null,
        redeliveries integer not null default 0,
        headers text,
        body blob not null,
        run text,
        task text
    );
    create index messages_in_order on messages (queue, holder, due);
    create index messages_by_run on messages (run) where run is not null;
    create index messages_by_task on messages (task) where task is not null;
    pragma user_version = 1;
"];

/// The `synchronous` level of a write transaction.
#[derive(Clone, Copy)]
pub enum Durability {
    /// The commit does not wait for fsync, so a power failure may undo it.
    Normal,
    /// The transaction is on disk when the commit returns.
    Full,
}

#[derive(Debug, thiserror::Error)]
enum DatabaseError {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the file has schema version {0}, and this sqlstamp reads up to {max}: upgrade", max = MIGRATIONS.len())]
    UnsupportedVersion(u32),
    #[error("the operation was aborted")]
    Aborted,
}

pub struct Database {
    reader: ConnectionThread,
    /// The process's only writer, so that its writes queue in a channel instead of sleeping in SQLite's busy handler.
    writer: ConnectionThread,
}

impl Database {
    /// Does no I/O: the file is created and opened on first use.
    pub fn new(state_directory: &Path) -> Self {
        let path = state_directory.join("queue.db");
        Self { reader: ConnectionThread::new(path.clone()), writer: ConnectionThread::new(path) }
    }

    pub async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        self.reader.execute(|connection, _| Ok(query(connection)?)).await
    }

    /// Calls `update` in a write transaction. Dropping the future before the commit starts rolls the transaction back.
    pub async fn write<T: Send + 'static>(
        &self,
        durability: Durability,
        update: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let transaction = self.writer.execute(move |connection, is_cancelled| {
            connection.execute_batch(match durability {
                Durability::Normal => "pragma synchronous = normal; begin immediate",
                Durability::Full => "pragma synchronous = full; begin immediate",
            })?;
            let value = update(connection)?;
            if is_cancelled() {
                return Err(DatabaseError::Aborted);
            }
            connection.execute_batch("commit")?;
            Ok(value)
        });
        transaction.await
    }
}

type Job = Box<dyn FnOnce(&mut CachedConnection) + Send>;

/// A thread that executes operations on one connection, in order. It starts on first use and exits on drop.
struct ConnectionThread {
    path: PathBuf,
    jobs: Mutex<Option<mpsc::Sender<Job>>>,
}

impl ConnectionThread {
    fn new(path: PathBuf) -> Self {
        Self { path, jobs: Mutex::default() }
    }

    /// Calls `operation` on the thread. Its second argument returns true once the returned future has been dropped.
    async fn execute<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&Connection, &dyn Fn() -> bool) -> Result<T, DatabaseError> + Send + 'static,
    ) -> Result<T> {
        let (sender, receiver) = oneshot::channel();
        let job: Job = Box::new(move |cached| {
            if !sender.is_closed() {
                let result = cached.with_connection(|connection| operation(connection, &|| sender.is_closed()));
                let _ = sender.send(result);
            }
        });
        let result = match self.submit_job(job) {
            Ok(()) => receiver.await.unwrap_or(Err(DatabaseError::Aborted)),
            Err(error) => Err(error.into()),
        };
        result.map_err(|error| add_context(format_args!("the embedded queue {}", self.path.display()), error))
    }

    /// Sends `job` to the thread, and starts the thread if it is not running.
    fn submit_job(&self, mut job: Job) -> io::Result<()> {
        let mut jobs = self.jobs.lock();
        if let Some(sender) = &*jobs {
            let Err(mpsc::SendError(unsent_job)) = sender.send(job) else { return Ok(()) };
            job = unsent_job;
        }
        let (sender, receiver) = mpsc::channel();
        let mut cached = CachedConnection { path: self.path.clone(), connection_and_inode: None };
        let run_jobs = move || std::iter::once(job).chain(receiver).for_each(|job| job(&mut cached));
        std::thread::Builder::new().name("embedded-queue".into()).spawn(run_jobs)?;
        *jobs = Some(sender);
        Ok(())
    }
}

struct CachedConnection {
    path: PathBuf,
    connection_and_inode: Option<(Connection, u64)>,
}

impl CachedConnection {
    /// Calls `operation` with an open connection. An error closes the connection, which rolls back its transaction.
    fn with_connection<T>(
        &mut self,
        operation: impl FnOnce(&Connection) -> Result<T, DatabaseError>,
    ) -> Result<T, DatabaseError> {
        let read_inode = || self.path.metadata().map(|metadata| metadata.ino());
        // Reconnects if the file was deleted or replaced: messages written to an unlinked file would be lost.
        let cached = self.connection_and_inode.take().filter(|(_, inode)| read_inode().ok() == Some(*inode));
        let (connection, inode) = match cached {
            Some(cached) => cached,
            None => (open_connection(&self.path)?, read_inode()?),
        };
        let value = operation(&connection)?;
        self.connection_and_inode = Some((connection, inode));
        Ok(value)
    }
}

fn open_connection(path: &Path) -> Result<Connection, DatabaseError> {
    let _setup_lock = lock_and_create_file(path)?;
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(path, flags)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.pragma_update(None, "journal_mode", "wal")?;
    connection.pragma_update(None, "synchronous", "full")?;
    connection.pragma_update(None, "journal_size_limit", 16 << 20)?;
    let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    for migration in MIGRATIONS.get(version as usize..).ok_or(DatabaseError::UnsupportedVersion(version))? {
        connection.execute_batch(&format!("begin immediate; {migration} commit"))?;
    }
    Ok(connection)
}

/// Creates the database file if it is missing. The returned lock serializes setup between processes, because SQLite
/// does not call the busy handler when two connections switch to WAL at the same time.
fn lock_and_create_file(path: &Path) -> io::Result<File> {
    create_private_directory(path.parent().unwrap_or(path))?;
    let lock = build_private_file_options().create(true).open(path.with_extension("lock"))?;
    lock.lock()?;
    // An existing file must not be opened: closing any descriptor of it releases this process's POSIX locks on it.
    match build_private_file_options().create_new(true).open(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(lock),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INSERT: &str = "insert into messages (queue, due, body) values ('q', 0, x'')";

    fn query_integer(connection: &Connection, sql: &str) -> rusqlite::Result<i64> {
        connection.query_row(sql, [], |row| row.get(0))
    }

    /// Uses the writer, so that the count is read after every write that was submitted earlier.
    async fn count_rows(database: &Database) -> i64 {
        let count = |connection: &Connection| query_integer(connection, "select count(*) from messages");
        database.write(Durability::Normal, count).await.unwrap()
    }

    #[tokio::test]
    async fn each_transaction_uses_wal_and_the_requested_synchronous_level() {
        let directory = tempfile::tempdir().unwrap();
        let database = Database::new(directory.path());
        for (durability, expected) in [(Durability::Normal, 1), (Durability::Full, 2), (Durability::Normal, 1)] {
            let level = database.write(durability, |connection| query_integer(connection, "pragma synchronous"));
            assert_eq!(level.await.unwrap(), expected);
        }
        let sql = "select journal_mode = 'wal' from pragma_journal_mode";
        assert_eq!(database.read(|connection| query_integer(connection, sql)).await.unwrap(), 1);
    }

    #[tokio::test]
    async fn a_failed_write_is_rolled_back() {
        let directory = tempfile::tempdir().unwrap();
        let database = Database::new(directory.path());
        let write = database.write(Durability::Full, |connection| connection.execute_batch(&format!("{INSERT}; oops")));
        assert!(write.await.unwrap_err().to_string().contains("queue.db: near \"oops\""));
        assert_eq!(count_rows(&database).await, 0);
    }

    #[tokio::test]
    async fn a_write_that_waits_for_the_lock_does_not_block_the_runtime_and_can_be_cancelled() {
        let directory = tempfile::tempdir().unwrap();
        let database = Database::new(directory.path());
        assert_eq!(count_rows(&database).await, 0);
        let other_writer = Connection::open(directory.path().join("queue.db")).unwrap();
        other_writer.execute_batch("begin immediate").unwrap();

        let write = database.write(Durability::Full, |connection| connection.execute_batch(INSERT));
        assert!(tokio::time::timeout(Duration::from_millis(50), write).await.is_err());
        other_writer.execute_batch("commit").unwrap();
        assert_eq!(count_rows(&database).await, 0);
    }
}
