//! Reads a query with binary COPY, whose values do not depend on the session's date style or time zone.

use std::pin::Pin;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use itertools::Itertools;
use shared::sql::{Dialect, Statement};
use tokio_postgres::CopyOutStream;
use tokio_postgres::types::{Kind, Type as NativeType};

use super::binary::{self, COPY_HEADER, COPY_TRAILER};
use super::session::PostgresSession;
use super::types;
use crate::data::{Batch, Column, DataType};
use crate::driver::{BatchReader, DbError, Session, Source};

/// Applies to times and floats inside types that are copied as text. The day and month order for input is unchanged.
const SET_PORTABLE_TEXT_FORMATS: &str = "SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = postgres; \
    SET LOCAL extra_float_digits = 3";

struct CopyReader {
    columns: Vec<Column>,
    rows: Pin<Box<CopyOutStream>>,
    has_casts: bool,
    is_sql_ascii: bool,
    is_raw: bool,
}

#[async_trait]
impl Source for PostgresSession {
    async fn open_reader<'a>(&'a mut self, query: &Statement<'_>) -> Result<Box<dyn BatchReader + 'a>, DbError> {
        let statement = self.prepare_query(query.text).await?;
        let mut type_name_expressions = statement.columns().iter().map(|column| {
            let is_built_in =
                NativeType::from_oid(column.type_().oid()).is_some_and(|built_in| *built_in.kind() != Kind::Pseudo);
            match column.type_() {
                native_type if is_built_in && *native_type != NativeType::RECORD_ARRAY => {
                    format!("format_type({}, {})", native_type.oid(), column.type_modifier())
                }
                _ => "'text'".into(),
            }
        });
        let native_types = self.query_first_row(&format!("SELECT {}", type_name_expressions.join(", "))).await?;
        let (mut columns, mut aliases, mut expressions) = (Vec::new(), Vec::new(), Vec::new());
        let mut depends_on_style = false;
        for (index, (column, native_type)) in
            statement.columns().iter().zip(native_types.unwrap_or_default()).enumerate()
        {
            let data_type = types::to_data_type(column.type_().oid(), column.type_modifier());
            let cast = match data_type {
                DataType::Other => "::text",
                _ if *column.type_() == NativeType::MONEY => "::numeric",
                _ => "",
            };
            depends_on_style |= data_type == DataType::Other && !matches!(column.type_().kind(), Kind::Enum(_));
            aliases.push(format!("c{index}"));
            expressions.push(format!("c{index}{cast}"));
            columns.push(
                Column::new(column.name(), data_type)
                    .with_native_type(Dialect::Postgres, native_type.unwrap_or_default()),
            );
        }
        if columns.is_empty() {
            return Err(DbError::permanent("the query has no columns"));
        } else if depends_on_style {
            self.execute(SET_PORTABLE_TEXT_FORMATS).await?;
        }
        if self.is_sql_ascii {
            // With UTF8, the server would reject other bytes without naming their row or column.
            self.execute("SET LOCAL client_encoding = 'SQL_ASCII'").await?;
        }
        let has_casts = expressions != aliases;
        let (expressions, aliases, query) = (expressions.join(", "), aliases.join(", "), query.text);
        let sql = format!("COPY (SELECT {expressions} FROM ({query}\n) AS q({aliases})) TO STDOUT (FORMAT binary)");
        let rows = Box::pin(self.client.copy_out(&sql).await?);
        Ok(Box::new(CopyReader { columns, rows, has_casts, is_sql_ascii: self.is_sql_ascii, is_raw: false }))
    }
}

#[async_trait]
impl BatchReader for CopyReader {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn returns_stored_bytes(&self) -> bool {
        self.is_sql_ascii
    }

    async fn read_batch(&mut self, batch: &mut Batch) -> Result<bool, DbError> {
        // The server sends one message for each row, and the first one starts with the header.
        while let Some(message) = self.rows.try_next().await? {
            match message.strip_prefix(COPY_HEADER).unwrap_or(&message) {
                [] | COPY_TRAILER => {}
                row if self.is_raw => batch.push_raw(row),
                row => binary::decode_row(&self.columns, row, batch)
                    .ok_or_else(|| DbError::permanent("COPY returned a malformed row"))?,
            }
            if batch.is_full() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn enable_raw_mode(&mut self) -> bool {
        self.is_raw = !self.has_casts && !self.is_sql_ascii;
        self.is_raw
    }
}
