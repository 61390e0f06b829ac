//! A ClickHouse session over HTTP, with one request for each statement.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use reqwest::Response;
use shared::sql::{Dialect, Statement, StatementClass, TableName};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::error::{QUERY_ID_IN_USE, SESSION_IS_LOCKED, parse_error_code};
use super::http::{Endpoint, TIME_ZONE_SETTING, send_request};
use super::output::{OutputFormat, read_result_set};
use super::settings::SessionSettings;
use super::tsv::LineReader;
use crate::driver::staging::StagingTable;
use crate::driver::{
    ConcurrencyLock, ConnectContext, DbError, DbErrorKind, QueryResult, ResultLimit, ResultSetBuilder, Session, Sink,
    Source, TableBehavior, TransactionMode,
};

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(500);

pub struct ClickhouseSession {
    endpoint: Endpoint,
    /// Sent with every request until the next reset. The server runs at most one query with a given id at a time.
    query_id: String,
    /// The server-side session, which is opened only for a script that changes session state.
    pub(super) session_id: Option<String>,
    /// The server may be running a query that an abort must kill.
    pub(super) is_busy: bool,
    pub(super) settings: SessionSettings,
    pub(super) staging_table: StagingTable,
    /// The number of rows in the staging table. `None` if the table's engine or TTL may remove rows.
    pub(super) staged_row_count: Option<u64>,
    /// The request in flight. It outlives a dropped caller, so that an abort can wait for the query to end.
    pending_request: Option<AbortOnDropHandle<Result<Response, DbError>>>,
}

fn generate_id() -> String {
    format!("sqlstamp-{:032x}", fastrand::u128(..))
}

impl ClickhouseSession {
    pub async fn connect(context: ConnectContext<'_>) -> Result<Self, DbError> {
        let mut session = Self {
            endpoint: Endpoint::from_url(context.url, context.base_directory)?.with_time_zone(context.time_zone_name),
            query_id: generate_id(),
            session_id: None,
            is_busy: false,
            settings: SessionSettings::default(),
            staging_table: StagingTable::default(),
            staged_row_count: None,
            pending_request: None,
        };
        let rows = session.query_rows(&SessionSettings::build_query()).await.map_err(|mut error| {
            if context.time_zone_name.is_some() && error.message.contains(TIME_ZONE_SETTING) {
                error.message.push_str("; the datasource's `timezone` needs that setting, unless it is \"server\"");
            }
            error
        })?;
        session.settings = SessionSettings::from_rows(&rows, |name| session.endpoint.has_setting(name));
        Ok(session)
    }

    /// Sends `body`, and retries while another query has the same query id or session id. Unless `parameters` has a
    /// `session_id`, the request uses the URL's database.
    pub(super) async fn post(&mut self, parameters: &[(&str, &str)], body: Bytes) -> Result<Response, DbError> {
        let has_session = parameters.iter().any(|(name, _)| *name == "session_id");
        let database = self.endpoint.database.as_deref().filter(|_| !has_session).map(|name| ("database", name));
        let fixed_parameters = [("query_id", &*self.query_id), ("default_format", "TabSeparatedWithNamesAndTypes")];
        let parameters = Vec::from_iter(parameters.iter().copied().chain(database).chain(fixed_parameters));
        let mut poll_interval = MIN_POLL_INTERVAL;
        loop {
            let request = tokio::spawn(send_request(self.endpoint.build_request(&parameters, body.clone())));
            let result = self.pending_request.insert(AbortOnDropHandle::new(request)).await;
            self.pending_request = None;
            let is_id_in_use = |error: &DbError| match parse_error_code(&error.message) {
                Some(QUERY_ID_IN_USE) => error.message.contains(&self.query_id),
                code => code == Some(SESSION_IS_LOCKED),
            };
            match result.map_err(DbError::permanent)? {
                Err(error) if is_id_in_use(&error) && !error.may_be_partially_applied => sleep(poll_interval).await,
                result => return result,
            }
            poll_interval = MAX_POLL_INTERVAL.min(2 * poll_interval);
        }
    }

    async fn run_query(
        &mut self,
        sql: &str,
        session_parameters: &[(&str, &str)],
        format: OutputFormat,
        limit: ResultLimit,
    ) -> Result<QueryResult, DbError> {
        // With `wait_end_of_query`, the HTTP status and the summary header cover the whole query.
        let parameters = [session_parameters, &[("wait_end_of_query", "1")]].concat();
        let response = self.post(&parameters, Bytes::copy_from_slice(sql.as_bytes())).await?;
        let affected_row_counts = Vec::from_iter(parse_written_row_count(&response));
        let builder = read_result_set(LineReader::new(response), format, limit).await?;
        Ok(QueryResult { affected_row_counts, result_set: builder.map(ResultSetBuilder::build) })
    }

    /// Runs a statement that an abort must kill, in the server-side session if there is one.
    pub(super) async fn run_abortable(
        &mut self,
        sql: &str,
        settings: &[(&str, &str)],
        format: OutputFormat,
    ) -> Result<QueryResult, DbError> {
        let id = self.session_id.clone();
        self.is_busy = true;
        let parameters = [&build_session_parameters(&id)[..], settings].concat();
        let result = self.run_query(sql, &parameters, format, ResultLimit::Capped).await;
        self.is_busy = result.as_ref().is_err_and(|error| error.kind == DbErrorKind::ConnectionLost);
        result
    }

    async fn open_server_session(&mut self) -> Result<(), DbError> {
        let id = generate_id();
        // The `database` parameter is not used, because it would override the script's USE on every request.
        let database = self.endpoint.database.as_deref().map(|name| Dialect::Clickhouse.quote_identifier(name));
        let sql = database.map_or("SELECT 1".into(), |database| format!("USE {database}"));
        self.run_query(&sql, &[("session_id", &id)], OutputFormat::TabSeparated, ResultLimit::Unlimited).await?;
        self.session_id = Some(id);
        Ok(())
    }

    /// Repeats KILL QUERY until the pending request completes, since it misses a request that is still in transit.
    async fn kill_query(&mut self) {
        let sql = Bytes::from(format!("KILL QUERY WHERE query_id = '{}' SYNC", self.query_id));
        while self.is_busy {
            let _ = send_request(self.endpoint.build_request(&[("wait_end_of_query", "1")], sql.clone())).await;
            self.is_busy = match &mut self.pending_request {
                Some(request) => timeout(MAX_POLL_INTERVAL, request).await.is_err(),
                None => false,
            };
        }
    }
}

pub fn build_session_parameters(id: &Option<String>) -> Vec<(&str, &str)> {
    id.iter().flat_map(|id| [("session_id", id.as_str()), ("session_check", "1")]).collect()
}

fn parse_written_row_count(response: &Response) -> Option<u64> {
    let summary = response.headers().get("x-clickhouse-summary")?;
    serde_json::from_slice::<serde_json::Value>(summary.as_bytes()).ok()?["written_rows"].as_str()?.parse().ok()
}

#[async_trait]
impl Session for ClickhouseSession {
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

    /// Runs outside the server-side session, so that the script's settings cannot affect receipts.
    async fn query(&mut self, sql: &str, limit: ResultLimit) -> Result<QueryResult, DbError> {
        self.run_query(sql, &self.settings.list_worker_settings(), OutputFormat::TabSeparated, limit).await
    }

    async fn run_statement(
        &mut self,
        statement: &Statement<'_>,
        class: StatementClass,
    ) -> Result<QueryResult, DbError> {
        if class == StatementClass::Session && self.session_id.is_none() {
            self.open_server_session().await?;
        }
        if class == StatementClass::Session {
            self.settings.record_overrides(statement);
        }
        let format =
            if class == StatementClass::Read { OutputFormat::detect(statement) } else { OutputFormat::TabSeparated };
        let result = self.run_abortable(statement.text, &self.settings.list_script_settings(), format).await;
        result.map(|result| if class == StatementClass::Session { QueryResult::default() } else { result })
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

    /// Derives the query id from `key`. Each later request then waits for a running statement with the same key, even
    /// if that statement's worker has died.
    async fn acquire_lock(&mut self, key: i64) -> Result<(), DbError> {
        self.query_id = format!("sqlstamp-{key:x}");
        Ok(())
    }

    async fn try_acquire_locks(&mut self, _locks: &[ConcurrencyLock]) -> Result<bool, DbError> {
        Ok(true)
    }

    async fn qualify_table_name(&mut self, table: &str) -> Result<String, DbError> {
        let database = self.query_value("SELECT currentDatabase()").await?.unwrap_or_default();
        Ok(format!("{}.{table}", Dialect::Clickhouse.quote_identifier(&database)))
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

    async fn reset(&mut self) -> bool {
        self.kill_query().await;
        (self.query_id, self.session_id) = (generate_id(), None);
        self.settings.clear_overrides();
        if let Some(sql) = self.staging_table.take_drop_statement() {
            let _ = self.execute(&sql).await;
        }
        true
    }

    async fn abort(mut self: Box<Self>) {
        self.reset().await;
    }
}
