//! Runs the statements of a user's script that need the COPY protocol.

use std::pin::pin;

use bytes::Bytes;
use futures_util::{SinkExt, TryStreamExt};
use itertools::Itertools;
use shared::sql::Statement;
use tokio_postgres::types::Type as NativeType;

use super::error::convert_copy_error;
use super::session::PostgresSession;
use crate::data::tsv::split_fields;
use crate::driver::{DbError, QueryResult, ResultLimit, ResultSetBuilder, Session, decode_text_or_hex};

const COPY_CHUNK_BYTES: usize = 64 << 10;
/// The first words of the statements that `COPY (…) TO` accepts.
const COPYABLE_VERBS: [&str; 9] = ["select", "with", "values", "table", "(", "insert", "update", "delete", "merge"];

impl PostgresSession {
    pub(super) async fn run_script_statement(&mut self, statement: &Statement<'_>) -> Result<QueryResult, DbError> {
        if let Some(rows) = statement.copy_data {
            return self.copy_script_rows(statement.text, rows).await;
        }
        if self.is_sql_ascii
            && statement.code_tokens().next().is_some_and(|verb| verb.is_any(&COPYABLE_VERBS))
            && let Some(result) = self.query_stored_bytes(statement.text).await?
        {
            return Ok(result);
        }
        self.query(statement.text, ResultLimit::Capped).await
    }

    /// Describes the result columns of `sql` without running it.
    pub(super) async fn prepare_query(&mut self, sql: &str) -> Result<tokio_postgres::Statement, DbError> {
        let statement = self.client.prepare(sql).await?;
        // tokio-postgres caches the statements that look up a user-defined type, and `DISCARD ALL` would drop them.
        self.needs_reconnect |=
            statement.columns().iter().any(|column| NativeType::from_oid(column.type_().oid()).is_none());
        Ok(statement)
    }

    async fn copy_script_rows(&mut self, sql: &str, rows: &str) -> Result<QueryResult, DbError> {
        // If the server rejects the statement, tokio-postgres leaves an unread reply, so the session is not reusable.
        let sink = self.client.copy_in(sql).await.inspect_err(|_| self.needs_reconnect = true)?;
        let mut sink = pin!(sink);
        for chunk in rows.as_bytes().chunks(COPY_CHUNK_BYTES) {
            sink.feed(Bytes::copy_from_slice(chunk)).await.map_err(convert_copy_error)?;
        }
        let row_count = sink.finish().await.map_err(convert_copy_error)?;
        Ok(QueryResult { affected_row_counts: vec![row_count], result_set: None })
    }

    /// Runs `sql` inside `COPY`, the only way in which tokio-postgres returns text that is not UTF-8. Returns `None`,
    /// without running `sql`, if it has no result columns.
    async fn query_stored_bytes(&mut self, sql: &str) -> Result<Option<QueryResult>, DbError> {
        let description = self.prepare_query(sql).await?;
        if description.columns().is_empty() {
            return Ok(None);
        }
        let names = description.columns().iter().map(|column| column.name().into());
        let mut builder = ResultSetBuilder::new(names, ResultLimit::Capped);
        let mut rows = pin!(self.client.copy_out(&format!("COPY ({sql}\n) TO STDOUT (ENCODING 'SQL_ASCII')")).await?);
        // The server sends one message for each row.
        while let Some(row) = rows.try_next().await? {
            let fields = split_fields(row.strip_suffix(b"\n").unwrap_or(&row)).collect_vec();
            builder.push_row(|index| fields.get(index)?.as_deref().map(decode_text_or_hex));
        }
        let result_set = builder.build();
        Ok(Some(QueryResult { affected_row_counts: vec![result_set.total_row_count], result_set: Some(result_set) }))
    }
}
