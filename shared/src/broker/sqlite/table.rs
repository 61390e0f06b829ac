//! The SQL statements on the `messages` table. `database.rs` describes the columns.

use std::time::Duration;

use bytes::Bytes;
use rusqlite::{Connection, Result, Row, ToSql, params};
use serde_json::json;

use crate::broker::limits::BATCH_BYTES;
use crate::broker::message::{Delivery, OutgoingMessage};
use crate::broker::queue::{Queue, QueueDepth};
use crate::broker::selector::DeadLetterKey;
use crate::protocol::headers::Headers;

/// The consumer id of a message that no consumer has claimed.
pub const UNCLAIMED: i64 = 0;
/// A multi-row insert costs less per row than a single-row insert.
const ROWS_PER_INSERT: usize = 64;
const MAX_ROWS_PER_READ: usize = 4096;
/// Has no `limit`: the index yields rows in id order, so the caller stops reading at its count or size limit.
const SELECT_READY_SQL: &str = "select id, redeliveries, headers, body from messages
    where queue = ? and holder = 0 and due = 0 and id > ? and id <= ? order by id";

/// An [`OutgoingMessage`] converted to column values.
pub struct NewRow {
    queue: String,
    delay_micros: i64,
    /// A JSON array of `[name, value]` pairs.
    headers: Option<String>,
    body: Bytes,
    dead_letter_key: Option<DeadLetterKey>,
}

impl NewRow {
    pub fn new(project: &str, message: &OutgoingMessage) -> Self {
        let pairs: Vec<_> = message.headers.to_pairs().collect();
        Self {
            queue: message.queue.format_name(project),
            delay_micros: i64::try_from(message.delay.as_nanos().div_ceil(1000)).unwrap_or(i64::MAX),
            headers: (!pairs.is_empty()).then(|| json!(pairs).to_string()),
            body: message.body.clone(),
            dead_letter_key: (message.queue == Queue::DeadLetter).then(|| DeadLetterKey::from_body(&message.body)),
        }
    }
}

/// The message ids that are greater than `after` and at most `through`.
#[derive(Clone, Copy)]
pub struct IdRange {
    pub after: i64,
    pub through: i64,
}

/// An indexed column that is set only on dead letters.
#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum DeadLetterColumn {
    Run,
    Task,
}

fn read_clock_micros() -> i64 {
    crate::clock::now().as_microsecond()
}

pub fn insert_messages(connection: &Connection, rows: &[NewRow]) -> Result<()> {
    // Uses only two statement sizes, so that both stay in the statement cache.
    let (full_chunks, remainder) = rows.split_at(rows.len() - rows.len() % ROWS_PER_INSERT);
    let now = read_clock_micros();
    insert_chunks(connection, full_chunks, ROWS_PER_INSERT, now)?;
    insert_chunks(connection, remainder, 1, now)
}

/// Inserts `rows`, whose length is a multiple of `chunk_size`, with one statement per chunk.
fn insert_chunks(connection: &Connection, rows: &[NewRow], chunk_size: usize, now_micros: i64) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let placeholders = vec!["(?, ?, ?, ?, ?, ?)"; chunk_size].join(", ");
    let sql = format!("insert into messages (queue, due, headers, body, run, task) values {placeholders}");
    let mut statement = connection.prepare_cached(&sql)?;
    for chunk in rows.chunks(chunk_size) {
        for (row_index, row) in chunk.iter().enumerate() {
            let due = if row.delay_micros == 0 { 0 } else { now_micros.saturating_add(row.delay_micros) };
            let (run_id, task) = row.dead_letter_key.as_ref().map(|key| (&key.id, key.task.as_ref())).unzip();
            let values: [&dyn ToSql; 6] = [&row.queue, &due, &row.headers, &&row.body[..], &run_id, &task.flatten()];
            for (column_index, value) in values.iter().enumerate() {
                statement.raw_bind_parameter(row_index * values.len() + column_index + 1, value)?;
            }
        }
        statement.raw_execute()?;
    }
    Ok(())
}

/// Deletes the oldest ready messages of `queue` until the bodies of the others total at most `max_bytes`.
pub fn trim_queue(connection: &Connection, queue: &str, max_bytes: usize) -> Result<()> {
    let file_size_sql = "select page_count * page_size from pragma_page_count, pragma_page_size";
    if connection.query_row(file_size_sql, [], |row| row.get::<_, i64>(0))? <= max_bytes as i64 {
        return Ok(());
    }
    let sql = "delete from messages where queue = ?1 and holder = 0 and due = 0 and id <= (
        select max(id) from (
            select id, sum(length(body)) over (order by id desc) as bytes
            from messages where queue = ?1 and holder = 0 and due = 0
        ) where bytes > ?2)";
    connection.execute(sql, params![queue, max_bytes as i64]).map(drop)
}

/// Returns the time until a message can be claimed, or `None` if `queue` has no unclaimed message.
pub fn get_time_until_due(connection: &Connection, queue: &str) -> Result<Option<Duration>> {
    let sql = "select min(due) from messages where queue = ? and holder = 0";
    let due: Option<i64> = connection.prepare_cached(sql)?.query_row([queue], |row| row.get(0))?;
    Ok(due.map(|due| Duration::from_micros((due - read_clock_micros()).max(0) as u64)))
}

/// Assigns up to `max_count` of the oldest due messages to `consumer_id`, and returns them.
pub fn claim_messages(
    connection: &Connection,
    queue: &str,
    consumer_id: i64,
    max_count: usize,
) -> Result<Vec<Delivery>> {
    let mark_ready_sql = "update messages set due = 0 where queue = ? and holder = 0 and due between 1 and ?";
    connection.prepare_cached(mark_ready_sql)?.execute(params![queue, read_clock_micros()])?;
    let deliveries = read_ready_messages(connection, queue, IdRange { after: 0, through: i64::MAX }, max_count)?;
    if let Some(last) = deliveries.last() {
        let sql = "update messages set holder = ? where queue = ? and holder = 0 and due = 0 and id <= ?";
        connection.prepare_cached(sql)?.execute(params![consumer_id, queue, last.tag as i64])?;
    }
    Ok(deliveries)
}

/// Returns the oldest ready messages in `ids`: at most `max_count`, and at most [`BATCH_BYTES`] unless a single
/// message is larger.
pub fn read_ready_messages(
    connection: &Connection,
    queue: &str,
    ids: IdRange,
    max_count: usize,
) -> Result<Vec<Delivery>> {
    let mut statement = connection.prepare_cached(SELECT_READY_SQL)?;
    let rows = statement.query_map(params![queue, ids.after, ids.through], decode_row)?;
    let (mut deliveries, mut total_bytes) = (Vec::new(), 0);
    for delivery in rows.take(max_count.min(MAX_ROWS_PER_READ)) {
        let delivery = delivery?;
        total_bytes += delivery.body.len();
        if total_bytes > BATCH_BYTES && !deliveries.is_empty() {
            break;
        }
        deliveries.push(delivery);
        if total_bytes >= BATCH_BYTES {
            break;
        }
    }
    Ok(deliveries)
}

/// Returns the id and body of every ready message whose id is greater than `after_id`, oldest first.
pub fn read_bodies_after(connection: &Connection, queue: &str, after_id: i64) -> Result<Vec<(i64, Vec<u8>)>> {
    let mut statement = connection.prepare_cached(SELECT_READY_SQL)?;
    let decode = |row: &Row<'_>| Ok((row.get(0)?, row.get_ref(3)?.as_bytes()?.to_vec()));
    statement.query_map(params![queue, after_id, i64::MAX], decode)?.collect()
}

/// Returns the id and body size of each dead letter whose `column` is one of `values`, oldest first.
pub fn find_dead_letters(
    connection: &Connection,
    queue: &str,
    column: DeadLetterColumn,
    values: &[String],
) -> Result<Vec<(i64, u32)>> {
    let sql = format!(
        "select id, length(body) from messages indexed by messages_by_{column}
        where {column} in (select value from json_each(?)) and {column} is not null and queue = ? order by id"
    );
    connection.prepare(&sql)?.query_map(params![json!(values).to_string(), queue], |row| row.try_into())?.collect()
}

/// Returns the messages in `ids` that still exist and are ready.
pub fn read_messages_by_id(connection: &Connection, ids: &[i64]) -> Result<Vec<Delivery>> {
    let sql = "select id, redeliveries, headers, body from messages
        where id in (select value from json_each(?)) and holder = 0 and due = 0 order by id";
    connection.prepare_cached(sql)?.query_map([json!(ids).to_string()], decode_row)?.collect()
}

/// Decodes the columns `id, redeliveries, headers, body`.
fn decode_row(row: &Row<'_>) -> Result<Delivery> {
    let pairs: Option<Vec<(String, String)>> =
        row.get_ref(2)?.as_str_or_null()?.and_then(|json| serde_json::from_str(json).ok());
    let mut headers = Headers::default();
    pairs.iter().flatten().for_each(|(name, value)| headers.set(name, value));
    let body = Bytes::copy_from_slice(row.get_ref(3)?.as_bytes()?);
    Ok(Delivery { body, headers, redelivery_count: row.get(1)?, tag: row.get::<_, i64>(0)? as u64 })
}

pub fn get_max_id(connection: &Connection) -> Result<i64> {
    connection.query_row("select coalesce(max(id), 0) from messages", [], |row| row.get(0))
}

/// Deletes the messages in `ids` that are still claimed by `consumer_id`.
pub fn delete_messages(connection: &Connection, consumer_id: i64, ids: &[i64]) -> Result<()> {
    let sql = "delete from messages where id in (select value from json_each(?)) and holder = ?";
    connection.prepare_cached(sql)?.execute(params![json!(ids).to_string(), consumer_id]).map(drop)
}

pub fn release_messages(connection: &Connection, queue: &str, consumer_id: i64) -> Result<()> {
    let sql = "update messages set holder = 0, redeliveries = redeliveries + 1 where queue = ? and holder = ?";
    connection.prepare_cached(sql)?.execute(params![queue, consumer_id]).map(drop)
}

/// Returns the consumers that have claimed messages of `queue`, with one index lookup per consumer.
pub fn list_consumer_ids(connection: &Connection, queue: &str) -> Result<Vec<i64>> {
    let sql = "with recursive found (holder) as (
            select 0 union all
            select (select min(holder) from messages where queue = ? and holder > found.holder)
            from found where holder is not null
        ) select holder from found where holder > 0";
    connection.prepare_cached(sql)?.query_map([queue], |row| row.get(0))?.collect()
}

pub fn count_messages(connection: &Connection, queue: &str) -> Result<QueueDepth> {
    let sql = "select
        (select count(*) from messages where queue = ?1 and holder = 0 and due <= ?2),
        (select count(*) from messages where queue = ?1 and holder = 0 and due > ?2),
        (select count(*) from messages where queue = ?1 and holder > 0)";
    connection.prepare_cached(sql)?.query_row(params![queue, read_clock_micros()], |row| {
        let get_count = |index: usize| row.get(index).map(i64::unsigned_abs);
        Ok(QueueDepth { ready: get_count(0)?, delayed: get_count(1)?, unacknowledged: get_count(2)? })
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::sqlite::database::Database;

    #[tokio::test]
    async fn ready_messages_are_read_from_the_index_without_sorting() {
        let directory = tempfile::tempdir().unwrap();
        let explain = |connection: &Connection| -> Result<Vec<String>> {
            let mut statement = connection.prepare(&format!("explain query plan {SELECT_READY_SQL}"))?;
            statement.query_map(params!["shop-work", 0, 1], |row| row.get("detail"))?.collect()
        };
        let plan = Database::new(directory.path()).read(explain).await.unwrap();
        assert!(plan.len() == 1 && plan[0].contains("USING INDEX messages_in_order"), "{plan:?}");
    }
}
