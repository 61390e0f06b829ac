//! Streams a ClickHouse query as tab-separated text.

use async_trait::async_trait;
use bytes::Bytes;
use shared::sql::Statement;

use super::error::{READONLY, UNKNOWN_SETTING, parse_error_code};
use super::output::OutputFormat;
use super::session::{ClickhouseSession, build_session_parameters};
use super::tsv::LineReader;
use super::types;
use crate::data::{Batch, Column, DataType, Value, datetime, number, tsv};
use crate::driver::{BatchReader, DbError, Source};

struct ClickhouseReader<'a> {
    lines: LineReader,
    columns: Vec<Column>,
    is_busy: &'a mut bool,
}

#[async_trait]
impl Source for ClickhouseSession {
    async fn open_reader<'a>(&'a mut self, query: &Statement<'_>) -> Result<Box<dyn BatchReader + 'a>, DbError> {
        let mut token_pairs = query.code_tokens().zip(query.code_tokens().skip(1));
        let has_totals = token_pairs.any(|(first, second)| first.is("with") && second.is("totals"));
        if has_totals || OutputFormat::detect(query) == OutputFormat::Custom {
            return Err(DbError::permanent("a sync's query must not have FORMAT or WITH TOTALS"));
        }
        let (id, sql) = (self.session_id.clone(), Bytes::copy_from_slice(query.text.as_bytes()));
        let session_parameters = [build_session_parameters(&id), self.settings.list_script_settings()].concat();
        self.is_busy = true;
        // An old server or a read-only account rejects the setting, which only timestamp columns need.
        let iso_parameters = [&session_parameters[..], &[("date_time_output_format", "iso")]].concat();
        let response = match self.post(&iso_parameters, sql.clone()).await {
            Err(error) if matches!(parse_error_code(&error.message), Some(UNKNOWN_SETTING | READONLY)) => {
                self.post(&session_parameters, sql).await
            }
            response => response,
        };
        let mut lines = LineReader::new(response?);
        let (names, native_types) =
            (lines.next_line().await?.unwrap_or_default(), lines.next_line().await?.unwrap_or_default());
        let parse_header = |line: &[u8]| {
            Vec::from_iter(
                tsv::split_fields(line).map(|field| String::from_utf8_lossy(&field.unwrap_or_default()).into_owned()),
            )
        };
        let columns = parse_header(&names)
            .iter()
            .zip(parse_header(&native_types))
            .map(|(name, native_type)| types::describe_column(name, &native_type))
            .collect();
        Ok(Box::new(ClickhouseReader { lines, columns, is_busy: &mut self.is_busy }))
    }
}

#[async_trait]
impl BatchReader for ClickhouseReader<'_> {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn returns_stored_bytes(&self) -> bool {
        true
    }

    async fn read_batch(&mut self, batch: &mut Batch) -> Result<bool, DbError> {
        while !batch.is_full() {
            let Some(line) = self.lines.next_line().await? else {
                *self.is_busy = false;
                return Ok(false);
            };
            if memchr::memchr_iter(b'\t', &line).count() + 1 != self.columns.len() || line.ends_with(b"\r") {
                return Err(self.lines.read_error(&line).await);
            }
            for (field, column) in line.split(|byte| *byte == b'\t').zip(&self.columns) {
                push_field(batch, field, column)?;
            }
        }
        Ok(true)
    }
}

fn push_field(batch: &mut Batch, field: &[u8], column: &Column) -> Result<(), DbError> {
    let as_text = || str::from_utf8(field).unwrap_or_default();
    match column.data_type {
        _ if field == br"\N" => batch.push(Value::Null),
        DataType::Bool => batch.push(Value::Int((field == b"true").into())),
        DataType::Int { .. } => batch.push(as_text().parse().map_or(Value::from_utf8(field), Value::Int)),
        DataType::Float { bits: 32 } => batch
            .push(as_text().parse().map_or(Value::from_utf8(field), |single| Value::Float(number::widen_f32(single)))),
        DataType::Float { .. } => batch.push(as_text().parse().map_or(Value::from_utf8(field), Value::Float)),
        DataType::Instant { .. } => {
            let parsed = datetime::ParsedDateTime::parse(as_text());
            let Some(in_utc) = parsed.filter(|parsed| parsed.offset_seconds == Some(0)) else {
                return Err(DbError::permanent(format_args!(
                    "column `{}` was returned without its time zone; \
                     the account needs date_time_output_format = 'iso', or readonly = 2",
                    column.name
                )));
            };
            batch.push_text(|output| {
                datetime::write_datetime(output, in_utc.civil);
                output.push_str(datetime::UTC_SUFFIX);
            });
        }
        _ if types::is_composite(column) => batch.push(Value::from_utf8(field)),
        DataType::Bytes { .. } => batch.push(Value::Bytes(&tsv::unescape(field))),
        _ => batch.push(Value::from_utf8(&tsv::unescape(field))),
    }
    Ok(())
}
