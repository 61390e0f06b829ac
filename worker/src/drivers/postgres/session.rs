//! A PostgreSQL connection. Like psql, it uses the simple query protocol, the role's own settings and text values.

use std::pin::pin;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::future::{BoxFuture, try_join};
use futures_util::{FutureExt, TryStreamExt};
use itertools::Itertools;
use shared::sql::postgres_probes::IS_BEHIND_POOLER;
use shared::sql::{Statement, StatementClass, TableName};
use tokio::time::timeout;
use tokio_postgres::{Client, SimpleQueryMessage};
use tokio_util::task::AbortOnDropHandle;

use super::connection::{Connection, Connector};
use super::pooler::{SharedSession, detect_transaction_pooling, query_values};
use super::sql::{PostgresSql, build_backend_id_query, build_signal_query, format_lock_columns, quote_literal};
use crate::driver::lock::{are_all_acquired, find_max_idle_timeout};
use crate::driver::{
    ConcurrencyLock, ConnectContext, DbError, QueryResult, ReceiptTableSql, ResultLimit, ResultSetBuilder, Session,
    Sink, Source, TableBehavior, TextRow, TransactionMode,
};

/// The time that a query has to stop after a cancel request, before its backend is terminated.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(1);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(200);
const TERMINATION_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Matches the column defaults that would have the same value for all runs of a group commit.
const TRANSACTION_SCOPED_DEFAULT_PATTERN: &str =
    "now[(]|(current_|local)time|(transaction|statement)_timestamp|txid_current|pg_current_xact_id";

/// Without this setting, the query of a killed worker would run to completion and keep its receipt locked.
const ENABLE_CONNECTION_CHECK: &str = ";SET LOCAL client_connection_check_interval = '2s'";

pub struct PostgresSession {
    pub(super) client: Client,
    _connection_task: AbortOnDropHandle<()>,
    connector: Connector,
    is_behind_pooler: bool,
    /// `None` behind a pooler in transaction mode, where `shared` has the id.
    backend_id: Option<String>,
    shared: Option<SharedSession>,
    /// The statements that must follow every reset of the session.
    setup: String,
    /// The server accepts [`ENABLE_CONNECTION_CHECK`], which requires version 14 and is unavailable on Windows.
    supports_connection_check: bool,
    /// The database's encoding is SQL_ASCII, so its text may be any bytes.
    pub(super) is_sql_ascii: bool,
    /// The client has state that a reset does not restore, such as the statements that it caches for type lookups.
    pub(super) needs_reconnect: bool,
}

/// Whether the datasource's pooler is in transaction mode, once a probe has shown it.
#[derive(Default)]
struct TransactionPooling(OnceLock<bool>);

impl PostgresSession {
    pub async fn connect(context: ConnectContext<'_>) -> Result<Self, DbError> {
        let connector = Connector::new(&context)?;
        let Connection { client, task, is_sql_ascii } = connector.connect().await?;
        // A pooler refuses startup options, so the zone is set by a statement.
        let mut setup =
            Vec::from_iter(context.time_zone_name.map(|name| format!("SET TIME ZONE {}", quote_literal(name))));
        let mut is_shared = false;
        let is_behind_pooler = query_values(&client, IS_BEHIND_POOLER).await.is_ok_and(|values| values == ["t"]);
        if is_behind_pooler {
            // A reset returns these to the pooler's values.
            let application_name = quote_literal(connector.config.get_application_name().unwrap_or_default());
            setup.push(format!("SET client_encoding = 'UTF8'; SET application_name = {application_name}"));
            let TransactionPooling(cached) = context.extensions.get_or_default();
            if cached.get().is_none()
                && let Ok(other) = connector.connect().await
                && let Some(is_detected) = detect_transaction_pooling(&client, &other.client).await
            {
                let _ = cached.set(is_detected);
            }
            is_shared = cached.get() != Some(&false);
        }
        let mut session = Self {
            supports_connection_check: client
                .batch_execute(&format!("SELECT 1{ENABLE_CONNECTION_CHECK}"))
                .await
                .is_ok(),
            client,
            _connection_task: task,
            connector,
            is_behind_pooler,
            backend_id: None,
            shared: is_shared.then(SharedSession::default),
            setup: setup.join(";"),
            is_sql_ascii,
            needs_reconnect: false,
        };
        if !is_shared {
            session.backend_id = session.query_value(&build_backend_id_query()).await.ok().flatten();
            session.apply_setup().await?;
        }
        Ok(session)
    }

    async fn apply_setup(&self) -> Result<(), DbError> {
        if self.setup.is_empty() { Ok(()) } else { Ok(self.client.batch_execute(&self.setup).await?) }
    }

    /// Sends `sql`, which starts with `BEGIN`, and returns its first row.
    async fn send_begin(&mut self, mut sql: &str) -> Result<Option<TextRow>, DbError> {
        if let Some(shared) = &mut self.shared {
            shared.begin(&self.client, &self.setup).await?;
            sql = sql.trim_start_matches("BEGIN");
        }
        self.query_first_row(sql).await
    }

    /// Returns the function that takes a lock until the session is reset, and whether a transaction was begun for it.
    async fn prepare_session_lock(&mut self) -> Result<(&'static str, bool), DbError> {
        Ok(match &mut self.shared {
            Some(shared) => ("pg_try_advisory_xact_lock", shared.keep_backend(&self.client, &self.setup).await?),
            None => ("pg_try_advisory_lock", false),
        })
    }

    fn build_begin(&self, mode: TransactionMode, setup: &[(Statement<'_>, StatementClass)]) -> String {
        let mut sql = format!("BEGIN{}", if self.supports_connection_check { ENABLE_CONNECTION_CHECK } else { "" });
        // A BEGIN in `setup` only causes a warning, and its isolation level still applies.
        sql.extend(setup.iter().flat_map(|(statement, _)| [";", statement.text]));
        if mode == TransactionMode::ReadOnly {
            sql.push_str(";SET TRANSACTION READ ONLY");
        }
        sql
    }

    /// Returns a future that cancels the running query.
    fn create_canceller(&self) -> BoxFuture<'static, Result<(), DbError>> {
        let (token, connector) = (self.client.cancel_token(), self.connector.clone());
        let backend_id = self.backend_id.clone().filter(|_| self.is_behind_pooler);
        Box::pin(async move {
            // tokio-postgres closes the connection of a cancel request without waiting, which crashes PgBouncer 1.18.
            let Some(backend_id) = backend_id else { return Ok(token.cancel_query(connector.tls).await?) };
            let control = connector.connect().await?;
            query_values(&control.client, &build_signal_query("pg_cancel_backend", &backend_id)).await.map(drop)
        })
    }

    /// Terminates the backend from a second connection, for a query that catches the cancellation or has stalled.
    async fn terminate_backend(&self) -> Result<(), DbError> {
        let backend_id = self.shared.as_ref().map_or(self.backend_id.as_deref(), SharedSession::backend_id);
        let Some(sql) = backend_id.map(|id| build_signal_query("pg_terminate_backend", id)) else { return Ok(()) };
        let control = self.connector.connect().await?;
        while !query_values(&control.client, &sql).await?.is_empty() {
            tokio::time::sleep(TERMINATION_POLL_INTERVAL).await;
        }
        Ok(())
    }
}

#[async_trait]
impl Session for PostgresSession {
    fn as_source(&mut self) -> Option<&mut dyn Source> {
        Some(self)
    }

    fn as_sink(&mut self) -> Option<&mut dyn Sink> {
        Some(self)
    }

    fn is_shared(&self) -> bool {
        self.shared.is_some()
    }

    fn set_deadline(&mut self, _deadline: Instant) {}

    async fn query(&mut self, sql: &str, limit: ResultLimit) -> Result<QueryResult, DbError> {
        if sql.contains('\0') {
            return Err(DbError::permanent("PostgreSQL does not accept a NUL character in SQL"));
        }
        let Some(shared) = self.shared.as_mut().filter(|shared| !shared.is_in_transaction) else {
            return send_query(&self.client, sql, limit).await;
        };
        let result = async {
            shared.begin(&self.client, &self.setup).await?;
            let result = send_query(&self.client, sql, limit).await?;
            shared.finish(&self.client).await.map(|()| result)
        }
        .await;
        // This does nothing after `finish`.
        let _ = shared.rollback(&self.client).await;
        result
    }

    async fn run_statement(
        &mut self,
        statement: &Statement<'_>,
        _class: StatementClass,
    ) -> Result<QueryResult, DbError> {
        self.run_script_statement(statement).await
    }

    async fn begin(&mut self, mode: TransactionMode, setup: &[(Statement<'_>, StatementClass)]) -> Result<(), DbError> {
        self.send_begin(&self.build_begin(mode, setup)).await.map(drop)
    }

    /// The locks end with the transaction, and each request leaves none that outlives it, as a pooler requires.
    async fn begin_with_locks(
        &mut self,
        mode: TransactionMode,
        setup: &[(Statement<'_>, StatementClass)],
        locks: &[ConcurrencyLock],
    ) -> Result<bool, DbError> {
        let idle_timeout = PostgresSql.build_transaction_idle_timeout(find_max_idle_timeout(locks));
        let begin = format!("{};{}", self.build_begin(mode, setup), idle_timeout.unwrap_or_default());
        let columns = format_lock_columns(locks, "pg_try_advisory_xact_lock");
        let sql = format!("{begin};SELECT {columns}, current_setting('transaction_isolation')");
        let row = self.send_begin(&sql).await?;
        let Some(mut slots) = row.and_then(|row| row.into_iter().collect::<Option<Vec<String>>>()) else {
            return Ok(false);
        };
        // At a stricter level the snapshot predates the locks, and may lack the commit of their previous holder. Session
        // locks then keep the slots while the transaction restarts.
        if slots.pop().is_some_and(|isolation_level| !isolation_level.starts_with("read ")) {
            let [session_lock, transaction_lock, session_unlock] = ["lock", "xact_lock", "unlock"]
                .map(|name| slots.iter().map(|slot| format!("pg_advisory_{name}({slot})")).join(", "));
            self.execute(&format!(
                "SELECT {session_lock};ROLLBACK;{begin};SELECT {transaction_lock};SELECT {session_unlock}"
            ))
            .await?;
        }
        Ok(true)
    }

    async fn commit(&mut self) -> Result<(), DbError> {
        match &mut self.shared {
            Some(shared) => shared.commit(&self.client).await,
            None => self.execute("COMMIT").await,
        }
    }

    async fn rollback(&mut self) -> bool {
        let _ = match &mut self.shared {
            Some(shared) => shared.rollback(&self.client).await,
            None => self.execute("ROLLBACK").await,
        };
        true
    }

    async fn is_in_transaction(&mut self) -> Result<bool, DbError> {
        if let Some(shared) = &self.shared {
            return Ok(shared.is_in_transaction);
        }
        Ok(self.query_value("SELECT transaction_timestamp() <> statement_timestamp()").await?.as_deref() == Some("t"))
    }

    async fn restore_session_state(&mut self) -> Result<(), DbError> {
        // Deferred triggers must still run under the script's role.
        let sql = "SET CONSTRAINTS ALL IMMEDIATE; RESET SESSION AUTHORIZATION; RESET ROLE; RESET client_encoding";
        self.execute(sql).await
    }

    async fn acquire_lock(&mut self, key: i64) -> Result<(), DbError> {
        // A blocking call would hold a snapshot, and deadlock with a CREATE INDEX CONCURRENTLY by the lock's holder.
        loop {
            let (lock_function, has_begun) = self.prepare_session_lock().await?;
            if self.query_value(&format!("SELECT {lock_function}({key})")).await?.as_deref() == Some("t") {
                return Ok(());
            }
            if has_begun {
                self.commit().await?;
            }
            tokio::time::sleep(LOCK_POLL_INTERVAL).await;
        }
    }

    async fn try_acquire_locks(&mut self, locks: &[ConcurrencyLock]) -> Result<bool, DbError> {
        let idle_timeout = PostgresSql.build_session_idle_timeout(find_max_idle_timeout(locks)).unwrap_or_default();
        let columns = format_lock_columns(locks, self.prepare_session_lock().await?.0);
        self.query_first_row(&format!("{idle_timeout};SELECT {columns}")).await.map(are_all_acquired)
    }

    async fn qualify_table_name(&mut self, table: &str) -> Result<String, DbError> {
        let existing =
            format!("SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = to_regclass('{table}')");
        let schema = self.query_value(&format!("SELECT coalesce(({existing}), quote_ident(current_schema()))")).await?;
        Ok(format!("{}.{table}", schema.as_deref().unwrap_or("public")))
    }

    async fn get_table_behavior(&mut self, name: &TableName) -> Result<Option<TableBehavior>, DbError> {
        let qualified_name =
            name.schema.as_ref().map_or(name.table.clone(), |schema| format!("{schema}.{}", name.table));
        let table = format!("to_regclass({})", quote_literal(&qualified_name));
        let sql = format!(
            "SELECT bool_or(relkind NOT IN ('r', 'p') OR relhasrules OR EXISTS \
             (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND (tgdeferrable OR NOT tgisinternal)) OR EXISTS \
             (SELECT FROM pg_attrdef WHERE adrelid = c.oid \
             AND pg_get_expr(adbin, adrelid) ~* '{TRANSACTION_SCOPED_DEFAULT_PATTERN}')) \
             FROM pg_class c WHERE oid = ANY (ARRAY(SELECT relid::oid FROM pg_partition_tree({table})) || {table}::oid)"
        );
        let has_triggers = self.query_value(&sql).await?;
        Ok(has_triggers.map(|flag| if flag == "t" { TableBehavior::HasTriggers } else { TableBehavior::Transactional }))
    }

    async fn is_alive(&mut self) -> bool {
        self.client.batch_execute("SELECT 1").await.is_ok()
    }

    async fn reset(&mut self) -> bool {
        if self.needs_reconnect {
            return false;
        }
        match &mut self.shared {
            Some(shared) => shared.rollback(&self.client).await.is_ok() && shared.commit(&self.client).await.is_ok(),
            // The two requests share a round trip.
            None => {
                let discard = async { Ok(self.client.batch_execute("DISCARD ALL").await?) };
                try_join(discard, self.apply_setup()).await.is_ok()
            }
        }
    }

    fn create_interrupter(&self) -> Option<BoxFuture<'static, ()>> {
        (!self.is_shared()).then(|| self.create_canceller().map(drop).boxed())
    }

    async fn abort(self: Box<Self>) {
        let cancel = async {
            self.create_canceller().await?;
            // The server responds to this only after the running query has ended.
            self.client.batch_execute("ROLLBACK").await.map_err(DbError::from)
        };
        // After a ROLLBACK a pooler could reassign the backend, just as it is being terminated.
        if self.is_shared() || !matches!(timeout(CANCEL_TIMEOUT, cancel).await, Ok(Ok(()))) {
            let _ = self.terminate_backend().await;
        }
    }
}

async fn send_query(client: &Client, sql: &str, limit: ResultLimit) -> Result<QueryResult, DbError> {
    let (mut affected_row_counts, mut builder) = (Vec::new(), None);
    let mut messages = pin!(client.simple_query_raw(sql).await?);
    while let Some(message) = messages.try_next().await? {
        match (message, &mut builder) {
            (SimpleQueryMessage::RowDescription(columns), _) => {
                builder = Some(ResultSetBuilder::new(columns.iter().map(|column| column.name().into()), limit));
            }
            (SimpleQueryMessage::Row(row), Some(builder)) => {
                builder.push_row(|index| row.try_get(index).unwrap_or(Some("\u{fffd}")).map(Into::into));
            }
            (SimpleQueryMessage::CommandComplete(row_count), _) => affected_row_counts.push(row_count),
            _ => {}
        }
    }
    Ok(QueryResult { affected_row_counts, result_set: builder.map(ResultSetBuilder::build) })
}
