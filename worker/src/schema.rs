//! Reads the column names of existing tables, for lineage analysis.

use std::time::Duration;

use itertools::Itertools;

use crate::cancellation::Cancellation;
use crate::driver::{DbError, DbErrorKind, ResultLimit};
use crate::error::RunError;
use crate::pool::{Datasource, PooledSession};

const QUERY_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TableColumns {
    /// The columns that `SELECT *` returns, in order.
    Found(Vec<String>),
    /// The server's message for a permanent error, such as a missing table or privilege.
    Rejected(String),
}

/// Fetches the columns of `table`, which is named as lineage normalizes it: in lower case, unless it was quoted.
pub async fn fetch_column_names(datasource: &Datasource, table: &str) -> Result<TableColumns, RunError> {
    let cancellation = Cancellation::with_timeout(QUERY_TIMEOUT);
    let mut session = datasource.acquire_session(&cancellation).await?;
    let result = cancellation.run_until_cancelled(query_columns_ignoring_case(&mut session, table)).await;
    match session.finish(result).await? {
        Ok(columns) => Ok(TableColumns::Found(columns)),
        Err(error) if error.is_transient() => Err(datasource.add_error_context(error)),
        Err(error) => Ok(TableColumns::Rejected(error.message)),
    }
}

async fn query_columns_ignoring_case(session: &mut PooledSession<'_>, table: &str) -> Result<Vec<String>, DbError> {
    let name_parts: Vec<String> = table.split('.').map(str::to_owned).collect();
    match query_columns(session, &name_parts).await {
        Err(error) if error.kind != DbErrorKind::ConnectionLost => {
            match find_catalog_name(session, &name_parts).await {
                Some(catalog_name_parts) => query_columns(session, &catalog_name_parts).await,
                None => Err(error),
            }
        }
        result => result,
    }
}

async fn query_columns(session: &mut PooledSession<'_>, name_parts: &[String]) -> Result<Vec<String>, DbError> {
    let driver = session.driver();
    let table = name_parts.iter().map(|part| driver.quote_normalized_name(part)).join(".");
    let result = session.query(&format!("SELECT * FROM {table} WHERE 1 = 0"), ResultLimit::Unlimited).await?;
    let columns =
        result.result_set.ok_or_else(|| DbError::permanent("the server returned no column metadata"))?.columns;
    let prefix = match name_parts.last() {
        Some(table) if driver.capabilities().qualifies_result_columns => format!("{table}."),
        _ => String::new(),
    };
    Ok(columns.iter().map(|column| column.strip_prefix(&prefix).unwrap_or(column).to_owned()).collect())
}

/// Returns the schema and table name in the catalog's letter case, on databases with case-sensitive table names.
async fn find_catalog_name(session: &mut PooledSession<'_>, name_parts: &[String]) -> Option<Vec<String>> {
    let (table, qualifiers) = name_parts.split_last()?;
    let sql = session.driver().build_case_insensitive_table_lookup(qualifiers.last().map(String::as_str), table)?;
    session.query_first_row(&sql).await.ok()??.into_iter().collect()
}
