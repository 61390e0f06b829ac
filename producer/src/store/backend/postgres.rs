//! The PostgreSQL backend.

use std::sync::Arc;

use itertools::Itertools;
use shared::error::ValidationError;
use sqlx::postgres::{PgArguments, PgConnectOptions};
use sqlx::{Arguments, AssertSqlSafe, Postgres};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

use super::options::{OPERATION_TIMEOUT, TransactionMode};
use super::postgres_endpoint::{Endpoint, MAX_CONNECTIONS, parse_hosts};
use super::row::Row;
use super::value::Value;
use crate::error::{Error, Result, StoreErrorKind};

const READ_ONLY_SQLSTATE: &str = "25006";

/// Every store query is designed for nested-loop index scans. The overrides keep the planner from relying on
/// statistics, which still report a table as empty right after a backfill has filled it. The idle timeout releases
/// the project's lock if a process freezes.
const BEGIN_SQL: &str = "begin isolation level read committed; set local plan_cache_mode = force_custom_plan; \
    set local enable_seqscan = off; set local enable_bitmapscan = off; set local enable_hashjoin = off; \
    set local enable_mergejoin = off; set local enable_material = off; set local enable_sort = off; \
    set local jit = off; set local idle_in_transaction_session_timeout = '20s'";

pub struct PostgresPool {
    hosts: Vec<PgConnectOptions>,
    endpoint: Mutex<Option<Arc<Endpoint>>>,
    /// Transactions queue here, so that a timeout of the endpoint's pool means that the server is unreachable.
    permits: Arc<Semaphore>,
}

/// Rolls back when dropped.
pub struct PostgresTransaction {
    inner: sqlx::Transaction<'static, Postgres>,
    endpoint: Arc<Endpoint>,
    _permit: OwnedSemaphorePermit,
}

impl PostgresPool {
    pub fn new(url: &str) -> Result<Self, ValidationError> {
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS as usize));
        Ok(Self { hosts: parse_hosts(url)?, endpoint: Mutex::default(), permits })
    }

    pub async fn begin(&self, mode: TransactionMode) -> Result<PostgresTransaction> {
        let durability =
            if mode == TransactionMode::NonDurableWrite { "; set local synchronous_commit = off" } else { "" };
        self.begin_with(format!("{BEGIN_SQL}{durability}")).await
    }

    /// Returns a transaction that holds the advisory lock `name`, or `None` if another session holds the lock.
    pub async fn try_advisory_lock(&self, name: String) -> Result<Option<PostgresTransaction>> {
        let begin_sql = "begin isolation level read committed; set local idle_in_transaction_session_timeout = 0";
        let mut transaction = self.begin_with(begin_sql.into()).await?;
        // Advisory locks are database-wide, so the hash is seeded with a table's OID to separate stores by schema.
        let sql = "select 1 where pg_try_advisory_xact_lock(
            hashtextextended($1, 'sqlstamp_projects'::regclass::oid::bigint))";
        let is_acquired = !transaction.query_rows(sql, vec![name.into()]).await?.is_empty();
        Ok(is_acquired.then_some(transaction))
    }

    async fn begin_with(&self, sql: String) -> Result<PostgresTransaction> {
        let acquire = async {
            let permit = self.permits.clone().acquire_owned().await.expect("the semaphore is never closed");
            self.get_endpoint().await.map(|endpoint| (endpoint, permit))
        };
        let acquired = tokio::time::timeout(OPERATION_TIMEOUT, Box::pin(acquire)).await;
        let (endpoint, _permit) = acquired.map_err(|_| build_timeout_error())??;
        // Behind a pooler, another client may have left its own `search_path` in the session.
        let sql = if endpoint.is_behind_pooler { sql + "; set local search_path to default" } else { sql };
        let inner = run_with_timeout(&endpoint, endpoint.pool.begin_with(AssertSqlSafe(sql))).await?;
        Ok(PostgresTransaction { inner, endpoint, _permit })
    }

    async fn get_endpoint(&self) -> Result<Arc<Endpoint>> {
        let mut current = self.endpoint.lock().await;
        current.take_if(|endpoint| endpoint.has_failed());
        match &*current {
            Some(endpoint) => Ok(endpoint.clone()),
            None => Ok(current.insert(Arc::new(Endpoint::connect(&self.hosts).await?)).clone()),
        }
    }
}

impl PostgresTransaction {
    pub async fn commit(self) -> Result<()> {
        run_with_timeout(&self.endpoint, self.inner.commit()).await
    }

    pub async fn execute_script(&mut self, sql: String) -> Result<()> {
        run_with_timeout(&self.endpoint, sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut *self.inner)).await.map(drop)
    }

    pub async fn query_rows(&mut self, sql: &str, params: Vec<Value>) -> Result<Vec<Row>> {
        self.fetch_rows(sql.to_owned(), bind_params(params)?).await
    }

    /// Binds each column of `batch` as an array parameter after `params`.
    pub async fn query_batch(
        &mut self,
        columns: &str,
        batch: Vec<Vec<Value>>,
        sql: &str,
        params: Vec<Value>,
    ) -> Result<Vec<Row>> {
        let column_count = batch.first().map_or(0, Vec::len);
        // The subqueries hide the batch's length, so the planner estimates one row. Otherwise it might use a table
        // that it considers nearly empty as the outer relation, and scan the whole batch for each of its rows.
        let arrays = (1..=column_count).map(|column| format!("(select ${})", params.len() + column)).join(",");
        let sql =
            format!("with batch({columns}) as (select * from unnest({arrays}) limit (select null::bigint)) {sql}");
        let mut arguments = bind_params(params)?;
        let mut rows: Vec<_> = batch.into_iter().map(Vec::into_iter).collect();
        for _ in 0..column_count {
            bind_array(&mut arguments, rows.iter_mut().filter_map(Iterator::next))?;
        }
        self.fetch_rows(sql, arguments).await
    }

    async fn fetch_rows(&mut self, sql: String, arguments: PgArguments) -> Result<Vec<Row>> {
        let query = sqlx::query_with(AssertSqlSafe(sql), arguments).persistent(!self.endpoint.is_behind_pooler);
        let rows = run_with_timeout(&self.endpoint, query.fetch_all(&mut *self.inner)).await?;
        Ok(rows.into_iter().map(Row::Postgres).collect())
    }
}

fn bind_params(params: Vec<Value>) -> Result<PgArguments> {
    let mut arguments = PgArguments::default();
    for value in params {
        match value {
            Value::Integer(number) => arguments.add(number),
            Value::Text(text) => arguments.add(text),
            Value::Bytes(bytes) => arguments.add(bytes),
        }
        .map_err(Error::internal)?;
    }
    Ok(arguments)
}

/// All values of `column` must have the same type.
fn bind_array(arguments: &mut PgArguments, column: impl Iterator<Item = Value>) -> Result<()> {
    let (mut numbers, mut texts, mut blobs) = (Vec::new(), Vec::new(), Vec::new());
    for value in column {
        match value {
            Value::Integer(number) => numbers.push(number),
            Value::Text(text) => texts.push(text),
            Value::Bytes(bytes) => blobs.push(bytes),
        }
    }
    match (numbers.is_empty(), texts.is_empty()) {
        (false, _) => arguments.add(numbers),
        (_, false) => arguments.add(texts),
        _ => arguments.add(blobs),
    }
    .map_err(Error::internal)
}

/// Marks `endpoint` as failed if the error of `operation` suggests a failover.
fn run_with_timeout<T>(
    endpoint: &Endpoint,
    operation: impl Future<Output = sqlx::Result<T>>,
) -> impl Future<Output = Result<T>> {
    // Without the box, the driver's large future would be embedded in every future that uses the store.
    let timed_operation = tokio::time::timeout(OPERATION_TIMEOUT, Box::pin(operation));
    async {
        let result = timed_operation.await.map_err(|_| {
            endpoint.mark_failed();
            build_timeout_error()
        })?;
        if let Err(error) = &result
            && error.as_database_error().is_none_or(|error| error.code().as_deref() == Some(READ_ONLY_SQLSTATE))
        {
            endpoint.mark_failed();
        }
        result.map_err(convert_error)
    }
}

fn build_timeout_error() -> Error {
    let message = format!("the store did not respond within {}s", OPERATION_TIMEOUT.as_secs());
    Error::store_failure(StoreErrorKind::Other, message)
}

/// Classifies `error` by its SQLSTATE. Its message already includes its causes.
fn convert_error(error: sqlx::Error) -> Error {
    let kind = match error.as_database_error().and_then(|error| error.code()).as_deref() {
        Some("40P01" | "40001") => StoreErrorKind::Deadlock,
        Some("23505") => StoreErrorKind::UniqueViolation,
        _ => StoreErrorKind::Other,
    };
    Error::store_failure(kind, format_args!("the store failed: {error}"))
}
