//! Reading cancel requests from the embedded queue. Ids grow in commit order, so the last id that was read is a cursor.

use async_trait::async_trait;
use bytes::Bytes;

use super::queue::SqliteQueue;
use super::table;
use crate::broker::traits::CancelReader;
use crate::error::Result;

pub struct SqliteCancelReader {
    queue: SqliteQueue,
    last_id: i64,
}

impl SqliteCancelReader {
    pub fn new(queue: SqliteQueue) -> Self {
        Self { queue, last_id: 0 }
    }
}

#[async_trait]
impl CancelReader for SqliteCancelReader {
    async fn read_new_messages(&mut self) -> Result<Vec<Bytes>> {
        let last_id = self.last_id;
        let rows = self.queue.read(move |connection, name| table::read_bodies_after(connection, name, last_id)).await?;
        self.last_id = rows.last().map_or(last_id, |(id, _)| *id);
        Ok(rows.into_iter().map(|(_, body)| body.into()).collect())
    }
}
