//! Reads a query through the binary protocol, since the text protocol rounds FLOAT to six digits.

use core::fmt::NumBuffer;

use async_trait::async_trait;
use itertools::Itertools;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use mysql_async::prelude::Queryable;
use mysql_async::{BinaryProtocol, QueryResult, Value as NativeValue};
use shared::sql::{Dialect, Statement};

use super::session::MysqlSession;
use super::types::describe_result_column;
use crate::data::number::widen_f32;
use crate::data::{Batch, Column, DataType, Value, datetime};
use crate::driver::{BatchReader, DbError, Session, Source};

const SELECT_IS_UTC: &str = "SELECT IF(@@time_zone = 'SYSTEM', @@system_time_zone, @@time_zone) IN ('UTC', '+00:00')";

struct MysqlReader<'a> {
    columns: Vec<Column>,
    rows: QueryResult<'a, 'static, BinaryProtocol>,
}

#[async_trait]
impl Source for MysqlSession {
    async fn open_reader<'a>(&'a mut self, query: &Statement<'_>) -> Result<Box<dyn BatchReader + 'a>, DbError> {
        // By default the server disconnects a reader that is blocked by a slow target for 60 seconds.
        self.execute("SET net_write_timeout = 86400").await?;
        let mut statement = self.connection.prep(query.text).await?;
        let prepared_columns = Vec::from_iter(statement.columns().iter().map(describe_result_column));
        let is_rewritten =
            prepared_columns.iter().any(is_instant) && self.query_value(SELECT_IS_UTC).await?.as_deref() != Some("1");
        if is_rewritten {
            statement = self.connection.prep(select_instants_as_epoch_micros(query, &prepared_columns)).await?;
        }
        let rows = self.connection.exec_iter(statement, ()).await?;
        let columns = if is_rewritten {
            prepared_columns
        } else {
            rows.columns_ref().iter().map(describe_result_column).collect()
        };
        Ok(Box::new(MysqlReader { columns, rows }))
    }
}

fn is_instant(column: &Column) -> bool {
    matches!(column.data_type, DataType::Instant { .. })
}

/// Wraps `query` so that it returns TIMESTAMP columns as microseconds since the epoch. The query must run in the
/// account's time zone, in which a local time can be ambiguous.
fn select_instants_as_epoch_micros(query: &Statement, columns: &[Column]) -> String {
    let format_expression = |column: &Column| match Dialect::Mysql.quote_identifier(&column.name) {
        name if is_instant(column) => {
            format!("IF({name} IS NULL, NULL, CAST(COALESCE(UNIX_TIMESTAMP({name}), 0) * 1000000 AS SIGNED))")
        }
        name => name,
    };
    let (mut depth, mut is_ordered) = (0, false);
    for token in query.code_tokens() {
        depth += i32::from(token.is("(")) - i32::from(token.is(")"));
        if depth == 0 && token.is_any(&["order", "limit", "fetch"]) {
            is_ordered = token.is("order");
        }
    }
    // The server ignores the ORDER BY of a derived table that has no LIMIT.
    let limit = if is_ordered { format!("LIMIT {}", i64::MAX) } else { String::new() };
    format!("SELECT {} FROM ({}\n{limit}) AS q", columns.iter().map(format_expression).join(", "), query.text)
}

#[async_trait]
impl BatchReader for MysqlReader<'_> {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    async fn read_batch(&mut self, batch: &mut Batch) -> Result<bool, DbError> {
        while let Some(row) = self.rows.next().await? {
            for (index, column) in self.columns.iter().enumerate() {
                push_value(batch, column.data_type, row.as_ref(index).unwrap_or(&NativeValue::NULL));
            }
            if batch.is_full() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

#[inline]
fn push_value(batch: &mut Batch, data_type: DataType, value: &NativeValue) {
    match (value, data_type) {
        (NativeValue::NULL, _) => batch.push(Value::Null),
        (NativeValue::Int(micros), DataType::Instant { .. }) => batch.push_text(|output| {
            match Timestamp::from_microsecond(*micros) {
                Ok(instant) if *micros != 0 => datetime::write_datetime(output, TimeZone::UTC.to_datetime(instant)),
                _ => output.push_str("0000-00-00 00:00:00"),
            }
            output.push_str(datetime::UTC_SUFFIX);
        }),
        (NativeValue::Int(number), _) => batch.push(Value::Int(*number)),
        (NativeValue::UInt(number), _) => push_unsigned(batch, *number),
        (NativeValue::Float(number), _) => batch.push(Value::Float(widen_f32(*number))),
        (NativeValue::Double(number), _) => batch.push(Value::Float(*number)),
        (NativeValue::Bytes(bits), DataType::Bool | DataType::Int { .. }) => {
            push_unsigned(batch, bits.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
        }
        (NativeValue::Bytes(bytes), DataType::Bytes { .. }) => batch.push(Value::Bytes(bytes)),
        (NativeValue::Bytes(bytes), _) => batch.push(Value::from_utf8(bytes)),
        (&NativeValue::Date(year, month, day, hour, minute, second, micros), _) => batch.push_text(|output| {
            datetime::write_date(output, year.into(), month, day);
            if data_type != DataType::Date {
                output.push(' ');
                datetime::write_time(output, hour.into(), minute, second, micros * 1000);
            }
            output.push_str(if matches!(data_type, DataType::Instant { .. }) { datetime::UTC_SUFFIX } else { "" });
        }),
        (&NativeValue::Time(is_negative, days, hours, minute, second, micros), _) => batch.push_text(|output| {
            output.extend(is_negative.then_some('-'));
            datetime::write_time(output, days * 24 + u32::from(hours), minute, second, micros * 1000);
        }),
    }
}

fn push_unsigned(batch: &mut Batch, number: u64) {
    match i64::try_from(number) {
        Ok(number) => batch.push(Value::Int(number)),
        Err(_) => batch.push(Value::Text(number.format_into(&mut NumBuffer::new()))),
    }
}
