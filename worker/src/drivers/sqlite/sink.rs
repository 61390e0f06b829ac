//! Loads rows into SQLite with one prepared statement.

use std::sync::Arc;

use async_trait::async_trait;
use rusqlite::Connection;
use rusqlite::types::ValueRef;
use shared::protocol::sync_target::WriteMode;
use shared::sql::Dialect::Sqlite as DIALECT;

use super::session::SqliteSession;
use super::sql::{SqliteSql, quote_literal};
use super::types::{self, describe_target_column};
use crate::data::{Batch, Column, LoadSpec, OnMatch, TypeCapabilities, Value};
use crate::driver::merge::{Merge, STAGING_TABLE_NAME};
use crate::driver::{BatchReceiver, DbError, Session, Sink, TextRow, parse_table_path};

#[async_trait]
impl Sink for SqliteSession {
    async fn resolve_table_name(&mut self, table: &str) -> Result<String, DbError> {
        let path = parse_table_path(table)?;
        if path.schema.is_some_and(|schema| !schema.eq_ignore_ascii_case("main")) {
            return Err(DbError::permanent("a SQLite table name must have no schema other than `main`"));
        }
        Ok(format!("main.{}", DIALECT.quote_identifier(&path.name)))
    }

    /// A crash leaves no staged data, since the whole load is one transaction.
    async fn recover_table(&mut self, _table: &str) -> Result<(), DbError> {
        Ok(())
    }

    async fn describe_table(&mut self, table: &str) -> Result<Option<Vec<Column>>, DbError> {
        let name = quote_literal(&parse_table_path(table)?.name);
        // A primary key counts as NOT NULL, because SQLite would replace a NULL with a generated rowid.
        let sql = format!("SELECT name, type, \"notnull\" OR pk FROM pragma_table_info({name})");
        let parse_column = |row: &TextRow| {
            let [Some(name), Some(declared_type), Some(not_null)] = &row[..] else { return None };
            Some(Column { is_nullable: not_null == "0", ..describe_target_column(name, declared_type) })
        };
        let columns = Vec::from_iter(self.query_rows(&sql).await?.iter().filter_map(parse_column));
        Ok((!columns.is_empty()).then_some(columns))
    }

    fn map_column_type(&self, source: &Column, _is_key: bool) -> Column {
        // A declared type can be arbitrary quoted text, which must not be injected into CREATE TABLE.
        let is_safe =
            |declared_type: &&str| declared_type.chars().all(|c| c.is_ascii_alphanumeric() || "_ (),".contains(c));
        describe_target_column(
            &source.name,
            source.native_type_in(DIALECT).filter(is_safe).unwrap_or(types::to_native_type(source.data_type)),
        )
    }

    async fn prepare_load(&mut self, _spec: &LoadSpec) -> Result<TypeCapabilities, DbError> {
        Ok(TypeCapabilities { nan_floats: false, ..TypeCapabilities::ALL })
    }

    async fn load_rows(&mut self, spec: &LoadSpec, batches: &mut BatchReceiver) -> Result<(), DbError> {
        let (table, names, key) = (&spec.table, spec.format_column_names(DIALECT), spec.format_key_names(DIALECT));
        if spec.is_new_table {
            self.execute(&format!("CREATE TABLE {table} ({})", spec.format_table_elements(DIALECT))).await?;
        }
        let values = format!("({names}) VALUES ({})", vec!["?"; spec.columns.len()].join(", "));
        let mut insert = format!("INSERT INTO {table} {values}");
        if spec.mode == WriteMode::Upsert {
            let assignments =
                spec.join_columns(DIALECT, 0..spec.columns.len(), ", ", |name| format!("{name} = excluded.{name}"));
            insert.push_str(&format!(" ON CONFLICT ({key}) DO UPDATE SET {assignments}"));
        }
        let delete = if spec.mode == WriteMode::Replace {
            format!("DELETE {};", spec.format_replace_scope(table))
        } else {
            String::new()
        };
        if can_write_directly(self, spec, insert.clone()).await? {
            self.execute(&delete).await?;
            return insert_batches(self, insert, batches).await;
        }
        let staging_table = format!("temp.{STAGING_TABLE_NAME}");
        self.execute(&format!("CREATE TABLE {staging_table} AS SELECT {names} FROM {table} LIMIT 0")).await?;
        if spec.mode == WriteMode::Upsert {
            self.execute(&format!("CREATE UNIQUE INDEX {staging_table}_key ON {STAGING_TABLE_NAME} ({key})")).await?;
        }
        insert_batches(self, format!("INSERT OR REPLACE INTO {staging_table} {values}"), batches).await?;
        if spec.mode == WriteMode::Upsert {
            return Merge { dialect: DIALECT, spec, staging_table: &staging_table }.run(self, &SqliteSql).await;
        }
        self.execute(&format!("{delete} INSERT INTO {table} ({names}) SELECT * FROM {staging_table}")).await
    }

    async fn publish_rows(&mut self, _spec: &LoadSpec) -> Result<(), DbError> {
        Ok(())
    }
}

/// Whether `insert` can write to the target table without a staging table.
async fn can_write_directly(session: &mut SqliteSession, spec: &LoadSpec, insert: String) -> Result<bool, DbError> {
    // Without WAL, a write waits for readers, which include this run's source or a sync in the opposite direction.
    let may_block =
        spec.source_dialect == DIALECT && session.query_value("PRAGMA journal_mode").await?.as_deref() != Some("wal");
    // ON CONFLICT compiles only if the key has a unique index.
    let is_insert_valid = session.run_blocking(move |connection| Ok(connection.prepare(&insert).is_ok())).await?;
    Ok(!may_block && is_insert_valid && spec.on_match == OnMatch::Overwrite)
}

async fn insert_batches(session: &mut SqliteSession, sql: String, batches: &mut BatchReceiver) -> Result<(), DbError> {
    let sql = Arc::new(sql);
    while let Some(batch) = batches.recv().await {
        let sql = sql.clone();
        session.run_blocking(move |connection| Ok(insert_batch(connection, &sql, &batch))).await??;
    }
    Ok(())
}

fn insert_batch(connection: &Connection, sql: &str, batch: &Batch) -> Result<(), DbError> {
    let mut statement = connection.prepare_cached(sql)?;
    for row in 0..batch.row_count() {
        for (index, value) in batch.row(row).enumerate() {
            let value = match value {
                Value::Null => ValueRef::Null,
                Value::Int(number) => ValueRef::Integer(number),
                Value::Float(number) => ValueRef::Real(number),
                Value::Text(text) => ValueRef::Text(text.as_bytes()),
                Value::Bytes(bytes) => ValueRef::Blob(bytes),
            };
            statement.raw_bind_parameter(index + 1, value)?;
        }
        if let Err(error) = statement.raw_execute().map_err(DbError::from) {
            return Err(DbError::new(error.kind, format_args!("row {}: {error}", batch.row_number(row))));
        }
    }
    Ok(())
}
