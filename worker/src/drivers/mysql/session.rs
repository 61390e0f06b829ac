//! A MySQL or MariaDB connection. It uses the text protocol, and the server's default SQL mode.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use itertools::Itertools;
use mysql_async::consts::StatusFlags;
use mysql_async::prelude::Queryable;
use mysql_async::{ClientIdentity, Conn, DriverError, Error, Opts, OptsBuilder, SslOpts, UrlError, Value};
use shared::sql::{Dialect, Statement, StatementClass, TableName};

use super::sql::{build_lock_query, quote_utf8_literal};
use super::time_zone::{build_setup_statement, convert_connect_error};
use crate::driver::lock::are_all_acquired;
use crate::driver::tls::{TlsOptions, Verification};
use crate::driver::{
    ConcurrencyLock, ConnectContext, DbError, DbErrorKind, QueryResult, ResultLimit, ResultSetBuilder, Session, Sink,
    Source, TCP_KEEPALIVE_TIME, TableBehavior, TextRow, TransactionMode, decode_text_or_hex,
};

const INCOMPLETE_ROLLBACK_WARNING: &str = "1196";
const NOT_SUPPORTED_ERROR: u16 = 1235;
/// Doris reports a syntax error as 1105, the code of any unknown error.
const SYNTAX_ERRORS: [u16; 2] = [1064, 1105];
const BEGIN_READ_ONLY: &str = "START TRANSACTION READ ONLY";
const KILL_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// These counters include a statement that the server rejected, even if a procedure's handler suppressed the error.
const SHOW_COMMIT_COUNTERS: &str =
    "SHOW SESSION STATUS WHERE Variable_name IN ('Com_begin', 'Com_commit', 'Com_rollback', 'Com_truncate')";

pub struct MysqlSession {
    pub(super) connection: Conn,
    connected_at: Instant,
    pub(super) is_mariadb: bool,
    /// False once the session has state that a reset does not restore: the current database, the role, or the effects
    /// of the server's `init_connect`.
    is_resettable: bool,
    xa_transaction: Option<XaTransaction>,
    /// `None` until the first read-only transaction.
    read_strategy: Option<ReadStrategy>,
    /// The transaction stands in for a read-only one, so it must not keep a write.
    is_rollback_only: bool,
}

/// How the server runs `TransactionMode::ReadOnly`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ReadStrategy {
    ReadOnlyTransaction,
    /// TiDB refuses read-only transactions unless `tidb_enable_noop_functions` is on.
    Rollback,
    /// Doris and StarRocks cannot parse [`BEGIN_READ_ONLY`], and reject a query inside a transaction.
    NoTransaction,
}

/// Implements `TransactionMode::GuardedWrite`: inside an XA transaction, the server rejects a procedure's COMMIT.
struct XaTransaction {
    id: String,
    initial_commit_counters: Vec<TextRow>,
}

/// Ignores `charset=utf8[mb4]`, which URLs for other clients often contain and which every session uses anyway.
fn parse_url(url: &str) -> Result<Opts, DbError> {
    let (address, query) = url.rsplit_once('?').filter(|(_, query)| query.contains('=')).unwrap_or((url, ""));
    let is_needed =
        |pair: &&str| !["charset=utf8", "charset=utf8mb4"].iter().any(|redundant| redundant.eq_ignore_ascii_case(pair));
    let query = query.split('&').filter(is_needed).join("&");
    Opts::from_url(&format!("{address}?{query}")).map_err(|error| match error {
        UrlError::UnknownParameter { .. } => {
            DbError::permanent(format_args!("{error}: JDBC's parameters do not apply, and TLS is set by `sslmode`"))
        }
        _ => DbError::permanent(error),
    })
}

fn build_ssl_options(tls: &TlsOptions) -> Result<SslOpts, DbError> {
    let client_identity =
        tls.client_identity.clone().map(|(certificate, key)| ClientIdentity::new(certificate.into(), key.into()));
    let options = SslOpts::default().with_client_identity(client_identity);
    if tls.verification == Verification::Disabled {
        return Ok(options.with_danger_accept_invalid_certs(true));
    }
    Ok(options
        .with_root_certs(tls.load_root_certificates()?.iter().map(|root| root.to_vec().into()).collect())
        .with_disable_built_in_roots(true)
        .with_danger_skip_domain_validation(tls.verification == Verification::Chain))
}

impl MysqlSession {
    pub async fn connect(context: ConnectContext<'_>) -> Result<Self, DbError> {
        let (tls, url) = TlsOptions::extract_from_url(context.url, "mysql", context.base_directory)?;
        // By default mysql_async reconnects through the server's Unix socket. `setup` also runs after each reset.
        let plaintext_options = OptsBuilder::from_opts(parse_url(&url)?)
            .prefer_socket(false)
            .tcp_keepalive(Some(TCP_KEEPALIVE_TIME))
            .setup(vec![build_setup_statement(context.time_zone_name, shared::clock::now())]);
        let preferred_options = if tls.is_allowed {
            plaintext_options.clone().ssl_opts(build_ssl_options(&tls)?)
        } else {
            plaintext_options.clone()
        };
        let connection = match Conn::new(preferred_options).await {
            Err(Error::Driver(DriverError::NoClientSslFlagFromServer)) if !tls.is_required => {
                Conn::new(plaintext_options).await.map_err(convert_connect_error)?
            }
            result => result.map_err(convert_connect_error)?,
        };
        let mut session = Self {
            connection,
            connected_at: Instant::now(),
            is_mariadb: false,
            is_resettable: false,
            xa_transaction: None,
            read_strategy: None,
            is_rollback_only: false,
        };
        if let Some([init_connect, version]) =
            session.query_first_row("SELECT @@init_connect, @@version").await?.as_deref()
        {
            session.is_resettable = init_connect.as_ref().is_none_or(String::is_empty);
            session.is_mariadb = version.as_ref().is_some_and(|version| version.contains("MariaDB"));
        }
        Ok(session)
    }

    async fn detect_read_strategy(&mut self) -> Result<ReadStrategy, DbError> {
        if let Some(strategy) = self.read_strategy {
            return Ok(strategy);
        }
        let strategy = match self.connection.query_drop(format!("{BEGIN_READ_ONLY}; ROLLBACK")).await {
            Err(Error::Server(error)) if error.code == NOT_SUPPORTED_ERROR => ReadStrategy::Rollback,
            Err(Error::Server(error)) if SYNTAX_ERRORS.contains(&error.code) => ReadStrategy::NoTransaction,
            result => result.map(|()| ReadStrategy::ReadOnlyTransaction)?,
        };
        Ok(*self.read_strategy.insert(strategy))
    }

    /// Runs `setup`, and returns the statement that starts the transaction.
    async fn prepare_begin(
        &mut self,
        mode: TransactionMode,
        setup: &[(Statement<'_>, StatementClass)],
    ) -> Result<String, DbError> {
        // The check ends a transaction, so it must precede a `SET TRANSACTION` in `setup`.
        let read_strategy =
            if mode == TransactionMode::ReadOnly { Some(self.detect_read_strategy().await?) } else { None };
        for (statement, class) in setup.iter().filter(|(_, class)| *class != StatementClass::Begin) {
            self.run_statement(statement, *class).await?;
        }
        let sql = match mode {
            TransactionMode::ReadOnly if read_strategy == Some(ReadStrategy::ReadOnlyTransaction) => {
                BEGIN_READ_ONLY.into()
            }
            TransactionMode::ReadOnly if read_strategy == Some(ReadStrategy::NoTransaction) => "SELECT 1".into(),
            TransactionMode::ReadOnly | TransactionMode::ReadWrite => {
                self.is_rollback_only = mode == TransactionMode::ReadOnly;
                "START TRANSACTION".into()
            }
            TransactionMode::GuardedWrite => {
                let id = format!("'sqlstamp-{:032x}'", fastrand::u128(..));
                self.xa_transaction = Some(XaTransaction {
                    id: id.clone(),
                    initial_commit_counters: self.query_rows(SHOW_COMMIT_COUNTERS).await?,
                });
                format!("XA START {id}")
            }
        };
        Ok(sql)
    }

    /// Runs `KILL {scope}` for this session on a new connection, and returns that connection.
    fn send_kill(&self, scope: &'static str) -> impl Future<Output = Option<Conn>> + use<> {
        let (options, id, connected_at) = (self.connection.opts().clone(), self.connection.id(), self.connected_at);
        async move {
            let session_age_seconds = connected_at.elapsed().as_secs();
            let mut control_connection = Conn::new(options).await.ok()?;
            // If the server has restarted since this session connected, `id` may belong to another client.
            let uptime = control_connection.query_first::<(String, u64), _>("SHOW GLOBAL STATUS LIKE 'Uptime'").await;
            if matches!(uptime, Ok(Some((_, seconds))) if seconds + 1 < session_age_seconds) {
                return None;
            }
            let _ = control_connection.query_drop(format!("KILL {scope} {id}")).await;
            Some(control_connection)
        }
    }
}

#[async_trait]
impl Session for MysqlSession {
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
        let mut result = QueryResult::default();
        let mut result_sets = self.connection.query_iter(sql).await?;
        while let Some(columns) = result_sets.columns() {
            result.affected_row_counts.push(if columns.is_empty() { result_sets.affected_rows() } else { 0 });
            let mut builder = ResultSetBuilder::new(columns.iter().map(|column| column.name_str()), limit);
            while let Some(row) = result_sets.next().await? {
                builder.push_row(|index| match row.as_ref(index)? {
                    Value::Bytes(bytes) => Some(decode_text_or_hex(bytes)),
                    _ => None,
                });
            }
            if !columns.is_empty() {
                result.result_set = Some(builder.build());
            }
        }
        // This returns the error of a later statement, if there is one.
        result_sets.drop_result().await?;
        Ok(result)
    }

    async fn run_statement(
        &mut self,
        statement: &Statement<'_>,
        class: StatementClass,
    ) -> Result<QueryResult, DbError> {
        self.is_resettable &= matches!(class, StatementClass::Read | StatementClass::Write);
        let mut result = self.query(statement.text, ResultLimit::Capped).await?;
        // With RETURNING, the server sends rows instead of an affected row count.
        if let Some(result_set) = &result.result_set
            && class == StatementClass::Write
            && statement.contains_any(&["returning"])
        {
            result.affected_row_counts = vec![result_set.total_row_count];
        }
        Ok(result)
    }

    async fn begin(&mut self, mode: TransactionMode, setup: &[(Statement<'_>, StatementClass)]) -> Result<(), DbError> {
        let sql = self.prepare_begin(mode, setup).await?;
        self.execute(&sql).await
    }

    /// InnoDB takes the snapshot at the first read of a table, which follows the locks.
    async fn begin_with_locks(
        &mut self,
        mode: TransactionMode,
        setup: &[(Statement<'_>, StatementClass)],
        locks: &[ConcurrencyLock],
    ) -> Result<bool, DbError> {
        let begin = self.prepare_begin(mode, setup).await?;
        self.query_first_row(&format!("{begin};{}", build_lock_query(locks))).await.map(are_all_acquired)
    }

    async fn commit(&mut self) -> Result<(), DbError> {
        if self.xa_transaction.is_none() {
            let is_rollback_only = std::mem::take(&mut self.is_rollback_only);
            return self.execute(if is_rollback_only { "ROLLBACK" } else { "COMMIT" }).await;
        }
        let commit_counters = self.query_rows(SHOW_COMMIT_COUNTERS).await?;
        match self.xa_transaction.take_if(|xa_transaction| xa_transaction.initial_commit_counters == commit_counters) {
            Some(XaTransaction { id, .. }) => self.execute(&format!("XA END {id}; XA COMMIT {id} ONE PHASE")).await,
            None => Err(DbError::new(DbErrorKind::NonTransactional, "a procedure tried to end the transaction")),
        }
    }

    async fn rollback(&mut self) -> bool {
        self.is_rollback_only = false;
        let mut sql = "ROLLBACK".to_owned();
        if let Some(XaTransaction { id, .. }) = self.xa_transaction.take() {
            // XA END fails after a deadlock, but XA ROLLBACK is still required.
            let _ = self.execute(&format!("XA END {id}")).await;
            sql = format!("XA ROLLBACK {id}");
        }
        if self.execute(&sql).await.is_err() || self.connection.get_warnings() == 0 {
            return true;
        }
        let warnings = self.query_rows("SHOW WARNINGS").await.unwrap_or_default();
        !warnings.iter().any(|warning| warning[1].as_deref() == Some(INCOMPLETE_ROLLBACK_WARNING))
    }

    async fn is_in_transaction(&mut self) -> Result<bool, DbError> {
        let status = self.connection.last_ok_packet().map(|packet| packet.status_flags());
        Ok(status.is_some_and(|flags| flags.contains(StatusFlags::SERVER_STATUS_IN_TRANS)))
    }

    async fn restore_session_state(&mut self) -> Result<(), DbError> {
        if self.is_in_transaction().await? {
            return Ok(());
        }
        self.execute("UNLOCK TABLES; SET autocommit = 1").await
    }

    async fn acquire_lock(&mut self, key: i64) -> Result<(), DbError> {
        while self.query_value(&format!("SELECT GET_LOCK('sqlstamp {key}', 60)")).await?.as_deref() != Some("1") {}
        Ok(())
    }

    async fn try_acquire_locks(&mut self, locks: &[ConcurrencyLock]) -> Result<bool, DbError> {
        self.query_first_row(&build_lock_query(locks)).await.map(are_all_acquired)
    }

    async fn qualify_table_name(&mut self, table: &str) -> Result<String, DbError> {
        let database = self.connection.opts().db_name().filter(|name| !name.is_empty());
        let database =
            database.ok_or_else(|| DbError::permanent("the URL must name a database, in which receipts are stored"))?;
        Ok(format!("{}.{table}", Dialect::Mysql.quote_identifier(database)))
    }

    async fn get_table_behavior(&mut self, name: &TableName) -> Result<Option<TableBehavior>, DbError> {
        let identifier_to_literal = |identifier: &str| match identifier.strip_circumfix('`', '`') {
            Some(unquoted) => quote_utf8_literal(&unquoted.replace("``", "`")),
            None => quote_utf8_literal(identifier),
        };
        let schema = name.schema.as_deref().map_or("DATABASE()".into(), identifier_to_literal);
        let table = identifier_to_literal(&name.table);
        let row = self
            .query_first_row(&format!(
                "SELECT e.transactions, EXISTS (SELECT 1 FROM information_schema.triggers \
                 WHERE event_object_schema = {schema} AND event_object_table = {table}) \
                 FROM information_schema.tables t LEFT JOIN information_schema.engines e ON e.engine = t.engine \
                 WHERE t.table_schema = {schema} AND t.table_name = {table}"
            ))
            .await?;
        Ok(row.map(|row| match (row[0].as_deref(), row[1].as_deref()) {
            (Some("YES"), Some("0")) => TableBehavior::Transactional,
            (Some("YES") | None, _) => TableBehavior::HasTriggers,
            (Some(_), _) => TableBehavior::NonTransactional,
        }))
    }

    async fn is_alive(&mut self) -> bool {
        self.execute("SELECT 1").await.is_ok()
    }

    async fn reset(&mut self) -> bool {
        self.is_resettable && self.connection.reset().await.unwrap_or(false)
    }

    fn create_interrupter(&self) -> Option<BoxFuture<'static, ()>> {
        let kill_query = self.send_kill("QUERY");
        Some(Box::pin(async move { drop(kill_query.await) }))
    }

    /// Kills the connection, because after KILL QUERY an interrupted `SLEEP()` succeeds and its statement continues.
    async fn abort(self: Box<Self>) {
        let id = self.connection.id();
        let Some(mut control_connection) = self.send_kill("CONNECTION").await else { return };
        let select_process = format!("SELECT id FROM information_schema.processlist WHERE id = {id}");
        while matches!(control_connection.query_first::<u64, _>(&select_process).await, Ok(Some(_))) {
            tokio::time::sleep(KILL_POLL_INTERVAL).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn utf8_charset_is_ignored_and_jdbc_parameters_are_rejected() {
        assert_eq!(parse_url("mysql://localhost/shop?charset=UTF8MB4").unwrap().db_name(), Some("shop"));
        assert!(parse_url("mysql://localhost/shop?useSSL=false").unwrap_err().message.contains("JDBC"));
    }
}
