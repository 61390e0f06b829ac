//! A HiveServer2 session. Statements run asynchronously on the server, and are polled until they finish.

use std::borrow::Cow;
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use shared::sql::{Dialect, Statement, StatementClass, TableName};

use super::error::convert_error_status;
use super::page::Page;
use super::thrift_value::ThriftValue;
use super::transport::{ConnectOptions, Transport};
use crate::driver::staging::StagingTable;
use crate::driver::thread::ConnectionThread;
use crate::driver::url::DatabaseUrl;
use crate::driver::{
    ConcurrencyLock, ConnectContext, DbError, QueryResult, ResultLimit, ResultSetBuilder, Session, Sink, Source,
    TableBehavior, TransactionMode, decode_text_or_hex,
};

const DEFAULT_PORT: u16 = 10_000;
/// HIVE_CLI_SERVICE_PROTOCOL_V8, introduced in Hive 1.2, has columnar result sets.
const PROTOCOL_VERSION: i32 = 7;
const CLI_DBMS_NAME: i32 = 17;
const ROWS_PER_FETCH: i64 = 5000;
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(2);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(1);

// Values of `TStatusCode`.
const STATUS_SUCCESS: i64 = 0;
const STATUS_STILL_EXECUTING: i64 = 2;
const STATUS_INVALID_HANDLE: i64 = 4;

// Values of `TOperationState`.
const STATE_INITIALIZED: i64 = 0;
const STATE_RUNNING: i64 = 1;
const STATE_FINISHED: i64 = 2;
const STATE_ERROR: i64 = 5;
const STATE_PENDING: i64 = 7;

pub struct HiveSession {
    transport: ConnectionThread<Transport>,
    socket: TcpStream,
    options: ConnectOptions,
    session_handle: ThriftValue,
    /// The handle of the statement that is running or being fetched.
    operation: Option<ThriftValue>,
    /// Quoted for SQL.
    database: String,
    pub(super) is_spark: bool,
    pub(super) staging_table: StagingTable,
}

impl HiveSession {
    pub async fn connect(context: ConnectContext<'_>) -> Result<Self, DbError> {
        let mut parsed = DatabaseUrl::parse(context.url, "hive", context.base_directory)?;
        let is_sasl = match parsed.take_parameter("auth").map(|auth| auth.to_ascii_lowercase()).as_deref() {
            None | Some("plain" | "none" | "ldap" | "custom") => true,
            Some("nosasl") => false,
            Some(_) => return Err(DbError::permanent("`auth` must be `plain` or `nosasl`; Kerberos is not supported")),
        };
        let DatabaseUrl { tls, host, port, user, password, database, parameters } = parsed;
        let database = database.unwrap_or("default".into());
        if database.contains(';') {
            return Err(DbError::permanent("write the URL's parameters as `?auth=nosasl&name=value`, not after `;`"));
        }
        if let Some((name, _)) = parameters.iter().find(|(name, _)| !name.contains('.')) {
            return Err(DbError::permanent(format_args!("the URL has the unknown parameter `{name}`")));
        }
        let tls = tls.is_required.then(|| tls.build_client_config()).transpose()?.map(Into::into);
        // SASL PLAIN does not allow an empty user name or password.
        let [user, password] = [user, password].map(|text| text.unwrap_or("anonymous".into()));
        let port = port.unwrap_or(DEFAULT_PORT);
        let mut session = Self::open_transport(ConnectOptions { host, port, tls, is_sasl, user, password }).await?;
        session.open_session(database, &parameters, context.time_zone_name).await?;
        Ok(session)
    }

    async fn open_transport(options: ConnectOptions) -> Result<Self, DbError> {
        let thread_options = options.clone();
        let transport = ConnectionThread::spawn(move || Transport::connect(&thread_options)).await?;
        let socket = transport.run_job(|transport| transport.clone_socket()).await?;
        Ok(Self {
            transport,
            socket,
            options,
            session_handle: ThriftValue::Absent,
            operation: None,
            database: String::new(),
            is_spark: false,
            staging_table: StagingTable::default(),
        })
    }

    /// Calls `method` with a struct whose fields, with ids from 1, are `request`, and checks the response's `TStatus`.
    async fn call<const N: usize>(
        &self,
        method: &'static str,
        request: [ThriftValue; N],
    ) -> Result<ThriftValue, DbError> {
        let request = ThriftValue::Struct((1..).zip(request).collect());
        let response = self.transport.run_job(move |transport| transport.call(method, request)).await?;
        match response.field(1).field(1).as_integer() {
            Some(STATUS_SUCCESS..=STATUS_STILL_EXECUTING) => Ok(response),
            // This happens after a server restart.
            Some(STATUS_INVALID_HANDLE) => Err(DbError::connection_lost("the session no longer exists on the server")),
            _ => Err(convert_error_status(response.field(1))),
        }
    }

    async fn open_session(
        &mut self,
        database: String,
        settings: &[(String, String)],
        time_zone_name: Option<&str>,
    ) -> Result<(), DbError> {
        let (user, password) = (self.options.user.as_str(), self.options.password.as_str());
        let response =
            self.call("OpenSession", [ThriftValue::I32(PROTOCOL_VERSION), user.into(), password.into()]).await?;
        self.session_handle = response.field(3).clone();
        let product = self.call("GetInfo", [self.session_handle.clone(), ThriftValue::I32(CLI_DBMS_NAME)]).await?;
        self.is_spark = product.field(2).field(1).to_text().contains("Spark");
        // Variable substitution would replace `${…}` even inside strings. Hive and Spark each reject or ignore the
        // other's name for the setting.
        let setting_prefix = if self.is_spark { "spark.sql" } else { "hive" };
        let substitution = (format!("{setting_prefix}.variable.substitute"), "false".to_owned());
        let zone_setting = if self.is_spark { "spark.sql.session.timeZone" } else { "hive.local.time.zone" };
        let time_zone = time_zone_name.map(|name| (zone_setting.to_owned(), name.to_owned()));
        for (name, value) in std::iter::once(&substitution).chain(settings).chain(&time_zone) {
            self.run_operation(&format!("SET {name}={value}")).await?;
        }
        self.database = Dialect::Hive.quote_identifier(&database);
        // Unlike OpenSession's `use:database` option, USE fails if the database does not exist.
        self.run_operation(&format!("USE {}", self.database)).await.map(drop)
    }

    /// Runs `sql` to completion without fetching its rows. Returns the affected row count, or 0 if it is not reported.
    pub(super) async fn run_operation(&mut self, sql: &str) -> Result<u64, DbError> {
        if let Some(previous) = self.operation.take() {
            // An error here is safe to retry, because `sql` has not been sent.
            let result = self.call("CloseOperation", [previous]).await;
            result.map_err(DbError::transient)?;
        }
        let is_async = ThriftValue::Bool(true);
        let response = self
            .call("ExecuteStatement", [self.session_handle.clone(), sql.into(), ThriftValue::Absent, is_async])
            .await?;
        let operation = self.operation.insert(response.field(2).clone()).clone();
        let mut poll_interval = MIN_POLL_INTERVAL;
        loop {
            let status = self.call("GetOperationStatus", [operation.clone()]).await;
            let status = status.map_err(DbError::into_partially_applied)?;
            match status.field(2).as_integer() {
                // Field 11 is `numModifiedRows`.
                Some(STATE_FINISHED) => return Ok(status.field(11).as_integer().unwrap_or(0).max(0) as u64),
                Some(STATE_INITIALIZED | STATE_RUNNING | STATE_PENDING) => tokio::time::sleep(poll_interval).await,
                Some(STATE_ERROR) => return Err(convert_error_status(&status)),
                _ => {
                    let message = "the statement was cancelled or timed out on the server";
                    return Err(DbError::permanent(message).into_partially_applied());
                }
            }
            poll_interval = MAX_POLL_INTERVAL.min(2 * poll_interval);
        }
    }

    /// Returns a `TColumnDesc` for each column of the last statement's result.
    pub(super) async fn fetch_column_descriptions(&self) -> Result<Vec<ThriftValue>, DbError> {
        // Field 3 of the handle is `hasResultSet`.
        let Some(operation) = self.operation.clone().filter(|operation| *operation.field(3) == ThriftValue::Bool(true))
        else {
            return Ok(Vec::new());
        };
        Ok(self.call("GetResultSetMetadata", [operation]).await?.field(2).field(1).as_list().to_vec())
    }

    /// Returns `None` at the first empty page. `hasMoreRows` is ignored, because servers always set it to false.
    pub(super) async fn fetch_page(&self) -> Result<Option<Page>, DbError> {
        let operation = self.operation.clone().unwrap_or(ThriftValue::Absent);
        let page =
            Page(self.call("FetchResults", [operation, ThriftValue::I32(0), ThriftValue::I64(ROWS_PER_FETCH)]).await?);
        Ok((page.row_count() > 0).then_some(page))
    }
}

fn format_value(value: &ThriftValue) -> Cow<'_, str> {
    match value {
        ThriftValue::Bool(flag) => flag.to_string().into(),
        ThriftValue::Double(number) => format!("{number:?}").into(),
        ThriftValue::Bytes(bytes) => decode_text_or_hex(bytes),
        integer => integer.as_integer().unwrap_or_default().to_string().into(),
    }
}

#[async_trait]
impl Session for HiveSession {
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
        self.staging_table.set_deadline(deadline);
    }

    async fn query(&mut self, sql: &str, limit: ResultLimit) -> Result<QueryResult, DbError> {
        let affected_row_counts = vec![self.run_operation(sql).await?];
        let columns = self.fetch_column_descriptions().await?;
        if columns.is_empty() {
            return Ok(QueryResult { affected_row_counts, result_set: None });
        }
        let mut builder = ResultSetBuilder::new(columns.iter().map(|column| column.field(1).to_text()), limit);
        while let Some(page) = self.fetch_page().await? {
            (0..page.row_count())
                .for_each(|row| builder.push_row(|index| page.get_value(row, index).map(format_value)));
        }
        Ok(QueryResult { affected_row_counts, result_set: Some(builder.build()) })
    }

    /// Fetches rows only for a query. Spark returns a result set for every statement, which would replace the query's.
    async fn run_statement(
        &mut self,
        statement: &Statement<'_>,
        class: StatementClass,
    ) -> Result<QueryResult, DbError> {
        if class == StatementClass::Read {
            return self.query(statement.text, ResultLimit::Capped).await;
        }
        Ok(QueryResult { affected_row_counts: vec![self.run_operation(statement.text).await?], result_set: None })
    }

    async fn begin(
        &mut self,
        _mode: TransactionMode,
        _setup: &[(Statement<'_>, StatementClass)],
    ) -> Result<(), DbError> {
        Ok(())
    }

    async fn commit(&mut self) -> Result<(), DbError> {
        Ok(())
    }

    async fn rollback(&mut self) -> bool {
        true
    }

    async fn restore_session_state(&mut self) -> Result<(), DbError> {
        Ok(())
    }

    async fn is_in_transaction(&mut self) -> Result<bool, DbError> {
        Ok(false)
    }

    /// Does nothing, since no session-scoped lock is available on every Hive installation.
    async fn acquire_lock(&mut self, _key: i64) -> Result<(), DbError> {
        Ok(())
    }

    async fn try_acquire_locks(&mut self, _locks: &[ConcurrencyLock]) -> Result<bool, DbError> {
        Ok(true)
    }

    async fn qualify_table_name(&mut self, table: &str) -> Result<String, DbError> {
        Ok(format!("{}.{table}", self.database))
    }

    async fn get_table_behavior(&mut self, _table: &TableName) -> Result<Option<TableBehavior>, DbError> {
        Ok(Some(TableBehavior::NonTransactional))
    }

    async fn is_alive(&mut self) -> bool {
        self.execute("SELECT 1").await.is_ok()
    }

    fn create_interrupter(&self) -> Option<BoxFuture<'static, ()>> {
        None
    }

    /// Closes the session, since HiveServer2 has no call that resets one.
    async fn reset(&mut self) -> bool {
        if let Some(sql) = self.staging_table.take_drop_statement() {
            let _ = self.run_operation(&sql).await;
        }
        let _ = self.call("CloseSession", [self.session_handle.clone()]).await;
        false
    }

    /// Uses a second connection, since the first may be blocked in a call. Handles are valid on any connection.
    async fn abort(mut self: Box<Self>) {
        let Ok(mut control_session) = Self::open_transport(self.options.clone()).await else { return };
        if let Some(operation) = self.operation.clone() {
            let _ = control_session.call("CancelOperation", [operation]).await;
        }
        (control_session.session_handle, control_session.staging_table) =
            (self.session_handle.clone(), std::mem::take(&mut self.staging_table));
        control_session.reset().await;
    }
}

/// Unblocks the transport's thread if it is waiting for a response.
impl Drop for HiveSession {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}
