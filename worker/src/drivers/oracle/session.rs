//! An Oracle connection. The `oracledb` client blocks, so its calls run on a dedicated thread.

use std::path::Path;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use oracledb::{Config, Connection};
use shared::sql::{Statement, StatementClass, TableName};

use super::{names, values};
use crate::driver::thread::ConnectionThread;
use crate::driver::url::DatabaseUrl;
use crate::driver::{
    CONNECT_TIMEOUT, ConcurrencyLock, ConnectContext, DbError, DbErrorKind, QueryResult, RECEIPT_TABLE_NAME,
    ResultLimit, ResultSetBuilder, Session, Sink, Source, TableBehavior, TransactionMode,
};

const DEFAULT_PORT: u16 = 1521;
pub const ROWS_PER_FETCH: u32 = 1000;
/// Added to call timeouts, so that the attempt's timeout expires first and is the reported error.
const CALL_TIMEOUT_MARGIN: Duration = Duration::from_secs(1);

pub struct OracleSession {
    thread: ConnectionThread<ConnectionState>,
    config: Config,
    /// In the format `sid,serial#`, as KILL SESSION requires.
    session_id: String,
    deadline: Option<Instant>,
    /// Oracle has no autocommit, so while this is false, each internal statement is committed explicitly.
    is_in_transaction: bool,
    held_slot: Option<HeldSlot>,
}

/// A slot of a concurrency lock: a row of the receipt table that a second session has locked, so that no commit in a
/// script releases it.
struct HeldSlot {
    session: Box<OracleSession>,
    /// The `FROM` and `WHERE` clauses that select the row.
    row_clauses: String,
}

/// The state that the connection's thread owns.
pub struct ConnectionState {
    /// The query that a sync is reading.
    pub cursor: Option<oracledb::Cursor>,
    pub connection: Connection,
    /// Holds the session's lock as an uncommitted row. Declared last, so that it is dropped after `connection`.
    lock_connection: Option<Connection>,
}

fn parse_url(url: &str, base_directory: &Path) -> Result<Config, DbError> {
    let mut parsed = DatabaseUrl::parse(url, "oracle", base_directory)?;
    let (sid, wallet, wallet_password) = (
        parsed.take_parameter("sid"),
        parsed.take_parameter("wallet"),
        parsed.take_secret_parameter("wallet_password"),
    );
    let DatabaseUrl { tls, host, port, user, password, database, parameters } = parsed;
    if let Some((name, _)) = parameters.first() {
        return Err(DbError::permanent(format_args!("the URL has the unknown parameter `{name}`")));
    }
    if tls.has_certificate_paths() {
        return Err(DbError::permanent(
            "Oracle's driver reads certificates from `wallet`, a directory that contains ewallet.pem",
        ));
    }
    let (Some(user), Some(password), Some((key, name))) =
        (user, password, sid.map(|sid| ("SID", sid)).or(database.map(|service| ("SERVICE_NAME", service))))
    else {
        return Err(DbError::permanent("write the URL as oracle://user:password@host:1521/service"));
    };
    let protocol = if tls.is_required || (wallet.is_some() && tls.is_allowed) { "tcps" } else { "tcp" };
    let (host, port) = (host.trim_matches(['[', ']']), port.unwrap_or(DEFAULT_PORT));
    let descriptor = format!(
        "(DESCRIPTION=(EXPIRE_TIME=1)(ADDRESS=(PROTOCOL={protocol})(HOST={host})(PORT={port}))\
         (CONNECT_DATA=({key}={name})))"
    );
    let mut config = Config::default().set_credentials(&user, &password).set_connect_string(&descriptor)?;
    if let Some(wallet) = wallet {
        config = config.set_wallet_location(base_directory.join(wallet).to_string_lossy());
    }
    if let Some(password) = wallet_password {
        config = config.set_wallet_password(&password);
    }
    Ok(config.set_program("sqlstamp")?.set_transport_connect_timeout(Some(CONNECT_TIMEOUT)))
}

/// The driver panics if the server's handshake asks for native network encryption, which it does not implement.
fn open_connection(config: Config) -> Result<Connection, DbError> {
    let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| oracledb::connect(config))).map_err(|_| {
        DbError::permanent(
            "the driver does not support the server's handshake; the usual cause is native network encryption \
             (SQLNET.ENCRYPTION_SERVER or CRYPTO_CHECKSUM_SERVER = REQUIRED); use TLS with `sslmode=require` instead",
        )
    });
    Ok(result??)
}

impl OracleSession {
    pub async fn connect(context: ConnectContext<'_>) -> Result<Self, DbError> {
        let mut session = Self::open(parse_url(context.url, context.base_directory)?).await?;
        if let Some(name) = context.time_zone_name {
            session.execute(&format!("ALTER SESSION SET TIME_ZONE = '{name}'")).await?;
        }
        Ok(session)
    }

    async fn open(config: Config) -> Result<Self, DbError> {
        let thread_config = config.clone();
        let thread = ConnectionThread::spawn(move || {
            Ok(ConnectionState { cursor: None, connection: open_connection(thread_config)?, lock_connection: None })
        })
        .await?;
        let get_session_id = |state: &mut ConnectionState| {
            Ok(format!("{},{}", state.connection.session_id()?, state.connection.serial_num()?))
        };
        let session_id = thread.run_job(get_session_id).await?;
        Ok(Self { thread, config, session_id, deadline: None, is_in_transaction: false, held_slot: None })
    }

    /// Locks a row for the first free slot of `lock`. An `INSERT` cannot skip a lock, so the row is committed first.
    async fn lock_slot(&mut self, lock: &ConcurrencyLock) -> Result<Option<HeldSlot>, DbError> {
        let mut session = Box::new(Self::open(self.config.clone()).await?);
        session.deadline = self.deadline;
        let table = session.qualify_table_name(RECEIPT_TABLE_NAME).await?;
        for slot in lock.slots.clone() {
            let insert =
                format!("INSERT INTO {table} (name, run_id, work_hash, expires_at) VALUES (' slot', '{slot}', '-', 0)");
            if let Err(error) = session.execute(&insert).await
                && error.kind != DbErrorKind::DuplicateKey
            {
                return Err(error);
            }
            let row_clauses = format!("FROM {table} WHERE name = ' slot' AND run_id = '{slot}'");
            if session.query_value(&format!("SELECT run_id {row_clauses} FOR UPDATE SKIP LOCKED")).await?.is_some() {
                return Ok(Some(HeldSlot { session, row_clauses }));
            }
        }
        session.reset().await;
        Ok(None)
    }

    fn get_call_timeout(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()) + CALL_TIMEOUT_MARGIN)
    }

    /// Runs `job` on the connection's thread. A call timeout is always set, since nothing else can interrupt a call.
    pub(super) async fn run_with_timeout<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut ConnectionState) -> Result<T, oracledb::Error> + Send + 'static,
    ) -> Result<T, DbError> {
        let call_timeout = self.get_call_timeout();
        self.thread
            .run_job(move |state| Ok(state.connection.set_call_timeout(call_timeout).and_then(|()| job(state))?))
            .await
    }

    async fn run_sql(&self, sql: &str, limit: ResultLimit, should_commit: bool) -> Result<QueryResult, DbError> {
        let (sql, deadline) = (sql.to_owned(), self.deadline);
        let job = move |ConnectionState { connection, .. }: &mut ConnectionState| {
            let statement = connection.statement(&sql)?.exclude_from_cache().fetch_array_size(ROWS_PER_FETCH);
            let mut statement = statement.build()?;
            if !statement.is_query() {
                let row_count = statement.execute(&[])?.rows_affected();
                if should_commit {
                    connection.commit()?;
                }
                // A PL/SQL block always reports one affected row, so only DML is counted.
                return Ok(QueryResult {
                    affected_row_counts: Vec::from_iter(statement.is_dml().then_some(row_count)),
                    result_set: None,
                });
            }
            let cursor = statement.query(&[])?;
            let mut builder = ResultSetBuilder::new(cursor.columns().iter().map(|column| column.name().into()), limit);
            // The call timeout applies to each fetch, so an unbounded result needs this check too.
            let has_time_left = || deadline.is_none_or(|deadline| Instant::now() < deadline + CALL_TIMEOUT_MARGIN);
            for row in cursor.take_while(|_| has_time_left()) {
                let row = row?;
                builder.push_row(|index| values::format_for_display(&row, index));
            }
            Ok(QueryResult { affected_row_counts: Vec::new(), result_set: Some(builder.build()) })
        };
        self.run_with_timeout(job).await
    }
}

#[async_trait]
impl Session for OracleSession {
    fn as_source(&mut self) -> Option<&mut dyn Source> {
        Some(self)
    }

    fn as_sink(&mut self) -> Option<&mut dyn Sink> {
        Some(self)
    }

    fn is_shared(&self) -> bool {
        false
    }

    fn set_deadline(&mut self, deadline: Instant) {
        self.deadline = Some(deadline);
    }

    async fn query(&mut self, sql: &str, limit: ResultLimit) -> Result<QueryResult, DbError> {
        self.run_sql(sql, limit, !self.is_in_transaction).await
    }

    async fn run_statement(
        &mut self,
        statement: &Statement<'_>,
        class: StatementClass,
    ) -> Result<QueryResult, DbError> {
        // Errs towards an open transaction: set if the statement may open one, cleared only if it certainly ends it.
        self.is_in_transaction |= class != StatementClass::Session || statement.contains_any(&["savepoint"]);
        let result = self.run_sql(statement.text, ResultLimit::Capped, false).await?;
        self.is_in_transaction &= match class {
            StatementClass::Commit | StatementClass::Rollback => false,
            StatementClass::NonTransactional => {
                statement.code_tokens().nth(1).is_some_and(|object| object.is("system"))
            }
            _ => true,
        };
        Ok(result)
    }

    async fn begin(&mut self, mode: TransactionMode, setup: &[(Statement<'_>, StatementClass)]) -> Result<(), DbError> {
        for (statement, class) in setup {
            self.run_statement(statement, *class).await?;
        }
        self.is_in_transaction = true;
        // Oracle allows one SET TRANSACTION, which `setup` may contain. A query cannot write in any case.
        if mode == TransactionMode::ReadOnly && setup.is_empty() {
            self.execute("SET TRANSACTION READ ONLY").await?;
        }
        Ok(())
    }

    async fn commit(&mut self) -> Result<(), DbError> {
        self.is_in_transaction = false;
        self.run_with_timeout(|state| state.connection.commit()).await
    }

    async fn rollback(&mut self) -> bool {
        self.is_in_transaction = false;
        let _ = self.run_with_timeout(|state| state.connection.rollback()).await;
        true
    }

    async fn is_in_transaction(&mut self) -> Result<bool, DbError> {
        Ok(self.is_in_transaction)
    }

    async fn restore_session_state(&mut self) -> Result<(), DbError> {
        Ok(())
    }

    /// Inserts an uncommitted receipt row on a second connection, because DBMS_LOCK would require a grant.
    async fn acquire_lock(&mut self, key: i64) -> Result<(), DbError> {
        let table = self.qualify_table_name(RECEIPT_TABLE_NAME).await?;
        let insert =
            format!("INSERT INTO {table} (name, run_id, work_hash, expires_at) VALUES (' lock', '{key}', '-', 0)");
        let (config, call_timeout) = (self.config.clone(), self.get_call_timeout());
        let job = move |state: &mut ConnectionState| {
            let connection = match &mut state.lock_connection {
                Some(connection) => connection,
                unopened => unopened.insert(oracledb::connect(config)?),
            };
            connection.set_call_timeout(call_timeout)?;
            connection.execute(&insert, &[]).map(drop)
        };
        self.run_with_timeout(job).await
    }

    async fn try_acquire_locks(&mut self, locks: &[ConcurrencyLock]) -> Result<bool, DbError> {
        // There is no group commit, so there is at most one lock.
        let (Some(lock), None) = (locks.first(), &self.held_slot) else { return Ok(true) };
        use DbErrorKind::{MissingTable, PermissionDenied, ReadOnly};
        match self.lock_slot(lock).await {
            Ok(held_slot) => self.held_slot = held_slot,
            // A run that writes meets the same error with its receipt, and one that only reads needs no table.
            Err(error) if matches!(error.kind, MissingTable | PermissionDenied | ReadOnly) => return Ok(true),
            Err(error) => return Err(error),
        }
        Ok(self.held_slot.is_some())
    }

    async fn qualify_table_name(&mut self, table: &str) -> Result<String, DbError> {
        let schema = self.query_value("SELECT sys_context('USERENV', 'CURRENT_SCHEMA') FROM dual").await?;
        Ok(format!("{}.{table}", names::quote_if_needed(&schema.unwrap_or_default())))
    }

    /// Assumes triggers without querying the catalog, since Oracle has no group commit that could benefit.
    async fn get_table_behavior(&mut self, _table: &TableName) -> Result<Option<TableBehavior>, DbError> {
        Ok(Some(TableBehavior::HasTriggers))
    }

    async fn is_alive(&mut self) -> bool {
        self.execute("SELECT 1 FROM dual").await.is_ok()
    }

    /// Closes the connection, because only a new session reverts ALTER SESSION and empties temporary tables.
    async fn reset(&mut self) -> bool {
        let close_connections = |state: &mut ConnectionState| {
            let result = state.connection.close();
            result.and(state.lock_connection.take().map_or(Ok(()), |mut connection| connection.close()))
        };
        let _ = self.run_with_timeout(close_connections).await;
        if let Some(HeldSlot { mut session, row_clauses }) = self.held_slot.take() {
            let _ = session.execute(&format!("DELETE {row_clauses}")).await;
            session.reset().await;
        }
        false
    }

    fn create_interrupter(&self) -> Option<BoxFuture<'static, ()>> {
        None
    }

    /// KILL SESSION requires the ALTER SYSTEM privilege. Without it, the call timeout interrupts the statement.
    async fn abort(mut self: Box<Self>) {
        if let Ok(mut control_session) = Self::open(self.config.clone()).await {
            let _ =
                control_session.execute(&format!("ALTER SYSTEM KILL SESSION '{}' IMMEDIATE", self.session_id)).await;
        }
        self.reset().await;
    }
}
