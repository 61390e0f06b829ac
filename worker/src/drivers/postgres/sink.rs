//! Loads rows into PostgreSQL with COPY.

use std::pin::pin;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::SinkExt;
use shared::protocol::sync_target::WriteMode;
use shared::sql::Dialect::Postgres as DIALECT;
use tokio_postgres::Client;

use super::binary::{self, COPY_HEADER, COPY_TRAILER, Encoding};
use super::error::convert_copy_error;
use super::session::PostgresSession;
use super::sql::{PostgresSql, quote_literal};
use super::types;
use crate::data::tsv::{self, TsvOptions};
use crate::data::{Column, DataType, LoadSpec, TypeCapabilities};
use crate::driver::merge::{Merge, STAGING_TABLE_NAME};
use crate::driver::{BatchReceiver, DbError, Session, Sink, TextRow, cascade_error, parse_table_path};

const TSV_OPTIONS: TsvOptions = TsvOptions { hex_prefix: b"\\\\x", keeps_utc_suffix: true };
/// Applies until the commit. JIT compilation of the merge costs more than it saves, and with the default `work_mem` of
/// 4 MB its joins spill to disk.
const TUNE_FOR_LARGE_JOINS: &str = "SELECT set_config(name, '32MB', true) FROM pg_settings \
    WHERE name = 'work_mem' AND setting::int < 32768 \
    UNION ALL SELECT set_config(name, 'off', true) FROM pg_settings WHERE name = 'jit'";
/// The server silently truncates longer identifiers.
const MAX_NAME_BYTES: usize = 63;

#[async_trait]
impl Sink for PostgresSession {
    /// Resolves `Orders` to the table `"Orders"` if it exists, and otherwise to `orders`, as unquoted SQL would.
    async fn resolve_table_name(&mut self, table: &str) -> Result<String, DbError> {
        let path = parse_table_path(table)?;
        if path.name.len() > MAX_NAME_BYTES {
            return Err(DbError::permanent(format_args!("the table name is longer than {MAX_NAME_BYTES} bytes")));
        }
        let exact = path.to_quoted(DIALECT);
        let [exact, folded] = [&exact, &exact.to_ascii_lowercase()].map(|name| quote_literal(name));
        let schema = path.schema.as_ref().map_or("current_schema()".into(), |schema| {
            let [exact, folded] = [schema, &schema.to_ascii_lowercase()].map(|name| quote_literal(name));
            format!("coalesce((SELECT nspname::text FROM pg_namespace WHERE nspname = {exact}), {folded})")
        });
        let name = quote_literal(&path.name);
        let sql = format!(
            "SELECT coalesce((SELECT relnamespace::regnamespace || '.' || quote_ident(relname) FROM pg_class \
             WHERE oid = coalesce(to_regclass({exact}), to_regclass({folded}))), \
             quote_ident({schema}) || '.' || quote_ident({name}))"
        );
        self.query_value(&sql)
            .await?
            .ok_or_else(|| DbError::permanent("the account's `search_path` has no schema in which to create the table"))
    }

    /// A crash leaves no staged data, since the whole load is one transaction.
    async fn recover_table(&mut self, _table: &str) -> Result<(), DbError> {
        Ok(())
    }

    async fn describe_table(&mut self, table: &str) -> Result<Option<Vec<Column>>, DbError> {
        // The recursion resolves a domain to its base type, whose limits apply.
        let sql = format!(
            "WITH RECURSIVE c AS (SELECT attnum, attname, attnotnull, atttypid AS type, atttypmod AS size, \
             format_type(atttypid, atttypmod) AS native FROM pg_attribute \
             WHERE attrelid = to_regclass({}) AND attnum > 0 AND NOT attisdropped \
             UNION ALL SELECT attnum, attname, attnotnull, typbasetype, typtypmod, native \
             FROM c JOIN pg_type t ON t.oid = type AND typtype = 'd') \
             SELECT attname, attnotnull, type, size, native FROM c JOIN pg_type t ON t.oid = type AND typtype <> 'd' \
             ORDER BY attnum",
            quote_literal(table)
        );
        let parse_column = |row: &TextRow| {
            let [Some(name), Some(not_null), Some(oid), Some(modifier), Some(native_type)] = &row[..] else {
                return None;
            };
            let column = Column::new(name, types::to_data_type(oid.parse().ok()?, modifier.parse().ok()?));
            Some(Column { is_nullable: not_null == "f", ..column.with_native_type(DIALECT, native_type) })
        };
        let columns = Vec::from_iter(self.query_rows(&sql).await?.iter().filter_map(parse_column));
        Ok((!columns.is_empty()).then_some(columns))
    }

    fn map_column_type(&self, source: &Column, _is_key: bool) -> Column {
        if source.native_type_in(DIALECT).is_some() {
            return source.clone();
        }
        let data_type = match source.data_type {
            DataType::Text { .. } | DataType::Other | DataType::Any => DataType::TEXT,
            DataType::Bytes { .. } => DataType::BYTES,
            DataType::Time { .. } => DataType::Time { precision: 6 },
            DataType::DateTime { .. } => DataType::DateTime { precision: 6 },
            DataType::Instant { .. } => DataType::Instant { precision: 6 },
            data_type => data_type,
        };
        Column::new(&source.name, data_type).with_native_type(DIALECT, types::to_native_type(data_type))
    }

    fn accepts_raw_values(&self, source: &Column, target: &Column) -> bool {
        let (Some(source_type), Some(target_type)) = (source.native_type_in(DIALECT), target.native_type_in(DIALECT))
        else {
            return false;
        };
        let is_unbounded = || source_type.split_once('(').is_some_and(|(base, _)| base == target_type);
        source_type == target_type
            || (matches!(source.data_type, DataType::Decimal(_)) && is_unbounded())
            || (matches!(source.data_type, DataType::Text { is_padded: false, .. })
                && target.data_type == DataType::TEXT)
    }

    async fn prepare_load(&mut self, spec: &LoadSpec) -> Result<TypeCapabilities, DbError> {
        if let Some(Column { name, .. }) = spec.columns.iter().find(|column| column.name.len() > MAX_NAME_BYTES) {
            return Err(DbError::permanent(format_args!(
                "the name `{name}` is longer than {MAX_NAME_BYTES} bytes; shorten it with `into.rename`"
            )));
        }
        let select_cascading_table = format!(
            "SELECT conrelid::regclass FROM pg_constraint WHERE confrelid = to_regclass({}) \
             AND conrelid <> confrelid AND confdeltype IN ('c', 'n', 'd')",
            quote_literal(&spec.table)
        );
        if spec.mode == WriteMode::Replace
            && let Some(child_table) = self.query_value(&select_cascading_table).await?
        {
            return Err(cascade_error(&child_table));
        }
        Ok(TypeCapabilities { nul_in_text: false, zero_dates: false, extended_times: false, ..TypeCapabilities::ALL })
    }

    async fn load_rows(&mut self, spec: &LoadSpec, batches: &mut BatchReceiver) -> Result<(), DbError> {
        let table = &spec.table;
        if spec.is_new_table {
            self.execute(&format!("CREATE TABLE {table} ({})", spec.format_table_elements(DIALECT))).await?;
            if spec.key_indexes.is_empty() {
                // Under a publication of all tables, the next `replace` could otherwise not delete the rows.
                self.execute(&format!("ALTER TABLE {table} REPLICA IDENTITY FULL")).await?;
            }
        } else if spec.mode == WriteMode::Replace {
            // TRUNCATE would block readers, and show an empty table to those with an older snapshot.
            self.execute(&format!("DELETE {}", spec.format_replace_scope(table))).await?;
        }
        if spec.mode != WriteMode::Upsert {
            return copy_rows(&self.client, table, spec, batches).await;
        }
        let staging_table = format!("pg_temp.{STAGING_TABLE_NAME}");
        let (names, key) = (spec.format_column_names(DIALECT), spec.format_key_names(DIALECT));
        let not_null =
            spec.join_columns(DIALECT, spec.key_indexes.clone(), "", |name| format!(", ALTER {name} SET NOT NULL"));
        let create = format!(
            "CREATE TEMP TABLE {STAGING_TABLE_NAME} ON COMMIT DROP AS SELECT {names} FROM {table} WITH NO DATA; \
             ALTER TABLE {staging_table} ADD sqlstamp_row bigint GENERATED ALWAYS AS IDENTITY (CACHE 10000){not_null}"
        );
        self.execute(&create).await?;
        copy_rows(&self.client, &staging_table, spec, batches).await?;
        self.execute(&format!("{TUNE_FOR_LARGE_JOINS}; ANALYZE {staging_table} ({key})")).await?;
        // Counting is several times as fast as numbering the rows, which is needed only if a key repeats.
        let has_duplicate_keys = format!("SELECT count(DISTINCT ({key})) < count(*) FROM {staging_table}");
        if self.query_value(&has_duplicate_keys).await?.as_deref() == Some("t") {
            let delete_duplicates = format!(
                "DELETE FROM {staging_table} WHERE ctid IN (SELECT row_id FROM (SELECT ctid AS row_id, row_number() \
                 OVER (PARTITION BY {key} ORDER BY sqlstamp_row DESC) AS row_rank FROM {staging_table}) s \
                 WHERE row_rank > 1)"
            );
            self.execute(&delete_duplicates).await?;
        }
        Merge { dialect: DIALECT, spec, staging_table: &staging_table }.run(self, &PostgresSql).await
    }

    async fn publish_rows(&mut self, _spec: &LoadSpec) -> Result<(), DbError> {
        Ok(())
    }
}

async fn copy_rows(client: &Client, table: &str, spec: &LoadSpec, batches: &mut BatchReceiver) -> Result<(), DbError> {
    let encodings: Option<Vec<Encoding>> = spec.columns.iter().map(Encoding::for_column).collect();
    let is_binary = spec.is_raw || encodings.is_some();
    let format = if is_binary { "binary" } else { "text" };
    let sql = format!("COPY {table} ({}) FROM STDIN (FORMAT {format})", spec.format_column_names(DIALECT));
    let mut copy_stream = pin!(client.copy_in::<_, Bytes>(&sql).await?);
    if is_binary {
        copy_stream.feed(COPY_HEADER.into()).await?;
    }
    let mut previous_size = 0;
    while let Some(batch) = batches.recv().await {
        let encoded = if spec.is_raw {
            batch.into_raw()
        } else {
            let mut output = Vec::with_capacity(previous_size + previous_size / 8);
            match &encodings {
                Some(encodings) => binary::encode_batch(&mut output, &batch, &spec.columns, encodings)?,
                None => tsv::write_batch(&mut output, &batch, &spec.columns, TSV_OPTIONS),
            }
            output
        };
        previous_size = encoded.len();
        copy_stream.send(encoded.into()).await?;
    }
    if is_binary {
        copy_stream.feed(COPY_TRAILER.into()).await?;
    }
    copy_stream.finish().await.map(drop).map_err(convert_copy_error)
}
