//! Reads a SQLite query on a blocking thread, one batch ahead of the consumer.

use async_trait::async_trait;
use rusqlite::Connection;
use rusqlite::types::ValueRef;
use shared::sql::{Dialect, Statement};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use super::session::SqliteSession;
use super::types;
use crate::data::{Batch, Column, Value};
use crate::driver::{BatchReader, DbError, Source};

struct SqliteReader {
    columns: Vec<Column>,
    batches: mpsc::Receiver<Batch>,
    query_task: JoinHandle<rusqlite::Result<()>>,
}

#[async_trait]
impl Source for SqliteSession {
    async fn open_reader<'a>(&'a mut self, query: &Statement<'_>) -> Result<Box<dyn BatchReader + 'a>, DbError> {
        let (column_sender, column_receiver) = oneshot::channel();
        let (batch_sender, batches) = mpsc::channel(1);
        let sql = query.text.to_owned();
        let query_task =
            self.spawn_blocking(move |connection| stream_rows(connection, &sql, column_sender, &batch_sender));
        let mut reader = SqliteReader { columns: column_receiver.await.unwrap_or_default(), batches, query_task };
        if reader.columns.is_empty() {
            // If the query failed before it sent its columns, this returns its error.
            reader.read_batch(&mut Batch::default()).await?;
            return Err(DbError::permanent("the query has no columns"));
        }
        Ok(Box::new(reader))
    }
}

/// Sends the columns after reading the first batch, from whose values their types are inferred, and then all batches.
fn stream_rows(
    connection: &Connection,
    sql: &str,
    column_sender: oneshot::Sender<Vec<Column>>,
    batch_sender: &mpsc::Sender<Batch>,
) -> rusqlite::Result<()> {
    let mut statement = connection.prepare(sql)?;
    let declarations: Vec<(String, String)> = statement
        .columns()
        .map(|column| (column.name().to_owned(), column.decl_type().unwrap_or("").to_owned()))
        .collect();
    let column_count = declarations.len();
    let (mut rows, mut column_sender) = (statement.query([])?, Some(column_sender));
    let (mut batch, mut has_more) = (Batch::new(column_count), true);
    while has_more {
        while has_more && !batch.is_full() {
            match rows.next()? {
                Some(row) => (0..column_count)
                    .try_for_each(|index| row.get_ref(index).map(|value| batch.push(to_value(value))))?,
                None => has_more = false,
            }
        }
        if let Some(column_sender) = column_sender.take() {
            let describe_column = |(index, (name, declared_type)): (usize, &(String, String))| {
                let data_type = types::infer_source_type(declared_type, &batch, index);
                Column::new(name, data_type).with_native_type(Dialect::Sqlite, declared_type)
            };
            let _ = column_sender.send(declarations.iter().enumerate().map(describe_column).collect());
        }
        let next_batch = batch.with_same_capacity(column_count);
        has_more &=
            batch.row_count() > 0 && batch_sender.blocking_send(std::mem::replace(&mut batch, next_batch)).is_ok();
    }
    drop(rows);
    // An open read transaction blocks the commit of the file's writer, which may be this run's own target.
    connection.execute_batch("COMMIT")
}

fn to_value(value: ValueRef) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => Value::Int(number),
        ValueRef::Real(number) => Value::Float(number),
        ValueRef::Text(bytes) => Value::from_utf8(bytes),
        ValueRef::Blob(bytes) => Value::Bytes(bytes),
    }
}

#[async_trait]
impl BatchReader for SqliteReader {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn returns_stored_bytes(&self) -> bool {
        true
    }

    async fn read_batch(&mut self, batch: &mut Batch) -> Result<bool, DbError> {
        if let Some(next_batch) = self.batches.recv().await {
            *batch = next_batch;
            return Ok(true);
        }
        (&mut self.query_task).await.map_err(DbError::permanent)??;
        Ok(false)
    }
}
