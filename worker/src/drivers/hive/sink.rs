//! Loads rows into Hive, which accepts data only inside SQL text. Thousands of rows are sent as one string literal,
//! which is cheap to parse, into a single-column staging table. One INSERT then splits them into the target table.

use core::fmt::NumBuffer;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;
use jiff::tz::AmbiguousOffset;
use shared::sql::Dialect::Hive as DIALECT;

use super::session::HiveSession;
use super::sql::build_time_zone_query;
use super::types;
use crate::data::datetime::ParsedDateTime;
use crate::data::{Batch, Column, DataType, LoadSpec, TypeCapabilities, Value, number};
use crate::driver::time_zone::{SessionZone, list_probe_instants};
use crate::driver::{BatchReceiver, DbError, DbErrorKind, Session, Sink, conversion_error, parse_table_path, staging};

const BYTES_PER_STATEMENT: usize = 4 << 20;
const NULL_MARKER: char = '~';

/// Returns the columns of `table` in INSERT order, and the quoted names of its partition columns.
async fn fetch_table_layout(session: &mut HiveSession, table: &str) -> Result<(Vec<Column>, Vec<String>), DbError> {
    let (mut columns, mut partition_names, mut section) = (Vec::new(), Vec::new(), String::new());
    for row in session.query_rows(&format!("DESCRIBE {table}")).await? {
        let [name, native_type] =
            [0, 1].map(|index| row.get(index).and_then(Option::as_deref).unwrap_or_default().trim());
        match name {
            "" | "# col_name" => {}
            _ if name.starts_with("# ") => section = name.to_owned(),
            _ if section.is_empty() => columns.push(types::describe_column(name, native_type, session.is_spark)),
            _ if section == "# Partition Information" => partition_names.push(DIALECT.quote_identifier(name)),
            _ => {}
        }
    }
    Ok((columns, partition_names))
}

/// Returns the field and row delimiters of `table`, or nothing if it is not stored as text.
async fn fetch_text_separators(session: &mut HiveSession, table: &str) -> Result<Vec<char>, DbError> {
    let rows = session.query_rows(&format!("DESCRIBE FORMATTED {table}")).await?;
    let description = rows.iter().flatten().flatten().map(|cell| cell.trim_matches(' ')).join("=");
    if !description.contains("TextInputFormat") {
        return Ok(Vec::new());
    }
    let field_delimiter = description.split_once("field.delim=").and_then(|(_, rest)| match rest.starts_with(r"\t") {
        true => Some('\t'),
        false => rest.chars().next(),
    });
    Ok(vec!['\n', '\r', field_delimiter.unwrap_or('\u{1}')])
}

async fn fetch_spark_zone(session: &mut HiveSession) -> Result<SessionZone, DbError> {
    let probes = list_probe_instants(shared::clock::now());
    SessionZone::query(session, &build_time_zone_query("current_timezone()", &probes), &probes).await
}

#[async_trait]
impl Sink for HiveSession {
    async fn resolve_table_name(&mut self, name: &str) -> Result<String, DbError> {
        let path = parse_table_path(&name.to_lowercase())?;
        match path.schema {
            Some(_) => Ok(path.to_quoted(DIALECT)),
            None => self.qualify_table_name(&DIALECT.quote_identifier(&path.name)).await,
        }
    }

    async fn recover_table(&mut self, table: &str) -> Result<(), DbError> {
        staging::drop_expired_tables(self, DIALECT, table).await
    }

    async fn describe_table(&mut self, table: &str) -> Result<Option<Vec<Column>>, DbError> {
        match fetch_table_layout(self, table).await {
            Err(error) if error.kind == DbErrorKind::MissingTable => Ok(None),
            layout => Ok(Some(layout?.0)),
        }
    }

    fn map_column_type(&self, source: &Column, _is_key: bool) -> Column {
        types::describe_column(&source.name, &types::to_native_type(source.data_type), self.is_spark)
    }

    async fn prepare_load(&mut self, spec: &LoadSpec) -> Result<TypeCapabilities, DbError> {
        let staging_table = self.staging_table.generate_name(DIALECT, &spec.table)?;
        self.run_operation(&format!("CREATE TABLE {staging_table} (line string) STORED AS TEXTFILE")).await?;
        Ok(TypeCapabilities {
            non_finite_decimals: false,
            extended_dates: false,
            zero_dates: false,
            ..TypeCapabilities::ALL
        })
    }

    async fn load_rows(&mut self, spec: &LoadSpec, batches: &mut BatchReceiver) -> Result<(), DbError> {
        let staging_table = self.staging_table.name().to_owned();
        let (mut separators, mut partition_names) = (Vec::new(), Vec::new());
        if !spec.is_new_table {
            (separators, partition_names) =
                (fetch_text_separators(self, &spec.table).await?, fetch_table_layout(self, &spec.table).await?.1);
        }
        let needs_zone = self.is_spark && spec.columns.iter().any(is_timestamp);
        let session_zone = if needs_zone { Some(fetch_spark_zone(self).await?) } else { None };
        let (mut lines, mut has_more) = (String::new(), true);
        while has_more {
            match batches.recv().await {
                Some(batch) => {
                    reject_unstorable_values(&batch, &spec.columns, &separators, &partition_names)?;
                    if let Some(zone) = &session_zone {
                        reject_skipped_times(&batch, &spec.columns, zone)?;
                    }
                    encode_batch(&mut lines, &batch, &spec.columns);
                }
                None => has_more = false,
            }
            if (lines.len() >= BYTES_PER_STATEMENT || !has_more) && lines.pop().is_some() {
                self.run_operation(&format!("INSERT INTO TABLE {staging_table} SELECT explode(split('{lines}', '#'))"))
                    .await?;
                lines.clear();
            }
        }
        Ok(())
    }

    async fn publish_rows(&mut self, spec: &LoadSpec) -> Result<(), DbError> {
        let (table, staging_table) = (&spec.table, self.staging_table.name().to_owned());
        let prepare_table = async {
            if spec.is_new_table {
                let columns = spec.columns.iter().map(|column| column.format_definition(DIALECT)).join(", ");
                self.run_operation(&format!("CREATE TABLE {table} ({columns}) STORED AS ORC")).await?;
            }
            let (columns, partition_names) = fetch_table_layout(self, table).await?;
            if !partition_names.is_empty() {
                self.run_operation("SET hive.exec.dynamic.partition.mode=nonstrict").await?;
            }
            Ok::<_, DbError>((columns, partition_names))
        };
        let (columns, partition_names) = match prepare_table.await {
            Ok(layout) => layout,
            // No row has been written, so a retry is safe. A concurrent run may have created the table.
            Err(error) if error.is_transient() || matches!(self.describe_table(table).await, Ok(Some(_))) => {
                return Err(DbError::transient(error));
            }
            Err(error) => return Err(DbError::permanent(error)),
        };
        let find_loaded_index =
            |name: &str| spec.columns.iter().position(|loaded| loaded.name.to_lowercase() == name.to_lowercase());
        let format_expression = |column: &Column| match find_loaded_index(&column.name) {
            Some(index) => {
                format_decode_expression(&format!("if(f[{index}] = '{NULL_MARKER}', NULL, f[{index}])"), column)
            }
            None => format!("CAST(NULL AS {})", column.native_type()),
        };
        let values = columns.iter().map(format_expression).join(", ");
        let partition = if partition_names.is_empty() {
            String::new()
        } else {
            format!("PARTITION ({})", partition_names.join(", "))
        };
        let fields = format!("(SELECT split(line, ',') AS f FROM {staging_table}) s");
        self.run_operation(&format!("INSERT INTO TABLE {table} {partition} SELECT {values} FROM {fields}"))
            .await
            .map(drop)
    }
}

/// Rejects the values that the table's partitioning or text format would silently change.
fn reject_unstorable_values(
    batch: &Batch,
    columns: &[Column],
    separators: &[char],
    partition_names: &[String],
) -> Result<(), DbError> {
    for (index, column) in columns.iter().enumerate() {
        let is_partition = partition_names.contains(&DIALECT.quote_identifier(&column.name));
        for (row, value) in (batch.first_row_number..).zip(batch.column(index)) {
            match value {
                Value::Text("") if is_partition => {
                    return Err(conversion_error(row, column, value, "would become NULL"));
                }
                Value::Text(text)
                    if !is_partition && !separators.is_empty() && (text == r"\N" || text.contains(separators)) =>
                {
                    let reason = "cannot be represented in a table that is stored as text";
                    return Err(conversion_error(row, column, value, reason));
                }
                _ => {}
            }
        }
    }
    Ok(())
}

fn is_timestamp(column: &Column) -> bool {
    column.native_type() == "timestamp"
}

/// Spark stores a `timestamp` as an instant, so it would shift a local time that the session's `zone` skips.
fn reject_skipped_times(batch: &Batch, columns: &[Column], zone: &SessionZone) -> Result<(), DbError> {
    let is_skipped = |time: ParsedDateTime| {
        matches!(zone.rules.to_ambiguous_timestamp(time.civil).offset(), AmbiguousOffset::Gap { .. })
    };
    for (index, column) in columns.iter().enumerate().filter(|(_, column)| is_timestamp(column)) {
        for (row, value) in (batch.first_row_number..).zip(batch.column(index)) {
            if matches!(value, Value::Text(text) if ParsedDateTime::parse(text).is_some_and(is_skipped)) {
                let reason = format!(
                    "does not exist in the session's time zone {}; use a timestamp_ntz column, or set the datasource's `timezone` to UTC",
                    zone.name
                );
                return Err(conversion_error(row, column, value, reason));
            }
        }
    }
    Ok(())
}

fn is_base64_encoded(column: &Column) -> bool {
    matches!(column.data_type, DataType::Text { .. } | DataType::Bytes { .. } | DataType::Other)
}

/// Separates values with `,` and terminates each row with `#`.
fn encode_batch(output: &mut String, batch: &Batch, columns: &[Column]) {
    for row in 0..batch.row_count() {
        for (value, column) in batch.row(row).zip(columns) {
            match value {
                Value::Null => output.push(NULL_MARKER),
                Value::Int(number) => output.push_str(number.format_into(&mut NumBuffer::new())),
                Value::Float(number) => output.push_str(number::format_float(number, &mut zmij::Buffer::new())),
                Value::Text(text) if is_base64_encoded(column) => BASE64_STANDARD.encode_string(text, output),
                Value::Text(text) => output.push_str(text),
                Value::Bytes(bytes) => BASE64_STANDARD.encode_string(bytes, output),
            }
            output.push(',');
        }
        output.pop();
        output.push('#');
    }
}

/// Formats the SQL expression that converts `field`, as [`encode_batch`] wrote it, to the type of `column`.
fn format_decode_expression(field: &str, column: &Column) -> String {
    match column.data_type {
        DataType::Bool => format!("{field} = '1'"),
        DataType::Bytes { .. } => format!("unbase64({field})"),
        DataType::Text { .. } | DataType::Other => format!("decode(unbase64({field}), 'UTF-8')"),
        _ => format!("CAST({field} AS {})", column.native_type()),
    }
}
