//! Loads rows into a ClickHouse staging table, and then renames it, exchanges it with the target or inserts from it.

use core::fmt::NumBuffer;
use std::io::Write;

use async_trait::async_trait;
use itertools::Itertools;
use shared::protocol::sync_target::WriteMode;
use shared::sql::Dialect::Clickhouse as DIALECT;

use super::error::{TABLE_ALREADY_EXISTS, parse_error_code};
use super::output::OutputFormat;
use super::session::ClickhouseSession;
use super::sql::quote_literal;
use super::tsv::LineReader;
use super::types;
use crate::data::tsv::write_escaped;
use crate::data::{Batch, Column, DataType, LoadSpec, TypeCapabilities, Value};
use crate::driver::{BatchReceiver, DbError, DbErrorKind, Session, Sink, parse_table_path, staging};

const BYTES_PER_REQUEST: usize = 8 << 20;

/// Formats the condition that selects `table` in a system table, whose `name_column` contains table names.
fn format_catalog_condition(table: &str, name_column: &str) -> Result<String, DbError> {
    let path = parse_table_path(table)?;
    let database = quote_literal(&path.schema.unwrap_or_default());
    Ok(format!("database = {database} AND {name_column} = {}", quote_literal(&path.name)))
}

#[async_trait]
impl Sink for ClickhouseSession {
    async fn resolve_table_name(&mut self, name: &str) -> Result<String, DbError> {
        let path = parse_table_path(name)?;
        match path.schema {
            Some(_) => Ok(path.to_quoted(DIALECT)),
            None => self.qualify_table_name(&DIALECT.quote_identifier(&path.name)).await,
        }
    }

    async fn recover_table(&mut self, table: &str) -> Result<(), DbError> {
        staging::drop_expired_tables(self, DIALECT, table).await
    }

    async fn describe_table(&mut self, table: &str) -> Result<Option<Vec<Column>>, DbError> {
        let condition =
            format!("{} AND default_kind NOT IN ('MATERIALIZED', 'ALIAS')", format_catalog_condition(table, "table")?);
        let rows = self.query_rows(&format!("SELECT name, type FROM system.columns WHERE {condition}")).await?;
        let columns = Vec::from_iter(
            rows.iter().filter_map(|row| Some(types::describe_target_column(row[0].as_ref()?, row[1].as_ref()?))),
        );
        Ok((!columns.is_empty()).then_some(columns))
    }

    fn map_column_type(&self, source: &Column, is_key: bool) -> Column {
        let native_type = match source.native_type_in(DIALECT).filter(|native_type| !native_type.contains("Nothing")) {
            Some(native_type) if is_key => types::strip_modifiers(native_type).0.to_owned(),
            Some(native_type) => native_type.to_owned(),
            None if is_key => types::to_native_type(source.data_type),
            None => format!("Nullable({})", types::to_native_type(source.data_type)),
        };
        types::describe_target_column(&source.name, &native_type)
    }

    async fn prepare_load(&mut self, spec: &LoadSpec) -> Result<TypeCapabilities, DbError> {
        // A time without an offset is interpreted in `spec.time_zone`, so a column in that zone displays it unchanged.
        let format_column = |(column, source): (&Column, &DataType)| match (source, &spec.time_zone) {
            (DataType::DateTime { .. }, Some(zone)) if spec.is_new_table => {
                let native_type = column.native_type().replace("'UTC'", &quote_literal(zone));
                column.clone().with_native_type(DIALECT, native_type).format_definition(DIALECT)
            }
            _ => column.format_definition(DIALECT),
        };
        let columns = spec.columns.iter().zip(&spec.source_types).map(format_column).join(", ");
        self.staged_row_count = Some(0);
        let definition = if spec.is_new_table || spec.mode == WriteMode::Append {
            format!("({columns}) ENGINE = MergeTree ORDER BY tuple({})", spec.format_key_names(DIALECT))
        } else {
            // A copy of a Distributed or Replicated table would share its storage with the original.
            let condition = format_catalog_condition(&spec.table, "name")?;
            let select_engine = format!("SELECT engine FROM system.tables WHERE {condition}");
            let engine = self.query_value(&select_engine).await?.unwrap_or_default();
            if !engine.ends_with("MergeTree") || engine.starts_with("Replicated") {
                return Err(DbError::permanent(format_args!(
                    "replace cannot exchange a table whose engine is {engine}"
                )));
            }
            let select_views =
                format!("SELECT arrayStringConcat(dependencies_table, ', ') FROM system.tables WHERE {condition}");
            if let Some(views) = self.query_value(&select_views).await?.filter(|views| !views.is_empty()) {
                return Err(DbError::permanent(format_args!(
                    "replace exchanges the table, so its materialized views ({views}) would keep the old rows and get none of the new; \
                     use `append`, or a refreshable view"
                )));
            }
            let select_ttl =
                format!("SELECT 1 FROM system.tables WHERE {condition} AND create_table_query LIKE '% TTL %'");
            if !matches!(&*engine, "MergeTree" | "SharedMergeTree") || self.query_value(&select_ttl).await?.is_some() {
                self.staged_row_count = None;
            }
            format!("AS {}", spec.table)
        };
        let staging_table = self.staging_table.generate_name(DIALECT, &spec.table)?;
        self.execute(&format!("CREATE TABLE {staging_table} {definition}")).await?;
        Ok(TypeCapabilities {
            non_finite_decimals: false,
            extended_dates: false,
            zero_dates: false,
            ..TypeCapabilities::ALL
        })
    }

    async fn load_rows(&mut self, spec: &LoadSpec, batches: &mut BatchReceiver) -> Result<(), DbError> {
        let insert = build_insert(spec, self.staging_table.name());
        let mut parameters =
            vec![("query", &*insert), ("wait_end_of_query", "1"), ("date_time_input_format", "best_effort")];
        parameters.extend(self.settings.list_worker_settings());
        let (mut body, mut has_more) = (Vec::new(), true);
        while has_more {
            match batches.recv().await {
                Some(batch) => {
                    self.staged_row_count = self.staged_row_count.map(|count| count + batch.row_count() as u64);
                    encode_batch(&mut body, &batch, &spec.columns);
                }
                None => has_more = false,
            }
            if body.len() >= BYTES_PER_REQUEST || (!has_more && !body.is_empty()) {
                self.is_busy = true;
                LineReader::new(self.post(&parameters, std::mem::take(&mut body).into()).await?).next_line().await?;
                self.is_busy = false;
            }
        }
        Ok(())
    }

    async fn publish_rows(&mut self, spec: &LoadSpec) -> Result<(), DbError> {
        let (table, staging_table, names) =
            (&spec.table, self.staging_table.name().to_owned(), spec.format_column_names(DIALECT));
        // Behind a load balancer, the server that publishes the rows may not be the one that received them.
        if let Some(expected) = self.staged_row_count {
            let actual = self.query_value(&format!("SELECT count() FROM {staging_table}")).await;
            let actual = actual.map_err(DbError::transient)?.unwrap_or_default();
            if actual != expected.to_string() {
                return Err(DbError::transient(format_args!(
                    "the staging table has {actual} rows, and {expected} were sent; nothing was published"
                )));
            }
        }
        let sql = match spec.mode {
            _ if spec.is_new_table => format!("RENAME TABLE {staging_table} TO {table}"),
            WriteMode::Replace => format!("EXCHANGE TABLES {staging_table} AND {table}"),
            _ => format!("INSERT INTO {table} ({names}) SELECT {names} FROM {staging_table}"),
        };
        match self.run_abortable(&sql, &self.settings.list_worker_settings(), OutputFormat::TabSeparated).await {
            // A concurrent run has created the table.
            Err(error) if parse_error_code(&error.message) == Some(TABLE_ALREADY_EXISTS) => {
                Err(DbError { kind: DbErrorKind::Transient, ..error })
            }
            result => result.map(drop),
        }
    }
}

/// Builds the INSERT that reads the output of [`encode_batch`]. Floats are sent as their bits, because the server's
/// text parser rounds them. Composite values are parsed as a wider type and range-checked, because the parser wraps
/// numbers that overflow.
fn build_insert(spec: &LoadSpec, staging_table: &str) -> String {
    let (mut structure, mut values, mut checks) = (Vec::new(), Vec::new(), String::new());
    for (index, column) in spec.columns.iter().enumerate() {
        let widened_type = types::widen_composite_type(column);
        let (input_type, value) = match (column.data_type, &widened_type) {
            (DataType::Float { .. }, _) => ("Nullable(UInt64)", format!("reinterpretAsFloat64(c{index})")),
            (_, Some(widened_type)) => {
                let value = format!("CAST(c{index}, {})", quote_literal(column.native_type()));
                let message = quote_literal(&format!(
                    "column `{}`: a nested number is out of range or would be rounded",
                    column.name
                ));
                let is_changed =
                    format!("toString(CAST({value}, {})) != toString(c{index})", quote_literal(widened_type));
                checks.push_str(&format!(" AND NOT throwIf({is_changed}, {message})"));
                (&**widened_type, value)
            }
            _ => (column.native_type(), format!("c{index}")),
        };
        structure.push(format!("c{index} {input_type}"));
        values.push(value);
    }
    let (names, structure) = (spec.format_column_names(DIALECT), quote_literal(&structure.join(", ")));
    let values = values.join(", ");
    format!(
        "INSERT INTO {staging_table} ({names}) \
         SELECT {values} FROM input({structure}) WHERE 1{checks} FORMAT TabSeparated"
    )
}

fn encode_batch(output: &mut Vec<u8>, batch: &Batch, columns: &[Column]) {
    for row in 0..batch.row_count() {
        for (value, column) in batch.row(row).zip(columns) {
            match value {
                Value::Null => output.extend_from_slice(br"\N"),
                Value::Int(number) => output.extend_from_slice(number.format_into(&mut NumBuffer::new()).as_bytes()),
                Value::Float(number) if column.data_type == DataType::Any => drop(write!(output, "{number:?}")),
                Value::Float(number) => {
                    output.extend_from_slice(number.to_bits().format_into(&mut NumBuffer::new()).as_bytes())
                }
                Value::Text(text) if types::is_composite(column) => {
                    output.extend_from_slice(text.replace('\t', r"\t").replace('\n', r"\n").as_bytes())
                }
                Value::Text(text) => write_escaped(output, text),
                Value::Bytes(bytes) => output.extend(bytes.escape_ascii()),
            }
            output.push(b'\t');
        }
        output.pop();
        output.push(b'\n');
    }
}
