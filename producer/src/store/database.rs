//! Opens the store and begins transactions.

use std::sync::Arc;

use shared::config::Settings;
use shared::config::secret::parse_scheme;
use shared::error::ValidationError;
use tokio::sync::{Mutex, OnceCell, OwnedMutexGuard};

use super::backend::{DeadLetterLock, Pool, TransactionMode};
use super::migrations;
use super::transaction::Transaction;
use crate::error::Result;

pub struct Store {
    pool: Pool,
    project: Arc<str>,
    /// Initialized once the migrations are applied and the project is registered.
    migration: OnceCell<()>,
    /// The writers of one process queue on this fair mutex, so that they hold no connection while they wait.
    write_lock: Arc<Mutex<()>>,
}

impl Store {
    /// Connects on first use, so that a scheduler can start while its store is unavailable.
    pub fn open(settings: &Settings) -> Result<Self, ValidationError> {
        let url = settings.store.as_ref().map(|url| url.resolve(&settings.directory)).transpose();
        let pool = match url.map_err(|error| ValidationError(format!("`store`: {error}")))? {
            None => Pool::open_sqlite(settings.state_directory().join("store.db")),
            Some(url) => {
                Self::validate_scheme(&parse_scheme(&url).unwrap_or_default())?;
                Pool::open_postgres(&url)?
            }
        };
        Ok(Self::new(pool, &settings.name))
    }

    fn new(pool: Pool, project: &str) -> Self {
        Self { pool, project: project.into(), migration: OnceCell::new(), write_lock: Arc::default() }
    }

    pub fn validate_scheme(scheme: &str) -> Result<(), ValidationError> {
        match scheme {
            "postgres" | "postgresql" => Ok(()),
            _ => Err(ValidationError::new("`store` must be a postgres:// URL; leave it out for the embedded store")),
        }
    }

    /// False only if the store is embedded and its file has not been created.
    pub fn exists(&self) -> bool {
        self.pool.exists()
    }

    pub async fn begin_read(&self) -> Result<Transaction> {
        self.ensure_migrated().await?;
        self.begin_transaction(TransactionMode::Read, None).await
    }

    /// Waits until no other write transaction of this project is open.
    pub async fn begin_write(&self) -> Result<Transaction> {
        self.begin_exclusive(TransactionMode::Write).await
    }

    /// Begins a write transaction that commits without fsync. Use it only for writes that are safe to lose.
    pub async fn begin_non_durable(&self) -> Result<Transaction> {
        self.begin_exclusive(TransactionMode::NonDurableWrite).await
    }

    /// Acquires the project's cross-process lock for dead-letter commands. Returns `None` if the lock is held.
    /// The lock is independent of write transactions, and is released when its process exits.
    pub async fn try_lock_dead_letters(&self) -> Result<Option<DeadLetterLock>> {
        self.ensure_migrated().await?;
        self.pool.try_lock_dead_letters(&self.project).await
    }

    /// Returns the lock that a scheduler holds on an embedded store for as long as it runs.
    pub async fn acquire_scheduler_lock(&self) -> Result<Option<std::fs::File>> {
        self.ensure_migrated().await?;
        self.pool.acquire_scheduler_lock(&self.project)
    }

    /// Returns true if a scheduler is running. Unlike a heartbeat alone, this notices at once that one was killed.
    pub async fn is_scheduler_connected(&self, transaction: &mut Transaction, now: jiff::Timestamp) -> Result<bool> {
        Ok(transaction.has_connected_heartbeat(now).await? && !self.pool.is_scheduler_lock_free(&self.project)?)
    }

    async fn begin_exclusive(&self, mode: TransactionMode) -> Result<Transaction> {
        self.ensure_migrated().await?;
        let write_guard = self.write_lock.clone().lock_owned().await;
        let mut transaction = self.begin_transaction(mode, Some(write_guard)).await?;
        // A newer sqlstamp may have migrated the store since this process started.
        migrations::validate_version(transaction.lock_project().await?)?;
        Ok(transaction)
    }

    async fn begin_transaction(
        &self,
        mode: TransactionMode,
        write_guard: Option<OwnedMutexGuard<()>>,
    ) -> Result<Transaction> {
        Ok(Transaction::new(self.pool.begin(mode).await?, self.project.clone(), write_guard))
    }

    async fn ensure_migrated(&self) -> Result<()> {
        let migrate = async {
            if migrations::is_up_to_date(self.begin_transaction(TransactionMode::Read, None).await?).await? {
                return Ok(());
            }
            migrations::apply_migrations(self.begin_transaction(TransactionMode::Write, None).await?).await
        };
        self.migration.get_or_try_init(|| Box::pin(migrate)).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::try_join_all;
    use jiff::Timestamp;
    use tempfile::TempDir;
    use testkit::Database;

    use super::*;
    use crate::error::{Error, StoreErrorKind};
    use crate::model::{AuditAction, IdempotencyRecord};

    enum TestDatabase {
        Sqlite(TempDir),
        Postgres(Box<Database>),
    }

    impl TestDatabase {
        /// Each call opens an independent pool, like a separate process.
        fn open_store(&self, project: &str) -> Store {
            let pool = match self {
                Self::Sqlite(directory) => Pool::open_sqlite(directory.path().join("store.db")),
                Self::Postgres(database) => Pool::open_postgres(database.url()).unwrap(),
            };
            Store::new(pool, project)
        }
    }

    /// Generates a test for each case on each backend.
    macro_rules! test_on_both_backends {
        ($($case:ident),* $(,)?) => {$(
            mod $case {
                use super::*;

                #[tokio::test]
                async fn sqlite() {
                    super::$case(TestDatabase::Sqlite(TempDir::new().unwrap())).await;
                }

                #[tokio::test]
                #[ignore = "needs PostgreSQL"]
                async fn postgres() {
                    super::$case(TestDatabase::Postgres(Database::postgres().into())).await;
                }
            }
        )*};
    }

    test_on_both_backends!(
        concurrent_starts_migrate_a_version_1_store_and_keep_its_rows,
        undecoded_reports_are_listed_deleted_and_pruned_per_project,
        duplicate_key_is_classified_as_a_unique_violation,
        unknown_stored_enum_value_is_an_internal_error,
        dead_letter_lock_is_exclusive_per_project_and_does_not_block_writes,
    );

    async fn concurrent_starts_migrate_a_version_1_store_and_keep_its_rows(database: TestDatabase) {
        let store = database.open_store("one");
        let mut transaction = store.begin_transaction(TransactionMode::Write, None).await.unwrap();
        let (sqlite_script, postgres_script) = migrations::MIGRATIONS[0];
        transaction.execute_script(transaction.for_backend(sqlite_script, postgres_script)).await.unwrap();
        let sql = "create table sqlstamp_schema (version bigint not null); insert into sqlstamp_schema values (1);
            insert into sqlstamp_projects values ('one', 0, 7, null)";
        transaction.execute_script(sql).await.unwrap();
        transaction.commit().await.unwrap();

        let insert_report = async |store: Store| {
            let mut transaction = store.begin_write().await?;
            transaction.insert_undecoded_reports(&[b"{}"], Timestamp::UNIX_EPOCH).await?;
            transaction.commit().await
        };
        try_join_all((0..4).map(|_| insert_report(database.open_store("one")))).await.unwrap();

        let reports = store.begin_read().await.unwrap().list_undecoded_reports(-1, 10).await.unwrap();
        assert_eq!(reports.iter().map(|report| report.number).collect::<Vec<_>>(), [7, 8, 9, 10]);
    }

    async fn undecoded_reports_are_listed_deleted_and_pruned_per_project(database: TestDatabase) {
        let (earlier, later) = (Timestamp::UNIX_EPOCH, Timestamp::from_second(10).unwrap());
        let other_store = database.open_store("other");
        let mut transaction = other_store.begin_write().await.unwrap();
        transaction.insert_undecoded_reports(&[b"other"], earlier).await.unwrap();
        transaction.commit().await.unwrap();

        let mut transaction = database.open_store("one").begin_write().await.unwrap();
        transaction.insert_undecoded_reports(&[b"first", b"second"], earlier).await.unwrap();
        transaction.insert_undecoded_reports(&[b"\0\xff"], later).await.unwrap();
        let first_page = transaction.list_undecoded_reports(-1, 1).await.unwrap();
        let second_page = transaction.list_undecoded_reports(first_page[0].number, 10).await.unwrap();
        let bodies: Vec<&[u8]> = first_page.iter().chain(&second_page).map(|report| &*report.body).collect();
        assert_eq!(bodies, [&b"first"[..], b"second", b"\0\xff"]);

        transaction.delete_undecoded_reports(&[first_page[0].number]).await.unwrap();
        assert_eq!(transaction.prune_undecoded_reports(later).await.unwrap(), 1);
        assert_eq!(transaction.list_undecoded_reports(-1, 10).await.unwrap(), second_page[1..]);
        transaction.commit().await.unwrap();
        assert_eq!(other_store.begin_read().await.unwrap().list_undecoded_reports(-1, 10).await.unwrap().len(), 1);
    }

    async fn duplicate_key_is_classified_as_a_unique_violation(database: TestDatabase) {
        let record = IdempotencyRecord { request_fingerprint: "hash".into(), run_ids: Vec::new() };
        let mut transaction = database.open_store("one").begin_write().await.unwrap();
        let result =
            transaction.insert_idempotency_records(vec![("key".into(), record); 2], Timestamp::UNIX_EPOCH).await;
        assert_eq!(result.unwrap_err().store_error_kind(), Some(StoreErrorKind::UniqueViolation));
    }

    async fn unknown_stored_enum_value_is_an_internal_error(database: TestDatabase) {
        let mut transaction = database.open_store("one").begin_write().await.unwrap();
        transaction.insert_audit_entries("me", AuditAction::Pause, &["task"], Timestamp::UNIX_EPOCH).await.unwrap();
        transaction.execute_script("update sqlstamp_changes set action = 'unknown'").await.unwrap();
        let expected = Error::internal("cannot decode the store's column `action`: unexpected value `unknown`");
        assert_eq!(transaction.list_audit_entries(None, 1).await.unwrap_err(), expected);
    }

    async fn dead_letter_lock_is_exclusive_per_project_and_does_not_block_writes(database: TestDatabase) {
        let (store, other_process) = (database.open_store("one"), database.open_store("one"));
        let lock = store.try_lock_dead_letters().await.unwrap().unwrap();
        assert!(store.try_lock_dead_letters().await.unwrap().is_none());
        assert!(other_process.try_lock_dead_letters().await.unwrap().is_none());
        assert!(database.open_store("other").try_lock_dead_letters().await.unwrap().is_some());
        other_process.begin_write().await.unwrap().commit().await.unwrap();
        drop(lock);
        // PostgreSQL releases the lock asynchronously, when the pool has rolled the transaction back.
        let acquire_lock = async { while other_process.try_lock_dead_letters().await.unwrap().is_none() {} };
        tokio::time::timeout(testkit::DEFAULT_TIMEOUT, acquire_lock).await.unwrap();
    }

    #[tokio::test]
    #[ignore = "needs PostgreSQL"]
    async fn lock_cycle_between_projects_is_classified_as_a_deadlock() {
        let database = TestDatabase::Postgres(Database::postgres().into());
        let (first_store, second_store) = (database.open_store("first"), database.open_store("second"));
        first_store.ensure_migrated().await.unwrap();
        second_store.ensure_migrated().await.unwrap();
        let (first, second) = (first_store.begin_write().await.unwrap(), second_store.begin_write().await.unwrap());
        let lock_all_projects = async |mut transaction: Transaction| {
            let result = transaction.execute_script("select 1 from sqlstamp_projects for update").await;
            result.err().and_then(|error| error.store_error_kind())
        };
        let (first_kind, second_kind) = tokio::join!(lock_all_projects(first), lock_all_projects(second));
        assert_eq!(first_kind.xor(second_kind), Some(StoreErrorKind::Deadlock));
    }
}
